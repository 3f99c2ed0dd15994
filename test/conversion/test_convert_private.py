"""No folder of this machine is named in a dataset or a report."""

import json
import shutil
from pathlib import Path

import pytest
from support.running import cli, error_line

import mvsec_bridge
from mvsec_bridge.model.names import paths_in, without_folders

SAMPLE = Path(__file__).parents[1] / "data" / "first-release"
PRIVATE = "hush one, hush two"


def assert_no_folder(*outputs):
    files = [path for output in outputs for path in (output, *output.rglob("*")) if path.is_file()]
    assert files
    for path in files:
        assert b"hush" not in path.read_bytes(), path
        assert str(outputs[0].parent).encode() not in path.read_bytes(), path


@pytest.mark.parametrize("options", [(), ("--jobs", 2, "--calibration", PRIVATE)])
def test_calibrations_and_damaged_files_are_stored_by_name(tmp_path, options):
    folder = shutil.copytree(SAMPLE / "inputs" / "gyro_first", tmp_path / PRIVATE / "walk").parent
    shutil.copy(SAMPLE / "inputs" / "lenses" / "clean.yaml", folder / "camchain.yaml")
    shutil.copy(SAMPLE / "inputs" / "clean.bag", folder)
    with (folder / "walk" / "events.txt").open("a") as file:
        file.write("0.3 one 2 1\n")
    result = cli("convert", PRIVATE, "-o", "out", *options, cwd=tmp_path)
    assert f"{PRIVATE}/walk" in error_line(result)
    manifest = json.loads((tmp_path / "out" / "episodes" / "000001.json").read_text())
    assert manifest["plan"]["calibration"]["origin"] == "camchain.yaml"
    assert "Calibration: camchain.yaml." in manifest["plan"]["notes"]
    assert manifest["losses"][0]["detail"].startswith("walk/events.txt")
    assert_no_folder(tmp_path / "out")


def test_the_paths_in_an_old_manifest_are_not_passed_on(tmp_path):
    old = shutil.copytree(SAMPLE.parent / "format-1", tmp_path / "old")
    path = old / "episodes" / "000000.json"
    manifest = json.loads(path.read_text().replace("camchain-", "/home/hush hush/camchain-"))
    detail = "/home/hush hush/sim_room1_gt.bag is cut short. Copy it again."
    manifest["losses"] = [{"stream": "", "cause": "truncated", "messages": 0, "detail": detail}]
    manifest["source"]["inputs"] = ["/home/hush/take.bag"]
    path.write_text(json.dumps(manifest))
    assert cli("report", old, "-o", tmp_path / "report.html").returncode == 0
    assert "sim_room1_gt.bag is cut short" in (tmp_path / "report.html").read_text()
    mvsec_bridge.convert(old, tmp_path / "new")
    assert_no_folder(tmp_path / "new", tmp_path / "report.html")


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        (
            "/a b/c/x.bag or my d/y.bag, /davis/left/imu: bad",
            "x.bag or y.bag, /davis/left/imu: bad",
        ),
        ("3 files that /a b/run/rgb.txt lists are gone", "3 files that run/rgb.txt lists are gone"),
        ("a/link/other.mcap is cut. Mend /dvs/events.", "other.mcap is cut. Mend /dvs/events."),
    ],
)
def test_paths_are_told_from_topics(stored, shown):
    assert without_folders(stored, paths_in(stored, ["x.bag", "y.bag", "run"])) == shown
