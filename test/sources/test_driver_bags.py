"""Bags as real drivers fill them: sensor clocks, numbered packets, triggers and mixed types."""

import struct
from collections import Counter, defaultdict

import numpy as np
import pytest
import zstandard
from support.drivers import (
    HOST_NS,
    MS,
    SENSOR_NS,
    delays_ms,
    driver,
    restarted,
    times_ns,
    write_drivers,
)
from support.rows import table
from support.running import cli
from support.wire_messages import event_array, header, serialised, stamp

import mvsec_bridge
from mvsec_bridge.bags.to_ros2 import to_ros2
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.sources.bag import BagSource
from mvsec_bridge.text.config import load_settings
from mvsec_bridge.wire import types

S = 1000 * MS


def read(*paths, **settings):
    """Return each stream's times, and the lost messages by cause."""
    source = BagSource(paths, load_settings(**settings))
    times, lost = defaultdict(list), Counter()
    for batch in source.read(source.description.streams):
        for loss in batch.losses:
            lost[loss.cause] += loss.messages
        for stream, sample, _ in batch.arrivals:
            times[stream] += sample.t_ns.tolist()
    return times, lost


def convert(source, dataset, **settings):
    mvsec_bridge.convert(source, dataset, rectify=False, **settings)
    (episode,) = mvsec_bridge.open_dataset(dataset).episodes
    return episode


@pytest.mark.parametrize("encoding", ["evt3", "mono"])
@pytest.mark.parametrize("start_s", [0, 1, 19])
def test_a_synchronised_pair_shares_the_origin_of_its_quickest_header(tmp_path, encoding, start_s):
    left = driver(200, encoding, delays_ms(200, quickest=17), step=5)
    right = driver(200, encoding, delays_ms(200, quickest=3, least_ms=7, seed=1), step=5)
    # After the first 2 s, no header counts.
    left[30] = left[30].changed(stamp_ns=left[30].t_ns - 5 * MS)
    # The right camera is first heard after a wrap of the clock.
    times, lost = read(write_drivers(tmp_path / "a", left=left, right=right[2:]), start=start_s)
    assert times["events_left"] == times_ns(left[10 * start_s :])
    assert times["events_right"] == times_ns(right[max(2, 10 * start_s) :])
    assert not lost


def test_a_first_packet_without_a_time_leaves_the_origin_to_the_first_two_seconds(tmp_path):
    sent = driver(150, "evt3", delays_ms(150, quickest=70))
    sent[0] = sent[0].changed(payload=b"\x07\x00")
    assert read(write_drivers(tmp_path / "a", left=sent))[0]["events_left"] == times_ns(sent[1:])


def test_cameras_that_run_free_keep_their_own_origins(tmp_path):
    left = driver(50, delays_ms=delays_ms(50, 9))
    right = driver(50, delays_ms=delays_ms(50, 30), sensor_ns=SENSOR_NS + 11 * MS)
    times, _ = read(write_drivers(tmp_path / "a", left=left, right=right))
    assert times["events_left"] == times["events_right"] == times_ns(left)


@pytest.mark.parametrize("encoding", ["evt3", "mono"])
@pytest.mark.parametrize("wrong_s", [-(10**6), -2, 5, 100])
@pytest.mark.parametrize("number", [0, 20, 120])
def test_a_wrong_header_moves_no_other_packet(tmp_path, encoding, wrong_s, number):
    sent = driver(150, encoding, delays_ms(150, 40))
    sent[number] = sent[number].changed(stamp_ns=sent[number].t_ns + wrong_s * S)
    found, expected = (
        read(write_drivers(tmp_path / "a", left=sent))[0]["events_left"],
        times_ns(sent),
    )
    del found[number], expected[number]
    assert found == expected


@pytest.mark.parametrize("missing", [1, 165, 168, 400])
def test_a_gap_of_any_length_is_counted_and_keeps_the_clock(tmp_path, missing):
    sent = driver(missing + 40, delays_ms=delays_ms(missing + 40, 5), step=5)
    del sent[30 : 30 + missing]
    times, lost = read(write_drivers(tmp_path / "a", left=sent))
    assert (times["events_left"], lost) == (times_ns(sent), {"packet_gap": missing})


def test_a_driver_that_starts_again_gets_a_new_origin_and_loses_nothing(tmp_path):
    sent = driver(30) + driver(30, host_ns=HOST_NS + 3 * S, sensor_ns=SENSOR_NS + 2900 * MS)
    times, lost = read(write_drivers(tmp_path / "a", left=sent))
    assert (times["events_left"], lost) == (times_ns(sent), {})


