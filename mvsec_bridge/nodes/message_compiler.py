"""Compiles message packages with CMake, all in one project, so that they share its slow start."""

import logging
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.nodes.environment import ros_prefixes
from mvsec_bridge.runtime.executors import THREADS

log = logging.getLogger(__name__)

SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
OURS = ".mvsec_bridge"
"""A file that marks a Python package as built here."""

_FLAGS = "-O1 -DNDEBUG"
_CONFIGURING_SHARE = 0.2
# How CMake tells that it has come to a package, and how Ninja and Make tell how far they are.
_PROGRESS = re.compile(r"-- Package (\d+)/(\d+)|\[(\d+)/(\d+)\]|\[ *(\d+)%\]")

_PROJECT = """\
cmake_minimum_required(VERSION 3.21)
project(mvsec_bridge_msgs C CXX)
find_package(Python3 REQUIRED COMPONENTS Interpreter Development NumPy)
# Each generator would search for Python again. An empty module leaves this result in force.
file(WRITE ${CMAKE_BINARY_DIR}/found/FindPython3.cmake "")
list(PREPEND CMAKE_MODULE_PATH ${CMAKE_BINARY_DIR}/found)
set(AMENT_CMAKE_UNINSTALL_TARGET OFF)
foreach(needed ament_cmake rosidl_default_generators builtin_interfaces std_msgs geometry_msgs)
  find_package(${needed} REQUIRED)
endforeach()
# The wheels name include folders of the machine that built them, which CMake refuses.
get_directory_property(targets IMPORTED_TARGETS)
list(FILTER targets INCLUDE REGEX "__rosidl_generator_py$")
set_property(TARGET ${targets} PROPERTY INTERFACE_INCLUDE_DIRECTORIES "")
# Most of a file's time goes to the standard headers, or to Python's.
file(WRITE ${CMAKE_BINARY_DIR}/python.c "")
add_library(python_headers OBJECT ${CMAKE_BINARY_DIR}/python.c)
set_target_properties(python_headers PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(python_headers Python3::Module)
target_precompile_headers(python_headers PRIVATE <Python.h>)
file(WRITE ${CMAKE_BINARY_DIR}/headers.cpp "")
add_library(headers OBJECT ${CMAKE_BINARY_DIR}/headers.cpp)
set_target_properties(headers PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_STANDARD 17)
target_compile_options(headers PRIVATE -Wpedantic)
target_precompile_headers(headers PRIVATE <algorithm> <array> <bitset> <functional> <iomanip>
  <limits> <map> <memory> <sstream> <stdexcept> <string> <vector> <codecvt>)
list(LENGTH PACKAGES count)
set(done 0)
foreach(package ${PACKAGES})
  message(STATUS "Package ${done}/${count}")
  add_subdirectory(${package})
  math(EXPR done "${done} + 1")
endforeach()
"""
_PACKAGE = """\
project({package} C CXX)
rosidl_generate_interfaces({package} {files} DEPENDENCIES {dependencies})
# Only GCC passes over precompiled headers whose flags do not fit.
get_directory_property(targets BUILDSYSTEM_TARGETS)
foreach(target ${{targets}})
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU OR NOT CMAKE_C_COMPILER_ID STREQUAL GNU)
  elseif(target MATCHES "^{package}__rosidl_typesupport_(cpp|fastrtps_c|.*_cpp)$")
    target_precompile_headers(${{target}} REUSE_FROM headers)
  elseif(target MATCHES "^{package}(__rosidl_generator_py|_s__rosidl_.*)$")
    target_precompile_headers(${{target}} REUSE_FROM python_headers)
  endif()
endforeach()
# Nothing reads the egg-info, which takes setuptools longer than any file takes to compile.
if(TARGET ament_cmake_python_build_{package}_egg)
  set_target_properties(ament_cmake_python_build_{package}_egg PROPERTIES EXCLUDE_FROM_ALL ON)
  file(MAKE_DIRECTORY ${{PROJECT_BINARY_DIR}}/ament_cmake_python/{package}/{package}.egg-info)
endif()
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


def compile_packages(
    definitions: Sequence[Path], prefix: Path, progress: Callable[[float], None]
) -> None:
    """Each of ``definitions`` is a folder of ``.msg`` files, with its package's name."""
    packages = [folder.name for folder in definitions]
    environment, names = _environment(packages), ", ".join(packages)
    log.info("Building %s into %s. This is needed only once.", names, prefix)
    options = {
        "BUILD_TESTING": "OFF",
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_C_FLAGS_RELEASE": _FLAGS,
        "CMAKE_CXX_FLAGS_RELEASE": _FLAGS,
        "CMAKE_INSTALL_PREFIX": prefix,
        "CMAKE_INSTALL_RPATH": "$ORIGIN;$ORIGIN/../../..",
        "PACKAGES": ";".join(packages),
        "PYTHON_INSTALL_DIR": SITE,
        "Python3_EXECUTABLE": sys.executable,
    }
    configure = ["-S", "source", "-B", "build", *(f"-D{k}={v}" for k, v in options.items())]
    steps = configure, ["--build", "build", "--parallel", str(THREADS + 1)], ["--install", "build"]
    report = prefix / f"{packages[0]}-build.log"
    with tempfile.TemporaryDirectory(prefix="mvsec_bridge_") as folder, report.open("w") as output:
        _write_sources(definitions, Path(folder, "source"))
        for step in steps:
            with subprocess.Popen(
                ["cmake", *step],
                cwd=folder,
                env=environment | {"DESTDIR": f"{folder}/staged"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            ) as process:
                for line in process.stdout or ():
                    output.write(line)
                    if told := _PROGRESS.match(line):
                        progress(_fraction(told))
            if process.returncode:
                raise MessageTypeError(
                    f"Building {names} failed; {report} says why. It needs Python's headers "
                    "and ROS 2's rosidl_default_generators, which the 'ros' extra holds."
                )
        _install(packages, Path(folder, "staged", *prefix.parts[1:]), prefix)
    report.unlink()


def _fraction(told: re.Match[str]) -> float:
    done, count = [*map(int, filter(None, told.groups())), 100][:2]
    if told[1]:
        return _CONFIGURING_SHARE * done / count
    return _CONFIGURING_SHARE + (1 - _CONFIGURING_SHARE) * done / count


def _environment(packages: Sequence[str]) -> dict[str, str]:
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


def _write_sources(definitions: Sequence[Path], source: Path) -> None:
    for folder in definitions:
        package = folder.name
        paths = sorted(shutil.copytree(folder, source / package / "msg").iterdir())
        named = re.findall(r"(?m)^(\w+)/", "\n".join(path.read_text() for path in paths))
        lists = _PACKAGE.format(
            package=package,
            files=" ".join(f"msg/{path.name}" for path in paths),
            dependencies=" ".join(sorted(set(named) - {package})),
        )
        (source / package / "CMakeLists.txt").write_text(lists)
        (source / package / "package.xml").write_text(_PACKAGE_XML.format(package=package))
    (source / "CMakeLists.txt").write_text(_PROJECT)


def _install(packages: Sequence[str], staged: Path, prefix: Path) -> None:
    """Make each Python package appear last and at once, so that nobody imports half of it."""
    for package in packages:
        (staged / SITE / package / OURS).touch()
        (staged / SITE / package).rename(staged / SITE / f".{package}")
    shutil.copytree(staged, prefix, dirs_exist_ok=True)
    for package in packages:
        # An earlier release may have built it with fewer types.
        if (prefix / SITE / package / OURS).exists():
            shutil.rmtree(prefix / SITE / package)
        (prefix / SITE / f".{package}").rename(prefix / SITE / package)
