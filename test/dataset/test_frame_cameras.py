"""A colour pair of another size, 5 cm above the event cameras, with OpenCV's lenses as truth."""

import cv2
import numpy as np
import pytest
from support.cameras import LENSES, SIZE, K, kalibr_camera, moved, opencv_pixels, rigid
from support.simulated import simulated
from support.small_rigs import STAMPS_NS, events, pictures, poses, write_chain, write_rig

import mvsec_bridge
from mvsec_bridge.model.errors import CalibrationError

COLOUR_SIZE = 640, 480
COLOUR_K = np.array([[400.0, 0, 325], [0, 401, 236], [0, 0, 1]])
WALL_M = 1.2
PIXELS = [(80, 70), (173, 130), (260, 190), (110, 200)]
T_CAM_LEFT = {
    "/left/rgb/image": rigid((0.02, 0.01, -0.01), (0, 0.05, 0)),
    "/right/rgb/image": rigid((-0.01, 0.02, 0.01), (-0.1, 0.05, 0)),
    "/left/dvs/events": np.eye(4),
    "/right/dvs/events": rigid((0.01, -0.02, 0.01), (-0.1, 0, 0)),
}


def on_wall(pixels, T_cam_left):
    """Return the points of the wall that an event camera sees on these pixels, in its frame."""
    pixels = np.array(pixels, float).reshape(-1, 1, 2)
    xy = cv2.fisheye.undistortPoints(pixels, K, np.array(LENSES["equidistant"]))[:, 0]
    rays, T_left_cam = np.column_stack([xy, np.ones(len(xy))]), np.linalg.inv(T_cam_left)
    return rays * ((WALL_M - T_left_cam[2, 3]) / (rays @ T_left_cam[2, :3]))[:, None]


def write_scene(folder):
    """Each side has spots of its own, which lie on whole pixels of its event camera."""
    topics, cameras, previous = {"/mocap": poses(1)}, [], np.eye(4)
    u, v = np.meshgrid(*map(np.arange, COLOUR_SIZE))
    grid = np.dstack(np.meshgrid(*map(np.arange, SIZE)))
    for side in ("left", "right"):
        T_events_left = T_CAM_LEFT[f"/{side}/dvs/events"]
        T_colour_events = T_CAM_LEFT[f"/{side}/rgb/image"] @ np.linalg.inv(T_events_left)
        points = moved(T_colour_events, on_wall(PIXELS, T_events_left))
        spots = opencv_pixels(points, "radtan", COLOUR_K, LENSES["radtan"])
        image = sum(250 * np.exp(-((u - x) ** 2 + (v - y) ** 2) / 32) for x, y in spots)
        depth_m = on_wall(grid, T_events_left)[:, 2].reshape(SIZE[::-1]).astype(np.float32)
        topics[f"/{side}/rgb/image"] = pictures(image.astype(np.uint8))
        topics[f"/{side}/dvs/events"] = events(pixels=PIXELS)
        topics[f"/{side}/depth"] = pictures(depth_m)
    colour = kalibr_camera("radtan", resolution=list(COLOUR_SIZE), intrinsics=[400, 401, 325, 236])
    for topic, T in T_CAM_LEFT.items():
        place = {"rostopic": topic, "T_cn_cnm1": (T @ np.linalg.inv(previous)).tolist()}
        cameras.append((colour if "rgb" in topic else kalibr_camera()) | place)
        previous = T
    write_chain(folder, cameras)
    return write_rig(folder / "a.bag", topics)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("two_pairs"))


def converted(bag, folder, **settings):
    mvsec_bridge.convert(bag, folder, T_cam_body=np.eye(4).ravel().tolist(), **settings)
    return mvsec_bridge.open_dataset(folder).episodes[0]


def misses_px(frame, side):
    """Return how far each spot of the aligned picture lies from its event."""
    picture = frame.aligned_image(side)[..., 0].astype(float)
    assert picture.shape == SIZE[::-1]
    window, (v, u) = frame.events(side), np.indices(picture.shape)
    assert len(window.x) == len(PIXELS)
    misses = []
    for x, y in zip(window.x, window.y, strict=True):
        weights = (picture - 20).clip(0) * (np.hypot(u - x, v - y) < 25)
        misses.append(np.hypot(*(np.average(d, weights=weights) for d in (u - x, v - y))))
    return np.array(misses)


@pytest.mark.parametrize("rectify", [True, False])
def test_through_depth_a_spot_lies_on_its_events(bag, tmp_path, rectify):
    depth = "depth_left=/left/depth,depth_right=/right/depth"
    frame = converted(bag, tmp_path, topics=depth, rectify=rectify)[5]
    assert frame.image is None
    assert frame.image_vi_right.shape == (480, 640, 3)
    for side in ("left", "right"):
        assert misses_px(frame, side).max() < 0.3


def test_without_depth_rows_follow_the_colour_images_and_only_parallax_is_left(bag, tmp_path):
    episode = converted(bag, tmp_path, require="image,image_right")
    assert episode.manifest.plan.anchor_stream == "image_vi_left"
    assert [frame.stamp_ns for frame in episode] == STAMPS_NS
    parallax_px = episode[5].intrinsics[1] * 0.05 / WALL_M
    np.testing.assert_allclose(misses_px(episode[5], "left"), parallax_px, rtol=0.1)


def test_a_camera_without_a_calibration_is_unknown(bag, tmp_path):
    (tmp_path / "a.bag").write_bytes(bag.read_bytes())
    frame = converted(tmp_path / "a.bag", tmp_path / "out", rectify=False)[5]
    camera = frame.camera("vi_left")
    assert camera.shape == (480, 640)
    assert np.isnan([*camera.intrinsics, *camera.pose.flat]).all()
    with pytest.raises(CalibrationError, match="no transform between"):
        frame.aligned_image("left")


def test_each_camera_is_where_the_simulator_has_it(tmp_path):
    sim = simulated(seconds=1)
    mvsec_bridge.convert(sim.inputs, tmp_path, end=0.5)
    frame = mvsec_bridge.open_dataset(tmp_path).episodes[0][4]
    for role, true in sim.truth.cameras.items():
        camera = frame.camera(role)
        assert camera.shape == (true.rectified.height, true.rectified.width)
        np.testing.assert_allclose(camera.intrinsics, true.rectified.intrinsics)
        np.testing.assert_allclose(
            camera.pose, sim.truth.pose(frame.stamp_ns, role, True), atol=1e-3
        )
        np.testing.assert_allclose(camera.pose @ camera.T_camera_left, frame.pose, atol=1e-12)
    np.testing.assert_array_equal(frame.aligned_image("right"), frame.image_right)
