"""What the player plays: bags or a dataset's episodes, a stretch of them, and which topics."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from mvsec_bridge.bags import BagTopic, open_bags
from mvsec_bridge.bags.storage import Messages, full_name
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.model.settings import Span, ns_to_seconds
from mvsec_bridge.sources.names import names_from_path

Names = tuple[str, str, str]


def open_recordings(
    paths: Sequence[Path], episodes: Sequence[int] = ()
) -> tuple[list[Messages], Names]:
    """Return what to play one after another, with its scene, trajectory and dataset."""
    # Asking the dataset's own code would load Arrow for every bag.
    if not any((path / "episodes").is_dir() for path in paths):
        if episodes:
            raise SettingsError(f"{paths[0]} is no dataset, so it has no episodes. Leave that out.")
        return [open_bags(paths)], names_from_path(paths[0])
    if len(paths) > 1:
        raise SettingsError("A dataset is played by itself. Give one dataset, or only bags.")
    from mvsec_bridge.dataset.stored import Store
    from mvsec_bridge.export.bag.episode import EpisodeMessages
    from mvsec_bridge.export.dataset import episodes_of

    chosen = episodes_of(Store(paths[0]), episodes)
    plan = chosen[0].manifest.plan
    return list(map(EpisodeMessages, chosen)), (plan.scene, plan.trajectory, plan.dataset)


def choose_topics(recordings: Sequence[Messages], patterns: Collection[str]) -> list[BagTopic]:
    """Return the topics that match any name or shell pattern, or all without any."""
    topics = [topic for recording in recordings for topic in recording.topics if topic.count]
    names, chosen = sorted({full_name(topic.name) for topic in topics}), set[str]()
    for pattern in patterns:
        whole = pattern if pattern.startswith("*") else full_name(pattern)
        if not (found := [name for name in names if fnmatchcase(name, whole)]):
            raise SettingsError(
                f"No topic matches {pattern}. Give only some of: {', '.join(names):.2000}."
            )
        chosen.update(found)
    return [topic for topic in topics if not patterns or full_name(topic.name) in chosen]


def check_start(recordings: Sequence[Messages], span: Span) -> None:
    length_ns = max(recording.last_ns - recording.first_ns for recording in recordings)
    if span.start_ns > length_ns:
        raise SettingsError(
            f"start ({ns_to_seconds(span.start_ns)} s) is past the recording's end "
            f"({ns_to_seconds(length_ns)} s). Give an earlier start."
        )


def within(
    recording: Messages, topics: Collection[BagTopic], span: Span
) -> Iterator[tuple[BagTopic, int, bytes]]:
    """Count from the first message of any topic. What is latched before the start comes first."""
    start_ns = recording.first_ns + span.start_ns
    end_ns = None if span.end_ns is None else recording.first_ns + span.end_ns
    if span.start_ns:
        latched = [topic for topic in topics if is_latched(topic)]
        for topic, _, data in recording.messages(latched, None, start_ns):
            yield topic, start_ns, data
    yield from recording.messages(topics, start_ns if span.start_ns else None, end_ns)


def is_latched(topic: BagTopic) -> bool:
    return topic.latched or full_name(topic.name) == "/tf_static"
