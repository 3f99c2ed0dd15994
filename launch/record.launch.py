"""Record a live rig into a dated folder, or play bag:=A,B into output:=DIR and exit."""

from mvsec_bridge.nodes.launch import plans
from mvsec_bridge.nodes.launch.actions import description


def generate_launch_description():
    return description(__file__, plans.recorder, plans.OUTPUT | plans.PLAYING)
