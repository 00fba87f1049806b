"""Bytes take narrower arithmetic than float64, which must not show in a single bit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import imnorm
from imnorm.kernels import reduce


def test_the_luma_of_every_colour_is_rounded_half_to_even():
    colours = np.indices((256, 256, 256), np.uint8).reshape(3, 4096, 4096)
    red, green, blue = colours.astype(np.int32)
    expected = np.rint((299 * red + 587 * green + 114 * blue) / 1000).astype(np.uint8)
    assert np.array_equal(imnorm.gray(colours, layout="chw")[0], expected)


@pytest.mark.parametrize("shape", [(20, 20), (97, 101), (900, 811)])
def test_a_photograph_is_equalized_by_strips_as_its_planes_are(shape):
    x = (np.random.default_rng(0).beta(2, 5, (*shape, 3)) * 255).astype(np.uint8)
    planes = imnorm.equalize(x.transpose(2, 0, 1), layout="chw")
    assert_array_equal(imnorm.equalize(x), planes.transpose(1, 2, 0))


def test_bytes_are_mapped_to_the_nearest_float32_of_the_float64_result():
    x, random = np.tile(np.arange(256, dtype=np.uint8), (40, 1)), np.random.default_rng(1)
    terms = [(128, 64), (100, 1e30), (100, 1e-30), *random.uniform(4, 255, (300, 2)).tolist()]
    for mean, std in terms:
        expected = ((x - np.float64(mean)) * (1 / std) + 0.0).astype(np.float32)
        with pytest.warns(imnorm.Notice) if std > 1e3 else np.errstate():
            assert imnorm.zscore(x, mean=mean, std=std).tobytes() == expected.tobytes()


@pytest.mark.parametrize("place", [0, 20_000, 89_999])
def test_minmax_finds_its_ends_wherever_they_are_and_never_returns_its_input(place):
    x = np.full((300, 300), 100, np.uint8)
    x.flat[place], x.flat[45_000] = 0, 255
    for _ in range(2):
        result = imnorm.minmax(x)
        assert_array_equal(result, x)
        assert not np.shares_memory(result, x)
    x.flat[place] = 5
    assert_array_equal(imnorm.minmax(x), np.rint((x - 5.0) * 255 / 250))


@pytest.mark.parametrize("count", [1, 63, 64, 65, 127, 128, 129, 1 << 15, (1 << 17) + 77])
@pytest.mark.parametrize("least", [0, 254])
def test_bytes_of_any_number_and_address_have_their_moments(count, least):
    row = np.random.default_rng(count).integers(least, 256, count + 1, np.uint8)[None, 1:]
    expected = [count, row.mean(dtype=float), count * row.var(dtype=float)]
    found = np.empty((1, 1, 3, 1))
    reduce.moments(row, found, count, 0, 1)
    assert found.ravel().tolist() == pytest.approx(expected, rel=1e-12)
