"""What ``simulate`` writes, read back with rosbags and h5py."""

import pickle
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
import yaml
from rosbags.highlevel import AnyReader
from scipy.spatial.transform import Rotation
from support.running import cli, error_line
from support.simulated import simulated

from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.simulator import Options, simulate
from mvsec_bridge.wire.batches import BatchDecoder, Message

SHORT = {"seconds": 0.13, "event_rate": 20_000}
DATA_TOPICS = {
    *(f"/davis/{side}/{name}" for side in ("left", "right") for name in ("events", "imu")),
    *(
        f"/{rig}/{side}/{name}"
        for rig in ("davis", "visensor")
        for side in ("left", "right")
        for name in ("image_raw", "camera_info")
    ),
    "/visensor/imu",
    "/visensor/cust_imu",
    "/velodyne_point_cloud",
}
GT_TOPICS = {
    *(
        f"/davis/{side}/{name}"
        for side in ("left", "right")
        for name in ("depth_image_raw", "depth_image_rect", "blended_image_rect", "camera_info")
    ),
    "/davis/left/pose",
    "/davis/left/odometry",
}


def read_bag(path):
    """Return each topic's messages and arrival times."""
    messages, arrivals = defaultdict(list), defaultdict(list)
    with AnyReader([path]) as reader:
        for connection, log_ns, data in reader.messages():
            messages[connection.topic].append(reader.deserialize(data, connection.msgtype))
            arrivals[connection.topic].append(log_ns)
    return dict(messages), dict(arrivals)


def nanoseconds(time):
    return time.sec * 10**9 + time.nanosec


def stamps(messages):
    return np.array([nanoseconds(message.header.stamp) for message in messages])


def event_rows(messages):
    return np.array([(nanoseconds(e.ts), e.x, e.y, e.polarity) for m in messages for e in m.events])


def columns(events):
    return np.column_stack([events.t_ns, events.x, events.y, events.p])


def last_listed(index):
    seconds, name = index.read_text().splitlines()[-1].split()
    return int(Decimal(seconds) * 10**9), index.parent / name


def xyz(vector):
    return [vector.x, vector.y, vector.z]


@pytest.mark.parametrize("format", ["ros1", "ros1-lz4", "ros1-bz2", "sqlite3", "mcap"])
def test_each_bag_format_holds_every_topic_and_the_truth(format):
    simulation = simulated(seconds=0.08, event_rate=20_000, format=format)
    truth, data, gt = simulation.truth, read_bag(simulation.data)[0], read_bag(simulation.gt)[0]
    assert (set(data), set(gt)) == (DATA_TOPICS, GT_TOPICS)

    for side in ("left", "right"):
        assert np.array_equal(
            event_rows(data[f"/davis/{side}/events"]), columns(truth.events(side))
        )
        for name, rectified in (("raw", False), ("rect", True)):
            last = gt[f"/davis/{side}/depth_image_{name}"][-1]
            depth = truth.depth(nanoseconds(last.header.stamp), side, rectified, recorded=True)
            np.testing.assert_array_equal(last.data.view("<f4").reshape(260, 346), depth)
            assert 0.5 < np.isfinite(depth).mean() < 1
    for topic, camera in (("/davis/right", "right"), ("/visensor/left", "vi_left")):
        images = data[f"{topic}/image_raw"]
        assert np.array_equal(stamps(images), truth.stamps(f"image_{camera}"))
        assert np.array_equal(stamps(images), stamps(data[f"{topic}/camera_info"]))
        assert np.array_equal(images[-1].data, truth.image(stamps(images)[-1], camera).ravel())
    for topic, stream in (("/davis/right/imu", "imu_right"), ("/visensor/cust_imu", "cust_imu")):
        readings = [xyz(m.linear_acceleration) + xyz(m.angular_velocity) for m in data[topic]]
        np.testing.assert_allclose(readings, truth.imu(stream).values, atol=1e-8)
    for topic in ("/davis/left/pose", "/davis/left/odometry"):
        T = truth.pose(stamps(gt[topic]))
        quaternions = [[*xyz(m.pose.orientation), m.pose.orientation.w] for m in gt[topic]]
        np.testing.assert_allclose([xyz(m.pose.position) for m in gt[topic]], T[:, :3, 3])
        assert np.abs(Rotation.from_quat(quaternions).as_matrix() - T[:, :3, :3]).max() < 1e-12
    for message, cloud in zip(data["/velodyne_point_cloud"], truth.clouds(), strict=True):
        assert message.data.tobytes() == cloud.points.tobytes()


def test_messages_arrive_after_their_stamps_with_jitter():
    messages, arrivals = read_bag(simulated(**SHORT).data)
    for topic in DATA_TOPICS:
        delays_ns = arrivals[topic] - stamps(messages[topic])
        assert 0 < delays_ns.min() < delays_ns.max() < 20_000_000
        assert (np.diff(stamps(messages[topic])) > 0).all()


