"""A clean recording gets a clean verdict, and each kind of fault is named."""

import cv2
import numpy as np
import pytest
from support.episode_files import events_at, in_ns, picture, poses_at, rig, write
from support.report_cases import (
    NO_VISENSOR,
    assessed,
    by_stream,
    clean_dataset,
    clocks,
    complaints,
    converted,
    without,
)
from support.simulated import simulated

from mvsec_bridge import convert
from mvsec_bridge.model.samples import Arrival, Events
from mvsec_bridge.report import write_report

ONLY_STEREO = (*NO_VISENSOR, "events_left", "events_right", "imu_right", "pose", "odometry")


@pytest.fixture(scope="module")
def clean():
    return assessed(clean_dataset())


def test_a_clean_recording_passes_every_check(clean):
    assert {check["level"] for check in clean["checks"]} == {"good"}
    assert clean["figures"]["stereo"][0]["row_error_px"] < 0.15
    assert clean["figures"]["stereo"][0]["depth_ratio"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("scene", "seed"), [("moving", 3), ("street", 4)])
def test_harder_scenes_are_clean_too(scene, seed):
    simulation = simulated(
        seconds=2, scene=scene, seed=seed, streams="image_left,image_right,imu_left,pose"
    )
    episode = assessed(converted(simulation))
    others = [check["text"] for check in episode["checks"] if check["level"] != "good"]
    assert others == ["The frames have no depth."]
    assert all(abs(clock["offset_ms"]) < 2 for clock in clocks(episode).values())


def test_figures_equal_the_truth(clean):
    truth, figures = simulated(seconds=1).truth, clean["figures"]
    frames_ns, poses_ns = truth.stamps("depth_rect_left"), truth.stamps("pose")
    t_ns = np.unique(poses_ns.clip(frames_ns[0], frames_ns[-1]))
    positions_m = truth.pose(t_ns)[:, :3, 3]
    length_m = np.linalg.norm(np.diff(positions_m, axis=0), axis=1).sum()
    assert figures["trajectory"]["length_m"] == pytest.approx(length_m, rel=0.01)
    heights_m = np.array(figures["trajectory"]["positions_m"])[:, 2]
    assert heights_m == pytest.approx((positions_m[0] - positions_m) @ truth.gravity, abs=0.02)

    known = [np.isfinite(truth.depth(t, rectified=True, recorded=True)).mean() for t in frames_ns]
    assert figures["depth"]["coverages"] == pytest.approx(known, abs=1e-5)

    streams = by_stream(figures["streams"])
    for stream, rate_hz in {"image_right": 31.25, "imu_left": 1000, "pose": 100}.items():
        nearest_ms = abs(truth.stamps(stream)[:, None] - frames_ns).min(axis=0) / 1e6
        distance = streams[stream]["anchor_distance"]
        assert distance["median_ms"] == pytest.approx(np.median(nearest_ms), rel=1e-4)
        assert sum(distance["signed_ms"]["counts"]) == len(frames_ns)
        assert streams[stream]["rate_hz"] == pytest.approx(rate_hz)
        assert np.array(streams[stream]["rates_hz"]) == pytest.approx(rate_hz, rel=0.1)


def centre_off_by_2_px(camchain):
    camchain["cam1"]["intrinsics"][3] += 2


def focal_lengths_too_long(camchain):
    for camera in ("cam0", "cam1"):
        camchain[camera]["intrinsics"][:2] = [1.1 * f for f in camchain[camera]["intrinsics"][:2]]


def no_distortion(camchain):
    for camera in ("cam0", "cam1"):
        camchain[camera]["distortion_coeffs"] = [0, 0, 0, 0]


def baseline_too_long(camchain):
    camchain["cam1"]["projection_matrix"][0][3] *= 1.2


def imu_turned(camchain):
    T_cam_imu = np.array(camchain["cam0"]["T_cam_imu"])
    T_cam_imu[:3] = cv2.Rodrigues(np.radians([0.0, 0, 90]))[0] @ T_cam_imu[:3]
    camchain["cam0"]["T_cam_imu"] = T_cam_imu.tolist()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (centre_off_by_2_px, "Rows of left and right differ"),
        (focal_lengths_too_long, "times the rotation of imu_left"),
        (no_distortion, "px in places"),
        (baseline_too_long, "Depth is 0.83"),
        (imu_turned, "axes of image_left and imu_left are"),
    ],
)
def test_a_wrong_calibration_is_named(fault, words):
    episode = assessed(converted(simulated(seconds=1), fault, **without(*ONLY_STEREO)))
    assert episode["verdict"] != "good"
    assert words in complaints(episode, "calibration") + complaints(episode, "depth")


