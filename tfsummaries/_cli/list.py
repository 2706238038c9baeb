"""Show each run's tags, point counts, step ranges and damage, and what export leaves out."""

import argparse
from collections.abc import Iterator

from rich.cells import cell_len

from tfsummaries._cli import flags
from tfsummaries._core.text import printable
from tfsummaries._read import DAMAGE, RunStream, Tally, open_streams
from tfsummaries._views import feedback
from tfsummaries._views.opening import choose_runs

_MAX_NAME_WIDTH = 60  # longer names are shown whole, but do not widen the column


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add(parser, *flags.OF_LOGS, "--strict")


def run(args: argparse.Namespace) -> int:
    streams = open_streams(choose_runs(args.logdir, args.run, args.tag_pattern).values())
    with feedback.progress("Reading", sum(stream.size for stream in streams)) as advance:
        for stream in streams:
            stream.survey(advance)
    print("\n\n".join("\n".join(_describe(stream)) for stream in streams))
    damaged = any(notice.kind == DAMAGE for stream in streams for notice in stream.notices())
    return int(args.strict and damaged)


def _describe(stream: RunStream) -> Iterator[str]:
    files = f"{stream.file_count:,} {'file' if stream.file_count == 1 else 'files'}"
    yield f"{printable(stream.name)}  ({files}, {stream.size:,} bytes)"
    sections = {
        title: [(printable(name), tally) for name, tally in entries.items()]
        for title, entries in stream.contents().items()
    }
    everything = [entry for entries in sections.values() for entry in entries]
    width = min(max((cell_len(name) for name, _ in everything), default=0), _MAX_NAME_WIDTH)
    digits = max((len(f"{tally.count:,}") for _, tally in everything), default=0)
    for title, entries in sections.items():
        yield f"  {printable(title)}"
        for name, tally in entries:
            count = f"{tally.count:>{digits},} {'point ' if tally.count == 1 else 'points'}"
            padding = " " * (width - cell_len(name))
            yield f"    {name}{padding}  {count}  {_steps(tally)}"
    if not sections:
        yield "  no summaries"
    if stream.superseded_count:
        yield (
            f"  note: {stream.superseded_count:,} of the files are of earlier models, "
            "which the views and --restarts latest leave out"
        )
    for notice in stream.notices():
        yield f"  warning: {printable(notice)}"


def _steps(tally: Tally) -> str:
    return (
        f"step {tally.first}"
        if tally.first == tally.last
        else f"steps {tally.first} to {tally.last}"
    )
