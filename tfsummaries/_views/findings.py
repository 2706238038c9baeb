"""`tfsummaries.diagnose`, and findings as plain text, HTML and JSON."""

import json
from collections.abc import Collection, Mapping, Sequence

from tfsummaries._core.tags import training_run
from tfsummaries._core.text import printable
from tfsummaries._diagnose import Diagnosis, Finding, diagnose_runs
from tfsummaries._diagnose.finding import SEVERITIES
from tfsummaries._diagnose.thresholds import with_overrides
from tfsummaries._read import Logdirs, Run
from tfsummaries._views import checks
from tfsummaries._views.display import block_name, card, cell_output, escape, folded_list, wrap
from tfsummaries._views.opening import Patterns, open_runs

_MOST_CONSEQUENCES = 6
_WITHOUT_WARNINGS = {
    "sound": "no problems found",
    "doubtful": "no warnings",
    "unlearnt": "no warnings, but it has hardly learnt",
    "unknown": "not judged",
}
# By rule: the statistic that shows its evidence, if not the norm.
_STATISTICS = {
    "dead_units": "dead_fraction",
    "collapse": "batch_variance",
    "vanishing_activation": "rms",
    "exploding_activation": "rms",
    "saturation": "saturated_fraction",
    "update_too_small": "update_ratio",
    "update_too_large": "update_ratio",
    "float16_range": "subnormal_fraction",
}


class Findings(list[Finding]):
    """A list that shows as `doctor` prints it, with how each run went.

    `evaluations` without a finding are not shown: their training run's verdict covers them.
    """

    def __init__(self, diagnoses: Sequence[Diagnosis], evaluations: Collection[str] = ()) -> None:
        super().__init__(finding for diagnosis in diagnoses for finding in _with_note(diagnosis))
        self.sort(key=lambda finding: SEVERITIES.index(finding.severity))
        shown = {d.run: d for d in diagnoses if d.findings or d.run not in evaluations}
        names = dict.fromkeys([*(finding.run for finding in self), *shown])
        self._shown = [shown[name] for name in names if name in shown]

    def __repr__(self) -> str:
        return "\n\n".join(
            "\n".join([format_diagnosis(d, _summary(d)), *checks.as_lines(d)]) for d in self._shown
        )

    def _repr_html_(self) -> str:
        return cell_output(self.as_html())

    def rules(self) -> list[str]:
        """Those that `as_html` links to."""
        return list(dict.fromkeys(one.rule for shown in self._shown for one in shown.findings))

    def as_html(self, *, linked: bool = False) -> str:
        """`linked` is for a page that also holds the `manual`'s entries of `rules`."""
        parts = []
        for diagnosis in self._shown:
            name = "" if diagnosis.run == "." else f"{diagnosis.run}: "
            parts.append(f"<p><b>{escape(name + verdict(diagnosis))}</b></p>\n")
            parts += [_card(diagnosis, finding, linked) for finding in diagnosis.findings]
            parts += [f"<p>{escape(line)}</p>\n" for line in _summary(diagnosis)]
            parts.append(checks.as_html(diagnosis))
        return "".join(parts)


def statistic_of(finding: Finding) -> str:
    return _STATISTICS.get(finding.rule, "l2_norm")


def kind_of(finding: Finding) -> str:
    """That of the tensors which show its evidence; empty where none do."""
    return (
        "update" if statistic_of(finding) == "update_ratio" and not finding.name else finding.kind
    )


def verdict(diagnosis: Diagnosis) -> str:
    severities = [finding.severity for finding in diagnosis.findings]
    counts = {word: severities.count(word) for word in ("error", "warning")}
    if parts := [f"{n} {word}{'s' * (n > 1)}" for word, n in counts.items() if n]:
        return ", ".join(parts)
    if not diagnosis.rules_run:
        return "nothing to check"
    has_notes = diagnosis.verdict == "sound" and diagnosis.findings
    return _WITHOUT_WARNINGS["doubtful" if has_notes else diagnosis.verdict]


