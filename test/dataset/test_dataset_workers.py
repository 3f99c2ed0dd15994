"""Datasets in worker processes, with and without PyTorch."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller

import numpy as np
import pytest
from support.episode_files import rig, write

from mvsec_bridge import open_dataset

to_grid = methodcaller("voxel_grid", "left", bins=3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(write(tmp_path_factory.mktemp("workers"), rig(0, 200)), rig(500, 700))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_read_what_their_parent_does(folder, method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        for cache in (False, True):
            grids = open_dataset(folder, cache=cache).map(to_grid)
            expected = list(grids)
            assert np.any(expected)
            np.testing.assert_array_equal(pool.submit(list, grids).result(), expected)


def test_reading_imports_neither_torch_nor_ros(folder):
    script = (
        "import sys, mvsec_bridge\n"
        "frame = mvsec_bridge.open_dataset(sys.argv[1], cache=True)[1]\n"
        "dict(frame), frame.voxel_grid()\n"
        "assert not {'torch', 'rclpy', 'pandas', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, folder], check=True)


@pytest.mark.parametrize(("method", "cache"), [("fork", False), ("fork", True), ("spawn", True)])
def test_data_loader_stacks_frames(folder, method, cache):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    data = open_dataset(folder, cache=cache)
    expected = list(map(dict, data))
    batches = list(
        torch.utils.data.DataLoader(data, 3, num_workers=2, multiprocessing_context=method)
    )
    for key in expected[0]:
        found = torch.cat([batch[key] for batch in batches]).numpy()
        np.testing.assert_array_equal(found, [frame[key] for frame in expected], key)


def test_data_loader_takes_clips_and_hands_over_frames(folder):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    data = open_dataset(folder, cache=True)
    ((first, second),) = torch.utils.data.DataLoader(data.clips(2, stride=2), 4)
    assert (first["frame_idx"].tolist(), second["frame_idx"].tolist()) == ([0, 2] * 2, [1, 3] * 2)
    (frames,) = torch.utils.data.DataLoader(data, 8, num_workers=1, collate_fn=list)
    np.testing.assert_array_equal(list(map(to_grid, frames)), list(data.map(to_grid)))
