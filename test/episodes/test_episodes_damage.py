"""What ``verify`` and the readers make of a dataset that was changed after it was written."""

import json
import shutil

import numpy as np
import pytest
from support.episode_files import rig, write
from support.rows import manifests
from support.running import cli, error_line

from mvsec_bridge.dataset.stored import Store
from mvsec_bridge.episodes.store.recover import recover
from mvsec_bridge.episodes.store.verify import verify
from mvsec_bridge.model.errors import DatasetError

FRAMES = "frames/000000-0000.parquet"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write(tmp_path_factory.mktemp("whole"), rig(0, 150), keep_raw=True, gravity=(0, 0, -1))


@pytest.fixture
def dataset(original, tmp_path):
    return shutil.copytree(original, tmp_path / "dataset")


def edit(dataset, key, value):
    """Set a key of the manifest, such as ``shards.0.rows``."""
    fields = inner = manifests(dataset)[0]
    *parents, last = (int(part) if part.isdecimal() else part for part in key.split("."))
    for parent in parents:
        inner = inner[parent]
    inner[last] = value
    (dataset / "episodes/000000.json").write_text(json.dumps(fields))


def flip(path, offset, bits=1):
    data = bytearray(path.read_bytes())
    data[offset] ^= bits
    path.write_bytes(data)


def test_the_command_passes_a_whole_dataset_and_names_each_problem(dataset):
    assert "is whole: 1 episode(s) in 5 shard(s)" in cli("verify", dataset).stdout
    (dataset / FRAMES).unlink()
    flip(dataset / "imu/000000-0000.parquet", 99)
    result = cli("verify", dataset)
    assert f"{FRAMES} is missing" in error_line(result)
    assert "imu/000000-0000.parquet fails its checksum" in result.stderr
    with pytest.raises(DatasetError, match=f"{FRAMES} is missing"):
        Store(dataset).episodes[0].frame_rows(0, 1)


def test_a_flipped_bit_is_found_anywhere(dataset):
    rng = np.random.default_rng(0)
    for path in dataset.glob("*/*.parquet"):
        data = path.read_bytes()
        footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
        offsets = [0, len(data) - 5, *rng.integers(0, len(data), 5)]
        if path.parent.name == "frames":
            # The checksum leaves out the placeholders, and finds them by the footer.
            for value in (np.float32([0, 0, -1] * 3), np.int32([3] * 3)):
                offsets += [data.index(value.tobytes()) + step for step in (0, 3, 11)]
            offsets += list(rng.integers(footer, len(data), 80))
        for offset in offsets:
            flip(path, offset, 1 << int(rng.integers(8)))
            (problem,) = verify(dataset)
            assert str(path) in problem
            path.write_bytes(data)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("shards.1.rows", 299, "has 300 rows, not 299"),
        ("shards.0.bytes", 1, "bytes, not 1"),
        ("streams.events_left.received", 301, "301 received, but 300 written"),
        ("streams.pose", {"received": 7, "written": 7}, "7 written, but the shards hold 6"),
        ("streams.image_left", {}, "0 written, but the shards hold 3"),
        ("gravity", [0, 1, 0], "on gravity"),
        ("state", "open", "run mvsec-bridge recover"),
    ],
)
def test_a_wrong_count_is_found(dataset, key, value, words):
    edit(dataset, key, value)
    (problem,) = verify(dataset)
    assert words in problem


def test_a_stray_shard_and_a_stale_card_are_found(dataset):
    stray = shutil.copy(dataset / FRAMES, dataset / "frames/copy.parquet")
    assert f"{stray} is in no manifest" in verify(dataset)[0]
    stray.unlink()
    card = (dataset / "README.md").read_text()
    write(dataset, rig(0, 100))
    (dataset / "README.md").write_text(card)
    assert "README.md lists other shards" in verify(dataset)[0]
    recover(dataset)
    assert verify(dataset) == []


