"""Poses and IMUs under any name: what is stored, and what fills the rows."""

import numpy as np
import pytest
import yaml
from support.cameras import kalibr_camera, rigid
from support.small_rigs import (
    STAMPS_NS,
    blank,
    events,
    message,
    odometry,
    poses,
    seconds,
    tf,
    write_chain,
    write_rig,
)
from support.wire_messages import header

import mvsec_bridge
from mvsec_bridge.calibration.files import load_calibration
from mvsec_bridge.conversion.task import plan_for
from mvsec_bridge.geometry.lidar import odometry as lidar_odometry
from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.rig import Rig
from mvsec_bridge.nodes.rig_tf import rig_frames
from mvsec_bridge.pipeline.planning import make_plan
from mvsec_bridge.sources.find import find_recordings
from mvsec_bridge.sources.topics import describe
from mvsec_bridge.text.config import load_settings
from mvsec_bridge.wire import types

CAMERA = {"/dvs/events": events(), "/dvs/image_raw": blank()}
MOUNT = {"/tf_static": tf("base", "optical")}
MOVING = {"/tf": tf("map", "base", 1.0)}
BODY = np.eye(4).ravel().tolist()


def converted(folder, topics, /, **settings):
    mvsec_bridge.convert(write_rig(folder / "a.bag", topics), folder / "out", **settings)
    return mvsec_bridge.open_dataset(folder / "out").episodes[0]


@pytest.mark.parametrize(
    ("topics", "settings", "speed_m_s"),
    [
        ({"/mocap": poses(2)}, {}, np.nan),
        ({"/mocap": poses(2)}, {"T_cam_body": BODY}, 2),
        ({"/mocap": poses(2), **MOUNT, **MOVING}, {}, 1),
        ({"/wheels": odometry("base", 2), **MOUNT}, {}, 2),
        ({"/wheels": odometry("base", 2), **MOUNT, **MOVING}, {}, 1),
        ({"/wheels": odometry("base", 2), **MOUNT, **MOVING}, {"topics": "odometry=/wheels"}, 2),
        ({"/wheels": odometry("cart", 2), **MOUNT, **MOVING}, {"topics": "odometry=/wheels"}, 1),
    ],
)
def test_a_lone_pose_is_stored_and_fills_rows_only_if_tied(tmp_path, topics, settings, speed_m_s):
    episode = converted(tmp_path, CAMERA | topics, rectify=False, **settings)
    x_m = [frame.pose[0, 3] for frame in episode]
    np.testing.assert_allclose(x_m, [speed_m_s * seconds(t) for t in STAMPS_NS], atol=1e-9)
    stored = episode.stored.poses("pose" if "/mocap" in topics else "odometry")
    np.testing.assert_allclose(stored.values[:, 0], [2 * seconds(t) for t in STAMPS_NS])


def test_tf_reaches_an_event_camera_by_way_of_a_frame_camera(tmp_path):
    T_events_colour = rigid((0, 0.2, 0), (0, -0.05, 0))
    dvs = kalibr_camera(rostopic="/dvs/events", T_cn_cnm1=T_events_colour.tolist())
    write_chain(tmp_path, [kalibr_camera(rostopic="/b/image_raw"), dvs])
    topics = {"/dvs/events": events(), "/b/image_raw": blank(), **MOUNT, **MOVING}
    frame = converted(tmp_path, topics)[10]
    T_map_colour = rigid((0, 0, 0), (0.5, 0, 0))
    np.testing.assert_allclose(frame.pose, T_map_colour @ np.linalg.inv(T_events_colour), atol=1e-9)


@pytest.mark.skipif(not lidar_odometry.available(), reason="no odometry extra")
@pytest.mark.parametrize(
    ("child", "mapping", "source"),
    [
        ("base", "", "lidar_odometry"),
        ("cart", "odometry=/wheels", "lidar_odometry"),
        ("base", "odometry=/wheels", "tf_pose"),
    ],
)
def test_only_a_chosen_and_tied_body_beats_lidar_odometry(tmp_path, child, mapping, source):
    chain = {"cam0": kalibr_camera(), "T_cam0_lidar": np.eye(4).tolist()}
    (tmp_path / "camchain.yaml").write_text(yaml.safe_dump(chain))
    topics = {"/wheels": odometry(child, 2), "/points": (types.CLOUD, lambda t_ns: b"unread")}
    (recording,) = find_recordings([write_rig(tmp_path / "a.bag", CAMERA | MOUNT | topics)])
    settings = load_settings(topics=mapping)
    assert plan_for(recording.open(settings), recording, settings).pose_stream == source


def test_a_sensor_that_is_unread_is_not_called_absent():
    def absent(others, **given):
        topics = [TopicInfo("/dvs/events", types.EVENT_ARRAY), *map(TopicInfo, "abcdef", others)]
        settings = load_settings(rectify=False, **given)
        notes = make_plan(describe("bag", topics, settings), settings, {}).notes
        return "".join(note for note in notes if note.startswith("Not in"))

    assert absent([]).endswith("right events, left images, right images, VI-Sensor, IMU, lidar.")
    assert "IMU" not in absent([types.IMU], topics="imu_left=none")
    unread = [types.IMU, types.IMU, types.IMAGE, "velodyne_msgs/msg/VelodyneScan"]
    assert absent(unread) == "Not in this recording: right events."


def test_the_timeshift_puts_an_imu_on_the_cameras_clock(tmp_path):
    """Kalibr's t_imu = t_cam + shift. Each reading here holds the camera's time, in seconds."""

    def reading(t_ns):
        stamped = header(t_ns + 20_000_000)
        return {"header": stamped, "linear_acceleration": {"x": seconds(t_ns)}}

    write_chain(tmp_path, [kalibr_camera(T_cam_imu=np.eye(4).tolist(), timeshift_cam_imu=0.02)])
    episode = converted(tmp_path, CAMERA | {"/xsens": message(types.IMU, reading)})
    imu = episode.imu("left", 0, 2**62)
    assert imu.t_ns.tolist() == STAMPS_NS
    np.testing.assert_allclose(imu.values[:, 0], seconds(imu.t_ns))


def test_kalibrs_one_imu_is_not_also_the_right_cameras(tmp_path):
    T_right_left, T_left_imu = rigid((0, 0.02, 0), (-0.1, 0, 0)), rigid((0, 0, 1), (0, 0, -0.018))
    right = {"T_cn_cnm1": T_right_left.tolist(), "T_cam_imu": (T_right_left @ T_left_imu).tolist()}
    write_chain(tmp_path, [kalibr_camera(T_cam_imu=T_left_imu.tolist()), kalibr_camera(**right)])
    calibration = load_calibration(tmp_path)
    frames = rig_frames(calibration, False, "velodyne")
    assert [frame for frame in frames if frame.endswith("imu")] == ["mvsec_left_imu"]
    np.testing.assert_allclose(frames["mvsec_left_imu"], T_left_imu, atol=1e-12)
    assert Rig({"imu_right": "/davis/right/imu"}, calibration).T_left_imu("imu_right") is None


def test_mvsecs_file_places_only_the_left_imu(real_data):
    frames = rig_frames(load_calibration(real_data / "mvsec/calib"), False, "velodyne")
    assert [frame for frame in frames if frame.endswith("imu")] == ["mvsec_left_imu"]
