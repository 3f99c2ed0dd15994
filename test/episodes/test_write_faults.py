"""Writers that are killed, stopped, short of space or not alone. Each is a process of its own."""

import multiprocessing
import os
import resource
import shutil
import signal
import sys
import time

import numpy as np
import pyarrow.parquet as pq
import pytest
from support.episode_files import events_at, in_ns, rig, start, write
from support.rows import assert_equal_datasets, assert_equal_tables, column, manifests, table

import mvsec_bridge
from mvsec_bridge.cli.app import main
from mvsec_bridge.cli.commands import command_modules
from mvsec_bridge.episodes.store.recover import recover
from mvsec_bridge.episodes.store.verify import verify
from mvsec_bridge.episodes.write.shard_files import RECORDING, RowFile, file_kind
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.samples import Batch

STREAMS = {arrival.stream for arrival in rig(0, 50)}
TABLES = ("frames", "events_left", "imu", "poses", "images")
MEMORY_BYTES = 2 * 10**9
DEADLINE_S = 20

# Forked from a server that has done the imports, so that a test can afford dozens of processes.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    list(command_modules().values())
    + [
        f"mvsec_bridge.{name}"
        for name in ("conversion.converter", "sources.bag", "sources.recorded")
    ]
    + ["typer", "pytest"]
)


def _child(log, act, arguments, stop_at=None, stop=signal.SIGKILL, file_bytes=None):
    """``stop`` comes just before the process renames or removes its file number ``stop_at``."""
    for descriptor in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    if file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    steps = iter(range(10**9))

    def count_step(event, _):
        if event in ("os.rename", "os.remove") and next(steps) == stop_at:
            os.kill(os.getpid(), stop)

    sys.addaudithook(count_step)
    act(*arguments)


class Process:
    def __init__(self, folder, act, *arguments, **faults):
        self._log = folder / f"{time.monotonic_ns()}.log"
        self._process = PROCESSES.Process(
            target=_child, args=(self._log, act, arguments), kwargs=faults
        )
        self._process.start()

    def wait(self):
        self._process.join(DEADLINE_S)
        self.status = self._process.exitcode
        self._process.kill()
        self.output = self._log.read_text()
        assert self.status is not None, self.output
        assert "Traceback" not in self.output
        return self


def command(*arguments):
    sys.argv = ["mvsec-bridge", *map(str, arguments)]
    main()


def converting(source, dataset, *options):
    return command, "convert", source, "-o", dataset, "--no-rectify", *options


def record_until_killed(dataset, end_ms):
    writer, pipeline = start(dataset, STREAMS, live=True, keep_raw=True, gravity=(0, 0, -1))
    for t in range(0, end_ms, 50):
        pipeline.feed(Batch(list(rig(t, t + 50))))
        time.sleep(0.05)
    while writer.queue_fill():
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGKILL)


def record(dataset, start_ms, end_ms):
    try:
        write(dataset, rig(start_ms, end_ms), live=True)
    except DatasetError as error:
        sys.exit(f"error: {error}")


def assert_whole_shards(dataset):
    for path in dataset.glob("[!.]*/[!.]*"):
        if path.suffix != ".json":
            pq.ParquetFile(path).read().validate(full=True)


def assert_tidy(dataset):
    assert verify(dataset) == []
    assert not list(dataset.rglob(".*"))


def assert_prefix(dataset, whole):
    for name in TABLES:
        found, expected = table(dataset, name, 0), table(whole, name)
        if key := {"imu": "stream", "poses": "source", "images": "stream"}.get(name):
            found, expected = (
                t.filter(column(t, key) == t[key][0].as_py()) for t in (found, expected)
            )
        assert_equal_tables(found, expected[: len(found)], but=["num_frames_in_episode", "gravity"])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write(tmp_path_factory.mktemp("source"), [events_at(np.arange(400))])


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """What a recorder left that was killed after four seconds."""
    folder = tmp_path_factory.mktemp("killed")
    assert Process(folder, record_until_killed, folder / "dataset", 4000).wait().status == -9
    return folder / "dataset"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return write(tmp_path_factory.mktemp("whole"), rig(0, 4000), keep_raw=True)


def test_a_killed_recorder_loses_under_three_seconds(killed, whole, tmp_path):
    dataset = shutil.copytree(killed, tmp_path / "dataset")
    assert_whole_shards(dataset)
    assert "unfinished" in verify(dataset)[0]
    assert ", recovered" in Process(tmp_path, command, "recover", dataset).wait().output
    assert_tidy(dataset)
    assert_prefix(dataset, whole)
    (manifest,) = manifests(dataset)
    for stream, name in (("events_left", "t_ns"), ("frames", "stamp_ns")):
        last_ns = column(table(dataset, stream), name)[-1]
        assert in_ns(1000) < last_ns <= manifest["streams"][stream]["last_ns"]
    assert column(table(dataset, "frames"), "gravity")[0].tolist() == [0, 0, -1]
    assert "needed recovery" in Process(tmp_path, command, "recover", dataset).wait().output
    mvsec_bridge.convert(dataset, tmp_path / "again", rectify=False)
    assert_equal_tables(table(dataset, "events_left"), table(tmp_path / "again", "events_left"))


