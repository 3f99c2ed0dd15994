"""Field cases of time, on hand-made samples, from the plan to the stored rows."""

import logging

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.rows import assert_equal_tables, column, manifests, table

from mvsec_bridge.model.description import Description, TopicInfo
from mvsec_bridge.model.samples import Arrival, Batch, Events, Image, Poses
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.pipeline.flow import Pipeline
from mvsec_bridge.pipeline.planning import make_plan
from mvsec_bridge.text.config import load_settings

MS = 1_000_000
EPOCH_NS = 1_504_645_177_000_000_000


def sample(stream, t_ms):
    t_ns = EPOCH_NS + t_ms * MS
    if stream.startswith("events"):
        x = np.full(3, t_ms % 8, np.uint16)
        return Events(t_ns + np.arange(3) * 1000, x, x, x > 3, 8, 8, np.array([0]))
    if stream == "pose":
        values = np.array([[t_ms / 1000, 0, 0, 0, 0, 0, 1]])
        return Poses(np.array([t_ns]), values, "world", "body")
    dtype = np.float32 if stream.startswith("depth") else np.uint8
    return Image(t_ns, np.full((8, 8), t_ms % 200 + 1, dtype), "optical")


def arrivals(clock_ms=0, **stamps_ms):
    """Each stream's samples in order of time, arriving as they are stamped."""
    timed = sorted((t, stream) for stream, stamps in stamps_ms.items() for t in stamps)
    return [Arrival(stream, sample(stream, t), (t + clock_ms) * MS) for t, stream in timed]


def run(dataset, items, live=False, batch=7, camera_poses=("pose",), **given_settings):
    streams = {item.stream: TopicInfo(f"/{item.stream}", "") for item in items}
    description = Description("test", streams, camera_poses=camera_poses)
    plan = make_plan(description, load_settings(rectify=False, **given_settings), {})
    writer = DatasetSink(dataset, {}, live=False)
    pipeline = Pipeline(plan, [writer.open], live=live)
    for start in range(0, len(items), batch):
        pipeline.feed(Batch(items[start : start + batch]))
    pipeline.close()
    writer.close()
    return dataset


