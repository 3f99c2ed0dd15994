"""The recorder with publishers that behave like drivers."""

import re
import signal
import time

import numpy as np
import pytest
from support.ros_data import (
    EVENTS,
    IMAGE,
    LEFT,
    PACKET_EVENTS,
    PACKET_NS,
    START_NS,
    light,
    packet,
    picture,
)
from support.ros_rig import (  # noqa: F401
    QUICK,
    assert_accounted,
    assert_within,
    manifests,
    message_class,
    rig_fixture,
    table,
)

PACKET = "event_camera_msgs/msg/EventPacket"


def best_effort():
    from rclpy.qos import QoSProfile, ReliabilityPolicy

    return QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)


def send(publisher, numbers):
    for number in numbers:
        publisher.publish(packet(number))


def packets_in(dataset, episode=0, side="left"):
    t_ns = table(dataset, f"events_{side}", episode)["t_ns"].to_numpy()
    assert len(t_ns) % PACKET_EVENTS == 0
    return ((t_ns[::PACKET_EVENTS] - START_NS) // PACKET_NS).tolist()


def has_events(packets):
    return lambda values: int(values.get("events", 0)) == packets * PACKET_EVENTS


def test_a_best_effort_driver_under_any_name_is_recorded_and_its_early_losses_counted(rig):
    recorder = rig.record(prelude=QUICK)
    status = rig.diagnostics()
    # The first few go out before the recorder can have subscribed.
    kind = message_class(EVENTS)
    recorder.send(signal.SIGSTOP)
    driver = rig.node.create_publisher(kind, "/event_camera/events", best_effort())
    send(driver, range(5))
    recorder.send(signal.SIGCONT)
    for number in range(5, 10**4):
        driver.publish(packet(number))
        time.sleep(0.02)
        if "Frames follow" in recorder.output:
            break
    status("events_left", lambda values: int(values["received"]) + int(values["drops"]) > number)
    output = recorder.interrupt()
    lost = manifests(rig.dataset)[0]["streams"]["events_left"]["lost"]
    missed = lost["missed_at_start"]
    assert packets_in(rig.dataset) == list(range(missed, number + 1))
    assert f"{missed:,} messages lost (missed_at_start)" in output


def test_a_misspelt_topic_is_named_with_those_that_exist_and_the_rest_is_recorded(rig):
    rig.node.create_publisher(message_class(EVENTS), "/davis/right/events", 10)
    recorder = rig.record("--topics", "events_right=/davis/rihgt/events")
    ready_at = time.monotonic()
    status = rig.diagnostics()
    send(rig.publisher(LEFT, EVENTS), range(20))
    line = recorder.wait_for(r"No messages on .*/davis/rihgt/events.*")[0]
    assert_within(5, since=ready_at)
    assert re.search("Topics with a publisher: .*/davis/right/events", line)
    assert "dvs_msgs" in line
    assert status("events_right", lambda values: values["level"] == 1)["received"] == "0"
    recorder.interrupt()
    assert packets_in(rig.dataset) == list(range(20))


def test_bad_messages_are_counted_and_a_late_camera_joins(rig):
    recorder = rig.record(
        "--ros-args",
        "-r",
        f"{LEFT}:=/b/events",
        "-r",
        "/davis/right/events:=/a/events",
        prelude=QUICK,
    )
    status = rig.diagnostics()
    left = rig.publisher("/b/events", EVENTS)
    send(left, range(10))
    left.publish(packet(10)[:-40])
    send(left, range(11, 30))
    values = status("events_left", has_events(29))
    assert (values["topic"], values["drops"]) == ("/b/events", "1")
    assert status("events_left", lambda values: values["level"] == 2)["drops_malformed"] == "1"
    assert {"rate_hz", "lag_s", "queue_fill"} <= values.keys()

    send(rig.publisher("/a/events", EVENTS), range(30, 40))
    packets = rig.publisher("/davis/left/imu", "sensor_msgs/msg/Imu")
    packets.publish(b"\x00\x01\x00\x00short")
    status("events_right", has_events(10))
    status("imu_left", lambda values: values["drops"] == "1")
    output = recorder.interrupt()
    assert re.search(r"Lost: /b/events", output)
    assert packets_in(rig.dataset) == [*range(10), *range(11, 30)]
    assert packets_in(rig.dataset, side="right") == list(range(30, 40))
    assert_accounted(rig.dataset)


def test_an_unknown_encoding_is_named_and_recording_goes_on(rig):
    recorder = rig.record(prelude=QUICK)
    kind = message_class(PACKET)
    driver = rig.publisher(LEFT, PACKET)
    event = np.array([5 | 7 << 32 | 9 << 48 | 1 << 63], "<u8").tobytes()
    for encoding in ("evt9", "mono"):
        driver.publish(
            kind(width=346, height=260, time_base=START_NS, encoding=encoding, events=event)
        )
    recorder.wait_for("evt9")
    recorder.interrupt()
    (row,) = table(rig.dataset, "events_left").to_pylist()
    assert (row["t_ns"], row["x"], row["y"], row["p"]) == (START_NS + 5, 7, 9, True)


def test_a_rig_whose_right_camera_starts_first_and_whose_frames_are_off(rig):
    recorder = rig.record(prelude=QUICK)
    kind = message_class(PACKET)

    def run_driver(folder, x):
        rig.node.create_publisher(message_class(IMAGE), f"{folder}/image_raw", 10)
        driver = rig.publisher(f"{folder}/events", PACKET)
        event = np.array([x << 32], "<u8").tobytes()
        for t_ns in range(START_NS, START_NS + 10 * PACKET_NS + 1, PACKET_NS):
            driver.publish(
                kind(width=346, height=260, time_base=t_ns, encoding="mono", events=event)
            )

    status = rig.diagnostics()
    run_driver("/cam_right", x=2)
    recorder.wait_for("Frames follow")
    rig.node.create_publisher(kind, "/third/events", 10)
    recorder.wait_for("events on /third/events are not read")
    run_driver("/cam_left", x=1)
    status("events_left", lambda values: values["received"] == "11")
    run_driver("/cam_left", x=1)
    recorder.wait_for("/cam_left/events has several publishers")
    assert "Not in this recording: left events, left images, right images" in recorder.interrupt()
    for side, x in (("left", 1), ("right", 2)):
        assert set(table(rig.dataset, f"events_{side}")["x"].to_pylist()) == {x}
    assert table(rig.dataset, "frames").num_rows == 3


def test_services_pause_resume_and_begin_an_episode(rig):
    recorder = rig.record(prelude=QUICK)
    status = rig.diagnostics()
    driver = rig.publisher(LEFT, EVENTS)
    for stage, service in enumerate(("new_episode", "pause", "resume", None)):
        send(driver, range(stage * 20, stage * 20 + 20))
        status("events_left", has_events(stage * 20 + 20))
        if service:
            rig.call(service)
    assert "while paused" in recorder.interrupt()
    episodes = [packets_in(rig.dataset, episode) for episode in range(len(manifests(rig.dataset)))]
    assert episodes == [list(range(first, first + 20)) for first in (0, 20, 60)]
    assert_accounted(rig.dataset)


def test_a_stream_on_another_clock_is_named_with_its_offset(rig):
    recorder = rig.record(prelude=QUICK)
    status = rig.diagnostics()
    left, right = (rig.publisher(f"/davis/{side}/image_raw", IMAGE) for side in ("left", "right"))
    began_ns = time.monotonic_ns()
    while "time_offsets" not in recorder.output:
        elapsed_ns = time.monotonic_ns() - began_ns
        assert elapsed_ns < 100e9, recorder.output
        left.publish(picture(START_NS + elapsed_ns))
        right.publish(picture(START_NS + elapsed_ns + 5 * 10**9))
        time.sleep(0.05)
    message = status("image_right", lambda values: "clock" in values["message"])["message"]
    assert float(re.search(r"image_right=(-?[\d.]+\d)", message)[1]) == pytest.approx(-5, abs=0.2)


def test_what_the_middleware_overwrites_is_counted_exactly(rig):
    recorder = rig.record(
        prelude=QUICK + "from mvsec_bridge.nodes.live import intake; intake._DEPTH = 50"
    )
    status = rig.diagnostics()
    driver = rig.publisher(LEFT, EVENTS)
    send(driver, [0])
    status("events_left", lambda values: values["received"] == "1")
    recorder.send(signal.SIGSTOP)
    send(driver, range(1, 400))
    recorder.send(signal.SIGCONT)
    status("events_left", lambda values: int(values["received"]) + int(values["drops"]) == 400)
    recorder.interrupt()
    lost = manifests(rig.dataset)[0]["streams"]["events_left"]["lost"]["middleware"]
    assert lost == 400 - len(packets_in(rig.dataset)) > 0


def test_a_large_best_effort_message_arrives(rig):
    from mvsec_bridge.wire import encode

    recorder = rig.record(prelude=QUICK)
    status = rig.diagnostics()
    events = light().truth.events("left")
    events = events[np.arange(len(events)).repeat(2)]
    message = encode.events(events, 0, "camera")
    assert len(message) > 4.5e6
    driver = rig.publisher(LEFT, EVENTS, best_effort())
    status("events_left", lambda values: values["level"] == 1)
    driver.publish(message)
    status("events_left", lambda values: values["received"] == "1")
    recorder.interrupt()
    np.testing.assert_array_equal(table(rig.dataset, "events_left")["x"], events.x)
