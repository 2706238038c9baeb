"""An observation is a fact with its numbers, place and steps. It neither judges nor advises."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfsummaries._core.arrays import Ints, Mask
from tfsummaries._core.schema import Row
from tfsummaries._diagnose.thresholds import Thresholds

_LONGEST_GAP = 2  # records: a condition near its threshold dips below it on some batches

Place = tuple[str, Row] | str  # a kind and a row, or the name of a scalar


class NoData(Exception):
    """An observer cannot run. The argument completes "no ...", as in "updates"."""


@dataclasses.dataclass(frozen=True)
class Span:
    """When a condition held."""

    step: int  # the first record that shows it
    earliest: int  # the step after the last record that does not
    last_step: int
    from_start: bool = False
    passed: bool = False  # it ended by itself, and soon

    @classmethod
    def at(cls, steps: Ints, first: int, last: int | None = None) -> "Span":
        earliest = int(steps[first - 1]) + 1 if first else min(0, int(steps[0]))
        last_step = int(steps[first if last is None else last])
        return cls(int(steps[first]), earliest, last_step, from_start=first == 0)

    def record(self, steps: Ints) -> int:
        """The number of the record at which it begins."""
        return int(np.searchsorted(steps, self.step))

    def __str__(self) -> str:
        if self.step == self.last_step:
            return f"at step {self.step}"
        return f"from step {self.step} to {self.last_step}"


@dataclasses.dataclass(frozen=True)
class Observation:
    name: str  # as the table of causes has it; a variant may follow behind a slash
    span: Span
    kind: str  # empty for a scalar
    row: Row
    text: str
    numbers: Mapping[str, float]
    words: Mapping[str, str]  # names that a fix may need
    subject: str = ""  # keeps apart what concerns different outputs


def seen(
    name: str, span: Span, place: Place, text: str, subject: str = "", /, **facts: Any
) -> Observation:
    kind, row = ("", Row(place)) if isinstance(place, str) else place
    numbers = {key: float(fact) for key, fact in facts.items() if not isinstance(fact, str)}
    words = {key: fact for key, fact in facts.items() if isinstance(fact, str)}
    return Observation(name, span, kind, row, text, numbers, words, subject)


@dataclasses.dataclass(frozen=True, eq=False)
class Timeline:
    """Tells a lasting condition from a flicker, on any schedule."""

    limits: Thresholds
    broken_steps: Ints

    def lasting(self, steps: Ints, holds: Mask, known: Mask | None = None) -> Span | None:
        """The first span that stayed, else the first that held for `patience_steps` and passed.

        It stayed if it held on every record, or still holds after `patience_steps`, or held for
        `passing_share` of the run.
        """
        if known is not None:
            steps, holds = steps[known], holds[known]
        patience, passed = self.limits.patience_steps, None
        for first, last in _stretches(holds):
            span = Span.at(steps, first, last)
            if last == len(steps) - 1:
                ends_in_nan = (self.broken_steps > span.last_step).any() and last > first
                if span.from_start or ends_in_nan or span.last_step - span.earliest + 1 >= patience:
                    return span
            elif (length := span.last_step - span.step) >= patience:
                if length >= self.limits.passing_share * (int(steps[-1]) - int(steps[0])):
                    return span
                passed = passed or dataclasses.replace(span, passed=True)
        return passed

    def rows(self, steps: Ints, holds: Mask, known: Mask) -> Iterator[tuple[int, Span]]:
        """`lasting` for each row of `[steps, rows]` matrices."""
        for row in np.flatnonzero(holds.any(axis=0)):
            if span := self.lasting(steps, holds[:, row], known[:, row]):
                yield int(row), span

    def is_repeated(self, span: Span) -> bool:
        """One record is not enough where momentum or a zero start can explain it."""
        return span.last_step - span.step >= self.limits.patience_steps / 2


def _stretches(holds: Mask) -> Iterator[tuple[int, int]]:
    hits = np.flatnonzero(holds)
    if not len(hits):
        return
    ends = np.flatnonzero(np.diff(hits) > _LONGEST_GAP + 1)
    for i, j in zip(np.append(0, ends + 1), np.append(ends, len(hits) - 1), strict=True):
        first, last = int(hits[i]), int(hits[j])
        if 3 * (j - i + 1) >= 2 * (last - first + 1):
            yield first, last
