"""M3ED's files, against an analytic room."""

import shutil

import numpy as np
import pytest
from support import room
from support.sequences import T_LEFT_IMU, M3ed

from mvsec_bridge import convert, open_dataset
from mvsec_bridge.model.errors import BridgeError


@pytest.fixture(scope="module")
def m3ed(tmp_path_factory):
    return M3ed(tmp_path_factory.mktemp("m3ed"))


def test_a_sequence_is_rectified_and_lands_on_the_room(m3ed, tmp_path):
    (manifest,) = convert(m3ed.paths[0].parent, tmp_path).episodes
    (episode,) = open_dataset(tmp_path).episodes
    assert (manifest.plan.dataset, manifest.plan.trajectory) == ("m3ed", "car_urban_day_horse")
    assert manifest.unread == {"/ovc/rgb/data": 6, "/ouster/data": 2}
    assert not manifest.plan.rig.calibration_gaps()
    for side, events in m3ed.events.items():
        room.assert_events(episode, side, events)
    assert [frame.stamp_ns for frame in episode] == list(m3ed.depths_us * 1000)
    for frame, label in zip(episode, (1, 3, 5), strict=True):
        T_room_camera = room.T_world_left(0) @ frame.pose
        error, known = room.depth_error(frame, T_room_camera)
        assert error < 0.005 and 0.8 < known < 0.95
        assert room.alignment_error_px(frame, T_room_camera) < 0.1
        assert (frame.seg == label).all()
    assert np.nanmedian(frame.disparity * frame.depth) == pytest.approx(
        frame.intrinsics[0] * 0.12, rel=0.001
    )
    imu = episode.imu("left", 0, 2**62)
    assert list(imu.t_ns) == list(range(0, 225_000_000, 2_500_000))
    assert imu.values[40] == pytest.approx(room.imu_values(0.1, T_LEFT_IMU))
    assert manifest.plan.rig.T_left_imu("imu_left") == pytest.approx(T_LEFT_IMU)


def test_the_colour_camera_can_take_the_left_ones_place(m3ed, tmp_path):
    convert(m3ed.paths[:2], tmp_path, topics="image_vi_left=/ovc/rgb/data", start=0.1, end=0.15)
    (frame,) = open_dataset(tmp_path)
    assert frame.image_vi_left[200, 300, [0, 2]] == pytest.approx([200, 20], abs=4)
    assert room.alignment_error_px(frame, room.T_world_left(0) @ frame.pose) < 0.1
    with pytest.raises(BridgeError, match="cannot be mapped anew"):
        convert(m3ed.paths, tmp_path, topics="image_left=/ovc/rgb/data")


def test_the_data_file_is_known_by_its_content_and_names_what_lies_beside(m3ed, tmp_path):
    (manifest,) = convert(m3ed.paths[0], tmp_path / "out", end=0.05).episodes
    assert any("car_urban_day_horse_depth_gt.h5" in note for note in manifest.plan.notes)
    renamed = shutil.copy(m3ed.paths[0], tmp_path / "mine.hdf5")
    assert convert(renamed, tmp_path / "out", end=0.05).skipped == {str(renamed): [0]}
