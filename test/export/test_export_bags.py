"""Converted datasets as bags, read back by rosbags and by ``convert``."""

import numpy as np
import pytest
from support.read_bags import by_topic
from support.ros_data import EVENTS, LEFT, START_NS, converted, packet
from support.ros_rig import assert_same_rows
from support.rows import assert_equal_tables, table
from support.running import cli, error_line
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.export.dataset import export
from mvsec_bridge.model.samples import Cloud, Imu, Triggers
from mvsec_bridge.wire import encode, types
from mvsec_bridge.wire.clouds import decode_cloud
from mvsec_bridge.wire.images import decode_image
from mvsec_bridge.wire.recode.envelopes import envelope
from mvsec_bridge.wire.recode.refill import refill

NAMES = ("scene", "trajectory", "dataset")


@pytest.mark.parametrize(("to", "name"), [("bag", "again.bag"), ("ros2", "again")])
def test_a_conversion_goes_back_with_its_own_names_and_stamps(tmp_path, to, name):
    sim, offsets = simulated(seconds=1), "imu_left=0.004,events_right=-0.002"
    dataset = converted(*sim.inputs, keep_raw=True, time_offsets=offsets)
    result = cli("export", dataset, "--to", to, "-o", tmp_path / name)
    assert result.returncode == 0, result.stderr
    ours, theirs = by_topic(tmp_path / name), by_topic(*sim.inputs)
    for topic in ("/davis/left/image_raw", "/davis/left/depth_image_raw", "/davis/left/pose"):
        assert len(ours[topic][1]) == len(theirs[topic][1])
        if to == "bag":
            # Only the header's seq, the first four bytes, is not stored.
            assert [m[1][4:] for m in ours[topic][1]] == [m[1][4:] for m in theirs[topic][1]]
    assert ours.keys() <= theirs.keys()
    assert f"lacks the calibration, which came from {sim.camchain.name}" in result.stderr
    assert all(topic in ours or topic in result.stderr for topic in theirs)
    again = tmp_path / "dataset"
    mvsec_bridge.convert([tmp_path / name], again, calibration=sim.camchain, time_offsets=offsets)
    assert_same_rows(again, dataset, skip=NAMES)


def test_pictures_that_were_not_stored_are_named(tmp_path, caplog):
    export(converted(*simulated(seconds=1).inputs), "bag", tmp_path / "a.bag")
    assert "/davis/left/image_raw is left out" in caplog.text
    assert "--keep-raw" in caplog.text
    assert LEFT in by_topic(tmp_path / "a.bag")


@pytest.fixture(scope="module")
def with_triggers(tmp_path_factory):
    """Events, triggers, an IMU on a clock of its own with one wild stamp, and TF."""
    folder, store = tmp_path_factory.mktemp("triggers"), types.typestore(ros1=False)
    t_ns = START_NS + np.arange(40) * 10**7
    edges = Triggers(t_ns + 5, np.arange(40, dtype=np.int32) % 3, np.arange(40) % 2 == 0)
    imu = Imu(t_ns - START_NS + 10**9, np.ones((40, 6)))
    imu.t_ns[20] += 10**15
    kinds = store.types
    with BagWriter(folder / "in", "mcap") as bag:
        for number, (edge, reading) in enumerate(
            zip(encode.triggers(edges, 0), encode.imu(imu, "imu"), strict=True)
        ):
            bag.write(LEFT, EVENTS, t_ns[number], packet(number))
            bag.write("/davis/left/trigger", types.EVENT_PACKET, t_ns[number], edge)
            bag.write("/davis/left/imu", types.IMU, t_ns[number], reading)
            stamp = kinds["builtin_interfaces/msg/Time"](*divmod(int(t_ns[number]), 10**9))
            motion = kinds["geometry_msgs/msg/Transform"](
                kinds["geometry_msgs/msg/Vector3"](float(number), 0.0, 0.0),
                kinds["geometry_msgs/msg/Quaternion"](0.0, 0.0, 0.0, 1.0),
            )
            header = kinds["std_msgs/msg/Header"](stamp, "world")
            tf = kinds[types.TF]([kinds[types.TRANSFORM](header, "body", motion)])
            for topic in ("/tf", "/tf_static")[: 1 if number else 2]:
                bag.write(topic, types.TF, t_ns[number], store.serialize_cdr(tf, types.TF))
    mvsec_bridge.convert([folder / "in"], folder / "dataset", rectify=False)
    return folder


