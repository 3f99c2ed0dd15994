"""A camera whose clock drifts, beside a body that moves one metre a second along x."""

import json
from functools import cache

import numpy as np
import pytest
from support.backlogs import Recorder, entries_of, record, types_of
from support.episode_files import EPOCH_NS, MS
from support.read_bags import by_topic
from support.ros_rig import assert_same_rows
from support.rows import assert_equal_tables, column, manifests, table

from mvsec_bridge import convert
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.export.dataset import export
from mvsec_bridge.model.drift import Segment, corrected_ns, uncorrected_ns
from mvsec_bridge.model.samples import Events, Poses
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.recording import recovery, safekeeping
from mvsec_bridge.sources import bag as bag_source
from mvsec_bridge.sync.drift.envelope import is_drift, lower_envelope
from mvsec_bridge.wire import encode, types
from mvsec_bridge.wire.events.packet_fields import read_packet, write_packet
from mvsec_bridge.wire.fields import Reader, Writer
from mvsec_bridge.wire.series import decode_poses
from mvsec_bridge.wire.stamps import with_stamps

S = 1000 * MS
NAMES = {"scene": "s", "trajectory": "t"}


def on_clock(true_ns, ppm, since_ns=0):
    return EPOCH_NS + true_ns + (true_ns - since_ns) * ppm // 10**9 * 1000


