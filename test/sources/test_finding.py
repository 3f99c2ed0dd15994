"""From file names and folders to recordings."""

from pathlib import Path

import pytest

from mvsec_bridge.sources.find import find_recordings
from mvsec_bridge.sources.names import names_from_path


def found_among(folder, *names):
    for name in names:
        (folder / name).touch()
    return [[path.name for path in found.paths] for found in find_recordings([folder])]


@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("indoor_flying1_data.bag", ("indoor_flying", "indoor_flying1", "mvsec")),
        ("outdoor_day1_gt-001.hdf5", ("outdoor_day", "outdoor_day1", "mvsec")),
        ("rgbd_dataset_freiburg1_desk2.tgz", ("freiburg1_desk", "freiburg1_desk2", "tum")),
        ("rgbd_dataset_freiburg1_360.bag", ("freiburg1_360", "freiburg1_360", "tum")),
        ("lab-002.mcap", ("lab", "lab-002", "")),
    ],
)
def test_names_of_real_downloads(file, names):
    assert names_from_path(Path(file)) == names


def test_halves_that_google_drive_has_numbered_are_one_recording(tmp_path):
    pair = ["outdoor_day1_data-003.hdf5", "outdoor_day1_gt-001.hdf5"]
    assert found_among(tmp_path, *pair) == [pair]


def test_a_lone_mcap_file_hides_no_other_recording_of_its_folder(tmp_path):
    assert found_among(tmp_path, "a_0.mcap", "a_1.mcap", "notes.txt") == [[tmp_path.name]]
    (tmp_path / "a_1.mcap").unlink()
    assert found_among(tmp_path, "b.bag", "c.hdf5") == [["a_0.mcap"], ["b.bag"], ["c.hdf5"]]
