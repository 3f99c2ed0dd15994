"""Wrong stamps from a live rig."""

import numpy as np
from support.ros_rig import QUICK, assert_accounted, manifests, rig_fixture, table  # noqa: F401

from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.wire import encode

MS = 1_000_000
HOST_MS = 1_700_000_000_000


def record(rig, image_ms, pose_ms):
    """Play 6 s of pictures, and of poses along x at 1 m/s, under the given stamps."""
    with BagWriter(rig.folder / "rig.bag", "ros1") as bag:
        for t in range(0, 6000, 25):
            log_ns = (HOST_MS + t) * MS
            pose = encode.pose(pose_ms(t) * MS, np.array([t / 1000, 0, 0, 0, 0, 0, 1]), "map", True)
            bag.write("/davis/left/pose", "geometry_msgs/msg/PoseStamped", log_ns, pose)
            if t % 100 == 50:
                image = encode.image(np.zeros((8, 8), np.uint8), image_ms(t) * MS, "camera", True)
                bag.write("/davis/left/image_raw", "sensor_msgs/msg/Image", log_ns, image)
    rig.record_playback(
        [rig.folder / "rig.bag"], "--no-rectify", play=("--rate", "4"), prelude=QUICK
    )
    assert_accounted(rig.dataset)
    return manifests(rig.dataset)


def x_ms(rig):
    return [round(pose[3] * 1000) for pose in table(rig.dataset, "frames")["pose"].to_pylist()]


def test_streams_that_stray_and_return_have_outliers(rig):
    (manifest,) = record(
        rig,
        lambda t: HOST_MS + t - 30_000 * (3000 < t < 5000),
        lambda t: HOST_MS + t + 90_000 * (2000 < t < 2075),
    )
    assert [manifest["streams"][stream]["outliers"] for stream in ("image_left", "pose")] == [20, 2]
    assert x_ms(rig) == [*range(50, 3000, 100), *range(5050, 6000, 100)]


def test_a_replug_begins_an_episode_for_all_streams(rig):
    earlier, later = record(rig, lambda t: t - 3000 if t > 3000 else HOST_MS + t, HOST_MS.__add__)
    assert x_ms(rig) == list(range(50, 3000, 100))
    assert later["streams"]["image_left"]["first_ns"] == 50 * MS
    assert later["streams"]["frames"]["written"] == 30
    assert abs(later["streams"]["pose"]["first_ns"] // MS - HOST_MS - 3000) < 1000
    assert earlier["streams"]["pose"]["written"] + later["streams"]["pose"]["written"] == 240
