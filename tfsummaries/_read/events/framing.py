"""The valid records of a file, whatever lies between them.

Both checksums of every record are verified. After damage the next valid record is searched for,
in time linear in the file. A file that is still being written is read on from where it ended.
"""

import array
import dataclasses
import re
from collections.abc import Iterator

import numpy as np

from tfsummaries._core import checksums
from tfsummaries._core.arrays import Ints
from tfsummaries._core.checksums import HEADER, OVERHEAD
from tfsummaries._read.events.bulk.checksums import LONG_CHAIN, SMALL, find_chains, find_headers
from tfsummaries._read.files.storage import Read
from tfsummaries._read.notices import CUT, DAMAGE, SKIPPED, UNCHECKED, Notice, Notices

MAX_RECORD_BYTES = 256 << 20
CHUNK_BYTES = 2 << 20
# What SageMaker Debugger writes in place of every payload's checksum.
_CONSTANT_CHECKSUM = checksums.masked(b"0x12345678").to_bytes(4, "little")


@dataclasses.dataclass(frozen=True, eq=False)
class Chunk:
    """Verified payloads: `data[start : start + length]`. `data` begins at `offset` in the file."""

    data: bytes
    offset: int
    starts: Ints
    lengths: Ints


class RecordReader:
    """The progress through one file. All before `offset` is read, or reported as lost."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.offset = 0
        self.notices = Notices(path)
        self.tail: Notice | None = None  # what follows `offset`; more bytes may yet complete it
        self.unchecked: Notice | None = None
        self._wasted = 0  # bytes checksummed for records that proved invalid

    def chunks(self, read: Read, size: int) -> Iterator[Chunk]:
        """The records between `offset` and `size`."""
        self.tail = None
        while self.offset < size and self.tail is None:
            start = self.offset
            length = checksums.length_at(read(start, HEADER), 0)
            if length is None or not self._worth_reading(read, size, start, length):
                self._recover(read, size)
                continue
            wanted = min(
                max(CHUNK_BYTES, 4 * min(length, CHUNK_BYTES), length + OVERHEAD), size - start
            )
            data = read(start, wanted)
            if len(data) < wanted:  # the file shrank under us
                size = start + len(data)
            if start == 0 and _has_no_checksums(data):
                message = (
                    "read without checking for damage: its writer, such as SageMaker Debugger, "
                    "put a constant in place of every checksum"
                )
                self.unchecked = Notice(UNCHECKED, self.path, message)
            positions, lengths = self._take(data, read, size)
            if len(positions):
                yield Chunk(data, start, positions + HEADER, lengths)

    def _take(self, data: bytes, read: Read, size: int) -> tuple[Ints, Ints]:
        """The records in `data`, which begins at `offset`, up to one that runs past its end."""
        base, positions, lengths = self.offset, array.array("q"), array.array("q")
        streak = 0  # of small records; after a long one, the rest is tried in bulk
        chains: dict[int, Ints] | None = None
        while self.tail is None and (here := self.offset - base) + HEADER <= len(data):
            if chains is None and streak >= LONG_CHAIN and len(data) - here > 4096:
                chains = find_chains(data, here)
            if chains and (chain := chains.get(here)) is not None:
                positions.frombytes(chain[:-1].tobytes())
                lengths.frombytes((np.diff(chain) - OVERHEAD).tobytes())
                self.offset = base + int(chain[-1])
                continue
            length = checksums.length_at(data, here)
            if length is None or not self._worth_reading(read, size, self.offset, length):
                self._recover(read, size)
            elif here + length + OVERHEAD > len(data):
                break
            elif self._is_valid(data, here, length):
                positions.append(here)
                lengths.append(length)
                self.offset += length + OVERHEAD
                streak = streak + 1 if length < SMALL else 0
            else:
                self._wasted += length
                self._recover(read, size)
        return np.asarray(positions), np.asarray(lengths)

    def _is_valid(self, data: bytes, position: int, length: int) -> bool:
        if self.unchecked and data.startswith(_CONSTANT_CHECKSUM, position + HEADER + length):
            return True
        return checksums.payload_is_valid(data, position, length)

    def _worth_reading(self, read: Read, size: int, position: int, length: int) -> bool:
        end = position + length + OVERHEAD
        if end > size or length > MAX_RECORD_BYTES:
            return False
        # Headers that each claim much of the file would make the search quadratic. Once they have
        # cost a few passes, a record that spans another header is no longer believed.
        if length < SMALL or self._wasted <= 4 * size:
            return True
        return next(_headers(read, position + 1, end), None) is None

    def _recover(self, read: Read, size: int) -> None:
        """No valid record stands at `offset`: move on to the next, or describe the tail."""
        start = self.offset
        length = checksums.length_at(read(start, min(HEADER, size - start)), 0)
        end = None if length is None else start + length + OVERHEAD
        if end is not None and not _is_boundary(read, size, end):
            end = None
        if length is not None and end is not None and length > MAX_RECORD_BYTES:
            limit = f"over the limit of {MAX_RECORD_BYTES >> 20} MiB"
            message = f"skipped a record of {length:,} bytes at offset {start}, {limit}"
            self.notices.add(SKIPPED, message, start, end - start)
            self.offset = end
            return
        found = self._next_record(read, end or size, start + 1)
        if end is not None and (found is None or not _leads_to(read, found, end)):
            found = end  # a damaged payload may itself hold records, as data
        if found is None:
            self.tail = _tail(self.path, start, size, length, read(start, 512))
            return
        self.notices.add_damage(start, found)
        self.offset = found

    def _next_record(self, read: Read, size: int, start: int) -> int | None:
        for position, length in _headers(read, start, size):
            if self._worth_reading(read, size, position, length):
                if self._is_valid(read(position, length + OVERHEAD), 0, length):
                    return position
                self._wasted += length
        return None


def _has_no_checksums(data: bytes) -> bool:
    """Whether all the whole records at the start of a file end in the constant."""
    position = 0
    while (length := checksums.length_at(data, position)) is not None:
        if position + length + OVERHEAD > len(data):
            break
        if not data.startswith(_CONSTANT_CHECKSUM, position + HEADER + length):
            return False
        position += length + OVERHEAD
    return position > 0


def _headers(read: Read, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Positions and lengths. The search widens, so its cost follows the distance covered."""
    width = 256
    while start + HEADER <= end:
        data = read(start, min(width + HEADER - 1, end - start))
        for position in find_headers(data).tolist():
            yield start + position, int.from_bytes(data[position : position + 8], "little")
        start, width = start + width, min(4 * width, CHUNK_BYTES)


