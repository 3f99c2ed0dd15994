"""A live rig that is not MVSEC's."""

import numpy as np
from support.cameras import kalibr_camera, rigid
from support.ros_rig import rig_fixture  # noqa: F401
from support.small_rigs import blank, events, message, poses, write_chain, write_rig
from support.wire_messages import header

import mvsec_bridge
from mvsec_bridge.wire import types


def test_a_frame_camera_an_imu_and_a_tracker_under_their_own_names(rig, tmp_path):
    topics = {
        "/a/events": events(),
        "/b/image_raw": blank((400, 300)),
        "/xsens/data": message(types.IMU, lambda t_ns: {"header": header(t_ns)}),
        "/mocap": poses(1),
    }
    bag = write_rig(tmp_path / "a.bag", topics)
    frames = kalibr_camera(rostopic="/b/image_raw", resolution=[400, 300])
    dvs = kalibr_camera(rostopic="/a/events", T_cn_cnm1=rigid((0, 0, 0), (0.05, 0, 0)).tolist())
    write_chain(tmp_path, [frames, dvs])
    recorder = rig.record("--calibration", tmp_path / "camchain.yaml")
    rig.play(bag, "--wait-for", "recorder").finish()
    recorder.interrupt()

    (episode,) = mvsec_bridge.open_dataset(rig.dataset).episodes
    assert len(episode) == len(episode.imu("left", 0, 2**62)) == 20
    assert len(episode.stored.poses("pose")) == 20
    frame = episode[3]
    assert np.isnan(frame.pose).all()
    assert (frame.shape, frame.camera("vi_left").shape) == ((260, 346), (300, 400))
