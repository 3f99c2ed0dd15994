"""Datasets for the report's tests, and ways to read its figures."""

import tempfile
from functools import cache
from pathlib import Path

import yaml

from mvsec_bridge import convert
from mvsec_bridge.report import dataset_figures
from support.simulated import simulated

_FOLDER = tempfile.TemporaryDirectory(prefix="mvsec_bridge_reports_")


def converted(simulation, change_calibration=None, **settings):
    folder = Path(tempfile.mkdtemp(dir=_FOLDER.name))
    camchain = yaml.safe_load(simulation.camchain.read_text())
    if change_calibration:
        change_calibration(camchain)
    (folder / "rig.yaml").write_text(yaml.safe_dump(camchain))
    convert(simulation.inputs, folder / "dataset", calibration=folder / "rig.yaml", **settings)
    return folder / "dataset"


def without(*streams):
    return {"topics": dict.fromkeys(streams, "none")}


NO_VISENSOR = "image_vi_left", "image_vi_right", "imu_visensor", "cust_imu"


@cache
def clean_dataset():
    return converted(simulated(seconds=1), **without(*NO_VISENSOR))


def assessed(dataset):
    (episode,) = dataset_figures(dataset)["episodes"]
    return episode


def by_stream(items):
    return {item["stream"]: item for item in items}


def clocks(episode):
    return by_stream(episode["figures"]["motion"]["clocks"])


def complaints(episode, subject):
    checks = (check for check in episode["checks"] if check["level"] in ("warning", "bad"))
    return " ".join(f"{c['text']} {c['remedy']}" for c in checks if c["subject"] == subject)
