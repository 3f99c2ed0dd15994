"""Fuzz manifests and journals: python fuzz/dataset.py CORPUS -max_total_time=600

An input that begins with ``{`` is the manifest of the test dataset. In any other, the first byte
picks a journal of a killed recorder, and the rest replaces it, under a right checksum if that byte
is 128 or more. An empty corpus starts from the true ones.
"""

import json
import logging
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import atheris
import xxhash

with atheris.instrument_imports(include=["mvsec_bridge.episodes", "mvsec_bridge.sources.recorded"]):
    from mvsec_bridge.dataset.stored import Store
    from mvsec_bridge.episodes.format.layout import hidden
    from mvsec_bridge.episodes.format.summary import summarise
    from mvsec_bridge.episodes.format.tables import TABLES
    from mvsec_bridge.episodes.store.catalogue import Catalogue
    from mvsec_bridge.episodes.store.recover import recover
    from mvsec_bridge.episodes.store.verify import verify
    from mvsec_bridge.episodes.write.shard_files import RECORDING, file_kind
    from mvsec_bridge.model.errors import BridgeError
    from mvsec_bridge.model.settings import Settings
    from mvsec_bridge.parquet.journal import HEADER
    from mvsec_bridge.sources.recorded import RecordedSource

ORIGINAL = Path(__file__).parents[1] / "test" / "data" / "format-1"
MANIFEST = "episodes/000000.json"
ODD_VALUES = (
    None,
    True,
    0,
    -1,
    2**63 - 1,
    -(2**63),
    10**30,
    0.5,
    float("nan"),
    "",
    "\ud800\n",
    [],
    {},
)
WORK = tempfile.TemporaryDirectory()
DATASET, KILLED = Path(WORK.name, "dataset"), Path(WORK.name, "killed")


def read_everything() -> None:
    store = Store(DATASET)
    summarise(store.manifests)
    Catalogue(DATASET).write_card()
    for episode in store.episodes:
        episode.frame_rows(0, episode.num_frames)
        episode.track()
        source = RecordedSource([DATASET], Settings(), episode.id)
        for _ in source.read(source.description.streams):
            pass


def with_manifest(text: bytes) -> None:
    shutil.copytree(ORIGINAL, DATASET)
    (DATASET / MANIFEST).write_bytes(text)
    assert all("\n" not in problem for problem in verify(DATASET))
    with suppress(BridgeError):
        recover(DATASET)
        read_everything()


def with_journal(table: str, data: bytes, vouched: bool) -> None:
    for name in ("episodes", table):
        shutil.copytree(KILLED / name, DATASET / name)
    header = HEADER.pack(len(data), xxhash.xxh3_64_intdigest(data)) if vouched else b""
    next((DATASET / table).glob(".*.journal")).write_bytes(header + data)
    with suppress(*([BridgeError] if vouched else [])):
        recover(DATASET)
        # Damage that the checksums can see always leaves a dataset that is whole.
        assert not verify(DATASET) or vouched
        list(Store(DATASET).episodes[0].iter_table(table))


def run(data: bytes) -> None:
    shutil.rmtree(DATASET, ignore_errors=True)
    if data.startswith(b"{"):
        with_manifest(data)
    elif data:
        with_journal(list(TABLES)[data[0] % len(TABLES)], data[1:], vouched=data[0] >= 128)


def slots(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the container and the key of everything within, but only a list's first item."""
    for key in value if isinstance(value, dict) else range(min(len(value), 1)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def mutate(data: bytes, max_size: int, number: int) -> bytes:
    """Changed bytes are seldom JSON, so most changes to a manifest replace one of its values."""
    rng = random.Random(number)
    with suppress(ValueError, IndexError, RecursionError):
        if data.startswith(b"{") and rng.random() < 0.9:
            fields = json.loads(data)
            part = rng.choice([fields, fields, *(v for v in fields.values() if type(v) is dict)])
            container, key = rng.choice(list(slots(part)))
            container[key] = rng.choice(ODD_VALUES)
            if rng.random() < 0.1:
                del container[key]
            return json.dumps(fields).encode()[:max_size]
    return atheris.Mutate(data, max_size)


def seed(corpus: Path) -> None:
    corpus.mkdir(parents=True, exist_ok=True)
    shutil.copy(ORIGINAL / MANIFEST, corpus / "manifest")
    fields = json.loads((ORIGINAL / MANIFEST).read_text()) | {"state": "open"}
    (corpus / "open").write_text(json.dumps(fields))
    (KILLED / "episodes").mkdir(parents=True)
    (KILLED / MANIFEST).write_text(json.dumps(fields | {"shards": []}))
    (episode,) = Store(ORIGINAL).episodes
    for number, table in enumerate(TABLES):
        path = KILLED / table / "000000-0000.parquet"
        shard = file_kind(table)(path, 0, RECORDING)
        rows = next(episode.iter_table(table))
        for part in (rows[:1], rows[1:2]):
            shard.copy(part)
        shard.abandon()
        journal = hidden(path, "journal").read_bytes()
        (corpus / table).write_bytes(bytes([number]) + journal)
        message = journal[HEADER.size :][: HEADER.unpack_from(journal)[0]]
        (corpus / f"{table}-vouched").write_bytes(bytes([128 + number]) + message)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    # Waiting for the disk would take most of the time, and finds nothing.
    os.fsync = lambda descriptor: None
    seed(Path(sys.argv[1]))
    atheris.Setup(sys.argv, run, custom_mutator=mutate)
    atheris.Fuzz()
