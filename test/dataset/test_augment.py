"""Crops, flips and resizes against the simulated scene, and against the pictures themselves."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.cameras import LENSES, SIZE, K, moved, opencv_pixels
from support.episode_files import events_at, picture, rig, write
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge import BridgeError, open_dataset
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.calibration import make_camera


def converted(factory, **options):
    output = factory.mktemp("augment") / "out"
    mvsec_bridge.convert(simulated(seconds=1).inputs, output, end="0.6", **options)
    return open_dataset(output)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return converted(tmp_path_factory, anchor="image", keep_raw=True)


@pytest.fixture(scope="module")
def by_depth(tmp_path_factory):
    return converted(tmp_path_factory, dataset="mvsec")


@st.composite
def chains(draw):
    """Return a chain of steps, whether it mirrors, and whose pictures end up on the left."""
    steps, (height, width), mirrors, swaps = [], SIZE[::-1], False, False
    for kind in draw(st.lists(st.sampled_from(["crop", "flip", "resize"]), min_size=1, max_size=4)):
        if kind == "flip":
            steps.append((kind, swap := draw(st.sampled_from([True, True, False]))))
            mirrors, swaps = not mirrors, swaps != swap
        elif kind == "resize":
            height, width = draw(st.integers(120, 400)), draw(st.integers(160, 500))
            steps.append((kind, height, width))
        else:
            top, left, bottom, right = (draw(st.integers(0, n // 8)) for n in (height, width) * 2)
            height, width = height - top - bottom, width - left - right
            steps.append((kind, top, left, height, width))
    return steps, mirrors, "right" if swaps else "left"


def applied(frame, steps):
    for name, *arguments in steps:
        frame = getattr(frame, name)(*arguments)
    return frame


def rays(frame, x, y, mirrors=False):
    fx, fy, cx, cy = frame.intrinsics
    return np.stack([(x - cx) / fx * (-1 if mirrors else 1), (y - cy) / fy, np.ones_like(x)], -1)


def pixels_of(frame):
    return np.indices(frame.shape, float)[::-1]


def mismatch(image, other, shift_x, shift_y):
    """The mean difference in grey levels between a picture, and another at shifted pixels."""
    y, x = np.indices(image.shape[:2])
    u, v = (np.nan_to_num(at, nan=-9).astype(np.float32) for at in (x + shift_x, y + shift_y))
    seen = cv2.remap(np.float32(other[..., 0]), u, v, cv2.INTER_LINEAR, borderValue=(np.nan,))
    assert np.isfinite(seen).mean() > 0.3
    return np.nanmean(abs(seen - image[..., 0]).clip(max=10))


def assert_best_match(image, other, shift_x, shift_y, step_px=1):
    """No other shift nearby explains the pictures as well."""
    found = mismatch(image, other, shift_x, shift_y)
    assert found < 2.5
    for dx, dy in [(step_px, 0), (-step_px, 0), (0, step_px), (0, -step_px)]:
        assert found < mismatch(image, other, shift_x + dx, shift_y + dy)


@settings(max_examples=20)
@given(chains(), st.booleans())
def test_depth_unprojects_to_the_same_world_points(by_depth, chain, has_right):
    (steps, mirrors, side), truth = chain, simulated(seconds=1).truth
    original = by_depth[5]
    if not has_right:
        original.depth_right = None
    frame = applied(original, steps)
    known = np.isfinite(frame.depth)
    assert np.linalg.det(frame.pose) == pytest.approx(1)
    assert known.mean() > 0.5
    world_m = moved(frame.pose, rays(frame, *pixels_of(frame)) * frame.depth[..., None])[known]
    world_m *= [-1 if mirrors else 1, 1, 1]
    column, row = np.rint(truth.project(world_m, frame.stamp_ns, side, True)).astype(int).T
    true_m = truth.points(frame.stamp_ns, side, True)[row.clip(0, 259), column.clip(0, 345)]
    error_px = np.linalg.norm(world_m - true_m, axis=1) / frame.depth[known] * 200
    # A resize, and carrying depth to the other camera, each round to the nearest pixel.
    resizes, is_carried = any(s[0] == "resize" for s in steps), side == "right" and not has_right
    assert np.percentile(error_px, 97) < 0.02 + 0.8 * resizes + 1.5 * is_carried


@settings(max_examples=12)
@given(chains())
def test_disparity_and_flow_match_the_pictures(data, chain):
    frame, later = (applied(data[index], chain[0]) for index in (10, 13))
    assert_best_match(frame.image, frame.image_right, -frame.disparity, 0)
    assert_best_match(frame.image, later.image, *frame.flow(later.stamp_ns).transpose(2, 0, 1))


@settings(max_examples=12)
@given(chains())
def test_events_and_images_keep_their_rays(by_depth, chain):
    (steps, mirrors, side), original = chain, by_depth[5]
    frame, camera = applied(original, steps), original.camera(side)
    fx, fy, cx, cy = frame.intrinsics
    before, after = original.events(side), frame.events()
    x, y, _ = rays(camera, before.x, before.y, mirrors).T * [[fx], [fy], [1]] + [[cx], [cy], [0]]
    inside = (x > -1) & (x < frame.shape[1]) & (y > -1) & (y < frame.shape[0])
    np.testing.assert_array_equal([after.t_ns, after.p], [before.t_ns[inside], before.p[inside]])
    np.testing.assert_allclose([after.x, after.y], [x[inside], y[inside]], atol=1e-3)

    x, y = pixels_of(frame)
    u, v, _ = rays(frame, x, y, mirrors).transpose(2, 0, 1)
    fx, fy, cx, cy = camera.intrinsics
    source = original.image if side == "left" else original.image_right
    assert_best_match(frame.image, source, u * fx + cx - x, v * fy + cy - y, 0.5)


def test_a_crop_and_a_flip_change_no_value(by_depth):
    original = by_depth[5]
    frame, part = original.crop(20, 30, 100, 200).flip(), np.s_[..., 20:120, 229:29:-1]
    np.testing.assert_array_equal(frame.image[..., 0], original.image_right[..., 0][part])
    np.testing.assert_array_equal(frame.aligned_image("right"), frame.image_right)
    np.testing.assert_array_equal(frame.depth_right, original.depth[part])
    np.testing.assert_allclose(frame.voxel_grid(), original.voxel_grid("right")[part], atol=1e-3)
    np.testing.assert_allclose(frame.count_image("right"), original.count_image()[part], atol=1e-3)
    np.testing.assert_array_equal(frame.gravity, original.gravity * [-1, 1, 1])
    assert frame.baseline == original.baseline == -original.flip(swap=False).baseline
    whole = original.crop(0, 0, *original.shape).voxel_grid(normalise=True)
    np.testing.assert_allclose(whole, original.voxel_grid(normalise=True), atol=1e-3)


@pytest.mark.parametrize("model", LENSES)
def test_a_raw_lens_is_mirrored_too(tmp_path, model):
    (frame,) = open_dataset(write(tmp_path, [picture("image_left", 0, SIZE[::-1])]))
    kind = "equidistant" if model == "equidistant" else "pinhole"
    camera = make_camera(*SIZE, kind, K, LENSES[model])
    frame.episode.stored.views = frame.episode.views | {"left": View(camera, False)}
    flipped, points = frame.flip(), np.array([[0.5, 0.3, 1], [-0.4, 0.4, 1]])
    fx, fy, cx, cy = flipped.intrinsics
    K_flipped = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    found = opencv_pixels(points * [-1, 1, 1], model, K_flipped, flipped.distortion)
    np.testing.assert_allclose(
        [345, 0] + found * [-1, 1], opencv_pixels(points, model, K, LENSES[model])
    )


def test_one_camera_is_mirrored_in_place_and_a_missing_side_is_named(tmp_path):
    frame = open_dataset(write(tmp_path / "one", rig(0, 200)))[2]
    np.testing.assert_array_equal(frame.flip()["image"], frame.image[:, ::-1])
    np.testing.assert_array_equal(frame.flip()["depth"], frame.depth[:, ::-1])
    pair = open_dataset(write(tmp_path / "two", [events_at([1], "events_right"), *rig(0, 200)]))
    for key in ("image", "depth"):
        with pytest.raises(BridgeError, match=r"flip\(swap=False\)"):
            pair[2].flip()[key]


@pytest.mark.parametrize("box", [(-1, 0, 9, 9), (0, 340, 9, 9), (0, 0, 261, 9), (0, 0, 0, 9)])
def test_a_crop_must_lie_inside(data, box):
    with pytest.raises(ValueError, match="height"):
        data[0].crop(*box)


def test_datasets_mix_at_one_size_and_are_chosen_by_name(by_depth, tmp_path):
    for name in ("hall1", "hall2", "yard"):
        write(tmp_path, rig(0, 100), trajectory=name)
    small = open_dataset(tmp_path)
    mixed = by_depth[3:5] + small[1:] + by_depth[:1]
    assert list(mixed) == [*by_depth[3:5], *small[1:], by_depth[0]]
    for frame in mixed.at_size(60, 60):
        assert frame["image"].shape[:2] == frame["depth"].shape == frame.voxel_grid().shape[1:]
        assert frame.shape == frame.depth.shape == (60, 60)
    scale = mixed.at_size(60, 60)[0].intrinsics[:2] / by_depth[3].intrinsics[:2]
    np.testing.assert_allclose(scale, 60 / 260, rtol=0.01)

    assert list(mixed.named(dataset="MVSEC")) == [*by_depth[3:5], by_depth[0]]
    assert [frame.trajectory for frame in mixed.named("hall*")] == ["hall1", "hall2", "hall2"]
    assert list(mixed.named(["yard", "hall1"])) == [small[1], *small[4:]]
    with pytest.raises(BridgeError, match=r"'hall'.*'hall1', 'hall2'"):
        mixed.named(["yard", "hall"])


def test_raw_images_are_the_recorded_pixels(data, by_depth, tmp_path_factory):
    truth = simulated(seconds=1).truth
    frame = data[4]
    np.testing.assert_array_equal(frame.raw_image, truth.image(frame.image_stamp_ns))
    right = truth.image(frame.image_right_stamp_ns, "right")
    np.testing.assert_array_equal(frame.raw_image_right, right)
    for frame in converted(tmp_path_factory, keep_raw=True, episode_seconds=0.1).having("image"):
        np.testing.assert_array_equal(frame.raw_image, truth.image(frame.image_stamp_ns))
    with pytest.raises(BridgeError, match="--keep-raw"):
        _ = by_depth[4].raw_image
