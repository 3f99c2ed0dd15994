"""An episode's cameras under DSEC's numbers, and as its ``cam_to_cam.yaml``."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.geometry.view import make_views
from mvsec_bridge.model.streams import SECOND_PAIR, SIDES, STREAMS

_KINDS = (("event", "left"), ("frame", "left"), ("frame", "right"), ("event", "right"))


class DsecRig:
    """``roles`` holds, by number, the cameras that DSEC's rectified pairs can describe.

    0 and 3 are the event cameras. 1 and 2 take the pictures, so a DAVIS has two numbers.
    """

    def __init__(self, episode: StoredEpisode) -> None:
        self._calibration = episode.calibration
        views = make_views(episode.calibration, rectify=True)
        images = episode.manifest.plan.rig.image_stream("left")
        frames = SECOND_PAIR if images and STREAMS[images].sensor in SECOND_PAIR else SIDES
        self.roles: dict[int, str] = {}
        self.baselines_m: dict[int, float] = {}
        """By the number of a pair's left camera."""
        for numbers, roles in (((0, 3), SIDES), ((1, 2), frames)):
            left, right = (views[role].camera for role in roles)
            if left is None or left.T_cam_left is None:
                continue
            self.roles[numbers[0]] = roles[0]
            if right and right.T_cam_left is not None and not left.misalignment(right):
                x_m, y_m, _ = left.offset_m - right.offset_m
                if x_m > abs(y_m):
                    self.roles[numbers[1]], self.baselines_m[numbers[0]] = roles[1], float(x_m)
        self.views = {number: views[role] for number, role in self.roles.items()}

    def write(self, folder: Path) -> None:
        if self._calibration is None or 0 not in self.roles:
            return
        folder.mkdir()
        _write_yaml(folder / "cam_to_cam.yaml", self._cam_to_cam())
        if (T_left_lidar := self._calibration.T_left_lidar) is not None and 1 in self.views:
            T_lidar_rect1 = np.linalg.inv(self.views[1].T_view_left @ T_left_lidar)
            _write_yaml(folder / "cam_to_lidar.yaml", {"T_lidar_camRect1": T_lidar_rect1.tolist()})

    def _cam_to_cam(self) -> dict[str, Any]:
        lenses, links, turns, Qs = {}, {}, {}, {}
        T_previous_left = np.eye(4)
        for number, (kind, side) in enumerate(_KINDS):
            camera = self.views[number].camera if number in self.views else None
            # A camera that the rig lacks stands where the one before it does.
            T = T_previous_left if not camera or camera.T_cam_left is None else camera.T_cam_left
            link = T @ np.linalg.inv(T_previous_left)
            T_previous_left = T
            if number:
                links[f"T_{number}{number - 1}"] = link.tolist()
            if camera is None:
                continue
            shared = {"camera_type": kind, "camera_location": side, "camera_model": "pinhole"}
            distortion = np.pad(camera.distortion, (0, max(4 - len(camera.distortion), 0)))
            lenses[f"cam{number}"] = shared | {
                "is_rectified": False,
                **({"T_cn_cnm1": link.tolist()} if number else {}),
                "distortion_model": "radtan" if camera.model == "pinhole" else camera.model,
                "distortion_coeffs": distortion.tolist(),
                "resolution": [camera.width, camera.height],
                "camera_matrix": list(camera.intrinsics),
            }
            fx, _, cx, cy = rectified = self.views[number].intrinsics.tolist()
            lenses[f"camRect{number}"] = shared | {
                "is_rectified": True,
                "resolution": [camera.width, camera.height],
                "camera_matrix": rectified,
            }
            turns[f"R_rect{number}"] = camera.R.tolist()
            if baseline_m := self.baselines_m.get(number):
                Q = [[1, 0, 0, -cx], [0, 1, 0, -cy], [0, 0, 0, fx], [0, 0, 1 / baseline_m, 0]]
                Qs[f"cams_{number}{3 - number}"] = np.array(Q, float).tolist()
        return {"intrinsics": lenses, "extrinsics": links | turns, "disparity_to_depth": Qs}


def _write_yaml(path: Path, content: dict[str, Any]) -> None:
    path.write_text(yaml.safe_dump(content, sort_keys=False), encoding="utf-8")
