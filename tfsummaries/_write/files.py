"""All that writing asks of a file system, local or remote."""

import contextlib
import os
import posixpath
import threading
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

from tfsummaries._core import urls
from tfsummaries._core.guard import Guard
from tfsummaries._write import uploads

_writable_urls: set[str] = set()


class LocalOutput:
    """What is written reaches the operating system before `write` returns."""

    def __init__(self, path: str, guard: Guard) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        self._path, self._guard = path, guard
        self._file = open(path, "wb")  # noqa: SIM115  (it stays open for the whole run)
        # A monitor need not be closed. Not at exit, when the user's own handlers may still log.
        weakref.finalize(self, self._file.close).atexit = False

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def give_way(self) -> bool:
        """Close, if another file must follow. Writing to a deleted file would never fail."""
        if os.path.exists(self._path):
            return False
        self._guard.warn(
            f"the event file in {os.path.dirname(self._path)!r} was deleted or moved during "
            "training. Later records go to a new one there.",
            "deleted",
        )
        self.close()
        return True


class RemoteOutput:
    """Like `LocalOutput`, but what is written reaches the store with the next upload."""

    def __init__(self, uploader: uploads.Uploader, upload: uploads.Upload) -> None:
        self._uploader, self._upload = uploader, upload

    def write(self, data: bytes) -> None:
        if self._upload.is_open:
            self._uploader.append(self._upload, data)

    def close(self) -> None:
        self._uploader.end(self._upload)
        self._uploader.flush()

    def give_way(self) -> bool:
        if self._upload.is_open and len(self._upload.content) < uploads.FILE_BYTES:
            return False
        self._uploader.end(self._upload, hurry=True)
        return True


Output = LocalOutput | RemoteOutput


class LocalFiles:
    """For one monitor, whose runs share their warnings."""

    def __init__(self) -> None:
        self._guard = Guard()

    def create(self, folder: str, name: str, *, is_sequel: bool = False) -> Output:
        """A sequel carries on where another file gave way."""
        return LocalOutput(os.path.join(urls.local_path(folder), name), self._guard)

    def names(self, folder: str) -> list[str]:
        folder = urls.local_path(folder)
        return os.listdir(folder) if os.path.isdir(folder) else []

    def glance(self, folder: str) -> list[str]:
        """`names`, for what is not worth holding up the training: none if they are slow to come."""
        return self.names(folder)

    def still_has(self, path: str) -> bool:
        """Whether a file that this process has written is still there."""
        return os.path.exists(urls.local_path(path))

    def claim(self, folder: str) -> bool:
        """Make a new folder. Of several processes that try the same one, at most one succeeds."""
        try:
            os.makedirs(urls.local_path(folder))
        except FileExistsError:
            return False
        return True

    def try_writing(self, folder: str, name: str) -> None:
        with contextlib.closing(self.create(folder, name)) as file:
            file.write(b"\0")
        os.remove(os.path.join(urls.local_path(folder), name))

    def is_behind(self) -> bool:
        """Whether anything that was written has yet to arrive."""
        return False


class RemoteFiles(LocalFiles):
    """The folders below one URL."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        self._uploader = uploads.Uploader(self._put, urls.shown(url), self._guard)

    def create(self, folder: str, name: str, *, is_sequel: bool = False) -> Output:
        # The first file holds the mark of a new model, and the first steps.
        upload = self._uploader.begin(posixpath.join(folder, name), may_be_dropped=is_sequel)
        return RemoteOutput(self._uploader, upload)

    def names(self, folder: str) -> list[str]:
        if failure := self._uploader.failure():  # a back end would go on trying for a minute
            raise OSError(failure)
        folder = folder.rstrip("/")
        found = [path for path in self._uploader.paths() if posixpath.dirname(path) == folder]
        with contextlib.suppress(FileNotFoundError), self._opened(folder) as (files, path):
            files.invalidate_cache()
            found += files.ls(path, detail=False)
        return list(dict.fromkeys(posixpath.basename(path.rstrip("/")) for path in found))

    def glance(self, folder: str) -> list[str]:
        found: list[str] = []

        def look() -> None:
            with contextlib.suppress(OSError):  # an outage is the uploader's to report
                found.extend(self.names(folder))

        thread = threading.Thread(target=look, name="tfsummaries-list", daemon=True)
        thread.start()
        thread.join(uploads.BRIEF_SECONDS)
        return list(found)

    def still_has(self, path: str) -> bool:
        return True  # to ask would hold up every `fit`

    def claim(self, folder: str) -> bool:
        """An object store has no folder to make, so a claim is a file that finds itself alone."""
        if self.names(folder):
            return False
        name = f".claim-{uuid.uuid4().hex}"
        self._put(posixpath.join(folder, name), b"\0")
        return self.names(folder) == [name]

    def try_writing(self, folder: str, name: str) -> None:
        """Once for each folder: an outage must not keep a later `fit` from starting."""
        if folder not in _writable_urls:
            self._put(url := posixpath.join(folder, name), b"\0")
            _writable_urls.add(folder)
            with contextlib.suppress(OSError), self._opened(url) as (files, path):
                files.rm_file(path)  # the right to write need not include this one

    def is_behind(self) -> bool:
        return self._uploader.backlog() > 0

    def _put(self, url: str, content: bytes) -> None:
        with self._opened(url) as (files, path):
            # Object stores (the asynchronous back ends) would make a mistyped bucket.
            if not getattr(files, "async_impl", False):
                files.makedirs(posixpath.dirname(path), exist_ok=True)
            files.pipe_file(path, content)

    @contextlib.contextmanager
    def _opened(self, url: str) -> Iterator[tuple[Any, str]]:
        with urls.failing_plainly(self._url):
            yield urls.open_url(url)


def check_writable(folder: str, files: LocalFiles) -> None:
    try:
        files.try_writing(folder, f".write-test-{uuid.uuid4().hex}")
    except (OSError, ValueError) as error:
        shown = urls.without_credentials(folder)
        raise OSError(f"logdir: cannot write to {shown!r}: {error}") from None
