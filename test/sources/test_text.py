"""The Event Camera Dataset's layout, and its extension."""

from decimal import ROUND_HALF_UP, Decimal, localcontext

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.saved_files import SAVED_FORMS, content, read_all, rows

from mvsec_bridge.export.text import TextWriter
from mvsec_bridge.model.errors import CalibrationError, InputError, SettingsError
from mvsec_bridge.model.samples import Cloud, Events, Image, Imu, Poses, span_ns
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.sources.folders import series_file
from mvsec_bridge.sources.folders.columns import parse_any, parse_regular
from mvsec_bridge.sources.folders.files import Member
from mvsec_bridge.sources.folders.fpv import is_text
from mvsec_bridge.sources.folders.text import TextSource
from mvsec_bridge.text.config import load_settings
from mvsec_bridge.text.headings import Layout

START_NS = 1504645177_000000000
EVENTS = [(START_NS + n * 3_000_001, n % 240, n % 180, bool(n % 3)) for n in range(1000)]


def event_line(event):
    t_ns, x, y, p = event
    return f"{t_ns // 10**9}.{t_ns % 10**9:09d} {x} {y} {p:d}\n"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Put many block edges into a small file."""
    monkeypatch.setattr(series_file, "_BLOCK_BYTES", 4099)
    monkeypatch.setattr(series_file, "_PROBE_BYTES", 500)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "shapes_rotation"
    (folder / "images").mkdir(parents=True)
    for n in range(3):
        PIL.Image.new("L", (250, 190), n).save(folder / "images" / f"frame_{n}.png")
    files = {
        "events": map(event_line, EVENTS),
        "images": (f"150464517{7 + n}.5 images/frame_{n}.png\n" for n in range(3)),
        "imu": (f"1504645177.{n:03d} 0.1 -9.81 0 1e-05 0 {n}\n" for n in range(100)),
        "groundtruth": (f"1504645177.{n:02d}5 {n} 2 3 0 0 0 1\n" for n in range(100)),
        "calib": ["199.1 198.8 132.2 110.7 -0.368 0.151 -0.0003 -0.0008 0.0\n"],
    }
    for name, lines in files.items():
        (folder / f"{name}.txt").write_text("".join(lines))
    return folder


def camera(path):
    return TextSource([path], Settings()).description.calibration.cameras["left"]


def test_event_camera_dataset_layout(folder):
    read = content(TextSource, folder)
    assert read["events_left"] == EVENTS
    assert read["imu_left"][7] == (START_NS + 7_000_000, 0.1, -9.81, 0, 1e-5, 0, 7)
    assert read["pose"][1] == (START_NS + 15_000_000, 1, 2, 3, 0, 0, 0, 1)
    assert read["image_left"][2] == (START_NS + 2_500_000_000, 2, np.uint8, b"\2" * 250 * 190)
    left = camera(folder)
    assert (left.width, left.height, left.K[0, 0], left.distortion[1]) == (250, 190, 199.1, 0.151)
    info = TextSource([folder], Settings()).description.streams["events_left"]
    assert (info.first_ns, info.last_ns) == (EVENTS[0][0], EVENTS[-1][0])


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_give_the_clean_result(folder, form):
    clean = content(TextSource, folder), camera(folder).P.tolist()
    saved = SAVED_FORMS[form](folder)
    assert is_text(saved)
    assert (content(TextSource, saved), camera(saved).P.tolist()) == clean


def test_numpy_savetxt_with_signed_polarity(tmp_path):
    np.savetxt(tmp_path / "events.txt", [[0.000001, 3, 4, -1], [0.3, 5, 6, 1]])
    assert content(TextSource, tmp_path) == {
        "events_left": [(1000, 3, 4, False), (300_000_000, 5, 6, True)]
    }


def test_float_time(tmp_path):
    (tmp_path / "events.txt").write_text("1504645177.000000 0 0 1\n1504645177.000001 0 0 1\n")
    (tmp_path / "events_right.txt").write_text("1504645177.007 0 0 1\n1504645177.007000001 0 0 1\n")
    read = content(TextSource, tmp_path)
    assert [row[0] - START_NS for row in read["events_left"]] == [0, 1000]
    assert [row[0] - START_NS for row in read["events_right"]] == [7_000_000, 7_000_001]


decimals = st.from_regex(
    r"[-+]?([0-9]{1,9}\.?[0-9]{0,22}|\.[0-9]{1,12})(e-[0-9]{1,3}|E\+00)?", fullmatch=True
)


@given(st.lists(decimals, min_size=1, max_size=6))
def test_any_spelling_of_a_time_is_exact(texts):
    with localcontext() as context:
        context.prec = 60
        exact = [int(Decimal(t).scaleb(9).to_integral_value(ROUND_HALF_UP)) for t in texts]
    expected = [t_ns for t_ns in exact if abs(t_ns) < 9 * 10**18]
    block = "".join(f"{text} 1\n" for text in texts).encode()
    assert parse_any(block, Layout.plain("t x"))[0].t_ns.tolist() == expected
    if regular := parse_regular(block, Layout.plain("t x"), integers=True):
        assert regular.t_ns.tolist() == expected


@pytest.mark.parametrize(
    "line",
    [
        *("1504645178.5 1 2", "1504645178.5 1 2 1 9", "15046x5178.5 1 2 1", "nan 1 2 1", "é"),
        *(f"1504645178.500000000 {rest}" for rest in ("-1 2 1", "70000 2 1", "1.5 2 1", "1 2 5")),
        *("1504645178.500000000 0x1 2 1", "9300000000.000000000 1 2 1", "1e999 1 2 1"),
        *("#N/A 1 2 1", "#N/A,#N/A,#N/A,#N/A", "#VALUE!;1;2;1", "1504645178.5 #N/A 2 1"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_are_read(folder, line):
    lines = ["# t x y p\n", *map(event_line, EVENTS)]
    lines.insert(700, line + "\n")
    (folder / "events.txt").write_text("".join(lines))
    for start in ("0", "2"):
        samples, (loss,) = read_all(TextSource, folder, start=start)
        assert rows(samples["events_left"]) == [
            e for e in EVENTS if e[0] >= START_NS + int(start) * 10**9
        ]
        assert loss[:3] == ("events_left", "bad_line", 1)
        assert f"{folder / 'events.txt'}, line 701: {line!r}" in loss.detail


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"3 4 0.5 1\n3 4 0.6 1\n", "line 1: '3 4 0.5 1' is not 'seconds x y polarity'"),
        (b"0,5;3;4;1\n", "line 1"),
        (b"".join(b"%d 3 4 1\n" % (n * 17) for n in range(20)), "not microseconds"),
        ("0.5 3 4 1\n".encode("utf-16"), "UTF-8"),
        (b"0.5 3 4 1\n" * 500 + b"7" * 9000, "line 501: the line has over"),
        (b"0.5 3 4 1\n" * 500 + b"?\n" * 2000, "Over 1000 lines"),
        (b"", "no line of data"),
    ],
    ids=["x first", "decimal comma", "microseconds", "utf-16", "endless", "rubbish", "empty"],
)
def test_another_format_is_refused(tmp_path, data, message):
    (tmp_path / "events.txt").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_all(TextSource, tmp_path)


def test_a_calibration_follows_its_heading(folder):
    (folder / "calib.txt").write_text("Séance one\n# fx cx fy cy\n199 132 198 110\n")
    assert camera(folder).intrinsics == (199, 198, 132, 110)
    (folder / "calib.txt").write_text("# fx fy cx cy k1 k2 k3 k4\n199 198 132 110 0 0 0 0\n")
    with pytest.raises(InputError, match="names no column p1"):
        camera(folder)


@pytest.mark.parametrize("form", ["crlf", "mac zip"])
def test_files_that_are_not_read_are_named(folder, form):
    (folder / "accelerometer.txt").write_text("# t ax ay az\n1.0 0 0 9.8\n1.1 0 0 9.8\n")
    for name in ("images/unlisted.png", "README.md", ".DS_Store"):
        (folder / name).write_bytes(b"?")
    source = TextSource([SAVED_FORMS[form](folder)], load_settings(topics="pose=none"))
    counts = {topic.name[:6]: topic.count for topic in source.description.other_topics}
    assert counts == {"accele": 2, "ground": 100, "images": 1}


def test_a_mistyped_first_row_is_no_title(folder):
    path = folder / "imu.txt"
    path.write_text("l" + path.read_text()[1:])
    (loss,) = read_all(TextSource, folder)[1]
    assert "imu.txt, line 1: 'l504645177.000" in loss.detail


@pytest.mark.parametrize(
    ("start_ms", "end_ms"), [(0, 1), (1, 2), (453, 460), (1500, 2100), (2990, 9000)]
)
def test_start_and_end_cut_exactly(folder, start_ms, end_ms):
    read = content(TextSource, folder, start=start_ms / 1000, end=end_ms / 1000)
    inside = [e for e in EVENTS if start_ms * 10**6 <= e[0] - START_NS < end_ms * 10**6]
    assert read.get("events_left", []) == inside


def test_start_seeks(tmp_path, monkeypatch):
    events = [(n * 1_000_000, 1, 2, True) for n in range(40_000)]
    size = (tmp_path / "events.txt").write_text("".join(map(event_line, events)))
    counts, read = [], Member.read
    monkeypatch.setattr(Member, "read", lambda *args: counts.append(args[2]) or read(*args))
    assert content(TextSource, tmp_path, start=30, end=31) == {"events_left": events[30_000:31_000]}
    assert sum(counts) < size / 10


def test_streams_arrive_side_by_side_despite_a_wild_stamp(folder):
    wild = (START_NS + 10**15, 1, 1, True)
    (folder / "events_right.txt").write_text(
        "".join(map(event_line, [*EVENTS[:9], wild, *EVENTS[9:]]))
    )
    source = TextSource([folder], Settings())
    batches = list(source.read(["events_left", "events_right"]))
    spans = [span_ns(a.sample) for b in batches for a in b.arrivals if wild[0] not in a.sample.t_ns]
    first_ns, last_ns = np.array(spans).T
    assert (np.maximum.accumulate(last_ns) - first_ns).max() <= 450_000_000
    assert sum(len(a.sample) for batch in batches for a in batch.arrivals) == 2001
    assert batches[-1].progress == 1


def test_sensor_size_without_images(folder):
    (folder / "images.txt").unlink()
    assert (camera(folder).width, camera(folder).height) == (240, 180)
    for centre in ("64 64", "173 130"):
        (folder / "calib.txt").write_text(f"200 200 {centre}")
        with pytest.raises(CalibrationError, match="no resolution"):
            camera(folder)
    (folder / "calib.txt").write_text("200 200 120 90")
    (folder / "events.txt").write_text("0.5 300 4 1\n")
    with pytest.raises(CalibrationError, match="'width height' on the first line"):
        camera(folder)
    (folder / "events.txt").write_text("346 260\nt x y p\n0.5 300 4 1\n")
    assert (camera(folder).width, camera(folder).height) == (346, 260)
    assert read_all(TextSource, folder)[0]["events_left"][0].width == 346


def test_bad_calibration_and_notes_are_named(folder):
    (folder / "calib.txt").write_text("# fx fy\n199 198\n")
    with pytest.raises(CalibrationError, match=r"calib\.txt, line 2"):
        camera(folder)
    (folder / "recording.yaml").write_text("gravity: [0, 0, -9.81]\n")
    with pytest.raises(InputError, match=r"recording\.yaml: gravity .* unit vector"):
        camera(folder)


def test_topics_name_other_files(folder):
    (folder / "events.txt").rename(folder / "cam 0.csv")
    read = content(TextSource, folder, topics={"events_left": "cam 0.csv", "pose": "none"})
    assert read["events_left"] == EVENTS
    assert "pose" not in read
    with pytest.raises(SettingsError, match=r"no absent\.txt"):
        content(TextSource, folder, topics="imu_left=absent.txt")


def test_every_kind_of_stream_survives_writing(tmp_path):
    random = np.random.default_rng(0)
    t_ns = np.array([-1_500_000_001, -5, 0, 999_999_999])
    pixels = random.integers(0, 2**16, (3, 5), np.uint16)
    depth_m = np.float32([[np.nan, 1e-3, 123.456]])
    points = np.array([(1, 2, 3, 7)], [("x", "f4"), ("y", "f4"), ("z", "f4"), ("ring", "u2")])
    samples = {
        "events_right": Events(t_ns, pixels[0, :4], pixels[1, :4], pixels[2, :4] % 2 == 0),
        "cust_imu": Imu(t_ns, random.normal(size=(4, 6)), random.normal(size=(4, 9)) * 1e-9),
        "odometry": Poses(t_ns, random.normal(size=(4, 7))),
        "image_vi_left": Image(7, pixels, index=0),
        "image_right": Image(7, random.integers(0, 256, (3, 5, 3), np.uint8), index=0),
        "seg": Image(-7, pixels, index=0),
        "depth_rect_right": Image(7, depth_m, index=0),
        "lidar": Cloud(7, points, index=0),
    }
    writer = TextWriter(tmp_path, None)
    for stream, sample in samples.items():
        writer.write(stream, sample)
    writer.close()
    assert content(TextSource, tmp_path) == {name: rows([s]) for name, s in samples.items()}


def test_bad_depth_files_are_counted(folder):
    np.save(folder / "0.npy", np.ones((2, 2), np.uint16))
    np.save(folder / "1.npy", np.array([[{}]]), allow_pickle=True)
    np.save(folder / "2.npy", np.ones((2, 2), np.float32))
    claim = (
        (folder / "2.npy").read_bytes().replace(b"(2, 2), }" + b" " * 10, b"(999999, 999999), }")
    )
    (folder / "2.npy").write_bytes(claim)
    np.save(folder / "3.npy", np.array([[0, 2.5]]))
    names = ["0.npy", "1.npy", "2.npy", "3.npy", "images/frame_0.png"]
    (folder / "depth.txt").write_text("".join(f"1504645177.{n} {x}\n" for n, x in enumerate(names)))
    samples, losses = read_all(TextSource, folder)
    (depth,) = samples["depth_left"]
    np.testing.assert_array_equal(depth.pixels, np.float32([[np.nan, 2.5]]), strict=True)
    assert [loss.detail.split(":")[0] for loss in losses] == [
        str(folder / name) for name in names if name != "3.npy"
    ]
