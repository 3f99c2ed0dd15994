"""The chunks of several files, loaded ahead and merged into record order."""

from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from typing import NamedTuple

from mvsec_bridge.bags.compression import ZSTD_MAGIC, decompress_message
from mvsec_bridge.bags.storage import BagTopic, Chunk, Damage, Record, Storage, Wanted, damage_loss
from mvsec_bridge.model.limits import MAX_CHUNK_BYTES, MAX_MESSAGE_BYTES
from mvsec_bridge.model.samples import Loss
from mvsec_bridge.model.settings import ns_to_seconds
from mvsec_bridge.runtime.executors import THREADS

_AHEAD_BYTES = 32 * 2**20
# Past this much waiting data, order gives way to flat memory. It takes many overlapping chunks.
_WAITING_BYTES = 128 * 2**20
_RECORD_BYTES = 200

log_ns_of = itemgetter(0)


class Gap(NamedTuple):
    """Stands where a topic's messages were passed over: before the start, or lost."""

    messages: int
    loss: Loss | None = None


class Task(NamedTuple):
    storage: Storage
    chunk: Chunk
    wanted: Wanted

    def counts(self) -> Counter[BagTopic]:
        counts: Counter[BagTopic] = Counter()
        for channel, count in self.chunk.counts.items():
            if channel in self.wanted:
                counts[self.wanted[channel]] += count
        return counts


def merged(tasks: Sequence[Task]) -> Iterator[list[Record]]:
    """Yield runs of records in record order, from tasks in the order of their first times."""
    waiting: list[Record] = []
    waiting_bytes = 0
    for index, (records, size) in enumerate(_loaded(tasks), 1):
        waiting += records
        waiting.sort(key=log_ns_of)
        waiting_bytes += size
        ready = len(waiting)
        if index < len(tasks):
            ready = bisect_right(waiting, tasks[index].chunk.first_ns, key=log_ns_of)
        # The count only ever grows, so the true size is taken when it seems to be too much.
        if waiting_bytes > _WAITING_BYTES:
            waiting_bytes = _size(waiting[ready:])
            while waiting_bytes > _WAITING_BYTES // 2:
                waiting_bytes -= _size(waiting[ready : ready + 1])
                ready += 1
        if ready:
            run, waiting = waiting[:ready], waiting[ready:]
            yield run


def _size(records: list[Record]) -> int:
    return sum(map(len, map(itemgetter(2), records))) + _RECORD_BYTES * len(records)


def _loaded(tasks: Iterable[Task]) -> Iterator[tuple[list[Record], int]]:
    """Yield each task's records and their size. Threads decompress a few chunks ahead."""
    ahead: deque[tuple[Task, Callable[[], list[Record]], int]] = deque()
    pool = ThreadPoolExecutor(THREADS, "bag")
    try:
        for task in tasks:
            run, size = _prepared(task)
            while ahead and (
                len(ahead) > 2 * THREADS or size + sum(item[2] for item in ahead) > _AHEAD_BYTES
            ):
                yield _checked(*ahead.popleft()[:2])
            ahead.append((task, pool.submit(run).result if size else run, size))
        while ahead:
            yield _checked(*ahead.popleft()[:2])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _prepared(task: Task) -> tuple[Callable[[], list[Record]], int]:
    try:
        return task.storage.prepare(task.chunk, task.wanted)
    except Damage as damage:
        problem = str(damage)

    def fail() -> list[Record]:
        raise Damage(problem)

    return fail, 0


def _checked(task: Task, run: Callable[[], list[Record]]) -> tuple[list[Record], int]:
    """Compare a chunk with its index entry, and put a ``Gap`` for whatever it lacks."""
    storage, chunk, _ = task
    problem = f"a message is corrupt or over the limit of {MAX_MESSAGE_BYTES} bytes"
    try:
        records = run()
    except Damage as damage:
        records, problem = [], str(damage)
    records.sort(key=log_ns_of)

    def gap(topic: BagTopic, lost: int) -> Gap:
        when = ns_to_seconds(chunk.first_ns)
        what = f"lost {lost} of the messages of {topic.name} near {when} s: {problem}"
        return Gap(lost, damage_loss(storage.name, "corrupt", lost, what))

    if records and not records[0][1].ros1:
        records = _unpacked(records, gap)
    # A record time only orders reading, so a wrong one costs no message.
    if records and (records[0][0] < chunk.first_ns or records[-1][0] > chunk.last_ns):
        records = [(min(max(r[0], chunk.first_ns), chunk.last_ns), r[1], r[2]) for r in records]
    counts = task.counts()
    if len(records) < counts.total():
        for topic, lost in (counts - Counter(map(itemgetter(1), records))).items():
            records.append((chunk.last_ns, topic, gap(topic, lost)))
    return records, _size(records)


def _unpacked(records: list[Record], gap: Callable[[BagTopic, int], Gap]) -> list[Record]:
    """Undo rosbag2's message compression. CDR starts with a zero, so zstd's magic tells."""
    if not any(data.startswith(ZSTD_MAGIC) for _, _, data in (records[0], records[-1])):
        return records
    unpacked: list[Record] = []
    room = MAX_CHUNK_BYTES
    for log_ns, topic, data in records:
        if room <= 0:
            break
        # In its own place, so that later pictures keep their index, and packets their numbers.
        message = decompress_message(data)
        unpacked.append((log_ns, topic, gap(topic, 1) if message is None else message))
        room -= len(message or b"")
    return unpacked
