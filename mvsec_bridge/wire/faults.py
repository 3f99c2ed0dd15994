"""Why a message was refused. The class gives the cause under which the loss is counted."""

from collections.abc import Callable

from mvsec_bridge.model.errors import MessageError


class WireError(MessageError):
    cause: str
    count = 1


class MalformedError(WireError):
    cause = "malformed"

    def __str__(self) -> str:
        return f"{self.args[0]}. Check the topic's type, and that the data is not damaged."


class DamagedPictureError(MalformedError):
    def __str__(self) -> str:
        return f"{self.args[0]}. Copy or record it again."


class EncodingError(WireError):
    cause = "unknown_encoding"


class OversizedError(WireError):
    cause = "oversized"


class OffSensorError(WireError):
    """Counts events, because the rest of their messages is kept."""

    cause = "events_off_sensor"

    def __init__(self, count: int, width: int, height: int) -> None:
        super().__init__(
            f"events outside the {width}×{height} sensor are left out. "
            "Check the camera's cable, and that the data is not damaged."
        )
        self.count = count


class MissingPacketsError(WireError):
    cause = "packet_gap"

    def __init__(self, count: int) -> None:
        super().__init__(
            "packets are missing, by the driver's own numbers. They were lost between the driver "
            "and the recorder: give the driver a deeper queue and our Fast DDS profile."
        )
        self.count = count


class UnplacedError(WireError):
    """Counts events, because the rest of their messages is kept."""

    cause = "events_unplaced"

    def __init__(self, count: int) -> None:
        super().__init__(
            "the first events of an evt3 stream, or after a gap in it, are left out, as their "
            "time or row was in a packet that is not there."
        )
        self.count = count


Reject = Callable[[WireError], None]
"""Told of each bad message by a decoder that takes many at once and goes on with the rest."""