def test_the_next_start_recovers_and_stores_nothing_twice(killed, tmp_path):
    dataset = write(shutil.copytree(killed, tmp_path / "dataset"), rig(5000, 5200))
    assert [manifest["state"] for manifest in manifests(dataset)] == ["recovered", "finished"]
    assert (np.diff(column(table(dataset, "events_left"), "t_ns")) > 0).all()
    assert_tidy(dataset)


def test_journals_and_open_shards_may_end_anywhere(killed, whole, tmp_path):
    rng = np.random.default_rng(0)
    for attempt in range(8):
        dataset = shutil.copytree(killed, tmp_path / str(attempt))
        for path in sorted([*dataset.glob("*/.*.journal"), *dataset.glob("*/.*.open")]):
            size = path.stat().st_size
            os.truncate(path, int(size * rng.uniform(0.7, 1)) if attempt else 0)
            # After a power cut, a file may have its length but not its last bytes.
            os.truncate(path, size if attempt % 2 else path.stat().st_size)
        recover(dataset)
        assert_tidy(dataset)
        if attempt:
            assert_prefix(dataset, whole)


def test_pictures_in_a_journal_of_rows_are_recovered(whole, tmp_path):
    """Releases up to commit 8a6f62a kept raw pictures that way."""
    rows, path = table(whole, "images")[:5], tmp_path / "images/000000-0000.parquet"
    shard = RowFile(path, 0, RECORDING)
    shard.copy(rows)
    shard.abandon()
    file_kind("images").restore(path)
    assert_equal_tables(pq.read_table(path), rows)


def test_recover_may_be_killed_at_every_step(killed, tmp_path):
    expected = shutil.copytree(killed, tmp_path / "expected")
    recover(expected)
    for step in range(100):
        dataset = shutil.copytree(killed, tmp_path / str(step))
        status = Process(tmp_path, recover, dataset, stop_at=step).wait().status
        assert_whole_shards(dataset)
        recover(dataset)
        assert_tidy(dataset)
        assert_equal_datasets(dataset, expected)
        assert manifests(dataset) == manifests(expected)
        if status == 0:
            break
    assert 15 < step < 99


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_convert_may_be_stopped_at_every_step(source, tmp_path, stop):
    mvsec_bridge.convert(source, tmp_path / "expected", rectify=False)
    for step in range(100):
        dataset = tmp_path / str(step)
        run = Process(tmp_path, *converting(source, dataset), stop_at=step, stop=stop).wait()
        assert_whole_shards(dataset)
        if stop == signal.SIGTERM and any(dataset.glob("*/*.parquet")):
            assert verify(dataset) == []
        mvsec_bridge.convert(source, dataset, rectify=False)
        assert_tidy(dataset)
        assert_equal_datasets(dataset, tmp_path / "expected")
        if run.status == 0:
            break
    assert 10 < step < 99


@pytest.mark.parametrize("file_bytes", [2000, 6000, 100_000])
def test_convert_on_a_full_disk_says_so_and_harms_nothing(whole, tmp_path, file_bytes):
    dataset = write(tmp_path / "dataset", rig(0, 100))
    before = {path: path.read_bytes() for path in dataset.rglob("*") if path.is_file()}
    run = Process(tmp_path, *converting(whole, dataset), file_bytes=file_bytes).wait()
    assert run.status == 1
    assert run.output.splitlines()[-1].startswith(f"error: Cannot write to {dataset}: File too")
    assert {path: path.read_bytes() for path in dataset.rglob("*") if path.is_file()} == before


def test_a_recorder_and_recover_on_a_full_disk_keep_what_was_journalled(whole, tmp_path):
    dataset = tmp_path / "dataset"
    run = Process(tmp_path, record, dataset, 0, 4000, file_bytes=330_000).wait()
    assert "free space. Then run mvsec-bridge recover" in run.output
    assert_whole_shards(dataset)
    run = Process(tmp_path, command, "recover", dataset, file_bytes=3000).wait()
    assert run.output.startswith(f"error: Cannot write to {dataset}: File too large")
    recover(dataset)
    assert_tidy(dataset)
    frames = table(dataset, "frames")
    assert len(frames) > 0
    assert_equal_tables(
        frames, table(whole, "frames")[: len(frames)], but=["num_frames_in_episode"]
    )


def test_writers_side_by_side_each_get_an_episode_and_twins_only_one(source, whole, tmp_path):
    dataset = tmp_path / "dataset"
    tasks = [converting(path, dataset) for path in (whole, source, source)]
    tasks += [(record, dataset, 9000, 9100), (record, dataset, 9500, 9650)]
    for process in [Process(tmp_path, *task) for task in tasks]:
        assert process.wait().status == 0, process.output
    assert_tidy(dataset)
    assert sorted(len(table(dataset, "frames", number)) for number in range(4)) == [2, 3, 8, 80]
    assert len(manifests(dataset)) == 4
    for path in dataset.glob("*/*.parquet"):
        assert set(column(pq.read_table(path), "episode_id")) == {int(path.name[:6])}


def test_an_output_that_cannot_be_written_gets_one_line(source, tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "dangling").symlink_to(tmp_path / "unmounted" / "disk")
    for output in (tmp_path / name for name in ("file", "file/inner", "dangling", "x" * 300)):
        run = Process(tmp_path, *converting(source, output)).wait()
        assert run.status == 1
        assert run.output.startswith(f"error: Cannot write to {output}")
        assert run.output.count("\n") == 1
    assert (tmp_path / "file").read_text() == "mine"
