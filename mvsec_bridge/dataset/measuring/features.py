"""Corners, followed from one picture into another."""

import cv2
import numpy as np

from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.samples import Array

_CORNERS = 250
_WINDOW_PX = 11
_ROUND_TRIP_PX = 1.0
_PATCH_RADIUS_PX = 6
_PATCH_STEPS = 4
_MOST_PATCH_MISFIT = 0.3, 0.6
# Larger pictures are halved until they are this narrow, which keeps their cost that of a DAVIS.
_WIDEST_PX = 500


class Tracker:
    """Follows corners of one calibrated camera. Positions are N×2, in the pixels of its rows."""

    def __init__(self, view: View) -> None:
        assert view.camera is not None
        self.view = view
        self._halvings = int(np.ceil(np.log2(view.camera.width / _WIDEST_PX)).clip(0))
        self._scale = 2**self._halvings
        self.pixel_rad = self._scale / view.intrinsics[0]
        seen = view.image(np.full((view.camera.height, view.camera.width), 255, np.uint8))
        # The black border that rectifying leaves has corners of its own, which never move.
        self._inside = cv2.erode(
            (self._shrink(seen) == 255).view(np.uint8),
            np.ones((2 * _PATCH_RADIUS_PX + 3,) * 2, np.uint8),
            borderValue=(0,),
        )

    def prepare(self, grey: Array) -> Array:
        """Shrink a picture, and even out its brightness, in which two cameras differ."""
        log = cv2.log(self._shrink(grey).astype(np.float32) + 8)
        return cv2.addWeighted(log, 90, cv2.blur(log, (31, 31)), -90, 128, dtype=cv2.CV_8U)

    def corners(self, picture: Array) -> Array:
        found = cv2.goodFeaturesToTrack(picture, _CORNERS, 0.02, 9, mask=self._inside)
        return np.empty((0, 2), np.float32) if found is None else found.reshape(-1, 2) * self._scale

    def follow(self, positions: Array, first: Array, second: Array) -> Array:
        """Return where corners of ``first`` are in ``second``: NaN unless they also lead back."""
        if not len(positions):
            return positions
        start = positions / self._scale
        end, found = _flow(first, second, start)
        back, found_back = _flow(second, first, end)
        height, width = self._inside.shape
        column, row = end.clip(0, (width - 1, height - 1)).astype(np.intp).T
        kept = found & found_back & (np.linalg.norm(back - start, axis=1) < _ROUND_TRIP_PX)
        kept &= self._inside[row, column] > 0
        end[~kept] = np.nan
        if kept.any():
            end[kept] = _fit_patches(first, second, start[kept], end[kept])
        return end * self._scale

    def bearings(self, positions: Array) -> Array:
        """Return unit vectors, N×3, in the raw camera's frame."""
        x, y = self.view.lens.rays(*positions.astype(np.float64).T)
        rays = np.column_stack([x, y, np.ones_like(x)]) @ self.view.T_raw_view[:3, :3].T
        return rays / np.linalg.norm(rays, axis=1, keepdims=True)

    def _shrink(self, picture: Array) -> Array:
        for _ in range(self._halvings):
            picture = cv2.pyrDown(picture)
        return picture


def _flow(first: Array, second: Array, positions: Array) -> tuple[Array, Array]:
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        first, second, positions, positions.copy(), winSize=(_WINDOW_PX, _WINDOW_PX), maxLevel=4
    )
    return moved, found.ravel() > 0


def _fit_patches(first: Array, second: Array, start: Array, end: Array) -> Array:
    """Refine tracks with an affine warp of each patch. NaN where a patch does not fit.

    OpenCV only shifts a patch, so one that turns or grows is off by a part of that motion, which
    passes for a time offset.
    """
    side = np.arange(-_PATCH_RADIUS_PX, _PATCH_RADIUS_PX + 1, dtype=np.float32)
    grid = np.array([*np.meshgrid(side, side), np.ones((len(side),) * 2)], np.float32).reshape(
        3, -1
    )
    first, second = (cv2.GaussianBlur(p.astype(np.float32), (3, 3), 0.6) for p in (first, second))

    def patches(picture: Array, warps: Array) -> Array:
        u, v = (warps[:, axis] @ grid for axis in (0, 1))
        return cv2.remap(picture, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    warps = np.tile(np.eye(3, dtype=np.float32), (len(start), 1, 1))
    warps[:, :2, 2] = start
    template = patches(first, warps)
    slopes = (cv2.Sobel(first, -1, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
    jacobians = np.concatenate([patches(s, warps)[:, None] * grid for s in slopes], axis=1)
    jacobians -= jacobians.mean(axis=2, keepdims=True)
    # The damping holds what a lone corner leaves open, such as its own scale.
    damping = np.diag(np.array([3e3, 3e3, 1] * 2, np.float32))
    solvers = np.linalg.inv(jacobians @ jacobians.transpose(0, 2, 1) + damping) @ jacobians
    warps[:, :2, 2] = end
    for _ in range(_PATCH_STEPS):
        misfits = patches(second, warps) - template
        warps[:, :2] -= warps[:, :2, :2] @ (solvers @ misfits[..., None]).reshape(-1, 2, 3)
    shares = misfits.std(axis=1) / (template.std(axis=1) + 1e-3)
    # In a noisy picture no patch fits well, and the better ones still tell.
    fits = shares < np.clip(1.5 * np.median(shares), *_MOST_PATCH_MISFIT)
    return np.where(fits[:, None], warps[:, :2, 2], np.nan)
