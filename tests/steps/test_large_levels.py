"""Large pictures of levels take short cuts, which must not show in a single value."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import imnorm
from imnorm.steps import quantiles, units

SHAPE = (1031, 1019)


def pictures(dtype):
    random, top = np.random.default_rng(0), np.iinfo(dtype).max
    usual = random.normal(top / 2, top / 9, SHAPE)
    yield usual
    yield (usual - top / 2) * 3  # Half of it is black.
    yield usual * 1.9  # Or saturated.
    yield np.sort(usual, axis=None).reshape(SHAPE)
    yield random.integers(7, 9, SHAPE)
    yield random.integers(0, top + 1, SHAPE)


def stretched(x, low, high):
    top = np.iinfo(x.dtype).max
    return np.rint(np.clip((x - np.float64(low)) * top / (high - low), 0, top)).astype(x.dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("points", [(1, 99), (0, 100), (0.001, 99.9), (5, 95)])
def test_percentiles_from_the_tails_alone(dtype, points):
    for picture in pictures(dtype):
        x = picture.clip(0, np.iinfo(dtype).max).astype(dtype)
        expected = np.percentile(x, points)
        assert_array_equal(quantiles._from_tails(x.ravel(), points), expected)
        assert_array_equal(imnorm.minmax(x, percentile=points), stretched(x, *expected))


def test_a_sample_that_misleads_changes_nothing():
    x = np.random.default_rng(0).integers(1000, 3000, SHAPE, np.uint16)
    sampled = units.places(x.size, quantiles._SAMPLE)
    x.flat[sampled[::2]], x.flat[sampled[1::2]] = 0, 9000
    assert quantiles._from_tails(x.ravel(), (1, 99)) is None
    assert_array_equal(imnorm.minmax(x, percentile=(1, 99)), stretched(x, *np.percentile(x, (1, 99))))


def test_the_sample_covers_a_picture_of_large_patches():
    """A stride would keep to a few diagonals, and so to few of the patches."""
    random = np.random.default_rng(0)
    for _ in range(10):
        x = random.integers(0, 65536, (16, 16), np.uint16).repeat(128, 0).repeat(128, 1)
        assert quantiles._from_tails(x.ravel(), (1, 99)) is not None


def test_each_image_of_a_batch_has_its_own_percentiles():
    x = np.array([each.clip(0, 255) for each in pictures(np.uint8)], np.uint8)
    expected = [stretched(each, *np.percentile(each, (2, 98))) for each in x]
    assert_array_equal(imnorm.minmax(x, percentile=(2, 98), layout="nhw"), expected)


@pytest.mark.filterwarnings("ignore:minmax's --in-range suits")
def test_sixteen_bits_are_rounded_as_a_division_would_be():
    """Many of these widths make ties. The last one misses a tie by less than the grid for ties can show."""
    x, random = np.tile(np.arange(65536, dtype=np.uint16), (17, 1)), np.random.default_rng(2)
    ends = [(100, 100 + width) for width in (2, 6, 510, 8738, 43690, *random.integers(1, 60000, 40).tolist())]
    for low, high in [*ends, *np.sort(random.uniform(0, 65535, (20, 2))).tolist(), (0, 6 + 1e-13)]:
        assert_array_equal(imnorm.minmax(x, in_range=(low, high)), stretched(x, low, high))
