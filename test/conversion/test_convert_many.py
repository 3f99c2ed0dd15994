"""Many recordings: order, skipping, workers and a cluster."""

import os
import shutil
import signal
import subprocess
import time

import pytest
from support.rows import assert_equal_datasets, manifests
from support.running import COMMAND, cli, error_line
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge.sources.find import find_recordings

SMALL = {"seconds": 0.3, "streams": "events,poses", "event_rate": 50_000}


@pytest.fixture
def folder(tmp_path):
    """Three recordings of two bags each, whose names do not sort as text."""
    for seed in (1, 2, 10):
        simulation = simulated(**SMALL, seed=seed)
        (tmp_path / "in").mkdir(exist_ok=True)
        shutil.copy(simulation.data, tmp_path / "in" / f"flight{seed}_data.bag")
        shutil.copy(simulation.gt, tmp_path / "in" / f"flight{seed}_gt.bag")
        shutil.copy(simulation.camchain, tmp_path / "in")
    return tmp_path / "in"


def trajectories(dataset):
    return [manifest["plan"]["trajectory"] for manifest in manifests(dataset)]


def test_data_and_gt_pair_up_in_any_order_and_across_folders(folder, tmp_path):
    moved = shutil.move(folder / "flight2_gt.bag", tmp_path / "Flight2_GT.BAG")
    inputs = [moved, folder / "flight1_data.bag", folder / "flight2_data.bag"]
    assert [[p.name for p in found.paths] for found in find_recordings(inputs)] == [
        ["flight2_data.bag", "Flight2_GT.BAG"],
        ["flight1_data.bag"],
    ]
    assert [len(found.paths) for found in find_recordings(inputs, merge=True)] == [3]


def test_jobs_give_the_serial_rows_and_a_bad_recording_stops_no_other(folder, tmp_path):
    mvsec_bridge.convert(folder, tmp_path / "serial")
    assert trajectories(tmp_path / "serial") == ["flight1", "flight2", "flight10"]
    (folder / "flight3.bag").write_text("not a bag")
    for jobs in (1, 2):
        result = cli("convert", folder, "-o", tmp_path / str(jobs), "--jobs", jobs)
        assert "flight3.bag" in error_line(result)
        assert_equal_datasets(tmp_path / "serial", tmp_path / str(jobs))


def test_only_equal_content_calibration_and_settings_are_skipped(folder, tmp_path):
    dataset, pair = tmp_path / "out", [folder / "flight1_data.bag", folder / "flight1_gt.bag"]

    def added(**options):
        return len(mvsec_bridge.convert(pair, dataset, **options).episodes)

    assert [added(), added(), added(slop=0.02), added(again=True)] == [1, 0, 1, 1]
    content, stat = bytearray(pair[0].read_bytes()), pair[0].stat()
    pair[0].write_bytes(content)
    assert added() == 0

    events = simulated(**SMALL, seed=1).truth.events("left")
    seconds, nanoseconds = divmod(int(events.t_ns[500]), 10**9)
    record = b"".join(v.tobytes() for v in (events.x[500], events.y[500]))
    record += seconds.to_bytes(4, "little") + nanoseconds.to_bytes(4, "little")
    content[content.index(record) + len(record)] ^= 1
    pair[0].write_bytes(content)
    os.utime(pair[0], ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert added() == 1

    (camchain,) = folder.glob("*.yaml")
    camchain.write_text(camchain.read_text().replace("equidistant", "radtan"))
    assert added() == 1


def test_a_second_run_redoes_only_what_is_missing(folder, tmp_path):
    mvsec_bridge.convert(sorted(folder.glob("flight1_*")), tmp_path / "out")
    result = cli("convert", folder, "-o", tmp_path / "out", "--jobs", 2)
    assert result.stderr.count("Skipped") == 1
    assert trajectories(tmp_path / "out") == ["flight1", "flight2", "flight10"]


def test_a_cluster_that_loses_a_worker_gives_the_serial_rows(folder, tmp_path):
    distributed = pytest.importorskip("distributed")
    inputs = [*simulated().inputs, folder]
    mvsec_bridge.convert(inputs, tmp_path / "serial")
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        arguments = ["convert", *inputs, "-o", tmp_path / "out"]
        command = [*COMMAND, *map(str, arguments), "--scheduler", cluster.scheduler_address]
        with subprocess.Popen(command) as process:
            pids = [nanny.pid for nanny in cluster.workers.values()]
            os.kill(writer_of_first_episode(pids), signal.SIGKILL)
            assert process.wait(120) == 0
    assert_equal_datasets(tmp_path / "serial", tmp_path / "out")
    assert len(manifests(tmp_path / "out")) == 4
    assert cli("verify", tmp_path / "out").returncode == 0


def writer_of_first_episode(pids):
    import psutil

    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        for pid in pids:
            paths = [file.path for file in psutil.Process(pid).open_files()]
            if any("events_left/.000000-" in path for path in paths):
                return pid
        time.sleep(0.005)
    raise TimeoutError("no worker began to write")
