"""Real nodes in processes of their own, on loopback, and a node in the test to talk to them."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

from mvsec_bridge.episodes.format.tables import TABLES
from mvsec_bridge.episodes.store.verify import verify
from mvsec_bridge.nodes import message_packages
from mvsec_bridge.nodes.environment import private_domain, profile_environment
from support import rows
from support.rows import assert_equal_tables, manifests

DEADLINE_S = 120
# A prelude for tests that would only sit out the planning and the diagnostics' period.
QUICK = (
    "from mvsec_bridge.nodes.live import health, loop; loop._PLANNING_S = health._PERIOD_S = 0.2\n"
)


def upstream(*modules):
    """Skip a test unless these packages of a full ROS 2 installation are there."""

    def is_there(module):
        with suppress(ImportError):
            return find_spec(module) is not None
        return False

    absent = [module for module in modules if not is_there(module)]
    return pytest.mark.skipif(bool(absent), reason=f"ROS 2's {', '.join(absent)} is not installed")


def wait_until(condition, what, step=lambda: time.sleep(0.02)):
    deadline = time.monotonic() + DEADLINE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what()}"
        step()
    return result


def assert_within(seconds, since):
    """Check a promised delay. It stretches by as much as other work crowds the cores."""
    crowding = max(1, os.getloadavg()[0] / len(os.sched_getaffinity(0)))
    assert time.monotonic() - since < seconds * crowding


class Process:
    """``output`` holds stdout and stderr so far."""

    def __init__(self, command, **options):
        self.popen = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            **options,
        )
        self.output = ""
        self.shared_memory = set()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.popen.stdout as lines:
            for line in lines:
                self.output += line

    def wait_for(self, pattern):
        def search():
            has_ended = not self._reader.is_alive()
            found = re.search(pattern, self.output)
            assert found or not has_ended, f"ended without {pattern!r}:\n{self.output}"
            return found

        return wait_until(search, lambda: f"{pattern!r} in:\n{self.output}")

    def send(self, number):
        if number == signal.SIGKILL:
            maps = Path(f"/proc/{self.popen.pid}/maps").read_text()
            self.shared_memory |= set(re.findall(r"/dev/shm/(fast\w+)", maps))
        os.killpg(self.popen.pid, number)

    def throttle(self, until, period_s=0.25):
        """Let it run for a fifth of the time."""
        while not until():
            self.send(signal.SIGSTOP)
            time.sleep(0.8 * period_s)
            self.send(signal.SIGCONT)
            time.sleep(0.2 * period_s)

    def finish(self, status=0):
        wait_until(lambda: self.popen.poll() is not None, lambda: f"the end of:\n{self.output}")
        self._reader.join(DEADLINE_S)
        assert self.popen.returncode == status, self.output
        assert "Traceback" not in self.output, self.output
        return self.output

    def interrupt(self):
        self.send(signal.SIGINT)
        return self.finish()


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.dataset = folder / "recorded"
        self._domains = ExitStack()
        self.environment = os.environ | self._domains.enter_context(private_domain())
        self._processes = []
        self._node = None

    def move_to_a_new_domain(self):
        """Leave behind a killed node, which others would wait for until its lease ends."""
        self.environment |= self._domains.enter_context(private_domain())

    def start(self, *command, **options):
        self._processes.append(Process(command, env=self.environment, cwd=self.folder, **options))
        return self._processes[-1]

    def python(self, *arguments, **options):
        return self.start(sys.executable, *arguments, **options)

    def executable(self, name, *ros_args, **parameters):
        words = [word for key, value in parameters.items() for word in ("-p", f"{key}:={value}")]
        return self.python("-m", f"mvsec_bridge.nodes.{name}", "--ros-args", *words, *ros_args)

    def record(self, *arguments, prelude="", **options):
        """Start the recorder and wait until it is ready. ``prelude`` runs in its process first."""
        main = f"{prelude}\nfrom mvsec_bridge.cli.app import main\nmain()"
        recorder = self.python("-c", main, "record", "-o", self.dataset, *arguments, **options)
        recorder.wait_for(r"\bready\b")
        return recorder

    def play(self, *arguments):
        return self.python("-m", "mvsec_bridge", "play", *arguments)

    def record_playback(self, bags, *arguments, play=("--rate", "0"), **options):
        """Play the bags into the recorder, press Ctrl-C, and return what the recorder printed."""
        player = self.play(*bags, "--wait-for", "recorder", *play)
        recorder = self.record(*arguments, **options)
        player.finish()
        return recorder.interrupt()

    @property
    def node(self):
        """A node in the test's own process, which spins only inside ``spin_until``."""
        if self._node is None:
            import rclpy
            from rclpy.executors import SingleThreadedExecutor
            from rclpy.signals import SignalHandlerOptions

            context = rclpy.Context()
            with pytest.MonkeyPatch.context() as patch:
                for name, value in (self.environment | profile_environment()).items():
                    patch.setenv(name, value)
                rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
                self._node = rclpy.create_node("tester", context=context)
            self._executor = SingleThreadedExecutor(context=context)
            self._executor.add_node(self._node)
        return self._node

    def spin_until(self, condition, what):
        assert self.node
        return wait_until(condition, lambda: what, lambda: self._executor.spin_once(0.02))

    def listen(self, topic, type_name, qos=1000, raw=False):
        """Return a list that fills with a topic's messages while the node spins."""
        heard = []
        kind = message_class(type_name)
        self.node.create_subscription(kind, topic, heard.append, qos, raw=raw)
        return heard

    def publisher(self, topic, type_name, qos=1000):
        """Return a publisher as soon as something subscribes to it."""
        publisher = self.node.create_publisher(message_class(type_name), topic, qos)
        self.spin_until(publisher.get_subscription_count, f"a subscriber of {topic}")
        return publisher

    def diagnostics(self):
        """Return a function that waits for a stream's status to meet a condition."""
        heard = self.listen("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray")

        def status(stream, condition):
            def find():
                for found in (status for array in heard for status in array.status):
                    values = {pair.key: pair.value for pair in found.values}
                    values |= {"message": found.message, "level": ord(found.level)}
                    if found.name.endswith(f": {stream}") and condition(values):
                        return values
                return None

            return self.spin_until(find, f"a status of {stream}")

        return status

    def call(self, service):
        from std_srvs.srv import Trigger

        client = self.node.create_client(Trigger, f"/mvsec_bridge/recorder/{service}")
        self.spin_until(client.service_is_ready, service)
        future = client.call_async(Trigger.Request())
        self.spin_until(future.done, f"the answer of {service}")
        assert future.result().success

    def close(self):
        if self._node:
            self._executor.shutdown()
            self._node.destroy_node()
            self._node.context.shutdown()
        for process in self._processes:
            if process.popen.poll() is None:
                process.send(signal.SIGCONT)
                process.send(signal.SIGINT)
        for process in self._processes:
            try:
                process.popen.wait(30)
            except subprocess.TimeoutExpired:
                process.send(signal.SIGKILL)
                process.popen.wait()
        # A killed participant leaves its segment, its ports and their locks behind.
        for name in set().union(*(process.shared_memory for process in self._processes)):
            for leftover in (name, f"{name}_el", f"{name}_sl", f"sem.{name}_mutex"):
                Path("/dev/shm", leftover).unlink(missing_ok=True)
        self._domains.close()


