"""Findings as plain text and as JSON."""

import json
import textwrap
from collections.abc import Sequence

from tfsummaries._diagnose.finding import NOT_CHECKED, Finding, problems

_WIDTH = 100
_MOST_CONSEQUENCES = 6


def format_findings(findings: Sequence[Finding]) -> str:
    """The findings run by run, with no control codes and no newline at the end."""
    runs: dict[str, list[Finding]] = {}
    for finding in findings:
        runs.setdefault(finding.run, []).append(finding)
    sections = [format_run(run, found) for run, found in runs.items()]
    return "\n\n".join(sections) or "No problems found."


def format_run(run: str, findings: Sequence[Finding]) -> str:
    """One run's verdict, and under it each finding with its consequences."""
    lines = [f"{_printable(run)}: {_verdict(findings)}"]
    for finding in findings:
        if finding.rule == NOT_CHECKED:
            lines += _wrap(finding.message, "  ")
            continue
        lines.append(f"  {finding.severity}: {_headline(finding)}")
        lines += _wrap(finding.message, "    ")
        shown = finding.consequences[:_MOST_CONSEQUENCES]
        lines += [f"    also explains: {_headline(consequence)}" for consequence in shown]
        if hidden := len(finding.consequences) - len(shown):
            lines.append(f"    and {hidden} more")
    return "\n".join(lines)


def findings_json(findings: Sequence[Finding]) -> str:
    return json.dumps([finding.as_dict() for finding in findings], indent=2, allow_nan=False)


def _verdict(findings: Sequence[Finding]) -> str:
    severities = [finding.severity for finding in problems(findings)]
    counts = {word: severities.count(word) for word in ("error", "warning")}
    parts = [f"{n} {word}{'s' * (n > 1)}" for word, n in counts.items() if n]
    return ", ".join(parts) or "no problems found"


def _headline(finding: Finding) -> str:
    place = f" in {finding.block}" if finding.block else ""
    if finding.name and finding.name != finding.block:
        place += f" ({finding.name})"
    step = "" if finding.step is None else f", step {finding.step}"
    return _printable(f"{finding.rule}{place}{step}")


def _wrap(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        _printable(text),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
