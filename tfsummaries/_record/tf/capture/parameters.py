"""Weights, updates and traces: measured between steps.

So they need no hook, and the update is the real change, whatever made it.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from tfsummaries._core import schema
from tfsummaries._record.host.compose import evenly_spaced
from tfsummaries._record.host.slots import Spec
from tfsummaries._record.model import keras_private
from tfsummaries._record.model.tree import Parameter, local_copy
from tfsummaries._record.plan import items
from tfsummaries._record.plan.items import Entry, Item
from tfsummaries._record.plan.selections import Due, membership
from tfsummaries._record.tf import private
from tfsummaries._record.tf.capture.context import Context
from tfsummaries._record.tf.kernels import packing

_MOST_PLANS = 16


def entry_of(parameter: Parameter, kind: str, table: str = schema.STATS, **fields: Any) -> Entry:
    fields |= {"layer": parameter.layer, "layer_type": parameter.layer_type}
    row = items.described(parameter.name, parameter.variable, **fields)
    return Entry(table, kind, row, membership(kind))


def _needed(context: Context, due: Due) -> bool:
    wanted = [(kind, form) for kind in ("weight", "update") for form in ("scalar", "histogram")]
    if context.options.traces:
        wanted.append(("weight", "trace"))
    return any(due.holds(membership(kind), form) for kind, form in wanted)


class Snapshots:
    """Variables as they were before the step. TensorFlow copies one only when it is written."""

    def __init__(self, context: Context, due: Due | None) -> None:
        self._context = context
        self._needed = due is not None and _needed(context, due)
        self.values: dict[int, tf.Tensor] = {}

    @property
    def nbytes(self) -> int:
        """Of the copies that the step will cause."""
        known = self._context.model.tree.parameters
        trained = (x for key, x in self.values.items() if key not in known or known[key].trainable)
        return sum(x.shape.num_elements() * x.dtype.size for x in trained)

    def take(self, variables: Iterable[Any]) -> None:
        """Of those that have none yet, as when a step builds its model."""
        if self._needed and tf.executing_eagerly():
            with private.off_the_tape():
                for variable in map(keras_private.backing_variable, variables):
                    if id(variable) not in self.values:
                        self.values[id(variable)] = private.read(local_copy(variable))

    def release(self) -> None:
        """Give their memory back, and this step's weights and updates with it."""
        self._needed = False
        self.values.clear()

    def take_all(self) -> None:
        if self._needed:
            self.take(p.variable for p in self._context.model.tree.parameters.values())


@dataclasses.dataclass
class _Plan:
    entries: list[tuple[Parameter, Entry]]
    spec: Spec | None = None  # the first step's, since one that is met again has its reader ready
    places: list[int] | None = None  # where the payload is just some of the values: which ones


class Parameters:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._plans: dict[object, _Plan] = {}

    def note_collections(self) -> None:
        for parameter in self._context.model.tree.parameters.values():
            list(self._entries(parameter, parameter.trainable))

    def measure(
        self, before: dict[int, tf.Tensor], due: Due, compiled: bool, applied: set[str]
    ) -> tuple[Spec, list[tf.Tensor]]:
        """Those that an optimizer was `applied` to count as trained, though frozen again by now."""
        known = self._context.model.tree.parameters
        trained = {p: p.trainable or p.name in applied for k, p in known.items() if k in before}
        key = (tuple((id(p.variable), p.name, on) for p, on in trained.items()), due, compiled)
        if key not in self._plans:
            if len(self._plans) == _MOST_PLANS:
                self._plans.clear()
            entries = [(p, e) for p, on in trained.items() for e in self._entries(p, on)]
            self._plans[key] = _Plan([(p, e) for p, e in entries if e.due_forms(due)])
        plan = self._plans[key]
        with private.off_the_tape():
            pairs = [
                (before[id(p.variable)], _after(p) if entry.kind == "update" else None)
                for p, entry in plan.entries
            ]
            values = [value for pair in pairs for value in pair]
            if plan.spec and plan.places:
                return plan.spec, [values[place] for place in plan.places]
            found = [
                (self._item(entry, *pair), entry.due_forms(due))
                for (_, entry), pair in zip(plan.entries, pairs, strict=True)
            ]
            spec, payload = packing.pack(found, packing.Setting(compiled=compiled))
        places = {id(value): place for place, value in enumerate(values)}
        if all(id(x) in places for x in payload):
            plan.places = [places[id(x)] for x in payload]
        plan.spec = plan.spec or spec
        return plan.spec, payload

    def _entries(self, parameter: Parameter, trainable: bool) -> Iterator[Entry]:
        entries = []
        if parameter.is_weight:
            entries.append(entry_of(parameter, "weight", frozen=not trainable))
            if trainable:
                entries.append(entry_of(parameter, "update"))
        if self._context.options.traces and parameter.variable.shape.num_elements():
            entries.append(entry_of(parameter, "weight", schema.TRACES))
        return filter(self._context.admits, entries)

    def _item(self, entry: Entry, old: tf.Tensor, new: tf.Tensor | None) -> Item:
        if entry.table == schema.TRACES:
            indices = evenly_spaced(old.shape.num_elements(), self._context.options.traces)
            return Item(entry, tf.gather(tf.reshape(old, [-1]), tf.constant(indices, tf.int64)))
        if entry.kind == "weight":
            return Item(entry, old)
        return Item(entry, packing.Change(new, old), old)


def _after(parameter: Parameter) -> tf.Tensor:
    return private.read(local_copy(parameter.variable))
