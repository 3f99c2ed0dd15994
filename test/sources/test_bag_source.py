"""Bags as a source of samples."""

from collections import defaultdict

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from support.bag_files import START_NS
from support.wire_messages import serialised

import mvsec_bridge
from mvsec_bridge.bags import open_bags
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.samples import CameraInfo, Events
from mvsec_bridge.sources.bag import BagSource
from mvsec_bridge.text.config import load_settings
from mvsec_bridge.wire import encode, types

MS = 1_000_000
LEFT = "/davis/left"


def read(paths, streams=None, **settings):
    source = BagSource(paths, load_settings(**settings))
    samples, losses = defaultdict(list), []
    for batch in source.read(streams or source.description.streams):
        losses += batch.losses
        for arrival in batch.arrivals:
            samples[arrival.stream].append(arrival.sample)
    return samples, losses


def tf_message(stamp_ns, parent, child, position, ros1):
    store = types.typestore(ros1)
    make = {name.rpartition("/")[2]: kind for name, kind in store.types.items()}
    stamp = store.types["builtin_interfaces/msg/Time"](*divmod(stamp_ns, 10**9))
    header = make["Header"](*[0] * ros1, stamp, parent)
    transform = make["Transform"](make["Vector3"](*position), make["Quaternion"](0, 0, 0, 1))
    message = make["TFMessage"]([make["TransformStamped"](header, child, transform)])
    return (store.serialize_ros1 if ros1 else store.serialize_cdr)(message, types.TF)


