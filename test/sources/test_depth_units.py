"""Integer depth in bags, text folders and HDF5, and a bag that only looks like TUM's."""

import h5py
import numpy as np
import PIL.Image
import pytest
from support.saved_files import read_all

from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.sources.bag import BagSource
from mvsec_bridge.sources.folders.text import TextSource
from mvsec_bridge.sources.hdf5.mvsec import Hdf5Source
from mvsec_bridge.wire import encode, types

COUNTS = np.array([[4000, 0]], np.uint16)
T_NS = 1_700_000_000 * 10**9


def depth_m(source, path, **settings):
    return read_all(source, path, **settings)[0]["depth_left"][0].pixels[0]


@pytest.fixture
def kinect_bag(tmp_path):
    with BagWriter(tmp_path / "kitchen.bag", "ros1") as bag:
        for topic in ("/camera/rgb/image_color", "/camera/depth/image"):
            bag.write(topic, types.IMAGE, T_NS, encode.image(COUNTS, T_NS, "", ros1=True))
    return bag.path


def test_a_topic_is_in_millimetres_unless_told(kinect_bag):
    np.testing.assert_array_equal(depth_m(BagSource, kinect_bag), [4, np.nan])
    np.testing.assert_array_equal(depth_m(BagSource, kinect_bag, depth_scale=4000), [1, np.nan])


def test_tums_topic_names_give_no_lens(kinect_bag):
    assert BagSource([kinect_bag], Settings()).description.calibration is None


def test_files_have_no_default_scale(tmp_path):
    PIL.Image.fromarray(COUNTS).save(tmp_path / "a.png")
    (tmp_path / "depth.txt").write_text("0.5 a.png\n")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["davis/left/depth_image_raw"] = [COUNTS]
        file["davis/left/depth_image_raw_ts"] = [0.5]
    for source, path in ((TextSource, tmp_path), (Hdf5Source, tmp_path / "a.h5")):
        with pytest.raises(BridgeError, match="--depth-scale"):
            source([path], Settings())
        np.testing.assert_array_equal(depth_m(source, path, depth_scale=256), [15.625, np.nan])
