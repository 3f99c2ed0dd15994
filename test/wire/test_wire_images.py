"""Images, depth and labels: messages from rosbags and rclpy, and pictures from Pillow."""

import struct
import tracemalloc
from io import BytesIO

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.wire_messages import FORMS, STAMP_NS, decode, deserialised, header, serialised

from mvsec_bridge.bags import open_bags
from mvsec_bridge.wire import encode, types
from mvsec_bridge.wire.images import depth_in_metres

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def image_message(pixels, encoding, form="cdr", padding=0, frame_id="", **given):
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=0xA5)
    fields = {"header": header(frame_id=frame_id), "encoding": encoding, "data": rows.tobytes()}
    fields |= {"height": pixels.shape[0], "width": pixels.shape[1], "step": rows.shape[1]}
    fields["is_bigendian"] = int(pixels.dtype.byteorder == ">")
    return serialised(form, types.IMAGE, **fields | given)[0]


def picture(pixels, codec, **options):
    file = BytesIO()
    PIL.Image.fromarray(pixels).save(file, codec, **options)
    return file.getvalue()


def compressed(description, data):
    return serialised("cdr", types.COMPRESSED_IMAGE, format=description, data=data)[0]


def pixels_of(data, stream="image_left", type_name=types.IMAGE):
    (image,), losses = decode(stream, type_name, "cdr", [data])
    assert losses == []
    return image.pixels


@pytest.mark.parametrize("form", FORMS)
@given(
    colours=st.sampled_from(["mono", "rgb", "bgr", "rgba", "bgra"]),
    scalar=st.sampled_from(["u1", "<u2", ">u2"]),
    shape=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    padding=st.integers(0, 3),
    frame_id=st.text("ab", max_size=4),
)
def test_every_colour_order_depth_byte_order_and_padding(
    form, colours, scalar, shape, padding, frame_id
):
    bits = 8 * np.dtype(scalar).itemsize
    rgba = np.random.default_rng(shape).integers(0, 2**bits, (*shape, 4))
    channels = 0 if colours == "mono" else ["rgba".index(colour) for colour in colours]
    sent = rgba[..., channels].astype(scalar)
    data = image_message(sent, f"{colours}{bits}", form, padding, frame_id)
    (image,), _ = decode("image_left", types.IMAGE, form, [data])
    assert (image.stamp_ns, image.frame_id, image.pixels.dtype) == (
        STAMP_NS,
        frame_id,
        f"uint{bits}",
    )
    np.testing.assert_array_equal(
        image.pixels, rgba[..., 0] if colours == "mono" else rgba[..., :3]
    )


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_a_bayer_mosaic_of_one_colour_gives_that_colour(pattern):
    colour = {"r": 200, "g": 100, "b": 30}
    mosaic = np.tile(np.array([colour[c] for c in pattern], np.uint8).reshape(2, 2), (3, 4))
    assert (pixels_of(image_message(mosaic, f"bayer_{pattern}8")) == [200, 100, 30]).all()
    data = compressed(f"bayer_{pattern}8; png compressed ", picture(mosaic, "png"))
    assert (pixels_of(data, type_name=types.COMPRESSED_IMAGE) == [200, 100, 30]).all()


def test_yuv_red_is_red():
    y, u, v = 81, 90, 240  # BT.601
    packed = {"yuv422": [[u, y], [v, y]], "yuv422_yuy2": [[y, u], [y, v]]}
    messages = [image_message(np.array([row] * 2, np.uint8), name) for name, row in packed.items()]
    for name, chroma in {"nv12": [u, v], "nv21": [v, u]}.items():
        messages.append(image_message(np.array([[y, y], [y, y], chroma], np.uint8), name, height=2))
    for data in messages:
        np.testing.assert_allclose(pixels_of(data), np.full((2, 2, 3), [255, 0, 0]), atol=2)


def test_depth_units():
    millimetres = np.array([[1000, 0]], np.uint16)
    # compressedDepth stores float depth d as the integer 100 / d + 7.
    inverse = struct.pack("<iff", 0, 100, 7) + picture(np.array([[107, 0]], np.uint16), "png")
    png = picture(millimetres, "png")
    depths = [
        depth_in_metres(np.array([[5000, 0]], np.uint16), 5000),
        *(
            pixels_of(image_message(millimetres, name), "depth_left")
            for name in ("16UC1", "mono16")
        ),
        *(
            pixels_of(image_message(np.array([[1, unknown]], scalar), name), "depth_left")
            for unknown in (0, np.nan, np.inf, -np.inf)
            for scalar, name in [("<f4", "32FC1"), (">f4", "32FC1"), ("<f8", "64FC1")]
        ),
        *(
            pixels_of(compressed(*fields), "depth_left", types.COMPRESSED_IMAGE)
            for fields in [
                ("16UC1; png compressed ", png),
                ("16UC1; compressedDepth png", bytes(12) + png),
                ("32FC1; compressedDepth", inverse),
            ]
        ),
    ]
    for depth_m in depths:
        np.testing.assert_array_equal(depth_m, np.array([[1, np.nan]], np.float32), strict=True)


