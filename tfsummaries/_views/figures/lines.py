"""Lines with their marks and their legend, and pages of panels of them."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tfsummaries._core.arrays import Array, Ints, Mask
from tfsummaries._views.figures import scales
from tfsummaries._views.figures.page import (
    BAD,
    Legend,
    Look,
    Margins,
    Page,
    paginate,
    titled_panels,
)
from tfsummaries._views.figures.scales import Scale

SEGMENT: Look = {"color": "#444444", "linewidth": 0.7, "linestyle": (0, (5, 2, 1, 2))}
_CROSS: Look = {"color": BAD, "marker": "x", "markersize": 4, "linestyle": ""}
_ARROW: Look = {"color": "black", "marker": "v", "markersize": 3, "linestyle": ""}
_FAINT: Look = {"alpha": 0.3, "linewidth": 0.8}
_DOTS: Look = {"marker": "o", "markersize": 2.2}
_FEW = 12  # points of a line that get dots; a single point has nothing else to show
_OWN_AXES = Margins(0.52, 0.14, bottom=0.2)
_SHARED_AXES = Margins(0.08, 0.12, bottom=0.18, gutter=0.35)


@dataclasses.dataclass(frozen=True)
class Line:
    x: Array | Ints
    y: Array
    broken: Mask  # where to mark NaN or infinity
    look: Look
    label: str = ""  # in the legend
    faint: bool = False


@dataclasses.dataclass(frozen=True)
class Panel:
    name: str
    lines: Sequence[Line]
    scale: Scale

    def zeros(self) -> list[float]:
        """The x positions of those that a log scale cannot show."""
        return [x for line in self.lines for x in line.x[line.y == 0]] if self.scale.log else []

    def broken(self) -> list[float]:
        return [x for line in self.lines for x in line.x[line.broken]]

    def draw(self, axes: Axes, ticks: int, segments: Sequence[float] = ()) -> None:
        """All but the x axis."""
        self.scale.apply(axes, ticks)
        axes.grid(axis="y")
        for line in self.lines:
            extra = _FAINT if line.faint else _DOTS if len(line.x) <= _FEW else {}
            axes.plot(line.x, self.scale.plottable(line.y), **extra | line.look)
        for position in segments:
            axes.axvline(position, **SEGMENT)
        for positions, edge, look in ((self.zeros(), 0.0, _ARROW), (self.broken(), 0.96, _CROSS)):
            if len(xs := np.unique(positions)):
                transform = axes.get_xaxis_transform()
                axes.plot(xs, np.full(len(xs), edge), transform=transform, clip_on=False, **look)


def legend_of(panels: Sequence[Panel], segments: Sequence[float] = ()) -> Legend:
    """An entry for each label, and for those marks that the panels have."""
    looks = {line.label: line.look for panel in panels for line in panel.lines if line.label}
    marks = (
        (any(panel.zeros() for panel in panels), _ARROW, "exactly zero"),
        (any(panel.broken() for panel in panels), _CROSS, "NaN or infinity"),
        (bool(segments), SEGMENT, "new segment"),
    )
    looks |= {text: look for is_shown, look, text in marks if is_shown}
    return [(Line2D([], [], **look), text) for text, look in looks.items()]


@dataclasses.dataclass(frozen=True)
class Grid:
    """How to lay out panels over steps."""

    most_rows: int  # of a page
    height: float  # of a panel, in inches
    ticks: tuple[int, int]  # on x and y
    axis_labels: tuple[str, str]
    segments: Sequence[float]
    shared_steps: Ints | None = None  # for panels that share both axes

    def pages(self, title: str, rows: Sequence[Sequence[Panel]], note: str) -> list[Page]:
        return paginate(title, rows, self.most_rows, self._draw, note)

    def _draw(self, rows: Sequence[Sequence[Panel]], title: str) -> Figure:
        panels = [panel for row in rows for panel in row]
        names = [[panel.name for panel in row] for row in rows]
        margins = _OWN_AXES if self.shared_steps is None else _SHARED_AXES
        legend = legend_of(panels, self.segments)
        sheet, grid = titled_panels(title, names, self.height, margins, self.axis_labels, legend)
        is_whole = self.axis_labels[0] != "epoch"
        for panel, axes in zip(panels, grid, strict=True):
            own = np.concatenate([line.x for line in panel.lines])
            xs = own if self.shared_steps is None else self.shared_steps
            scales.step_axis(axes, float(xs.min()), float(xs.max()), self.ticks[0], is_whole)
            panel.draw(axes, self.ticks[1], self.segments)
        return sheet.figure
