"""Distributions at one step: a row for each stage, a column for each block, on shared axes."""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tfsummaries._core.arrays import Array, Ints
from tfsummaries._core.schema import ACTIVATION_KINDS, STATS
from tfsummaries._views.figures import page, scales
from tfsummaries._views.figures.labels import SMALL
from tfsummaries._views.figures.page import BAD, COLOURS, Look, Margins, Page, paginate
from tfsummaries._views.figures.scales import Scale
from tfsummaries._views.view import RunView

OTHER = "other"  # in place of a kind: the histograms that belong to no tensor
_COLUMNS, _ROWS = 6, 8
_MARGINS = Margins(0.06, 0.1, bottom=0.18, gutter=0.3)
_MOST_BINS = 56
_SHARES = Scale(1e-4, 8.0, log=True)  # the room above 1 is for the panel's figures
_BODY, _ZERO = COLOURS[:2]


@dataclasses.dataclass(frozen=True)
class Distribution:
    name: str
    stage: str
    buckets: Array  # [k, 3]: left, right and count, without the zeros where they are known
    zeros: float
    non_finite: float

    @property
    def total(self) -> float:
        return float(self.buckets[:, 2].sum() + self.zeros)


def histogram_steps(view: RunView, kind: str) -> Ints:
    steps = [view.run.histogram_steps(tag) for tag in _tags(view, kind).values()]
    return view.within(np.unique(np.concatenate([np.empty(0, np.int64), *steps])))


def grid(view: RunView, kind: str, step: int) -> list[Page]:
    panels = distributions(view, kind, step)
    # Histograms that merely share a run have no common scale.
    edges = None if kind == OTHER else common_edges(panels)
    rows = _rows(panels)
    draw = functools.partial(_draw, edges, max(map(len, rows), default=1))
    if kind == OTHER or view.name_patterns:
        note = "Each panel is one tensor."
    elif kind in ACTIVATION_KINDS:
        note = "Each panel is taken at a block's output."
    else:
        note = "Each panel pools the tensors of a block."
    what = "histograms" if kind == OTHER else f"{kind} distributions"
    return paginate(view.label(f"{what} at step {step}"), rows, _ROWS, draw, note)


def distributions(view: RunView, kind: str, step: int) -> list[Distribution]:
    """One for each block, or for each tensor where the view chooses by name."""
    if kind == OTHER:
        return list(_other_histograms(view, step))
    found = {
        name: histograms[-1].buckets
        for name, tag in _tags(view, kind).items()
        if (histograms := view.run.histograms(tag, [step]))
    }
    history = view.history(kind, STATS, [step])
    numbers = {row.name: number for number, row in enumerate(history.rows)}

    def statistic(column: str, name: str) -> float:
        known = name in numbers and len(history.steps) and not history.estimated
        return float(history.column(column)[0, numbers[name]]) if known else math.nan

    blocks: dict[str, list[Distribution]] = {}
    for row in (row for row in view.rows(kind) if row.name in found):
        count, zero_share = statistic("count", row.name), statistic("zero_fraction", row.name)
        bad = float(np.nansum([statistic(c, row.name) for c in ("nan_count", "inf_count")]))
        name, block = view.tensor_label(row.name), view.block_label(row.block)
        tensor = _of_tensor(name, _stage(block), found[row.name], zero_share, bad, count)
        blocks.setdefault(row.block, []).append(tensor)
    if view.name_patterns:
        return [tensor for tensors in blocks.values() for tensor in tensors]
    return [
        _pooled(view.block_label(block), tensors[-1:] if kind in ACTIVATION_KINDS else tensors)
        for block, tensors in blocks.items()
    ]


def common_edges(panels: Sequence[Distribution]) -> Array:
    """Multiples of a power of two, as a monitor's own edges are, so that its buckets stay whole."""
    ends = [p.buckets[:, :2].ravel() for p in panels] + [[0.0] for p in panels if p.zeros]
    scale = scales.fit(np.concatenate([[], *ends]), pad=0)
    width = 2.0 ** math.ceil(math.log2((scale.high - scale.low) / _MOST_BINS))
    first, last = math.floor(scale.low / width), math.ceil(scale.high / width)
    return np.linspace(first * width, last * width, last - first + 1)


def shares(panel: Distribution, edges: Array) -> Array:
    """The share of the elements in each bin. A bucket that spans several is spread evenly."""
    left, right = np.clip(panel.buckets[:, :2].T, edges[0], edges[-1])
    with np.errstate(all="ignore"):
        below = np.clip((edges[:, None] - left) / (right - left), 0, 1)
    below = np.where(right > left, below, edges[:, None] > left)
    below[-1] = 1
    return np.diff(below, axis=0) @ panel.buckets[:, 2] / (panel.total or 1)


