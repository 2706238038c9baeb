"""Say what is wrong with a training, where, and since when.

The exit status is 1 when there is an error or a warning.
"""

import argparse

from tfsummaries._cli import flags
from tfsummaries._diagnose import problems
from tfsummaries._diagnose.thresholds import with_overrides
from tfsummaries._views.findings import diagnose, findings_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add(parser, *flags.OF_LOGS, "--json")
    threshold = flags.repeatable("NAME=VALUE", "replace a threshold, as in dead_share=0.6")
    parser.add_argument("--threshold", type=_threshold, default=[], **threshold)


def run(args: argparse.Namespace) -> int:
    thresholds = dict(args.threshold)
    findings = diagnose(
        args.logdir, thresholds=thresholds, run=args.run, tag_patterns=args.tag_pattern
    )
    print(findings_json(findings) if args.json else findings)
    return 1 if problems(findings) else 0


def _threshold(text: str) -> tuple[str, float]:
    name, _, number = text.partition("=")
    try:
        value = float(number)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=NUMBER") from None
    try:
        with_overrides({name: value})
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return name, value
