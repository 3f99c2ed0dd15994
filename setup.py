"""Package metadata, kept here because colcon reads it from setup.py."""

from glob import glob

from setuptools import find_packages, setup

NAME = "mvsec_bridge"

setup(
    name=NAME,
    version="0.1.0",
    description="Stereo event cameras, live or from files, to rectified depth and Parquet episodes",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={"": ["py.typed", "*.html", "*.js", "*.css", "*.msg", "*.xml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", glob("config/*.*")),
    ],
    install_requires=[],
    entry_points={"console_scripts": ["mvsec-bridge = mvsec_bridge.cli.app:main"]},
)
