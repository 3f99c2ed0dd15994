"""The files that make this an ament package. All other metadata is in setup.cfg."""

from glob import glob

from setuptools import setup

NAME = "mvsec_bridge"

setup(
    # Not in setup.cfg, where it becomes an object that colcon cannot read back.
    python_requires=">=3.10",
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", glob("config/*.*")),
        # For ros2 run. As console scripts, pip would put names such as `bridge` on the PATH.
        (f"lib/{NAME}", glob("scripts/*")),
    ],
)
