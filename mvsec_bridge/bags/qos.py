"""What a recorded QoS profile says."""

import re

DEPTH = 5000
"""The queue that we ask a player for. Its own holds 10 messages."""


def is_latched(qos: str) -> bool:
    """Metadata up to version 8 gives policies as numbers, and later ones as words."""
    return bool(re.search(r"durability:\s*(1|transient_local)\b", qos))


def offered_profiles(latched: bool) -> str:
    """Return rosbag2's text for a reliable publisher with a deep queue, as Humble can read it."""
    unlimited = "{sec: 0, nsec: 0}"
    return (
        f"- history: 1\n  depth: {DEPTH}\n  reliability: 1\n  durability: {1 if latched else 2}\n"
        f"  deadline: {unlimited}\n  lifespan: {unlimited}\n  liveliness: 1\n"
        f"  liveliness_lease_duration: {unlimited}\n  avoid_ros_namespace_conventions: false"
    )
