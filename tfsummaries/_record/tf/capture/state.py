"""The state of one watched call: which graphs are being traced for it, and what they yielded."""

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfsummaries._core.schema import Row
from tfsummaries._core.task import INPUT
from tfsummaries._record.host.slots import Payload, Spec
from tfsummaries._record.model import means, tree
from tfsummaries._record.plan import items
from tfsummaries._record.plan.items import Entry, Item
from tfsummaries._record.plan.selections import Due, membership
from tfsummaries._record.tf import private
from tfsummaries._record.tf.capture.collector import Collector
from tfsummaries._record.tf.capture.context import Context
from tfsummaries._record.tf.capture.parameters import Snapshots
from tfsummaries._record.tf.kernels import dispatch, packing

_BATCHES = (tf.Tensor, tf.RaggedTensor, tf.SparseTensor, np.ndarray)

# By thread: the capture, or None during a watched call that is not due.
_active: dict[int, "Capture | None"] = {}


@dataclasses.dataclass(frozen=True)
class Variant:
    """One way to instrument a function."""

    due: Due
    evaluating: bool
    dropped: frozenset[str] = frozenset()  # kinds, for want of memory


@dataclasses.dataclass(frozen=True)
class Piece:
    replica: int | None  # None for numbers that are the same on all replicas
    spec: Spec
    payload: Payload
    sizes: tuple[tuple[str, int], ...] = ()  # the kind and the likely bytes of each tensor


class Frame:
    """One graph being traced, or the eager part of a call."""

    def __init__(
        self, context: Context, variant: Variant, arguments: object, sizes: tuple[int, ...] = ()
    ) -> None:
        self._context, self._variant, self._arguments = context, variant, arguments
        self._sizes = sizes
        self._collectors: dict[int | None, Collector] = {}
        self.fetched: object = None  # the batch, where it takes that from an iterator
        self.pieces: list[Piece] = []  # from the functions that it called
        self.results: dict[int, tuple[Any, Any]] = {}  # id of a metric's result -> it, the metric

    def collector(self, replica: int | None) -> Collector:
        if replica not in self._collectors:
            due, dropped = self._variant.due, self._variant.dropped
            self._collectors[replica] = Collector(self._context, due, replica, dropped)
        return self._collectors[replica]

    def stop_listening(self) -> None:
        for collector in self._collectors.values():
            collector.flow.close()

    def close(self, result: object) -> None:
        """Measure what was offered. A graph still reduces each tensor once it exists."""
        variant = self._variant
        self._note_means(result)
        setting = packing.Setting(_level, variant.evaluating, sizes=self._sizes)
        for replica, collector in self._collectors.items():
            placed = tf.device(collector.device) if collector.device else contextlib.nullcontext()
            with private.off_the_tape(), placed:
                with self._context.guard("describe the task"), tf.name_scope(dispatch.NAME_SCOPE):
                    self._add_task(collector, replica, result)
                self._add_metrics(collector, result)
                if wanted := collector.wanted(_batch(self._arguments, replica), variant.evaluating):
                    sizes = packing.likely_bytes((item for item, _ in wanted), setting)
                    self.pieces.append(Piece(replica, *packing.pack(wanted, setting), sizes))

    def _add_task(self, collector: Collector, replica: int | None, result: object) -> None:
        notes, batch = collector.task, {}
        if self._variant.evaluating and not tf.executing_eagerly():
            returned = (x for _, x in tree.leaves(result))
            notes.losses.find_slopes(collector.flow, [*collector.scalars(), *returned])
        if collector.saw_inputs and self._variant.due.may_hold("activation", "scalar"):
            batch = notes.further(_as_batch(self._arguments, self.fetched, replica), collector.flow)
            if self._variant.evaluating:
                notes.losses.totals = collector.scalars()[:1]
            batch.pop(notes.losses.find_arithmetic(collector.flow, notes.first_output, batch), None)
        for item in notes.items(collector.is_due, batch, self._context.options.examples):
            collector.add(item)
        if collector.is_due(items.activation_entry(items.SAMPLE, "")):
            for item in notes.relations(collector.flow, self._variant.evaluating):
                collector.add(item)
            if notes.first_call and not self._variant.evaluating:
                layer, (args, kwargs) = notes.first_call
                has_more = any(tf.is_tensor(x) for _, x in tree.leaves(kwargs))
                is_plain = len(args) == 1 and not has_more
                self._context.first_call = is_plain and (layer, _outline(args[0]))

    def _note_means(self, result: object) -> None:
        """Note which running means the step only logs, before our own ops use their results."""
        context, graph = self._context, private.current_graph()
        context.means |= {id(metric): metric for _, metric in self.results.values()}
        is_relay = isinstance(result, tf.experimental.Optional)  # older Keras hands the logs on so
        if graph is not None and not (is_relay or self._variant.evaluating):
            for mean in means.of(context.model.root, context.means.values()):
                if users := means.users_in(graph, mean):
                    names = means.only_logged_as(users, result)
                    context.only_logged[id(mean)] = names & context.only_logged.get(id(mean), names)

    def _add_metrics(self, collector: Collector, result: object) -> None:
        """Record each mean metric's value on this batch, under its key in the logs or its name."""
        logs = result if isinstance(result, Mapping) else {}
        keys = {id(self.results[id(v)][1]): key for key, v in logs.items() if id(v) in self.results}
        asked = (metric for _, metric in self.results.values())
        for metric in means.of(self._context.model.root, asked) if collector.added else ():
            total, count = (
                sum(x for copy in tree.copies(variable) for x in collector.added[id(copy)])
                for variable in (metric.total, metric.count)
            )
            if tf.is_tensor(total):
                row = Row(str(keys.get(id(metric), metric.name)))
                entry = Entry(items.METRIC, "", row, membership(""))
                collector.add(Item(entry, total / count, size=count))


