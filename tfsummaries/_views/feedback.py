"""Warnings and progress: Python's warnings in a program, and lines and a bar in a command."""

import contextlib
import contextvars
import sys
import time
import warnings
from collections.abc import Callable, Iterator

from tfsummaries._core.text import printable

_WARNINGS_PER_RUN = 20
_PROGRESS_AFTER_SECONDS = 0.5

_in_command = contextvars.ContextVar("in_command", default=False)


@contextlib.contextmanager
def as_command() -> Iterator[None]:
    """Around a whole command, which then only has to call the public function."""
    before = _in_command.set(True)
    try:
        yield
    finally:
        _in_command.reset(before)


def warn(*messages: object) -> None:
    """A command prints the first few, and counts the rest."""
    if not _in_command.get():
        for message in messages:
            warnings.warn(str(message), stacklevel=4)
        return
    for message in messages[:_WARNINGS_PER_RUN]:
        print(f"warning: {printable(message)}", file=sys.stderr)
    if rest := messages[_WARNINGS_PER_RUN:]:
        warn(f"and {len(rest)} more; `tfsummaries list` shows them all")


@contextlib.contextmanager
def progress(label: str, total: int, *, quiet: bool = False) -> Iterator[Callable[[int], None]]:
    """Yield `advance(amount)`. A bar shows on standard error, on a terminal, once work is long."""
    started, done, bar = time.monotonic(), 0, None
    wanted = _in_command.get() and not quiet and sys.stderr.isatty()

    def advance(amount: int) -> None:
        nonlocal done, bar
        done += amount
        if bar is None and wanted and time.monotonic() - started > _PROGRESS_AFTER_SECONDS:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            bar.add_task(label, total=total)
            bar.start()
        if bar is not None:
            bar.update(bar.task_ids[0], completed=min(done, total))

    try:
        yield advance
    finally:
        if bar is not None:
            bar.stop()
