"""TUM, HDF5 and text inputs, through ``convert``."""

import json

import numpy as np
import pytest
from support.running import cli, error_line
from support.saved_files import table, tar
from support.simulated import simulated

import mvsec_bridge
from mvsec_bridge.bags.writer import BagWriter
from mvsec_bridge.simulator.rig import camchain_text
from mvsec_bridge.wire import encode, types


@pytest.fixture(scope="module")
def desk(real_data, tmp_path_factory):
    output = tmp_path_factory.mktemp("desk") / "out"
    result = cli("convert", real_data / "tum" / "rgbd_dataset_freiburg1_desk", "-o", output)
    assert result.returncode == 0, result.stderr
    return table(output, "frames").to_pylist(), result


def median_gap_m(first, second, use_poses):
    """Move the first row's points into the second's camera, and compare with its depth."""
    fx, fy, cx, cy = first["intrinsics"]
    depth, other = (np.reshape(row["depth"], (480, 640)) for row in (first, second))
    v, u = np.nonzero(np.isfinite(depth))
    z = depth[v, u]
    points = np.stack([(u - cx) / fx * z, (v - cy) / fy * z, z, np.ones_like(z)])
    if use_poses:
        T_world_first, T_world_second = (np.reshape(r["pose"], (4, 4)) for r in (first, second))
        points = np.linalg.inv(T_world_second) @ T_world_first @ points
    x, y, z, _ = points
    u, v = np.rint(x / z * fx + cx).astype(int), np.rint(y / z * fy + cy).astype(int)
    seen = (u >= 0) & (u < 640) & (v >= 0) & (v < 480)
    return np.nanmedian(abs(other[v[seen], u[seen]] - z[seen]))


def test_real_neighbouring_depth_maps_agree(desk):
    rows, _ = desk
    with_poses, without = (
        [median_gap_m(rows[n], rows[n + 1], use_poses) for n in range(8)]
        for use_poses in (True, False)
    )
    assert max(with_poses) < 0.005 < min(without)


def test_real_rows_follow_the_published_pairs(desk, real_data):
    rows, result = desk
    published = (real_data / "tum" / "associations" / "fr1_desk.txt").read_text().splitlines()
    pairs = [
        [int(stamp.replace(".", "")) * 1000 for stamp in line.split()[::2]] for line in published
    ]
    assert [[row["stamp_ns"], row["depth_stamp_ns"]] for row in rows] == pairs[:9]
    assert [row["source_idx"] for row in rows] == list(range(17, 26))
    assert rows[0]["intrinsics"] == np.float32([517.3, 516.5, 318.6, 255.3]).tolist()
    assert (rows[0]["gravity"], rows[0]["dataset"]) == ([0, 0, -1], "tum")
    assert "rgb/1305031452.791720.png" in result.stdout + result.stderr


def test_real_gap_in_the_ground_truth_has_no_pose(real_data, tmp_path):
    lines = (real_data / "tum" / "fr2_desk_groundtruth.txt").read_text().splitlines()
    seconds = np.array([float(line.split()[0]) for line in lines if line[0] != "#"])
    before, after = seconds[np.diff(seconds).argmax() :][:2]
    folder = tmp_path / "fr2_desk"
    folder.mkdir()
    (folder / "groundtruth.txt").write_text("\n".join(lines))
    picture = next((real_data / "tum" / "rgbd_dataset_freiburg1_xyz" / "rgb").iterdir())
    (folder / "a.png").write_bytes(picture.read_bytes())
    # Tracking comes back in fits, and is steady again three seconds later.
    stamps = (before - 0.001, (before + after) / 2, after + 3)
    (folder / "rgb.txt").write_text("".join(f"{stamp:f} a.png\n" for stamp in stamps))
    mvsec_bridge.convert([tar(folder, "fr2.tgz")], tmp_path / "out")
    poses = table(tmp_path / "out", "frames")["pose"].to_pylist()
    assert round(after - before) == 12
    assert np.isfinite(poses).all(axis=1).tolist() == [True, False, True]


@pytest.fixture(scope="module")
def from_bag(tmp_path_factory):
    output = tmp_path_factory.mktemp("bag") / "out"
    mvsec_bridge.convert(simulated(seconds=1).inputs, output)
    return output


@pytest.mark.parametrize("form", ["hdf5", "text"])
def test_one_recording_gives_the_same_rows_in_every_format(from_bag, form, tmp_path):
    mvsec_bridge.convert(simulated(seconds=1, format=form).inputs, tmp_path / "out")
    for name in ("events_left", "events_right"):
        assert len(table(from_bag, name)) > 100_000
        assert table(tmp_path / "out", name).equals(table(from_bag, name))
    frames, expected = table(tmp_path / "out", "frames"), table(from_bag, "frames")
    assert len(frames) == 20
    # HDF5 holds rotations as matrices.
    tolerances = {"pose": 1e-12, "gravity": 1e-6, "depth": 0, "depth_right": 0}
    for name, tolerance in tolerances.items():
        ours, theirs = (t[name].combine_chunks().flatten().to_numpy() for t in (frames, expected))
        assert np.isfinite(theirs).mean() > 0.5
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)
    for name in set(frames.column_names) - {*tolerances, "dataset"}:
        assert frames[name].equals(expected[name]), name


