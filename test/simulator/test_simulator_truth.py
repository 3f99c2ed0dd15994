"""The simulator's truth against OpenCV, SciPy and geometry worked out another way."""

import cv2
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from mvsec_bridge.model.streams import CAMERAS
from mvsec_bridge.simulator import Options, Truth
from mvsec_bridge.simulator.motion import PERIOD_NS
from mvsec_bridge.simulator.rendering import Renderer
from mvsec_bridge.simulator.rig import camchain_text
from mvsec_bridge.simulator.scenes import SCENES

MS = 1_000_000
CHAIN = yaml.safe_load(camchain_text())


def truth_of(**options):
    return Truth(Options(**options))


def opencv_pixels(entry, points):
    fx, fy, cx, cy = entry["intrinsics"]
    K = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    project = cv2.fisheye if entry["distortion_model"] == "equidistant" else cv2
    zero, D = np.zeros(3), np.array(entry["distortion_coeffs"])
    return project.projectPoints(points[None].copy(), zero, zero, K, D)[0].reshape(-1, 2)


def moved(T, points):
    return (T[..., :3, :3] @ points[..., None])[..., 0] + T[..., :3, 3]


def xyz(cloud):
    return np.column_stack([cloud.points[axis] for axis in "xyz"]).astype(float)


@pytest.mark.parametrize("number", range(4))
def test_the_camchain_and_opencv_take_each_pixels_point_back_to_it(number):
    truth, camera, entry = truth_of(), CAMERAS[number], CHAIN[f"cam{number}"]
    t_ns = truth.start_ns + 700 * MS
    T_cam_world = np.linalg.inv(truth.pose(t_ns))
    for link in range(1, number + 1):
        T_cam_world = np.array(CHAIN[f"cam{link}"]["T_cn_cnm1"]) @ T_cam_world
    width, height = entry["resolution"]
    grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height)))[::3, ::3].reshape(-1, 2)

    raw = moved(T_cam_world, truth.points(t_ns, camera)[::3, ::3].reshape(-1, 3))
    assert np.abs(opencv_pixels(entry, raw) - grid).max() < 2e-3
    world = truth.points(t_ns, camera, rectified=True)[::3, ::3].reshape(-1, 3)
    rectified = moved(T_cam_world, world) @ np.array(entry["rectification_matrix"]).T
    pixels = rectified @ np.array(entry["projection_matrix"])[:, :3].T
    assert np.abs(pixels[:, :2] / pixels[:, 2:] - grid).max() < 2e-3


@pytest.mark.parametrize(
    ("left", "right", "entry"), [(*CAMERAS[:2], "cam1"), (*CAMERAS[2:], "cam3")]
)
def test_rectified_pairs_share_rows_and_have_the_disparity_of_p(left, right, entry):
    truth = truth_of()
    t_ns = truth.start_ns + 300 * MS
    points = truth.points(t_ns, left, rectified=True)
    shift = truth.project(points, t_ns, right, True) - truth.project(points, t_ns, left, True)
    expected = CHAIN[entry]["projection_matrix"][0][3] / truth.depth(t_ns, left, rectified=True)
    assert np.abs(shift[..., 1]).max() < 1e-6
    assert np.abs(shift[..., 0] - expected).max() < 1e-4


def test_the_rig_would_expose_a_forgotten_rotation():
    truth = truth_of()
    assert 2 < np.degrees(Rotation.from_matrix(truth.cameras["left"].R).magnitude()) < 4
    assert abs(truth.gravity[2]) < 0.5
    turns = Rotation.from_matrix(truth.pose(truth.stamps("pose"))[:, :3, :3]).as_rotvec()
    assert (np.degrees(np.ptp(turns, axis=0)) > 8).all()


