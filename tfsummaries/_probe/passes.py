"""One recorded forward and backward pass for each checkpoint, written as the steps of one run."""

import dataclasses
import itertools
import math
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsummaries._core.errors import InputError
from tfsummaries._core.tags import LOSS, TRAIN
from tfsummaries._core.urls import without_credentials
from tfsummaries._probe.checkpoints import batches_seen, load, load_weights, unchanged
from tfsummaries._probe.data import Batch
from tfsummaries._probe.loss import Objective
from tfsummaries._record.model import optimizers
from tfsummaries._record.plan.items import Entry
from tfsummaries._record.plan.options import Options
from tfsummaries._record.recorder import Recorder
from tfsummaries._record.tf.files import files_for
from tfsummaries._record.tf_backend import TensorFlowBackend
from tfsummaries._write.record import Record
from tfsummaries._write.writer import RunWriter

_SCALE_DIVISOR = 16  # after a float16 overflow


@dataclasses.dataclass(frozen=True)
class Probed:
    """What one checkpoint gave."""

    source: str  # its file, or the model's name
    step: int
    loss: float
    outputs: dict[str, Any]  # the first example's, by name; the name is empty for a lone output


class ProbeOptions(Options):
    def admits(self, entry: Entry) -> bool:
        return entry.kind != "update" and super().admits(entry)


class _IdleOptimizer:
    """Takes gradients as the model's optimizer would, at its loss scale, and applies none."""

    def __init__(self, real: Any) -> None:
        scale = optimizers.loss_scale(real)
        self.loss_scale_factor = None if scale is None else float(scale)
        self.epsilon = optimizers.epsilon(real)

    def scale_loss(self, loss: Any) -> Any:
        return loss * (self.loss_scale_factor or 1.0)

    def apply(self, gradients: Sequence[Any], variables: Sequence[Any]) -> None:
        """The monitor's hook sees the gradients here."""


class _Prober(Recorder):
    """Keeps its record, since nothing is written until every checkpoint has been read."""

    def __init__(self, model: Any, options: Options) -> None:
        backend = TensorFlowBackend(model, options)
        super().__init__(backend, lambda run, step, record: None, keras=False)
        self.model = backend.model
        self._record_kept = Record()

    def write(self, run: str, step: int, record: Record, wall_time: float | None = None) -> None:
        self._record_kept = record

    def measure(self, objective: Objective) -> tuple[Record, Any]:
        """The record and the outputs. A pass that the loss scale overflows is run again."""
        model: Any = self.model.root
        idle = _IdleOptimizer(getattr(model, "optimizer", None))
        self.model.optimizers = {"probe": idle}

        def both_ways() -> tuple[Any, float, list[Any]]:
            with tf.GradientTape() as tape:
                outputs, loss = objective()
                scaled = idle.scale_loss(loss)
            gradients = tape.gradient(scaled, model.trainable_variables)
            idle.apply(gradients, model.trainable_variables)
            return outputs, float(tf.reduce_mean(loss)), gradients

        while True:
            self._record_kept = Record()
            with unchanged(model):
                outputs, loss, gradients = self.train("probe", both_ways, ([objective.x], {}))
            scale = idle.loss_scale_factor or 1.0
            if scale <= 1 or not math.isfinite(loss) or all(map(_is_finite, gradients)):
                self._record_kept.scalars[LOSS] = loss
                return self._record_kept, outputs
            idle.loss_scale_factor = max(scale / _SCALE_DIVISOR, 1.0)


def _is_finite(gradient: Any) -> bool:
    values = gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient
    return values is None or bool(tf.reduce_all(tf.math.is_finite(values)))


def measure(
    checkpoints: Sequence[tuple[Any, str | None]],
    batch: Batch,
    options: Options,
    loss: Any,
    training: bool,
) -> Iterator[tuple[Probed, Record]]:
    """Each result's step is the number of batches that its optimizer has seen."""
    for source, group in itertools.groupby(checkpoints, lambda pair: pair[0]):
        model = load(source, needs_loss=loss is None)
        objective, prober = Objective(model, loss, batch, training), _Prober(model, options)
        for _, weights in group:
            with unchanged(model):
                if weights:
                    load_weights(model, weights)
                record, outputs = prober.measure(objective)
                step = batches_seen(model)
            name = weights or (source if isinstance(source, str) else model.name)
            yield Probed(name, step, record.scalars[LOSS], _first_example(outputs)), record


def _first_example(outputs: Any) -> dict[str, Any]:
    found = {}
    for path, output in keras.tree.flatten_with_path(outputs):
        if isinstance(output, tf.Tensor) and (output.dtype.is_floating or output.dtype.is_integer):
            first = output[0] if output.shape.rank else output
            found["/".join(map(str, path))] = np.asarray(first).astype(np.float64)
    return found


def numbered(found: Sequence[Probed], steps: Sequence[int] | None) -> list[Probed]:
    """At the given steps; else at the training's own where they differ; else at 0, 1, 2, ..."""
    if steps is None and len({one.step for one in found}) == len(found):
        return list(found)
    steps = range(len(found)) if steps is None else steps
    return [dataclasses.replace(one, step=n) for one, n in zip(found, steps, strict=True)]


def free_run(logdir: str) -> str:
    """Earlier steps after later ones read as a restart, which would hide what a run holds."""
    names = itertools.chain([TRAIN, "probe"], (f"probe{n}" for n in itertools.count(2)))
    return next(name for name in names if not _holds_events(os.path.join(logdir, name)))


def _holds_events(folder: str) -> bool:
    return any("tfevents" in name for name in files_for(folder).names(folder))


def write(folder: str, records: dict[int, Record]) -> None:
    files = files_for(folder)
    writer = RunWriter(folder, files)
    try:
        for step in sorted(records):
            writer.write(step, time.time(), records[step])
        writer.close()
        if files.is_behind():
            raise OSError("the upload has not finished")
    except (tf.errors.OpError, OSError) as error:
        problem = f"cannot write to {folder!r}: {getattr(error, 'message', error)}"
        raise OSError(without_credentials(problem, folder)) from None


def check_steps(steps: Sequence[int], count: int) -> None:
    if len(steps) != count or len(set(steps)) != count or max(steps) >= 2**63:
        raise InputError(
            f"steps must be {count} different step numbers, one for each checkpoint, not {steps}"
        )
