"""What `probe` and `check` share: the flags for data, and the errors of loading."""

import argparse
import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Any

from tfsummaries._read import InputError
from tfsummaries._views.feedback import warn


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
