"""Settings, as flags and as the config files that people type."""

import json

import pytest
from support.running import cli, error_line
from support.simulated import simulated

from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.text.config import load_settings

CONFIG = "anchor: image\nslop: 0.02\nrectify: false\ntime_offsets:\n  lidar: -0.225\n"
WANTED = Settings(
    anchor="image", slop_ns=20_000_000, rectify=False, time_offsets_ns={"lidar": -225_000_000}
)


@pytest.mark.parametrize(
    "text",
    [
        CONFIG,
        CONFIG + CONFIG,
        "\ufeff" + CONFIG.replace("\n", "\r\n"),
        CONFIG.upper(),
        CONFIG.replace(": ", ":\xa0"),
        CONFIG.replace("time_offsets:\n  lidar: ", "time-offsets: lidar=").replace("0.02", "2e-2"),
        "recorder:\n  ros__parameters:\n" + "".join(f"    {s}\n" for s in CONFIG.splitlines()),
    ],
)
def test_a_config_as_people_type_it(text, tmp_path):
    (tmp_path / "rig.yaml").write_bytes(text.encode())
    assert load_settings(tmp_path / "rig.yaml") == WANTED


def test_flags_lie_over_the_config_whose_paths_are_its_own(tmp_path):
    (tmp_path / "rig.yaml").write_text(CONFIG + "Calibration: left.yaml,right.yaml\n")
    settings = load_settings(tmp_path / "rig.yaml", slop=0.01, time_offsets="pose=1")
    assert settings.calibration == (tmp_path / "left.yaml", tmp_path / "right.yaml")
    assert settings.slop_ns == 10_000_000
    assert settings.time_offsets_ns == {"lidar": -225_000_000, "pose": 10**9}
    assert load_settings(**settings.to_json()) == settings


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("slope: 1", "Did you mean slop"),
        ("slop: 25ms", "number of seconds"),
        ("slop: nan", "number of seconds"),
        ("calibration: {a: b}", "for calibration"),
        ("start: 5\nend: 2", "not after start"),
        ("T_cam_body: [1,0,0,0, 0,1,0,0, 0,0,-1,0, 0,0,0,1]", "no rotation"),
        ("- slop", "holds no settings"),
        ("topics:\n\tlidar: /points", "line 2"),
        ("a: " + "[" * 100 + "]" * 100, "32 levels"),
        ("#" * 2**21, "limit"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
            "limits",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_config_is_named(text, words, tmp_path):
    (tmp_path / "rig.yaml").write_text(text)
    with pytest.raises(BridgeError, match=words):
        load_settings(tmp_path / "rig.yaml")


def test_repeated_flags_add_up():
    offsets = ["--time-offsets", "pose=0.1", "--time-offsets", "lidar=0.2,imu_left=0.3"]
    shown = json.loads(cli("info", simulated().data, "--json", *offsets).stdout)
    plan = shown["recordings"][0]["plan"]
    assert plan["user_time_offsets_ns"] == {"pose": 1e8, "lidar": 2e8, "imu_left": 3e8}
    assert any(simulated().gt.name in note for note in plan["notes"])
    assert "give one of" in error_line(cli("info", simulated().data, "--anchor", "events"))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("slop: 0.5\n", "line 2: 'slop' comes again"),
        ("  lidar: 0\n", "line 5: 'lidar' comes again"),
        ("time_offsets:\n  pose: 1\n", "line 4: 'time_offsets' comes again"),
        ("Slop: 0.5\n", "slop and Slop are one setting"),
    ],
)
def test_a_key_with_two_values_is_refused(tmp_path, more, message):
    (tmp_path / "a.yaml").write_text(CONFIG + more)
    with pytest.raises(BridgeError, match=message):
        load_settings(tmp_path / "a.yaml")
