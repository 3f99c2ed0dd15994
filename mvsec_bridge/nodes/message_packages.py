"""Find the message packages that ROS 2 lacks, have them built, and load them unsourced."""

import ctypes
import fcntl
import hashlib
import importlib
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mvsec_bridge.nodes.environment import require_ros
from mvsec_bridge.nodes.message_compiler import OURS, SITE, MessageTypeError, compile_packages
from mvsec_bridge.wire.types import MSG_FOLDER

SETUP_SCRIPT = "mvsec_bridge_msgs.sh"


def known_packages() -> list[str]:
    return sorted(folder.name for folder in MSG_FOLDER.iterdir() if folder.is_dir())


def package_of(type_name: str) -> str:
    return type_name.partition("/")[0]


def missing(packages: Iterable[str]) -> list[str]:
    """Return those of the packages that we can build and that are not installed yet."""
    _extend_path()
    return [
        name
        for name in known_packages()
        if name in set(packages) and (not _location(name) or _is_outdated(name))
    ]


def build(
    packages: Iterable[str],
    prefix: Path | None = None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> list[str]:
    """Build and return those of the packages that are missing.

    With a ``prefix``, it gets every package that ROS 2 does not bring, and is remembered.
    """
    require_ros("building message packages")
    wanted = list(packages)
    if not prefix and not missing(wanted):
        return []
    target = (prefix or install_prefix()).resolve()
    (target / SITE).mkdir(parents=True, exist_ok=True)
    with (target / ".mvsec_bridge.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        todo = missing(wanted)
        if prefix:
            todo = [
                name
                for name in wanted
                if (not (target / SITE / name).exists() or _is_outdated(name))
                and (name in todo or _is_ours(name))
            ]
        if todo:
            compile_packages([MSG_FOLDER / name for name in todo], target, progress)
    if target != Path(sys.prefix).resolve():
        lines = [
            f"export {name}={shlex.quote(folder)}${{{name}:+:${name}}}\n"
            for name, folder in _search_folders(target).items()
        ]
        (target / SETUP_SCRIPT).write_text("".join(lines))
    if prefix:
        _pointer().parent.mkdir(parents=True, exist_ok=True)
        _pointer().write_text(str(target))
    return todo


def message_class(type_name: str) -> Any:
    """Import ``package/msg/Type``, from ROS 2 or from what ``build`` installed."""
    package, name = package_of(type_name), type_name.rpartition("/")[2]
    _extend_path()
    try:
        if package not in sys.modules and _is_ours(package):
            # The middleware opens these by bare name, which finds a library that is already loaded.
            lib = Path(_location(package)).parents[2]
            for library in sorted(lib.glob(f"lib{package}__rosidl_*.so")):
                ctypes.CDLL(str(library))
        return getattr(importlib.import_module(f"{package}.msg"), name)
    except (ImportError, AttributeError, OSError, ValueError) as error:
        remedy = (
            "Run: mvsec-bridge build-msgs"
            if missing([package])
            else f"Source the workspace that holds {package}."
        )
        raise MessageTypeError(f"Cannot load the type {type_name} ({error}). {remedy}") from error


def install_prefix() -> Path:
    """Return the remembered prefix, else the virtual environment of the wheels, else a cache."""
    if _pointer().exists():
        return Path(_pointer().read_text())
    beside_wheels = Path(_location("rclpy")).parent == Path(sys.prefix, SITE)
    if beside_wheels and sys.prefix != sys.base_prefix and os.access(sys.prefix, os.W_OK):
        return Path(sys.prefix)
    return _pointer().parent


def search_environment() -> dict[str, str]:
    """Return the variables with which programs other than ours find the built packages."""
    return {
        name: os.pathsep.join(filter(None, [os.environ.get(name), folder]))
        for name, folder in _search_folders(install_prefix()).items()
    }


def _search_folders(prefix: Path) -> dict[str, str]:
    return {
        "AMENT_PREFIX_PATH": str(prefix),
        "LD_LIBRARY_PATH": str(prefix / "lib"),
        "PYTHONPATH": str(prefix / SITE),
    }


def _pointer() -> Path:
    """Return the file that remembers a prefix. Each pair of Python and ROS 2 has its own."""
    key = hashlib.sha256(f"{sys.prefix} {SITE} {_location('rclpy')}".encode()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "mvsec_bridge" / f"msgs-{key}" / "prefix.txt"


def _extend_path() -> None:
    site = str(install_prefix() / SITE)
    if site not in sys.path:
        sys.path.append(site)
    # Another process may have built a package since the last look.
    PathFinder.invalidate_caches()


def _location(package: str) -> str:
    """Return the folder of an importable package. A source folder of the same name is none."""
    spec = find_spec(package)
    return os.path.dirname(spec.origin) if spec and spec.origin else ""


def _is_ours(package: str) -> bool:
    return Path(_location(package), OURS).exists()


def _is_outdated(package: str) -> bool:
    """Tell whether an earlier release built this package, with fewer types."""
    if not (_location(package) and _is_ours(package)):
        return False
    built = Path(_location(package)).parents[3] / "share" / package / "msg"
    return not all((built / path.name).exists() for path in (MSG_FOLDER / package).iterdir())
