"""Exports of episodes with repeated and with wrong stamps."""

import h5py
import numpy as np
import PIL.Image
import pytest
from support.saved_files import table

import mvsec_bridge
from mvsec_bridge.export.dataset import export

START_S = 1000
TIMES_S = START_S + np.arange(100) / 10


def converted(folder, **settings):
    mvsec_bridge.convert([folder], output := folder.with_suffix(".out"), rectify=False, **settings)
    return output


def list_pictures(folder, name, stamps_s, greys):
    for number, grey in enumerate(greys):
        PIL.Image.new("L", (8, 8), grey).save(folder / f"{name}{number}.png")
    lines = (f"{stamp:.6f} {name}{number}.png\n" for number, stamp in enumerate(stamps_s))
    (folder / f"{name}.txt").write_text("".join(lines))


@pytest.mark.parametrize("to", ["tum", "text"])
def test_rows_that_share_a_stamp_are_kept(tmp_path, to):
    (folder := tmp_path / "in").mkdir()
    greys = [10, 20, 30, 30, 40]
    list_pictures(folder, "images", [1.0, 1.1, 1.1, 1.1, 1.2], greys)
    list_pictures(folder, "images_right", [1.1], [50])
    export(dataset := converted(folder), to, tmp_path / "export")
    index = (tmp_path / "export" / ("rgb.txt" if to == "tum" else "images.txt")).read_text()
    names = [line.split()[1] for line in index.splitlines() if line[0] != "#"]
    assert [np.asarray(PIL.Image.open(tmp_path / "export" / n)).max() for n in names] == greys
    again = converted(tmp_path / "export")
    assert table(again, "frames")["stamp_ns"].equals(table(dataset, "frames")["stamp_ns"])
    if to == "text":
        assert (tmp_path / "export" / "images_right.txt").read_text().count("\n") == 1


def strayed(by_row):
    times_s = TIMES_S.copy()
    times_s[list(by_row)] += list(by_row.values())
    return times_s


@pytest.fixture(scope="module")
def dirty(tmp_path_factory):
    """Each sample holds its own number. Some wrong stamps equal right ones."""
    folder = tmp_path_factory.mktemp("dirty") / "in"
    folder.mkdir()
    numbers, ones = np.arange(100), np.ones(100)
    for name, by_row, values in [
        ("events", {30: -START_S, 40: 3, 60: 10**5}, [numbers, ones, ones]),
        ("imu", {20: 5, 70: 10**5}, [numbers, *[ones] * 5]),
        ("groundtruth", {25: 4, 80: -START_S}, [numbers, *[ones * 0] * 5, ones]),
    ]:
        np.savetxt(folder / f"{name}.txt", np.column_stack([strayed(by_row), *values]), "%.6f")
    list_pictures(folder, "images", strayed({50: 10**5}), numbers.tolist())
    return converted(folder, keep_raw=True)


@pytest.mark.parametrize(
    ("to", "name", "outliers"),
    [
        ("text", "events", [30, 40, 60]),
        ("text", "imu", [20, 70]),
        ("text", "images", [50]),
        ("text", "groundtruth", [25, 80]),
        ("tum", "groundtruth", [25, 80]),
    ],
)
def test_outliers_are_passed_over(dirty, tmp_path, caplog, to, name, outliers):
    export(dirty, to, tmp_path / "export")
    path, kept = tmp_path / "export" / f"{name}.txt", np.delete(np.arange(100), outliers)
    np.testing.assert_allclose(np.loadtxt(path, usecols=0), TIMES_S[kept], 0, 1e-6)
    if name != "images":
        np.testing.assert_allclose(np.loadtxt(path, usecols=1), kept, 0, 1e-9)
    assert "3 of events_left" in caplog.text


@pytest.mark.parametrize("cache", [False, True])
def test_outliers_are_in_no_window_and_stay_outliers(dirty, tmp_path, monkeypatch, cache):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    mvsec_bridge.convert(dirty, tmp_path / "again", rectify=False)
    for dataset in (dirty, tmp_path / "again"):
        (episode,) = mvsec_bridge.open_dataset(dataset, cache=cache).episodes
        span_ns = int(TIMES_S[0] - 1) * 10**9, int(TIMES_S[-1] + 1) * 10**9
        numbers = np.arange(100)
        np.testing.assert_array_equal(
            episode.events("left", *span_ns).x, np.delete(numbers, [30, 40, 60])
        )
        np.testing.assert_array_equal(
            episode.imu("left", *span_ns).values[:, 0], np.delete(numbers, [20, 70])
        )
        assert episode.manifest.streams["events_left"].outliers == 3
        assert len(table(dataset, "events_left")) == 100


def test_outliers_do_not_stretch_dsecs_index(dirty, tmp_path):
    export(dirty, "dsec", tmp_path / "export")
    with h5py.File(tmp_path / "export/events/left/events.h5") as file:
        assert file["t_offset"][()] == START_S * 10**6
        assert file["events/x"][:].tolist() == np.delete(np.arange(100), [30, 40, 60]).tolist()
        assert len(file["ms_to_idx"]) == 9902
