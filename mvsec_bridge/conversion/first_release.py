"""Knows the recordings in episodes of format 1, and tells which of that release's faults they met.

Its ``recipe`` digests the whole plan with the input's index, and its ``content`` the samples as it
decoded them. Where we decode otherwise, the input is compared with the stored tables instead.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mvsec_bridge.bags import open_bags
from mvsec_bridge.conversion.fingerprint import (
    ContentDigest,
    calibration_digest,
    changed_settings,
    digest,
    lens_digest,
)
from mvsec_bridge.episodes.format.layout import manifest_path
from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.episodes.read.reader import EpisodeReader
from mvsec_bridge.episodes.read.replay import Replay
from mvsec_bridge.episodes.store.catalogue import Catalogue
from mvsec_bridge.model.calibration import CAMERA_INFO_ORIGIN, Calibration
from mvsec_bridge.model.description import Source, TopicInfo
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Array, Events, Imu, Poses, Sample, Triggers
from mvsec_bridge.model.streams import PAIRS, STREAMS
from mvsec_bridge.sources.find import Recording
from mvsec_bridge.sources.sampling import pictures_across
from mvsec_bridge.wire.types import EVENT_PACKET, layout_of

_JUMP_NS = 10**9
_BUFFER_BYTES = 128 * 2**20
_LARGE_KINDS = ("image", "depth", "seg", "lidar")
_INDEX_KEYS = ("name", "type", "count", "first_ns", "last_ns")


class FirstRelease:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._plans: dict[str, tuple[dict[str, Any], Plan]] = {}
        self._by_recipe: dict[str, list[Manifest]] = {}

    def add(self, first: Manifest) -> None:
        path = manifest_path(self._catalogue.dataset, first.episode_id)
        stored = json.loads(path.read_bytes())["plan"]
        for from_names in ("scene", "trajectory", "dataset", "notes"):
            stored.pop(from_names, None)
        stored["settings"].pop("calibration", None)
        (stored["calibration"] or {}).pop("origin", None)
        self._plans[digest(stored)] = stored, first.plan
        self._by_recipe.setdefault(str(first.source.get("recipe")), []).append(first)

    def matches(
        self, recording: Recording, source: Source, plan: Plan, record: dict[str, Any]
    ) -> Iterator[tuple[Manifest, list[str]]]:
        """Yield the first episode of each conversion of the recording, with its faults."""
        index = _index(recording, source)
        by_name = {topic.name: topic for topic in sorted(index, key=lambda t: t.count or 0)}
        for stored, old in self._plans.values():
            if not by_name.keys() >= set(old.rig.topics.values()):
                continue
            topics = {stream: by_name[name] for stream, name in old.rig.topics.items()}
            rows = {s: {key: getattr(t, key) for key in _INDEX_KEYS} for s, t in topics.items()}
            firsts = self._by_recipe.get(digest([stored, rows]), [])
            if not firsts or (planned := _planning_faults(old, plan)) is None:
                continue
            types = Counter(topic.name for topic in index if topic.count)
            doubled = sorted(s for s in old.streams if types[topics[s].name] > 1)
            planned += [f"it read {topics[s].name} under one of its two types" for s in doubled]
            decodes_anew = old.kind in ("text", "tum") or any(
                layout_of(topic.type) == EVENT_PACKET for topic in topics.values()
            )
            reading = None
            for first in firsts:
                if len(first.source.get("files", ())) != len(recording.paths):
                    continue
                episodes = self._catalogue.whole(first)
                faults = planned + list(_timing_faults(episodes, old))
                is_same = first.source.get("file_state") == record["file_state"]
                if decodes_anew or not is_same:
                    reading = reading or _Reading(recording, source, plan, old, doubled)
                    faults += reading.omissions(episodes)
                    if reading.content != first.source.get("content"):
                        found = self._decoding_faults(episodes, reading, topics)
                        if not is_same and (found is None or not (found or reading.uneven)):
                            continue
                        faults += found or []
                yield first, faults + _scale_faults(source, old)

    def _decoding_faults(
        self, episodes: list[Manifest], reading: "_Reading", topics: dict[str, TopicInfo]
    ) -> list[str] | None:
        """Return None if the tables differ from the input by more than a known fault."""
        stored = _Sums()
        for manifest in episodes:
            replay = Replay(EpisodeReader(self._catalogue.dataset, manifest))
            for stream in reading.sums.values.keys() & manifest.streams.keys():
                stored.add(stream, replay.samples(stream, -(2**63), 2**63 - 1))
                stored.add(stream, replay.outliers(stream))
        faults = []
        for stream, new in reading.sums.values.items():
            if (old := stored.values.get(stream)) is None or not _close(np.sort(old), np.sort(new)):
                return None
            name, offset_ns = topics[stream].name, episodes[0].plan.time_offsets_ns.get(stream, 0)
            if not _close(old, new):
                faults.append(f"it read the columns of {name} against their heading")
            if error_ns := stored.first_ns[stream] - offset_ns - reading.sums.first_ns[stream]:
                if layout_of(topics[stream].type) != EVENT_PACKET:
                    return None
                faults.append(f"it put the events of {name} {error_ns / 1e6:+.3f} ms off")
        return faults


def _close(one: Array, other: Array) -> bool:
    """Events' sums are whole numbers. Readings may be stored as float32."""
    tolerance = 0 if one.dtype.kind == "i" else 1e-6
    return one.shape == other.shape and np.allclose(one, other, tolerance, 0, equal_nan=True)


