"""Record one forward and backward pass of a saved model: all statistics but updates.

Several checkpoints become the steps of one run. No file of theirs changes.
"""

import argparse

from tfsummaries._cli import flags, models
from tfsummaries._probe import probe
from tfsummaries._read import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        nargs="+",
        help=".keras files; or one, followed by .weights.h5 files to load into it",
    )
    models.add_data_arguments(parser)
    add("--logdir", required=True, help="the log folder to write")
    add(
        "--batch-size",
        metavar="N",
        type=int,
        default=32,
        help="take the first N examples, or all if there are fewer (default: 32)",
    )
    add("--training", action="store_true", help="run dropout and normalisation as in training")
    add("--loss", metavar="NAME", help="a Keras loss, in place of the compiled one")
    add("--from-logits", action="store_true", help="the cross-entropy of --loss gets logits")
    add(
        "--steps",
        metavar="N,N,...",
        type=_steps,
        help="a step for each checkpoint (default: the optimizer's count, or 0,1,2,...)",
    )
    add("--run", metavar="NAME", help="the folder under LOGDIR (default: train, if it is free)")
    add("--top-k", metavar="K", type=int, default=5, help="outputs to print (default: 5)")
    add("--include", **flags.repeatable("REGEX", "only names that match"))
    add("--exclude", **flags.repeatable("REGEX", "no names that match"))
    add("--traces", metavar="N", type=int, default=0, help="follow N entries of each variable")


def run(args: argparse.Namespace) -> int:
    if args.from_logits and args.loss is None:
        raise InputError("--from-logits needs --loss")
    passed = ("batch_size", "training", "steps", "run", "top_k", "include", "exclude", "traces")
    data, names = models.data_of(args)
    with models.loading_models():
        options = {name: getattr(args, name) for name in passed}
        probe(args.model, data, args.logdir, loss=_loss(args), **names, **options)
    return 0


def _loss(args: argparse.Namespace) -> object:
    if not args.from_logits:
        return args.loss
    from tfsummaries._probe.loss import named_loss

    return named_loss(args.loss, from_logits=True)


def _steps(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 0,100,200") from None
