"""After a failure of ours inside a step: undo what ran of it, and ask for less from then on."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tfsummaries._core.schema import ACTIVATION_KINDS, WEIGHT_KINDS
from tfsummaries._record.guard import Guard
from tfsummaries._record.model import keras_private, tree
from tfsummaries._record.plan.selections import Due
from tfsummaries._record.tf import private

OUT_OF_MEMORY = (tf.errors.ResourceExhaustedError, MemoryError)
# A larger copy would cause the shortage that it insures against. room.py prevents that instead.
MOST_BYTES = 2**24

# What is given up, in this order, and its name in the warning.
_CUTS = (
    (ACTIVATION_KINDS, "activations, their gradients, inputs and labels"),
    (WEIGHT_KINDS, "weights, gradients and updates"),
)


class Rollback:
    """Makes a traced function all or nothing, where the variables that it writes are small.

    Its ops run in no fixed order, so when one fails, some variables have been written already.
    """

    def __init__(self, concrete: Any) -> None:
        # `concrete.variables` lacks those that an op takes by handle, as legacy optimizers' do.
        handles = private.written_resources(concrete).values()
        self._variables = [(h, dtype) for h in handles if (dtype := private.variable_dtype(h))]

    def save(self, arguments: object) -> Callable[[], None] | None:
        """Returns what undoes the call, but no earlier part of the watched step.

        TensorFlow copies a variable only when it is written while we hold its value.
        """
        given = [v for _, v in tree.leaves(arguments) if tree.is_variable(v)]
        copies = _copies(map(keras_private.backing_variable, given))
        values, size = [], 0
        for handle, dtype in [*self._variables, *((v.handle, v.dtype) for v in copies)]:
            values.append(
                (handle, value := tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype))
            )
            if (size := size + value.shape.num_elements() * dtype.size) > MOST_BYTES:
                return None

        def restore() -> None:
            for handle, value in values:
                tf.raw_ops.AssignVariableOp(resource=handle, value=value)

        return restore


def _copies(variables: Any) -> Iterator[Any]:
    for variable in variables:
        mirrored = isinstance(variable, tf.distribute.DistributedValues)
        yield from variable.values if mirrored else [variable]


def cut_back(dropped: frozenset[str], due: Due, guard: Guard, reason: str) -> frozenset[str]:
    """`dropped` with the next of the kinds that `due` has, if any is left."""
    for kinds, words in _CUTS:
        is_due = any(due.may_hold(kind, form) for kind in kinds for form in due.forms)
        if is_due and not dropped >= set(kinds):
            guard.warn(
                f"{reason}, so from now on {words} are not recorded in the phase {due.phase!r}. "
                "Training goes on. A smaller batch, or include=, makes room for them."
            )
            return dropped | set(kinds)
    return dropped
