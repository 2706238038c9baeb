"""The additive merges `y = sum of c_k * path_k` of a Functional model."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfsummaries._record.model import versions
from tfsummaries._record.model.functional import linear
from tfsummaries._record.model.functional.graph import Call, Graph, kernel_count


@dataclasses.dataclass(frozen=True)
class Site:
    """A runtime tensor, in one call of a layer or an operation within one call of the model."""

    operation: Any
    occurrence: int  # from 0, in execution order
    position: int | None  # among the tensors of the flattened (args, kwargs); None: the output
    among: int = 0  # how many such tensors the call has, if no optional input is absent


@dataclasses.dataclass(frozen=True)
class Path:
    name: str
    coefficient: float
    shortcut: bool
    site: Site  # of the unscaled tensor


@dataclasses.dataclass(frozen=True)
class Merge:
    name: str
    paths: tuple[Path, ...]
    total: Site
    neighbour: Any  # a layer whose block this merge belongs to


@dataclasses.dataclass(frozen=True)
class _Addend:
    source: Call
    coefficient: float
    site: Site


def find_merges(model: object) -> list[Merge]:
    """The merges of this model's own graph, in execution order; none unless it is Functional."""
    graph = Graph(model)
    absorbed: set[Call] = set()
    merges = []
    for call in reversed(graph.calls):  # from the end, so that a chain is met at its last sum
        if len(call.inputs) > 1 and call not in absorbed and not _adds_side_input(graph, call):
            weights = linear.coefficients(call)
            if weights is not None:
                terms = list(_terms(graph, call, weights, absorbed))
                merges.append(_merge(graph, call, terms))
    return merges[::-1]


def _adds_side_input(graph: Graph, call: Call) -> bool:
    return len(graph.main_parents(call)) == 1 < len(graph.parents(call))


def _terms(
    graph: Graph, call: Call, weights: list[float], absorbed: set[Call]
) -> Iterator[_Addend]:
    """A sum's terms, through the scalings and partial sums that serve nothing else."""
    pending = _inputs(call, weights, 1.0)[::-1]
    while pending:
        tensor, coefficient, site = pending.pop()
        source = graph.producer(tensor)
        is_own_merge = source.is_layer and len(source.inputs) > 1
        private = graph.is_used_once(tensor) and not (
            is_own_merge or _adds_side_input(graph, source)
        )
        inner = linear.coefficients(source) if private else None
        if inner is None:
            yield _Addend(source, coefficient, site)
        else:
            absorbed.add(source)
            pending += _inputs(source, inner, coefficient)[::-1]


def _inputs(call: Call, weights: list[float], scale: float) -> list[tuple[Any, float, Site]]:
    tensors = [a for a in call.arguments if versions.is_symbolic(a) or tf.is_tensor(a)]
    symbolic = [(i, t) for i, t in enumerate(tensors) if versions.is_symbolic(t)]
    return [
        (tensor, scale * weight, Site(call.operation, call.occurrence, position, len(tensors)))
        for (position, tensor), weight in zip(symbolic, weights, strict=True)
    ]


def _merge(graph: Graph, call: Call, terms: list[_Addend]) -> Merge:
    shortcut = _shortcut(graph, [term.source for term in terms])
    branches = [term for number, term in enumerate(terms) if number != shortcut]
    paths = [
        Path(name, terms[number].coefficient, number == shortcut, terms[number].site)
        for number, name in path_names(len(terms), shortcut).items()
    ]
    total = Site(call.operation, call.occurrence, None)
    return Merge(call.operation.name, tuple(paths), total, _neighbour(graph, call, branches))


def path_names(count: int, shortcut: int | None) -> dict[int, str]:
    """By the number of each term, with the shortcut first."""
    branches = [number for number in range(count) if number != shortcut]
    names = {} if shortcut is None else {shortcut: "shortcut"}
    for n, number in enumerate(branches, 1):
        names[number] = f"branch{n}" if len(branches) > 1 else "branch"
    return names


def _shortcut(graph: Graph, sources: list[Call]) -> int | None:
    """The identity path, or else the projection: the one path with the fewest kernels."""
    fork = graph.fork(sources)
    if fork is None:
        return None
    lengths = [
        -1
        if source is fork
        else sum(kernel_count(c.operation) for c in graph.between(fork, source))
        for source in sources
    ]
    shortest = min(lengths)
    return lengths.index(shortest) if lengths.count(shortest) == 1 else None


def _neighbour(graph: Graph, call: Call, branches: list[_Addend]) -> Any:
    if call.is_layer:
        return call.operation
    before = graph.ancestors(max((term.source for term in branches), key=lambda c: c.index))
    candidates = [*reversed(before), *graph.calls[call.index :]]
    return next((c for c in candidates if c.is_layer), before[0]).operation
