"""Whether a twin computes all that the user's own graph does, in the same way.

Each value gets a hash of the op that makes it and of that op's inputs, back to the arguments and
the variables. Names, and ops that only the statistics need, then make no difference.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfsummaries._record.tf import private
from tfsummaries._record.tf.twins import graphs

# These attributes, and all but the first input of these ops, differ from trace to trace.
_ARBITRARY_ATTRIBUTES = ("token", "shared_name", "message")
_ONE_TELLING_INPUT = ("Assert", "CollectiveReduceV2", "CollectiveGatherV2")

Hashes = tuple[list[bytes], set[bytes]]  # of a function's results, and of its effects


def are_alike(original: Any, twin: Any) -> bool:
    """For two concrete functions. The twin has further results behind the original's."""
    if written(original) != written(twin):
        return False
    (results, effects), (own_results, own_effects) = map(_of_concrete, (original, twin))
    return own_results[: len(results)] == results and effects <= own_effects


def repeats(loop: Any, single: Any) -> bool:
    """Whether a loop writes on each turn what `single` does. Both take the same arguments."""
    return _of_concrete(single)[1] <= _of_concrete(loop)[1]


def written(concrete: Any) -> set[int]:
    """The variables that it may change, by the id of each one's handle."""
    inputs, outside = concrete.graph.inputs, _captures(concrete.graph)
    numbers = graphs.written_inputs(concrete.function_def)
    return {id(outside.get(id(inputs[number]))) for number in numbers}


def _captures(graph: Any) -> dict[int, tf.Tensor]:
    return dict(zip(map(id, graph.internal_captures), graph.external_captures, strict=True))


def _of_concrete(concrete: Any) -> Hashes:
    graph, outside = concrete.graph, _captures(concrete.graph)
    deferred = set(map(id, graph.deferred_internal_captures))

    def of_input(number: int, x: tf.Tensor) -> bytes:
        if (value := outside.get(id(x))) is None:
            return _hash(id(x) in deferred or number, x.dtype, x.shape)
        is_handle = x.dtype in (tf.resource, tf.variant)
        return _hash(id(value) if is_handle else tf.io.serialize_tensor(value).numpy())

    return _of_function(concrete.function_def, [of_input(*x) for x in enumerate(graph.inputs)])


def _of_function(function: Any, inputs: Sequence[bytes]) -> Hashes:
    arguments = dict(zip((a.name for a in function.signature.input_arg), inputs, strict=True))
    nodes, hashes = {node.name: node for node in function.node_def}, dict[str, bytes]()
    calls, effects = dict[str, Hashes](), set[bytes]()

    def of_value(reference: str) -> bytes:
        name, _, output = reference.partition(":")
        if not output:
            return arguments[name]
        if name in calls:  # as if the called function stood here
            return calls[name][0][int(output.rpartition(":")[2])]
        return _hash(hashes[name], output)

    for node in graphs.inputs_first(nodes, nodes):
        given = [of_value(reference) for reference in node.input if reference[0] != "^"]
        if node.op in graphs.CALLS:
            calls[node.name] = _of_function(private.function_def(node.attr["f"].func.name), given)
        elif node.op in _ONE_TELLING_INPUT:
            hashes[node.name] = _hash(node.op, given[0])
        else:
            # A loop's body gets the values of its first turn; a branch, those after the test.
            inner = [
                _of_function(body, given[len(given) - len(body.signature.input_arg) :])
                for body in map(private.function_def, graphs.bodies_of(node))
            ]
            parts = [(results, sorted(own)) for results, own in inner]
            hashes[node.name] = _hash(node.op, node.device, *_attributes(node), *parts, *given)
            effects.update(*(own for _, own in inner))
    for name in _needed_for_their_effects(function, nodes):
        effects |= calls[name][1] if name in calls else {hashes[name]}
    return [of_value(function.ret[a.name]) for a in function.signature.output_arg], effects


def _needed_for_their_effects(function: Any, nodes: dict[str, Any]) -> set[str]:
    """The nodes that the function or any op waits for, without the NoOps that only group them."""
    awaited = {x[1:] for node in nodes.values() for x in node.input if x[0] == "^"}
    awaited.update(function.control_ret.values())
    return {name for name in awaited if name in nodes and nodes[name].op != "NoOp"}


def _attributes(node: Any) -> Iterator[object]:
    for name, value in sorted(node.attr.items()):
        is_body = value.func.name or value.list.func
        if not (name.startswith("_") or name in _ARBITRARY_ATTRIBUTES or is_body):
            yield name, value.SerializeToString(deterministic=True)


def _hash(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()
