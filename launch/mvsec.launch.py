"""Replay an MVSEC sequence, bag:=X_data.bag,X_gt.bag, with every output and the rig on TF."""

from mvsec_bridge.nodes import launch_plans as plans
from mvsec_bridge.nodes.launching import description


def generate_launch_description():
    output = {"output": "A dataset to record into as well. By default, nothing is stored."}
    return description(
        __file__, plans.replay, plans.PLAYING | output, config="{config}/mvsec.yaml", tf="true"
    )
