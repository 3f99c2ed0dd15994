"""Rectified images, depth and events describe one camera."""

import pickle

import cv2
import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from support.cameras import LENSES, SIZE, K, P, moved, opencv_pixels, turned_view

from mvsec_bridge.calibration.files import load_calibration
from mvsec_bridge.geometry.drawing import colour_depth, draw_events
from mvsec_bridge.geometry.view import View, make_views
from mvsec_bridge.model.calibration import make_camera
from mvsec_bridge.model.errors import CalibrationError

SHAPE = SIZE[::-1]
GRID = np.dstack(np.meshgrid(*map(np.arange, SIZE))).astype(float)


def centroid(picture):
    return (GRID * picture[..., None]).sum(axis=(0, 1)) / picture.sum()


@pytest.mark.parametrize(("side", "tolerance_px"), [("left", 0.001), ("right", 0.03)])
def test_event_maps_match_mvsec_s_own(real_data, side, tolerance_px):
    folder = real_data / "mvsec/calib"
    theirs = np.dstack([np.loadtxt(folder / f"indoor_flying_{side}_{a}_map.txt") for a in "xy"])
    ours = make_views(load_calibration([folder]), True)[side].event_map
    assert abs(ours - theirs).max() < tolerance_px


@pytest.mark.parametrize("model", LENSES)
def test_both_directions_of_a_lens_agree_with_opencv(model):
    view = turned_view(model, rectify=False)
    points = view.unproject(np.full(SHAPE, 3.0))
    assert abs(opencv_pixels(points, model, K, LENSES[model]) - GRID).max() < 0.001
    assert abs(view.project(points) - GRID).max() < 0.001
    assert np.isnan(view.project(-points)).all()


@pytest.mark.parametrize("model", ["equidistant", "radtan"])
def test_a_lens_that_folds_back_gives_nan_and_no_ghosts(model):
    distortion = [-0.3, 0, 0, 0]
    wide = P * [[0.25, 1, 1, 1], [1, 0.25, 1, 1], [1, 1, 1, 1]]
    view = View(make_camera(*SIZE, model, K, distortion, P=wide), True)
    # r - 0.3 r³ rises to 0.7027 at r = 1.054.
    radius = np.linalg.norm((GRID - K[:2, 2]) / np.diag(K)[:2], axis=2)
    assert np.isnan(view.event_map[radius > 0.703]).all()
    assert np.isfinite(view.event_map[radius < 0.702]).all()
    beyond_fold = np.linalg.norm(view.rays[..., :2], axis=2) > np.tan(1.06)
    assert not view.image(np.full(SHAPE, 255, np.uint8))[beyond_fold].any()


@pytest.mark.parametrize("raw_pixel", [(60, 50), (173, 130), (290, 200)])
def test_event_depth_and_image_of_one_point_agree(raw_pixel):
    view = turned_view()
    ray = cv2.fisheye.undistortPoints(np.array([[raw_pixel]], float), K, view.camera.distortion)
    point_raw = np.append(ray, 1) * 2.5
    expected = P[:, :3] @ view.camera.R @ point_raw
    expected = expected[:2] / expected[2]

    event = np.ravel(view.event_xy(*np.array(raw_pixel, np.uint16)[:, None]))
    dot = np.exp(-((GRID - raw_pixel) ** 2).sum(axis=2) / 4)
    depth_m = view.depth(np.where(dot > 0.1, 2.5, np.nan).astype(np.float32))
    assert abs(event - expected).max() < 0.001
    assert abs(centroid(view.image((255 * dot).astype(np.uint8))) - expected).max() < 0.1
    assert abs(centroid(np.isfinite(depth_m)) - expected).max() < 0.5
    column, row = np.rint(expected).astype(int)
    recovered = moved(view.T_raw_view, view.unproject(depth_m)[row, column])
    assert abs(recovered - point_raw).max() < 0.5 * 2.5 / 200 + 1e-3


def test_map_direction():
    shifted = np.column_stack([K + np.diag([5], 2), np.zeros(3)])
    view = View(make_camera(*SIZE, "radtan", K, P=shifted), True)
    picture = np.zeros(SHAPE, np.uint8)
    picture[20, 10] = 255
    assert np.argwhere(view.image(picture)).tolist() == [[20, 15]]
    assert np.ravel(view.event_xy(np.array([10]), np.array([20]))).tolist() == [15, 20]


