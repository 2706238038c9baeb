"""A run as the diagnosis and the comparison get it: within the server's memory, and without
reading a step twice."""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tensorboard_plugin.blocks.runs.pool import OpenRun, RunPool
from tfsummaries._core.arrays import Array, Ints, nearest
from tfsummaries._core.schema import STATS
from tfsummaries._read import History

_FIRST_STEPS = 16


class Excerpt:
    """A run whose histories have only some steps, and are kept from one diagnosis to the next.

    It is read when it is first used.
    """

    def __init__(self, pool: RunPool, name: str, most_cells: int) -> None:
        self._pool, self.name, self._most_cells = pool, name, most_cells

    @functools.cached_property
    def _source(self) -> OpenRun:
        return self._pool.glance(self.name)

    @functools.cached_property
    def chosen(self) -> Ints | None:
        """The steps that it keeps; None for all."""
        tables = map(self._source.table, self._source.run.kinds())
        excess = sum(len(table.rows) * len(table.steps) for table in tables) / self._most_cells
        return telling_steps(self._source, excess) if excess > 1 else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source.run, name)

    def history(
        self,
        kind: str,
        table: str = STATS,
        statistics: Collection[str] | None = None,
        steps: Any = None,
        **options: Any,
    ) -> History:
        found = self._source.table(kind, table)
        stamps = found.stamps
        if self.chosen is not None:
            stamps = stamps[np.isin(found.steps, self.chosen)]
        if steps is not None or options:  # not what the rules ask, so not worth keeping
            steps = stamps[:, 0] if steps is None else steps
            return self._source.run.history(kind, table, statistics, steps, **options)
        key = ("excerpt", found.key, None if statistics is None else tuple(statistics))
        old_stamps, old = self._source.excerpts.get(key) or (stamps[:0], found.blank)
        known = {stamp: place for place, stamp in enumerate(map(tuple, old_stamps.tolist()))}
        places = np.array([known.get(s, -1) for s in map(tuple, stamps.tolist())], np.int64)
        history = self._source.run.history(kind, table, statistics, stamps[places < 0, 0])
        if (places >= 0).any():
            history = _merged(old, places, history)
        nbytes = history.present.size * (8 * len(history.columns) + 2) + 2 * stamps.nbytes
        self._source.excerpts.put(key, (stamps, history), nbytes)
        return history


def _merged(old: History, places: Ints, new: History) -> History:
    """The steps of `old` at these places, and those of `new` where a place is -1."""

    def join(before: Any, after: Any) -> Any:
        if isinstance(after, Mapping):
            return {name: join(before[name], values) for name, values in after.items()}
        if after is None:
            return None
        joined = before[places]
        joined[places < 0] = after
        return joined

    over_steps = ("steps", "wall_times", "columns", "present", "flagged")
    return dataclasses.replace(new, **{f: join(vars(old)[f], vars(new)[f]) for f in over_steps})


def telling_steps(source: OpenRun, excess: float) -> Ints:
    """One step in `excess` or fewer: the first few of each segment, the last, an even grid, those
    around each kind's first non-finite value, and the peaks of the loss and of the gradient norm.

    The grid's spacing is a power of two, so that a growing run keeps most of its choice.
    """
    stride = 2 ** int(np.ceil(np.log2(1.25 * excess)))
    loss, chosen = source.loss[1], []
    segments = np.array(source.segments, np.int64)
    for kind in source.run.kinds():
        table = source.table(kind)
        steps, every = table.steps, np.arange(len(table.steps))
        statistic = "l2_norm" if "l2_norm" in table.statistics else table.statistics[0]
        (totals,), (broken,) = table.reader((tuple(range(len(table.rows))),), statistic)(every)
        picks = [every[:_FIRST_STEPS], every[::stride], every[-1:]]
        picks += [every[max(0, first - 2) : first + 3] for first in np.flatnonzero(broken)[:1]]
        picks += [every[at : at + _FIRST_STEPS] for at in np.searchsorted(steps, segments)]
        if kind == "gradient":
            stretch = 8 * stride * -(-len(loss.steps) // len(steps))
            picks.append(_peaks(totals, 8 * stride))
            picks.append(nearest(steps, loss.steps[_peaks(loss.values, max(1, stretch))]))
        chosen.append(steps[np.concatenate(picks)])
    return np.unique(np.concatenate(chosen))


def _peaks(values: Array, length: int) -> Ints:
    """Where each stretch of this length has its greatest value. NaN counts as the greatest."""
    starts = range(0, len(values), length)
    return np.array([at + np.argmax(values[at : at + length]) for at in starts], np.int64)
