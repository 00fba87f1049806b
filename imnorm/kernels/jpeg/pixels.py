"""From coefficients to pixels, in libjpeg's arithmetic: its exact transform, its interpolation and colours.

A tile holds blocks side by side, as (coefficients, blocks), so that each block is one lane of a vector.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from imnorm.kernels.jit import Array, helper
from imnorm.kernels.vectors import (
    WIDEST,
    Vector,
    cast,
    dot,
    filled,
    lane_sum,
    load,
    paired,
    per_vector,
    store,
    unpaired,
)

TILE_BLOCKS = WIDEST
_ROW = 8 * TILE_BLOCKS  # From one row of the blocks in a tile to the next.
_SAFE_BITS = 14  # With larger values, libjpeg's vector code may overflow.


@helper
def _transform(x: tuple[Vector, ...], shift: int, bias: int) -> tuple[Vector, ...]:
    """The inverse DCT of eight values.

    The factors have 13 bits after the point. They are what the method of Loeffler, Ligtenberg and Moschytz
    comes to with libjpeg's rounded constants, and so are not quite symmetric.
    """
    x04, x26, x13, x57 = paired(x[0], x[4]), paired(x[2], x[6]), paired(x[1], x[3]), paired(x[5], x[7])
    plus, minus = dot(x04, paired(8192, 8192)) + bias, dot(x04, paired(8192, -8192)) + bias
    far, near = dot(x26, paired(10703, 4433)), dot(x26, paired(4433, -10704))
    even0, even1, even2, even3 = plus + far, minus + near, minus - near, plus - far
    odd0 = dot(x13, paired(11363, 9633)) + dot(x57, paired(6437, 2260))
    odd1 = dot(x13, paired(9633, -2259)) + dot(x57, paired(-11362, -6436))
    odd2 = dot(x13, paired(6437, -11362)) + dot(x57, paired(2261, 9633))
    odd3 = dot(x13, paired(2260, -6436)) + dot(x57, paired(9633, -11363))
    return (
        unpaired(even0 + odd0 >> shift),
        unpaired(even1 + odd1 >> shift),
        unpaired(even2 + odd2 >> shift),
        unpaired(even3 + odd3 >> shift),
        unpaired(even3 - odd3 >> shift),
        unpaired(even2 - odd2 >> shift),
        unpaired(even1 - odd1 >> shift),
        unpaired(even0 - odd0 >> shift),
    )


@helper
def _eight(tile: Array, at: int, step: int) -> tuple[Vector, ...]:
    return (
        load(tile, at, per_vector()),
        load(tile, at + step, per_vector()),
        load(tile, at + 2 * step, per_vector()),
        load(tile, at + 3 * step, per_vector()),
        load(tile, at + 4 * step, per_vector()),
        load(tile, at + 5 * step, per_vector()),
        load(tile, at + 6 * step, per_vector()),
        load(tile, at + 7 * step, per_vector()),
    )


@helper
def _unsafe_bits(levels: Vector, step: Any) -> Vector:
    """Those of the levels' products with the step."""
    sizes = cast(cast(abs(levels), np.uint16), np.uint32)
    return cast(sizes * np.uint16(step << 16 - _SAFE_BITS) >> 16, np.int16)


@helper
def _byte(values: Vector) -> Vector:
    return min(max(values, 0), 255)


@helper
def _two_bytes(first: Vector, second: Vector) -> Vector:
    return _byte(first) | _byte(second) << 8


@helper
def render_tile(tile: Array, steps: Array, count: int, rows: Array, left: int) -> bool:
    """Turn `count` blocks into eight `rows` of samples from the block `left` on, and clear them.

    False on overflow.
    """
    zeros = unsafe = sizes = filled(np.int16(0), per_vector())
    for lane in range(0, count, per_vector()):
        for x in range(8):
            at = x * TILE_BLOCKS + lane
            for y in range(8):
                levels, step = load(tile, at + y * _ROW, per_vector()), steps[np.uint64(8 * y + x)]
                unsafe |= _unsafe_bits(levels, step)
                store(tile, at + y * _ROW, (levels * step,))
            column = _transform(_eight(tile, at, _ROW), 11, 1 << 10)
            for y in range(8):
                sizes |= abs(column[y])
                store(tile, at + y * _ROW, (column[y],))
        for y in range(8):
            at = y * _ROW + lane
            a, b, c, d, e, f, g, h = _transform(_eight(tile, at, TILE_BLOCKS), 18, (128 << 18) + (1 << 17))
            words = _two_bytes(a, b), _two_bytes(c, d), _two_bytes(e, f), _two_bytes(g, h)
            store(rows[y].view(np.uint16), 4 * (left + lane), words)
            for x in range(8):
                store(tile, at + x * TILE_BLOCKS, (zeros,))
    return bool(lane_sum(min(cast(unsafe | sizes >> _SAFE_BITS, np.uint16), 1)) == 0)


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
def _rounded(chroma: Vector, of_blue: int, of_red: int) -> Vector:
    return unpaired(dot(chroma, paired(of_blue, of_red)) + (1 << 15) >> 16)


@helper
def to_rgb(luma: Array, blue: Array, red: Array, out: Array) -> None:
    """JFIF's formula, on at least one vector of pixels. Each factor is a whole number and some 65,536ths."""
    count = len(out) // 3
    for start in range(0, count, per_vector()):
        at = min(start, count - per_vector())
        y, cb, cr = _widened(luma, at), _widened(blue, at) - 128, _widened(red, at) - 128
        chroma = paired(cb, cr)
        r = y + cr + _rounded(chroma, 0, 26345)
        g = y - cr + _rounded(chroma, -22554, 18734)
        b = y + cb + cb + _rounded(chroma, -14942, 0)
        store(out, 3 * at, (_byte(r), _byte(g), _byte(b)))
