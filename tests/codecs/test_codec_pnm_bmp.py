import numpy as np
import pytest
from codec_samples import by_pillow, converted, in_pillow, noise, opened, read_all, read_one, written
from numpy.testing import assert_array_equal
from PIL import Image

from imnorm.errors import InputError


@pytest.mark.parametrize(
    ("data", "dtype", "values"),
    [
        (b"P1 3 1 # note\n011", "u1", [255, 0, 0]),
        (b"P4\n3 2\n\x7f\x80", "u1", [255, 0, 0, 0, 255, 255]),
        (b"P2\n# note\n3 1\n51\n0 10 # more\n51", "u1", [0, 50, 255]),
        (b"P3 1 1 65535 1000 2000 40000\n", "u2", [1000, 2000, 40000]),
        (b"P5 2 1 255\n\n ", "u1", [10, 32]),
        (b"P5\r\n2 1\r\n255\r\nab", "u1", [97, 98]),
        (b"P5 2 1 4095\n\x08\x00\x0f\xff", "u2", [32776, 65535]),
        (b"Pf 1 2 1.0\n" + np.array([1.5, -2], ">f4").tobytes(), "f4", [-2, 1.5]),
    ],
)
def test_pnm_values(data, dtype, values):
    assert_array_equal(read_one(data).pixels.ravel(), np.array(values, dtype), strict=True)


@pytest.mark.parametrize(
    "data",
    [
        b"P2 2 1 9 1 10\n",
        b"P2 2 1 255 1 256\n",
        b"P5 1 1 9\n\x0a",
        b"P2 2 1 9 1\n",
        b"P5 1 1 0\n\0",
        b"P1 1 1 2",
    ],
)
def test_invalid_pnm_is_an_error(data):
    with pytest.raises(InputError, match="damaged"):
        read_one(data)


def test_joined_pnm_images_are_pages():
    pages = read_all(b"P5 1 1 255\nPP2 2 1 255 1 2\nP5 1 1 255\nb")
    assert [page.pixels.ravel().tolist() for page in pages] == [[80], [1, 2], [98]]


@pytest.mark.parametrize(
    "data", [b"P1 2 1 01", b"P2 2 1 255 1 2", b"P3 9 1 255" + b" 200" * 27, b"P4 2 1\n\x40", b"P5 1 1 255\na"]
)
def test_pnm_keeps_its_flavour(data):
    result = converted(data, "pnm")
    assert result[:2] == data[:2]
    assert max(map(len, result.splitlines())) <= 70
    assert_array_equal(in_pillow(result), in_pillow(data))


def test_a_bitmap_with_new_grey_levels_becomes_a_greymap():
    result = written("pnm", [np.uint8([[[0], [7]]])], opened(b"P4 2 1\n\x40").metadata())
    assert result == b"P5\n2 1\n255\n\0\7"


@pytest.mark.parametrize(("stored", "read"), [("1", "L"), ("L", "L"), ("P", "RGB"), ("RGB", "RGB")])
def test_bmp_modes(stored, read):
    image = Image.fromarray(noise(7, 13, 3)).convert(stored)
    expected = np.atleast_3d(image.convert(read))
    assert_array_equal(read_one(by_pillow("bmp", image)).pixels, expected, strict=True)
