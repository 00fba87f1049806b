"""Our own JPEG decoder gives libjpeg's pixels, or declines."""

import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from codec_samples import by_pillow, noise, opened
from numpy.testing import assert_array_equal
from PIL import Image
from support import SAMPLES, cli, tree

from imnorm.engine import job
from imnorm.kernels import cpus
from imnorm.kernels.jpeg import decoder

PHOTOGRAPH = np.array(Image.open(SAMPLES / "chelsea.png").convert("RGB"))
SAMPLINGS = (0x111111, 0x211111, 0x221111)
REDUCTIONS = {1: 0, **{each: getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{each}") for each in (2, 4, 8)}}
DRAFTS = [each for each in itertools.product(SAMPLINGS, (2, 4, 8)) if each != (0x211111, 8)]


def by_opencv(pixels, sampling=0x221111, quality=95, restarts=0, optimised=0):
    options = {
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR: sampling,
        cv2.IMWRITE_JPEG_QUALITY: quality,
        cv2.IMWRITE_JPEG_RST_INTERVAL: restarts,
        cv2.IMWRITE_JPEG_OPTIMIZE: optimised,
    }
    return cv2.imencode(".jpg", pixels, [*itertools.chain(*options.items())])[1].tobytes()


def ours(data, shape, reduction=1):
    out = np.empty(shape, np.uint8)
    return out if decoder.decode(data, out, reduction) else None


def assert_as_libjpeg(data, reduction=1):
    is_grey = Image.open(io.BytesIO(data)).mode == "L"
    flags = REDUCTIONS[reduction] | (cv2.IMREAD_GRAYSCALE if is_grey else cv2.IMREAD_COLOR)
    expected = np.atleast_3d(cv2.imdecode(np.frombuffer(data, np.uint8), flags))[..., ::-1]
    assert_array_equal(ours(data, expected.shape, reduction), expected, strict=True)


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_every_kind_of_edge(sampling):
    for height, width in itertools.product(
        (*range(1, 19), 31, 32, 33, 49), (*range(32, 50), 63, 64, 65, 255, 256, 257, 511, 512, 513)
    ):
        assert_as_libjpeg(by_opencv(noise(height, width, 3, seed=width), sampling))


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("quality", [1, 30, 75, 96, 100])
def test_every_kind_of_content_and_table(sampling, quality):
    black_or_white = noise(70, 90, 3) // 128 * 255
    pictures = (
        PHOTOGRAPH,
        PHOTOGRAPH[..., 1],
        noise(70, 90, 3),
        black_or_white,
        np.full((40, 40, 3), 255, "u1"),
    )
    for pixels, restarts, optimised in itertools.product(pictures, (0, 1, 7, 5000), (0, 1)):
        assert_as_libjpeg(by_opencv(pixels, sampling, quality, restarts, optimised))


@pytest.mark.parametrize(("sampling", "reduction"), DRAFTS)
def test_drafts_of_every_kind(sampling, reduction):
    for height, width in itertools.product((1, 7, 8, 9, 16, 17, 33, 275), (*range(256, 274), 511, 512, 1030)):
        assert_as_libjpeg(by_opencv(noise(height, width, 3, seed=width), sampling), reduction)
    pictures = PHOTOGRAPH, PHOTOGRAPH[..., 1], noise(70, 290, 3) // 128 * 255
    for pixels, quality, restarts in itertools.product(pictures, (1, 30, 75, 100), (0, 7)):
        assert_as_libjpeg(by_opencv(pixels, sampling, quality, restarts), reduction)


def test_a_draft_that_is_narrow_or_that_libjpeg_would_not_interpolate_is_declined():
    halved_across = by_opencv(PHOTOGRAPH[:16, :256], 0x211111)
    assert ours(halved_across, (4, 64, 3), 4) is not None
    assert ours(halved_across, (2, 32, 3), 8) is None
    assert ours(by_opencv(PHOTOGRAPH[:16, :124]), (4, 31, 3), 4) is None


def test_no_table_outlasts_its_file_in_any_thread():
    """Each optimised file has its own codes. The damaged one is given up with coefficients in its tiles."""
    files = [by_opencv(PHOTOGRAPH[:99], 0x111111, quality, 0, quality % 2) for quality in range(81, 100)]

    def decode_after_a_damaged_one(data):
        assert ours(data[:-300] + data[-2:], (99, 451, 3)) is None
        assert_as_libjpeg(data)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(decode_after_a_damaged_one, 10 * files))


def test_every_colour():
    """Each block of these pictures has one pair of chroma values."""
    blue, red = np.kron(np.indices((256, 256), np.uint8), np.ones((8, 8), np.uint8))
    planes = Image.merge("YCbCr", [Image.fromarray(each) for each in (np.flip(blue ^ red), blue, red)])
    assert_as_libjpeg(by_pillow("jpeg", planes, quality=100, subsampling=0))


USUAL = by_opencv(PHOTOGRAPH[:40, :56])
OTHERS = {
    "progressive": by_pillow("jpeg", PHOTOGRAPH[:40, :56], progressive=True),
    "rgb": by_pillow("jpeg", PHOTOGRAPH[:40, :56], keep_rgb=True, subsampling=0),
    "4:4:0": by_opencv(PHOTOGRAPH[:40, :56], 0x121111),
    "4:1:1": by_opencv(PHOTOGRAPH[:40, :56], 0x411111),
    "grey": by_opencv(PHOTOGRAPH[:40, :56, 0]),
    "taller": by_opencv(PHOTOGRAPH[:41, :56]),
    "wider": by_opencv(PHOTOGRAPH[:40, :57]),
    "stray byte": USUAL[:-2] + b"x" + USUAL[-2:],
    "lost byte": USUAL[:-3] + USUAL[-2:],
    "restarts out of order": by_opencv(PHOTOGRAPH[:40, :56], restarts=2).replace(b"\xff\xd1", b"\xff\xd2"),
}


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_file_is_declined(name):
    assert ours(USUAL, (40, 56, 3)) is not None
    assert ours(OTHERS[name], (40, 56, 3)) is None


def test_a_file_that_is_cut_anywhere_is_declined():
    assert all(ours(USUAL[:end], (40, 56, 3)) is None for end in range(len(USUAL)))


def mutations(data, rng, count):
    for _ in range(count):
        changed = bytearray(data)
        end = rng.choice([data.index(b"\xff\xda") + 14, len(data)])
        for at in rng.integers(2, end, rng.integers(1, 4)):
            changed[at] = rng.choice([changed[at] ^ 1 << rng.integers(8), rng.integers(256), 0, 255])
        yield bytes(changed)


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize(("quality", "restarts", "optimised"), [(95, 0, 0), (5, 0, 1), (100, 3, 1)])
def test_a_damaged_file_is_taken_only_as_libjpeg_takes_it(sampling, quality, restarts, optimised):
    data = by_opencv(PHOTOGRAPH[100:124, 200:240], sampling, quality, restarts, optimised)
    taken = 0
    for changed in mutations(data, np.random.default_rng(quality), 1500):
        if (pixels := ours(changed, (24, 40, 3))) is not None:
            taken += 1
            assert_array_equal(pixels, opened(changed).page(0).pixels)
    assert 100 < taken < 1400


@pytest.mark.parametrize(("sampling", "reduction"), DRAFTS)
@pytest.mark.parametrize("quality", [5, 95])
def test_a_damaged_draft_is_taken_only_as_libjpeg_takes_it(sampling, reduction, quality):
    data, shape = (
        by_opencv(PHOTOGRAPH[100:116, 100:356], sampling, quality),
        (16 // reduction, 256 // reduction),
    )
    taken = 0
    for changed in mutations(data, np.random.default_rng(quality), 1000):
        if (pixels := ours(changed, (*shape, 3), reduction)) is not None:
            taken += 1
            draft = opened(changed)
            draft.first.reduction = reduction
            assert_array_equal(pixels, draft.first.decode(tries_quickly=False))
    assert 50 < taken < 950


@pytest.fixture
def tried(monkeypatch):
    """What our decoder answered for each file."""
    if not cpus.host().has("avx2"):
        pytest.skip("this CPU leaves every JPEG to libjpeg")
    answers, kernel = [], decoder.decode_usual

    def watched(data, out, done, *scratch):
        kernel(data, out, done, *scratch)
        answers.append(bool(done[0]))

    monkeypatch.setattr(decoder, "decode_usual", watched)
    return answers


@pytest.mark.parametrize("recipe", ["gcn", "resize --short 32 --draft | gcn"])
def test_a_long_job_uses_it_and_has_the_same_results(tmp_path, monkeypatch, tried, recipe):
    whole, turned = by_opencv(PHOTOGRAPH), Image.Exif()
    turned[0x0112] = 6
    files = {
        "a": whole,
        "b": by_opencv(PHOTOGRAPH[3:, 5:], 0x111111),
        "c": by_pillow("jpeg", PHOTOGRAPH, quality=95, exif=turned),
        "d": whole[:-2] + bytes(50) + whole[-2:],
        "e": whole[:-500],
        "f": by_pillow("jpeg", PHOTOGRAPH, quality=95, progressive=True),
    }
    (tmp_path / "in").mkdir()
    for name, data in files.items():
        (tmp_path / "in" / f"{name}.jpg").write_bytes(data)

    def failures(output):
        return cli("run", recipe, "in", "-o", output, "--json", status=1).json["failed"]

    expected = failures("short")
    assert len(expected) == 1 and not tried
    monkeypatch.setattr(job, "_LONG_JOB_BYTES", 1000)
    assert failures("long") == expected
    assert True in tried and False in tried
    assert tree("long") == tree("short") and len(tree("long")) == 5
