"""Small rigs for the geometry tests, with OpenCV's lens models as the truth."""

import cv2
import numpy as np

from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.calibration import make_camera

SIZE = 346, 260
K = np.array([[226.4, 0, 173.6], [0, 226.1, 133.7], [0, 0, 1]])
P = np.array([[200.0, 0, 177, 0], [0, 200, 127, 0], [0, 0, 1, 0]])
LENSES = {
    "equidistant": [-0.048, 0.011, -0.055, 0.0215],
    "radtan": [-0.3, 0.12, 0.0011, -0.0019],
    "plumb_bob": [-0.25, 0.1, -0.004, 0.003, -0.01],
    "rational_polynomial": [0.5, -0.2, 0.001, 0.002, 0.05, 0.8, -0.1, 0.06],
}


def rigid(rotation_vector, translation_m):
    T = np.eye(4)
    T[:3, :3] = cv2.Rodrigues(np.array(rotation_vector, float))[0]
    T[:3, 3] = translation_m
    return T


def moved(T, points):
    return points @ T[:3, :3].T + T[:3, 3]


def opencv_pixels(points, model, K, distortion):
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    still = np.zeros((3, 1))
    pixels, _ = project(points.reshape(-1, 1, 3), still, still, K, np.array(distortion))
    return pixels.reshape(*points.shape[:-1], 2)


def turned_view(model="equidistant", rectify=True):
    """A view whose rectifying rotation is 3°."""
    R = rigid(np.radians([1, 2, -2]), 0)[:3, :3]
    return View(make_camera(*SIZE, model, K, LENSES[model], R, P), rectify)


def kalibr_camera(model="equidistant", **keys):
    return {
        "camera_model": "pinhole",
        "distortion_model": model,
        "distortion_coeffs": list(LENSES[model]),
        "intrinsics": K[[0, 1, 0, 1], [0, 1, 2, 2]].tolist(),
        "resolution": list(SIZE),
        **keys,
    }


def camchain():
    step = rigid((0.02, -0.03, 0.01), (-0.1, 0.002, 0.003))
    return {"cam0": kalibr_camera(), "cam1": kalibr_camera(T_cn_cnm1=step.tolist())}
