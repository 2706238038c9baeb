"""Batches as `fit` would make them. They come from a dummy model whose step keeps its batch."""

import contextlib
import math
import time
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfsummaries._core.errors import InputError
from tfsummaries._probe.data import Batch, is_stream
from tfsummaries._record.model import keras_private, versions
from tfsummaries._record.tf import private

_MOST_TRAINING, _MOST_VALIDATION, _FEWEST = 400, 16, 4  # batches
_MOST_BYTES = 2**29


class _EnoughError(Exception):
    """Ends the reading without the end of an epoch, at which a `PyDataset` may shuffle itself."""


def of_training(
    model: Any, x: Any, y: Any, until: float, most: int = _MOST_TRAINING, **options: Any
) -> list[Any]:
    """`options` are those of `fit`, such as `batch_size`."""
    batches, sizes = list[Any](), list[int]()

    class Keeper(versions.keras_of(model).Model):  # type: ignore[misc]
        def call(self, x: Any) -> Any:
            return x

        def train_step(self, batch: Any) -> dict[str, float]:
            batches.append(batch)
            flat = tf.nest.flatten(batch, expand_composites=True)
            sizes.append(sum(x.shape.num_elements() * x.dtype.size for x in flat if x is not None))
            is_costly = time.monotonic() > until or sum(sizes) > _MOST_BYTES
            if len(batches) == most or (is_costly and len(batches) >= _FEWEST):
                raise _EnoughError
            return {}

    keeper = Keeper(name="keeper")
    keeper.compile("sgd", run_eagerly=True)
    with contextlib.suppress(_EnoughError):
        keeper.fit(x, y, verbose=0, shuffle=not is_stream(x), **options)
    if not batches:
        raise InputError("the data has no batch")
    return batches


def first(data: Any) -> Batch:
    """The first batch of a dataset, a `PyDataset` or a generator."""
    (batch,) = of_training(None, data, None, math.inf, most=1)
    return Batch(*keras.utils.unpack_x_y_sample_weight(batch))


def of_validation(model: Any, given: Any, until: float, batch_size: int | None) -> list[Any]:
    """Arrays are shuffled here too, since the first few batches may be of one class."""
    if given is None:
        return []
    x, y, weights = (*(given if isinstance(given, (tuple, list)) else [given]), None, None)[:3]
    options = {"batch_size": batch_size, "sample_weight": weights}
    return of_training(model, x, y, until, _MOST_VALIDATION, **options)


def by_name(model: Any, batch: Batch) -> Batch:
    """A file's arrays, each for the input or output of its name. Other names go by position."""
    inputs, outputs = keras_private.ends(model)
    x = _arranged(batch.x, batch.names[0], inputs, "inputs")
    return Batch(x, _arranged(batch.y, batch.names[1], outputs, "outputs"), batch.weights)


def _arranged(side: Any, names: Sequence[str], wanted: Any, role: str) -> Any:
    ends = [name.rpartition("/")[2] for name in names]  # without their groups in an HDF5 file
    names = ends if len(set(ends)) == len(ends) else names
    given = dict(zip(names, side if names[1:] else [side], strict=False))
    if not (given and wanted):
        return side
    if len(names) == len(wanted) == 1:
        given = dict.fromkeys(wanted, side)
    if given.keys() == set(wanted):
        return (
            given if isinstance(wanted, dict) else [*map(given.get, wanted)] if names[1:] else side
        )
    is_swapped = any(
        name in wanted and name != own for name, own in zip(names, wanted, strict=False)
    )
    if isinstance(wanted, dict) or is_swapped:
        raise InputError(
            f"the model's {role} are named {list(wanted)}, and the data sets {list(names)}: "
            "give them the same names"
        )
    return side


def as_dataset(batches: list[Any], like: list[Any]) -> Any:
    """With the shapes that all of `like` have in common, so that one graph serves every trial."""
    specs = [[tf.type_spec_from_value(x) for x in tf.nest.flatten(batch)] for batch in like]
    common = [own[0].most_specific_common_supertype(own[1:]) for own in zip(*specs, strict=True)]

    def fetch(number: tf.Tensor) -> Any:
        parts = tf.py_function(lambda n: tf.nest.flatten(batches[int(n)]), [number], common)
        for part, spec in zip(parts, common, strict=True):
            if isinstance(spec, tf.TensorSpec):
                part.set_shape(spec.shape)
        return tf.nest.pack_sequence_as(like[0], parts)

    # Not `from_generator`, whose unfinished iterators make TensorFlow warn when Python exits.
    return tf.data.Dataset.range(len(batches)).map(private.unconverted(fetch))