@pytest.fixture(name="rig")
def rig_fixture(tmp_path):
    pytest.importorskip("rclpy", reason="ROS 2 is not installed: add the 'ros' extra")
    rig = Rig(tmp_path)
    yield rig
    rig.close()


def message_class(type_name):
    message_packages.build([message_packages.package_of(type_name)])
    return message_packages.message_class(type_name)


def stamp_ns(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def table(dataset, name, episode=0):
    """Return one episode's rows, or None if it has none in this table."""
    return (
        rows.table(dataset, name, episode) if any(dataset.glob(f"{name}/{episode:06d}-*")) else None
    )


def assert_same_rows(dataset, reference, episode=0, skip=(), reference_episode=0):
    """Compare with an episode of the reference, bit for bit. Only the episode's id may differ."""
    compared = 0
    for name in ("frames", "events_left", "events_right", "imu", "poses"):
        ours, theirs = table(dataset, name, episode), table(reference, name, reference_episode)
        assert (ours is None) == (theirs is None), name
        if theirs is None:
            continue
        assert ours.num_rows == theirs.num_rows, name
        # Streams that share a table are stored as they arrive.
        if key := TABLES[name].kinds and TABLES[name].stream_column:
            order = [(key, "ascending"), ("t_ns", "ascending")]
            ours, theirs = ours.sort_by(order), theirs.sort_by(order)
        assert_equal_tables(ours, theirs, but={"episode_id", *skip})
        compared += theirs.num_rows
    assert compared


def assert_accounted(dataset):
    """Check that received = written + dropped, and that ``verify`` finds nothing."""
    assert verify(dataset) == []
    for manifest in manifests(dataset):
        for stream, counts in manifest["streams"].items():
            assert counts["received"] == counts["written"] + sum(counts["dropped"].values()), stream