def in_ms(frames, name):
    return [None if t < 0 else (t - EPOCH_NS) // MS for t in column(frames, name).tolist()]


def test_pairing_is_by_time_and_misses_are_counted(tmp_path):
    items = arrivals(depth_left=range(0, 1000, 50), image_left=range(10, 1000, 100))
    frames = table(run(tmp_path, items), "frames")
    assert in_ms(frames, "jpeg_stamp_ns") == [
        t + 10 if t % 100 == 0 else None for t in range(0, 1000, 50)
    ]
    assert manifests(tmp_path)[0]["streams"]["image_left"]["unmatched"] == 10


def test_require_drops_and_counts_incomplete_rows(tmp_path):
    items = arrivals(depth_left=range(0, 1000, 50), image_left=range(10, 1000, 100))
    frames = table(run(tmp_path, items, require="image,depth"), "frames")
    assert column(frames, "frame_idx").tolist() == list(range(10))
    assert column(frames, "source_idx").tolist() == list(range(0, 20, 2))
    assert manifests(tmp_path)[0]["streams"]["frames"]["dropped"] == {"incomplete": 10}


@pytest.mark.parametrize("live", [False, True])
def test_labels_and_partners_that_start_late_leave_the_rest_whole(tmp_path, live):
    items = arrivals(
        image_left=range(0, 6000, 50), pose=range(3000, 6010, 10), image_right=range(4009, 6000, 50)
    )
    frames = table(run(tmp_path, items, live), "frames")
    assert in_ms(frames, "stamp_ns") == list(range(0, 6000, 50))
    x_m = column(frames, "pose")[:, 3]
    np.testing.assert_allclose(x_m, [np.nan] * 60 + list(np.arange(60, 120) / 20))
    # Live, the frame just before a stalled stream's return may have closed without it.
    late = manifests(tmp_path)[0]["streams"]["image_right"]["late"]
    assert late <= live
    right_ms = list(range(4009, 6000, 50))[late:]
    assert in_ms(frames, "jpeg_right_stamp_ns") == [None] * (80 + late) + right_ms


def test_microseconds_survive_and_events_alone_get_a_clock(tmp_path):
    run(tmp_path, arrivals(events_left=range(0, 200, 10), events_right=range(7, 200, 10)))
    left, right = (column(table(tmp_path, f"events_{side}"), "t_ns") for side in ("left", "right"))
    assert (left[:3] - EPOCH_NS).tolist() == [0, 1000, 2000]
    assert set(right - left) == {7 * MS}
    assert in_ms(table(tmp_path, "frames"), "stamp_ns") == [0, 50, 100, 150]


@pytest.mark.parametrize("live", [False, True])
def test_a_loop_gives_two_equal_episodes(tmp_path, live):
    stamps = {"depth_left": range(0, 10_000, 50), "image_left": range(3, 10_000, 31)}
    stamps |= {"events_left": range(0, 10_000, 30), "pose": range(0, 10_000, 10)}
    run(tmp_path, arrivals(**stamps) + arrivals(10_000, **stamps), live)
    assert len(manifests(tmp_path)) == 2
    for name in ("frames", "events_left", "poses"):
        assert_equal_tables(table(tmp_path, name, 0), table(tmp_path, name, 1), but=["episode_id"])


def test_another_clock_is_named_and_its_offset_restores_the_matches(tmp_path, caplog):
    items = arrivals(depth_left=range(0, 2000, 50), events_left=range(0, 2000, 30))
    items += arrivals(-3000, image_left=range(3000, 5000, 50))
    items.sort(key=lambda item: item.arrival_ns)
    with caplog.at_level(logging.WARNING):
        frames = table(run(tmp_path / "apart", items), "frames")
    assert [message[-34:] for message in caplog.messages] == ["time_offsets to image_left=-3.000."]
    assert frames["jpeg"].null_count == 40
    frames = table(run(tmp_path / "mended", items, time_offsets="image_left=-3"), "frames")
    assert in_ms(frames, "jpeg_stamp_ns") == in_ms(frames, "stamp_ns")


def test_a_drivers_first_2_s_are_an_episode_of_their_own_and_cause_no_warning(tmp_path, caplog):
    host_ms = EPOCH_NS // MS
    unset = range(-host_ms, 2000 - host_ms, 50)
    items = arrivals(host_ms, image_left=unset, events_left=unset)
    items += arrivals(image_left=range(2000, 4000, 50), events_left=range(2000, 4000, 50))
    items += arrivals(pose=range(0, 4010, 10))
    with caplog.at_level(logging.WARNING):
        run(tmp_path, sorted(items, key=lambda item: item.arrival_ns), live=True)
    assert caplog.messages == []
    frames = table(tmp_path, "frames", 1)
    assert in_ms(frames, "stamp_ns") == list(range(2000, 4000, 50))
    np.testing.assert_allclose(column(frames, "pose")[1:, 3], np.arange(41, 80) / 20)


def test_a_body_pose_needs_a_transform_or_a_tf_chain(tmp_path, caplog):
    items = arrivals(image_left=range(0, 2000, 50), pose=range(0, 2000, 10))
    with caplog.at_level(logging.INFO):
        assert np.isnan(
            column(table(run(tmp_path / "a", items, camera_poses=()), "frames"), "pose")
        ).all()
    assert len(table(tmp_path / "a", "poses")) == 200

    T_cam_body = [0, 1, 0, 0, -1, 0, 0, 2, 0, 0, 1, 0, 0, 0, 0, 1]
    half = np.sqrt(0.5)
    mount = Poses(np.array([0]), np.array([[2, 0, 0, 0, 0, half, half]]), "body", "optical")
    run(tmp_path / "b", items, camera_poses=(), T_cam_body=T_cam_body)
    run(tmp_path / "c", [Arrival("tf_static", mount), *items], camera_poses=())
    for name in "bc":
        pose = column(table(tmp_path / name, "frames"), "pose")[10].reshape(4, 4)
        np.testing.assert_allclose(
            pose[:3], [[0, -1, 0, 2.5], [1, 0, 0, 0], [0, 0, 1, 0]], atol=1e-12
        )


STAMPS = st.lists(st.integers(0, 3000) | st.integers(0, 200_000), max_size=25)


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(STAMPS, STAMPS, STAMPS, st.booleans(), st.randoms(use_true_random=False))
def test_whatever_the_stamps_received_is_written_plus_dropped(
    tmp_path_factory, events, images, depths, live, random
):
    stamps = {"events_left": [0, *events], "image_left": images, "depth_left": [0, *depths]}
    items = [Arrival(stream, sample(stream, t)) for stream in stamps for t in stamps[stream]]
    random.shuffle(items)
    dataset = run(tmp_path_factory.mktemp("any"), items, live)
    stored_ns = column(table(dataset, "events_left"), "t_ns")
    sent_ns = np.concatenate([i.sample.t_ns for i in items if i.stream == "events_left"])
    np.testing.assert_array_equal(np.sort(stored_ns), np.sort(sent_ns))
    for stream, sent in stamps.items():
        records = [m["streams"][stream] for m in manifests(dataset) if stream in m["streams"]]
        total = sum(record["written"] + sum(record["dropped"].values()) for record in records)
        assert total == sum(record["received"] for record in records)
        assert total == len(sent) * (3 if stream == "events_left" else 1)
