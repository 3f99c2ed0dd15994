"""Several bags as one recording."""

import shutil
import tempfile
import weakref
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from mvsec_bridge.bags.alignment import aligned
from mvsec_bridge.bags.files import find_files, open_storage
from mvsec_bridge.bags.merge import Gap, Task, log_ns_of, merged
from mvsec_bridge.bags.storage import BagTopic, Damage, Record, Storage, damage_loss
from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.samples import Loss


class Bags:
    """The indexes of some bags. ``first_ns`` and ``last_ns`` span their record times.

    ``losses`` holds the damage that opening found, and then what ``messages`` last met.
    """

    def __init__(self, paths: Iterable[str | Path]) -> None:
        self.files: list[Path] = []
        self.losses: list[Loss] = []
        self._storages = aligned([self._open(Path(path)) for path in paths])
        self._index_losses = len(self.losses)
        self._topics = _combined(self._storages)
        self.topics = sorted(self._topics.values(), key=lambda topic: topic.name)
        self.first_ns = min((t.first_ns for t in self.topics if t.first_ns is not None), default=0)
        self.last_ns = max((t.last_ns for t in self.topics if t.last_ns is not None), default=0)

    def _open(self, path: Path) -> list[Storage]:
        files, losses = find_files(path)
        storages, unreadable = [], []
        for file in files:
            if any(map(file.samefile, self.files)):
                continue
            self.files.append(file)
            try:
                storages.append(open_storage(file, self._scratch_file))
                losses += storages[-1].losses
            except Damage as damage:
                unreadable.append(f"{file} is not a readable ROS 1, MCAP or sqlite3 bag: {damage}")
                losses.append(damage_loss(file, "corrupt", 1, f"cannot be read: {damage}"))
        if len(unreadable) == len(files):
            raise InputError(f"{unreadable[0]}. Check that it is the right file, and whole.")
        self.losses += losses
        return storages

    def _scratch_file(self) -> Path:
        folder = tempfile.mkdtemp(prefix="mvsec-bridge-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder, "storage")

    def messages(
        self,
        topics: Iterable[str | BagTopic] | None = None,
        start_ns: int | None = None,
        end_ns: int | None = None,
    ) -> Iterator[tuple[BagTopic, int, bytes]]:
        """Yield the messages recorded in ``[start_ns, end_ns)``, by record time."""
        del self.losses[self._index_losses :]
        for run in self.runs(topics, start_ns, end_ns):
            for log_ns, topic, data in run:
                if type(data) is not Gap:
                    yield topic, log_ns, data
                elif data.loss:
                    self.losses.append(data.loss)

    def runs(
        self,
        topics: Iterable[str | BagTopic] | None = None,
        start_ns: int | None = None,
        end_ns: int | None = None,
        earlier: Mapping[BagTopic, int] | None = None,
    ) -> Iterator[list[Record]]:
        """Yield lists of records, with a ``Gap`` wherever messages are passed over or lost.

        ``earlier`` says how many of a topic's first messages to yield even from before the start.
        """
        start_ns = -(2**63) if start_ns is None else start_ns
        early = Counter(earlier)
        tasks, skipped = _after(self._tasks(topics, end_ns), start_ns, early.copy())
        for run in merged(tasks):
            if end_ns is not None and run[-1][0] >= end_ns:
                # A lost message is put at its chunk's end, but may have come before ours.
                cut = bisect_left(run, end_ns, key=log_ns_of)
                run[cut:] = [record for record in run[cut:] if type(record[2]) is Gap]
            cut = bisect_left(run, start_ns, key=log_ns_of)
            kept = []
            for log_ns, topic, data in run[:cut]:
                if type(data) is Gap:
                    skipped[topic] += data.messages
                elif early[topic] > 0:
                    early[topic] -= 1
                    kept.append((log_ns, topic, data))
                else:
                    skipped[topic] += 1
            if cut < len(run):
                kept += [(start_ns, topic, Gap(count)) for topic, count in skipped.items()]
                skipped.clear()
            run[:cut] = kept
            if run:
                yield run

    def files_of(self, forms: Iterable[BagTopic], first_ns: int, last_ns: int) -> list[Path]:
        """Return the files in which a topic runs between two record times."""
        files: dict[Path, None] = {}
        keys = set(map(_key, forms))
        for storage in self._storages:
            for channel, (_, start_ns, end_ns) in storage.totals.channels.items():
                is_topic = _key(storage.channels[channel]) in keys
                if is_topic and start_ns <= last_ns and first_ns <= end_ns:
                    files[storage.name] = None
        return list(files)

    def _tasks(self, topics: Iterable[str | BagTopic] | None, end_ns: int | None) -> list[Task]:
        chosen = set(self.topics if topics is None else topics)
        tasks = []
        for storage in self._storages:
            channels = {key: self._topics[_key(item)] for key, item in storage.channels.items()}
            wanted = {key: topic for key, topic in channels.items() if {topic, topic.name} & chosen}
            tasks += [
                Task(storage, chunk, wanted)
                for chunk in storage.chunks
                if not wanted.keys().isdisjoint(chunk.counts)
                and (end_ns is None or chunk.first_ns < end_ns)
            ]
        return sorted(tasks, key=lambda task: task.chunk.first_ns)


def open_bags(paths: Iterable[str | Path]) -> Bags:
    return Bags(paths)


def _after(
    tasks: list[Task], start_ns: int, early: Counter[BagTopic]
) -> tuple[list[Task], Counter[BagTopic]]:
    """Leave out the chunks that end before the start, and count their messages."""
    kept = []
    skipped: Counter[BagTopic] = Counter()
    for task in tasks:
        if task.chunk.last_ns >= start_ns:
            kept.append(task)
        elif (counts := task.counts()) & early:
            early -= counts
            kept.append(task)
        else:
            skipped += counts
    return kept, skipped


def _key(topic: BagTopic) -> tuple[str, str, bool]:
    return topic.name, topic.type, topic.ros1


def _combined(storages: Iterable[Storage]) -> dict[tuple[str, str, bool], BagTopic]:
    """Join the channels of one name and type: a topic has one for each publisher and file."""
    topics: dict[tuple[str, str, bool], BagTopic] = {}
    for storage in storages:
        for key, channel in storage.channels.items():
            topic = topics.get(_key(channel), channel)
            count, *times_ns = storage.totals.channels.get(key, [0])
            times_ns += [time for time in (topic.first_ns, topic.last_ns) if time is not None]
            topics[_key(channel)] = replace(
                topic,
                count=topic.count + count,
                first_ns=min(times_ns, default=None),
                last_ns=max(times_ns, default=None),
                latched=topic.latched or channel.latched,
            )
    return topics
