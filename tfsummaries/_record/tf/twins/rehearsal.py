"""Runs a twin so that it leaves no trace: without the writes that its results do not need.

The optimizer's are among those. What is left, such as moving statistics and seeds, is put back.
"""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfsummaries._record.tf import private
from tfsummaries._record.tf.twins import graphs

# A larger copy would cause the shortage that it insures against. room.py prevents that instead.
MOST_BYTES = 2**24
_serial = itertools.count()


class Undoable:
    """A concrete function, whole or `pruned`, with a way back to the state before it."""

    def __init__(self, concrete: Any, *, pruned: bool) -> None:
        self._concrete = concrete
        function = self._pruned(concrete.function_def) if pruned else concrete.function_def
        self._name, self._written = function.signature.name, graphs.written_inputs(function)
        self.state = graphs.State(self._name)

    def prepare(self, arguments: Any) -> tuple[Callable[[], Any], Callable[[], None]] | None:
        """What makes the call, and what undoes it. None where nothing could.

        TensorFlow copies a variable only when it is written while we hold its value.
        """
        if self.state.has_effects(arguments):
            return None
        inputs, values, size = private.flat_inputs(self._concrete, *arguments), [], 0
        for handle in (inputs[number] for number in self._written):
            if dtype := private.variable_dtype(handle):
                value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
                values.append((handle, value))
                if (size := size + value.shape.num_elements() * dtype.size) > MOST_BYTES:
                    return None

        def undo() -> None:
            for handle, value in values:
                tf.raw_ops.AssignVariableOp(resource=handle, value=value)

        return functools.partial(private.call_as, self._concrete, self._name, inputs), undo

    def _pruned(self, whole: Any) -> Any:
        function = type(whole)()
        function.CopyFrom(whole)
        function.signature.name += f"_rehearsal_{next(_serial)}"
        function.ClearField("control_ret")
        function.signature.ClearField("control_output")
        nodes = {node.name: node for node in function.node_def}
        results = {graphs.source(reference) for reference in function.ret.values()} & nodes.keys()
        for name in results:  # a `tf.function` makes each wait for all its writes
            nodes[name].input[:] = [x for x in nodes[name].input if x[0] != "^"]
        # The other replicas and workers would wait for ever for one that dropped its share.
        shares = [name for name, node in nodes.items() if graphs.is_collective(node)]
        function.control_ret.update({name: name for name in shares})
        function.signature.control_output.extend(shares)
        kept = list(graphs.inputs_first(nodes, [*results, *shares]))
        awaited = {x[1:] for node in kept for x in node.input if x[0] == "^"}
        for node in kept:
            if node.op in graphs.CALLS and node.name not in awaited:
                inner = self._pruned(private.function_def(node.attr["f"].func.name))
                node.attr["f"].func.name = inner.signature.name
                read = set(range(len(inner.signature.input_arg))) - graphs.written_inputs(inner)
                node.attr[graphs.READ_ONLY].list.i[:] = sorted(read)
        function.ClearField("node_def")
        function.node_def.extend(kept)
        weakref.finalize(self, private.register(function)).atexit = False
        return function
