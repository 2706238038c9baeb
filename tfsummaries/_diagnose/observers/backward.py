"""The backward pass: gradients that fade or grow, and weights that get none."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from tfsummaries._core.arrays import Array, Mask, largest
from tfsummaries._diagnose.case import Case
from tfsummaries._diagnose.evidence import KindHistory, is_bias
from tfsummaries._diagnose.observation import NoData, Observation, Place, Span, seen
from tfsummaries._diagnose.observers import depth
from tfsummaries._diagnose.observers.depth import DepthProfile
from tfsummaries._read import group_by

# One layer can rightly change the norm tenfold (pooling, normalisation, a small head).
_ONE_LAYER = 1.0
_FEW_RECORDS = 3
# A fresh batch normalisation restores the variance that a ReLU turned into a mean, and the
# gradient grows with it. That fades as the model trains.
_BATCH_NORM_GAIN = np.sqrt(np.pi / (np.pi - 1))
_SQUASHING = ("sigmoid", "hard_sigmoid", "tanh")


def vanishing_gradient(case: Case) -> Iterator[Observation]:
    profile = depth.backward_profile(case)
    changes = depth.falls(depth.levels_of(profile.sizes))
    changes[:, _zero_starts(profile)] = 0
    trend = _trend(case, profile, changes, case.limits.vanishing_gradient_factor, "gradient_falls")
    if not trend:
        yield from _fading_over_time(case)
        return
    yield trend
    fall = changes[trend.span.record(profile.steps)]
    squashes = np.array([row.function in _SQUASHING for row in profile.rows[:-1]])
    if squashes.sum() > 1 and fall[squashes].sum() >= fall.sum() / 2:
        text = f"Most of it is lost in {squashes.sum()} layers that end in a sigmoid or tanh."
        yield seen("squashing", trend.span, "", text)


def exploding_gradient(case: Case) -> Iterator[Observation]:
    try:
        yield from _growing_across_depth(case)
    except NoData:
        if not case.gradient_norm:
            raise
    yield from _growing_over_time(case)


def _growing_across_depth(case: Case) -> Iterator[Observation]:
    profile = depth.backward_profile(case)
    changes = depth.rises(depth.levels_of(profile.sizes))
    changes[~(largest(profile.sizes) > 1)] = 0  # a small gradient that began smaller does no harm
    norms = sum(row.layer_type == "BatchNormalization" for row in profile.rows)
    factor = case.limits.exploding_gradient_factor * _BATCH_NORM_GAIN**norms
    if trend := _trend(case, profile, changes, factor, "gradient_rises"):
        yield trend


def _trend(
    case: Case, profile: DepthProfile, changes: Array, factor: float, name: str
) -> Observation | None:
    """A change by `factor` over several layers, or by ten times that in a single one."""
    total, limit = changes.sum(axis=1), np.log10(factor)
    gradual = total - changes.max(axis=1, initial=0) >= limit - _ONE_LAYER
    holds = (total >= limit) & (gradual | (total >= limit + _ONE_LAYER))
    if not (span := case.lasting(profile.steps, holds, ~np.isnan(largest(profile.sizes)))):
        return None
    record = span.record(profile.steps)
    sizes, start = profile.sizes[record], profile.rows[depth.trend_start(changes[record])]
    peak, (first, last) = np.nanargmax(sizes), np.flatnonzero(sizes > 0)[[0, -1]]
    verb, begin, end = ("falls", peak, last) if name == "gradient_falls" else ("grows", first, peak)
    text = (
        f"On its way back the gradient's norm {verb} from {sizes[begin]:.2g} to {sizes[end]:.2g} "
        f"at {case.called(profile.rows[end])}, starting at {case.called(start)}. That holds {span}."
    )
    place = profile.kind, start
    return seen(name, span, place, text, factor=10 ** changes[record].sum(), norm=sizes[end])


def _zero_starts(profile: DepthProfile) -> list[int]:
    """The layer that let nothing through at first. It started at zero, and is growing."""
    passed = np.flatnonzero(profile.sizes[0] > 0)
    blocked = len(passed) and (profile.sizes[0, passed[-1] + 1 :] == 0).any()
    return [int(passed[-1])] if blocked else []


def _growing_over_time(case: Case) -> Iterator[Observation]:
    norm = case.gradient_norm
    before = norm.values[:_FEW_RECORDS].max(initial=0) if len(norm.steps) > 4 else np.nan
    holds = (norm.values >= case.limits.gradient_growth_factor * before) & (norm.values > 1)
    if span := case.lasting(norm.steps, holds):
        peak = norm.between(span.step, span.last_step).max()
        text = f"The gradient's norm has grown from {before:.2g} to as much as {peak:.2g}, {span}."
        place: Place = norm.tag
        if span.step in (gradients := case.sound["gradient"]).steps:
            norms = np.nan_to_num(gradients.norm[span.record(gradients.steps)])
            place = "gradient", gradients.rows[int(np.argmax(norms))]
        yield seen("gradient_grows", span, place, text, before=before, norm=peak)


def _fading_over_time(case: Case) -> Iterator[Observation]:
    norm = case.gradient_norm
    before = norm.values[:1].max(initial=0)
    holds = (norm.values > 0) & (norm.values * case.limits.vanishing_gradient_factor * 10 < before)
    if span := case.lasting(norm.steps, holds):
        now = norm.values[span.record(norm.steps)]
        text = f"The gradient's norm has faded from {before:.2g} to {now:.2g}, {span}."
        yield seen("gradient_fades", span, norm.tag, text, before=before, norm=now)


def no_gradient(case: Case) -> Iterator[Observation]:
    gradients = case.need("gradient")
    absent = gradients["count"] == 0
    known = absent | ~np.isnan(gradients.norm)
    if not known.any():
        raise NoData("gradient sizes")
    spans = dict(case.lasting_rows(gradients.steps, absent, known))
    yield from _untrained(case, spans, "gradient_none", "no gradient (None)")
    zeros = _telling_zeros(gradients) & ~absent
    # A zero start blocks the gradient for a step or two.
    spans = {
        row: span
        for row, span in case.lasting_rows(gradients.steps, zeros, known)
        if case.is_repeated(span) and zeros[:, row].sum() >= _FEW_RECORDS
    }
    yield from _untrained(case, spans, "gradient_zero", "a gradient of zeros")
    if np.median(case.gradient_norm.values[zeros.any(axis=1)] if spans else 1) == 0:
        yield seen("all_zero", case.all_along, "", "")


def _telling_zeros(gradients: KindHistory) -> Mask:
    """A bias ahead of a normalisation or a softmax rightly gets zeros, unlike its kernel."""
    zeros = gradients.norm == 0
    matrices = gradients.matrices()
    for numbers in group_by(gradients.layers).values():
        whole_layer = largest(gradients.norm[:, numbers]) == 0
        for number in numbers:
            if not matrices[number]:
                lone_bias = len(numbers) == 1 and is_bias(gradients.rows[number])
                zeros[:, number] &= whole_layer & (not lone_bias)
    return zeros


def _untrained(case: Case, spans: dict[int, Span], name: str, gets: str) -> Iterator[Observation]:
    """The last layer comes first, since it is nearest to whatever blocks the gradient."""
    gradients = case.sound["gradient"]
    for numbers in reversed(group_by(gradients.layers).values()):
        for number in filter(spans.__contains__, numbers):
            row, span = gradients.rows[number], spans[number]
            if span.last_step < gradients.steps[-1] and span.from_start:
                span = dataclasses.replace(span, passed=True)  # a zero start under a long warm-up
            text = f"{case.called(row)} is trainable but gets {gets}, {span}."
            yield seen(name, span, ("gradient", row), text, weights=len(spans))
