"""Helper processes change how long a conversion takes, and nothing else."""

import gc
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support.rows import manifests
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge.conversion.cores import helpers_for
from mvsec_bridge.conversion.task import Task
from mvsec_bridge.runtime.helpers import Helpers
from mvsec_bridge.sources.find import find_recordings
from mvsec_bridge.text.config import load_settings

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="helpers need Linux")


def wait_for(condition):
    deadline_s = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline_s
        time.sleep(0.01)
    return found


def helper_pid(helpers):
    return wait_for(lambda: {helpers.submit(os.getpid).result()} - {os.getpid()}).pop()


def state_and_parent(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return "Z", ""


def cpu_ms(pid):
    # The id of a process's CPU clock, as clock_getcpuclockid gives it on Linux.
    return time.clock_gettime_ns(~pid << 3 | 2) // 10**6


def is_running(pid):
    return state_and_parent(pid)[0] != "Z"


@pytest.fixture
def helpers():
    with closing(Helpers(1, "numpy")) as started:
        helper_pid(started)
        yield started


def shard_bytes(folder, inputs, helpers, **settings):
    (recording,) = find_recordings(inputs)
    Task(recording, load_settings(**settings)).run(folder, 0, helpers=helpers)
    shards = [shard["path"] for manifest in manifests(folder) for shard in manifest["shards"]]
    return {name: (folder / name).read_bytes() for name in shards}


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({}, {}),
        ({}, {"anchor": "image", "compensate_motion": True, "keep_raw": True, "shard_mb": 1}),
        ({}, {"rectify": False, "episode_seconds": "0.3", "require": "image,pose"}),
        ({}, {"depth": "lidar"}),
        ({"format": "tum"}, {}),
    ],
)
def test_helpers_and_threads_write_the_same_bytes(tmp_path, helpers, caplog, options, settings):
    inputs, pid = simulated(**options).inputs, helper_pid(helpers)
    before = cpu_ms(pid)
    helped = shard_bytes(tmp_path / "helped", inputs, helpers, **settings)
    assert cpu_ms(pid) > before
    assert "helper" not in caplog.text
    assert any(name.startswith("frames") for name in helped)
    assert helped == shard_bytes(tmp_path / "threads", inputs, None, **settings)


def test_two_helpers_keep_the_order_of_the_rows(tmp_path):
    inputs, pids = simulated().inputs, set()

    def are_both_up():
        jobs = [helpers.submit(os.getpid) for _ in range(20)]
        pids.update(job.result() for job in jobs)
        return len(pids - {os.getpid()}) == 2

    with closing(Helpers(2, "mvsec_bridge.pipeline.frame_job")) as helpers:
        wait_for(are_both_up)
        helped = shard_bytes(tmp_path / "helped", inputs, helpers)
    assert helped == shard_bytes(tmp_path / "threads", inputs, None)


def test_a_helper_that_dies_over_its_work_costs_no_row(tmp_path, helpers, caplog):
    inputs, pid = simulated().inputs, helper_pid(helpers)
    os.kill(pid, signal.SIGSTOP)
    killer = subprocess.Popen(["sh", "-c", f"sleep 1; kill -KILL {pid}"])
    helped = shard_bytes(tmp_path / "helped", inputs, helpers)
    assert killer.wait() == 0
    assert caplog.text.count("A helper process has ended") == 1
    assert helped == shard_bytes(tmp_path / "threads", inputs, None)


def test_the_caller_does_what_the_helper_has_no_room_for(helpers):
    pid = helper_pid(helpers)
    os.kill(pid, signal.SIGSTOP)
    jobs = [helpers.submit(os.getpid) for _ in range(50)]
    assert not jobs[0].done()
    os.kill(pid, signal.SIGCONT)
    assert (jobs[0].result(), jobs[-1].result()) == (pid, os.getpid())


