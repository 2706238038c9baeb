"""The first step at which each layer, and the loss, part from the reference's."""

import dataclasses
import math
import sys
from collections.abc import Sequence

import numpy as np

from tfsummaries._compare import gaps, series
from tfsummaries._compare.difference import INPUT, NON_FINITE, SCALAR, Difference, ratio_of
from tfsummaries._compare.matching import Matching, paired_rows
from tfsummaries._compare.series import Curves
from tfsummaries._core import schema, tags, task
from tfsummaries._core.arrays import Array, Mask, median_of_known, nearest
from tfsummaries._core.schema import Row
from tfsummaries._read import Run

# The order within one step, in which each can cause those after it.
DATA, WEIGHTS, FORWARD, LOSS, BACKWARD, UPDATES, VALIDATION = range(7)

_MOST_PASSES = 3  # each narrows the first step about 200 times
_SIZES = ("rms", "l2_norm", "std")  # other writers may have logged only one of them
_DEVIATIONS = 2  # times the noise, on top of a measure's factor
_SAMPLING_DEVIATIONS = 3
_FEW_WEIGHTS = 16  # a layer with so few gets a further factor of e, and a smaller one more
_SUDDEN = 2.5  # a single record counts where its gap is so many times what is allowed
_COMPARABLE = 0.6  # share of the largest gap on a step, from which another is as telling
_WHOLE_MODEL_FACTOR, _WHOLE_MODEL_RECORDS = 10, 3
_LOSS_FACTOR, _LOSS_RECORDS = 2, 3
_SMALLEST = 1e-30  # stands in for zero in a logarithm
_SHARE_MARGIN = 0.05  # shares this close to 0 or to 1 are all much alike
_LOSS_MARGIN = 0.1  # likewise losses below this share of the first


@dataclasses.dataclass(frozen=True)
class Measure:
    """One figure that is compared."""

    kind: str
    stage: int
    factor: float  # by which two seeds can differ
    records: int = 2  # for which a gap must last
    statistics: Sequence[str] = _SIZES  # the first that both recorded
    # How it changes with the batch size, as a power. A mean loss gives each example a share of
    # the gradient, and the noise in a gradient falls with the root of their number.
    batch_power: float = 0.0


MEASURES = (
    Measure(INPUT, DATA, 3),
    Measure("weight", WEIGHTS, 1.8, records=1),
    Measure("activation", FORWARD, 4),
    Measure("activation", FORWARD, 10, statistics=("zero_fraction",)),
    Measure("activation_gradient", BACKWARD, 5, batch_power=1),
    Measure("gradient", BACKWARD, 5, batch_power=0.5),
    Measure("update", UPDATES, 4, batch_power=0.5),
)


@dataclasses.dataclass(frozen=True, order=True)
class Onset:
    """Where a difference begins. Onsets sort with the cause first."""

    earliest: int  # it can have begun on any step after the record before
    stage: int
    rank: tuple[bool, int]  # within the stage: whether the gap is minor, and the layer's place
    difference: Difference = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class Place:
    """The tensors behind a curve, each with its twin in the reference."""

    block: str
    depth: int
    pairs: Sequence[tuple[Row, Row]]
    weights: int = 0  # how many its layer has; 0 for none, or if that is unknown


def of_tensors(run: Run, reference: Run, matching: Matching) -> list[Onset] | None:
    """None where there was nothing to compare.

    A long run is read in part, and then more closely where it first differs.
    """
    batches = series.batch_size(run) / series.batch_size(reference)
    batches = batches if 0 < batches < np.inf else 1.0  # the same size, where one is unknown
    closely: list[tuple[int, int]] = []  # ranges of steps to read more of
    while True:
        judged = [_of_measure(run, reference, matching, m, batches, closely) for m in MEASURES]
        if all(onsets is None for onsets in judged):
            return None
        found = [onset for onsets in judged for onset in onsets or ()]
        if not found or len(closely) == _MOST_PASSES:
            return found
        first, last = min(found).earliest, min(found).difference.step or 0
        steps = np.concatenate([run.steps(kind) for kind in run.kinds()])
        if (first, last) in closely or not np.any((steps >= first) & (steps < last)):
            return found
        closely.append((first, last))


