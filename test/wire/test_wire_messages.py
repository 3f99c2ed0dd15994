"""IMU, pose, CameraInfo and cloud messages, and what holds for every type."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.wire_messages import (
    FORMS,
    STAMP_NS,
    decode,
    deserialised,
    event_array,
    event_packet,
    header,
    plain,
    serialised,
    stamp_ns,
)

from mvsec_bridge.bags import open_bags
from mvsec_bridge.model.errors import MessageError, SettingsError
from mvsec_bridge.model.limits import MAX_MESSAGE_BYTES
from mvsec_bridge.model.samples import Cloud, Imu
from mvsec_bridge.wire import encode, types
from mvsec_bridge.wire.batches import BatchDecoder, Message
from mvsec_bridge.wire.events.packet_fields import PacketReader
from mvsec_bridge.wire.recode.transcode import to_cdr

SEEDS = st.integers(0, 2**32 - 1)
WRITTEN_FORMS = ["ros1", "cdr", "rclpy"]
# Equal lengths with other names, and other lengths, within one batch.
FRAME_IDS = st.lists(
    st.sampled_from(["", "a", "b", "abc", "abcd", "abcdefgh"]), min_size=1, max_size=6
)
DATATYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 8: "f8"}
few = settings(max_examples=12)


def xyz(*vectors):
    return [getattr(vector, axis) for vector in vectors for axis in "xyzw" if hasattr(vector, axis)]


def series(form, type_name, seed, frame_ids):
    pairs = [
        serialised(form, type_name, seed + index, header={"frame_id": frame_id})
        for index, frame_id in enumerate(frame_ids)
    ]
    return zip(*pairs, strict=True)


def extras_of(m):
    return [*xyz(m.orientation, m.magnetometer), m.pressure, m.temperature]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("type_name", [types.IMU, types.VISENSOR_IMU])
@few
@given(seed=SEEDS, frame_ids=FRAME_IDS)
def test_imu_readings(form, type_name, seed, frame_ids):
    data, messages = series(form, type_name, seed, frame_ids)
    (imu,), _ = decode("cust_imu", type_name, form, data)
    assert imu.t_ns.tolist() == [stamp_ns(m.header.stamp) for m in messages]
    assert imu.values.tolist() == [xyz(m.linear_acceleration, m.angular_velocity) for m in messages]
    if type_name == types.VISENSOR_IMU:
        assert imu.extras.tolist() == list(map(extras_of, messages))


def pose_row(message):
    pose = getattr(message, "transform", None) or getattr(message.pose, "pose", message.pose)
    parts = [value for name, value in vars(pose).items() if name != "__msgtype__"]
    frames = message.header.frame_id, getattr(message, "child_frame_id", "")
    return frames, stamp_ns(message.header.stamp), xyz(*parts)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "type_name", [types.POSE, types.POSE_WITH_COVARIANCE, types.TRANSFORM, types.ODOMETRY, types.TF]
)
@few
@given(seed=SEEDS, frame_ids=FRAME_IDS)
def test_poses_are_grouped_by_their_frames(form, type_name, seed, frame_ids):
    data, messages = series(form, type_name, seed, frame_ids)
    samples, losses = decode("tf" if type_name == types.TF else "pose", type_name, form, data)
    rows = [pose_row(item) for m in messages for item in getattr(m, "transforms", [m])]
    order = [row[0] for row in rows]
    found = [
        ((poses.frame_id, poses.child_frame_id), *row)
        for poses in samples
        for row in zip(poses.t_ns.tolist(), poses.values.tolist(), strict=True)
    ]
    assert (found, losses) == (sorted(rows, key=lambda row: order.index(row[0])), [])


@pytest.mark.parametrize("form", WRITTEN_FORMS)
@few
@given(seed=SEEDS, frame_id=st.text("ab", max_size=8))
def test_the_imu_and_pose_messages_that_we_write(form, seed, frame_id):
    values, ros1 = np.random.default_rng(seed).normal(size=(1, 15)), form == "ros1"
    for type_name, extras in [(types.IMU, None), (types.VISENSOR_IMU, values[:, 6:])]:
        (data,) = encode.imu(Imu(np.array([STAMP_NS]), values[:, :6], extras), frame_id, ros1)
        m = deserialised(form, type_name, data)
        assert plain(m.header) == header(frame_id=frame_id)
        assert xyz(m.linear_acceleration, m.angular_velocity) == values[0, :6].tolist()
        assert (
            m.orientation_covariance[0] == -1
            if extras is None
            else extras_of(m) == extras[0].tolist()
        )
    m = deserialised(form, types.POSE, encode.pose(STAMP_NS, values[0, :7], frame_id, ros1))
    assert pose_row(m) == ((frame_id, ""), STAMP_NS, values[0, :7].tolist())


@pytest.mark.parametrize("form", FORMS)
@few
@given(seed=SEEDS)
def test_camera_info_in_both_directions(form, seed):
    roi = {"x_offset": 0, "y_offset": 0, "width": 0, "height": 0, "do_rectify": False}
    data, message = serialised(form, types.CAMERA_INFO, seed, binning_x=0, binning_y=0, roi=roi)
    (info,), _ = decode("camera_info_left", types.CAMERA_INFO, form, [data])
    fields = plain(message)
    assert (info.width, info.height) == (message.width, message.height)
    assert [getattr(info, name).tobytes() for name in "DKRP"] == [fields[name] for name in "dkrp"]
    assert (
        plain(deserialised(form, types.CAMERA_INFO, encode.camera_info(info, form == "ros1")))
        == fields
    )


def test_camera_info_describes_the_binned_region():
    roi = {"x_offset": 20, "y_offset": 40, "width": 600, "height": 400}
    K = [500, 0, 320, 0, 500, 240, 0, 0, 1]
    data, _ = serialised("cdr", types.CAMERA_INFO, k=K, binning_x=2, binning_y=4, roi=roi)
    (info,), _ = decode("camera_info_left", types.CAMERA_INFO, "cdr", [data])
    assert (info.width, info.height) == (300, 100)
    assert info.K.tolist() == [[250, 0, 150], [0, 125, 50], [0, 0, 1]]


def cloud_message(form, columns, rng, height=1, order="<", most_padding=0, **given):
    """Lay the columns out in a random order, with random padding after each and after rows."""

    def padding(rows):
        return rng.integers(0, 256, (rows, rng.integers(most_padding + 1)), np.uint8)

    fields, parts = [], []
    for name in rng.permutation(list(columns)).tolist():
        column = columns[name].reshape(len(columns[name]), -1)
        datatype = list(DATATYPES.values()).index(column.dtype.str[1:]) + 1
        offset = sum(part.shape[1] for part in parts)
        fields.append(
            {"name": name, "offset": offset, "datatype": datatype, "count": column.shape[1]}
        )
        parts += (
            column.astype(column.dtype.newbyteorder(order)).view(np.uint8),
            padding(len(column)),
        )
    points = np.hstack(parts)
    rows = np.hstack([points.reshape(height, -1), padding(height)])
    layout = {"height": height, "width": len(points) // height, "is_bigendian": order == ">"}
    layout |= {"point_step": points.shape[1], "row_step": rows.shape[1], "fields": fields[::-1]}
    return serialised(form, types.CLOUD, header=header(), data=rows.tobytes(), **layout | given)[0]


def assert_columns(points, columns):
    assert set(points.dtype.names) == set(columns)
    for name, column in columns.items():
        np.testing.assert_array_equal(points[name], column, strict=True)


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=25)
@given(seed=SEEDS, height=st.integers(1, 3), order=st.sampled_from("<>"))
def test_any_cloud_layout_in_both_directions(form, seed, height, order):
    rng = np.random.default_rng(seed)
    columns = {axis: rng.choice([1.5, -2.25, np.nan], 6).astype("f4") for axis in "xyz"}
    for index, scalar in enumerate(rng.choice(list(DATATYPES.values()), rng.integers(4))):
        columns["n" * (index + 1)] = rng.uniform(0, 127, (6, 3) if index == 1 else 6).astype(scalar)
    data = cloud_message(form, columns, rng, height, order, most_padding=3)
    (cloud,), _ = decode("lidar", types.CLOUD, form, [data])
    assert cloud.stamp_ns == STAMP_NS
    assert_columns(cloud.points, columns)
    written = deserialised(form, types.CLOUD, encode.cloud(cloud, form == "ros1"))
    assert_columns(points_by_fields(written), columns)


def points_by_fields(message):
    layout = {
        "names": [field.name for field in message.fields],
        "formats": [
            f"{f.count if f.count > 1 else ''}{DATATYPES[f.datatype]}" for f in message.fields
        ],
        "offsets": [field.offset for field in message.fields],
    }
    assert message.row_step == message.width * message.point_step and not message.is_bigendian
    return np.frombuffer(message.data, np.dtype(layout | {"itemsize": message.point_step}))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"width": 2**31}, "has 8 bytes of data"),
        ({"point_step": 2**32 - 1}, "points of 4294967295 bytes"),
        ({"fields": [{"name": "x", "offset": 1, "datatype": 7, "count": 1}]}, "ends beyond"),
        ({"fields": [{"name": "x", "offset": 0, "datatype": 99, "count": 1}]}, "datatype 99"),
        ({"fields": [{}] * 1025}, "over the limit"),
    ],
)
def test_a_bad_cloud_is_named(given, words):
    data = cloud_message("cdr", {"x": np.zeros(2, "f4")}, np.random.default_rng(0), **given)
    samples, (loss,) = decode("lidar", types.CLOUD, "cdr", [data])
    assert samples == [] and words in loss.detail


def test_an_empty_cloud_is_a_sample():
    data = encode.cloud(Cloud(STAMP_NS, np.zeros(0, [("x", "f4")])))
    (cloud,), _ = decode("lidar", types.CLOUD, "cdr", [data])
    assert_columns(cloud.points, {"x": np.zeros(0, "f4")})


def test_a_real_vlp16_sweep_in_22_byte_points(real_data):
    scalars = {"x": "f4", "y": "f4", "z": "f4", "intensity": "f4", "ring": "u2", "time": "f4"}
    path = real_data / "velodyne/libbeam_test_scan_vlp16.pcd"
    table = np.loadtxt(path, list(scalars.items()), skiprows=11)
    columns = {name: table[name] for name in scalars}
    data = cloud_message("rclpy", columns, np.random.default_rng(0), height=16)
    (cloud,), _ = decode("lidar", types.CLOUD, "rclpy", [data])
    assert (len(cloud.points), cloud.points.itemsize) == (25_760, 22)
    assert_columns(cloud.points, columns)


def test_real_padded_clouds(real_data):
    bags = open_bags([real_data / "velodyne/luminar_pointcloud2_not_velodyne.bag"])
    messages = [data for _, _, data in bags.messages(["/luminar_pointcloud"])]
    clouds, _ = decode("lidar", types.CLOUD, "ros1", messages)
    assert (len(clouds[0].points), clouds[0].points.itemsize) == (35_707, 32)
    for cloud, data in zip(clouds, messages, strict=True):
        truth = points_by_fields(deserialised("ros1", types.CLOUD, data))
        assert_columns(cloud.points, {name: truth[name] for name in truth.dtype.names})


STREAM_OF_TYPE = {
    types.EVENT_ARRAY: "events_left",
    types.EVENT_PACKET: "events_left",
    types.IMAGE: "image_left",
    types.COMPRESSED_IMAGE: "image_left",
    types.CAMERA_INFO: "camera_info_left",
    types.CLOUD: "lidar",
    types.IMU: "imu_left",
    types.VISENSOR_IMU: "cust_imu",
    types.TF: "tf",
} | dict.fromkeys((types.POSE, types.POSE_WITH_COVARIANCE, types.TRANSFORM, types.ODOMETRY), "pose")


@pytest.mark.parametrize("type_name", [*STREAM_OF_TYPE, "sensor_msgs/msg/LaserScan"])
@few
@given(seed=SEEDS)
def test_ros1_messages_become_the_same_ros2_messages(type_name, seed):
    data, message = serialised("ros1", type_name, seed)
    definition = types.definition(type_name, ros1=True)
    cdr = to_cdr(type_name, data, definition)
    for form in ("cdr", "rclpy"):
        assert plain(deserialised(form, type_name, cdr)) == plain(message)
    with pytest.raises(MessageError):
        to_cdr(type_name, data[:-1], definition)


def whole_message(form, type_name):
    if type_name == types.EVENT_ARRAY:
        return event_array(form, [(STAMP_NS, 1, 2, True)] * 3)
    if type_name == types.EVENT_PACKET:
        return event_packet(form, "mono", bytes(16))
    if type_name == types.IMAGE:
        return encode.image(np.ones((2, 3), np.uint8), STAMP_NS, "", form == "ros1")
    if type_name == types.CLOUD:
        return cloud_message(form, {"x": np.zeros(2, "f4")}, np.random.default_rng(0))
    return serialised(form, type_name)[0]


@pytest.mark.parametrize("form", ["ros1", "cdr"])
@pytest.mark.parametrize("type_name", STREAM_OF_TYPE)
def test_every_length_is_checked_against_the_bytes_present(form, type_name):
    whole, stream = whole_message(form, type_name), STREAM_OF_TYPE[type_name]
    wrong = [whole[:end] for end in range(len(whole))] + [whole + bytes(8)]
    # A whole message comes first, so that its layout is the one expected.
    before = decode(stream, type_name, form, [whole])
    samples, losses = decode(stream, type_name, form, [whole], wrong)
    samples, losses = samples[len(before[0]) :], losses[len(before[1]) :]
    assert (samples, [loss.cause for loss in losses]) == ([], ["malformed"] * len(wrong))

    huge = [whole[:at] + b"\xff\xff\xff\x7f" + whole[at + 4 :] for at in range(min(len(whole), 90))]
    tracemalloc.start()
    decode(stream, type_name, form, huge)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_a_message_over_the_limit_is_refused_unread():
    untouched = np.zeros(MAX_MESSAGE_BYTES + 1, np.uint8).data
    for type_name, stream in STREAM_OF_TYPE.items():
        samples, (loss,) = decode(stream, type_name, "ros1", [untouched])
        assert (samples, loss.cause) == ([], "oversized")


def test_a_batch_keeps_order_and_indexes_around_bad_messages():
    decoder = BatchDecoder()
    decoder.add_stream("image_left", "/image", types.IMAGE, ros1=True)
    decoder.add_stream("imu_left", "/imu", types.IMU, ros1=True)
    image, imu = whole_message("ros1", types.IMAGE), whole_message("ros1", types.IMU)
    sent = [
        ("image_left", image),
        ("imu_left", imu),
        ("image_left", b""),
        ("imu_left", b"\xff" * len(imu)),
    ]
    sent += [("imu_left", imu), ("image_left", image)]
    batch = decoder.decode([Message(stream, at, data) for at, (stream, data) in enumerate(sent)])
    first, readings, last = batch.arrivals
    assert (first.sample.index, len(readings.sample), last.sample.index) == (0, 2, 2)
    assert [arrival.arrival_ns for arrival in batch.arrivals] == [0, 4, 5]
    assert [loss.detail.split(":")[0] for loss in batch.losses] == ["/image", "/imu"]
    with pytest.raises(SettingsError, match="cannot feed lidar"):
        decoder.add_stream("lidar", "/imu", types.IMU, ros1=True)


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        ("Nothing[] a\n" + "=" * 80 + "\nMSG: any_msgs/Nothing\n", "array of empty messages"),
        ("string[7616] a", "over the limit"),
        ("Any[] a", "cannot be read"),
        ("float64[] a", "do not fit"),
    ],
)
def test_a_definition_cannot_make_endless_work_of_four_bytes(definition, words):
    with pytest.raises(MessageError, match=words):
        to_cdr("any_msgs/Any", b"\xff\xff\xff\x7f", definition)


@pytest.mark.parametrize("form", FORMS)
@few
@given(seed=SEEDS, frame_ids=FRAME_IDS)
def test_each_packet_is_read_by_its_own_layout(form, seed, frame_ids):
    reader = PacketReader(form == "ros1")
    for index, frame_id in enumerate(sorted(2 * frame_ids)):
        given = {"header": {"frame_id": frame_id}, "encoding": "e" * (seed % 5 + index // 3)}
        data, m = serialised(form, types.EVENT_PACKET, seed + index, **given)
        head = stamp_ns(m.header.stamp), frame_id, m.height, m.width, m.seq, m.time_base
        assert reader.read(data) == (*head, m.encoding, m.is_bigendian, m.events.tobytes())
