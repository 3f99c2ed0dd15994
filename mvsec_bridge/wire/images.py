"""``sensor_msgs/Image`` and ``CompressedImage``, as camera images, depth or labels."""

import struct
from typing import NamedTuple

import numpy as np

from mvsec_bridge.model.samples import Array, Image
from mvsec_bridge.model.streams import Kind
from mvsec_bridge.wire.faults import EncodingError, MalformedError
from mvsec_bridge.wire.fields import Data, Reader
from mvsec_bridge.wire.pictures import check_image_size, decode_picture

_MILLIMETRES_PER_M = 1000


class _Format(NamedTuple):
    """``conversion`` names OpenCV's way to RGB; ``half_planes`` of chroma follow the luma."""

    scalar: str
    channels: int
    conversion: str = ""
    half_planes: int = 0


# OpenCV names a mosaic by its second row, and ROS by its first.
_BAYER = {"rggb": "BG", "bggr": "RG", "gbrg": "GR", "grbg": "GB"}
_COLOURS = {"mono": (1, ""), "rgb": (3, ""), "bgr": (3, "BGR2RGB")}
_COLOURS |= {"rgba": (4, "RGBA2RGB"), "bgra": (4, "BGRA2RGB")}
_COLOURS |= {f"bayer_{ros}": (1, f"Bayer{opencv}2RGB") for ros, opencv in _BAYER.items()}

_FORMATS = {
    f"{name}{bits}": _Format(f"u{bits // 8}", *colour)
    for name, colour in _COLOURS.items()
    for bits in (8, 16)
}
# Encodings that name no colours are in OpenCV's order.
_FORMATS |= {
    f"{bits}uc{_COLOURS[name][0]}": _FORMATS[f"{name}{bits}"]
    for name in ("mono", "bgr", "bgra")
    for bits in (8, 16)
}
_FORMATS |= {
    **dict.fromkeys(("yuv422", "uyvy"), _Format("u1", 2, "YUV2RGB_UYVY")),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), _Format("u1", 2, "YUV2RGB_YUY2")),
    "nv12": _Format("u1", 1, "YUV2RGB_NV12", half_planes=1),
    "nv21": _Format("u1", 1, "YUV2RGB_NV21", half_planes=1),
    "32sc1": _Format("i4", 1),
    "32fc1": _Format("f4", 1),
    "64fc1": _Format("f8", 1),
}

_REMEDIES = {
    "image": "Publish mono, rgb, bgr, Bayer or yuv422 images of 8 or 16 bits.",
    "depth": "Publish depth as 32FC1 metres or 16UC1 millimetres.",
    "seg": "Publish labels from 0 to 65535, as mono8, mono16 or 32SC1.",
}

# compressedDepth puts a format number and two quantisation constants before its PNG.
_DEPTH_PREFIX = struct.Struct("<iff")


