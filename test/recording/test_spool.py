"""A recorder that falls behind, and ``recover`` after it, give the rows of one that never did."""

import shutil
import subprocess
import sys
import time

import pytest
from support import drivers
from support.backlogs import Recorder, entries_of, record, types_of, with_news
from support.ros_data import converted, light
from support.ros_rig import assert_accounted, assert_same_rows, wait_until
from support.rows import column, manifests, table
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge.bags import open_bags
from mvsec_bridge.episodes.store.remove import remove
from mvsec_bridge.episodes.store.verify import verify
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.messages import Channel
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.recording import recovery, safekeeping, spool
from mvsec_bridge.recording.entries import Command
from mvsec_bridge.recording.marks import Mark
from mvsec_bridge.recording.planner import Planner
from mvsec_bridge.recording.worker import Worker
from mvsec_bridge.text.config import load_settings
from mvsec_bridge.wire.types import EVENT_PACKET


@pytest.fixture(autouse=True)
def small_spool(monkeypatch):
    monkeypatch.setattr(safekeeping, "_MARK_BYTES", 4 * 2**20)
    monkeypatch.setattr(spool, "_SEGMENT_BYTES", 2**20)
    monkeypatch.setattr(spool, "_BLOCK_BYTES", 2**18)


def recover(dataset):
    return recovery.recover(dataset, lambda fraction: None)


def behind(dataset, entries, sim=None, kept_up=0.3, worked_off=0.6, **settings):
    """Return a recorder that kept up for a part of the entries, and has spooled the rest."""
    recorder, split = Recorder(dataset, sim, **settings), int(kept_up * len(entries))
    recorder.receive(entries[:split], types_of(entries))
    recorder.work()
    recorder.receive(entries[split:])
    recorder.fall_behind()
    recorder.work(leave_bytes=(1 - worked_off) * recorder.backlog.bytes)
    return recorder


def assert_same_recording(dataset, reference):
    assert len(manifests(dataset)) == len(manifests(reference))
    for ours, theirs in zip(manifests(dataset), manifests(reference), strict=True):
        episode = ours["episode_id"]
        assert_same_rows(dataset, reference, episode, reference_episode=episode)
        for stream, counts in theirs["streams"].items():
            # A pause stores no images, so its frames that were open at the mark are not counted.
            for key in ["written"] if stream == "frames" else ["received", "dropped", "lost"]:
                assert ours["streams"][stream][key] == counts[key], (stream, key)
    assert kept_messages(dataset) == kept_messages(reference)
    assert_accounted(dataset)
    assert not (dataset / ".spool").exists()


def kept_messages(dataset):
    bags = open_bags(sorted(dataset.glob("other/*.mcap")))
    return sorted((t.name, t_ns, bytes(data)) for t, t_ns, data in bags.messages(bags.topics))


def test_catching_up_gives_the_rows_of_convert_and_trims_the_spool_on_the_way(tmp_path):
    sim = light()
    recorder = behind(tmp_path, entries_of(*sim.inputs), sim, kept_up=0.1, worked_off=0.95)
    on_disk = recorder.backlog.spool
    assert "run mvsec-bridge recover" in verify(tmp_path)[-1]
    assert recover(tmp_path) == [], "a running recorder is left alone"
    while (on_disk.folder / f"{0:015d}.segment").exists():
        recorder.worker.watch(is_patient=False)
    recorder.finish()
    assert_same_rows(tmp_path, converted(*sim.inputs))
    assert_accounted(tmp_path)


@pytest.mark.parametrize(
    "settings",
    [{"anchor": "clock"}, {"depth": "lidar", "pose_source": "lidar", "lidar_window": 0.2}],
)
def test_recover_gives_the_rows_of_convert_with_every_sensor(tmp_path, settings):
    sim = simulated(seconds=1)
    behind(tmp_path, entries_of(*sim.inputs), sim, **settings).crash()
    assert [manifest.state for manifest in recover(tmp_path)] == ["recovered"]
    assert_same_rows(tmp_path, converted(*sim.inputs, **settings))
    assert_accounted(tmp_path)


