"""Time offsets on clocks and on derived streams, and settings that need a calibration."""

import numpy as np
from support.episode_files import EPOCH_NS, MS, picture, poses_at, rig, write
from support.rows import column, manifests, table


def test_an_offset_on_poses_from_tf_moves_the_rows_poses(tmp_path):
    arrivals = []
    for t in range(0, 2000, 50):
        arrivals += [poses_at([t], "tf", "world", "optical"), picture("image_left", t)]
    frames = table(write(tmp_path, arrivals, time_offsets="tf_pose=0.1"), "frames")
    t_s, x_m = (column(frames, "stamp_ns") - EPOCH_NS) / 1e9, column(frames, "pose")[:, 3]
    assert np.isnan(x_m[:2]).all()
    np.testing.assert_allclose(x_m[2:], t_s[2:] - 0.1, atol=1e-9)


def test_a_clocks_offset_moves_each_of_its_streams_that_has_none_of_its_own(tmp_path):
    write(tmp_path, rig(0, 200), time_offsets="imu_left=0.002,left=0.01")
    streams = manifests(tmp_path)[0]["streams"]
    first_ms = {name: (record["first_ns"] - EPOCH_NS) / MS for name, record in streams.items()}
    moved = dict.fromkeys(("frames", "depth_left", "image_left", "events_left"), 10)
    assert first_ms == moved | {"imu_left": 2, "pose": 0}


def test_depth_without_a_calibration_stays_at_its_own_time(tmp_path):
    arrivals = []
    for t in range(0, 500, 50):
        arrivals += [poses_at([t, t + 25]), picture("image_left", t), picture("depth_left", t + 5)]
    frames = table(
        write(tmp_path, arrivals, live=True, anchor="image", compensate_motion=True), "frames"
    )
    assert (column(frames, "depth_stamp_ns") - column(frames, "stamp_ns")).tolist() == [5 * MS] * 10
