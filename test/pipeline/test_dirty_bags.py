"""Bags with every fault of time at once, whose right rows are known by brute force."""

import os
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pytest
from support.rows import column, manifests, table

from mvsec_bridge import convert
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.model.samples import Events, Imu
from mvsec_bridge.wire import encode

MS = 1_000_000
EPOCH_MS = 1_504_645_177_000
LENGTH_MS = 16_000
STREAMS = {
    "image_left": ("/davis/left/image_raw", "sensor_msgs/msg/Image", 100),
    "image_right": ("/davis/right/image_raw", "sensor_msgs/msg/Image", 70),
    "pose": ("/davis/left/pose", "geometry_msgs/msg/PoseStamped", 40),
    "imu_left": ("/davis/left/imu", "sensor_msgs/msg/Imu", 50),
    "events_left": ("/davis/left/events", "dvs_msgs/msg/EventArray", 60),
}
EVENTS_PER_MESSAGE = 3


@dataclass(frozen=True)
class Message:
    true_ms: int
    stamp_ms: int
    arrival_ms: int

    @property
    def is_wrong(self):
        return self.stamp_ms != EPOCH_MS + self.true_ms


def grey(true_ms):
    return true_ms // 10 % 251


def position_m(true_ms):
    return np.sin(np.asarray(true_ms) / 300)


def dirty_messages(rng, period_ms, is_steady):
    """A steady stream may be late and out of order, but goes on while the others stray."""
    start_ms = rng.integers(period_ms) + (0 if is_steady else rng.choice([0, 0, 1500, 4000]))
    delay_ms, jitter_ms = rng.choice([0, 30, 800, 1400]), rng.choice([1, 1, 250])
    times_ms = range(start_ms, LENGTH_MS, period_ms)
    messages = [Message(t, EPOCH_MS + t, t + delay_ms + rng.integers(jitter_ms)) for t in times_ms]
    from_ms = start_ms + rng.choice([0, 1000, 3000])
    while not is_steady:
        until_ms = from_ms + rng.choice([period_ms, 2 * period_ms, 700, 2200, 8000])
        if until_ms > LENGTH_MS - 1000 or (from_ms == start_ms and until_ms > start_ms + 2200):
            break
        # First stamps that are only a little wrong cannot be told from a stream that is late.
        least_ms = 5000 if from_ms == start_ms else 2500
        by_ms = rng.choice([-1, 1]) * rng.choice([least_ms, 5000, 30_000, 10**8])
        fault = rng.choice(["gap", "shift", "shift", "zero"])
        for at, message in enumerate(messages):
            if from_ms <= message.true_ms < until_ms:
                stamp_ms = {"gap": None, "shift": message.stamp_ms + by_ms, "zero": 0}[fault]
                messages[at] = replace(message, stamp_ms=stamp_ms)
        from_ms = until_ms + rng.integers(1000, 4000)
    messages = [message for message in messages if message.stamp_ms is not None]
    twins = [replace(m, arrival_ms=m.arrival_ms + 5) for m in messages if rng.random() < 0.03]
    return messages + twins


def serialised(stream, message):
    stamp_ns = int(message.stamp_ms) * MS
    if stream == "pose":
        values = np.array([position_m(message.true_ms), 0, 0, 0, 0, 0, 1])
        return encode.pose(stamp_ns, values, "world", ros1=True)
    if stream == "imu_left":
        return encode.imu(Imu(np.array([stamp_ns]), np.ones((1, 6))), "imu", ros1=True)[0]
    if stream == "events_left":
        x = np.arange(EVENTS_PER_MESSAGE, dtype=np.uint16)
        events = Events(stamp_ns + 1000 * x.astype(np.int64), x, x, x > 0, 8, 8)
        return encode.events(events, stamp_ns, "camera", ros1=True)
    return encode.image(
        np.full((8, 8), grey(message.true_ms), np.uint8), stamp_ns, "camera", ros1=True
    )


