"""The message types that we read: their names, their kinds and their definitions."""

from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.streams import Kind

if TYPE_CHECKING:
    from rosbags.interfaces.typing import Typesdict
    from rosbags.typesys.store import Typestore

MSG_FOLDER = Path(__file__).parent / "msg"
"""Holds ``<package>/<Type>.msg``, in ROS 2 syntax, for the types that ROS may lack."""

EVENT_ARRAY = "dvs_msgs/msg/EventArray"
EVENT_PACKET = "event_camera_msgs/msg/EventPacket"
IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
CLOUD = "sensor_msgs/msg/PointCloud2"
IMU = "sensor_msgs/msg/Imu"
VISENSOR_IMU = "visensor_node/msg/visensor_imu"
POSE = "geometry_msgs/msg/PoseStamped"
POSE_WITH_COVARIANCE = "geometry_msgs/msg/PoseWithCovarianceStamped"
TRANSFORM = "geometry_msgs/msg/TransformStamped"
ODOMETRY = "nav_msgs/msg/Odometry"
DV_TRIGGER = "dv_ros2_msgs/msg/Trigger"
TF = "tf2_msgs/msg/TFMessage"

_ROS1_TF = "tf/msg/tfMessage"
_ROS2_VISENSOR_IMU = "visensor_node/msg/VisensorImu"

# ROS 2 has no tf package, and builds only types whose names are in CamelCase.
_ROS2_NAMES = {_ROS1_TF: TF, VISENSOR_IMU: _ROS2_VISENSOR_IMU}

_LOOK_ALIKES = {
    "dv_ros_msgs/msg/EventArray": EVENT_ARRAY,
    "dv_ros2_msgs/msg/EventArray": EVENT_ARRAY,
    "prophesee_event_msgs/msg/EventArray": EVENT_ARRAY,
    "event_array_msgs/msg/EventArray": EVENT_PACKET,
    _ROS2_VISENSOR_IMU: VISENSOR_IMU,
    _ROS1_TF: TF,
}

_KINDS: dict[str, Kind] = {
    EVENT_ARRAY: "events",
    EVENT_PACKET: "events",
    IMAGE: "image",
    COMPRESSED_IMAGE: "image",
    CAMERA_INFO: "camera_info",
    CLOUD: "lidar",
    IMU: "imu",
    VISENSOR_IMU: "imu",
    POSE: "pose",
    POSE_WITH_COVARIANCE: "pose",
    TRANSFORM: "pose",
    ODOMETRY: "pose",
    TF: "tf",
    DV_TRIGGER: "triggers",
}


def normal_type(name: str) -> str:
    """Spell a type as ``package/msg/Type``, whether it comes from ROS 1 or ROS 2."""
    return name.replace("/", "/msg/") if name.count("/") == 1 else name


@lru_cache(maxsize=256)
def layout_of(type_name: str) -> str:
    """Return the constant of this module whose fields the type shares, or else its own name."""
    name = normal_type(type_name)
    return _LOOK_ALIKES.get(name, name)


def kind_of(type_name: str) -> Kind | None:
    """Return the kind of stream that a type feeds. Depth and labels count as ``image``."""
    return _KINDS.get(layout_of(type_name))


def can_feed(type_name: str, kind: Kind) -> bool:
    """Tell whether a type can feed a stream. An ``EventPacket`` may hold triggers alone."""
    if kind == "triggers" and layout_of(type_name) == EVENT_PACKET:
        return True
    return kind_of(type_name) == ("image" if kind in ("depth", "seg") else kind)


def ros2_type(type_name: str) -> str:
    """Return the name that a type has in ROS 2."""
    name = normal_type(type_name)
    return _ROS2_NAMES.get(name, name)


def own_types(package: str = "*") -> "Typesdict":
    """Return the types that ``MSG_FOLDER`` defines, also under their ROS 1 names."""
    from rosbags.typesys import get_types_from_msg

    texts = {
        f"{path.parent.name}/msg/{path.stem}": path.read_text(encoding="utf-8")
        for path in MSG_FOLDER.glob(f"{package}/*.msg")
    }
    texts |= {old: texts[new] for old, new in _ROS2_NAMES.items() if new in texts}
    return {name: get_types_from_msg(text, name)[name] for name, text in texts.items()}


@cache
def typestore(ros1: bool) -> "Typestore":
    """Return rosbags' standard types together with ours. The first call takes a moment."""
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    store.register(own_types())
    return store


def definition(type_name: str, ros1: bool) -> str:
    """Return a type's definition followed by those that it uses, as bags store it."""
    name = normal_type(type_name)
    store = typestore(ros1)
    if name not in store.fielddefs:
        raise InputError(f"No definition of {name} is known. Leave its topic out.")
    return store.generate_msgdef(name, ros_version=1 if ros1 else 2)[0]
