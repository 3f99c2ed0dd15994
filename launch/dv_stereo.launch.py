"""Record two DAVIS cameras through dv-ros2, with a cable from left sync-out to right."""

from mvsec_bridge.nodes.launch import plans
from mvsec_bridge.nodes.launch.actions import description


def generate_launch_description():
    cameras = {
        "left": "The name of the left camera, which is the master, such as DAVIS346_00000499.",
        "right": "The name of the right camera.",
    }
    return description(
        __file__,
        plans.dv_rig,
        cameras | plans.DRIVERS | plans.OUTPUT,
        config="{config}/stereo_rig.yaml",
        driver_config="{config}/dv_ros2_capture.yaml",
    )
