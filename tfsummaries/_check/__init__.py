"""`tfsummaries.check`: a short monitored training and some trials, after which all is as before."""

import contextlib
import itertools
import math
import numbers
import os
import sys
import tempfile
import time
from typing import Any

import tensorflow as tf

from tfsummaries._check import trials
from tfsummaries._check.bench import Bench
from tfsummaries._check.loan import on_loan, other_seeds
from tfsummaries._core import tags
from tfsummaries._diagnose import diagnose_run
from tfsummaries._probe import batches
from tfsummaries._read import find_runs
from tfsummaries._record.callback import BaseCallback
from tfsummaries._record.model import versions
from tfsummaries._record.plan.options import Options
from tfsummaries._record.tf.files import files_for
from tfsummaries._views.findings import Findings, findings_of
from tfsummaries._write.record import Record

_DATA_SHARE, _RUN_SHARE = 0.2, 0.45  # of the time, by which each has to end
_RUN_STEPS = 400


def check(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    validation_data: Any = None,
    batch_size: int | None = None,
    logdir: str | os.PathLike[str] | None = None,
    seconds: float = 60,
    sample_weight: Any = None,
    class_weight: Any = None,
) -> Findings:
    """Look for mistakes in a model and its data, and try what would help. Nothing of it changes.

    It trains briefly under a monitor. Then it tries other learning rates, one batch alone, inputs
    that do not belong to their labels, and the fixes that the findings suggest.

    Args:
        model: A compiled Keras model, new or trained.
        x, y, validation_data, batch_size, sample_weight, class_weight: As for `fit`. The first few
            hundred batches are read, so a generator moves on by those.
        logdir: Gets the results as the experiment `check`, for `doctor`, the report and the tab.
        seconds: About how long it may take. The result says what there was no time for.

    Returns:
        The findings, as `diagnose` gives them. They print with a list of what was checked.
    """
    if not versions.is_keras_model(model):
        raise TypeError(f"check needs a Keras model, not {type(model).__name__}")
    if not (getattr(model, "compiled", None) or getattr(model, "_is_compiled", None)):
        raise ValueError("check needs a compiled model: call model.compile(...) first")
    if (
        isinstance(seconds, bool)
        or not isinstance(seconds, numbers.Real)
        or not 0 < seconds < math.inf
    ):
        raise ValueError(f"seconds must be a positive number, not {seconds!r}")
    began = time.monotonic()
    with contextlib.ExitStack() as stack:
        root = Options(logdir or stack.enter_context(tempfile.TemporaryDirectory())).logdir
        folder = _free_folder(root)
        monitor = BaseCallback(Options(folder))
        stack.callback(_say, "")
        _say("reading the data")
        weights = {"sample_weight": sample_weight, "class_weight": class_weight}
        until = began + _DATA_SHARE * seconds
        with other_seeds():
            training = batches.of_training(model, x, y, until, batch_size=batch_size, **weights)
            held_out = batches.of_validation(model, validation_data, until, batch_size)
        bench = Bench(model, training, stack.enter_context(on_loan(model, training[0])))
        _say("training briefly")
        try:
            bench.watch(monitor, held_out, _RUN_STEPS, began + _RUN_SHARE * seconds)
        except tf.errors.InvalidArgumentError as error:  # its cause follows a long traceback
            cause = [line for line in error.message.splitlines() if line[:1].strip()][-1]
            raise ValueError(f"the model cannot train on this data: {cause[:300]}") from error
        run = os.path.basename(folder) + "/" + tags.TRAIN
        runs = _runs(folder)
        suspects = diagnose_run(runs[run], runs=runs).findings
        results = trials.run(bench, suspects, began + seconds, _say)
        recorder = monitor._recorder
        scalars = {tags.TRIAL + name: value for name, value in results.items()}
        recorder.runs.write(tags.TRAIN, max(recorder.step - 1, 0), Record(scalars=scalars))
        recorder.runs.close()
        return findings_of(_runs(folder))


def _free_folder(root: str) -> str:
    names = itertools.chain(["check"], (f"check{n}" for n in itertools.count(2)))
    paths = (os.path.join(root, name) for name in names)
    return next(filter(files_for(root).claim, paths))


def _runs(folder: str) -> dict[str, Any]:
    """Under the names that they have in the log folder."""
    runs = find_runs(os.path.dirname(folder))
    return {n: run for n, run in runs.items() if n.startswith(f"{os.path.basename(folder)}/")}


def _say(doing: str) -> None:
    """One line of progress, which the next overwrites."""
    print(
        f"\r{f'tfs.check: {doing}' if doing else '':<70}",
        end="" if doing else "\r",
        file=sys.stderr,
        flush=True,
    )
