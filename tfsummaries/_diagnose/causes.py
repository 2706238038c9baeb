"""One fault sets off many symptoms: put it first, and fold the rest under it."""

import dataclasses
from collections.abc import Iterable

from tfsummaries._diagnose.case import Case, Phase, Symptom
from tfsummaries._diagnose.finding import Finding

_STARVING = frozenset(
    {
        "vanishing_activation",
        "vanishing_gradient",
        "no_gradient",
        "update_too_small",
        "float16_range",
    }
)
_STUCK = frozenset({"dead_units", "saturation"})
_GROWING = frozenset(
    {
        "exploding_activation",
        "exploding_gradient",
        "update_too_large",
        "residual_imbalance",
        "spike",
        "non_finite",
    }
)
# What each rule's fault can lead to. Whatever throws the weights far off can lead to anything.
_CAN_CAUSE = {
    **dict.fromkeys(_GROWING | {"float16_range"}, _STARVING | _STUCK | _GROWING),
    "dead_units": _STARVING | _STUCK | {"spike"},
    "saturation": _STARVING | _STUCK | _GROWING - {"non_finite"},
    "vanishing_activation": _STARVING | _STUCK | {"exploding_gradient"},
    "vanishing_gradient": _STARVING,
    "no_gradient": frozenset({"update_too_small", "vanishing_gradient"}),
    "update_too_small": frozenset(),
}
_SEVERITIES = ("error", "warning", "note")


def fold(case: Case, symptoms: list[Symptom]) -> list[Finding]:
    """The causes, the worst first and then the earliest, each with its consequences."""
    families: list[list[Symptom]] = []
    for symptom in sorted(symptoms, key=_causal_order):
        for family in families:
            if any(_explains(case, member, symptom) for member in family):
                family.append(symptom)
                break
        else:
            families.append([symptom])
    return worst_first(_joined(*(member.finding for member in family)) for family in families)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: _SEVERITIES.index(finding.severity))


def _causal_order(symptom: Symptom) -> tuple[bool, int, Phase, int]:
    is_note = symptom.finding.severity == "note"
    return is_note, symptom.span.earliest, symptom.phase, symptom.position


def _explains(case: Case, cause: Symptom, effect: Symptom) -> bool:
    if (
        cause.finding.severity == "note"
        or effect.finding.rule not in _CAN_CAUSE[cause.finding.rule]
    ):
        return False
    if effect.finding.rule in ("no_gradient", "non_finite") and effect.phase == Phase.SETUP:
        return False  # nothing in training disconnects a weight, or spoils the data
    if effect.finding.rule == "non_finite":
        # Only growth ends in an overflow, and only while it lasts.
        underflow = cause.finding.kind == "activation_gradient" and "rms" in cause.finding.evidence
        soon = effect.span.earliest <= cause.span.last_step + case.limits.patience_steps
        return soon and not underflow
    return True


def _joined(cause: Finding, *consequences: Finding) -> Finding:
    """A cause is as severe as the worst that came of it."""
    joined = dataclasses.replace(cause, consequences=consequences)
    errors = [finding for finding in consequences if finding.severity == "error"]
    if not errors:
        return joined
    outcome = "non-finite values" if errors[0].rule == "non_finite" else "a collapsed loss scale"
    message = f"{cause.message} It leads to {outcome} by step {errors[0].step}."
    return dataclasses.replace(joined, severity="error", message=message)
