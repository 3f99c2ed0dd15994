"""Samples that cannot be true, and checks that had too little data, are no plain Yes."""

import cv2
import h5py
import numpy as np
import pytest
from support.episode_files import events_at, in_ns, picture, poses_at, write
from support.report_cases import assessed, by_stream, complaints
from support.running import cli
from support.simulated import simulated

from mvsec_bridge import convert
from mvsec_bridge.model.samples import Arrival, Imu
from mvsec_bridge.report.pose_jumps import find_jumps


def said(episode, subject, level):
    checks = (c for c in episode["checks"] if (c["subject"], c["level"]) == (subject, level))
    return " ".join(check["text"] for check in checks)


@pytest.mark.parametrize("factor", [1, 5, 1000])
@pytest.mark.parametrize("witness", ["stereo disparity", "poses"])
def test_depth_in_the_wrong_unit_is_bad(tmp_path, witness, factor):
    other = "pose" if witness == "poses" else "image_right"
    simulation = simulated(
        seconds=0.5, format="hdf5", streams=f"image_left,depth_rect_left,{other}"
    )
    inputs = [tmp_path / path.name for path in simulation.inputs]
    for source, copy in zip(simulation.inputs, inputs, strict=True):
        copy.write_bytes(source.read_bytes())
    with h5py.File(inputs[1], "r+") as file:
        file["davis/left/depth_image_rect"][...] *= factor
    convert(inputs, tmp_path / "dataset", calibration=simulation.camchain)
    episode = assessed(tmp_path / "dataset")
    if factor == 1:
        assert f"agrees with the {witness}" in said(episode, "depth", "good")
    else:
        text = said(episode, "depth", "bad")
        assert witness in text
        assert float(text.split()[2].replace(",", "")) == pytest.approx(factor, rel=0.15)


def images(end_ms):
    return [picture("image_left", t) for t in range(0, end_ms, 50)]


def in_order(*arrivals):
    return sorted(arrivals, key=lambda a: getattr(a.sample, "stamp_ns", None) or a.sample.t_ns[0])


@pytest.mark.parametrize(
    ("change", "level", "words"),
    [
        ([0, 5, 0, 0, 0, 0, 0], "bad", "jumps 2 times, by up to 5.00 m, first at 0.50 s"),
        ([0, 0.3, 0, 0, 0, 0, 0], "warning", "0.30 m"),
        ([0, 0, 0, 1, 0, 0, -1], "bad", "180°"),
        ([0, 0, 0, 0, 0, 0, -2], "good", "do not jump"),  # -q is the rotation q.
    ],
)
@pytest.mark.parametrize("lasting", [1, 20])
def test_a_pose_that_jumps_and_returns(tmp_path, change, level, words, lasting):
    poses = [poses_at([t]) for t in range(0, 1000, 10)]
    for arrival in poses[50:][:lasting]:
        arrival.sample.values += change
    assert words in said(assessed(write(tmp_path, in_order(*images(1000), *poses))), "poses", level)


@pytest.mark.parametrize("name", ["mvsec/indoor_flying1_poses.txt", "tum/fr2_desk_groundtruth.txt"])
def test_real_poses_do_not_jump_until_one_is_moved(real_data, name):
    rows = np.loadtxt(real_data / name)
    rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
    rows[:, 4:] /= np.linalg.norm(rows[:, 4:], axis=1, keepdims=True)
    assert find_jumps(rows[:, 0], rows[:, 1:]).count == 0
    rows[1000, 1] += 0.5
    assert find_jumps(rows[:, 0], rows[:, 1:]).count == 2


def test_the_path_covers_the_time_of_the_frames(tmp_path):
    poses = [poses_at([t]) for t in range(-503, 2000, 10)]
    figures = assessed(write(tmp_path, in_order(*images(1001), *poses)))["figures"]
    assert (figures["seconds"], figures["trajectory"]["length_m"]) == pytest.approx((1, 1))


@pytest.mark.parametrize(
    ("first_ms", "level", "words"),
    [(20, "good", "1 of 100 frames has no pose"), (170, "warning", "4 of 100 frames have no pose")],
)
def test_frames_without_a_pose_or_depth_are_named(tmp_path, first_ms, level, words):
    poses = [poses_at([t]) for t in range(first_ms, 5000, 20)]
    episode = assessed(write(tmp_path, in_order(*images(5000), *poses)))
    assert words in said(episode, "poses", level)
    assert said(episode, "depth", "unchecked") == "The frames have no depth."


