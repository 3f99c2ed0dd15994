"""A dataset that is damaged, shared or published, as ``convert`` and ``open_dataset`` meet it."""

import errno
import fcntl
import multiprocessing
import shutil
from pathlib import Path

import pytest
from support.episode_files import rig, start
from support.running import cli, error_line

import mvsec_bridge
from mvsec_bridge.episodes.store import catalogue
from mvsec_bridge.episodes.store.verify import verify
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.samples import Batch, Loss

INPUTS = Path(__file__).parents[1] / "data" / "first-release" / "inputs"
BAGS = [INPUTS / name for name in ("clean.bag", "lone_imu.bag", "twelve_bits.bag")]


def convert(inputs, dataset, **options):
    return len(mvsec_bridge.convert(inputs, dataset, rectify=False, **options).episodes)


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"PAR1")])
def test_a_recording_with_a_missing_or_cut_shard_is_converted_again(tmp_path, caplog, harm):
    assert convert(BAGS[0], tmp_path, episode_seconds=0.1) == 2
    harm(tmp_path / "imu" / "000001-0000.parquet")
    assert convert(BAGS[0], tmp_path, episode_seconds=0.1) == 2
    assert "missing or cut" in caplog.text
    assert convert(BAGS[0], tmp_path, episode_seconds=0.1) == 0


def test_shards_without_a_manifest_are_refused_unless_it_is_on_its_way(tmp_path):
    convert(BAGS, tmp_path)
    staged = tmp_path / ".staging" / ("0" * 32)
    (staged / "episodes").mkdir(parents=True)
    shutil.move(tmp_path / "episodes" / "000002.json", staged / "episodes")
    with pytest.raises(DatasetError, match=r"lost its manifest.*000002\.json"):
        mvsec_bridge.open_dataset(tmp_path)
    (staged / "committed").touch()
    assert len(mvsec_bridge.open_dataset(tmp_path).episodes) == 2


def test_no_manifest_is_read_again_for_each_recording(tmp_path, monkeypatch):
    convert(BAGS[0], tmp_path, episode_seconds=0.1)
    read, load = [], catalogue.load_manifest
    monkeypatch.setattr(catalogue, "load_manifest", lambda *at: read.append(at[1]) or load(*at))
    assert convert(BAGS, tmp_path) == 3
    assert read == [0, 1, 2, 3, 4]
    assert verify(tmp_path) == []


def test_a_recorder_sees_what_others_add_and_delete_meanwhile(tmp_path):
    convert(BAGS[0], tmp_path)
    streams = {arrival.stream for arrival in rig(0, 50)}
    writer, pipeline = start(tmp_path, streams, live=True)
    convert(BAGS[1:], tmp_path)
    for path in tmp_path.glob("*/000000*"):
        path.unlink()
    pipeline.feed(Batch(list(rig(0, 100))))
    pipeline.close()
    assert [manifest.episode_id for manifest in writer.close()] == [3]
    assert verify(tmp_path) == []


def test_jobs_run_in_a_daemonic_worker(tmp_path):
    options = {"rectify": False, "jobs": 2}
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert len(pool.apply(mvsec_bridge.convert, (BAGS, tmp_path), options).episodes) == 3


def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(DatasetError, match=r"no locks.*local disk"):
        convert(BAGS[0], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_losses_from_before_the_input_carry_over_and_are_no_damage(tmp_path):
    (first,) = mvsec_bridge.convert(
        INPUTS / "packet_gap.bag", tmp_path / "a", rectify=False
    ).episodes
    first.lose(Loss("events_left", "overflow", 3, "The queue was full."))
    first.count("events_left", "interrupted", 7)
    first.leave_unread("/gps", 4)
    first.save(tmp_path / "a")
    (second,) = mvsec_bridge.convert(tmp_path / "a", tmp_path / "b", rectify=False).episodes
    lost = second.streams["events_left"].lost
    assert (lost["packet_gap"], lost["overflow"], lost["interrupted"]) == (2, 3, 7)
    assert second.unread == {"/gps": 4}


def test_names_reach_the_terminal_without_control_characters(tmp_path):
    bad = tmp_path / "red\x1b[31m\x9b.bag"
    bad.write_text("not a bag")
    result = cli("convert", bad, BAGS[2], "-o", tmp_path / "out", "--no-rectify")
    assert str(tmp_path / "red?[31m?.bag") in error_line(result)
    assert all(line.isprintable() for line in result.stderr.splitlines())
