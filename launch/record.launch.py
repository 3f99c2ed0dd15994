"""Record a live rig into a dated folder, or play bag:=A,B into output:=DIR and exit."""

from mvsec_bridge.nodes import launch_plans as plans
from mvsec_bridge.nodes.launching import description


def generate_launch_description():
    return description(__file__, plans.recorder, plans.OUTPUT | plans.PLAYING)