@pytest.mark.parametrize("worked_off", [0.05, 0.9])
def test_commands_and_cuts_take_effect_in_the_order_of_the_spool(tmp_path, worked_off):
    sim = light()
    commands = (0.2, Command.NEW_EPISODE), (0.5, Command.PAUSE), (0.7, Command.RESUME)
    entries = with_news(entries_of(*sim.inputs), *commands)
    record(tmp_path / "reference", entries, sim, episode_seconds=0.7)
    assert len(manifests(tmp_path / "reference")) == 5
    behind(tmp_path / "spooled", entries, sim, worked_off=worked_off, episode_seconds=0.7).crash()
    recover(tmp_path / "spooled")
    assert_same_recording(tmp_path / "spooled", tmp_path / "reference")


def test_indexes_go_on_after_a_jump_of_the_clock(tmp_path):
    sim = light()
    once = entries_of(*sim.inputs)
    entries = [*once, *((t_ns + 3_050_000_000, *rest) for t_ns, *rest in once)]
    record(tmp_path / "reference", entries, sim)
    behind(tmp_path / "spooled", entries, sim, kept_up=0.7, worked_off=0.3).crash()
    recover(tmp_path / "spooled")
    assert_same_recording(tmp_path / "spooled", tmp_path / "reference")


@pytest.mark.parametrize("encoding", ["evt3", "mono"])
def test_a_sensor_clock_keeps_its_origin(tmp_path, encoding):
    sent = drivers.driver(400, encoding, drivers.delays_ms(400, quickest=50))
    channel = Channel("/camera/events", EVENT_PACKET)
    behind(tmp_path, [(item.t_ns, channel, item.data()) for item in sent], kept_up=0.5).crash()
    recover(tmp_path)
    assert column(table(tmp_path, "events_left"), "t_ns").tolist() == drivers.times_ns(sent)
    assert manifests(tmp_path)[0]["losses"] == []


def test_a_restarted_driver_is_waited_for_until_its_origin_is_known(tmp_path):
    sent, channel = drivers.restarted("evt3", late_ms=30), Channel("/camera/events", EVENT_PACKET)
    writer, now_ns = DatasetSink(tmp_path, {}, live=True), time.time_ns()
    with Worker(Planner(load_settings(), None, None), writer) as worker:
        worker.backlog.add(
            [(now_ns + item.t_ns - sent[30].t_ns, channel, item.data()) for item in sent[:30]]
        )
        worker.begin({channel.topic: channel.type}, {channel.topic}, [], None)
        waits = 0
        for item in sent[30:]:
            worker.backlog.add([(time.time_ns(), channel, item.data())])
            worker.work(time.monotonic() + 60, lambda: True, may_wait=True)
            waits += worker.is_looking_ahead
        worker.end(lambda: False)
    writer.close()
    assert waits >= 4
    assert column(table(tmp_path, "events_left"), "t_ns").tolist() == drivers.times_ns(sent)


def test_recover_needs_no_ros_and_survives_itself_and_another_writer(tmp_path):
    sim, dataset = light(), tmp_path / "dataset"
    behind(dataset, entries_of(*sim.inputs), sim, kept_up=0.1, worked_off=0.1).crash()
    mvsec_bridge.convert(sim.inputs, dataset)

    def interrupt(fraction):
        if fraction > 0.7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        recovery.recover(dataset, interrupt)
    main = "import sys; sys.modules['rclpy'] = None; from mvsec_bridge.cli.app import main; main()"
    subprocess.run([sys.executable, "-c", main, "recover", dataset], check=True)
    for episode in (0, 1):
        assert_same_rows(dataset, converted(*sim.inputs), episode)
    assert_accounted(dataset)


