"""The published splits, on datasets as long as MVSEC's sequences."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
from support.episode_files import EPOCH_NS, MS

from mvsec_bridge import BridgeError, open_dataset
from mvsec_bridge.dataset import SPLITS
from mvsec_bridge.model.calibration import Calibration, make_camera
from mvsec_bridge.model.description import Description, TopicInfo
from mvsec_bridge.model.samples import Arrival, Batch, Image
from mvsec_bridge.pipeline.dataset_sink import DatasetSink
from mvsec_bridge.pipeline.flow import Pipeline
from mvsec_bridge.pipeline.planning import make_plan
from mvsec_bridge.text.config import load_settings

DEPTH, IMAGE = "depth_rect_left", "image_left"


def add(dataset, trajectory, stream, indices, **given):
    """Record the messages of one stream that have these indices, as pictures of 2×2."""
    camera = make_camera(2, 2, "pinhole", np.eye(3), [0] * 4, np.eye(3), np.eye(3, 4))
    plan = make_plan(
        Description("test", {stream: TopicInfo(f"/{stream}", "")}),
        load_settings(trajectory=trajectory, **given),
        {},
        calibration=Calibration({"left": camera}),
    )
    writer = DatasetSink(dataset, {}, False)
    pipeline = Pipeline(plan, [writer.open])
    pixels = np.ones((2, 2), np.uint8 if stream == IMAGE else np.float32)
    for index in indices:
        pipeline.feed(
            Batch([Arrival(stream, Image(EPOCH_NS + index * 50 * MS, pixels, "", index))])
        )
    pipeline.close()
    writer.close()
    return dataset


@pytest.fixture(scope="module")
def mvsec(tmp_path_factory):
    """The long drive is recorded twice, from where ``--start`` might begin it."""
    dataset = tmp_path_factory.mktemp("mvsec")
    add(dataset, "indoor_flying3", DEPTH, range(1874), episode_seconds=92)
    add(dataset, "indoor_flying1", DEPTH, range(1398))
    add(dataset, "indoor_flying2", DEPTH, range(1691))
    add(dataset, "outdoor_day1", IMAGE, range(10100, 11000))
    add(dataset, "outdoor_day1", DEPTH, range(4300, 5134))
    add(dataset, "outdoor_day2", IMAGE, range(70))
    return open_dataset(dataset, cache=True)


def members(frames):
    return [(frame.episode.trajectory, frame.source_idx) for frame in frames]


@pytest.mark.parametrize(
    ("number", "sizes", "tested"),
    [
        (1, [3110, 200, 861], range(140, 1201)),
        (2, [2870, 200, 1101], range(120, 1421)),
        (3, [2600, 200, 1343], range(73, 1616)),
    ],
)
def test_stereo_splits(mvsec, number, sizes, tested):
    train, val, test = (
        members(mvsec.split(f"tulyakov2019/split{number}/{part}"))
        for part in ("train", "val", "test")
    )
    assert [len(train), len(val), len(test)] == sizes
    whole = [(f"indoor_flying{number}", index) for index in tested]
    assert members(mvsec.split(f"zhu2018/split{number}/test")) == sorted(val + test) == whole
    trained = {1: range(80, 1260), 2: range(160, 1580), 3: range(125, 1815)}
    del trained[number]
    assert sorted(train) == [(f"indoor_flying{n}", i) for n in trained for i in trained[n]]
    random.Random(0).shuffle(whole)
    assert val == sorted(whole[:200])


def test_flow_splits_take_the_episode_with_their_anchor(mvsec):
    by_depth, by_image = (mvsec.split(f"e_raft/{rate}/test") for rate in ("20hz", "45hz"))
    assert members(by_depth) == [("outdoor_day1", index) for index in range(4356, 4706)]
    assert members(by_image) == [("outdoor_day1", index) for index in range(10167, 10954)]
    assert by_depth[0].image is by_image[0].depth is None
    assert members(mvsec.split("ev_flownet/train")) == [("outdoor_day2", i) for i in range(70)]


def test_each_split_names_its_paper_and_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/scoring.md").read_text()
    for name, split in SPLITS.items():
        assert split.paper in manual
        assert f"`{re.sub('(split|flying)[123]', lambda m: m[1] + 'N', name)}`" in manual


@pytest.mark.parametrize(
    ("name", "stream", "settings", "words"),
    [
        ("e_raft/20hz/test", IMAGE, {}, "follow image_left.*--anchor depth"),
        ("e_raft/20hz/test", DEPTH, {"anchor": "clock"}, "follow a clock.*--anchor depth"),
        ("e_raft/20hz/test", "depth_left", {}, "depth_image_rect.*--anchor depth"),
        ("e_raft/45hz/test", DEPTH, {}, "image_raw.*--anchor image"),
        ("e_raft/20hz/test", DEPTH, {}, "346 are missing, from source_idx 4360"),
        ("ev_flownet/train", IMAGE, {}, "needs outdoor_day2"),
        ("train", IMAGE, {}, "Unknown split 'train'.*zhu2018/split1/test"),
    ],
)
def test_refusals(tmp_path, name, stream, settings, words):
    add(tmp_path, "outdoor_day1", stream, range(4350, 4360), **settings)
    with pytest.raises(BridgeError, match=words):
        open_dataset(tmp_path).split(name)


def test_a_sequence_that_is_stored_twice_must_be_chosen(tmp_path):
    for _ in range(2):
        add(tmp_path, "outdoor_day2", IMAGE, range(5))
    with pytest.raises(BridgeError, match=r"Episodes 0, 1 .* episodes="):
        open_dataset(tmp_path).split("ev_flownet/train")
    assert len(open_dataset(tmp_path, episodes=[1]).split("ev_flownet/train")) == 5


def test_the_start_of_a_sequence_does_not_pass_for_all_of_it(tmp_path):
    add(tmp_path, "outdoor_day2", IMAGE, range(5), end="0.25")
    with pytest.raises(BridgeError, match=r"needs all of outdoor_day2.*--end"):
        open_dataset(tmp_path).split("ev_flownet/train")


@pytest.mark.parametrize(
    ("first", "settings"), [(4300, {"episode_seconds": 10}), (4350, {"start": 217.5})]
)
def test_a_cut_just_before_a_frame_is_refused(tmp_path, first, settings):
    add(tmp_path, "outdoor_day1", DEPTH, range(first, 4710), **settings)
    with pytest.raises(BridgeError, match=r"events before frame.*--episode-seconds or --start"):
        open_dataset(tmp_path).split("e_raft/20hz/test")


def test_history_keeps_every_test_frame_where_clips_cannot(mvsec, caplog):
    test = mvsec.split("tulyakov2019/split1/test")
    assert len(test.clips(4)) == 467
    assert "861 frames give 467 clips" in caplog.text
    found = [[frame.source_idx for frame in clip] for clip in test.with_history(3)]
    assert found == [list(range(frame.source_idx - 3, frame.source_idx + 1)) for frame in test]
    assert len(found) == 861


def test_ev_flownets_test_sets_count_seconds_of_the_recording(tmp_path):
    add(tmp_path, "indoor_flying1", IMAGE, range(100))
    add(tmp_path, "indoor_flying2", IMAGE, range(100))
    add(tmp_path, "indoor_flying3", IMAGE, range(20, 200), start=1)
    data = open_dataset(
        add(tmp_path, "outdoor_day1", IMAGE, [*range(0, 4440, 10), *range(4440, 4820)])
    )
    flight, drive = (data.split(f"ev_flownet/{s}/test") for s in ("indoor_flying1", "outdoor_day1"))
    assert [frame.source_idx for frame in flight] == list(range(80, 94))
    assert [frame.source_idx for frame in drive] == list(range(4448, 4803))
    for short in ("indoor_flying2", "indoor_flying3"):
        with pytest.raises(BridgeError, match=f"needs all of {short}"):
            data.split(f"ev_flownet/{short}/test")
