"""Voxel grids, count images and the hot-pixel mask, against plain loops."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cameras import SIZE, K
from support.episode_files import MS, in_ns, picture, write
from support.rows import table
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge.dataset.grids import Grids, MappedGrids
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.calibration import make_camera
from mvsec_bridge.model.samples import Arrival, Events


def by_loop(shape, layers, ys, xs, values):
    """Share each value among the eight cells around it."""
    grid = np.zeros(shape)
    for *place, value in zip(
        *(np.asarray(v).tolist() for v in (layers, ys, xs, values)), strict=True
    ):
        if not any(map(math.isnan, place)):
            for cell in itertools.product(*((math.floor(v), math.floor(v) + 1) for v in place)):
                if all(0 <= at < size for at, size in zip(cell, shape, strict=True)):
                    shares = (1 - abs(at - v) for at, v in zip(cell, place, strict=True))
                    grid[cell] += value * math.prod(shares)
    return grid


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    output = tmp_path_factory.mktemp("grids") / "out"
    mvsec_bridge.convert(simulated(seconds=1).inputs, output, end="0.3")
    return mvsec_bridge.open_dataset(output)[4]


@pytest.mark.parametrize(
    ("side", "bins", "window"),
    [
        ("left", 5, {"window_ms": 90}),
        ("right", 15, {"window_ms": 10, "rectified": False}),
        ("right", 3, {"count": 2000}),
    ],
)
def test_a_frames_grids_equal_a_plain_loop(frame, side, bins, window):
    events = frame.events(side, **window)
    start_ns = (
        frame.stamp_ns - window["window_ms"] * MS if "window_ms" in window else events.t_ns[0]
    )
    layers = (events.t_ns - start_ns) / (frame.stamp_ns - start_ns) * (bins - 1)
    expected = by_loop((bins, 260, 346), layers, events.y, events.x, events.p * 2 - 1)
    grid = frame.voxel_grid(side, bins=bins, **window)
    assert grid.dtype == np.float32
    np.testing.assert_allclose(grid, expected, atol=1e-5)
    expected = by_loop((2, 260, 346), events.p * 1, events.y, events.x, np.ones(len(events)))
    np.testing.assert_allclose(frame.count_image(side, **window), expected, atol=1e-5)


def test_an_episodes_grids_are_its_frames(frame):
    window = "left", frame.stamp_ns - 50 * MS, frame.stamp_ns
    np.testing.assert_array_equal(frame.episode.voxel_grid(*window), frame.voxel_grid())
    np.testing.assert_array_equal(frame.episode.count_image(*window), frame.count_image())


@given(
    st.integers(0, 2**32), st.integers(1, 9), st.sampled_from([1, 8, 10**7, 10**13]), st.booleans()
)
def test_crowded_pixels_borders_and_bin_edges(seed, bins, duration_ns, rectified):
    rng, (height, width) = np.random.default_rng(seed), (3, 4)
    event_map = rng.integers(-8, 20, (height, width, 2)).astype(np.float32) / 4
    event_map[0, 1] = np.nan
    count = rng.integers(0, 80)
    offsets_ns = np.sort(np.minimum(rng.integers(0, 9, count) * duration_ns // 8, duration_ns - 1))
    x, y = (rng.integers(0, size + 1, count, np.uint16) for size in (width, height))
    events = Events(2**60 + offsets_ns, x, y, rng.random(count) < 0.5)
    grids = MappedGrids(event_map) if rectified else Grids(width, height)
    if rectified:
        x, y = np.pad(event_map, ((0, 1), (0, 1), (0, 0)), constant_values=np.nan)[y, x].T
    layers = offsets_ns / duration_ns * (bins - 1)
    expected = by_loop((bins, height, width), layers, y, x, events.p * 2 - 1)
    found = grids.voxels(events, bins, 2**60, 2**60 + duration_ns)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_uniform_events_leave_no_blank_curves():
    P = np.column_stack([K * [[1.2, 1, 1], [1, 1.2, 1], [1, 1, 1]], np.zeros(3)])
    view = View(make_camera(*SIZE, "pinhole", K, [0.02, 0, 0, 0], np.eye(3), P), True)
    y, x = np.indices(SIZE[::-1], np.uint16).reshape(2, -1)
    events = Events(np.zeros(len(x), np.int64), x, y, np.ones(len(x), bool))
    u, v = np.rint(view.event_xy(x, y))
    rounded, *_ = np.histogram2d(u, v, [np.arange(size + 1) - 0.5 for size in SIZE])
    assert (rounded == 0).mean() > 0.25
    grid = MappedGrids(view.event_map).voxels(events, 5, 0, 1)[0]
    assert grid.min() > 0.6
    assert grid.mean() == pytest.approx(1 / 1.2**2, rel=0.03)


@pytest.mark.parametrize(("cache", "size"), [(False, (32, 24)), (True, (32, 24)), (False, (0, 0))])
def test_the_mask_removes_a_hot_pixel_and_spares_an_edge(tmp_path, cache, size):
    """Events from HDF5 and text come without a size."""
    edge = [(t, t // 4 % 32, y) for t in range(1000) for y in range(24) if y != 7]
    hot = [(k / 5, 20, 7) for k in range(5000)]
    t_ms, x, y = np.array(sorted(edge + hot)).T
    events = Events(in_ns(t_ms), np.uint16(x), np.uint16(y), x < 9, *size, np.array([0]))
    write(tmp_path, [Arrival("events_left", events), picture("image_left", 1000)])

    (frame,) = mvsec_bridge.open_dataset(tmp_path, cache=cache, mask_hot_pixels=True)
    assert frame.episode.hot_pixels["left"].tolist() == [[20, 7]]
    np.testing.assert_array_equal(frame.events(window_ms=1000).t_ns, events.t_ns[y != 7])
    np.testing.assert_array_equal(frame.events(count=900).t_ns, events.t_ns[y != 7][-900:])
    assert len(frame.events(count=10**6)) == len(edge)
    assert not frame.voxel_grid()[:, 7, 20].any()
    assert frame.count_image(window_ms=1000).sum() == len(edge)

    (frame,) = mvsec_bridge.open_dataset(tmp_path, cache=cache)
    assert frame.count_image(window_ms=1000)[0, 7, 20] == len(hot)
    assert len(table(tmp_path, "events_left")) == len(events)
