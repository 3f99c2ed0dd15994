"""Which topics are kept beside the rig's streams, and in what form each message goes to other/."""

import re
from collections.abc import Collection
from dataclasses import replace

from mvsec_bridge.model.messages import ENVELOPES, Channel, RawMessage
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.recording.entries import Types, topic_infos
from mvsec_bridge.sources.topics import describe
from mvsec_bridge.wire.faults import WireError
from mvsec_bridge.wire.recode import envelopes
from mvsec_bridge.wire.types import IMAGE, layout_of

_HOUSEKEEPING = re.compile(
    "/(rosout|parameter_events|diagnostics(_agg|_toplevel_state)?|clock|statistics)"
    "|/events/(read_split|write_split|rosbag2_messages_lost)|.*/transition_event|.*/_.*"
)
_TRANSPORTS = re.compile("/(compressed|compressedDepth|theora|zstd|ffmpeg|foxglove)$")


def choose_others(
    types: Types, streams: Collection[str], settings: Settings
) -> tuple[set[str], set[str]]:
    """Return the topics to keep beside those of ``streams``, and those that the user leaves out."""
    mapped = replace(settings, topics={s: name for s, name in settings.topics.items() if name})
    found = describe("live", topic_infos(types), mapped).streams.items()
    ignored = {topic.name for stream, topic in found if settings.topics.get(stream) == ""}
    others = {name for name in types if name not in streams and not _HOUSEKEEPING.fullmatch(name)}
    pattern = settings.other_topics
    kept = {name for name in others - ignored if pattern != "none" and re.search(pattern, name)}
    # Subscribing to a copy would also make its driver encode it.
    pictures = {_TRANSPORTS.sub("", name) for name in (*streams, *ignored)}
    pictures |= {name for name in kept if layout_of(types[name]) == IMAGE}
    copies = {
        name
        for name in others - ignored
        if _TRANSPORTS.search(name) and _TRANSPORTS.sub("", name) in pictures
    }
    copies |= others & {_TRANSPORTS.sub("", name) for name in streams}
    return kept - copies, others - kept - copies


class Keeper:
    """Keeps of one stream's messages what its table has no column for."""

    def __init__(self, channel: Channel, keep_raw: bool) -> None:
        self._channel, self._keep_raw = channel, keep_raw
        self._layout = layout_of(channel.type)
        self._is_large = self._layout in envelopes.LAYOUTS
        self._envelopes = channel._replace(topic=ENVELOPES + channel.topic, latched=False)

    def keep(self, arrival_ns: int, data: bytes) -> RawMessage:
        try:
            if self._is_large and not (
                self._keep_raw and envelopes.is_converted(data, self._layout)
            ):
                return arrival_ns, self._envelopes, *envelopes.envelope(data, self._layout)
        except WireError:
            pass  # The decoder counts and names it.
        return arrival_ns, self._channel, data, 0
