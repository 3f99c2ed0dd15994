"""What a running recorder shows: /diagnostics, the display, the preview and its parameters."""

import io
import itertools
import os
import pty
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import PIL.Image
from support.ros_data import EVENTS, IMAGE, LEFT, PACKET_NS, START_NS, packet
from support.ros_rig import assert_within, rig_fixture, wait_until  # noqa: F401

from mvsec_bridge.model.samples import Cloud, Events
from mvsec_bridge.nodes.status.meters import Disk, Pulse
from mvsec_bridge.wire import encode, types

LIDAR = "/velodyne_points"
# While the file exists, the writer has no room, as on a disk that hangs.
STALLING = """
import os
from mvsec_bridge.nodes.live import intake, loop
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
loop._PLANNING_S, intake._DEPTH = 0.5, 200
has_room = DatasetSink.has_room
DatasetSink.has_room = lambda self: has_room(self) and not os.path.exists("stall")
"""
# 5 GB, which another program fills at 10 MB a second.
FILLING = """
import shutil, time, types
began = time.monotonic()
shutil.disk_usage = lambda _: types.SimpleNamespace(free=5e9 - 1e7 * (time.monotonic() - began))
"""


class Driver:
    """Publishes events at 100 Hz and sweeps at 10 Hz, on a thread."""

    def __init__(self, rig):
        self.events, self.lidar = rig.publisher(LEFT, EVENTS), rig.publisher(LIDAR, types.CLOUD)
        self.has_lidar, self._stop = True, threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _run(self):
        points = np.ones(10, [(name, "<f4") for name in "xyz"])
        for number in itertools.takewhile(lambda _: not self._stop.wait(0.01), itertools.count()):
            self.events.publish(packet(number))
            self.sent = number + 1
            if self.has_lidar and number % 10 == 0:
                self.lidar.publish(encode.cloud(Cloud(START_NS + number * PACKET_NS, points)))


def test_each_fault_shows_in_diagnostics_within_two_seconds(rig):
    recorder = rig.record("--anchor", "lidar", prelude=STALLING)
    heard = rig.listen("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray")

    def shows(name, level, words, within_s=None):
        def is_shown():
            statuses = [s for array in heard for s in array.status if s.name.endswith(f": {name}")]
            return any(ord(s.level) == level and re.search(words, s.message) for s in statuses)

        began = time.monotonic()
        heard.clear()
        rig.spin_until(is_shown, f"{words} in {name}")
        print(f"{name}, {words}: {time.monotonic() - began:.2f} s")
        if within_s:
            assert_within(within_s, since=began)

    with Driver(rig) as driver:
        for name in ("frames", "state"):
            shows(name, 0, "OK")
        driver.has_lidar = False
        shows("lidar", 1, f"No messages on {LIDAR}", 2)
        shows("frames", 1, "No frames", 2)
        recorder.wait_for(f"No messages on {LIDAR} for")
        driver.has_lidar = True
        recorder.wait_for(f"Messages on {LIDAR} are arriving now")
        shows("frames", 0, "OK")

        (rig.folder / "stall").touch()
        shows("state", 1, "behind: messages wait", 2)
        # These notices must not wait for their turn in the backlog.
        rig.call("pause")
        shows("state", 1, "Paused.*behind", 2)
        rig.call("resume")
    recorder.send(signal.SIGSTOP)
    for number in range(driver.sent, driver.sent + 400):
        driver.events.publish(packet(number))
    recorder.send(signal.SIGCONT)
    shows("events_left", 2, r"Dropped \d+ more", 2)
    (rig.folder / "stall").unlink()
    shows("state", 0, "OK")
    line = recorder.wait_for(r"(?m)^Recording 0:00:.*")[0]
    assert re.search(r"dropped \| backlog .* s \| .* MB/s \| .* GB free.*events_left .* ev/s", line)
    recorder.interrupt()


def test_a_terminal_gets_a_live_table_and_a_warning_before_the_disk_is_full(rig):
    screen, terminal = pty.openpty()
    main = f"import os; os.close(os.open({os.ttyname(terminal)!r}, os.O_RDWR)){FILLING}"
    main += "from mvsec_bridge.cli.app import main\nmain()"
    recorder = subprocess.Popen(
        [sys.executable, "-c", main, "record", "-o", rig.dataset],
        stdout=terminal,
        stderr=terminal,
        env=rig.environment | {"TERM": "xterm", "COLUMNS": "100"},
        start_new_session=True,
    )
    os.set_blocking(screen, False)
    shown = bytearray()

    def has_shown(words):
        with open(screen, "rb", buffering=0, closefd=False) as file:
            shown.extend(file.read(2**16) or b"")
        return re.search(words, shown.decode(errors="replace"))

    try:
        for words in (
            "The disk will be full in 8 min. Make room",
            r"Waiting 0:00:00.*0\.0 MB/s \| 4\.9 GB free, 8 min left",
        ):
            wait_until(lambda words=words: has_shown(words), lambda: shown.decode())
    finally:
        recorder.send_signal(signal.SIGINT)
        status = recorder.wait(30)
    assert status == 0
    # The cursor goes up to draw over the last table, and is shown again at the end.
    assert has_shown(r"(?s)\x1b\[1A.*\x1b\[\?25h")
    assert shown.count(b"Make room") == 1
    os.close(screen), os.close(terminal)


