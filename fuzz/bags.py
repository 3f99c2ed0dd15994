"""Fuzz the bag readers with atheris (``pip install atheris``). It is not part of CI.

    python fuzz/bags.py ros1 -max_total_time=600
    python fuzz/bags.py mcap -max_total_time=600
    python fuzz/bags.py sqlite3 -max_total_time=600

Any exception other than a ``BridgeError`` is a finding, and so are a hang, a large allocation,
and a message that is neither read nor counted as lost. Keep each in test/bags/test_bag_damage.py.
"""

import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import atheris
from mcap.writer import CompressionType, IndexType
from mcap.writer import Writer as McapWriter

from mvsec_bridge.model.errors import BridgeError

with atheris.instrument_imports(include=["mvsec_bridge.bags"]):
    from mvsec_bridge.bags import open_bags

from mvsec_bridge.bags.writer import BagWriter

MESSAGES = [(f"/t{index % 2}", 10**9 + index, bytes(index * 3)) for index in range(8)]
LIMITS = ["-timeout=10", "-rss_limit_mb=2000", "-malloc_limit_mb=600", "-max_len=400000"]


def written(folder: Path, format: str) -> bytes:
    with BagWriter(folder / format, format) as writer:
        for topic, log_ns, data in MESSAGES:
            writer.add_topic(topic, "std_msgs/msg/Byte", "uint8 data")
            writer.write(topic, "std_msgs/msg/Byte", log_ns, data)
    return next(writer.path.glob("*.db3"), writer.path).read_bytes()


def ros1_seeds(folder: Path) -> Iterator[bytes]:
    for format in ("ros1", "ros1-lz4", "ros1-bz2"):
        bag = written(folder, format)
        # Without the header's 4 kB of padding, mutations land on what is parsed.
        start, end = bag.index(b" " * 100), 13 + 4096
        shift = end - start
        bag = bag[: start - 4] + bytes(4) + bag[end:]
        for field in (b"index_pos=", b"chunk_pos="):
            at = bag.index(field) + len(field)
            position = int.from_bytes(bag[at : at + 8], "little") - shift
            bag = bag[:at] + position.to_bytes(8, "little") + bag[at + 8 :]
        yield bag


def mcap_seeds(folder: Path) -> Iterator[bytes]:
    variants = [{"compression": codec} for codec in CompressionType]
    variants += [{"use_chunking": False}, {"index_types": IndexType.NONE}]
    for options in variants:
        for crcs in (False, True):
            with (folder / "seed").open("wb") as file:
                writer = McapWriter(file, chunk_size=150, enable_crcs=crcs, **options)
                writer.start()
                schema = writer.register_schema("std_msgs/msg/Byte", "ros2msg", b"uint8 data")
                channels = {t: writer.register_channel(t, "cdr", schema) for t in ("/t0", "/t1")}
                for topic, log_ns, data in MESSAGES:
                    writer.add_message(channels[topic], log_ns, data, log_ns)
                writer.finish()
            yield (folder / "seed").read_bytes()


def sqlite_seeds(folder: Path) -> Iterator[bytes]:
    written(folder, "sqlite3")
    (path,) = folder.glob("sqlite3/*.db3")
    db = sqlite3.connect(path)
    db.executescript("PRAGMA page_size = 512; VACUUM")
    db.close()
    yield path.read_bytes()


def check(path: Path, data: bytes) -> None:
    path.write_bytes(data)
    try:
        bags = open_bags([path])
    except BridgeError:
        return
    known = len(bags.losses)
    read = sum(1 for _ in bags.messages())
    lost = sum(loss.messages for loss in bags.losses[known:])
    assert read + lost >= sum(topic.count for topic in bags.topics)
    list(bags.messages(bags.topics[:1], bags.first_ns + 3, bags.first_ns + 6))


def main() -> None:
    seeds = {"ros1": ros1_seeds, "mcap": mcap_seeds, "sqlite3": sqlite_seeds}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        corpus = folder / "corpus"
        corpus.mkdir()
        for index, seed in enumerate(seeds(folder)):
            (corpus / f"whole{index}").write_bytes(seed)
            (corpus / f"cut{index}").write_bytes(seed[: len(seed) * 2 // 3])
        arguments = [sys.argv[0], *LIMITS, *sys.argv[2:], str(corpus)]
        atheris.Setup(arguments, lambda data: check(folder / "input", data))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
