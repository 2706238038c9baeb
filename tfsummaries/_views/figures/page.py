"""Pages, their style, and a grid of panels laid out in inches.

Fixed sizes keep panels the same on every page, and cost far less than an automatic layout.
pyplot is never used, so no back end is chosen and no window opens.
"""

import contextlib
import dataclasses
import functools
import io
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfsummaries._views.figures import labels
from tfsummaries._views.figures.labels import FONT, FONT_SIZE, SMALL

T = TypeVar("T")
Look = dict[str, Any]  # the keywords of a matplotlib line
Legend = list[tuple[Any, str]]  # each entry's handle and text

WIDTH = 7.0  # inches: the text width of a two-column paper
# Okabe and Ito's palette, which survives colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6d31", "#555555")
SCREEN_DPI = 110  # pixels for an inch of a figure in a notebook, which is drawn at twice that
BAD = "#e4002b"

_STYLE = {
    "font.family": FONT,
    "font.size": FONT_SIZE,
    "axes.titlesize": FONT_SIZE,
    "axes.titlepad": 3,
    "axes.labelsize": FONT_SIZE,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.1,
    "legend.frameon": False,
    "legend.fontsize": SMALL,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "tfsummaries",
    **{f"{axis}tick.labelsize": SMALL for axis in "xy"},
    **{f"{axis}tick.major.size": 2.5 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
    **{f"{axis}tick.major.pad": 2 for axis in "xy"},
}
_LINE = 0.14  # inches for a line of text
_MARGIN = 0.08
_LEGEND_KEY = 0.45  # the room that an entry takes beside its text


@dataclasses.dataclass(frozen=True)
class Page:
    """A figure that is drawn on demand, inside `style()`."""

    title: str
    draw: Callable[[str], Figure]  # takes the title
    note: str = ""  # how to read it, for the report

    def figure(self) -> Figure:
        return self.draw(self.title)


def style() -> contextlib.AbstractContextManager[None]:
    """Our look, whatever the user's matplotlibrc says."""
    return matplotlib.style.context(["default", _STYLE])


class StyledFigure(Figure):
    """It keeps our look wherever it is saved, and shows in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with style():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=2 * SCREEN_DPI)
        return buffer.getvalue(), {"width": round(self.get_figwidth() * SCREEN_DPI)}


def paginate(
    title: str, items: Sequence[T], most: int, draw: Callable[[Sequence[T], str], Figure], note: str
) -> list[Page]:
    """Pages of about equal length, with at most `most` items each."""
    pages, parts = [], split_evenly(items, most)
    for number, part in enumerate(parts, 1):
        suffix = f" ({number} of {len(parts)})" if parts[1:] else ""
        pages.append(Page(title + suffix, functools.partial(draw, part), note))
    return pages


def split_evenly(items: Sequence[T], most: int) -> list[Sequence[T]]:
    """With at most 6 in a part, 10 items become 5 and 5."""
    return chunks(items, math.ceil(len(items) / math.ceil(len(items) / most))) if items else []


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


@dataclasses.dataclass(frozen=True)
class Margins:
    """The room around each panel, in inches."""

    left: float = 0.5
    right: float = 0.1
    top: float = 0.22
    bottom: float = 0.22
    gutter: float = 0.0  # left of the first column only, for the tick labels of a shared axis


class Sheet:
    """A figure with a title, a legend and axis labels around a grid of equal cells."""

    def __init__(
        self,
        title: str,
        shape: tuple[int, int],
        panel_height: float,
        margins: Margins,
        axis_labels: tuple[str, str],
        legend: Legend,
        width: float = WIDTH,
    ) -> None:
        rows, columns = shape
        heading = labels.wrap(title, width - 2 * _MARGIN, FONT_SIZE + 1.5, lines=3)
        entries = [labels.shorten(text, width - 1, SMALL) for _, text in legend]
        widths = [labels.text_width(text, SMALL) + _LEGEND_KEY for text in entries]
        across = max(1, len(widths) if sum(widths) < width else int(width // max(widths)))
        title_height = _MARGIN + (heading.count("\n") + 1) * (_LINE + 0.03)
        self._top = title_height + math.ceil(len(legend) / across) * (_LINE + 0.01) + 0.04
        self._left = margins.gutter + (_MARGIN + _LINE if axis_labels[1] else 0)
        self._cell = ((width - self._left) / columns, panel_height + margins.top + margins.bottom)
        self._margins = margins
        body = rows * self._cell[1]
        height = self._top + body + (_LINE + _MARGIN if axis_labels[0] else _MARGIN)
        self.figure = StyledFigure((width, height))
        self.figure.set_label(title)
        self._text(_MARGIN, _MARGIN, heading, va="top", size=FONT_SIZE + 1, weight="bold")
        x_label, y_label = map(labels.drawable, axis_labels)
        middle = (self._left + margins.left + width - margins.right) / 2
        self._text(middle, height - _MARGIN, x_label, ha="center", va="bottom")
        middle = self._top + (body + margins.top - margins.bottom) / 2
        self._text(_MARGIN, middle, y_label, va="center", rotation=90)
        if legend:
            self.figure.legend(
                [handle for handle, _ in legend],
                [f" {text}" for text in entries],  # a leading underscore would hide an entry
                loc="upper left",
                bbox_to_anchor=(_MARGIN / width, 1 - title_height / height),
                ncols=across,
                borderaxespad=0,
                borderpad=0.1,
                columnspacing=1.4,
                handletextpad=0.3,
            )

    @property
    def panel_width(self) -> float:
        return self._cell[0] - self._margins.left - self._margins.right

    def panel(self, row: int = 0, column: int = 0, title: str = "") -> Axes:
        margins, (across, down) = self._margins, self.figure.get_size_inches()
        left = self._left + column * self._cell[0] + margins.left
        top = self._top + row * self._cell[1] + margins.top
        height = self._cell[1] - margins.top - margins.bottom
        box = (left / across, 1 - (top + height) / down, self.panel_width / across, height / down)
        axes = self.figure.add_axes(box)
        axes.set_title(title, y=1.0, size=SMALL)  # a given y spares matplotlib a search for room
        if margins.gutter:
            axes.tick_params(labelleft=column == 0)
        return axes

    def _text(self, x: float, y: float, text: str, **options: Any) -> None:
        width, height = self.figure.get_size_inches()
        if text:
            self.figure.text(x / width, 1 - y / height, text, **options)


def titled_panels(
    title: str,
    names: Sequence[Sequence[str]],
    panel_height: float,
    margins: Margins,
    axis_labels: tuple[str, str],
    legend: Legend,
    columns: int = 0,  # by default, as many as the first row has
) -> tuple[Sheet, list[Axes]]:
    """A panel for each name, row by row. The top margin is what the tallest title needs."""
    columns = columns or len(names[0])
    width = WIDTH if columns > 1 else WIDTH / 2  # a single panel takes one column of the paper
    # A title is centred on its panel, and keeps clear of the page's edge and of the next title.
    inset = max(margins.left - margins.right, 0.12)
    room = (width - 0.6 if margins.gutter else width) / columns - inset
    folded = [[labels.wrap(name, room, SMALL, lines=4) for name in row] for row in names]
    top = 0.1 + 0.12 * max(text.count("\n") + 1 for row in folded for text in row)
    margins = dataclasses.replace(margins, top=top)
    sheet = Sheet(title, (len(names), columns), panel_height, margins, axis_labels, legend, width)
    places = ((r, c, text) for r, row in enumerate(folded) for c, text in enumerate(row))
    return sheet, [sheet.panel(*place) for place in places]
