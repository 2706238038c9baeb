"""Scalars in memory, ranges of steps, and the rule for restarts."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfsummaries._core.arrays import Array, Ints, Mask
from tfsummaries._read.events.values import widen


@dataclasses.dataclass(frozen=True)
class StepRange:
    """Both ends are included; None leaves one open."""

    first: int | None = None
    last: int | None = None

    def holds(self, steps: Ints) -> Mask:
        inside = np.ones(len(steps), bool)
        if self.first is not None:
            inside &= steps >= self.first
        if self.last is not None:
            inside &= steps <= self.last
        return inside


# All steps, a range, or just these.
StepChoice = StepRange | Sequence[int] | Ints | None


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
    """One tag's scalars. Steps rise strictly."""

    steps: Ints
    wall_times: Array
    values: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Times:
    """Steps that rise strictly, each with the last time at which something was written for it."""

    steps: Ints
    wall_times: Array

    @classmethod
    def of(cls, steps: Ints, wall_times: Array) -> "Times":
        distinct, places = np.unique(steps, return_inverse=True)
        last = np.full(len(distinct), np.nan)
        np.fmax.at(last, places, wall_times)
        return cls(distinct, last)

    def within(self, wanted: StepChoice) -> "Times":
        inside = within(self.steps, wanted)
        return Times(self.steps[inside], self.wall_times[inside])


@dataclasses.dataclass(frozen=True, eq=False)
class Points:
    """Scalars of many tags, in the order written, with every field for each."""

    tags: NDArray[Any]
    steps: Ints
    wall_times: Array
    values: Array

    def __getitem__(self, which: Any) -> "Points":
        return Points(
            self.tags[which], self.steps[which], self.wall_times[which], self.values[which]
        )

    @staticmethod
    def join(parts: Sequence["Points"]) -> "Points":
        empty = Points(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0), np.empty(0))
        columns = zip(*(vars(part).values() for part in (empty, *parts)), strict=True)
        return Points(*map(np.concatenate, columns))


@dataclasses.dataclass(frozen=True, eq=False)
class CompactPoints:
    """`Points` in less memory: the step and time once for each event, which may hold hundreds."""

    counts: NDArray[np.int32]  # of points in each event
    steps: Ints
    wall_times: Array
    tags: NDArray[Any]  # numbers of the run's tags
    values: NDArray[Any]

    @classmethod
    def of(cls, flat: Points) -> "CompactPoints":
        """In the narrowest types that lose nothing."""
        begins = np.ones(len(flat.tags), bool)
        begins[1:] = flat.steps[1:] != flat.steps[:-1]
        begins[1:] |= flat.wall_times[1:] != flat.wall_times[:-1]
        counts = np.diff(np.flatnonzero(begins), append=len(begins)).astype(np.int32)
        tags = flat.tags.astype(np.min_scalar_type(flat.tags.max(initial=0)))
        with np.errstate(all="ignore"):
            narrow = flat.values.astype(np.float32)
            values = narrow if ((narrow == flat.values) | np.isnan(narrow)).all() else flat.values
        return cls(counts, flat.steps[begins], flat.wall_times[begins], tags, values)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())

    def flat(self, wanted: Mask) -> Points:
        """The points whose tag is marked in `wanted`."""
        marked = np.flatnonzero(wanted)
        points = np.flatnonzero(self.tags == marked[0] if len(marked) == 1 else wanted[self.tags])
        events = points
        if len(self.counts) < len(self.tags):
            events = np.cumsum(self.counts).searchsorted(points, "right")
        values = widen(self.values[points])
        return Points(self.tags[points], self.steps[events], self.wall_times[events], values)

    def __add__(self, other: "CompactPoints") -> "CompactPoints":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        with np.errstate(invalid="ignore"):
            return CompactPoints(*map(np.concatenate, pairs))


def within(steps: Ints, wanted: StepChoice) -> Mask:
    if wanted is None or isinstance(wanted, StepRange):
        return (wanted or StepRange()).holds(steps)
    return np.isin(steps, wanted)


def latest(steps: Ints) -> Mask:
    """What TensorBoard's default loader keeps of one series, given in the order written.

    A point at step s drops the earlier points at s or later.
    """
    keep = np.ones(len(steps), bool)
    keep[:-1] = steps[:-1] < np.minimum.accumulate(steps[:0:-1])[::-1]
    return keep


def latest_of_each(tags: NDArray[Any], steps: Ints) -> Mask:
    """`latest` for the interleaved series of many tags."""
    order = np.argsort(tags, kind="stable")
    ranks = np.unique(steps, return_inverse=True)[1]
    keep = np.empty(len(steps), bool)
    # Laid end to end, with each tag's steps above all of the tag before, they are one series.
    keep[order] = latest(tags[order].astype(np.int64) * len(steps) + ranks[order])
    return keep


def by_number(numbers: NDArray[Any]) -> dict[int, Ints]:
    """The positions, in order, at which each number stands."""
    if not len(numbers):
        return {}
    narrow = numbers.astype(np.min_scalar_type(numbers.max()))  # up to 16 bits get a radix sort
    order = np.argsort(narrow, kind="stable")
    ranked = narrow[order]
    starts = [0, *(np.flatnonzero(ranked[1:] != ranked[:-1]) + 1).tolist(), len(order)]
    return {int(ranked[a]): order[a:b] for a, b in itertools.pairwise(starts)}
