"""TUM RGB-D folders and archives."""

import gzip
import io
import shutil
import struct
import tarfile
import zipfile
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest
from support.saved_files import SAVED_FORMS, content, read_all, rows, tar

from mvsec_bridge.model.errors import InputError, SettingsError
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.sources.folders.png import read_picture
from mvsec_bridge.sources.folders.tum import TumSource, is_tum, tum_calibration
from mvsec_bridge.text import zips
from mvsec_bridge.text.config import load_settings
from mvsec_bridge.wire.faults import DamagedPictureError
from mvsec_bridge.wire.pictures import decode_picture

START_NS = 1305031453_000000000


@pytest.fixture
def folder(tmp_path):
    """Five frames at 10 Hz with depth 13 ms later, written without the package."""
    folder = tmp_path / "in" / "rgbd_dataset_freiburg2_desk"
    for kind, delay in (("rgb", 0), ("depth", 13)):
        (folder / kind).mkdir(parents=True)
        lines = ["# timestamp filename"]
        for n in range(5):
            stamp = f"1305031453.{100 * n + delay:03d}000"
            colour, depth = np.full((4, 6, 3), (n, 100, 200), "u1"), np.full((4, 6), 5000 * n, "u2")
            PIL.Image.fromarray(depth if delay else colour).save(folder / kind / f"{stamp}.png")
            lines.append(f"{stamp} {kind}/{stamp}.png")
        (folder / f"{kind}.txt").write_text("\n".join(lines) + "\n")
    poses = [f"1305031453.{n:02d}00 {n}.5 0 -1e-05 0 0 0 1\n" for n in range(50)]
    (folder / "groundtruth.txt").write_text("".join(poses))
    return folder


def append(path, line):
    path.write_text(path.read_text() + line + "\n")


def test_depth_units_colours_and_poses(folder):
    samples, losses = read_all(TumSource, folder)
    assert losses == []
    assert [i.pixels[0, 0].tolist() for i in samples["image_left"]] == [
        [n, 100, 200] for n in range(5)
    ]
    depths = [image.pixels[0, 0] for image in samples["depth_left"]]
    np.testing.assert_array_equal(depths, np.float32([np.nan, 1, 2, 3, 4]), strict=True)
    assert rows(samples["pose"])[3] == (START_NS + 30_000_000, 3.5, 0, -1e-5, 0, 0, 0, 1)


def test_conventions(folder):
    description = TumSource([folder], Settings()).description
    assert (description.anchor, description.gravity) == ("image", (0, 0, -1))
    assert description.camera_poses == ("pose",)
    assert description.streams["image_left"].count == 5
    assert description.calibration.cameras["left"].intrinsics == (520.9, 521.0, 325.1, 249.7)
    stamps_ns = [START_NS + n * 100_000_000 for n in range(5)]
    assert description.depth_ns_by_image_ns == {t: t + 13_000_000 for t in stamps_ns}
    shifted = TumSource([folder], load_settings(time_offsets="depth_left=0.1")).description
    assert shifted.depth_ns_by_image_ns == {t: t - 87_000_000 for t in stamps_ns[1:]}


@pytest.mark.parametrize(
    ("name", "fx"),
    [("rgbd_dataset_freiburg1_xyz.bag", 517.3), ("FR3_office", 535.4)],
)
def test_intrinsics_follow_the_name(name, fx):
    camera = tum_calibration(name, START_NS).cameras["left"]
    assert camera.K[0, 0] == fx
    assert not camera.distortion.any()


@pytest.mark.parametrize(
    ("name", "first_ns", "comments"),
    [
        ("kitchen_fr30", START_NS, ""),
        ("fr3_arm", 1_700_000_000 * 10**9, ""),
        ("kitchen", 1_700_000_000 * 10**9, "# file: 'rgbd_dataset_freiburg1_xyz.bag'"),
    ],
)
def test_a_look_alike_gets_no_lens(name, first_ns, comments):
    assert tum_calibration(name, first_ns, comments) is None


@pytest.mark.parametrize("has_notes", [False, True])
def test_ones_own_recording_needs_its_scale_and_lens(folder, tmp_path, has_notes):
    folder = folder.rename(folder.with_name("kitchen"))
    if has_notes:
        (folder / "recording.yaml").write_text("scene: kitchen\n")
    with pytest.raises(SettingsError, match=r"--depth-scale .* --calibration"):
        TumSource([folder], Settings())
    description = TumSource([folder], load_settings(depth_scale="1000")).description
    assert (description.calibration, description.gravity) == (None, None)
    samples, _ = read_all(TumSource, folder, depth_scale="1000")
    assert [image.pixels[0, 0] for image in samples["depth_left"][1:]] == [5, 10, 15, 20]


def test_the_setting_comes_before_tums_scale(folder):
    assert read_all(TumSource, folder, depth_scale=2500)[0]["depth_left"][1].pixels[0, 0] == 2
    with pytest.raises(SettingsError, match="1000 for millimetres"):
        load_settings(depth_scale=0.001)


