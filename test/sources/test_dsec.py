"""DSEC's folders and downloads, against an analytic room."""

import json
import shutil
import sys
import zipfile

import h5py
import numpy as np
import pytest
from support import room
from support.running import cli
from support.sequences import DSEC_START_US, Dsec, made_dsec_calibration

from mvsec_bridge import convert, open_dataset
from mvsec_bridge.conversion.result import IncompleteError
from mvsec_bridge.model.errors import BridgeError, MissingExtraError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.sources.find import find_recordings

NAME = "zurich_city_04_a"
STREAMS = {"events_left", "events_right", "image_vi_left", "image_vi_right", "depth_rect_left"}
SINGLE_DOWNLOADS = {
    "events_left.zip": "events/left",
    "events_right.zip": "events/right",
    "calibration.zip": "calibration",
    "disparity_event.zip": "disparity/event",
    "disparity_timestamps.txt": "disparity/timestamps.txt",
    "images_rectified_left.zip": "images/left/rectified",
    "images_rectified_right.zip": "images/right/rectified",
    "image_timestamps.txt": "images/timestamps.txt",
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return Dsec(tmp_path_factory.mktemp("dsec") / NAME, rows=5)


@pytest.fixture
def copy(small, tmp_path):
    return shutil.copytree(small.folder, tmp_path / "train" / NAME)


def converted(inputs, output, **settings):
    (manifest,) = convert(inputs, output, **settings).episodes
    return manifest, open_dataset(output).episodes[-1]


def damaged(inputs, output, **settings):
    with pytest.raises(IncompleteError) as raised:
        convert(inputs, output, **settings)
    return raised.value.result.episodes[0], open_dataset(output).episodes[0]


def opened(*inputs, **settings):
    (recording,) = find_recordings(inputs)
    return recording.open(Settings(**settings))


def pack(path, folder, prefix=""):
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        for file in folder.rglob("*.*"):
            archive.write(file, prefix + file.relative_to(folder).as_posix())


def test_a_sequence_with_the_real_calibration_lands_on_the_room(real_data, tmp_path):
    calibration = (real_data / "dsec" / "cam_to_cam.yaml").read_text()
    dsec = Dsec(tmp_path / NAME, calibration, rows=2, sides=["left"])
    manifest, episode = converted(dsec.folder, tmp_path / "out")
    plan = manifest.plan
    assert (plan.dataset, plan.scene, plan.trajectory) == ("dsec", "zurich_city_04", NAME)
    assert not [note for note in plan.notes if "rectify_map" in note]
    for side, events in dsec.events.items():
        room.assert_events(episode, side, events)
    assert [frame.stamp_ns for frame in episode] == list(dsec.stamps_us[::2] * 1000)
    frame = episode[1]
    T_world_camera = dsec.T_world_rect(0, frame.stamp_ns)
    assert frame.intrinsics[0] == pytest.approx(583.308, abs=1e-3)
    assert frame.image is None and frame.depth_source == "ground_truth"
    error, known = room.depth_error(frame, T_world_camera)
    assert error < 0.0005 and known == pytest.approx(470 / 480)
    assert room.alignment_error_px(frame, T_world_camera) < 0.1
    assert frame.image_vi_left[500, 700, [0, 2]] == pytest.approx([200, 20], abs=4)


def test_the_drives_bag_gives_poses_imu_and_gravity(real_data, tmp_path):
    dsec = Dsec(tmp_path / "train" / NAME, rows=9, sides=[])
    lidar = (real_data / "dsec" / "cam_to_lidar.yaml").read_text()
    dsec.write_lidar_imu(tmp_path / "lidar_imu", "zurich_city_04", lidar)
    (other_drive := tmp_path / "lidar_imu/data/thun_00").mkdir()
    (other_drive / "lidar_imu.bag").touch()
    manifest, episode = converted(tmp_path, tmp_path / "out")
    assert manifest.plan.pose_stream == "lidar_odometry" and len(episode) == 9
    # Odometry has a world of its own, so the two are tied together at one row.
    T_room_world = dsec.T_world_rect(0, episode[4].stamp_ns) @ np.linalg.inv(episode[4].pose)
    for frame in episode:
        true = dsec.T_world_rect(0, frame.stamp_ns)
        metres, degrees = room.pose_error(T_room_world @ frame.pose, true)
        assert metres < 0.02 and degrees < 0.2
        assert room.depth_error(frame, T_room_world @ frame.pose)[0] < 0.005
    assert T_room_world[:3, :3] @ episode[4].gravity == pytest.approx([0, 0, -1], abs=0.02)
    imu_us = episode.imu("left", 0, 2**62).t_ns // 1000
    assert (imu_us[0], imu_us[-1]) == (DSEC_START_US - 250_000, dsec.stamps_us[-1] + 245_000)


def test_the_bag_is_read_from_its_zip_and_another_drives_is_refused(small, tmp_path):
    small.write_lidar_imu(tmp_path / "own", "zurich_city_04")
    pack(tmp_path / "lidar_imu.zip", tmp_path / "own", "lidar_imu/")
    source = opened(small.folder, tmp_path / "lidar_imu.zip")
    assert source.description.calibration.T_left_lidar is not None
    assert source.description.calibration.cameras["left"].T_cam_imu is not None
    assert sum(len(batch.arrivals) for batch in source.read(["lidar"])) == 9
    late = small.write_lidar_imu(tmp_path / "late", "moved", late_us=600_000_000)
    with pytest.raises(BridgeError, match="Give the bag of its own drive"):
        opened(small.folder, late)


def test_every_form_of_download_is_the_same_recording(small, tmp_path):
    single, whole, unpacked = (tmp_path / name for name in ("single", "whole", "unpacked"))
    single.mkdir(), whole.mkdir()
    for name, place in SINGLE_DOWNLOADS.items():
        if name.endswith(".zip"):
            pack(single / f"{NAME}_{name}", small.folder / place)
        else:
            shutil.copy(small.folder / place, single / f"{NAME}_{name}")
    shutil.unpack_archive(single / f"{NAME}_events_left.zip", single / f"{NAME}_events_left")
    for kind in ("events", "images", "disparity", "calibration"):
        pack(whole / f"train_{kind}.zip", small.folder / kind, f"{NAME}/{kind}/")
        shutil.copytree(small.folder / kind, unpacked / f"train_{kind}" / NAME / kind)
    pack(whole / "train_calibration.zip", small.folder / "calibration", "thun_00_a/calibration/")
    manifest, _ = converted(small.folder, tmp_path / "out")
    assert manifest.plan.streams == STREAMS and not manifest.unread
    for folder in (single, whole, unpacked):
        assert list(convert(folder, tmp_path / "out").skipped.values()) == [[0]]

    alone = opened(single / f"{NAME}_events_right.zip").description
    assert list(alone.streams) == ["events_right"] and alone.calibration
    assert f"{NAME}_disparity_event.zip" in alone.notes[-1]


def test_a_zip_that_is_cut_short_is_not_passed_over(copy):
    pack(path := copy.parent / "train_images.zip", copy / "images", f"{NAME}/images/")
    path.write_bytes(path.read_bytes()[:-100])
    cut, whole = find_recordings([copy.parent])
    assert "Download it again" in cut.problem and whole.sequence == NAME


def test_event_files_are_known_by_their_layout_alone(small, tmp_path):
    description = opened(*small.folder.glob("events/*/events.h5")).description
    assert (description.trajectory, *description.streams) == (NAME, "events_left", "events_right")
    renamed = shutil.copy(small.folder / "events/right/events.h5", tmp_path / "bright.h5")
    assert list(opened(renamed).description.streams) == ["events_left"]


def test_sequences_of_one_zip_or_one_name_stay_apart_and_convert_in_jobs(small, copy, tmp_path):
    assert len(find_recordings([small.folder, copy])) == 2
    pack(tmp_path / "all.zip", copy, f"{NAME}/")
    shutil.rmtree(copy / "images")
    pack(tmp_path / "all.zip", copy, "thun_00_a/")
    result = convert(tmp_path / "all.zip", tmp_path / "out", jobs=2)
    assert [manifest.plan.scene for manifest in result.episodes] == ["thun_00", "zurich_city_04"]
    assert [len(manifest.plan.streams) for manifest in result.episodes] == [3, 5]
    assert not any(str(tmp_path) in file.read_text() for file in tmp_path.glob("out/**/*.json"))


def test_start_and_end_cut_every_stream(small, tmp_path):
    _, episode = converted(small.folder, tmp_path / "out", start=0.1, end=0.25)
    assert [frame.source_idx for frame in episode] == [1, 2]
    t_us = small.events["left"][0] - DSEC_START_US
    inside = (t_us >= 100_000) & (t_us < 250_000)
    room.assert_events(episode, "left", [column[inside] for column in small.events["left"]])


def test_info_names_the_streams_and_what_is_not_read(small, copy):
    bag = small.write_lidar_imu(copy.parent, "zurich_city_04")
    shutil.copytree(copy / "disparity/event", copy / "disparity/image")
    (facts,) = json.loads(cli("info", "--json", copy, bag).stdout)["recordings"]
    counts = {topic["stream"] or topic["name"]: topic["count"] for topic in facts["topics"]}
    rates = {t["stream"]: t["rate_hz"] for t in facts["topics"] if t["name"].startswith("/")}
    assert rates == pytest.approx({"lidar": 10, "imu_left": 200})
    assert facts["kind"] == "dsec"
    assert counts.keys() == STREAMS | {"disparity/image/", *rates}
    assert (counts["events_left"], counts["disparity/image/"]) == (20_000, 5)


def test_parts_may_be_missing(small, copy, tmp_path):
    shutil.move(copy / "calibration", tmp_path / "elsewhere")
    with pytest.raises(BridgeError, match=r"Give cam_to_cam\.yaml with --calibration"):
        convert(copy, tmp_path / "none")
    manifest, episode = converted(copy, tmp_path / "raw", rectify=False)
    assert manifest.unread["disparity/event/"] == 5 and episode[0].shape == (120, 160)
    _, episode = converted(copy, tmp_path / "given", calibration=tmp_path / "elsewhere")
    assert room.depth_error(episode[2], small.T_world_rect(0, episode[2].stamp_ns))[0] < 0.001


def test_another_drives_calibration_is_named(copy):
    text = made_dsec_calibration().replace("- 83.2\n", "- 86.2\n")
    (copy / "calibration/cam_to_cam.yaml").write_text(text)
    assert "px from the calibration" in opened(copy).description.notes[0]


def test_damage_costs_only_its_own_chunk_or_picture(small, copy, tmp_path):
    with h5py.File(path := copy / "events/left/events.h5") as file:
        chunk = file["events/x"].id.get_chunk_info(7)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(b"\xff" * 16)
    (copy / "disparity/event/000002.png").unlink()
    (copy / "images/left/rectified/000004.png").write_bytes(b"\x89PNG")
    manifest, episode = damaged(copy, tmp_path / "out")
    lost = {stream: sum(record.lost.values()) for stream, record in manifest.streams.items()}
    assert (lost["events_left"], lost["depth_rect_left"], lost["image_vi_left"]) == (1000, 1, 1)
    room.assert_events(
        episode, "left", [np.delete(column, np.s_[7000:8000]) for column in small.events["left"]]
    )
    assert [frame.stamp_ns // 1000 for frame in episode] == list(small.stamps_us[[0, 4, 6, 8]])


def test_a_cut_event_file_gives_its_whole_chunks(small, copy, tmp_path):
    path = copy / "events/left/events.h5"
    room.write_events(path, small.events["left"], DSEC_START_US)
    with h5py.File(path) as file:
        chunk = file["events/t"].id.get_chunk_info(12)
    path.write_bytes(path.read_bytes()[: chunk.byte_offset + 100])
    manifest, episode = damaged(copy, tmp_path / "out")
    assert manifest.streams["events_left"].lost == {"malformed": 8000}
    assert "is cut short" in manifest.losses[0].detail
    room.assert_events(episode, "left", [column[:12_000] for column in small.events["left"]])


def test_events_whose_offset_is_cut_off_are_refused(copy):
    with h5py.File(path := copy / "events/left/events.h5", "a") as file:
        del file["t_offset"]
        file.create_dataset("t_offset", data=[DSEC_START_US], compression="gzip")
        chunk = file["t_offset"].id.get_chunk_info(0)
    with path.open("r+b") as file:
        file.truncate(chunk.byte_offset)
    with pytest.raises(BridgeError, match=r"t_offset.*Download it again"):
        opened(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: ["Times\r\n", "\r\n", *(f" {line.strip()};\r\n" for line in lines)], None),
        (lambda lines: [f"{int(line):.18e}\n" for line in lines], None),
        (lambda lines: lines[1:], "has 4 times, which do not fit the 5 pictures"),
        (lambda lines: [lines[0], "oops\n", *lines[2:]], "line 2: 'oops' is not 'microseconds'"),
        (lambda lines: [f"{int(line) / 1e6}\n" for line in lines], "not at least 0.1 ms after"),
    ],
)
def test_times_are_read_as_people_save_them_or_refused(small, copy, change, message):
    path = copy / "disparity/timestamps.txt"
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))
    if message:
        with pytest.raises(BridgeError, match=message):
            opened(copy)
    else:
        batches = opened(copy).read(["depth_rect_left"])
        stamps_ns = [arrival.sample.stamp_ns for batch in batches for arrival in batch.arrivals]
        assert stamps_ns == list(small.stamps_us[::2] * 1000)


