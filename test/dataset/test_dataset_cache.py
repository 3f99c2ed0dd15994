"""The life of the Arrow copy. test_dataset.py checks what is read through it."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from support.episode_files import in_ns, rig, write

from mvsec_bridge import BridgeError, open_dataset
from mvsec_bridge.episodes.store.verify import verify


@pytest.fixture
def dataset(tmp_path):
    return write(tmp_path / "données 1", rig(0, 200))


def copies(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.rglob("*.arrow")}


def assert_holds(data, *times_ms):
    assert [frame.stamp_ns for frame in data] == in_ns(times_ms).tolist()
    assert data[-1].events().t_ns.tolist() == in_ns(times_ms[-1] + np.arange(-50, 0, 0.5)).tolist()


def test_reading_needs_only_the_copy_and_keeps_no_file_open(dataset):
    expected, descriptors = dict(open_dataset(dataset)[2]), os.listdir("/proc/self/fd")
    data = open_dataset(dataset, cache=True)
    for shard in dataset.glob("*/*.parquet"):
        shard.write_bytes(b"")
    np.testing.assert_equal(dict(data[2]), expected)
    assert_holds(data, 0, 50, 100, 150)
    assert len(data[2].imu()) == 2
    assert os.listdir("/proc/self/fd") == descriptors


def test_other_readers_do_not_see_it(dataset):
    open_dataset(dataset, cache=True)
    assert copies(dataset)
    assert verify(dataset) == []
    assert len(pq.read_table(dataset / "frames")) == 4
    assert duckdb.sql(f"select count(*) from '{dataset}/**/frames/*.parquet'").fetchall() == [(4,)]


def test_an_added_episode_is_copied_alone(dataset):
    open_dataset(dataset, cache=True)
    before = copies(dataset)
    write(dataset, rig(500, 600))
    assert_holds(open_dataset(dataset, cache=True), 0, 50, 100, 150, 500, 550)
    assert before.items() < copies(dataset).items()


def test_a_replaced_dataset_gets_a_new_copy(dataset, tmp_path):
    write(dataset, rig(500, 600))
    open_dataset(dataset, cache=tmp_path / "fast")
    before = copies(tmp_path / "fast")
    assert not copies(dataset)
    shutil.rmtree(dataset)
    write(dataset, rig(1000, 1200))
    assert_holds(open_dataset(dataset, cache=tmp_path / "fast"), 1000, 1050, 1100, 1150)
    assert before.keys().isdisjoint(copies(tmp_path / "fast"))


def test_datasets_can_share_a_cache_folder(dataset, tmp_path):
    other = write(tmp_path / "other", rig(500, 600))
    open_dataset(dataset, cache=str(tmp_path / "fast"))
    before = copies(tmp_path / "fast")
    assert_holds(open_dataset(other, cache=str(tmp_path / "fast")), 500, 550)
    assert before.items() < copies(tmp_path / "fast").items()


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_copy_cut_short_is_rebuilt(dataset, kept):
    open_dataset(dataset, cache=True)
    for path in dataset.rglob("*.arrow"):
        os.truncate(path, int(path.stat().st_size * kept))
    assert_holds(open_dataset(dataset, cache=True), 0, 50, 100, 150)


def test_a_worker_rebuilds_a_deleted_copy(dataset):
    pickled = pickle.dumps(open_dataset(dataset, cache=True))
    shutil.rmtree(dataset / ".arrow_cache")
    assert_holds(pickle.loads(pickled), 0, 50, 100, 150)


def open_with_the_others(dataset, barrier, results):
    barrier.wait()
    assert_holds(open_dataset(dataset, cache=True), 0, 50, 100, 150)
    results.put(copies(dataset))


def test_workers_that_start_at_once_build_it_once(dataset):
    context = multiprocessing.get_context("fork")
    shared = dataset, context.Barrier(6), context.Queue()
    workers = [context.Process(target=open_with_the_others, args=shared) for _ in range(6)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 6
    assert [shared[2].get() for _ in workers] == [copies(dataset)] * 6
    assert not list(dataset.glob(".arrow_cache/.*"))


@pytest.fixture
def make_read_only(dataset, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    # Root may write anywhere, so file modes cannot stand in for a read-only mount.
    return lambda: monkeypatch.setattr(
        os, "access", lambda path, _: not path.is_relative_to(dataset)
    )


def test_a_read_only_dataset_is_cached_at_home(dataset, make_read_only, tmp_path, caplog):
    make_read_only()
    assert_holds(open_dataset(dataset, cache=True), 0, 50, 100, 150)
    assert copies(tmp_path / "home")
    assert not (dataset / ".arrow_cache").exists()
    assert str(tmp_path / "home") in caplog.text


def test_a_read_only_dataset_uses_the_copy_that_it_has(dataset, make_read_only, tmp_path):
    open_dataset(dataset, cache=True)
    make_read_only()
    assert_holds(open_dataset(dataset, cache=True), 0, 50, 100, 150)
    assert not (tmp_path / "home").exists()


def test_a_cache_that_cannot_be_written_is_named(dataset, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BridgeError, match=r"Cannot write the cache in .*file"):
        open_dataset(dataset, cache=tmp_path / "file")


def test_a_full_disk_leaves_no_part_behind(dataset):
    script = (
        "import resource, sys, mvsec_bridge\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))\n"
        "mvsec_bridge.open_dataset(sys.argv[1], cache=True)"
    )
    command = [sys.executable, "-B", "-c", script, dataset]
    failed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "DatasetError: Cannot write the cache" in failed.stderr
    assert not list(dataset.glob(".arrow_cache/*"))
    assert_holds(open_dataset(dataset, cache=True), 0, 50, 100, 150)