def test_swapped_cameras_are_named():
    topics = without(*ONLY_STEREO)["topics"]
    topics |= {"image_left": "/davis/right/image_raw", "image_right": "/davis/left/image_raw"}
    episode = assessed(converted(simulated(seconds=1), topics=topics))
    assert episode["verdict"] == "bad"
    assert "swapped" in complaints(episode, "calibration")


def test_unrectified_rows_are_judged_by_their_calibration():
    episode = assessed(converted(simulated(seconds=1), rectify=False, **without(*ONLY_STEREO)))
    assert episode["verdict"] == "good"
    assert episode["figures"]["stereo"][0]["row_error_px"] < 0.15


def test_gaps_and_frames_without_a_partner_are_counted(tmp_path):
    arrivals = []
    for t in range(0, 4000, 50):
        arrivals.append(picture("depth_left", t))
        arrivals += [picture("image_left", t + 4)] * (not 1000 < t < 1500)
        arrivals += [poses_at([t, t + 25])] * (t != 3000)
    episode = assessed(write(tmp_path, arrivals))
    streams = by_stream(episode["figures"]["streams"])
    assert streams["image_left"]["gaps"] == [{"start_s": 1.004, "length_s": 0.5}]
    assert streams["image_left"]["rate_hz"] == 20
    assert streams["image_left"]["anchor_distance"]["most_ms"] == 4
    assert streams["pose"]["gaps"] == [{"start_s": 2.975, "length_s": 0.075}]
    assert streams["depth_left"]["gaps"] == []
    said = complaints(episode, "streams")
    assert "image_left falls silent for 0.50 s" in said
    assert "9 of 80 frames have no image_left" in said
    assert "pose" not in said


def test_a_topic_that_stayed_silent_is_named(tmp_path):
    streams = "depth_left", "image_left", "pose", "events_left", "imu_left", "events_right"
    episode = assessed(write(tmp_path, rig(0, 200), streams))
    assert complaints(episode, "streams").startswith("Nothing came from events_right.")


@pytest.mark.parametrize("size", [(32, 24), (0, 0)], ids=["bag", "hdf5"])
def test_a_hot_pixel_is_reported(tmp_path, size):
    busy = events_at(np.arange(0, 1000, 0.1)).sample
    t_ns = in_ns(np.arange(0, 1000, 0.2))
    hot = Events(t_ns, *np.full((2, len(t_ns)), [[7], [9]], np.uint16), t_ns > 0)
    events = Events.concatenate([busy, hot])
    events.width, events.height = size
    episode = assessed(write(tmp_path, [Arrival("events_left", events[events.t_ns.argsort()])]))
    (found,) = episode["figures"]["hot_pixels"]
    assert (found["x"], found["y"]) == ([7], [9])
    assert found["rate_hz"] == pytest.approx([5000], rel=0.01)
    assert "1 hot pixel fires 33" in complaints(episode, "events")
    write_report(tmp_path, tmp_path / "report.html")
    assert "at (7, 9), fires at 5" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_episode_without_frames_is_bad(tmp_path):
    episode = assessed(write(tmp_path, rig(0, 500), require="seg"))
    assert episode["verdict"] == "bad"
    assert "no frame" in complaints(episode, "data")


def test_real_tum_frames(real_data, tmp_path):
    convert(real_data / "tum" / "rgbd_dataset_freiburg1_desk", tmp_path)
    episode = assessed(tmp_path)
    assert episode["verdict"] == "bad"
    assert "604 of 613 images (98.5%): missing file" in complaints(episode, "data")
    assert not complaints(episode, "calibration")
    # The tracked corners and the motion capture are independent witnesses.
    curves = by_stream(episode["figures"]["motion"]["rotation"])
    seen, mocap = curves["image_left"], curves["pose"]
    expected = np.interp(seen["t_s"], mocap["t_s"], mocap["speed_deg_s"])
    assert seen["speed_deg_s"] == pytest.approx(expected, rel=0.2)


def test_real_davis_bag_without_a_calibration(real_data, tmp_path):
    convert(real_data / "davis" / "davis346.bag", tmp_path, rectify=False)
    episode = assessed(tmp_path)
    assert episode["verdict"] == "warning"
    assert "--calibration" in complaints(episode, "calibration")
    assert episode["figures"]["events"] == 117_667
    assert all(clock["offset_ms"] is None for clock in clocks(episode).values())
