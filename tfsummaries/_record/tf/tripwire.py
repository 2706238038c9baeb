"""A look at the weights after every step, so that the first NaN is dated on any schedule."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsummaries._core import tags, task
from tfsummaries._core.schema import Row
from tfsummaries._record.model import optimizers, tree
from tfsummaries._record.model.tree import Parameter
from tfsummaries._record.tf import private
from tfsummaries._record.tf.capture.context import Context

_WHOLE = 2**14  # elements of a weight that is read whole
_DENSE = (tf.Tensor, np.ndarray)
_ARRAYS = (*_DENSE, tf.SparseTensor, tf.RaggedTensor)


class Tripwire:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._weights: list[Parameter] = []
        self._total: Any = None
        self._was_finite = True

    def follow(self) -> None:
        """After a watched step, which may have built or unfrozen weights."""
        found = self._context.model.tree.parameters.values()
        weights = [p for p in found if p.is_weight and p.trainable and p.variable.dtype.is_floating]
        # Reading a large table that is updated row by row would copy it.
        tables = self._context.sparse | {p.name for p in weights if "Embedding" in p.layer_type}
        weights = [p for p in weights if _is_small(p.variable) or p.name not in tables]
        weights += self._accumulators(weights)
        if [id(p.variable) for p in weights] != [id(p.variable) for p in self._weights]:
            self._weights, self._total = weights, None

    def marks(self, loss: float, batch: object, rows: Sequence[Row]) -> dict[str, float] | None:
        """Scalars that say what is not finite, if the weights and the loss were until now.

        `rows` are the inputs and labels as they were last recorded.
        """
        is_finite = math.isfinite(loss) and self._weights_are_finite()
        was_finite, self._was_finite = self._was_finite, is_finite
        if is_finite or not was_finite:
            return None
        broken = [p.name for p in self._weights if _count(tree.local_copy(p.variable))]
        marks = {tags.NON_FINITE_WEIGHT + name: float(len(broken)) for name in broken[-1:]}
        marks[tags.NON_FINITE_LOSS] = loss
        if not self._context.cluster.has_workers:  # each sees only its own share
            given = [row for row in rows if not row.name.startswith((task.OUTPUT, task.BATCH))]
            marks |= _of_batch(batch, given)
        return marks

    def _accumulators(self, weights: list[Parameter]) -> list[Parameter]:
        """Where gradients are accumulated, a NaN waits there for the next update."""
        known = {tree.key_of(p.source): p for p in weights}
        return [
            dataclasses.replace(known[key], source=slot, name=f"{known[key].name}/{name}")
            for optimizer in self._context.model.optimizers_in_use.values()
            for key, name, slot in optimizers.slots(optimizer, [])
            if key in known and name == "gradient_accumulator"
        ]

    def _weights_are_finite(self) -> bool:
        if not self._weights or self._context.cluster.on_tpu:
            return True
        if self._total is None:
            variables = [tree.local_copy(p.variable) for p in self._weights]
            self._total = private.trace_shared(lambda: tf.add_n([*map(_sum, variables)]))
        return math.isfinite(private.call_quickly(self._total))


def _is_small(variable: Any) -> bool:
    return bool(variable.shape.rank < 2 or variable.shape.num_elements() <= _WHOLE)


def _sum(variable: Any) -> tf.Tensor:
    """One column of a large kernel will do: a NaN in its input spoils a whole row, and one in the
    gradient at its output spoils the bias.
    """
    x = private.read(variable)
    return tf.reduce_sum(tf.cast(x if _is_small(variable) else x[..., 0], tf.float32))


def _count(x: Any) -> int:
    return int(np.size(x) - np.count_nonzero(np.isfinite(np.asarray(x, np.float64))))


def _of_batch(batch: object, rows: list[Row]) -> dict[str, float]:
    """Count each argument's non-finite values. A row whose size matches it alone names it."""
    if isinstance(batch, tf.experimental.Optional):  # from `fit`, which knows what is what
        parts = keras.utils.unpack_x_y_sample_weight(batch.get_value())
        batch, rows = dict(zip((task.INPUT, task.LABEL, "sample_weight"), parts, strict=True)), []
    arrays, is_whole = {}, True
    for name, leaf in tree.leaves(batch):
        own = leaf.values if isinstance(leaf, tf.distribute.DistributedValues) else [leaf]
        is_whole &= not isinstance(leaf, (Iterator, tf.data.Dataset))
        if isinstance(own[0], _ARRAYS) and tree.is_real(tf.as_dtype(own[0].dtype)):
            size = math.prod(own[0].shape[1:]) if isinstance(own[0], _DENSE) else -1
            parts = tf.nest.flatten(own, expand_composites=True)
            arrays[name] = size, float(sum(map(_count, parts)))
    sizes = [size for size, _ in arrays.values()]
    marks = {}
    for name, (size, count) in arrays.items():
        fits = [r.name for r in rows if r.shape and math.prod(n or 0 for n in r.shape[1:]) == size]
        name = fits[0] if len(fits) == sizes.count(size) == 1 else name
        if count or is_whole:  # zeros would clear the data, of which an iterator's is not seen
            marks[tags.NON_FINITE_DATA + name] = count
    return marks
