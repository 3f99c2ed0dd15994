"""The dataset's README.md, which is also its Hugging Face card."""

import hashlib
import json
import logging
import re
import uuid
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from mvsec_bridge.episodes.format.layout import write_whole
from mvsec_bridge.episodes.format.manifest import FORMAT_VERSION, Manifest
from mvsec_bridge.episodes.format.tables import TABLES

log = logging.getLogger(__name__)

MARKER = "<!-- mvsec_bridge rewrites the text above this line. Notes below it are kept. -->"
_LISTED_EPISODES = 200

_BODY = """\
# Event-camera episodes

Written by mvsec_bridge, in its format version {version}. The tables are plain Parquet:

```python
import datasets

rows = datasets.load_dataset("path/to/this/folder", "{default}", split="train")
```

Times are int64 nanoseconds. In a row of `frames`, `jpeg`, `depth` (metres, NaN where unknown),
`intrinsics` and `pose` (camera to world) describe one camera. Events are in raw pixels.
Each file in `episodes/` holds an episode's calibration, settings and counts.

| Table | Rows |
|---|---|
{tables}

| Episode | Scene | Trajectory | Frames | Events |
|---|---|---|---|---|
{episodes}

"""
_OTHER = """\
The folder `other/` holds these topics as MCAP. It may be private, as a GPS track is, so look at it
before you publish this dataset.

| Topic | Messages |
|---|---|
"""


class Listing:
    """What the card says of the episodes so far. More are added without going over these again."""

    def __init__(self, manifests: Iterable[Manifest] = ()) -> None:
        self.episodes = 0
        self.rows: Counter[str] = Counter()
        self.other_topics: Counter[str] = Counter()
        self.lines: tuple[str, ...] = ()
        self._hash = hashlib.sha256(b"[")
        self.extend(manifests)

    def extend(self, manifests: Iterable[Manifest]) -> None:
        """A shallow copy that was made before stays as it is."""
        self.rows, self._hash = self.rows.copy(), self._hash.copy()
        self.other_topics = self.other_topics.copy()
        for manifest in manifests:
            shards = [[shard.path, shard.rows, shard.checksum] for shard in manifest.shards]
            entry = json.dumps([manifest.episode_id, manifest.state, manifest.gravity, shards])
            self._hash.update((f", {entry}" if self.episodes else entry).encode())
            for shard in manifest.shards:
                self.rows[shard.table] += shard.rows
            self.other_topics.update(manifest.other_topics if manifest.other else ())
            if self.episodes < _LISTED_EPISODES:
                self.lines += (_episode_line(manifest),)
            self.episodes += 1

    @property
    def digest(self) -> str:
        """A hash of the list of shards, which any change to the rows changes."""
        closed = self._hash.copy()
        closed.update(b"]")
        return closed.hexdigest()[:16]


def read_card(dataset: Path) -> str | None:
    """Return the README, or an empty text if there is none, or None if it is not ours."""
    path = dataset / "README.md"
    if not path.exists():
        return ""
    text = path.read_text("utf-8-sig", "surrogateescape") if path.is_file() else ""
    return text if MARKER in text else None


def listed_episodes(card: str) -> tuple[list[int], int]:
    """Return the ids that a card of any release names, and the number of later episodes."""
    ours, marker, _ = card.partition(MARKER)
    rows = re.findall(r"(?m)^\| ([0-9]{1,9})( more)? \|", ours if marker else "")
    return [int(n) for n, more in rows if not more], sum(int(n) for n, more in rows if more)


def write_card(dataset: Path, listing: Listing) -> None:
    """Hold the dataset's lock."""
    old = read_card(dataset)
    if old is None:
        log.warning(
            "%s is not a card of mvsec_bridge, and is left as it is. Remove it and run "
            "mvsec-bridge recover to get one that datasets.load_dataset can use.",
            dataset / "README.md",
        )
    elif listing.episodes and (new := _card(old, listing)) != old:
        write_whole(dataset / "README.md", new)


def _card(old: str, listing: Listing) -> str:
    ours, _, notes = old.partition(MARKER)
    known = re.search("dataset ([0-9a-f-]{36})", ours)
    # load_dataset caches by the configs alone, so they must differ whenever the rows do.
    description = f"dataset {known[1] if known else uuid.uuid4()}, shards {listing.digest}"
    rows = listing.rows
    tables = [table for table in TABLES if rows[table]]
    configs = "".join(
        f"- config_name: {table}\n  data_files: {table}/*.parquet\n  description: {description}\n"
        + ("  default: true\n" if table == tables[0] else "")
        for table in tables
    )
    # Keys that the user has added, such as a licence, stay.
    front = re.match(r"---\n(.*?\n)---\n", ours, re.DOTALL)
    own_keys = re.sub(r"(?m)^configs:.*\n(?:[- ].*\n)*", "", front[1]) if front else ""
    listed = list(listing.lines)
    if listing.episodes > len(listed):
        listed.append(f"| {listing.episodes - len(listed)} more | | | | |")
    body = _BODY.format(
        version=FORMAT_VERSION,
        default=[*tables, "frames"][0],
        tables="\n".join(f"| `{table}` | {rows[table]:,} |" for table in tables),
        episodes="\n".join(listed),
    )
    head = f"---\n{own_keys}configs:{'' if configs else ' []'}\n{configs}---\n\n"
    return head + body + _other_section(listing.other_topics) + MARKER + (notes or "\n")


def _other_section(counts: Counter[str]) -> str:
    rows = "".join(
        f"| {_as_text(topic)} | {count:,} |\n" for topic, count in sorted(counts.items())
    )
    return _OTHER + rows + "\n" if counts else ""


def _episode_line(manifest: Manifest) -> str:
    scene, trajectory = _as_text(manifest.plan.scene), _as_text(manifest.plan.trajectory)
    events = manifest.rows("events_left") + manifest.rows("events_right")
    return (
        f"| {manifest.episode_id} | {scene} | {trajectory} | {manifest.num_frames:,} | {events:,} |"
    )


def _as_text(name: object) -> str:
    """Write as a character reference whatever Markdown or HTML might take for markup."""
    printable = "".join(letter if letter.isprintable() else " " for letter in str(name))
    markup = r"[^\w ,-]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, lambda match: f"&#{ord(match[0])};", printable)
