"""What happens around `tape.gradient` and an optimizer's `apply`.

Activations become further sources of the user's own backward pass. An identity op in the forward
pass would not do: it drops Keras' masks and logits, and so changes training.
"""

import collections
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tfsummaries._record import internals, optimizers, tree
from tfsummaries._record.capture import Capture
from tfsummaries._record.items import Item
from tfsummaries._record.parameters import entry_of
from tfsummaries._record.track import Pass, Tap, Track


def around_gradient(
    capture: Capture, track: Track, run: Callable[[Any, Any], Any], sources: Any, unconnected: Any
) -> Any:
    """`run(sources, unconnected_gradients)` is the real call."""
    variables = [source for source in tf.nest.flatten(sources) if tree.is_variable(source)]
    outer = track.backward
    own = track.backward = outer or Pass({tree.key_of(v) for v in variables})
    # A nested call sees only the recomputed tensors. A pass without variables trains nothing.
    taps, own.recomputed = (own.recomputed if outer else track.taps) if own.variables else [], []
    taps = [tap for tap in taps if not tap.settled]
    try:
        if not taps:
            gradients = run(sources, unconnected)
        else:
            fill = tf.UnconnectedGradients(unconnected) == tf.UnconnectedGradients.ZERO
            gradients, found = run(
                [sources, [t.sources for t in taps]], tf.UnconnectedGradients.NONE
            )
            gradients = (
                tf.nest.map_structure(_zero_if_none, gradients, sources) if fill else gradients
            )
    finally:
        track.backward = outer
    with capture.subject.guard("capture activation gradients"):
        if taps:
            _assign(track, own, _originals(track, taps) if outer else taps, found)
        if variables and not outer:
            track.passes.append(own)
            capture.snapshots.take(variables)
    if variables and not outer and not capture.subject.optimizers:
        known = capture.subject.tree.parameters
        flat = zip(tf.nest.flatten(gradients), tf.nest.flatten(sources), strict=False)
        pairs = [(g, v) for g, v in flat if tree.is_variable(v) and tree.key_of(v) in known]
        _add_gradients(capture, track, pairs, None, None)
    return gradients


def _zero_if_none(gradient: Any, source: Any) -> Any:
    if gradient is not None:
        return gradient
    return (
        tf.zeros(source.shape, source.dtype) if tree.is_variable(source) else tf.zeros_like(source)
    )


def _originals(track: Track, recomputed: list[Tap]) -> list[Tap | None]:
    """The taps of the first forward pass. Backward, the last ones are recomputed first."""
    waiting: dict[object, list[Tap | None]] = collections.defaultdict(list)
    for tap in track.taps:
        if tap.off_tape and not tap.settled:
            waiting[tap.entry.series].append(tap)
    found = [(waiting[tap.entry.series] or [None]).pop() for tap in reversed(recomputed)]
    return found[::-1]


def _assign(track: Track, own: Pass, taps: Sequence[Tap | None], found: list[list[Any]]) -> None:
    """Of several passes, as in a GAN, an activation takes the one that trains its layer."""
    trained: set[str] = set()
    trainable: set[str] = set()
    for key, parameter in track.subject.tree.parameters.items():
        if parameter.trainable:
            trainable.update(tree.ancestors(parameter.layer))
        if key in own.variables:
            trained.update(tree.ancestors(parameter.layer))
    for tap, gradients in zip(taps, found, strict=True):
        gradient = next((g for g in gradients if g is not None), None)
        if tap is not None and gradient is not None:
            paths = tree.ancestors(tap.entry.row.owner("activation"))
            tap.settled = next((path in trained for path in paths if path in trainable), True)
            if tap.settled or tap.gradient is None:
                tap.gradient, tap.source_pass = gradient, own


def before_apply(capture: Capture, optimizer: Any, pairs: list[tuple[Any, Any]]) -> None:
    track, scale, epsilon = capture.track(), None, None
    if track is None:
        capture.skip("the weights' gradients")
        return
    with capture.subject.guard("capture gradients"):
        capture.subject.applied.add(id(optimizer))
        capture.snapshots.take(variable for _, variable in pairs)
        scale, epsilon = optimizers.loss_scale(optimizer), optimizers.epsilon(optimizer)
        keys = {tree.key_of(variable) for _, variable in pairs}
        for earlier in track.passes:
            if earlier.loss_scale is None and earlier.variables & keys:
                earlier.loss_scale = scale
    _add_gradients(capture, track, pairs, scale, epsilon)


def _add_gradients(
    capture: Capture, track: Track, pairs: list[tuple[Any, Any]], scale: Any, epsilon: float | None
) -> None:
    found = []
    with capture.subject.guard("capture gradients"):
        parameters = capture.subject.parameters_of([variable for _, variable in pairs])
        found = [
            Item(entry_of(parameter, "gradient", epsilon=epsilon), gradient, loss_scale=scale)
            for (gradient, _), parameter in zip(pairs, parameters, strict=True)
        ]
        if scale is not None:
            track.scales |= {id(g): (g, scale) for g, _ in pairs if g is not None}
    add_summed(capture, track, found)


def add_summed(capture: Capture, track: Track, found: list[Item]) -> None:
    """Record gradients as their sum over the replicas."""
    found = [item for item in found if track.wants(item.entry)]
    present = [number for number, item in enumerate(found) if item.value is not None]
    if present and internals.local_replica() is not None:
        context = tf.distribute.get_replica_context()
        with internals.off_the_tape():
            sums = context.all_reduce("SUM", [found[number].value for number in present])
        for number, total in zip(present, sums, strict=True):
            found[number] = replace(found[number], value=total)
    if shared := capture.shared_track():
        for item in found:
            shared.add(item)
