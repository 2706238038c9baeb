"""Labels against inputs, and one batch against another. Only counts and shares come of it.

Examples are known again by their fingerprints, which stay in memory.
"""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfsummaries._core import task
from tfsummaries._core.schema import Row
from tfsummaries._record.host.measurement import Measurement

PRINT, MASK = "print:", "mask:"  # ahead of a sample's name
FEWEST_IN_SAMPLE = 4
_MOST_KNOWN = 2**16  # examples
_FEWEST_TO_MATCH, _MOST_COLUMNS, _MOST_LABELS, _MOST_SHIFT = 8, 2**12, 64, 8
_NEARLY_ALL = 0.98
_ROUNDING = 1e-9  # of 1 - r^2, between a float32 column and the same in other units

Relation = tuple[str, str, float, Any]  # its part, its tensor, a count and a mean


class Relations:
    def __init__(self) -> None:
        self._labels: dict[int, int] = {}  # by the fingerprint of each input that training has had
        self._last: set[int] = set()

    def add_to(self, measurement: Measurement, *, training: bool) -> None:
        samples = measurement.samples
        inputs, labels = (fingerprints(samples, role) for role in (task.INPUT, task.LABEL))
        found = list(self._of_batches(inputs, labels) if training else self._of_pass(inputs))
        with np.errstate(all="ignore"):
            found += _within_batch({name: own[0] for name, own in samples.items()})
        for part, tensor, count, mean in found:
            row = Row(task.row_name(part, tensor))
            measurement.task[row.name] = row, np.array([[count, mean, 0.0]])

    def _of_batches(self, inputs: list[int], labels: list[int]) -> Iterator[Relation]:
        if not inputs:
            return
        yield task.TWINS, task.INPUT, len(inputs), 1 - len(set(inputs)) / len(inputs)
        if self._last:
            yield task.REPEATED, task.INPUT, len(inputs), np.mean([x in self._last for x in inputs])
        pairs = dict(zip(inputs, labels if len(labels) == len(inputs) else inputs, strict=True))
        if changed := [self._labels[x] != y for x, y in pairs.items() if x in self._labels]:
            yield task.RELABELLED, task.INPUT, len(changed), np.mean(changed)
        self._last = set(inputs)
        self._labels |= pairs if len(self._labels) < _MOST_KNOWN else {}

    def _of_pass(self, inputs: list[int]) -> Iterator[Relation]:
        if inputs and self._labels:
            share = np.mean([x in self._labels for x in inputs])
            yield task.IN_TRAINING, task.INPUT, len(inputs), share
            yield task.DISTINCT, task.INPUT, 1, len(self._labels)


def kept(name: str, sample: Any) -> Any:
    """A sample as it is held: one for fingerprints has become a checksum of each example."""
    if not name.startswith(PRINT):
        return sample
    if sample.dtype == object:
        examples = [b"\0".join(np.ravel(np.asarray(x, object))) for x in sample]
    else:  # in one width, since validation may get another than training
        is_amount = sample.dtype.kind not in "biu"
        examples = [x.tobytes() for x in sample.astype(np.float32 if is_amount else np.int64)]
    # Padding at the end makes no other example.
    return np.array([zlib.crc32(x.rstrip(b"\0")) for x in examples], np.int64)


def fingerprints(samples: Mapping[str, list[Any]], role: str) -> list[int]:
    """A hash of each example's inputs, or of its labels. Empty if the tensors differ in length."""
    parts = [np.concatenate(own) for name, own in samples.items() if name.startswith(PRINT + role)]
    if len({len(part) for part in parts}) != 1:
        return []
    return [hash(own) for own in zip(*(part.tolist() for part in parts), strict=True)]


def _within_batch(samples: Mapping[str, Any]) -> Iterator[Relation]:
    inputs, labels = (
        {name: np.asarray(x, np.float64) for name, x in samples.items() if name.startswith(role)}
        for role in (task.INPUT, task.LABEL)
    )
    for name, x in inputs.items():
        if x.ndim in (2, 3) and x.size and MASK not in samples:
            is_real: Any = x.reshape(*x.shape[:2], -1).any(-1)
            yield task.PADDING, name, len(x), np.mean(np.cumsum(is_real[:, ::-1], 1) == 0)
    for label, y in labels.items():
        if y.ndim > 2 and y.size:
            yield task.BLANK, label, len(y), np.mean(~y.reshape(len(y), -1).any(1))
        for name, x in ((name, x) for name, x in inputs.items() if len(x) == len(y) and y.size):
            if (shift := _shift(x, y, samples.get(MASK + label))) is not None:
                yield task.SHIFT, f"{label}|{name}", len(y), shift
            if (column := _column(x, y, is_one_of_many=len(inputs) > len(labels) == 1)) is not None:
                yield task.COLUMN, f"{label}|{name}", len(y), column


def _shift(x: Any, y: Any, mask: Any) -> int | None:
    """For two sequences of one length: the least k for which label t is the input t + k."""
    if x.ndim == 2 and y.ndim == 3 and y.shape[2] > 1:
        y = y.argmax(-1)  # one-hot tokens
    if min(x.ndim, y.ndim) < 2 or max(x.ndim, y.ndim) > 3 or x.shape[1] != y.shape[1]:
        return None
    x, y = (own.reshape(*own.shape[:2], -1) for own in (x, y))
    # Padding and other runs of one value are equal at any shift, so only changes count.
    counts = np.append(np.zeros((len(y), 1), bool), (y[:, 1:] != y[:, :-1]).any(-1), 1)
    if mask is not None and mask.shape == counts.shape:
        counts &= mask
    if counts.sum() < _FEWEST_TO_MATCH or y.shape[2] * x.shape[2] > _MOST_COLUMNS:
        return None
    for shift in range(min(_MOST_SHIFT + 1, x.shape[1] - 1)):
        kept = counts[:, : x.shape[1] - shift]
        later, own = x[:, shift:][kept][:_MOST_COLUMNS], y[:, : kept.shape[1]][kept][:_MOST_COLUMNS]
        if len(own) >= _FEWEST_TO_MATCH:
            shares = (own[:, :, None] == later[:, None]).mean(0).max(1)
            if shares.min() >= _NEARLY_ALL:
                return shift
    return -1


def _column(x: Any, y: Any, *, is_one_of_many: bool) -> int | None:
    """The input column that equals the first label up to scale and offset; -1 if none leaks."""
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    # Labels that are most of the input are its task, as in an autoencoder or a language model.
    is_alone = is_one_of_many and x.shape[1] == y.shape[1] == 1
    is_part = y.shape[1] <= _MOST_LABELS and 2 * y.shape[1] <= x.shape[1] <= _MOST_COLUMNS
    if not (is_alone or is_part):
        return None
    # With only two different examples, every column would match the label.
    if (len(x) if is_alone else len({row.tobytes() for row in x})) < _FEWEST_TO_MATCH:
        return None
    if y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)[:, None] * 1.0
    x, y = x - x.mean(0), (y - y.mean(0))[:, np.ptp(y, axis=0) > 0]
    # A label that is the same for all but one example matches many a sparse column by chance.
    if not y.size or np.unique(y[:, 0], return_counts=True)[1].max() > len(y) - 2:
        return None
    matches = 1 - (y.T @ x) ** 2 / np.outer((y**2).sum(0), (x**2).sum(0)) < _ROUNDING
    # Where all columns match, as on a straight line, that is the task.
    is_leak = matches.any(1).all() and (is_alone or not matches.all())
    return int(matches[0].argmax()) if is_leak else -1
