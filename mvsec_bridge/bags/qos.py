"""What a recorded QoS profile says."""

import re


def is_latched(qos: str) -> bool:
    """Metadata up to version 8 gives policies as numbers, and later ones as words."""
    return bool(re.search(r"durability:\s*(1|transient_local)\b", qos))
