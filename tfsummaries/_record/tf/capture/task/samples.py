"""What the host needs to relate labels to inputs, and one batch to another. It is not written."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfsummaries._record.host import relations
from tfsummaries._record.plan.items import SAMPLE, Item, activation_entry

_SAMPLE, _PRINTED = 2**17, 2**20  # elements of one tensor
_GUESSED_SIZE = 2**12


def items(
    inputs: Mapping[str, tf.Tensor],
    labels: Sequence[tuple[str, tf.Tensor, Any]],
    *,
    evaluating: bool,
    is_masked: bool,
) -> Iterator[Item]:
    """`labels` have their name and their mask."""
    tensors = {**inputs, **{name: x for name, x, _ in labels}}
    tensors = {name: x for name, x in tensors.items() if x.shape.rank}
    size = max((x.shape[1:].num_elements() or _GUESSED_SIZE for x in tensors.values()), default=1)
    count = min(max(_SAMPLE // size, relations.FEWEST_IN_SAMPLE), 128)
    for name, x in tensors.items():
        first = x[: min(max(_PRINTED // size, 1), 512)]
        yield Item(activation_entry(SAMPLE, relations.PRINT + name), first)
        if not evaluating and x.dtype != tf.string:
            yield Item(activation_entry(SAMPLE, name), x[:count])
    for name, _, mask in () if evaluating else labels:
        if mask is not None and mask.shape.rank:
            yield Item(activation_entry(SAMPLE, relations.MASK + name), mask[:count])
    if is_masked and not evaluating:
        yield Item(activation_entry(SAMPLE, relations.MASK), tf.constant(True))
