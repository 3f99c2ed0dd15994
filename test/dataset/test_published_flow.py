"""Published flow, from the files beside a recording to ``frame.published_flow``."""

import tracemalloc
import zipfile

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from support.bag_files import START_NS
from support.sequences import Dsec
from support.small_rigs import STAMPS_NS, blank, events, write_rig

import mvsec_bridge
from mvsec_bridge.conversion.result import IncompleteError
from mvsec_bridge.export.dataset import export
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.sources.find import find_recordings

WIDTH, HEIGHT = SIZE = 48, 40
SECONDS = np.array(STAMPS_NS) / 1e9
MAPS = np.random.default_rng(0).normal(size=(len(SECONDS), 2, HEIGHT, WIDTH))
MS = 1_000_000


def write_bag(folder):
    topics = {"/davis/left/events": events(SIZE), "/davis/left/image_raw": blank(SIZE)}
    return write_rig(folder / "walk1_data.bag", topics)


def write_npz(folder, maps=MAPS, seconds=SECONDS, save=np.savez, name="walk1_gt_flow_dist.npz"):
    save(folder / name, timestamps=seconds, x_flow_dist=maps[:, 0], y_flow_dist=maps[:, 1])
    return folder / name


def write_hdf5(folder, seconds=SECONDS):
    with h5py.File(folder / "walk1_gt.hdf5", "w") as file:
        file["davis/left/image_raw"] = np.zeros((len(SECONDS), HEIGHT, WIDTH), np.uint8)
        file["davis/left/image_raw_ts"] = SECONDS
        file["davis/left/flow_dist"], file["davis/left/flow_dist_ts"] = MAPS, seconds
    return folder / "walk1_gt.hdf5"


def converted(source, output, **settings):
    mvsec_bridge.convert(source, output, rectify=False, **settings)
    return mvsec_bridge.open_dataset(output)


def write_input(folder, form, seconds=SECONDS):
    if form == "hdf5":
        return write_hdf5(folder, seconds)
    save = np.savez_compressed if form == "hdf5 and npz" else np.savez
    write_npz(folder, seconds=seconds, save=save)
    return write_bag(folder) if form == "bag" else write_hdf5(folder, seconds + 9)


@pytest.mark.parametrize("form", ["bag", "hdf5", "hdf5 and npz"])
def test_the_table_holds_every_map_unchanged(tmp_path, form):
    episode = converted(write_input(tmp_path, form), tmp_path / "out").episodes[0]
    rows = pq.read_table(tmp_path / "out/flow").to_pydict()
    assert (set(rows["dtype"]), set(rows["grid"])) == ({"<f8"}, {"raw"})
    assert (rows["stamp_ns"], rows["end_ns"]) == (STAMPS_NS, STAMPS_NS[1:] + STAMPS_NS[-1:])
    assert b"".join(rows["data"]) == MAPS.transpose(0, 2, 3, 1).tobytes()
    assert episode.published_flow.grid == "raw"
    assert episode.published_flow.intervals_ns.T.tolist() == [STAMPS_NS[:-1], STAMPS_NS[1:]]
    assert episode[-2].published_flow(STAMPS_NS[-1]) is not None
    assert episode[-2].published_flow(STAMPS_NS[-1] + MS) is None


def test_intervals_equal_those_of_ev_flownet(tmp_path, real_data):
    golden = np.load(real_data / "golden/evflownet_interval.npz")
    maps = np.stack([golden["x_flow"], golden["y_flow"]], axis=1)
    write_npz(tmp_path, maps, golden["timestamps"] - 100 + START_NS / 1e9)
    flow = converted(write_bag(tmp_path), tmp_path / "out").episodes[0].published_flow
    assert set(pq.read_table(tmp_path / "out/flow")["dtype"].to_pylist()) == {"<f4"}
    for window, expected in zip(golden["windows"], golden["expected"], strict=True):
        start_ns, end_ns = (START_NS + round((t - 100) * 1e9) for t in window)
        np.testing.assert_allclose(flow.between(start_ns, end_ns), expected, atol=1e-5)


def test_steady_flow_adds_up_and_a_zero_stays_unknown(tmp_path):
    maps = np.ones_like(MAPS) * np.array([2.0, -1.0])[:, None, None]
    maps[1, 0, 19, 12] = 0
    write_npz(tmp_path, maps)
    frame = converted(write_bag(tmp_path), tmp_path / "out")[0]
    flow = frame.published_flow(frame.stamp_ns + 125 * MS)
    assert flow[[30, 20, 0], 10].tolist() == [[5, -2.5], [0, -2.5], [0, 0]]


@pytest.mark.parametrize("form", ["bag", "hdf5"])
def test_each_frame_keeps_its_flow_in_a_part_in_cut_episodes_and_when_converted_again(
    tmp_path, form
):
    source = write_input(tmp_path, form, SECONDS - 0.02)
    part = converted(source, tmp_path / "part", start=0.3, end=0.7, keep_raw=True)
    again = converted(tmp_path / "part", tmp_path / "again", start=0.09)
    cut = converted(source, tmp_path / "cut", end=0.6, episode_seconds=0.2)
    assert (len(part), len(again), len(cut.episodes)) == (8, 6, 3)
    assert len(part.episodes[0].published_flow) <= 9
    for frame in (*part, *again, *cut):
        expected = MAPS[STAMPS_NS.index(frame.stamp_ns)].transpose(1, 2, 0) * 0.2
        np.testing.assert_allclose(frame.published_flow(frame.stamp_ns + 10 * MS), expected, 1e-6)