def test_the_preview_shows_both_cameras_while_no_frame_comes(rig):
    recorder = rig.record("--topics", f"lidar={LIDAR}", "--anchor", "lidar", prelude=STALLING)
    previews = rig.listen("/mvsec_bridge/preview/compressed", types.COMPRESSED_IMAGE)
    rig.publisher(LIDAR, types.CLOUD)
    publishers = {
        (side, name): rig.publisher(f"/davis/{side}/{name}", kind)
        for side in ("left", "right")
        for name, kind in (("events", EVENTS), ("image_raw", IMAGE))
    }
    y, x = (values.ravel().astype(np.uint16) for values in np.mgrid[100:140, 200:240])
    numbers = itertools.count()

    def has_enough():
        t_ns = START_NS + next(numbers) * 2 * PACKET_NS
        for side, grey in (("left", 90), ("right", 200)):
            square = Events(np.full(len(x), t_ns), x, y, np.full(len(x), side == "left"), 346, 260)
            pixels = np.full((260, 346), grey, np.uint8)
            publishers[side, "events"].publish(encode.events(square, t_ns, ""))
            publishers[side, "image_raw"].publish(encode.image(pixels, t_ns, ""))
        return len(previews) > 5

    rig.spin_until(has_enough, "previews")
    rgb = np.asarray(PIL.Image.open(io.BytesIO(previews[-1].data)))
    assert rgb.shape == (260, 692, 3)
    expected = [[90] * 3, (255, 40, 40), [200] * 3, (0, 110, 255)]
    np.testing.assert_allclose(rgb[120, [100, 220, 446, 566]], expected, atol=8)
    assert rig.diagnostics()("frames", lambda values: True)["frames"] == "0"
    recorder.interrupt()


def test_parameters_show_the_values_in_force_and_start_an_equal_node(rig):
    from rcl_interfaces.srv import GetParameters

    from mvsec_bridge.nodes.arguments import RECORDER, SETTINGS

    def values_of(node):
        node.wait_for("ready")
        client = rig.node.create_client(GetParameters, "/mvsec_bridge/recorder/get_parameters")
        rig.spin_until(client.service_is_ready, "the parameter service")
        future = client.call_async(GetParameters.Request(names=[*RECORDER, *SETTINGS]))
        rig.spin_until(future.done, "the parameters")
        node.interrupt()
        rig.spin_until(lambda: not client.service_is_ready(), "the node's end")
        texts = [value.string_value for value in future.result().values]
        return dict(zip([*RECORDER, *SETTINGS], texts, strict=True))

    (config := rig.folder / "rig.yaml").write_text("slop: 0.01\ntopics: {lidar: none}\n")
    values = values_of(rig.executable("recorder", "-r", f"{LEFT}:=/a/events", config=config))
    assert (values["slop"], values["anchor"], values["keep_raw"]) == ("0.01", "auto", "true")
    assert values["topics"] == "lidar=none,events_left=/a/events"
    assert values["output"].startswith("recording_20")
    config.write_text("{}")
    (dump := rig.folder / "dump.yaml").write_text(repr({"/**": {"ros__parameters": values}}))
    assert values_of(rig.executable("recorder", "--params-file", dump)) == values


def test_a_slow_stream_is_silent_only_after_three_of_its_own_periods():
    pulse, began_s = Pulse(), time.monotonic()
    for number in range(1, 5):
        pulse.update(began_s + 5 * number, number)
    assert not pulse.silent_s(began_s + 34, began_s)
    assert round(pulse.silent_s(began_s + 36, began_s)) == 16


def test_the_rate_is_the_datasets_growth_whatever_else_frees_room(tmp_path):
    disk = Disk(tmp_path / "dataset")
    (tmp_path / "unrelated").write_bytes(bytes(10**7))
    disk.update(0)
    (tmp_path / "unrelated").unlink()
    (folder := tmp_path / "dataset/frames").mkdir(parents=True)
    (folder / ".0.open").write_bytes(bytes(10**6))
    disk.update(1)
    (folder / ".0.open").rename(folder / "0.parquet")
    (folder / ".1.open").write_bytes(bytes(4 * 10**6))
    disk.update(5)
    assert disk.bytes_per_s == 10**6
    assert disk.left_s <= disk.free_bytes / 10**6
