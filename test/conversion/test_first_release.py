"""A dataset that the first release wrote still knows its recordings, and owns up to its faults."""

import json
import logging
import shutil
from pathlib import Path

import pytest

import mvsec_bridge
from mvsec_bridge.episodes.store.verify import verify

SAMPLE = Path(__file__).parents[1] / "data" / "first-release"
CASES = {
    "clean.bag": ([0], None),
    "evt3_pair.bag": ([1], "events of /right/events +3.000 ms off"),
    "gyro_first": ([2], "columns of imu.txt"),
    "lone_imu.bag": ([3], "did not read /xsens/data"),
    "packet_gap.bag": ([4], "packet_gap"),
    "second_pair.bag": ([5], "another one's lens"),
    "twelve_bits.bag": ([6], "too dark"),
    "two_tf_types.bag": ([7], "/tf under one of its two types"),
    "wrong_stamps.bag": ([8, 9], "wrong stamps"),
}


@pytest.fixture
def sample(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "sample")


def convert(sample, name, path=None, **settings):
    lens = sample / "inputs" / "lenses" / f"{Path(name).stem}.yaml"
    settings |= {"calibration": lens} if lens.exists() else {"rectify": False}
    return mvsec_bridge.convert(path or sample / "inputs" / name, sample / "dataset", **settings)


def test_it_opens_whole():
    assert verify(SAMPLE / "dataset") == []
    data = mvsec_bridge.open_dataset(SAMPLE / "dataset")
    assert len(data.episodes) == 10
    frames = [frame for frame in data if frame.episode_id == 0]
    assert [frame.pose[0, 3] for frame in frames] == pytest.approx([0, 0.05, 0.1, 0.15])
    assert {frame.image.shape for frame in frames} == {(12, 16, 3)}


@pytest.mark.parametrize("name", CASES)
def test_a_renamed_copy_adds_nothing_and_names_its_fault(sample, caplog, name):
    caplog.set_level(logging.INFO)
    ids, fault = CASES[name]
    path = (sample / "inputs" / name).rename(sample / f"renamed_{name}")
    result = convert(sample, name, path)
    assert (result.episodes, result.skipped) == ([], {str(path): ids})
    (line,) = [line for line in caplog.messages if line.startswith("Skipped")]
    assert ("--again" in line) == bool(fault)
    assert (fault or "same content") in line


def test_workers_know_it_too_and_what_again_stores_is_sound(sample, caplog):
    caplog.set_level(logging.INFO)
    inputs = [sample / "inputs" / name for name in ("lone_imu.bag", "twelve_bits.bag")]
    result = mvsec_bridge.convert(inputs, sample / "dataset", rectify=False, jobs=2)
    assert list(result.skipped.values()) == [[3], [6]]
    assert len(convert(sample, "lone_imu.bag", again=True).episodes) == 1
    caplog.clear()
    assert list(convert(sample, "lone_imu.bag").skipped.values()) == [[10]]
    assert "--again" not in caplog.text


@pytest.mark.parametrize(
    ("name", "file", "old", "new"),
    [
        ("clean.bag", "clean.bag", bytes([0, 1, 2, 4, 5]), bytes([0, 1, 3, 4, 5])),
        ("clean.bag", "lenses/clean.yaml", b"-0.1", b"-0.2"),
        ("evt3_pair.bag", "evt3_pair.bag", bytes([3, 0x20, 4, 0x28]), bytes([3, 0x20, 5, 0x28])),
        ("gyro_first", "gyro_first/imu.txt", b"0.20 0.1", b"0.20 0.7"),
    ],
)
def test_other_content_or_another_lens_is_added(sample, name, file, old, new):
    path = sample / "inputs" / file
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    assert len(convert(sample, name).episodes) == 1


def test_other_settings_are_added_but_a_default_is_no_other(sample):
    assert convert(sample, "clean.bag", jpeg_quality=95).episodes == []
    assert len(convert(sample, "clean.bag", jpeg_quality=90).episodes) == 1


def test_a_manifest_that_lacks_a_newer_setting_still_matches(sample, tmp_path):
    bag, dataset = sample / "inputs" / "lone_imu.bag", tmp_path / "new"
    mvsec_bridge.convert(bag, dataset, rectify=False)
    path = dataset / "episodes" / "000000.json"
    manifest = json.loads(path.read_text())
    del manifest["plan"]["settings"]["image_bits"]
    manifest["plan"]["anchor"] = "image"
    path.write_text(json.dumps(manifest))
    copy = shutil.copy(bag, tmp_path / "copy.bag")
    assert mvsec_bridge.convert(copy, dataset, rectify=False).episodes == []


def test_strays_that_got_an_episode_of_their_own_are_named(sample, caplog):
    """The first release did that with wrong stamps far ahead."""
    first, last = (sample / "dataset" / "episodes" / f"00000{n}.json" for n in (8, 9))
    strays = json.loads(last.read_text())
    far_ns = strays["streams"]["pose"]["last_ns"] + 10**11
    strays["streams"] = {
        "pose": strays["streams"]["pose"] | {"first_ns": far_ns, "last_ns": far_ns}
    }
    strays |= {"episode_id": 10, "shards": []}
    last.with_stem("000010").write_text(json.dumps(strays))
    for path in (first, last, last.with_stem("000010")):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"siblings": [8, 10, 9]}))
    assert list(convert(sample, "wrong_stamps.bag").skipped.values()) == [[8, 10, 9]]
    assert "wrong stamps" in caplog.text
