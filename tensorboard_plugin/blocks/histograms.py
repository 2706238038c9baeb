"""A tensor's histograms over time, moved onto common buckets."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorboard_plugin.blocks import thinning
from tensorboard_plugin.blocks.catalog import OpenRun
from tensorboard_plugin.blocks.query import Query
from tensorboard_plugin.blocks.thinning import Array, Intervals
from tfsummaries._read import Run

BUCKETS = 56
_AT_ONCE = 256


def histograms(source: OpenRun, query: Query) -> dict[str, Any]:
    """`shares[interval, bucket]` is the largest share that any of its steps had in the bucket."""
    run = source.run
    tag = run.histogram_tag(query.choice("kind", run.kinds()), query.text("name"))
    steps = run.histogram_steps(tag) if tag else np.zeros(0, np.int64)
    intervals = thinning.cut(steps, *query.step_range(), query.bins())
    ranges = [(found[0, 0], found[-1, 1]) for _, found in _filled(run, tag, intervals)]
    edges = common_edges(np.array(ranges or [(0.0, 0.0)]))
    shares = np.zeros((len(intervals), BUCKETS))
    for interval, buckets in _filled(run, tag, intervals):
        np.maximum(shares[interval], shares_between(buckets, edges), out=shares[interval])
    return {**intervals.ends(), "edges": edges, "shares": shares}


def _filled(run: Run, tag: str | None, intervals: Intervals) -> Iterator[tuple[int, Array]]:
    """Each histogram's interval, and its buckets that hold something."""
    first_steps = intervals.ends()["first"]
    for indexes, _, _ in intervals.pieces(_AT_ONCE):
        for histogram in run.histograms(tag or "", intervals.steps[indexes]):
            buckets = histogram.buckets
            buckets = buckets[(buckets[:, 2] > 0) & np.isfinite(buckets).all(axis=1)]
            if len(buckets):
                yield int(np.searchsorted(first_steps, histogram.step, "right")) - 1, buckets


def common_edges(ranges: Array) -> Array:
    """Edges that cover all the `(low, high)` ranges. They are even over the usual range and
    ever wider beyond it, so that a divergence does not flatten what came before."""
    low, high = ranges.min(), ranges.max()
    if high - low <= 1e-12 * abs(high):
        margin = abs(high) / 2 or 0.5
        return np.linspace(low - margin, high + margin, BUCKETS + 1)
    reaches = np.abs(ranges).max(axis=1)
    usual = max(np.quantile(reaches[reaches > 0], 0.25), reaches.max() * 1e-300)
    if reaches.max() < 8 * usual:
        return np.linspace(low, high, BUCKETS + 1)
    # Applied twice, so that the usual range keeps some buckets beside thirty decades.
    ends = np.arcsinh(np.arcsinh(np.array([low, high]) / usual))
    inner = np.sinh(np.sinh(np.linspace(ends[0], ends[1], BUCKETS + 1)[1:-1]))
    return np.concatenate([[low], usual * inner, [high]])


def shares_between(buckets: Array, edges: Array) -> Array:
    """The share of the elements between each two edges, taking a bucket as evenly filled."""
    ends = np.cumsum(buckets[:, 2]) / buckets[:, 2].sum()
    below = np.column_stack([np.concatenate([[0], ends[:-1]]), ends])
    inner = np.interp(edges[1:-1], buckets[:, :2].ravel(), below.ravel())
    return np.diff(inner, prepend=0, append=1)
