"""Write the findings, figures and tables as one HTML page that needs no network.

It works on a run in progress, and replaces an earlier page only once the new one is whole.
"""

import argparse

from tfsummaries._cli import flags
from tfsummaries._views.report import report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add(parser, *flags.OF_VIEWS)
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="an .html file")
    flags.add(parser, *flags.OF_FIGURES)


def run(args: argparse.Namespace) -> int:
    options = {"step": args.step, "steps": args.steps, "x": args.x, "reference": args.reference}
    report(args.logdir, args.output, **options, **flags.view_options(args))
    return 0
