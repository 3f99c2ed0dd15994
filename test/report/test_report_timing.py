"""Time offsets that were put into a recording come out of its report."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.episode_files import events_at, in_ns, write
from support.report_cases import assessed, clocks, complaints, converted
from support.simulated import simulated

from mvsec_bridge.dataset.timing.clocks import common_clock
from mvsec_bridge.dataset.timing.comparison import MEASURED, SHORT, Comparison
from mvsec_bridge.dataset.timing.two_views import turn_between
from mvsec_bridge.model.samples import Arrival, Events, Image, Imu, Poses

STREAMS = "events_left,image_left,imu_left,imu_right,imu_visensor,poses,depth_rect_left"


@pytest.mark.parametrize(
    "offsets_ms",
    [
        {"image_left": 5, "imu_left": 20, "pose": 225},
        {"image_left": 225, "imu_left": -5, "pose": 20, "events_left": -20},
        {"image_left": -20, "imu_left": 225, "pose": 5, "depth_rect_left": -225},
    ],
)
def test_offsets_are_measured_and_the_setting_corrects_them(offsets_ms):
    offsets = {stream: ms / 1000 for stream, ms in offsets_ms.items()}
    simulation = simulated(seconds=2, event_rate=50_000, streams=STREAMS, time_offsets=offsets)
    before = assessed(converted(simulation))
    assert len(clocks(before)) == 8
    for stream, clock in clocks(before).items():
        assert clock["offset_ms"] == pytest.approx(offsets_ms.get(stream, 0), abs=2), stream
        assert clock["is_off"] == (stream in offsets_ms)
    setting = before["figures"]["motion"]["time_offsets"]
    assert before["verdict"] == "bad"
    assert f"--time-offsets {setting}" in complaints(before, "timing")

    after = assessed(converted(simulation, time_offsets=setting))
    assert after["verdict"] == "good"
    assert all(abs(clock["offset_ms"]) < 1 for clock in clocks(after).values())


def wobble(t_ms):
    """Attitudes that turn to and fro about every axis, by some 30°/s."""
    return Rotation.from_rotvec(0.1 * np.sin(np.outer(t_ms / 1000, [4.1, 5.3, 6.7]) + np.arange(3)))


def steady(t_ms):
    return Rotation.from_rotvec(np.outer(t_ms / 1000, [0.2, 0.3, 0.1]))


def at_rest(t_ms):
    return Rotation.identity(len(t_ms))


def gyro_and_poses(folder, motion, seconds=3, gyro=lambda rates: rates, late_ms=0, **settings):
    """Assess a noisy, biased gyro of unknown mounting beside noisy poses."""
    rng = np.random.default_rng(0)
    arrivals = []
    for start_ms in range(0, seconds * 1000, 100):
        t_ms = start_ms + np.arange(0.0, 100, 5)
        rates = (motion(t_ms - 0.5).inv() * motion(t_ms + 0.5)).as_rotvec() * 1000
        rates = Rotation.from_rotvec([1, 2, 0.5]).apply(rates) + rng.normal(0.02, 0.01, rates.shape)
        noisy = motion(t_ms[::2]) * Rotation.from_rotvec(rng.normal(0, 3e-4, (10, 3)))
        arrivals += [
            Arrival("imu_left", Imu(in_ns(t_ms + late_ms), np.hstack([0 * rates, gyro(rates)]))),
            Arrival(
                "pose", Poses(in_ns(t_ms[::2]), np.hstack([np.zeros((10, 3)), noisy.as_quat()]))
            ),
        ]
    return assessed(write(folder / "dataset", arrivals, **settings))


def lead_ms(episode):
    return clocks(episode)["imu_left"]["offset_ms"] - clocks(episode)["pose"]["offset_ms"]


def test_a_noisy_gyro_needs_no_calibration_and_a_long_recording_is_sampled(tmp_path):
    episode = gyro_and_poses(tmp_path, wobble, seconds=30, late_ms=20)
    assert lead_ms(episode) == pytest.approx(20, abs=1)
    assert episode["figures"]["sampled"]


def test_the_setting_keeps_and_adds_to_the_offsets_already_applied(tmp_path):
    applied = {"imu_left": "0.05", "pose": "0.01"}
    episode = gyro_and_poses(tmp_path, wobble, time_offsets=applied)
    pairs = (pair.split("=") for pair in episode["figures"]["motion"]["time_offsets"].split(","))
    assert {stream: float(seconds) for stream, seconds in pairs} == pytest.approx(
        {"imu_left": 0.05, "pose": 0.05}, abs=0.001
    )


@pytest.mark.parametrize("motion", [at_rest, steady])
def test_too_little_motion_says_so(tmp_path, motion):
    episode = gyro_and_poses(tmp_path, motion, late_ms=20)
    assert {(c["status"], c["offset_ms"]) for c in clocks(episode).values()} == {
        ("too little motion", None)
    }
    (check,) = (check for check in episode["checks"] if check["subject"] == "timing")
    assert check["level"] == "unchecked"
    assert "too little motion" in check["text"]


@pytest.mark.parametrize(
    "fault",
    [np.degrees, np.zeros_like, lambda rates: rates[:, ::-1]],
    ids=["degrees", "dead", "left-handed"],
)
def test_a_faulty_gyro_is_not_taken_for_an_offset(tmp_path, fault):
    episode = gyro_and_poses(tmp_path, wobble, gyro=fault)
    assert episode["verdict"] == "bad"
    assert episode["figures"]["motion"]["time_offsets"] == ""


def test_a_stream_on_another_clock_is_named_with_its_offset(tmp_path):
    assert "pose=1.500" in complaints(gyro_and_poses(tmp_path, wobble, late_ms=1500), "streams")


def test_flickering_light_on_a_still_camera_gives_no_offset(tmp_path):
    """A real DAVIS recording shows this: 100 Hz mains light, in step with 25 Hz images."""
    pixels = np.random.default_rng(0).integers(255, size=(24, 32), dtype=np.uint8)
    y, x = np.uint16(np.nonzero(pixels > 200))
    arrivals = []
    for t in range(0, 2000, 5):
        t_ns, on = in_ns(np.linspace(t, t + 4, len(x))), np.full(len(x), t % 10 == 0)
        arrivals.append(Arrival("events_left", Events(t_ns, x, y, on, 32, 24)))
        if t % 40 == 0:
            arrivals.append(Arrival("image_left", Image(int(in_ns(t)), pixels)))
    assert clocks(assessed(write(tmp_path, arrivals)))["events_left"]["offset_ms"] is None


@pytest.mark.parametrize("is_on", [False, True])
def test_a_hot_pixel_on_a_still_camera_gives_no_offset(tmp_path, is_on):
    pixels = np.random.default_rng(0).integers(100, size=(24, 32), dtype=np.uint8)
    pixels[7, 5] = 255
    arrivals = []
    for t in range(0, 3000, 100):
        t_ns = in_ns(np.arange(t, t + 100, 10))
        x, y, on = (np.full(len(t_ns), value) for value in (np.uint16(5), np.uint16(7), is_on))
        arrivals.append(Arrival("events_left", Events(t_ns, x, y, on, 32, 24)))
        arrivals.append(Arrival("image_left", Image(int(in_ns(t)), pixels)))
    assert clocks(assessed(write(tmp_path, arrivals)))["events_left"]["offset_ms"] is None


def test_a_lone_stream_is_not_said_to_be_in_time(tmp_path):
    episode = assessed(write(tmp_path, [events_at(np.arange(0, 300, 0.1))]))
    assert clocks(episode)["events_left"]["status"] == "nothing to compare with"


def test_events_are_timed_by_their_images_when_those_are_timed_by_nothing():
    found = common_clock(
        [
            Comparison("image_left", "imu_left", SHORT),
            Comparison("events_left", "image_left", MEASURED, 8.0, 0.3),
        ]
    )
    assert [(clock.stream, clock.status, clock.is_off) for clock in found] == [
        ("image_left", SHORT, False),
        ("events_left", MEASURED, True),
        ("imu_left", SHORT, False),
    ]


@pytest.mark.parametrize("step_m", [(0, 0, 0), (0.1, 0, 0), (0, 0.02, 0.5)])
def test_rotation_is_told_from_translation_despite_wrong_tracks(step_m):
    rng = np.random.default_rng(1)
    points_m = rng.uniform((-0.8, -0.6, 1), (0.8, 0.6, 1), (200, 3)) * rng.uniform(2, 9, (200, 1))
    turn = Rotation.from_rotvec([0.02, -0.05, 0.03])
    before, after = (
        points / points[:, 2:] for points in (points_m, turn.inv().apply(points_m - step_m))
    )
    after[:, :2] += rng.normal(0, 0.05 / 200, (200, 2))
    after[:20, :2] += rng.normal(0, 5 / 200, (20, 2))
    before, after = (rays / np.linalg.norm(rays, axis=1, keepdims=True) for rays in (before, after))
    found, _ = turn_between(before, after, 1 / 200)
    assert found == pytest.approx(turn.as_rotvec(), abs=3e-4)
