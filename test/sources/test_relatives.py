"""ETH3D, Bonn, OpenLORIS, ICL-NUIM and UZH-FPV, written here from their published conventions."""

import tarfile

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.saved_files import SAVED_FORMS, content, table

from mvsec_bridge import convert, open_dataset
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.sources.find import find_recordings
from mvsec_bridge.sources.folders.fpv import open_text
from mvsec_bridge.sources.folders.relatives import open_rgbd

# The scene is the plane NORMAL · point = 3.
NORMAL = np.array([0.2, 0.3, 1.0]) / np.linalg.norm([0.2, 0.3, 1.0])


def transform(rotation_vector, translation):
    T = np.eye(4)
    T[:3] = np.column_stack([Rotation.from_rotvec(rotation_vector).as_matrix(), translation])
    return T


def T_world_cam(n):
    return transform(np.array([0.1, -0.05, 0.08]) * n, np.array([0.1, 0.2, -0.1]) * n)


def pose_line(stamp, T):
    values = *T[:3, 3], *Rotation.from_matrix(T[:3, :3]).as_quat()
    return f"{stamp} {' '.join(f'{value:.9f}' for value in values)}\n"


def write_pictures(
    folder, size, lens, units_per_m, distortion=(0, 0, 0, 0), names=("rgb", "depth")
):
    """Render three views of the plane, and list them a second apart."""
    fx, fy, cx, cy = lens
    pixels = np.stack(np.meshgrid(*map(np.arange, size)), -1).astype(float)
    K = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]])
    rays = cv2.undistortPoints(pixels.reshape(-1, 1, 2), K, np.array(distortion, float))
    rays = np.dstack([rays.reshape(pixels.shape), np.ones(size[::-1])])
    for name in names:
        (folder / name).mkdir(parents=True)
        (folder / f"{name}.txt").write_text("".join(f"{n}.5 {name}/{n}.png\n" for n in range(3)))
    for n in range(3):
        T = T_world_cam(n)
        depth_m = (3 - NORMAL @ T[:3, 3]) / (rays @ T[:3, :3].T @ NORMAL)
        cv2.imwrite(str(folder / names[1] / f"{n}.png"), (depth_m * units_per_m).astype(np.uint16))
        cv2.imwrite(str(folder / names[0] / f"{n}.png"), np.full(size[::-1], n, np.uint8))
    return folder


def write_poses(path, as_published=lambda T: T, heading=""):
    lines = (pose_line(f"{n}.5", as_published(T_world_cam(n))) for n in range(3))
    path.write_text(heading + "".join(lines))


def check_on_plane(recording, dataset, normal=NORMAL, count=3):
    convert([recording], out := recording.parent / "out")
    frames = list(open_dataset(out))
    assert len(frames) == count
    assert set(table(out, "frames")["dataset"].to_pylist()) == {dataset}
    for frame in frames:
        v, u = np.nonzero(np.isfinite(frame.depth))
        fx, fy, cx, cy = frame.intrinsics
        rays = np.array([(u - cx) / fx, (v - cy) / fy, np.ones(len(u))])
        points = frame.pose[:3, :3] @ (rays * frame.depth[v, u]) + frame.pose[:3, 3:]
        assert len(u) > 250_000
        np.testing.assert_allclose(normal @ points, 3, rtol=0.002)
    return frames


def test_eth3d(tmp_path):
    folder = write_pictures(tmp_path / "sofa_1", (739, 458), (726.3, 726.3, 354.6, 186.5), 5000)
    (folder / "calibration.txt").write_text("726.3 726.3 354.6 186.5")
    write_poses(folder / "groundtruth.txt")
    check_on_plane(folder, "eth3d")


def test_another_camera_in_eth3ds_layout_has_a_lens_but_no_unit(tmp_path):
    folder = write_pictures(tmp_path / "mine", (64, 48), (50, 50, 32, 24), 1000)
    (folder / "calibration.txt").write_text("50 50 32 24")
    with pytest.raises(SettingsError, match="--depth-scale"):
        open_rgbd([folder], Settings())
    calibration = open_rgbd([folder], Settings(depth_scale=1000)).description.calibration
    assert calibration.cameras["left"].intrinsics == (50, 50, 32, 24)


def test_bonn(tmp_path):
    lens, distortion = (542.8228, 542.5769, 315.5935, 237.7561), (0.0399, -0.0993, -7e-4, -1e-4)
    folder = write_pictures(tmp_path / "rgbd_bonn_balloon", (640, 480), lens, 5000, distortion)
    T_ros = np.array([[-1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1.0]])
    scaled = [[1.0157, 0.1828, -0.2389], [0.0009, -0.8431, -0.6413], [-0.3009, 0.6147, -0.8085]]
    turn = Rotation.from_matrix(np.array(scaled) / np.cbrt(np.linalg.det(scaled)))
    T_m = transform(turn.as_rotvec(), (0.0113, -0.0098, 0.0111))
    write_poses(folder / "groundtruth.txt", lambda T: T_ros @ T @ np.linalg.inv(T_ros @ T_m))
    check_on_plane(folder, "bonn")


def opencv_yaml(name, matrix, indent):
    lines = [f"{name}: !!opencv-matrix", "   rows: 1", "   dt: d", f"   data: {matrix}"]
    return "".join(f"{' ' * indent}{line}\n" for line in lines)


