"""``sensor_msgs/CameraInfo``."""

import numpy as np

from mvsec_bridge.model.samples import CameraInfo
from mvsec_bridge.wire.fields import Data, Reader


def decode_camera_info(data: Data, ros1: bool) -> CameraInfo:
    """Describe the images as published: after the message's region of interest and binning."""
    reader = Reader(data, ros1)
    stamp_ns, frame_id = reader.header()
    height, width = reader.numbers("II")
    model = reader.text()
    D = reader.floats(*reader.numbers("I"))
    K, R, P = (reader.floats(count).reshape(3, -1) for count in (9, 9, 12))
    binning_x, binning_y, left, top, roi_height, roi_width, _ = reader.numbers("IIIIIIB")
    reader.finish()

    if roi_width and roi_height:
        width, height = roi_width, roi_height
    binning_x, binning_y = max(binning_x, 1), max(binning_y, 1)
    with np.errstate(invalid="ignore"):
        for matrix in (K, P):
            matrix[:2, 2] -= (left, top)
            matrix[:2] /= [[binning_x], [binning_y]]
    return CameraInfo(
        stamp_ns, width // binning_x, height // binning_y, model, D, K, R, P, frame_id
    )
