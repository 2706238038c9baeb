"""Stands in for one call of a model's `train_function` or `test_function`."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfsummaries._record.fit import groups
from tfsummaries._record.model import versions
from tfsummaries._record.tf import private
from tfsummaries._record.tf.capture import state


class Swap:
    def __init__(self, model: Any, on_failure: Callable[[], None]) -> None:
        self._model, self._on_failure = model, on_failure
        self._pending: tuple[str, Any, Any] | None = None  # name, stand-in, original
        self._fetched: list[Any] = []  # the last batch, as an `Optional`

    def take_batch(self) -> Any:
        """The batch of the step that has just run; None if Keras fetched it inside a graph."""
        return self._fetched.pop() if self._fetched else None

    def is_taken(self, name: str) -> bool:
        return hasattr(getattr(self._model, name), "is_a_swap")

    def undo(self) -> None:
        """Needed where another callback has raised ahead of the call, or has wrapped it."""
        if self._pending:
            name, stand_in, original = self._pending
            if getattr(self._model, name) is stand_in:
                vars(self._model)[name] = original
            self._pending = None

    def once(
        self,
        name: str,
        watcher: groups.Watcher | None,
        around: Callable[[Callable[[], Any]], Any] | None = None,
    ) -> None:
        """The next call shows a group's batches to `watcher`; without one, they run as they are."""
        model, original, is_used = self._model, getattr(self._model, name), False

        def stand_in(iterator: Any) -> Any:
            nonlocal is_used
            # Nothing but its caller tells another callback's `train_on_batch` from fit's batch.
            if is_used or sys._getframe(1).f_code.co_name.endswith("_on_batch"):
                return original(iterator)
            is_used, outermost = True, getattr(model, name)
            vars(model)[name] = original
            if groups.size(model) == 1:
                _note_fetches(iterator, self._fetched)

            def run() -> Any:
                if watcher is None:
                    with state.activate(None):
                        return original(iterator)
                return groups.run(model, name, iterator, watcher)

            try:
                return around(run) if around else run()
            except BaseException as error:
                if not isinstance(error, (StopIteration, tf.errors.OutOfRangeError)):
                    self._on_failure()
                raise
            finally:
                if outermost is not stand_in:  # a later callback has wrapped it
                    vars(model)[name] = outermost

        vars(stand_in)["is_a_swap"] = True
        self._pending = name, stand_in, original
        vars(model)[name] = stand_in


def _note_fetches(iterator: Any, fetched: list[Any]) -> None:
    """So that a NaN can be traced to its batch, on a step that is otherwise untouched."""
    source = weakref.ref(iterator)  # a cycle would keep the pipeline's threads alive

    def fetch() -> Any:
        batch = type(source()).get_next_as_optional(source())  # type: ignore[union-attr]
        fetched[:] = [batch] if tf.executing_eagerly() else []
        return batch

    vars(iterator)["get_next_as_optional"] = private.unconverted(fetch)


class Relay:
    """tf-keras' `evaluate` looks `test_function` up once, before it calls any callback.

    It finds this relay, which looks the function up on every call. Left in place, it is harmless.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._original: Any = None

    def install(self) -> None:
        model = self._model
        if versions.is_tf_keras(model) and not isinstance(model.test_function, Relay):
            self._original, vars(model)["test_function"] = model.test_function, self

    def withdraw(self) -> None:
        if isinstance(relay := self._model.test_function, Relay):
            vars(self._model)["test_function"] = relay._original

    def __call__(self, iterator: Any) -> Any:
        was_installed = isinstance(self._model.test_function, Relay)
        self.withdraw()
        try:
            return self._model.make_test_function()(iterator)
        finally:
            if was_installed:
                self.install()
