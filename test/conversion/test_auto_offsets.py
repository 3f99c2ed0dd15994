"""``--time-offsets auto`` and ``--episode``, on recordings whose clocks are known to be off."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.episode_files import EPOCH_NS, MS
from support.report_cases import assessed, clocks, complaints
from support.rows import column, table
from support.running import cli, error_line
from support.simulated import simulated

from mvsec_bridge import convert
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.model.drift import corrected_ns
from mvsec_bridge.model.errors import InputError, SettingsError
from mvsec_bridge.model.samples import Imu
from mvsec_bridge.recording.planner import Planner
from mvsec_bridge.report import dataset_figures
from mvsec_bridge.text.config import load_settings
from mvsec_bridge.wire import encode, types


def wobble(t_s, size=0.1):
    return Rotation.from_rotvec(size * np.sin(np.outer(t_s, [4.1, 5.3, 6.7]) + np.arange(3)))


def write_rig(path, seconds, camera_ns, size=0.1):
    """A camera with a gyro, whose clock is a function of the true time, and two pose streams."""
    rng, true_ns = np.random.default_rng(0), np.arange(0, seconds * 1000, 10) * MS
    before, now, after = (wobble(true_ns / 1e9 + step_s, size) for step_s in (-5e-4, 0, 5e-4))
    rates = (before.inv() * after).as_rotvec() * 1000 + rng.normal(0.01, 0.005, (len(true_ns), 3))
    gyro = encode.imu(Imu(camera_ns(true_ns), np.hstack([0 * rates, rates])), "", True)
    with BagWriter(path, "ros1") as bag:
        for row, t_ns in enumerate((EPOCH_NS + true_ns).tolist()):
            bag.write("/davis/left/imu", types.IMU, t_ns, gyro[row])
            for name in ("pose", "odometry"):
                turn = now[row] * Rotation.from_rotvec(rng.normal(0, 3e-4, 3))
                data = encode.pose(t_ns, np.r_[0, 0, 0, turn.as_quat()], "map", True)
                bag.write(f"/davis/left/{name}", types.POSE, t_ns, data)
            if row % 10 == 0:
                stamp_ns = int(camera_ns(true_ns[row : row + 1])[0])
                data = encode.image(np.zeros((8, 8), np.uint8), stamp_ns, "", True)
                bag.write("/davis/left/image_raw", types.IMAGE, t_ns, data)
    return path


def errors_ms(dataset, episode_id=None, first_ms=0):
    t_ns = column(table(dataset, "frames", episode_id), "stamp_ns")
    return abs((t_ns - EPOCH_NS) / MS - first_ms - 100 * np.arange(len(t_ns)))


def test_offset_and_drift_are_removed_from_a_whole_driver_and_only_once(tmp_path):
    bag = write_rig(tmp_path / "rig.bag", 12, lambda t_ns: EPOCH_NS + 200 * MS + t_ns + t_ns // 900)
    settings = {"rectify": False, "time_offsets": "auto", "episode_seconds": 7}
    first, _ = convert(bag, tmp_path / "dataset", **settings).episodes
    assert errors_ms(tmp_path / "dataset").max() < 1
    assert first.plan.time_offsets_ns.keys() == {"image_left", "imu_left"}
    assert first.plan.time_offsets_ns["imu_left"] == pytest.approx(-200 * MS, abs=MS)
    assert not convert(bag, tmp_path / "dataset", **settings).episodes
    assert not (tmp_path / "dataset" / "trial").exists()


def test_exact_clocks_stay_and_a_still_rig_is_named(tmp_path):
    exact = write_rig(tmp_path / "exact.bag", 7, lambda t_ns: EPOCH_NS + t_ns)
    still = write_rig(tmp_path / "still.bag", 3, lambda t_ns: EPOCH_NS + 50 * MS + t_ns, size=0)
    result = convert([exact, still], tmp_path / "dataset", rectify=False, time_offsets="auto")
    plans = [episode.plan for episode in result.episodes]
    assert [(plan.time_offsets_ns, plan.drifts) for plan in plans] == [({}, {})] * 2
    assert "none is needed" in plans[0].notes[-1]
    assert "could be measured for image_left, imu_left, pose" in plans[1].notes[-1]


@pytest.fixture(scope="module")
def replugged(tmp_path_factory):
    """After 3 s the camera counts from its own start."""

    def camera_ns(t_ns):
        return np.where(t_ns < 3000 * MS, EPOCH_NS + t_ns, t_ns - 2900 * MS)

    return write_rig(tmp_path_factory.mktemp("replugged") / "rig.bag", 9, camera_ns)


def test_a_replugged_camera_is_moved_in_its_own_episode(tmp_path, replugged):
    good, bad = convert(replugged, tmp_path, rectify=False, time_offsets="auto").episodes
    assert good.plan.time_offsets_ns == {}
    assert len(set(bad.plan.time_offsets_ns.values())) == 1
    assert errors_ms(tmp_path).max() < 1


def test_the_report_gives_a_replugged_camera_one_offset_for_its_episode(tmp_path, replugged):
    convert(replugged, tmp_path / "raw", rectify=False, keep_raw=True)
    good, bad = dataset_figures(tmp_path / "raw")["episodes"]
    setting = bad["figures"]["motion"]["time_offsets"]
    assert (good["figures"]["motion"]["time_offsets"], setting.count("=")) == ("", 1)
    assert f"--episode 1 --time-offsets {setting}" in complaints(bad, "streams")
    flags = "--no-rectify", "--episode", "1", "--time-offsets", setting
    assert cli("convert", tmp_path / "raw", "-o", tmp_path / "mended", *flags).returncode == 0
    assert errors_ms(tmp_path / "mended", first_ms=3000).max() < 300
    refused = cli("convert", tmp_path / "raw", "-o", tmp_path / "none", "--episode", "7")
    assert "no episode 7" in error_line(refused)
    with pytest.raises(InputError, match="one dataset"):
        convert(replugged, tmp_path / "none", episode=0)


def test_a_lidar_that_is_as_late_as_the_poses_moves_with_them(tmp_path):
    streams, offsets = "lidar,pose,imu_left,imu_right", "lidar=0.04,pose=0.04"
    sim = simulated(seconds=2, noisy=True, streams=streams, time_offsets=offsets)
    convert(sim.inputs, tmp_path / "plain", lidar_window=0.05)
    found = clocks(assessed(tmp_path / "plain"))
    assert [found[s]["offset_ms"] for s in ("lidar", "pose")] == pytest.approx([40, 40], abs=2)
    (episode,) = convert(
        sim.inputs, tmp_path / "auto", lidar_window=0.05, time_offsets="auto"
    ).episodes
    for stream in ("lidar", "pose"):
        t_ns = sim.truth.start_ns + 40 * MS + episode.plan.offset_ns(stream)
        assert abs(corrected_ns(episode.plan.drift(stream), t_ns) - sim.truth.start_ns) < 2 * MS


@pytest.mark.parametrize("faults", [{"texture": 0.03}, {"texture": 0.07, "noisy": True}])
def test_a_smooth_scene_gets_no_advice_and_no_blame(tmp_path, faults):
    sim = simulated(seconds=2, streams="image_left,image_right,imu_left", **faults)
    convert(sim.inputs, tmp_path)
    episode = assessed(tmp_path)
    assert episode["figures"]["motion"]["time_offsets"] == complaints(episode, "timing") == ""


def test_auto_goes_with_given_offsets_and_is_refused_live():
    settings = load_settings(time_offsets=["Auto", "pose=0.1"])
    assert (settings.measure_offsets, settings.time_offsets_ns) == (True, {"pose": 100 * MS})
    with pytest.raises(SettingsError, match="convert the recorded dataset"):
        Planner(settings, None)
