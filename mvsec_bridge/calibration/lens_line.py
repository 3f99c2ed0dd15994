"""A lens as one line of numbers: the Event Camera Dataset's ``calib.txt``, and ETH3D's."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mvsec_bridge.calibration.camchain import located
from mvsec_bridge.calibration.plausible import check_plausible
from mvsec_bridge.model.calibration import Chain, ChainCamera, make_camera, numbers
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.text.headings import read_layout
from mvsec_bridge.text.tables import bad_line, data_lines, split_fields

CALIB_COLUMNS = "fx fy cx cy k1 k2 p1 p2 k3"

SizeOf = Callable[[float, float], tuple[int, int] | None]
"""Gives the width and height of the camera with this principal point, if they are known."""


def read_lens_line(text: str, origin: str, size_of: SizeOf = lambda cx, cy: None) -> Chain:
    """The line has no resolution. That is on a second line, or else comes from the recording."""
    lines = text.splitlines()
    (number, line), *rest = list(data_lines(lines)) or [(1, "")]
    try:
        values = [float(field) for field in split_fields(line)]
    except ValueError:
        values = []
    if len(values) not in (4, 8, 9):
        raise CalibrationError(bad_line(origin, number, line, CALIB_COLUMNS))
    columns = " ".join(CALIB_COLUMNS.split()[: len(values)])
    values = [values[at] for at in read_layout(origin, lines[: number - 1], [line], columns).places]
    with located(origin):
        camera = make_camera(1, 1, "radtan", values[:4], values[4:])
        link = ChainCamera("the camera", "", camera, np.eye(4))
        chain = Chain((link,), None, origin, lacks_size=True)
        second = split_fields(rest[0][1]) if rest else []
        if len(second) == 2:
            return with_size(chain, *numbers(second, "The line of width and height", 2))
        size = size_of(*values[2:4])
        return with_size(chain, *size) if size else chain


def with_size(chain: Chain, width: int, height: int) -> Chain:
    (link,) = chain.cameras
    lens = link.camera
    camera = check_plausible(
        make_camera(width, height, lens.model, lens.K, lens.distortion), "fx fy cx cy"
    )
    return replace(chain, cameras=(replace(link, camera=camera),), lacks_size=False)