def write_dirty_bag(path, seed):
    rng = np.random.default_rng(seed)
    steady = rng.choice(list(STREAMS))
    sent = {s: dirty_messages(rng, spec[2], s == steady) for s, spec in STREAMS.items()}
    arrivals = [(stream, message) for stream in sent for message in sent[stream]]
    with BagWriter(path, "ros1") as bag:
        for stream, message in sorted(arrivals, key=lambda item: item[1].arrival_ms):
            log_ns = (EPOCH_MS + int(message.arrival_ms)) * MS
            bag.write(*STREAMS[stream][:2], log_ns, serialised(stream, message))
    return sent


def assert_right_rows(dataset, sent):
    good_ms = {s: np.sort([m.true_ms for m in sent[s] if not m.is_wrong]) for s in sent}
    frames = table(dataset, "frames")
    rows_ms = good_ms["image_left"]
    np.testing.assert_array_equal(column(frames, "stamp_ns") // MS - EPOCH_MS, rows_ms)

    rights_ms, poses_ms = good_ms["image_right"], np.unique(good_ms["pose"])
    for row, t in zip(frames.to_pylist(), rows_ms, strict=True):
        right_ms = rights_ms[np.abs(rights_ms - t).argmin()]
        is_near = abs(right_ms - t) <= 25
        assert row["jpeg_right_stamp_ns"] == ((EPOCH_MS + right_ms) * MS if is_near else -1), t
        for name, true_ms in [("jpeg", t), ("jpeg_right", right_ms)][: 1 + is_near]:
            pixels = cv2.imdecode(np.frombuffer(row[name], np.uint8), cv2.IMREAD_GRAYSCALE)
            assert pixels.mean() == pytest.approx(grey(true_ms), abs=1)
        before, after = poses_ms[poses_ms <= t], poses_ms[poses_ms >= t]
        is_enclosed = len(before) and len(after) and after[0] - before[-1] <= 250
        x_m = np.interp(t, poses_ms, position_m(poses_ms)) if is_enclosed else np.nan
        assert row["pose"][3] == pytest.approx(x_m, nan_ok=True), t


def assert_all_stored(dataset, sent):
    for stream, name, stamps in [
        ("events_left", "events_left", "t_ns"),
        ("imu_left", "imu", "t_ns"),
        ("pose", "poses", "t_ns"),
        ("image_left", "images", "stamp_ns"),
        ("image_right", "images", "stamp_ns"),
    ]:
        rows = table(dataset, name)
        stored_ms = column(rows, stamps) // MS
        if name == "images":
            stored_ms = stored_ms[column(rows, "stream") == stream]
        each = EVENTS_PER_MESSAGE if stream == "events_left" else 1
        assert sorted(stored_ms) == sorted([m.stamp_ms for m in sent[stream]] * each), stream


def outliers(dataset):
    (manifest,) = manifests(dataset)
    return {stream: manifest["streams"][stream]["outliers"] for stream in STREAMS}


@pytest.mark.parametrize("seed", range(int(os.environ.get("DIRTY_BAGS", "8"))))
def test_every_row_is_right_and_every_message_is_stored(tmp_path, seed):
    sent = write_dirty_bag(tmp_path / "dirty.bag", seed)
    convert(tmp_path / "dirty.bag", tmp_path / "first", rectify=False, keep_raw=True)
    wrong = {stream: sum(message.is_wrong for message in sent[stream]) for stream in sent}
    wrong["events_left"] *= EVENTS_PER_MESSAGE
    assert outliers(tmp_path / "first") == wrong
    assert_right_rows(tmp_path / "first", sent)
    assert_all_stored(tmp_path / "first", sent)

    convert(tmp_path / "first", tmp_path / "again", rectify=False, keep_raw=True)
    assert outliers(tmp_path / "again") == wrong
    assert_right_rows(tmp_path / "again", sent)
    assert_all_stored(tmp_path / "again", sent)
