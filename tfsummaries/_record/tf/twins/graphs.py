"""What a traced function does, read from its `FunctionDef`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from tfsummaries._record.tf import private

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
READ_ONLY = "_read_only_resource_inputs"  # an attribute of calls, branches and loops
_READS = re.compile(r"ReadVariableOp|ResourceGather|VariableShape|VarIsInitializedOp")
_COLLECTIVE = re.compile(r"Collective|Nccl")
# Ops with a state that can run again once the variables are put back.
_REPEATABLE = re.compile(
    r"Variable|^Resource|^Rng|^Assert|^CheckNumerics|^LookupTable(Find|Size)|^Collective|^Nccl|"
    r"^(StatefulPartitionedCall|If|While|Case)$"
)


class State:
    """What a function and all that it calls depend on, besides arguments and variables."""

    def __init__(self, name: str) -> None:
        self.is_noisy = self.is_seeded = False  # seeded noise would start again in a copy
        self._effects: set[str] = set()
        self._read(name, compiled=False)

    def has_effects(self, arguments: object) -> bool:
        """Whether it does what cannot be undone, such as taking a batch or calling Python."""
        repeats = any(hasattr(x, "repeats_its_batch") for x in tf.nest.flatten(arguments))
        return bool(self._effects - {"IteratorGetNext"} if repeats else self._effects)

    def _read(self, name: str, compiled: bool) -> None:
        function = private.function_def(name)
        compiled |= "_XlaMustCompile" in function.attr and function.attr["_XlaMustCompile"].b
        for node in function.node_def:
            if "seed2" in node.attr:
                self.is_noisy = True
                # XLA ignores seeds.
                self.is_seeded |= not compiled and bool(node.attr["seed"].i or node.attr["seed2"].i)
            elif private.is_stateful(node.op) and not (compiled or _REPEATABLE.search(node.op)):
                self._effects.add(node.op)
            for body in bodies_of(node):
                self._read(body, compiled)


def is_collective(node: Any) -> bool:
    return bool(_COLLECTIVE.match(node.op))


def source(reference: str) -> str:
    """The node or argument behind an input, which is `name`, `name:output:0` or `^name`."""
    return reference.lstrip("^").partition(":")[0]


def bodies_of(node: Any) -> list[str]:
    """The functions that a call, a branch or a loop runs."""
    values = (value for _, value in sorted(node.attr.items()))
    return [f.name for value in values for f in (value.func, *value.list.func) if f.name]


def written_inputs(function: Any) -> set[int]:
    """The numbers of the variables and other resources that it may change."""
    arguments, resource = enumerate(function.signature.input_arg), tf.resource.as_datatype_enum
    numbers = {a.name: number for number, a in arguments if a.type == resource}
    written = set()
    for node in (node for node in function.node_def if not _READS.match(node.op)):
        read = set(node.attr[READ_ONLY].list.i if READ_ONLY in node.attr else ())
        written |= {numbers[x] for n, x in enumerate(node.input) if x in numbers and n not in read}
    return written


def inputs_first(nodes: dict[str, Any], ends: Iterable[str]) -> Iterator[Any]:
    """These and all that they need. Without recursion: a graph can be thousands of ops deep."""
    done, waiting = set(), sorted(ends, reverse=True)
    while waiting:
        node = nodes[waiting[-1]]
        if missing := [x for x in map(source, node.input) if x in nodes and x not in done]:
            waiting += missing
        elif waiting.pop() not in done:
            done.add(node.name)
            yield node
