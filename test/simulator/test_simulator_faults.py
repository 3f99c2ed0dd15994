"""The simulator's faults have the sizes asked for, as rosbags reads them."""

from collections import Counter

import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from support.simulated import simulated

from mvsec_bridge import BridgeError
from mvsec_bridge.simulator import Options


def messages(path, topic):
    with AnyReader([path]) as bag:
        wanted = [connection for connection in bag.connections if connection.topic == topic]
        return [(t_ns, bag.deserialize(data, c.msgtype)) for c, t_ns, data in bag.messages(wanted)]


def ns(stamp):
    return stamp.sec * 10**9 + stamp.nanosec


def xyz(vector):
    return [vector.x, vector.y, vector.z]


@pytest.fixture(scope="module")
def noisy():
    streams = "events_left,image_left,imu_left,lidar,pose"
    return simulated(seconds=1, event_rate=5000, streams=streams, noisy=True, lost_packets=0)


def test_images_have_grain_and_less_contrast(noisy):
    _, image = messages(noisy.data, "/davis/left/image_raw")[3]
    true = noisy.truth.image(ns(image.header.stamp))
    assert np.std(image.data.reshape(true.shape) - true.astype(float)) == pytest.approx(3, 0.03)
    clean = simulated().truth.image(ns(image.header.stamp))
    assert true.std() / clean.std() == pytest.approx(0.6, 0.1)


def test_imus_have_noise_around_a_bias(noisy):
    gyro = [xyz(m.angular_velocity) for _, m in messages(noisy.data, "/davis/left/imu")]
    errors = gyro - noisy.truth.imu("imu_left").values[:, 3:]
    np.testing.assert_allclose(errors.std(axis=0), 0.005, 0.1)
    assert 0.002 < np.linalg.norm(errors.mean(axis=0)) < 0.05


def test_poses_and_ranges_scatter(noisy):
    found = [xyz(m.pose.position) for _, m in messages(noisy.gt, "/davis/left/pose")]
    true = noisy.truth.pose(noisy.truth.stamps("pose"))[:, :3, 3]
    assert np.std(found - true) == pytest.approx(0.0005, 0.15)
    _, cloud = messages(noisy.data, "/velodyne_point_cloud")[0]
    true = noisy.truth.cloud(ns(cloud.header.stamp)).points
    ranges_m = [np.sqrt(sum(p[a] ** 2 for a in "xyz")) for p in (cloud.data.view(true.dtype), true)]
    assert np.std(np.subtract(*ranges_m)) == pytest.approx(0.02, 0.05)


def test_hot_pixels_add_to_the_true_events(noisy):
    events = [e for _, m in messages(noisy.data, "/davis/left/events") for e in m.events]
    counts = [count for _, count in Counter((e.x, e.y) for e in events).most_common(3)]
    assert min(counts[:2]) >= 1000 > 50 > counts[2]
    assert len(events) == 5000 + 2000
    assert (np.diff([ns(e.ts) for e in events]) >= 0).all()


def test_a_clock_drifts_from_the_hosts_and_packets_go_missing():
    options = {"seconds": 2, "event_rate": 5000, "encoding": "libcaer_cmp", "lost_packets": 0.2}
    drifting = simulated(
        streams="events_left,imu_left", time_drifts="left=5000", header_jitter=0.001, **options
    )
    packets = [m for _, m in messages(drifting.data, "/davis/left/events")]
    assert 0.1 < 1 - len(packets) / (packets[-1].seq + 1) < 0.3
    host_ns = np.array([ns(m.header.stamp) for m in packets]) - drifting.truth.start_ns
    sensor_ns = np.array([m.time_base for m in packets]) - drifting.truth.start_ns
    late_ns = host_ns - sensor_ns / 1.005
    assert -1000 <= late_ns.min() < 200_000 < 800_000 < late_ns.max() <= 1_001_000
    arrival_ns, last = messages(drifting.data, "/davis/left/imu")[-1]
    true_ns = drifting.truth.stamps("imu_left")[-1]
    assert ns(last.header.stamp) - true_ns == pytest.approx(10_000_000, 0.001)
    assert 0 < arrival_ns - true_ns < 2_000_000


@pytest.mark.parametrize(
    "given", [{"texture": 0}, {"time_drifts": "pose=1e6"}, {"time_drifts": "seg=1"}]
)
def test_impossible_faults_are_refused(given):
    with pytest.raises(BridgeError, match=r"(?i)texture|drift"):
        Options(**given)
