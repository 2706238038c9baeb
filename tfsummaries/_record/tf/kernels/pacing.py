"""Keeps a step from running ahead of its reductions, while their tensors pile up in memory."""

import collections
import dataclasses

import tensorflow as tf

from tfsummaries._record.tf import private

# Elements that may await their reduction. With none, the step stands still after each tensor.
# The bound is approximate, as the size of an axis that the graph does not know is a guess.
BACKLOG = 6_000_000


@dataclasses.dataclass
class _Held:
    """A tensor that stays in memory until it is reduced."""

    order: int
    size: int
    users: list[tf.Operation]
    reductions: list[tf.Operation] = dataclasses.field(default_factory=list)


class Pacing:
    """The ops that use a tensor wait for earlier reductions, until the backlog has room for it.

    Its own reduction is always free to overlap with the step. No cycle can arise, since an op only
    waits for the reductions of tensors that were made before its input.
    """

    def __init__(self) -> None:
        self._held: dict[int, _Held] = {}

    def expect(self, x: tf.Tensor, size: int) -> None:
        """Call this before any reduction is made, as those must not count among the users."""
        if tf.is_symbolic_tensor(x) and x.graph is private.current_graph():
            self._held[id(x)] = _Held(private.op_number(x.op), size, x.consumers())

    def add(self, x: tf.Tensor, result: tf.Tensor) -> None:
        if id(x) in self._held:
            self._held[id(x)].reductions.append(result.op)

    def apply(self) -> None:
        backlog: collections.deque[_Held] = collections.deque()
        reduced = [held for held in self._held.values() if held.reductions]
        for held in sorted(reduced, key=lambda held: held.order):
            while held.users and backlog and held.size + sum(h.size for h in backlog) > BACKLOG:
                reductions = backlog.popleft().reductions
                for user in held.users:
                    private.run_after(user, reductions)
            backlog.append(held)