def test_arrays_that_never_end_or_lie_elsewhere_are_refused(small, copy):
    path = copy / "events/left/events.h5"
    with h5py.File(path, "w") as file:
        for key in "txyp":
            file.create_dataset(f"events/{key}", (2**40,), np.uint16, chunks=(1000,))
    with pytest.raises(BridgeError, match="more than the file can hold"):
        opened(copy)
    with h5py.File(path, "w") as file:
        file["events"] = h5py.ExternalLink(small.folder / "events/left/events.h5", "events")
    with pytest.raises(BridgeError, match="has no /events/x"):
        opened(copy)


def test_blosc_without_its_plugin_names_the_extra(small, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    monkeypatch.setattr(h5py.h5z, "filter_avail", lambda number: False)
    with pytest.raises(MissingExtraError, match="'formats' extra"):
        opened(small.folder)


def test_prophesees_hdf5_is_named_with_the_way_forward(tmp_path):
    with h5py.File(tmp_path / "recording.hdf5", "w") as file:
        file["CD/events"] = np.zeros(3, [("x", "u2"), ("y", "u2"), ("p", "i2"), ("t", "i8")])
    with pytest.raises(BridgeError, match=r"Prophesee's own HDF5.*Give the \.raw file"):
        opened(tmp_path / "recording.hdf5")
