"""`tfsummaries.report`: one HTML page, which has no script and fetches nothing.

All of it comes from one reading of the logs, which may be growing.
"""

import dataclasses
import datetime
import html
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import tfsummaries
from tfsummaries._core import urls
from tfsummaries._core.arrays import Ints
from tfsummaries._core.blocks import BlocksOption
from tfsummaries._core.examples import Examples
from tfsummaries._core.output import local_target, replacing
from tfsummaries._core.schema import ATTENTION, PATHS, STATS, TRACES
from tfsummaries._core.statistics import OF_ATTENTION
from tfsummaries._core.tags import LEARNING_RATE
from tfsummaries._diagnose import problems
from tfsummaries._read import Advance, InputError, Logdirs, Run
from tfsummaries._views import manual, predictions, task_tables
from tfsummaries._views.differences import Differences
from tfsummaries._views.display import card, escape
from tfsummaries._views.feedback import progress
from tfsummaries._views.figures import catalogue
from tfsummaries._views.figures.metrics import check_x, metrics
from tfsummaries._views.figures.page import Page, style
from tfsummaries._views.figures.save import image_tag
from tfsummaries._views.findings import Findings, findings_of, kind_of, statistic_of
from tfsummaries._views.opening import Folder, Patterns, Steps, check_names, open_views
from tfsummaries._views.segments import segment_notes
from tfsummaries._views.tables import recorded_steps, step_table
from tfsummaries._views.view import RunView, choose_steps

_DPI = 170
_MOST_NOTICES = 20
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 56rem;
  margin: 1rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { margin-bottom: 0; font-size: 1.5rem }
