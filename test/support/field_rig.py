"""A simulated rig's messages, with GPS and wheel odometry beside them."""

from functools import cache

import numpy as np

from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.model.messages import Channel
from mvsec_bridge.wire import types
from support.backlogs import entries_of
from support.simulated import simulated

GPS, WHEELS = "/gps/fix", "/wheels/odometry"


def field_sim():
    return simulated(seconds=1)


def _channel(topic, type_name):
    return Channel(topic, type_name, types.definition(type_name, ros1=False))


def _beside(t_ns, number):
    store = types.typestore(ros1=False)

    def make(name, *fields):
        return store.types[name.replace("/", "/msg/")](*fields)

    def vector(x):
        return make("geometry_msgs/Vector3", x, 0.0, 0.0)

    header = make("std_msgs/Header", make("builtin_interfaces/Time", *divmod(t_ns, 10**9)), "base")
    status = make("sensor_msgs/NavSatStatus", 0, 1)
    fix = make("sensor_msgs/NavSatFix", header, status, 39.95 + number, -75.19, 12.0, np.ones(9), 2)
    place = make("geometry_msgs/Point", float(number), 0.0, 0.0)
    pose = make("geometry_msgs/Pose", place, make("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0))
    twist = make("geometry_msgs/Twist", vector(1.5), vector(0.25))
    odometry = make(
        "nav_msgs/Odometry",
        header,
        "wheels",
        make("geometry_msgs/PoseWithCovariance", pose, np.arange(36.0)),
        make("geometry_msgs/TwistWithCovariance", twist, np.ones(36)),
    )
    for topic, message in ((GPS, fix), (WHEELS, odometry)):
        data = bytes(store.serialize_cdr(message, message.__msgtype__))
        yield t_ns, _channel(topic, message.__msgtype__), data


@cache
def field_entries():
    entries = [
        (t_ns, _channel(channel.topic, channel.type), data)
        for t_ns, channel, data in entries_of(*field_sim().inputs)
        if "blended" not in channel.topic
    ]
    for number in range(20):
        entries += _beside(entries[0][0] + 1 + number * 50_000_000, number)
    return sorted(entries, key=lambda entry: entry[0])


def sent_by_topic():
    topics = {}
    for _, channel, data in field_entries():
        topics.setdefault(channel.topic, []).append(data)
    return topics


def field_bag(path):
    with BagWriter(path, "mcap") as bag:
        for t_ns, channel, data in field_entries():
            bag.write(channel.topic, channel.type, t_ns, data)
    return path
