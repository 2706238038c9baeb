"""Exact histograms on a power-of-two grid.

The bucket width is a power of two and the edges are its multiples. Scaling by it does not round,
so every element lands in its true bucket; and a finer grid nests in a coarser one, so replicas'
histograms add up to the one that a single device would have made.

A *grid* is a float64 vector: min, max, width, then `SLOTS` counts from the bucket of min on.
"""

from collections.abc import Sequence

import numpy as np

from tfsummaries._core.arrays import Array

FEWEST = 20  # the range spans 20 to 40 widths
SLOTS = 2 * FEWEST + 2
GRID_SIZE = 3 + SLOTS


def add(grids: Sequence[Array]) -> Array:
    """The grid of all the elements of several."""
    grids = [grid for grid in grids if grid[3:].any()] or grids[:1]
    if len(grids) == 1:
        return grids[0]
    low, high = min(grid[0] for grid in grids), max(grid[1] for grid in grids)
    needed = np.ldexp(0.5, np.frexp(high / FEWEST - low / FEWEST)[1]) if high > low else 0.0
    width = max(needed, *(grid[2] for grid in grids))
    counts = np.zeros(SLOTS)
    for grid in grids:
        used = np.flatnonzero(grid[3:])
        lefts = np.maximum((np.floor(grid[0] / grid[2]) + used) * grid[2], grid[0])
        slots = np.floor(lefts / width) - np.floor(low / width)
        np.add.at(counts, slots.astype(int), grid[3:][used])
    return np.concatenate([[low, high, width], counts])


def to_rows(grid: Array) -> Array:
    """`[buckets, 3]` of left, right and count, from min to max; the last bucket holds max."""
    low, high, width = grid[:3].tolist()
    origin = low // width
    size = max(int(-(-high // width) - origin), 1)
    rows = np.empty((size, 3))
    with np.errstate(over="ignore"):
        rows[1:, 0] = rows[:-1, 1] = (origin + np.arange(1, size)) * width
    rows[0, 0], rows[-1, 1] = low, high
    rows[:, 2] = grid[3 : 3 + size]
    rows[-1, 2] += grid[3 + size :].sum()
    return rows
