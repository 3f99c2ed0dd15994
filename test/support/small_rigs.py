"""Bags of one second from rigs that are not MVSEC's, and their camchains."""

import numpy as np
import yaml

from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.model.samples import Events
from mvsec_bridge.wire import encode, types
from support.bag_files import START_NS
from support.wire_messages import header, serialised

STAMPS_NS = [START_NS + step * 50_000_000 for step in range(20)]


def write_rig(path, topics):
    """Each topic has a type, and a function from a stamp to a ROS 1 message."""
    with BagWriter(path, "ros1") as bag:
        for t_ns in STAMPS_NS:
            for name, (type_name, make) in topics.items():
                bag.write(name, type_name, t_ns, make(t_ns))
    return path


def write_chain(folder, cameras):
    chain = {f"cam{number}": camera for number, camera in enumerate(cameras)}
    (folder / "camchain.yaml").write_text(yaml.safe_dump(chain))


def events(size=(346, 260), pixels=((5, 5),)):
    x, y = np.ascontiguousarray(np.array(pixels, np.uint16).T)

    def make(t_ns):
        sample = Events(np.full(len(x), t_ns - 1000), x, y, np.ones(len(x), bool), *size)
        return encode.events(sample, t_ns, "", True)

    return types.EVENT_ARRAY, make


def pictures(pixels, frame_id="optical"):
    return types.IMAGE, lambda t_ns: encode.image(pixels, t_ns, frame_id, True)


def blank(size=(346, 260)):
    return pictures(np.zeros(size[::-1], np.uint8))


def message(type_name, fields):
    """``fields`` gives a message's fields from its stamp."""
    return type_name, lambda t_ns: serialised("ros1", type_name, **fields(t_ns))[0]


def seconds(t_ns):
    return (t_ns - START_NS) / 1e9


def _place(x_m):
    return {"x": x_m, "y": 0.0, "z": 0.0}, {"x": 0.0, "y": 0.0, "z": 0.0, "w": 1.0}


def poses(speed_m_s):
    def make(t_ns):
        values = np.array([speed_m_s * seconds(t_ns), 0, 0, 0, 0, 0, 1.0])
        return encode.pose(t_ns, values, "world", True)

    return types.POSE, make


def odometry(child, speed_m_s):
    def fields(t_ns):
        pose = dict(
            zip(("position", "orientation"), _place(speed_m_s * seconds(t_ns)), strict=True)
        )
        return {"header": header(t_ns, "odom"), "child_frame_id": child, "pose": {"pose": pose}}

    return message(types.ODOMETRY, fields)


def tf(parent, child, speed_m_s=0.0):
    def fields(t_ns):
        link = dict(
            zip(("translation", "rotation"), _place(speed_m_s * seconds(t_ns)), strict=True)
        )
        one = {"header": header(t_ns, parent), "child_frame_id": child, "transform": link}
        return {"transforms": [one]}

    return message(types.TF, fields)
