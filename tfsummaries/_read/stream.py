"""Everything in a run, in the order written, for export and `list`.

A `Run` holds all scalars in memory and hides what restarts replaced. A stream need do neither.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tfsummaries._core.arrays import Array, Ints, Mask
from tfsummaries._core.blocks import BlockRule
from tfsummaries._core.errors import InputError
from tfsummaries._core.schema import INPUTS, PATHS, STATS, TASK, TRACES, Layout, Row
from tfsummaries._read.events import wire
from tfsummaries._read.events.decode import Decoder
from tfsummaries._read.events.histograms import Histogram
from tfsummaries._read.events.points import Points, latest_of_each
from tfsummaries._read.events.values import (
    FETCHED,
    HISTOGRAM,
    HPARAMS,
    SCALAR,
    TENSORS,
    TEXT,
    Setting,
    Value,
)
from tfsummaries._read.index.file_index import Advance, FileIndex
from tfsummaries._read.index.run_files import RunFiles
from tfsummaries._read.index.run_index import RunIndex
from tfsummaries._read.notices import Notice
from tfsummaries._read.run import Run
from tfsummaries._read.tensors import conventions
from tfsummaries._read.tensors.foreign import ForeignTables
from tfsummaries._read.tensors.packed import OwnTables
from tfsummaries._read.tensors.tensors import TensorIndex, TensorReader

BATCH_ROWS = 16_000  # few enough for the work on them to stay in the processor's cache
_NEVER = np.iinfo(np.int64).max
_ROW_NOUNS = {
    STATS: "tensors",
    PATHS: "paths and sums",
    TRACES: "entries",
    INPUTS: "tensors",
    TASK: "figures",
}

# Given the steps of some values, marks those to fetch.
StepFilter = Callable[[Ints], Mask]
T = TypeVar("T")


class Logged(NamedTuple):
    """One value of a tag: an array, or a list of strings."""

    tag: str
    step: int
    wall_time: float
    value: Any


@dataclasses.dataclass(frozen=True)
class Tally:
    """How many values a tag has, and its lowest and highest step."""

    count: int
    first: int
    last: int

    @classmethod
    def of(cls, steps: Ints) -> "Tally":
        return cls(len(steps), int(steps.min()), int(steps.max()))


class RunStream(TensorReader):
    """Every pass sees the files as they were when the stream was made, though they may grow.

    Only `scalars` and `notices` work before `survey`. With `latest`, the files of models that a
    later one has superseded are not read.
    """

    def __init__(self, run: Run, *, latest: bool = False) -> None:
        self.name = run.name
        self.tags: list[str] = []  # by number, as far as the current pass has come
        self.tallies: dict[str, Tally] = {}  # of scalars, after `survey`
        self._conventions = run.conventions
        self._listing = RunFiles()
        self._listing.update(sources := run.lister())
        self.paths = [source.path for source in sources]  # also of those that are skipped
        self._files = self._listing.current if latest else self._listing.files
        self.size = sum(file.status.size for file in self._files)
        self.file_count = len(self._files)
        self.superseded_count = len(self._listing.files) - len(self._listing.current)
        self._indexes: list[FileIndex] = []
        self._failures: dict[object, Notice] = {}
        self._lowest: list[tuple[Ints, Ints]] = []  # of each batch: its tags, their lowest steps
        self._tensors: TensorIndex | None = None

    def tensors(self) -> TensorIndex:
        assert self._tensors is not None, "survey() comes first"
        return self._tensors

    def notices(self) -> list[Notice]:
        found = [*self._listing.notices, *(n for index in self._indexes for n in index.notices())]
        orphans = self._tensors.notices() if self._tensors else []
        return [*found, *orphans, *self._failures.values()]

    def survey(self, advance: Advance | None) -> None:
        """Count the scalars, index the rest, and keep the scalars that describe tensors."""
        decoder = Decoder()
        known = conventions.in_force(self._conventions, of_histograms=False)
        wanted: list[bool] = []
        counts, firsts, lasts = (np.empty(0, np.int64) for _ in range(3))
        order: dict[int, None] = {}
        for index, flat in self._batches(decoder, advance):
            new = self.tags[len(wanted) :]
            wanted += [conventions.recognise(tag, known) is not None for tag in new]
            counts = np.append(counts, np.zeros(len(new), np.int64))
            firsts = np.append(firsts, np.full(len(new), _NEVER))
            lasts = np.append(lasts, np.full(len(new), -_NEVER - 1))
            here = np.bincount(flat.tags, minlength=len(wanted))
            if (here > 0)[counts == 0].any():
                order.update(dict.fromkeys(flat.tags[counts[flat.tags] == 0].tolist()))
            lowest = np.full(len(wanted), _NEVER)
            np.minimum.at(lowest, flat.tags, flat.steps)
            np.maximum.at(lasts, flat.tags, flat.steps)
            counts, firsts = counts + here, np.minimum(firsts, lowest)
            self._lowest.append((np.flatnonzero(here), lowest[here > 0]))
            if any(wanted) and len((kept := flat[np.array(wanted)[flat.tags]]).tags):
                index.keep(kept)
        self.tallies = {
            self.tags[n]: Tally(int(counts[n]), int(firsts[n]), int(lasts[n])) for n in order
        }
        surveyed = RunIndex(self._indexes, decoder.registry, self._failures)
        self._tensors = TensorIndex(surveyed, self._conventions)

    def scalars(self, advance: Advance | None, *, latest: bool = False) -> Iterator[Points]:
        """All points in the order written; or, after `survey`, those that no restart replaced."""
        floors = self._floors() if latest else []
        for _, flat in self._batches(Decoder(), advance):
            if floors:
                tags, steps = floors.pop()
                keep = latest_of_each(np.append(flat.tags, tags), np.append(flat.steps, steps))
                yield flat[keep[: len(flat.tags)]]
            else:
                yield flat

    def histograms(
        self, tags: Collection[str], in_range: StepFilter, advance: Advance, latest: bool
    ) -> Iterator[Histogram]:
        index = self.tensors().index
        numbers = index.spans_of({g for tag in tags for g in index.histogram_groups[tag]})
        current: dict[str, set[int]] = {}  # each tag's spans that no restart has replaced
        shared: dict[tuple[int, ...], set[int]] = {}  # tags in the same groups have the same spans
        for tag in tags if latest else ():
            if (groups := tuple(index.histogram_groups[tag])) not in shared:
                shared[groups] = set(index.histogram_spans(tag).tolist())
            current[tag] = shared[groups]
        for number, data in index.fetch(numbers[in_range(index.spans["step"][numbers])]):
            held = index.groups[index.spans["group"][number]].tags
            places = [place for place, tag in enumerate(held) if tag in tags]
            if latest:
                last = {held[p]: p for p in places if number in current[held[p]]}
                places = sorted(last.values())
            yield from index.histograms_in(number, data, places)
            advance(len(data))

    def hparams(self, *, latest: bool) -> list[tuple[str, Setting]]:
        """Each name with each value that it has had, or with its last."""
        index = self.tensors().index
        if latest:
            return list(index.hparams().items())
        pairs = (pair for _, found in index.settings for pair in found.items())
        return list({(name, str(value)): (name, value) for name, value in pairs}.values())

    def values(
        self, sort: str, tags: Collection[str], in_range: StepFilter, advance: Advance, latest: bool
    ) -> Iterator[Logged]:
        """The values of the table `tensors` or `text`."""
        index, decode = self.tensors().index, _array if sort == TENSORS else Value.texts
        numbers = index.spans_of(g for g, (tag,) in index.groups_of(sort).items() if tag in tags)
        spans = index.spans[numbers]
        wanted = in_range(spans["step"])
        if latest:
            wanted = wanted & latest_of_each(spans["group"], spans["step"])
        for number, value in index.values(numbers[wanted], decode):
            step, wall_time, group = index.spans[number].item()[:3]
            yield Logged(index.groups[group].tags[0], step, wall_time, value)
            advance(int(index.spans["size"][number]))

    def layouts(
        self, table: str, blocks: BlockRule | None, latest: bool
    ) -> Iterator[tuple[Layout, dict[int, Row], Ints]]:
        """Each layout of a monitor's table, its rows by position, and the spans that hold them."""
        place = self.tensors().structure.placed
        for kind in self.kinds(table):
            if isinstance(own := self.tensors().table(kind, table), OwnTables):
                for layout, positions, spans in own.pieces(latest=latest):
                    rows = {n: place(layout.rows[n], (table, kind), blocks) for n in positions}
                    yield layout, rows, spans

    def tables(
        self, wanted: Mapping[T, Ints], in_range: StepFilter, advance: Advance
    ) -> Iterator[tuple[T, int, float, Array]]:
        """For each span in `wanted`: its key there, its step, wall time and `[rows, columns]`."""
        index = self.tensors().index
        owners: dict[int, list[T]] = {}
        for key, spans in wanted.items():
            for number in spans.tolist():
                owners.setdefault(number, []).append(key)
        numbers = np.array(sorted(owners), np.int64)
        for number, table in index.tables(numbers[in_range(index.spans["step"][numbers])]):
            span = index.spans[number]
            for key in owners[number]:
                yield key, span["step"], span["wall_time"], table
            advance(int(span["size"]))

    def foreign_kinds(self, table: str) -> list[str]:
        """The kinds that are known only from other writers' tags."""
        if self.tensors().index.monitored:  # it holds what its schedule selected, and no estimates
            return []
        tables = self.tensors().tables
        return [k for k in self.kinds(table) if isinstance(tables[table, k], ForeignTables)]

    def bytes_of(self, tables: Collection[str]) -> int:
        """The bytes that exporting these tables fetches, apart from the scalars."""
        index = self.tensors().index
        groups = [g for g, layout in index.layouts.items() if layout.table in tables]
        sorts = {HISTOGRAM, TENSORS, TEXT}.intersection(tables)
        groups += [g for g in index.by_group if index.groups[g].sort in sorts]
        return int(index.spans["size"][index.spans_of(groups)].sum())

    def contents(self) -> dict[str, dict[str, Tally]]:
        """The tags of each exported table, and then those of each sort that export leaves out."""
        index = self.tensors().index
        found: dict[str, dict[str, Tally]] = {SCALAR: dict(self.tallies), HISTOGRAM: {}}
        for table, noun in _ROW_NOUNS.items():
            for kind in self.kinds(table):
                source = self.tensors().table(kind, table)
                origin = ", from other tags" if isinstance(source, ForeignTables) else ""
                name = f"{kind} ({noun}: {len(source.rows):,}{origin})"
                found.setdefault(table, {})[name] = Tally.of(source.times.steps)
        for sort in (HISTOGRAM, TENSORS, TEXT):
            found[sort] = self._tallies(sort)
        found[HPARAMS] = {}
        for number, settings in index.settings:
            for name in settings:
                _count(found[HPARAMS], name, Tally.of(index.spans["step"][[number]]))
        found |= {f"not exported: {sort}": tags for sort, tags in self.left_out().items()}
        return {title: entries for title, entries in found.items() if entries}

    def left_out(self) -> dict[str, dict[str, Tally]]:
        """The tags that are in no exported table, by sort."""
        index = self.tensors().index
        sorts = dict.fromkeys(index.groups[number].sort for number in index.by_group)
        found = {sort: self._tallies(sort) for sort in sorts if sort not in (HISTOGRAM, *FETCHED)}
        for group, layout in index.layouts.items():
            if layout.table not in _ROW_NOUNS:
                tally = Tally.of(index.spans["step"][index.by_group[group]])
                _count(found.setdefault("tables of a later release", {}), layout.table, tally)
        return found

    def _tallies(self, sort: str) -> dict[str, Tally]:
        index = self.tensors().index
        found: dict[str, Tally] = {}
        for group, tags in index.groups_of(sort).items():
            tally = Tally.of(index.spans["step"][index.by_group[group]])
            for tag in tags:
                _count(found, tag or "(no tag)", tally)
        return found

    def _floors(self) -> list[tuple[Ints, Ints]]:
        """For each batch, from the last back: the lowest step that its tags reach after it."""
        lowest, seen = np.full(len(self.tags), _NEVER), np.zeros(len(self.tags), bool)
        floors = []
        for tags, steps in reversed(self._lowest):
            again = tags[seen[tags]]
            floors.append((again, lowest[again]))
            lowest[tags], seen[tags] = np.minimum(lowest[tags], steps), True
        return floors

    def _batches(
        self, decoder: Decoder, advance: Advance | None
    ) -> Iterator[tuple[FileIndex, Points]]:
        self.tags = decoder.registry.tags
        self._indexes = [FileIndex(file.source) for file in self._files]
        model: list[FileIndex] = []  # the files since the last new model began
        following = [*self._files[1:], None]
        for file, index, after in zip(self._files, self._indexes, following, strict=False):
            flat = index.read_on(file, decoder, advance)
            for parts in batched(flat, lambda part: len(part.tags), BATCH_ROWS):
                yield index, Points.join(parts)
            model.append(index)
            if after is None or after.begins_a_model:
                derived, model = RunIndex(model, decoder.registry, {}).derived, []
                if len(derived.tags):
                    yield index, derived


def _count(tallies: dict[str, Tally], name: str, more: Tally) -> None:
    old = tallies.get(name, Tally(0, more.first, more.last))
    first, last = min(old.first, more.first), max(old.last, more.last)
    tallies[name] = Tally(old.count + more.count, first, last)


def _array(value: Value) -> Array:
    if (found := value.array(allow_empty=True)) is None:
        raise wire.MalformedError("not as many numbers as its shape says")
    return found


def batched(items: Iterable[T], size_of: Callable[[T], int], enough: int) -> Iterator[list[T]]:
    """Consecutive items, in lists that end as soon as their sizes add up to `enough`."""
    pending, size = [], 0
    for item in items:
        pending.append(item)
        size += size_of(item)
        if size >= enough:
            yield pending
            pending, size = [], 0
    if pending:
        yield pending


def open_streams(runs: Iterable[Run], *, latest: bool = False) -> list[RunStream]:
    """Runs are found by their files' names. Raises if none of those files is an event file."""
    streams = [RunStream(run, latest=latest) for run in runs]
    if not any(stream.file_count for stream in streams):
        notices = [notice for stream in streams for notice in stream.notices()]
        raise InputError(f"no event files to read ({notices[0]})" if notices else "no event files")
    return streams
