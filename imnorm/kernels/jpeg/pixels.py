"""From coefficients to pixels, in libjpeg's arithmetic: its transform, its interpolation and its colours."""

from __future__ import annotations

import numpy as np

from imnorm.kernels.jit import Array, helper
from imnorm.kernels.jpeg.dct import ROW, TILE_BLOCKS, eight, high_product, inverse, reduced, weighted
from imnorm.kernels.vectors import (
    Vector,
    cast,
    filled,
    lane_sum,
    load,
    paired,
    per_vector,
    store,
)

_SAFE_BITS = 14  # With larger values, libjpeg's vector code may overflow.


@helper
def _byte(values: Vector) -> Vector:
    return min(max(values, 0), 255)


@helper
def _two_bytes(first: Vector, second: Vector) -> Vector:
    return _byte(first) | _byte(second) << 8


@helper
def render_tile(tile: Array, steps: Array, count: int, rows: Array, left: int) -> bool:
    """Turn `count` blocks into 8, 4, 2 or 1 `rows` of samples from the block `left` on, and clear them.

    False on overflow.
    """
    if len(rows) == 8:
        unsafe = _render_whole(tile, steps, count, rows, left)
    else:
        unsafe = _render_reduced(tile, steps, count, rows, left)
    return bool(lane_sum(min(cast(unsafe, np.uint16), 1)) == 0)


@helper
def _dequantise(tile: Array, steps: Array, x: int, at: int) -> Vector:
    """The column `x`, which begins `at` some lane. The result is 0 in each lane that stays safe."""
    unsafe = filled(np.int16(0), per_vector())
    for y in range(8):
        levels, step = load(tile, at + y * ROW, per_vector()), steps[np.uint64(8 * y + x)]
        unsafe |= high_product(abs(levels), step << 16 - _SAFE_BITS)
        store(tile, at + y * ROW, (levels * step,))
    return unsafe


@helper
def _render_whole(tile: Array, steps: Array, count: int, rows: Array, left: int) -> Vector:
    zeros = unsafe = sizes = filled(np.int16(0), per_vector())
    for lane in range(0, count, per_vector()):
        for x in range(8):
            at = x * TILE_BLOCKS + lane
            unsafe |= _dequantise(tile, steps, x, at)
            column = inverse(eight(tile, at, ROW), 11, 0)
            for y in range(8):
                sizes |= abs(column[y])
                store(tile, at + y * ROW, (column[y],))
        for y in range(8):
            at = y * ROW + lane
            a, b, c, d, e, f, g, h = inverse(eight(tile, at, TILE_BLOCKS), 18, 128)
            words = _two_bytes(a, b), _two_bytes(c, d), _two_bytes(e, f), _two_bytes(g, h)
            store(rows[y].view(np.uint16), 4 * (left + lane), words)
            for x in range(8):
                store(tile, at + x * TILE_BLOCKS, (zeros,))
    return unsafe | sizes >> _SAFE_BITS


@helper
def _render_reduced(tile: Array, steps: Array, count: int, rows: Array, left: int) -> Vector:
    side = len(rows)
    unsafe = sizes = filled(np.int16(0), per_vector())
    for lane in range(0, count, per_vector()):
        for x in range(8):
            at = x * TILE_BLOCKS + lane
            unsafe |= _dequantise(tile, steps, x, at)
            column = reduced(eight(tile, at, ROW), side, 11, 0)
            for y in range(4):
                sizes |= abs(column[y])
                store(tile, at + y * ROW, (column[y],))
        for y in range(side):
            a, b, c, d = reduced(eight(tile, y * ROW + lane, TILE_BLOCKS), side, 18, 128)
            if side == 4:
                store(rows[y].view(np.uint16), 2 * (left + lane), (_two_bytes(a, b), _two_bytes(c, d)))
            elif side == 2:
                store(rows[y].view(np.uint16), left + lane, (_two_bytes(a, b),))
            else:
                store(rows[y], left + lane, (_byte(a),))
    tile[: 8 * ROW] = 0
    return unsafe | sizes >> _SAFE_BITS - 1  # libjpeg's lone sample wraps around just below the usual limit.


@helper
def _widened(samples: Array, at: int) -> Vector:
    return cast(load(samples, at, per_vector()), np.int16)


@helper
def interpolate(near: Array, far: Array, count: int, is_halved_down: bool, sums: Array, out: Array) -> None:
    """Make two samples of each of `count`, with a quarter from the `far` row and one from a neighbour.

    Each two make one value of `out`. All arrays have room for a whole last vector.
    """
    for at in range(0, count, per_vector()):
        store(sums, at + 1, (3 * _widened(near, at) + _widened(far, at),))
    sums[0], sums[count + 1] = sums[1], sums[count]
    left_bias, right_bias = (8, 7) if is_halved_down else (4, 8)
    for at in range(0, count, per_vector()):
        own = 3 * load(sums, at + 1, per_vector())
        left, right = (
            own + load(sums, at, per_vector()) + left_bias,
            own + load(sums, at + 2, per_vector()) + right_bias,
        )
        store(out, at, (left >> 4 | right >> 4 << 8,))


@helper
def to_rgb(luma: Array, blue: Array, red: Array, out: Array) -> None:
    """JFIF's formula, on at least one vector of pixels. Each factor is a whole number and some 65,536ths."""
    count = len(out) // 3
    for start in range(0, count, per_vector()):
        at = min(start, count - per_vector())
        y, cb, cr = _widened(luma, at), _widened(blue, at) - 128, _widened(red, at) - 128
        chroma = paired(cb, cr)
        r = y + cr + weighted(chroma, 0, 26345, 1 << 15)
        g = y - cr + weighted(chroma, -22554, 18734, 1 << 15)
        b = y + cb + cb + weighted(chroma, -14942, 0, 1 << 15)
        store(out, 3 * at, (_byte(r), _byte(g), _byte(b)))
