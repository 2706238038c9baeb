"""The figures that two runs are compared by, for each layer and over time."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from tfsummaries._core import schema, tags
from tfsummaries._core.arrays import Array, Ints, Mask
from tfsummaries._core.schema import Row
from tfsummaries._core.statistics import COUNTS
from tfsummaries._read import Run, any_in_groups

_MOST_RECORDS = 400  # that are read of one kind
_STUCK_RECORDS = 3  # this many skipped steps at the end mean that the loss scale is stuck


@dataclasses.dataclass(frozen=True)
class Curves:
    """Some figures of one run. Steps rise strictly."""

    steps: Ints
    values: Array  # [curves, steps]; NaN where there is none
    broken: Mask  # [curves, steps]: it held a NaN or an infinity
    counts: Array  # [curves]: the usual number of elements behind a value; NaN if unknown

    def earliest(self, n: int) -> int:
        """The first step on which what record `n` shows can have begun."""
        return int(self.steps[n - 1] + 1 if n else min(self.steps[0], 0))


def spread(steps: Ints, most: int) -> Ints:
    """At most `most` of them: half evenly, and half crowded at the start, where much happens."""
    if len(steps) <= most:
        return steps
    places = [np.linspace(1, len(steps), most // 2), np.geomspace(1, len(steps), most // 2)]
    return steps[np.unique(np.round(places).astype(np.int64)) - 1]


def chosen_steps(run: Run, kind: str, table: str, closely: Sequence[tuple[int, int]]) -> Ints:
    """A bounded number of the steps whose figures mean something, and more within `closely`."""
    steps = run.steps(kind, table)
    if kind not in ("weight", "activation"):
        steps = steps[~np.isin(steps, _routine_steps(run, kind))]
    near = [steps[(steps >= first) & (steps <= last)] for first, last in closely]
    return np.unique(np.concatenate([spread(part, _MOST_RECORDS) for part in (steps, *near)]))


def layer_curves(
    run: Run, kind: str, table: str, statistic: str, steps: Ints, layers: Sequence[Sequence[Row]]
) -> Curves:
    """The tensors of a layer count as one: a bias alone starts at zero, and is mostly noise."""
    numbers = {row.name: number for number, row in enumerate(run.rows(kind, table))}
    groups = [[numbers[row.name] for row in rows] for rows in layers]
    values, broken, counts = [], [], []
    for history in run.histories(kind, table, [statistic, *COUNTS], steps):
        counts.append(history.grouped("count", groups))
        figures = history.grouped(statistic, groups)
        values.append(np.where(counts[-1] == 0, 0, figures))  # a gradient that does not exist
        broken.append(any_in_groups(history.non_finite(), groups))
    usual = np.fmax.reduce(np.hstack(counts), axis=1)
    bad = np.hstack(broken)
    return Curves(steps, np.where(bad, np.nan, np.hstack(values)), bad, usual)


def scalar_curve(run: Run, tag: str) -> Curves:
    """Its first non-finite value is always among the points."""
    series = run.scalars(tag)
    steps, values = series.steps, series.values
    keep = np.isin(steps, spread(steps, _MOST_RECORDS))
    keep[np.flatnonzero(~np.isfinite(values))[:1]] = True
    broken = ~np.isfinite(values[None, keep])
    return Curves(steps[keep], np.where(broken, np.nan, values[keep]), broken, np.array([np.nan]))


def batch_size(run: Run) -> float:
    """From the first records, or else from the settings; NaN where neither tells."""
    for table in (schema.INPUTS, schema.STATS):
        steps = run.steps("activation", table)[:3]
        history = run.history("activation", table, ["count"], steps)
        for number, row in enumerate(history.rows if len(steps) else ()):
            if row.shape and (example := math.prod(size or 0 for size in row.shape[1:])):
                return np.fmax.reduce(history.column("count")[:, number]) / example
    size = run.hparams().get("batch_size")
    return np.float64(size if isinstance(size, (int, float)) else np.nan)


def _routine_steps(run: Run, kind: str) -> Ints:
    """Where loss scaling dropped the step, or no update was due."""
    found = [np.empty(0, np.int64)]
    for tag in run.scalar_tags():
        skips = tags.is_optimizer_tag(tag, tags.SKIPPED_STEP)
        if skips or (kind == "update" and tags.is_optimizer_tag(tag, tags.ACCUMULATION_STEP)):
            series = run.scalars(tag)
            if not (skips and series.values[-_STUCK_RECORDS:].all()):
                found.append(series.steps[series.values > 0])
    return np.concatenate(found)
