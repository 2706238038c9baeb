"""One call of Keras' step function runs a group of `steps_per_execution` batches."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfsummaries._record.model import keras_private, optimizers, versions
from tfsummaries._record.tf.capture import state

# Older versions fetch even a lone batch inside their graph, where a failure would lose it.
_FETCHES_EAGERLY = tuple(map(int, keras.__version__.split(".")[:2])) >= (3, 13)


def size(model: Any) -> int:
    """Of the next group. tf-keras holds it in a variable, which it lowers for an epoch's last."""
    count = model.steps_per_execution
    return int(count.numpy() if isinstance(count, tf.Variable) else count or 1)


def counts_batches(model: Any) -> bool:
    """Whether the optimizer's count tells how many batches a group held. Keras itself does not."""
    optimizer = model.optimizer
    return (
        type(model).train_step is keras.Model.train_step
        and not optimizers.skips_steps(optimizer)
        and keras_private.applied_batches(optimizer) is not None
    )


@dataclasses.dataclass(frozen=True)
class Watcher:
    """What watches the batches of a group. The `object` of each call is Keras' function."""

    run: Callable[[object, Callable[[], Any]], Any]  # one batch, given what runs it
    resting: Callable[[object, int], int]  # how many of the next so many need no watching
    count: Callable[[int], None] = lambda batches: None  # those, once they have run


def run(model: Any, name: str, iterator: Any, watcher: Watcher) -> Any:
    """One call of the model's function `name`, in parts. Returns the last batch's logs."""
    original = function = getattr(model, name)
    count = size(model)
    if is_old := versions.is_tf_keras(model):
        function = _single_step(model, name)
        fetches_itself = model.run_eagerly or not isinstance(iterator, tf.data.Iterator)
    else:
        fetches_itself = count == 1 and (_FETCHES_EAGERLY or model.run_eagerly)
    if fetches_itself:
        call = functools.partial(function, iterator)
        return [watcher.run(original, call) for _ in range(count)][-1]

    def one_batch(batch: Any) -> Any:
        return function(_Repeating(batch) if is_old else iter([batch]))

    if model.run_eagerly:
        return _in_parts(original, one_batch, None, iterator, count, watcher)
    key = f"_tfsummaries_{iterator.element_spec}"
    if key not in vars(function):
        vars(function)[key] = _Loop(one_batch, iterator.element_spec)
    loop = vars(function)[key]
    return _in_parts(
        original, loop.one_batch, loop if count > 1 else None, iterator, count, watcher
    )


def _in_parts(
    key: object, one_batch: Any, loop: "_Loop | None", iterator: Any, count: int, watcher: Watcher
) -> Any:
    done, logs = 0, None
    while done < count:
        if loop and (wanted := watcher.resting(key, count - done)):
            ran, last = loop.run(iterator, wanted)
            watcher.count(ran)
            done, logs = done + ran, last if ran else logs
            if ran < wanted:
                break
        elif batches := list(itertools.islice(iterator, 1)):
            logs = watcher.run(key, functools.partial(one_batch, batches[0]))
            done += 1
        else:
            break
    if not done:
        raise StopIteration
    return logs


class _Loop:
    """Runs unwatched batches without a return to Python, which is what groups are for."""

    def __init__(self, one_batch: Callable[[Any], Any], spec: object) -> None:
        # One graph for all batch sizes, as in Keras' own loop, or seeded noise would differ.
        self.one_batch = tf.function(one_batch, input_signature=[spec], autograph=False)
        self._traced = tf.function(self._loop, autograph=False)

    def run(self, iterator: Any, wanted: int) -> tuple[int, Any]:
        """How many batches there were, and the logs of the last."""
        with state.activate(None):
            last = self._traced(iterator, tf.constant(wanted))
            if not last.has_value():
                return 0, None
            ran, *values = last.get_value()
            return int(ran), tf.nest.pack_sequence_as(self._logs, values)

    @functools.cached_property
    def _logs(self) -> Any:
        return self.one_batch.get_concrete_function().structured_outputs

    def _loop(self, iterator: Any, wanted: tf.Tensor) -> Any:
        def advance(ran: tf.Tensor, wanted: tf.Tensor, last: Any) -> Any:
            batch = iterator.get_next_as_optional()

            def step() -> Any:
                values = tf.nest.flatten(self.one_batch(batch.get_value()))
                return ran + 1, wanted, tf.experimental.Optional.from_value((ran + 1, *values))

            # Where the data has ended, no more are wanted.
            return tf.cond(batch.has_value(), step, lambda: (ran, ran, last))

        specs = map(tf.type_spec_from_value, (wanted, *tf.nest.flatten(self._logs)))
        start = 0, wanted, tf.experimental.Optional.empty(tuple(specs))
        return tf.while_loop(lambda n, most, _: n < most, advance, start, parallel_iterations=1)[2]


class _Repeating:
    """An iterator that a `tf.function` accepts, and may trace more than once."""

    def __init__(self, batch: Any) -> None:
        self._batch = batch

    def __next__(self) -> Any:
        return self._batch


def _single_step(model: Any, name: str) -> Any:
    """tf-keras' function without the loop over a group, which no tensor could leave."""
    function, variable = getattr(model, name), model.steps_per_execution
    if "_tfsummaries_single" not in vars(function) and (count := size(model)) > 1:
        variable.assign(1)
        try:
            vars(function)["_tfsummaries_single"] = getattr(model, f"make_{name}")(force=True)
        finally:
            variable.assign(count)
            vars(model)[name] = function
    return vars(function).get("_tfsummaries_single", function)
