"""Followed entries as small multiples: weights over training, and sequences over time."""

import itertools
from collections.abc import Sequence

import numpy as np

from tfsummaries._core.schema import TRACES, Row
from tfsummaries._read import group_by
from tfsummaries._views.figures import scales
from tfsummaries._views.figures.depth import step_colours
from tfsummaries._views.figures.lines import Grid, Line, Panel
from tfsummaries._views.figures.page import COLOURS, Page, split_evenly
from tfsummaries._views.thinning import polylines, reader_of
from tfsummaries._views.view import RunView

_COLUMNS, _ROWS = 4, 7
_PERCENTILES = (2.5, 97.5)
_SEQUENCE_STEPS = 4


def weight_traces(view: RunView, kind: str) -> list[Page]:
    steps, rows = view.steps(kind, TRACES), view.rows(kind, TRACES)
    read = view.reader(kind, TRACES, "value", steps, [[n] for n in range(len(rows))])
    found, panels = polylines(steps, len(rows), read), []
    for name, members in _by_name(rows).items():
        colours = zip(members, itertools.cycle(COLOURS))
        lines = [Line(*found[n], {"color": colour, "linewidth": 0.8}) for n, colour in colours]
        panels.append(_panel(view.tensor_label(name), lines, _PERCENTILES))
    note = "Each line is one entry. The y limits come from the 2.5 and 97.5 percentiles."
    return _pages(view.label(f"{kind} traces"), panels, "step", view.segment_starts(), note)


def sequence_traces(view: RunView, step: int | None) -> list[Page]:
    """The mean and variance at each time step: at `step`, or else at a few training steps."""
    recorded = view.steps("activation", TRACES)
    steps = scales.evenly(recorded, _SEQUENCE_STEPS) if step is None else [step]
    history = view.history("activation", TRACES, steps)
    panels = []
    for name, members in _by_name(history.rows).items():
        times = np.array([history.rows[number].index or 0 for number in members])
        lines = []
        for n, colour in enumerate(step_colours(len(history.steps))):
            values, keep = history.column("value")[n, members], history.present[n, members]
            (points,) = polylines(times[keep], 1, reader_of(values[keep]))
            look = {"color": colour, "linewidth": 0.8}
            lines.append(Line(*points, look, f"step {history.steps[n]}"))
        panels.append(_panel(view.tensor_label(name), lines, (0, 100)))
    note = "The mean and variance of each sequence layer's output, along the sequence."
    return _pages(view.label("activations by time step"), panels, "time step", (), note)


def _by_name(rows: Sequence[Row]) -> dict[str, list[int]]:
    members = group_by(row.name for row in rows)
    return {name: sorted(ns, key=lambda n: rows[n].index or 0) for name, ns in members.items()}


def _panel(name: str, lines: Sequence[Line], percentiles: tuple[float, float]) -> Panel:
    values = np.concatenate([[], *(line.y for line in lines)])
    finite = scales.clamp(values[np.isfinite(values)])
    ends = np.percentile(finite, percentiles) if finite.size else finite
    return Panel(name, lines, scales.fit(ends, pad=0.1))


def _pages(
    title: str, panels: Sequence[Panel], x_label: str, segments: Sequence[int], note: str
) -> list[Page]:
    shown = [panel for panel in panels if any(len(line.x) for line in panel.lines)]
    grid = Grid(_ROWS, 0.8, (3, 3), (x_label, ""), segments)
    return grid.pages(title, split_evenly(shown, _COLUMNS), note)