def format_diagnosis(diagnosis: Diagnosis, summary: Sequence[str] = ()) -> str:
    """The verdict, and each finding with its consequences. No control codes, no last newline."""
    lines = [f"{printable(diagnosis.run)}: {verdict(diagnosis)}"]
    for finding in diagnosis.findings:
        lines.append(f"  {finding.severity}: {_headline(diagnosis, finding)}")
        lines += wrap(finding.message, "    ")
        shown = finding.consequences[:_MOST_CONSEQUENCES]
        lines += [f"    also explains: {_headline(diagnosis, effect)}" for effect in shown]
        if hidden := len(finding.consequences) - len(shown):
            lines.append(f"    and {hidden} more")
    return "\n".join([*lines, *(line for text in summary for line in wrap(text, "  "))])


def _summary(diagnosis: Diagnosis) -> list[str]:
    is_told = any(diagnosis.outcome in finding.message for finding in diagnosis.findings)
    checked = diagnosis.checked and f"Checked: {', '.join(diagnosis.checked)}."
    texts = ("" if is_told else diagnosis.outcome, checked, _lacks(diagnosis))
    return [text for text in texts if text]


def _lacks(diagnosis: Diagnosis) -> str:
    """A sentence on the rules without data, if there are any."""
    by_need: dict[str, list[str]] = {}
    for rule, need in diagnosis.skipped.items():
        by_need.setdefault(need, []).append(rule)
    parts = "; ".join(f"no {need} for {', '.join(rules)}" for need, rules in by_need.items())
    return parts and f"Not checked for lack of data: {parts}."


def _with_note(diagnosis: Diagnosis) -> list[Finding]:
    """The findings, then a note where their absence would pass for an all-clear."""
    unjudged = diagnosis.outcome if diagnosis.verdict == "unknown" and diagnosis.checked else ""
    if not (message := f"{unjudged} {_lacks(diagnosis)}".strip()):
        return list(diagnosis.findings)
    counts = {"rules_run": float(diagnosis.rules_run)}
    note = Finding(diagnosis.run, "not_checked", "note", "", "", None, message, evidence=counts)
    return [*diagnosis.findings, note]


def _card(diagnosis: Diagnosis, finding: Finding, linked: bool) -> str:
    effects = [_headline(diagnosis, effect) for effect in finding.consequences]
    heading = f"{finding.severity}: {_headline(diagnosis, finding)}"
    also = folded_list("What else it explains", effects)
    return card(finding.severity, heading, finding.message, also, finding.rule if linked else "")


def _headline(diagnosis: Diagnosis, finding: Finding) -> str:
    place = f" in {block_name(diagnosis.outline, finding.block)}" if finding.block else ""
    if finding.name and finding.name != finding.block:
        place += f" ({diagnosis.outline.tensor(finding.name)})"
    elsewhere = "" if finding.run == diagnosis.run else f" of {finding.run}"
    return printable(f"{finding.rule}{place}, step {finding.step}{elsewhere}")


def diagnose(
    logdir: Logdirs,
    *,
    thresholds: Mapping[str, float] | None = None,
    run: Patterns = None,
    tag_patterns: Patterns = None,
) -> Findings:
    """Say what is wrong with the runs in a log folder, where, and since when.

    Args:
        logdir: A log folder or an event file, or several.
        thresholds: Replacements for the defaults, such as `{"dead_share": 0.6}`.
        run: A regular expression, or several, searched in the runs' names. A training run that
            matches is still judged with its validation run.
        tag_patterns: How to read another writer's tags, as for `read`.

    Returns:
        A list of `Finding`s, most likely cause first, that prints as text and shows as HTML in a
        notebook. A healthy run has notes at most. So may one that could not be judged: its
        `not_checked` note says so.
    """
    with_overrides(thresholds)  # a bad one fails before the reading
    return findings_of(open_runs(logdir, run, tag_patterns), thresholds)


def findings_of(runs: Mapping[str, Run], thresholds: Mapping[str, float] | None = None) -> Findings:
    # Before the diagnosis drops the indexes.
    evaluations = {name for name, run in runs.items() if training_run(name, runs, run.kinds())}
    return Findings(list(diagnose_runs(runs, thresholds).values()), evaluations)


def findings_json(findings: Sequence[Finding]) -> str:
    return json.dumps([finding.as_dict() for finding in findings], indent=2, allow_nan=False)
