"""A few pictures from all over a recording, for choices that must hold for the whole of it."""

from collections.abc import Collection, Iterator

from mvsec_bridge.model.description import Source
from mvsec_bridge.model.samples import Image
from mvsec_bridge.model.settings import Span

_PLACES = 16


def pictures_across(source: Source, streams: Collection[str]) -> Iterator[Image]:
    """Yield the same pictures whatever the settings' start and end."""
    description = source.description
    topics = [*description.streams.values(), *description.other_topics]
    origin_ns = min((t.first_ns for t in topics if t.first_ns is not None), default=0)
    own = [topic for stream, topic in description.streams.items() if stream in streams]
    first_ns = min(origin_ns if t.first_ns is None else t.first_ns for t in own)
    length_ns = max(max(topic.last_ns or 0 for topic in own) - first_ns, 0)
    places_ns = {first_ns + length_ns * place // (_PLACES - 1) for place in range(_PLACES)}
    for place_ns in sorted(places_ns):
        batches = source.read(streams, Span(place_ns - origin_ns))
        arrivals = next((batch.arrivals for batch in batches if batch.arrivals), [])
        yield from (sample for _, sample, _ in arrivals if isinstance(sample, Image))
