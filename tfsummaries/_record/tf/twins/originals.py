"""The user's own graphs. Each is traced first, just as it would be unwatched."""

import dataclasses
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tfsummaries._record.model.watched import WatchedModel
from tfsummaries._record.tf import private
from tfsummaries._record.tf.capture import patches, state
from tfsummaries._record.tf.capture.context import Context
from tfsummaries._record.tf.twins import likeness
from tfsummaries._record.tf.twins.replay import PythonState

# Ops with a state that can run again once the variables are put back.
_REPEATABLE = re.compile(
    r"Variable|^Resource|Random|^TruncatedNormal|^Multinomial|^Assert|^CheckNumerics|^Print|"
    r"^LookupTableFind|^(StatefulPartitionedCall|If|While|Case)$|^Collective|^Nccl"
)


@dataclasses.dataclass
class Past:
    """What is known of a graph."""

    traced_from: PythonState | None = None
    has_run: bool = True  # or may have: it was not traced before our eyes
    gated_twin: Any = None


def past_of(concrete: Any) -> Past:
    """Kept on the graph: a table of ours would keep the layers, and so the graph, alive."""
    concrete.graph.tfsummaries_past = getattr(concrete.graph, "tfsummaries_past", None) or Past()
    return concrete.graph.tfsummaries_past


def trace(context: Context, function: Any, args: Any, kwargs: Any) -> tuple[Any, bool]:
    """The concrete function for a call, and whether it must run to give new variables a value.

    A fault of the user's is raised here, with no trace of ours.
    """
    model, thread = context.model, threading.get_ident()

    def noting(real: Callable[..., Any]) -> Any:
        def note(*given: Any, **named: Any) -> Any:
            if threading.get_ident() != thread and not private.on_replica_thread():
                return real(*given, **named)
            past = Past(has_run=False)
            with context.guard("note the layers' seeds"), tf.init_scope():
                past.traced_from = PythonState(model.tree.layers.values(), function.python_function)
            concrete = real(*given, **named)
            concrete.graph.tfsummaries_past = past
            model.changed()  # tracing may have built layers
            return concrete

        return note

    try:
        with context.guard("follow the step's tracing"):
            patches.add(noting, *private.TRACING, noting)
        with state.activate(None):
            return private.trace(function, args, kwargs)
    finally:
        patches.remove(noting)


def state_before(model: WatchedModel, function: Any, concrete: Any) -> PythonState:
    """From which a new trace is likeliest to give this graph again."""
    known = past_of(concrete).traced_from
    return known or PythonState(model.tree.layers.values(), function.python_function)


def is_seeded(concrete: Any) -> bool:
    """Whether it has a random op that would start its noise again in a copy of the graph."""
    nodes = (node for node in _stateful_nodes(concrete.name) if "seed2" in node.attr)
    return any(node.attr["seed"].i or node.attr["seed2"].i for node in nodes)


def has_effects(concrete: Any) -> bool:
    """Whether it does what cannot be undone, such as taking a batch or calling Python."""
    return not all(_REPEATABLE.search(node.op) for node in _stateful_nodes(concrete.name))


def _stateful_nodes(name: str) -> Iterator[Any]:
    """Of a function and all that it calls. XLA ignores seeds, and compiles no op with an effect."""
    function = private.function_def(name)
    if not ("_XlaMustCompile" in function.attr and function.attr["_XlaMustCompile"].b):
        for node in function.node_def:
            yield from [node] * private.is_stateful(node.op)
            for body in likeness.bodies_of(node):
                yield from _stateful_nodes(body)
