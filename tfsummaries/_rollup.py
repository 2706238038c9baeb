"""Statistics of a group of tensors, computed from those of its members.

The one roll-up behind blocks, replicas and evaluation passes. Members lie along the last axis,
and one whose `count` is NaN is absent. Nothing is squared before it is scaled, so float64 values
near 1e-300 or 1e300 survive.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_FINITE = ("count", "nan_count", "inf_count")
_INPUTS = {
    "mean": (*_FINITE, "mean"),
    "std": (*_FINITE, "mean", "std"),
    "rms": (*_FINITE, "rms"),
    "dead_fraction": ("count", "channel_count", "dead_fraction"),
    "update_ratio": ("count", "l2_norm", "weight_norm"),
    "gradient_ratio": ("count", "l2_norm", "weight_norm"),
}
_SUMS = frozenset({*_FINITE, "channel_count"})
_NORMS = frozenset({"l2_norm", "weight_norm", "example_norm", "norm_per_active"})


def inputs(statistic: str) -> tuple[str, ...]:
    """The columns that `roll_up` reads for this statistic."""
    return _INPUTS.get(statistic, tuple(dict.fromkeys(("count", statistic))))


def roll_up(columns: Mapping[str, Array], statistic: str) -> Array:
    """One statistic of the members together; NaN where no member has it."""
    with np.errstate(all="ignore"):
        if statistic in ("update_ratio", "gradient_ratio"):
            return _norm(columns["l2_norm"]) / _norm(columns["weight_norm"])
        values = columns[statistic]
        if statistic in _SUMS:
            return _where_any(values, np.nansum(values, axis=-1))
        if statistic in _NORMS:
            return _norm(values)
        if statistic in ("min", "max"):
            extreme = np.fmin if statistic == "min" else np.fmax
            return extreme.reduce(values, axis=-1, initial=np.nan)
        if statistic in ("mean", "std", "rms"):
            return _moment(columns, statistic)
        sizes = columns["channel_count" if statistic == "dead_fraction" else "count"]
        return _average(values, sizes)


def _moment(columns: Mapping[str, Array], statistic: str) -> Array:
    finite = columns["count"] - columns["nan_count"] - columns["inf_count"]
    values = columns[statistic]
    if statistic == "mean":
        return _average(values, finite)
    if statistic == "std":
        # Offsets from one member's mean, so that equal means give a spread of exactly zero.
        offsets = columns["mean"] - np.fmax.reduce(columns["mean"], -1, initial=np.nan)[..., None]
        values = np.hypot(values, offsets - _average(offsets, finite)[..., None])
    return _norm(values * np.sqrt(_shares(values, finite)))


def _shares(values: Array, sizes: Array) -> Array:
    sizes = np.where(np.isnan(values), np.nan, sizes)
    return sizes / np.nansum(sizes, axis=-1, keepdims=True)


def _average(values: Array, sizes: Array) -> Array:
    terms = values * _shares(values, sizes)
    mean = _where_any(terms, np.nansum(terms, axis=-1))
    # Rounding must not turn "every member is 1" into 0.9999999999999999.
    low, high = (f.reduce(values, axis=-1, initial=np.nan) for f in (np.fmin, np.fmax))
    return np.clip(mean, low, high)


def _norm(values: Array) -> Array:
    largest = np.fmax.reduce(np.abs(values), axis=-1, initial=np.nan)
    scale = np.where(np.isfinite(largest) & (largest > 0), largest, 1.0)
    return _where_any(values, scale * np.sqrt(np.nansum((values / scale[..., None]) ** 2, axis=-1)))


def _where_any(values: Array, result: Array) -> Array:
    return np.where(np.isnan(values).all(axis=-1), np.nan, result)