def test_an_error_is_raised_in_the_caller_and_the_helper_goes_on(helpers, caplog):
    pid = helper_pid(helpers)
    with pytest.raises(ValueError, match="seven"):
        helpers.submit(int, "seven").result()
    assert "A helper process failed at a job (ValueError" in caplog.text
    assert helpers.submit(os.getpid).result() == pid


def test_arguments_and_results_of_any_size_come_through(helpers):
    for count in (10, 5_000_000, 10):
        assert helpers.submit(np.sum, np.arange(count)).result() == count * (count - 1) // 2
        np.testing.assert_array_equal(helpers.submit(np.arange, count).result(), np.arange(count))


def test_a_helper_that_cannot_start_is_not_missed(monkeypatch):
    with closing(Helpers(1, "no_such_module")) as helpers:
        assert helpers.submit(os.getpid).result() == os.getpid()
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    with closing(Helpers(1, "numpy")) as helpers:
        assert helpers.submit(os.getpid).result() == os.getpid()


def test_a_default_socket_timeout_stops_no_helper():
    socket.setdefaulttimeout(0.01)
    try:
        with closing(Helpers(1)) as helpers:
            pid = helper_pid(helpers)
            helpers.submit(time.sleep, 0.1).result()
            assert helpers.submit(os.getpid).result() == pid
    finally:
        socket.setdefaulttimeout(None)


@pytest.mark.parametrize(
    ("where", "name", "value"),
    [(sys, "executable", None), (resource, "getrlimit", lambda _: (10**9, 10**9))],
)
def test_no_helper_starts_without_an_interpreter_or_room(monkeypatch, where, name, value):
    monkeypatch.setattr(where, name, value)
    with helpers_for(1) as helpers:
        assert not helpers._helpers


def test_a_helper_imports_nothing_from_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit")
    monkeypatch.setattr(sys, "path", [os.path.abspath(entry) for entry in sys.path])
    monkeypatch.chdir(tmp_path)
    with closing(Helpers(1, "numpy")) as helpers:
        assert is_running(helper_pid(helpers))


def test_a_helper_ends_with_a_caller_that_is_killed():
    script = """
import os
from mvsec_bridge.runtime.helpers import Helpers
helpers = Helpers(1, "os")
while (pid := helpers.submit(os.getpid).result()) == os.getpid(): pass
print(pid, flush=True)
os.kill(os.getpid(), 9)
"""
    pid = int(subprocess.run([sys.executable, "-c", script], capture_output=True).stdout)
    wait_for(lambda: not is_running(pid))


def test_convert_leaves_no_process_and_no_open_file(tmp_path):
    def held():
        pids = filter(str.isdigit, os.listdir("/proc"))
        children = [pid for pid in pids if state_and_parent(pid)[1] == str(os.getpid())]
        return len(children), len(os.listdir("/proc/self/fd"))

    inputs = simulated().inputs
    mvsec_bridge.convert(inputs, tmp_path / "first")
    gc.collect()
    before, during = held(), []
    mvsec_bridge.convert(inputs, tmp_path / "second", progress=lambda _: during.append(held()))
    assert held() == before
    assert (during[0][0] > before[0]) == (len(os.sched_getaffinity(0)) > 1)


@pytest.mark.parametrize(
    ("cores", "jobs", "count"), [(1, 1, 0), (2, 1, 1), (2, 2, 0), (2, 4, 0), (4, 2, 1), (64, 1, 2)]
)
def test_jobs_share_the_cores(monkeypatch, cores, jobs, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
    with helpers_for(jobs) as helpers:
        assert len(helpers._helpers) == count


def test_more_helpers_start_only_while_the_others_are_full():
    with closing(Helpers(3)) as helpers:
        helper_pid(helpers)
        for _ in range(50):
            helpers.submit(os.getpid).result()
        assert len(helpers._helpers) == 2

        def is_third_up():
            for job in [helpers.submit(time.sleep, 0.005) for _ in range(20)]:
                job.result()
            return len(helpers._helpers) == 3

        wait_for(is_third_up)
        assert is_third_up()
