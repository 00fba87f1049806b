"""Vectors work as NumPy does, on each kind of CPU whose code this one can run."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from imnorm.kernels import cpus, jit
from imnorm.kernels import vectors as v

COUNT = 3 * v.WIDEST


@jit.kernel()
def exercise(x, out, sums, woven, bits):
    for at in range(0, COUNT, v.per_vector()):
        a, b, c = v.load_apart(x, 3 * at, v.per_vector(), 3)
        v.store(out[0], at, (v.unpaired(v.dot(v.paired(a, b), v.paired(c, -300)) >> 12),))
        v.store(out[1], at, (max(min(abs(a), b), -7) * c - (5 | a >> 3 << 1),))
        v.store(out[2], at, (v.cast(a, np.uint16) >> 9,))
        v.store(out[3], at, (v.high_product(a, np.int16(-300)),))
        v.store(out[4], at, (v.scaled(a, -7471),))
        v.store(woven, 2 * at, (a, b + v.filled(np.int16(1), v.per_vector())))
        sums[0] += v.lane_sum(v.dot(a >> 8, b))
        odd = v.nonzero_bits(c & 1)
        while odd:
            bits[at + np.int64(v.lowest_bit(odd))] = 1
            odd &= odd - np.uint64(1)
        sums[1] += v.bit_count(v.nonzero_bits(c & 1))
    sums[2] = v.big_endian_word(x.view(np.uint8), 3)


@jit.kernel()
def weave_bytes(x, out):
    for at in range(0, COUNT, v.per_vector()):
        a, b, c, d, e, f, g, h = v.load_apart(x, 8 * at, v.per_vector(), 8)
        v.store_bytes(out[1], at, (a,))
        v.store_bytes(out[2], 2 * at, (a, b))
        v.store_bytes(out[3], 3 * at, (a, b, c))
        v.store_bytes(out[4], 4 * at, (a, b, c, d))
        v.store_bytes(out[8], 8 * at, (a, b, c, d, e, f, g, h))


def check():
    check_arithmetic()
    x = np.random.default_rng(0).integers(-100, 400, (COUNT, 8), np.int16)
    out = np.zeros((9, x.size), np.uint8)
    weave_bytes(x.ravel(), out)
    for parts in (1, 2, 3, 4, 8):
        assert_array_equal(out[parts, : parts * COUNT], x[:, :parts].clip(0, 255).ravel())
        assert not out[parts, parts * COUNT :].any()


def check_arithmetic():
    x = np.random.default_rng(0).integers(-32768, 32768, 3 * COUNT, np.int16)
    out, woven = np.zeros((5, COUNT), np.int16), np.zeros((COUNT, 2), np.uint8)
    sums, bits = np.zeros(3, np.int64), np.zeros(COUNT, np.uint8)
    exercise(x, out, sums, woven.ravel(), bits)
    a, b, c = x.reshape(-1, 3).T.astype(np.int64)
    assert_array_equal(out[0], np.clip(a * c - 300 * b >> 12, -32768, 32767))
    assert_array_equal(out[1], (np.maximum(np.minimum(abs(a), b), -7) * c - (5 | a >> 3 << 1)).astype("i2"))
    assert_array_equal(out[2], a % 65536 >> 9)
    assert_array_equal(out[3], (a % 65536 * (65536 - 300) >> 16).astype("i2"))
    assert_array_equal(out[4], np.floor(a * -7471 / 32768 + 0.5))
    assert_array_equal(woven.T, [a % 256, (b + 1) % 256])
    assert_array_equal(bits, c & 1)
    assert_array_equal(sums, [(a >> 8) @ b, sum(c & 1), np.frombuffer(x, ">i8", 1, 3)[0]])


def in_child(statement, **environment):
    program = f"import test_vectors as t, numpy as np\n{statement}"
    environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)


def test_on_this_cpu():
    check()


@pytest.mark.parametrize("level", cpus.fitting_levels(), ids=lambda level: level.features[-12:])
def test_on_each_level(level):
    result = in_child("t.check()", NUMBA_CPU_NAME=level.name, NUMBA_CPU_FEATURES=level.features)
    assert result.returncode == 0, result.stderr


@jit.kernel()
def move(x, source, target):
    v.store(x, target, (v.load(x, source, 8),))


def test_their_bounds_are_checked_too():
    program = (
        "for places in (2, 0), (3, 0), (0, 3), (-1, 0):\n"
        "    try: t.move(np.zeros(99)[20:30], *places)\n"
        "    except IndexError: print(*places, end=';')"
    )
    assert in_child(program, IMNORM_CHECKED="1").stdout == "3 0;0 3;-1 0;"