def _is_boundary(read: Read, size: int, position: int) -> bool:
    if position >= size:
        return position == size
    return checksums.length_at(read(position, HEADER), 0) is not None


def _leads_to(read: Read, position: int, end: int) -> bool:
    """Whether a row of headers ends exactly at `end`, as records appended after a torn one may."""
    while position < end:
        length = checksums.length_at(read(position, HEADER), 0)
        if length is None:
            return False
        position += length + OVERHEAD
    return position == end


def _tail(path: str, start: int, size: int, length: int | None, head: bytes) -> Notice:
    lost = size - start
    if lost < HEADER or (length is not None and lost < length + OVERHEAD <= MAX_RECORD_BYTES):
        message = (
            f"cut tail at offset {start}: the last {lost:,} bytes are an unfinished record "
            "(the writer was stopped, or is still at work)"
        )
        return Notice(CUT, path, message, start, lost)
    if not start and is_text(head):
        return Notice(SKIPPED, path, "skipped: not an event file", start, lost)
    message = f"damaged from offset {start} to the end: {lost:,} bytes lost"
    return Notice(DAMAGE, path, message + ("" if start else " (or not an event file)"), start, lost)


def is_text(data: bytes) -> bool:
    return re.search(rb"[\x00-\x08\x0e-\x1f\xf8-\xff]", data) is None
