"""The ``rig_tf`` node: the calibrated frames on ``/tf_static``, and the pose on ``/tf``."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mvsec_bridge.model.errors import CalibrationError, SettingsError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.nodes import arguments, frame_ids
from mvsec_bridge.nodes.process import Stop, ros_node, show_parameters, take_parameters
from mvsec_bridge.runtime.entry_point import run_executable
from mvsec_bridge.text.config import load_settings

if TYPE_CHECKING:
    from mvsec_bridge.model.calibration import Calibration
    from mvsec_bridge.model.samples import Array

_SPIN_S = 0.1


def rig_tf(ros_args: Sequence[str]) -> None:
    stop = Stop()
    with ros_node("rig_tf", ros_args) as node:
        import rclpy
        from geometry_msgs.msg import PoseStamped, Transform, TransformStamped, Vector3

        from mvsec_bridge.nodes import message_packages
        from mvsec_bridge.nodes.live.graph import Offer
        from mvsec_bridge.wire.types import TF

        given = take_parameters(node, {})
        lidar_frame = str(given.pop("lidar_frame", "") or "velodyne")
        bags = arguments.paths(given.pop("bag", None))
        settings = load_settings(**given)
        in_force = given | settings.to_json() | {"lidar_frame": lidar_frame, "bag": bags}
        show_parameters(node, arguments.RIG_TF | arguments.SETTINGS, in_force)
        root = frame_ids.optical_frame("left", settings.rectify)
        frames = rig_frames(_calibration(settings, bags), settings.rectify, lidar_frame)
        fixed = [_transform(node, root, child, matrix) for child, matrix in frames.items()]

        message_packages.build([message_packages.package_of(TF)])
        tf_message = message_packages.message_class(TF)
        static = node.create_publisher(tf_message, "/tf_static", Offer(TF, latched=True).qos(1))
        static.publish(tf_message(transforms=fixed))
        moving = node.create_publisher(tf_message, "/tf", 100)

        def publish(message: Any) -> None:
            at = message.pose.position
            transform = Transform(
                translation=Vector3(x=at.x, y=at.y, z=at.z), rotation=message.pose.orientation
            )
            stamped = TransformStamped(
                header=message.header, child_frame_id=root, transform=transform
            )
            moving.publish(tf_message(transforms=[stamped]))

        node.create_subscription(PoseStamped, "pose", publish, 100)
        print(f"rig_tf is ready, with {len(fixed)} frames under {root}.", flush=True)
        while not stop:
            rclpy.spin_once(node, timeout_sec=_SPIN_S)


def _calibration(settings: Settings, bags: Sequence[Path]) -> "Calibration":
    """Give the cameras the roles that the recorder gives them, as far as bags or settings tell."""
    from mvsec_bridge.model.description import Description, TopicInfo
    from mvsec_bridge.pipeline.choices.calibration import assigned, choose_calibration
    from mvsec_bridge.pipeline.choices.survey import Survey
    from mvsec_bridge.sources.bag import BagSource

    if bags:
        source = BagSource(bags, settings)
        survey = Survey(source.description, settings, True, source.read)
    else:
        mapped = {stream: TopicInfo(name, "") for stream, name in settings.topics.items() if name}
        survey = Survey(Description("live", mapped), settings, True, None)
    calibration = choose_calibration(survey.description, settings, bags)
    if calibration and calibration.chain:
        calibration = assigned(survey, calibration.chain)
    if calibration is None or "left" not in calibration.cameras:
        raise CalibrationError("rig_tf has no calibration. Set the parameter calibration.")
    return calibration


def rig_frames(calibration: "Calibration", rectify: bool, lidar_frame: str) -> dict[str, "Array"]:
    """Return the pose of every other frame in that of the left view, which the pose topic moves."""
    import numpy as np

    from mvsec_bridge.geometry.view import View
    from mvsec_bridge.model.rig import IMU_CAMERAS, Rig

    in_left = {}
    for name, camera in calibration.cameras.items():
        if name != "left" and camera.T_cam_left is None:
            continue
        T_left_cam = np.eye(4) if camera.T_cam_left is None else np.linalg.inv(camera.T_cam_left)
        for rectified in (False, True):
            T_raw_view = View(camera, rectified).T_raw_view
            in_left[frame_ids.optical_frame(name, rectified)] = T_left_cam @ T_raw_view
    rig = Rig(dict.fromkeys(IMU_CAMERAS, ""), calibration)
    for stream, role in IMU_CAMERAS.items():
        if (T_left_imu := rig.T_left_imu(stream)) is not None:
            in_left[frame_ids.imu_frame(role)] = T_left_imu
    if calibration.T_left_lidar is not None:
        in_left[lidar_frame] = calibration.T_left_lidar
    T_root_left = np.linalg.inv(in_left.pop(frame_ids.optical_frame("left", rectify)))
    return {frame: T_root_left @ T_left_frame for frame, T_left_frame in in_left.items()}


def _transform(node: Any, parent: str, child: str, T_parent_child: "Array") -> Any:
    from geometry_msgs.msg import TransformStamped

    try:
        from tf_transformations import quaternion_from_matrix, translation_from_matrix
    except (ImportError, AttributeError) as error:
        raise SettingsError(
            f"rig_tf cannot import tf_transformations ({error}). Install that ROS 2 package, and "
            "with NumPy 2 also transforms3d 0.4.2 or later."
        ) from error

    message = TransformStamped(child_frame_id=child)
    message.header.frame_id, message.header.stamp = parent, node.get_clock().now().to_msg()
    at, turn = message.transform.translation, message.transform.rotation
    at.x, at.y, at.z = map(float, translation_from_matrix(T_parent_child))
    turn.x, turn.y, turn.z, turn.w = map(float, quaternion_from_matrix(T_parent_child))
    return message


def main() -> None:
    run_executable(rig_tf)


if __name__ == "__main__":
    main()
