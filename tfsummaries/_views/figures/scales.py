"""Axis scales that survive zeros, NaN and extreme values."""

import dataclasses
import math
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from numpy.typing import NDArray

from tfsummaries._core.arrays import Array
from tfsummaries._core.statistics import TABLE
from tfsummaries._views.figures.labels import SMALL, text_width

_LIMIT = 1e150  # matplotlib's own arithmetic overflows on wider axes
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclasses.dataclass(frozen=True)
class Scale:
    low: float
    high: float
    log: bool = False

    def apply(self, axes: Axes, ticks: int = 4) -> None:
        """Make this the y axis."""
        if self.log:
            axes.set_yscale("log")
        axes.set_ylim(self.low, self.high)
        self.tick(axes.yaxis, ticks)

    def tick(self, axis: Axis, ticks: int) -> None:
        axis.set_minor_locator(ticker.NullLocator())
        decades = math.log10(self.high) - math.log10(self.low) if self.log else 0
        if decades >= (2.5 if ticks > 4 else 2):
            axis.set_major_locator(ticker.LogLocator(numticks=ticks + 2))
            axis.set_major_formatter(ticker.FuncFormatter(_power))
            return
        if decades > 0.8:
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if ticks > 3 else (1, 3)))
        else:
            axis.set_major_locator(ticker.MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10]))
        reach = max(abs(self.low), abs(self.high))
        axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: _tick(value, reach)))

    def plottable(self, values: Array) -> Array:
        """Gaps where this scale has no place for a value."""
        has_place = np.isfinite(values) & ((values > 0) if self.log else True)
        return np.where(has_place, clamp(values), np.nan)


def scale_of(statistic: str) -> str:
    """A statistic that only a newer release writes may be negative, so it counts as signed."""
    return TABLE[statistic].scale if statistic in TABLE else "signed"


def is_magnitude(statistic: str) -> bool:
    return scale_of(statistic) in ("log", "count")


def fit(values: Array, log: bool = False, pad: float = 0.05) -> Scale:
    """A scale around the finite values; a log scale is linear where none is positive."""
    finite = clamp(values[np.isfinite(values)])
    if log and (finite > 0).any():
        low, high = np.log10([max(finite[finite > 0].min(), 1 / _LIMIT), finite.max() + 1 / _LIMIT])
        room = max(pad * (high - low), 0.1 if high - low < 0.01 else 0)
        return Scale(10 ** (low - room), 10 ** (high + room), log=True)
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    size = max(abs(low), abs(high))
    if size < 1 / _LIMIT:
        return Scale(-1.0, 1.0)
    room = pad * (high - low) if high - low > 1e-7 * size else 0.1 * size
    return Scale(float(low - room), float(high + room))


def clamp(values: Array) -> Array:
    return np.clip(values, -_LIMIT, _LIMIT)


def step_axis(axes: Axes, low: float, high: float, ticks: int, whole: bool) -> None:
    room = 0.02 * (high - low) or max(1.0, abs(high) * 1e-9)
    axes.set_xlim(low - room, high + room)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=whole))
    axes.xaxis.set_major_formatter(ticker.FuncFormatter(_count))


def value_axis(axes: Axes, inches: float) -> None:
    """As many ticks on a linear x axis as have room for their labels."""
    low, high = axes.get_xlim()
    reach = max(abs(low), abs(high))
    for count in range(6, 0, -1):
        ticks = np.asarray(ticker.MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(low, high))
        room = (ticks[1] - ticks[0]) / (high - low) * inches
        ticks = ticks[(low <= ticks) & (ticks <= high)]
        if all(text_width(_tick(tick, reach), SMALL) + 0.08 < room for tick in ticks):
            break
    axes.set_xticks(ticks, [_tick(tick, reach) for tick in ticks])


def evenly(items: NDArray[Any], most: int) -> NDArray[Any]:
    """At most `most` items, the first and the last among them."""
    if len(items) <= most:
        return items
    return items[np.linspace(0, len(items) - 1, most).round().astype(int)]


def _power(value: float, position: object = None) -> str:
    return "10" + str(round(math.log10(value))).translate(_SUPERSCRIPTS)


def _tick(value: float, reach: float) -> str:
    """All ticks of an axis share a notation, which its largest magnitude decides."""
    if abs(value) < 1e-12 * reach:
        return "0"
    text = f"{value:.8g}"
    if "e" in text or not 2e-3 <= reach < 1e5:
        digits, _, exponent = f"{value:.7e}".partition("e")
        text = f"{digits.rstrip('0').rstrip('.')}e{int(exponent)}"
    return text.replace("-", "\N{MINUS SIGN}")


def _count(value: float, position: object = None) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size and value % (size / 10) == 0:
            return f"{value / size:g}{letter}"
    return f"{value + 0.0:.10g}" if abs(value) < 1e12 else f"{value:.3g}"
