"""``--view frames`` on a board before a wall, seen by a colour camera 12 cm beside the events."""

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from support.cameras import LENSES, SIZE, K, kalibr_camera, moved, opencv_pixels, rigid
from support.running import cli
from support.simulated import simulated
from support.small_rigs import events, pictures, poses, seconds, write_chain, write_rig

import mvsec_bridge
from mvsec_bridge.model.errors import CalibrationError, SettingsError

COLOUR_SIZE = 640, 480
COLOUR_K = np.array([[400.0, 0, 325], [0, 401, 236], [0, 0, 1]])
T_COLOUR_LEFT = rigid((0.02, 0.03, -0.01), (-0.12, 0.03, 0.01))
BOARD_M, WALL_M, HALF_BOARD_M = 0.8, 3.0, 0.2
SPOT_M = np.array([[0.05, -0.04, BOARD_M]])
SPEED_M_S = 0.5
TOPICS = {"depth_left": "/dvs/depth", "image_vi_left": "/rgb/image", "pose": "/davis/left/pose"}


def first_hits(origin, rays):
    """Return how far along each ray, in the left camera's frame, the scene lies."""
    to_board, to_wall = ((z_m - origin[2]) / rays[..., 2] for z_m in (BOARD_M, WALL_M))
    on_board = (abs(origin + rays * to_board[..., None])[..., :2] < HALF_BOARD_M).all(axis=-1)
    return np.where(on_board, to_board, to_wall)


def write_scene(folder, chained=True):
    grid = np.dstack(np.meshgrid(*map(np.arange, SIZE))).astype(float)
    xy = cv2.fisheye.undistortPoints(grid.reshape(-1, 1, 2), K, np.array(LENSES["equidistant"]))
    rays = np.dstack([xy.reshape(grid.shape), np.ones(grid.shape[:2])])
    ((x, y),) = opencv_pixels(moved(T_COLOUR_LEFT, SPOT_M), "radtan", COLOUR_K, LENSES["radtan"])
    u, v = np.meshgrid(*map(np.arange, COLOUR_SIZE))
    image = 250 * np.exp(-((u - x) ** 2 + (v - y) ** 2) / 32)
    colour = kalibr_camera("radtan", resolution=list(COLOUR_SIZE), intrinsics=[400, 401, 325, 236])
    colour |= {"rostopic": "/rgb/image", "T_cn_cnm1": T_COLOUR_LEFT.tolist()}
    write_chain(folder, [kalibr_camera(rostopic="/dvs/events"), colour][: 1 + chained])
    topics = {
        "/dvs/events": events(),
        "/dvs/depth": pictures(first_hits(np.zeros(3), rays).astype(np.float32)),
        "/rgb/image": pictures(image.astype(np.uint8)),
        "/davis/left/pose": poses(SPEED_M_S),
    }
    return write_rig(folder / "a.bag", topics)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("board"))


def check_row(row, distortion=None):
    """Use the first fifteen columns alone, as a trainer does."""
    fx, fy, cx, cy = row["intrinsics"]
    lens = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), distortion
    T_left_cam = np.reshape(row["pose"], (4, 4))
    T_left_cam[0, 3] -= SPEED_M_S * seconds(row["stamp_ns"])
    assert (row["image_w"], row["image_h"]) == COLOUR_SIZE
    depth_m = np.reshape(row["depth"], COLOUR_SIZE[::-1])
    v, u = np.nonzero(np.isfinite(depth_m))
    xy = cv2.undistortPoints(np.column_stack([u, v]).astype(float)[:, None], *lens)[:, 0]
    rays = np.column_stack([xy, np.ones(len(xy))]) @ T_left_cam[:3, :3].T
    errors = abs(depth_m[v, u] / first_hits(T_left_cam[:3, 3], rays) - 1)
    # Only a pixel on the board's outline may hold the other surface.
    at_board = T_left_cam[:3, 3] + rays * ((BOARD_M - T_left_cam[2, 3]) / rays[:, 2:])
    on_outline = abs(abs(at_board[:, :2]).max(axis=1) - HALF_BOARD_M) < 3 * BOARD_M / fx
    assert len(errors) > 40_000
    assert errors[~on_outline].max() < 0.005

    image = cv2.imdecode(np.frombuffer(row["jpeg"], np.uint8), cv2.IMREAD_GRAYSCALE)
    spot = cv2.moments(np.where(image > 20, image, 0).astype(np.float32))
    in_camera = moved(np.linalg.inv(T_left_cam), SPOT_M)
    expected = cv2.projectPoints(in_camera, np.zeros(3), np.zeros(3), *lens)[0].ravel()
    np.testing.assert_allclose(np.array([spot["m10"], spot["m01"]]) / spot["m00"], expected, 0, 0.3)


