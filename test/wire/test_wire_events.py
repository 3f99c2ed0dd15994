"""Event messages against rosbags, rclpy, a loop over each word, and real recordings."""

import struct
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.wire_messages import (
    FORMS,
    STAMP_NS,
    decode,
    deserialised,
    event_array,
    event_packet,
    event_rows,
    header,
    stamp_ns,
)

from mvsec_bridge.bags import open_bags
from mvsec_bridge.model.limits import MAX_PACKET_EVENTS
from mvsec_bridge.model.samples import Events
from mvsec_bridge.wire import encode, types
from mvsec_bridge.wire.events import words as event_words

SEEDS = st.integers(0, 2**32 - 1)
CODES = {
    "libcaer_cmp": {0: "high", 1: "low", 2: "fixed", 3: "one", 4: "base", 5: 8},
    "evt3": {8: "high", 6: "low", 0: "fixed", 2: "one", 3: "base", 5: 8, 4: 12},
}
SKIPPED = {"libcaer_cmp": [6, 9, 15], "evt3": [7, 14, 15]}


def random_events(count, seed=0, width=346, height=260, span_us=50_000):
    rng = np.random.default_rng(seed)
    t_ns = STAMP_NS + 1000 * np.sort(rng.integers(0, span_us, count))
    t_ns -= t_ns[:1] - STAMP_NS
    x, y = (rng.integers(0, size, count).astype(np.uint16) for size in (width, height))
    return Events(t_ns, x, y, rng.random(count) < 0.5, width, height)


def decode_events(type_name, form, *batches):
    samples, losses = decode("events_left", type_name, form, *batches)
    return event_rows(*samples), losses


def split(messages, rng):
    cuts = np.sort(rng.integers(0, len(messages) + 1, 3)).tolist()
    return [messages[a:b] for a, b in pairwise([0, *cuts, len(messages)])]


def with_rubbish_in_the_padding(data, frame_id, count):
    """Also pad the end to a whole word, as middleware does."""
    data = bytearray(data)
    name_end = 16 + len(frame_id) + 1
    first_event = name_end + -name_end % 4 + 12
    padding = [*range(name_end, first_event - 12)]
    padding += [first_event + 16 * k + at for k in range(count - 1) for at in (13, 18, 19)]
    for position in padding:
        data[position] = 0xA5
    return bytes(data) + b"\xa5" * (-len(data) % 4)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_event_arrays_at_every_alignment(form, count):
    rows = event_rows(random_events(count, width=65536, height=65536))
    for frame_id in ("", "a", "ab", "abc", "abcd"):
        data = event_array(form, rows, frame_id=frame_id)
        assert decode_events(types.EVENT_ARRAY, form, [data]) == (rows, [])
        if form.startswith("cdr"):
            dirty = with_rubbish_in_the_padding(data, frame_id, count)
            assert len(deserialised(form, types.EVENT_ARRAY, dirty).events) == count
            assert decode_events(types.EVENT_ARRAY, form, [dirty]) == (rows, [])


@pytest.mark.parametrize("form", ["ros1", "cdr"])
def test_20000_events_among_small_messages_in_both_directions(form):
    events = random_events(20_006)
    bounds = [0, 1, 1, 3, 20_003, 20_006]
    parts = [events[a:b] for a, b in pairwise(bounds)]
    messages = [encode.events(part, STAMP_NS, "cam", form == "ros1") for part in parts]
    read = [deserialised(form, types.EVENT_ARRAY, data) for data in messages]
    assert {(m.width, m.height, m.header.frame_id) for m in read} == {(346, 260, "cam")}
    rows = [(stamp_ns(e.ts), e.x, e.y, e.polarity) for m in read for e in m.events]
    assert rows == event_rows(events)

    store = types.typestore(form == "ros1")
    write = store.serialize_ros1 if form == "ros1" else store.serialize_cdr
    theirs = [bytes(write(message, types.EVENT_ARRAY)) for message in read]
    if form == "cdr":
        theirs[3] = with_rubbish_in_the_padding(theirs[3], "cam", 20_000)
    (sample,), _ = decode("events_left", types.EVENT_ARRAY, form, theirs)
    assert event_rows(sample) == rows
    assert sample.message_starts.tolist() == [0, 1, 3, 20_003]


