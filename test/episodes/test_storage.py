"""Encodings on real data, and in readers that know fewer of them than pyarrow."""

import io

import cv2
import fastparquet
import numpy as np
import pyarrow.parquet as pq
import pytest
from support.episode_files import EPOCH_NS, MS, rig, write
from support.rows import column, table

from mvsec_bridge.model.samples import Arrival, Image


def depth_bytes(file):
    metadata = pq.read_metadata(file)
    index = [column.path for column in metadata.schema].index("depth.list.element")
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return sum(group.column(index).total_compressed_size for group in groups)


def assert_whole_and_no_larger_than_pyarrows(folder, maps_m):
    images = [Image(EPOCH_NS + 50 * MS * at, depth_m) for at, depth_m in enumerate(maps_m)]
    frames = table(write(folder, [Arrival("depth_left", image) for image in images]), "frames")
    np.testing.assert_array_equal(column(frames, "depth"), [d.ravel() for d in maps_m])
    pq.write_table(frames, plain := io.BytesIO(), compression="zstd", use_dictionary=False)
    assert depth_bytes(folder / "frames/000000-0000.parquet") <= depth_bytes(plain)


def test_a_real_kinects_depth(real_data, tmp_path):
    files = sorted((real_data / "tum/rgbd_dataset_freiburg1_desk/depth").iterdir())
    counts = np.array([cv2.imread(str(file), cv2.IMREAD_UNCHANGED) for file in files], np.float32)
    maps_m = np.where(counts > 0, counts / 5000, np.float32("nan"))
    assert_whole_and_no_larger_than_pyarrows(tmp_path, maps_m)


def test_computed_depth(tmp_path):
    v, u = np.mgrid[:260, :346]
    maps_m = [np.float32(tilt / (1 + 0.00137 * u + 0.00071 * np.pi * v)) for tilt in (2, 3, 4)]
    assert_whole_and_no_larger_than_pyarrows(tmp_path, maps_m)


@pytest.mark.parametrize("name", ["imu", "poses"])
def test_fastparquet_reads_the_right_times(tmp_path, name):
    dataset = write(tmp_path, [*rig(0, 300), *rig(900, 1200)])
    with (dataset / name / "000000-0000.parquet").open("rb") as file:
        t_ns = fastparquet.ParquetFile(file).to_pandas()["t_ns"]
    assert ((t_ns - EPOCH_NS) / MS).tolist() == [*range(0, 300, 25), *range(900, 1200, 25)]