@pytest.mark.parametrize("encoding", ["evt3", "mono"])
@pytest.mark.parametrize("start_s", [0, 4.1])
def test_after_a_restart_a_late_header_parts_no_pair(tmp_path, encoding, start_s):
    left, right = (restarted(encoding, late_ms) for late_ms in (30, 14))
    times, lost = read(write_drivers(tmp_path / "a", left=left, right=right), start=start_s)
    assert not lost
    for stream, sent in (("events_left", left), ("events_right", right)):
        expected = times_ns(sent[-15:])
        assert times[stream][-len(expected) :] == expected


@pytest.mark.parametrize(
    "numbers",
    [[0] * 8, [1, 2, 2, 3, 4, 4, 5, 6], [900, 3, 901, 4, 902, 5], [1, 2, 2**60, 4, 5]],
    ids=["unnumbered", "repeated", "two publishers", "damaged"],
)
def test_numbers_that_are_no_gaps(tmp_path, numbers):
    sent = [item.changed(seq=seq) for item, seq in zip(driver(8, "mono"), numbers, strict=False)]
    times, lost = read(write_drivers(tmp_path / "a", left=sent))
    assert (times["events_left"], lost) == (times_ns(sent), {})


def test_a_packet_out_of_order_is_not_lost(tmp_path):
    sent = driver(8)
    sent[3], sent[4] = sent[3]._replace(t_ns=sent[4].t_ns), sent[4]._replace(t_ns=sent[3].t_ns)
    times, lost = read(write_drivers(tmp_path / "a", left=sent))
    assert (sorted(times["events_left"]), lost) == (times_ns(driver(8)), {})


def test_a_bad_packet_is_counted_once(tmp_path):
    sent = driver(20)
    sent[5] = sent[5].changed(payload=b"odd")
    sent[9] = sent[9].changed(payload=struct.pack("<H", 0x9000))
    del sent[6:8]
    assert read(write_drivers(tmp_path / "a", left=sent))[1] == {"malformed": 2, "packet_gap": 2}


def test_a_packet_that_a_damaged_chunk_loses_is_counted_once(tmp_path):
    sent = driver(20)
    with BagWriter(tmp_path / "a", "mcap") as bag:
        for item in sent:
            packed = zstandard.compress(item.data())
            bag.write(
                "/cam/events",
                types.EVENT_PACKET,
                item.t_ns,
                packed[: 9 if item.number == 7 else None],
            )
    times, lost = read(tmp_path / "a")
    assert (times["events_left"], lost) == (times_ns(sent[:7] + sent[8:]), {"corrupt": 1})


def test_events_whose_time_or_row_was_in_a_missing_packet_are_counted_not_misplaced(tmp_path):
    sent = driver(10)
    own = bytes(sent[6].packet.payload)
    event = struct.pack("<H", 0x2001)
    sent[6] = sent[6].changed(payload=own[4:6] + event + own)
    sent[9] = sent[9].changed(payload=sent[9].packet.payload[:4] + event)
    sent = [*sent[:4], *sent[6:8], sent[9]]
    bag = write_drivers(tmp_path / "a", left=sent)
    times, lost = read(bag)
    assert times["events_left"] == times_ns(sent[:-1])
    assert lost == {"packet_gap": 3, "events_unplaced": 2}
    result = cli("convert", bag, "-o", tmp_path / "out", "--no-rectify")
    assert result.returncode == 0
    assert "3 messages lost" in result.stdout and "Nothing was lost" not in result.stdout


def test_triggers_move_with_their_events_and_are_carried_over(tmp_path):
    sent = driver(40)
    bag = write_drivers(tmp_path / "a", left=sent)
    first = convert(bag, tmp_path / "first", keep_raw=True, time_offsets="events_left=0.25")
    for episode in (first, convert(tmp_path / "first", tmp_path / "second")):
        triggers = episode.triggers("left")
        assert triggers.t_ns.tolist() == [t_ns + 250 * MS for t_ns in times_ns(sent[::5])]
        assert (set(triggers.id), triggers.edge.tolist()) == ({6}, [False, True] * 4)
        assert len(episode.triggers("left", triggers.t_ns[1], triggers.t_ns[3])) == 2
        assert len(episode.triggers("right")) == 0
    assert len(convert(bag, tmp_path / "third", topics="triggers_left=none").triggers()) == 0


def test_a_trigger_topic_is_on_its_cameras_clock_and_may_rest(tmp_path):
    edges = driver(400, "trigger", np.full(400, 3))
    edges = [edges[at].changed(seq=seq) for seq, at in enumerate([200, 201, 202, 203, 290])]
    bag = write_drivers(tmp_path / "a", cam=driver(400, "mono"), cam_trigger=edges)
    triggers = convert(bag, tmp_path / "out").triggers()
    assert triggers.t_ns.tolist() == times_ns(edges)
    assert (set(triggers.id), triggers.edge.tolist()) == ({6}, [False, True, False, True, False])
    report = cli("report", tmp_path / "out", "-o", tmp_path / "report.html")
    assert "triggers_left" in (page := (tmp_path / "report.html").read_text())
    for complaint in ("runs only", "falls silent", "seems to be"):
        assert f"triggers_left {complaint}" not in page + report.stdout


