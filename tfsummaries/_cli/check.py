"""Look for mistakes in a saved model and its data, and try what would help.

It trains briefly, and changes no file. The exit status is 1 when there is an error or a warning.
"""

import argparse

from tfsummaries._cli import flags, models
from tfsummaries._diagnose import problems
from tfsummaries._probe.data import read_batch
from tfsummaries._record.plan.schedules import whole_number
from tfsummaries._views.findings import findings_json

_BATCHES = 400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a compiled model in a .keras file")
    add("weights", metavar="WEIGHTS", nargs="?", help="a .weights.h5 file to load into it")
    models.add_data_arguments(parser)
    add("--batch-size", metavar="N", type=int, default=32, help="as in training (default: 32)")
    add("--seconds", metavar="S", type=float, default=60, help="about how long (default: 60)")
    add("--logdir", help="a log folder for the results, to see in the tab or the report")
    flags.add(parser, "--json")


def run(args: argparse.Namespace) -> int:
    data, names = models.data_of(args)
    with models.loading_models():
        size = whole_number(args.batch_size, "--batch-size", 1)
        examples = read_batch(data, **names, size=_BATCHES * size, spread=True)

        # Only now, so that bad data is refused before TensorFlow has loaded.
        from tfsummaries._check import check
        from tfsummaries._probe import batches, checkpoints
        from tfsummaries._probe.loss import Objective

        given = [args.model, args.weights] if args.weights else [args.model]
        source, weights = checkpoints.checkpoints_of(given)[-1]
        model = checkpoints.load(source, needs_loss=True)
        if weights:
            checkpoints.load_weights(model, weights)
        if model.compiled:  # one pass first, whose errors show the shapes
            Objective(model, None, read_batch(data, **names, size=size), False)()
        own = batches.by_name(model, examples)
        options = {"batch_size": size, "logdir": args.logdir, "seconds": args.seconds}
        findings = check(model, own.x, own.y, **options)
    print(findings_json(findings) if args.json else findings)
    return 1 if problems(findings) else 0
