"""Fuzz the calibration reader: python fuzz/calibration.py CORPUS -max_total_time=600

An empty corpus starts from a camchain, its zip and a camera_info file.
"""

import json
import logging
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["mvsec_bridge", "yaml"]):
    from mvsec_bridge.calibration.files import load_calibration, write_camchain
    from mvsec_bridge.geometry.view import make_views
    from mvsec_bridge.model.calibration import Calibration
    from mvsec_bridge.model.errors import CalibrationError

CAMCHAIN = """\
T_cam0_lidar: [0,-1,0,0, 0,0,-1,0, 1,0,0,0]
cam0: {distortion_model: equidistant, distortion_coeffs: [-0.04,0.01,0,0], resolution: [34,26],
  intrinsics: [22,22,17,13], timeshift_cam_imu: -1e-5, rostopic: /davis/left}
cam1: {distortion_model: radtan, distortion_coeffs: [-0.3,0.1,0.001,0], resolution: [34,26],
  intrinsics: [22,22,17,13], T_cn_cnm1: [[1,0,0,-0.1],[0,1,0,0],[0,0,1,0],[0,0,0,1]]}
"""
CAMERA_INFO = """\
image_width: 34
image_height: 26
camera_matrix: {data: [22,0,17,0,22,13,0,0,1]}
distortion_coefficients: {data: [-0.3,0.1,0,0,0]}
rectification_matrix: {data: [1,0,0,0,1,0,0,0,1]}
projection_matrix: {data: [20,0,17,0,0,20,13,0,0,0,1,0]}
"""
WORK = tempfile.TemporaryDirectory()


def read(data: bytes) -> None:
    path = Path(WORK.name, "rig.zip" if data.startswith(b"PK") else "rig.yaml")
    path.write_bytes(data)
    try:
        calibration = load_calibration([path])
    except CalibrationError as error:
        assert "\n" not in str(error)
        return
    Calibration.from_json(json.loads(json.dumps(calibration.to_json(), allow_nan=False)))
    write_camchain(calibration, Path(WORK.name, "out.yaml"))
    for view in make_views(calibration, True).values():
        if view.camera and view.camera.width * view.camera.height < 2000:
            view.depth(view.event_map[..., 0].copy())


def seed(corpus: Path) -> None:
    corpus.mkdir(parents=True, exist_ok=True)
    (corpus / "camchain").write_text(CAMCHAIN)
    (corpus / "camera_info").write_text(CAMERA_INFO)
    with zipfile.ZipFile(corpus / "zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("camchain.yaml", CAMCHAIN)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("error", RuntimeWarning)
    seed(Path(sys.argv[1]))
    atheris.Setup(sys.argv, read)
    atheris.Fuzz()
