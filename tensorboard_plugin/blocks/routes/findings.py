"""The diagnosis of a run, as `tfsummaries doctor` gives it."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorboard_plugin.blocks.routes.describe import phases_of
from tensorboard_plugin.blocks.runs.excerpt import Excerpt
from tensorboard_plugin.blocks.runs.pool import RunPool
from tfsummaries._core import task
from tfsummaries._core.schema import INPUTS, PATHS
from tfsummaries._diagnose import Finding, diagnose_run, fold_evaluation
from tfsummaries._diagnose.causes import RESULT
from tfsummaries._diagnose.evidence import history_read
from tfsummaries._diagnose.finding import SEVERITIES
from tfsummaries._views.checks import rate_bars, rates_title
from tfsummaries._views.findings import kind_of, statistic_of

Excerpts = Mapping[str, Any]  # by name. The diagnosis takes each for a `Run`.

MOST_CELLS = 1_000_000  # Steps times tensors. The rules hold several numbers for each.
one_at_a_time = threading.RLock()  # of the requests that hold an excerpt

# Where a rule's evidence is to be seen: in a panel of the Task view, or else as a statistic.
_PANELS = {
    "predictions": ("misleading_metric", "class_imbalance"),
    "labels": ("output_mismatch", "target_scale", "data_order", "bad_labels"),
    "inputs": ("input_scale", "split_mismatch", "repeated_data"),
    "losses": ("penalty_dominates", "no_nonlinearity", "batch_norm_lag", "overfitting", *RESULT),
}


def excerpts(pool: RunPool) -> Excerpts:
    return {name: Excerpt(pool, name, MOST_CELLS) for name in pool.names}


def findings(pool: RunPool, name: str, runs: Excerpts | None = None) -> dict[str, Any]:
    """An experiment has one diagnosis: that of its training run, whichever run is asked about."""
    with one_at_a_time:
        key = ("findings", name, pool.state(name))
        if (found := pool.cache.get(key)) is None:
            runs = runs or excerpts(pool)
            training = phases_of(name, pool.relatives(name), runs[name].kinds())[0]
            found = findings(pool, training, runs) if training else _diagnose(name, pool, runs)
            pool.cache.put(key, found, len(str(found)))
    return found


def _diagnose(name: str, pool: RunPool, runs: Excerpts) -> dict[str, Any]:
    """With the findings of the runs that evaluate it."""
    own, relatives = diagnose_run(runs[name], runs=runs), pool.relatives(name)
    others: list[Finding] = []
    for other in (other for other in relatives if other != name):
        if phases_of(other, relatives, runs[other].kinds())[0] == name:
            own, rest = fold_evaluation(own, diagnose_run(runs[other], runs=runs))
            others += rest.findings
    found = sorted([*own.findings, *others], key=lambda one: SEVERITIES.index(one.severity))
    note = ""
    if (chosen := runs[name].chosen) is not None:
        note = (
            f"From {len(chosen):,} steps of this long run, among them its peaks and its first "
            "non-finite value. “tfsummaries doctor” reads them all."
        )
    return {
        "findings": [_for_page(finding, runs) for finding in found],
        "verdict": own.verdict,
        "outcome": own.outcome,
        "checked": own.checked,
        "checks": own.checks,
        "rates": [vars(bar) for bar in rate_bars(own.trials)],
        "rates_title": rates_title(own.trials),
        "skipped": dict(own.skipped),
        "note": note,
    }


def _for_page(finding: Finding, runs: Excerpts) -> dict[str, Any]:
    """With where its evidence is to be seen."""
    run = runs[finding.run]
    statistic = statistic_of(finding)
    merges = {row.name: row.merge for row in run.rows("activation", PATHS)}
    data = {row.name for row in run.rows("activation", INPUTS)}
    shows = next((panel for panel, rules in _PANELS.items() if finding.rule in rules), "")
    is_data = finding.name in data - {row.name for row in run.rows(finding.kind)}
    if is_data and shows != "predictions":
        shows = "labels" if finding.name.startswith((task.LABEL, task.OUTPUT)) else "inputs"
        if finding.rule == "non_finite" and finding.step not in run.steps("activation", INPUTS):
            shows = "losses"  # the nearest record of the data is a healthy one
    spikes = (step for key, step in finding.evidence.items() if key.startswith("step_"))
    return {
        **finding.as_dict(),
        "kind": kind_of(finding),
        "statistic": statistic,
        "quoted_step": _quoted_step(finding, run, statistic),
        "shows": shows,
        "merge": merges.get(finding.name, "") if finding.rule == "residual_imbalance" else "",
        "block_label": run.outline.block(finding.block),
        "steps": [int(step) for step in spikes] if finding.rule == "spike" else [],
        "consequences": [_for_page(effect, runs) for effect in finding.consequences],
    }


def _quoted_step(finding: Finding, run: Any, statistic: str) -> int | None:
    """The first step at which its tensor has a figure of its evidence; else its own step."""
    if finding.kind in run.kinds() and finding.step is not None:
        history = history_read(run, finding.kind)  # the diagnosis has left it in the cache
        places = [place for place, row in enumerate(history.rows) if row.name == finding.name]
        if places and statistic in history.columns:
            values = history.column(statistic)[:, places[:1]]
            quoted = np.isclose(values, [*finding.evidence.values()], 1e-9, 0).any(axis=1)
            return int(
                next(iter(history.steps[quoted & (history.steps >= finding.step)]), finding.step)
            )
    return finding.step