@pytest.mark.parametrize("scene", SCENES)
def test_depth_and_deskewed_lidar_lie_on_the_scene(scene):
    truth = truth_of(scene=scene, seconds=10)
    for t_ns in truth.stamps("lidar")[[3, 37, 190]]:
        for camera, rectified in (("left", True), ("right", False)):
            points = truth.points(t_ns, camera, rectified)[::2, ::2]
            assert np.isfinite(points).mean() > 0.9
            assert np.nanmax(truth.distance(points, t_ns)) < 1e-4

        cloud = truth.cloud(t_ns)
        assert 14_000 < len(cloud.points) < 15_100
        fired_ns = t_ns + np.rint(cloud.points["time"].astype(float) * 1e9).astype(np.int64)
        world = moved(truth.pose(fired_ns) @ np.array(CHAIN["T_cam0_lidar"]), xyz(cloud))
        for when_ns in np.unique(fired_ns)[::40]:
            assert truth.distance(world[fired_ns == when_ns], when_ns).max() < 1e-4
        skewed = moved(truth.pose(t_ns, "lidar"), xyz(cloud))
        assert truth.distance(skewed, t_ns).max() > 0.01


@pytest.mark.parametrize("scene", SCENES)
def test_depth_is_the_first_surface_along_each_ray(scene):
    truth = truth_of(scene=scene)
    t_ns = truth.start_ns + 1300 * MS
    points = truth.points(t_ns)[::13, ::3].reshape(-1, 3)
    origin = truth.pose(t_ns)[:3, 3]
    ranges = np.linalg.norm(points - origin, axis=1)
    rays, ranges = ((points - origin) / ranges[:, None])[ranges < 30], ranges[ranges < 30]
    # Stepping by the distance to the nearest surface can never pass through one.
    marched = np.zeros(len(rays))
    for _ in range(60):
        free = truth.distance(origin + rays * marched[:, None], t_ns)
        arrived = free < 1e-5
        marched += np.where(arrived, 0, free)
    assert arrived.mean() > 0.8
    assert np.abs(marched - ranges)[arrived].max() < 1e-3


@pytest.mark.parametrize("scene", ["pole", "street"])
def test_bounding_solids_in_the_image_loses_no_pixel(scene, monkeypatch):
    truth = truth_of(scene=scene, seed=3)
    shots = [(truth.start_ns + 530 * MS * k, CAMERAS[k % 3], k % 2 == 1) for k in range(8)]
    bounded = [truth.depth(*shot) for shot in shots]

    def everywhere(self, origin, direction, time_s):
        return [(solid, np.s_[:, :]) for solid in SCENES[scene].solids_near(origin[0])]

    monkeypatch.setattr(Renderer, "_windows", everywhere)
    for shot, depth in zip(shots, bounded, strict=True):
        np.testing.assert_array_equal(truth.depth(*shot), depth)


def test_a_sweep_without_times_has_the_same_points_in_16_bytes():
    timed, plain = (next(truth_of(point_time=on).clouds()) for on in (True, False))
    assert (timed.points.itemsize, plain.points.itemsize) == (22, 16)
    np.testing.assert_array_equal(xyz(timed), xyz(plain))
    azimuth = np.arctan2(plain.points["y"], plain.points["x"])
    assert np.abs(timed.points["time"] + 0.05 * (azimuth + np.pi) / (2 * np.pi)).max() < 1e-4


@pytest.mark.parametrize("scene", ["room", "street"])
@pytest.mark.parametrize("number", range(3))
def test_integrating_an_imu_follows_the_poses(scene, number):
    truth = truth_of(scene=scene)
    step_s, t_ns = 1e-3, truth.start_ns + np.arange(1501) * MS
    T = truth.pose(t_ns) if number == 0 else truth.pose(t_ns, CAMERAS[number])
    T = T @ np.array(CHAIN[f"cam{number}"]["T_cam_imu"])
    readings = truth.imu(("imu_left", "imu_right", "imu_visensor")[number], t_ns).values
    turns = Rotation.from_rotvec((readings[1:, 3:] + readings[:-1, 3:]) / 2 * step_s).as_matrix()
    R, position = T[0, :3, :3], T[1, :3, 3].copy()
    velocity = (T[1, :3, 3] - T[0, :3, 3]) / step_s
    for turn, force in zip(turns[:-1], readings[1:-1, :3], strict=True):
        R = R @ turn
        velocity += (R @ force + 9.81 * truth.gravity) * step_s
        position += velocity * step_s
    assert np.abs(R - T[-2, :3, :3]).max() < 1e-5
    assert np.abs(position - T[-1, :3, 3]).max() < 1e-4