def test_openloris(tmp_path):
    names = "color", "aligned_depth"
    folder = write_pictures(
        tmp_path / "cafe1-1", (848, 480), (611, 612, 433, 249), 1000, names=names
    )
    (folder / "depth.txt").write_text("0.5 depth/0.png\n")
    (folder / "sensors.yaml").write_text(
        "%YAML:1.0\nd400_color_optical_frame:\n   width: 848\n   height: 480\n"
        "   distortion_model: radial-tangential\n"
        + opencv_yaml("intrinsics", [611, 433, 612, 249], 3)
        + opencv_yaml("distortion_coefficients", [0] * 5, 3)
    )
    T_base_laser, T_cam_laser = transform((0, 0, 1), (1, 0, 1)), transform((1, 1, 0), (0, 0.1, 0))
    links = ("base_link", T_base_laser), ("d400_color_optical_frame", T_cam_laser)
    (folder / "trans_matrix.yaml").write_text(
        "%YAML:1.0\ntrans_matrix:\n"
        + "".join(
            f"   -\n      parent_frame: {parent}\n      child_frame: laser\n"
            + opencv_yaml("matrix", T.ravel().tolist(), 6)
            for parent, T in links
        )
    )
    T_cam_base = T_cam_laser @ np.linalg.inv(T_base_laser)
    write_poses(
        folder / "groundtruth.txt", lambda T: T @ T_cam_base, "#Time px py pz qx qy qz qw\n"
    )
    check_on_plane(folder, "openloris")
    (folder / "trans_matrix.yaml").unlink()
    assert open_rgbd([folder], Settings()).description.camera_poses == ()


def icl_nuim(folder, size):
    write_pictures(folder, size, (481.2, -480, 319.5, 239.5), 5000)
    for name in ("rgb.txt", "depth.txt"):
        (folder / name).unlink()
    lines = (f"{n} depth/{n}.png {n} rgb/{n}.png\n" for n in range(3))
    (folder / "associations.txt").write_text("".join(lines))
    poses = (pose_line(n, T_world_cam(n)) for n in range(3))
    (folder / "livingRoom0.gt.freiburg").write_text("".join(poses))
    return folder


def test_icl_nuim_as_downloaded(tmp_path):
    folder = icl_nuim(tmp_path / "in", (640, 480))
    with tarfile.open(path := tmp_path / "living_room_traj0_frei_png.tar.gz", "w:gz") as archive:
        for inner in folder.iterdir():
            archive.add(inner, inner.name)
    frames = check_on_plane(path, "icl_nuim", NORMAL * (1, -1, 1))
    assert [frame.stamp_ns for frame in frames] == [0, 33_333_333, 66_666_666]
    assert all(np.linalg.det(frame.pose) == pytest.approx(1) for frame in frames)


@pytest.mark.parametrize("form", ["crlf", "semicolons", "title", "quotes", "backslashes"])
def test_icl_nuim_as_people_save_it(tmp_path, form):
    folder = icl_nuim(tmp_path / "in", (8, 6))
    clean = content(open_rgbd, folder)
    assert content(open_rgbd, SAVED_FORMS[form](folder)) == clean


CAMCHAIN = """cam0:
  T_cam_imu: {}
  timeshift_cam_imu: -0.01
  distortion_model: equidistant
  distortion_coeffs: [-0.03, 0.01, 0, 0]
  intrinsics: [17, 17, 16, 12]
  resolution: [32, 24]
  rostopic: /dvs/image_raw
"""


@pytest.mark.parametrize("index", ["images.txt", "left_images.txt"])
def test_uzh_fpv(tmp_path, index):
    folder = tmp_path / "indoor_forward_3_davis_with_gt"
    (folder / "img").mkdir(parents=True)
    for n in range(3):
        cv2.imwrite(str(folder / "img" / f"image_0_{n}.png"), np.full((24, 32), n, np.uint8))
    lines = "".join(f"{n} {n}.510000000000 img/image_0_{n}.png \n" for n in range(3))
    (folder / index).write_text("# id timestamp image_name\n" + lines)
    # The heading leaves out the rows' numbers.
    (folder / "imu.txt").write_text(
        "# timestamp ang_vel_x ang_vel_y ang_vel_z lin_acc_x lin_acc_y lin_acc_z\n"
        + "".join(f"{n} 0.50{n} 0.1 0.2 0.3 1 2 9.8\n" for n in range(5))
    )
    T_cam_imu = transform((0.3, 0, 1), (0.01, 0.02, 0))
    write_poses(folder / "groundtruth.txt", lambda T: T @ T_cam_imu)
    assert content(open_text, folder)["imu_left"][1] == (501_000_000, 1, 2, 9.8, 0.1, 0.2, 0.3)
    assert find_recordings([folder])[0].open(Settings()).description.camera_poses == ()

    (tmp_path / "camchain-imucam.yaml").write_text(CAMCHAIN.format(T_cam_imu.tolist()))
    convert([folder], tmp_path / "out")
    poses = [frame.pose for frame in open_dataset(tmp_path / "out")]
    np.testing.assert_allclose(poses, [T_world_cam(n) for n in range(3)], atol=1e-6)
