"""Environment variables for ROS 2 processes. Nothing here imports ROS."""

import os
import random
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from mvsec_bridge.model.errors import BridgeError, MissingExtraError

_OWN_PROFILE_VARIABLES = (
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "FASTDDS_BUILTIN_TRANSPORTS",
)
_OWN_PROFILE_FILES = ("DEFAULT_FASTDDS_PROFILES.xml", "DEFAULT_FASTRTPS_PROFILES.xml")
# Higher domains put their ports among Linux's ephemeral ones, and lower ones are often in use.
_PRIVATE_DOMAINS = range(20, 100)


def require_ros(feature: str) -> None:
    if find_spec("rclpy") is None:
        raise MissingExtraError(f"Without a sourced ROS 2, {feature}", "ros")


def ros_prefixes() -> list[Path]:
    """Return where ROS 2 packages are installed: sourced workspaces, then the wheels' prefix."""
    sourced = os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
    return [Path(prefix) for prefix in (*sourced, sys.prefix) if prefix]


def profile_environment() -> dict[str, str]:
    """Return the variable that selects our Fast DDS profile, or none if the user has their own."""
    if any(map(os.environ.get, _OWN_PROFILE_VARIABLES)) or any(
        map(os.path.exists, _OWN_PROFILE_FILES)
    ):
        return {}
    # Fast DDS 3 renamed its library, the variable and an element, and each refuses the other's.
    if any(any(prefix.glob("lib/libfastdds.so*")) for prefix in ros_prefixes()):
        return {"FASTDDS_DEFAULT_PROFILES_FILE": str(Path(__file__).with_name("fastdds3.xml"))}
    return {"FASTRTPS_DEFAULT_PROFILES_FILE": str(Path(__file__).with_name("fastdds.xml"))}


@contextmanager
def private_domain() -> Iterator[dict[str, str]]:
    """Reserve a domain that is not in use, and give the variables that keep it on loopback."""
    for domain in random.SystemRandom().sample(_PRIVATE_DOMAINS, len(_PRIVATE_DOMAINS)):
        ports = 7400 + 250 * domain
        with socket.socket(type=socket.SOCK_DGRAM) as reservation:
            try:
                # RTPS leaves a domain's sixth port free, and gives its eleventh to the first node.
                reservation.bind(("127.0.0.1", ports + 5))
                with socket.socket(type=socket.SOCK_DGRAM) as probe:
                    probe.bind(("127.0.0.1", ports + 10))
            except OSError:
                continue
            variables = {
                "ROS_DOMAIN_ID": str(domain),
                "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
                "ROS_STATIC_PEERS": "",
                "ROS_DISCOVERY_SERVER": "",
            }
            if os.environ.get("ROS_DISTRO") == "humble":
                variables["ROS_LOCALHOST_ONLY"] = "1"
            yield variables
            return
    raise BridgeError("ROS domains 20 to 99 are all in use. Stop some nodes and try again.")
