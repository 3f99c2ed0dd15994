"""Record two DAVIS cameras through libcaer_driver, with a cable from left sync-out to right."""

from mvsec_bridge.nodes.launch import plans
from mvsec_bridge.nodes.launch.actions import description


def generate_launch_description():
    cameras = {
        "left": "The serial number of the left camera, which is the master.",
        "right": "The serial number of the right camera.",
    }
    return description(
        __file__,
        plans.libcaer_rig,
        cameras | plans.DRIVERS | plans.OUTPUT,
        config="{config}/stereo_rig.yaml",
        driver_config="{config}/libcaer_driver.yaml",
    )
