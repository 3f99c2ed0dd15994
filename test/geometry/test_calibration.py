"""The rectification that is computed where a calibration has none."""

import numpy as np
import pytest
from support.cameras import LENSES, SIZE, K, P, moved, opencv_pixels, rigid

from mvsec_bridge.calibration.files import load_calibration
from mvsec_bridge.geometry.lens import Lens, turn_rays
from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.geometry.view import make_views
from mvsec_bridge.model.calibration import make_camera

POINTS_M = np.random.default_rng(0).uniform((-1, -0.7, 2), (1, 0.7, 9), (500, 3))


def rectified_pixels(rig, side):
    view = make_views(rig, True)[side]
    camera = view.camera
    points = moved(camera.T_cam_left, POINTS_M)
    raw = opencv_pixels(points, camera.model, camera.K, camera.distortion)
    x, y, _ = turn_rays(camera.R, *Lens.of(camera).rays(*raw.T))
    return np.column_stack(view.lens.pixels(x, y))


def pair(models, translation_m, rotation=(0.03, -0.05, 0.02)):
    left, right = ((*SIZE, model, K, LENSES[model]) for model in models)
    T_cam_left = rigid(rotation, translation_m)
    return make_calibration(
        {"left": make_camera(*left), "right": make_camera(*right, T_cam_left=T_cam_left)}
    )


@pytest.mark.parametrize(
    "name", ["calib/hku_stereo*", "calib/msckf*", "calib/openvins*", "mvsec/calib/*flying.yaml"]
)
def test_rows_of_real_pairs_agree(real_data, name):
    rig = load_calibration(list(real_data.glob(name)))
    left, right = (rectified_pixels(rig, side) for side in ("left", "right"))
    assert abs(left[:, 1] - right[:, 1]).max() < 0.1


@pytest.mark.parametrize(
    "models", [("equidistant",) * 2, ("radtan",) * 2, ("equidistant", "rational_polynomial")]
)
def test_computed_pair_gives_disparity_and_no_black_border(models):
    rig = pair(models, (-0.1, 0.004, -0.003))
    left, right = (rectified_pixels(rig, side) for side in ("left", "right"))
    camera = rig.cameras["left"]
    assert not camera.rectification_given
    assert rig.baseline_m == pytest.approx(np.linalg.norm([0.1, 0.004, 0.003]))
    disparity = camera.P[0, 0] * rig.baseline_m / (POINTS_M @ camera.R[2])
    np.testing.assert_allclose(left - right, np.outer(disparity, (1, 0)), atol=0.001)
    assert 0.7 < camera.P[0, 0] / K[0, 0] < 1.1
    for view in list(make_views(rig, True).values())[:2]:
        assert view.image(np.full(SIZE[::-1], 255, np.uint8)).min() == 255


def test_vertical_pair_aligns_columns():
    rig = pair(("radtan",) * 2, (0.003, -0.1, 0))
    left, right = (rectified_pixels(rig, side) for side in ("left", "right"))
    assert abs(left[:, 0] - right[:, 0]).max() < 0.001
    assert np.trace(rig.cameras["left"].R) > 2.99


def test_cameras_that_face_apart_are_rectified_alone():
    rig = pair(("radtan",) * 2, (-0.1, 0, 0), rotation=(0, 3, 0))
    assert "share no view" in rig.cameras["left"].misalignment(rig.cameras["right"])
    assert (rig.cameras["right"].P[:, :3] == K).all()


def test_given_rectification_wins():
    R = rigid((0, 0.1, 0), 0)[:3, :3]
    T_cam_left = rigid((0, 0, 0), R.T @ (-0.1, 0, 0))
    camera = make_camera(*SIZE, "radtan", K, R=R, P=P, T_cam_left=T_cam_left)
    right = make_calibration({"left": camera, "right": camera}).cameras["right"]
    assert right.rectification_given
    assert (right.R == R).all()
    assert (right.P == P).all()


@pytest.mark.parametrize("right_P", [None, P * [[1.05], [1.05], [1]]])
def test_a_placed_pair_with_the_P_of_single_cameras_is_rectified_anew(right_P):
    T_right_left = rigid((0.02, -0.03, 0.01), (-0.1, 0.002, 0.003))
    left = make_camera(*SIZE, "none", K, P=P)
    right = make_camera(*SIZE, "none", K, P=right_P, T_cam_left=T_right_left)
    views = make_views(make_calibration({"left": left, "right": right}), True)
    points = np.array([[0.3, -0.2, 1.0], [-1, 0.8, 4]])
    rows = [views[s].project(moved(views[s].T_view_left, points))[:, 1] for s in ("left", "right")]
    np.testing.assert_allclose(*rows, atol=1e-9)
    assert not views["left"].camera.rectification_given


def test_one_camera_keeps_its_intrinsics_and_has_no_baseline():
    camera = make_camera(*SIZE, "radtan", K, LENSES["radtan"], np.zeros(9), np.zeros(12))
    rig = make_calibration({"left": camera})
    assert np.isnan(rig.baseline_m)
    assert make_views(rig, True)["left"].intrinsics.tolist() == [226.4, 226.1, 173.6, 133.7]
