"""Diagnosis: evidence -> observations -> one outcome -> causes, ranked -> findings."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from tfsummaries._core import tags
from tfsummaries._core.schema import FLOW_KINDS, STATE
from tfsummaries._diagnose import checklist
from tfsummaries._diagnose.case import Case
from tfsummaries._diagnose.evidence import read_evidence
from tfsummaries._diagnose.finding import Diagnosis, Finding, Verdict, problems
from tfsummaries._diagnose.observation import NoData, Observation
from tfsummaries._diagnose.observers import OBSERVERS
from tfsummaries._diagnose.outcome import Level, Outcome
from tfsummaries._diagnose.ranking import rank
from tfsummaries._diagnose.thresholds import with_overrides
from tfsummaries._read import Run

__all__ = ["Diagnosis", "Finding", "diagnose_run", "diagnose_runs", "fold_evaluation", "problems"]


def diagnose_runs(
    runs: Mapping[str, Run], thresholds: Mapping[str, float] | None = None
) -> dict[str, Diagnosis]:
    """Each run's diagnosis, by name. A run's index is dropped once it is read."""
    found: dict[str, Diagnosis] = {}
    for name in sorted(runs, key=lambda name: tags.split_run(name)[1] != tags.TRAIN):
        run = runs[name]
        found[name] = diagnose_run(run, thresholds, run.found_with)
        if training := tags.training_run(name, found, run.kinds()):
            found[training], found[name] = fold_evaluation(found[training], found[name])
        run.forget()
    return {name: found[name] for name in runs}


def diagnose_run(
    run: Run,
    thresholds: Mapping[str, float] | None = None,
    runs: Mapping[str, Run] | None = None,
    only: Collection[str] | None = None,
) -> Diagnosis:
    """`runs` are all those of the log folder, among which it finds its validation.

    `only` names the rules to apply.
    """
    runs = runs or {}
    is_evaluation = tags.is_evaluation(run.name, runs, run.kinds())
    # Evaluation passes are far apart, and their normalisation runs on statistics that lag.
    only = ["non_finite"] if is_evaluation else only or OBSERVERS
    validation = None if is_evaluation else tags.validation_run(run.name, runs)
    with np.errstate(all="ignore"):  # NaN and infinity are data here
        evidence = read_evidence(run, runs[validation] if validation else None)
        whole = Case(evidence, with_overrides(thresholds), is_evaluation)
        segments = [Outcome(case) for case in whole.segments()]
        scopes = {"each segment": segments, "last segment": segments[-1:]}
        scopes["run"] = [Outcome(whole)] if segments[1:] else segments
        observed, skipped, cleared = dict[Outcome, list[Observation]](), {}, set(only)
        for rule in only:
            lacks, (observe, scope) = [], OBSERVERS[rule]
            for outcome in scopes[scope]:
                try:
                    observed.setdefault(outcome, []).extend(found := list(observe(outcome.case)))
                    cleared -= {rule} if found else set()
                except NoData as lack:
                    lacks.append(str(lack))
            if len(lacks) == len(scopes[scope]):
                skipped[rule] = lacks[0]
        findings, last = tuple(rank(run.name, observed, cleared - set(skipped))), segments[-1]
        checked = () if is_evaluation else tuple(_on_record(last.case))
        parts = _verdict(last), str(last), checked, skipped, len(only) - len(skipped)
        checks = tuple(checklist.of(whole, findings))
    return Diagnosis(run.name, findings, *parts, evidence.outline, checks, whole.trials)


def fold_evaluation(training: Diagnosis, evaluation: Diagnosis) -> tuple[Diagnosis, Diagnosis]:
    """Lists a NaN in evaluation as a consequence of an earlier one in training."""
    for cause, effect in zip(training.findings[:1], evaluation.findings[:1], strict=False):
        began = cause.evidence.get("earliest_step", cause.step or 0)
        if cause.severity == effect.severity == "error" and began <= (effect.step or 0):
            message = f"The evaluation at step {effect.step} has non-finite values too."
            plain = dataclasses.replace(effect, message=message)
            cause = dataclasses.replace(cause, consequences=(*cause.consequences, plain))
            training = dataclasses.replace(training, findings=(cause, *training.findings[1:]))
            evaluation = dataclasses.replace(evaluation, findings=evaluation.findings[1:])
    return training, evaluation


def _verdict(outcome: Outcome) -> Verdict:
    if outcome.level is Level.UNKNOWN:
        return "unknown"
    facts = outcome.facts(outcome.case.all_along)
    if "broken" in facts or ("hardly_learnt" in facts and "good" not in facts):
        return "unlearnt"
    is_doubtful = "wide_gap" in facts or outcome.doubts or outcome.level >= Level.POOR
    return "doubtful" if is_doubtful else "sound"


def _on_record(case: Case) -> Iterator[str]:
    evidence, losses = case.evidence, case.losses
    parts = {
        "the loss": losses.curve,
        "validation": losses.held_out,
        "inputs": evidence.inputs,
        "labels and outputs": losses.heads,
        **{f"{kind.replace('_', ' ')}s": evidence.tensors[kind] for kind in FLOW_KINDS},
        STATE: evidence.tensors[STATE],
    }
    return (name for name, part in parts.items() if part)
