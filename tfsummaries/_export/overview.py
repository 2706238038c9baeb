"""What `tfsummaries.read` shows of itself: each run's tables, in a few lines of text or HTML."""

import dataclasses
import html
from collections.abc import Iterator, Mapping

from rich.cells import cell_len

from tfsummaries._core.text import printable
from tfsummaries._read import Run, RunStream

_HEADER = ("run", "table", "steps", "holds")
_MOST_RUNS = 8
_MOST_BYTES = 100_000_000  # merely showing a value must not take long
_NAMES_WIDTH = 60


@dataclasses.dataclass(frozen=True)
class Overview:
    title: str
    lines: list[tuple[str, ...]]
    note: str = ""

    def text(self) -> str:
        table = [_HEADER, *self.lines] if self.lines else []
        widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
        padded = (
            "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(line, widths, strict=True))
            for line in table
        )
        lines = [self.title, *(f"  {line}".rstrip() for line in (*padded, self.note))]
        return "\n".join(filter(None, lines))

    def html(self) -> str:
        def row(tag: str, cells: tuple[str, ...]) -> str:
            look = "text-align: left; padding-right: 1em"
            inner = (f'<{tag} style="{look}">{html.escape(c)}</{tag}>' for c in cells)
            return f"<tr>{''.join(inner)}</tr>"

        body = "".join(row("td", line) for line in self.lines)
        table = body and f"<table><thead>{row('th', _HEADER)}</thead><tbody>{body}</tbody></table>"
        # MathJax would set a name with `$` as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><code>{html.escape(self.title)}</code>'
            f"{table}<p>{html.escape(self.note)}</p></div>"
        )


def overview(title: str, runs: Mapping[str, Run]) -> Overview:
    lines: list[tuple[str, ...]] = []
    budget = _MOST_BYTES
    for run in list(runs.values())[:_MOST_RUNS]:
        if (size := run.size()) > budget:
            lines.append((printable(run.name), "", "", f"{size:,} bytes, not read yet"))
        else:
            budget -= size
            lines += _lines(run)
    rest = len(runs) - _MOST_RUNS
    note = f"and {rest} more: `tfsummaries list` shows all runs" if rest > 0 else ""
    return Overview(printable(title), lines, note)


def _lines(run: Run) -> Iterator[tuple[str, ...]]:
    stream = RunStream(run)
    stream.survey(lambda amount: None)
    name = printable(run.name)
    for table, entries in stream.contents().items():
        first, last = min(t.first for t in entries.values()), max(t.last for t in entries.values())
        steps = str(first) if first == last else f"{first} to {last}"
        yield name, printable(table), steps, _listed([printable(entry) for entry in entries])
        name = ""
    if name:
        skipped = [] if stream.file_count else stream.notices()
        yield name, "", "", printable(skipped[0]) if skipped else "no summaries"


def _listed(names: list[str]) -> str:
    shown = 1
    while shown < len(names) and len(", ".join(names[: shown + 1])) <= _NAMES_WIDTH:
        shown += 1
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if names[shown:] else "")
