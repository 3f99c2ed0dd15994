"""Small bags of every layout, written by rosbags and mcap, with messages that name themselves."""

import random

from mcap.reader import make_reader
from mcap.writer import CompressionType, IndexType
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2

from mvsec_bridge.bags import open_bags

TYPE, DEFINITION = "std_msgs/msg/Byte", "uint8 data"
START_NS = 1_504_645_177_000_000_000
MCAP_OPTIONS = {
    "mcap": {"compression": CompressionType.NONE, "enable_crcs": False},
    "mcap-crc": {"compression": CompressionType.NONE},
    "mcap-lz4": {"compression": CompressionType.LZ4},
    "mcap-zstd": {"compression": CompressionType.ZSTD},
    "mcap-unchunked": {"use_chunking": False},
    "mcap-unindexed": {"index_types": IndexType.NONE},
    "mcap-no-message-index": {"index_types": IndexType.CHUNK},
}
ROS1 = ["ros1", "ros1-lz4", "ros1-bz2"]
FOLDERS = ["sqlite3", "sqlite3-file", "sqlite3-message", "MCAP", "MCAP-file", "MCAP-message"]
LAYOUTS = [*ROS1, *MCAP_OPTIONS, *FOLDERS]


def make_messages(count=300, seed=0, start_ns=START_NS, most_bytes=600):
    """Return (topic, record time, data), a millisecond apart."""
    rng = random.Random(seed)
    return [
        (
            rng.choice(["/a", "/a", "/b", "/c"]),
            start_ns + index * 1_000_000,
            b"\0\1\0\0<%d:%d>" % (seed, index) + rng.randbytes(rng.randrange(most_bytes)),
        )
        for index in range(count)
    ]


def write_bag(path, layout, messages, chunk_bytes=8000):
    topics = dict.fromkeys(topic for topic, _, _ in messages)
    if layout in MCAP_OPTIONS:
        with path.open("wb") as file:
            writer = McapWriter(file, chunk_size=chunk_bytes, **MCAP_OPTIONS[layout])
            writer.start("ros2")
            schema = writer.register_schema(TYPE, "ros2msg", DEFINITION.encode())
            channels = {topic: writer.register_channel(topic, "cdr", schema) for topic in topics}
            for topic, log_ns, data in messages:
                writer.add_message(channels[topic], log_ns, data, log_ns)
            writer.finish()
        return path
    storage, _, compression = layout.upper().partition("-")
    if layout in ROS1:
        writer, digest = rosbag1.Writer(path), {"md5sum": "0" * 32}
        writer.chunk_threshold = chunk_bytes
        if compression:
            writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
        digest = {"rihs01": "RIHS01_" + "0" * 64}
        if compression:
            mode = rosbag2.CompressionMode[compression]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    with writer:
        links = {t: writer.add_connection(t, TYPE, msgdef=DEFINITION, **digest) for t in topics}
        for topic, log_ns, data in messages:
            writer.write(links[topic], log_ns, data)
    return path


def read_bag(*paths, **selection):
    """Return the messages as they were given to ``write_bag``, and the losses."""
    bags = open_bags(paths)
    messages = [(topic.name, log_ns, data) for topic, log_ns, data in bags.messages(**selection)]
    return messages, bags.losses


def chunks(path, layout):
    """Return each chunk's data as (start, end, first time, last time), by the other readers."""
    if layout in ROS1:
        with rosbag1.Reader(path) as reader:
            found = [(reader.chunks[info.pos], info) for info in reader.chunk_infos]
            # rosbags gives the end time plus one.
            return [
                (c.datapos, c.datapos + c.datasize, i.start_time, i.end_time - 1) for c, i in found
            ]
    with path.open("rb") as file:
        return [
            (end - c.compressed_size, end, c.message_start_time, c.message_end_time)
            for c in make_reader(file).get_summary().chunk_indexes
            for end in [c.chunk_start_offset + c.chunk_length]
        ]


def patch(path, position, data):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(data)
