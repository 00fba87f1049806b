"""What a source has beside its pixels is either in the output, or named in a notice."""

import struct
import zipfile
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from codec_samples import ICC, camera_exif
from PIL import Image, PngImagePlugin
from support import cli, noise, save, save_all, tree

from imnorm.io import formats

WRITTEN = [each.suffix for each in formats.FORMATS if each.types and not (each.is_array or each.is_volume)]
PICTURE = noise((8, 8, 3))
WORLD = "10\n0\n0\n-10\n500005\n4999995\n"


def notices(*words):
    return "".join(line for line in cli(*words).err.splitlines()[:-1] if "compiling" not in line)


def profile_in(path):
    if path.endswith(".png"):  # It is compressed there.
        with Image.open(path) as image:
            return image.info.get("icc_profile", b"")
    return stored(path)


def stored(path):
    return b"".join(tree(path).values()) if Path(path).is_dir() else Path(path).read_bytes()


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("suffix", WRITTEN)
def test_each_format_keeps_the_profile_and_exif_or_says_so(suffix, grey):
    icc = ICC[:16] + b"GRAY" + ICC[20:] if grey else ICC
    save("in.png", PICTURE[..., 0] if grey else PICTURE, icc_profile=icc, exif=camera_exif(1, "<"))
    said = notices("minmax", "in.png", "-o", f"out{suffix}")
    assert ("colour profile" in said) != (icc in profile_in(f"out{suffix}"))
    assert ("EXIF" in said) != (b"Maker" in stored(f"out{suffix}"))
    assert not notices("minmax", "in.png", "-o", f"stripped{suffix}", "--strip")


@pytest.mark.parametrize("suffix", [*WRITTEN, ".npy"])
def test_nothing_is_said_of_a_picture_that_only_has_an_orientation(suffix):
    exif = Image.Exif()
    exif[274] = 6
    assert not notices("minmax", save("in.jpg", PICTURE, exif=exif, dpi=(72, 72)), "-o", f"out{suffix}")


def test_a_profile_that_the_steps_made_untrue_is_no_loss():
    assert not notices("gray", save("in.png", PICTURE, icc_profile=ICC), "-o", "out.bmp")


@pytest.mark.parametrize("size", [65527, 65528])
def test_exif_that_is_too_long_for_jpeg(size):
    exif = Image.Exif()
    exif[271] = "Maker"
    save("in.png", PICTURE, exif=exif.tobytes().ljust(len(b"Exif\0\0") + size, b"\0"))
    is_said = "EXIF" in notices("minmax", "in.png", "-o", "out.jpg")
    assert is_said == (size > 65527) == (b"Maker" not in stored("out.jpg"))


@pytest.mark.parametrize(("gamma", "is_lost"), [(45455, False), (100000, True)])
def test_a_pngs_gamma_counts_as_a_profile_unless_it_is_that_of_srgb(gamma, is_lost):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", gamma))
    save("in.png", PICTURE, pnginfo=chunks)
    assert ("colour profile" in notices("minmax", "in.png", "-o", "out.tif")) == is_lost
    assert not notices("minmax", "in.png", "-o", "out.png")


@pytest.mark.parametrize("output", ["out.jxl", "out.png"])
def test_what_is_not_read_from_jpeg_xl_is_named(output):
    photo = save("in.jpg", PICTURE, icc_profile=ICC, exif=camera_exif(1, "<"))
    Path("in.jxl").write_bytes(imagecodecs.jpegxl_encode_jpeg(photo.read_bytes()))
    assert "colour profile and EXIF" in notices("minmax", "in.jxl", "-o", output)
    for dtype in (np.uint8, np.uint16, np.float32):
        Path("plain.jxl").write_bytes(imagecodecs.jpegxl_encode(noise((8, 8, 3), dtype), lossless=True))
        assert not notices("minmax", "plain.jxl", "-o", "plain.out.jxl", "--overwrite")


def geotiff(path, *tags):
    scale, tie = (33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 5e6, 0))
    return save(path, PICTURE, extratags=[scale, tie, *tags])


def test_a_geotiff_leaves_the_map_as_a_png_and_gdal_writes_no_camera():
    assert "place on the map" in notices("minmax", geotiff("in.tif"), "-o", "out.png")
    assert not notices("minmax", "in.tif", "-o", "out.tif")
    geotiff("drone.tif", (271, "s", 0, "Maker"))
    assert "EXIF" in notices("minmax", "drone.tif", "-o", "a.tif") and b"Maker" not in stored("a.tif")
    assert not notices("minmax", "drone.tif", "-o", "b.tif", "--plain-tiff") and b"Maker" in stored("b.tif")


def test_a_jp2_leaves_the_map_by_a_resize_or_another_format():
    rasterio = pytest.importorskip("rasterio")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)}
    with rasterio.open("in.jp2", "w", "JP2OpenJPEG", 8, 8, 3, dtype="uint8", **place) as made:
        made.write(PICTURE.transpose(2, 0, 1))
    assert not notices("minmax", "in.jp2", "-o", "a.jp2")
    assert "place on the map" in notices("resize", "4x4", "in.jp2", "-o", "b.jp2")
    assert "place on the map" in notices("minmax", "in.jp2", "-o", "c.tif")


@pytest.mark.parametrize(
    ("picture", "world"), [("b.tif", "b.tfw"), ("b.jpg", "b.jgw"), ("B.PNG", "B.PGW"), ("b.png", "b.wld")]
)
@pytest.mark.parametrize("given", ["folder", "included", "named", "listed", "zipped"])
def test_a_world_file_gets_a_notice(picture, world, given):
    save("in/a.png", PICTURE), save(f"in/{picture}", PICTURE)
    Path("in", world).write_text(WORLD)
    Path("list.txt").write_text(f"in/a.png\nin/{picture}\n")
    with zipfile.ZipFile("in.zip", "w") as archive:
        for path in Path("in").iterdir():
            archive.write(path)
    sources = {
        "folder": ["in"],
        "included": ["in", "--include", picture],
        "named": ["in/a.png", f"in/{picture}"],
        "listed": ["--files-from", "list.txt"],
        "zipped": ["in.zip"],
    }
    said = notices("minmax", *sources[given], "-o", "out")
    assert "world file" in said and "(1 image: " in said and picture in said


def test_a_world_file_is_no_news_where_nothing_is_lost():
    save_all("in", [PICTURE]), geotiff("in/scene.tif")
    for name in ("0000.pgw", "scene.tfw", "other.wld"):
        Path("in", name).write_text(WORLD)
    assert not notices("minmax", "in/scene.tif", "-o", "a")
    assert not notices("minmax", "in", "-o", "b", "--copy-other")
    assert not notices("minmax", "in", "-o", "c", "--strip")
    assert not notices("minmax", "in", "-o", "d", "--format", "npy")
    assert "world file" not in cli("stats", "in").err
    assert "world file" in notices("resize", "4x4", "in", "-o", "e", "--copy-other")