def of_loss(run: Run, reference: Run, *, evaluation: bool = False) -> list[Onset] | None:
    """None where there was nothing to compare."""
    tag = run.best_tag(tags.LOSS)
    twin = tag if tag in reference.scalar_tags() else reference.best_tag(tags.LOSS)
    has_means = all(tags.LOSS_MEAN in side.scalar_tags() for side in (run, reference))
    if by_means := has_means and tag == twin == tags.LOSS:
        tag = twin = tags.LOSS_MEAN
    if not tag or not twin:
        return None
    own, other = series.scalar_curve(run, tag), series.scalar_curve(reference, twin)
    if (apart := _losses_apart(own, other)) is None:
        return None
    if not apart.any():
        return []
    n = int(apart.argmax())
    earliest = own.earliest(n)
    if by_means:
        # A mean covers steps before the cause, too. The single batches among them tell which.
        single, others = (series.scalar_curve(side, tags.LOSS) for side in (run, reference))
        covered = (single.steps >= earliest) & (single.steps <= own.steps[n])
        shows = _losses_apart(single, others)
        if shows is not None and (shows & covered).any():
            tag, own, other, n = tags.LOSS, single, others, int((shows & covered).argmax())
            earliest = max(earliest, own.earliest(n))
        elif covered.any():
            earliest = min(int(single.steps[covered][-1]) + 1, int(own.steps[n]))
    name, step = f"{run.name.rpartition('/')[2]}/{tag}" if evaluation else tag, int(own.steps[n])
    values = own.values[0, n], float(other.values[0, nearest(other.steps, step)])
    difference = _difference("", name, SCALAR, "value", step, *values)
    if evaluation:  # it causes nothing in training, so it gets no benefit of the doubt
        return [Onset(step, VALIDATION, (False, 0), difference)]
    return [Onset(earliest, LOSS, (False, 0), difference)]


def _losses_apart(own: Curves, other: Curves) -> Mask | None:
    """For each of the run's points. None where there was nothing to compare."""
    first = np.abs(other.values[np.isfinite(other.values)][:3]).max(initial=0)
    margin = _LOSS_MARGIN * first + _SMALLEST
    # Like a logarithm far from zero, and defined for a loss below it.
    ours, theirs = (np.arcsinh(curves.values / (2 * margin)) for curves in (own, other))
    gap, noise = gaps.between(own.steps, ours, other.steps, theirs)
    excess = gap / (math.log(_LOSS_FACTOR) + _DEVIATIONS * noise)
    apart = _apart(excess, _LOSS_RECORDS) | _broken_alone(own, other)
    if np.isnan(gap).all() and not apart.any() and not own.broken.any():
        return None
    return np.asarray(apart[0])


def _of_measure(
    run: Run,
    reference: Run,
    matching: Matching,
    measure: Measure,
    batches: float,
    closely: Sequence[tuple[int, int]],
) -> list[Onset] | None:
    is_input = measure.kind == INPUT
    source = ("activation", schema.INPUTS) if is_input else (measure.kind, schema.STATS)
    places = _inputs(run, reference) if is_input else _layers(matching, measure.kind)
    shared = set(run.statistics(*source)) & set(reference.statistics(*source))
    statistic = next((name for name in measure.statistics if name in shared), None)
    steps = [series.chosen_steps(side, *source, closely) for side in (run, reference)]
    if not places or statistic is None or not all(map(len, steps)):
        return None
    own, other = (
        series.layer_curves(
            side, *source, statistic, steps[n], [[pair[n] for pair in p.pairs] for p in places]
        )
        for n, side in enumerate((run, reference))
    )
    ours, theirs = _logarithm(own.values, statistic), _logarithm(other.values, statistic)
    gap, noise = gaps.between(own.steps, ours, other.steps, theirs)
    broken = _broken_alone(own, other)
    if np.isnan(gap).all() and not broken.any() and not own.broken.any():
        return None
    # What the batch size explains is no gap.
    shift = -measure.batch_power * math.log(batches)
    gap = gap - np.clip(gap, min(shift, 0), max(shift, 0))
    noise = _DEVIATIONS * noise + _luck(np.fmin(own.counts, other.counts), places)[:, None]
    onsets = []
    if measure.stage in (BACKWARD, UPDATES) and len(places) > 1:
        # A hard batch or another learning rate moves all layers at once, so none is to blame.
        common = np.clip(0, np.fmin.reduce(gap), np.fmax.reduce(gap))
        for n in np.flatnonzero(_whole_model_apart(common[None], noise))[:1]:
            onsets.append(_whole_model(measure, statistic, own, other, int(n)))
        gap = gap - common
    excess = gap / (math.log(measure.factor) + noise)
    apart = _apart(excess, measure.records) | broken
    if measure.stage in (BACKWARD, UPDATES) and len(places) == 1:
        # One trained layer, as on a frozen backbone, is the whole model.
        apart = _whole_model_apart(gap, noise) | broken
    sizes = np.where(broken, np.inf, np.where(apart, np.abs(excess), 0))
    for number in np.flatnonzero(apart.any(axis=1)).tolist():
        n, place = int(apart[number].argmax()), places[number]
        step, at = int(own.steps[n]), own.steps[n : n + 1]
        near = other.steps[nearest(other.steps, at)]
        rows, twins = zip(*place.pairs, strict=True)
        here = series.layer_curves(run, *source, statistic, at, [[row] for row in rows])
        there = series.layer_curves(reference, *source, statistic, near, [[row] for row in twins])
        best = _telling(here.values[:, 0], there.values[:, 0], np.fmax(here.counts, there.counts))
        name, values = rows[best].name, (float(here.values[best, 0]), float(there.values[best, 0]))
        difference = _difference(place.block, name, measure.kind, statistic, step, *values)
        rank = (False, -place.depth if measure.stage == BACKWARD else place.depth)
        if measure.stage not in (FORWARD, BACKWARD):  # these do not spread within a step
            rank = (sizes[number, n] < _COMPARABLE * sizes[:, n].max(), place.depth)
        onsets.append(Onset(own.earliest(n), measure.stage, rank, difference))
    return onsets


