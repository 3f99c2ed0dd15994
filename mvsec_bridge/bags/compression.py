"""Decompression that never yields more than it was promised."""

import bz2
from pathlib import Path

import lz4.frame
import zstandard

from mvsec_bridge.bags.storage import Damage
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import (
    MAX_ARCHIVE_BYTES,
    MAX_BAG_COMPRESSION_RATIO,
    MAX_MESSAGE_BYTES,
)

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_BLOCK_BYTES = 2**20


def decompress(codec: str, data: bytes, size: int) -> bytes:
    """Unpack a chunk of exactly ``size`` bytes."""
    unpacked = decompress_at_most(codec, data, size)
    if len(unpacked) != size:
        raise Damage(f"its {codec} data is not the {size} bytes that it declares")
    return unpacked


def decompress_message(data: bytes) -> bytes | None:
    """Undo rosbag2's message compression. None means corrupt, or over the limit."""
    try:
        size = zstandard.frame_content_size(data)
        if 0 <= size <= MAX_MESSAGE_BYTES:
            return decompress("zstd", data, size)
        if size < 0:
            return zstandard.decompress(data, max_output_size=MAX_MESSAGE_BYTES)
    except (Damage, zstandard.ZstdError):
        pass
    return None


def decompress_at_most(codec: str, data: bytes, size: int) -> bytes:
    """Unpack up to ``size`` bytes, and one more if there are more."""
    # Asking for one byte more makes each codec reach its checksum, and shows an overlong stream.
    try:
        if codec == "zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
            return reader.read(size + 1)
        if codec == "lz4":
            context = lz4.frame.create_decompression_context()
            return lz4.frame.decompress_chunk(context, data, max_length=size + 1)[0]
        if codec == "bz2":
            return bz2.BZ2Decompressor().decompress(data, size + 1)
    except (OSError, RuntimeError, zstandard.ZstdError) as error:
        raise Damage(f"its {codec} data is corrupt") from error
    raise Damage(f"its compression {codec!r:.40} is none of bz2, lz4 and zstd")


def decompress_file(path: Path, copy: Path) -> None:
    """Undo rosbag2's file compression as far as the file is whole. The storage sees any cut."""
    limit = min(
        MAX_ARCHIVE_BYTES, MAX_MESSAGE_BYTES + MAX_BAG_COMPRESSION_RATIO * path.stat().st_size
    )
    with path.open("rb") as packed, copy.open("wb") as unpacked:
        blocks = zstandard.ZstdDecompressor().read_to_iter(packed, _BLOCK_BYTES, _BLOCK_BYTES)
        try:
            for block in blocks:
                unpacked.write(block)
                if unpacked.tell() > limit:
                    raise InputError(
                        f"{path} unpacks to over the limit of {limit} bytes. "
                        "Unpack it with zstd -d, and give the result."
                    )
        except zstandard.ZstdError as error:
            raise Damage("its zstd data is corrupt") from error