def decode_image(data: Data, ros1: bool, kind: Kind, depth_scale: float | None) -> Image:
    reader = Reader(data, ros1)
    stamp_ns, frame_id = reader.header()
    height, width = reader.numbers("II")
    encoding = reader.text()
    (is_bigendian,) = reader.numbers("B")
    (step,) = reader.numbers("I")
    raw = reader.blob()
    # In its own bags, the RealSense SDK adds a depth unit, and marks that with this frame_id.
    if ros1 and frame_id == "1" and len(data) - reader.offset == 4:
        reader.take(4)
    reader.finish()

    check_image_size(width, height)
    form = _FORMATS.get(encoding.lower())
    if form is None:
        raise EncodingError(f"the image encoding {encoding!r} is unknown. {_REMEDIES[kind]}")
    scalar = np.dtype((">" if is_bigendian else "<") + form.scalar)
    rows = height + form.half_planes * (height // 2)
    row_bytes = width * form.channels * scalar.itemsize
    # Some publishers leave step at 0 or count it in pixels, so the data's length comes first.
    row_step = row_bytes if len(raw) == rows * row_bytes else step
    if not rows or not 0 < row_bytes <= row_step or len(raw) != rows * row_step:
        raise MalformedError(
            f"a {width}×{height} {encoding} image with step {step} has {len(raw)} bytes of data"
        )
    strides = (row_step, form.channels * scalar.itemsize, scalar.itemsize)
    view: Array = np.ndarray((rows, width, form.channels), scalar, raw, strides=strides)
    view = view if form.channels > 1 else view[..., 0]
    # A message that cannot change need not be copied.
    pixels = view.astype(form.scalar, "C", copy=not (type(data) is bytes and view.flags.aligned))
    pixels = _to_rgb(pixels, form, encoding)
    return Image(stamp_ns, as_kind(pixels, kind, encoding, depth_scale), frame_id)


def decode_compressed_image(data: Data, ros1: bool, kind: Kind, depth_scale: float | None) -> Image:
    """Read what image_transport writes, with a format such as ``rgb8; jpeg compressed bgr8``."""
    reader = Reader(data, ros1)
    stamp_ns, frame_id = reader.header()
    description = reader.text()
    raw = reader.blob()
    reader.finish()

    encoding, _, codec = description.lower().partition(";")
    if "compresseddepth" in codec:
        pixels = _decode_compressed_depth(raw, encoding, codec)
    else:
        pixels = decode_picture(raw)
        if pixels.ndim == 3 and "compressed rgb" in codec:
            # The publisher gave RGB to an encoder that expects BGR.
            pixels = np.ascontiguousarray(pixels[..., ::-1])
        elif pixels.ndim == 2 and encoding.startswith("bayer") and encoding in _FORMATS:
            pixels = _to_rgb(pixels, _FORMATS[encoding], encoding)
    return Image(stamp_ns, as_kind(pixels, kind, description, depth_scale), frame_id)


def stored_pixels(
    pixels: Array, encoding: str, is_bigendian: int, depth_scale: float | None
) -> Array:
    """Undo ``decode_image``, for an encoding that has no mosaic, chroma or alpha."""
    form = _FORMATS[encoding.lower()]
    if pixels.dtype.kind == "f" and form.scalar == "u2":
        pixels = np.rint(np.nan_to_num(pixels) * np.float32(depth_scale or _MILLIMETRES_PER_M))
    # Swapping red and blue is its own inverse.
    pixels = _to_rgb(pixels, form, encoding)
    return pixels.astype((">" if is_bigendian else "<") + form.scalar, copy=False)


def depth_in_metres(counts: Array, counts_per_m: float) -> Array:
    """Convert integer depth, in which 0 means unknown, to float32 metres and NaN."""
    depth_m = counts.astype(np.float32)
    depth_m /= np.float32(counts_per_m)
    np.putmask(depth_m, counts == 0, np.nan)
    return depth_m


def _decode_compressed_depth(raw: memoryview, encoding: str, codec: str) -> Array:
    if "rvl" in codec:
        raise EncodingError(
            "compressedDepth as 'rvl' is not supported. Set the publisher's format to png."
        )
    counts = decode_picture(raw[_DEPTH_PREFIX.size :])
    if not encoding.startswith("32f"):
        return counts
    _, scale, shift = _DEPTH_PREFIX.unpack_from(raw)
    with np.errstate(all="ignore"):
        depth_m = np.float32(scale) / (counts.astype(np.float32) - np.float32(shift))
    np.putmask(depth_m, counts == 0, np.nan)
    return depth_m


def _to_rgb(pixels: Array, form: _Format, encoding: str) -> Array:
    if not form.conversion:
        return pixels
    import cv2

    try:
        return cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{form.conversion}"))
    except cv2.error:
        raise MalformedError(f"a {encoding} image cannot have {pixels.shape[:2]} samples") from None


def as_kind(pixels: Array, kind: Kind, encoding: str, depth_scale: float | None = None) -> Array:
    """Give freshly decoded pixels the type and units of their stream, in place where possible.

    Integer depth has ``depth_scale`` units to the metre, or else REP 118's millimetres.
    """
    number = pixels.dtype.kind
    if kind == "image" and number == "u":
        return pixels
    if kind == "depth" and pixels.ndim == 2:
        if pixels.dtype == np.uint16:
            return depth_in_metres(pixels, depth_scale or _MILLIMETRES_PER_M)
        if number == "f":
            with np.errstate(all="ignore"):
                depth_m = pixels.astype(np.float32, copy=False)
            if np.fmin.reduce(depth_m, None) <= 0 or np.fmax.reduce(depth_m, None) == np.inf:
                depth_m = np.require(depth_m, requirements="W")
                np.putmask(depth_m, (depth_m <= 0) | (depth_m == np.inf), np.nan)
            return depth_m
    if kind == "seg" and pixels.ndim == 2 and number != "f":
        labels = pixels.astype(np.uint16, copy=False)
        if number == "u" or np.array_equal(labels, pixels):
            return labels
    raise EncodingError(f"this {encoding!r} image does not suit a {kind} stream. {_REMEDIES[kind]}")
