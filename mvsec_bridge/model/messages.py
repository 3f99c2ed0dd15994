"""ROS 2 messages that are kept as they came, without being decoded."""

from typing import NamedTuple

ENVELOPES = "/mvsec_bridge/envelopes"
"""Under this prefix, a topic's messages stand without the array that a table holds."""


class Channel(NamedTuple):
    """A topic, with all that a bag needs to know of it. ``definition`` is empty if unknown."""

    topic: str
    type: str
    definition: str = ""
    latched: bool = False


RawMessage = tuple[int, Channel, bytes, int]
"""The arrival time, the channel, the CDR bytes and, for an envelope, the length of its array."""
