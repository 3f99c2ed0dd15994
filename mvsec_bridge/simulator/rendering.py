"""Ray-cast depth and brightness for a camera in a scene."""

from collections.abc import Iterator

import cv2
import numpy as np

from mvsec_bridge.model.samples import Array
from mvsec_bridge.simulator.rig import Lens
from mvsec_bridge.simulator.scenes import RANGE_M, Scene, Solid, box_span

_TEXELS = 1024
_MEAN_GREY = 135
# One slanted projection paints every surface, so no ray needs to know which face it met.
# A period of the street must move along it by whole tiles.
_TEXTURE_AXES = np.array([[1.0, 1.0, 0.0], [0.0, -0.7, 1.0]])
_PROBE_STEP_PX = 10
# No pixel's ray is farther than this from a probe's, in any lens of the rig.
_PROBE_GAP_RAD = 0.05

Window = tuple[slice, slice]


def _mosaic(seed: int) -> Array:
    """Return a seamless float32 texture of overlapping squares, whose corners can be tracked."""
    rng = np.random.default_rng([seed, 2])
    texture = np.zeros((_TEXELS, _TEXELS), np.float32)
    for cell, share in ((64, 1.0), (32, 0.3), (16, 0.14), (8, 0.03)):
        cells = (_TEXELS // cell,) * 2
        greys = rng.uniform(35, 235, cells).astype(np.float32) * (rng.random(cells) < share)
        layer = np.roll(greys.repeat(cell, 0).repeat(cell, 1), rng.integers(cell, size=2), (0, 1))
        np.copyto(texture, layer, where=layer > 0)
    return cv2.GaussianBlur(np.pad(texture, 4, "wrap"), (7, 7), 0.9)[4:-4, 4:-4].copy()


def _along(rows: Array, lens: Lens) -> list[Array]:
    """Return the dot product of each pixel's ray with each row."""
    x, y = lens.rays
    return [cv2.addWeighted(x, a, y, b, c) for a, b, c in rows.tolist()]


class Renderer:
    def __init__(self, scene: Scene, seed: int, contrast: float) -> None:
        self._scene = scene
        self._texture = _mosaic(seed)
        self._texture += (1 - contrast) * (_MEAN_GREY - self._texture)
        # Once glibc has freed a block this large, it keeps the memory of smaller ones for reuse.
        # Otherwise every picture's temporaries are paged in anew.
        np.empty(24 * 2**20, np.uint8)

    def depth(self, lens: Lens, T_scene_cam: Array, time_s: float, mapped_only: bool) -> Array:
        """Return z in metres: NaN out of range and, with ``mapped_only``, overhead."""
        depth_m, direction, _ = self._cast(lens, T_scene_cam, time_s)
        if self._scene.period_m:
            x, y = lens.rays
            depth_m[depth_m * np.sqrt(x * x + y * y + 1) > RANGE_M] = np.nan
        if mapped_only:
            headroom_m = self._scene.mapped_height_m - float(T_scene_cam[2, 3])
            depth_m[depth_m * direction[2] > headroom_m] = np.nan
        return depth_m

    def brightness(self, lens: Lens, T_scene_cam: Array, time_s: float) -> Array:
        """Return float32 grey levels, within 0 and 255."""
        depth_m, _, hits = self._cast(lens, T_scene_cam, time_s)
        axes = _TEXTURE_AXES * (_TEXELS / self._scene.texture_m)
        texels = _along(axes @ T_scene_cam[:3, :3], lens)
        for row, texel in zip(axes, texels, strict=True):
            texel *= depth_m
            texel += float(row @ T_scene_cam[:3, 3]) + _TEXELS / 2
            for solid, window, mask in hits:
                # Solids are small, so their texture is finer. It moves with them.
                moved = float(row @ np.subtract(solid.centre_at(time_s), solid.centre_m))
                np.copyto(texel[window], 2 * (texel[window] - moved) - _TEXELS / 2, where=mask)
            if self._scene.period_m:
                # OpenCV wraps one pixel at a time, which is several times slower.
                texel -= np.floor(texel * (1 / _TEXELS)) * _TEXELS
        u, v = texels
        grey = cv2.remap(self._texture, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        for _, window, mask in hits:
            np.multiply(grey[window], 0.6, out=grey[window], where=mask)
        if self._scene.period_m:
            # Haze hides the far texture, which would alias, and the end of the range.
            grey -= 190
            grey *= np.square(np.maximum(1 - depth_m * (1.5 / RANGE_M), 0))
            grey += 190
        return grey

    def _cast(
        self, lens: Lens, T_scene_cam: Array, time_s: float
    ) -> tuple[Array, list[Array], list[tuple[Solid, Window, Array]]]:
        """Return z, the rays' directions in the scene, and the pixels that show each solid."""
        origin = T_scene_cam[:3, 3].tolist()
        direction = _along(T_scene_cam[:3, :3], lens)
        depth_m = self._scene.enclosure_reach(origin, direction)
        hits = []
        with np.errstate(divide="ignore", invalid="ignore"):
            for solid, window in self._windows(origin, direction, time_s):
                reach = solid.reach(origin, [axis[window].copy() for axis in direction], time_s)
                np.minimum(depth_m[window], reach, out=depth_m[window])
                hits.append((solid, window, reach))
        return depth_m, direction, [(s, at, reach == depth_m[at]) for s, at, reach in hits]

    def _windows(
        self, origin: list[float], direction: list[Array], time_s: float
    ) -> Iterator[tuple[Solid, Window]]:
        """Bound each solid in the image, by sparse rays against a box grown to cover their gaps."""
        solids = self._scene.solids_near(origin[0])
        centres = np.array([solid.centre_at(time_s) for solid in solids]) - origin
        halves = np.array([solid.half_size_m for solid in solids])
        halves += _PROBE_GAP_RAD * np.linalg.norm(np.abs(centres) + halves, axis=1, keepdims=True)
        low, high = np.array([centres - halves, centres + halves], np.float32).transpose(0, 2, 1)
        step = _PROBE_STEP_PX
        probes = [axis[step // 2 :: step, step // 2 :: step].copy() for axis in direction]
        enter, leave = box_span(low[..., None, None], high[..., None, None], (0, 0, 0), probes)
        seen = (enter <= leave) & (leave > 0)
        for index in np.flatnonzero(seen.any(axis=(1, 2))):
            left, top, width, height = cv2.boundingRect(seen[index].view(np.uint8))
            # The image's last cells may be too narrow to hold a probe, hence one more.
            rows = slice(top * step, (top + height + 1) * step)
            yield solids[index], (rows, slice(left * step, (left + width + 1) * step))
