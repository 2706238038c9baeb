"""What is read from optimizers: their rate, their loss scale, and whether a step really counted."""

from collections.abc import Iterable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfsummaries import _schema
from tfsummaries._record import tree
from tfsummaries._record.keras import private


def is_optimizer(value: object) -> bool:
    return any(callable(getattr(value, name, None)) for name in ("apply", "apply_gradients"))


def find(model: object, given: object) -> dict[str, Any]:
    """By name: the given optimizers, then those that a Keras model holds as attributes."""
    named = isinstance(given, Mapping)
    found = [(key if named else "", o) for key, o in tree.leaves(given) if o is not None]
    for _, root in tree.leaves(model):
        if isinstance(root, keras.Model) and not (given and named):
            held = tree.leaves({k: v for k, v in vars(root).items() if not k.startswith("_")})
            found += [(key, o) for key, o in held if isinstance(o, keras.Optimizer)]
    inner = {id(getattr(optimizer, "inner_optimizer", None)) for _, optimizer in found}
    distinct = {id(o): (key, o) for key, o in found if id(o) not in inner}
    taken: set[str] = set()
    return {
        tree.unique(key or getattr(o, "name", type(o).__name__), taken): o
        for key, o in distinct.values()
    }


def scales_loss(optimizer: Any) -> bool:
    dynamic = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return dynamic or getattr(optimizer, "loss_scale_factor", None) is not None


def loss_scale(optimizer: Any) -> tf.Tensor | None:
    return tf.identity(optimizer.scale_loss(1.0)) if scales_loss(optimizer) else None


def _inner(optimizer: Any) -> Any:
    return getattr(optimizer, "inner_optimizer", optimizer)


def epsilon(optimizer: Any) -> float | None:
    value = getattr(_inner(optimizer), "epsilon", None)
    return float(value) if isinstance(value, (int, float)) else None


class Reading:
    """One optimizer before a step."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer
        self._accumulates = getattr(_inner(optimizer), "gradient_accumulation_steps", None)
        self._skips = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
        self._scalars = {}
        if (rate := getattr(optimizer, "learning_rate", None)) is not None:
            self._scalars[_schema.LEARNING_RATE] = float(tf.convert_to_tensor(rate))
        if (scale := loss_scale(optimizer)) is not None:
            self._scalars[_schema.LOSS_SCALE] = float(scale)
        if self._skips or self._accumulates:
            self._before = private.applied_batches(optimizer)

    def after_step(self) -> dict[str, float]:
        if self._skips or self._accumulates:
            after = private.applied_batches(self._optimizer) or 0
            skipped = after == self._before
            if self._skips:
                self._scalars[_schema.SKIPPED_STEP] = float(skipped)
            if self._accumulates:
                partial = not skipped and after % self._accumulates != 0
                self._scalars[_schema.ACCUMULATION_STEP] = float(partial)
        return self._scalars


def scalars(readings: Iterable[tuple[str, Reading]]) -> dict[str, float]:
    """With several optimizers, each tag gets the optimizer's name behind it."""
    readings = list(readings)
    return {
        tag if len(readings) == 1 else f"{tag}/{name}": value
        for name, reading in readings
        for tag, value in reading.after_step().items()
    }
