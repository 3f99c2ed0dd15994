"""The summary says "Nothing was lost" only of a dataset that holds the whole input."""

import numpy as np
import pytest
from support.episode_files import EPOCH_NS, MS
from support.rows import manifests

import mvsec_bridge
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.episodes.format.summary import summarise
from mvsec_bridge.wire import encode, types

IMAGES = {"/davis/left/image_raw": 30}


def converted(folder, counts, **settings):
    """Convert 3 s in which each topic has this many pictures."""
    messages = [
        (EPOCH_NS + number * 3000 * MS // count, topic)
        for topic, count in counts.items()
        for number in range(count)
    ]
    with BagWriter(folder / "a.bag", "ros1") as writer:
        for t_ns, topic in sorted(messages):
            pixels = np.ones((6, 8), np.float32 if "depth" in topic else np.uint8)
            writer.write(topic, types.IMAGE, t_ns, encode.image(pixels, t_ns, "camera", ros1=True))
    result = mvsec_bridge.convert(folder / "a.bag", folder / "out", rectify=False, **settings)
    return summarise(result.episodes)


def test_an_input_that_is_stored_whole(tmp_path):
    assert converted(tmp_path, IMAGES).endswith("Nothing was lost.")


def test_unread_topics_are_named_once_with_their_counts(tmp_path):
    others = {"/thermal/a": 7, "/thermal/b\x1b[2J": 2, "/davis/left/depth_image_rect": 5}
    text = converted(tmp_path, IMAGES | others, episode_seconds=1)
    assert "  /thermal/a: 7 messages\n  /thermal/b?[2J: 2 messages\n" in text
    assert "Not read (--keep-raw stores them):\n  /davis/left/depth_image_rect: 5 messages" in text
    assert "Nothing was lost" not in text
    assert [manifest["unread"] for manifest in manifests(tmp_path / "out")] == [others, {}, {}]


@pytest.mark.parametrize("keep_raw", [False, True])
def test_pictures_in_no_row_are_said_to_be_missing(tmp_path, keep_raw):
    text = converted(tmp_path, IMAGES | {"/davis/left/depth_image_raw": 10}, keep_raw=keep_raw)
    assert ("20 of 30 images are in no row and were not stored." in text) != keep_raw
    assert ("Nothing was lost" in text) == keep_raw


def test_a_part_is_not_called_the_whole(tmp_path):
    text = converted(tmp_path, IMAGES, start=1, end=2.5)
    assert "read only from 1 s to 2.5 s" in text
    assert "Nothing was lost" not in text
