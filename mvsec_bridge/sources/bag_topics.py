"""A bag's topics as streams need them: joined across their types, and read a little ahead."""

from collections.abc import Iterable, Sequence

from mvsec_bridge.bags import BagTopic
from mvsec_bridge.bags.merge import Gap
from mvsec_bridge.bags.reader import Bags
from mvsec_bridge.bags.storage import full_name
from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.wire.events.origins import Opening
from mvsec_bridge.wire.types import kind_of


def joined_topics(topics: Iterable[BagTopic]) -> dict[TopicInfo, list[BagTopic]]:
    """Return the forms of each topic, the most frequent first.

    Its publishers may use look-alike types, and it may stand in both ROS 1 and ROS 2 bags.
    """
    groups: dict[tuple[str, str], list[BagTopic]] = {}
    for topic in topics:
        key = full_name(topic.name), kind_of(topic.type) or topic.type
        groups.setdefault(key, []).append(topic)
    joined = {}
    for forms in groups.values():
        forms.sort(key=lambda form: -form.count)
        times_ns = [t for form in forms for t in (form.first_ns, form.last_ns) if t is not None]
        span_ns = min(times_ns, default=None), max(times_ns, default=None)
        count = sum(form.count for form in forms)
        joined[TopicInfo(forms[0].name, forms[0].type, count, *span_ns)] = forms
    return joined


def read_opening(bags: Bags, forms: Sequence[BagTopic]) -> Opening:
    """Read a topic's first packets, wherever the conversion starts."""
    opening = Opening()
    for run in bags.runs(forms):
        for _, form, data in run:
            if type(data) is not Gap:
                opening.add(data, form.ros1)
            if opening.is_whole:
                return opening
    return opening