def assert_refused(dataset, words):
    before = {path: path.read_bytes() for path in dataset.parent.rglob("*") if path.is_file()}
    assert words in verify(dataset)[0]
    for act in (Store, recover, lambda path: write(path, rig(0, 100))):
        with pytest.raises(DatasetError, match=r"000000\.json") as caught:
            act(dataset)
        assert words in str(caught.value)
    assert {p: p.read_bytes() for p in dataset.parent.rglob("*") if p.is_file()} == before


def test_a_newer_format_is_named_and_left_alone(dataset):
    (dataset / "episodes/000000.json").write_text('{"format_version": 3}')
    assert_refused(dataset, "format version 3, and this mvsec_bridge reads up to 2. Upgrade")


def test_keys_that_a_later_release_adds_are_passed_over(dataset):
    for key in ("new", "shards.0.new", "streams.pose.new", "plan.new", "latched.new"):
        edit(dataset, key, 1)
    assert verify(dataset) == []


@pytest.mark.parametrize(
    "path",
    ["../outside.parquet", "frames/../../outside.parquet", "{}", "frames/000001-0000.parquet"],
)
def test_a_manifest_cannot_point_outside_its_episode(dataset, path):
    outside = shutil.copy(dataset / FRAMES, dataset.parent / "outside.parquet")
    edit(dataset, "shards.0.path", path.format(outside))
    edit(dataset, "state", "open")
    assert_refused(dataset, "no name for a shard of this episode")


@pytest.mark.parametrize("link", [FRAMES, "frames"])
def test_recover_writes_through_no_link(dataset, link):
    outside = (dataset / link).rename(dataset.parent / "outside")
    (dataset / link).symlink_to(outside)
    assert verify(dataset) == []
    before = (dataset / FRAMES).read_bytes()
    edit(dataset, "gravity", [0, 1, 0])
    edit(dataset, "state", "open")
    with pytest.raises(DatasetError, match="link"):
        recover(dataset)
    assert (dataset / FRAMES).read_bytes() == before


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("format_version", "1"),
        ("episode_id", 1),
        ("state", "done"),
        ("shards.0.rows", -1),
        ("shards.0.rows", 2**40),
        ("shards.1.path", FRAMES),
        ("gravity", [1e300, 0, 0]),
        ("streams.pose.first_ns", 10**400),
        ("streams.pose.activity.bin_ns", 0),
        ("plan", {}),
        ("plan.pose_stream", "imu_left"),
        ("plan.settings.max_pose_gap", "soon"),
        ("plan.settings.max_pose_gap", "9999999999"),
        ("plan.time_offsets_ns.events_left", -(2**63)),
        ("plan.calibration", {"cameras": {"left": {"timeshift_cam_imu_ns": "soon"}}}),
        ("latched", {"tf_static": {"a": {"frame_id": "b", "values": []}}}),
        ("losses", [{}]),
    ],
    ids=lambda value: f"{value!s:.30}",
)
def test_a_malformed_manifest_is_named(dataset, key, value):
    edit(dataset, key, value)
    assert_refused(dataset, "is not a valid manifest")


@pytest.mark.parametrize("text", ["", "[]", "{", "[" * 100_000], ids=len)
def test_a_manifest_that_is_no_object_is_named(dataset, text):
    (dataset / "episodes/000000.json").write_text(text)
    assert_refused(dataset, "is not a valid manifest")


def test_a_lost_shard_does_not_keep_the_rest_from_recovery(dataset):
    edit(dataset, "state", "open")
    (dataset / FRAMES).unlink()
    assert len(recover(dataset)) == 1
    (problem,) = verify(dataset)
    assert f"{FRAMES} is missing" in problem


@pytest.mark.parametrize("act", [verify, recover, Store])
def test_a_folder_that_is_no_dataset_is_named(tmp_path, act):
    for path, words in ((tmp_path, "has no manifest"), (tmp_path / "typo", "typo does not exist")):
        with pytest.raises(DatasetError, match=words):
            act(path)
    assert not list(tmp_path.iterdir())


def test_a_file_in_other_that_no_manifest_lists_is_named(dataset):
    (stray := dataset / "other/000007-0000.mcap").parent.mkdir(exist_ok=True)
    stray.touch()
    assert verify(dataset) == [f"{stray} is in no manifest. Restore its manifest, or move it away."]