def test_an_offset_shifts_the_stamps_of_its_stream_alone():
    offsets = {"events_right": 0.225, "imu_left": "-0.005"}
    simulation = simulated(**SHORT, streams="events,imu", time_offsets=offsets)
    truth, (messages, arrivals) = simulation.truth, read_bag(simulation.data)
    for side, offset_ns in (("left", 0), ("right", 225_000_000)):
        rows = event_rows(messages[f"/davis/{side}/events"])
        assert np.array_equal(rows - [offset_ns, 0, 0, 0], columns(truth.events(side)))
    assert np.array_equal(stamps(messages["/davis/left/imu"]), truth.stamps("imu_left") - 5_000_000)
    assert arrivals["/davis/right/events"][-1] < truth.end_ns + 20_000_000


@pytest.mark.parametrize("message_ms", [1, 7, 30, 50])
def test_event_messages_have_the_length_asked_for(message_ms):
    simulation = simulated(**SHORT, streams="events_left", message_ms=message_ms)
    messages = read_bag(simulation.data)[0]["/davis/left/events"]
    assert 0 <= len(messages) - 130 // message_ms <= 2
    assert max(np.ptp(event_rows([message])[:, 0]) for message in messages) < message_ms * 1e6
    assert np.array_equal(event_rows(messages), columns(simulation.truth.events("left")))


def test_a_repeated_period_equals_rendering_it_again(tmp_path):
    streams = "events_left,image_left,lidar,pose"
    simulation = simulate(tmp_path, seconds=4.1, event_rate=2000, streams=streams)
    truth, data = simulation.truth, read_bag(simulation.data)[0]
    rows = event_rows(data["/davis/left/events"])
    assert len(rows) == 8200
    late_ns = truth.start_ns + 3_950_000_000
    assert np.array_equal(rows[rows[:, 0] >= late_ns], columns(truth.events("left", late_ns)))
    image, cloud = data["/davis/left/image_raw"][-1], data["/velodyne_point_cloud"][-1]
    assert np.array_equal(image.data, truth.image(nanoseconds(image.header.stamp)).ravel())
    assert cloud.data.tobytes() == truth.cloud(nanoseconds(cloud.header.stamp)).points.tobytes()
    assert set(tmp_path.iterdir()) == {*simulation.inputs, simulation.camchain}


def test_streams_can_be_left_out():
    simulation = simulated(**SHORT, without="visensor,gt,image_right")
    assert simulation.inputs == [simulation.data]
    kept = {topic for topic in DATA_TOPICS if "visensor" not in topic}
    kept -= {"/davis/right/image_raw", "/davis/right/camera_info"}
    assert set(read_bag(simulation.data)[0]) == kept


