"""A failure of ours is one warning, and training goes on."""

import contextlib
import pkgutil
import re
import warnings
from collections.abc import Iterator
from typing import Any

from tfsummaries._core.urls import without_credentials


def warn(message: str) -> None:
    """Where warnings are errors it is only shown, since raising it would end the training."""
    try:
        warnings.warn(f"tfsummaries: {without_credentials(message)}", RuntimeWarning, stacklevel=2)
    except RuntimeWarning as warning:
        warnings.showwarning(warning, RuntimeWarning, __file__, 0, line="")


def borrow(path: str) -> Any:
    """A private name of TensorFlow or Keras. One that has moved fails only where it is used."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):

        def fail(*args: object, **kwargs: object) -> None:
            raise RuntimeError(f"this version has no {path}")

        return type(path, (), {"__new__": fail})  # a class, so that `isinstance` says no


class Guard:
    def __init__(self) -> None:
        self._warned: set[object] = set()

    def warn(self, message: str, key: object = None) -> None:
        """Once for each key, which is the message unless given."""
        if (key or message) not in self._warned:
            self._warned.add(key or message)
            warn(message)

    @contextlib.contextmanager
    def __call__(self, task: str) -> Iterator[None]:
        """`task` completes the sentence "could not ..."."""
        try:
            yield
        except Exception as error:
            self.warn(f"could not {task} ({summary_of(error)}). Training goes on.", task)


def summary_of(error: BaseException) -> str:
    # Keras sets parts of its messages in bold.
    text = " ".join(re.sub(r"\x1b\[\d+m", "", str(getattr(error, "message", error))).split())
    return f"{type(error).__name__}: {without_credentials(text)[:300]}"
