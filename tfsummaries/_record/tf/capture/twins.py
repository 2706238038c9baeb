"""Instrumented copies of the `tf.function`s that a watched step calls.

A twin has the original's body and options, and returns the statistics beside the result. Steps
that are not due run the original. The exception is a step with seeded random ops, whose noise a
second graph would replay: then one *gated* twin runs every step.
"""

import collections
import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from tfsummaries._record.guard import Guard, summary_of
from tfsummaries._record.model import versions
from tfsummaries._record.plan.selections import Due
from tfsummaries._record.tf import private
from tfsummaries._record.tf.capture import recovery, state
from tfsummaries._record.tf.capture.state import Capture, Frame, Piece, Variant
from tfsummaries._record.tf.kernels import dispatch

_MOST_VARIANTS = 6
_BORROWED_USES = 32  # of a variant that computes more than is due, before a new trace pays off
_OUR_NODE = re.compile(rf"(node |\[\[)\S*{dispatch.NAME_SCOPE}")
_ADVICE = "Compile the model again, or make a new tf.function, before monitoring"
_GATED_TWINS = "_tfsummaries_gated_twins"


class _Refused(Exception):
    """Running the twin would change training."""


class Twin:
    def __init__(self, function: Any, variant: Variant) -> None:
        self.variant = variant
        self.function = private.clone(function, self._around)
        self.pieces: dict[tf.Graph, list[Piece]] = {}  # without their payloads
        self.checked: set[tf.Graph] = set()
        self.completed: set[tf.Graph] = set()
        self.rollbacks: dict[tf.Graph, recovery.Rollback] = {}

    def _around(self, body: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        active = state.current()
        assert active is not None
        with active.context.guard("note the layers' seeds"):
            layers = active.context.model.tree.layers.values()
            active.twins.rewind_seeds = versions.seed_rewinder(layers)
        with active.tracing(self.variant, (args, kwargs)) as frame:
            result = body(*args, **kwargs)
            with active.context.guard("compute statistics"):
                frame.close(result)
        pieces = frame.pieces
        self.pieces[private.current_graph()] = [replace(p, payload=[]) for p in pieces]
        return result, [piece.payload for piece in pieces]


@dataclass(frozen=True)
class _Traced:
    twin: Twin
    concrete: Any
    initialises: bool

    @property
    def has_run(self) -> bool:
        return self.concrete.graph in self.twin.completed


class Twins:
    """The twins behind one watched step, in training or in one phase of evaluation."""

    def __init__(self, everything: Due, evaluating: bool) -> None:
        self.gated = False
        self.rewind_seeds: Callable[[], None] = lambda: None  # to where the last trace began
        self.inspected = False  # until then, the first step must come here even if not due
        self.compiled = False  # whether XLA compiles any of the step
        self.dropped: frozenset[str] = frozenset()  # forms and kinds, for want of memory
        self._fixed_work = False  # whether a leaner twin would compute less
        self._full = Variant(everything, evaluating)
        self._variant = self._full
        self._variants = [self._full]
        self._uses: collections.Counter[Due] = collections.Counter()
        self._twins: weakref.WeakKeyDictionary[Any, dict[object, Twin]] = (
            weakref.WeakKeyDictionary()
        )
        self._refused: weakref.WeakSet[Any] = weakref.WeakSet()
        self._running: set[int] = set()

    @property
    def can_rest(self) -> bool:
        """Whether a step that is not due may run untouched."""
        return self.inspected and not self.gated

    def choose(self, due: Due) -> None:
        """Pick the variant for this step. Only counts decide, so all workers pick the same."""
        self._uses[due] += 1
        known = any(variant.due == due for variant in self._variants)
        room = len(self._variants) < _MOST_VARIANTS and self._fixed_work
        if due and not known and room and self._uses[due] > _BORROWED_USES:
            self._variants.append(replace(self._full, due=due))
        covering = [variant for variant in self._variants if variant.due.covers(due)]
        self._variant = next((v for v in covering if v.due == due), covering[-1])

    def cut_back(self, due: Due, guard: Guard, error: Exception) -> bool:
        """Record less from now on. Returns whether anything was left to give up."""
        before, self.dropped = self.dropped, recovery.cut_back(self.dropped, due, guard, error)
        self._twins.clear()
        return self.dropped != before

    def call(self, active: Capture, function: Any, run: Any, args: Any, kwargs: Any) -> Any:
        """Stand in for `run(*args, **kwargs)`, the call of a `tf.function`."""
        frame = active.frame()
        if id(function) in self._running or tf.config.functions_run_eagerly():
            return run(*args, **kwargs)
        if frame is None or private.tape_is_recording() or type(function) is not private.Function:
            # Under a tape, a twin would be differentiated along with its statistics.
            if collector := active.collector():
                active.opaque.add(collector.prefix)
            return run(*args, **kwargs)
        if frame is active.eager:
            active.arguments = (args, kwargs)
        self.compiled |= private.is_compiled(function)
        traced = self._prepare(active, function, args, kwargs)
        if not (traced and traced.initialises):
            with active.context.guard("read the weights"):
                active.snapshots.take_all()
        nested = frame is not active.eager
        if traced and (nested or traced.initialises):
            return self._run(traced, frame, args, kwargs)
        if traced and not active.variant.due and self.gated and traced.has_run:
            return self._run(traced, frame, args, kwargs)  # its kernels rest, so no copy is needed
        if traced and (active.variant.due or self.gated):
            return self._run_or_undo(active, traced, function, run, args, kwargs)
        with state.activate(None):
            return run(*args, **kwargs)

    def _run_or_undo(
        self, active: Capture, traced: _Traced, function: Any, run: Any, args: Any, kwargs: Any
    ) -> Any:
        """If the twin fails by our doing, the original runs, from the state before the twin."""
        rollback, restore = traced.twin.rollbacks[traced.concrete.graph], None
        try:
            restore = rollback.save((args, kwargs), active.snapshots.handles, self.compiled)
            return self._run(traced, active.eager, args, kwargs)
        except Exception as error:
            if restore and not self._may_be_ours(error, active):
                raise
            failure = error.with_traceback(None)  # its frames hold tensors
        if restore:
            restore()
        active.whole = False
        short = isinstance(failure, recovery.OUT_OF_MEMORY)
        if short:
            active.snapshots.release()
        # If the fault is the user's, the original raises it here, with no trace of ours.
        with state.activate(None):
            result = run(*args, **kwargs)
        guard = active.context.guard
        if restore and rollback.takes_batches:
            guard.warn(
                "a step failed in our part and was undone. It takes its batch from an iterator "
                "inside the tf.function, so that batch was left out, and the next one used."
            )
        if self.gated and private.has_seeded_random_ops(traced.concrete.graph):
            guard.warn(
                "a step with seeded random ops failed in our part, so its own graph takes over, "
                "which draws their noise from the start."
            )
        if self.gated or not (short and self.cut_back(traced.twin.variant.due, guard, failure)):
            self._refuse(active, function, f"computing them failed, {summary_of(failure)}")
        return result

    def _may_be_ours(self, error: Exception, active: Capture) -> bool:
        # The other workers have gone on, so this one cannot run the step again.
        if active.context.cluster.has_workers:
            return False
        if isinstance(error, recovery.OUT_OF_MEMORY):
            return True  # what we hold can starve any op
        if not isinstance(error, tf.errors.OpError) or isinstance(error, tf.errors.OutOfRangeError):
            return False
        # XLA names no node. But a second try would pass over a fault in the data.
        in_xla = self.compiled and "IteratorGetNext" not in error.message
        return in_xla or bool(_OUR_NODE.search(error.message))

    def _run(self, traced: _Traced, frame: Frame, args: Any, kwargs: Any) -> Any:
        twin = traced.twin
        self._running.add(id(twin.function))
        try:
            call = traced.concrete if traced.initialises else twin.function
            result, payloads = call(*args, **kwargs)
        finally:
            self._running.discard(id(twin.function))
        twin.completed.add(traced.concrete.graph)
        pieces = zip(twin.pieces[traced.concrete.graph], payloads, strict=True)
        frame.pieces += [replace(piece, payload=payload) for piece, payload in pieces]
        self._fixed_work |= any(piece.spec.fixed_work for piece in frame.pieces)
        return result

    def _prepare(self, active: Capture, function: Any, args: Any, kwargs: Any) -> _Traced | None:
        """Trace without running, so that the original can still take over."""
        if function in self._refused:
            return None
        try:
            traced = self._trace(active, function, args, kwargs)
            if tf.executing_eagerly() and traced.concrete.graph not in traced.twin.rollbacks:
                rollback = recovery.Rollback(traced.concrete)
                traced.twin.rollbacks[traced.concrete.graph] = rollback
            return traced
        except _Refused as refusal:
            reason = str(refusal)
        except Exception as error:
            reason = f"tracing failed, {summary_of(error)}"
        # If the fault is the user's, the original raises it here, with no trace of ours.
        with state.activate(None):
            function.get_concrete_function(*args, **kwargs)
        self._refuse(active, function, reason)
        return None

    def _refuse(self, active: Capture, function: Any, reason: str) -> None:
        self._refused.add(function)
        active.whole &= not self.inspected  # earlier batches of a pass may have been measured
        active.context.guard.warn(
            f"gradients, activations and ops inside the step are not recorded: {reason}. "
            "Training goes on, and weights and updates are still recorded.",
            "step",
        )

    def _trace(self, active: Capture, function: Any, args: Any, kwargs: Any) -> _Traced:
        _refuse_tpu(active)
        replica = private.local_replica()
        # A gated twin holds the random stream, so it stays with its function for later monitors.
        gated, gated_key = vars(function).get(_GATED_TWINS, {}), (self._full.due.phase, replica)
        if twin := gated.get(gated_key):
            self.gated = True
            if not twin.variant.due.covers(self._full.due):
                active.context.guard.warn(
                    "the step holds seeded random ops, so it keeps the graph of its first monitor, "
                    "which selected less. Compile the model again to record the rest."
                )
            return _Traced(twin, *private.trace(twin.function, args, kwargs))
        variant = replace(self._full, gated=True) if self.gated else self._variant
        variant = replace(variant, dropped=self.dropped)
        twins = self._twins.setdefault(function, {})
        if (variant, replica) not in twins:
            twins[variant, replica] = Twin(function, variant)
        twin = twins[variant, replica]
        traced = _Traced(twin, *private.trace(twin.function, args, kwargs))
        if (graph := traced.concrete.graph) in twin.checked:
            return traced
        _refuse_tpu(active)  # a strategy may show only while the step is traced
        active.context.model.changed()  # tracing may have built layers
        if function.experimental_get_tracing_count() and len(twins) == 1 and not twin.checked:
            _check_against_original(function, traced.concrete, args, kwargs)
        twin.checked.add(graph)
        if traced.initialises or not private.has_seeded_random_ops(graph):
            return traced
        if function.experimental_get_tracing_count():
            raise _Refused(
                f"it has run before, and a copy would repeat its seeded noise. {_ADVICE}"
            )
        if not variant.gated:
            self.gated = True
            self.rewind_seeds()  # this trace never runs
            return self._trace(active, function, args, kwargs)
        if any(phase != gated_key[0] for phase, _ in gated):
            active.context.guard.warn(
                "one tf.function with seeded random ops runs in several phases, which now draw "
                "their noise apart. Give each phase its own tf.function to be sure of the same "
                "noise without the monitor."
            )
        vars(function).setdefault(_GATED_TWINS, {})[gated_key] = twin
        return traced


def _refuse_tpu(active: Capture) -> None:
    if active.context.cluster.on_tpu:
        raise _Refused("under TPUStrategy they cannot safely leave the replicated computation")


def _check_against_original(function: Any, twin: Any, args: Any, kwargs: Any) -> None:
    """An original that has been traced already may differ from a new trace."""
    with state.activate(None):
        original = function.get_concrete_function(*args, **kwargs)
    if set(private.written_resources(original)) != set(private.written_resources(twin)):
        raise _Refused(
            f"Python state, such as `trainable`, has changed since it was traced. {_ADVICE}"
        )
