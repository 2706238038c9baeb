"""After a failure of ours inside a step: undo what ran of it, and ask for less from then on."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tfsummaries._core.schema import ACTIVATION_KINDS, WEIGHT_KINDS
from tfsummaries._record.guard import Guard, summary_of
from tfsummaries._record.model import keras_private, tree
from tfsummaries._record.plan.selections import Due
from tfsummaries._record.tf import private
from tfsummaries._record.tf.kernels import device

OUT_OF_MEMORY = (tf.errors.ResourceExhaustedError, MemoryError)
_WORTH_A_TRANSFER = 2**16  # elements; an evaluation's metrics must not make each batch wait

# What is given up, in this order: forms or kinds, and their name in the warning.
_CUTS = (
    (("histogram",), "histograms"),
    (ACTIVATION_KINDS, "activations, their gradients, inputs and labels"),
    (WEIGHT_KINDS, "weights, gradients and updates"),
)


class Rollback:
    """Makes a traced function all or nothing.

    Its ops run in no fixed order, so when one fails, some variables have been written already.
    XLA is no better: it takes over the buffer of each variable that nobody else holds, and frees
    it when an allocation fails.
    """

    def __init__(self, concrete: Any) -> None:
        operations = concrete.graph.get_operations()
        self.takes_batches = any(op.type.startswith("IteratorGetNext") for op in operations)
        # `concrete.variables` lacks those that an op takes by handle, as legacy optimizers' do.
        handles = private.written_resources(concrete).values()
        self._variables = [(h, dtype) for h in handles if (dtype := private.variable_dtype(h))]

    def save(self, arguments: object, held: set[int], compiled: bool) -> Callable[[], None]:
        """Returns what undoes the call, but no earlier part of the watched step.

        `held` has the ids of the handles whose values stay on their device in any case.
        """
        given = [v for _, v in tree.leaves(arguments) if tree.is_variable(v)]
        copies = _copies(map(keras_private.backing_variable, given))
        variables = [*self._variables, *((v.handle, v.dtype) for v in copies)]
        values = []
        for handle, dtype in variables:
            value = private.read_handle(handle, dtype)
            values.append(value if compiled or id(handle) in held else _on_host(value))

        def restore() -> None:
            for handle, _ in reversed(variables):
                private.assign_handle(handle, values.pop())

        return restore


def _copies(variables: Any) -> Iterator[Any]:
    for variable in variables:
        mirrored = isinstance(variable, tf.distribute.DistributedValues)
        yield from variable.values if mirrored else [variable]


def _on_host(value: tf.Tensor) -> tf.Tensor:
    """An optimizer's state is large, and the accelerator's memory is what runs out."""
    if "CPU" in value.device or value.shape.num_elements() < _WORTH_A_TRANSFER:
        return value  # TensorFlow copies it once the variable is written
    with tf.device(device.HOST_CPU):
        return tf.identity(value)


def cut_back(dropped: frozenset[str], due: Due, guard: Guard, error: Exception) -> frozenset[str]:
    """`dropped` with the next of the forms and kinds that `due` has, if any is left."""
    for names, words in _CUTS:
        pairs = [(kind, "histogram") for kind in (*ACTIVATION_KINDS, *WEIGHT_KINDS)]
        if "histogram" not in names:
            pairs = [(kind, form) for kind in names for form in due.forms]
        if not dropped >= set(names) and any(due.may_hold(*pair) for pair in pairs):
            guard.warn(
                f"memory ran out ({summary_of(error)}), so from now on {words} are not recorded "
                f"in the phase {due.phase!r}. Training goes on. A smaller batch, or include=, "
                "makes room for them."
            )
            return dropped | set(names)
    return dropped
