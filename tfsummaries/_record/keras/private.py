"""Every private Keras name that the recorder relies on."""

from typing import Any


def graph_nodes(model: object) -> list[tuple[Any, tuple[Any, ...], dict[str, Any], list[Any]]]:
    """`(operation, args, kwargs, outputs)` of a Functional model's nodes, in execution order.

    Input nodes are among them. Any other object has none.
    """
    by_depth = getattr(model, "_nodes_by_depth", None) or {}
    return [
        (node.operation, node.arguments.args, node.arguments.kwargs, node.outputs)
        for depth in sorted(by_depth, reverse=True)
        for node in by_depth[depth]
    ]
