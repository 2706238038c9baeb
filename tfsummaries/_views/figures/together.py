"""A run and its reference in one figure, block by block."""

import dataclasses
import functools

import numpy as np
from matplotlib import colors
from matplotlib.cm import ScalarMappable

from tfsummaries._compare import nearest_steps
from tfsummaries._core.arrays import Ints
from tfsummaries._views.figures import depth, scales
from tfsummaries._views.figures.depth import BLOCKS_PER_PAGE, BlockSeries
from tfsummaries._views.figures.page import COLOURS, Look, Page, paginate
from tfsummaries._views.figures.scales import Scale
from tfsummaries._views.view import RunView

_LEAST_RATIO = 10  # at the ends of the colour bar, so that the noise between seeds stays pale


def heatmap(view: RunView, other: RunView, kind: str, statistic: str) -> list[Page]:
    """Sizes as a ratio to the reference's, and other statistics as a difference."""
    own = depth.block_series(view, kind, statistic, view.steps(kind))
    theirs = _beside(own, other, kind, statistic, other.steps(kind))
    with np.errstate(all="ignore"):
        if scales.is_magnitude(statistic):
            values = np.where(own.values == theirs.values, 1, own.values / theirs.values)
            reach = np.abs(np.log(values[np.isfinite(np.log(values))])).max(initial=0)
            reach = float(scales.clamp(np.exp(max(reach, np.log(_LEAST_RATIO)))))
            scale, label = Scale(1 / reach, reach, log=True), "run / reference"
            values = np.minimum(values, reach)  # a reference of zero
        else:
            values = own.values - theirs.values
            reach = scales.fit(np.abs(values), pad=0).high
            scale, label = Scale(-reach, reach), "run \N{MINUS SIGN} reference"
    norm = colors.LogNorm if scale.log else colors.Normalize
    mapping = ScalarMappable(norm(scale.low, scale.high), "PuOr_r")
    series = dataclasses.replace(own, values=np.where(theirs.bad, np.nan, values))
    draw = functools.partial(depth.draw_heatmap, series, scale, mapping, label)
    title = view.label(f"{depth.subject(kind, statistic)} against the reference")
    note = f"Each column is held against the reference's nearest record. {own.caveat}"
    return paginate(title, range(len(own.blocks)), BLOCKS_PER_PAGE, draw, note)


def profile(
    view: RunView, other: RunView, kind: str, statistic: str, step: int | None
) -> list[Page]:
    """At `step`, or else at the first and the last step near which the reference has a record."""
    steps, known = view.steps(kind), other.steps(kind)
    shared = steps[nearest_steps(steps, known) >= 0]
    ends = scales.evenly(shared if len(shared) else steps, 2)
    chosen = ends if step is None else np.array([step])
    own = depth.block_series(view, kind, statistic, chosen)
    near = nearest_steps(chosen, known)
    theirs = _beside(own, other, kind, statistic, known[np.unique(np.maximum(near, 0))])
    lines = []
    for series, name, colour in ((own, "run", COLOURS[0]), (theirs, "reference", COLOURS[1])):
        for n in np.flatnonzero(series.steps >= 0).tolist():
            look: Look = {"color": colour}
            look |= {"linestyle": "--", "alpha": 0.55} if n < len(series.steps) - 1 else {}
            lines.append(series.line(n, look, f"{name}, step {series.steps[n]}"))
    title = view.label(f"{depth.subject(kind, statistic)} by depth, with the reference")
    return depth.profile_pages(title, own.labels, lines, statistic, f"{depth.ORDER} {own.caveat}")


def _beside(
    own: BlockSeries, other: RunView, kind: str, statistic: str, steps: Ints
) -> BlockSeries:
    """The reference in the run's rows and columns; NaN where it lacks a block or a near step."""
    theirs = depth.block_series(other, kind, statistic, steps)
    numbers = {block: number for number, block in enumerate(theirs.blocks)}
    rows = np.array([numbers.get(block, -1) for block in own.blocks])
    columns = nearest_steps(own.steps, theirs.steps)
    cells = np.ix_(rows, columns)  # -1 is the padding
    return dataclasses.replace(
        own,
        steps=np.append(theirs.steps, -1)[columns],
        values=np.pad(theirs.values, (0, 1), constant_values=np.nan)[cells],
        bad=np.pad(theirs.bad, (0, 1))[cells],
    )
