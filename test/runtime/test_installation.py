"""What a fresh installation says about itself."""

import configparser
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.running import cli, error_line

ROOT = Path(__file__).parents[2]


@pytest.fixture
def clashing(tmp_path):
    """An environment whose pyarrow fails as 26 and 27 do beside NumPy 1."""
    (tmp_path / "pyarrow.py").write_text(
        'raise ImportError("pyarrow requires NumPy 2.0 or newer, found 1.26.4")'
    )
    paths = [str(tmp_path), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def test_a_command_names_the_clash_in_one_line(clashing, tmp_path):
    result = cli("convert", tmp_path, "-o", tmp_path / "out", env=clashing)
    assert 'found 1.26.4. Beside ROS 2, run: pip install "pyarrow<26"' in error_line(result)


@pytest.mark.parametrize("call", ["open_dataset('a')", "convert('a', 'b')"])
def test_python_names_the_clash(clashing, call):
    command = [sys.executable, "-c", f"import mvsec_bridge; mvsec_bridge.{call}"]
    result = subprocess.run(command, env=clashing, capture_output=True, text=True, check=False)
    assert 'pip install "pyarrow<26"' in result.stderr.splitlines()[-1]


def test_version():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    result = cli("--version")
    expected = f"mvsec-bridge {setup['metadata']['version']}\n"
    assert (result.returncode, result.stdout) == (0, expected)
