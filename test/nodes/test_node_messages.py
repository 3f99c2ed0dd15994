"""Our message packages, and our EventArray bytes against rclpy's own serialiser."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.ros_data import EVENTS
from support.ros_rig import message_class, rig_fixture  # noqa: F401

from mvsec_bridge.model.samples import Events
from mvsec_bridge.nodes import environment
from mvsec_bridge.wire import encode
from mvsec_bridge.wire.batches import BatchDecoder, Message
from mvsec_bridge.wire.types import MSG_FOLDER

serialization = pytest.importorskip("rclpy.serialization", reason="ROS 2 is not installed")


@given(st.integers(0, 40), st.text("abc/", max_size=9), st.integers(0, 2**32 - 1))
@example(0, "", 0)
@example(1, "a", 0)
@example(2, "ab", 0)
@example(20_000, "abcd", 0)
def test_event_arrays_agree_with_rclpy_in_both_directions(count, frame_id, seed):
    random = np.random.default_rng(seed)
    t_ns = np.sort(random.integers(0, 2**31 * 10**9, count))
    x, y = (random.integers(0, size, count).astype(np.uint16) for size in (4096, 3000))
    events = Events(t_ns, x, y, random.random(count) < 0.5, 4096, 3000)
    array, event = message_class(EVENTS), message_class("dvs_msgs/msg/Event")
    time = message_class("builtin_interfaces/msg/Time")
    message = array(width=4096, height=3000)
    message.header.frame_id, message.header.stamp = frame_id, time(sec=3, nanosec=4)
    columns = (column.tolist() for column in (t_ns, x, y, events.p))
    message.events = [
        event(x=u, y=v, polarity=p, ts=time(sec=t // 10**9, nanosec=t % 10**9))
        for t, u, v, p in zip(*columns, strict=True)
    ]
    ours = encode.events(events, 3_000_000_004, frame_id)
    assert serialization.deserialize_message(ours, array) == message

    decoder = BatchDecoder()
    decoder.add_stream("events_left", "/events", EVENTS, ros1=False)
    batch = decoder.decode([Message("events_left", 0, serialization.serialize_message(message))])
    decoded = Events.concatenate([arrival.sample for arrival in batch.arrivals])
    assert batch.losses == []
    for column in ("t_ns", "x", "y", "p"):
        np.testing.assert_array_equal(getattr(decoded, column), getattr(events, column))


# The recorder builds every real package where it runs, so this test needs one of its own.
OWN_TYPES = """
from pathlib import Path
from mvsec_bridge.nodes import message_packages
message_packages.MSG_FOLDER = Path("types").resolve()
"""
BUILD = OWN_TYPES + "from mvsec_bridge.cli.app import main; main()"
USE = (
    OWN_TYPES
    + """
from mvsec_bridge.nodes.message_packages import message_class
from mvsec_bridge.nodes.process import ros_node
with ros_node("user", ()) as node:
    kind = message_class("made_up_msgs/msg/EventArray")
    node.create_publisher(kind, "events", 1).publish(kind())
    print(__import__("made_up_msgs").__file__)
"""
)

CONFIG = Path(__file__).parents[2] / "config"


@pytest.mark.timeout(900)
def test_a_package_built_into_a_prefix_is_found_with_nothing_sourced(rig):
    prefix = rig.folder / "prefix"
    shutil.copytree(MSG_FOLDER / "prophesee_event_msgs", rig.folder / "types" / "made_up_msgs")
    rig.environment["XDG_CACHE_HOME"] = str(rig.folder / "cache")
    build = ["-c", BUILD, "build-msgs", "made_up_msgs", "--prefix", prefix]

    path = rig.environment["PATH"]
    rig.environment["PATH"] = str(rig.folder)
    assert "is not on PATH" in rig.python(*build).finish(1)
    rig.environment["PATH"] = path

    builder = rig.python(*build)
    builder.popen.wait()
    assert "Built made_up_msgs." in builder.finish()
    assert "Nothing to build" in rig.python(*build).finish()
    assert rig.python("-c", USE).finish().startswith(str(prefix))
    source = '. "$0" && exec "$1" -c "import made_up_msgs as m; print(m.__file__)"'
    sourced = rig.start("sh", "-c", source, prefix / "mvsec_bridge_msgs.sh", sys.executable)
    assert sourced.finish().startswith(str(prefix))


def test_our_profile_is_used_unless_the_user_has_their_own(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("FASTDDS", "FASTRTPS"))]:
        monkeypatch.delenv(name)
    (profile,) = environment.profile_environment().values()
    assert Path(profile).read_text() == (CONFIG / Path(profile).name).read_text()

    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libfastdds.so.3").touch()
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    assert list(environment.profile_environment()) == ["FASTDDS_DEFAULT_PROFILES_FILE"]
    monkeypatch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", "mine.xml")
    assert environment.profile_environment() == {}


def test_the_two_profiles_differ_in_one_name():
    old, new = ((CONFIG / f"fastdds{n}.xml").read_text().splitlines()[2:] for n in ("", 3))
    assert [line.replace("heartbeatPeriod", "heartbeat_period") for line in old] == new != old
