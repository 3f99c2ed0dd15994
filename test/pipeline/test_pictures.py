"""16-bit camera images, and pictures of another size."""

import cv2
import numpy as np
import pytest
from support.episode_files import EPOCH_NS, MS, events_at, write
from support.rows import column, manifests, table

import mvsec_bridge
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.episodes.format.manifest import load_manifests
from mvsec_bridge.episodes.format.summary import summarise
from mvsec_bridge.model.samples import Arrival, Image
from mvsec_bridge.wire import encode, types

CAMERA = """cam0: {intrinsics: [30, 30, 16, 12], resolution: [32, 24], distortion_model: none}"""


def flat(value, shape=(24, 32), dtype=np.uint16):
    return np.full(shape, value, dtype)


def bag(folder, **pictures_by_topic):
    """Each camera's pictures, half a second apart."""
    with BagWriter(folder / "a.bag", "ros1") as writer:
        for number, pictures in enumerate(zip(*pictures_by_topic.values(), strict=True)):
            t_ns = EPOCH_NS + number * 500 * MS
            for side, pixels in zip(pictures_by_topic, pictures, strict=True):
                data = encode.image(pixels, t_ns, "camera", ros1=True)
                writer.write(f"/davis/{side}/image_raw", types.IMAGE, t_ns, data)
    return folder / "a.bag"


def greys(dataset, name="jpeg"):
    cells = table(dataset, "frames")[name].to_pylist()
    return [c and int(cv2.imdecode(np.frombuffer(c, np.uint8), 0).mean().round()) for c in cells]


def summary(dataset):
    return summarise(load_manifests(dataset))


def test_white_in_a_real_layout_of_twelve_bits_is_255(real_data, tmp_path):
    mvsec_bridge.convert(real_data / "cases/twelve_bit/a.bag", tmp_path, rectify=False)
    assert max(int(frame.image.max()) for frame in mvsec_bridge.open_dataset(tmp_path)) == 255


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_a_pair_takes_the_bits_of_its_brightest_part_whatever_the_end(tmp_path, bits):
    dark, white = flat(2 ** (bits - 4)), flat(2**bits - 1)
    path = bag(tmp_path, left=[dark] * 40, right=[dark] * 30 + [white] * 4 + [dark] * 6)
    mvsec_bridge.convert(path, tmp_path / "whole", rectify=False, keep_raw=True)
    assert greys(tmp_path / "whole") == [16] * 40
    assert greys(tmp_path / "whole", "jpeg_right") == [16] * 30 + [255] * 4 + [16] * 6
    assert f"image_left was read as {bits} bits.\n" in summary(tmp_path / "whole")
    assert table(tmp_path / "whole", "images")["data"][0].as_py() == dark.tobytes()
    mvsec_bridge.convert(path, tmp_path / "start", rectify=False, end=2)
    assert greys(tmp_path / "start") == [16] * 4


def test_a_brighter_picture_raises_even_the_given_bits(tmp_path):
    path = bag(tmp_path, left=[flat(512), flat(2048), flat(512)])
    mvsec_bridge.convert(path, tmp_path / "out", rectify=False, image_bits=10)
    assert greys(tmp_path / "out") == [128, 128, 32]
    assert "read as 10 bits, and raised to 12 bits" in summary(tmp_path / "out")


@pytest.mark.parametrize(("values", "expected"), [((0, 1601), (0, 100)), ((0, 12 << 6), (0, 3))])
def test_live_bits_come_from_the_first_pictures_and_libcaers_fill_sixteen(
    tmp_path, values, expected
):
    arrivals = []
    for number, value in enumerate(values):
        image = Image(EPOCH_NS + number * 50 * MS, flat(value))
        arrivals += [Arrival("image_left", image), events_at(number * 50 + np.arange(50))]
    assert greys(write(tmp_path, arrivals, live=True)) == list(expected)


def test_labels_are_never_scaled(tmp_path):
    arrivals = [Arrival(stream, Image(EPOCH_NS, flat(700))) for stream in ("image_left", "seg")]
    assert (column(table(write(tmp_path, arrivals), "frames"), "seg") == 700).all()


@pytest.mark.parametrize("odd_one", [0, 3, 5])
@pytest.mark.parametrize("calibrated", [False, True])
def test_one_picture_of_another_size_is_skipped_and_counted(tmp_path, odd_one, calibrated):
    pictures = [flat(90, (12, 16) if at == odd_one else (24, 32), np.uint8) for at in range(6)]
    if calibrated:
        (tmp_path / "camchain.yaml").write_text(CAMERA)
    mvsec_bridge.convert(bag(tmp_path, left=pictures), tmp_path / "out", rectify=calibrated)
    assert greys(tmp_path / "out") == [None if at == odd_one else 90 for at in range(6)]
    assert set(table(tmp_path / "out", "frames")["image_w"].to_pylist()) == {32}
    assert manifests(tmp_path / "out")[0]["streams"]["image_left"]["other_size"] == 1
    assert "1 skipped for having another size" in summary(tmp_path / "out")


@pytest.mark.parametrize("count", [1, 30])
def test_a_stream_of_another_size_than_its_calibration_is_refused(tmp_path, count):
    (tmp_path / "camchain.yaml").write_text(CAMERA)
    with pytest.raises(mvsec_bridge.BridgeError, match="16×12, but its calibration is for 32×24"):
        mvsec_bridge.convert(bag(tmp_path, left=[flat(9, (12, 16))] * count), tmp_path / "out")
