"""Where the fields of a protocol buffer lie.

The protobuf library tells what a message holds, but not at which offset, and it copies all of it.
Offsets are what lets the reader index large values and decode similar ones together.
"""

from collections.abc import Iterator

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
Extent = tuple[int, int]


class MalformedError(ValueError):
    """Bytes that are not the message they should be."""


def key(number: int, wire_type: int) -> int:
    return number << 3 | wire_type


def varint(data: bytes, position: int, end: int) -> tuple[int, int]:
    """The number that begins here, and the position after it."""
    value = shift = 0
    while position < end and shift < 70:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & 0xFFFF_FFFF_FFFF_FFFF, position
        shift += 7
    raise MalformedError("unfinished number")


def field(data: bytes, position: int, end: int) -> tuple[int, int, int]:
    """The key of the field that begins here, and the start and the end of its content."""
    found, start = data[position], position + 1
    if found > 0x7F:
        found, start = varint(data, position, end)
    wire_type = found & 7
    if wire_type == BYTES:
        if start < end and data[start] < 0x80:
            size, start = data[start], start + 1
        elif start + 1 < end and data[start + 1] < 0x80:  # as the size of every histogram is
            size, start = data[start] & 0x7F | data[start + 1] << 7, start + 2
        else:
            size, start = varint(data, start, end)
    elif wire_type == VARINT:
        size = varint(data, start, end)[1] - start
    elif wire_type in (FIXED32, FIXED64):
        size = 4 if wire_type == FIXED32 else 8
    else:
        raise MalformedError("unknown wire type")
    if found < 8 or start + size > end:
        raise MalformedError("bad field")
    return found, start, start + size


def fields(data: bytes, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    while start < end:
        found = field(data, start, end)
        yield found
        start = found[2]


def extents(data: bytes, start: int, end: int) -> dict[int, Extent]:
    """The content of each field by its key; of a repeated field, the last."""
    found = {}
    while start < end:
        name, content, start = field(data, start, end)
        found[name] = content, start
    return found
