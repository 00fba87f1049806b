import io
import struct

import cv2
import imagecodecs
import numpy as np
import pytest
from codec_samples import by_pillow, in_pillow, noise, opened, read_all, read_one, written
from numpy.testing import assert_array_equal
from PIL import Image

from imnorm.errors import InputError

PICTURE = noise(45, 67, 3)
BASELINE = by_pillow("jpeg", PICTURE)
PROGRESSIVE = by_pillow("jpeg", PICTURE, progressive=True)
END = b"\xff\xd9"


def inserted(data, before, extra, nth=1):
    parts = data.split(before)
    return before.join(parts[:nth]) + extra + before + before.join(parts[nth:])


@pytest.mark.parametrize("sampling", [0x111111, 0x211111, 0x121111, 0x221111, 0x411111])
@pytest.mark.parametrize("progressive", [0, 1])
def test_pixels_equal_opencvs(sampling, progressive):
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling, cv2.IMWRITE_JPEG_PROGRESSIVE, progressive]
    data = cv2.imencode(".jpg", PICTURE, [*options, cv2.IMWRITE_JPEG_RST_INTERVAL, 2])[1]
    assert_array_equal(read_one(data.tobytes()).pixels, cv2.imdecode(data, cv2.IMREAD_COLOR_RGB))


@pytest.mark.parametrize("quality", [30, 95, 100])
@pytest.mark.parametrize("shape", [(45, 67, 3), (45, 67, 1), (1, 1, 3), (5, 3, 1)])
def test_files_equal_opencvs(shape, quality):
    pixels = noise(*shape)
    theirs = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    assert written("jpeg", [pixels], quality=quality) == theirs.tobytes()


@pytest.mark.parametrize("subsampling", [0, 2])
def test_cmyk_becomes_rgb(subsampling):
    data = by_pillow("jpeg", Image.frombytes("CMYK", (20, 10), noise(800).tobytes()), subsampling=subsampling)
    light = 255.0 - np.array(in_pillow(data))
    assert_array_equal(read_one(data).pixels, np.rint(light[..., :3] * light[..., 3:] / 255))


@pytest.mark.parametrize(
    ("clean", "untidy"),
    [
        (BASELINE, BASELINE + b"a video follows \xff\xd8\xff"),
        (BASELINE, inserted(BASELINE, b"\xff\xdb", b"stray")),
        (BASELINE, inserted(BASELINE, b"\xff\xda", b"\0\0\xff\xff")),
        (BASELINE, BASELINE[:-2] + bytes(500) + END),
        (BASELINE, BASELINE[:-2] + b"camera quirk" + END),
        (BASELINE, BASELINE.replace(b"\x11\x00\x3f\x00", b"\x11\0\0\0", 1)),
        (BASELINE, BASELINE.replace(b"JFIF\0\1", b"JFIF\0\2")),
        (PROGRESSIVE, inserted(PROGRESSIVE, b"\xff\xc4", bytes(40), nth=4)),
    ],
    ids=["trailer", "stray", "fill", "padded", "few", "scan-fields", "version", "between-scans"],
)
def test_harmless_flaws_change_nothing(clean, untidy):
    assert untidy != clean
    assert_array_equal(read_one(untidy).pixels, read_one(clean).pixels)


@pytest.mark.parametrize(
    "data",
    [
        BASELINE[:1500] + END,
        BASELINE[:1200] + BASELINE[1700:],
        BASELINE[:1200] + BASELINE[900:],
        inserted(BASELINE[:1500], b"\xff\xdb", b"stray") + END,
        PROGRESSIVE[:-100] + END,
    ],
    ids=["cut", "hole", "repeat", "cut-behind-a-harmless-warning", "progressive"],
)
def test_missing_data_is_an_error_even_with_a_closing_marker(data):
    with pytest.raises(InputError, match="damaged"):
        read_one(data)


def test_deep_and_lossless_files_keep_their_depth_and_are_checked():
    pixels = noise(20, 30, dtype="u2") >> 4
    lossless = bytes(imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12))
    assert_array_equal(read_one(lossless).pixels[..., 0], pixels, strict=True)
    lossy = bytes(imagecodecs.jpeg8_encode(pixels, 100, bitspersample=12))
    assert np.abs(read_one(lossy).pixels[..., 0].astype(int) - pixels).max() <= 2
    for data in (lossless, lossy):
        with pytest.raises(InputError, match="ends early"):
            read_one(data[:-200] + END)


def test_uncommon_sampling_factors_are_read():
    def segment(marker, body):
        return struct.pack(">BBH", 255, marker, len(body) + 2) + body

    only_zero = b"\1" + bytes(16)
    data = b"".join(
        [
            b"\xff\xd8" + segment(0xDB, b"\0" + b"\1" * 64),
            segment(0xC0, struct.pack(">BHHB", 8, 8, 24, 3) + b"\1\x31\0\2\x11\0\3\x11\0"),
            segment(0xC4, b"\0" + only_zero + b"\x10" + only_zero),
            segment(0xDA, b"\3\1\0\2\0\3\0\0\x3f\0") + b"\0\x3f" + END,
        ]
    )
    assert_array_equal(read_one(data).pixels, np.full((8, 24, 3), 128))


def test_stereo_views_are_pages_and_previews_are_not():
    data = by_pillow("mpo", PICTURE, PICTURE[::-1])
    assert opened(data).shape[0] == 1
    second = in_pillow(data)
    second.seek(1)
    entry = second.mpinfo[0xB002][1]
    place = struct.pack("<II", entry["Size"], entry["DataOffset"])
    stereo = data.replace(bytes(4) + place, struct.pack("<I", 0x020002) + place)
    assert_array_equal(read_all(stereo)[1].pixels, second)
    with pytest.raises(InputError):
        read_all(stereo[: -entry["Size"]])


@pytest.mark.parametrize("stray", [b"", b"\0\0\0"])
def test_what_looks_like_a_marker_within_a_table_is_none(stray):
    last_of_table = BASELINE.index(b"\xff\xdb\x00\x43") + 65
    data = BASELINE[:last_of_table] + b"\xff\xc0\xff\xda" + BASELINE[last_of_table + 4 :]
    untidy = inserted(data, b"\xff\xc0\x00\x11", stray)
    assert_array_equal(read_one(untidy).pixels, np.asarray(Image.open(io.BytesIO(data))))
