"""A dataset at a URL, or in part, gives what the whole folder gives."""

import multiprocessing
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.episode_files import events_at, picture, rig, write
from support.served import served

from mvsec_bridge import BridgeError, open_dataset
from mvsec_bridge.episodes.format import card
from mvsec_bridge.episodes.store.remove import remove

fsspec = pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture(scope="module")
def five(tmp_path_factory):
    return write(tmp_path_factory.mktemp("five"), rig(0, 1000), episode_seconds=0.2)


def parts(frame):
    events = frame.events()
    return frame.stamp_ns, frame.image, frame.depth, frame.pose, events.t_ns, events.x, events.p


def assert_same(data, folder):
    local = open_dataset(folder)
    assert [episode.id for episode in data.episodes] == [episode.id for episode in local.episodes]
    np.testing.assert_equal([parts(frame) for frame in data], [parts(frame) for frame in local])
    np.testing.assert_equal(data[-1].imu().values, local[-1].imu().values)


def test_one_frame_takes_a_small_part_of_the_dataset(tmp_path):
    def arrivals():
        for t in range(0, 2000, 50):
            yield from (picture(stream, t, (260, 346)) for stream in ("depth_left", "image_left"))
            yield events_at(t + np.sort(np.random.default_rng(t).random(30_000)) * 50)

    write(tmp_path, arrivals())
    total = sum(path.stat().st_size for path in tmp_path.glob("*/*"))
    with served(tmp_path) as (url, sent):
        np.testing.assert_equal(parts(open_dataset(url)[20]), parts(open_dataset(tmp_path)[20]))
    assert sum(size for _, size in sent) < min(total / 8, 2e6)
    assert {path.split("/")[1] for path, _ in sent} == {
        *("README.md", "episodes", "frames", "events_left")
    }


@pytest.mark.parametrize("name", ["format-1", "first-release/dataset"])
def test_format_1_opens_over_http(name):
    with served(DATA) as (url, _):
        data, local = open_dataset(f"{url}/{name}/"), open_dataset(DATA / name)
        assert [e.id for e in data.episodes] == [e.id for e in local.episodes]
        np.testing.assert_equal(parts(data[1]), parts(local[1]))


@pytest.mark.parametrize("listed", [200, 1])
def test_episodes_are_found_across_gaps_and_beyond_the_cards_list(
    five, tmp_path, monkeypatch, listed
):
    monkeypatch.setattr(card, "_LISTED_EPISODES", listed)
    folder = shutil.copytree(five, tmp_path / "copy")
    remove(folder, [0, 2, 3])
    with served(folder) as (url, _):
        assert_same(open_dataset(url), folder)
        (folder / "episodes/000004.json").unlink()
        with pytest.raises(BridgeError, match="lacks manifests"):
            open_dataset(url)


def test_a_file_system_with_listings_needs_no_card(five):
    memory = fsspec.filesystem("memory")
    memory.put(str(five), "/five", recursive=True)
    try:
        memory.rm("/five/README.md")
        assert_same(open_dataset("memory://five"), five)
    finally:
        memory.rm("/five", recursive=True)


def test_only_what_is_used_need_be_there(five, tmp_path):
    for name in ("episodes/000003.json", "frames/000003-0000.parquet", "imu/000001-0000.parquet"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(five / name, tmp_path / name)
    with served(tmp_path) as (url, _):
        for where, refusal in ((tmp_path, "lost its manifest"), (url, "no README.md")):
            frame = open_dataset(where, episodes=[3])[0]
            np.testing.assert_equal(frame.depth, open_dataset(five).episodes[3][0].depth)
            with pytest.raises(BridgeError, match=r"events_left/000003-0000\.parquet is missing"):
                frame.events()
            with pytest.raises(BridgeError, match=refusal):
                open_dataset(where)
            with pytest.raises(BridgeError, match="no finished episode 2"):
                open_dataset(where, episodes=[2, 3])


def test_a_cached_dataset_fetches_no_shard_again(five, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with served(five) as (url, sent):
        open_dataset(url, cache=True)
        sent.clear()
        assert_same(open_dataset(url, cache=True), five)
    assert not [path for path, _ in sent if path.endswith(".parquet")]
    assert list(tmp_path.glob("mvsec_bridge/*/*.arrow"))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_and_their_parent_all_read(five):
    with served(five, token="Bearer t") as (url, _):
        data = open_dataset(url, storage_options={"headers": {"Authorization": "Bearer t"}})
        with multiprocessing.get_context("fork").Pool(2) as pool:
            found = pool.map_async(parts, [data[1], data[9]]).get(30)
        np.testing.assert_equal(found, [parts(open_dataset(five)[i]) for i in (1, 9)])
        assert_same(pickle.loads(pickle.dumps(data)), five)


def test_errors_name_the_cause_and_no_password(five):
    with served(five, has_ranges=False) as (url, _):
        frame = open_dataset(url)[0]
        with pytest.raises(BridgeError, match="sends whole files for byte ranges"):
            parts(frame)
    with served(five, token="Bearer t") as (url, _), pytest.raises(BridgeError, match="401") as why:
        open_dataset(url.replace("://", "://me:secret@"))
    assert "secret" not in str(why.value)
