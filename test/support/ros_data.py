"""Inputs for the node tests."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import mvsec_bridge
from mvsec_bridge.model.samples import Events
from mvsec_bridge.wire import encode
from support.simulated import simulated

EVENTS = "dvs_msgs/msg/EventArray"
IMAGE = "sensor_msgs/msg/Image"
LEFT = "/davis/left/events"
START_NS = 1_700_000_000 * 10**9
PACKET_NS = 10_000_000
PACKET_EVENTS = 10


def light(seconds=3):
    """A recording with little to store: events, images and poses."""
    return simulated(seconds=seconds, event_rate=50_000, streams="events,image_left,poses")


@cache
def converted(*inputs, **settings):
    """Return the dataset that ``convert`` makes, to compare recordings with."""
    folder = Path(tempfile.mkdtemp(prefix="mvsec_bridge_converted_"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    mvsec_bridge.convert(inputs, folder / "dataset", **settings)
    return folder / "dataset"


def packet(number):
    """Return an EventArray whose events all have ``number`` as their x."""
    t_ns = START_NS + number * PACKET_NS + np.arange(PACKET_EVENTS) * 1000
    x, y = (
        np.full(PACKET_EVENTS, number % 346, np.uint16),
        np.arange(PACKET_EVENTS, dtype=np.uint16),
    )
    return encode.events(Events(t_ns, x, y, y % 2 == 0, 346, 260), int(t_ns[0]), "camera")


def picture(stamp_ns):
    return encode.image(np.full((260, 346), 90, np.uint8), stamp_ns, "camera")
