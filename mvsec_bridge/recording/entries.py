"""What waits in a backlog. All that shapes the rows takes its turn here, beside the messages."""

from enum import IntEnum

from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.messages import Channel
from mvsec_bridge.model.samples import Loss


class Command(IntEnum):
    PAUSE = 1
    RESUME = 2
    NEW_EPISODE = 3
    SILENCE = 4
    """Nothing has arrived for ``max_lag``, so the open frames stop waiting."""
    END = 5
    """The intake has stopped in good order."""


Types = dict[str, str]
"""The type of every topic that has been offered so far."""
Content = bytes | Loss | Command | Types
"""A message, what was lost in its place, or news for the whole recording."""
Entry = tuple[int, Channel, Content]
"""The arrival time, the topic and the content."""

BATCH_NS = 250_000_000
NO_CHANNEL = Channel("", "")
_ENTRY_BYTES = 1024


def topic_infos(types: Types) -> list[TopicInfo]:
    return [TopicInfo(*topic) for topic in sorted(types.items())]


def weight_bytes(content: Content) -> int:
    """Count what an entry costs besides its data, so that tiny ones are bounded too."""
    return _ENTRY_BYTES + (len(content) if isinstance(content, bytes) else 0)
