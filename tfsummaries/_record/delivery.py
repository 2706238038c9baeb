"""Sends an op's values to whatever is listening: a monitor, a v1 graph, or a default writer."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tfsummaries import _schema
from tfsummaries._record import backward, capture, internals, items, paths, standalone, tree, v1
from tfsummaries._record.arguments import Given, to_tensor
from tfsummaries._record.capture import Capture
from tfsummaries._record.items import Entry, Item
from tfsummaries._record.keras import functions
from tfsummaries._record.selections import Collections, membership
from tfsummaries._record.track import Track

Prepare = Callable[[tf.Tensor], tf.Tensor]


def is_resting() -> bool:
    """Whether this is an eager step that a monitor watches and does not record."""
    return capture.is_watched() and capture.current() is None and tf.executing_eagerly()


def send(
    table: str,
    kind: str,
    given: Sequence[Given],
    collections: Collections,
    step: Any,
    prepare: Prepare | None = None,
) -> None:
    names = membership(kind, collections)
    entries = [Entry(table, kind, _row(kind, one), names) for one in given]

    def item(entry: Entry, one: Given) -> Item:
        value = to_tensor(one.value)
        compared = one.variable if kind in ("gradient", "update") else None
        return Item(
            entry, prepare(tf.convert_to_tensor(value)) if prepare else value, to_tensor(compared)
        )

    def offer(active: Capture, track: Track) -> None:
        found = []
        with active.subject.guard("record a summary op"), internals.off_the_tape():
            for entry, one in zip(entries, given, strict=True):
                entry = _as_watched(entry, one, track)
                needed = kind == "activation" or track.wants(entry)
                found.append(item(entry, one) if needed else Item(entry, None))
        _offer(active, track, kind, found)

    _deliver(entries, offer, lambda: list(map(item, entries, given)), step)


def send_paths(
    name: str, terms: list[paths.Term], total: tf.Tensor, collections: frozenset[str], step: Any
) -> None:
    def offer(active: Capture, track: Track) -> None:
        with active.subject.guard("record a summary op"):
            merge = tree.join(track.prefix, name)
            paths.add_to(track, paths.rows(merge, merge, terms, total, collections))

    if not is_resting():
        rows = paths.rows(name, name, terms, total, collections)
        entries = [entry for entry, _ in rows]
        _deliver(entries, offer, lambda: [Item(entry, t.scaled()) for entry, t in rows], step)


def _row(kind: str, one: Given) -> _schema.Row:
    row = items.described(
        one.name,
        one.value if one.variable is None else one.variable,
        layer=one.layer,
        function=functions.of_tensor(one.value) if kind == "activation" else "",
        frozen=kind == "weight" and one.variable is not None and not one.variable.trainable,
    )
    return items.without_batch_size(row) if kind in _schema.ACTIVATION_KINDS else row


def _as_watched(entry: Entry, one: Given, track: Track) -> Entry:
    """A variable has the monitor's name for it; any other name gets its layer's path in front."""
    row = entry.row
    if not one.absolute:
        row = replace(row, name=tree.join(track.prefix, row.name))
    elif known := track.subject.tree.parameters.get(tree.key_of(one.variable)):
        row = replace(row, name=known.name, layer=known.layer, layer_type=known.layer_type)
    return replace(entry, row=row, explicit=entry.kind not in ("", "activation"))


def _offer(active: Capture, track: Track, kind: str, found: list[Item]) -> None:
    if kind == "gradient":
        backward.add_summed(active, track, found)
        return
    with active.subject.guard("record a summary op"):
        target = active.shared_track() if kind in _schema.WEIGHT_KINDS else track
        for item in found if target else ():
            if kind == "activation" and isinstance(item.value, tf.Tensor):
                if track.batch is None and item.value.shape.rank:
                    track.batch = item.value
                track.add_activation(item.entry, item.value, item.value, over_time=True)
            elif target:
                target.add(item)


def _deliver(
    entries: list[Entry],
    offer: Callable[[Capture, Track], None],
    make: Callable[[], list[Item]],
    step: Any,
) -> None:
    if not entries:
        return
    if capture.is_watched():
        if (active := capture.current()) and (track := active.track()):
            offer(active, track)
        elif active:
            active.skip(entries[0].row.name)
    elif (
        not tf.compat.v1.executing_eagerly_outside_functions()
        and not internals.has_default_writer()
    ):
        if not internals.in_v1_control_flow():
            v1.add(make())
        elif not internals.in_scratch_graph():
            _warn(entries, "is inside a loop, a branch or a function, which no summary can leave")
    elif not internals.has_default_writer() or (
        internals.current_graph() and internals.is_exporting()
    ):
        return
    elif internals.under_xla():
        _warn(entries, "is under XLA, where no writer works. A tfs.Monitor can record it")
    else:
        standalone.write(make, step)


def _warn(entries: list[Entry], reason: str) -> None:
    message = f"tfsummaries: {entries[0].row.name!r} is not recorded: it {reason}."
    warnings.warn(message, RuntimeWarning, stacklevel=2)
