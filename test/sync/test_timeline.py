import numpy as np
import pytest

from mvsec_bridge.model.samples import Events, Image, Imu
from mvsec_bridge.sync.clocks import ClockMonitor
from mvsec_bridge.sync.timeline import Timeline

MS = 1_000_000


def runs_of(arrivals):
    """Feed (stream, ms or list of ms). Return each stream's (ms, run); an outlier has None."""
    timeline, placed = Timeline(2000 * MS), []
    for stream, stamps_ms in arrivals:
        if isinstance(stamps_ms, list):
            sample = Imu(np.array(stamps_ms) * MS, np.zeros((len(stamps_ms), 6)))
        else:
            sample = Image(stamps_ms * MS, np.zeros((1, 1)))
        placed += [*timeline.place(stream, sample), *timeline.settle()]
        timeline.oldest_open_run()
    placed += timeline.settle(final=True)
    result = {}
    for run, stream, sample, outlier in placed:
        for t_ns in [sample.stamp_ns] if isinstance(sample, Image) else sample.t_ns:
            result.setdefault(stream, []).append((t_ns // MS, None if outlier else run))
    return result


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("stamps_ms", "runs"),
    [
        ([5000, 5050, 0, 50], [0, 0, 1, 1]),
        ([5000, 5050, 4100, 4150], [0, 0, 0, 0]),
        ([0, 50, 70_000, 70_050], [0, 0, 1, 1]),
        ([0, 50, 59_000, 59_050], [0, 0, 0, 0]),
        ([5000, 5050, 0, 5100, 5150], [0, 0, None, 0, 0]),
        ([0, 50, 30_000, 100, 150], [0, 0, None, 0, 0]),
        ([0, 50, 90_000, 100, 150], [0, 0, None, 0, 0]),
        ([0, 100_000, 100_050], [None, 0, 0]),
        ([5000, 5050, 0], [0, 0, None]),
        ([0, 3000, 6000, 9000], [0, 0, 0, 0]),
        ([0, 50, 6000, 70_000, 70_050], [0, 0, 0, 1, 1]),
        ([7], [0]),
    ],
)
def test_jumps_gaps_and_lone_outliers(stamps_ms, runs, batched):
    arrivals = [("imu_left", stamps_ms)] if batched else [("imu_left", t) for t in stamps_ms]
    assert runs_of(arrivals)["imu_left"] == list(zip(stamps_ms, runs, strict=True))


def test_a_stream_that_resumes_near_the_others_has_had_a_gap():
    arrivals = [("lidar", 0), ("lidar", 50), ("image_left", list(range(0, 100_000, 500)))]
    arrivals += [("lidar", 99_900), ("lidar", 99_950)]
    assert {run for _, run in runs_of(arrivals)["lidar"]} == {0}


def test_streams_cross_a_loop_at_their_own_moments():
    once = [(t, "image_left", t) for t in range(0, 10_000, 50)]
    once += [(t + 700, "lidar", t) for t in range(0, 10_000, 100)]
    once += [(t, "pose", t) for t in range(5000, 10_000, 100)]
    twice = sorted(once + [(arrival + 10_000, stream, t) for arrival, stream, t in once])
    for placed in runs_of([arrival[1:] for arrival in twice]).values():
        half = len(placed) // 2
        assert [run for _, run in placed] == [0] * half + [1] * half


@pytest.mark.parametrize("restarts", [0, 1])
def test_a_camera_that_joins_the_hosts_clock_begins_a_run_and_the_lidar_comes_along(restarts):
    host_ms, arrivals, camera_runs = 1_700_000_000_000, [], []
    for t in range(0, 10_000 * (1 + restarts), 50):
        starts, up_ms = divmod(t, 10_000)
        camera_ms = up_ms if up_ms < 2000 else host_ms + t
        arrivals += [("image_left", camera_ms), ("imu_left", camera_ms), ("lidar", host_ms + t)]
        camera_runs.append(2 * starts + (up_ms >= 2000))
    runs = {stream: [run for _, run in placed] for stream, placed in runs_of(arrivals).items()}
    assert runs["image_left"] == runs["imu_left"] == camera_runs
    # The lidar follows once the camera's second message has confirmed the jump.
    assert runs["lidar"][-159:] == camera_runs[-159:]


def test_one_message_with_wrong_event_times_does_not_confirm_itself():
    t_ns = np.array([5000, 5001, 5002, 5003, 10, 11, 12, 5004, 5005]) * MS
    column = np.zeros(len(t_ns), np.uint16)
    events = Events(t_ns, column, column, column > 0, message_starts=np.array([0, 2, 4, 7]))
    timeline = Timeline(2000 * MS)
    placed = [*timeline.place("events_left", events), *timeline.settle(final=True)]
    assert [(len(p.sample), p.run, p.outlier) for p in placed] == [
        (4, 0, False),
        (3, 0, True),
        (2, 0, False),
    ]


def test_another_clock_is_named_with_its_offset_or_its_rate():
    monitor = ClockMonitor(1000 * MS, {"lidar": 500 * MS})
    for t_ns in range(0, 4000 * MS, 50 * MS):
        stamps_ns = {"events_left": t_ns, "image_left": t_ns - 30 * MS}
        for stream, stamp_ns in (
            stamps_ns | {"lidar": t_ns + 2000 * MS, "imu_left": 2 * t_ns}
        ).items():
            monitor.add(stream, stamp_ns, t_ns + 10**15)
    assert monitor.warnings.keys() == {"lidar", "imu_left"}
    assert "2.00 s ahead" in monitor.warnings["lidar"]
    assert "lidar=-1.500" in monitor.warnings["lidar"]
    assert "2.0 times" in monitor.warnings["imu_left"]


def test_a_clock_warning_ends_when_the_stream_catches_up():
    monitor = ClockMonitor(1000 * MS, {})
    for start_ms, delay_ms, warned in ((0, 1500, {"lidar"}), (2000, 0, set())):
        for t_ms in range(start_ms, start_ms + 2000, 50):
            monitor.add("events_left", t_ms * MS, t_ms * MS)
            monitor.add("lidar", (t_ms - delay_ms) * MS, t_ms * MS)
        assert monitor.warnings.keys() == warned
