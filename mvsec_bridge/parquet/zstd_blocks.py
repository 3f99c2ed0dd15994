"""Two kinds of Zstandard block (RFC 8878) that take no search, to end a library's frame with.

The library cannot be told to skip its search for matches. Among bytes that are 0 or 1 at random it
finds many, and these take ten times as long as plain bits, and a third more room.
"""

import struct

import numpy as np

from mvsec_bridge.model.samples import Array

MAX_BLOCK_BYTES = 2**17

_RLE, _COMPRESSED = 1, 2
# Huffman-coded literals in four streams, whose two sizes take 18 bits each.
_LITERALS = 0b1110
# The weight of the byte 0. That of the byte 1 follows from it, so each is its own one-bit code.
_TWO_SYMBOLS = b"\x80\x10"
_NO_SEQUENCES = b"\0"


def _header(kind: int, size: int, is_last: bool = False) -> bytes:
    return (size << 3 | kind << 1 | is_last).to_bytes(3, "little")


def bit_block(flags: Array) -> bytes:
    """Store bytes that are 0 or 1, some dozens and up to ``MAX_BLOCK_BYTES``, as a bit each."""
    quarter, streams = -(-len(flags) // 4), []
    for start in range(0, len(flags), quarter):
        part = flags[start : start + quarter]
        # A stream is read from its end, where a set bit marks the start.
        marker = np.array([0] * (7 - len(part) % 8) + [1], np.uint8)
        streams.append(np.packbits(np.concatenate([marker, part])).tobytes()[::-1])
    coded = b"".join([_TWO_SYMBOLS, struct.pack("<3H", *map(len, streams[:3])), *streams])
    sizes = (len(coded) << 22 | len(flags) << 4 | _LITERALS).to_bytes(5, "little")
    body = sizes + coded + _NO_SEQUENCES
    return _header(_COMPRESSED, len(body)) + body


def closing_zeros(count: int) -> bytes:
    """End a frame with zeros."""
    starts = range(0, count, MAX_BLOCK_BYTES)
    return b"".join(
        _header(_RLE, min(count - start, MAX_BLOCK_BYTES), start == starts[-1]) + b"\0"
        for start in starts
    )
