"""One HTML page of findings, figures and tables, with no script and nothing to fetch."""

import base64
import dataclasses
import datetime
import html
from collections.abc import Callable, Iterator, Sequence

import tfsummaries
from tfsummaries._diagnose import Finding, diagnose_run, problems
from tfsummaries._output.figures import catalogue
from tfsummaries._output.figures.metrics import metrics
from tfsummaries._output.figures.page import Page
from tfsummaries._output.figures.save import render
from tfsummaries._output.step_tables import recorded_steps, step_table
from tfsummaries._output.text import printable
from tfsummaries._output.view import Steps, View, training_run
from tfsummaries._schema import PATHS, STATS

_DPI = 170
_MOST_NOTICES = 20
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SECTIONS = {
    "Blocks over time": ("heatmap",),
    "Profiles by depth": ("profile",),
    "Distributions": ("distributions",),
    "Branch against shortcut": ("path-profile", "paths"),
    "Traces": ("traces",),
}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 56rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { margin-bottom: 0 } h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
nav a { margin-right: 1rem } a { color: #005a8f }
figure { margin: 1.5rem 0; break-inside: avoid } img { max-width: 100%; height: auto }
figcaption, .quiet { color: #595959; font-size: 13px }
pre { font-size: 12px; line-height: 1.35; overflow-x: auto } mark { background: #ffdfe2 }
summary { cursor: pointer; color: #005a8f }
.finding { border-left: 4px solid #888; padding: .1rem .8rem; margin: .8rem 0; background: #f7f7f7 }
.finding p, .finding ul { margin: .4rem 0 }
.error { border-color: #e4002b } .warning { border-color: #e69f00 }
"""


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    figures: list[list[Page]]  # the pages of each figure


@dataclasses.dataclass(frozen=True)
class Report:
    """What will be drawn, so that its length is known before the slow part."""

    views: Sequence[View]
    step: int | None
    metrics: list[Page]
    runs: list[tuple[View, list[Section]]]

    def page_count(self) -> int:
        figures = [f for _, sections in self.runs for s in sections for f in s.figures]
        return len(self.metrics) + sum(map(len, figures))


def plan(views: Sequence[View], step: int | None = None, by_epoch: bool = False) -> Report:
    """Figures of one step take the last that was recorded, up to `step`."""
    names = {view.run.name for view in views if view.run.kinds()}
    chosen = [view for view in views if training_run(view.run.name) not in names]
    runs = [(view, list(_sections(view, step))) for view in chosen]
    return Report(views, step, metrics(views, by_epoch), [run for run in runs if run[1]])


def to_html(report: Report, title: str, advance: Callable[[int], None]) -> Iterator[str]:
    """The page in pieces, so that only one figure is in memory at a time."""
    names = ["Tensors" if view.run.name == "." else view.run.name for view, _ in report.runs]
    links = {"findings": "Findings", **({"metrics": "Metrics"} if report.metrics else {})}
    links.update({f"run-{number}": name for number, name in enumerate(names)})
    yield _head(title, links)
    yield from _notices(report.views)
    yield '<h2 id="findings">Findings</h2>\n'
    for view in report.views:
        yield from _diagnosis(view)
    if report.metrics:
        yield '<h2 id="metrics">Metrics</h2>\n'
        yield from _figure(report.metrics, advance)
    for number, (view, sections) in enumerate(report.runs):
        yield f'<h2 id="run-{number}">{_escape(names[number])}</h2>\n'
        for section in sections:
            yield f"<h3>{section.title}</h3>\n"
            for pages in section.figures:
                yield from _figure(pages, advance)
        yield from _tables(view, report.step)
    yield "</body>\n</html>\n"


def _sections(view: View, step: int | None) -> Iterator[Section]:
    for title, names in _SECTIONS.items():
        figures = [
            catalogue.pages(name, [view], kind=kind, step=_step_of(name, kind, view, step))
            for name in names
            for kind in catalogue.recorded_kinds(name, [view])
        ]
        if figures:
            yield Section(title, figures)


def _step_of(figure: str, kind: str, view: View, step: int | None) -> int | None:
    over_time = figure == "traces" and kind != "activation"
    if step is None or over_time or "step" not in catalogue.RECIPES[figure].options:
        return None
    return _up_to(catalogue.recorded_steps(figure, kind, view), step)


def _up_to(steps: Steps, step: int | None) -> int:
    earlier = steps if step is None else steps[steps <= step]
    return int(earlier.max() if len(earlier) else steps.min())


def _escape(text: object) -> str:
    return html.escape(printable(text))


def _head(title: str, links: dict[str, str]) -> str:
    now = datetime.datetime.now(datetime.timezone.utc)
    navigation = " ".join(f'<a href="#{key}">{_escape(text)}</a>' for key, text in links.items())
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{_escape(title)}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{_escape(title)}</h1>
<p class="quiet">Written by tfsummaries {tfsummaries.__version__}, {now:%Y-%m-%d %H:%M:%S} UTC.</p>
<nav>{navigation}</nav>
"""


def _notices(views: Sequence[View]) -> Iterator[str]:
    notices = [f"{view.run.name}: {n.message}" for view in views for n in view.run.notices()]
    if notices:
        shown = [*notices[:_MOST_NOTICES], f"and {len(notices) - _MOST_NOTICES} more"]
        items = "".join(f"<li>{_escape(text)}</li>" for text in shown[: len(notices)])
        yield f'<div class="finding"><p>Left out of this report:</p><ul>{items}</ul></div>\n'


def _diagnosis(view: View) -> Iterator[str]:
    diagnosis = diagnose_run(view.run)
    if training_run(view.run.name) and not diagnosis.findings:
        return  # most rules need a training run, so that list of skipped ones says nothing
    verdict = "" if problems(diagnosis.findings) else "no problems found"
    yield f"<p><b>{_escape(view.label(verdict).rstrip(': '))}</b></p>\n"
    for finding in diagnosis.findings:
        also = "".join(f"<li>{_escape(_headline(other))}</li>" for other in finding.consequences)
        also = also and f"<details><summary>What it explains</summary><ul>{also}</ul></details>"
        yield (
            f'<div class="finding {finding.severity}">'
            f"<p><b>{finding.severity}: {_escape(_headline(finding))}</b></p>"
            f"<p>{_escape(finding.message)}</p>{also}</div>\n"
        )
    for note in diagnosis.with_note()[len(diagnosis.findings) :]:
        yield f'<p class="quiet">{_escape(note.message)}</p>\n'


def _headline(finding: Finding) -> str:
    place = f" in {finding.block}" if finding.block else ""
    if finding.name and finding.name != finding.block:
        place += f" ({finding.name})"
    return finding.rule + place + ("" if finding.step is None else f", step {finding.step}")


def _figure(pages: Sequence[Page], advance: Callable[[int], None]) -> Iterator[str]:
    """The first page, and any others behind a click."""
    for number, page in enumerate(pages):
        if number == 1:
            yield f"<details><summary>More pages ({len(pages) - 1})</summary>\n"
        data = base64.b64encode(render(page, "png", _DPI)).decode()
        image = f'<img alt="{_escape(page.title)}" src="data:image/png;base64,{data}">'
        yield f"<figure>{image}<figcaption>{_escape(page.note)}</figcaption></figure>\n"
        advance(1)
    if len(pages) > 1:
        yield "</details>\n"


def _tables(view: View, step: int | None) -> Iterator[str]:
    tables = [(STATS, [kind], f"{kind} statistics") for kind in view.kinds()]
    tables += [(PATHS, [], "residual paths")] if view.kinds(PATHS) else []
    yield "<h3>Tables</h3>\n" if tables else ""
    for table, kinds, what in tables:
        at = _up_to(recorded_steps(view, table, kinds), step)
        lines = html.escape(step_table(view, at, table, kinds).plain).split("\n")[1:]
        body = "\n".join(f"<mark>{line}</mark>" if line[:1] == "!" else line for line in lines)
        summary = _escape(f"{what} at step {at}")
        yield f"<details><summary>{summary}</summary><pre>{body}</pre></details>\n"
