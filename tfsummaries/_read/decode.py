"""Records to scalars, and to the places of everything larger.

Tables and histograms are not parsed here. A *span* notes where some of them lie, with a checksum
taken while their record is known to be valid, so that they can be fetched and verified later.
"""

import array
import dataclasses
import functools
import struct

import numpy as np
from numpy.typing import NDArray

from tfsummaries import _schema
from tfsummaries._read import checksums, values, wire
from tfsummaries._read.errors import DAMAGE, Notices
from tfsummaries._read.framing import Chunk
from tfsummaries._read.points import Points
from tfsummaries._read.templates import Alike, Strip, find_alike
from tfsummaries._read.values import HISTOGRAM, LAYOUT, SCALAR, TABLE, Value

Spans = NDArray[np.void]
SPAN = np.dtype(
    [
        ("step", "i8"),
        ("wall_time", "f8"),
        ("group", "i4"),
        ("file", "i4"),
        ("offset", "i8"),
        ("size", "u4"),
        ("crc", "u4"),
    ]
)

_SPAN_VALUES = 32  # fetching one histogram reads no more than this many
_STRIP_VALUES = range(3, 513)
_MAX_STRIPS = 256
_GRAPH_FIELDS = {wire.key(4, wire.BYTES), wire.key(8, wire.BYTES), wire.key(9, wire.BYTES)}
_FLOATS = {4: struct.Struct("<f").unpack_from, 8: struct.Struct("<d").unpack_from}

# Runs of one model share their layouts.
_decode_layout = functools.lru_cache(maxsize=32)(_schema.decode_layout)


@dataclasses.dataclass(frozen=True)
class Group:
    """What a span holds: values of one sort, with these tags."""

    sort: str
    tags: tuple[str, ...]