def packets(true_ns, stamps_ns, delays_ns, encoding):
    ones = np.ones(len(true_ns), np.uint16)
    made = encode.event_packets(Events(stamps_ns, ones, ones, ones > 0, 8, 8), encoding, MS, True)
    for (_, data), host_ns in zip(made, (EPOCH_NS + true_ns + delays_ns).tolist(), strict=True):
        writer = Writer(True)
        write_packet(writer, read_packet(Reader(data, True))._replace(stamp_ns=host_ns))
        yield host_ns + MS, writer.finish()


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    @cache
    def write(
        ppm, encoding="libcaer_cmp", seconds=30, other_ppm=0, restart_s=0, slow_ms=0, copied=False
    ):
        """``other_ppm`` is the drift of the odometry and of the right camera."""
        rng, records = np.random.default_rng(seconds), []
        since_ns = restart_s * S

        def times_ns(step_ms):
            true_ns = np.arange(0, seconds * S, step_ms * MS)
            delays_ns = rng.integers(0, 4 * MS, len(true_ns))
            return true_ns, delays_ns + slow_ms * MS * (true_ns > seconds * S // 2)

        for side, drift in (("left", ppm), ("right", other_ppm))[: 1 + bool(other_ppm)]:
            true_ns, delays_ns = times_ns(20)
            for since, part in ((0, true_ns < since_ns - S // 2), (since_ns, true_ns >= since_ns)):
                stamps_ns = on_clock(true_ns[part], drift, since)
                made = packets(true_ns[part], stamps_ns, delays_ns[part], encoding)
                records += [(t, f"/davis/{side}/events", types.EVENT_PACKET, d) for t, d in made]
        for true_ns, delay_ns in np.transpose(times_ns(200)).tolist():
            stamp_ns = on_clock(true_ns, ppm, since_ns * (true_ns >= since_ns))
            data = encode.image(np.zeros((8, 8), np.uint8), stamp_ns, "", True)
            log_ns = stamp_ns if copied else EPOCH_NS + true_ns + delay_ns
            records.append((log_ns, "/davis/left/image_raw", types.IMAGE, data))
        for name, drift in (("pose", 0), ("odometry", other_ppm))[: 1 + bool(other_ppm)]:
            for true_ns, delay_ns in np.transpose(times_ns(25)).tolist():
                values = np.array([true_ns / S, 0, 0, 0, 0, 0, 1])
                data = encode.pose(on_clock(true_ns, drift), values, "map", True)
                log_ns = EPOCH_NS + true_ns + delay_ns
                records.append((log_ns, f"/davis/left/{name}", types.POSE, data))
        path = tmp_path_factory.mktemp("drift") / "rig.bag"
        with BagWriter(path, "ros1") as bag:
            for log_ns, topic, type_name, data in sorted(records):
                bag.write(topic, type_name, log_ns, data)
        return path

    return write


def converted(inputs, dataset, **settings):
    convert(inputs, dataset, **{"rectify": False, "keep_raw": True} | NAMES | settings)
    return dataset


def errors_ms(dataset):
    """How far each row's pose is from its picture's moment. The last may have none."""
    x_m = column(table(dataset, "frames"), "pose")[:-1, 3]
    return abs(1e3 * x_m - 200 * np.arange(len(x_m)))


def plan_of(dataset):
    return manifests(dataset)[0]["plan"]


@pytest.mark.parametrize(("encoding", "ppm"), [("libcaer_cmp", 150), ("evt3", -150)])
def test_poses_follow_the_camera_and_its_own_stamps_stay(tmp_path, rig, encoding, ppm):
    followed = converted(rig(ppm, encoding), tmp_path / "on")
    plain = converted(rig(ppm, encoding), tmp_path / "off", remove_drift=False)
    assert errors_ms(plain).max() > 4
    assert errors_ms(followed).max() < 2
    assert errors_ms(followed)[75:].max() < 0.5
    assert (list(plan_of(followed)["drifts"]), plan_of(plain)["drifts"]) == (["pose"], {})
    for name in ("events_left", "images"):
        assert_equal_tables(table(followed, name), table(plain, name))


@pytest.mark.parametrize("slow_ms", [0, 3])
def test_without_drift_no_stamp_moves_even_if_the_latency_changes(tmp_path, rig, slow_ms):
    assert plan_of(converted(rig(0, slow_ms=slow_ms), tmp_path))["drifts"] == {}


def test_other_clocks_are_named_and_left_alone(tmp_path, rig):
    plan = plan_of(converted(rig(150, other_ppm=-120), tmp_path))
    assert list(plan["drifts"]) == ["pose"]
    named = [note.split()[0] for note in plan["notes"] if "left alone" in note]
    assert sorted(named) == ["events_right", "odometry"]


def test_record_times_that_were_copied_from_the_stamps_do_not_move_the_pictures(tmp_path, rig):
    assert list(plan_of(converted(rig(150, copied=True), tmp_path))["drifts"]) == ["pose"]


def test_a_driver_that_starts_again_ends_the_correction(tmp_path, rig):
    errors = errors_ms(converted(rig(200, seconds=60, restart_s=40), tmp_path))
    assert errors[:200].max() < 2
    assert errors[220:].max() < 2


def test_rows_depend_on_neither_batches_nor_a_recorder(tmp_path, rig, monkeypatch):
    reference = converted(rig(150), tmp_path / "reference")
    record(tmp_path / "live", entries_of(rig(150)), rectify=False, **NAMES)
    assert_same_rows(tmp_path / "live", reference)
    monkeypatch.setattr(bag_source, "_BATCH_NS", 37 * MS)
    assert_same_rows(converted(rig(150), tmp_path / "small"), reference)


def test_recover_goes_on_with_the_correction(tmp_path, rig, monkeypatch):
    monkeypatch.setattr(safekeeping, "_SPOOL_S", 0)
    entries, recorder = entries_of(rig(150)), Recorder(tmp_path / "live", rectify=False, **NAMES)
    recorder.receive(entries[:1800], types_of(entries))
    recorder.work()
    recorder.receive(entries[1800:])
    recorder.fall_behind()
    recorder.work(leave_bytes=recorder.backlog.bytes / 2)
    recorder.crash()
    recovery.recover(tmp_path / "live", lambda fraction: None)
    assert_same_rows(tmp_path / "live", converted(rig(150), tmp_path / "reference"))


def test_a_second_conversion_keeps_the_correction_or_undoes_it(tmp_path, rig):
    first = converted(rig(-150), tmp_path / "first")
    assert_same_rows(converted(first, tmp_path / "kept"), first)
    undone = converted(first, tmp_path / "undone", remove_drift=False)
    assert_same_rows(undone, converted(rig(-150), tmp_path / "off", remove_drift=False))


def test_an_export_keeps_the_correction(tmp_path, rig):
    offsets = {"time_offsets": "pose=0.003", "rectify": False, **NAMES}
    record(tmp_path / "live", entries_of(rig(150)), **offsets)
    converted(rig(150), tmp_path / "converted", **offsets)
    for name in ("live", "converted"):
        bag = tmp_path / f"{name}.bag"
        export(tmp_path / name, "bag", bag)
        assert len(by_topic(bag)["/davis/left/pose"][1]) == 1200
        again = converted(bag, tmp_path / f"{name}_again", **offsets)
        assert_equal_tables(table(again, "poses"), table(tmp_path / name, "poses"))


@pytest.mark.parametrize(
    "name", ["test_events_1.bag", "test_events_2", "test_data_libcaer_rollover"]
)
def test_real_packets_show_no_drift(real_data, name):
    source = bag_source.BagSource([real_data / "event_packet" / name], Settings())
    batches = source.read(["events_left"])
    readings = [times for batch in batches for r in batch.readings for times in r.times_ns]
    points = [(host_ns, host_ns - first_ns) for first_ns, host_ns in readings]
    parts = np.array_split(np.array(points), 10)
    quickest = [tuple(part[part[:, 1].argmin()].tolist()) for part in parts]
    line = lower_envelope(quickest)
    assert not is_drift(quickest, line)
    assert abs(line.at(points[-1][0]) - line.at(points[0][0])) < MS


def test_a_correction_is_undone_exactly():
    rng = np.random.default_rng(0)
    drift = [Segment(EPOCH_NS, 0, -100_000)]
    for rate_ppb in (10**8, -(10**8), 80_000):
        start_ns = drift[-1].start_ns + 3 * S
        drift.append(Segment(start_ns, drift[-1].at(start_ns), rate_ppb))
    any_ns = EPOCH_NS + rng.integers(-S, 12 * S, 100_000)
    whole_ns, stored_ns = any_ns // 1000 * 1000, corrected_ns(drift, any_ns)
    assert np.array_equal(uncorrected_ns(drift, corrected_ns(drift, whole_ns)), whole_ns)
    assert np.array_equal(corrected_ns(drift, uncorrected_ns(drift, stored_ns)), stored_ns)
    one_ns = uncorrected_ns(drift, corrected_ns(drift, EPOCH_NS + 4 * S))
    assert json.dumps(one_ns) == str(EPOCH_NS + 4 * S)


def test_each_transform_of_a_message_is_restamped():
    values = np.array([[1.0, 2, 3, 0, 0, 0, 1]])
    links = [Poses(np.array([EPOCH_NS + n]), values, "a" * n, "b" * n) for n in (1, 2, 3)]
    data = with_stamps(encode.tf(links), True, lambda t_ns: t_ns + 999 * MS)
    found = decode_poses([data], types.TF, False, pytest.fail)
    assert [link.t_ns[0] - EPOCH_NS - 999 * MS for link in found] == [1, 2, 3]
