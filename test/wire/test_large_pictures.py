"""The largest pictures that cameras give."""

import numpy as np
from support.wire_messages import decode

from mvsec_bridge.wire import encode, types


def test_a_24_megapixel_float_picture_fits_a_message():
    message = encode.image(np.ones((4000, 6000), np.float32), 0, "", ros1=True)
    (image,), losses = decode("depth_left", types.IMAGE, "ros1", [message])
    assert (image.pixels.shape, losses) == ((4000, 6000), [])
