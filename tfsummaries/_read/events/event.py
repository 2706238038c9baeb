"""The values of one event: scalars as numbers, and everything larger as spans.

Tables and histograms are not parsed here. A *span* notes where some of them lie, with a checksum
taken while their record is known to be valid, so that they can be fetched and verified later.

A monitor's event holds hundreds of scalars and thousands of histograms, under the same tags in
the same order as the last time. So neighbouring values are parsed once, into a *pattern* that
reads all later ones like them.
"""

import array
import itertools
import struct
from collections.abc import Iterator, Sequence

import numpy as np
from google_crc32c import value as crc32c

from tfsummaries._read.events import values, wire
from tfsummaries._read.events.framing import Chunk
from tfsummaries._read.events.registry import Registry
from tfsummaries._read.events.values import HISTOGRAM, LAYOUT, SCALAR, TABLE, TENSORS, Value

_SPAN_VALUES = 32  # fetching one histogram reads no more than this many
_PATTERN_VALUES = 512
_MAX_REMEMBERED = 1 << 17  # values in all patterns together
_MAX_PATTERNS_FOR_TAG = 6
_FLOAT_CODES = {4: "f", 8: "d"}


class DecodedChunk:
    """The scalars and spans of a chunk so far, and the step and time of the current event."""

    def __init__(self, chunk: Chunk) -> None:
        self.data, self.offset = chunk.data, chunk.offset
        self.tags, self.numbers = array.array("i"), array.array("d")
        self.spans: list[tuple[int, float, int, int, int, int, int]] = []
        self.step, self.wall_time = 0, 0.0
        self._octets = np.frombuffer(chunk.data, np.uint8)

    def add_span(self, group: int, start: int, end: int) -> None:
        place = self.offset + start, end - start, crc32c(self._octets[start:end])
        self.spans.append((self.step, self.wall_time, group, 0, *place))


class _ScalarPattern:
    """Floats. All bytes but the numbers' own must be as in the example."""

    def __init__(self, example: Sequence[Value], start: int, registry: Registry) -> None:
        self._tags = array.array("i", (registry.tag_number(value.tag) for value in example))
        form, position = "<", start
        for first, last in filter(None, map(Value.number_extent, example)):
            form += f"{first - position}s{_FLOAT_CODES[last - first]}"
            position = last
        self._form = struct.Struct(f"{form}{example[-1].end - position}s")
        self._fixed = self._form.unpack_from(example[0].data, start)[::2]

    def read(self, out: DecodedChunk, position: int, end: int) -> int | None:
        if position + self._form.size > end:
            return None
        parts = self._form.unpack_from(out.data, position)  # fixed bytes and numbers, in turn
        if parts[::2] != self._fixed:
            return None
        out.tags.extend(self._tags)
        out.numbers.extend(parts[1::2])
        return position + self._form.size


class _SpanPattern:
    """Histograms, a table or a layout. Sizes vary, but each must begin and end as its example."""

    def __init__(self, example: Sequence[Value], sort: str, registry: Registry) -> None:
        self.marks = [_marks(value) for value in example]
        tags = [value.tag for value in example if sort != LAYOUT]  # the registry has the layouts
        self._groups = [
            registry.group_number(sort, tags[first : first + _SPAN_VALUES])
            for first in range(0, len(tags), _SPAN_VALUES)
        ]

    def read(self, out: DecodedChunk, position: int, end: int) -> int | None:
        data, starts = out.data, []
        for beginning, ending in self.marks:
            if position == end or data[position] != values.VALUE:
                return None
            starts.append(position)
            _, start, position = wire.field(data, position, end)
            if not data.startswith(beginning, start, position):
                return None
            if not data.endswith(ending, start, position):
                return None
        cuts = [*starts[::_SPAN_VALUES], position]
        for number, group in enumerate(self._groups):
            out.add_span(group, cuts[number], cuts[number + 1])
        return position


_Pattern = _ScalarPattern | _SpanPattern


class SummaryReader:
    """Each method that takes a `position`, like a pattern's, returns the one after what it read."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._patterns: dict[bytes, list[_Pattern]] = {}  # by the first bytes of the first value
        self._remembered = 0

    def read(self, out: DecodedChunk, position: int, end: int) -> None:
        while position < end:
            name, start, stop = wire.field(out.data, position, end)
            if name != values.VALUE:
                position = stop
                continue
            for pattern in self._patterns.get(_beginning(out.data, start, stop), ()):
                if after := pattern.read(out, position, end):
                    break
            else:
                after = self._parse(out, Value.at(out.data, start, stop), position, end)
            position = after

    def _parse(self, out: DecodedChunk, value: Value, position: int, end: int) -> int:
        """Read a value that no pattern knows, and the neighbours that can share one with it."""
        registry, sort, example = self._registry, self._registry.sort(value), [value]
        pattern: _Pattern
        if sort == LAYOUT:
            registry.add_layout(value)
        if sort == SCALAR and value.number_extent():
            example += itertools.takewhile(Value.number_extent, self._following(value, sort, end))
            pattern = _ScalarPattern(example, position, registry)
            self._remember(pattern, example)
        elif sort in (HISTOGRAM, TABLE, LAYOUT):
            example += self._following(value, sort, end) if sort == HISTOGRAM else ()
            pattern = _SpanPattern(example, sort, registry)
            if all(beginning for beginning, _ in pattern.marks):
                self._remember(pattern, example)
        else:
            self._read_alone(out, value, sort, position)
            return value.end
        pattern.read(out, position, end)
        return example[-1].end

    def _following(self, value: Value, sort: str, end: int) -> Iterator[Value]:
        """The next values, for as long as they are of this sort."""
        fields = wire.fields(value.data, value.end, end)
        for name, start, stop in itertools.islice(fields, _PATTERN_VALUES - 1):
            if name != values.VALUE:
                return
            if self._registry.sort(following := Value.at(value.data, start, stop)) != sort:
                return
            yield following

    def _read_alone(self, out: DecodedChunk, value: Value, sort: str, position: int) -> None:
        if sort == SCALAR and (found := value.array()) is not None and found.size == 1:
            out.tags.append(self._registry.tag_number(value.tag))
            out.numbers.append(found.item())
            return
        sort = TENSORS if sort == SCALAR else sort
        group = self._registry.group_number(sort, [value.tag])
        out.add_span(group, position, value.end if sort in values.FETCHED else position)

    def _remember(self, pattern: _Pattern, example: Sequence[Value]) -> None:
        if self._remembered > _MAX_REMEMBERED:
            self._patterns, self._remembered = {}, 0
        self._remembered += len(example)
        key = _beginning(example[0].data, example[0].start, example[0].end)
        self._patterns[key] = [pattern, *self._patterns.get(key, ())][:_MAX_PATTERNS_FOR_TAG]


def _marks(value: Value) -> tuple[bytes, bytes]:
    """Its first and last bytes, which tell its tag and its sort. Empty where they do not."""
    beginning, metadata = _beginning(value.data, value.start, value.end), value.metadata()
    holder = beginning[-1] if beginning else None
    if holder == values.HISTO:
        return beginning, b""
    if holder == values.TENSOR and metadata and value.data.endswith(metadata, 0, value.end):
        return beginning, metadata
    return b"", b""


def _beginning(data: bytes, start: int, end: int) -> bytes:
    """The tag and the key after it, where the tag comes first and is short, as nearly always."""
    if end - start < 3 or data[start] != values.TAG or data[start + 1] > min(0x7F, end - start - 3):
        return b""
    return data[start : start + 3 + data[start + 1]]