def test_events_that_are_stored_twice(tmp_path):
    messages = [events_at(t + np.arange(0, 50, 0.5)) for t in range(0, 1000, 50) for _ in range(2)]
    assert "50.0% of the left events repeat" in said(
        assessed(write(tmp_path, messages)), "events", "bad"
    )


def test_events_outside_the_sensor(tmp_path):
    arrival = events_at(np.arange(0, 1000, 0.5))
    arrival.sample.x[::2] += 32
    text = said(assessed(write(tmp_path, [arrival])), "events", "bad")
    assert text == "50.0% of the left events lie outside the sensor."


@pytest.mark.parametrize(("length_ms", "level"), [(300, "unchecked"), (1000, "good")])
def test_hot_pixels_need_time_to_show(tmp_path, length_ms, level):
    episode = assessed(write(tmp_path, [events_at(np.arange(0, length_ms, 0.5))]))
    assert [c["level"] for c in episode["checks"] if c["subject"] == "events"] == [level]


@pytest.mark.parametrize(("dark", "level"), [(20, "bad"), (8, "warning"), (0, None)])
def test_nearly_black_pictures(tmp_path, dark, level):
    pictures = images(1000)
    for arrival in pictures[:dark]:
        arrival.sample.pixels = cv2.convertScaleAbs(arrival.sample.pixels, alpha=0.04)
    checks = assessed(write(tmp_path, pictures))["checks"]
    assert next((c["level"] for c in checks if c["subject"] == "pictures"), None) == level


def imu_at(tmp_path, t_ms):
    return assessed(
        write(tmp_path, [Arrival("imu_left", Imu(in_ns(t_ms), np.ones((len(t_ms), 6))))])
    )


@pytest.mark.parametrize("jitter_ms", [0, 0.1])
@pytest.mark.parametrize("lost", [0, 460, 1200])
def test_an_imu_that_lacks_readings(tmp_path, lost, jitter_ms):
    random = np.random.default_rng(0)
    t_ms = np.arange(2000) + random.uniform(-jitter_ms, jitter_ms, 2000)
    episode = imu_at(tmp_path, np.delete(t_ms, 1 + random.permutation(1998)[:lost]))
    expected = f"imu_left lacks {lost:,} of 2,000 readings ({lost / 2000:.1%})." if lost else ""
    assert said(episode, "data", "bad") == expected
    assert not said(episode, "data", "unchecked")


def test_an_imu_stamped_in_bursts_is_not_said_to_lack_readings(tmp_path):
    episode = imu_at(tmp_path, np.add.outer(np.arange(0, 2000, 10), np.arange(10) * 0.02).ravel())
    assert not complaints(episode, "data")
    assert "too uneven" in said(episode, "data", "unchecked")


def test_transforms_at_different_rates_are_no_gaps(tmp_path):
    """A localiser dates its slow transform ahead, as AMCL does."""
    arrivals = []
    for t in range(0, 4000, 50):
        arrivals += [picture("image_left", t), poses_at([t], "tf", "odom", "base")]
        arrivals += [poses_at([t + 500], "tf", "map", "odom")] * (t % 500 == 0)
    episode = assessed(write(tmp_path, arrivals, keep_raw=True))
    assert by_stream(episode["figures"]["streams"])["tf"]["gaps"] == []
    assert "silent" not in complaints(episode, "streams")


def test_lost_packets_are_not_counted_as_events(real_data, tmp_path):
    convert(real_data / "cases" / "lost_packets" / "a.bag", tmp_path, rectify=False)
    assert "events_left lost 15 messages: packet gap." in complaints(assessed(tmp_path), "data")


def report(dataset, *options):
    result = cli("report", dataset, "-o", dataset / "report.html", *options)
    return result.returncode, result.stdout.splitlines()


def test_strict_follows_the_verdict(tmp_path):
    dataset = write(tmp_path, [picture("image_left", 0)])
    assert report(dataset, "--strict")[0] == 3
    manifest = dataset / "episodes" / "000000.json"
    manifest.write_text(manifest.read_text().replace('"finished"', '"open"'))
    assert report(dataset)[0] == 0
    status, lines = report(dataset, "--strict")
    assert (status, lines[0]) == (4, "Can I use this recording? Not as it is.")
    assert "unfinished" in lines[1]


def test_the_command_says_what_it_could_not_check(tmp_path):
    simulation = simulated(seconds=0.5, format="hdf5", streams="image_left,depth_rect_left,pose")
    convert(simulation.inputs, tmp_path, calibration=simulation.camchain)
    status, lines = report(tmp_path, "--strict")
    assert (status, lines[0]) == (0, "Can I use this recording? Yes, as far as it can be checked.")
    assert "  Not checked: Rectification cannot be checked without stereo images." in lines
