"""What the user's code can reach when it is traced, and how to undo what it stores there."""

import contextlib
import dis
import inspect
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tfsummaries._record.tf import private

_LIBRARY = re.compile(r"(builtins|tensorflow|keras|tf_keras|numpy|tfsummaries)\b")
_ABSENT = object()


def reached_from(starts: list[Any]) -> list[Any]:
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
                owners += [private.instance_of(value)] * is_users(value.__func__)
            elif inspect.isfunction(value) and hasattr(value, "__wrapped__"):
                starts.append(value.__wrapped__)
            elif is_users(value):
                names.update(value.__code__.co_names)
                owners += map(value.__globals__.get, _operands([value], "LOAD_GLOBAL"))
                with contextlib.suppress(ValueError):  # a variable that has no value yet
                    owners += inspect.getclosurevars(value).nonlocals.values()
            elif not _LIBRARY.match(type(value).__module__):
                owners.append(value)  # such as a helper that a layer holds
        held = (
            {**vars(type(x)), **vars(x)}
            for x in owners
            if hasattr(x, "__dict__") and not inspect.ismodule(x)
        )
        starts += [*owners, *(own[name] for own in held for name in names & own.keys())]
    return list(found.values())


def is_users(function: Any) -> bool:
    function = inspect.unwrap(function) if inspect.isfunction(function) else None
    return inspect.isfunction(function) and not _LIBRARY.match(function.__module__ or "")


@contextlib.contextmanager
def stores_undone(layers: list[Any], reached: list[Any]) -> Iterator[None]:
    """Puts back what the user's functions among the `reached` may change, and no more.

    The rest may be another thread's, as `stop_training` is. So it is the attributes and globals
    that they assign to, the layers' lists and dicts that they name, and Keras' private attributes.
    """
    functions = list(filter(is_users, reached))
    assigned = _operands(functions, "STORE_ATTR", "STORE_GLOBAL")
    named = {name for function in functions for name in function.__code__.co_names}
    spaces = [f.__globals__ for f in functions] + [getattr(x, "__dict__", None) for x in reached]
    places: list[tuple[Any, set[str]]] = [(x, assigned) for x in spaces if isinstance(x, dict)]
    places += [(own, {name for name in own if name[0] == "_"}) for own in map(vars, layers)]
    values = [(own, name, own.get(name, _ABSENT)) for own, names in places for name in names]
    held = [x for own in map(vars, layers) for n, x in own.items() if n in named or n[0] == "_"]
    lists = [(x, list(x)) for x in held if isinstance(x, list)]
    dicts = [(x, dict(x)) for x in held if isinstance(x, dict)]
    try:
        yield
    finally:
        values += [(x, key, old.get(key, _ABSENT)) for x, old in dicts for key in {*x, *old}]
        for place, name, value in values:
            if value is _ABSENT and name in place:
                del place[name]
            elif place.get(name, _ABSENT) is not value:
                place[name] = value
        for own, members in lists:
            if list(map(id, own)) != list(map(id, members)):
                own[:] = members


def _operands(functions: Iterable[Any], *operations: str) -> set[str]:
    steps = (step for function in functions for step in dis.get_instructions(function))
    return {step.argval for step in steps if step.opname in operations}