class _Sums:
    """The sum of each column of each stream, which neither order nor batching changes."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = defaultdict(int)
        self.first_ns: dict[str, int] = defaultdict(lambda: 2**63)

    def add(self, stream: str, samples: Iterable[Sample]) -> None:
        for sample in samples:
            if isinstance(sample, Events | Imu | Poses) and len(sample):
                if isinstance(sample, Events):
                    sums = [c.sum(dtype=np.int64) for c in (sample.x, sample.y, sample.p)]
                else:
                    sums = abs(sample.values).sum(axis=0, dtype=float).tolist()
                self.values[stream] += np.array([len(sample), *sums])
                self.first_ns[stream] = min(self.first_ns[stream], int(sample.t_ns.min()))


class _Reading:
    """One pass over the input, with each topic as the stream that it was in the old plan."""

    def __init__(
        self, recording: Recording, source: Source, plan: Plan, old: Plan, doubled: list[str]
    ) -> None:
        if not old.rig.topics.items() <= plan.rig.topics.items():
            ignored = dict.fromkeys(plan.rig.topics, "")
            named = {stream: "/" + name.lstrip("/") for stream, name in old.rig.topics.items()}
            source = recording.open(replace(plan.settings, topics=ignored | named))
        triggers = {s for s in source.description.streams if STREAMS[s].kind == "triggers"}
        content, self.sums = ContentDigest(), _Sums()
        self._causes: set[str] = set()
        self._has_triggers = False
        self.uneven = set(doubled)
        """The streams of which the first release got other samples than we do."""
        for batch in source.read(old.streams | triggers):
            content.add(batch)
            self._causes.update(loss.cause for loss in batch.losses)
            self.uneven.update(s.stream for s in batch.losses if s.cause == "events_unplaced")
            for stream, sample, _ in batch.arrivals:
                self._has_triggers |= isinstance(sample, Triggers)
                if stream in old.streams:
                    self.sums.add(stream, [sample])
        self.content = content.hexdigest(old.streams)
        for stream in self.uneven:
            self.sums.values.pop(stream, None)

    def omissions(self, episodes: list[Manifest]) -> list[str]:
        causes = self._causes - {loss.cause for manifest in episodes for loss in manifest.losses}
        faults = [f"it did not count some losses ({cause})" for cause in sorted(causes)]
        return faults + ["it left out the triggers"] * self._has_triggers


def _index(recording: Recording, source: Source) -> list[TopicInfo]:
    """A description may join topics that the first release kept apart."""
    if recording.kind != "bag":
        return list(source.description.streams.values())
    topics = open_bags(recording.paths).topics
    return [TopicInfo(t.name, t.type, t.count, t.first_ns, t.last_ns) for t in topics]


def _planning_faults(old: Plan, new: Plan) -> list[str] | None:
    """Return None if the plans differ by the user's doing, and not by the release."""
    faults = _calibration_faults(old.rig.calibration, new.rig.calibration)
    if faults is None or changed_settings(old.settings) != changed_settings(new.settings):
        return None
    for stream, name in new.rig.topics.items():
        if name not in old.rig.topics.values():
            kind = STREAMS[stream].kind
            if kind not in ("triggers", "flow") and (
                old.kind != "bag" or name in STREAMS[stream].topics
            ):
                return None
            if stream in new.streams:
                faults.append(f"it did not read {name}")
        elif old.rig.topics.get(stream) != name and STREAMS[stream].kind == "image":
            faults.append(f"it took {name} for another camera's")
    shifted = [s for s, ns in old.time_offsets_ns.items() if ns and s == old.pose_stream]
    return faults + [f"it ignored the offset of {s}" for s in shifted if STREAMS[s].derived]


