"""MVSEC's HDF5 layout."""

import subprocess
import sys
import time
from contextlib import closing

import h5py
import numpy as np
import pytest
from support.saved_files import content, read_all, rows

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.sources.hdf5 import tables as hdf5_tables
from mvsec_bridge.sources.hdf5 import unpackers
from mvsec_bridge.sources.hdf5.mvsec import Hdf5Source, is_hdf5

START_NS = 1504645177_000000000
EVENTS = [(START_NS + n * 1_001_000, n % 346, n % 260, bool(n % 3)) for n in range(3000)]
EVENT_ROWS = np.array([(x, y, t_ns / 10**9, 2 * p - 1) for t_ns, x, y, p in EVENTS])
SECONDS = 1504645177 + np.array([0.000001, 1.000002, 2.000003])
STAMPS_NS = [START_NS + n * 10**9 + (n + 1) * 1000 for n in range(3)]


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(hdf5_tables, "_EVENT_ROWS", 256)


def write(path, datasets, **options):
    with h5py.File(path, "w") as file:
        for name, data in datasets.items():
            file.create_dataset(name, data=data, **options)
            if not name.endswith(("events", "_inds")):
                file[f"{name}_ts"] = SECONDS
    return path


@pytest.fixture
def pair(tmp_path):
    quarter_turn = [[0, -1, 0, 1], [1, 0, 0, 2], [0, 0, 1, 3], [0, 0, 0, 1.0]]
    scans = np.full((3, 4, 4), np.nan, np.float32)
    scans[1, :2] = [(1, 2, 3, 4), (5, 6, 7, 8)]
    data = {
        "davis/left/events": EVENT_ROWS,
        "davis/right/events": np.empty((0, 4)),
        "davis/left/image_raw": np.arange(18, dtype=np.uint8).reshape(3, 2, 3),
        "davis/left/image_raw_event_inds": [-1, 5, 9],
        "visensor/imu": np.arange(18.0).reshape(3, 6),
        "velodyne/scans": scans,
    }
    gt = {
        "davis/left/depth_image_rect": np.float32([[[0, 2.5, np.nan]]] * 3),
        "davis/left/pose": [quarter_turn] * 3,
    }
    return (
        write(tmp_path / "indoor_flying1_data.hdf5", data, compression="lzf"),
        write(tmp_path / "indoor_flying1_gt.HDF5", gt),
    )


def test_every_kind_of_table(pair):
    samples, losses = read_all(Hdf5Source, *pair)
    assert losses == []
    assert rows(samples["events_left"]) == EVENTS
    assert rows(samples["image_left"])[1] == (STAMPS_NS[1], 1, np.uint8, bytes(range(6, 12)))
    assert rows(samples["imu_visensor"])[2] == (STAMPS_NS[2], *range(12, 18))
    assert rows(samples["lidar"])[:2] == [
        (STAMPS_NS[0], 0, []),
        (STAMPS_NS[1], 1, [(1, 2, 3, 4), (5, 6, 7, 8)]),
    ]
    np.testing.assert_array_equal(samples["depth_rect_left"][0].pixels, [[np.nan, 2.5, np.nan]])
    np.testing.assert_allclose(samples["pose"][0].values[0], [1, 2, 3, 0, 0, 0.5**0.5, 0.5**0.5])


def test_description(pair):
    assert all(map(is_hdf5, pair))
    description = Hdf5Source(list(pair), Settings()).description
    events = description.streams["events_left"]
    assert (events.count, events.first_ns, events.last_ns) == (3000, START_NS, EVENTS[-1][0])
    assert (description.trajectory, description.depth_source) == ("indoor_flying1", "ground_truth")
    assert description.camera_poses == ("pose",)
    assert [topic.name for topic in description.other_topics] == [
        "/davis/left/image_raw_event_inds",
        "/davis/right/events",
    ]


def test_float_time_becomes_the_exact_microsecond(tmp_path):
    micros = 1504645177_000000 + np.arange(0, 10**6, 7)
    # MVSEC's converter adds a ROS time's two parts as floats.
    seconds = micros // 10**6 + (micros % 10**6 * 1000) / 1e9
    table = np.column_stack([micros * 0, micros * 0, seconds, micros * 0 + 1])
    samples, _ = read_all(Hdf5Source, write(tmp_path / "a.h5", {"davis/left/events": table}))
    np.testing.assert_array_equal(
        np.concatenate([e.t_ns for e in samples["events_left"]]), micros * 1000
    )


def test_start_and_end_keep_indexes(pair):
    part = content(Hdf5Source, *pair, start="1.000002", end="2.000003")
    assert part["events_left"] == [e for e in EVENTS if STAMPS_NS[1] <= e[0] < STAMPS_NS[2]]
    assert [row[:2] for row in part["image_left"]] == [(STAMPS_NS[1], 1)]
    assert [row[0] for row in part["pose"]] == [STAMPS_NS[1]]


@pytest.mark.parametrize(("column", "value"), [(0, -1), (1, 0.5), (2, np.nan), (2, 1e15), (3, 7)])
def test_a_bad_row_is_named_and_the_rest_are_read(tmp_path, column, value):
    table = EVENT_ROWS.copy()
    table[700, column] = value
    samples, (loss,) = read_all(Hdf5Source, write(tmp_path / "a.h5", {"davis/left/events": table}))
    assert rows(samples["events_left"]) == EVENTS[:700] + EVENTS[701:]
    assert loss.messages == 1
    assert "a.h5:/davis/left/events, row 700" in loss.detail


