"""Every private TensorFlow name that we rely on."""

import concurrent.futures
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.eager import context, lift_to_graph, record
from tensorflow.python.eager.polymorphic_function import polymorphic_function
from tensorflow.python.framework import auto_control_deps_utils, op_callbacks, op_def_registry
from tensorflow.python.ops import (
    control_flow_util,
    gen_resource_variable_ops,
    resource_variable_ops,
    summary_ops_v2,
)
from tensorflow.python.saved_model import save_context

T = TypeVar("T")

Function = polymorphic_function.Function
tape_is_recording = record.could_possibly_record
off_the_tape = record.stop_recording
variadic_reduce = xla.variadic_reduce
smart_cond = tf.__internal__.smart_cond.smart_cond
read_handle = gen_resource_variable_ops.read_variable_op
assign_handle = gen_resource_variable_ops.assign_variable_op

# The second is what a variable made inside a `tf.function` is, such as an optimizer's state.
_PLAIN_VARIABLES = (
    resource_variable_ops.ResourceVariable,
    polymorphic_function.UnliftedInitializerVariable,
)


def current_graph() -> tf.Graph | None:
    return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()


def eager_id(value: Any) -> int | None:
    """Of an eager tensor. Unlike `id`, it is never used again."""
    return value._id if isinstance(value, tf.__internal__.EagerTensor) else None


def read(variable: Any) -> tf.Tensor:
    """`variable.value()` in half the time, for the hundreds that a recorded step reads."""
    if type(variable) not in _PLAIN_VARIABLES:
        return variable.value()
    return read_handle(variable.handle, variable.dtype)


def add_op_callback(callback: Callable[..., Any]) -> None:
    """Have it called after each op of this thread."""
    op_callbacks.add_op_callback(callback)


def remove_op_callback(callback: Callable[..., Any]) -> None:
    if callback in context.context().op_callbacks:
        op_callbacks.remove_op_callback(callback)


def under_xla() -> bool:
    graph = current_graph()
    return graph is not None and control_flow_util.GraphOrParentsInXlaContext(graph)


def has_remote_devices() -> bool:
    """As with parameter servers. Each of several mirrored workers sees only its own."""
    return context.context().get_server_def() is not None


def has_default_writer() -> bool:
    return summary_ops_v2._summary_state.writer is not None


def is_exporting() -> bool:
    """Whether the graph being traced is bound for a saved model."""
    if save_context.in_save_context():
        return True
    # Keras traces its endpoints before TensorFlow's save begins.
    frame: Any = sys._getframe()
    while frame is not None and not frame.f_globals.get("__name__", "").startswith(
        "keras.src.export"
    ):
        frame = frame.f_back
    return frame is not None


def in_v1_control_flow() -> bool:
    graph = tf.compat.v1.get_default_graph()
    return graph.building_function or graph._get_control_flow_context() is not None


def in_scratch_graph() -> bool:
    """Whether Keras is only inferring shapes, in a graph that will never run."""
    graph = current_graph()
    while graph is not None and "scratch_graph" not in getattr(graph, "name", ""):
        graph = getattr(graph, "outer_graph", None)
    return graph is not None


def on_replica_thread() -> bool:
    return type(threading.current_thread()).__name__ == "_MirroredReplicaThread"


def local_replica() -> int | None:
    """This replica's number within its worker; None outside `strategy.run`."""
    if not tf.distribute.has_strategy() or tf.distribute.in_cross_replica_context():
        return None
    return getattr(threading.current_thread(), "replica_id", 0)


def unconverted(function: T) -> T:
    """Keep AutoGraph from rewriting `function`, without switching it off for what that calls."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def converted_like_caller(function: Callable[..., T]) -> Callable[..., T]:
    autograph = tf.__internal__.autograph
    return autograph.tf_convert(function, autograph.control_status_ctx(), convert_by_default=False)


def clone(function: Any, around: Callable[..., object]) -> Any:
    """A `tf.function` with the same options whose body is `around(body, args, kwargs)`."""

    def wrapper(*args: object, **kwargs: object) -> object:
        # AutoGraph swaps `__wrapped__` for the converted body, as it does in the original.
        return around(wrapper.__wrapped__, args, kwargs)  # type: ignore[attr-defined]

    tf.__internal__.decorator.make_decorator(function.python_function, wrapper)
    return function._clone(wrapper)


def trace(function: Any, args: Any, kwargs: Any) -> tuple[Any, bool]:
    """The concrete function for a call; and whether it must run, to initialise new variables."""
    try:
        return function.get_concrete_function(*args, **kwargs), False
    except lift_to_graph.UnliftableError:
        # An initial value depends on the data. Only the first trace assigns it.
        return function._concrete_variable_creation_fn, True


def is_compiled(function: Any) -> bool:
    return bool(function._jit_compile)


def in_vectorized_map(graph: tf.Graph) -> bool:
    """Its body is traced into the caller's graph, for one iteration that never runs."""
    return any(scope.startswith("loop_body") for scope in graph.get_name_scope().split("/"))


def written_resources(concrete: Any) -> dict[int, tf.Tensor]:
    """The handles, by id, of the variables and other resources that a function may change."""
    graph = concrete.graph
    read_only = auto_control_deps_utils.get_read_only_resource_input_indices_graph(graph)
    written = {id(x) for n, x in enumerate(graph.inputs) if n not in read_only}
    return {
        id(outside): outside
        for outside, inside in zip(graph.external_captures, graph.internal_captures, strict=True)
        if inside.dtype == tf.resource and id(inside) in written
    }


def variable_dtype(handle: tf.Tensor) -> tf.DType | None:
    """None for another kind of resource, such as an iterator or a lookup table."""
    # This op answers no, where any other that takes a variable would fail.
    if not gen_resource_variable_ops.var_is_initialized_op(handle):
        return None
    return tf.as_dtype(handle._handle_data.shape_and_type[0].dtype)


def trace_shared(
    function: Callable[..., object], *specs: object, inline: bool = True, compiled: bool = False
) -> Any:
    """A concrete function that any graph, device or replica may call.

    It is traced on a thread of its own, which has no device scope, strategy, tape or XLA context.
    """
    attributes = None if inline else {"_noinline": True}
    shared = tf.function(
        function, autograph=False, jit_compile=compiled or None, experimental_attributes=attributes
    )
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(shared.get_concrete_function, *specs).result()


def op_number(op: tf.Operation) -> int:
    """The ops of a graph are numbered in the order in which they were made."""
    return int(op._id)


def run_after(op: tf.Operation, others: list[tf.Operation]) -> None:
    op._add_control_inputs(others)


def call_time_value(read: Callable[[], tf.Tensor], spec: tf.TensorSpec) -> tf.Tensor:
    """A graph input that is read from Python on each call, with no change to the signature."""
    return tf.compat.v1.get_default_graph().capture_call_time_value(read, spec)


def has_seeded_random_ops(graph: tf.Graph) -> bool:
    """Whether the graph holds an op whose random stream would start again in a copy of it."""
    return any(node.attr["seed"].i or node.attr["seed2"].i for node in _random_nodes(graph))


def _random_nodes(graph: tf.Graph) -> Iterator[Any]:
    seeded: dict[str, bool] = {}

    def takes_seed(op_type: str) -> bool:
        if op_type not in seeded:
            definition = op_def_registry.get(op_type)
            seeded[op_type] = bool(definition) and any(a.name == "seed2" for a in definition.attr)
        return seeded[op_type]

    yield from (op.node_def for op in graph.get_operations() if takes_seed(op.type))
    for function in graph._functions.values():
        yield from (node for node in function.definition.node_def if takes_seed(node.op))
