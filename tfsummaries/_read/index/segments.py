"""The scalar `segment`, which follows from a run's changes with hindsight."""

from collections.abc import Iterable
from typing import NamedTuple

from tfsummaries._core.schema import RESTORE, Change, Segments


class WrittenChange(NamedTuple):
    step: int
    wall_time: float
    change: Change
    carries_on: bool  # whether the run holds earlier records


def segment_marks(changes: Iterable[WrittenChange]) -> list[tuple[int, float, int]]:
    """The step, wall time and value of each point, for changes in the order written.

    The points count as written after all others. Like any restart, a 0 replaces the marks of the
    steps that a checkpoint abandons, also those that an earlier release wrote.
    """
    segments, marks = Segments(), list[tuple[int, float, int]]()
    for step, wall_time, change, carries_on in changes:
        is_restored = change.occasion == RESTORE
        before = {start for start in segments.starts if start < step or not is_restored}
        segments.add(step, change)
        for _ in before.difference(segments.starts):
            marks.pop()  # a turn cancels the latest ones
        if segments.start and segments.start not in before:
            marks.append((segments.start, wall_time, 1))
        elif is_restored and carries_on:
            marks.append((step, wall_time, 0))
    return marks