def _tags(view: RunView, kind: str) -> dict[str, str]:
    run = view.run
    if kind != OTHER:
        tags = {row.name: run.histogram_tag(kind, row.name) for row in view.rows(kind)}
        return {name: tag for name, tag in tags.items() if tag is not None}
    taken = {run.histogram_tag(k, row.name) for k in run.kinds() for row in run.rows(k, STATS)}
    others = [] if view.block_patterns else [t for t in run.histogram_tags() if t not in taken]
    return {tag: tag for tag in others if view.shows_name(tag)}


def _other_histograms(view: RunView, step: int) -> Iterator[Distribution]:
    """Each may have a schedule of its own, so each shows its last up to `step`."""
    for tag in _tags(view, OTHER):
        steps = view.within(view.run.histogram_steps(tag))
        for histogram in view.run.histograms(tag, steps[steps <= step][-1:]):
            name = tag if histogram.step == step else f"{tag} (step {histogram.step})"
            yield _of_tensor(name, "", histogram.buckets, math.nan, 0, 0)


def _of_tensor(
    name: str, stage: str, buckets: Array, zero_share: float, bad: float, count: float
) -> Distribution:
    """Take the zeros out of the bucket that holds them."""
    buckets = buckets[np.isfinite(buckets[:, 2]) & ~np.isnan(buckets).any(axis=1)]
    buckets = buckets[buckets[:, 2] > 0]
    buckets[:, :2] = scales.clamp(buckets[:, :2])
    holders = np.flatnonzero((buckets[:, 0] <= 0) & (buckets[:, 1] >= 0))
    zeros = 0.0
    if len(holders) and zero_share > 0 and count > bad:
        # By share, as an evaluation's statistics cover more batches than its histograms.
        zeros = round(zero_share * count / (count - bad) * buckets[:, 2].sum())
        zeros = min(zeros, buckets[holders[-1], 2])
        buckets[holders[-1], 2] -= zeros
    return Distribution(name, stage, buckets[buckets[:, 2] > 0], zeros, bad)


def _pooled(block: str, tensors: Sequence[Distribution]) -> Distribution:
    buckets = np.concatenate([tensor.buckets for tensor in tensors])
    zeros, bad = sum(t.zeros for t in tensors), sum(t.non_finite for t in tensors)
    return Distribution(block, tensors[0].stage, buckets, zeros, bad)


def _stage(block: str) -> str:
    """A block's name without its last index: `conv3_block` for `conv3_block2`."""
    return re.sub(r"(?<=\d)[a-z]$|[_./-]?\d+$", "", block)


def _rows(panels: Sequence[Distribution]) -> list[Sequence[Distribution]]:
    """A row for each stage. Blocks outside any share a row, and a long stage takes several."""
    stages = [list(run) for _, run in itertools.groupby(panels, lambda panel: panel.stage)]
    rows: list[list[Distribution]] = []
    for alone, run in itertools.groupby(stages, lambda stage: len(stage) == 1):
        same = list(run)
        rows += [[stage[0] for stage in same]] if alone else same
    return [part for row in rows for part in page.split_evenly(row, _COLUMNS)]


def _draw(
    edges: Array | None, columns: int, rows: Sequence[Sequence[Distribution]], title: str
) -> Figure:
    panels = [panel for row in rows for panel in row]
    names = [[panel.name for panel in row] for row in rows]
    height, labels = 1.1 if len(rows) <= 2 else 0.7, ("value", "share of elements")
    legend = [(Patch(color=_BODY), "non-zero"), (Patch(color=_ZERO), "exactly zero")]
    legend = legend if any(panel.zeros for panel in panels) else []
    sheet, all_axes = page.titled_panels(title, names, height, _MARGINS, labels, legend, columns)
    for panel, axes in zip(panels, all_axes, strict=True):
        _draw_panel(axes, panel, common_edges([panel]) if edges is None else edges)
        scales.value_axis(axes, sheet.panel_width)
    return sheet.figure


def _draw_panel(axes: Axes, panel: Distribution, edges: Array) -> None:
    width, floor = edges[1] - edges[0], _SHARES.low
    _SHARES.apply(axes)
    axes.set_yticks([1e-4, 1e-2, 1])
    axes.set_xlim(edges[0] - 1.5 * width, edges[-1] + width)
    heights = shares(panel, edges)
    heights = np.where(heights > 0, np.maximum(heights, 1.5 * floor), floor)  # outliers stay seen
    axes.stairs(heights, edges, baseline=floor, fill=True, color=_BODY, linewidth=0)
    if panel.zeros:
        height = max(panel.zeros / panel.total, 1.5 * floor)
        axes.plot([0, 0], [floor, height], color=_ZERO, linewidth=2.2, solid_capstyle="butt")
    corner: Look = {"ha": "right", "va": "top", "transform": axes.transAxes, "size": SMALL - 1}
    if panel.non_finite:
        axes.text(1, 1, f"{panel.non_finite:.0f} NaN or inf", color=BAD, **corner)
    elif panel.zeros:
        axes.text(1, 1, f"{_percent(panel.zeros / panel.total)} zero", color="#9a6700", **corner)


def _percent(share: float) -> str:
    """Only all of the elements are 100%, and only none are 0%."""
    return "<1%" if share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"