@pytest.mark.parametrize("form", ["ros1", "cdr"])
def test_look_alike_types_give_the_same_rows(form):
    events = random_events(10)
    rows = event_rows(events)
    for package in ("dvs_msgs", "dv_ros_msgs", "dv_ros2_msgs", "prophesee_event_msgs"):
        data = event_array(form, rows, f"{package}/msg/EventArray")
        assert decode_events(f"{package}/EventArray", form, [data]) == (rows, [])

    payloads = dict.fromkeys(("mono", "libcaer", "libcaer_cmp", "evt3"), b"")
    for t_ns, x, y, p in rows:
        t_us = (t_ns - STAMP_NS) // 1000
        high, low = divmod(t_us, 4096)
        payloads["mono"] += struct.pack("<Q", 1000 * t_us | x << 32 | y << 48 | p << 63)
        payloads["libcaer"] += struct.pack("<Ii", 1 | p << 1 | y << 2 | x << 17, t_us)
        payloads["libcaer_cmp"] += words(high, 0x1000 | low, 0x2000 | x, 0x3000 | p << 11 | y)
        payloads["evt3"] += words(0x8000 | high, 0x6000 | low, y, 0x2000 | p << 11 | x)
    for type_name in (types.EVENT_PACKET, "event_array_msgs/msg/EventArray"):
        for encoding, payload in payloads.items():
            data = event_packet(form, encoding, payload, type_name)
            assert decode_events(type_name, form, [data]) == (rows, [])


def words(*values):
    return struct.pack(f"<{len(values)}H", *values)


def reference(encoding, packets, width, height):
    """Decode (stamp, time base, words) one word at a time. Also count the events left out."""
    rows, outside = [], 0
    high = low = fixed = base = base_p = wraps = 0
    has_high, has_row, origin_ns = False, encoding == "libcaer_cmp", None
    for packet_ns, base_ns, payload in packets:
        if encoding == "libcaer_cmp":
            high, low, origin_ns = 0, 0, base_ns
        for word in payload:
            action, value = CODES[encoding].get(word >> 12), word & 0xFFF
            emitted = []
            if action == "high":
                wraps += encoding == "evt3" and high - value > 10
                high, has_high = value, True
            elif action == "low":
                low = value
                if origin_ns is None and has_high:
                    origin_ns = packet_ns - 1000 * (2**24 * wraps + 4096 * high + low)
            elif action == "fixed":
                fixed, has_row = value & 0x7FF, True
            elif action == "base":
                base, base_p = value & 0x7FF, value >> 11
            elif action == "one":
                emitted = [(value & 0x7FF, value >> 11)]
            elif action:
                emitted = [(base + bit, base_p) for bit in range(action) if value >> bit & 1]
                base += action
            if origin_ns is None or not has_row:
                outside += len(emitted)
                continue
            for free, p in emitted:
                x, y = (fixed, free) if encoding == "libcaer_cmp" else (free, fixed)
                t_ns = origin_ns + 1000 * (2**24 * wraps + 4096 * high + low)
                if x < width and y < height:
                    rows.append((t_ns, x, y, bool(p)))
                else:
                    outside += 1
    return rows, outside