def test_triggers_that_are_minutes_apart_are_no_clock_jump(tmp_path):
    sent = driver(700, step=10)
    rare = [sent[at] for at in (0, 20, 345, 350, 695)]
    sent = [i if i in rare else i.changed(payload=i.packet.payload[:8]) for i in sent]
    episode = convert(write_drivers(tmp_path / "a", left=sent), tmp_path / "out")
    assert episode.triggers().t_ns.tolist() == times_ns(rare)
    assert episode.manifest.streams["triggers_left"].outliers == 0


def test_dv_triggers(tmp_path):
    with BagWriter(tmp_path / "a", "mcap") as bag:
        events = event_array("cdr", [(HOST_NS, 1, 2, True)])
        bag.write("/dv/events", "dv_ros2_msgs/msg/EventArray", HOST_NS, events)
        for step, kind in enumerate([1, 2, 8, 9, 77]):
            data, _ = serialised(
                "cdr", types.DV_TRIGGER, type=kind, timestamp=stamp(HOST_NS + step)
            )
            bag.write("/dv/trigger", types.DV_TRIGGER, HOST_NS + step, data)
    with pytest.raises(BridgeError, match="trigger type 77"):
        mvsec_bridge.convert(tmp_path / "a", tmp_path / "out", rectify=False)
    rows = table(tmp_path / "out", "triggers").to_pydict()
    assert rows["t_ns"] == [HOST_NS + step for step in range(4)]
    assert (rows["id"], rows["edge"]) == ([0, 0, 4, 4], [1, 0, 1, 0])


def test_a_topic_in_several_types_and_both_kinds_of_bag_is_one_stream(tmp_path):
    packages = ["dvs_msgs", "dv_ros2_msgs", "prophesee_event_msgs"]
    stamps_ns = [HOST_NS + step * 30 * MS for step in range(30)]
    with BagWriter(tmp_path / "a.bag", "ros1") as old, BagWriter(tmp_path / "b", "mcap") as new:
        for step, t_ns in enumerate(stamps_ns):
            bag, form = (old, "ros1") if step % 4 else (new, "cdr")
            data = event_array(form, [(t_ns, 1, 2, True)])
            bag.write("/cam/events", f"{packages[step % 3]}/msg/EventArray", t_ns, data)
            kind = types.POSE if step < 20 else types.ODOMETRY
            bag.write(
                "/davis/left/pose", kind, t_ns, serialised(form, kind, header=header(t_ns))[0]
            )
    times, lost = read(tmp_path / "a.bag", tmp_path / "b")
    assert (times, lost) == ({"events_left": stamps_ns, "pose": stamps_ns}, {})
    losses = to_ros2([tmp_path / "a.bag", tmp_path / "b"], tmp_path / "joined").losses
    assert sum(loss.messages for loss in losses if "Odometry" in loss.detail) == 10
    assert read(tmp_path / "joined")[0] == {"events_left": stamps_ns, "pose": stamps_ns[:20]}


def test_the_real_cases(real_data, tmp_path):
    times, lost = read(real_data / "cases/evt3_stereo/a.bag")
    assert times["events_left"] == times["events_right"]
    assert (len(times["events_left"]), len(times["triggers_right"]), lost) == (11_836, 319, {})
    assert read(real_data / "cases/lost_packets/a.bag")[1] == {"packet_gap": 15}

    bag = real_data / "cases/tf_of_two_types/a.bag"
    first_ns = min(read(bag, topics="image_left=none")[0]["tf"])
    mvsec_bridge.convert(bag, tmp_path / "tf")
    frames = list(mvsec_bridge.open_dataset(tmp_path / "tf"))
    expected = [(frame.stamp_ns - first_ns) / S + 0.1 for frame in frames]
    assert len(frames) == 36
    np.testing.assert_allclose([frame.pose[0, 3] for frame in frames], expected, atol=1e-5)


def test_real_evt3_has_the_same_times_from_any_start(real_data):
    bag = real_data / "event_packet/test_events_1.bag"
    whole, late = read(bag)[0], read(bag, start=1.3)[0]
    assert len(whole["triggers_left"]) == 4157
    for stream in ("events_left", "triggers_left"):
        assert 0 < len(late[stream]) < len(whole[stream]) / 2
        assert late[stream] == whole[stream][-len(late[stream]) :]


def test_libcaer_cmp_is_named_once_and_in_the_manifest(real_data, tmp_path):
    bag = real_data / "event_packet/test_events_2"
    result = cli("convert", bag, "-o", tmp_path / "a", "--no-rectify", "--keep-raw")
    assert (result.returncode, (result.stdout + result.stderr).count("libcaer_cmp")) == (0, 1)
    assert "libcaer_cmp" in " ".join(convert(tmp_path / "a", tmp_path / "b").manifest.plan.notes)