def test_an_export_of_the_first_release_has_tums_scale_but_not_its_lens(folder):
    index = folder / "rgb.txt"
    index.write_text("# image_left\n# written by mvsec_bridge\n" + index.read_text())
    assert TumSource([folder], Settings()).description.calibration is None
    assert read_all(TumSource, folder)[0]["depth_left"][1].pixels[0, 0] == 1


def test_a_renamed_folder_keeps_its_camera(folder):
    index = folder / "rgb.txt"
    index.write_text("# file: 'rgbd_dataset_freiburg3_x.bag'\n" + index.read_text())
    source = TumSource([folder.rename(folder.with_name("mine"))], Settings())
    assert source.description.calibration.cameras["left"].K[0, 0] == 535.4


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_give_the_clean_result(folder, form):
    clean = content(TumSource, folder)
    saved = SAVED_FORMS[form](folder)
    assert is_tum(saved)
    assert content(TumSource, saved) == clean


@pytest.mark.parametrize("name", ["download.tgz", "DOWNLOAD.TAR.GZ", "download.tar"])
def test_an_archive_reads_like_its_folder(folder, name):
    archive = tar(folder, name)
    clean = content(TumSource, folder)
    shutil.rmtree(folder)
    assert is_tum(archive)
    assert content(TumSource, archive) == clean
    source = TumSource([archive], Settings())
    assert source.description.calibration.cameras["left"].K[0, 0] == 520.9
    assert source.files == list(archive.parent.iterdir()) == [archive]


def test_start_and_end_keep_indexes(folder):
    (folder / "rgb" / "1305031453.000000.png").write_bytes(b"never read")
    part = content(TumSource, folder, start="0.2", end="0.4")
    assert [row[:2] for row in part["image_left"]] == [(START_NS + n * 10**8, n) for n in (2, 3)]
    assert [row[0] - START_NS for row in part["pose"]] == [n * 10**7 for n in range(20, 40)]
    with pytest.raises(SettingsError, match=r"lasts 0\.49 s"):
        content(TumSource, folder, start="9")


def test_missing_and_damaged_images_are_counted_and_named(folder):
    (folder / "rgb" / "1305031453.100000.png").unlink()
    cut = folder / "rgb" / "1305031453.200000.png"
    cut.write_bytes(cut.read_bytes()[:50])
    huge = folder / "depth" / "1305031453.013000.png"
    huge.write_bytes(huge.read_bytes().replace(struct.pack(">II", 6, 4), b"\0\1\0\0" * 2))
    shutil.copy(
        folder / "rgb" / "1305031453.000000.png", folder / "depth" / "1305031453.113000.png"
    )
    append(folder / "rgb.txt", "1305031453.5o rgb/x.png")
    samples, losses = read_all(TumSource, folder)
    assert [image.index for image in samples["image_left"]] == [0, 3, 4]
    assert [image.index for image in samples["depth_left"]] == [2, 3, 4]
    details = {loss[:3]: loss.detail for loss in losses}
    assert len(losses) == 5
    assert "rgb/1305031453.100000.png" in details["image_left", "missing_file", 1]
    assert str(cut) in details["image_left", "malformed", 1]
    assert "rgb.txt, line 7: '1305031453.5o" in details["image_left", "bad_line", 1]
    assert "65536×65536" in details["depth_left", "oversized", 1]
    assert "16-bit" in details["depth_left", "unknown_encoding", 1]


def test_a_folder_without_its_images_is_refused(folder):
    shutil.rmtree(folder / "rgb")
    shutil.rmtree(folder / "depth")
    with pytest.raises(InputError, match="None of the 5 files"):
        TumSource([folder], Settings())


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "archive"])
def test_an_index_never_leads_outside(folder, way):
    outside = folder.parent / "other.png"
    shutil.copy(folder / "rgb" / "1305031453.000000.png", outside)
    if way == "link":
        (folder / "link.png").symlink_to(outside)
    name = {"absolute": outside, "link": "link.png"}.get(way, "rgb/../../other.png")
    append(folder / "rgb.txt", f"1305031453.9 {name}")
    with pytest.raises(InputError, match=r"rgb\.txt, line 7: .* leads outside"):
        TumSource([tar(folder, "a.tgz") if way == "archive" else folder], Settings())


