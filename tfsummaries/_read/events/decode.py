"""Verified records to scalars and spans: in bulk where they are alike, else one by one."""

import struct

import numpy as np
from numpy.typing import NDArray

from tfsummaries._core import checksums
from tfsummaries._read.events import values, wire
from tfsummaries._read.events.bulk.records import find_alike
from tfsummaries._read.events.event import DecodedChunk, SummaryReader
from tfsummaries._read.events.framing import Chunk
from tfsummaries._read.events.points import Points
from tfsummaries._read.events.registry import Registry
from tfsummaries._read.notices import DAMAGE, Notices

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

_GRAPH_FIELDS = {wire.key(4, wire.BYTES), wire.key(8, wire.BYTES), wire.key(9, wire.BYTES)}


class Decoder:
    """Serves all files of one run."""

    def __init__(self) -> None:
        self.registry = Registry()
        self._summaries = SummaryReader(self.registry)

    def decode(self, chunk: Chunk, notices: Notices) -> tuple[Points, Spans]:
        self.registry.damaged |= bool(notices)
        size = len(chunk.starts)
        counts, tags = np.zeros(size, np.int32), np.zeros(size, np.int32)
        steps, wall_times, numbers = np.zeros(size, np.int64), np.zeros(size), np.zeros(size)
        for alike in find_alike(chunk):
            known = self.registry.scalar_numbers(alike.example, alike.names)
            tags[alike.records] = found = np.array(known, np.int32)[alike.tags]
            counts[alike.records] = found >= 0
            steps[alike.records], wall_times[alike.records] = alike.steps, alike.wall_times
            numbers[alike.records] = alike.numbers
        in_bulk = counts > 0
        rest = np.flatnonzero(~in_bulk)
        if not len(rest):
            return Points(tags, steps, wall_times, numbers), np.empty(0, SPAN)

        out = DecodedChunk(chunk)
        starts, ends = chunk.starts[rest].tolist(), (chunk.starts + chunk.lengths)[rest].tolist()
        events = [self._event(out, a, b, notices) for a, b in zip(starts, ends, strict=True)]
        counts[rest], steps[rest], wall_times[rest] = zip(*events, strict=True)
        points = Points(tags, steps, wall_times, numbers)[np.repeat(np.arange(size), counts)]
        singly = np.repeat(~in_bulk, counts)
        points.tags[singly], points.values[singly] = out.tags, out.numbers
        return points, np.array(out.spans, SPAN)

    def _event(
        self, out: DecodedChunk, start: int, end: int, notices: Notices
    ) -> tuple[int, int, float]:
        """Decode one record into `out`. Returns its count of scalars, its step and its time."""
        data, points, spans = out.data, len(out.tags), len(out.spans)
        out.step, out.wall_time = 0, 0.0
        try:
            fields = list(wire.fields(data, start, end))
            for name, first, last in fields:
                if name == values.WALL_TIME:
                    (out.wall_time,) = struct.unpack_from("<d", data, first)
                elif name == values.STEP:
                    step = wire.varint(data, first, last)[0]
                    out.step = step - (step >> 63 << 64)
            for name, first, last in fields:
                if name == values.SUMMARY:
                    self._summaries.read(out, first, last)
                elif name in _GRAPH_FIELDS:
                    out.add_span(self.registry.group_number("graphs", [""]), first, first)
        except wire.MalformedError:
            del out.tags[points:], out.numbers[points:], out.spans[spans:]
            offset, lost = out.offset + start - checksums.HEADER, end - start + checksums.OVERHEAD
            message = f"the record at offset {offset} is not an event: {lost:,} bytes lost"
            notices.add(DAMAGE, message, offset, lost)
        return len(out.tags) - points, out.step, out.wall_time
