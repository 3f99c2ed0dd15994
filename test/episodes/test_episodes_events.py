"""Event shards, whose pages we lay out ourselves, as pyarrow, DuckDB and our reader see them."""

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.episode_files import events_at, in_ns, write
from support.rows import column, manifests, require_duckdb_for_events, table

import mvsec_bridge
from mvsec_bridge.dataset.stored import Store
from mvsec_bridge.episodes.format.manifest import StreamRecord
from mvsec_bridge.episodes.read.event_decoder import join, read_group
from mvsec_bridge.episodes.read.event_reader import EventReader
from mvsec_bridge.episodes.read.shard_reader import ShardReader
from mvsec_bridge.episodes.store.verify import verify
from mvsec_bridge.episodes.write.event_pages import event_group
from mvsec_bridge.episodes.write.shard_files import CONVERTING, RECORDING, PageFile
from mvsec_bridge.model.errors import DatasetError
from mvsec_bridge.model.samples import Events

NAMES = ("t_ns", "x", "y", "p")
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def random_events(t_ns, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.choice(np.uint16([0, 1, 255, 256, 345, 32767, 32768, 65535]), (2, len(t_ns)))
    return Events(np.array(t_ns, np.int64), x, y, rng.random(len(t_ns)) < 0.5)


@st.composite
def groups(draw):
    """Sizes lie around a byte of flags and a block of steps, and steps around each width."""
    count = draw(st.sampled_from([1, 2, 7, 8, 9, 4095, 4096, 4097, 4098, 8193, 8194]))
    seed = draw(st.integers(0, 1000))
    usual_ns = draw(st.sampled_from([1, 100, 1500, 60_000]))
    steps = np.random.default_rng(seed).integers(0, usual_ns, count).astype(object)
    for gap_ns in draw(st.lists(st.sampled_from([2**16 - 1, 2**16, 2**32 - 1, 2**32, 2**62]))):
        steps[draw(st.sampled_from([1, 4096, 4097, -1])) % count] = gap_ns
    first_ns = draw(st.sampled_from([LOWEST, -1, 0, 1_504_645_177 * 10**9, HIGHEST]))
    return random_events(np.minimum(first_ns + np.cumsum(steps), HIGHEST), seed)


def shard(folder, parts, episode_id=0, live=False):
    file = PageFile(
        folder / "events_left" / "000000-0000.parquet",
        episode_id,
        RECORDING if live else CONVERTING,
    )
    for events in parts:
        file.write(event_group([events], episode_id, live))
    file.close()
    return file.path


def assert_equal_events(found, expected):
    for name in NAMES:
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name)


