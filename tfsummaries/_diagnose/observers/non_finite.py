"""Where the first NaN or infinity arose."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from tfsummaries._core import tags
from tfsummaries._core.arrays import Ints, Mask
from tfsummaries._core.schema import STATE, Row
from tfsummaries._core.tags import GRADIENT_NORM, LOSS
from tfsummaries._core.text import listing
from tfsummaries._diagnose.case import BACKWARD_KINDS, Case
from tfsummaries._diagnose.evidence import VALIDATION_LOSS
from tfsummaries._diagnose.observation import NoData, Observation, Place, Span, seen

_RUINED_SLOT = " The optimizer cannot move those entries of the weight any more."
_RUINED_STATISTIC = " Training does not use it, and so looks well, but inference does."
_UNPLACED = "non_finite/unplaced"


@dataclasses.dataclass(frozen=True)
class Birth:
    name: str  # of the observation
    place: Place
    story: str
    evidence: Mapping[str, float] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Scene:
    """The non-finite tensors of one step."""

    case: Case
    step: int
    cells: Mapping[str, Mask]  # for "input" and the kinds, as in `Case.faults`

    def record(self, part: str) -> int | None:
        steps = self.case.tensors(part).steps
        number = int(np.searchsorted(steps, self.step))
        return number if number < len(steps) and steps[number] == self.step else None

    def bad(self, part: str) -> list[int]:
        record = self.record(part)
        if record is None or part not in self.cells:
            return []
        return np.flatnonzero(self.cells[part][record]).tolist()

    def marks(self, prefix: str) -> dict[str, float]:
        """What the monitor found after this step, if that was the first to leave a NaN."""
        curves = self.case.evidence.curves.items()
        own = ((t.removeprefix(prefix), c) for t, c in curves if t.startswith(prefix))
        return {name: value for name, c in own for value in c.between(self.step, self.step)}

    def row(self, part: str, number: int) -> Row:
        return self.case.tensors(part).rows[number]

    def counts(self, part: str, number: int) -> dict[str, float]:
        history, record = self.case.tensors(part).history, self.record(part)
        names = [name for name in ("nan_count", "inf_count", "count") if name in history.columns]
        return {name: float(history.columns[name][record, number]) for name in names}

    def contents(self, part: str, number: int) -> str:
        counts = self.counts(part, number)
        if len(counts) < 3:
            return "non-finite values"
        words = {"nan_count": "NaN", "inf_count": "infinite"}
        found = " and ".join(f"{counts[k]:.0f} {word}" for k, word in words.items() if counts[k])
        return f"{found} of {counts['count']:.0f} values"

    def overflows(self, activation: int) -> bool:
        narrow = self.row("activation", activation).dtype == "float16"
        return narrow and self.counts("activation", activation).get("inf_count", 0) > 0

    def called(self, part: str, number: int) -> str:
        return self.case.called(self.row(part, number))

    def blame(self, where: str, part: str, number: int, story: str) -> Birth:
        place = (self.case.tensors(part).kind, self.row(part, number))
        return Birth(f"non_finite/{where}", place, story, self.counts(part, number))


def non_finite(case: Case) -> Iterator[Observation]:
    curves = case.evidence.curves
    if not (any(case.evidence.tensors.values()) or curves[LOSS] or curves[GRADIENT_NORM]):
        raise NoData("loss or tensors")
    yield from _masks(case)
    steps = np.setdiff1d(case.broken_steps, overflows := _unmarked_overflows(case))
    if len(overflows):
        text = (
            f"Gradients overflow on {len(overflows)} recorded steps and training goes on. That is "
            "normal under loss scaling, and not without it."
        )
        yield seen("harmless", Span.at(overflows, 0), "", text, "overflows", steps=len(overflows))
    if len(steps):
        yield _first_fault(Scene(case, int(steps[0]), case.faults))
    yield from _in_state(case, steps[0] if len(steps) else np.inf)


def _in_state(case: Case, before: float) -> Iterator[Observation]:
    """Training can go on with ruined state, so this is no broken step."""
    state = case.tensors(STATE).within(-np.inf, before - 1)
    # A layer may begin with an infinity on purpose, as a best value so far or as a mask.
    is_meant = (state["inf_count"][:1] > 0).any(axis=0) & ~(state["nan_count"] > 0).any(axis=0)
    is_meant &= np.array(["Normalization" not in row.layer_type for row in state.rows], bool)
    if not (ruined := state.non_finite & ~is_meant).any():
        return
    record, number = map(int, np.argwhere(ruined)[0])
    step, row = int(state.steps[record]), state.rows[number]
    scene = Scene(case, step, {})
    clean = state.steps[:record][state["count"][:record, number] > 0]
    earliest = int(clean[-1]) + 1 if len(clean) else min(step, 0)
    text = f"{case.called(row)} holds {scene.contents(STATE, number)} after step {step}"
    text += f", and was finite after step {earliest - 1}." if len(clean) else ", its first record."
    is_slot = bool(case.tensors("weight").numbers(row.name.rpartition("/")[0]))
    text += _RUINED_SLOT if is_slot else _RUINED_STATISTIC
    evidence = {**scene.counts(STATE, number), "earliest_step": earliest}
    yield seen("non_finite/state", Span(step, earliest, step), (STATE, row), text, **evidence)


def _first_fault(scene: Scene) -> Observation:
    step, earliest = scene.step, _earliest_step(scene)
    birth = _in_weights(scene, earliest == step) or _in_input(scene) or _in_batch(scene)
    birth = birth or _in_layers(scene) or _in_loss(scene) or in_backward(scene) or _in_update(scene)
    name, text = birth.name, birth.story
    if earliest < step:
        since = f"the clean record of step {earliest - 1}" if earliest else "the start"
        text += f" It began between {since} and step {step}, perhaps elsewhere."
        name = name if name == "bad_input" else _UNPLACED
    span = Span(step, earliest, step)
    return seen(name, span, birth.place, text, **birth.evidence, earliest_step=earliest)


def _earliest_step(scene: Scene) -> int:
    """The first step on which the fault can have begun: a finite loss clears no step."""
    case = scene.case
    if case.is_evaluation:
        return scene.step
    witnesses = [case.tensors(kind).steps for kind in ("gradient", "update") if case.tensors(kind)]
    witnesses = witnesses or [t.steps for t in case.evidence.tensors.values() if t]
    curves = (curve for role, curve in case.evidence.curves.items() if role != VALIDATION_LOSS)
    steps = np.concatenate(witnesses or [curve.steps for curve in curves])
    looks = case.evidence.curves[tags.NON_FINITE_STEPS]  # each tells of a clean step before it
    steps = np.append(steps, looks.steps - looks.values)
    earlier = steps[steps < scene.step]
    return int(earlier.max()) + 1 if len(earlier) else min(0, scene.step)


def _in_weights(scene: Scene, exact: bool) -> Birth | None:
    if not (bad := scene.bad("weight")):
        return None
    names, total = [scene.called("weight", n) for n in bad], len(scene.case.tensors("weight").rows)
    if exact:
        story = f"{names[0]} holds {scene.contents('weight', bad[0])} before step {scene.step}."
        return scene.blame("weight", "weight", bad[0], story)
    story = (
        f"By step {scene.step}, {len(bad)} of {total} weights hold NaN or infinity "
        f"({listing(names)})."
    )
    return Birth(_UNPLACED, "", story, {"weights": len(bad)})


def _in_input(scene: Scene) -> Birth | None:
    if not (bad := scene.bad("input")):
        return None
    name = scene.row("input", bad[0]).name
    story = f"The input '{name}' holds {scene.contents('input', bad[0])} at step {scene.step}."
    return Birth("bad_input", name, story, scene.counts("input", bad[0]))


def _in_layers(scene: Scene) -> Birth | None:
    if not (bad := scene.bad("activation")):
        return None
    story = (
        f"{scene.called('activation', bad[0])} is the first layer with a non-finite output at step "
        f"{scene.step}: {scene.contents('activation', bad[0])}."
    )
    if bad[0] == 0 and scene.record("input") is None:
        story += " Its input is not on record, and may have held it already."
    where = "float16" if scene.overflows(bad[0]) else "layer"
    return scene.blame(where, "activation", bad[0], story)


def _in_batch(scene: Scene) -> Birth | None:
    """Data that held NaN on an earlier record too has it by design, and the model masks it."""
    tables = (scene.case.evidence.inputs, scene.case.evidence.labels_and_outputs)
    earlier = [table.within(-np.inf, scene.step - 1) for table in tables]
    masked = {r.name for t in earlier for r in t.rows if t.non_finite[:, t.numbers(r.name)].any()}
    clean = {row.name for table in tables for row in table.rows} - masked
    for name, count in scene.marks(tags.NON_FINITE_DATA).items():
        if count and (name in clean or not masked):
            story = f"In the batch of step {scene.step}, '{name}' holds {count:g} NaN or infinity."
            return Birth("bad_input", name, story, {"count": count})
    return None


def _in_loss(scene: Scene) -> Birth | None:
    loss = scene.case.evidence.curves[LOSS]
    values = [*loss.between(scene.step, scene.step), *scene.marks(tags.NON_FINITE_LOSS).values()]
    if np.isfinite(values[:1]).all():
        return None
    story = f"The loss is {values[0]} at step {scene.step}"
    if scene.record("activation") is None:
        source = "any layer or the loss" + ", or the data" * (not scene.marks(tags.NON_FINITE_DATA))
        story += f". No activations were recorded then, so it can come from {source}."
        return Birth(_UNPLACED, loss.tag, story, {"loss": values[0]})
    story += ", though every layer's output is finite."
    return Birth("non_finite/loss", loss.tag, story, {"loss": values[0]})


def in_backward(scene: Scene) -> Birth | None:
    """The last layer that took in a finite gradient and gave out one that is not."""
    case, start, name = scene.case, f"At step {scene.step}", "non_finite/backward"
    signals, gradients = (case.tensors(kind) for kind in BACKWARD_KINDS)
    bad_signals, bad_weights = (scene.bad(kind) for kind in BACKWARD_KINDS)
    order = case.evidence.layer_order
    if bad_weights and (
        not bad_signals
        or order.get(gradients.layers[bad_weights[-1]], -1)
        > order.get(signals.layers[bad_signals[-1]], -1)
    ):
        last = bad_weights[-1]
        story = (
            f"{start}, the gradient of {scene.called('gradient', last)} is the first in backward "
            f"order that is not finite: {scene.contents('gradient', last)}."
        )
        return scene.blame("backward", "gradient", last, story)
    if not bad_signals:
        return None
    last, kind = bad_signals[-1], signals.kind
    found = f"the gradient at the output of {scene.called(kind, last)} has "
    found += scene.contents(kind, last)
    later = np.flatnonzero(signals["count"][scene.record(kind), last + 1 :] != 0)
    if not len(later):
        story = f"{start}, the backward pass of the loss itself fails: {found}."
        return Birth(name, LOSS, story, scene.counts(kind, last))
    source = signals.rows[last + 1 + later[0]]
    story = f"{start}, the backward pass of {case.called(source)} takes in a finite gradient, and "
    return Birth(name, (kind, source), f"{story}{found}.", scene.counts(kind, last))


def _in_update(scene: Scene) -> Birth:
    if not (bad := scene.bad("update")):
        for name, count in scene.marks(tags.NON_FINITE_WEIGHT).items():
            story = f"Step {scene.step} leaves NaN or infinity in {count:g} of the variables. "
            story += f"The last of them is {scene.case.called(name)}."
            return Birth(_UNPLACED, name, story, {"weights": count})
        tag = scene.case.evidence.curves[GRADIENT_NORM].tag
        return Birth(_UNPLACED, tag, f"The gradient's norm is not finite at step {scene.step}.")
    story = (
        f"The update of {scene.called('update', bad[0])} has {scene.contents('update', bad[0])} "
        f"at step {scene.step}, with no sign of it in the gradients."
    )
    return scene.blame("update", "update", bad[0], story)


def _unmarked_overflows(case: Case) -> Ints:
    """Other writers do not mark the steps that loss scaling skips. Those leave no trace."""
    norm = case.gradient_norm
    if case.tensors("gradient").counted or case.tensors("activation_gradient").counted or not norm:
        return np.zeros(0, np.int64)
    traces = {part: cells for part, cells in case.faults.items() if part not in BACKWARD_KINDS}
    steps = np.setdiff1d(case.broken_steps, case.steps_with(traces))
    return steps[steps < norm.steps[-1]]


def _masks(case: Case) -> Iterator[Observation]:
    found = [(part, int(n)) for part, mask in case.masks.items() for n in np.flatnonzero(mask)]
    if found:
        tensors, number = case.tensors(found[0][0]), found[0][1]
        first = int(np.argmax(tensors.non_finite[:, number]))
        names = listing(case.called(case.tensors(part).rows[n]) for part, n in found)
        text = (
            f"{names}: non-finite values on most steps, which reach neither the loss nor a "
            "gradient. That is normal for a mask."
        )
        row = tensors.rows[number]
        place = row.name if found[0][0] == "input" else (tensors.kind, row)
        yield seen("harmless", Span.at(tensors.steps, first), place, text, "masks")
