"""Our own JPEG encoder gives libjpeg's bytes, or declines."""

import io
import itertools

import numpy as np
import pytest
from codec_samples import by_pillow, noise
from PIL import Image
from support import SAMPLES, cli, tree

from imnorm.engine import job
from imnorm.io.codecs import Encoding, Metadata, jpeg_write
from imnorm.io.reader import Page
from imnorm.kernels import cpus
from imnorm.kernels.jpeg import encoder

pytestmark = pytest.mark.skipif(not cpus.host().has("avx2"), reason="this CPU leaves every JPEG to libjpeg")

PHOTOGRAPH = np.array(Image.open(SAMPLES / "chelsea.png").convert("RGB"))


@pytest.fixture
def taken(monkeypatch):
    """Whether our encoder took each picture, after its trial."""
    answers, encode = [], encoder.encode

    def watched(pixels, tables):
        scan = encode(pixels, tables)
        if pixels.shape != jpeg_write._TRIAL_SHAPE:
            answers.append(scan is not None)
        return scan

    monkeypatch.setattr(encoder, "encode", watched)
    monkeypatch.setattr(jpeg_write, "_LEAST_VALUES", 0)
    return answers


def assert_as_pillow(pixels, quality):
    file = io.BytesIO()
    jpeg_write.write(file, Page(pixels, None), Metadata(), Encoding(quality, is_in_long_job=True))
    assert file.getvalue() == by_pillow("jpeg", pixels, quality=quality, subsampling=2), pixels.shape


def test_every_kind_of_edge(taken):
    wide = np.tile(PHOTOGRAPH, (1, 3, 1))
    heights, widths = (*range(1, 19), 31, 32, 33), (*range(32, 50), 255, 256, 257, 511, 512, 513, 1025)
    for height, width in itertools.product(heights, widths):
        assert_as_pillow(wide[100 : 100 + height, 150 : 150 + width], 90)
    assert taken == [True] * len(heights) * len(widths)


def test_every_quality(taken):
    for quality in range(1, 101):
        assert_as_pillow(PHOTOGRAPH[100:190, 150:290], quality)
    assert taken == [True] * 100


@pytest.mark.parametrize("quality", [1, 50, 95, 100])
def test_the_largest_values_and_the_longest_runs(taken, quality):
    """Each block is black and white in the signs of one cosine, or holds that cosine alone."""
    cosines = np.cos((2 * np.arange(8) + 1) * np.arange(8)[:, None] * np.pi / 16)
    waves = np.einsum("vy,ux->vyux", cosines, cosines).reshape(64, 64)
    squares = np.kron(np.indices((8, 8)).sum(0) % 2 * 2 - 1, np.ones((8, 8)))
    for pattern in (waves, np.sign(waves), -np.sign(waves), squares):
        for colour in ([1, 1, 1], [-1, -1, 1], [1, -1, -1]):
            for large in (pattern, np.kron(pattern, np.ones((2, 2)))):
                pixels = np.rint(127.5 + 127.5 * large[..., None] * colour).astype(np.uint8)
                assert_as_pillow(pixels, quality)
    assert taken == [True] * 24


def test_every_colour(taken):
    assert_as_pillow(np.indices((256, 256, 256), np.uint8).reshape(3, 4096, 4096).transpose(1, 2, 0), 100)
    assert taken == [True]


def test_noise_and_narrow_pictures_are_left_to_libjpeg(taken):
    assert_as_pillow(noise(2000, 500, 3), 100)
    assert_as_pillow(PHOTOGRAPH[:, :31], 95)
    assert_as_pillow(noise(2000, 500, 3), 90)
    assert taken == [False, False, True]


def test_it_is_not_used_if_libjpeg_works_otherwise(monkeypatch):
    by_libjpeg = jpeg_write._by_libjpeg
    monkeypatch.setattr(jpeg_write, "_by_libjpeg", lambda pixels, quality: by_libjpeg(pixels ^ 1, quality))
    assert jpeg_write._quick_encoder.__wrapped__(95) is None


def test_a_long_job_uses_it_and_has_the_same_results(tmp_path, monkeypatch, taken):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/colour.jpg").write_bytes(by_pillow("jpeg", PHOTOGRAPH, dpi=(300, 300)))
    (tmp_path / "in/grey.jpg").write_bytes(by_pillow("jpeg", PHOTOGRAPH[..., 0]))
    cli("equalize", "in", "-o", "short")
    assert not taken
    monkeypatch.setattr(job, "_LONG_JOB_BYTES", 1000)
    cli("equalize", "in", "-o", "long")
    assert taken == [True]
    assert tree("long") == tree("short") and len(tree("long")) == 2