@pytest.mark.parametrize("encoding", CODES)
@given(seed=SEEDS, piece_words=st.sampled_from([3, 16, 32_768]))
def test_any_words_in_any_batches_equal_a_loop_over_each_word(encoding, seed, piece_words):
    rng = np.random.default_rng(seed)
    codes = 3 * [*CODES[encoding]] + SKIPPED[encoding]
    packets = [
        (STAMP_NS + index * 10**6, STAMP_NS + int(rng.integers(10**9)), payload.tolist())
        for index, count in enumerate(rng.integers(0, 25, 6))
        for payload in [rng.choice(codes, count) << 12 | rng.integers(0, 4096, count)]
    ]
    size = {"width": 2000, "height": 1900}
    form = FORMS[seed % 3]
    messages = [
        event_packet(form, encoding, words(*payload), header=header(t), time_base=base, **size)
        for t, base, payload in packets
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(event_words, "PIECE_WORDS", piece_words)
        rows, losses = decode_events(types.EVENT_PACKET, form, *split(messages, rng))
        (*whole,), _ = decode("events_left", types.EVENT_PACKET, form, messages)
    assert {loss.cause for loss in losses} <= {"events_off_sensor", "events_unplaced"}
    assert (rows, sum(loss.messages for loss in losses)) == reference(encoding, packets, **size)
    counts = {len(reference(encoding, packets[:end], **size)[0]) for end in range(6)}
    starts = [start for sample in whole for start in sample.message_starts.tolist()]
    assert starts == sorted(counts - {len(rows)})


@pytest.mark.parametrize("encoding", CODES)
@settings(max_examples=20)
@given(seed=SEEDS, span_us=st.sampled_from([3, 9000, 40_000_000]), width=st.sampled_from([9, 2048]))
def test_the_packets_that_we_write_hold_their_events(encoding, seed, span_us, width):
    events = random_events(150, seed, width, width, span_us)
    events = events[np.lexsort((events.y, events.x, events.t_ns))]
    form = ["ros1", "cdr"][seed % 2]
    encoded = encode.event_packets(
        events, encoding, 10**9 if span_us > 10**6 else 10**6, form == "ros1"
    )
    messages = [data for _, data in encoded]
    read = [deserialised(form, types.EVENT_PACKET, data) for data in messages]
    packets = [(stamp_ns(m.header.stamp), m.time_base, m.events.view("<u2").tolist()) for m in read]
    assert reference(encoding, packets, width, width) == (event_rows(events), 0)
    assert decode_events(types.EVENT_PACKET, form, messages) == (event_rows(events), [])


def test_evt3_takes_a_new_origin_when_its_headers_jump():
    payload = words(0x8005, 0x6007, 1, 0x2002)
    stamps_ns = [STAMP_NS, STAMP_NS + 100 * 10**9, STAMP_NS]
    messages = [event_packet("cdr", "evt3", payload, header=header(t)) for t in stamps_ns]
    rows = [(t_ns, 2, 1, False) for t_ns in stamps_ns]
    assert decode_events(types.EVENT_PACKET, "cdr", messages) == (rows, [])


def test_libcaer_rolls_over_within_a_message_only():
    def packet(*times_us):
        return event_packet("cdr", "libcaer", b"".join(struct.pack("<Ii", 0, t) for t in times_us))

    messages = [packet(2**31 - 2, 2**31 - 3, 4), packet(7)]
    rows, _ = decode_events(types.EVENT_PACKET, "cdr", messages)
    assert [(row[0] - STAMP_NS) // 1000 for row in rows] == [2**31 - 2, 2**31 - 3, 2**31 + 4, 7]


@pytest.mark.parametrize(
    ("encoding", "payload", "given", "cause", "named"),
    [
        ("evt2", b"", {}, "unknown_encoding", "'evt2' is unknown"),
        ("mono", bytes(8), {"is_bigendian": True}, "unknown_encoding", "big-endian"),
        ("mono", bytes(9), {}, "malformed", "9 bytes"),
        ("mono", bytes(8), {"time_base": 2**63}, "malformed", "time_base"),
        ("mono", bytes(8), {"width": 2**31}, "oversized", "2147483648×260"),
        ("evt3", words(0x8000, 0x6000, 0x9000, 0x2000), {}, "malformed", "undefined code"),
    ],
)
def test_a_bad_packet_is_named_and_its_neighbours_are_kept(encoding, payload, given, cause, named):
    good = event_packet("rclpy", "libcaer_cmp", words(0x2003, 0x3804))
    bad = event_packet("rclpy", encoding, payload, **given)
    rows, (loss,) = decode_events(types.EVENT_PACKET, "rclpy", [good, bad, good])
    assert rows == [(STAMP_NS, 3, 4, True)] * 2
    assert (loss.stream, loss.cause, loss.messages) == ("events_left", cause, 1)
    assert loss.detail.startswith("/topic: ") and named in loss.detail


def test_a_packet_of_too_many_events_is_refused_before_it_is_unpacked():
    data = event_packet("cdr", "evt3", words(0x4FFF) * (MAX_PACKET_EVENTS // 12 + 1))
    tracemalloc.start()
    rows, (loss,) = decode_events(types.EVENT_PACKET, "cdr", [data])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (rows, loss.cause) == ([], "oversized")
    assert peak < len(data)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "test_events_2",
            {"on": 211_043, "off": 360_223, "x": 118469679, "y": 78763572}
            | {"first_us": 1744227144732712, "since_first_us": 335555680277},
        ),
        ("test_events_1.bag", {"on": 125_183, "off": 218_291}),
        (
            "test_data_libcaer_rollover",
            {"on": 181_908, "off": 152_423, "x": 111651612, "y": 82801007}
            | {"t_ns": 15762826572202229126},
        ),
        (
            "test_data_mono_cd",
            {"on": 50, "off": 50, "x": 34450, "y": 26450}
            | {"first_us": 1639872000000000, "since_first_us": 4950},
        ),
    ],
)
def test_real_packets_give_their_published_sums(real_data, name, expected):
    bags = open_bags([real_data / "event_packet" / name])
    (topic,) = bags.topics
    messages = [data for _, _, data in bags.messages()]
    batches = split(messages, np.random.default_rng(0))
    samples, losses = decode("events_left", topic.type, "ros1" if topic.ros1 else "cdr", *batches)
    events = Events.concatenate([sample for sample in samples if isinstance(sample, Events)])
    t_us = events.t_ns // 1000
    found = {"on": events.p.sum(), "off": (~events.p).sum(), "x": events.x.sum()}
    found |= {"y": events.y.sum(), "t_ns": events.t_ns.view(np.uint64).sum()}
    found |= {"first_us": t_us[0], "since_first_us": (t_us - t_us[0]).sum()}
    assert ({key: int(found[key]) for key in expected}, losses) == (expected, [])
