"""One dataset of several rigs, read by one loop."""

import numpy as np
from support.sequences import Dsec, M3ed
from support.simulated import simulated

from mvsec_bridge import convert, open_dataset


def test_one_loop_reads_mvsec_dsec_m3ed_and_dv(real_data, tmp_path):
    dsec, m3ed = Dsec(tmp_path / "thun_00_a"), M3ed(tmp_path / "m3ed")
    (dv,) = (real_data / "aedat4").glob("made_*.aedat4")
    result = convert([simulated().folder, dsec.folder, *m3ed.paths, dv], tmp_path / "all")
    assert [manifest.plan.kind for manifest in result.episodes] == ["bag", "dsec", "m3ed", "aedat4"]

    events, depths = np.zeros((2, 4), int)
    for frame in open_dataset(tmp_path / "all"):
        height, width = frame.shape
        assert frame.aligned_image("left").shape[:2] == (height, width)
        assert frame.voxel_grid("right").shape == (5, height, width)
        assert frame.baseline > 0.05 and np.isfinite(frame.intrinsics).all()
        events[frame["episode_id"]] += len(frame.events("left"))
        depths[frame["episode_id"]] += frame.depth is not None
    assert events.all() and list(depths[1:]) == [3, 3, 0] and depths[0]
