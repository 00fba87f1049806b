"""From coefficients to pixels, in libjpeg's arithmetic: its transform, its interpolation and its colours."""

from __future__ import annotations

import numpy as np

from imnorm.kernels.jit import Array, helper
from imnorm.kernels.jpeg.dct import TILE_BLOCKS, Eight, eight, inverse, reduced, weighted
from imnorm.kernels.vectors import (
    Vector,
    cast,
    filled,
    high_product,
    lane_sum,
    load,
    paired,
    per_vector,
    scaled,
    store,
    store_bytes,
)

_SAFE_BITS = 14  # With larger values, libjpeg's vector code may overflow.

# For each coefficient: its place in a tile, its quantisation step, and a factor that shows an overflow.
_PLACE, _STEP, _GUARD = range(3)


@helper
def fill_steps(table: Array, order: Array, steps: Array) -> None:
    """`table` is the file's quantisation table, and `order` has the indices of each column in that."""
    for x in range(8):
        for y in range(8):
            step, own = np.int64(table[order[x, y]]), steps[x, y]
            own[_PLACE], own[_STEP], own[_GUARD] = order[x, y] * TILE_BLOCKS, step, step << 16 - _SAFE_BITS


@helper
def render_tile(tile: Array, steps: Array, work: Array, count: int, rows: Array, left: int) -> bool:
    """Turn `count` blocks into 8, 4, 2 or 1 `rows` of samples from the block `left` on, and clear them.

    False on overflow.
    """
    if len(rows) == 8:
        unsafe = _render_whole(tile, steps, work, count, rows, left)
    else:
        unsafe = _render_reduced(tile, steps, work, count, rows, left)
    return bool(lane_sum(min(cast(unsafe, np.uint16), 1)) == 0)


@helper
def _take(tile: Array, step: Array, lane: int, unsafe: Vector) -> tuple[Vector, Vector]:
    at = np.uint16(step[_PLACE]) + lane
    levels = load(tile, at, per_vector())
    store(tile, at, (filled(np.int16(0), per_vector()),))
    return levels * step[_STEP], unsafe | high_product(abs(levels), step[_GUARD])


@helper
def _take_column(tile: Array, steps: Array, lane: int, unsafe: Vector) -> tuple[Eight, Vector]:
    """A column's coefficients, whose places are cleared. `unsafe` stays 0 in each lane that is safe."""
    a, unsafe = _take(tile, steps[0], lane, unsafe)
    b, unsafe = _take(tile, steps[1], lane, unsafe)
    c, unsafe = _take(tile, steps[2], lane, unsafe)
    d, unsafe = _take(tile, steps[3], lane, unsafe)
    e, unsafe = _take(tile, steps[4], lane, unsafe)
    f, unsafe = _take(tile, steps[5], lane, unsafe)
    g, unsafe = _take(tile, steps[6], lane, unsafe)
    h, unsafe = _take(tile, steps[7], lane, unsafe)
    return (a, b, c, d, e, f, g, h), unsafe


@helper
def _render_whole(tile: Array, steps: Array, work: Array, count: int, rows: Array, left: int) -> Vector:
    unsafe = sizes = filled(np.int16(0), per_vector())
    for lane in range(0, count, per_vector()):
        for x in range(8):
            column, unsafe = _take_column(tile, steps[x], lane, unsafe)
            column = inverse(column, 11, 0)
            for y in range(8):
                sizes |= abs(column[y])
                store(work, (8 * y + x) * per_vector(), (column[y],))
        for y in range(8):
            samples = inverse(eight(work, 8 * y * per_vector(), per_vector()), 18, 128)
            store_bytes(rows[y], 8 * (left + lane), samples)
    return unsafe | sizes >> _SAFE_BITS


@helper
def _render_reduced(tile: Array, steps: Array, work: Array, count: int, rows: Array, left: int) -> Vector:
    side = len(rows)
    unsafe = sizes = filled(np.int16(0), per_vector())
    for lane in range(0, count, per_vector()):
        for x in range(8):
            column, unsafe = _take_column(tile, steps[x], lane, unsafe)
            samples = reduced(column, side, 11, 0)
            for y in range(4):
                sizes |= abs(samples[y])
                store(work, (8 * y + x) * per_vector(), (samples[y],))
        for y in range(side):
            a, b, c, d = reduced(eight(work, 8 * y * per_vector(), per_vector()), side, 18, 128)
            if side == 4:
                store_bytes(rows[y], 4 * (left + lane), (a, b, c, d))
            elif side == 2:
                store_bytes(rows[y], 2 * (left + lane), (a, b))
            else:
                store_bytes(rows[y], left + lane, (a,))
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
    """JFIF's formula, on at least one vector of pixels. Each factor is a whole number and a fraction."""
    count = len(out) // 3
    for start in range(0, count, per_vector()):
        at = min(start, count - per_vector())
        y, cb, cr = _widened(luma, at), _widened(blue, at) - 128, _widened(red, at) - 128
        # For each of the 256 levels, these 15-bit fractions round as libjpeg's 16-bit ones do.
        r = y + cr + scaled(cr, 13173)
        b = y + cb + cb + scaled(cb, -7471)
        g = y - cr + weighted(paired(cb, cr), -22554, 18734, 1 << 15)
        store_bytes(out, 3 * at, (r, g, b))
