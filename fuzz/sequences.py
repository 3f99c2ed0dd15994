"""Fuzz the readers of DSEC, TUM-VIE and VECtor: python fuzz/sequences.py CORPUS -max_total_time=600

An input's first byte chooses one file of three small sequences, and the rest is put in its place.
"""

import io
import json
import logging
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import atheris
import cv2
import numpy as np

with atheris.instrument_imports(include=["mvsec_bridge"]):
    import mvsec_bridge.sources.datasets.dsec
    import mvsec_bridge.sources.datasets.tumvie
    import mvsec_bridge.sources.datasets.vector  # noqa: F401
    from mvsec_bridge.model.errors import BridgeError
    from mvsec_bridge.model.settings import Settings
    from mvsec_bridge.sources.find import find_recordings

WORK = tempfile.TemporaryDirectory()
PICTURE = cv2.imencode(".png", np.full((12, 16), 900, np.uint16))[1].tobytes()
FLOW = cv2.imencode(".png", np.full((12, 16, 3), 2**15, np.uint16))[1].tobytes()
STILL, STEP = "[1,0,0,0,1,0,0,0,1]", "[1,0,0,-0.1,0,1,0,0,0,0,1,0]"
K = "resolution: [16,12], camera_matrix: [14,14,8,6]"
LENS = f"{K}, distortion_model: radtan, distortion_coeffs: [-0.1,0,0,0]"
DSEC = f"""\
intrinsics: {{cam0: {{{LENS}}}, camRect0: {{{K}}}, camRect1: {{{K}}},
  cam3: {{{LENS}}}, camRect3: {{{K}}}}}
extrinsics: {{T_10: {STEP}, T_21: {STEP}, T_32: {STEP},
  R_rect0: {STILL}, R_rect1: {STILL}, R_rect3: {STILL}}}
disparity_to_depth: {{cams_03: [1,0,0,-8,0,1,0,-6,0,0,0,14,0,0,3.3,0]}}
"""
POSE = {"px": 0, "py": 0, "pz": 0, "qx": 0, "qy": 0, "qz": 0, "qw": 1}
KB4 = {"fx": 14, "fy": 14, "cx": 8, "cy": 6, "k1": 0.1, "k2": 0, "k3": 0, "k4": 0}
BASALT = {
    "T_imu_cam": [POSE, POSE | {"px": 0.1}],
    "intrinsics": [{"camera_type": "kb4", "intrinsics": KB4}] * 2,
    "resolution": [[16, 12]] * 2,
}
INFO = (
    "{image_width: 16, image_height: 12, camera_matrix: [14,14,8,6], distortion_coefficients: []}"
)
SERIES = "1.5 0 0 0 0 0 0 1\n1.6 0 0 1 0 0 0 1\n"


def zipped(files: dict[str, bytes]) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


FUZZED = {
    "dsec/thun_00_a/calibration/cam_to_cam.yaml": DSEC,
    "dsec/thun_00_a/calibration/cam_to_lidar.yaml": f"T_lidar_camRect1: {STEP}",
    "dsec/thun_00_a/disparity/timestamps.txt": "1000000\n1100000\n",
    "dsec/thun_00_a/disparity/event/000000.png": PICTURE,
    "dsec/thun_00_a/flow/forward_timestamps.txt": "# from, to\n1000000, 1100000\n",
    "dsec/thun_00_a/flow/forward/000000.png": FLOW,
    "dsec/train.zip": zipped(
        {
            "thun_00_a/images/timestamps.txt": b"1000000",
            "thun_00_a/images/left/rectified/0.png": PICTURE,
        }
    ),
    "tumvie/camera-calibrationB.json": json.dumps({"value0": BASALT}),
    "tumvie/mocap-imu-calibrationB.json": json.dumps({"value0": {"T_imu_marker": POSE}}),
    "tumvie/slide-vi_gt_data/imu_data.txt": "# time(us) gx gy gz ax ay az temp\n" + SERIES,
    "tumvie/slide-vi_gt_data/mocap_data.txt": "# poses: time(us) px py pz qx qy qz qw\n" + SERIES,
    "vector/small_scale_joint_camera_extrinsic_results.yaml": "\n".join(
        f"cam{number}: {{T_cam0_cam{number}: {STEP.replace('0.1', f'0.{number}')}}}"
        for number in range(5)
    ),
    "vector/rgbd_depth_camera_factory_intrinsic_results.yaml": INFO,
    "vector/camera_mocap_extrinsic_results1.yaml": f"cam0: {{T_cam_body: {STEP}}}",
    "vector/desk_fast1.synced.gt.txt": SERIES,
    "vector/desk_fast1.synced.left_camera/timestamp.txt": "# exposures\n1.5 1.51\n1.6 1.61\n",
    "vector/desk_fast1.synced.kinect_depth.zip": zipped({"depth/1.500000.png": PICTURE}),
}
FIXED = {
    "dsec/thun_00_a/disparity/event/000002.png": PICTURE,
    "vector/desk_fast1.synced.left_camera/1.500000.png": PICTURE,
    "vector/rgbd_camera_calibrated_extrinsic_results.yaml": f"cam1: {{T_cam0_cam1: {STEP}}}",
    **{
        f"vector/{side}_{kind}_camera_intrinsic_results.yaml": INFO
        for side in ("left", "right")
        for kind in ("event", "regular")
    },
}


def write(name: str, content: str | bytes) -> bytes:
    data = content.encode() if isinstance(content, str) else content
    (path := Path(WORK.name, name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return data


def convert(name: str) -> None:
    for recording in find_recordings([Path(WORK.name, name.partition("/")[0])]):
        source = recording.open(Settings())
        if calibration := source.description.calibration:
            json.dumps(calibration.to_json(), allow_nan=False)
        for _ in source.read(source.description.streams):
            pass


def read(data: bytes) -> None:
    name = list(FUZZED)[sum(data[:1]) % len(FUZZED)]
    write(name, data[1:])
    try:
        convert(name)
    except BridgeError as error:
        assert "\n" not in str(error)
    finally:
        write(name, FUZZED[name])


def seed(corpus: Path) -> None:
    corpus.mkdir(parents=True, exist_ok=True)
    for name, content in FIXED.items():
        write(name, content)
    for number, (name, content) in enumerate(FUZZED.items()):
        (corpus / f"seed{number}").write_bytes(bytes([number]) + write(name, content))
    for name in FUZZED:
        convert(name)  # A seed that is refused would leave its reader untried.


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("error", RuntimeWarning)
    seed(Path(sys.argv[1]))
    # Each seed restores a file, and so reaches no code of its own. They must be kept all the same.
    atheris.Setup([*sys.argv, "-keep_seed=1", "-len_control=0"], read)
    atheris.Fuzz()
