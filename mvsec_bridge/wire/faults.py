"""Why a message was refused. The class gives the cause under which the loss is counted."""

from collections.abc import Callable

from mvsec_bridge.errors import MessageError


class WireError(MessageError):
    cause: str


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


Reject = Callable[[WireError], None]
"""Told of each bad message by a decoder that takes many at once and goes on with the rest."""
