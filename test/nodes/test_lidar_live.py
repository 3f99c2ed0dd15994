"""Lidar odometry and its depth in the real recorder."""

import numpy as np
import pytest
from support.ros_data import converted
from support.ros_rig import assert_same_rows, rig_fixture, table  # noqa: F401
from support.rows import column
from support.simulated import simulated

pytest.importorskip("kiss_icp", reason="no odometry extra")


def test_the_recorder_publishes_odometry_and_stores_the_rows_of_convert(rig):
    sim = simulated(seed=31, seconds=2.5, streams="lidar,pose")
    recorder = rig.record(f"--bag={sim.data}")
    heard = rig.listen("/mvsec_bridge/pose", "geometry_msgs/msg/PoseStamped")
    rig.spin_until(lambda: rig.node.count_publishers("/mvsec_bridge/pose"), "the pose topic")
    rig.play(sim.data, "--wait-for", "recorder")
    rig.spin_until(lambda: len(heard) == 50, "every pose")
    recorder.finish()
    assert_same_rows(rig.dataset, converted(sim.data))
    positions = [[getattr(message.pose.position, axis) for axis in "xyz"] for message in heard]
    stored = column(table(rig.dataset, "frames"), "pose").reshape(-1, 4, 4)
    np.testing.assert_allclose(positions, stored[:, :3, 3], atol=1e-9)
