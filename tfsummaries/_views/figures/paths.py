"""Branch against shortcut: the size of each path of every residual merge."""

from collections.abc import Sequence

import numpy as np

from tfsummaries._core.arrays import Ints
from tfsummaries._core.schema import PATHS, SUM_PATH, Row
from tfsummaries._views.figures import scales
from tfsummaries._views.figures.depth import profile_pages
from tfsummaries._views.figures.lines import Grid, Line, Panel
from tfsummaries._views.figures.page import COLOURS, Look, Page, split_evenly
from tfsummaries._views.thinning import Polyline, polylines
from tfsummaries._views.view import RunView

_COLUMNS, _ROWS = 5, 8
_NOTES = {
    "activation": "Each path is measured after its coefficient.",
    "activation_gradient": "The gradient is taken at each path before its coefficient.",
}


def over_time(view: RunView, kind: str, statistic: str) -> list[Page]:
    steps, looks = view.steps(kind, PATHS), _looks(view.rows(kind, PATHS))
    merges = _merges(view, kind, statistic, steps)
    values = np.concatenate([line.values for _, paths in merges for line in paths.values()])
    scale = scales.fit(values, scales.is_magnitude(statistic))
    panels = [
        Panel(name, [Line(*points, looks[path], path) for path, points in paths.items()], scale)
        for name, paths in merges
    ]
    rows = split_evenly(panels, _COLUMNS)
    height = 1.3 if len(rows) <= 2 else 0.75
    grid = Grid(_ROWS, height, (3, 4), ("step", statistic), view.segment_starts(), steps)
    title = view.label(f"residual paths, {kind} {statistic}")
    return grid.pages(title, rows, _NOTES.get(kind, ""))


def by_depth(view: RunView, kind: str, statistic: str, step: int) -> list[Page]:
    merges, lines = _merges(view, kind, statistic, np.array([step])), []
    for path, look in _looks(view.rows(kind, PATHS)).items():
        values, broken = np.full(len(merges), np.nan), np.zeros(len(merges), bool)
        for place, (_, paths) in enumerate(merges):
            if path in paths and len(paths[path].steps):
                values[place], broken[place] = paths[path].values[0], paths[path].broken[0]
        size = {"markersize": 4.5} if path == SUM_PATH else {}
        lines.append(Line(np.arange(len(merges)), values, broken, look | size, path))
    title = view.label(f"residual paths by depth, {kind} {statistic} at step {step}")
    names = [name for name, _ in merges]
    return profile_pages(title, names, lines, statistic, _NOTES.get(kind, ""))


def _merges(
    view: RunView, kind: str, statistic: str, steps: Ints
) -> list[tuple[str, dict[str, Polyline]]]:
    """What to call each merge, and the points of each of its paths."""
    rows = view.rows(kind, PATHS)
    read = view.reader(kind, PATHS, statistic, steps, [[n] for n in range(len(rows))])
    members: dict[tuple[str, str], dict[str, Polyline]] = {}
    for row, line in zip(rows, polylines(steps, len(rows), read), strict=True):
        key = view.block_label(row.block), view.tensor_label(row.merge)
        members.setdefault(key, {})[row.path] = line
    blocks, merges = [block for block, _ in members], []
    for (block, merge), paths in members.items():
        full_name = merge if block in merge else f"{block}: {merge}"
        merges.append((block if blocks.count(block) == 1 else full_name, paths))
    return merges


def _looks(rows: Sequence[Row]) -> dict[str, Look]:
    """One look for each name of a path, the same in every panel."""
    shortcuts = {row.path for row in rows if row.shortcut}
    looks: dict[str, Look] = {}
    for path in dict.fromkeys(row.path for row in rows if row.path != SUM_PATH):
        branch = len(looks.keys() - shortcuts)
        looks[path] = {"color": "black" if path in shortcuts else COLOURS[branch % len(COLOURS)]}
    if any(row.path == SUM_PATH for row in rows):
        looks[SUM_PATH] = {"color": "#c4c4c4", "linewidth": 2.6, "zorder": 1.8}
    return looks
