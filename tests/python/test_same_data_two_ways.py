"""The same data gives the same result however it comes in, and a doubtful reading gets a word."""

import warnings

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from support import cli, noise, read, save, save_all

import imnorm
from imnorm.io.codecs import png_read


@pytest.fixture(autouse=True)
def notices_are_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error", imnorm.Notice)
        yield


def turned_jpeg():
    exif = Image.Exif()
    exif[274] = 6
    return save("a.jpg", noise((20, 30, 3)), exif=exif)


def deep_pgm():
    with open("a.pgm", "wb") as file:
        file.write(b"P5 30 20 65535\n" + noise((20, 30), ">u2").tobytes())
    return "a.pgm"


@pytest.mark.parametrize("make", [turned_jpeg, deep_pgm])
def test_a_pillow_image_gives_what_its_file_gives(make):
    path = make()
    cli("fit", "rescale | zscore", path, "-o", "m.npz")
    cli("apply", "m.npz", path, "-o", "x.npy")
    with Image.open(path) as image:
        assert_array_equal(np.atleast_3d(imnorm.load("m.npz")(image)), read("x.npy"))


def test_one_axis_is_one_row_everywhere():
    values = noise(50, np.float32)
    expected = (values - values.mean(dtype=float)) / values.std(dtype=float)
    assert_allclose(imnorm.zscore(values), expected, atol=1e-6)
    imnorm.fit("zscore", values).save("m.npz")
    assert_allclose(imnorm.load("m.npz")(values), expected, atol=1e-6)
    assert imnorm.stats(values)["mean"] == pytest.approx([values.mean()])
    cli("zscore", save("v.npy", values), "-o", "z.npy")
    assert_allclose(read("z.npy"), expected, atol=1e-6)
    assert_allclose(imnorm.zscore(values, mask=np.ones(50)), expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(8, 6, 6), (6, 6, 6), (3, 5, 7)])
def test_a_template_may_be_laid_out_as_the_input_is(shape):
    x = noise((5, *shape), np.float32)
    template = x.mean(axis=0)
    assert_allclose(imnorm.template(x, layout="nchw", template=template), x - template, atol=1e-6)
    if len(set(shape)) > 1:  # A file of a cube has its channels last, as --save-template writes it.
        cli(
            "template",
            save("x.npy", x),
            "--layout",
            "nchw",
            "--template",
            save("t.npy", template),
            "-o",
            "y.npy",
        )
        assert_allclose(read("y.npy"), x - template, atol=1e-6)
        last = np.moveaxis(template, 0, -1)
        assert_allclose(imnorm.template(x, layout="nchw", template=last), x - template, atol=1e-6)


def test_a_reference_may_be_laid_out_as_the_input_is():
    x, reference = noise((2, 8, 6, 6)), noise((8, 9, 9), seed=1)
    expected = imnorm.match(x, layout="nchw", reference=np.moveaxis(reference, 0, -1))
    assert_array_equal(imnorm.match(x, layout="nchw", reference=reference), expected)


@pytest.mark.parametrize("step", [imnorm.minmax, imnorm.equalize])
def test_a_list_of_whole_numbers_is_stretched(step):
    with pytest.warns(imnorm.Notice, match="white is 9.22e\\+18 in int64.*--range"):
        result = step([[1, 2], [3, 4]])
    assert_allclose(result / (2**63 - 1), [[0, 1 / 3], [2 / 3, 1]], atol=1e-3)
    assert_allclose(imnorm.minmax([[1, 2], [3, 4]], range=(0, 1)), [[0, 1 / 3], [2 / 3, 1]], atol=1e-7)


def test_feature_maps_that_are_taken_for_pictures_get_a_notice():
    maps = noise((2, 256, 2, 3), np.float32)
    for call in (imnorm.zscore, imnorm.stats, lambda x: imnorm.fit("zscore", x)):
        with pytest.warns(imnorm.Notice, match="channels last; give the layout nchw"):
            call(maps)
    imnorm.zscore(maps, layout="nhwc")
    imnorm.zscore(noise((2, 32, 32, 3), np.float32))


def test_a_tensor_is_expected_to_have_its_channels_first():
    torch = pytest.importorskip("torch")
    with pytest.warns(imnorm.Notice, match="channels last"):
        imnorm.zscore(torch.from_numpy(noise((2, 64, 7, 3), np.float32)))
    imnorm.zscore(torch.from_numpy(noise((2, 3, 8, 8), np.float32)))
    imnorm.zscore(torch.from_numpy(noise((32, 32, 3))))


def test_an_image_without_values_gets_a_notice():
    images = noise((4, 8, 8), np.float32)
    images[0, 0, 0] = np.nan
    imnorm.gcn(images, layout="nhw")
    images[1:3] = np.nan
    with pytest.warns(imnorm.Notice, match="every value of an image is missing"):
        imnorm.gcn(images, layout="nhw")
    (notice,) = cli("minmax", save_all("in", images, ".tif"), "-o", "out", "--json").json["notices"]
    assert notice.endswith("(2 images; the first is in/0001.tif)")


def test_a_declared_depth_points_to_bits():
    with open("a.jpg", "wb") as file:
        file.write(imagecodecs.jpeg8_encode(noise((16, 16), np.uint16) >> 4, 90, bitspersample=12))
    assert "add --bits 12" in cli("rescale", "a.jpg", "-o", "a.npy").err
    assert "notice" not in cli("rescale", "a.jpg", "--bits", 12, "-o", "b.npy").err
    assert read("b.npy").max() > 0.9


def test_lenient_names_the_flaw_and_covers_references():
    data = bytearray(save("a.png", noise((8, 8))).read_bytes())
    data[-13] ^= 1  # In the checksum of the pixels.
    with open("flawed.png", "wb") as file:
        file.write(data)
    cli("minmax", "flawed.png", "-o", "b.png", status=1)
    assert (
        "a wrong checksum (1 image: flawed.png)"
        in cli("minmax", "flawed.png", "--lenient", "-o", "b.png").err
    )
    cli("match", "--reference", "flawed.png", "a.png", "--lenient", "-o", "c.png")
    with pytest.warns(imnorm.Notice, match="wrong checksum"):
        imnorm.stats("flawed.png", lenient=True)


def test_no_error_in_one_file_stops_the_others(monkeypatch):
    save_all("in", [noise((8, 8)), noise((9, 9)), noise((10, 10))])
    for name in ("page", "read_together"):

        def failing(self, which, read=getattr(png_read.Reader, name)):  # noqa: B008
            return 1 // (self.shape[1] != 9) and read(self, which)

        monkeypatch.setattr(png_read.Reader, name, failing)
    with pytest.warns(imnorm.Notice, match="0001.png: an unexpected ZeroDivisionError"):
        assert imnorm.stats("in", on_error="skip")["images"] == 2


def test_the_summary_names_the_classes():
    for name in ("dog", "cat"):
        save(f"in/{name}/0.png", noise((4, 4)))
    assert "labels 0 cat, 1 dog" in cli("gcn", "in", "--labels", "-o", "x.npy").err
    assert cli("gcn", "in", "--labels", "-o", "y.npy", "--json").json["classes"] == ["cat", "dog"]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".webp", ".gif", ".pgm", ".tif"])
def test_a_grey_picture_that_was_rearranged_is_written(suffix):
    cli("clahe", "--tiles", "2x2", save("a.png", noise((16, 12))), "-o", f"b{suffix}")
    assert read(f"b{suffix}").shape[:2] == (16, 12)
