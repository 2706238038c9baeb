"""Say where a run parts from a reference: the settings, then the first step and the block.

The exit status is 1 where they part. A setting that differs, and changes nothing, leaves it 0.
"""

import argparse

from tfsummaries._cli import flags
from tfsummaries._compare import parting
from tfsummaries._views.differences import compare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a log folder with one training run")
    parser.add_argument("reference", metavar="REFERENCE", help="the run to hold it against")
    parser.add_argument("--json", action="store_true", help="print the differences as a JSON list")
    flags.add(parser, "--tag-pattern")


def run(args: argparse.Namespace) -> int:
    found = compare(args.run, args.reference, tag_patterns=args.tag_pattern)
    print(found.as_json() if args.json else found)
    return 1 if parting(found) else 0