def _calibration_faults(old: Calibration | None, new: Calibration | None) -> list[str] | None:
    if calibration_digest(old) == calibration_digest(new):
        return []
    if old is None:
        return None
    if old.origin == CAMERA_INFO_ORIGIN and (new is None or new.origin == old.origin):
        return ["it trusted a CameraInfo that is no calibration"]
    before, now = (
        {role: lens_digest(camera) for role, camera in (c.cameras if c else {}).items()}
        for c in (old, new)
    )
    if before == now and new and _loses_mono_rectification(old, new):
        return ["it took cameras that were rectified one by one for a rectified pair"]
    is_reassigned = not now.items() <= before.items() and {*now.values()} <= {*before.values()}
    return ["it gave a camera another one's lens"] if is_reassigned else None


def _loses_mono_rectification(old: Calibration, new: Calibration) -> bool:
    for pair in (pair for pair in PAIRS if old.cameras.keys() >= {*pair}):
        one, other = (old.cameras[role] for role in pair)
        is_stereo = one.rectification_given and other.rectification_given
        if not (is_stereo and (one.offset_m != other.offset_m).any()) and any(
            old.cameras[role].rectification_given > new.cameras[role].rectification_given
            for role in pair
        ):
            return True
    return False


def _scale_faults(source: Source, old: Plan) -> list[str]:
    streams = [s for s in source.description.streams if STREAMS[s].kind == "image"]
    pictures = pictures_across(source, streams) if old.streams.intersection(streams) else ()
    peaks = [image.pixels.max() for image in pictures if image.pixels.dtype == np.uint16]
    return ["it made 16-bit images too dark"] if 0 < max(peaks, default=0) < 2**14 else []


def _timing_faults(episodes: list[Manifest], plan: Plan) -> Iterator[str]:
    """A clock that truly jumps takes every stream along. One that strays leaves the rest behind."""
    spans = [
        {s: (r.first_ns, r.last_ns) for s, r in m.streams.items() if r.first_ns and r.last_ns}
        for m in episodes
    ]
    # The strays may have an episode to themselves, which the other streams pass over.
    before: dict[str, tuple[int, int]] = {}
    for after in spans:
        steps_ns = [after[stream][0] - before[stream][1] for stream in before.keys() & after.keys()]
        before |= after
        goes_on = any(0 <= step_ns < _JUMP_NS for step_ns in steps_ns)
        if goes_on and (not plan.settings.episode_seconds_ns or min(steps_ns) < -_JUMP_NS):
            yield "it split the recording at one stream's wrong stamps"
            break
    for manifest, span in zip(episodes, spans, strict=True):
        # Each picture is taken to be in colour, and each sweep to be large.
        held_bytes = sum(
            (3 * record.width * record.height or 2**23)
            * record.received
            * min(1, plan.settings.max_lag_ns / max(1, span[stream][1] - span[stream][0]))
            for stream, record in manifest.streams.items()
            if stream in span.keys() & STREAMS and STREAMS[stream].kind in _LARGE_KINDS
        )
        if held_bytes > _BUFFER_BYTES and any(r.late for r in manifest.streams.values()):
            yield "it closed rows before late messages had arrived"
            return
