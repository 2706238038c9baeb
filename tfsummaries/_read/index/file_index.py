"""What has been read of one file."""

from collections.abc import Callable, Iterator

import numpy as np

from tfsummaries._read.events.decode import SPAN, Decoder, Spans
from tfsummaries._read.events.framing import RecordReader
from tfsummaries._read.events.points import CompactPoints, Points
from tfsummaries._read.files import storage
from tfsummaries._read.index.run_files import ListedFile
from tfsummaries._read.notices import DAMAGE, Notice

Advance = Callable[[int], None]  # is told of each number of bytes done

_MERGED_POINTS = 1 << 20


class FileIndex:
    """The scalars and spans of one file, as far as it has been read."""

    def __init__(self, source: storage.EventFile) -> None:
        self.source = source
        self.status: storage.FileStatus | None = None
        self.stale = False  # bytes that were indexed have changed since
        self.points: list[CompactPoints] = []
        self.spans: list[Spans] = []
        self.tags: dict[int, None] = {}  # of scalars, in order of first appearance
        self._records = RecordReader(source.path)
        self._head = self._last_bytes = b""
        self._failure: Notice | None = None

    def notices(self) -> list[Notice]:
        others = self._records.unchecked, self._records.tail, self._failure
        return [*self._records.notices, *filter(None, others)]

    def continues(self, file: ListedFile) -> bool:
        """Whether the file is still the one that was indexed, at most with more at its end."""
        if self.stale or self.status in (None, file.status):
            return not self.stale
        offset = self._records.offset
        try:
            with storage.reading(file.source) as read:
                same = read(offset - len(self._last_bytes), len(self._last_bytes))
        except OSError:
            return False
        return same == self._last_bytes and file.head.startswith(self._head[:offset])

    def read_on(
        self, file: ListedFile, decoder: Decoder, advance: Advance | None
    ) -> Iterator[Points]:
        """Yield the scalars of the new bytes, and keep their spans."""
        self.source, self._failure, self._head = file.source, None, file.head
        done = self._records.offset
        try:
            with storage.reading(self.source) as read:
                for chunk in self._records.chunks(read, file.status.size):
                    points, spans = decoder.decode(chunk, self._records.notices)
                    if len(spans):
                        self.spans.append(spans)
                    if len(points.tags):
                        yield points
                    if advance:
                        advance(self._records.offset - done)
                    done = self._records.offset
                size = min(self._records.offset, 64)
                self._last_bytes = read(self._records.offset - size, size)
            self.status = file.status
        except OSError as error:
            message = f"unreadable from offset {done}: {storage.cause(error)}"
            self._failure = Notice(DAMAGE, self.source.path, message, done, file.status.size - done)
        self.spans = [np.concatenate([np.empty(0, SPAN), *self.spans])]

    def keep(self, points: Points) -> None:
        present = np.flatnonzero(np.bincount(points.tags)).tolist()
        if not all(map(self.tags.__contains__, present)):
            numbers, firsts = np.unique(points.tags, return_index=True)
            self.tags.update(dict.fromkeys(numbers[np.argsort(firsts)].tolist()))
        self.points.append(CompactPoints.of(points))
        # Few parts make look-ups quick, and merging equals keeps the copying near linear.
        while len(self.points) > 1:
            older, newer = (len(part.tags) for part in self.points[-2:])
            if older > 2 * newer or older > _MERGED_POINTS:
                break
            self.points[-2:] = [self.points[-2] + self.points[-1]]
