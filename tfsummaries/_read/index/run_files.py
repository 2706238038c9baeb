"""Which files of a run count, and in what order."""

import dataclasses
import functools
import os
import re
import struct

from tfsummaries._core import checksums, tags
from tfsummaries._core.schema import FILE_SUFFIX
from tfsummaries._core.text import natural_key
from tfsummaries._read.events import values
from tfsummaries._read.events.framing import CHUNK_BYTES, is_text
from tfsummaries._read.files import storage
from tfsummaries._read.notices import SKIPPED, Notice

_HEAD_BYTES = 512
_NEW_MODEL = bytes([values.TAG, len(tags.NEW_MODEL)]) + tags.NEW_MODEL.encode()
# Archives can hold event files verbatim, and the search after damage would find their records.
_OTHER_FORMATS = re.compile(
    rb"\x1f\x8b\x08|PK\x03\x04|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|\x00\x05\x16\x07|.{257}ustar",
    re.S,
)
_BACKUP_MARK = re.compile(
    r"(?i)^copy of |[ ._-]+(bak|backup|copy|old|orig|\(\d+\))( \d+)?(?=(\.\w+)?$)|~$"
)


@dataclasses.dataclass(frozen=True, eq=False)
class ListedFile:
    """A file as it was when its folder was last listed."""

    source: storage.EventFile
    status: storage.FileStatus
    head: bytes
    # By path: whether that file begins with all of this one. Growing does not change that.
    found_in: dict[str, bool] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def plain_name(self) -> str:
        """Its name without the marks of a backup."""
        return _BACKUP_MARK.sub("", os.path.basename(self.source.path))

    @property
    def is_a_monitors(self) -> bool:
        return self.plain_name.endswith(FILE_SUFFIX)

    @property
    def begins_a_model(self) -> bool:
        """Whether the event after the file's version is the mark of a new model."""
        start = (checksums.length_at(self.head, 0) or 0) + checksums.OVERHEAD
        length = checksums.length_at(self.head, start)
        return (
            self.is_a_monitors
            and length is not None
            and checksums.payload_is_valid(self.head, start, length)
            and _NEW_MODEL in self.head[start : start + checksums.HEADER + length]
        )


class RunFiles:
    """The files to read, oldest first, without copies and files of other kinds."""

    def __init__(self) -> None:
        self.files: list[ListedFile] = []
        self.notices: list[Notice] = []
        self._seen: dict[str, ListedFile] = {}

    @property
    def current(self) -> list[ListedFile]:
        """`files`, without those that monitors wrote before the last new model began."""
        last = max((n for n, file in enumerate(self.files) if file.begins_a_model), default=0)
        return [file for n, file in enumerate(self.files) if n >= last or not file.is_a_monitors]

    def update(self, sources: list[storage.EventFile]) -> None:
        known, self._seen = self._seen, {}
        self.notices = []
        for source in sources:
            try:
                self._seen[source.path] = _look(source, known.get(source.path))
            except OSError as error:
                self._skip(source.path, storage.cause(error))
        kept: dict[bytes, list[ListedFile]] = {}
        twins: dict[tuple[str, int], ListedFile] = {}  # by name and size: a start may be damaged
        for file in sorted(self._seen.values(), key=_originals_first):
            if _is_another_format(file):
                self._skip(file.source.path, "not an event file")
                continue
            # A copy begins as its original does, at least up to the first event's wall time.
            rivals = kept.setdefault(file.head[: checksums.HEADER + 9], [])
            original = next((r for r in rivals if _is_copy(file, r)), None)
            original = original or twins.setdefault((file.plain_name, file.status.size), file)
            if original is file:
                rivals.append(file)
            elif not _holds_one_record(file):
                self._skip(file.source.path, f"a copy of {os.path.basename(original.source.path)}")
        self.files = sorted((file for files in kept.values() for file in files), key=_time_order)
        self.notices.sort(key=str)

    def _skip(self, path: str, reason: str) -> None:
        self.notices.append(Notice(SKIPPED, path, f"skipped: {reason}"))


def _look(source: storage.EventFile, before: ListedFile | None) -> ListedFile:
    status = source.status()
    if before is not None and before.status == status:
        return before
    with storage.reading(source) as read:
        return ListedFile(source, status, read(0, min(_HEAD_BYTES, status.size)))


def _is_another_format(file: ListedFile) -> bool:
    """Text at the start of a longer file may be damage, so such a file is searched for records."""
    if len(file.head) < 2 or checksums.length_at(file.head, 0) is not None:
        return False
    whole = len(file.head) == file.status.size
    return bool(_OTHER_FORMATS.match(file.head)) or (whole and is_text(file.head))


def _holds_one_record(file: ListedFile) -> bool:
    """Two writers that opened in the same second and wrote nothing are alike, but no copies."""
    return file.status.size <= (checksums.length_at(file.head, 0) or 0) + checksums.OVERHEAD


def _is_copy(file: ListedFile, other: ListedFile) -> bool:
    """Whether `other` begins with all of `file`, or one is named as the other's backup."""
    if file.plain_name == other.plain_name:
        return True
    if not other.head.startswith(file.head):
        return False
    if other.source.path not in file.found_in:
        file.found_in[other.source.path] = _begins_with(other, file)
    return file.found_in[other.source.path]


def _begins_with(whole: ListedFile, part: ListedFile) -> bool:
    try:
        with storage.reading(whole.source) as first, storage.reading(part.source) as second:
            for offset in range(0, part.status.size, CHUNK_BYTES):
                size = min(CHUNK_BYTES, part.status.size - offset)
                if first(offset, size) != second(offset, size):
                    return False
    except OSError:
        return False
    return True


def _originals_first(file: ListedFile) -> tuple[int, int, str]:
    return -file.status.size, len(file.source.path), file.source.path


def _time_order(file: ListedFile) -> tuple[float, object]:
    """By the first event's time, or the one in the name; then by name, `.9` before `.10`."""
    name, start = os.path.basename(file.source.path), checksums.HEADER
    length = checksums.length_at(file.head, 0) or 0
    time = 0.0
    whole = length > 8 and len(file.head) >= start + 9 and file.head[start] == values.WALL_TIME
    if whole and (length + 16 > _HEAD_BYTES or checksums.payload_is_valid(file.head, 0, length)):
        (time,) = struct.unpack_from("<d", file.head, start + 1)
    if not time > 0:
        stamp = re.search(r"tfevents\.([0-9]{1,12})", name)
        time = float(stamp[1]) if stamp else 0.0
    return time, natural_key(name)
