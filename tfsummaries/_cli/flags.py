"""The flags that several commands take, and what they ask for."""

import argparse
import re
from typing import Any

from tfsummaries._core import blocks
from tfsummaries._read import InputError, StepRange


def repeatable(metavar: str, text: str) -> dict[str, Any]:
    return {"metavar": metavar, "action": "append", "help": f"{text} (repeatable)"}


def _step_range(text: str) -> StepRange:
    match = re.fullmatch(r"(-?\d{1,19})?(:)?((?<=:)-?\d{1,19})?", text)
    if not match or not text:
        raise argparse.ArgumentTypeError(f"{text!r} is not FIRST:LAST, FIRST:, :LAST or a step")
    first, last = (None if n is None else int(n) for n in (match[1], match[3 if match[2] else 1]))
    if first is not None and last is not None and first > last:
        raise argparse.ArgumentTypeError(f"{text!r} ends before it begins")
    return StepRange(first, last)


_SHARED: dict[str, dict[str, Any]] = {
    "logdir": {"metavar": "LOGDIR", "nargs": "+", "help": "log folders or event files"},
    "--run": repeatable("REGEX", "only runs that match"),
    "--tag-pattern": repeatable(
        "KIND:STATISTIC:REGEX",
        "read another writer's tags as per-tensor statistics; the group in REGEX is the "
        "tensor's name, as in 'gradient:l2_norm:gnorm/(.+)'. 'loss:REGEX' names the loss, "
        "and 'learning_rate:REGEX' the learning rate",
    ),
    "--step": {"metavar": "N", "type": int, "help": "the step to show (default: last)"},
    "--block": repeatable("REGEX", "only blocks that match"),
    "--name": repeatable("REGEX", "only names that match"),
    "--regroup": repeatable(
        "DEPTH|BLOCK=REGEX", "form blocks by path depth, or from the names that match"
    ),
    "--steps": {
        "metavar": "FIRST:LAST",
        "type": _step_range,
        "default": StepRange(),
        "help": "only these steps, both ends included; either may be left out",
    },
    "--x": {"choices": ["step", "epoch"], "help": "the x axis of the metrics (default: step)"},
    "--reference": {"metavar": "LOGDIR", "help": "draw this run together with it, block by block"},
    "--strict": {"action": "store_true", "help": "exit with status 1 if a file is damaged"},
    "--json": {"action": "store_true", "help": "print the findings as a JSON list"},
}
OF_LOGS = ("logdir", "--run", "--tag-pattern")
OF_VIEWS = (*OF_LOGS, "--step", "--block", "--name", "--regroup")
OF_FIGURES = ("--steps", "--x", "--reference")


def add(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(name, **_SHARED[name])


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
