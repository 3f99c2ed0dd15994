"""Tables whose heading gives another order, more columns or other units."""

import math

import numpy as np
import PIL.Image
import pytest
from support.saved_files import content, read_all

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.sources.folders.text import TextSource

T_NS = 1403636579_758555000
G, DEGREE = 9.80665, math.pi / 180
IMU, POSE = (1, 2, 3, 4, 5, 6), (1, 2, 3, 0, 0.6, 0, 0.8)
FILES = {"imu_left": "imu", "pose": "groundtruth", "events_left": "events", "image_left": "images"}


def xyz(form, separator=","):
    return separator.join(form.format(axis) for axis in "xyz")


def write(folder, stream, text):
    (folder / "events_right.txt").write_text("1403636579.7 0 0 1\n")
    PIL.Image.new("L", (2, 2)).save(folder / "a b.png")
    (folder / f"{FILES[stream]}.txt").write_text(text, encoding="utf-8")
    return folder


# fmt: off
TABLES = {
    "EuRoC IMU": (
        "imu_left", f"#timestamp [ns],{xyz('w_RS_S_{} [rad s^-1]')},{xyz('a_RS_S_{} [m s^-2]')}",
        f"{T_NS},4,5,6,1,2,3", IMU),
    "EuRoC poses": (
        "pose", f"#timestamp [ns], {xyz('p_RS_R_{} [m]')}, q_RS_w [], {xyz('q_RS_{} []')}, "
        + xyz("v_RS_R_{} [m s^-1]"), f"{T_NS},1,2,3,0.8,0,0.6,0,9,9,9", POSE),
    "UZH-FPV": (
        "imu_left", f"# id timestamp {xyz('ang_vel_{}', ' ')} {xyz('lin_acc_{}', ' ')}",
        "7 1403636579.758555 4 5 6 1 2 3", IMU),
    "TUM-VIE": (
        "imu_left", f"# time(us) {xyz('g{}(rad/s)', ' ')} {xyz('a{}(m/s^2)', ' ')} temperature",
        "1403636579758555.0 4 5 6 1 2 3 36", IMU),
    "spreadsheet": (
        "imu_left", f"Run 4\nTime (ms);{xyz('Gyro {} (°/s)', ';')};{xyz('Accel {} (g)', ';')};Note",
        "1403636579758.555;4;5;6;1;2;3;ok", (G, 2 * G, 3 * G, 4 * DEGREE, 5 * DEGREE, 6 * DEGREE)),
    "row of units": (
        "pose", "t,x,y,z,qx,qy,qz,qw\nµs,mm,mm,cm,-,-,-,-",
        "1403636579758555,1000,2000,300,0,0.6,0,0.8", POSE),
    "units in brackets": (
        "pose", "t (us),qx,qy,qz,qw,x,y,z\n(us),,,,,(mm),(mm),(cm)",
        "1403636579758555,0,0.6,0,0.8,1000,2000,300", POSE),
    "qw first": (
        "pose", "# format: timestamp tx ty tz qw qx qy qz",
        "1403636579.758555 1 2 3 0.8 0 0.6 0", POSE),
    "pandas": ("events_left", ",x,y,p,t_us", "0,3,4,1,1403636579758555", (3, 4, True)),
    "ts": ("events_left", "ts [us] x y p", "1403636579758555 3 4 1", (3, 4, True)),
    "seconds": ("events_left", "Seconds (s),x,y,p", "1403636579.758555,3,4,1", (3, 4, True)),
    "quoted": (
        "events_left", '"T","Y","X","On/Off"', '"1403636579.758555","4","3","0"', (3, 4, False)),
    "a remark": ("events_left", "# time is in seconds", "1403636579.758555 3 4 1", (3, 4, True)),
    "EuRoC list": ("image_left", "#timestamp [ns],filename", f"{T_NS},a b.png", (0,)),
    "id first": ("image_left", "# id timestamp image_name", "5 1403636579.758555 a b.png", (0,)),
}
# fmt: on


@pytest.mark.parametrize("more", ["", "\n# a comment\n"], ids=["regular", "irregular"])
@pytest.mark.parametrize("table", TABLES)
def test_columns_are_read_by_their_heading(tmp_path, table, more):
    stream, heading, row, expected = TABLES[table]
    (read,) = content(TextSource, write(tmp_path, stream, f"{heading}\n{row}\n{more}"))[stream]
    assert read[0] == T_NS
    np.testing.assert_allclose(read[1 : len(expected) + 1], expected)


@pytest.mark.parametrize(
    ("stream", "heading", "cause"),
    [
        ("imu_left", "t ax ay az gx[rpm] gy gz", "unknown unit 'rpm'"),
        ("imu_left", "t ax ay az gx gy gz_rpm", "names no column gz"),
        ("imu_left", "t[ticks] ax ay az gx gy gz", "unknown unit 'ticks'"),
        ("imu_left", "t foo_x foo_y foo_z bar_x bar_y bar_z", "names no column ax"),
        ("imu_left", "id t ax ay az gx gy gz[deg/s] t", "two columns"),
        ("imu_left", "t ax ay az gx gy gz\ns g g g rpm rpm rpm", "unknown unit 'rpm'"),
        ("imu_left", "t_ms[s] ax ay az gx gy gz", "unknown unit 'ms s'"),
        ("pose", "t x y z q0 q1 q2 q3", "names no column qx"),
        ("pose", "# time(s) position(x y z) quaternion(w x y z)", "names no column tx"),
    ],
)
def test_an_unclear_heading_is_refused(tmp_path, stream, heading, cause):
    row = "1.5" + " 1" * (6 if stream == "imu_left" else 7)
    with pytest.raises(InputError, match=f"line 1: the heading .*{cause}"):
        TextSource([write(tmp_path, stream, f"{heading}\n{row}\n")], Settings())


def test_columns_that_are_not_read_are_named(tmp_path):
    stream, heading, row, _ = TABLES["TUM-VIE"]
    source = TextSource([write(tmp_path, stream, f"{heading}\n{row}\n")], Settings())
    assert source.description.notes == ["Columns of imu.txt that are not read: temperature."]


@pytest.mark.parametrize(
    ("stream", "rest", "start", "step"),
    [
        ("imu_left", "1 2 3 4 5 6", 0.5, 5),
        ("imu_left", "1 2 3 4 5 6", T_NS, 5_000_000),
        ("pose", "1 2 3 0 0 0 1", 0, 10_000),
        ("image_left", "a.png", 0, 33),
    ],
)
def test_times_in_an_unstated_unit_are_refused(tmp_path, stream, rest, start, step):
    text = "".join(f"{start + n * step} {rest}\n" for n in range(20))
    with pytest.raises(InputError, match=r"cannot be seconds: .* unit in a heading"):
        TextSource([write(tmp_path, stream, text)], Settings())


@pytest.mark.parametrize(("stream", "rest"), [("image_left", "a b.png"), ("events_left", "1 2 1")])
def test_a_failed_cell_in_the_first_row_is_counted(tmp_path, stream, rest):
    text = f"#N/A {rest}\n1403636579.7 {rest}\n1403636579.8 {rest}\n"
    (loss,) = read_all(TextSource, write(tmp_path, stream, text))[1]
    assert (loss.cause, loss.messages) == ("bad_line", 1)
    assert "line 1: '#N/A" in loss.detail
