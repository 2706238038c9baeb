"""All tables in one compressed HDF5 file. docs/export.md describes the layout."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from tfsummaries._output.text import file_name
from tfsummaries._read import long

LAYOUT_VERSION = 1
_CHUNK_ROWS = 16_384

Table = tuple[str, Sequence[str], Iterable[long.Batch]]


def write_hdf5(path: Path, tables: Iterable[Table]) -> None:
    """Text is stored as numbers into `/names`, so that no name of a user's becomes a path."""
    codes: dict[str, dict[str, int]] = {column: {} for column in sorted(long.TEXT_COLUMNS)}
    # Through a Python file, a full disk is an OSError at once, and not a crash on closing.
    with path.open("w+b") as raw, h5py.File(raw, "w", track_order=True) as file:
        file.attrs["layout_version"] = LAYOUT_VERSION
        for name, columns, batches in tables:
            group = file.create_group(name, track_order=True)
            datasets = {column: _dataset(group, column) for column in columns}
            for batch in batches:
                for column, dataset in datasets.items():
                    values = _values(batch[column], codes.get(column, {}))
                    dataset.resize(len(dataset) + len(values), axis=0)
                    dataset[-len(values) :] = values
        for column, known in codes.items():
            texts = [
                text.replace("\0", "\\x00").encode(errors="backslashreplace") for text in known
            ]
            file.create_dataset(
                f"names/{column}", data=np.array(texts, object), dtype=h5py.string_dtype()
            )


def _dataset(group: Any, column: str) -> Any:
    return group.create_dataset(
        file_name(column),
        shape=(0,),
        dtype=np.int32 if column in long.TEXT_COLUMNS else long.dtype_of(column),
        maxshape=(None,),
        chunks=(_CHUNK_ROWS,),
        compression="gzip",
        shuffle=True,
    )


def _values(column: long.Column, codes: dict[str, int]) -> NDArray[Any]:
    if isinstance(column, long.Numbers):
        return column.values
    text = column.trimmed()
    return np.array([codes.setdefault(name, len(codes)) for name in text.names], np.int32)[
        text.codes
    ]
