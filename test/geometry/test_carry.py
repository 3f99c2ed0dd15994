"""Depth from one camera into another, against a board before a wall."""

import numpy as np
import pytest
from support.cameras import rigid

from mvsec_bridge.geometry.carry import carry_depth
from mvsec_bridge.geometry.view import View
from mvsec_bridge.model.calibration import make_camera


def board_before_wall(view, x_m):
    """The board is 1 m away and 0.4 m square. The wall is 4 m away."""
    x, y = view.rays[..., 0] + x_m, view.rays[..., 1]
    return np.where((abs(x) < 0.2) & (abs(y) < 0.2), 1, 4).astype(np.float32)


@pytest.mark.parametrize("zoom", [0.6, 1, 2.3])
def test_no_hidden_point_shows_through(zoom):
    source, target = (
        View(
            make_camera(round(200 * z), round(150 * z), "none", np.array([160, 160, 99, 74]) * z),
            False,
        )
        for z in (1, zoom)
    )
    depth_m = board_before_wall(source, 0)
    depth_m[:5] = np.nan
    carried_m = carry_depth(depth_m, source, target, rigid((0, 0, 0), (-0.15, 0, 0)))
    true_m = board_before_wall(target, 0.15)
    x, y = target.rays[..., 0] + 0.15, target.rays[..., 1]
    is_clear = abs(np.maximum(abs(x), abs(y)) - 0.2) > 0.012  # Of the board's outline.
    known = np.isfinite(carried_m) & is_clear
    np.testing.assert_array_equal(carried_m[known], true_m[known])
    assert known.mean() > 0.7 * min(1, zoom**-2)
    # The target sees a strip of wall that the board hid from the source.
    assert np.isnan(carried_m[(x > 0.215) & (x < 0.3) & (abs(y) < 0.18)]).all()