def test_a_damaged_chunk_costs_no_other_of_its_slice_nor_rows_after_start(tmp_path):
    path = write(
        tmp_path / "a.h5", {"davis/left/events": EVENT_ROWS}, compression="gzip", chunks=(64, 4)
    )
    middle = len(EVENTS) // 2 // 64 * 64
    with h5py.File(path, "r+") as file:
        file["davis/left/events"].id.write_direct_chunk((middle, 0), b"rubbish")
    samples, (loss,) = read_all(Hdf5Source, path, start="0.1001")
    assert rows(samples["events_left"]) == EVENTS[100:middle] + EVENTS[middle + 64 :]
    assert loss.messages == 64


def test_a_damaged_chunk_loses_only_itself_and_start_seeks_past_it(tmp_path):
    path = write(
        tmp_path / "a.h5", {"davis/left/events": EVENT_ROWS}, compression="gzip", chunks=(256, 4)
    )
    with h5py.File(path, "r+") as file:
        file["davis/left/events"].id.write_direct_chunk((256, 0), b"rubbish")
    samples, (loss,) = read_all(Hdf5Source, path)
    assert rows(samples["events_left"]) == EVENTS[:256] + EVENTS[512:]
    assert loss.messages == 256
    assert content(Hdf5Source, path, start="1.001")["events_left"] == EVENTS[1000:]


def test_a_cut_download_is_refused(pair):
    pair[0].write_bytes(pair[0].read_bytes()[:9000])
    with pytest.raises(InputError, match="Download it again"):
        Hdf5Source(list(pair), Settings())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("events", {"shape": (9, 3), "dtype": "f8"}, "N×4 float64"),
        ("events", {"shape": (9, 4), "dtype": "f4"}, "N×4 float64"),
        ("events", {"shape": (2**40, 4), "dtype": "f8", "chunks": (9, 4)}, "more than the file"),
        ("events", {"shape": (2**24, 4), "dtype": "f8", "chunks": (2**24, 1)}, "over the limit"),
        ("events", {"shape": (9, 4), "dtype": "f8", "external": "other.bin"}, "in other files"),
        ("image_raw", {"shape": (3, 10**5, 10**5), "dtype": "u1"}, "over the limit"),
        ("image_raw", {"shape": (2, 4, 4), "dtype": "u1"}, "image_raw_ts as 2 float"),
        ("elsewhere", {"shape": (3,), "dtype": "u1"}, "holds /davis/left/elsewhere"),
    ],
)
def test_unusable_tables_are_refused(tmp_path, name, options, message):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset(f"davis/left/{name}", **options)
        file[f"davis/left/{name}_ts"] = SECONDS
    with pytest.raises(InputError, match=message):
        Hdf5Source([tmp_path / "a.h5"], Settings())


def test_links_to_other_files_are_not_followed(pair, tmp_path):
    with h5py.File(tmp_path / "links.h5", "w") as file:
        file["davis"] = h5py.ExternalLink(pair[0], "davis")
    with pytest.raises(InputError, match="holds nothing"):
        Hdf5Source([tmp_path / "links.h5"], Settings())


def test_topics_map_other_names(tmp_path):
    path = write(tmp_path / "a.h5", {"dvs/events": EVENT_ROWS})
    assert content(Hdf5Source, path, topics="events_right=dvs/events") == {"events_right": EVENTS}


def test_recognising_files_does_not_import_h5py():
    code = "import sys, mvsec_bridge.sources.hdf5.mvsec; print('h5py' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("per_second", [10**3, 10**6, 10**9])
@pytest.mark.parametrize("origin_s", [0, 1504645177])
@pytest.mark.parametrize("name", ["davis/left/events", "davis/left/imu", "davis/left/image_raw"])
def test_times_in_other_units_are_refused(tmp_path, name, origin_s, per_second):
    events_us = np.cumsum(np.random.default_rng(0).integers(0, 20, 20_000))
    t_us, data = {
        "events": (events_us, np.ones((len(events_us), 4))),
        "imu": (np.arange(200) * 1001, np.ones((200, 6))),
        "image_raw": (np.arange(20) * 33_333, np.ones((20, 2, 2), np.uint8)),
    }[name.split("/")[-1]]

    def opened(factor):
        with h5py.File(path := tmp_path / f"{factor}.h5", "w") as file:
            file[f"{name}_ts"] = times = (origin_s * 10**6 + t_us) * float(factor) / 10**6
            file[name] = data
            if name.endswith("events"):
                file[name][:, 2] = times
        return Hdf5Source([path], Settings())

    assert len(opened(1).description.streams) == 1
    with pytest.raises(InputError, match=r"cannot be seconds: .* microseconds by 1e6"):
        opened(per_second)


def test_other_processes_unpack_the_same_rows_and_leave_damage_to_the_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(unpackers, "CORES", 4)
    monkeypatch.setattr(unpackers, "_LEAST_BYTES", 0)
    values, path = np.arange(30_000), tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        array = file.create_dataset("a", data=values, chunks=(10_000,), compression="gzip")
        damaged_at = array.id.get_chunk_info(2).byte_offset
    with path.open("r+b") as file:
        file.seek(damaged_at)
        file.write(bytes(40))
    with h5py.File(path) as file, closing(unpackers.Unpackers([file["a"]], 30_000, 10_000)) as own:
        own._arrays, arrays, deadline_s = [], own._arrays, time.monotonic() + 60
        while not (read := own.read(slice(5, 15_000))):
            assert time.monotonic() < deadline_s
            time.sleep(0.01)
        np.testing.assert_array_equal(read, [values[5:15_000]])
        own._arrays = arrays
        with pytest.raises(OSError):
            own.read(slice(20_000, 30_000))
