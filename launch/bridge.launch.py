"""Publish rectified depth and synced events from a live rig or bag:=A,B, and store nothing."""

from mvsec_bridge.nodes.launch import plans
from mvsec_bridge.nodes.launch.actions import description


def generate_launch_description():
    return description(__file__, plans.bridge, plans.PLAYING)
