"""Requests that used to give plausible, wrong answers."""

import pytest
from support.episode_files import MS, in_ns, rig, write

from mvsec_bridge import BridgeError, open_dataset


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Frame 1 of the first episode has no image, and the second episode has none at all."""
    folder = tmp_path_factory.mktemp("misuse")
    write(folder, [*rig(0, 50), *without_images(50, 100), *rig(100, 200)], slop=0.01)
    return open_dataset(write(folder, without_images(5000, 5100)))


def without_images(start_ms, end_ms):
    return [arrival for arrival in rig(start_ms, end_ms) if arrival.stream != "image_left"]


@pytest.mark.parametrize("part", ["events", "voxel_grid", "count_image", "imu", "triggers"])
def test_a_window_far_from_the_episode_is_refused(data, part):
    read = getattr(data.episodes[0], part)
    start_ns, end_ns = in_ns([0, 100]).tolist()
    far = [(start_ns // unit, end_ns // unit) for unit in (10**3, 10**6, 10**9)]
    for window in [*far, (0, 100 * MS), in_ns([-1100, -1001]), in_ns([1201, 1300])]:
        with pytest.raises(ValueError, match=r"over 1 s from episode 0.*nanoseconds"):
            read("left", *window)
    for window in (in_ns([-1100, -1000]), in_ns([1199, 1300]), (0, 2**63 - 1)):
        read("left", *window)


def test_a_frames_own_window_may_reach_anywhere(data):
    assert len(data[0].imu(window_ms=10_000)) == len(data[0].events(window_ms=10_000)) == 0


def test_a_missing_image_is_never_a_black_one(data):
    with pytest.raises(BridgeError, match=r'^Frame 1 of episode 0 has no image.*having\("image"\)'):
        dict(data[1])
    assert all(dict(frame)["image"].any() for frame in data.having("image"))
    assert dict(data[0]).keys() - dict(data[-1]).keys() == {"image"}
    assert "image" not in data[-1]
    assert data[1].get("image") is data[-1].get("image") is None


def test_history_comes_from_the_episode_and_stops_at_its_start(data):
    clips = data.select([3, 1, 5]).with_history(2)
    assert [[data.index(frame) for frame in clip] for clip in clips] == [[1, 2, 3], [0, 1], [4, 5]]