def _layers(matching: Matching, kind: str) -> list[Place]:
    places = (
        Place(own.block, depth, paired_rows(own, other, kind), own.weight_count())
        for depth, (own, other) in enumerate(matching.pairs)
    )
    return [place for place in places if place.pairs]


def _inputs(run: Run, reference: Run) -> list[Place]:
    own, other = (
        [row for row in side.rows("activation", schema.INPUTS) if row.name.startswith(task.INPUT)]
        for side in (run, reference)
    )
    pairs = zip(own, other, strict=True) if len(own) == len(other) else ()
    return [Place("", 0, [pair]) for pair in pairs]


def _luck(counts: Array, places: Sequence[Place]) -> Array:
    """How far chance alone moves the logarithm of a figure that rests on few numbers."""
    sampling = np.nan_to_num(_SAMPLING_DEVIATIONS / np.sqrt(np.maximum(counts, 1)))
    # A kernel of one or two elements can be drawn as close to zero as you like, and all that the
    # layer puts out goes with it.
    draws = [_FEW_WEIGHTS / place.weights if place.weights else 0 for place in places]
    return np.asarray(np.maximum(sampling, draws))


def _logarithm(values: Array, statistic: str) -> Array:
    if statistic == "zero_fraction":
        return np.asarray(np.log((values + _SHARE_MARGIN) / (1 - values + _SHARE_MARGIN)))
    return np.asarray(np.log(np.maximum(values, _SMALLEST)))


def _apart(excess: Array, records: int) -> Mask:
    return gaps.lasting(excess, records) | (np.abs(excess) > _SUDDEN)


def _whole_model_apart(gap: Array, noise: Array) -> Mask:
    """No single record counts: a short or an easy batch can move it by any factor."""
    allowed = math.log(_WHOLE_MODEL_FACTOR) + np.median(noise, axis=0)
    return gaps.lasting(gap / allowed, _WHOLE_MODEL_RECORDS)


def _broken_alone(own: Curves, other: Curves) -> Mask:
    """Where one side is not finite, and the other is all around. A mask of -inf is in both."""
    found = np.zeros(own.broken.shape, bool)
    closest = gaps.nearest_steps(own.steps, other.steps)
    for n, step in enumerate(own.steps.tolist()):
        if closest[n] < 0:
            found[:, n] = own.broken[:, n] & ~other.broken.any(axis=1)
            continue
        ours, theirs = (c.broken[:, gaps.around(c.steps, step)].any(axis=1) for c in (own, other))
        finite = np.isfinite(own.values[:, n])
        found[:, n] = own.broken[:, n] & ~theirs | other.broken[:, closest[n]] & finite & ~ours
    return found


def _telling(ours: Array, theirs: Array, counts: Array) -> int:
    """The number of the tensor that accounts for most of a layer's gap."""
    distance = np.nan_to_num(np.abs(ours - theirs) * np.sqrt(np.fmax(counts, 1)))
    return int(np.where(np.isnan(ours) != np.isnan(theirs), np.inf, distance).argmax())


def _whole_model(measure: Measure, statistic: str, own: Curves, other: Curves, n: int) -> Onset:
    step = int(own.steps[n])
    ratios = own.values[:, n] / other.values[:, nearest(other.steps, step)]
    ratio = float(median_of_known(ratios))
    message = (
        f"The {_subject(measure.kind, statistic)} differs in every layer; in the median one it is "
        f"{ratio:.3g} times the reference's."
    )
    difference = Difference("", "", measure.kind, statistic, step, ratio, message)
    return Onset(own.earliest(n), measure.stage, (False, -sys.maxsize), difference)


def _difference(
    block: str, name: str, kind: str, statistic: str, step: int, value: float, other: float
) -> Difference:
    if math.isnan(value) or math.isnan(other):
        sides = ("run", "reference") if math.isnan(value) else ("reference", "run")
        subject = name if kind in (SCALAR, INPUT) else f"The {kind.replace('_', ' ')} of {name}"
        message = f"{subject} holds NaN or infinity in the {sides[0]}, and not in the {sides[1]}."
        return Difference(block, name, kind, NON_FINITE, step, math.nan, message)
    ratio = ratio_of(float(value), other)
    subject = name if kind == SCALAR else f"The {_subject(kind, statistic)} of {name}"
    times = f": {ratio:.3g} times as much" if 0 < ratio < math.inf else ""
    message = f"{subject} is {value:.3g}, and {other:.3g} in the reference{times}."
    return Difference(block, name, kind, statistic, step, ratio, message)


def _subject(kind: str, statistic: str) -> str:
    return statistic if kind == INPUT else f"{kind.replace('_', ' ')} {statistic}"
