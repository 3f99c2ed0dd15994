"""The DSEC and the MVSEC layout, opened as their loaders open them, and converted back."""

import cv2
import h5py
import numpy as np
import pytest
import yaml
from support.room import Lens
from support.saved_files import table
from support.sequences import Dsec
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge.export.dataset import export


def converted(inputs, output, **settings):
    mvsec_bridge.convert(inputs, output, **settings)
    return output


def png(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


def assert_same_events(ours, theirs):
    for name in ("events_left", "events_right"):
        assert table(ours, name).equals(table(theirs, name))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    output = tmp_path_factory.mktemp("plain") / "out"
    return converted(simulated(seconds=1).inputs, output, end=0.4)


@pytest.mark.parametrize("settings", [{}, {"rectify": False}])
def test_a_davis_pair_becomes_a_whole_dsec_sequence(tmp_path, dataset, settings):
    inputs = simulated(seconds=1).inputs
    source = converted(inputs, tmp_path / "set", end=0.4, **settings) if settings else dataset
    export(source, "dsec", out := tmp_path / "dsec")
    frames = list(mvsec_bridge.open_dataset(dataset))
    times_us = np.loadtxt(out / "disparity/timestamps.txt", dtype="int64")
    maps = sorted((out / "disparity/event").iterdir())
    assert times_us.tolist() == [frame.depth_stamp_ns // 1000 for frame in frames]
    assert maps[0].name == "000000.png"
    Q = yaml.safe_load((out / "calibration/cam_to_cam.yaml").read_text())["disparity_to_depth"]
    disparity = png(maps[3]).astype(np.float32) / 256
    z_m = cv2.reprojectImageTo3D(disparity, np.array(Q["cams_03"]))[..., 2][disparity > 0]
    assert np.nanmedian(abs(z_m / frames[3].depth[disparity > 0] - 1)) < 0.001

    images_us = np.loadtxt(out / "images/timestamps.txt", dtype="int64").tolist()
    name = f"{images_us.index(frames[3].image_stamp_ns // 1000):06d}.png"
    for side, image in (("left", frames[3].image), ("right", frames[3].image_right)):
        assert abs(png(out / "images" / side / "rectified" / name) - image.astype(int)).mean() < 2
        assert len(list((out / "images" / side / "rectified").iterdir())) == len(images_us)
        with h5py.File(out / "events" / side / "events.h5") as file:
            starts_us = times_us[1:] - file["t_offset"][()] - 100_000
            assert 0 <= starts_us[0] <= starts_us[-1] + 101_000 <= 1000 * len(file["ms_to_idx"])

    back = converted(out, tmp_path / "back")
    assert_same_events(back, source)
    if settings.get("rectify", True):
        for old, new in zip(frames, mvsec_bridge.open_dataset(back), strict=True):
            np.testing.assert_allclose(new.disparity, old.disparity, rtol=0, atol=0.51 / 256)


@pytest.mark.parametrize("keep_raw", [False, True])
def test_a_dsec_sequence_comes_back_as_it_was(tmp_path, keep_raw):
    dsec = Dsec(theirs := tmp_path / "zurich_city_04_a", rows=4)
    dsec.write_flow()
    source = converted(theirs, tmp_path / "set", keep_raw=keep_raw)
    export(source, "dsec", ours := tmp_path / "dsec")
    for part in ("disparity/event", "flow/forward", "flow/backward", *["images/*/*"] * keep_raw):
        olds, news = (sorted(folder.glob(f"{part}/*.png")) for folder in (theirs, ours))
        assert len(olds) > 1
        for old, new in zip(olds, news, strict=True):
            np.testing.assert_array_equal(png(new), png(old), strict=True)
            assert new.name == old.name or not keep_raw
    for name in ("disparity/timestamps.txt", "flow/backward_timestamps.txt"):
        assert (ours / name).read_text() == (theirs / name).read_text()
    old, new = (
        yaml.safe_load((f / "calibration/cam_to_cam.yaml").read_text()) for f in (theirs, ours)
    )
    for pair, Q in old["disparity_to_depth"].items():
        np.testing.assert_allclose(new["disparity_to_depth"][pair], Q, atol=1e-9)

    disparity = png(ours / "disparity/image/000000.png") / 256
    Q, rect = np.array(old["disparity_to_depth"]["cams_12"]), old["intrinsics"]["camRect1"]
    lens = Lens(rect["resolution"], rect["camera_matrix"])
    depth_m = lens.depth_m(dsec.T_world_rect(1, dsec.stamps_us[0] * 1000))
    errors = abs(disparity * Q[3, 2] * depth_m / Q[2, 3] - 1)[disparity > 0]
    assert np.quantile(errors, 0.9) < 0.005

    back = converted(ours, tmp_path / "back")
    assert_same_events(back, source)
    assert table(back, "flow").sort_by("stream").equals(table(source, "flow").sort_by("stream"))
    for old, new in zip(*map(mvsec_bridge.open_dataset, (source, back)), strict=True):
        np.testing.assert_allclose(new.disparity, old.disparity, rtol=1e-6)
        for role in ("right", "vi_left", "vi_right"):
            places = (frame.camera(role).T_camera_left for frame in (old, new))
            np.testing.assert_allclose(*places, atol=1e-9)


@pytest.mark.parametrize("settings", [{}, {"rectify": False, "keep_raw": True}])
def test_mvsecs_hdf5_equals_the_release_and_converts_back(tmp_path, settings):
    release = simulated(seconds=0.3, format="hdf5")
    source = converted(release.inputs, tmp_path / "set", **settings)
    export(source, "hdf5", out := tmp_path / "hdf5")
    same = {"data": ["left/events", "right/events", "left/imu", "left/imu_ts"], "gt": []}
    same["gt"] += ["left/odometry_ts", "left/depth_image_raw_ts", "left/depth_image_rect_ts"]
    if settings.get("keep_raw"):
        same["data"] += ["left/image_raw", "left/image_raw_ts", "left/image_raw_event_inds"]
    for part, path in zip(same, release.inputs, strict=True):
        with h5py.File(path) as theirs, h5py.File(out / path.name) as ours:
            for name in same[part]:
                np.testing.assert_array_equal(
                    ours["davis"][name], theirs["davis"][name], strict=True
                )
            if part == "data":
                images, t = ours["davis/left/image_raw"], ours["davis/left/events"][:, 2]
                assert (images.shape[1:], images.dtype) == ((260, 346), np.uint8)
                before = t.searchsorted(ours["davis/left/image_raw_ts"]) - 1
                np.testing.assert_array_equal(ours["davis/left/image_raw_event_inds"], before)
                continue
            for name in ("davis/left/pose", "davis/left/odometry"):
                np.testing.assert_allclose(ours[name], theirs[name], atol=1e-9)
            for name in ("davis/left/depth_image_raw", "davis/left/depth_image_rect"):
                assert np.nanmedian(abs(ours[name][2] / theirs[name][2] - 1)) < 0.002
    x_map = np.loadtxt(next(out.glob("*_left_x_map.txt")))
    np.testing.assert_allclose(x_map, release.truth.cameras["left"].event_map[..., 0], atol=2e-3)

    back = converted(out, tmp_path / "back", rectify=settings.get("rectify", True))
    assert_same_events(back, source)
    for old, new in zip(*map(mvsec_bridge.open_dataset, (source, back)), strict=True):
        assert (new.stamp_ns, new.trajectory) == (old.stamp_ns, old.trajectory)
        np.testing.assert_array_equal(new.depth, old.depth)
        np.testing.assert_allclose(new.pose, old.pose, atol=1e-9)