def write_rig(path, format):
    """Three seconds of 20 Hz images that hold their own index, and an event each 10 ms."""
    ros1 = format.startswith("ros1")
    with BagWriter(path, format) as bag:
        bag.write("/tf_static", types.TF, START_NS, tf_message(START_NS, "a", "b", (1, 2, 3), ros1))
        info = CameraInfo(START_NS, 400, 300, "", np.zeros(4), np.eye(3), np.eye(3), np.eye(3, 4))
        bag.write(
            f"{LEFT}/camera_info", types.CAMERA_INFO, START_NS, encode.camera_info(info, ros1)
        )
        for step in range(300):
            t_ns = START_NS + step * 10 * MS
            x = np.array([step], np.uint16)
            event = Events(np.array([t_ns]), x, x, np.array([True]), 400, 300)
            bag.write(f"{LEFT}/events", types.EVENT_ARRAY, t_ns, encode.events(event, 0, "", ros1))
            if step % 5 == 0:
                image = encode.image(np.full((300, 400), step // 5, np.uint8), t_ns, "", ros1)
                bag.write(f"{LEFT}/image_raw", types.IMAGE, t_ns, image)
    return path


@pytest.mark.parametrize("format", ["ros1", "ros1-lz4", "mcap", "sqlite3"])
def test_a_part_keeps_indexes_and_latched_messages(tmp_path, format):
    samples, losses = read([write_rig(tmp_path / "rig", format)], start="1.5", end="2.5")
    assert not losses
    assert Events.concatenate(samples["events_left"]).x.tolist() == list(range(150, 250))
    images = samples["image_left"]
    assert [image.index for image in images] == list(range(30, 50))
    assert [image.pixels[0, 0] for image in images] == list(range(30, 50))
    assert samples["tf_static"][0].values.tolist() == [[1, 2, 3, 0, 0, 0, 1]]
    assert samples["camera_info_left"][0].width == 400


def test_a_part_never_touches_the_chunks_outside_it(tmp_path):
    path = write_rig(tmp_path / "rig", "ros1")
    data = bytearray(path.read_bytes())
    data[1_500_000:2_800_000] = bytes(1_300_000)
    path.write_bytes(data)
    assert read([path])[1]
    samples, losses = read([path], start="2")
    assert not losses
    assert [image.index for image in samples["image_left"]] == list(range(40, 60))


def test_lost_messages_are_counted_by_stream_and_keep_later_indexes(tmp_path):
    path = write_rig(tmp_path / "rig", "ros1-lz4")
    parts = path.read_bytes().split(b"\x04\x22\x4d\x18")
    parts[3] = bytes(50) + parts[3][50:]
    path.write_bytes(b"\x04\x22\x4d\x18".join(parts))
    samples, losses = read([path])
    lost = {loss.stream: loss.messages for loss in losses}
    assert len(samples["image_left"]) + lost["image_left"] == 60
    assert sum(map(len, samples["events_left"])) + lost["events_left"] == 300
    assert all(image.index == image.pixels[0, 0] for image in samples["image_left"])
    assert all(str(path) in loss.detail and LEFT in loss.detail for loss in losses)


def test_batches_are_short_and_each_read_starts_again(tmp_path):
    path = write_rig(tmp_path / "rig", "mcap") / "rig.mcap"
    path.write_bytes(path.read_bytes()[:-10])
    source = BagSource([path], load_settings())
    for _ in range(2):
        batches = list(source.read(["events_left"]))
        assert [len(batch.arrivals[0].sample) for batch in batches] == [25] * 12
        assert {arrival.stream for batch in batches for arrival in batch.arrivals} == {
            "events_left"
        }
        progress = [batch.progress for batch in batches]
        assert progress == sorted(progress)
        assert progress[-1] == 1
        assert [loss.cause for batch in batches for loss in batch.losses] == ["cut_short"]


DAY_NS = 86_400 * 10**9


def write_later(path, format, topic, stamps_from_ns):
    """Three seconds of poses or images, recorded a day after the rig."""
    ros1 = format.startswith("ros1")
    with BagWriter(path, format) as bag:
        for step in range(0, 3000 * MS, 50 * MS):
            t_ns = stamps_from_ns + step
            pose = encode.pose(t_ns, np.array([step / 1e9, 0, 0, 0, 0, 0, 1]), "map", ros1)
            image = encode.image(np.zeros((3, 4), np.uint8), t_ns, "", ros1)
            kind, data = (types.POSE, pose) if topic == "pose" else (types.IMAGE, image)
            bag.write(f"{LEFT}/{topic}", kind, START_NS + DAY_NS + step, data)
    return path


@pytest.mark.parametrize("format", ["ros1", "mcap", "sqlite3"])
def test_poses_recorded_during_a_replay_meet_their_images(tmp_path, format):
    later = write_later(tmp_path / "slam", format, "pose", START_NS)
    inputs = [later, write_rig(tmp_path / "rig", "ros1")]
    mvsec_bridge.convert(inputs, tmp_path / "out", merge=True, rectify=False)
    poses = pq.read_table(tmp_path / "out/frames")["pose"].to_pylist()
    np.testing.assert_allclose(np.array(poses)[:, 3], np.arange(60) * 0.05, atol=1e-9)


@pytest.mark.parametrize(
    ("topic", "stamps_from_ns"), [("image_raw", START_NS), ("pose", START_NS + DAY_NS)]
)
def test_a_later_bag_of_the_same_topic_or_of_later_stamps_stays_later(
    tmp_path, topic, stamps_from_ns
):
    later = write_later(tmp_path / "later", "ros1", topic, stamps_from_ns)
    assert open_bags([write_rig(tmp_path / "rig", "ros1"), later]).last_ns > START_NS + DAY_NS


def test_settings_that_do_not_fit_the_bag(tmp_path):
    path = write_rig(tmp_path / "rig", "ros1")
    with pytest.raises(SettingsError, match=r"/dvs/events, which is not there.*/davis/left/events"):
        read([path], topics="events_left=/dvs/events")
    with pytest.raises(SettingsError, match=r"start \(4 s\) is past the end.*2\.99 s"):
        read([path], start="4")


def test_events_that_feed_no_stream_are_named(tmp_path, caplog):
    with BagWriter(tmp_path / "two.bag", "ros1") as bag:
        for topic in ("/cam0/events", "/cam1/events"):
            bag.write(topic, types.EVENT_ARRAY, START_NS, b"")
    BagSource([bag.path], load_settings(topics="events_left=/cam0/events"))
    (message,) = caplog.messages
    assert "/cam1/events" in message


@pytest.mark.parametrize("format", ["ros1-bz2", "sqlite3"])
def test_a_tum_bag_pairs_depth_one_to_one_by_header_stamp(tmp_path, format):
    ros1 = format.startswith("ros1")
    path = tmp_path / "rgbd_dataset_freiburg2_desk.bag"
    with BagWriter(path, format) as bag:
        for topic, pixels, times_ms in [
            ("/camera/rgb/image_color", np.zeros((4, 4, 3), np.uint8), (1000, 1010)),
            ("/camera/depth/image", np.ones((4, 4), np.float32), (1009, 1025)),
        ]:
            for ms in times_ms:
                bag.write(topic, types.IMAGE, START_NS, encode.image(pixels, ms * MS, "", ros1))
    description = BagSource([path], load_settings()).description
    assert dict(description.depth_ns_by_image_ns) == {1010 * MS: 1009 * MS}
    assert description.calibration.cameras["left"].K[0, 0] == 520.9
    assert (description.anchor, description.gravity) == ("image", (0, 0, -1))


def test_a_tum_bag_converts_with_the_pose_of_its_optical_frame(tmp_path):
    path, optical = tmp_path / "rgbd_dataset_freiburg1_xyz.bag", "/openni_rgb_optical_frame"
    with BagWriter(path, "ros1") as bag:
        for ms in range(0, 400, 10):
            t_ns = START_NS + ms * MS
            for link in [("/world", "/kinect", (ms / 100, 0, 0)), ("/kinect", optical, (0, 1, 0))]:
                bag.write("/tf", "tf/tfMessage", t_ns, tf_message(t_ns, *link, ros1=True))
        for topic, pixels, times_ms in [
            ("/camera/rgb/image_color", np.zeros((480, 640, 3), np.uint8), (105, 205, 215)),
            ("/camera/depth/image", np.full((480, 640), 2, np.float32), (110, 214)),
        ]:
            for t_ns in (START_NS + ms * MS for ms in times_ms):
                bag.write(topic, types.IMAGE, t_ns, encode.image(pixels, t_ns, optical, ros1=True))
    mvsec_bridge.convert([path], tmp_path / "out")
    rows = pq.read_table(tmp_path / "out/frames").to_pydict()
    assert rows["depth_stamp_ns"] == [START_NS + 110 * MS, -1, START_NS + 214 * MS]
    positions = np.reshape(rows["pose"], (-1, 4, 4))[:, :3, 3]
    np.testing.assert_allclose(positions, [[1.05, 1, 0], [2.05, 1, 0], [2.15, 1, 0]], atol=1e-9)
    np.testing.assert_allclose(rows["intrinsics"][0], [517.3, 516.5, 318.6, 255.3], atol=1e-3)
    assert (rows["gravity"][0], rows["depth"][0][0]) == ([0, 0, -1], 2)


@pytest.mark.parametrize(
    ("names", "count", "on", "sum_x"),
    [
        (
            [f"mvsec/indoor_flying1_excerpt_{part}.bag" for part in ("data", "gt")],
            1795,
            1327,
            340904,
        ),
        (["davis/davis346.bag"], 117_667, 72_363, 17676033),
        (["davis/davis346_mcap"], 117_667, 72_363, 17676033),
        (["event_packet/test_events_2"], 571_266, 211_043, 118469679),
        (["event_packet/test_events_1.bag"], 343_474, 125_183, None),
        (["event_packet/test_data_libcaer_rollover"], 334_331, 181_908, 111651612),
        (["event_packet/test_data_mono_cd"], 100, 50, 34450),
    ],
)
def test_real_bags_give_their_events_without_settings(real_data, names, count, on, sum_x):
    samples, losses = read([real_data / name for name in names])
    events = Events.concatenate(samples["events_left"])
    assert (len(events), events.p.sum(), losses) == (count, on, [])
    assert sum_x in (None, events.x.sum())


def test_small_pictures_that_unpack_to_large_images_come_a_few_at_a_time(tmp_path):
    png = cv2.imencode(".png", np.zeros((500, 500), np.uint8))[1].tobytes()
    data, _ = serialised("ros1", types.COMPRESSED_IMAGE, format="png", data=png)
    with BagWriter(tmp_path / "a.bag", "ros1") as bag:
        for _ in range(20):
            bag.write("/davis/left/image_raw/compressed", types.COMPRESSED_IMAGE, 1, data)
    batches = BagSource([bag.path], load_settings()).read(["image_left"])
    assert [len(batch.arrivals) for batch in batches] == [2] * 10
