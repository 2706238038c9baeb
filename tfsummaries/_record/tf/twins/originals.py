"""The user's own graphs. Each is traced first, just as it would be unwatched."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfsummaries._record.model import tree
from tfsummaries._record.model.watched import WatchedModel
from tfsummaries._record.tf import private
from tfsummaries._record.tf.capture import patches, state
from tfsummaries._record.tf.capture.context import Context
from tfsummaries._record.tf.twins.replay import PythonState


@dataclasses.dataclass
class Past:
    """What is known of a graph."""

    traced_from: PythonState | None = None
    has_run: bool = True  # assumed for a graph whose tracing we did not see
    draws: Any = None
    is_replaced: bool = False  # for good, by the copy that keeps its draws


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
                past.traced_from = _state(model, function)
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
    """The Python state from which a new trace is likeliest to give this graph again."""
    return past_of(concrete).traced_from or _state(model, function)


def _state(model: WatchedModel, function: Any) -> PythonState:
    """Keras' step function does not name the user's loss or `train_step`, so these are added."""
    parts = (getattr(model.root, n, None) for n in ("call", "loss", "train_step", "test_step"))
    roots = [model.root] if tree.is_model(model.root) else []
    return PythonState([*roots, *model.tree.layers.values()], [function, *parts])
