"""Draw a figure as PNG, SVG or PDF, and print the names of the files.

A large model, or several runs, take several pages: one PDF, or OUT.png, OUT-2.png and so on.
"""

import argparse

from tfsummaries._cli import flags
from tfsummaries._core.output import local_target
from tfsummaries._core.schema import KINDS
from tfsummaries._core.text import printable
from tfsummaries._views.figures import catalogue
from tfsummaries._views.figures.save import file_format, save_pages
from tfsummaries._views.opening import open_views
from tfsummaries._views.plot import plan_pages


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add(parser, *flags.OF_VIEWS)
    parser.add_argument(
        "-o", "--output", metavar="OUT", required=True, help="a .png, .svg or .pdf file"
    )
    parser.add_argument(
        "--figure",
        choices=list(catalogue.RECIPES),
        metavar="FIGURE",
        help=f"{', '.join(catalogue.RECIPES)} (default: heatmap; metrics for a log of scalars)",
    )
    parser.add_argument("--kind", help=", ".join(KINDS))
    parser.add_argument("--statistic", help="a column of the stats table, such as l2_norm or std")
    flags.add(parser, *flags.OF_FIGURES)


def run(args: argparse.Namespace) -> int:
    file_format(target := local_target(args.output))
    options = flags.view_options(args)
    views = open_views(args.logdir, steps=args.steps, reference=args.reference, **options)
    pages = plan_pages(views, args.figure, args.kind, args.statistic, args.step, args.x)
    for path in save_pages(pages, target):
        print(printable(path))
    return 0
