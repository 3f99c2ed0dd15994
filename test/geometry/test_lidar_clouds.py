"""Reading a cloud's points, and the time at which each was measured."""

import numpy as np
import pytest
from numpy.lib.recfunctions import unstructured_to_structured

from mvsec_bridge.geometry.lidar.clouds import points_m, spin_period_ns, timed_points
from mvsec_bridge.model.errors import MessageError
from mvsec_bridge.model.samples import Cloud

STAMP_NS = 1_700_000_000_000_000_000
PERIOD_NS = 100_000_000
FIRINGS, RINGS = 400, 4
TURN = np.repeat(np.arange(FIRINGS) / FIRINGS, RINGS)
AFTER_START_S, BEFORE_END_S = TURN / 10, (TURN - TURN[-1]) / 10


def cloud(**columns):
    return Cloud(STAMP_NS, np.rec.fromarrays(list(columns.values()), names=list(columns)))


def circle(direction=-1, start_rad=0.7):
    azimuth = start_rad + direction * 2 * np.pi * TURN
    z = np.tile(np.arange(RINGS), FIRINGS)
    return {"x": 5 * np.cos(azimuth), "y": 5 * np.sin(azimuth), "z": z.astype(float)}


def test_gaps_are_left_out_in_any_layout():
    x = np.array([1, np.nan, 0, np.inf, 4], ">f8")
    y = np.array([2, 1, 0, 1, 5], np.int16)
    z = np.array([3, 1, 0, 1, 6], "<f4")
    points = points_m(cloud(Z=z, ring=y, Y=y, X=x))
    assert points.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_cloud_without_coordinates_names_its_fields():
    with pytest.raises(MessageError, match="no y, z: its fields are x, range"):
        points_m(cloud(x=np.ones(3), range=np.ones(3)))


@pytest.mark.parametrize(
    ("field", "values", "expected_s"),
    [
        ("time", BEFORE_END_S.astype(np.float32), BEFORE_END_S),
        ("time", AFTER_START_S.astype(np.float32), AFTER_START_S),
        ("t", np.rint(AFTER_START_S * 1e9).astype(np.uint32), AFTER_START_S),
        ("offset_time", np.rint(AFTER_START_S * 1e6).astype(np.uint32), AFTER_START_S),
        ("timestamp", STAMP_NS / 1e9 + AFTER_START_S, AFTER_START_S),
        ("timestamp", STAMP_NS + BEFORE_END_S * 1e9, BEFORE_END_S),
        ("time", np.zeros(len(TURN), np.float32), BEFORE_END_S),
        ("time", np.full(len(TURN), np.nan, np.float32), BEFORE_END_S),
    ],
)
def test_point_times_in_any_unit(field, values, expected_s):
    _, offsets_s = timed_points(cloud(**circle(), **{field: values}), PERIOD_NS)
    np.testing.assert_allclose(offsets_s, expected_s, atol=1e-6)


@pytest.mark.parametrize("direction", [-1, 1])
@pytest.mark.parametrize("order", ["firings", "rings", "front half"])
def test_times_by_azimuth(direction, order):
    columns = circle(direction, start_rad=np.pi)
    rows = {
        "firings": np.arange(len(TURN)),
        "rings": np.argsort(columns["z"], kind="stable"),
        "front half": np.flatnonzero(columns["x"] > 0),
    }[order]
    _, offsets_s = timed_points(cloud(**{k: v[rows] for k, v in columns.items()}), PERIOD_NS)
    np.testing.assert_allclose(offsets_s, BEFORE_END_S[rows] - BEFORE_END_S[rows[-1]], atol=1e-6)


def test_azimuth_gives_a_real_sweep_s_own_times(real_data):
    values = np.loadtxt(real_data / "velodyne/libbeam_test_scan_vlp16.pcd", skiprows=11)
    points = unstructured_to_structured(values, names=["x", "y", "z", "intensity", "ring", "time"])
    _, measured_s = timed_points(Cloud(STAMP_NS, points), PERIOD_NS)
    _, guessed_s = timed_points(Cloud(STAMP_NS, points[["x", "y", "z"]]), PERIOD_NS)
    assert len(measured_s) == 25_760
    np.testing.assert_allclose(guessed_s, measured_s - measured_s.max(), atol=1e-3)


def test_the_spin_rate_survives_jitter_and_lost_sweeps():
    stamps_ns = np.array([0, 49, 101, 150, 250, 299, 350]) * 1_000_000
    assert spin_period_ns(stamps_ns) == 50_000_000
    assert spin_period_ns(stamps_ns[:1]) == PERIOD_NS