def a_row(dataset):
    return pq.read_table(dataset / "frames").slice(2, 1).to_pylist()[0]


@pytest.mark.parametrize("rectify", [True, False])
def test_rows_are_rgbd_of_the_colour_camera_without_hidden_points(bag, tmp_path, rectify):
    mvsec_bridge.convert(bag, tmp_path, view="frames", topics=TOPICS, rectify=rectify, end=0.2)
    row = a_row(tmp_path)
    check_row(row, None if rectify else np.array(row["distortion"]))
    frame = mvsec_bridge.open_dataset(tmp_path)[2]
    np.testing.assert_allclose(frame.episode.pose_at(frame.stamp_ns), frame.pose, atol=1e-9)


def test_the_summary_says_that_events_are_not_stored(bag, tmp_path):
    topics = ",".join(map("=".join, TOPICS.items()))
    result = cli("convert", bag, "-o", tmp_path, "--view", "frames", "--topics", topics)
    assert "--view frames stores no events" in result.stdout
    assert "/dvs/events: 20 messages" in result.stdout
    assert not (tmp_path / "events_left").exists()


def test_a_body_and_offsets_count_once_and_survive_another_conversion(bag, tmp_path):
    settings = {"topics": TOPICS, "end": 0.2, "time_offsets": {"image_vi_left": 0.004}}
    settings["T_cam_body"] = rigid((0.1, 0.2, 0.3), (0.1, 0, 0.2)).ravel().tolist()
    mvsec_bridge.convert(bag, tmp_path / "events", **settings)
    mvsec_bridge.convert(bag, tmp_path / "frames", view="frames", keep_raw=True, **settings)
    mvsec_bridge.convert(tmp_path / "frames", tmp_path / "again", view="frames")
    usual, *others = (
        mvsec_bridge.open_dataset(tmp_path / n)[2] for n in ("events", "frames", "again")
    )
    for frame in others:
        np.testing.assert_allclose(frame.pose, usual.camera("vi_left").pose, atol=1e-9)
        assert frame.image_stamp_ns == usual.image_vi_left_stamp_ns == usual.stamp_ns + 4_000_000
        np.testing.assert_array_equal(frame.depth, others[0].depth)


@pytest.mark.parametrize("depth", ["ground-truth", "lidar"])
def test_a_whole_rig_keeps_its_world_and_its_gravity(tmp_path, depth):
    inputs = simulated(seconds=1, streams="all").inputs
    mvsec_bridge.convert(inputs, tmp_path / "events", depth=depth, end=0.6)
    mvsec_bridge.convert(inputs, tmp_path / "frames", depth=depth, end=0.6, view="frames")
    usual, frame = (mvsec_bridge.open_dataset(tmp_path / name)[5] for name in ("events", "frames"))
    camera = usual.camera("vi_left")
    np.testing.assert_array_equal(frame.image, usual.image_vi_left)
    np.testing.assert_array_equal(frame.image_right, usual.image_vi_right)
    # Each is interpolated along its own camera's path.
    np.testing.assert_allclose(frame.pose, camera.pose, atol=1e-6)
    np.testing.assert_allclose(frame.camera("right").pose, usual.camera("vi_right").pose, atol=1e-6)
    np.testing.assert_allclose(frame.gravity, usual.gravity, atol=1e-4, equal_nan=False)
    points = frame.episode.views["left"].unproject(frame.depth)[np.isfinite(frame.depth)]
    points = moved(np.linalg.inv(camera.T_camera_left), points)
    u, v = np.rint(usual.episode.views["left"].project(points)).astype(int).T
    seen = (u >= 0) & (u < 346) & (v >= 0) & (v < 260)
    assert np.nanmedian(abs(usual.depth[v[seen], u[seen]] / points[seen, 2] - 1)) < 0.005


def test_tum_export_takes_the_second_pair_where_it_alone_has_pictures(bag, tmp_path):
    mvsec_bridge.convert(bag, tmp_path / "events", topics=TOPICS, end=0.2)
    cli("export", tmp_path / "events", "--to", "tum", "-o", tmp_path / "tum")
    mvsec_bridge.convert(tmp_path / "tum", tmp_path / "back")
    check_row(a_row(tmp_path / "back"))


def test_a_rig_without_a_placed_second_pair_is_refused(tmp_path):
    bag = write_scene(tmp_path, chained=False)
    with pytest.raises(CalibrationError, match="place of /rgb/image"):
        mvsec_bridge.convert(bag, tmp_path / "out", view="frames", topics=TOPICS)
    with pytest.raises(SettingsError, match="needs the pictures of a second pair"):
        mvsec_bridge.convert(bag, tmp_path / "out", view="frames", topics={"image_vi_left": "none"})
