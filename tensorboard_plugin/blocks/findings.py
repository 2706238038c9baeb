"""The diagnosis of a run, within the server's memory."""

import itertools
import threading
from typing import Any

import numpy as np

from tensorboard_plugin.blocks.cache import Cache
from tensorboard_plugin.blocks.catalog import OpenRun
from tensorboard_plugin.blocks.thinning import Array, Steps, nearest
from tfsummaries import _schema
from tfsummaries._diagnose import Finding, diagnose_run
from tfsummaries._diagnose.record import best_tag

MOST_CELLS = 1_500_000  # Steps times tensors. The rules hold several numbers for each.
_FIRST_STEPS = 16
# The statistic that shows a rule's fault best, where that is not the norm.
_STATISTICS = {
    "dead_units": "dead_fraction",
    "saturation": "saturated_fraction",
    "update_too_small": "update_ratio",
    "update_too_large": "update_ratio",
    "float16_range": "subnormal_fraction",
}
_one_at_a_time = threading.Lock()


def findings(source: OpenRun, cache: Cache) -> dict[str, Any]:
    key = ("findings", source.version)
    with _one_at_a_time:
        if (found := cache.get(key)) is None:
            found = _diagnose(source)
            cache.put(key, found, len(str(found)))
    return found


def _diagnose(source: OpenRun) -> dict[str, Any]:
    tables = [source.table(kind) for kind in source.run.kinds()]
    steps, note = None, ""
    if sum(len(table.rows) * len(table.steps) for table in tables) > MOST_CELLS:
        steps = telling_steps(source, MOST_CELLS // sum(len(table.rows) for table in tables))
        note = (
            f"From {len(steps):,} steps of this long run, among them its peaks and its first "
            "non-finite value. “tfsummaries doctor” reads them all."
        )
    diagnosis = diagnose_run(source.run, steps=steps)
    found = [_for_page(finding) for finding in diagnosis.findings]
    return {"findings": found, "skipped": dict(diagnosis.skipped), "note": note}


def _for_page(finding: Finding) -> dict[str, Any]:
    return {
        **finding.as_dict(),
        "statistic": _STATISTICS.get(finding.rule, "l2_norm"),
        "consequences": [_for_page(effect) for effect in finding.consequences],
    }


def telling_steps(source: OpenRun, count: int) -> Steps:
    """About `count` steps: the first few, some evenly spaced, those around the first non-finite
    value of each kind, and the peaks of the loss and of the gradient norm."""
    run, chosen = source.run, []
    loss = run.scalars(best_tag(run.scalar_tags(), _schema.LOSS))
    for kind in run.kinds():
        table = source.table(kind)
        steps = table.steps
        statistic = "l2_norm" if "l2_norm" in table.statistics else table.statistics[0]
        read = table.reader((tuple(range(len(table.rows))),), statistic)
        (totals,), (broken,) = read(np.arange(len(steps)))
        picks = [
            np.arange(_FIRST_STEPS),
            np.linspace(0, len(steps) - 1, max(2, count * 3 // 4)).astype(int),
            *(first + np.arange(-2, 3) for first in np.flatnonzero(broken)[:1]),
        ]
        if kind == "gradient":
            picks.append(_peaks(totals, count // 10))
            picks.append(nearest(steps, loss.steps[_peaks(loss.values, count // 10)]))
        chosen.append(steps[np.clip(np.concatenate(picks), 0, len(steps) - 1)])
    return np.unique(np.concatenate(chosen))


def _peaks(values: Array, stretches: int) -> Steps:
    """Where each stretch has its greatest value. NaN counts as the greatest."""
    cuts = np.unique(np.linspace(0, len(values), max(1, stretches) + 1).astype(int))
    return np.array([a + np.argmax(values[a:b]) for a, b in itertools.pairwise(cuts)], np.int64)
