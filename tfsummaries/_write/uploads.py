"""Files for stores that cannot append. They are kept in memory and sent whole, by a thread."""

import atexit
import concurrent.futures.thread  # noqa: F401  (see the last line)
import dataclasses
import os
import threading
import time
import weakref
from collections.abc import Callable

from tfsummaries._core.guard import Guard

UPLOAD_SECONDS = 30.0
FILE_BYTES = 4 << 20  # a file is sent again whenever it has grown, so at this size the next begins
BUFFER_BYTES = 64 << 20  # of all files that are kept
PATIENCE_SECONDS = 30.0  # for the last upload, when training or the program ends
BRIEF_SECONDS = 2.0  # in its place after a wait that was in vain, until the store answers again


@dataclasses.dataclass(eq=False)
class Upload:
    """One file."""

    path: str
    content: bytearray = dataclasses.field(default_factory=bytearray)
    sent: int = 0
    is_open: bool = True
    may_be_dropped: bool = False


class Uploader:
    """Serves all runs of one monitor. Only `flush` waits for the store, and nothing raises."""

    def __init__(self, send: Callable[[str, bytes], None], shown: str, guard: Guard) -> None:
        self._send, self._shown, self._guard = send, shown, guard
        self._uploads: list[Upload] = []  # those that are open or not all sent, oldest first
        self._changed = threading.Condition()
        self._has_thread = False
        self._next_round = 0.0
        self._asked = self._answered = 0  # counts of `flush`
        self._failure = ""
        self._gave_up = False
        _uploaders.add(self)

    def paths(self) -> list[str]:
        with self._changed:
            return [upload.path for upload in self._uploads]

    def begin(self, path: str, *, may_be_dropped: bool) -> Upload:
        with self._changed:
            self._uploads.append(upload := Upload(path, may_be_dropped=may_be_dropped))
        return upload

    def append(self, upload: Upload, data: bytes) -> None:
        with self._changed:
            has_lost = self._make_room(len(data))
            if self._size() + len(data) <= BUFFER_BYTES:
                upload.content += data
            else:
                has_lost, upload.is_open = True, False  # a new file has its layouts again
                self._forget_finished()
            self._wake()
        self._report()
        if has_lost:
            self._guard.warn(
                f"more than {BUFFER_BYTES >> 20} MiB wait to be written to {self._shown!r}, so "
                "records are being lost. Training goes on."
            )

    def end(self, upload: Upload, *, hurry: bool = False) -> None:
        with self._changed:
            upload.is_open = False
            self._forget_finished()
            if hurry and not self._failure:
                self._next_round = 0.0
                self._wake()

    def failure(self) -> str:
        """Why the last try to send failed; empty if it did not."""
        return self._failure

    def backlog(self) -> int:
        """The bytes that have yet to arrive."""
        with self._changed:
            return sum(len(upload.content) - upload.sent for upload in self._uploads)

    def flush(self) -> None:
        """Try to send all now. If that fails, the thread goes on trying."""
        self._wait(BRIEF_SECONDS if self._gave_up else PATIENCE_SECONDS)

    def finish(self) -> None:
        """When the program ends."""
        self._wait(PATIENCE_SECONDS)
        if lost := self.backlog():
            self._guard.warn(f"{lost:,} bytes of records never reached {self._shown!r}.")

    def _wait(self, seconds: float) -> None:
        with self._changed:
            if self._unsent():
                self._asked = asked = self._asked + 1
                self._wake()
                self._changed.wait_for(
                    lambda: self._answered >= asked or not self._unsent(), seconds
                )
                if self._unsent():
                    self._gave_up, self._failure = True, self._failure or "it does not answer"
        self._report()

    def _report(self) -> None:
        """On the training's thread, where its filters for warnings apply."""
        if failure := self._failure:
            self._guard.warn(
                f"could not write to {self._shown!r} ({failure}). Training goes on: up to "
                f"{BUFFER_BYTES >> 20} MiB of records are kept, and sent when that works again.",
                "outage",
            )

    def _size(self) -> int:
        return sum(len(upload.content) for upload in self._uploads)

    def _unsent(self) -> list[Upload]:
        return [upload for upload in self._uploads if upload.sent < len(upload.content)]

    def _forget_finished(self) -> None:
        self._uploads = [u for u in self._uploads if u.is_open or u.sent < len(u.content)]

    def _make_room(self, size: int) -> bool:
        """Drop the oldest files, since a fault is likelier at the end. Says whether any went."""
        spare = [u for u in self._uploads if u.may_be_dropped and not u.is_open]
        count = len(spare)
        while spare and self._size() + size > BUFFER_BYTES:
            self._uploads.remove(spare.pop(0))
        return len(spare) < count

    def _wake(self) -> None:
        if not self._has_thread and self._unsent():
            threading.Thread(target=self._work, name="tfsummaries-upload", daemon=True).start()
            self._has_thread = True
        self._changed.notify_all()

    def _work(self) -> None:
        """Ends when all is sent."""
        while True:
            with self._changed:
                if not self._unsent():
                    self._has_thread = False
                    return
                pause = self._next_round - time.monotonic()
                if pause > 0 and self._asked == self._answered:
                    self._changed.wait(pause)
                    continue
                asked, self._next_round = self._asked, time.monotonic() + UPLOAD_SECONDS
                count = len(self._unsent())
            failure = self._send_some(count)
            with self._changed:
                self._answered, self._failure = asked, failure
                self._gave_up &= bool(failure)
                self._changed.notify_all()

    def _send_some(self, count: int) -> str:
        """One round, oldest first. Returns the reason if it failed."""
        done: set[str] = set()
        for _ in range(count):
            with self._changed:
                upload = next((u for u in self._unsent() if u.path not in done), None)
                if upload is None:
                    break
                content = bytes(upload.content)
            try:
                self._send(upload.path, content)
            except OSError as error:
                return str(error)
            done.add(upload.path)
            with self._changed:
                upload.sent = len(content)
                self._forget_finished()
        return ""


_uploaders: weakref.WeakSet[Uploader] = weakref.WeakSet()


def _finish_all() -> None:
    for uploader in list(_uploaders):
        uploader.finish()


if hasattr(os, "register_at_fork"):  # a data loader's worker would wait for a thread that it lacks
    os.register_at_fork(after_in_child=_uploaders.clear)

# `atexit` comes too late for most stores: by then the thread pools that look up host names take no
# more work. Python has no public hook before that. Its private ones run last to first, and so this
# one before that of the pools.
getattr(threading, "_register_atexit", atexit.register)(_finish_all)
