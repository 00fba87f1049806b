import struct

import numpy as np
import pytest
from codec_samples import ICC, by_pillow, camera_exif, converted, in_pillow, noise, opened, read_one, written
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps, PngImagePlugin

from imnorm.io.codecs import Metadata

CARRIERS = ["jpeg", "png", "webp", "tiff"]
PICTURE = noise(16, 24, 3)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", CARRIERS)
def test_pages_are_upright(format, orientation):
    data = by_pillow(format, noise(16, 24, 3 if format == "jpeg" else 4), exif=camera_exif(orientation, ">"))
    expected, page = np.array(ImageOps.exif_transpose(in_pillow(data))), read_one(data)
    assert_array_equal(page.pixels, expected[..., :3])
    if format != "jpeg":
        assert_array_equal(page.alpha, expected[..., 3])


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("target", CARRIERS)
@pytest.mark.parametrize("source", CARRIERS)
def test_profile_exif_and_resolution_cross_formats(source, target, endian):
    data = by_pillow(source, PICTURE, exif=camera_exif(6, endian), icc_profile=ICC)
    result = in_pillow(converted(data, target))
    exif = result.getexif()
    assert result.size == (16, 24) and exif.get(274, 1) == 1
    assert result.info["icc_profile"] == ICC
    assert exif[271] == "Maker"
    assert exif.get_ifd(34665) == {36867: "2020:01:02 03:04:05", 34855: 400}
    assert exif.get_ifd(34853)[2] == (51, 30, 12)
    if target != "webp":
        assert np.round(np.array(result.info["dpi"], float), 1).tolist() == [150, 300]
    if source != "tiff":
        assert (exif[282], exif[283]) == (150, 300)


@pytest.mark.parametrize("target", ["jpeg", "png", "tiff", "bmp"])
@pytest.mark.parametrize("source", ["jpeg", "png", "tiff", "bmp"])
def test_resolution_crosses_formats_without_exif(source, target):
    result = in_pillow(converted(by_pillow(source, PICTURE, dpi=(300, 72)), target))
    assert np.round(np.array(result.info["dpi"], float), 1).tolist() == [300, 72]


@pytest.mark.parametrize("format", [*CARRIERS, "bmp"])
def test_no_metadata_is_invented(format):
    assert opened(written(format, [PICTURE])).metadata() == Metadata()


@pytest.mark.parametrize("format", CARRIERS)
def test_a_profile_is_dropped_where_it_no_longer_applies(format):
    inks = by_pillow("jpeg", Image.new("CMYK", (8, 8)), icc_profile=ICC[:16] + b"CMYK" + ICC[20:])
    assert not in_pillow(converted(inks, format)).info.get("icc_profile")
    data = by_pillow("png", PICTURE, icc_profile=ICC)
    assert not in_pillow(converted(data, format, recoloured=True)).info.get("icc_profile")


def test_a_long_profile_spans_jpeg_segments():
    profile = ICC + noise(150_000).tobytes()
    result = converted(by_pillow("jpeg", PICTURE, icc_profile=profile), "jpeg")
    assert in_pillow(result).info["icc_profile"] == profile


def test_png_gamma_is_kept_like_a_profile():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 50000))
    data = by_pillow("png", PICTURE, pnginfo=chunks)
    assert in_pillow(converted(data, "png")).info["gamma"] == 0.5
    assert "gamma" not in in_pillow(converted(data, "png", recoloured=True)).info


def test_the_size_in_exif_lasts_until_a_resize():
    data = by_pillow("jpeg", PICTURE, exif=camera_exif())
    assert in_pillow(converted(data, "jpeg")).info["exif"] == camera_exif()
    assert 40962 not in in_pillow(converted(data, "jpeg", resized=True)).getexif().get_ifd(34665)


def test_the_old_thumbnail_is_removed():
    thumbnail = by_pillow("jpeg", noise(4, 4))
    block = b"II*\0" + struct.pack("<IHHHIII", 8, 1, 274, 3, 1, 3, 26)
    block += struct.pack("<HHHIIHHIII", 2, 513, 4, 1, 56, 514, 4, 1, len(thumbnail), 0) + thumbnail
    result = converted(by_pillow("jpeg", PICTURE, exif=b"Exif\0\0" + block), "jpeg")
    assert thumbnail not in result
    assert dict(in_pillow(result).getexif()) == {274: 1}
    assert in_pillow(result).info["exif"][28:32] == bytes(4)


@pytest.mark.parametrize("block", [b"Exif\0\0", b"Exif\0\0junk", camera_exif(6)[:30]])
def test_malformed_exif_does_not_fail_the_image(block):
    result = in_pillow(converted(by_pillow("jpeg", PICTURE, exif=block), "png"))
    assert result.size == (24, 16) and "exif" not in result.info
