"""`tfsummaries.plot`."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from tfsummaries._core.blocks import BlocksOption
from tfsummaries._core.errors import unknown
from tfsummaries._core.output import local_target
from tfsummaries._read import InputError, Logdirs
from tfsummaries._views.figures import catalogue
from tfsummaries._views.figures.metrics import check_x
from tfsummaries._views.figures.page import Page, style
from tfsummaries._views.figures.save import file_format, image_tag, save_pages
from tfsummaries._views.opening import Folder, Patterns, Steps, check_names, open_views
from tfsummaries._views.view import RunView


class FigureList(list[Figure]):
    """A list that a notebook shows as its figures."""

    def _repr_html_(self) -> str:
        return "".join(f"<div>{image_tag(figure)}</div>" for figure in self)


def plot(
    logdir: Logdirs,
    figure: str = "heatmap",
    *,
    run: Patterns = None,
    kind: str | None = None,
    statistic: str | None = None,
    step: int | None = None,
    steps: Steps = None,
    block: Patterns = None,
    name: Patterns = None,
    x: str | None = None,
    regroup: BlocksOption = None,
    reference: Folder | None = None,
    tag_patterns: Patterns = None,
    output: Folder | None = None,
) -> FigureList:
    """Draw a figure. pyplot is not used, so no window opens.

        (figure,) = tfs.plot("logs", "profile", kind="activation")

    Args:
        logdir: A log folder or an event file, or several.
        figure: `heatmap` (blocks over time), `profile` (by depth), `distributions`, `paths` and
            `path-profile` (branches against shortcuts), `traces` or `metrics`.
        run: A regular expression, or several, searched in the runs' names.
        kind: A kind of tensor. The heatmap and the profile show gradients by default.
        statistic: A column of the table `stats`. By default `l2_norm`, but `rms` for activations
            and their gradients, `update_ratio` for updates, and `example_norm` for paths.
        step: For a figure of one step; the last by default.
        steps: `(first, last)`, with both included and None for an open end.
        block: A regular expression, or several, searched in the blocks' names.
        name: Likewise in tensors' names, or for `metrics` in tags.
        x: `step` or `epoch`, for `metrics`.
        regroup: Other blocks than the recorded ones, given as a monitor's `blocks=`.
        reference: The folder of a run to draw with it, in `heatmap`, `profile` or `metrics`.
        tag_patterns: How to read another writer's tags, as for `read`.
        output: A `.png`, `.svg` or `.pdf` file to write as well.

    Returns:
        A list of matplotlib figures, one a page, that shows in a notebook.

    Raises:
        ValueError: for what was not recorded, with the nearest that was.
    """
    # Bad options fail before the reading.
    if output is not None:
        file_format(local_target(output))
    if figure is not None and figure not in catalogue.RECIPES:
        raise unknown("figure", str(figure), catalogue.RECIPES)
    check_x(x)
    views = open_views(logdir, run, tag_patterns, block, name, regroup, steps, reference)
    pages = plan_pages(views, figure, kind, statistic, step, x)
    if output is not None:
        save_pages(pages, local_target(output))
    with style():
        return FigureList(page.figure() for page in pages)


def plan_pages(
    views: Sequence[RunView],
    figure: str | None,
    kind: str | None,
    statistic: str | None,
    step: int | None,
    x: str | None,
) -> list[Page]:
    """The pages of a figure, not yet drawn. Without a `figure`, of one that suits the log."""
    figure = figure or catalogue.default_figure(views)
    recipe = catalogue.RECIPES[figure]
    given = {"kind": kind, "statistic": statistic, "step": step, "x": x}
    for option, value in {**given, "reference": views[0].reference}.items():
        if value is not None and option not in recipe.options:
            takers = [name for name, other in catalogue.RECIPES.items() if option in other.options]
            raise InputError(
                f"--{option} does not apply to --figure {figure}, only to {', '.join(takers)}"
            )
    if recipe.table is None and views[0].block_patterns:
        raise InputError("--block does not apply to --figure metrics; --name chooses its tags")
    tags = [tag for view in views for tag in view.run.scalar_tags() if recipe.table is None]
    tags += [t for view in views for t in view.run.histogram_tags() if figure == "distributions"]
    check_names(views, [recipe.table] if recipe.table else [], other_names=tags)
    return catalogue.pages(
        figure, views, kind=kind, statistic=statistic, step=step, by_epoch=x == "epoch"
    )
