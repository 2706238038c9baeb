"""Diagnosis: from a run's statistics to the cause, the block and the step."""

from collections.abc import Mapping
from typing import Any

from tfsummaries._diagnose.finding import Diagnosis, Finding, problems

__all__ = ["Diagnosis", "Finding", "diagnose", "diagnose_run", "problems"]


def diagnose_run(run: Any, thresholds: Mapping[str, float] | None = None) -> Diagnosis:
    return Diagnosis(run.name, (), {})


def diagnose(logdir: Any, *, thresholds: Mapping[str, float] | None = None) -> list[Finding]:
    return []
