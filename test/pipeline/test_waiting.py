"""Rows wait by time and not by size, and a stream that jumps takes all others with it."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from support.episode_files import EPOCH_NS, MS, events_at, in_ns, picture, poses_at, start, write
from support.rows import column, manifests, table

from mvsec_bridge.model.description import Description, TopicInfo
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.samples import Arrival, Batch, Cloud, Image, shifted
from mvsec_bridge.pipeline import flow
from mvsec_bridge.pipeline.planning import make_plan
from mvsec_bridge.sync.synchroniser import Rules, Synchroniser
from mvsec_bridge.text.config import load_settings


def by_arrival(*timed):
    return [
        item for _, item in sorted((pair for part in timed for pair in part), key=lambda p: p[0])
    ]


def late_poses(length_ms, delay_ms):
    return [(t + delay_ms, poses_at([t])) for t in range(0, length_ms + 1, 20)]


class Frames(list):
    """A sink that keeps each frame's x and partners, and no pictures."""

    def frame(self, match):
        x_m = np.nan if match.track is None else match.track.at(match.stamp_ns)[0, 0, 3]
        self.append((x_m, len(match.partners)))

    def __getattr__(self, name):
        return lambda *_: None


@pytest.mark.parametrize("live", [False, True])
def test_1080p_colour_waits_for_poses_that_are_late(live):
    pixels, cameras = np.zeros((1080, 1920, 3), np.uint8), ("image_left", "image_right")
    topics = {stream: TopicInfo(f"/{stream}", "") for stream in (*cameras, "pose")}
    description = Description("test", topics, camera_poses=("pose",))
    frames, times_ms = Frames(), range(0, 4000, 33)
    plan = make_plan(description, load_settings(rectify=False), {})
    pipeline = flow.Pipeline(plan, [lambda *_: frames], live)
    images = [(t, Arrival(s, Image(int(in_ns(t)), pixels))) for t in times_ms for s in cameras]
    for arrival in by_arrival(images, late_poses(4000, 1800)):
        pipeline.feed(Batch([arrival]))
    pipeline.close()
    np.testing.assert_allclose(list(frames), [(t / 1000, 2) for t in times_ms])


@pytest.mark.parametrize("hurried", [False, True])
def test_sweeps_of_2048_by_128_wait_for_poses_in_memory_that_does_not_grow(hurried):
    points, matches, held_bytes = np.zeros(2048 * 128, "V48"), [], []
    rules = Rules("lidar", (), ("lidar", "pose"), pose_stream="pose", lidar_window_ns=1000 * MS)
    sync = Synchroniser(replace(rules, hurried=hurried), matches.append, lambda *_: None)
    sweeps = [(t, Arrival("lidar", Cloud(int(in_ns(t)), points))) for t in range(0, 20_000, 100)]
    for stream, sample, _ in by_arrival(sweeps, late_poses(20_000, 800)):
        sync.add(stream, sample)
        sync.advance()
        held_bytes.append(sync.held_bytes)
    sync.flush()
    x_m = [match.track.at(match.stamp_ns)[0, 0, 3] for match in matches]
    np.testing.assert_allclose(x_m, np.arange(200) / 10)
    assert {len(match.clouds) for match in matches[10:-10]} == {21}
    assert max(held_bytes) == max(held_bytes[: len(held_bytes) // 3])


def test_past_the_limit_a_file_is_refused_and_a_live_rig_keeps_every_sample(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(flow, "MAX_WAITING_BYTES", 9000)
    images = [(t, picture("image_left", t)) for t in range(0, 4000, 50)]
    arrivals = by_arrival(images, late_poses(4000, 0)[:50])
    writer, pipeline = start(tmp_path / "file", ["image_left", "pose"])
    with pytest.raises(InputError, match=r"GiB of samples are waiting .* max_lag"):
        for arrival in arrivals:
            pipeline.feed(Batch([arrival]))
    writer.abandon()
    with caplog.at_level(logging.WARNING):
        write(tmp_path / "live", arrivals, live=True, keep_raw=True)
    assert caplog.text.count("GiB of samples are waiting") == 1
    lengths = [len(table(tmp_path / "live", name)) for name in ("frames", "images", "poses")]
    assert lengths == [80, 80, 50]


@pytest.mark.parametrize("live", [False, True])
def test_rows_on_both_sides_of_another_cameras_replug_have_their_poses(tmp_path, live):
    def right(t):
        stream, image, _ = picture("image_right", t)
        return Arrival(stream, shifted(image, -(EPOCH_NS + 3000 * MS) * (t >= 3000)))

    lefts = [(t, picture("image_left", t)) for t in range(5, 6000, 50)]
    rights = [(t, right(t)) for t in range(10, 6000, 50)]
    write(tmp_path, by_arrival(lefts, rights, late_poses(6000, 300)), live=live)
    earlier, later = (table(tmp_path, "frames", number) for number in range(2))
    assert (len(earlier), earlier["jpeg_right"].null_count) == (61, 1)
    frames = table(tmp_path, "frames")
    np.testing.assert_allclose(column(frames, "pose")[:, 3], np.arange(5, 6000, 50) / 1000)
    assert later["jpeg_right"].null_count == len(later) == 59
    assert column(table(tmp_path, "poses"), "t_ns").tolist() == in_ns(range(0, 6001, 20)).tolist()


def test_episodes_are_cut_although_the_anchor_never_sends(tmp_path):
    arrivals = [events_at([t, t + 50]) for t in range(0, 20_000, 100)]
    write(tmp_path, arrivals, ["image_left", "events_left"], episode_seconds=8)
    assert [m["streams"]["events_left"]["written"] for m in manifests(tmp_path)] == [160, 160, 80]


@pytest.mark.parametrize("live", [False, True])
def test_a_moving_link_of_tf_may_fall_behind_by_nearly_max_lag(tmp_path, live):
    """Both links move at 1 m/s. After 2 s, the upper one arrives 1.8 s late."""
    timed = []
    for t in range(0, 6000, 50):
        timed += [(t, poses_at([t], "tf", "odom", "optical")), (t, picture("image_left", t))]
        timed.append((t + 1800 * (t >= 2000), poses_at([t], "tf", "map", "odom")))
    arrivals = [arrival for _, arrival in sorted(timed, key=lambda item: item[0])]
    x_m = column(table(write(tmp_path, arrivals, live=live), "frames"), "pose")[:, 3]
    np.testing.assert_allclose(x_m, 2 * np.arange(120) * 0.05, atol=1e-9)
