"""Replay an MVSEC sequence, bag:=X_data.bag,X_gt.bag, with every output and the rig on TF."""

from mvsec_bridge.nodes.launch import plans
from mvsec_bridge.nodes.launch.actions import description


def generate_launch_description():
    output = {"output": "A dataset to record into as well. By default, nothing is stored."}
    return description(
        __file__, plans.replay, plans.PLAYING | output, config="{config}/mvsec.yaml", tf="true"
    )