def test_archive_members_never_lead_outside(folder, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch" / "inner"
    scratch.mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    picture = folder / "rgb" / "1305031453.100000.png"
    picture.symlink_to(picture.rename(tmp_path / "private.png"))
    path = tar(folder, "a.tar")
    with tarfile.open(path, "a") as archive:
        for name in ("../escaped", str(tmp_path / "escaped")):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    before = set(tmp_path.rglob("*"))
    samples, (loss,) = read_all(TumSource, path)
    assert (len(samples["image_left"]), loss.cause) == (4, "missing_file")
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("kind", "message"), [(tarfile.REGTYPE, "unpacks to over"), (tarfile.XHDTYPE, "header claims")]
)
def test_a_huge_member_is_refused_by_its_header(tmp_path, kind, message):
    info = tarfile.TarInfo("a/rgb.txt")
    info.size, info.type = 2**40, kind
    (tmp_path / "a.tgz").write_bytes(gzip.compress(info.tobuf(tarfile.GNU_FORMAT) + bytes(4096)))
    with pytest.raises(InputError, match=message):
        TumSource([tmp_path / "a.tgz"], Settings())


def test_a_zip_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(zips, "MAX_ARCHIVE_BYTES", 10**6)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rgb.txt", bytes(10**6 + 1))
    with pytest.raises(InputError, match="unpacks to over 1000000 bytes"):
        TumSource([tmp_path / "a.zip"], Settings())


def test_an_archive_of_many_blank_members_is_refused_by_its_ratio(tmp_path, monkeypatch):
    monkeypatch.setattr(zips, "_ANY_RATIO_BYTES", 10**6)
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        for number in range(10):
            info = tarfile.TarInfo(f"{number}.png")
            info.size = 500_000
            archive.addfile(info, io.BytesIO(bytes(info.size)))
    with pytest.raises(InputError, match="unpacks to over 1000000 bytes"):
        TumSource([tmp_path / "a.tgz"], Settings())


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16"])
def test_any_png_decodes_as_opencv_alone_would(mode):
    noise = np.random.default_rng(0).integers(0, 256, (257, 254, 3), np.uint8)
    PIL.Image.fromarray(noise).convert(mode).save(file := io.BytesIO(), "png", dpi=(72, 72))
    np.testing.assert_array_equal(
        read_picture(file.getvalue()), decode_picture(file.getvalue()), strict=True
    )


@pytest.mark.parametrize("shape", [(1, 1), (3, 2, 3), (500, 513), (200, 1025, 3)])
@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_a_png_that_opencv_wrote_decodes_to_its_pixels(shape, kind):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(kind).max, shape, kind, endpoint=True)
    png = cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].tobytes()
    np.testing.assert_array_equal(read_picture(png), pixels, strict=True)


def test_a_png_with_a_flipped_bit_or_endless_rows_is_refused(folder):
    png = (folder / "rgb" / "1305031453.000000.png").read_bytes()
    rows = zlib.compress(bytes(10**7))
    endless = png[:33] + struct.pack(">I4s", len(rows), b"IDAT") + rows + png[-16:]
    for bad in (png[:-18] + bytes([png[-18] ^ 1]) + png[-17:], endless, png[:33] + png[-12:]):
        with pytest.raises(DamagedPictureError):
            read_picture(bad)


def test_an_index_with_its_columns_swapped_does_not_pass_for_empty(folder):
    lines = (folder / "depth.txt").read_text().splitlines()[1:]
    (folder / "depth.txt").write_text("".join(" ".join(s.split()[::-1]) + "\n" for s in lines))
    with pytest.raises(InputError, match=r"depth\.txt, line 1: 'depth/.* is not 'seconds file'"):
        TumSource([folder], Settings())


@pytest.mark.parametrize("damage", [lambda data: data[:-200], lambda data: data[:-8] + bytes(8)])
def test_a_damaged_download_is_refused(folder, damage):
    archive = tar(folder, "a.tgz")
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(InputError, match="Download it again"):
        TumSource([archive], Settings())


def test_real_frames_equal_pillows(real_data):
    folder = real_data / "tum" / "rgbd_dataset_freiburg1_xyz"
    samples, losses = read_all(TumSource, folder)
    assert [(loss.cause, loss.messages) for loss in losses] == [("missing_file", 796)] * 2
    colour = np.asarray(PIL.Image.open(folder / "rgb" / "1305031102.275326.png"))
    depth = np.asarray(PIL.Image.open(folder / "depth" / "1305031102.262886.png"))
    assert samples["image_left"][1].index == 3
    np.testing.assert_array_equal(samples["image_left"][1].pixels, colour)
    expected_m = np.where(depth, depth / 5000, np.nan)
    np.testing.assert_allclose(samples["depth_left"][1].pixels, expected_m, rtol=1e-7)


def test_real_title_without_a_hash(real_data, tmp_path):
    clean = real_data / "tum" / "rgbd_dataset_freiburg1_xyz"
    shutil.copytree(clean / "rgb", tmp_path / "rgb")
    shutil.copy(real_data / "tum" / "edited_header_example" / "rgb.txt", tmp_path)
    (edited, losses), (original, _) = read_all(TumSource, tmp_path), read_all(TumSource, clean)
    assert rows(edited["image_left"]) == rows(original["image_left"])
    assert [loss.cause for loss in losses] == ["missing_file"]
