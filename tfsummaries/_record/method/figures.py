"""Computations that give `[n, (count, mean, variance)]`: the table `task`, and time steps.

Their first tensor is seen as a matrix of the given width. A second one weighs its rows.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from tfsummaries._record.method.arrays import Arrays, Partials
from tfsummaries._record.method.moments import scale_for

_MEDIAN_ROWS = 1024  # any constant serves as a baseline, so the median need not be exact


@dataclasses.dataclass(frozen=True)
class Figures:
    function: Callable[..., Partials]  # (xp, x, weights or None, *settings)
    settings: tuple[Any, ...] = ()
    results = 1

    def reduce(self, xp: Arrays, *tensors: Any) -> Partials:
        return self.function(xp, tensors[0], tensors[1] if tensors[1:] else None, *self.settings)

    def finish(self, xp: Arrays, partials: Partials) -> list[Any]:
        count, scale = partials["count"], partials.get("scale", 1.0)
        mean = xp.reshape(partials.get("first", 0.0) + partials["offsets"] / count, [-1])
        # Without squares, each value is 0 or 1.
        variance = partials["squares"] / count if "squares" in partials else mean * (1 - mean)
        counts = xp.resize(count, len(mean))
        return [xp.stack([counts, mean * scale, variance * scale * scale]).T]


def by_column(xp: Arrays, x: Any, weights: Any, width: int) -> Partials:
    return _moments(xp, xp.reshape(x, [-1, width]), weights, lambda rows: rows[:, :, None])


def row_sums(xp: Arrays, x: Any, weights: Any) -> Partials:
    batch = xp.as_batch(x)
    rows = xp.reshape(x, [xp.size(batch, 0) * xp.size(batch, 1), xp.size(batch, 2)])
    return _moments(xp, rows, weights, lambda rows: xp.sum(rows, (1,))[:, None, None])


def time_steps(xp: Arrays, x: Any, weights: None) -> Partials:
    """Of a batch of sequences."""
    return _moments(xp, xp.as_batch(x), None, lambda batch: batch)


def constant_loss(
    xp: Arrays, x: Any, weights: Any, width: int, loss: str, delta: float
) -> Partials:
    """Each example's loss for a prediction of the columns' medians."""
    labels = xp.reshape(x, [-1, width])
    medians = xp.median(xp.floats(labels[:_MEDIAN_ROWS]))

    def losses(rows: Any) -> Any:
        errors = abs(rows - medians)
        if loss == "huber":
            near = xp.minimum(errors, delta)
            errors = near * (errors - near / 2)
        elif loss == "log_cosh":
            errors = errors + xp.log1p(xp.exp(-2 * errors)) - math.log(2)
        return xp.sum(errors, (1,))[:, None, None] / width

    return _moments(xp, labels, weights, losses)


def whole_numbers(xp: Arrays, x: Any, weights: None) -> Partials:
    def count(piece: Any) -> list[Any]:
        values = xp.floats(piece)
        return [xp.count(xp.equal(values, xp.floor(values)))]

    return {"count": xp.size(x), "offsets": xp.fold(count, [xp.add], xp.reshape(x, [-1]))[0]}


def class_shares(xp: Arrays, labels: Any, weights: Any, classes: int) -> Partials:
    """Labels that name no class are left out."""

    def count(piece: Any, *sizes: Any) -> list[Any]:
        ids = xp.floor(xp.floats(piece))
        ids = xp.where((ids >= 0) & (ids < classes), ids, xp.like(classes, ids))
        counts = xp.bincount(ids, classes + 1, *map(xp.floats, sizes))[:classes]
        return [xp.sum(counts, (0,)), counts]

    flat = xp.reshape(labels, [-1])
    total, counts = xp.fold(count, [xp.add] * 2, flat, *_for_rows(xp, weights, flat))
    return {"count": total, "offsets": counts}


def _moments(xp: Arrays, x: Any, weights: Any, view: Callable[[Any], Any]) -> Partials:
    """`view` turns some rows of `x` into `[rows, n, any]`, which is reduced to `[n]`."""
    tensors, axes = [x, *_for_rows(xp, weights, x)], (0, 2)

    def values(piece: Any) -> Any:
        return view(xp.widest(piece))

    scale = None  # the host has float64 instead
    if not xp.on_host:
        largest = xp.fold(lambda piece: [xp.max(abs(values(piece)), axes)], [xp.maximum], x)[0]
        scale = scale_for(xp, largest)

    def scaled(piece: Any) -> Any:
        return values(piece) if scale is None else values(piece) * (1 / scale[:, None])

    def weighed(terms: Any, sizes: tuple[Any, ...]) -> Any:
        return xp.sum(terms * xp.like(sizes[0], terms)[:, None, None] if sizes else terms, axes)

    def sum_offsets(piece: Any, *sizes: Any) -> list[Any]:
        terms = scaled(piece) - first[:, None]
        count = xp.total(xp.floats(sizes[0])) if sizes else xp.size(terms, 0) * xp.size(terms, 2)
        return [count, weighed(terms, sizes)]

    def sum_squares(piece: Any, *sizes: Any) -> list[Any]:
        terms = scaled(piece) - first[:, None] - centre[:, None]
        return [weighed(terms * terms, sizes)]

    # Subtracting one member first keeps a small spread beside a large offset.
    first = xp.sum(scaled(x[:1])[:, :, :1], axes)
    count, offsets = xp.fold(sum_offsets, [xp.add] * 2, *tensors)
    centre = offsets / xp.like(count, offsets)
    squares = xp.fold(sum_squares, [xp.add], *tensors)[0]
    found = {"count": count, "first": first, "offsets": offsets, "squares": squares}
    return found if scale is None else found | {"scale": scale}


def _for_rows(xp: Arrays, weights: Any, x: Any) -> list[Any]:
    """The sizes are equal, unless the loss has broadcast its labels. That must not fail a step."""
    return [] if weights is None else [xp.resize(weights, xp.size(x, 0))]
