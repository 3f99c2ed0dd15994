"""Flow and motion compensation against analytic planes."""

import numpy as np
import pytest
from support.cameras import LENSES, SIZE, K, moved, opencv_pixels, rigid, turned_view

from mvsec_bridge.geometry.flow import flow, reproject_depth

VIEW = turned_view()
WALL = np.full(SIZE[::-1], 2, np.float32)
GRID = np.dstack(np.meshgrid(*map(np.arange, SIZE)))
START = rigid((0.4, -1.0, 0.2), (450_000, 5_400_000, 30))


def shift(*translation_m):
    return START @ rigid((0, 0, 0), translation_m)


def test_a_plane_at_2_m_moves_10_px():
    assert abs(flow(VIEW, WALL, START, shift(0.1, 0, 0)) - (-10, 0)).max() < 1e-4


@pytest.mark.parametrize("size", [0.01, 1])
def test_flow_of_a_plane_is_its_homography(size):
    step = rigid(size * np.array([0.1, -0.2, 0.3]), size * np.array([0.3, -0.2, 0.5]))
    back, P = np.linalg.inv(step), VIEW.camera.P[:, :3]
    homography = P @ (back[:3, :3] + np.outer(back[:3, 3], (0, 0, 1 / 2))) @ np.linalg.inv(P)
    there = np.dstack([GRID, np.ones_like(WALL)]) @ homography.T
    expected = there[..., :2] / there[..., 2:] - GRID
    assert abs(flow(VIEW, WALL, START, START @ step) - expected).max() < 0.001


def test_flow_of_a_raw_view_is_in_distorted_pixels():
    view, step = turned_view(rectify=False), rigid((0.02, 0.05, 0), (0.1, 0, -0.1))
    points = moved(np.linalg.inv(step), view.unproject(WALL))
    expected = opencv_pixels(points, "equidistant", K, LENSES["equidistant"]) - GRID
    assert abs(flow(view, WALL, START, START @ step) - expected).max() < 0.001


def test_flow_is_nan_where_unknown():
    holed = WALL.copy()
    holed[5, 7] = np.nan
    assert np.argwhere(np.isnan(flow(VIEW, holed, START, START))).tolist() == [[5, 7, 0], [5, 7, 1]]
    assert np.isnan(flow(VIEW, WALL, START, shift(0, 0, 3))).all()
    assert np.isnan(flow(VIEW, WALL, START, START * np.nan)).all()


def test_reprojected_depth_keeps_the_nearest_and_fills_nothing():
    depth_m = WALL.copy()
    depth_m[:, 100:150] = 1
    expected = np.full(SIZE[0], 2.0)
    expected[80:130], expected[130:140], expected[-10:] = 1, np.nan, np.nan
    after = reproject_depth(VIEW, depth_m, START, shift(0.1, 0, 0))
    np.testing.assert_allclose(after, np.broadcast_to(expected, WALL.shape), atol=1e-6)
    assert np.nanmax(reproject_depth(VIEW, WALL, START, shift(0, 0, 0.5))) == pytest.approx(1.5)
