"""The video is decoded by OpenCV's own FFmpeg, and a frame's picture by Pillow."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image as Pillow
from support.episode_files import in_ns, write

from mvsec_bridge import BridgeError, open_dataset
from mvsec_bridge.export.dataset import export
from mvsec_bridge.model.samples import Arrival, Events, Image, Imu

TIMES_MS = [100, 150, 200, 400]
SHAPE = HEIGHT, WIDTH = 23, 31
LABEL = 22


def stereo():
    """An ON event moves right on the left, and an OFF event on the right. A wall recedes."""
    for step, t_ms in enumerate(TIMES_MS):
        for side, grey, is_on in (("left", 200, True), ("right", 100, False)):
            x, y = np.uint16([5 + step]), np.uint16([7])
            events = Events(in_ns([t_ms - 10]), x, y, np.array([is_on]), WIDTH, HEIGHT)
            yield Arrival(f"events_{side}", events)
            yield Arrival(f"image_{side}", Image(int(in_ns(t_ms)), np.full(SHAPE, grey, np.uint8)))
        yield Arrival("depth_left", Image(int(in_ns(t_ms)), np.full(SHAPE, 1 + step, np.float32)))


def colour_at(rgb, panel, x, y):
    width, height = rgb.shape[1] // 2, rgb.shape[0] // 2
    top, scale = panel // 2 * height + LABEL, width / WIDTH
    return rgb[top + int((y + 0.5) * scale), panel % 2 * width + int((x + 0.5) * scale)].astype(int)


def assert_shows(rgb, step):
    for panel, grey, event in ((0, 200, (255, 40, 40)), (1, 100, (0, 110, 255))):
        np.testing.assert_allclose(colour_at(rgb, panel, 5 + step, 7), event, atol=20)
        np.testing.assert_allclose(colour_at(rgb, panel, 4 + step, 7), grey, atol=20)


def test_the_video_shows_each_row_at_its_own_time(tmp_path):
    pytest.importorskip("av")
    export(write(tmp_path / "data", stereo()), "mp4", path := tmp_path / "look.mp4")
    data = path.read_bytes()
    assert data.index(b"moov") < data.index(b"avcC") < data.index(b"mdat")
    video, walls = cv2.VideoCapture(str(path)), []
    for step, t_ms in enumerate(TIMES_MS):
        rgb = video.read()[1][..., ::-1]
        assert video.get(cv2.CAP_PROP_POS_MSEC) == pytest.approx(t_ms - TIMES_MS[0])
        assert_shows(rgb, step)
        walls.append(colour_at(rgb, 2, 15, 11))
    assert not video.read()[0]
    # The two ends of viridis.
    np.testing.assert_allclose([walls[0], walls[-1]], [(253, 231, 37), (68, 1, 84)], atol=8)


def test_an_episode_without_frames_gives_no_video(tmp_path):
    pytest.importorskip("av")
    imu = Arrival("imu_left", Imu(in_ns([0, 5]), np.zeros((2, 6))))
    write(tmp_path / "data", [imu], streams=["imu_left", "image_left"])
    with pytest.raises(BridgeError, match="needs frames"):
        export(tmp_path / "data", "mp4", tmp_path / "look.mp4")


def test_the_second_pairs_image_gets_a_panel_of_its_own(tmp_path):
    names = {"events_left": "events_left", "image_left": "image_vi_left"}
    write(tmp_path, [Arrival(names[a.stream], a.sample) for a in stereo() if a.stream in names])
    rgb = np.array(Pillow.open(io.BytesIO(open_dataset(tmp_path)[2]._repr_png_())))
    events, image = np.hsplit(rgb[LABEL:], 2)
    assert (image == 200).all()
    assert np.unique(events.reshape(-1, 3), axis=0).tolist() == [[40, 40, 40], [255, 40, 40]]


@pytest.mark.parametrize("kept", ["", "events", "depth", "image_right"])
def test_a_frame_draws_whatever_it_has(tmp_path, kept):
    data = open_dataset(write(tmp_path, (a for a in stereo() if a.stream.startswith(kept))))
    rgb = np.array(Pillow.open(io.BytesIO(data[2]._repr_png_())))
    assert len(np.unique(rgb[LABEL:].reshape(-1, 3), axis=0)) >= 1 + (kept == "events")
    assert rgb[LABEL:].max() > 40
    if not kept:
        assert_shows(rgb, 2)