def test_hdf5_holds_the_same_recording_in_mvsecs_layout():
    simulation = simulated(**SHORT, format="hdf5")
    truth = simulation.truth
    events, image_ns, depth_ns = truth.events("left"), *map(truth.stamps, ("image_left", "lidar"))
    with h5py.File(simulation.data) as data, h5py.File(simulation.gt) as gt:
        x, y, t_s, p = data["davis/left/events"][:].T
        assert np.array_equal(np.rint(t_s * 1e6).astype(np.int64) * 1000, events.t_ns)
        assert np.array_equal([x, y, p], [events.x, events.y, np.where(events.p, 1, -1)])
        before = [(events.t_ns < stamp_ns).sum() - 1 for stamp_ns in image_ns]
        assert data["davis/left/image_raw_event_inds"][:].tolist() == before
        assert np.array_equal(data["davis/left/image_raw"][2], truth.image(image_ns[2]))
        np.testing.assert_allclose(
            data["visensor/imu"], truth.imu("imu_visensor").values, atol=1e-8
        )
        assert np.array_equal(data["velodyne/scans"][1, :, 2], truth.cloud(depth_ns[1]).points["z"])
        depth = truth.depth(depth_ns[1], "right", rectified=True, recorded=True)
        np.testing.assert_array_equal(gt["davis/right/depth_image_rect"][1], depth)
        assert np.array_equal(np.rint(gt["davis/left/odometry_ts"][:] * 1e6), depth_ns // 1000)
        assert np.abs(gt["davis/left/odometry"][:] - truth.pose(depth_ns)).max() < 1e-12


def test_hdf5_repeats_the_pictures_of_a_period():
    simulation = simulated(seconds=4.2, format="hdf5", streams="depth_rect_left")
    truth = simulation.truth
    with h5py.File(simulation.gt) as gt:
        stored = gt["davis/left/depth_image_rect"][79:]
    for depth, stamp_ns in zip(stored, truth.stamps("depth_rect_left")[79:], strict=True):
        np.testing.assert_array_equal(depth, truth.depth(stamp_ns, rectified=True, recorded=True))


def test_text_holds_the_same_recording():
    simulation = simulated(**SHORT, format="text")
    truth, folder = simulation.truth, simulation.data
    lines = [line.split() for line in (folder / "events_right.txt").read_text().splitlines()]
    rows = [[int(Decimal(seconds) * 10**9), *map(int, rest)] for seconds, *rest in lines]
    assert np.array_equal(rows, columns(truth.events("right")))
    stamp_ns, path = last_listed(folder / "depth_rect.txt")
    depth = truth.depth(stamp_ns, rectified=True, recorded=True)
    np.testing.assert_array_equal(np.load(path), depth)
    assert (folder / "camchain.yaml").read_text() == simulation.camchain.read_text()


def test_tum_holds_the_left_camera_and_says_where_down_is():
    simulation = simulated(**SHORT, format="tum")
    truth, folder = simulation.truth, simulation.data
    stamp_ns, path = last_listed(folder / "rgb.txt")
    assert stamp_ns == truth.stamps("image_left")[-1]
    assert np.array_equal(cv2.imread(str(path))[..., 1], truth.image(stamp_ns))
    stamp_ns, path = last_listed(folder / "depth.txt")
    depth = np.nan_to_num(truth.depth(stamp_ns, recorded=True))
    assert np.abs(cv2.imread(str(path), cv2.IMREAD_UNCHANGED) / 5000 - depth).max() < 1.1e-4
    positions = np.loadtxt(folder / "groundtruth.txt")[:, 1:4]
    np.testing.assert_allclose(positions, truth.pose(truth.stamps("pose"))[:, :3, 3])
    notes = yaml.safe_load((folder / "recording.yaml").read_text())
    assert notes["gravity"] == truth.gravity.tolist()


@pytest.mark.parametrize("message_ms", [1, 30])
@pytest.mark.parametrize(("encoding", "format"), [("libcaer_cmp", "mcap"), ("evt3", "ros1")])
def test_event_packets_decode_to_the_truth(encoding, format, message_ms):
    options = {"encoding": encoding, "format": format, "message_ms": message_ms}
    simulation = simulated(**SHORT, streams="events_left", **options)
    decoder = BatchDecoder()
    with AnyReader([simulation.data]) as reader:
        (topic,) = reader.connections
        decoder.add_stream("events_left", topic.topic, topic.msgtype, format == "ros1")
        messages = [Message("events_left", log_ns, data) for _, log_ns, data in reader.messages()]
    (arrival,) = decoder.decode(messages).arrivals
    assert np.array_equal(columns(arrival.sample), columns(simulation.truth.events("left")))
    packets = read_bag(simulation.data)[0][topic.topic]
    assert [packet.seq for packet in packets] == list(range(len(packets)))
    assert {packet.encoding for packet in packets} == {encoding}


def test_a_simulation_survives_pickling():
    simulation = simulated(**SHORT)
    events = simulation.truth.events("left")
    copy = pickle.loads(pickle.dumps(simulation))
    assert copy.inputs == simulation.inputs
    assert np.array_equal(columns(copy.truth.events("left")), columns(events))


def test_the_same_options_write_the_same_bytes(tmp_path):
    again = simulate(tmp_path, **SHORT)
    for first, second in zip(simulated(**SHORT).inputs, again.inputs, strict=True):
        assert first.read_bytes() == second.read_bytes()


def test_the_command_writes_beside_an_earlier_recording_but_never_over_it(tmp_path):
    arguments = ("simulate", "-o", tmp_path / "é dir", "--seconds", 0.1, "--streams", "imu,pose")
    written = [Path(line.strip()) for line in cli(*arguments).stdout.splitlines()[1:]]
    names = ["sim_room1_data.bag", "sim_room1_gt.bag", "camchain-imucam-sim.yaml"]
    assert [path.name for path in written] == names
    before = [path.read_bytes() for path in written]
    assert "sim_room1_data.bag exists" in error_line(cli(*arguments, "--scene", "room"))
    simulate(tmp_path / "é dir", seconds=0.1, streams="imu", seed=1)
    assert [path.read_bytes() for path in written] == before


def test_another_rigs_camchain_is_not_overwritten(tmp_path):
    (tmp_path / "camchain-imucam-sim.yaml").write_text("cam0: {}")
    with pytest.raises(SettingsError, match="never overwrites"):
        simulate(tmp_path, **SHORT)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["cam0: {}"]


def test_an_interrupted_run_leaves_nothing(tmp_path):
    def interrupt(fraction):
        if fraction > 0.3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path, interrupt, **SHORT)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 0}, "0 for seconds"),
        ({"seconds": float("nan")}, "nan for seconds"),
        ({"event_rate": 1e12}, "for event_rate"),
        ({"seed": -1}, "-1 for seed"),
        ({"format": "zip"}, "'zip' for format: give one of ros1"),
        ({"scene": "moon"}, "'moon' for scene"),
        ({"name": "../up"}, "without a folder"),
        ({"streams": "sonar"}, "Cannot simulate 'sonar'"),
        ({"without": "all"}, "No sensor is left"),
        ({"format": "hdf5", "encoding": "evt3"}, "holds no evt3"),
        ({"without": "gt", "time_offsets": "pose=0.1"}, "pose, which is not simulated"),
        ({"time_offsets": "pose"}, "stream=value"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(SettingsError, match=message):
        Options(**options)
