"""The part of a run that a table or a figure shows."""

import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from tfsummaries._compare import match_runs
from tfsummaries._core import tags
from tfsummaries._core.arrays import Ints
from tfsummaries._core.blocks import BlockRule
from tfsummaries._core.schema import STATS, TRACES, Row
from tfsummaries._core.statistics import COUNTS, TABLE
from tfsummaries._read import (
    Groups,
    History,
    InputError,
    Run,
    StepRange,
    any_in_groups,
    unknown_step,
)
from tfsummaries._views.thinning import Indexes, MarkedValues, Reader

_UNMATCHED = "only in the reference"  # the block of the tensors that are left out


@dataclasses.dataclass(frozen=True)
class RunView:
    """A run, narrowed to some steps, and to the blocks and names in which a pattern is found."""

    run: Run
    regroup: BlockRule | None = None
    block_patterns: Sequence[re.Pattern[str]] = ()
    name_patterns: Sequence[re.Pattern[str]] = ()
    step_range: StepRange = dataclasses.field(default_factory=StepRange)
    reference: Run | None = None  # a training run to draw with it

    @property
    def grouping(self) -> BlockRule | None:
        """The user's blocks, or else the parts of a model that has only a few large ones."""
        return self.regroup or self.run.outline.rule

    def block_label(self, block: str) -> str:
        return block if self.regroup else self.run.outline.block(block)

    def tensor_label(self, name: str) -> str:
        return self.run.outline.tensor(name)

    def block_names(self, block: str) -> list[str]:
        """The names that a pattern can match: also that of the large block it was split from."""
        names = [block, *self._split_from.get(block, ())]
        return list(dict.fromkeys([*names, *map(self.block_label, names)]))

    @functools.cached_property
    def _split_from(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for kind in self.run.kinds() if self.grouping and not self.regroup else ():
            pairs = zip(self.run.rows(kind), self.run.rows(kind, blocks=self.grouping), strict=True)
            found |= {part.block: [row.block] for row, part in pairs}
        return found

    def segment_starts(self) -> list[int]:
        """Where a new optimizer, or another set of trained weights, took over."""
        runs = self.run.found_with
        training = runs.get(tags.training_run(self.run.name, runs, self.run.kinds()) or "")
        marks = (training or self.run).scalars(tags.SEGMENT)
        return self.within(tags.segment_starts(marks.steps, marks.values)).tolist()

    @functools.cached_property
    def of_reference(self) -> "RunView | None":
        """The reference's tensors that this run shows too, in this run's blocks."""
        if self.reference is None:
            return None
        blocks = {row.name: row.block for kind in self.run.kinds() for row in self.rows(kind)}
        names = match_runs(self.run, self.reference).names()
        placed = {other: blocks[own] for other, own in names.items() if own in blocks}
        return RunView(
            self.reference,
            regroup=lambda name, layer: placed.get(name, _UNMATCHED),
            block_patterns=[re.compile(rf"\A(?!{_UNMATCHED}\Z)")],
            step_range=self.step_range,
        )

    def label(self, text: str) -> str:
        """`text`, after the run's name where it has one."""
        return text if self.run.name == "." else f"{self.run.name}: {text}"

    def evaluates(self, names: Collection[str]) -> bool:
        """Whether this run evaluates the model of a training run among `names`."""
        return tags.training_run(self.run.name, names, self.run.kinds()) is not None

    def shows_name(self, name: str) -> bool:
        return _found(self.name_patterns, [name, self.tensor_label(name)])

    def shows(self, row: Row) -> bool:
        if self.name_patterns and not self.shows_name(row.name):
            return False
        return not self.block_patterns or _found(self.block_patterns, self.block_names(row.block))

    def rows(self, kind: str, table: str = STATS) -> list[Row]:
        return [row for row in self.run.rows(kind, table, blocks=self.grouping) if self.shows(row)]

    def kinds(self, table: str = STATS) -> list[str]:
        return [kind for kind in self.run.kinds(table) if len(self.steps(kind, table))]

    def steps(self, kind: str, table: str = STATS) -> Ints:
        """The recorded steps; none if no row of that kind is in view."""
        return self.within(self.run.steps(kind, table) if self.rows(kind, table) else [])

    def within(self, steps: Sequence[int] | Ints) -> Ints:
        array = np.asarray(steps, np.int64)
        return array[self.step_range.holds(array)]

    def history(
        self,
        kind: str,
        table: str,
        steps: Sequence[int] | Ints,
        statistics: Sequence[str] | None = None,
    ) -> History:
        names = [row.name for row in self.rows(kind, table)]
        return self.run.history(kind, table, statistics, steps, names=names, blocks=self.grouping)

    def reader(self, kind: str, table: str, statistic: str, steps: Ints, groups: Groups) -> Reader:
        """Reads the statistic of each group of `rows`, in pieces of bounded size."""
        names, members = [row.name for row in self.rows(kind, table)], list(groups)

        def read(indexes: Indexes) -> MarkedValues:
            values, broken = [], []
            wanted = [statistic, *COUNTS]
            for history in self.run.histories(kind, table, wanted, steps[indexes], names=names):
                bad = history.non_finite()
                if table == TRACES:  # an entry has no counts: it is itself the NaN
                    bad = history.present & ~np.isfinite(history.column(statistic))
                values.append(history.grouped(statistic, members))
                broken.append(any_in_groups(bad, members))
            return np.hstack(values), np.hstack(broken)

        return read


def joining_caveat(statistic: str) -> str:
    """Why blocks of several tensors show nothing, if that is so."""
    unknown = f"This release cannot join {statistic} into blocks: only single tensors show it."
    return "" if statistic in TABLE else unknown


def choose_steps(
    views: Sequence[RunView], recorded: Callable[[RunView], Ints], step: int | None, what: str
) -> list[tuple[RunView, int]]:
    """Each run that has `what`, with `step`, or else with its last step.

    An evaluation run stays out where the training run beside it has an answer.
    """
    steps = [recorded(view) for view in views]
    if not any(map(len, steps)):
        raise InputError(f"no {what} were recorded{_narrowed(views)}")
    chosen = {
        view.run.name: (view, int(known.max()) if step is None else step)
        for view, known in zip(views, steps, strict=True)
        if len(known) and (step is None or step in known.tolist())
    }
    if step is not None and not chosen:
        raise unknown_step(step, np.concatenate(steps).tolist())
    return [(view, at) for view, at in chosen.values() if not view.evaluates(chosen)]


def _found(patterns: Sequence[re.Pattern[str]], names: Sequence[str]) -> bool:
    return not patterns or any(pattern.search(name) for pattern in patterns for name in names)


def _narrowed(views: Sequence[RunView]) -> str:
    if any(v.block_patterns or v.name_patterns or v.step_range != StepRange() for v in views):
        return " for this choice of blocks, names and steps"
    return "; `tfsummaries list` shows what there is"