def assert_readers_agree(path, events, episode_id=0):
    def check(found):
        assert_equal_events(Events(*(found[name] for name in NAMES)), events)
        assert [found[name].dtype for name in NAMES] == ["i8", "u2", "u2", bool]
        assert (found["episode_id"] == episode_id).all()

    rows = pq.read_table(path)
    check({name: rows[name].to_numpy() for name in rows.column_names})
    reader = ShardReader(path)
    reader.read = None  # Our own pages must not need pyarrow's decoder.
    found = [read_group(reader, k) for k in range(len(reader.spans_ns))]
    cuts = [(group, 0, group.rows // 3, group.rows) for group in found]
    decoded = join([part for g, a, b, c in cuts for part in ((g, a, b), (g, b, c))])
    first_ns = events.t_ns[: found[0].rows]
    for t_ns in [*first_ns[::4096].tolist(), *first_ns[::-1001].tolist(), HIGHEST]:
        assert found[0].before(t_ns) == first_ns.searchsorted(t_ns)
    assert_equal_events(decoded, events)
    assert [getattr(decoded, name).dtype for name in NAMES] == ["i8", "u2", "u2", bool]
    require_duckdb_for_events()
    with duckdb.connect(config={"threads": 1}) as database:
        check(database.read_parquet(str(path)).fetchnumpy())
        # A filter trusts the statistics, and skips row groups by them.
        for t_ns in events.t_ns[[0, len(events) // 2, -1]].tolist():
            query = "SELECT count(*) FROM read_parquet(?) WHERE t_ns = ? AND episode_id = ?"
            count = np.count_nonzero(events.t_ns == t_ns)
            assert database.execute(query, [str(path), t_ns, episode_id]).fetchone() == (count,)
            assert len(pq.read_table(path, filters=[("t_ns", "=", t_ns)])) == count


@settings(max_examples=40)
@given(
    st.lists(groups(), min_size=1, max_size=3), st.sampled_from([0, 64, 2**31 - 1]), st.booleans()
)
def test_any_events_read_back_in_pyarrow_and_duckdb(tmp_path_factory, parts, episode_id, live):
    path = shard(tmp_path_factory.mktemp("shard"), parts, episode_id, live)
    assert_readers_agree(path, Events.concatenate(parts), episode_id)


@pytest.mark.parametrize(
    "stamps_ns",
    [
        [[LOWEST, HIGHEST]],
        [[LOWEST, LOWEST, 0, HIGHEST, HIGHEST]],
        *([[t] for t in range(count)] for count in (14, 15, 16, 200)),
        *([np.arange(2**17) * step_ns] for step_ns in (10, 500, 5000)),
    ],
)
@pytest.mark.parametrize("live", [False, True])
def test_extreme_steps_many_groups_and_full_groups(tmp_path, stamps_ns, live):
    parts = list(map(random_events, stamps_ns))
    assert_readers_agree(shard(tmp_path, parts, live=live), Events.concatenate(parts))


@pytest.mark.parametrize("count", [255, *range(256, 289), 4093, 2**16 + 1, 2**17 - 1, 2**17])
def test_pixels_at_random_take_nine_or_ten_bits(tmp_path, count):
    events, rng = random_events(np.zeros(count)), np.random.default_rng(count)
    events.x, events.y = (rng.integers(0, size, count, np.uint16) for size in (512, 1024))
    path = shard(tmp_path, [events])
    for at, bits in ((2, 9), (3, 10)) if count >= 256 else ():
        stored = pq.read_metadata(path).row_group(0).column(at).total_compressed_size
        assert stored <= count * bits / 8 + 80
    assert_readers_agree(path, events)


def test_real_events_read_back(real_data, tmp_path):
    mvsec_bridge.convert(real_data / "davis/davis346.bag", tmp_path, rectify=False)
    (path,) = tmp_path.glob("events_left/*")
    (batch,) = Store(tmp_path).episodes[0].iter_events("left")
    assert (batch.x.sum(), batch.y.sum(), batch.p.sum()) == (17676033, 10498046, 72_363)
    assert_readers_agree(path, batch)


@pytest.mark.parametrize("compression", ["zstd", "snappy", "none"])
def test_a_shard_that_pyarrow_wrote_again_reads_the_same(tmp_path, compression):
    events = random_events(np.arange(9000) * 1000)
    path = shard(tmp_path, [events])
    pq.write_table(pq.read_table(path), path, compression=compression)
    window = EventReader([ShardReader(path)], StreamRecord()).window(5000, 8_000_000)
    assert_equal_events(window, events[5:8000])


def test_a_damaged_page_is_named(tmp_path):
    path = shard(tmp_path, [random_events(np.arange(9000) * 10_000)])
    path.write_bytes(path.read_bytes().replace(b"\x28\xb5\x2f\xfd", bytes(4)))
    with pytest.raises(DatasetError, match=f"{path.name} is unreadable"):
        read_group(ShardReader(path), 0)


def test_empty_messages_make_no_shard(tmp_path):
    write(tmp_path, [events_at([], "events_right"), events_at([0]), events_at([])])
    assert not (tmp_path / "events_right").exists()
    assert len(table(tmp_path, "events_left")) == 1
    assert len(Store(tmp_path).episodes[0].events("right", LOWEST, HIGHEST)) == 0


@settings(max_examples=100)
@given(
    st.lists(st.lists(st.integers(0, 30), min_size=1, max_size=8), min_size=1, max_size=5),
    st.integers(-1, 32),
    st.integers(-1, 32),
    st.integers(0, 12),
)
def test_the_reader_sorts_overlapping_groups_stably(tmp_path_factory, stamps, start, end, count):
    parts = [random_events(sorted(t_ns), seed) for seed, t_ns in enumerate(stamps)]
    reader = EventReader(
        [ShardReader(shard(tmp_path_factory.mktemp("shard"), parts))], StreamRecord()
    )
    events = Events.concatenate(parts)
    events = events[np.argsort(events.t_ns, kind="stable")]
    window, before = events[(events.t_ns >= start) & (events.t_ns < end)], events[events.t_ns < end]
    assert_equal_events(reader.window(start, end), window)
    assert_equal_events(Events.concatenate(list(reader.in_order(start, end - 1))), window)
    assert_equal_events(reader.last(end, count), before[max(0, len(before) - count) :])


def test_stragglers_are_sorted_in_and_later_ones_are_stored_counted_and_found(tmp_path):
    arrivals = [events_at(np.arange(t, t + 100)) for t in range(0, 4000, 100)]
    # Each step back is under a second, so the clock does not jump.
    arrivals[30:30] = [events_at([t]) for t in (2500.5, 1700.5, 1000.5, 1900.25, 2700.5)]
    write(tmp_path, arrivals)
    (manifest,) = manifests(tmp_path)
    assert manifest["streams"]["events_left"]["late"] == 3
    stored_ns = column(table(tmp_path, "events_left"), "t_ns")
    assert (np.diff(stored_ns[:-3]) > 0).all()
    np.testing.assert_array_equal(stored_ns[-3:], in_ns([1000.5, 1700.5, 1900.25]))
    (episode,) = Store(tmp_path).episodes
    found = episode.events("left", *in_ns([1000, 1002]))
    assert_equal_events(found, events_at([1000, 1000.5, 1001]).sample)
    in_order_ns = Events.concatenate(list(episode.iter_events("left"))).t_ns
    np.testing.assert_array_equal(in_order_ns, np.sort(stored_ns))
    assert verify(tmp_path) == []
