"""The RealSense SDK's bags."""

import struct

import numpy as np
import pytest
from rosbags import rosbag1
from support.saved_files import read_all

from mvsec_bridge import convert, open_dataset
from mvsec_bridge.model.errors import CalibrationError, SettingsError
from mvsec_bridge.sources.bag import BagSource
from mvsec_bridge.text.config import load_settings


@pytest.fixture
def bag(real_data):
    return real_data / "realsense" / "single_depth_color_640x480.bag"


def rewritten(bag, path, change):
    with rosbag1.Reader(bag) as reader, rosbag1.Writer(path) as writer:
        links = {
            c.id: writer.add_connection(c.topic, c.msgtype, msgdef=c.msgdef.data, md5sum=c.digest)
            for c in reader.connections
        }
        for link, log_ns, data in reader.messages():
            writer.write(links[link.id], log_ns, change(link.topic, bytes(data)))
    return path


def sums_mm(images):
    return [np.nansum(np.rint(image * 1000.0), dtype=np.float64) for image in images]


def test_a_real_bag_needs_no_flags(bag, tmp_path):
    convert([bag], tmp_path / "out")
    frames = list(open_dataset(tmp_path / "out"))
    assert sums_mm(frame.depth for frame in frames) == [357542766, 358061319]
    colour = frames[0].camera("vi_left")
    focal_lengths = frames[0].intrinsics[0], colour.intrinsics[0]
    assert focal_lengths == pytest.approx((390.431, 613.204), abs=0.001)
    assert colour.T_camera_left[:3, 3] == pytest.approx((0.0143, 0.0006, 0.0006), abs=1e-4)
    assert len(read_all(BagSource, bag)[0]["image_vi_left"]) == 1


def test_a_newer_sdk_with_another_depth_unit(bag, tmp_path):
    def change(topic, data):
        if topic.endswith("image/data"):
            return data[:16] + b"1" + data[17:] + struct.pack("<f", 0.00025)
        return struct.pack("<f", 0.00025) if topic.endswith("Depth Units/value") else data

    samples, losses = read_all(BagSource, rewritten(bag, tmp_path / "a.bag", change))
    assert losses == []
    assert sums_mm(image.pixels * 4 for image in samples["depth_left"]) == [357542766, 358061319]


def test_colour_is_not_taken_for_the_depth_camera(bag):
    topics = {"image_left": "/device_0/sensor_1/Color_0/image/data"}
    with pytest.raises(CalibrationError, match="another camera"):
        read_all(BagSource, bag, topics=topics)
    assert list(read_all(BagSource, bag, topics=topics | {"depth_left": "none"})[0]) == [
        "image_left"
    ]


def test_no_depth_unit_is_guessed(bag, tmp_path):
    path = rewritten(bag, tmp_path / "a.bag", lambda t, data: b"" if "Units/v" in t else data)
    with pytest.raises(SettingsError, match="--depth-scale"):
        read_all(BagSource, path)


def test_a_baseline_too_short_to_square_is_none(bag, tmp_path):
    def change(topic, data):
        return (
            struct.pack("<7d", 1e-200 * ("Color" in topic), *[0] * 5, 1)
            if "/tf/" in topic
            else data
        )

    path = rewritten(bag, tmp_path / "a.bag", change)
    settings = load_settings(topics={"image_right": "/device_0/sensor_1/Color_0/image/data"})
    assert not BagSource([path], settings).description.calibration.baseline_m > 1e-9
