"""``mvsec-bridge demo``, without ROS and then with it, in one folder."""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from support.ros_rig import assert_same_rows, manifests
from support.running import cli

WITHOUT_ROS = (
    "import sys; sys.modules['rclpy'] = None; from mvsec_bridge.cli.app import main; main()"
)

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    """The folder, empty before, and what the demo printed there on a colour terminal."""
    folder = tmp_path_factory.mktemp("demo")
    command = [sys.executable, "-c", WITHOUT_ROS, "demo", "--seconds", "1"]
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm-256color", "PYTHONIOENCODING": "utf-8"}
    output = subprocess.check_output(
        command, cwd=folder, env=os.environ | terminal, encoding="utf-8"
    )
    return folder, output


def test_without_ros_the_demo_converts_says_so_and_shows_the_result(offline):
    folder, output = offline
    assert "Converting offline instead" in output
    assert "20 frames, 400,000 events" in output
    assert output.count("▀") > 1000
    assert output.splitlines()[-1] == "Report: demo/report.html"
    assert "<html" in (folder / "demo" / "report.html").read_text()
    picture = cv2.imread(str(folder / "demo" / "events_over_depth.png"))
    for half in np.hsplit(picture, 2):
        blue, red = (half[..., channel] == 255 for channel in (0, 2))
        assert min(blue.mean(), red.mean()) > 0.01
        assert len(np.unique(half[~blue & ~red], axis=0)) > 100


def test_run_again_with_ros_it_records_the_same_rows_as_a_new_episode(offline):
    pytest.importorskip("rclpy", reason="ROS 2 is not installed: add the 'ros' extra")
    folder, _ = offline
    result = cli("demo", cwd=folder)
    assert result.returncode == 0, result.stderr
    assert "offline" not in result.stdout
    assert result.stdout.splitlines()[-1] == "Report: demo/report.html"
    dataset = folder / "demo" / "dataset"
    assert manifests(dataset)[1]["source"]["kind"] == "live"
    assert_same_rows(dataset, dataset, episode=1)
