"""The table `task`, and the scalars that set a loss against the best constant prediction."""

import collections
import dataclasses
import functools

import numpy as np

from tfsummaries._core import schema, tags, task
from tfsummaries._core.arrays import Array
from tfsummaries._core.schema import Layout, Row
from tfsummaries._record.host.measurement import Measurement
from tfsummaries._write.record import Record

_MOST_ROWS = 100  # of one tensor's features or classes; beyond that, neighbours share a row
_FEWEST_EXAMPLES = 4  # figures by feature of fewer would come close to the examples themselves
_PLAN = Row(task.row_name(task.PLAN, "fit"))


class TaskComposer:
    """One batch has too few labels for a baseline, so this remembers those of recent records."""

    def __init__(self) -> None:
        self._recent: dict[tuple[str, int], collections.deque[Array]] = {}

    def add_to(self, record: Record, measurement: Measurement, last_step: int | None) -> None:
        """`last_step` tells a reader whether a short run has ended or is still under way."""
        if not (figures := measurement.task):
            return
        if last_step is not None:
            figures = figures | {_PLAN.name: (_PLAN, np.array([[1, last_step, 0]], float))}
        with np.errstate(all="ignore"):
            parts = [_stored(row, values) for row, values in figures.values()]
            rows, starts, values = zip(*parts, strict=True)
            record.tables.append((_layout(rows, starts), np.concatenate(values)))
            tensors = measurement.tables.get((schema.INPUTS, "activation"))
            for label in (row for row in (tensors.rows if tensors else ()) if row.loss):
                suffix = label.name.removeprefix(task.LABEL)
                if loss := figures.get(task.row_name(task.DATA_LOSS, label.name)):
                    record.scalars.setdefault(tags.TASK_LOSS + suffix, float(loss[1][0, 1]))
                if np.isfinite(baseline := self._baseline(label, figures)):
                    record.scalars.setdefault(tags.TASK_BASELINE + suffix, baseline)
        if penalty := figures.get(task.row_name(task.PENALTY, "model")):
            record.scalars.setdefault(tags.TASK_PENALTY, float(penalty[1][0, 1]))

    def _baseline(self, label: Row, figures: dict[str, tuple[Row, Array]]) -> float:
        part = task.CONSTANT_LOSS if label.loss in task.ROBUST else task.FEATURES
        name = task.row_name(task.CLASSES if label.loss == task.SPARSE else part, label.name)
        if name not in figures or label.setting("axis") not in ("", "-1"):
            return np.nan
        own = figures[name][1]
        empty = collections.deque[Array](maxlen=task.BASELINE_RECORDS)
        recent = self._recent.setdefault((name, len(own)), empty)
        if np.isfinite(own).all():
            recent.append(own)
        if not recent:
            return np.nan
        counts, means, variances = task.pool_moments(*np.array(recent).T)
        smoothing = float(label.setting("label_smoothing") or 0)
        if label.loss in task.ROBUST:
            enough = counts[0] >= task.FEWEST_FOR_MEDIAN * len(recent)
            return float(means[0]) if enough else np.nan
        baseline = float(task.constant_loss(label.loss, smoothing, means, means, variances))
        if label.loss in (task.SPARSE, *task.CATEGORICAL) and not smoothing and baseline > 0:
            return _entropy(means, float(counts[0]))
        return baseline


def _entropy(shares: Array, count: float) -> float:
    """Of the classes behind a sample. Those that it has not met yet would make it too low.

    This is Chao and Shen's estimate: the share of labels that were seen once stands for them.
    """
    once = np.sum(np.round(shares * count) == 1)
    seen = shares[shares > 0] * (1 - min(once, count - 1) / count)
    estimate = np.sum(task.surprise(seen, seen) / (1 - (1 - seen) ** count))
    return float(min(estimate, np.log(len(shares))))


def _stored(row: Row, values: Array) -> tuple[Row, tuple[int | None, ...], Array]:
    """The row, the first position that each stored row covers, and `[rows, COLUMNS]`."""
    part, _, tensor = row.name.partition("/")
    counts, means, variances = values.T
    if part not in (task.FEATURES, task.CLASSES):
        return row, (None,), np.column_stack([counts, means, np.sqrt(variances)])
    length = -(-len(values) // _MOST_ROWS)
    starts = np.arange(0, len(values), length)
    if part == task.CLASSES:
        means = np.add.reduceat(means, starts)
        stored = np.column_stack([counts[starts], means, np.sqrt(np.abs(means * (1 - means)))])
    else:
        # The largest feature stands for its neighbours, so that one raw column still shows.
        sizes = np.pad(means**2 + variances, (0, -len(values) % length)).reshape(-1, length)
        stored = np.column_stack([counts, means, np.sqrt(variances)])[starts + sizes.argmax(1)]
        if counts[0] < _FEWEST_EXAMPLES and (len(values) > 1 or tensor.startswith(task.INPUT)):
            stored[:, 1:] = np.nan
    return row, tuple(starts.tolist()), stored


@functools.lru_cache(16)
def _layout(rows: tuple[Row, ...], starts: tuple[tuple[int | None, ...], ...]) -> Layout:
    spread = (
        dataclasses.replace(row, index=index)
        for row, indices in zip(rows, starts, strict=True)
        for index in indices
    )
    return Layout(schema.TASK, "activation", task.COLUMNS, tuple(spread))
