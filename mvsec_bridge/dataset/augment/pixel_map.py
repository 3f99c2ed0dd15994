"""Any chain of crops, flips and resizes as one map, so that a picture is resampled once."""

import operator
from dataclasses import dataclass

import cv2
import numpy as np

from mvsec_bridge.model.samples import Array


@dataclass(frozen=True)
class Axis:
    """A pixel's centre goes to ``scale * position + offset``, among ``size`` pixels."""

    size: int
    scale: float = 1.0
    offset: float = 0.0

    def cropped(self, start: int, size: int) -> "Axis":
        return Axis(size, self.scale, self.offset - start)

    def flipped(self) -> "Axis":
        return Axis(self.size, -self.scale, self.size - 1 - self.offset)

    def resized(self, size: int) -> "Axis":
        """The outer edges stay in place, and they lie half a pixel beyond the centres."""
        factor = size / self.size
        return Axis(size, self.scale * factor, (self.offset + 0.5) * factor - 0.5)

    def moved(self, position: Array) -> Array:
        return position * np.float32(self.scale) + np.float32(self.offset)

    def nearest_sources(self) -> Array:
        return np.floor((np.arange(self.size) - self.offset) / self.scale + 0.5).astype(np.intp)


@dataclass(frozen=True)
class PixelMap:
    x: Axis
    y: Axis

    @property
    def shape(self) -> tuple[int, int]:
        return self.y.size, self.x.size

    @property
    def is_mirrored(self) -> bool:
        return self.x.scale < 0

    def cropped(self, top: int, left: int, height: int, width: int) -> "PixelMap":
        _check_size(height, width)
        spare_y, spare_x = self.y.size - height, self.x.size - width
        if not (0 <= operator.index(top) <= spare_y and 0 <= operator.index(left) <= spare_x):
            raise ValueError(
                f"A crop of height {height} and width {width} at top {top} and left {left} leaves "
                f"the frame, of height {self.y.size} and width {self.x.size}. Give one inside it."
            )
        return PixelMap(self.x.cropped(left, width), self.y.cropped(top, height))

    def flipped(self) -> "PixelMap":
        return PixelMap(self.x.flipped(), self.y)

    def resized(self, height: int, width: int) -> "PixelMap":
        _check_size(height, width)
        return PixelMap(self.x.resized(width), self.y.resized(height))

    def intrinsics(self, intrinsics: Array) -> Array:
        """A mirror leaves fx positive, as it turns the camera's x axis too."""
        x, y, (fx, fy, cx, cy) = self.x, self.y, intrinsics
        return np.array(
            [fx * abs(x.scale), fy * y.scale, cx * x.scale + x.offset, cy * y.scale + y.offset]
        )

    def image(self, pixels: Array) -> Array:
        x, y = self.x, self.y
        # Detail that is finer than the new pixels would alias.
        sigmas = [max(1 / axis.scale**2 - 1, 0) ** 0.5 / 2 for axis in (x, y)]
        if any(sigmas):
            taps = [2 * int(np.ceil(2 * sigma)) + 1 for sigma in sigmas]
            pixels = cv2.GaussianBlur(pixels, taps, sigmas[0], sigmaY=sigmas[1])
        matrix = np.array([[x.scale, 0, x.offset], [0, y.scale, y.offset]])
        return cv2.warpAffine(pixels, matrix, (x.size, y.size), borderMode=cv2.BORDER_REPLICATE)

    def nearest(self, pixels: Array) -> Array:
        """Blending would invent surfaces at edges, and lose sparse depth."""
        rows = pixels.take(self.y.nearest_sources(), axis=0, mode="clip")
        return rows.take(self.x.nearest_sources(), axis=1, mode="clip")

    def flow(self, flow: Array) -> Array:
        return self.nearest(flow) * np.array([self.x.scale, self.y.scale], np.float32)


def _check_size(height: int, width: int) -> None:
    if min(operator.index(height), operator.index(width)) < 2:
        raise ValueError(f"Cannot use height {height} and width {width}: give 2 pixels or more.")
