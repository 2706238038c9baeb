"""Flags and chores that the commands share."""

import argparse
import contextlib
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tfsummaries._core import blocks
from tfsummaries._core.text import printable
from tfsummaries._read import InputError, StepRange
from tfsummaries._views.opening import Feedback, feedback

_WARNINGS_PER_RUN = 20
_PROGRESS_AFTER_SECONDS = 0.5


def add_logdir_arguments(parser: argparse.ArgumentParser) -> None:
    """`LOGDIR...`, `--run` and `--tag-pattern`: what `choose_runs` takes."""
    parser.add_argument("logdir", metavar="LOGDIR", nargs="+", help="log folders or event files")
    parser.add_argument(
        "--run", metavar="REGEX", action="append", help="only runs that match (repeatable)"
    )
    add_tag_pattern_argument(parser)


def add_tag_pattern_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tag-pattern",
        metavar="KIND:STATISTIC:REGEX",
        action="append",
        help="read another writer's tags as per-tensor statistics; the group in REGEX is the "
        "tensor's name, as in 'gradient:l2_norm:gnorm/(.+)'. 'loss:REGEX' names the loss, "
        "and 'learning_rate:REGEX' the learning rate (repeatable)",
    )


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """`--data`, `--images` and `--labels`: what `data_of` reads."""
    parser.add_argument(
        "--data",
        metavar="FILE",
        required=True,
        help="an HDF5 or .npz file; or a .npy file of inputs, with --labels FILE.npy",
    )
    for name, side in (("images", "input"), ("labels", "output")):
        parser.add_argument(
            f"--{name}",
            metavar="NAME",
            action="append",
            help=f"the data set of the {name} (default: {name}; repeat it for each {side})",
        )


def data_of(args: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    names = {"images": args.images or "images", "labels": args.labels or "labels"}
    is_pair = args.data.endswith(".npy") and len(args.labels or ()) == 1
    return (args.data, *args.labels) if is_pair else args.data, names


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


def add_regroup_argument(parser: argparse.ArgumentParser) -> None:
    """`--regroup`: what `regrouping` reads."""
    parser.add_argument(
        "--regroup",
        metavar="DEPTH|BLOCK=REGEX",
        action="append",
        help="form blocks by path depth, or from the names that match (repeatable)",
    )


def add_steps_argument(parser: argparse.ArgumentParser) -> None:
    """`--steps FIRST:LAST`, which leaves a `StepRange` in `args.steps`."""
    parser.add_argument(
        "--steps",
        metavar="FIRST:LAST",
        type=_step_range,
        default=StepRange(),
        help="only these steps, both ends included; either may be left out",
    )


def add_view_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags with which `table`, `plot` and `report` choose what to show."""
    add_logdir_arguments(parser)
    parser.add_argument("--step", metavar="N", type=int, help="the step to show (default: last)")
    parser.add_argument(
        "--block", metavar="REGEX", action="append", help="only blocks that match (repeatable)"
    )
    parser.add_argument(
        "--name", metavar="REGEX", action="append", help="only names that match (repeatable)"
    )
    add_regroup_argument(parser)


def add_figure_arguments(parser: argparse.ArgumentParser) -> None:
    """What `plot` and `report` take beyond `add_view_arguments`."""
    add_steps_argument(parser)
    parser.add_argument(
        "--x", choices=["step", "epoch"], help="the x axis of the metrics (default: step)"
    )
    parser.add_argument(
        "--reference", metavar="LOGDIR", help="draw this run together with it, block by block"
    )


def view_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `open_views` that `table`, `plot` and `report` all have flags for."""
    names = {"run": args.run, "block": args.block, "name": args.name}
    return {**names, "tag_patterns": args.tag_pattern, "regroup": regrouping(args)}


def regrouping(args: argparse.Namespace) -> blocks.BlocksOption:
    """What `--regroup` asks for, as a valid `regroup=` of the functions."""
    if not args.regroup:
        return None
    try:
        if len(args.regroup) == 1 and re.fullmatch(r"-?\d+", args.regroup[0]):
            blocks.block_rule(depth := int(args.regroup[0]))
            return depth
        pairs = [text.split("=", 1) for text in args.regroup]
        if not all(len(pair) == 2 and pair[0] for pair in pairs):
            raise ValueError("give one path depth, or BLOCK=REGEX for each block")
        rule = blocks.pattern_rule(pairs)  # not a dict, as a block may have several patterns
        return lambda name: rule(name, "")
    except ValueError as error:
        raise InputError(f"--regroup: {error}") from None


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


def _step_range(text: str) -> StepRange:
    match = re.fullmatch(r"(-?\d{1,19})?(:)?((?<=:)-?\d{1,19})?", text)
    if not match or not text:
        raise argparse.ArgumentTypeError(f"{text!r} is not FIRST:LAST, FIRST:, :LAST or a step")
    first, last = (None if n is None else int(n) for n in (match[1], match[3 if match[2] else 1]))
    if first is not None and last is not None and first > last:
        raise argparse.ArgumentTypeError(f"{text!r} ends before it begins")
    return StepRange(first, last)
