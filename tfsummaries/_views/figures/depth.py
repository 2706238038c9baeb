"""One statistic of every block: the block x step heatmap, and the profile by depth."""

import dataclasses
import functools
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib import colors
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tfsummaries._core.arrays import Array, Ints, Mask
from tfsummaries._core.schema import ATTENTION, STATS
from tfsummaries._core.statistics import OF_ATTENTION
from tfsummaries._read import group_by
from tfsummaries._views import thinning
from tfsummaries._views.figures import scales
from tfsummaries._views.figures.labels import SMALL, shorten, text_width
from tfsummaries._views.figures.lines import SEGMENT, Line, Panel, legend_of
from tfsummaries._views.figures.page import BAD, WIDTH, Legend, Look, Margins, Page, Sheet, paginate
from tfsummaries._views.figures.scales import Scale
from tfsummaries._views.view import RunView, joining_caveat

BLOCKS_PER_PAGE = 50
ORDER = "Blocks run from the input to the output."
_DOTS: Look = {"marker": "o", "markersize": 2.5}  # on the lines of a profile
_MAX_COLUMNS = 500
_WIDEST = 12  # the widest column's width over the thinnest one's
_PROFILE_STEPS = 5
_ZERO, _MISSING = "#8c8c8c", "#d4d4d4"  # neither is near the white of a diverging scale
# Defaults in place of l2_norm. Activations differ in size by layer, so their norm misleads.
_PREFERRED = {"activation": "rms", "activation_gradient": "rms", "update": "update_ratio"}


@dataclasses.dataclass(frozen=True)
class BlockSeries:
    blocks: list[str]
    labels: list[str]  # what to call them
    steps: Ints
    values: Array  # [blocks, steps]
    bad: Mask  # [blocks, steps]: some tensor held NaN or infinity
    caveat: str
    segments: Sequence[int]

    def line(self, column: int, look: Look, label: str) -> Line:
        """The profile by depth at one of its steps."""
        places = np.arange(len(self.blocks))
        return Line(places, self.values[:, column], self.bad[:, column], look, label)


def default_statistic(kind: str, recorded: Sequence[str]) -> str:
    preferred = (_PREFERRED.get(kind, ""), "l2_norm", "rms", "std", *recorded)
    return next((name for name in preferred if name in recorded), "l2_norm")


def block_series(view: RunView, kind: str, statistic: str, steps: Ints) -> BlockSeries:
    """Where steps share a column, it has their largest magnitude."""
    rows = view.rows(kind)
    blocks = group_by(row.block for row in rows)
    # Only attention has an entropy, for example.
    having = {row.block for row in rows if statistic not in row.omit}
    blocks = {block: own for block, own in blocks.items() if block in having} or blocks
    read = view.reader(kind, STATS, statistic, steps, blocks.values())
    found = thinning.thin(thinning.split(steps, _MAX_COLUMNS), len(blocks), read)
    values = np.where(-found["low"] > found["high"], found["low"], found["high"])
    caveat = f"{view.history(kind, STATS, [], [statistic]).caveat} {joining_caveat(statistic)}"
    names = list(blocks), [view.block_label(block) for block in blocks]
    figures = found["first"], values, found["broken"]
    return BlockSeries(*names, *figures, caveat.strip(), view.segment_starts())


def heatmap(view: RunView, kind: str, statistic: str) -> list[Page]:
    steps = view.steps(kind)
    series = block_series(view, kind, statistic, steps)
    note = "Each column is one recorded step. Close steps get more than their share of the width."
    if len(series.steps) < len(steps):
        note = "Each column shows the largest magnitude of several recorded steps."
    scale = scales.fit(series.values[~series.bad], scales.is_magnitude(statistic), pad=0)
    mapping = _colour_mapping(scale, statistic)
    draw = functools.partial(draw_heatmap, series, scale, mapping, statistic)
    title = view.label(f"{subject(kind, statistic)} by block and step")
    blocks = range(len(series.blocks))
    return paginate(title, blocks, BLOCKS_PER_PAGE, draw, f"{note} {series.caveat}")


def profile(view: RunView, kind: str, statistic: str, step: int | None) -> list[Page]:
    """At `step`, or else at a few steps from the first to the last."""
    steps = scales.evenly(view.steps(kind), _PROFILE_STEPS) if step is None else [step]
    series = block_series(view, kind, statistic, np.array(steps))
    lines = [
        series.line(n, {"color": colour}, f"step {series.steps[n]}")
        for n, colour in enumerate(step_colours(len(series.steps)))
    ]
    title = view.label(f"{subject(kind, statistic)} by depth")
    return profile_pages(title, series.labels, lines, statistic, f"{ORDER} {series.caveat}")


