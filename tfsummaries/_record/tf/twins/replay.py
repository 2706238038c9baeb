"""The Python state that a trace may use up, so that a second trace gets the same and takes none."""

import contextlib
import copy
import functools
import inspect
import random
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tfsummaries._record.model import versions
from tfsummaries._record.tf import private
from tfsummaries._record.tf.capture import patches
from tfsummaries._record.tf.twins import reach

# The functions of each module are methods of one hidden generator.
_SHARED: list[Any] = [random.seed.__self__, np.random.rand.__self__]  # type: ignore[attr-defined]
# A replay draws from copies, since an input pipeline may be using the shared generators.
_OWN = copy.deepcopy(_SHARED)


class PythonState:
    """Random generators and layers' seeds, as of now. `code` is what will be traced."""

    def __init__(self, layers: Iterable[Any], code: list[Any]) -> None:
        self._layers, self._code = list(layers), code
        # What is reached is not kept: it may be large data, and this lives as long as a graph.
        self._rewinds = _rewinds(self._layers, self._reached())

    @contextlib.contextmanager
    def replayed(self) -> Iterator[None]:
        """The body draws from this state. What it draws or stores is then undone."""
        reached, thread, user = self._reached(), threading.get_ident(), object()
        back_to_now = _rewinds(self._layers, reached)

        def divert(own: Any, shared: Any) -> Any:
            ours = lambda: threading.get_ident() == thread or private.on_replica_thread()  # noqa: E731
            return private.unconverted(lambda *a, **k: (own if ours() else shared)(*a, **k))

        try:
            # A program may have imported one by its name.
            users = {id(f.__globals__): f for f in filter(reach.is_users, reached)}
            for module in (random, np.random, *map(_Globals, users.values())):
                for name, value in list(vars(module).items()):
                    if own := _own_version(value):
                        patches.add(user, module, name, functools.partial(divert, own))
            for rewind in self._rewinds:
                rewind()
            with reach.stores_undone(self._layers, reached):
                yield
        finally:
            patches.remove(user)
            for rewind in back_to_now:
                rewind()

    def _reached(self) -> list[Any]:
        starts = [*self._code, *(getattr(layer, "call", None) for layer in self._layers)]
        starts += [value for layer in self._layers for value in vars(layer).values()]
        return reach.reached_from(starts)


def _rewinds(layers: list[Any], reached: list[Any]) -> list[Callable[[], object]]:
    """Calls that put the generators and the layers' seeds back to where they are now."""
    seeded = filter(versions.is_tf_keras, layers)  # Keras 3 keeps seeds in variables
    return [
        *filter(None, map(_rewinder, reached)),
        *filter(None, (versions.private_of(layer).seed_rewinder(layer) for layer in seeded)),
        # In a replay, these two functions are diverted too.
        functools.partial(_OWN[0].setstate, random.getstate()),
        functools.partial(_OWN[1].set_state, np.random.get_state()),
    ]


class _Globals:
    """A function's globals, as an object's attributes."""

    def __init__(self, function: Any) -> None:
        self.__dict__ = function.__globals__


def _own_version(value: Any) -> Any:
    """For a function of `random` or `np.random`, the same on our copy of its generator."""
    pairs = zip(_SHARED, _OWN, strict=True)
    generator = getattr(value, "__self__", None) if inspect.isroutine(value) else None
    return next((getattr(own, value.__name__) for its, own in pairs if its is generator), None)


def _rewinder(value: object) -> Callable[[], None] | None:
    if inspect.isroutine(value):  # such as `rng.normal`
        value = getattr(value, "__self__", None)
    if any(value is shared for shared in _SHARED):
        return None
    if isinstance(value, np.random.Generator):
        return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return functools.partial(value.set_state, value.get_state())
    if type(value) is random.Random:
        return functools.partial(value.setstate, value.getstate())
    return None
