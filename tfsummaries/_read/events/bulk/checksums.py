"""The checksums of many records at once."""

import functools
import itertools
import struct
from typing import Any

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from tfsummaries._core.arrays import Ints
from tfsummaries._core.checksums import HEADER, MASK_DELTA, OVERHEAD, masked

SMALL = 256  # a shorter payload's length is one byte
LONG_CHAIN = 32  # fewer records are quicker one by one


def at_every_byte(data: Any, dtype: Any) -> NDArray[Any]:
    """A view whose element `n` is the item that begins at byte `n`."""
    count = max(len(data) - np.dtype(dtype).itemsize + 1, 0)
    return np.ndarray((count,), dtype, data, strides=(1,))


def find_headers(data: bytes) -> Ints:
    """Every position of a valid header with a length below 4 GiB."""
    words = at_every_byte(data, "<u4")
    found = np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0))
    octets = np.frombuffer(data, np.uint8)
    crc = np.full(len(found), crc32c(bytes(8)), np.uint32)
    for place, table in enumerate(_length_tables()):
        crc ^= table[octets[found + place]]
    return found[(crc >> 15 | crc << 17) + np.uint32(MASK_DELTA) == words[found + 8]]


def find_chains(data: bytes, start: int) -> dict[int, Ints]:
    """Each long row of small, valid records without gaps, by where it begins.

    A chain is given as the positions of its records, and then that of its end.
    """
    octets, words = np.frombuffer(data, np.uint8), at_every_byte(data, "<u4")
    zero = octets[: len(data) - HEADER + 8] == 0
    two = zero[:-1] & zero[1:]
    four = two[:-2] & two[2:]
    found = np.flatnonzero((four[1:-3] & four[4:]) > zero[:-7])  # a byte, then seven zeros
    found = found[found.searchsorted(start) :]
    lengths = octets[found].astype(np.int64)
    header_crcs, _, _ = _small_tables()
    whole = (words[found + 8] == header_crcs[lengths]) & (found + lengths + OVERHEAD <= len(data))
    found, lengths = found[whole], lengths[whole]
    ends, chains = found + lengths + OVERHEAD, {}
    gaps = np.flatnonzero(ends[:-1] != found[1:]) + 1
    for first, last in itertools.pairwise([0, *gaps.tolist(), len(found)]):
        chain = slice(first, last)
        if last - first >= LONG_CHAIN and _chain_is_valid(data, found[chain], lengths[chain]):
            chains[int(found[first])] = np.append(found[chain], ends[last - 1])
    return chains


def _chain_is_valid(data: bytes, positions: Ints, lengths: Ints) -> bool:
    """A message followed by its plain remainder divides by the CRC's polynomial, and so does any
    row of such messages. So swap each stored checksum for the remainder it stands for, and divide
    once. A wrong byte escapes with the same chance of 2**-32 as in a check of its own record.
    """
    _, header_remainders, crcs_of_zeros = _small_tables()
    start, size = int(positions[0]), int(positions[-1] + lengths[-1] + OVERHEAD - positions[0])
    chain = np.empty(4 + size, np.uint8)
    chain[:4] = 0xFF  # clears the register, which starts as all ones
    chain[4:] = np.frombuffer(data, np.uint8, size, start)
    words = at_every_byte(chain[4:], "<u4")
    headers = positions - start + 8
    trailers = headers + 4 + lengths
    rotated = words[trailers] - np.uint32(MASK_DELTA)
    words[trailers] = (rotated << 15 | rotated >> 17) ^ crcs_of_zeros[lengths]
    words[headers] = header_remainders[lengths]
    chain.flags.writeable = False
    return bool(crc32c(chain) == 0xFFFFFFFF)


@functools.cache
def _length_tables() -> NDArray[np.uint32]:
    """What each value of each low byte of a length adds to the checksum of eight zeros."""
    crcs = [[crc32c(struct.pack("<Q", n << 8 * place)) for n in range(256)] for place in range(4)]
    return np.array(crcs, np.uint32) ^ np.uint32(crc32c(bytes(8)))


@functools.cache
def _small_tables() -> NDArray[np.uint32]:
    """By length: the header's stored checksum, its remainder, the checksum of so many zeros."""
    headers = [masked(struct.pack("<Q", n)) for n in range(SMALL)]
    zeros = [crc32c(bytes(n)) for n in range(SMALL)]
    return np.array([headers, _length_tables()[0], zeros], np.uint32)