def test_labels_keep_their_numbers():
    for scalar, encoding in [("u1", "mono8"), ("u2", "16UC1"), ("i4", "32SC1")]:
        labels = pixels_of(image_message(np.array([[0, 255]], scalar), encoding), "seg")
        np.testing.assert_array_equal(labels, np.array([[0, 255]], np.uint16), strict=True)


@pytest.mark.parametrize(
    "options", [{"codec": "png"}, {"codec": "jpeg"}, {"codec": "jpeg", "progressive": True}]
)
def test_compressed_pictures_equal_what_pillow_reads(options):
    for source in (RGB, RGB[..., 0]):
        data = picture(source, **options)
        message = compressed(f"rgb8; {options['codec']} compressed bgr8", data)
        found = pixels_of(message, type_name=types.COMPRESSED_IMAGE)
        np.testing.assert_allclose(found, np.asarray(PIL.Image.open(BytesIO(data))), atol=2)


@pytest.mark.parametrize("form", ["ros1", "cdr", "rclpy"])
def test_the_images_that_we_write(form):
    sources = {"rgb8": RGB, "mono8": RGB[..., 0], "mono16": RGB[..., 0].astype("u2") * 250}
    for encoding, pixels in (sources | {"32FC1": RGB[..., 1].astype("f4")}).items():
        message = deserialised(form, types.IMAGE, encode.image(pixels, 5, "eye", form == "ros1"))
        assert (message.encoding, message.height, message.width) == (encoding, 6, 8)
        assert (message.step, message.data.tobytes()) == (pixels.nbytes // 6, pixels.tobytes())


def resized(data, marker, skip, size):
    start = data.index(marker) + skip
    return data[:start] + size + data[start + len(size) :]


def bad_images():
    png, jpeg = picture(RGB, "png"), picture(RGB, "jpeg")
    raw = {
        "'cmyk' is unknown": image_message(RGB, "cmyk"),
        "144 bytes of data": image_message(RGB, "rgb8", height=7),
        "0×0 rgb8": image_message(RGB, "rgb8", height=0, width=0, data=b""),
        "60000×60000 is over the limit": image_message(RGB, "rgb8", height=60_000, width=60_000),
        "does not suit": image_message(RGB.astype("f4")[..., 0], "32FC1"),
        "cannot have": image_message(RGB[:, :3, :2], "yuv422"),
    }
    pictures = {
        "30000×30000 is over": resized(png, b"IHDR", 4, struct.pack(">II", 30_000, 30_000)),
        "20000×20000 is over": resized(jpeg, b"\xff\xc0", 5, struct.pack(">HH", 20_000, 20_000)),
        "8×6 picture is cut short": jpeg[:-20],
        "is cut short": png[:-20],
        "picture is cut short.": resized(png, b"IDAT", -4, struct.pack(">I", 2**31 - 1)),
        "6 picture is cut short": png.replace(b"IDAT", b"IEND"),
        "inside its header": png[:18],
        "cannot be decoded": resized(png, b"IDAT", 4, b"rubbish"),
        "neither PNG nor JPEG": picture(RGB, "bmp"),
    }
    yield from ((types.IMAGE, words, data) for words, data in raw.items())
    yield from ((types.COMPRESSED_IMAGE, w, compressed("", data)) for w, data in pictures.items())
    yield types.COMPRESSED_IMAGE, "'rvl'", compressed("16UC1; compressedDepth rvl", bytes(30))


def test_a_bad_image_is_named_before_memory_is_spent_on_it():
    pixels_of(image_message(RGB, "bgr8"))  # Imports OpenCV.
    for type_name, words, data in bad_images():
        tracemalloc.start()
        samples, (loss,) = decode("image_left", type_name, "cdr", [data])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert samples == [] and words in loss.detail and peak < 2**20


def test_real_images_equal_their_compressed_twins(real_data):
    found = {}
    for name in ("ctu_images_raw.bag", "ctu_images_compressed.bag"):
        for topic, _, data in open_bags([real_data / "bags" / name]).messages():
            stream = "depth_left" if "depth" in topic.name else "image_left"
            (image,), _ = decode(stream, topic.type, "ros1", [data])
            found.setdefault(topic.name.removesuffix("/compressed"), []).append(image.pixels)
            if topic.type == types.IMAGE:
                raw = deserialised("ros1", types.IMAGE, data).data
                ours = (
                    np.nan_to_num(image.pixels * 1000).round().astype("<u2")
                    if stream == "depth_left"
                    else image.pixels
                )
                assert ours.tobytes() == raw.tobytes()
    np.testing.assert_array_equal(*found.pop("/spot/depth/frontleft/image"))
    assert len(found) == 3
    for raw, lossy in found.values():
        error = np.abs(raw.astype(int) - lossy).mean()
        assert error < 6  # JPEG's own loss.
        assert error < np.abs(raw.astype(int) - lossy[..., ::-1]).mean()