def profile_pages(
    title: str, names: Sequence[str], lines: Sequence[Line], statistic: str, note: str
) -> list[Page]:
    """Each line has a point for each of `names`, which label the x axis."""
    scale = scales.fit(np.hstack([line.y for line in lines]), scales.is_magnitude(statistic))

    def draw(places: Sequence[int], title: str) -> Figure:
        at = np.array(places)
        parts = [Line(at, x.y[at], x.broken[at], _DOTS | x.look, x.label) for x in lines]
        panel = Panel("", parts, scale)
        ticks = [shorten(names[place], 2.5, SMALL) for place in places]
        widest = max(text_width(tick, SMALL) for tick in ticks)
        upright = widest + 0.08 < (WIDTH - 0.9) / len(ticks)
        margins = Margins(top=0.1, bottom=0.2 if upright else widest + 0.12)
        sheet = Sheet(title, (1, 1), 2.2, margins, ("", statistic), legend_of([panel]))
        axes = sheet.panel()
        axes.set_xticks(places, ticks, rotation=0 if upright else 90)
        axes.set_xlim(places[0] - 0.5, places[-1] + 0.5)
        panel.draw(axes, 6)
        return sheet.figure

    return paginate(title, range(len(names)), BLOCKS_PER_PAGE, draw, note)


def step_colours(count: int) -> Array:
    """From light to dark, so that the last step stands out."""
    return np.asarray(matplotlib.colormaps["viridis"](np.linspace(0.05, 0.85, count)[::-1]))


def subject(kind: str, statistic: str) -> str:
    kind = ATTENTION if statistic in OF_ATTENTION else kind
    return statistic if statistic.startswith(kind) else f"{kind} {statistic}"


def draw_heatmap(
    series: BlockSeries,
    scale: Scale,
    mapping: ScalarMappable,
    statistic: str,
    rows: Sequence[int],
    title: str,
) -> Figure:
    values, bad = series.values[list(rows)], series.bad[list(rows)]
    special = {
        "NaN or infinity": (bad, BAD),
        "exactly zero": ((values == 0) & scale.log & ~bad, _ZERO),
        "no value": (np.isnan(values) & ~bad, _MISSING),
    }
    legend: Legend = [(Patch(color=c), text) for text, (cells, c) in special.items() if cells.any()]
    # Before the first column of each segment.
    widths = _column_widths(series.steps)
    starts = np.cumsum(widths) - widths - 0.5
    firsts = np.searchsorted(series.steps, series.segments)
    edges = [starts[n] for n in firsts if 0 < n < len(series.steps)]
    legend += legend_of([], edges)
    names = [shorten(series.labels[row], 2.8, SMALL) for row in rows]
    margins = Margins(max(text_width(name, SMALL) for name in names) + 0.2, 0.95, 0.06, 0.2)
    height = max(1.0, len(rows) * (0.2 if len(series.blocks) <= 12 else 0.14))
    sheet = Sheet(title, (1, 1), height, margins, ("recorded step", ""), legend)
    axes = sheet.panel()
    cells = mapping.to_rgba(np.nan_to_num(scale.plottable(values), nan=scale.low))
    for where, colour in special.values():
        cells[where] = colors.to_rgba(colour)
    axes.imshow(cells.repeat(widths, axis=1), aspect="auto", interpolation="none")
    for edge in edges:  # the mark has to show on dark colours too
        axes.axvline(edge, color="white", linewidth=2.5)
        axes.axvline(edge, **SEGMENT)
    axes.set_yticks(range(len(rows)), names)
    room = widths.sum() * (text_width(str(series.steps[-1]), SMALL) + 0.15) / sheet.panel_width
    middles, columns = starts + widths / 2, [0]
    for column, middle in enumerate(middles):
        columns += [column] if middle - middles[columns[-1]] >= room else []
    axes.set_xticks(middles[columns], [str(series.steps[column]) for column in columns])
    axes.spines[:].set_visible(False)
    axes.tick_params(axis="y", length=0)
    share = min(1.0, 2.5 / height)
    box = (1 + 0.12 / sheet.panel_width, 1 - share, 0.12 / sheet.panel_width, share)
    bar = sheet.figure.colorbar(mapping, cax=axes.inset_axes(box))
    bar.set_label(shorten(statistic, height + 0.3, SMALL), size=SMALL)
    bar.ax.spines[:].set_visible(False)
    scale.tick(bar.ax.yaxis, 5)
    return sheet.figure


def _column_widths(steps: Ints) -> Ints:
    """As wide as the steps that each stands for, but never too thin to be seen."""
    if len(steps) < 3:
        return np.ones(len(steps), np.int64)
    gaps = np.gradient(steps.astype(float))
    least = max(gaps.min(), gaps.sum() / _MAX_COLUMNS, gaps.max() / _WIDEST)
    return np.asarray(np.maximum(np.round(gaps / least), 1), np.int64)


def _colour_mapping(scale: Scale, statistic: str) -> ScalarMappable:
    if scale.log:
        return ScalarMappable(colors.LogNorm(scale.low, scale.high), "viridis")
    if scales.scale_of(statistic) == "signed" and scale.low < 0 < scale.high:
        reach = max(-scale.low, scale.high)
        return ScalarMappable(colors.Normalize(-reach, reach), "BrBG")
    low = scale.low if scales.scale_of(statistic) == "signed" else max(scale.low, 0)
    return ScalarMappable(colors.Normalize(low, scale.high), "viridis")
