"""Gravity from the simulated flight's IMU and poses."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from support.cameras import SIZE, K, rigid

from mvsec_bridge.geometry.gravity import GravityEstimator, choose_imu
from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.model.calibration import make_camera
from mvsec_bridge.model.rig import Rig
from mvsec_bridge.simulator.options import Options
from mvsec_bridge.simulator.rig import T_LEFT_SENSOR
from mvsec_bridge.simulator.truth import Truth


def flight(seed=0, seconds=3, stream="imu_left"):
    truth = Truth(Options(seconds=seconds, seed=seed))
    return truth, truth.imu(stream), truth.poses(truth.stamps("pose"))


def estimate(imu, poses, stream="imu_left"):
    estimator = GravityEstimator(T_LEFT_SENSOR[stream])
    estimator.add_imu(imu)
    estimator.add_poses(poses)
    return estimator.estimate()


def degrees_off(truth, down):
    return np.degrees(np.linalg.norm(down - truth.gravity))


@pytest.mark.parametrize("stream", ["imu_left", "imu_visensor"])
@pytest.mark.parametrize("seed", range(3))
def test_three_seconds_of_flight(seed, stream):
    truth, imu, poses = flight(seed, stream=stream)
    assert degrees_off(truth, estimate(imu, poses, stream)) < 0.02


@pytest.mark.parametrize("seed", range(10))
def test_noise_gaps_and_a_loop_closure(seed):
    truth, imu, poses = flight(seed)
    rng = np.random.default_rng(seed)
    imu.values += rng.normal(0, 1, imu.values.shape)
    imu.values[700] = np.nan
    poses.values += rng.normal(0, 0.003, poses.values.shape)
    poses.values[240:, 0] += 0.5
    poses.values[::2, 3:] *= -1
    imu, poses = imu[np.r_[:2700, 2850 : len(imu)]], poses[np.r_[:110, 150 : len(poses)]]
    assert degrees_off(truth, estimate(imu, poses)) < 1


def test_no_guess_without_evidence():
    _, imu, poses = flight()
    assert estimate(imu[:0], poses) is None
    assert estimate(imu, poses[:0]) is None
    assert estimate(imu, poses[:10]) is None
    assert estimate(imu[:1000], poses[150:]) is None
    assert estimate(replace(imu, values=imu.values / 9.81), poses) is None


def test_batching_changes_nothing_and_memory_is_bounded():
    truth, imu, poses = flight(seconds=60)
    estimator, sizes = GravityEstimator(T_LEFT_SENSOR["imu_left"]), []
    for step in range(210):
        estimator.add_imu(imu[step * 300 : (step + 1) * 300])
        if step >= 7:
            estimator.add_poses(poses[(step - 7) * 30 : (step - 6) * 30])
        if step in (90, 190):
            sizes.append(len(pickle.dumps(estimator)))
    assert (estimator.estimate() == estimate(imu, poses)).all()
    until_ns = truth.start_ns + 55_500_000_000
    assert (estimator.estimate(until_ns) == estimate(imu[:55500], poses[:5550])).all()
    assert sizes[1] < 1.1 * sizes[0]


def test_only_a_calibrated_imu_is_chosen():
    T_cam_left, T_cam_imu = rigid((0, 0.1, 0), (0.1, 0, 0)), rigid((0, 0, 3), (0, 0.02, 0))
    vi_left = make_camera(*SIZE, "none", K, T_cam_left=T_cam_left, T_cam_imu=T_cam_imu)
    rig = make_calibration({"left": make_camera(*SIZE, "none", K), "vi_left": vi_left})
    assert choose_imu(Rig({"imu_left": ""}, rig)) is None
    assert choose_imu(Rig({"imu_left": ""})) is None
    stream, T_left_imu = choose_imu(Rig({"imu_left": "", "imu_visensor": ""}, rig))
    assert stream == "imu_visensor"
    np.testing.assert_allclose(T_cam_left @ T_left_imu, T_cam_imu, atol=1e-12)