def test_depth_never_blends():
    raw = np.where(GRID[..., 0] < 170, 1, 10).astype(np.float32)
    raw[100:140, 150:190] = np.nan
    depth_m = turned_view().depth(raw)
    known = depth_m[np.isfinite(depth_m)]
    assert ((abs(known - 1) < 0.06) | (abs(known - 10) < 0.6)).all()
    assert 0.9 < len(known) / raw.size < 0.99
    assert np.nanmax(raw) == 10


def test_depth_gets_the_z_of_the_turned_camera():
    view = turned_view()
    depth_m = view.depth(np.full(SHAPE, 4, np.float32))
    assert np.nanmax(depth_m) - np.nanmin(depth_m) > 0.2
    assert np.nanmax(abs(moved(view.T_raw_view, view.unproject(depth_m))[..., 2] - 4)) < 1e-5


def test_labels_never_blend():
    raw = np.where(GRID.sum(axis=2) % 7 < 3, 3, 60000).astype(np.uint16)
    assert set(np.unique(turned_view().labels(raw))) - {0} == {3, 60000}


def test_events_outside_are_unclipped_and_those_off_the_sensor_are_nan():
    x, y = turned_view().event_xy(*np.array([[0, 346, 5], [0, 0, 260]], np.uint16))
    assert x[0] < -50
    assert np.isnan([x[1:], y[1:]]).all()


def test_raw_and_uncalibrated_views_pass_pictures_through():
    picture = np.zeros(SHAPE, np.float32)
    raw, unknown = turned_view(rectify=False), View(None, True)
    for view in (raw, unknown):
        assert not view.rectified
        assert view.image(picture) is view.depth(picture) is view.labels(picture) is picture
    assert (raw.model, raw.distortion.tolist()) == ("equidistant", LENSES["equidistant"])
    assert unknown.model is None
    assert np.isnan(unknown.intrinsics).all()
    with pytest.raises(CalibrationError, match="--calibration"):
        unknown.unproject(picture)


def test_another_resolution_is_refused():
    with pytest.raises(CalibrationError, match=r"640×480.*346×260"):
        turned_view().image(np.zeros((480, 640), np.uint8))


def test_camera_info_of_a_rectified_view_has_no_lens():
    info = turned_view().camera_info(5, "left")
    assert (info.distortion_model, info.D.tolist()) == ("plumb_bob", [0] * 5)
    assert (P[:, :3] == info.K).all()
    assert (np.eye(3) == info.R).all()


def test_a_pickled_view_leaves_its_maps_behind():
    view = turned_view()
    event_map = view.event_map
    assert len(pickle.dumps(view)) < 2000
    assert (pickle.loads(pickle.dumps(view)).event_map == event_map).all()


def test_events_are_drawn_over_depth():
    rgb = colour_depth(np.array([[1, 10, np.nan, 0]], np.float32))
    assert rgb[0].tolist() == [[253, 231, 37], [68, 1, 84], [0, 0, 0], [0, 0, 0]]
    x = np.array([1.7, 3.2, -1, 4, np.nan], np.float32)
    drawn = draw_events(rgb, x, np.zeros(5), np.array([1, 0, 1, 1, 1], bool))
    assert drawn[0].tolist() == [*rgb[0, :2].tolist(), [255, 40, 40], [0, 110, 255]]
    assert not colour_depth(np.full((2, 2), np.nan, np.float32)).any()


def test_images_that_are_resampled_together_equal_those_alone_and_scipy_s():
    view, rng = turned_view(), np.random.default_rng(3)
    pictures = [rng.integers(0, 256, SHAPE, np.uint8) for _ in range(7)]
    pictures.insert(2, rng.integers(0, 256, (*SHAPE, 3), np.uint8))
    rays = view.rays @ view.T_raw_view[:3, :3].T
    u, v = np.moveaxis(View(view.camera, rectify=False).project(rays), -1, 0)
    inside = (u >= 0) & (u <= SIZE[0] - 1) & (v >= 0) & (v <= SIZE[1] - 1)
    unseen = (u < -1) | (u > SIZE[0]) | (v < -1) | (v > SIZE[1])
    assert inside.any() and unseen.any()
    for raw, together in zip(pictures, view.images(pictures), strict=True):
        np.testing.assert_array_equal(together, view.image(raw))
        assert not together[unseen].any()
        plane, ours = np.atleast_3d(raw)[..., -1].astype(float), np.atleast_3d(together)[..., -1]
        expected = map_coordinates(plane, [v[inside], u[inside]], order=1)
        # OpenCV 4 rounds positions to 1/32 pixel, which on noise is worth up to 8 levels.
        assert abs(ours[inside] - expected).max() < 9