h2 { margin: 1.2rem 0 .5rem; font-size: 1.2rem; border-bottom: 1px solid #ccc }
nav a { margin-right: 1rem } a { color: #005a8f }
figure { margin: 1.5rem 0; break-inside: avoid } img { max-width: 100%; height: auto }
figcaption, .quiet { color: #595959; font-size: 13px }
pre { font-size: 12px; line-height: 1.35; overflow-x: auto } mark { background: #ffdfe2 }
.examples, .examples > div { display: flex; flex-wrap: wrap; gap: 10px; font-size: 12px }
.examples > div { border: 1px solid #ddd; border-radius: 6px; padding: 8px }
.examples > div:not(:has(img)) { display: grid; grid-template-columns: auto 1fr; gap: 0 10px }
.examples > div:not(:has(img)) > div { display: contents; font-family: monospace;
  white-space: pre-wrap }
.examples img { display: block; height: 112px; object-fit: contain; image-rendering: pixelated }
.predictions { display: flex; flex-wrap: wrap; gap: 0 2rem; font-size: 13px }
.confusion { border-collapse: collapse; text-align: right; font-size: 12px; white-space: nowrap }
.confusion th { color: #595959; font-weight: 400 } .confusion tr > * { padding: 1px 6px }
.evidence figure { margin: .5rem 0 } .evidence img { max-height: 22rem; width: auto }
.task { border-collapse: collapse; font-size: 13px; margin: .5rem 0; overflow-wrap: normal }
.task tr > * { padding: 2px 8px; text-align: right; border-bottom: 1px solid #eee }
.task tr > :is(:first-child, .quiet, :nth-child(6)) { text-align: left }
.task th { font-weight: 500 }
summary { cursor: pointer; color: #005a8f }
"""
_SECTIONS = {
    "Blocks over time": ("heatmap",),
    "Profiles by depth": ("profile",),
    "Distributions": ("distributions",),
    "Branch against shortcut": ("path-profile", "paths"),
    "Traces": ("traces",),
}

# The page is a list of these: HTML, and figures that are not yet drawn. So its length is known
# before the slow part, and only one figure is in memory at a time.
_Part = str | Page


def report(
    logdir: Logdirs,
    path: Folder,
    *,
    run: Patterns = None,
    step: int | None = None,
    steps: Steps = None,
    block: Patterns = None,
    name: Patterns = None,
    x: str | None = None,
    regroup: BlocksOption = None,
    reference: Folder | None = None,
    tag_patterns: Patterns = None,
) -> Path:
    """Write the findings, figures and tables as one HTML page, and return its path.

    `path` ends in `.html`. The page has no script, fetches nothing, and replaces an earlier one
    only once it is whole. The options are those of `plot`, and the findings always cover the whole
    run. With a `reference`, the page also says where the run parts from it.
    """
    target = local_target(path)
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{target} must end in .html; `tfsummaries plot` draws other formats")
    check_x(x)
    views = open_views(logdir, run, tag_patterns, block, name, regroup, steps, reference)
    tags = [t for view in views for t in (*view.run.scalar_tags(), *view.run.histogram_tags())]
    check_names(views, [STATS, PATHS, TRACES], other_names=tags)
    if step is not None:
        choose_steps(views, lambda v: recorded_steps(v, STATS), step, "per-tensor statistics")
    title = f"Training report: {_folder_names(logdir)}"
    if reference is not None:
        title += f", against {_folder_names(reference)}"
    with replacing(target) as draft, draft.open("w", encoding="utf-8") as file:
        parts = list(_document(title, views, step, by_epoch=x == "epoch"))
        figures = sum(isinstance(part, Page) for part in parts)
        with progress("Drawing", figures) as advance:
            file.writelines(_as_html(part, advance) for part in parts)
    return target


def _folder_names(logdir: Logdirs) -> str:
    """The folders' own names only: the page is meant to be sent on."""
    folders = [logdir] if isinstance(logdir, (str, os.PathLike)) else logdir
    paths = (
        urls.shown(text) if urls.is_remote(text) else text for text in map(urls.text_of, folders)
    )
    return ", ".join(os.path.basename(os.path.abspath(path)) for path in paths)


def _as_html(part: _Part, advance: Advance) -> str:
    if isinstance(part, str):
        return part
    with style():
        image = image_tag(part.figure(), _DPI)
    advance(1)
    return f"<figure>{image}<figcaption>{escape(part.note)}</figcaption></figure>\n"


def _document(
    title: str, views: Sequence[RunView], step: int | None, by_epoch: bool
) -> Iterator[_Part]:
    """Figures of one step take the last that was recorded, up to `step`."""
    runs = {view.run.name: view.run for view in views}
    # By anchor: each chapter's heading and contents.
    chapters: dict[str, tuple[str, Sequence[_Part]]] = {
        "differences": ("Differences from the reference", list(_differences(views))),
        "task": ("Task", list(_task(runs, step))),
        "metrics": ("Metrics", _folded("Losses and metrics", _figure(metrics(views, by_epoch)))),
    }
    with_tensors = {name for name, run in runs.items() if run.kinds()}
    for number, view in enumerate(view for view in views if not view.evaluates(with_tensors)):
        heading = "Tensors" if view.run.name == "." else view.run.name
        chapters[f"run-{number}"] = heading, [*_figures(view, step), *_tables(view, step)]
    chapters = {anchor: chapter for anchor, chapter in chapters.items() if chapter[1]}
    notices = [f"{name}: {n.message}" for name, run in runs.items() for n in run.notices()]
    segments = [f"{name}: {note}" for name, run in runs.items() for note in segment_notes(run)]
    found = findings_of(runs)  # last, as it drops each run's index

    yield _head(title, {"findings": "Findings"} | {a: text for a, (text, _) in chapters.items()})
    yield _notices(notices)
    yield '<h2 id="findings">Findings</h2>\n'
    yield found.as_html(linked=True)
    yield from (f'<p class="quiet">{escape(note)}</p>\n' for note in segments)
    yield '<div class="evidence">'
    yield from _evidence(found, views, by_epoch)
    yield "</div>\n"
    for anchor, (heading, parts) in chapters.items():
        yield f'<h2 id="{anchor}">{escape(heading)}</h2>\n'
        yield from parts
    if rules := found.rules():
        yield f"<h2>What the findings mean</h2>\n{manual.entries(rules)}"
    yield "</body>\n</html>\n"


def _differences(views: Sequence[RunView]) -> Iterator[str]:
    names = {view.run.name for view in views}
    trained = [view for view in views if not view.evaluates(names)]
    for view in trained:
        if view.reference:
            yield f"<h3>{escape(view.run.name)}</h3>\n" if len(trained) > 1 else ""
            yield Differences(view.run, view.reference).as_html()


def _task(runs: dict[str, Run], step: int | None) -> Iterator[str]:
    for name, run in runs.items():
        if tables := task_tables.as_html(run, step):
            yield f"<h3>{escape(name)}</h3>\n{tables}"
    outputs = "".join(
        predictions.as_html(own, f"{name}: {own.name}")
        for name, run in runs.items()
        for own in predictions.predictions_of(run, step)
    )
    if outputs:
        yield f'<div class="predictions">{outputs}</div>\n'
    for name, run in runs.items():
        if stored := run.examples(step):
            at, examples = stored
            yield f"<h3>Examples of {escape(name)}, step {at}</h3>\n{_examples(examples)}\n"


def _evidence(found: Findings, views: Sequence[RunView], by_epoch: bool) -> list[Page]:
    """The heatmap of what the first finding is about, or else the losses."""
    for first in problems(found)[:1]:
        (view,), kind = (own for own in views if own.run.name == first.run), kind_of(first)
        statistic = statistic_of(first)
        if kind in view.kinds() and statistic in view.run.statistics(kind):
            return catalogue.pages("heatmap", [view], kind=kind, statistic=statistic)[:1]
    varies = any(len(set(view.run.scalars(LEARNING_RATE).values)) > 1 for view in views)
    headline = re.compile(
        rf"^(epoch[/_])?(loss|loss_mean|{LEARNING_RATE if varies else 'accuracy'})$"
    )
    losses = [dataclasses.replace(v, name_patterns=v.name_patterns or [headline]) for v in views]
    return metrics(losses, by_epoch)[:1]


def _tables(view: RunView, step: int | None) -> Iterator[_Part]:
    tables = [(STATS, [kind], f"{kind} statistics") for kind in view.kinds()]
    tables += [(PATHS, [], "residual paths")] if view.kinds(PATHS) else []
    for table, kinds, what in tables:
        at = _up_to(recorded_steps(view, table, kinds), step)
        _, *lines = html.escape(step_table(view, at, table, kinds).plain).split("\n")
        body = "\n".join(f"<mark>{line}</mark>" if line[:1] == "!" else line for line in lines)
        yield from _folded(f"Table of {what} at step {at}", [f"<pre>{body}</pre>"])


def _figures(view: RunView, step: int | None) -> Iterator[_Part]:
    def figure(name: str, kind: str, statistic: str | None = None) -> list[_Part]:
        at = _step_of(name, kind, view, step)
        return _figure(catalogue.pages(name, [view], kind=kind, statistic=statistic, step=at))

    for title, names in _SECTIONS.items():
        figures = (figure(n, kind) for n in names for kind in catalogue.recorded_kinds(n, [view]))
        yield from _folded(title, *figures)
    rows = view.rows("activation") if "activation" in view.kinds() else ()
    if any(row.function == ATTENTION for row in rows):
        yield from _folded("Attention", *(figure("profile", "activation", s) for s in OF_ATTENTION))


def _step_of(figure: str, kind: str, view: RunView, step: int | None) -> int | None:
    over_time = figure == "traces" and kind != "activation"
    if step is None or over_time or "step" not in catalogue.RECIPES[figure].options:
        return None
    return _up_to(catalogue.recorded_steps(figure, kind, view), step)


def _up_to(steps: Ints, step: int | None) -> int:
    earlier = steps if step is None else steps[steps <= step]
    return int(earlier.max() if len(earlier) else steps.min())


def _head(title: str, links: dict[str, str]) -> str:
    now = datetime.datetime.now(datetime.timezone.utc)
    navigation = " ".join(f'<a href="#{key}">{escape(text)}</a>' for key, text in links.items())
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{escape(title)}</h1>
<p class="quiet">Written by tfsummaries {tfsummaries.__version__}, {now:%Y-%m-%d %H:%M:%S} UTC.</p>
<nav>{navigation}</nav>
"""


def _notices(notices: Sequence[str]) -> str:
    items = [f"<li>{escape(text)}</li>" for text in notices[:_MOST_NOTICES]]
    if len(notices) > _MOST_NOTICES:
        items.append(f"<li>and {len(notices) - _MOST_NOTICES} more</li>")
    return (
        card("note", "Left out of this report", "", f"<ul>{''.join(items)}</ul>") if items else ""
    )


def _examples(examples: Examples) -> str:
    cards = [
        "".join(
            f'<div><div class="quiet">{escape(cell.name)}</div>'
            + (f'<img alt="{escape(cell.name)}" src="{cell.source}">' if cell.png else "")
            + f"<div>{escape(cell.text)}</div></div>"
            for cell in cells
        )
        for cells in examples
    ]
    return f'<div class="examples">{"".join(f"<div>{card}</div>" for card in cards)}</div>'


def _folded(summary: str, *contents: Iterable[_Part]) -> list[_Part]:
    """The contents behind a click; nothing where there are none."""
    parts = [part for content in contents for part in content]
    return parts and [f"<details><summary>{escape(summary)}</summary>\n", *parts, "</details>\n"]


def _figure(pages: Sequence[Page]) -> list[_Part]:
    """The first page, and any others behind a click."""
    return [*pages[:1], *_folded(f"More pages ({len(pages) - 1})", pages[1:])]
