"""The form of every reply: JSON for names, raw arrays for numbers, which JSON would mangle.

A reply is a little-endian uint32, a JSON header of that length, and the arrays. The header's
"arrays" lists each one's name, type, offset after the header, and size.
"""

import dataclasses
import json
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

MIME_TYPE = "application/octet-stream"


def encode(fields: Mapping[str, Any]) -> bytes:
    header: dict[str, Any] = {"arrays": []}
    parts, offset = [], 0
    for name, value in fields.items():
        if not isinstance(value, np.ndarray):
            header[name] = value
            continue
        array = np.ascontiguousarray(value, "u1" if value.dtype == bool else "<f8")
        header["arrays"].append([name, array.dtype.name, offset, array.size])
        parts += [array.tobytes(), bytes(-array.nbytes % 8)]
        offset += array.nbytes + len(parts[-1])
    text = json.dumps(header, default=_fields, allow_nan=False, separators=(",", ":")).encode()
    text += b" " * (-(4 + len(text)) % 8)  # A Float64Array must start at a multiple of 8.
    return b"".join([struct.pack("<I", len(text)), text, *parts])


def _fields(value: Any) -> dict[str, Any]:
    fields = dataclasses.fields(value)
    return {field.name: getattr(value, field.name) for field in fields if field.repr}
