"""The Python state that a trace may use up, so that a second trace gets the same and takes none."""

import contextlib
import copy
import dis
import functools
import inspect
import random
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tfsummaries._record.model import versions
from tfsummaries._record.tf import private
from tfsummaries._record.tf.capture import patches

# The functions of each module are methods of one hidden generator.
_SHARED: dict[Any, Any] = {random: random.seed.__self__, np.random: np.random.rand.__self__}  # type: ignore[attr-defined]
# A replay draws from copies, since an input pipeline may be using the shared generators.
_OWN = copy.deepcopy(list(_SHARED.values()))
_LIBRARY = re.compile(r"(builtins|tensorflow|keras|tf_keras|numpy|tfsummaries)\b")


class PythonState:
    """Random generators and layers' seeds, as of now. `code` is what will be traced."""

    def __init__(self, layers: Iterable[Any], code: list[Any]) -> None:
        self._layers, self._code = list(layers), code
        starts = [*code, *(getattr(layer, "call", None) for layer in self._layers)]
        starts += [value for layer in self._layers for value in vars(layer).values()]
        seeded = filter(versions.is_tf_keras, self._layers)  # Keras 3 keeps seeds in variables
        self._reached = _named_by(starts)
        self._rewinds: list[Callable[[], object]] = [
            *filter(None, map(_rewinder, self._reached)),
            *filter(None, (versions.private_of(layer).seed_rewinder(layer) for layer in seeded)),
            # In a replay, these two functions are diverted too.
            functools.partial(_OWN[0].setstate, random.getstate()),
            functools.partial(_OWN[1].set_state, np.random.get_state()),
        ]

    @contextlib.contextmanager
    def replayed(self) -> Iterator[None]:
        """The body draws from this state. What it draws or stores is then undone."""
        now, thread = PythonState(self._layers, self._code), threading.get_ident()

        def divert(own: Any, shared: Any) -> Any:
            ours = lambda: threading.get_ident() == thread or private.on_replica_thread()  # noqa: E731
            return private.unconverted(lambda *a, **k: (own if ours() else shared)(*a, **k))

        try:
            for (module, shared), own in zip(_SHARED.items(), _OWN, strict=True):
                for name, value in list(vars(module).items()):
                    if getattr(value, "__self__", None) is shared and hasattr(own, name):
                        wrap = functools.partial(divert, getattr(own, name))
                        patches.add(now, module, name, wrap)
            self._rewind()
            with _stores_undone(now._layers, now._reached):
                yield
        finally:
            patches.remove(now)
            now._rewind()

    def _rewind(self) -> None:
        for rewind in self._rewinds:
            rewind()


@contextlib.contextmanager
def _stores_undone(layers: list[Any], reached: list[Any]) -> Iterator[None]:
    """Puts back the layers' attributes, with the contents of their lists and dicts.

    Other objects and modules may be in another thread's use. There, only those names are put back
    that the user's functions among the `reached` assign to.
    """
    held = [x for layer in layers for x in vars(layer).values()]
    lists = [(x, list(x)) for x in held if isinstance(x, list)]
    whole = [*map(vars, layers), *(x for x in held if isinstance(x, dict))]
    functions = list(filter(_is_users, reached))
    steps = (step for function in functions for step in dis.get_instructions(function))
    assigned = {step.argval for step in steps if step.opname in ("STORE_ATTR", "STORE_GLOBAL")}
    others = [f.__globals__ for f in functions] + [getattr(x, "__dict__", None) for x in reached]
    places: list[tuple[Any, dict[Any, Any], set[str] | None]] = [(x, dict(x), None) for x in whole]
    places += [(x, dict(x), assigned) for x in others if assigned and isinstance(x, dict)]
    try:
        yield
    finally:
        for place, before, names in places:
            for name in names or {*place, *before}:
                if name not in before and name in place:
                    del place[name]
                elif name in before and place.get(name) is not before[name]:
                    place[name] = before[name]
        for own, members in lists:
            if list(map(id, own)) != list(map(id, members)):
                list.__init__(own, members)


def _named_by(starts: list[Any]) -> list[Any]:
    """`starts`, and all that the user's functions among them reach by a variable or attribute."""
    found: dict[int, Any] = {}
    owners, names = list[Any](), set[str]()
    while new := {id(x): x for x in starts if id(x) not in found}:
        found, starts = found | new, []
        for value in new.values():
            if isinstance(value, private.Function):
                starts.append(value.python_function)
            elif inspect.ismethod(value):
                starts.append(value.__func__)
                owners += [private.instance_of(value)] * _is_users(value.__func__)
            elif inspect.isfunction(value) and hasattr(value, "__wrapped__"):
                starts.append(value.__wrapped__)
            elif _is_users(value):
                names.update(value.__code__.co_names)
                with contextlib.suppress(ValueError):  # a variable that has no value yet
                    owners += [x for own in inspect.getclosurevars(value)[:2] for x in own.values()]
            elif not _LIBRARY.match(type(value).__module__):
                owners.append(value)  # such as a helper that a layer holds
        held = (
            {**vars(type(x)), **vars(x)}
            for x in owners
            if hasattr(x, "__dict__") and not inspect.ismodule(x)
        )
        starts += [*owners, *(own[name] for own in held for name in names & own.keys())]
    return list(found.values())


def _is_users(function: Any) -> bool:
    function = inspect.unwrap(function) if inspect.isfunction(function) else None
    return inspect.isfunction(function) and not _LIBRARY.match(function.__module__ or "")


def _rewinder(value: object) -> Callable[[], None] | None:
    if inspect.isroutine(value):  # such as `from numpy.random import normal`
        value = getattr(value, "__self__", None)
    if isinstance(value, np.random.Generator):
        return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return functools.partial(value.set_state, value.get_state())
    if type(value) is random.Random:
        return functools.partial(value.setstate, value.getstate())
    return None
