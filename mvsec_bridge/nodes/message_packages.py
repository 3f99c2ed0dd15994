"""Build the message packages that ROS 2 lacks, and load them with nothing sourced."""

import ctypes
import fcntl
import hashlib
import importlib
import logging
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.nodes.environment import require_ros, ros_prefixes
from mvsec_bridge.wire.types import MSG_FOLDER

log = logging.getLogger(__name__)

SETUP_SCRIPT = "mvsec_bridge_msgs.sh"

_DEPENDENCIES = ("builtin_interfaces", "std_msgs", "geometry_msgs")
_SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"

_CMAKE_LISTS = """\
cmake_minimum_required(VERSION 3.21)
project({package} C CXX)
foreach(package ament_cmake rosidl_default_generators {dependencies})
  find_package(${{package}} REQUIRED)
endforeach()
rosidl_generate_interfaces({package} {files} DEPENDENCIES {dependencies})
# The wheels name include folders of the machine that built them, which CMake refuses.
get_directory_property(targets IMPORTED_TARGETS)
list(FILTER targets INCLUDE REGEX "__rosidl_generator_py$")
set_property(TARGET ${{targets}} PROPERTY INTERFACE_INCLUDE_DIRECTORIES "")
ament_export_dependencies(rosidl_default_runtime)
ament_package()
"""
_PACKAGE_XML = """\
<package format="3">
  <name>{package}</name>
  <version>0.0.0</version>
  <description>Message definitions built by mvsec_bridge</description>
  <maintainer email="maintainers@example.org">mvsec_bridge maintainers</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
"""


class MessageTypeError(BridgeError):
    """A message type is not installed, and cannot be built."""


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


def build(packages: Iterable[str], prefix: Path | None = None) -> list[str]:
    """Build and return those of the packages that are missing.

    With a ``prefix``, it gets every package that ROS 2 does not bring, and is remembered.
    """
    require_ros("building message packages")
    wanted = list(packages)
    if not prefix and not missing(wanted):
        return []
    target = (prefix or install_prefix()).resolve()
    (target / _SITE).mkdir(parents=True, exist_ok=True)
    with (target / ".mvsec_bridge.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        todo = missing(wanted)
        if prefix:
            todo = [
                name
                for name in wanted
                if (not (target / _SITE / name).exists() or _is_outdated(name))
                and (name in todo or _is_ours(name))
            ]
        if todo:
            tools = _tools(todo)
            log.info("Building %s into %s. This is needed only once.", ", ".join(todo), target)
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(lambda name: _build_one(name, target, tools), todo))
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
    beside_wheels = Path(_location("rclpy")).parent == Path(sys.prefix, _SITE)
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
        "PYTHONPATH": str(prefix / _SITE),
    }


def _pointer() -> Path:
    """Return the file that remembers a prefix. Each pair of Python and ROS 2 has its own."""
    key = hashlib.sha256(f"{sys.prefix} {_SITE} {_location('rclpy')}".encode()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "mvsec_bridge" / f"msgs-{key}" / "prefix.txt"


def _extend_path() -> None:
    site = str(install_prefix() / _SITE)
    if site not in sys.path:
        sys.path.append(site)
    # Another process may have built a package since the last look.
    PathFinder.invalidate_caches()


def _location(package: str) -> str:
    """Return the folder of an importable package. A source folder of the same name is none."""
    spec = find_spec(package)
    return os.path.dirname(spec.origin) if spec and spec.origin else ""


def _is_ours(package: str) -> bool:
    return Path(_location(package), ".mvsec_bridge").exists()


def _is_outdated(package: str) -> bool:
    """Tell whether an earlier release built this package, with fewer types."""
    if not (_location(package) and _is_ours(package)):
        return False
    built = Path(_location(package)).parents[3] / "share" / package / "msg"
    return not all((built / path.name).exists() for path in (MSG_FOLDER / package).iterdir())


def _tools(packages: list[str]) -> dict[str, str]:
    """Return the environment of a build, or say which tool it lacks."""
    path = os.pathsep.join([os.environ.get("PATH", ""), sysconfig.get_path("scripts")])
    needs = {"cmake": "cmake", os.environ.get("CXX", "c++").split()[0]: "a C++ compiler"}
    for program, name in needs.items():
        if not shutil.which(program, path=path):
            raise MessageTypeError(
                f"Building {', '.join(packages)} needs {name}, and {program} is not on PATH. "
                "On Ubuntu, run: sudo apt install g++ cmake python3-dev"
            )
    prefixes = os.pathsep.join(map(str, ros_prefixes()))
    return os.environ | {
        "PATH": path,
        "AMENT_PREFIX_PATH": prefixes,
        "CMAKE_PREFIX_PATH": prefixes,
        "CMAKE_GENERATOR": "Ninja" if shutil.which("ninja", path=path) else "Unix Makefiles",
    }


def _build_one(package: str, prefix: Path, environment: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory(prefix="mvsec_bridge_") as folder:
        source = Path(folder, "source")
        shutil.copytree(MSG_FOLDER / package, source / "msg")
        files = " ".join(f"msg/{path.name}" for path in sorted(source.glob("msg/*.msg")))
        (source / "CMakeLists.txt").write_text(
            _CMAKE_LISTS.format(package=package, files=files, dependencies=" ".join(_DEPENDENCIES))
        )
        (source / "package.xml").write_text(_PACKAGE_XML.format(package=package))
        definitions = {
            "BUILD_TESTING": "OFF",
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_INSTALL_PREFIX": prefix,
            "CMAKE_INSTALL_RPATH": "$ORIGIN;$ORIGIN/../../..",
            "PYTHON_INSTALL_DIR": _SITE,
            "Python3_EXECUTABLE": sys.executable,
        }
        configure = ["-S", "source", "-B", "build", *(f"-D{k}={v}" for k, v in definitions.items())]
        steps = (configure, ["--build", "build", "--parallel", "4"], ["--install", "build"])
        report = prefix / f"{package}-build.log"
        with report.open("w") as output:
            for step in steps:
                if subprocess.call(
                    ["cmake", *step],
                    cwd=folder,
                    env=environment | {"DESTDIR": f"{folder}/staged"},
                    stdout=output,
                    stderr=output,
                ):
                    raise MessageTypeError(
                        f"Building {package} failed; {report} says why. It needs Python's headers "
                        "and ROS 2's rosidl_default_generators, which the 'ros' extra holds."
                    )
        report.unlink()
        _install(package, Path(folder, "staged", *prefix.parts[1:]), prefix)


def _install(package: str, staged: Path, prefix: Path) -> None:
    """Make the Python package appear last and at once, so that nobody imports half of it."""
    hidden = f"{_SITE}/.{package}"
    (staged / _SITE / package).rename(staged / hidden)
    (staged / hidden / ".mvsec_bridge").touch()
    shutil.copytree(staged, prefix, dirs_exist_ok=True)
    (prefix / hidden).rename(prefix / _SITE / package)
