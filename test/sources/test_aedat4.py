"""iniVation's AEDAT4 files."""

import math
import shutil

import numpy as np
import pytest
from support.maker_files import (
    event_packet,
    flatbuffer,
    frame_packet,
    imu_packet,
    trigger_packet,
    write_aedat4,
)
from support.running import cli, error_line
from support.saved_files import content, read_all, rows, table

from mvsec_bridge import open_dataset
from mvsec_bridge.model.errors import InputError, SettingsError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.sources.find import find_recordings
from mvsec_bridge.sources.makers.aedat4 import Aedat4Source

START_US = 1_700_000_000_000_000
MONO = [("DAVIS346_1", type_, "capture") for type_ in ("EVTS", "FRME", "IMUS", "TRIG")]


def events(number, x=None):
    """Packet ``number`` covers that tenth of a second."""
    n = np.arange(100)
    return START_US + number * 100_000 + n * 1000, n % 64 if x is None else x, n % 48, n % 3 == 0


def expected(*numbers):
    columns = map(np.concatenate, zip(*map(events, numbers), strict=True))
    return [(t * 1000, *rest) for t, *rest in zip(*(c.tolist() for c in columns), strict=True)]


def ten_packets(path, **options):
    return write_aedat4(path, MONO, [(0, event_packet(*events(n))) for n in range(10)], **options)


def test_a_real_recording_agrees_with_the_aedat_library(real_data):
    import aedat

    path = real_data / "aedat4" / "davis346_clip.aedat4"
    ours, packets = content(Aedat4Source, path), list(aedat.Decoder(path))
    assert {stream: len(items) for stream, items in ours.items()} == {
        "events_left": 6676,
        "image_left": 4,
        "imu_left": 160,
        "triggers_left": 17,
    }
    assert ours["events_left"][0] == (1589163147368868000, 215, 164, True)
    theirs = np.concatenate([p["events"] for p in packets if "events" in p])
    assert ours["events_left"] == [(t * 1000, *rest) for t, *rest in theirs.tolist()]
    frames = [p["frame"] for p in packets if "frame" in p]
    assert [(row[0], row[3]) for row in ours["image_left"]] == [
        (frame["t"] * 1000, frame["pixels"].tobytes()) for frame in frames
    ]
    imu = np.concatenate([p["imus"] for p in packets if "imus" in p])
    values = np.array([row[1:] for row in ours["imu_left"]])
    np.testing.assert_allclose(values[:, 1], imu["accelerometer_y"] * 9.80665, rtol=1e-6)
    np.testing.assert_allclose(values[:, 5], np.radians(imu["gyroscope_z"]), rtol=1e-6)


