import numpy as np
import pytest

from mvsec_bridge.model.samples import Events, Image, Imu
from mvsec_bridge.sync.clocks import ClockMonitor
from mvsec_bridge.sync.timeline import Timeline

MS = 1_000_000


def released(timeline, final=False):
    return [placed for batch in timeline.release(final) for placed in batch]


def runs_of(arrivals, batch=1):
    """Feed (stream, ms or list of ms). Return each stream's (ms, run); an outlier has None."""
    timeline, placed = Timeline(2000 * MS), []
    for number, (stream, stamps_ms) in enumerate(arrivals):
        if isinstance(stamps_ms, list):
            timeline.add(stream, Imu(np.array(stamps_ms) * MS, np.zeros((len(stamps_ms), 6))))
        else:
            timeline.add(stream, Image(stamps_ms * MS, np.zeros((1, 1))))
        if number % batch == 0:
            placed += released(timeline)
    placed += released(timeline, final=True)
    assert timeline.held_bytes == 0
    result = {}
    for run, stream, sample, role, _ in placed:
        for t_ns in [sample.stamp_ns] if isinstance(sample, Image) else sample.t_ns:
            if role != "neighbour":
                result.setdefault(stream, []).append(
                    (t_ns // MS, run if role == "regular" else None)
                )
    return result


def rig_runs(length_ms, periods_ms, stamp_ms):
    """Return each stream's runs by true time, which must be the same in any batches."""
    sent = sorted((t, s) for s, period in periods_ms.items() for t in range(0, length_ms, period))
    arrivals = [(stream, stamp_ms(stream, t)) for t, stream in sent]
    placed = runs_of(arrivals)
    assert placed == runs_of(arrivals, batch=37) == runs_of(arrivals, batch=10**6)
    return {
        stream: dict(zip(range(0, length_ms, period), (r for _, r in placed[stream]), strict=True))
        for stream, period in periods_ms.items()
    }


HOST_MS = 1_700_000_000_000
RIG = {"image_left": 50, "imu_left": 20, "pose": 100, "triggers_left": 1000, "lidar": 3000}
CAMERA = ("image_left", "imu_left", "triggers_left")


@pytest.mark.parametrize("strays", [["image_left"], ["pose"], ["triggers_left"], CAMERA])
@pytest.mark.parametrize("lasts_ms", [100, 3000, 9500])
@pytest.mark.parametrize("by_ms", [-HOST_MS, -30_000, -2500, 2500, 30_000, 10**7, None])
def test_a_stream_that_returns_within_10_s_has_outliers(strays, lasts_ms, by_ms):
    def is_wrong(stream, t):
        return stream in strays and 4000 <= t < 4000 + lasts_ms

    def stamp_ms(stream, t):
        if is_wrong(stream, t):
            return 0 if by_ms is None else HOST_MS + t + by_ms
        return HOST_MS + t

    for stream, runs in rig_runs(16_000, RIG, stamp_ms).items():
        assert runs == {t: None if is_wrong(stream, t) else 0 for t in runs}, stream


@pytest.mark.parametrize(
    ("stray", "lasts_ms"), [("image_left", 50), ("image_left", 250), ("pose", 200)]
)
@pytest.mark.parametrize("by_ms", [-893, -507, 311, 500, 893])
def test_a_small_error_that_is_soon_over_makes_outliers(stray, lasts_ms, by_ms):
    def is_wrong(stream, t):
        return stream == stray and 4000 <= t < 4000 + lasts_ms

    found = rig_runs(8000, RIG, lambda stream, t: HOST_MS + t + by_ms * is_wrong(stream, t))
    for stream, runs in found.items():
        assert runs == {t: None if is_wrong(stream, t) else 0 for t in runs}, stream


def test_stamps_that_step_back_and_stand_still_are_not_held_for_ever():
    timeline = Timeline(2000 * MS)
    for stamp_ms in [*range(0, 10_000, 50), 9900, *[9850] * 100]:
        timeline.add("image_left", Image((HOST_MS + stamp_ms) * MS, np.zeros((1, 1))))
    assert len(released(timeline)) == 301


@pytest.mark.parametrize("seed", range(20))
def test_late_lost_and_repeated_messages_are_no_outliers(seed):
    rng = np.random.default_rng(seed)
    stamps_ms = np.arange(0, 20_000, 20) + rng.integers(0, 3, 1000)
    stamps_ms = np.repeat(stamps_ms, rng.choice(3, 1000, p=[0.1, 0.88, 0.02]))
    delays_ms = rng.integers(0, 400, len(stamps_ms)) * (rng.random(len(stamps_ms)) < 0.1)
    arrived_ms = stamps_ms[np.argsort(stamps_ms + delays_ms, kind="stable")].tolist()
    placed = runs_of([("pose", arrived_ms[at : at + 9]) for at in range(0, len(arrived_ms), 9)])
    kept_ms = {t for t, run in placed["pose"] if run == 0}
    assert kept_ms == set(arrived_ms)


@pytest.mark.parametrize("length_ms", [7000, 20_000])
@pytest.mark.parametrize("by_ms", [-HOST_MS - 5000, -3000, 30_000, 10**7])
def test_a_camera_that_does_not_return_begins_a_run_for_all_streams(length_ms, by_ms):
    def stamp_ms(stream, t):
        return HOST_MS + t + by_ms * (stream in CAMERA and t >= 5000)

    for stream, runs in rig_runs(length_ms, RIG, stamp_ms).items():
        assert runs == {t: int(t >= 5000) for t in runs}, stream


@pytest.mark.parametrize("first", ["depth_left", "pose"])
@pytest.mark.parametrize("wrong_ms", [[0], [0, 0, 0], [HOST_MS + 30_000 + n for n in range(20)]])
def test_wrong_first_stamps_are_outliers(first, wrong_ms):
    def stamp_ms(stream, t):
        is_wrong = stream == first and t // 100 < len(wrong_ms)
        return wrong_ms[t // 100] if is_wrong else HOST_MS + t

    for stream, runs in rig_runs(6000, RIG | {first: 100}, stamp_ms).items():
        outliers = len(wrong_ms) * (stream == first)
        assert list(runs.values()) == [None] * outliers + [0] * (len(runs) - outliers), stream


@pytest.mark.parametrize("pass_ms", [1500, 4000, 15_000])
def test_each_pass_of_a_loop_is_a_run_on_both_of_its_clocks(pass_ms):
    def stamp_ms(stream, t):
        return t % pass_ms + HOST_MS * (stream not in CAMERA)

    periods_ms = {"image_left": 50, "imu_left": 20, "pose": 100, "lidar": 100}
    for stream, runs in rig_runs(3 * pass_ms, periods_ms, stamp_ms).items():
        assert runs == {t: t // pass_ms for t in runs}, stream


@pytest.mark.parametrize("edge_ms", [300, 2500, 4800])
def test_a_single_trigger_is_in_each_pass_of_a_loop(edge_ms):
    once = sorted([(t, "image_left") for t in range(0, 5000, 50)] + [(edge_ms, "triggers_left")])
    placed = runs_of([(stream, t) for t, stream in once] * 3)
    assert placed["triggers_left"] == [(edge_ms, run) for run in range(3)]


def test_sparse_streams_and_other_clocks_hold_nothing_back():
    timeline = Timeline(2000 * MS)
    for t in range(0, 20_000, 50):
        for stream, period_ms, clock_ms in (("image_left", 50, 0), ("lidar", 2500, HOST_MS)):
            if t % period_ms == 0:
                timeline.add(stream, Image((t + clock_ms) * MS, np.zeros((1, 1))))
        assert all(placed.role == "regular" and not placed.run for placed in released(timeline))
        assert t < 3100 or not timeline.held_bytes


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


@pytest.mark.parametrize("host_stream", ["depth_left", "pose"])
def test_a_camera_that_joins_the_hosts_clock_begins_a_run_and_later_restarts_are_strays(
    host_stream,
):
    def stamp_ms(stream, t):
        return t % 10_000 if stream in CAMERA and t % 10_000 < 2000 else HOST_MS + t

    periods_ms = {host_stream: 50} | {stream: RIG[stream] for stream in CAMERA}
    for stream, runs in rig_runs(15_000, periods_ms, stamp_ms).items():
        strays = range(10_000, 12_000) if stream in CAMERA else ()
        # The sample that came just before the camera's first new stamp is in the start-up.
        first_ms = 2001 if stream == "depth_left" else 2000
        assert runs == {t: None if t in strays else int(t >= first_ms) for t in runs}, stream


def test_one_message_with_wrong_event_times_does_not_confirm_itself():
    t_ns = np.array([5000, 5001, 5002, 5003, 10, 11, 12, 5004, 5005]) * MS
    column = np.zeros(len(t_ns), np.uint16)
    events = Events(t_ns, column, column, column > 0, message_starts=np.array([0, 2, 4, 7]))
    timeline = Timeline(2000 * MS)
    timeline.add("events_left", events)
    placed = released(timeline, final=True)
    assert [(len(p.sample), p.run, p.role == "outlier") for p in placed] == [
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
