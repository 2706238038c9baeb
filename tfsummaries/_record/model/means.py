"""Keras' running means. What their totals and counts gain is the value of the last batches."""

import collections
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfsummaries._core.arrays import Array
from tfsummaries._record.model import tree, versions

# A float32 total resolves a part that is this much smaller to about a hundredth.
FINEST_SHARE = 2.0**-17
_HAND_ON = ("ReadVariableOp", "Identity", "Cast")
_ONLY_LOGGING = (
    {"AddV2": 2, "AssignVariableOp": 2, "DivNoNan": 1},
    {"AssignAddVariableOp": 2, "DivNoNan": 1},  # tf-keras
    {"StatefulPartitionedCall": 1},  # whose graph is judged by itself
)


def of(model: Any, others: Iterable[Any] = ()) -> list[Any]:
    """The running means, whose result is total / count, among the model's metrics and `others`."""
    outer = (*getattr(model, "metrics", ()), *others)
    found = {id(m): m for own in outer for m in (own, *getattr(own, "metrics", ()))}
    return [m for m in found.values() if type(m).result is versions.keras_of(m).metrics.Mean.result]


def sums(mean: Any) -> Array:
    """Its total and its count, over this worker's replicas."""
    copies = (tree.copies(variable) for variable in (mean.total, mean.count))
    return np.array([sum(float(x.numpy()) for x in own[1:] or own) for own in copies])


def users_in(graph: Any, mean: Any) -> set[Any]:
    """The ops of a graph that write a mean, or whose results depend on it."""
    handles = {id(tree.local_copy(variable).handle) for variable in (mean.total, mean.count)}
    users, tensors = set[Any](), [inner for outer, inner in graph.captures if id(outer) in handles]
    while tensors:
        new = set(tensors.pop().consumers()) - users
        users |= new
        tensors += [x for op in new for x in op.outputs]
    return users


def only_logged_as(users: set[Any], logs: object) -> set[str]:
    """The logs that a mean's `users` give. Empty if they do more than update it once and divide."""
    types = collections.Counter(op.type for op in users if op.type not in _HAND_ON)
    if not any(types <= collections.Counter(harmless) for harmless in _ONLY_LOGGING):
        return set()
    outputs = {id(x) for op in users for x in op.outputs}
    return {name for name, x in tree.leaves(logs) if id(x) in outputs}


def behind(logs: Mapping[str, float], candidates: Iterable[Any]) -> dict[str, Any]:
    """For each name in a step's logs that is a running mean, that mean."""
    used = [(mean, own[0] / own[1]) for mean in candidates if (own := sums(mean))[1] > 0]
    # Of two with one name the first counts: the other may be left from an earlier `compile`.
    found = {mean.name: mean for mean, _ in reversed(used) if mean.name in logs}
    for mean, result in (pair for pair in used if pair[0].name not in logs):  # logged as another
        equal = (n for n, x in logs.items() if np.isclose(result, x, 1e-6, 0, equal_nan=True))
        if name := next((name for name in equal if name not in found), ""):
            found[name] = mean
    return found


def gained(before: Array, after: Array) -> float | None:
    """The mean of the batches between two `sums`. None if the total is too large to show them."""
    with np.errstate(invalid="ignore"):
        total, count = after - before
    is_drowned = not math.isfinite(before[0]) or abs(total) < FINEST_SHARE * abs(after[0])
    return None if is_drowned or count <= 0 else float(total / count)
