"""Batches of events, and their grids in PyTorch against those of NumPy."""

from operator import methodcaller

import numpy as np
import pytest
from support.simulated import simulated

import mvsec_bridge

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytorch = pytest.importorskip("mvsec_bridge.dataset.pytorch")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    output = tmp_path_factory.mktemp("batches") / "out"
    mvsec_bridge.convert(simulated(seconds=1).inputs, output, end="0.3")
    return mvsec_bridge.open_dataset(output)


@pytest.mark.parametrize("style", ["window", "dsec"])
@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize(
    ("bins", "window", "augments"),
    [(5, {}, False), (15, {"rectified": False}, False), (1, {"count": 900}, False), (3, {}, True)],
)
def test_grids_equal_ours(data, bins, window, augments, style, normalise):
    frames = [data[3], data[0], data[4]]
    frames = [frame.flip().fit(90, 100) for frame in frames] if augments else frames
    windows = [frame.events(**window) for frame in frames] + [frames[0].events(count=0)]
    options = {"bins": bins, "style": style, "normalise": normalise}
    found = pytorch.voxel_grids(pytorch.collate(windows).to(DEVICE), frames[0].shape, **options)
    expected = [frame.voxel_grid(**window, **options) for frame in frames]
    np.testing.assert_allclose(found[:3].cpu(), expected, atol=1e-4 if normalise else 1e-5)
    assert not found[3].any()


def test_raw_events_are_rectified_on_the_device(data):
    event_map = torch.from_numpy(data.episodes[0].event_map("right")).to(DEVICE)
    batch = pytorch.collate([data[3].events("right", rectified=False)]).to(DEVICE)
    (found,) = pytorch.voxel_grids(batch.rectified(event_map), data[3].shape).cpu()
    np.testing.assert_allclose(found, data[3].voxel_grid("right"), atol=1e-5)
    with pytest.raises(ValueError, match="rectified=False"):
        batch.rectified(event_map).rectified(event_map)


def test_a_batch_holds_the_callers_changes(data):
    events = data[3].events()
    events.p[:] = True
    assert pytorch.collate([events]).p.all()


def test_no_step_needs_the_values_on_the_host(data):
    """Tensors on this device have none."""
    batch = pytorch.collate([data[3].events()]).to("meta")
    grids = pytorch.voxel_grids(batch, (260, 346), style="dsec")
    assert (grids.device.type, grids.shape) == ("meta", (1, 5, 260, 346))


def stereo(frame):
    return {"events": (frame.events("left"), frame.events("right", rectified=False)), **frame}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_delivers_windows_beside_other_parts(data):
    frames = data.having("image")[:3]
    (batch,) = torch.utils.data.DataLoader(
        frames.map(stereo), 3, num_workers=1, collate_fn=pytorch.collate
    )
    assert batch["depth"].shape == (3, 260, 346)
    for events, dtype in zip(batch["events"], (torch.float32, torch.int16), strict=True):
        assert events.x.dtype == dtype
    windows = list(frames.map(methodcaller("events", "right", rectified=False)))
    assert events.counts.tolist() == list(map(len, windows))
    np.testing.assert_array_equal(events.y, np.concatenate([window.y for window in windows]))
    for found, expected in zip(events, pytorch.collate(windows), strict=True):
        assert torch.equal(found, expected)
