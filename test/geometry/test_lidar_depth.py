"""Depth and poses from lidar, through ``convert``, against ray-cast truth."""

import logging
from dataclasses import replace
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import yaml
from support.rows import assert_equal_tables, column, manifests, table
from support.running import cli
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.geometry.lidar import odometry
from mvsec_bridge.model.description import Description, TopicInfo
from mvsec_bridge.model.errors import MissingExtraError
from mvsec_bridge.model.samples import Arrival, Batch
from mvsec_bridge.pipeline.flow import Pipeline
from mvsec_bridge.pipeline.planning import make_plan
from mvsec_bridge.simulator.scoring import score_depth
from mvsec_bridge.sync.poses import from_matrices
from mvsec_bridge.text.config import load_settings
from mvsec_bridge.wire import encode

needs_odometry = pytest.mark.skipif(not odometry.available(), reason="no odometry extra")


def rig(scene="room", seed=31, seconds=2.5, streams="lidar,pose", **options):
    return simulated(scene=scene, seed=seed, seconds=seconds, streams=streams, **options)


@pytest.fixture
def convert(tmp_path):
    def run(simulation, change_clouds=None, **settings):
        """``change_clouds`` takes the simulated sweeps and returns those to record instead."""
        folder, inputs = tmp_path / str(len(list(tmp_path.iterdir()))), simulation.inputs
        folder.mkdir()
        if change_clouds:
            inputs = [folder / "lidar.bag", simulation.gt]
            write_clouds(inputs[0], change_clouds(list(simulation.truth.clouds())))
        settings = {"calibration": simulation.camchain, **settings}
        mvsec_bridge.convert(inputs, folder / "out", merge=True, **settings)
        return folder / "out"

    return run


def write_clouds(path, clouds):
    with BagWriter(path, "ros1") as bag:
        for cloud in clouds:
            message = encode.cloud(cloud, True)
            bag.write("/velodyne_points", "sensor_msgs/msg/PointCloud2", cloud.stamp_ns, message)


def with_truth(dataset, truth, side="left", rectified=True, every=3):
    frames = table(dataset, "frames")
    cells = frames["depth" if side == "left" else "depth_right"]
    return [
        (np.asarray(cell.values).reshape(260, 346), truth.depth(stamp_ns, side, rectified))
        for cell, stamp_ns in list(zip(cells, column(frames, "stamp_ns"), strict=True))[::every]
    ]


def assert_score(pairs, coverage=0.45, median_error=0.002, wrong=0.002):
    score = score_depth(pairs)
    assert score.coverage >= coverage, score
    assert score.median_error <= median_error, score
    assert score.wrong <= wrong, score


def test_the_score_counts_what_it_says():
    score = score_depth([(np.array([1, 2.02, 3.3, 1, np.nan]), np.array([1, 2, 3, np.nan, 5]))])
    assert (score.coverage, score.median_error, score.wrong) == pytest.approx((0.8, 0.055, 0.5))


@pytest.mark.parametrize("seed", [31, 32])
def test_a_room_with_a_pillar_for_both_cameras(convert, seed):
    simulation = rig(seed=seed)
    dataset = convert(simulation)
    frames = table(dataset, "frames")
    assert set(frames["depth_source"].to_pylist()) == {"lidar"}
    assert np.array_equal(column(frames, "depth_stamp_ns"), simulation.truth.stamps("lidar"))
    for side in ("left", "right"):
        assert_score(with_truth(dataset, simulation.truth, side))


def test_raw_fisheye_rows(convert):
    assert_score(with_truth(convert(rig(), rectify=False), rig().truth, rectified=False), 0.4)


def test_rows_anchored_on_images_get_depth_at_their_own_time(convert):
    simulation = rig(seconds=0.6, streams="lidar,pose,image_left")
    assert_score(with_truth(convert(simulation, anchor="image"), simulation.truth), 0.2)


