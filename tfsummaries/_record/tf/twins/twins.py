"""Instrumented copies of the `tf.function`s that a watched step calls.

A twin has the original's body and options, and returns the statistics beside the result. It runs
only if its graph is shown to compute what the original's does, and if memory has room for it. The
original takes the step, and the twin then rehearses it: from the same state, with the same draws.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfsummaries._core.guard import Guard, summary_of
from tfsummaries._record.model import tree
from tfsummaries._record.plan.selections import Due
from tfsummaries._record.tf import private
from tfsummaries._record.tf.capture import state
from tfsummaries._record.tf.capture.state import Capture, Frame, Piece, Variant
from tfsummaries._record.tf.twins import likeness, originals, room
from tfsummaries._record.tf.twins.draws import Draws
from tfsummaries._record.tf.twins.rehearsal import Rehearsal

_TENSORS = (tf.Tensor, np.ndarray, np.generic, tf.__internal__.CompositeTensor)
_ADVICE = "Compile the model again, or make a new tf.function, before monitoring"


class _Refused(Exception):
    """Running the twin would change training."""


class Twin:
    """The instrumented copy of one graph of the user's function."""

    def __init__(self, function: Any, variant: Variant, args: Any, kwargs: Any) -> None:
        self.variant, self.has_run = variant, False
        self.pieces: list[Piece] = []  # without their payloads
        self.rehearsal: Any = None  # None where it takes the step itself
        self.concrete = private.clone(function, self._around).get_concrete_function(*args, **kwargs)

    def _around(self, body: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        active = state.current()
        assert active is not None
        with active.tracing(self.variant, (args, kwargs)) as frame:
            result = body(*args, **kwargs)
            with active.context.guard("compute statistics"):
                frame.close(result)
        self.pieces = [replace(piece, payload=[]) for piece in frame.pieces]
        return result, [piece.payload for piece in frame.pieces]


class Twins:
    """The twins behind one watched step, in training or in one phase of evaluation."""

    def __init__(self, everything: Due, evaluating: bool) -> None:
        self._is_seeded = False  # if so, we must see each new graph of the step before it runs
        self.inspected = False  # until then, the first step must come here even if not due
        self._compiled = False  # whether XLA compiles any of the step
        self.dropped: frozenset[str] = frozenset()  # kinds, for want of memory
        self._full = Variant(everything, evaluating)
        # By the original's graph. None where it must run itself.
        self._twins = weakref.WeakKeyDictionary[tf.Graph, dict[object, Twin] | None]()
        self._tracing: Variant | None = None  # for the functions inside the one being traced

    @property
    def can_rest(self) -> bool:
        """Whether a step that is not due may run untouched."""
        return self.inspected and not self._is_seeded

    def cut_back(self, guard: Guard, reason: str) -> bool:
        """Record less from now on. Returns whether anything was left to give up."""
        due = self._full.due
        for kinds, words in room.CUTS:
            is_due = any(due.may_hold(kind, form) for kind in kinds for form in due.forms)
            if is_due and not self.dropped >= set(kinds):
                guard.warn(
                    f"{reason}, so from now on {words} are not recorded in the phase "
                    f"{due.phase!r}. Training goes on. To save memory, use a smaller batch, or "
                    "record fewer layers with include=."
                )
                self.dropped |= set(kinds)
                return True
        return False

    def call(self, active: Capture, function: Any, run: Any, args: Any, kwargs: Any) -> Any:
        """Stand in for `run(*args, **kwargs)`, the call of a `tf.function`."""
        frame = active.frame()
        if tf.config.functions_run_eagerly():
            return run(*args, **kwargs)
        if frame is None or private.tape_is_recording() or type(function) is not private.Function:
            # Under a tape, a twin would be differentiated along with its statistics.
            if collector := active.collector():
                active.opaque.add(collector.prefix)
            return run(*args, **kwargs)

        def untouched() -> Any:
            with state.activate(None):
                return run(*args, **kwargs)

        self._compiled |= private.is_compiled(function)
        original, initialises = originals.trace(active.context, function, args, kwargs)
        if initialises:  # it gives new variables their values, and no other graph does
            active.whole = False
            active.context.guard.warn(
                "activations and gradients are not recorded on this one step, since it gives a new "
                "variable its value from the data."
            )
            return original(*args, **kwargs)
        arguments = private.with_defaults(function, args, kwargs)
        if frame is not active.eager:
            if twin := self._prepare(active, function, original, arguments):
                return self._collect(twin, frame, twin.concrete(*arguments[0], **arguments[1]))
            return untouched()
        active.arguments = arguments
        active.graphs.append(original)
        with active.context.guard("read the weights"):
            active.snapshots.take_all()
        twin = self._with_room(active, function, original, arguments)
        past = originals.past_of(original)
        past.has_run, self._is_seeded = True, self._is_seeded or past.is_replaced
        # Without room for the weights' copy there is none for a rehearsal.
        if not (twin and active.variant.due) or "weight" in self.dropped:
            return untouched()
        way = self._rehearse if twin.rehearsal else self._take_step
        return way(active, twin, original, untouched)

    def _rehearse(self, active: Capture, twin: Twin, original: Any, untouched: Any) -> Any:
        draws, rehearse = originals.past_of(original).draws, None
        with self._attempt(active, original):
            rehearse = twin.rehearsal.prepare(active.arguments)
        result = draws.run(original, active.arguments, keep=True) if draws.keeper else untouched()
        if rehearse is not None:
            with self._attempt(active, original):
                self._collect(twin, active.eager, rehearse())
        return result

    def _with_room(
        self, active: Capture, function: Any, original: Any, arguments: Any
    ) -> Twin | None:
        """A twin that fits in memory. On a first run needs are guessed, so no kind is given up."""
        has_run, guard = originals.past_of(original).has_run, active.context.guard
        while True:
            twin = self._prepare(active, function, original, arguments)
            pieces = twin.pieces if twin else []
            if not (reason := self.shortage(active, pieces, self._compiled, has_run)):
                return twin
            if not (twin and has_run and self.cut_back(guard, reason)):
                break
            if "weight" in self.dropped:
                active.snapshots.release()
        guard.warn(
            f"{reason}, so a step is not recorded while that lasts. Training goes on. To save "
            "memory, use a smaller batch, or record fewer layers with include=.",
            "room",
        )
        active.snapshots.release()
        active.whole = False
        return None

    def shortage(self, active: Capture, pieces: list[Piece], at_once: bool, has_run: bool) -> str:
        """Why there is no room to measure these pieces; empty where there is."""
        if not active.variant.due:
            return ""
        sizes = [size for piece in pieces if not piece.replica for size in piece.sizes]
        lacking = 0.0
        with active.context.guard("tell how much memory is free"):
            copies = active.snapshots.nbytes
            lacking = room.shortfall(sizes, copies, all_at_once=at_once, has_run=has_run)
        with state.activate(None):  # the vote is a `tf.function`, and none of the user's
            if active.context.cluster.all_agree(not lacking):
                return ""
        return f"memory may be {lacking / 1e6:.0f} MB short" if lacking else "a worker lacks memory"

    def _take_step(self, active: Capture, twin: Twin, original: Any, untouched: Any) -> Any:
        """Where no rehearsal could show the real step, the twin runs in the original's place."""
        args, kwargs = active.arguments
        try:
            return self._collect(twin, active.eager, twin.concrete(*args, **kwargs))
        except tf.errors.InvalidArgumentError as error:
            # Where XLA cannot compile a graph, none of it has run.
            if twin.has_run or "_XlaMustCompile" not in original.function_def.attr:
                raise
            failure = summary_of(error)
        result = untouched()  # a fault of the user's is raised here, with no trace of ours
        self._refuse(active, original, f"computing them failed, {failure}")
        return result

    @contextlib.contextmanager
    def _attempt(self, active: Capture, original: Any) -> Iterator[None]:
        """A failure in here loses this record, and later steps leave out what would fail again."""
        try:
            yield
        except Exception as error:
            active.whole, reason = False, f"memory ran out ({summary_of(error)})"
            is_short = isinstance(error, room.OUT_OF_MEMORY)
            if not (is_short and self.cut_back(active.context.guard, reason)):
                self._refuse(active, original, f"computing them failed, {summary_of(error)}")

    def _collect(self, twin: Twin, frame: Frame, returned: Any) -> Any:
        result, payloads = returned
        twin.has_run = True
        pieces = zip(twin.pieces, payloads, strict=True)
        frame.pieces += [replace(piece, payload=payload) for piece, payload in pieces]
        return result

    def _prepare(
        self, active: Capture, function: Any, original: Any, arguments: Any
    ) -> Twin | None:
        """Trace without running, so that the original can still take over."""
        if (twins := self._twins.setdefault(original.graph, {})) is None:
            return None
        # One twin serves every schedule, but an evaluation's scalars alone get a light one.
        due = self._full.due if active.variant.due.kinds else active.variant.due
        variant = self._tracing or replace(self._full, due=due, dropped=self.dropped)
        key = variant, private.local_replica()
        try:
            if key not in twins:
                make = self._trace if self._tracing else self._trace_outermost
                twins[key] = make(active, function, original, arguments, variant)
            return twins[key]
        except _Refused as refusal:
            self._refuse(active, original, str(refusal))
        except Exception as error:
            self._refuse(active, original, f"tracing failed, {summary_of(error)}")
        return None

    def _refuse(self, active: Capture, original: Any, reason: str) -> None:
        self._twins[original.graph] = None
        active.whole &= not self.inspected  # earlier batches of a pass may have been measured
        active.context.guard.warn(
            f"gradients, activations and ops inside the tf.function {original.graph.name!r} are "
            f"not recorded in the phase {active.variant.due.phase!r}: {reason}. Training goes on, "
            "and the rest, such as weights and updates, is still recorded.",
            "step",
        )

    def _trace_outermost(
        self, active: Capture, function: Any, original: Any, arguments: Any, variant: Variant
    ) -> Twin:
        """Trace a twin and compare it with the original, nested functions included."""
        past = originals.past_of(original)
        draws = past.draws = past.draws or Draws(original.name)
        # Where no two runs are alike anyway, the twin may take the step.
        if not draws.can_be_kept and (draws.is_seeded or not draws.has_noise):
            raise _Refused("it draws batches or seeded noise in a loop that trains, or beside XLA")
        if draws.is_seeded and past.has_run and not past.is_replaced:
            raise _Refused(
                f"it has run before, and a copy would repeat its seeded noise. {_ADVICE}"
            )
        self._tracing = variant
        try:
            twin = self._trace(active, function, original, arguments, variant)
        finally:
            self._tracing = None
        if not likeness.are_alike(original, twin.concrete):
            raise _Refused(
                "a new trace of it differs from your own, since Python state such as `trainable` "
                f"or a layer's attribute has changed, or changes with each trace. {_ADVICE}"
            )
        # An evaluation's scalars are wanted of every batch, and only read what is computed anyway.
        if draws.can_be_kept and (variant.due.kinds or draws.is_seeded):
            twin.rehearsal = Rehearsal(twin.concrete, draws)
            if draws.keeper and draws.is_seeded:
                past.is_replaced = True
                private.reroute(function, _in_one_stream)
        return twin

    def _trace(
        self, active: Capture, function: Any, original: Any, arguments: Any, variant: Variant
    ) -> Twin:
        _refuse_tpu(active)
        with originals.state_before(active.context.model, function, original).replayed():
            twin = Twin(function, variant, *_as_traced(function, original, arguments))
        _refuse_tpu(active)  # a strategy may show only while the step is traced
        active.context.model.changed()
        return twin


def _in_one_stream(function: Any, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run the copy that keeps seeded noise even with no monitor, so the noise stays one stream."""
    if tf.executing_eagerly() and not private.tape_is_recording():
        with state.activate(None):
            original = function.get_concrete_function(*args, **kwargs)
        if (past := originals.past_of(original)).is_replaced:
            arguments = private.with_defaults(function, args, kwargs)
            return past.draws.run(original, arguments, keep=False)
    return run(*args, **kwargs)


def _as_traced(function: Any, original: Any, arguments: Any) -> Any:
    """The arguments as specs with the original graph's shapes, since rounding depends on shapes."""
    if function.input_signature:
        return arguments
    wanted = tf.nest.flatten(original.structured_input_signature)
    specs = [spec for spec in wanted if isinstance(spec, tf.TypeSpec)]
    leaves = tf.nest.flatten(arguments)
    places = [n for n, x in enumerate(leaves) if isinstance(x, _TENSORS) or tree.is_variable(x)]
    for place, spec in zip(places, specs, strict=False):
        if not (tree.is_variable(leaves[place]) or isinstance(leaves[place], tf.data.Iterator)):
            leaves[place] = spec
    return tf.nest.pack_sequence_as(arguments, leaves)


def _refuse_tpu(active: Capture) -> None:
    if active.context.cluster.on_tpu:
        raise _Refused("under TPUStrategy they cannot safely leave the replicated computation")
