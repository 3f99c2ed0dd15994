"""Wrong stamps in a file hold no stream back."""

import numpy as np
import pytest

from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.model.samples import Image
from mvsec_bridge.sources.turns import with_turns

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