def test_the_vendors_stereo_file_converts_with_the_calibration_beside_it(real_data, tmp_path):
    result = cli("convert", real_data / "aedat4" / "made_stereo.aedat4", "-o", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    out = tmp_path / "out"
    assert [len(table(out, f"events_{side}")) for side in ("left", "right")] == [300, 600]
    imu = table(out, "imu").to_pydict()
    assert imu["ay"] == pytest.approx([-9.80665] * 6)
    assert imu["gx"] == pytest.approx([math.pi / 2] * 6)
    assert len(table(out, "triggers")) == 6
    frames = list(open_dataset(out))
    assert [frame.stamp_ns for frame in frames] == [(START_US + n * 10**4) * 1000 for n in range(3)]
    assert (frames[0].image[130, 173, 0], frames[0].image_right[130, 173, 0]) == (50, 150)
    assert frames[0].camera("right").T_camera_left[0, 3] == pytest.approx(-0.1)


def test_two_calibrations_that_differ_are_a_question(real_data, tmp_path):
    folder = shutil.copytree(real_data / "aedat4", tmp_path / "in")
    text = (folder / "made_dv_stereo.xml").read_text()
    (folder / "newer.xml").write_text(text.replace("-100.", "-120."))
    result = cli("convert", folder / "made_stereo.aedat4", "-o", tmp_path / "out")
    assert "--calibration" in error_line(result)


@pytest.mark.parametrize("codec", [0, 1, 3])
@pytest.mark.parametrize("index", [True, False])
def test_every_kind_of_packet(tmp_path, codec, index):
    bgra = np.full((48, 64, 4), (1, 2, 3, 255), np.uint8)
    packets = [
        (0, event_packet(*events(0))),
        (1, frame_packet(START_US, bgra)),
        (1, frame_packet(START_US + 5, np.full((2, 3), 9, np.uint8), left=10, top=20)),
        (2, imu_packet([START_US, START_US + 7], [(0, -1, 0, 90, 0, 0), (2, 0, 0, 0, 0, -180)])),
        (3, trigger_packet([START_US, START_US + 1], [1, 9])),
    ]
    write_aedat4(path := tmp_path / "a.aedat4", MONO, packets, codec, index)
    samples, losses = read_all(Aedat4Source, path)
    assert losses == []
    assert rows(samples["events_left"]) == expected(0)
    colour, region = (image.pixels for image in samples["image_left"])
    assert colour[0, 0].tolist() == [3, 2, 1]
    assert (region.shape, region.sum(), region[20:22, 10:13].sum()) == ((48, 64), 54, 54)
    np.testing.assert_allclose(
        samples["imu_left"][0].values,
        [(0, -9.80665, 0, math.pi / 2, 0, 0), (19.6133, 0, 0, 0, 0, -math.pi)],
    )
    assert [row[1:] for row in rows(samples["triggers_left"])] == [(0, True), (4, False)]


@pytest.mark.parametrize("index", [True, False])
def test_start_and_end_cut_within_packets(tmp_path, index):
    ten_packets(path := tmp_path / "a.aedat4", index=index)
    found = content(Aedat4Source, path, start=0.25, end=0.61)["events_left"]
    assert found == expected(*range(10))[250:610]


@pytest.mark.parametrize(
    ("sources", "topics", "left"),
    [
        (("DVX_B", "DVX_A"), {}, 0),
        (("DVX_right", "DVX_left"), {}, 1),
        (("DVX_B", "DVX_A"), {"events_left": "/DVX_A/events"}, 1),
    ],
)
def test_which_camera_is_left(tmp_path, sources, topics, left):
    outputs = [(source, type_, "capture") for source in sources for type_ in ("EVTS", "IMUS")]
    packets = [(2 * n, event_packet(*events(n))) for n in (0, 1)]
    packets += [(2 * n + 1, imu_packet([START_US + n], [[1] * 6])) for n in (0, 1)]
    write_aedat4(path := tmp_path / "a.aedat4", outputs, packets)
    found = content(Aedat4Source, path, topics=topics)
    assert (found["events_left"], found["events_right"]) == (expected(left), expected(1 - left))
    assert found["imu_left"][0][0] == (START_US + left) * 1000


def test_other_outputs_are_named_and_counted(tmp_path):
    outputs = [MONO[0], MONO[0], ("DAVIS346_1", "FRME", "accumulator"), ("net", "BBOX", "net")]
    packets = [(0, event_packet(*events(0))), (1, event_packet(*events(1)))]
    packets += [(2, frame_packet(START_US, np.ones((48, 64), np.uint8)))]
    packets += [(3, (flatbuffer("BBOX", []), 5, START_US, START_US))]
    write_aedat4(path := tmp_path / "a.aedat4", outputs, packets)
    description = Aedat4Source([path], Settings()).description
    assert [(topic.name, topic.count) for topic in description.unread(["events_left"])] == [
        ("/DAVIS346_1/events_1", 100),
        ("/DAVIS346_1/frames", 1),
        ("/net/boxes", 5),
    ]
    with pytest.raises(SettingsError, match="has no /x for events_left, but /DAVIS346_1/events"):
        read_all(Aedat4Source, path, topics="events_left=/x")


@pytest.mark.parametrize("codec", [0, 1, 3])
@pytest.mark.parametrize("index", [True, False])
def test_damage_costs_only_its_packet(tmp_path, codec, index):
    starts = ten_packets(path := tmp_path / "a.aedat4", codec=codec, index=index)
    whole = path.read_bytes()
    path.write_bytes(whole[: starts[7] + 30])
    samples, losses = read_all(Aedat4Source, path)
    assert rows(samples["events_left"]) == expected(*range(7))
    assert [(loss.cause, loss.messages) for loss in losses] == [("cut_short", 1)]

    path.write_bytes(whole[: starts[3]] + b"\xee" * 40 + whole[starts[3] + 40 :])
    samples, losses = read_all(Aedat4Source, path)
    assert rows(samples["events_left"]) == expected(0, 1, 2, *range(4, 10))
    assert [(loss.cause, loss.messages) for loss in losses] == [("malformed", 1)]


def test_a_cut_file_is_converted_with_status_1(tmp_path):
    starts = ten_packets(path := tmp_path / "a.aedat4")
    path.write_bytes(path.read_bytes()[: starts[7]])
    result = cli("convert", path, "-o", tmp_path / "out", "--no-rectify")
    assert result.returncode == 1
    assert f"ends at byte {starts[7]}" in result.stdout + result.stderr
    assert len(table(tmp_path / "out", "events_left")) == 700


def test_limits_and_impossible_values_are_counted(tmp_path):
    bomb = event_packet(*(np.zeros(10**6, int) + value for value in (START_US, 1, 1, 1)))
    late = event_packet(events(0)[0] * 1000, *events(0)[1:])
    packets = [(bomb[0], 1, START_US, START_US), (late[0], 100, START_US, START_US)]
    packets.append(event_packet(*events(0, x=np.arange(100) - 1)))
    write_aedat4(path := tmp_path / "a.aedat4", MONO, [(0, packet) for packet in packets])
    samples, losses = read_all(Aedat4Source, path)
    assert [row[1] for row in rows(samples["events_left"])] == list(range(64))
    assert [(loss.cause, loss.messages) for loss in losses] == [
        ("oversized", 1),
        ("malformed", 1),
        ("events_off_sensor", 36),
    ]
    write_aedat4(path, MONO, [], size=(10**5, 10**5))
    with pytest.raises(InputError, match="over the limit"):
        read_all(Aedat4Source, path)


@pytest.mark.parametrize(
    ("name", "head", "words"),
    [
        ("a.aedat", b"#!AER-DAT2.0\r\n", "AEDAT 2, and only AEDAT 4 is read. Convert"),
        ("a.aedat", b"#!AER-DAT3.1\r\n", "AEDAT 3"),
        ("a.AEDAT4", b"#!AER-DAT4.0\r\n\xff\xff", "whole header"),
        ("a.dat", b"% Data file containing CD events.\n", "DAT.*metavision_file_to_csv"),
        ("a.raw", b"% format EVT21;height=320;width=320\n% end\n", "EVT2.1.*metavision_file"),
        ("a.raw", b"% evt 2.1\n", "EVT2.1"),
        ("a.raw", b"\0\1\2", "is not a recording"),
    ],
)
def test_formats_that_are_not_read_are_named(tmp_path, name, head, words):
    (tmp_path / name).write_bytes(head)
    with pytest.raises(InputError, match=words):
        find_recordings([tmp_path / name])[0].open(Settings())