def _batch(arguments: object, replica: int | None) -> list[Any]:
    """The first argument that has a batch axis; a part for each replica asked for."""
    for _, argument in tree.leaves(arguments):
        parts = [argument]
        if isinstance(argument, tf.distribute.DistributedValues):
            parts = list(argument.values if replica is None else argument.values[replica:][:1])
        if parts and isinstance(parts[0], _BATCHES) and len(parts[0].shape or ()):
            return parts
    return []


def _outline(nest: object) -> object:
    """The same nest, with each tensor replaced by the name of its row."""
    names = iter(tree.join(INPUT, key) for key, _ in tree.leaves(nest))

    def outline(x: object) -> object:
        if isinstance(x, Mapping):
            return {key: outline(own) for key, own in x.items()}
        return [outline(own) for own in x] if isinstance(x, (list, tuple)) else next(names)

    return outline(nest)


def _as_batch(arguments: Any, fetched: object, replica: int | None) -> object:
    """A step's arguments by position or keyword, or its only one, as one replica has them."""
    args, kwargs = arguments or ([], {})
    nest = args[0] if len(args) == 1 and not kwargs else dict(enumerate(args)) | kwargs
    return {
        key: x.values[replica or 0] if isinstance(x, tf.distribute.DistributedValues) else x
        for key, x in tree.leaves(nest if fetched is None else fetched)
        if not tree.is_variable(x)
    }


def _largest_sizes(arguments: object) -> tuple[int, ...]:
    """The largest size of each axis, among the arguments whose shapes are known."""
    shapes = (
        tuple(x.shape)
        for _, x in tree.leaves(arguments)
        if isinstance(x, (tf.Tensor, np.ndarray)) and tf.TensorShape(x.shape).is_fully_defined()
    )
    return tuple(map(max, itertools.zip_longest(*shapes, fillvalue=0)))


def batch_size(arguments: object) -> int:
    parts = _batch(arguments, None)
    return sum(part.shape[0] for part in parts) if parts else 1


class Capture:
    def __init__(self, context: Context, variant: Variant, twins: Any, arguments: object) -> None:
        self.context, self.variant, self.twins = context, variant, twins
        weighs = not variant.evaluating and "weight" not in variant.dropped
        self.snapshots = Snapshots(context, variant.due if weighs else None)
        self.arguments: Any = arguments  # of the last tf.function that was called eagerly
        self.eager = Frame(context, variant, arguments)
        self.skipped: dict[str, None] = {}  # names that could not leave their graph
        self.opaque: set[str] = set()  # layers that called a function which we could not enter
        self.graphs: list[Any] = []  # the concrete functions that it has called eagerly
        self.has_tape_gradients = False
        self.whole = True  # until a failure makes a function run unwatched
        self.entered: set[str] = set()
        self.applying: set[int] = set()  # threads that are inside an optimizer
        self._traced: dict[tf.Graph, Frame] = {}

    def frame(self) -> Frame | None:
        """None inside a loop, a branch or a function that no tensor can leave."""
        graph = private.current_graph()
        if graph is None:
            return None if self._traced else self.eager
        return None if private.in_vectorized_map(graph) else self._traced.get(graph)

    def collector(self) -> Collector | None:
        frame = self.frame()
        if frame is None:
            return None
        if (replica := private.local_replica()) is not None:
            self.context.cluster.strategy = tf.distribute.get_strategy()
        return frame.collector(replica)

    def shared_collector(self) -> Collector | None:
        """For numbers that all replicas have in common: the first one records them."""
        frame = self.frame()
        return frame.collector(None) if frame and not private.local_replica() else None

    def skip(self, name: str) -> None:
        if name and not private.in_scratch_graph():
            self.skipped[name] = None

    @contextlib.contextmanager
    def tracing(self, variant: Variant, arguments: object) -> Iterator[Frame]:
        graph, sizes = private.current_graph(), _largest_sizes(self.arguments)
        frame = self._traced[graph] = Frame(self.context, variant, arguments, sizes)
        try:
            yield frame
        finally:
            del self._traced[graph]


class activate:
    """A context in which ops go to this capture, or with None do nothing. It runs on every step."""

    def __init__(self, capture: Capture | None) -> None:
        self._capture, self._thread = capture, threading.get_ident()
        self._outer = [_active[self._thread]] if self._thread in _active else []

    def __enter__(self) -> None:
        _active[self._thread] = self._capture

    def __exit__(self, *error: object) -> None:
        """It may be called again, to complete a call that was interrupted."""
        if self._outer:
            _active[self._thread] = self._outer[0]
        else:
            _active.pop(self._thread, None)


def _owner() -> int | None:
    """The thread whose watched call this one serves."""
    if (thread := threading.get_ident()) in _active:
        return thread
    return next(reversed(list(_active)), None) if private.on_replica_thread() else None


def is_watched() -> bool:
    return _owner() is not None


def current() -> Capture | None:
    return _active.get(_owner() or 0)


def _level(kind: str, in_backbone: bool) -> tf.Tensor:
    """How much a graph computes for this kind, decided anew on each call."""

    def read() -> tf.Tensor:
        capture = current()
        due = capture.variant.due if capture else Due("", frozenset())
        if in_backbone and not due.backbone:
            return tf.constant(dispatch.SKIP)
        if due.may_hold(kind, "histogram"):
            return tf.constant(dispatch.EVERYTHING)
        some = due.may_hold(kind, "scalar") or due.may_hold(kind, "trace")
        return tf.constant(dispatch.STATISTICS_ONLY if some else dispatch.SKIP)

    return private.call_time_value(read, tf.TensorSpec([], tf.int32))
