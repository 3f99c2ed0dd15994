"""Publish rectified depth and synced events from a live rig or bag:=A,B, and store nothing."""

from mvsec_bridge.nodes import launch_plans as plans
from mvsec_bridge.nodes.launching import description


def generate_launch_description():
    return description(__file__, plans.bridge, plans.PLAYING)
