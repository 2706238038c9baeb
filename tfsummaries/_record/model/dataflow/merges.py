"""Residual merges `y = sum of c_k * path_k`, among weighted sums of any origin.

An adapter supplies the sums: `sums.py` from the ops of a layer's own code, and
`functional/calls.py` from the calls in a Functional model's graph.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")  # what stands for a tensor in an adapter
Terms = list[tuple[T, float]]  # each tensor is before its coefficient
Paths = dict[str, tuple[T, float]]  # the same by name, with the shortcut first


def find(
    sums: Mapping[T, Terms[T]],
    private: Collection[T],
    lengths: Callable[[Terms[T]], Sequence[float] | None],
) -> dict[T, Paths[T]]:
    """The paths of each sum that is a merge. `sums` are in order, and a scaling has one term.

    The `private` sums serve one other alone, and become part of it if the whole is a merge.
    `lengths` measures the way from the fork to each term, or says that the terms are no merge.
    """
    scalings = {total for total in private if len(sums[total]) == 1}
    found: dict[T, Paths[T]] = {}
    taken: set[T] = set()
    for total in reversed(list(sums)):  # from the end, so that a chain is met at its last sum
        if total in taken or len(sums[total]) < 2:
            continue
        for opened in (private, scalings):
            parts = list(_expanded(total, sums, opened))
            terms = [part for part in parts if part[0] not in opened]
            if (measured := lengths(terms)) is not None:
                found[total] = _named(terms, shortest(measured))
                taken.update(part for part, _ in parts if part in opened)
                break
    return dict(reversed(found.items()))


def shortest(lengths: Sequence[float]) -> int | None:
    """The position of the shortcut. Where paths tie there is none."""
    least = min(lengths)
    return lengths.index(least) if lengths.count(least) == 1 else None


def _expanded(
    total: T, sums: Mapping[T, Terms[T]], opened: Collection[T]
) -> Iterator[tuple[T, float]]:
    """A sum's terms, each of `opened` followed by its own."""
    pending = sums[total][::-1]
    while pending:
        term, coefficient = pending.pop()
        yield term, coefficient
        if term in opened:
            pending += [(inner, coefficient * factor) for inner, factor in reversed(sums[term])]


def _named(terms: Terms[T], shortcut: int | None) -> Paths[T]:
    branches = [term for number, term in enumerate(terms) if number != shortcut]
    paths = {} if shortcut is None else {"shortcut": terms[shortcut]}
    for number, term in enumerate(branches, 1):
        paths[f"branch{number}" if len(branches) > 1 else "branch"] = term
    return paths
