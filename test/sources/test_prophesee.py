"""Prophesee's RAW files."""

import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from support.maker_files import write_raw
from support.running import cli
from support.saved_files import content, read_all, rows, table

from mvsec_bridge.sources.find import find_recordings
from mvsec_bridge.sources.makers import raw_file
from mvsec_bridge.sources.makers.prophesee import RawSource

WRAP_US = {2: 2**34, 3: 2**24}
both_versions = pytest.mark.parametrize("version", [2, 3])


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(raw_file, "_BLOCK_BYTES", 1000)


def events(start_us, step_us=50, count=2000):
    return [(start_us + n * step_us, n % 640, 1 + n % 479, n % 3 == 0) for n in range(count)]


def in_ns(items):
    return [(t * 1000, *rest) for t, *rest in items]


def test_a_real_evt2_recording(real_data):
    samples, losses = read_all(RawSource, real_data / "prophesee" / "evt2.raw")
    parts = samples["events_left"]
    t, x, y, p = (np.concatenate([getattr(e, c) for e in parts]) for c in ("t_ns", "x", "y", "p"))
    assert (len(t), x.sum(), y.sum(), p.sum()) == (521252, 128979953, 216346680, 185861)
    assert (t[0], t[-1], losses) == (913716224000, 913812095000, [])


def test_real_evt3_words(real_data, tmp_path):
    """The driver's packets hold the sensor's words, as a RAW file does."""
    with AnyReader([real_data / "event_packet" / "test_events_1.bag"]) as bag:
        messages = [bag.deserialize(data, form.msgtype) for form, _, data in bag.messages()]
    words = b"".join(message.events.tobytes() for message in messages)
    (path := tmp_path / "a.raw").write_bytes(b"% format EVT3;height=480;width=640\n% end\n" + words)
    p = np.concatenate([part.p for part in read_all(RawSource, path)[0]["events_left"]])
    assert (p.sum(), (~p).sum()) == (125183, 218291)


@both_versions
def test_wraps_triggers_start_and_end(tmp_path, small_blocks, version):
    start_us = WRAP_US[version] - 64 * 4096
    given = events(start_us, step_us=20_000)
    triggers = [(start_us + 7 + n * 10**7, 6, n % 2 == 0) for n in range(4)]
    path = write_raw(tmp_path / "a.raw", version, given, triggers)
    assert content(RawSource, path) == {
        "events_left": in_ns(given),
        "triggers_left": in_ns(triggers),
    }
    assert content(RawSource, path, start=20, end=36) == {
        "events_left": in_ns(given[1000:1800]),
        "triggers_left": in_ns(triggers[2:]),
    }


@pytest.mark.parametrize(
    ("header", "size"),
    [
        ("% format EVT3;height=720;width=1280\r\n% end\r\n", (1280, 720)),
        ("% Date 2020\n% plugin_name hal_plugin_gen31_fx3\n", (640, 480)),
        ("% note é\n% plugin_name hal_plugin_imx636_evk4\n", (1280, 720)),
        ("", (0, 0)),
    ],
)
def test_the_header_and_a_first_word_that_looks_like_one(tmp_path, header, size):
    given = events(ord("%") << 12)
    samples, _ = read_all(RawSource, write_raw(tmp_path / "a.raw", 3, given, header=header))
    assert rows(samples["events_left"]) == in_ns(given)
    assert (samples["events_left"][0].width, samples["events_left"][0].height) == size


def test_a_pair_is_found_by_its_names_and_shares_a_wrap(tmp_path):
    left, right = events(2**24 - 500), events(2**24 + 500)
    write_raw(tmp_path / "walk_Right.raw", 3, right)
    write_raw(tmp_path / "walk_left.raw", 3, left)
    write_raw(tmp_path / "copyright.raw", 2, left)
    assert [len(found.paths) for found in find_recordings([tmp_path])] == [1, 2]
    result = cli("convert", tmp_path, "-o", out := tmp_path / "out", "--no-rectify", "--jobs", 2)
    assert result.returncode == 0, result.stderr
    assert table(out, "events_right")["t_ns"].to_pylist() == [row[0] for row in in_ns(right)]
    assert len(table(out, "events_left")) == 4000
    assert set(table(out, "frames")["trajectory"].to_pylist()) == {"copyright", "walk"}


def test_merge_takes_the_first_file_as_left(tmp_path):
    paths = [write_raw(tmp_path / f"{n}.raw", 2, events(64 * n)) for n in (2, 1)]
    (recording,) = find_recordings(paths, merge=True)
    assert content(RawSource, *recording.paths)["events_right"] == in_ns(events(64))


@both_versions
def test_damage_is_counted_and_moves_no_other_event(tmp_path, version):
    given = events(4096)
    path = write_raw(tmp_path / "a.raw", version, given)
    whole = path.read_bytes()
    noise = np.random.default_rng(5).bytes(1000)
    path.write_bytes(whole[:5000] + noise + whole[6000:-1])
    samples, losses = read_all(RawSource, path)
    found = rows(samples["events_left"])
    assert set(found) < set(in_ns(given))
    assert len(found) > 1650
    assert found[-1] == in_ns(given)[-2]
    assert [loss.cause for loss in losses] == ["malformed", "cut_short"]


def test_zeros_after_a_crash_are_no_events(tmp_path):
    path = write_raw(tmp_path / "a.raw", 2, events(4096))
    path.write_bytes(path.read_bytes() + bytes(4000))
    samples, losses = read_all(RawSource, path)
    found = rows(samples["events_left"])
    # The 32 words before a damaged place are left out with it.
    assert found == in_ns(events(4096))[: max(len(found), 2000 - 32)]
    assert [loss.cause for loss in losses] == ["malformed"]