class Decoder:
    """The state of one run: a tag's metadata, like a layout, may be given once and in any file."""

    def __init__(self) -> None:
        self.tags: list[str] = []  # of scalars, by number
        self.numbers: dict[str, int] = {}
        self.groups: list[Group] = []  # of spans, by number
        self.layouts: dict[str, _schema.Layout | _schema.FormatError] = {}  # by hash
        self._plugins: dict[str, str] = {}
        self._group_numbers: dict[tuple[str, tuple[str, ...]], int] = {}
        self._strips: dict[bytes, list[Strip]] = {}  # by their first tag
        # A tag -> its text, its sort, and how a value ends when its metadata is as before.
        self._familiar: dict[bytes, tuple[str, str, bytes]] = {}
        self._damaged = False

    def decode(self, chunk: Chunk, notices: Notices) -> tuple[Points, Spans]:
        self._damaged = self._damaged or bool(notices)
        size = len(chunk.starts)
        counts, tags = np.zeros(size, np.int32), np.zeros(size, np.int32)
        steps, wall_times, numbers = np.zeros(size, np.int64), np.zeros(size), np.zeros(size)
        for alike in find_alike(chunk):
            tags[alike.records] = found = self._number_tags(alike)[alike.tags]
            counts[alike.records] = found >= 0
            steps[alike.records], wall_times[alike.records] = alike.steps, alike.wall_times
            numbers[alike.records] = alike.numbers
        in_bulk = counts > 0
        rest = np.flatnonzero(~in_bulk)
        if not len(rest):
            return Points(counts, steps, wall_times, tags, numbers), np.empty(0, SPAN)

        out = _Output(chunk)
        events = [
            self._event(out, start, start + length, notices)
            for start, length in zip(
                chunk.starts[rest].tolist(), chunk.lengths[rest].tolist(), strict=True
            )
        ]
        counts[rest], steps[rest], wall_times[rest] = zip(*events, strict=True)
        point_tags, point_numbers = np.array(out.tags, np.int32), np.array(out.numbers)
        if len(rest) < size:
            others = np.repeat(~in_bulk, counts)
            tags, numbers = np.repeat(tags, counts), np.repeat(numbers, counts)
            tags[others], numbers[others] = point_tags, point_numbers
            point_tags, point_numbers = tags, numbers
        used = counts > 0
        points = Points(counts[used], steps[used], wall_times[used], point_tags, point_numbers)
        return points, np.array(out.spans, SPAN)

    def _number_tags(self, alike: Alike) -> NDArray[np.int32]:
        """-1 for a tag that may not be a scalar's: its records are then decoded one by one."""
        if alike.example.plugin:
            for name in alike.names:
                self._plugins.setdefault(name, alike.example.plugin)
        certain = alike.example.sort(alike.example.plugin) == SCALAR
        numbers = [
            self._number(name) if certain or self._plugins.get(name) == SCALAR else -1
            for name in alike.names
        ]
        return np.array(numbers, np.int32)

    def _number(self, tag: str) -> int:
        if tag not in self.numbers:
            self.numbers[tag] = len(self.tags)
            self.tags.append(tag)
        return self.numbers[tag]

    def _event(
        self, out: "_Output", start: int, end: int, notices: Notices
    ) -> tuple[int, int, float]:
        """Decode one record into `out`. Returns its count of scalars, its step and its time."""
        data, points, spans = out.data, len(out.tags), len(out.spans)
        out.step, out.wall_time = 0, 0.0
        try:
            fields = list(wire.fields(data, start, end))
            for name, first, last in fields:
                if name == values.WALL_TIME:
                    (out.wall_time,) = _FLOATS[8](data, first)
                elif name == values.STEP:
                    step = wire.varint(data, first, last)[0]
                    out.step = step - (step >> 63 << 64)
            for name, first, last in fields:
                if name == values.SUMMARY:
                    self._summary(out, first, last)
                elif name in _GRAPH_FIELDS:
                    self._add_span(out, "graphs", [""], first, first)
        except wire.MalformedError:
            del out.tags[points:], out.numbers[points:], out.spans[spans:]
            offset, lost = out.offset + start - checksums.HEADER, end - start + checksums.OVERHEAD
            message = f"the record at offset {offset} is not an event: {lost:,} bytes lost"
            notices.add(DAMAGE, message, offset, lost)
        return len(out.tags) - points, out.step, out.wall_time

    def _summary(self, out: "_Output", position: int, end: int) -> None:
        while position < end:
            name, start, stop = wire.field(out.data, position, end)
            if name != values.VALUE:
                position = stop
                continue
            tag = _leading_tag(out.data, start, stop)
            position = (
                (self._familiar_values(out, position, end) if tag in self._familiar else None)
                or self._strip(out, tag, position, end)
                or self._new_values(out, position, end)
            )

    def _familiar_values(self, out: "_Output", position: int, end: int) -> int | None:
        """Pass over large values that look like earlier ones. This loop meets every histogram."""
        data, familiar, first = out.data, self._familiar, position
        tags: list[str] = []
        wanted = None
        while position + 5 < end and data[position] == values.VALUE and len(tags) < _SPAN_VALUES:
            size, start = data[position + 1], position + 2
            if size > 0x7F:
                if data[start] < 0x80:
                    size, start = size & 0x7F | data[start] << 7, start + 1
                else:
                    size, start = wire.varint(data, position + 1, end)
            stop = start + size
            if stop > end or size < 3 or data[start] != values.TAG:
                break
            after = start + 2 + data[start + 1]
            known = familiar.get(data[start + 2 : after])
            if known is None or after >= stop or (wanted is not None and known[1] != wanted):
                break
            tag, sort, ending = known
            if not (data.endswith(ending, after, stop) if ending else data[after] == values.HISTO):
                break
            tags.append(tag)
            position, wanted = stop, sort
            if sort != HISTOGRAM:
                break
        if wanted is None:
            return None
        self._add_span(out, wanted, tags, first, position)
        return position

    def _strip(self, out: "_Output", tag: bytes, position: int, end: int) -> int | None:
        for strip in self._strips.get(tag, ()):
            if (numbers := strip.read(out.data, position, end)) is not None:
                out.tags.frombytes(strip.tags)
                out.numbers.frombytes(values.widen(numbers).tobytes())
                return position + strip.size
        return None

    def _new_values(self, out: "_Output", position: int, end: int) -> int:
        """Parse a row of plain scalars, and keep it as a strip; or else one value."""
        data, first, first_tag = out.data, position, b""
        numbers: list[wire.Extent] = []
        while position < end and len(numbers) < _STRIP_VALUES[-1]:
            name, start, stop = wire.field(data, position, end)
            if name != values.VALUE:
                break
            value = Value.at(data, start, stop)
            sort = self._sort(value)
            number = value.number_extent() if sort == SCALAR else None
            if not numbers:
                first_tag = _leading_tag(data, start, stop)
                if number is None:
                    self._other_value(out, value, sort, first_tag, position, stop)
                    return stop
            elif number is None or number[1] - number[0] != numbers[0][1] - numbers[0][0]:
                break
            numbers.append(number)
            out.tags.append(self._number(value.tag))
            out.numbers.append(_FLOATS[number[1] - number[0]](data, number[0])[0])
            position = stop
        if len(numbers) in _STRIP_VALUES:
            if len(self._strips) >= _MAX_STRIPS:
                self._strips.clear()
            strip = Strip(data, (first, position), numbers, out.tags[-len(numbers) :].tobytes())
            self._strips[first_tag] = [strip, *self._strips.get(first_tag, ())][:6]
        return position

    def _sort(self, value: Value) -> str:
        if value.plugin:
            self._plugins.setdefault(value.tag, value.plugin)
        elif self._damaged and value.tag not in self._plugins and values.TENSOR in value.fields:
            # The one record with this tag's metadata may be among the lost. Go by the shape.
            found = None if _schema.parse_packed_tag(value.tag) else value.array()
            if found is not None and (found.ndim == 0 or found.shape[1:] == (3,)):
                self._plugins[value.tag] = HISTOGRAM if found.ndim else SCALAR
        return value.sort(value.plugin or self._plugins.get(value.tag, ""))

    def _other_value(
        self, out: "_Output", value: Value, sort: str, tag: bytes, start: int, end: int
    ) -> None:
        if sort == SCALAR:
            found = value.array()
            if found is not None and found.size == 1:
                out.tags.append(self._number(value.tag))
                out.numbers.append(found.item())
                return
            self._add_span(out, "tensors", [value.tag], start, end)
            return
        if sort == LAYOUT:
            self._add_layout(value)
        ending = value.metadata()
        if tag and (
            values.HISTO in value.fields or (ending and value.data.endswith(ending, start, end))
        ):
            self._familiar[tag] = value.tag, sort, b"" if values.HISTO in value.fields else ending
        self._add_span(out, sort, [value.tag], start, end)

    def _add_layout(self, value: Value) -> None:
        digest = value.tag.rpartition("/")[2]
        if digest not in self.layouts:
            try:
                self.layouts[digest] = _decode_layout(value.string())
            except _schema.FormatError as error:
                self.layouts[digest] = error

    def _add_span(self, out: "_Output", sort: str, tags: list[str], start: int, end: int) -> None:
        if sort == LAYOUT:
            return
        key = sort, tuple(tags)
        if (group := self._group_numbers.get(key)) is None:
            group = self._group_numbers[key] = len(self.groups)
            self.groups.append(Group(*key))
        crc = checksums.crc32c(out.octets[start:end]) if sort in (TABLE, HISTOGRAM) else 0
        out.spans.append((out.step, out.wall_time, group, 0, out.offset + start, end - start, crc))


class _Output:
    """What the records of a chunk have yielded so far, and the event at hand."""

    def __init__(self, chunk: Chunk) -> None:
        self.data, self.offset = chunk.data, chunk.offset
        self.octets = np.frombuffer(chunk.data, np.uint8)
        self.tags, self.numbers = array.array("i"), array.array("d")
        self.spans: list[tuple[int, float, int, int, int, int, int]] = []
        self.step, self.wall_time = 0, 0.0


def _leading_tag(data: bytes, start: int, end: int) -> bytes:
    """The tag, where it comes first and is short, as nearly always; else empty."""
    if end - start < 2 or data[start] != values.TAG or data[start + 1] > 0x7F:
        return b""
    return data[start + 2 : start + 2 + data[start + 1]]
