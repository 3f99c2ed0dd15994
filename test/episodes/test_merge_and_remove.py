"""Merged episodes are compared with their originals by pyarrow alone."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support.backlogs import record
from support.episode_files import rig, start, write
from support.ros_data import EVENTS, LEFT, PACKET_NS, START_NS, packet
from support.rows import assert_equal_tables, manifests, table
from support.running import cli, error_line

from mvsec_bridge import BridgeError, convert, open_dataset
from mvsec_bridge.episodes.store.catalogue import Catalogue
from mvsec_bridge.episodes.store.locks import episode_lock
from mvsec_bridge.episodes.store.merge import merge
from mvsec_bridge.episodes.store.recover import recover
from mvsec_bridge.episodes.store.remove import remove
from mvsec_bridge.episodes.store.verify import verify
from mvsec_bridge.model.messages import Channel
from mvsec_bridge.model.samples import Batch

DATA = Path(__file__).parents[1] / "data"
FORMAT_1, RELEASED = DATA / "format-1", DATA / "first-release" / "dataset"
INPUTS = DATA / "first-release" / "inputs"


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    return write(tmp_path_factory.mktemp("three"), rig(0, 300), episode_seconds=0.1)


@pytest.fixture
def dataset(three, tmp_path):
    return shutil.copytree(three, tmp_path / "dataset")


@pytest.fixture(scope="module")
def with_gps(tmp_path_factory):
    gps = Channel("/gps/fix", "sensor_msgs/msg/NavSatFix", "float64 latitude")
    entries = [
        (START_NS + number * PACKET_NS, channel, data)
        for number in range(10)
        for channel, data in ((Channel(LEFT, EVENTS), packet(number)), (gps, b"here"))
    ]
    record(folder := tmp_path_factory.mktemp("gps"), entries)
    return folder


def ids(dataset):
    return [manifest["episode_id"] for manifest in manifests(dataset)]


def files(dataset):
    return {p.relative_to(dataset): p.read_bytes() for p in dataset.rglob("*") if p.is_file()}


def test_every_table_is_copied_under_its_new_id_and_none_twice(three, tmp_path):
    output = tmp_path / "new" / "all"
    result = cli("merge", three, FORMAT_1, "-o", output, "--episode", f"{three}:2")
    assert f"Episode 0 of {FORMAT_1} is now episode 1." in result.stdout
    for source, old, new in ((three, 2, 0), (FORMAT_1, 0, 1)):
        for name in {path.parent.name for path in source.glob("*/*.parquet")}:
            copy = table(output, name, new)
            assert_equal_tables(copy, table(source, name, old), but=["episode_id"])
            assert set(copy["episode_id"].to_pylist()) == {new}
    merged = merge({FORMAT_1: (), three: (), output: ()}, output)
    assert merged.copied == {(three, 0): 2, (three, 1): 3}
    assert verify(output) == []
    assert os.listdir(output.parent) == ["all"]
    assert "as in --episode" in error_line(cli("merge", three, FORMAT_1, "-o", "x", "--episode", 1))


def test_format_1_loses_its_folders_and_convert_still_knows_it(dataset, tmp_path):
    old = shutil.copytree(RELEASED, tmp_path / "old")
    for path in old.glob("episodes/*"):
        path.write_text(path.read_text().replace("inputs/lenses", "/home/ada/my lenses"))
    merge({old: ()}, dataset)
    assert not any(
        b"ada" in data for path, data in files(dataset).items() if path.suffix == ".json"
    )
    again = convert(INPUTS / "clean.bag", dataset, calibration=INPUTS / "lenses" / "clean.yaml")
    assert list(again.skipped.values()) == [[3]]
    assert verify(dataset) == []


def test_a_recording_is_known_under_another_name(dataset, tmp_path, caplog):
    renamed = shutil.copy(INPUTS / "clean.bag", tmp_path / "renamed.bag")
    names = {"scene": "s", "trajectory": "t", "rectify": False, "episode_seconds": 0.1}
    convert(INPUTS / "clean.bag", tmp_path / "a", **names)
    convert([INPUTS / "lone_imu.bag", renamed], tmp_path / "b", **names)
    merged = merge({tmp_path / "a": (), tmp_path / "b": ()}, dataset)
    assert list(merged.skipped.values()) == [3, 4]
    assert list(convert(renamed, dataset, **names).skipped.values()) == [[3, 4]]
    convert(renamed, tmp_path / "c", jpeg_quality=50, **names)
    assert len(merge({tmp_path / "c": ()}, dataset).copied) == 2
    assert "same times and counts as the output's episode 3" in caplog.text
    remove(dataset, [3])
    assert len(convert(renamed, dataset, **names).episodes) == 2
    assert "parts of its conversion at episode 4 are missing" in caplog.text


def test_other_is_copied_or_else_counted_as_unread(with_gps, dataset, tmp_path):
    merge({with_gps: ()}, dataset)
    assert (dataset / "other/000003-0000.mcap").read_bytes() == (
        with_gps / "other/000000-0000.mcap"
    ).read_bytes()
    merge({dataset: [3]}, tmp_path / "public", with_other=False)
    assert not (tmp_path / "public" / "other").exists()
    assert manifests(tmp_path / "public")[0]["unread"] == {"/gps/fix": 10}
    assert verify(dataset) == verify(tmp_path / "public") == []
    remove(dataset, [3])
    assert not list(dataset.glob("other/*"))


def test_damaged_or_unfinished_input_is_refused(dataset, tmp_path):
    shard, manifest = dataset / "frames/000001-0000.parquet", dataset / "episodes/000002.json"
    shard.write_bytes(shard.read_bytes().replace(b"JFIF", b"JFIG"))
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"state": "open"}))
    for chosen, words in (([1], "fails its checksum"), ((), "unfinished"), ([7], "no episode 7")):
        with pytest.raises(BridgeError, match=words):
            merge({dataset: chosen}, tmp_path / "output")
    assert os.listdir(tmp_path) == ["dataset"]


def test_a_merge_starts_over_if_another_writer_takes_its_id(dataset):
    once = [lambda: write(dataset, rig(500, 600))]
    merged = merge({FORMAT_1: ()}, dataset, progress=lambda _: once and once.pop()())
    assert (merged.copied, verify(dataset)) == ({(FORMAT_1, 0): 4}, [])


def test_remove_asks_and_leaves_the_others_untouched(dataset):
    open_dataset(dataset, cache=True)
    before = files(dataset)
    refused = cli("remove", dataset, "--episode", 1, input="")
    assert "Episode 1: 2 frames" in refused.stdout
    assert "Nothing was removed" in error_line(refused)
    assert files(dataset) == before
    assert cli("remove", dataset, "--episode", 1, input="y\n").returncode == 0
    after = files(dataset)
    assert after.pop(Path("README.md")) != before.pop(Path("README.md"))
    assert after == {path: data for path, data in before.items() if "000001" not in path.name}
    assert verify(dataset) == []


def test_remove_takes_damaged_episodes_but_no_busy_one_nor_all(dataset):
    lock = episode_lock(dataset, 1)
    lock.acquire()
    for chosen, words in (([0, 1], "in use"), ([0, 1, 2], "empty"), ([0, 5], "no episode 5")):
        with pytest.raises(BridgeError, match=words):
            remove(dataset, chosen)
    lock.release()
    (dataset / "episodes/000001.json").write_text("{")
    (dataset / "episodes/000002.json").unlink()
    remove(dataset, [1, 2])
    assert (ids(dataset), verify(dataset)) == ([0], [])


def test_an_open_reader_never_takes_a_new_episode_for_a_removed_one(dataset):
    frame = open_dataset(dataset).episodes[2][0]
    remove(dataset, [2])
    write(dataset, rig(500, 700))
    with pytest.raises(BridgeError, match="bytes, not"):
        frame.depth  # noqa: B018


def test_a_catalogue_follows_removals_and_changed_episodes(dataset, tmp_path):
    catalogue = Catalogue(dataset)
    write(dataset, rig(500, 700), episode_seconds=0.1)
    remove(dataset, [0, 3])
    path = dataset / "episodes/000001.json"
    path.write_text(path.read_text().replace('"finished"', '"open"'))
    recover(dataset)
    catalogue.write_card()
    assert (list(catalogue.manifests), catalogue.next_id) == ([1, 2, 4], 5)
    assert verify(dataset) == []


def test_a_recorder_does_not_bring_back_a_removed_episode(dataset):
    writer, pipeline = start(dataset, {arrival.stream for arrival in rig(0, 50)}, live=True)
    pipeline.feed(Batch(list(rig(0, 100))))
    pipeline.close()
    (lock := episode_lock(dataset, 3)).acquire()
    lock.release()
    remove(dataset, [3])
    writer.leave_unread("/late", 1)
    writer.close()
    assert (ids(dataset), verify(dataset)) == ([0, 1, 2], [])


def is_killed(work, at_step):
    """Run in a child, which gets SIGKILL before that change to the file system."""
    if pid := os.fork():
        status = os.waitpid(pid, 0)[1]
        assert status in (0, signal.SIGKILL)
        return bool(status)
    steps = iter(range(at_step, -1, -1))

    def watch(event, _):
        if event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir") and not next(steps):
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(watch)
        work()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("work", "outcomes", "stride"),
    [
        (lambda folder, _: remove(folder, [0, 2]), [[0, 1, 2], [1, 2], [1]], 1),
        (lambda folder, gps: merge({gps: ()}, folder), [[0, 1, 2], [0, 1, 2, 3]], 2),
    ],
)
def test_a_kill_at_any_step_leaves_a_whole_dataset(
    three, with_gps, tmp_path, work, outcomes, stride
):
    seen = []
    for step in range(0, 1000, stride):
        folder = shutil.copytree(three, tmp_path / str(step))
        killed = is_killed(lambda folder=folder: work(folder, with_gps), step)
        assert open_dataset(folder)[0].depth is not None
        recover(folder)
        assert verify(folder) == []
        assert not list(folder.rglob(".*"))
        assert len(list(folder.glob("other/*"))) == (3 in ids(folder))
        seen += [ids(folder)] * (ids(folder) not in seen)
        if not killed:
            break
    assert seen == outcomes


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_killed_merge_leaves_no_half_of_a_new_dataset(three, tmp_path):
    assert is_killed(lambda: merge({three: ()}, tmp_path / "new"), 40)
    assert not (tmp_path / "new").exists()
    merge({three: ()}, tmp_path / "new")
    assert (os.listdir(tmp_path), verify(tmp_path / "new")) == (["new"], [])
