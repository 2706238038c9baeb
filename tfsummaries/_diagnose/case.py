"""What an observer is given: a run's evidence, less the steps whose numbers mean nothing."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfsummaries._core import tags
from tfsummaries._core.arrays import Ints, Mask, largest, median_of_known
from tfsummaries._core.schema import Row
from tfsummaries._diagnose.evidence import Evidence, KindHistory, ScalarHistory
from tfsummaries._diagnose.heads import Data, Head, inputs_of
from tfsummaries._diagnose.losses import Losses
from tfsummaries._diagnose.observation import NoData, Place, Span
from tfsummaries._diagnose.thresholds import Thresholds
from tfsummaries._diagnose.trials import Trials

BACKWARD_KINDS = ("activation_gradient", "gradient")
SHORT_WAY = 0.5
_LONGEST_GAP = 2  # records: a condition near its threshold dips below it on some batches


class Travel(NamedTuple):
    """How far the optimizer has moved a typical weight matrix, as a share of its norm."""

    way: float = np.nan  # the sum of the lengths of all updates
    longest: float = np.nan  # the largest single update
    straightness: float = np.nan  # a lower bound: a norm changes no faster than its tensor moves


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    evidence: Evidence
    limits: Thresholds
    is_evaluation: bool = False
    before: "Case | None" = None  # of a segment: the one before it

    @functools.cached_property
    def losses(self) -> Losses:
        return Losses(self.evidence)

    @functools.cached_property
    def trials(self) -> Trials:
        heads, has_penalty = self.losses.heads, self.evidence.curves[tags.TASK_PENALTY]
        is_same = len(heads) == 1 and not has_penalty and self.losses.is_as_reported(heads[0], 0.01)
        return Trials.of(self.evidence, heads[0].baseline if is_same else np.nan)

    def segments(self) -> list["Case"]:
        """A case for each segment, so that each is judged against its own start."""
        if not self.evidence.segments:
            return [self]
        bounds, cases = [-np.inf, *self.evidence.segments, np.inf], list[Case]()
        for first, end in itertools.pairwise(bounds):
            evidence = self.evidence.within(first, end - 1)
            cases.append(Case(evidence, self.limits, before=cases[-1] if cases else None))
        return cases

    @property
    def all_along(self) -> Span:
        first, last = self.losses.first_step, self.losses.last_step
        return Span(first, min(first, 0), last, from_start=True)

    def need_inputs(self) -> list[Data]:
        if not (found := inputs_of(self.evidence)):
            raise NoData("inputs")
        return found

    def need_heads(self) -> list[Head]:
        if not self.losses.heads:
            raise NoData("labels")
        return self.losses.heads

    def need_loss(self) -> None:
        if not (self.losses.curve or self.losses.heads):
            raise NoData("loss")

    def called(self, tensor: Row | str) -> str:
        """The name that the views give a tensor, a layer or a merge."""
        return self.evidence.outline.tensor(tensor if isinstance(tensor, str) else tensor.name)

    def layer(self, path: str) -> Place:
        rows = self.evidence.tensors["activation"].rows
        return next((("activation", row) for row in rows if row.owner("activation") == path), path)

    def need(self, kind: str) -> KindHistory:
        if not self.sound[kind]:
            lack = f"{kind.replace('_', ' ')}s"
            usable = "applied" if kind == "update" else "finite"
            raise NoData(f"{usable} {lack}" if self.evidence.tensors[kind] else lack)
        return self.sound[kind]

    @functools.cached_property
    def sound(self) -> dict[str, KindHistory]:
        """Each kind's records, less non-finite steps and steps that were skipped or only summed."""
        backward = np.union1d(self.broken_steps, self.skipped_steps)
        unsound = dict.fromkeys(BACKWARD_KINDS, backward)
        unsound["update"] = np.union1d(backward, self._flagged(tags.ACCUMULATION_STEP))
        return {
            kind: tensors.without(unsound.get(kind, self.broken_steps))
            for kind, tensors in self.evidence.tensors.items()
        }

    def curve(self, role: str) -> ScalarHistory:
        curve = self.evidence.curves[role]
        return curve.where(np.isfinite(curve.values) & ~np.isin(curve.steps, self.broken_steps))

    @functools.cached_property
    def loss(self) -> ScalarHistory:
        return self.curve(tags.LOSS)

    @functools.cached_property
    def gradient_norm(self) -> ScalarHistory:
        """Of the whole model."""
        gradients = self.sound["gradient"]
        if not gradients or np.isnan(gradients.norm).all():
            return self.curve(tags.GRADIENT_NORM)
        values = np.hypot.reduce(np.nan_to_num(gradients.norm), axis=1)
        return ScalarHistory(tags.GRADIENT_NORM, gradients.steps, values)

    @property
    def first_loss(self) -> float:
        return float(self.loss.values[0]) if self.loss else np.nan

    @property
    def highest_rate(self) -> float:
        """The peak of the learning rate, since a schedule may end at zero."""
        return float(largest(self.curve(tags.LEARNING_RATE).values))

    @functools.cached_property
    def travel(self) -> Travel:
        updates = self.sound["update"]
        if len(updates.steps) < 2:
            return Travel()
        steps, sizes, moves = updates.steps, updates["weight_norm"], updates.norm
        lengths = np.diff(steps)[:, None] * (moves[1:] + moves[:-1]) / 2
        way = median_of_known((lengths.sum(axis=0) / sizes[-1])[updates.matrices()])
        longest = largest(median_of_known((moves / sizes[-1])[:, updates.matrices()]))
        late = int(np.searchsorted(steps, (steps[0] + steps[-1]) / 2, side="right")) - 1
        straightness = largest(np.abs(sizes[-1] - sizes[late]) / lengths[late:].sum(axis=0))
        return Travel(float(way), float(longest), float(straightness))

    def lasting(self, steps: Ints, holds: Mask, known: Mask | None = None) -> Span | None:
        """The first span in which a condition stayed, else the first in which it passed.

        It stayed if it held on every record, or still holds after `patience_steps`, or held for
        `passing_share` of the run. It passed if it ended after `patience_steps` or more.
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

    def lasting_rows(self, steps: Ints, holds: Mask, known: Mask) -> Iterator[tuple[int, Span]]:
        """`lasting` for each row of `[steps, rows]` matrices."""
        for row in np.flatnonzero(holds.any(axis=0)):
            if span := self.lasting(steps, holds[:, row], known[:, row]):
                yield int(row), span

    def is_repeated(self, span: Span) -> bool:
        """One record is not enough where momentum or a zero start can explain it."""
        return span.last_step - span.step >= self.limits.patience_steps / 2

    def loss_around(self, span: Span) -> tuple[float, float]:
        """The usual loss ahead of a condition, and the highest soon after it began."""
        before = self.loss.between(-np.inf, max(span.earliest - 1, self.losses.first_step))[-3:]
        after = self.loss.between(span.step, span.step + self.limits.patience_steps)
        return float(median_of_known(before)), float(largest(after))

    @functools.cached_property
    def short_batches(self) -> Ints:
        """The steps with the few examples that are left at an epoch's end. They are noisy."""
        if not (tensors := self.evidence.inputs or self.evidence.tensors["activation"]):
            return np.zeros(0, np.int64)
        counts = tensors["count"][:, 0]
        return tensors.steps[counts < median_of_known(counts) / 2]

    @functools.cached_property
    def skipped_steps(self) -> Ints:
        return self._flagged(tags.SKIPPED_STEP)

    def _flagged(self, role: str) -> Ints:
        flags = self.evidence.curves[role]
        return flags.steps[flags.values > 0]

    @functools.cached_property
    def masks(self) -> dict[str, Mask]:
        """The inputs and activations that hold non-finite values by design, as masks do.

        They do so from the start and on most records, and it never reaches the loss or a gradient.
        """
        forward = {part: self.tensors(part) for part in ("input", "activation")}
        spread = np.union1d(self.steps_with(self._after_forward), self.skipped_steps)
        witnessed = bool(self.evidence.curves[tags.LOSS] or self.evidence.tensors["gradient"])
        enough = 0 if self.evidence.tensors["gradient"] else 1  # one finite loss proves little
        masks = {}
        for name, tensors in forward.items():
            cells = tensors.non_finite[~np.isin(tensors.steps, spread)]
            usual = cells.sum(axis=0) > max(len(tensors.steps) / 2, enough)
            masks[name] = witnessed & usual & tensors.non_finite[:3].any(axis=0)
        return masks

    @functools.cached_property
    def faults(self) -> dict[str, Mask]:
        """For "input" and each kind, the cells whose non-finite values are a fault."""
        forward = {part: self.tensors(part).non_finite & ~mask for part, mask in self.masks.items()}
        return forward | self._after_forward

    @functools.cached_property
    def _after_forward(self) -> dict[str, Mask]:
        faults = {}
        for kind in ("weight", *BACKWARD_KINDS, "update"):
            tensors = self.evidence.tensors[kind]
            routine = np.isin(tensors.steps, self.skipped_steps) & (kind in BACKWARD_KINDS)
            faults[kind] = tensors.non_finite & ~routine[:, None]
        return faults

    @functools.cached_property
    def broken_steps(self) -> Ints:
        """The steps on which a NaN or an infinity is a fault."""
        norm, looks = (self.evidence.curves[t] for t in (tags.GRADIENT_NORM, tags.NON_FINITE_STEPS))
        overflows = np.setdiff1d(norm.steps[~np.isfinite(norm.values)], self.skipped_steps)
        return np.unique(np.concatenate([self.steps_with(self.faults), overflows, looks.steps]))

    def tensors(self, part: str) -> KindHistory:
        """All records of "input" or of a kind."""
        return self.evidence.inputs if part == "input" else self.evidence.tensors[part]

    def steps_with(self, cells: dict[str, Mask]) -> Ints:
        """The steps with any of these cells, or with a loss that is not finite."""
        loss = self.evidence.curves[tags.LOSS]
        steps = [self.tensors(part).steps[mask.any(axis=1)] for part, mask in cells.items()]
        return np.union1d(np.concatenate(steps), loss.steps[~np.isfinite(loss.values)])


def _stretches(holds: Mask) -> Iterator[tuple[int, int]]:
    hits = np.flatnonzero(holds)
    if not len(hits):
        return
    ends = np.flatnonzero(np.diff(hits) > _LONGEST_GAP + 1)
    for i, j in zip(np.append(0, ends + 1), np.append(ends, len(hits) - 1), strict=True):
        first, last = int(hits[i]), int(hits[j])
        if 3 * (j - i + 1) >= 2 * (last - first + 1):
            yield first, last
