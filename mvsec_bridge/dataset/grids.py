"""Events as pictures: voxel grids and counts."""

import numpy as np

from mvsec_bridge.samples import Array, Events


def pixel_index(events: Events) -> Array:
    """Number the raw pixels row by row. An event off the sensor gets the number after the last."""
    index = events.y.astype(np.intp)
    index *= events.width
    index += events.x
    if len(events) and (events.x.max() >= events.width or events.y.max() >= events.height):
        outside = (events.x >= events.width) | (events.y >= events.height)
        index[outside] = events.width * events.height
    return index