def test_flow_may_be_named_among_the_inputs_or_left_out(tmp_path):
    inputs = [write_bag(tmp_path), write_npz(tmp_path, name="Walk1_GT_flow_dist-002.npz")]
    assert converted(inputs, tmp_path / "with").episodes[0].published_flow
    frame = converted(inputs, tmp_path / "without", topics={"flow": "none"})[0]
    assert frame.published_flow(frame.stamp_ns + MS) is None
    with pytest.raises(InputError, match="flow alone"):
        converted(inputs[1], tmp_path / "alone")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"maps": MAPS.astype(object)}, "does not hold floats"),
        ({"seconds": SECONDS[1:]}, "timestamps for maps"),
        ({"seconds": SECONDS[::-1]}, "rising order"),
        ({"seconds": SECONDS * np.inf}, "timestamps"),
        ({"seconds": SECONDS * 0 + 1.7e308}, "cannot be seconds"),
        ({"seconds": SECONDS * 1e6}, "cannot be seconds"),
    ],
)
def test_a_file_of_another_form_is_refused(tmp_path, change, cause):
    write_npz(tmp_path, **change)
    with pytest.raises(InputError, match=f"{cause}.*flow=none"):
        converted(write_bag(tmp_path), tmp_path / "out")


def test_a_header_that_is_no_python_text_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "walk1_gt_flow_dist.npz", "w") as archive:
        archive.writestr("timestamps.npy", b"\x93NUMPY\x01\x00\x02\x00{(")
    with pytest.raises(InputError, match="Download it again"):
        converted(write_bag(tmp_path), tmp_path / "out")


def test_damage_is_named_and_the_rest_is_converted(tmp_path):
    data = bytearray((path := write_npz(tmp_path)).read_bytes())
    data[len(data) // 4] ^= 1
    path.write_bytes(data)
    with pytest.raises(IncompleteError):
        converted(write_bag(tmp_path), tmp_path / "out")
    episode = mvsec_bridge.open_dataset(tmp_path / "out").episodes[0]
    assert len(episode) == 20
    assert "flow_dist.npz is damaged" in episode.manifest.losses[0].detail


def test_the_file_is_read_a_map_at_a_time(tmp_path):
    maps = np.zeros((200, 2, 100, 100))
    write_npz(tmp_path, maps, SECONDS[0] + np.arange(200) * 0.05, np.savez_compressed)
    source = find_recordings([write_bag(tmp_path)])[0].open(Settings())
    tracemalloc.start()
    count = sum(len(batch.arrivals) for batch in source.read(["flow"]))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 200
    assert peak_bytes < maps.nbytes / 10


def test_dsec_gives_the_map_of_just_that_interval_with_invalid_pixels_marked(tmp_path):
    dsec = Dsec(tmp_path / "thun_00_a", rows=4)
    codes = dsec.write_flow()
    times = dsec.folder / "flow/backward_timestamps.txt"
    np.savetxt(times, np.loadtxt(times, np.int64, delimiter=",")[:, ::-1], "%d")
    mvsec_bridge.convert(dsec.folder, tmp_path / "out", start=0.15)
    episode = mvsec_bridge.open_dataset(tmp_path / "out").episodes[0]
    frame, flow = episode[0], episode.published_flow
    assert (flow.grid, len(flow), frame.stamp_ns) == ("rectified", 2, dsec.stamps_us[4] * 1000)
    for end_us in dsec.stamps_us[[2, 6]]:
        red_green_blue = codes[dsec.stamps_us[4], end_us]
        expected = (red_green_blue[..., :2] - 32768.0) / 128
        expected[red_green_blue[..., 2] == 0] = np.nan
        np.testing.assert_array_equal(frame.published_flow(end_us * 1000), expected)
    assert frame.published_flow(frame.stamp_ns + 50 * MS) is None
    assert episode[1].published_flow(episode[1].stamp_ns + 100 * MS) is None

    (dsec.folder / "flow/forward/000000.png").unlink()
    with pytest.raises(InputError, match=r"gives 2 intervals.*flow_forward=none"):
        mvsec_bridge.convert(dsec.folder, tmp_path / "other")


def test_the_hdf5_export_holds_the_maps_as_they_came(tmp_path):
    converted(write_input(tmp_path, "bag"), tmp_path / "out")
    export(tmp_path / "out", "hdf5", tmp_path / "hdf5")
    with h5py.File(tmp_path / "hdf5/walk1_gt.hdf5") as file:
        np.testing.assert_array_equal(file["davis/left/flow_dist"], MAPS, strict=True)
        np.testing.assert_allclose(file["davis/left/flow_dist_ts"], SECONDS, rtol=0, atol=5e-7)