def test_a_thin_pole_is_kept_and_nothing_shows_through_it(convert):
    simulation = rig("pole")
    pairs = with_truth(convert(simulation), simulation.truth)
    assert_score(pairs)
    on_pole = []
    for depth_m, true_m in pairs:
        # The pole is 5 cm wide, which is 3 to 7 pixels.
        pole = true_m < 0.8 * cv2.morphologyEx(true_m, cv2.MORPH_CLOSE, np.ones((1, 11), np.uint8))
        on_pole.append((depth_m[pole], true_m[pole]))
    assert_score(on_pole, coverage=0.15, median_error=0.005, wrong=0.03)


def test_no_depth_is_invented_between_surfaces(convert):
    truth = rig("pole").truth
    frames = mvsec_bridge.open_dataset(convert(rig("pole")))
    frame = frames[len(frames) // 2]
    rays = frame.episode.views["left"].rays
    points_m = (rays * frame.depth[..., None])[np.isfinite(frame.depth)]
    distances_m = truth.distance(points_m @ frame.pose[:3, :3].T + frame.pose[:3, 3])
    # A point moves to the centre of its pixel, which is 3 cm wide at the far wall.
    assert distances_m.max() < 0.03


def test_a_moving_object_leaves_no_trail(convert):
    moving, still = rig("moving"), rig()
    pairs = with_truth(convert(moving), moving.truth)
    assert_score(pairs, coverage=0.4, wrong=0.01)
    stamps_ns = moving.truth.stamps("lidar")[::3]
    on_object = []
    for (depth_m, true_m), stamp_ns in zip(pairs, stamps_ns, strict=True):
        covered = true_m < still.truth.depth(stamp_ns, rectified=True)
        on_object.append((depth_m[covered], true_m[covered]))
    assert_score(on_object, coverage=0.1, median_error=0.005, wrong=0.15)


@pytest.mark.parametrize("point_time", [True, False])
def test_a_street_is_deskewed_by_point_times_or_by_azimuth(convert, point_time):
    # The car moves 0.5 m during a sweep, so sweeps left skewed are off by 0.7% in the median.
    simulation = rig("street", point_time=point_time)
    assert_score(with_truth(convert(simulation), simulation.truth), 0.35, 0.004, 0.007)


def test_point_times_win_over_azimuth(convert):
    def shuffled_and_stamped_at_the_start(clouds):
        for cloud in clouds:
            points = np.random.default_rng(0).permutation(cloud.points)
            points["time"] += 0.05
            yield replace(cloud, points=points, stamp_ns=cloud.stamp_ns - 50_000_000)

    simulation = rig("street")
    dataset = convert(simulation, lambda clouds: shuffled_and_stamped_at_the_start(clouds[1:]))
    assert_score(with_truth(dataset, simulation.truth), 0.35, 0.004, 0.007)


def test_range_noise_of_a_real_lidar_costs_little(convert):
    pairs = with_truth(convert(rig(range_noise=0.02)), rig().truth)
    assert_score(pairs, median_error=0.0025)
    assert abs(score_depth(pairs).bias) < 0.0005


def test_a_live_frame_waits_for_its_window_and_no_longer():
    simulation, sink, delays_ms = rig(), Mock(), set()
    truth = simulation.truth
    topics = {stream: TopicInfo(f"/{stream}", "") for stream in ("lidar", "pose")}
    settings = load_settings(calibration=simulation.camchain, lidar_window=0.5)
    plan = make_plan(Description("test", topics, camera_poses=("pose",)), settings, {}, live=True)
    pipeline = Pipeline(plan, [lambda *_: sink], live=True)
    samples = {cloud.stamp_ns: ("lidar", cloud) for cloud in truth.clouds()}
    samples |= {int(t[0]): ("pose", truth.poses(t)) for t in truth.stamps("pose")[:, None]}
    for now_ns, (stream, sample) in sorted(samples.items()):
        pipeline.feed(Batch([Arrival(stream, sample, now_ns)]))
        delays_ms |= {(now_ns - call.args[0].stamp_ns) / 1e6 for call in sink.frame.call_args_list}
        sink.reset_mock()
    assert 650 <= min(delays_ms) <= max(delays_ms) <= 700


def test_auto_prefers_ground_truth(convert):
    simulation = rig(seconds=0.2, streams="lidar,pose,depth_rect_left")
    for depth, source in {"auto": "ground_truth", "lidar": "lidar", "none": None}.items():
        frames = table(convert(simulation, depth=depth), "frames")
        assert set(frames["depth_source"].to_pylist()) == {source}


def test_poses_of_a_body_give_the_same_depth(convert, tmp_path):
    simulation, T_cam_body = rig(), rig().truth.T_left_lidar
    stamps_ns = simulation.truth.stamps("pose")
    with BagWriter(tmp_path / "body.bag", "ros1") as bag:
        poses = from_matrices(simulation.truth.pose(stamps_ns, "lidar"))
        poses[:, :2] += 5e5, 4e6
        for stamp_ns, values in zip(stamps_ns.tolist(), poses, strict=True):
            message = encode.pose(stamp_ns, values, "utm", True)
            bag.write("/body", "geometry_msgs/msg/PoseStamped", stamp_ns, message)
    settings = {"topics": "pose=/body", "T_cam_body": T_cam_body.ravel().tolist()}
    dataset = convert(replace(simulation, gt=tmp_path / "body.bag"), **settings)
    assert_score(with_truth(dataset, simulation.truth))


def test_without_poses_single_sweeps_are_projected_and_it_says_so(tmp_path):
    simulation = rig()
    result = cli("convert", simulation.data, "-o", tmp_path / "out", "--pose-source", "none")
    assert result.returncode == 0
    assert "Without poses, each depth map holds a single sweep" in result.stdout + result.stderr
    pairs = with_truth(tmp_path / "out", simulation.truth)
    assert_score(pairs, coverage=0.03, median_error=0.01, wrong=0.03)
    assert score_depth(pairs).coverage < 0.05
    assert np.isnan(column(table(tmp_path / "out", "frames"), "pose")).all()


def test_a_single_sweep_keeps_its_own_stamp(convert):
    simulation = rig(seconds=0.6, streams="lidar,pose,image_left")
    frames = table(convert(simulation, anchor="image", pose_source="none"), "frames")
    sweeps_ns = simulation.truth.stamps("lidar")
    nearest = abs(column(frames, "stamp_ns")[:, None] - sweeps_ns).argmin(axis=1)
    assert np.array_equal(column(frames, "depth_stamp_ns"), sweeps_ns[nearest])


def test_a_calibration_without_the_lidar_says_so_and_the_rest_is_written(convert, tmp_path, caplog):
    simulation = rig(seconds=0.6, streams="lidar,pose,image_left")
    chain = yaml.safe_load(simulation.camchain.read_text())
    del chain["T_cam0_lidar"]
    (tmp_path / "rig.yaml").write_text(yaml.safe_dump(chain))
    with caplog.at_level(logging.INFO):
        dataset = convert(simulation, calibration=tmp_path / "rig.yaml", depth="lidar")
    assert caplog.text.count("T_cam0_lidar") == 1
    assert_equal_tables(
        table(dataset, "frames"),
        table(convert(simulation, depth="none"), "frames"),
        but=["trajectory"],
    )


@pytest.mark.parametrize("pose_source", ["pose", pytest.param("lidar", marks=needs_odometry)])
def test_clouds_without_xyz_are_named_once_and_the_rest_is_written(convert, caplog, pose_source):
    def flat(clouds):
        return [replace(cloud, points=cloud.points[["x", "intensity"]]) for cloud in clouds]

    dataset = convert(rig(), flat, pose_source=pose_source)
    assert caplog.text.count("has no y, z: its fields are x, intensity") == 1
    frames = table(dataset, "frames")
    assert frames["depth_source"].to_pylist() == [None] * 50
    assert table(dataset, "poses").num_rows == len(rig().truth.stamps("pose"))
    assert manifests(dataset)[0]["streams"]["lidar"]["unmatched"] == 50


@pytest.mark.parametrize("pose_source", ["pose", pytest.param("lidar", marks=needs_odometry)])
def test_empty_and_blind_sweeps_harm_no_other(convert, pose_source):
    def spoil(clouds):
        blind = clouds[20].points.copy()
        blind["x"] = np.nan
        for number, points in {1: blind[:0], 20: blind, 30: clouds[30].points[:3]}.items():
            clouds[number] = replace(clouds[number], points=points)
        return clouds

    dataset = convert(rig(), spoil, pose_source=pose_source)
    assert_score(with_truth(dataset, rig().truth), wrong=0.002 if pose_source == "pose" else 0.02)


def pose_errors(dataset, truth):
    """Return metres and degrees, in a world that is the raw left camera's first pose."""
    frames = table(dataset, "frames")
    stamps_ns, poses = column(frames, "stamp_ns"), column(frames, "pose").reshape(-1, 4, 4)
    errors = np.linalg.inv(truth.pose(stamps_ns, rectified=True)) @ truth.pose(stamps_ns[0]) @ poses
    cosines = (np.trace(errors, axis1=1, axis2=2) - 2) / 2
    return np.linalg.norm(errors[:, :3, 3], axis=1), np.degrees(np.arccos(cosines.clip(max=1)))


# With seeds 2 and 10, the floor is out of the lidar's view at the start.
@needs_odometry
@pytest.mark.parametrize(("scene", "seed"), [("room", 2), ("room", 10), ("street", 31)])
def test_odometry_is_the_default_without_a_pose_topic(convert, scene, seed):
    simulation = rig(scene, seed)
    dataset = convert(replace(simulation, gt=None))
    assert_score(with_truth(dataset, simulation.truth), 0.35, 0.01, 0.02)
    assert table(dataset, "poses")["source"].to_pylist() == ["lidar_odometry"] * 50
    metres, degrees = pose_errors(dataset, simulation.truth)
    assert metres.max() < 0.2
    assert degrees.max() < 0.5


@needs_odometry
def test_odometry_with_range_noise(convert):
    dataset = convert(rig(range_noise=0.02), pose_source="lidar")
    assert_score(with_truth(dataset, rig().truth), 0.45, 0.01, 0.02)


@needs_odometry
def test_odometry_starts_afresh_after_a_gap_and_no_sweep_crosses_it(convert, caplog):
    dataset = convert(rig(), lambda clouds: clouds[:15] + clouds[30:], pose_source="lidar")
    assert "no usable sweep for 0.80 s" in caplog.text
    assert_score(with_truth(dataset, rig().truth), 0.25, 0.01, 0.02)


def test_without_the_extra_it_says_what_to_install(convert, monkeypatch, caplog):
    monkeypatch.setattr(odometry, "available", lambda: False)
    simulation = replace(rig(), gt=None)
    with pytest.raises(MissingExtraError, match="odometry"):
        convert(simulation, pose_source="lidar")
    with caplog.at_level(logging.INFO):
        convert(simulation, end="0.2")
    assert "[odometry]" in caplog.text
    assert "single sweep" in caplog.text


def test_compensation_moves_depth_to_the_row_s_time(convert):
    simulation = rig(seconds=0.4, streams="pose,image_left,depth_rect_left,depth_rect_right")
    plain = convert(simulation, anchor="image")
    moved = convert(simulation, anchor="image", compensate_motion=True)
    frames = table(plain, "frames")
    assert set(column(frames, "depth_stamp_ns")) <= set(simulation.truth.stamps("lidar"))
    assert np.array_equal(
        column(table(moved, "frames"), "depth_stamp_ns"), column(frames, "stamp_ns")
    )
    for side in ("left", "right"):
        before, after = (
            score_depth(with_truth(d, simulation.truth, side, every=1)) for d in (plain, moved)
        )
        assert after.median_error < min(0.002, before.median_error / 2)
        assert after.coverage > 0.95 * before.coverage
        assert after.wrong < before.wrong