@pytest.mark.parametrize("form", ["hdf5", "text"])
def test_a_part_of_a_recording_is_the_same_part_of_its_rows(from_bag, form, tmp_path):
    inputs = simulated(seconds=1, format=form).inputs
    mvsec_bridge.convert(inputs, tmp_path / "out", start="0.4", end="0.6")
    names = ["source_idx", "stamp_ns", "depth"]
    part, whole = (table(d, "frames").select(names) for d in (tmp_path / "out", from_bag))
    first = part["source_idx"][0].as_py()
    assert first in (8, 9)
    assert part["stamp_ns"].equals(whole["stamp_ns"][first : first + 4])
    np.testing.assert_array_equal(part["depth"][0].values, whole["depth"][first].values)


def test_info_on_every_kind_of_input(from_bag, real_data):
    desk = real_data / "tum" / "rgbd_dataset_freiburg1_desk"
    inputs = [path for f in ("hdf5", "text") for path in simulated(seconds=1, format=f).inputs]
    hdf5, text, tum = json.loads(cli("info", *inputs, desk, "--json").stdout)["recordings"]
    assert [recording["kind"] for recording in (hdf5, text, tum)] == ["hdf5", "text", "tum"]
    t_ns = table(from_bag, "events_left")["t_ns"].to_numpy()
    for recording in (hdf5, text):
        topics = {topic["stream"]: topic for topic in recording["topics"]}
        events = [topics["events_left"][key] for key in ("count", "first_ns", "last_ns")]
        assert events == [len(t_ns), t_ns[0], t_ns[-1]]
        assert topics["depth_rect_left"]["rate_hz"] == pytest.approx(20, 0.01)
        assert recording["plan"]["anchor"] == "depth"
    assert [topic["count"] for topic in tum["topics"]] == [613, 595, 2335]
    assert tum["plan"]["anchor"] == "image"


def test_an_rgbd_rig_with_labels_is_mapped_in_the_config(tmp_path):
    """Squares of four depths and four labels, behind a lens that bends their edges."""
    squares = np.kron(np.tile([[1, 2], [3, 4]], (3, 4)), np.ones((10, 10))).astype(np.uint16)
    pictures = {"/eye/rgb": np.full((60, 80, 3), 90, np.uint8)}
    pictures |= {"/eye/range": squares * 1000, "/net/labels": squares * 300}
    with BagWriter(tmp_path / "rig.bag", "ros1") as bag:
        for step in range(30):
            t_ns = 10**18 + step * 10**7
            pose = encode.pose(t_ns, np.array([step / 10, 0, 0, 0, 0, 0, 1]), "map", ros1=True)
            bag.write("/slam/body", types.POSE, t_ns, pose)
            for topic, pixels in pictures.items() if step % 10 == 5 else ():
                bag.write(topic, types.IMAGE, t_ns, encode.image(pixels, t_ns, "eye", ros1=True))
    (tmp_path / "camchain.yaml").write_text(
        "cam0: {camera_model: pinhole, intrinsics: [70, 70, 31, 22], resolution: [80, 60],\n"
        "  distortion_model: radtan, distortion_coeffs: [-0.2, 0.03, 0.01, 0.01]}\n"
    )
    (tmp_path / "rig.yaml").write_text(
        "topics: {image_left: /eye/rgb, depth_left: /eye/range, seg: /net/labels,\n"
        "  pose: /slam/body}\n"
        "T_cam_body: [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, -0.5], [0, 0, 0, 1]]\n"
    )
    result = cli("convert", "rig.bag", "-o", "out", "--config", "rig.yaml", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    rows = table(tmp_path / "out", "frames").to_pydict()
    positions = np.reshape(rows["pose"], (-1, 4, 4))[:, :3, 3]
    np.testing.assert_allclose(positions, [[x, 0, 0.5] for x in (0.5, 1.5, 2.5)], atol=1e-9)
    assert (rows["depth_source"], all(rows["jpeg"])) == (["sensor"] * 3, True)
    seg, depth = np.array(rows["seg"][1]), np.array(rows["depth"][1])
    assert set(seg) - {0} == {300, 600, 900, 1200}
    assert (seg != squares.ravel() * 300).any()
    np.testing.assert_allclose(np.nan_to_num(depth), seg / 300, atol=1e-6)


def test_a_camchain_in_the_folder_comes_before_calib_txt(tmp_path):
    (tmp_path / "events.txt").write_text("0.01 1 2 1\n0.2 1 2 0\n")
    (tmp_path / "calib.txt").write_text("100 100 120 90 0 0 0 0 0\n")
    (tmp_path / "Camchain-imucam-rig.YAML").write_text("%YAML:1.0\n" + camchain_text())
    mvsec_bridge.convert([tmp_path], tmp_path / "out", rectify=False)
    assert table(tmp_path / "out", "frames")["camera_model"][0].as_py() == "equidistant"


def test_a_bad_line_fails_the_command_after_the_rest_is_written(tmp_path):
    (folder := tmp_path / "cut").mkdir()
    (folder / "events.txt").write_text("0.01 1 2 1\n0.2 1 2 0\n0.3 1")
    result = cli("convert", folder, "-o", tmp_path / "out", "--no-rectify")
    assert "events.txt, line 3: '0.3 1'" in error_line(result)
    assert table(tmp_path / "out", "events_left")["t_ns"].to_pylist() == [10**7, 2 * 10**8]
