"""Examples from files and arrays. Needs no TensorFlow, so bad data is refused at once."""

import dataclasses
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import h5py
import numpy as np

from tfsummaries._core.errors import InputError

Names = str | Sequence[str]

_PAIR = ". A .npy file needs a second one: --labels y.npy, or (x.npy, y.npy) in Python"
_MOST_NAMES = 30
_MOST_ELEMENTS = 2**26
_HEADERS: dict[tuple[int, int], Callable[..., Any]] = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


@dataclasses.dataclass(frozen=True)
class Batch:
    """Each side is an array, or a list or dict of them."""

    x: Any
    y: Any
    weights: Any = None
    names: tuple[Sequence[str], Sequence[str]] = ((), ())  # that the arrays have in a file


def is_stream(data: object) -> bool:
    """A dataset, a `PyDataset` or a generator."""
    return any(hasattr(data, name) for name in ("element_spec", "on_epoch_end", "__next__"))


def read_batch(
    data: object, images: Names, labels: Names, size: int, *, spread: bool = False
) -> Batch:
    """`size` examples of a file or of a tuple: the first, or else some from all along it."""
    try:
        if isinstance(data, tuple) and len(data) in (2, 3):
            return Batch(*_some([*map(_mapped, data)], size, spread))
        if not isinstance(data, (str, os.PathLike)):
            raise TypeError(
                "data must be an HDF5 or .npz file, a tuple (x, y) of arrays or .npy files, or a "
                f"dataset, not {type(data).__name__}"
            )
        x, y = ([names] if isinstance(names, str) else list(names) for names in (images, labels))
        file, find = _opened(_existing(data))
        with file:
            arrays = [[find(file, name) for name in names] for names in (x, y)]
            sides = [own[0] if len(own) == 1 else own or None for own in arrays]
            return Batch(*_some(sides, size, spread), names=(x, y))  # type: ignore[misc]
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        what = "the data" if isinstance(data, tuple) else repr(os.fspath(data))  # type: ignore[call-overload]
        raise InputError(f"cannot read {what}: {error}") from None


def _existing(given: Any) -> str:
    if not os.path.isfile(path := os.path.expanduser(os.fspath(given))):
        raise InputError(f"the data file {path!r} does not exist")
    return str(path)


def _mapped(side: Any) -> Any:
    """A .npy file as an unread array."""
    if not isinstance(side, (str, os.PathLike)):
        return side
    return np.lib.format.open_memmap(_existing(side), "r")


def each(function: Callable[[Any], Any], side: Any) -> Any:
    """Map over the arrays of one side."""
    if isinstance(side, Mapping):
        return {key: each(function, value) for key, value in side.items()}
    if isinstance(side, (list, tuple)) and all(getattr(value, "shape", ()) != () for value in side):
        return (list if isinstance(side, list) else tuple)(map(function, side))
    return None if side is None else function(side)


def shapes(side: Any) -> str:
    return str(each(lambda array: tuple(array.shape or ()), side))  # an empty HDF5 set has None


def _some(sides: list[Any], size: int, spread: bool) -> list[Any]:
    sides = [each(lambda a: a if hasattr(a, "shape") else np.asarray(a), side) for side in sides]
    found: list[Any] = []
    for side in sides:
        each(lambda array: found.append(array.shape or (0,)), side)
    lengths = {shape[0] for shape in found}
    if sides[0] is None or len(lengths) > 1 or not all(lengths):
        raise InputError(
            "inputs and labels need the same number of examples, one or more, along their first "
            f"axis. The inputs have the shape {shapes(sides[0])} and the labels {shapes(sides[1])}"
        )
    (length,), rows = lengths, slice(size)
    if spread:  # a file may be sorted by class
        size = min(size, length, _MOST_ELEMENTS // sum(math.prod(s[1:]) for s in found) or 1)
        rows = np.sort(np.random.default_rng(0).choice(length, size, replace=False))  # type: ignore[assignment]
    return [each(lambda array: _usable(array[rows]), side) for side in sides]


def _usable(values: Any) -> Any:
    array = np.asarray(values)
    text = all(isinstance(value, (str, bytes)) for value in array.flat)
    if array.dtype.names or not (text or array.dtype.kind in "biufcV"):  # V covers bfloat16
        raise InputError(f"the data must be numbers or text, not {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _opened(path: str) -> tuple[Any, Callable[[Any, str], Any]]:
    """The file, and the function that finds an unread array in it by name."""
    if h5py.is_hdf5(path):
        return h5py.File(path, "r"), _data_set
    if zipfile.is_zipfile(path):
        return zipfile.ZipFile(path), _Member
    raise InputError(f"the data file {path!r} is neither HDF5 nor .npz{_PAIR}")


def _missing(path: str | None, name: str, known: Collection[str]) -> InputError:
    more = f" and {len(known) - _MOST_NAMES} more" * (len(known) > _MOST_NAMES)
    listed = ", ".join(map(repr, sorted(known)[:_MOST_NAMES])) or "none"
    return InputError(
        f"{path!r} has no data set {name!r}; it has {listed}{more}. Choose with --images "
        "and --labels (images= and labels= in Python)"
    )


def _data_set(file: h5py.File, name: str) -> h5py.Dataset:
    if name and isinstance(found := file.get(name), h5py.Dataset):
        return found
    names = set(file)
    file.visit(names.add)
    raise _missing(file.filename, name, [n for n in names if isinstance(file.get(n), h5py.Dataset)])


class _Member:
    """An array in an .npz file. `numpy.load` would read all of it."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        names = [n.removesuffix(".npy") for n in archive.namelist() if n.endswith(".npy")]
        if name not in names:
            raise _missing(archive.filename, name, names)
        self._open = lambda: archive.open(f"{name}.npy")
        with self._open() as file:
            header = _HEADERS.get(np.lib.format.read_magic(file))
            if header is None:
                raise InputError(f"the data set {name!r} is no plain array")
            self.shape, self._by_column, self._dtype = header(file)
            self._start = file.tell()
        if self._dtype.hasobject:
            raise InputError(f"the data set {name!r} holds pickled objects, which are not loaded")

    def __getitem__(self, rows: Any) -> Any:
        with self._open() as file:
            if self._by_column:
                return np.lib.format.read_array(file, allow_pickle=False)[rows]
            size, parts = math.prod(self.shape[1:]) * self._dtype.itemsize, []
            for row in range(self.shape[0])[rows] if isinstance(rows, slice) else rows:
                file.seek(self._start + int(row) * size)
                parts.append(file.read(size))
            return np.frombuffer(b"".join(parts), self._dtype).reshape(len(parts), *self.shape[1:])
