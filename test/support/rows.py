"""Read a dataset with pyarrow alone, as a user without this package would."""

import json

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest


def table(dataset, name, episode_id=None):
    pattern = "*.parquet" if episode_id is None else f"{episode_id:06d}-*.parquet"
    return pq.read_table(sorted((dataset / name).glob(pattern)))


def column(rows, name):
    values = rows[name].to_numpy()
    return (
        np.stack(values) if values.dtype == object and isinstance(values[0], np.ndarray) else values
    )


def manifests(dataset):
    return [json.loads(path.read_text()) for path in sorted((dataset / "episodes").glob("*.json"))]


def assert_equal_tables(first, second, but=()):
    assert first.schema.names == second.schema.names
    for name in set(first.schema.names) - set(but):
        a, b = (rows[name].combine_chunks() for rows in (first, second))
        if hasattr(a, "value_lengths"):
            assert a.value_lengths().equals(b.value_lengths()), name
            a, b = a.flatten(), b.flatten()
        np.testing.assert_array_equal(*(x.to_numpy(zero_copy_only=False) for x in (a, b)), name)


def assert_equal_datasets(first, second):
    names = [sorted(p.relative_to(d) for p in d.glob("*/*.parquet")) for d in (first, second)]
    assert names[0] == names[1]
    for name in {path.parts[0] for path in names[0]}:
        assert_equal_tables(table(first, name), table(second, name))


def require_duckdb_for_events():
    if duckdb.__version__.startswith("1."):
        pytest.skip("x and y of events need DuckDB 2, which needs Python 3.11")
