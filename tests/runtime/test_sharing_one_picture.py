"""Threads that share one picture give the same result, whichever of them is early or late."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from imnorm.kernels import one_picture

LEVELS = np.arange(256, dtype=np.uint8)
UNWRITTEN = 77


def standardise(x, out, board, span, start, stop):
    one_picture.standardise(x, out, board, span, 1.0, 0.0, 0.0, float(len(x)), start, stop)


def stretch(x, out, board, span, start, stop):
    one_picture.stretch(x, out, board, span, LEVELS, 0.0, 255.0, 0.0, 255.0, start, stop)


def stretched(x):
    return (x - float(x.min())) * 255 / float(x.max() - x.min())


CASES = [
    (standardise, np.float32, lambda x: (x - x.mean()) / x.std()),
    (stretch, np.float32, stretched),
    (stretch, np.uint8, lambda x: np.rint(stretched(x))),
]


def blank(x, span, dtype):
    pieces = -(-len(x) // span)
    return np.full(len(x), UNWRITTEN, dtype), np.zeros(one_picture.board_length(pieces), np.int64)


@pytest.mark.parametrize(("kernel", "dtype", "formula"), CASES)
@pytest.mark.parametrize("bounds", [(0, 7), (0, 1, 7), (0, 6, 7), (0, 2, 4, 5, 7)])
@pytest.mark.parametrize("ends", [(0, 255), (20, 230)])
def test_the_ranges_may_run_in_any_order(kernel, dtype, formula, bounds, ends):
    random = np.random.default_rng(0)
    for ranges in itertools.permutations(itertools.pairwise(bounds)):
        x = random.integers(50, 200, 6 * 300 + 11, np.uint8)
        x[random.choice(len(x), 2, replace=False)] = ends
        out, board = blank(x, 300, dtype)
        for start, stop in ranges:
            kernel(x, out, board, 300, start, stop)
        assert_allclose(out, formula(x), rtol=1e-6, atol=1e-12)
        assert board[0]


@pytest.mark.parametrize(("kernel", "dtype", "formula"), CASES)
def test_the_caller_needs_no_worker(kernel, dtype, formula):
    x = np.random.default_rng(1).integers(50, 200, 2000, np.uint8)
    out, board = blank(x, 300, dtype)
    kernel(x, out, board, 300, 0, 2)
    assert_allclose(out, formula(x), rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(("kernel", "dtype"), [case[:2] for case in CASES])
def test_threads_that_race_give_the_bytes_of_one_alone(kernel, dtype):
    random, span, bounds = np.random.default_rng(2), 256, range(0, 4097, 1024)
    with ThreadPoolExecutor(4) as threads:
        for _ in range(20):
            x = random.integers(random.integers(100), 200, 4096 * span, np.uint8)
            expected, board = blank(x, span, dtype)
            kernel(x, expected, board, span, 0, 4096)
            out, board = blank(x, span, dtype)
            tasks = [
                threads.submit(kernel, x, out, board, span, *each) for each in itertools.pairwise(bounds)
            ]
            for task in tasks:
                task.result()
            assert_array_equal(out, expected)


@pytest.mark.parametrize(("kernel", "dtype"), [case[:2] for case in CASES])
def test_a_flat_picture_is_left_unmapped(kernel, dtype):
    x = np.full(1000, 255, np.uint8)
    out, board = blank(x, 300, dtype)
    kernel(x, out, board, 300, 0, 4)
    assert not board[0] and (out == UNWRITTEN).all()


def test_the_largest_sums_of_a_piece_fit_its_word():
    x = np.full(1 << 18, 255, np.uint8)
    x[0] = 0
    out, board = blank(x, len(x), np.float32)
    standardise(x, out, board, len(x), 0, 1)
    assert_allclose(out, (x - x.mean()) / x.std(), rtol=1e-6)
