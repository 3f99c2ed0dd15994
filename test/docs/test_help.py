"""What ``--help`` shows."""

import re

import pytest
from typer.testing import CliRunner

from mvsec_bridge.cli.app import build_app
from mvsec_bridge.model.settings import OPTIONS


def help_of(*command):
    """Return each section's text on one line, by its title."""
    text = CliRunner().invoke(build_app(command), [*command, "--help"]).output
    found = re.findall(r"^(\w+):\n((?: .*\n)+)", text, re.MULTILINE)
    return {title: " ".join(body.split()) for title, body in found}


@pytest.mark.parametrize(("command", "scope"), [("convert", "files"), ("record", "live")])
def test_every_setting_is_under_a_subject(command, scope):
    sections = help_of(command)
    assert "--output" in sections.pop("Options")
    words = " ".join(sections.values()).split()
    names = [name for name, option in OPTIONS.items() if option.scope in ("all", scope)]
    assert [name for name in names if f"--{name.replace('_', '-')}" not in words] == []


def test_settings_show_their_types_and_choices():
    sections = help_of("convert")
    assert "--anchor <auto|depth|lidar|image|clock>" in sections["Rows"]
    assert "--slop <seconds>" in sections["Rows"]
    assert "--topics <stream=topic,...>" in sections["Input"]
    assert "--jpeg-quality <int>" in sections["Storage"]
    assert "--rectify / --no-rectify" in sections["Cameras"]


def test_no_summary_is_cut_short():
    commands = help_of()["Commands"]
    assert "..." not in commands
    assert "exactly as TUM's associate.py does. build-msgs" in commands
