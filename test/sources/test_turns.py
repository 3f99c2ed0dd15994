"""Wrong stamps in a file hold no stream back."""

import numpy as np
import PIL.Image
import pytest

import mvsec_bridge
from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.samples import Image
from mvsec_bridge.sources.turns import places_ns, with_turns

MS = 1_000_000
TRUE_MS = np.arange(100_000, 120_000, 100)


def turns_ms(stamps_ms):
    pieces = (Image(int(t) * MS, np.zeros((1, 1))) for t in stamps_ms)
    info = TopicInfo("rgb.txt", "", len(stamps_ms), stamps_ms[0] * MS, stamps_ms[-1] * MS)
    turns = list(with_turns(pieces, info, None))
    assert [piece.stamp_ns // MS for _, piece in turns] == stamps_ms.tolist()
    return [turn_ns // MS for turn_ns, _ in turns]


@pytest.mark.parametrize("count", [1, 2, 90])
@pytest.mark.parametrize("by_ms", [-50_000, -3000, 3000, 10**9])
def test_strays_take_their_turns_when_they_were_sent(count, by_ms):
    stamps_ms = TRUE_MS.copy()
    stamps_ms[50 : 50 + count] += by_ms
    np.testing.assert_allclose(turns_ms(stamps_ms), TRUE_MS, rtol=0, atol=100)


def test_gaps_and_sparse_streams_keep_their_stamps():
    for stamps_ms in (np.delete(TRUE_MS, np.s_[150:190]), TRUE_MS[::25]):
        assert turns_ms(stamps_ms) == stamps_ms.tolist()


@pytest.mark.parametrize("wrong_ms", [{10: 3050}, {40: -3000}, {10: 3000, 11: 5000, 30: 2000}])
@pytest.mark.parametrize("start", [0, 0.5])
def test_a_wrong_stamp_inside_an_index_fills_no_row(tmp_path, wrong_ms, start):
    folder = tmp_path / "pictures"
    folder.mkdir()
    lines = []
    for n, true_ms in enumerate(TRUE_MS[:100]):
        PIL.Image.new("L", (8, 8), 2 * n).save(folder / f"{n}.png")
        lines.append(f"{(true_ms + wrong_ms.get(n, 0)) / 1000} {n}.png\n")
    (folder / "images.txt").write_text("".join(lines))
    (episode,) = mvsec_bridge.convert(folder, tmp_path / "out", rectify=False, start=start).episodes
    assert episode.streams["image_left"].outliers == len(wrong_ms)
    rows = [
        (f.stamp_ns // MS, f.image[0, 0, 0]) for f in mvsec_bridge.open_dataset(tmp_path / "out")
    ]
    assert rows == [(TRUE_MS[n], 2 * n) for n in range(int(start * 10), 100) if n not in wrong_ms]


def test_an_index_that_is_only_out_of_order_has_no_wrong_stamp():
    lines = np.arange(len(TRUE_MS))
    for order in (
        lines[::-1],
        np.roll(lines, 70),
        np.insert(np.delete(lines, 20), 90, 20),
        np.random.default_rng(0).permutation(lines),
        sorted(np.delete(lines, [110, 120]), key=str),
        sorted(lines, key=lambda n: str(n / 10)),
    ):
        stamps_ns = (TRUE_MS[order] * MS).tolist()
        assert places_ns(stamps_ns) == stamps_ns