@pytest.mark.parametrize(
    ("scene", "camera"), [("room", "left"), ("room", "vi_right"), ("street", "right")]
)
def test_tracked_corners_move_with_the_true_flow(scene, camera):
    truth = truth_of(scene=scene)
    before_ns, after_ns = truth.start_ns + 1000 * MS, truth.start_ns + 1032 * MS
    before, after = truth.image(before_ns, camera), truth.image(after_ns, camera)
    corners = cv2.goodFeaturesToTrack(before, 300, 0.02, 7)
    tracked = cv2.calcOpticalFlowPyrLK(before, after, corners, None)[0]
    x, y = corners.reshape(-1, 2).astype(int).T
    flow = truth.flow(before_ns, after_ns, camera)[y, x]
    assert len(corners) > 150
    assert np.nanmedian(np.linalg.norm(flow, axis=1)) > 1
    assert np.nanmedian(np.linalg.norm((tracked - corners)[:, 0] - flow, axis=1)) < 0.25


@pytest.mark.parametrize("side", ["left", "right"])
def test_events_add_up_to_the_change_of_log_brightness(side):
    truth = truth_of(event_rate=2_000_000)
    start_ns, end_ns = truth.start_ns + 500 * MS, truth.start_ns + 530 * MS
    events = truth.events(side, start_ns, end_ns)
    total = np.zeros((260, 346))
    np.add.at(total, (events.y, events.x), np.where(events.p, 1, -1))
    change = np.log(truth.image(end_ns, side) / truth.image(start_ns, side))
    assert np.corrcoef(total.ravel(), change.ravel())[0, 1] > 0.9
    # Within a rendered step, time says nothing of position.
    assert abs(np.corrcoef(events.t_ns[:20_000] - start_ns, events.y[:20_000])[0, 1]) < 0.05


@pytest.mark.parametrize("rate", [30, 12_345, 1_000_000])
def test_events_come_at_the_rate_in_order_on_whole_microseconds(rate):
    truth = truth_of(seconds=0.2, event_rate=rate)
    events = truth.events("left")
    assert len(events) == round(rate * 0.2)
    assert (np.diff(events.t_ns) >= 0).all()
    assert not (events.t_ns % 1000).any()
    cut_ns = int(events.t_ns[len(events) // 2])
    early, late = truth.events("left", None, cut_ns), truth.events("left", cut_ns)
    assert late.t_ns[0] == cut_ns
    np.testing.assert_array_equal(np.concatenate([early.x, late.x]), events.x)


@pytest.mark.parametrize("scene", ["moving", "street"])
def test_the_picture_does_not_jump_where_the_period_ends(scene):
    truth = truth_of(scene=scene, seconds=5)
    seam_ns = truth.start_ns + PERIOD_NS
    before, after = (truth.image(seam_ns + shift_ns).astype(int) for shift_ns in (-1000, 0))
    assert (np.abs(before - after) > 1).mean() < 1e-3


def test_the_seed_changes_path_and_texture():
    first, again, other = (truth_of(seed=seed) for seed in (1, 1, 2))
    t_ns = first.start_ns + 900 * MS
    np.testing.assert_array_equal(first.image(t_ns), again.image(t_ns))
    assert np.abs(first.pose(t_ns) - other.pose(t_ns)).max() > 0.05
    assert (first.image(t_ns) != other.image(t_ns)).mean() > 0.9
