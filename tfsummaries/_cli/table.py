"""Print one step's statistics by block. A line with a bad value begins with "!"."""

import argparse
import sys

from rich.console import Console

from tfsummaries._cli import flags
from tfsummaries._core.schema import KINDS, PATHS, STATS
from tfsummaries._views.opening import check_names, open_views
from tfsummaries._views.tables import recorded_steps, step_table
from tfsummaries._views.view import choose_steps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add(parser, *flags.OF_VIEWS)
    parser.add_argument(
        "--kind",
        action="append",
        help=f"{', '.join(KINDS)} (repeatable; default: weight and gradient)",
    )
    parser.add_argument(
        "--paths", action="store_true", help="show residual merges: each path, and their sum"
    )


def run(args: argparse.Namespace) -> int:
    table, what = (PATHS, "residual paths") if args.paths else (STATS, "per-tensor statistics")
    kinds = list(dict.fromkeys(args.kind or ()))
    views = open_views(args.logdir, **flags.view_options(args))
    check_names(views, [table], kinds)
    chosen = choose_steps(views, lambda view: recorded_steps(view, table, kinds), args.step, what)
    for number, (view, step) in enumerate(chosen):
        text = step_table(view, step, table, kinds)
        if number:
            print()
        if sys.stdout.isatty():
            Console().print(text, soft_wrap=True)
        else:
            print(text.plain)
    return 0
