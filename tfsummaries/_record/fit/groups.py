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
    """What watches the batches of a group. `run` and `resting` first get Keras' step function."""

    run: Callable[[object, Callable[[], Any]], Any]  # one batch, given what runs it
    resting: Callable[[object, int], int]  # how many of the next so many need no watching
    rested: Callable[[int], None] = lambda batches: None  # told how many of those there were


def run(model: Any, name: str, iterator: Any, watcher: Watcher) -> Any:
    """One call of the model's function `name`, in parts. Returns the last batch's logs."""
    original = function = getattr(model, name)
    count, is_local = size(model), isinstance(iterator, tf.data.Iterator)
    if is_old := versions.is_tf_keras(model):
        function = _single_step(model, name)
        keras_fetches = model.run_eagerly or not is_local
    else:
        keras_fetches = count == 1 and (_FETCHES_EAGERLY or model.run_eagerly)
    if keras_fetches:  # one batch for each call of `function`
        call = functools.partial(function, iterator)
        return [watcher.run(original, call) for _ in range(count)][-1]

    def one_batch(batch: Any) -> Any:
        return function(_Repeating(batch) if is_old else iter([batch]))

    loop = None
    if not (model.run_eagerly or tf.config.functions_run_eagerly()):
        # One graph for all batch sizes, as in Keras' own loop, or seeded noise would differ.
        traced = tf.function(one_batch, input_signature=[iterator.element_spec], autograph=False)
        attribute = f"_tfsummaries_{iterator.element_spec}"
        one_batch, loop = vars(function).setdefault(attribute, (traced, _Loop(traced)))
    # A lone batch is not worth the loop's graph. In a loop, a strategy pads with empty batches.
    loop = loop if count > 1 and is_local else None
    return _in_parts(original, one_batch, loop, iterator, count, watcher)


def _in_parts(
    original: Any, one_batch: Any, loop: "_Loop | None", iterator: Any, count: int, watcher: Watcher
) -> Any:
    done, logs = 0, None
    while done < count:
        if loop and (wanted := watcher.resting(original, count - done)):
            ran, last = loop.run(iterator, wanted)
            watcher.rested(ran)
            done, logs = done + ran, last if ran else logs
            if ran < wanted:
                break
        elif batches := list(itertools.islice(iterator, 1)):
            logs = watcher.run(original, functools.partial(one_batch, batches[0]))
            done += 1
        else:
            break
    if not done:
        raise StopIteration
    return logs


class _Loop:
    """Runs unwatched batches without a return to Python, which is what groups are for."""

    def __init__(self, one_batch: Any) -> None:
        self._one_batch = one_batch

    def run(self, iterator: Any, wanted: int) -> tuple[int, Any]:
        """How many batches there were, and the logs of the last."""
        with state.activate(None):
            last = self._traced(iterator, tf.constant(wanted))
            if not last.has_value():
                return 0, None
            ran, *values = last.get_value()
            return int(ran), tf.nest.pack_sequence_as(self._log_structure, values)

    @functools.cached_property
    def _traced(self) -> Any:
        return tf.function(self._loop, autograph=False)

    @functools.cached_property
    def _log_structure(self) -> Any:
        return self._one_batch.get_concrete_function().structured_outputs

    def _loop(self, iterator: Any, wanted: tf.Tensor) -> Any:
        """`run`'s result, flat, in an `Optional`: before the first batch there are no logs."""

        def advance(ran: tf.Tensor, wanted: tf.Tensor, last: Any) -> Any:
            batch = iterator.get_next_as_optional()

            def step() -> Any:
                values = tf.nest.flatten(self._one_batch(batch.get_value()))
                return ran + 1, wanted, tf.experimental.Optional.from_value((ran + 1, *values))

            # Where the data has ended, no more are wanted.
            return tf.cond(batch.has_value(), step, lambda: (ran, ran, last))

        specs = map(tf.type_spec_from_value, tf.nest.flatten(self._log_structure))
        start = 0, wanted, tf.experimental.Optional.empty((tf.TensorSpec([], tf.int32), *specs))
        return tf.while_loop(
            lambda ran, wanted, last: ran < wanted, advance, start, parallel_iterations=1
        )[2]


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
