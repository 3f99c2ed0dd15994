"""The TF frames that the outputs carry and that ``rig_tf`` publishes."""

WORLD = "world"


def optical_frame(camera: str, rectified: bool) -> str:
    return f"mvsec_{camera}_rect_optical" if rectified else f"mvsec_{camera}_optical"


def imu_frame(camera: str) -> str:
    return f"mvsec_{camera}_imu"
