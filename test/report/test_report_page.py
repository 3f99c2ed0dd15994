"""The page and the commands, as users meet them."""

import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from support.episode_files import events_at, picture, poses_at, rig, write
from support.report_cases import NO_VISENSOR, clean_dataset, converted, without
from support.running import cli, error_line
from support.simulated import simulated

from mvsec_bridge import convert
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.report import dataset_figures, write_report

MARKUP = '</title><script>alert(1)</script>"{{ 7*7 }}&amp;'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def page_of(dataset, folder, **options):
    write_report(dataset, folder / "report.html", **options)
    return Page(folder / "report.html")


@pytest.fixture(scope="module")
def clean_report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "new folder" / "é.html"
    result = cli("report", clean_dataset(), "-o", path)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == ["Can I use this recording? Yes.", f"Report: {path}"]
    return path


def test_the_verdict_comes_first_and_nothing_is_linked(clean_report):
    page = Page(clean_report)
    parts = "Yes.", "events over depth", "events over the image", "Motion and time offsets"
    parts += "Time from each frame", "Trajectory", "Depth coverage", "row error", "Hot pixels"
    places = [page.text.index(part) for part in parts]
    assert places == sorted(places)
    assert all(link.startswith("data:") for link in page.links)


def test_offsets_that_were_already_added_are_named(tmp_path):
    unused = without(*NO_VISENSOR, "events_left", "events_right", "image_right", "lidar")
    dataset = converted(simulated(seconds=1), time_offsets="imu_left=-0.0005", **unused)
    text = page_of(dataset, tmp_path).text
    assert "already added to the stamps: imu_left −0.5 ms." in " ".join(text.split())


def test_the_real_mvsec_excerpt(real_data, tmp_path):
    folder = real_data / "mvsec"
    calibration = folder / "calib" / "camchain-imucam-indoor_flying.yaml"
    convert(sorted(folder.glob("*.bag")), tmp_path / "dataset", calibration=calibration)
    text = page_of(tmp_path / "dataset", tmp_path).text
    assert "Yes, as far as it can be checked" in text
    assert "too little motion to tell" in text


def test_names_from_the_data_stay_text(tmp_path):
    dataset = write(tmp_path / "<b>&", rig(0, 300), trajectory=MARKUP)
    manifest = dataset / "episodes" / "000000.json"
    manifest.write_text(manifest.read_text().replace('"/pose"', json.dumps("/<i>" + MARKUP)))
    page = page_of(dataset, tmp_path)
    assert page.tags.count("script") == 1
    assert "i" not in page.tags
    assert all(name in page.text for name in (MARKUP, "/<i>" + MARKUP, "Can I use <b>&?"))


@pytest.mark.parametrize(
    "arrivals",
    [
        [events_at(np.arange(0, 300, 0.1))],
        [events_at([1])],
        [picture("image_left", 0)],
        [picture("depth_left", 0), poses_at([0])],
        [poses_at([0, 100, 200])],
    ],
    ids=["events", "one event", "one image", "one depth map", "poses"],
)
def test_the_least_of_recordings_get_a_page(tmp_path, arrivals):
    dataset = write(tmp_path / "dataset", arrivals)
    text = page_of(dataset, tmp_path).text
    assert "There is no calibration" in text
    assert not re.search(r"\b(nan|inf|None)\b(?! was)", text)
    json.dumps(dataset_figures(dataset), allow_nan=False)


def test_many_episodes_show_the_worst_in_full(tmp_path):
    dataset = tmp_path / "dataset"
    for index in range(8):
        write(dataset, [picture("image_left", 0)], require="depth" * (index == 7))
    page = page_of(dataset, tmp_path)
    assert "Of 8 episodes, 0 can be used, 7 with care, and 1 not" in page.text
    assert [link for link in page.links if link.startswith("#")] == [
        f"#episode-{index}" for index in (7, 0, 1, 2, 3, 4)
    ]
    assert write_report(dataset, tmp_path / "report.html", episodes=[6]) == "warning"
    with pytest.raises(SettingsError, match="no episode 8"):
        write_report(dataset, tmp_path / "report.html", episodes=[8])


@pytest.mark.parametrize(("state", "words"), [("open", "unfinished"), ("recovered", "cut off")])
def test_an_interrupted_episode_is_named(tmp_path, state, words):
    manifest = write(tmp_path / "dataset", rig(0, 100)) / "episodes" / "000000.json"
    manifest.write_text(manifest.read_text().replace('"finished"', f'"{state}"'))
    assert words in page_of(tmp_path / "dataset", tmp_path).text


def test_info_gives_manifests_and_figures_as_strict_json(tmp_path):
    dataset = write(tmp_path, rig(0, 300))
    printed = json.loads(cli("info", dataset, "--json").stdout, parse_constant=pytest.fail)
    (episode,) = printed["episodes"]
    assert json.loads((dataset / "episodes" / "000000.json").read_text()).items() <= episode.items()
    assert (printed["verdict"], episode["figures"]["frames"]) == ("warning", 6)


def test_bad_paths_get_one_line_and_harm_nothing(tmp_path):
    dataset = write(tmp_path / "dataset", rig(0, 100))
    card = (dataset / "README.md").read_bytes()
    assert "no HTML file" in error_line(cli("report", dataset, "-o", dataset / "README.md"))
    assert (dataset / "README.md").read_bytes() == card
    next(dataset.glob("frames/*.parquet")).unlink()
    assert "missing" in error_line(cli("report", dataset, "-o", tmp_path / "report.html"))
    assert not (tmp_path / "report.html").exists()