@pytest.mark.parametrize("to", ["bag", "ros2"])
def test_triggers_and_tf_come_back_and_no_stamp_stretches_the_bag(
    with_triggers, tmp_path, caplog, to
):
    dataset, bag = with_triggers / "dataset", tmp_path / ("a.bag" if to == "bag" else "a")
    export(dataset, to, bag)
    topics = by_topic(bag)
    assert topics.keys() == by_topic(with_triggers / "in").keys()
    times_ns = [log_ns for _, messages in topics.values() for log_ns, _ in messages]
    assert max(times_ns) - min(times_ns) < 10**9
    mvsec_bridge.convert([bag], tmp_path / "again", rectify=False)
    for name in ("triggers", "transforms", "events_left"):
        assert_equal_tables(table(tmp_path / "again", name), table(dataset, name))
    stamps_ns = [10**9 + number * 10**7 for number in range(40) if number != 20]
    assert table(tmp_path / "again", "imu")["t_ns"].to_pylist() == stamps_ns
    assert "/davis/left/imu has 1 outliers" in caplog.text
    assert table(dataset, "triggers")["id"].to_pylist() == [n % 3 for n in range(40)]


@pytest.mark.parametrize(
    ("to", "named", "held"),
    [("text", "triggers_left (40)", "imu_left ("), ("dsec", "imu_left (40)", "events_left (")],
)
def test_every_layout_names_what_it_leaves_out(with_triggers, tmp_path, caplog, to, named, held):
    export(with_triggers / "dataset", to, tmp_path / "out")
    assert named in caplog.text
    assert "tf_static" in caplog.text
    assert held not in caplog.text


def test_a_damaged_shard_is_not_passed_on(with_triggers, tmp_path):
    dataset = tmp_path / "dataset"
    mvsec_bridge.convert([with_triggers / "in"], dataset, rectify=False)
    (shard,) = dataset.glob("imu/*.parquet")
    shard.write_bytes(shard.read_bytes().replace(b"imu_left", b"imu_lefu"))
    assert "checksum" in error_line(cli("export", dataset, "--to", "bag", "-o", tmp_path / "a.bag"))
    assert [path.name for path in tmp_path.iterdir()] == ["dataset"]


@pytest.mark.parametrize(
    ("encoding", "kind", "item", "channels"),
    [
        ("bgr8", "image", "u1", 3),
        ("8UC3", "image", "u1", 3),
        ("rgb16", "image", ">u2", 3),
        ("mono8", "seg", "u1", 1),
        ("16UC1", "depth", "<u2", 1),
        ("32FC1", "depth", ">f4", 1),
    ],
)
def test_an_envelope_and_its_pixels_give_the_message_back(encoding, kind, item, channels):
    store = types.typestore(ros1=False)
    values = np.random.default_rng(0).integers(item[-2] == "f", 2**16, (60, 50 * channels))
    rows = np.pad(values.astype(item).view(np.uint8), [(0, 0), (0, 6)])
    message = store.deserialize_cdr(encode.image(np.zeros((60, 50), "u1"), 5, "a"), types.IMAGE)
    message.encoding, message.is_bigendian = encoding, int(item[0] == ">")
    message.step, message.data = rows.shape[1], rows.ravel()
    data = bytes(store.serialize_cdr(message, types.IMAGE))
    sample = decode_image(data, False, kind, 5000)
    assert refill(*envelope(data, types.IMAGE), sample, 5000) == data


def test_an_envelope_and_its_points_give_the_message_back():
    point = np.dtype({"names": ["x", "ring"], "formats": [">f4", ">u2"], "itemsize": 8})
    points = np.arange(80, dtype=np.uint8).view(point)
    data = encode.cloud(Cloud(5, points, "lidar"))
    assert refill(*envelope(data, types.CLOUD), decode_cloud(data, False), None) == data
