"""The stock synchroniser and rig_tf, on the packages of a full ROS 2 installation."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.ros_data import light
from support.ros_rig import assert_accounted, rig_fixture, stamp_ns, table, upstream  # noqa: F401
from support.rows import manifests
from support.simulated import simulated

from mvsec_bridge.model.samples import Image
from mvsec_bridge.sync.synchroniser import Rules


def matrix(transform):
    T = np.eye(4)
    T[:3, :3] = Rotation.from_quat([getattr(transform.rotation, a) for a in "xyzw"]).as_matrix()
    T[:3, 3] = [getattr(transform.translation, axis) for axis in "xyz"]
    return T


@upstream("message_filters")
def test_the_stock_synchroniser_takes_the_first_fit_and_counts_an_anchor_without_one():
    from mvsec_bridge.nodes.live.stock_sync import StockSynchroniser

    matches, counts = [], []
    rules = Rules("depth_rect_left", ["image_left"], ["depth_rect_left", "image_left"])
    synchroniser = StockSynchroniser(rules, matches.append, lambda *count: counts.append(count))
    arrivals = [("image_left", 80), ("depth_rect_left", 100), ("image_left", 101)]
    for stream, ms in [*arrivals, ("depth_rect_left", 200)]:
        synchroniser.add(stream, Image(ms * 10**6, np.zeros((2, 2), np.uint8)))
    synchroniser.flush()
    (match,) = matches
    assert (match.stamp_ns, match.partners["image_left"].stamp_ns) == (100 * 10**6, 80 * 10**6)
    assert counts == [("frames", "incomplete", 1)]


@upstream("message_filters")
def test_the_stock_synchroniser_keeps_only_whole_sets_and_counts_the_rest(rig):
    sim = simulated()
    arguments = ["--calibration", sim.camchain, "--sync", "message_filters", "--slop", "0.014"]
    arguments += ["--topics", "image_vi_left=none,image_vi_right=none", "--no-keep-raw"]
    rig.record_playback(sim.inputs, *arguments, play=["--rate", "0", "--repeat", "2"])
    for episode, manifest in enumerate(manifests(rig.dataset)):
        frames = table(rig.dataset, "frames", episode)
        incomplete = manifest["streams"]["frames"]["dropped"]["incomplete"]
        assert frames.num_rows > 5
        assert frames.num_rows + incomplete == len(sim.truth.stamps("depth_rect_left"))
        for column in ("jpeg_stamp_ns", "jpeg_right_stamp_ns"):
            assert abs(frames[column].to_numpy() - frames["stamp_ns"].to_numpy()).max() < 14e6
        assert table(rig.dataset, "events_left", episode).num_rows == len(sim.truth.events("left"))
    assert episode == 1
    assert_accounted(rig.dataset)


@upstream("tf_transformations")
def test_rig_tf_puts_every_sensor_where_it_truly_is(rig):
    from mvsec_bridge.nodes.live.graph import Offer

    sim = light()
    rig_tf = rig.executable("rig_tf", calibration=sim.camchain)
    rig.executable("bridge", calibration=sim.camchain)
    fixed = rig.listen("/tf_static", "tf2_msgs/msg/TFMessage", Offer("", latched=True).qos(1))
    moving = rig.listen("/tf", "tf2_msgs/msg/TFMessage")
    rig_tf.wait_for("ready")
    rig.play(*sim.inputs, "--wait-for", "recorder")
    rig.spin_until(lambda: fixed and len(moving) > 10, "transforms")
    (root,) = moving[10].transforms
    T_world_root = matrix(root.transform)
    children = {child.child_frame_id: child for child in fixed[0].transforms}
    sensors = {
        "mvsec_left_optical": ("left", False),
        "mvsec_right_rect_optical": ("right", True),
        "mvsec_vi_right_optical": ("vi_right", False),
        "mvsec_right_imu": ("imu_right", False),
        "velodyne": ("lidar", False),
    }
    for frame, sensor in sensors.items():
        child = children[frame]
        assert child.header.frame_id == root.child_frame_id
        T_root_child = matrix(child.transform)
        expected = sim.truth.pose(stamp_ns(root), *sensor)
        assert T_world_root @ T_root_child == pytest.approx(expected, abs=1e-4), frame
    rig_tf.interrupt()
