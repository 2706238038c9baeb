"""Warnings and progress, as the commands show them."""

import argparse
import contextlib
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator

from tfsummaries._core.text import printable
from tfsummaries._read import InputError
from tfsummaries._views.opening import Feedback, feedback

_WARNINGS_PER_RUN = 20
_PROGRESS_AFTER_SECONDS = 0.5


@contextlib.contextmanager
def loading_models() -> Iterator[None]:
    """Warnings become lines, and what is wrong with a model or its data an `InputError`."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # errors arrive as exceptions
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: warn(message)
            yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError) as error:
        raise InputError(str(error)) from None


def warn(message: object) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def warn_all(messages: Iterable[object]) -> None:
    """Warn of the first few, and count the rest."""
    listed = list(messages)
    for message in listed[:_WARNINGS_PER_RUN]:
        warn(message)
    if len(listed) > _WARNINGS_PER_RUN:
        warn(f"and {len(listed) - _WARNINGS_PER_RUN} more; `tfsummaries list` shows them all")


@contextlib.contextmanager
def progress(label: str, total: int, *, quiet: bool = False) -> Iterator[Callable[[int], None]]:
    """Yield `advance(amount)`. A bar shows on standard error, on a terminal, once work is long."""
    started, done, bar = time.monotonic(), 0, None
    wanted = not quiet and sys.stderr.isatty()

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


def run_command(run: Callable[[argparse.Namespace], int], args: argparse.Namespace) -> int:
    """With the warnings and the progress of the functions that it calls on standard error."""
    before = feedback.set(Feedback(warn_all, progress))
    try:
        return run(args)
    finally:
        feedback.reset(before)
