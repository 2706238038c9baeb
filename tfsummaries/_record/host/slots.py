"""Where TensorFlow and the host meet.

A function that measures returns a *payload*: small tensors as they are, and results or partial
sums of the others. Its `Spec` says how to finish them into one float64 vector, and which number
lies where in that. Here payloads become measurements.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tfsummaries._core import schema
from tfsummaries._core.arrays import Array
from tfsummaries._core.schema import Row
from tfsummaries._core.statistics import TABLE
from tfsummaries._core.tags import histogram_tag
from tfsummaries._record.host import pooling, relations
from tfsummaries._record.host.measurement import AT, COLUMNS, Measurement, Measures
from tfsummaries._record.plan import items
from tfsummaries._record.plan.items import Entry
from tfsummaries._record.plan.selections import Due
from tfsummaries._write.grids import GRID_SIZE

# The vector begins with these, for cells that were not measured.
PREAMBLE = (math.nan, 0.0, 1.0)
NAN, ZERO, ONE = range(3)

MOST_REPEATS = 8  # a name that comes more often in one step is one pooled row

_SCALED = [AT[entry.name] for entry in TABLE.values() if entry.loss_scaled]

Payload = Sequence[Any]
Results = list[list[Array]]  # of each source


@dataclasses.dataclass(frozen=True)
class Source:
    """One computation, as the host gets it."""

    finish: Callable[[list[Any], bool], list[Array]]  # (its members, whether with a histogram)
    members: list[tuple[int, int]]  # each by its stream in the payload, and its place in that
    start: int  # where its first result goes in the vector
    width: int  # 0 for a result that stays apart: an image, traces, or figures of the task


@dataclasses.dataclass
class Slot:
    """Where the numbers of one entry lie."""

    entry: Entry
    forms: frozenset[str]
    sources: list[int] = dataclasses.field(default_factory=list)  # all needed, its own first
    cells: dict[str, int] = dataclasses.field(default_factory=dict)
    grid: int | None = None
    loss_scale: int = ONE
    vectors: tuple[str, ...] = ()  # the names of its source's further results


@dataclasses.dataclass(frozen=True, eq=False)
class Spec:
    """The meaning of a payload.

    Its first stream is of loose tensors. Each further one is a vector and the sizes of its parts.
    """

    slots: tuple[Slot, ...]
    sources: tuple[Source, ...]
    size: int  # of the vector
    joined_streams: int

    def finish(self, payload: Payload, needed: dict[int, bool]) -> tuple[Array, Results]:
        """`needed` has the sources to finish, and whether each is to have its histogram."""
        loose = len(payload) - 2 * self.joined_streams
        streams = [payload[:loose]] + [
            np.split(np.asarray(vector), np.cumsum(np.asarray(sizes)))
            for vector, sizes in zip(payload[loose::2], payload[loose + 1 :: 2], strict=True)
        ]
        vector, results = np.full(self.size, np.nan), [[np.zeros(0)]] * len(self.sources)
        vector[: len(PREAMBLE)] = PREAMBLE
        for number, histogram in needed.items():
            source = self.sources[number]
            members = [np.asarray(streams[stream][at]) for stream, at in source.members]
            results[number] = source.finish(members, histogram)
            if source.width:
                cells = results[number][0].reshape(-1)
                vector[source.start : source.start + len(cells)] = cells
        return vector, results


@dataclasses.dataclass(frozen=True)
class _Placed:
    slot: Slot
    row: Row  # under its final name
    piece: int
    forms: frozenset[str]
    call: int  # which part of a pooled row it is; 0 for any other


class PayloadReader:
    """How to read the payloads of the functions that ran in one step; built once, used often."""

    def __init__(self, specs: Sequence[Spec], due: Due | None = None) -> None:
        self._specs, placed = specs, list(_place(specs, due))
        self.calls = collections.Counter(  # how often each layer ran
            p.row.layer for p in placed if p.slot.entry.tensor[:2] == (schema.STATS, "activation")
        )
        self._needed: list[dict[int, bool]] = [{} for _ in specs]
        parts = collections.defaultdict(list)
        for p in placed:
            parts[p.call].append(p)
            needed = self._needed[p.piece]
            for number in p.slot.sources:
                needed[number] = needed.get(number, False) or "histogram" in p.forms
        self._parts = [_PartReader(placed) for placed in parts.values()]

    def read(self, payloads: Sequence[Payload]) -> Measurement:
        vectors, results = zip(*map(Spec.finish, self._specs, payloads, self._needed), strict=True)
        return pooling.pool([part.read(vectors, results) for part in self._parts])


class _PartReader:
    """Reads slots whose names all differ."""

    def __init__(self, placed: list[_Placed]) -> None:
        self._others = [p for p in placed if not _is_row(p)]
        self._grids = [
            (tag_of(p.slot.entry.kind, p.row.name), p.piece, p.slot.grid, p.slot.loss_scale)
            for p in placed
            if "histogram" in p.forms and p.slot.grid is not None
        ]
        members = collections.defaultdict(list)
        for p in placed:
            if _is_row(p) and "scalar" in p.forms:
                members[p.slot.entry.table, p.slot.entry.kind].append(p)
        self._tables = {key: _TableReader(rows) for key, rows in members.items()}

    def read(self, vectors: Sequence[Array], results: Sequence[Results]) -> Measurement:
        starts = np.cumsum([0, *map(len, vectors)])
        whole = np.concatenate(vectors)
        tables = {key: view.read(whole, starts, results) for key, view in self._tables.items()}
        result = Measurement(tables)
        for tag, piece, start, scale in self._grids:
            grid = result.grids[tag] = vectors[piece][start : start + GRID_SIZE]
            if scale != ONE:
                result.grids[tag] = np.concatenate([grid[:3] / vectors[piece][scale], grid[3:]])
        for p in self._others:
            _read_other(result, p, vectors[p.piece], results[p.piece])
        return result


def tag_of(kind: str, name: str) -> str:
    return histogram_tag(kind, name) if kind else name


class _TableReader:
    def __init__(self, members: list[_Placed]) -> None:
        self._rows = tuple(p.row for p in members)
        self._pieces = np.array([p.piece for p in members])
        self._scales = np.array([p.slot.loss_scale for p in members])
        self._cells = np.array([[p.slot.cells.get(c, -1) for c in COLUMNS] for p in members])
        self._applies = self._cells >= 0
        self._cells[~self._applies] = NAN
        self._with_vectors = [p for p in members if p.slot.vectors]

    def read(self, whole: Array, starts: Any, results: Sequence[Results]) -> Measures:
        offsets = starts[self._pieces]
        values = whole[self._cells + offsets[:, None]]
        with np.errstate(all="ignore"):
            values[:, _SCALED] /= whole[self._scales + offsets][:, None]
        vectors = {}
        for p in self._with_vectors:
            further = results[p.piece][p.slot.sources[0]][1:]
            vectors[p.row.name] = dict(zip(p.slot.vectors, further, strict=True))
        return Measures(self._rows, values, self._applies.copy(), vectors)


def _is_row(placed: _Placed) -> bool:
    return placed.slot.entry.table in (schema.STATS, schema.PATHS, schema.INPUTS)


def _read_other(result: Measurement, p: _Placed, vector: Array, results: Results) -> None:
    slot, name, table = p.slot, p.row.name, p.slot.entry.table
    if table in (items.SCALAR, items.METRIC):
        target = result.scalars if table == items.SCALAR else result.metrics
        value, size = vector[slot.cells["value"]], vector[slot.cells.get("size", ONE)]
        target[name] = (float(value), float(size))
    elif table == items.IMAGE:
        result.images[name] = results[slot.sources[0]][0]
    elif table == items.SAMPLE:
        result.samples[name] = [relations.kept(name, results[slot.sources[0]][0])]
    elif table == items.EXAMPLE:
        result.examples[name] = results[slot.sources[0]][0]
    elif table in (schema.TASK, schema.TRACES):
        traces = result.time_steps if slot.entry.kind == "activation" else result.traces
        values = results[slot.sources[0]][0].astype(np.float64)
        (result.task if table == schema.TASK else traces)[name] = (p.row, values)


def _place(specs: Sequence[Spec], due: Due | None) -> Iterator[_Placed]:
    """The due slots, under their final names. A name that comes again is numbered or pooled."""
    slots = [
        (piece, slot, slot.forms & slot.entry.due_forms(due) if due else slot.forms)
        for piece, spec in enumerate(specs)
        for slot in spec.slots
    ]
    # An op may name a tensor that the monitor captures by itself. It is written only once.
    captured: dict[object, set[str]] = collections.defaultdict(set)
    from_ops = set()
    for _, slot, forms in slots:
        is_missing_gradient = slot.cells.get("count") == ZERO
        if slot.entry.explicit and forms:
            from_ops.add(slot.entry.tensor)
        elif not slot.entry.explicit and not is_missing_gradient:
            captured[slot.entry.tensor] |= forms
    # Each function numbers its repeats from 1, so those of the functions before it are added.
    so_far: dict[object, int] = {}
    kept = []
    for piece, members in itertools.groupby(slots, key=lambda placed: placed[0]):
        earlier = dict(so_far)
        for _, slot, forms in members:
            entry = slot.entry
            repeat = so_far[entry.series] = earlier.get(entry.series, 0) + entry.repeat
            if entry.explicit:
                forms = forms - captured[entry.tensor]
            elif entry.tensor in from_ops and not captured[entry.tensor]:
                continue  # an op supplies the gradient that the monitor did not see
            if forms:
                kept.append((slot, piece, forms, repeat))
    for slot, piece, forms, repeat in kept:
        if so_far[slot.entry.series] > MOST_REPEATS:
            yield _Placed(slot, slot.entry.row, piece, forms, repeat - 1)
        else:
            yield _Placed(slot, renamed(slot.entry.row, repeat), piece, forms, 0)


def renamed(row: Row, repeat: int) -> Row:
    if repeat == 1:
        return row
    if row.merge:
        merge = items.numbered(row.merge, repeat)
        return dataclasses.replace(row, name=f"{merge}/{row.path}", merge=merge)
    return dataclasses.replace(row, name=items.numbered(row.name, repeat))
