"""The manual's commands run, and its flags and links exist.

Blocks fenced as ``bash`` or ``python`` run in order, page by page, in a folder that holds ``sim/``
and ``dataset/``, unless the page makes them. A ``text`` block right after one shows lines that it
prints, with … for what is left out. Blocks fenced as ``sh`` need a camera, a download or ROS 2.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge.cli.app import build_app
from mvsec_bridge.model.settings import OPTIONS
from mvsec_bridge.nodes.environment import private_domain

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


def shown_output(page):
    pattern = r"^```(?:bash|python)\n(?:(?!```).*\n)*```\n\n```text\n((?:(?!```).*\n)*)```$"
    return "".join(re.findall(pattern, page.read_text(), re.MULTILINE)).splitlines()


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    path = tmp_path_factory.mktemp("docs") / "dataset"
    mvsec_bridge.convert(simulated().folder, path)
    return path


@each_page([page for page in PAGES if blocks(page, "bash", "python")])
def test_commands_run(page, dataset, tmp_path):
    if not any("simulate -o sim\n" in code for _, code in blocks(page, "bash")):
        shutil.copytree(simulated().folder, tmp_path / "sim", copy_function=os.link)
        shutil.copytree(dataset, tmp_path / "dataset")
    # Whichever way the package is installed, the name leads to the Python that runs this test.
    prelude = 'set -eo pipefail\npython() { "$PYTHON" "$@"; }\n'
    prelude += 'mvsec-bridge() { python -m mvsec_bridge "$@"; }\n'
    variables = {"PYTHON": sys.executable, "HF_HOME": str(tmp_path / "hf")}
    # A page's Python blocks are one program, which runs once its commands have made their files.
    scripts = [["bash", "-c", prelude + code] for _, code in blocks(page, "bash")]
    scripts.append([sys.executable, "-c", "\n".join(code for _, code in blocks(page, "python"))])
    printed = ""
    for script in scripts:
        with private_domain() as domain:
            environment = os.environ | domain | variables
            done = subprocess.run(
                script, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
            )
        assert done.returncode == 0, f"{script[-1]}\n{done.stderr}"
        printed += done.stdout + done.stderr
    for line in shown_output(page):
        assert " ".join(line.replace("…", "").split()) in " ".join(printed.split())


@each_page(PAGES)
def test_flags_exist(page):
    commands = typer.main.get_command(build_app()).commands
    for _, code in blocks(page, "sh"):
        for line in re.findall(r"mvsec-bridge [a-z].*", code.replace("\\\n", " ")):
            _, name, *words = shlex.split(line.partition("--ros-args")[0], comments=True)
            flags = {flag for p in commands[name].params for flag in (*p.opts, *p.secondary_opts)}
            assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags


@each_page(PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_every_setting_and_page_is_listed():
    converting = (ROOT / "docs" / "converting.md").read_text()
    assert [name for name in OPTIONS if f"`{name}`" not in converting] == []
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
