"""Two kinds of Zstandard block (RFC 8878) that take no search, to end a library's frame with.

The library cannot be told to skip its search for matches. Among small bytes at random it finds
many, and these take ten times as long as plain bits, and as much room or more.
"""

import struct

import numpy as np

from mvsec_bridge.model.samples import Array

MAX_BLOCK_BYTES = 2**17

_RLE, _COMPRESSED = 1, 2
# Huffman-coded literals in four streams, whose two sizes take 18 bits each.
_LITERALS = 0b1110
# By the bits of a byte: equal weights, the last implied, which make each value its own code.
_WEIGHTS = {1: b"\x80\x10", 2: b"\x82\x11\x10"}
_NO_SEQUENCES = b"\0"


def _header(kind: int, size: int, is_last: bool = False) -> bytes:
    return (size << 3 | kind << 1 | is_last).to_bytes(3, "little")


def bit_block(values: Array, bits: int) -> bytes:
    """Store bytes that fit 1 or 2 bits in that many. Give some dozens to ``MAX_BLOCK_BYTES``."""
    quarter, streams, in_a_byte = -(-len(values) // 4), [], 8 // bits
    for start in range(0, len(values), quarter):
        part = values[start : start + quarter]
        # A stream is read from its end, where a set bit marks the start.
        marker = np.array([0] * (in_a_byte - 1 - len(part) % in_a_byte) + [1], np.uint8)
        streams.append(_packed(np.concatenate([marker, part]), bits).tobytes()[::-1])
    coded = b"".join([_WEIGHTS[bits], struct.pack("<3H", *map(len, streams[:3])), *streams])
    sizes = (len(coded) << 22 | len(values) << 4 | _LITERALS).to_bytes(5, "little")
    body = sizes + coded + _NO_SEQUENCES
    return _header(_COMPRESSED, len(body)) + body


def _packed(values: Array, bits: int) -> Array:
    """The first value takes a byte's highest bits."""
    if bits == 1:
        return np.packbits(values)
    # The product gathers the low bits of four bytes in its top one.
    return (values.view("<u4") * np.uint32(0x40100401) >> 24).astype(np.uint8)


def closing_zeros(count: int) -> bytes:
    """End a frame with zeros."""
    starts = range(0, count, MAX_BLOCK_BYTES)
    return b"".join(
        _header(_RLE, min(count - start, MAX_BLOCK_BYTES), start == starts[-1]) + b"\0"
        for start in starts
    )
