"""Chooses a log folder's file system. Those that TensorFlow brings, such as `gs://`, come first."""

import contextlib
import posixpath
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfsummaries._core import urls
from tfsummaries._write.files import LocalFiles, RemoteFiles


class TensorFlowFiles:
    """As much of an fsspec file system as the writer and the reader use."""

    def invalidate_cache(self) -> None:
        """It keeps no listings."""

    def makedirs(self, path: str, exist_ok: bool) -> None:
        tf.io.gfile.makedirs(path)

    def pipe_file(self, path: str, content: bytes) -> None:
        with tf.io.gfile.GFile(path, "wb") as file:
            file.write(content)

    def cat_file(self, path: str, start: int, end: int) -> bytes:
        with _missing_as_python(), tf.io.gfile.GFile(path, "rb") as file:
            file.seek(start)
            return bytes(file.read(end - start))

    def rm_file(self, path: str) -> None:
        tf.io.gfile.remove(path)

    def info(self, path: str) -> dict[str, Any]:
        with _missing_as_python():
            found = tf.io.gfile.stat(path)
        sort = "directory" if found.is_directory else "file"
        return {"name": path, "type": sort, "size": found.length, "mtime": found.mtime_nsec}

    def ls(self, path: str, detail: bool) -> list[Any]:
        with _missing_as_python():
            paths = [posixpath.join(path, name) for name in tf.io.gfile.listdir(path)]
        return [self.info(one.rstrip("/")) for one in paths] if detail else paths

    def find(self, path: str) -> list[str]:
        found = tf.io.gfile.walk(path)
        return [posixpath.join(folder, name) for folder, _, names in found for name in names]


@contextlib.contextmanager
def _missing_as_python() -> Iterator[None]:
    try:
        yield
    except tf.errors.NotFoundError as error:
        raise FileNotFoundError(error.message) from None


def files_for(logdir: str) -> LocalFiles:
    if not urls.is_remote(logdir):
        return LocalFiles()
    if (scheme := logdir.partition("://")[0]) in tf.io.gfile.get_registered_schemes():
        urls.file_systems.setdefault(scheme, TensorFlowFiles())  # the closing diagnosis reads there
    return RemoteFiles(logdir)
