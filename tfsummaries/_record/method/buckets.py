"""Exact histograms. `_write/grids.py` describes their grid."""

from typing import Any

from tfsummaries._record.method.arrays import Partials
from tfsummaries._record.method.moments import Elements
from tfsummaries._write.grids import FEWEST, SLOTS


def partials(elements: Elements) -> Partials:
    """The width of a bucket, and the number of finite elements in each."""
    xp, width = elements.xp, _width(elements)
    inverse = xp.like(1, width) / width

    def number(x: Any) -> Any:
        floors = xp.floor_of_product(x, inverse)
        if xp.on_host and (inverse >= 1 or elements.low >= 0):
            return floors
        # The product of a tiny negative element may have flushed to zero.
        return floors - xp.like((x < 0) & xp.equal(floors, 0), floors)

    origin = number(elements.low)

    def count(piece: Any) -> Any:
        x = xp.floats(piece)
        slots = number(x)
        slots -= origin
        if not elements.all_finite:
            slots = xp.where(xp.isfinite(x), slots, xp.like(SLOTS, slots))
        return xp.bincount(slots, SLOTS + 1)[:SLOTS]

    counts = elements.add_up(count, elements.flat)
    if elements.absent is not None:
        holds_zero = xp.equal(xp.like(xp.arange(SLOTS), origin), -origin)
        counts += xp.like(holds_zero, counts) * elements.absent
    return {"width": width, "buckets": counts}


def _width(elements: Elements) -> Any:
    xp, low, high = elements.xp, elements.low, elements.high
    span, fewest = high - low, xp.like(FEWEST, low)
    wanted = xp.where(xp.isfinite(span), span / fewest, high / fewest - low / fewest)
    # No finer than the type can resolve, so that bucket numbers are exact in it.
    precision, tiny = (2.0**-52, 2.0**-1022) if xp.is_double(low) else (2.0**-24, 2.0**-126)
    finest = xp.maximum(xp.maximum(-low, high) * xp.like(precision, low), xp.like(tiny, low))
    return xp.power_of_two_below(xp.maximum(wanted, finest))