def test_a_recorder_with_no_time_to_process_still_marks_its_spool(tmp_path):
    sim = light()
    recorder = behind(tmp_path, entries_of(*sim.inputs), sim, worked_off=0)
    mark = recorder.backlog.spool.read_mark
    wait_until(
        lambda: Mark.from_bytes(mark()).writer.run,
        lambda: "a mark",
        lambda: recorder.worker.watch(is_patient=False),
    )
    recorder.crash()
    recover(tmp_path)
    assert_same_rows(tmp_path, converted(*sim.inputs))


def test_a_spool_from_before_the_plan_is_recovered(tmp_path):
    sim = light()
    recorder = Recorder(tmp_path, sim)
    recorder.backlog.add(entries_of(*sim.inputs))
    recorder.fall_behind()
    recorder.crash()
    recover(tmp_path)
    assert_same_rows(tmp_path, converted(*sim.inputs))


def test_without_keep_raw_every_event_is_kept_and_the_missing_rows_are_named(tmp_path):
    sim = light()
    behind(tmp_path, entries_of(*sim.inputs), sim, keep_raw=False).crash()
    (manifest,) = recover(tmp_path)
    assert manifest.rows("events_left") == len(sim.truth.events("left"))
    assert manifest.num_frames > 0.8 * len(sim.truth.stamps("image_left"))
    assert "Without keep_raw" in manifest.losses[0].detail
    assert_accounted(tmp_path)


def test_damage_in_a_spool_costs_only_its_own_messages_and_a_damaged_mark_nothing(tmp_path):
    sim, dataset = light(), tmp_path / "dataset"
    behind(dataset, entries_of(*sim.inputs), sim, worked_off=0.05).crash()
    unmarked = shutil.copytree(dataset, tmp_path / "unmarked")
    segments = sorted(dataset.glob(".spool/*/*.segment"))
    for segment in (segments[2], segments[-1]):
        segment.write_bytes(segment.read_bytes()[:-1000] + bytes(500))
    (manifest,) = recover(dataset)
    assert manifest.losses[0].cause == "interrupted"
    assert 0.85 < manifest.rows("events_left") / len(sim.truth.events("left")) < 1
    assert_accounted(dataset)

    next(unmarked.glob(".spool/*/mark")).write_bytes(bytes(100))
    with pytest.raises(DatasetError, match="is damaged"):
        recover(unmarked)
    assert len(list(unmarked.glob(".spool/*/*.segment"))) == len(segments)


def test_removing_an_earlier_take_stores_no_sample_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(safekeeping, "_MARK_BYTES", 2**40)
    sim = simulated()
    entries = with_news(entries_of(*sim.inputs), (0.1, Command.NEW_EPISODE))
    recorder = behind(tmp_path, entries, sim, kept_up=0.85, worked_off=0.9)
    recorder.writer.close_shards()
    wait_until(lambda: not recorder.writer.queue_fill(), "the shards to close")
    recorder.crash()
    first = manifests(tmp_path)[0]
    assert first["state"] == "finished"
    removed = first["streams"]["imu_left"]["written"]
    remove(tmp_path, [0])
    recover(tmp_path)
    stored = sum(manifest["streams"]["imu_left"]["written"] for manifest in manifests(tmp_path))
    assert removed + stored == len(sim.truth.stamps("imu_left"))
    assert verify(tmp_path) == []


def test_an_episode_that_took_a_removed_ones_id_is_no_part_of_its_spool(tmp_path):
    sim, dataset = light(), tmp_path / "dataset"
    entries, other = entries_of(*sim.inputs), simulated(seconds=1)
    record(dataset, entries[:200], sim)
    behind(dataset, entries, sim, worked_off=0.05).crash()
    reference = shutil.copytree(dataset, tmp_path / "reference")
    for folder in (dataset, reference):
        remove(folder, [1])
    mvsec_bridge.convert(other.inputs, dataset)
    (ours,), (expected,) = recover(dataset), recover(reference)
    assert (ours.episode_id, expected.episode_id) == (2, 1)
    assert_same_rows(dataset, reference, 2, reference_episode=1)
    assert_same_rows(dataset, converted(*other.inputs), 1)
    assert_accounted(dataset)
