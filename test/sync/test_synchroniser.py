from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvsec_bridge.model.samples import Events, Image
from mvsec_bridge.sync.synchroniser import Rules, Synchroniser
from mvsec_bridge.sync.windows import cut_window

MS = 1_000_000
PARTNERS = ("image_left", "image_right")


class Harness:
    def __init__(self, expected=("image_left",), **rules):
        self.matches, self.counts = [], Counter()
        rules = Rules("depth_left", PARTNERS, expected, **rules)
        self.sync = Synchroniser(rules, self.matches.append, self.count)

    def count(self, stream, what, number):
        self.counts[stream, what] += number

    def add(self, stream, stamp_ms, pixels=1):
        self.sync.add(stream, Image(stamp_ms * MS, np.zeros((1, pixels), np.uint8)))
        self.sync.advance()

    def chosen_ms(self, stream):
        self.sync.flush()
        return {
            m.stamp_ns // MS: m.partners[stream].stamp_ns // MS if stream in m.partners else None
            for m in self.matches
        }


def brute_force(anchors_ms, partners_ms):
    def nearest(anchor):
        near = [(abs(t - anchor), t) for t in partners_ms if abs(t - anchor) <= 25]
        return min(near)[1] if near else None

    return {anchor: nearest(anchor) for anchor in anchors_ms}


@pytest.mark.parametrize("patience_ms", [0, 500])
@pytest.mark.parametrize(
    "order", list(permutations([("image_left", 80), ("image_left", 101), ("depth_left", 100)]))
)
def test_the_nearest_wins_over_the_first_fit(order, patience_ms):
    harness = Harness(patience_ns=patience_ms * MS)
    for stream, stamp_ms in order:
        harness.add(stream, stamp_ms)
    assert harness.chosen_ms("image_left") == {100: 101}


def test_the_slop_is_inclusive_and_a_tie_goes_to_the_earlier():
    harness = Harness()
    for stamp_ms in (75, 125, 226):
        harness.add("image_left", stamp_ms)
    for stamp_ms in (100, 200):
        harness.add("depth_left", stamp_ms)
    assert harness.chosen_ms("image_left") == {100: 75, 200: None}
    assert harness.counts == {("image_left", "unmatched"): 1}


def stamps(most_ms):
    return st.lists(st.integers(0, most_ms), unique=True, max_size=30)


@given(stamps(450), stamps(450), stamps(450), st.randoms(use_true_random=False))
def test_files_equal_brute_force_in_any_order(anchors, lefts, rights, random):
    arrivals = [("depth_left", t) for t in anchors]
    arrivals += [("image_left", t) for t in lefts] + [("image_right", t) for t in rights]
    random.shuffle(arrivals)
    harness = Harness(PARTNERS, patience_ns=500 * MS)
    for arrival in arrivals:
        harness.add(*arrival)
    assert harness.chosen_ms("image_left") == brute_force(anchors, lefts)
    assert harness.chosen_ms("image_right") == brute_force(anchors, rights)


@given(st.integers(0, 2**32), st.integers(-1900, 1900), st.sampled_from([0, 30, 200]))
def test_live_rows_equal_brute_force_unless_something_is_counted_late(seed, delay_ms, jitter_ms):
    generator = np.random.default_rng(seed)
    anchors = np.cumsum(generator.integers(30, 70, 100)).tolist()
    lefts = np.cumsum(generator.integers(10, 90, 100)).tolist()
    arrivals = [(t, "depth_left", t) for t in anchors]
    arrivals += [(t + delay_ms + generator.integers(jitter_ms + 1), "image_left", t) for t in lefts]
    harness = Harness()
    for _, stream, stamp_ms in sorted(arrivals):
        harness.add(stream, stamp_ms)
    late = harness.counts["image_left", "late"]
    assert late or harness.chosen_ms("image_left") == brute_force(anchors, lefts)
    assert jitter_ms or not late


def test_a_stalled_stream_delays_once_and_is_waited_for_when_it_resumes():
    harness = Harness()
    for stamp_ms in range(0, 2000, 50):
        harness.add("depth_left", stamp_ms)
    assert not harness.matches
    harness.add("depth_left", 2000)
    assert len(harness.matches) == 41
    harness.add("image_left", 2030)
    harness.add("depth_left", 2050)
    assert len(harness.matches) == 41
    harness.add("image_left", 2060)
    assert harness.chosen_ms("image_left")[2050] == 2060


@pytest.mark.parametrize(("delay_ms", "is_matched"), [(120, True), (2520, False)])
def test_a_stream_that_starts_late_is_waited_for_if_its_delay_is_in_max_lag(delay_ms, is_matched):
    arrivals = [(t, "depth_left", t) for t in range(0, 8000, 50)]
    arrivals += [(t + delay_ms, "image_left", t) for t in range(3000, 8000, 50)]
    harness = Harness()
    for _, stream, stamp_ms in sorted(arrivals):
        harness.add(stream, stamp_ms)
    assert len(harness.matches) == 160
    chosen_ms = harness.chosen_ms("image_left")
    assert {chosen_ms[t] == t for t in range(3150, 8000, 50)} == {is_matched}


@pytest.mark.parametrize("hurried", [False, True])
def test_a_late_stream_that_resumes_after_a_gap_reaches_its_first_rows(hurried):
    sent_ms = [*range(0, 1000, 50), *range(5000, 7000, 50)]
    arrivals = [(t, "depth_left", t) for t in range(0, 7000, 50)]
    arrivals += [(t + 800, "image_left", t) for t in sent_ms]
    harness = Harness(hurried=hurried)
    for _, stream, stamp_ms in sorted(arrivals):
        harness.add(stream, stamp_ms)
    assert harness.chosen_ms("image_left") == brute_force(range(0, 7000, 50), sent_ms)


def test_shedding_closes_frames_early_and_loses_no_row():
    harness = Harness(PARTNERS)
    for stamp_ms in range(0, 1000, 50):
        harness.add("image_left", stamp_ms, pixels=1000)
        harness.add("depth_left", stamp_ms)
        harness.sync.shed(5000)
        assert harness.sync.held_bytes <= 5000
    assert len(harness.matches) >= 14
    assert harness.chosen_ms("image_left") == {t: t for t in range(0, 1000, 50)}


def test_each_event_is_in_exactly_one_window():
    harness = Harness(["events_left"], event_windows=True)
    t_ns = np.arange(0, 400 * MS, MS)
    for start in range(0, 400, 30):
        packet = t_ns[start : start + 30][::-1]
        column = np.zeros(len(packet), np.uint16)
        harness.sync.add("events_left", Events(packet, column, column, column > 0))
        for stamp_ms in range(-(-start // 50) * 50, min(start + 30, 351), 50):
            harness.add("depth_left", stamp_ms + 10)
    harness.sync.advance()
    windows = [
        cut_window(match.events["left"], match.previous_ns, match.stamp_ns).t_ns
        for match in harness.matches
    ]
    np.testing.assert_array_equal(np.concatenate(windows), t_ns[:360])
    assert [window[0] // MS for window in windows[1:]] == list(range(10, 360, 50))
