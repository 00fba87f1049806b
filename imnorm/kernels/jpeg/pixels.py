"""From coefficients to pixels, in libjpeg's arithmetic: its exact transform, its interpolation and colours.

A tile holds blocks side by side, as (coefficients, blocks), so that each block is one lane of a vector.
Without a cast at every turn, the compiler would widen those lanes to 64 bits.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from imnorm.kernels.jit import Array, helper

TILE_BLOCKS = 32
_ROW = 8 * TILE_BLOCKS  # From one row of the blocks in a tile to the next.
_LARGEST = 1 << 14  # With larger values, libjpeg's vector code may overflow.


@helper
def _transform(values: Array, i: int, step: int, shift: int, bias: int) -> Any:
    """Invert a DCT in place, whose eight inputs lie `step` apart from `i` on. Gives their sizes, or-ed.

    This is Loeffler, Ligtenberg and Moschytz's method, with 13 bits after the point.
    """
    x0, x1, x2, x3 = values[i], values[i + step], values[i + 2 * step], values[i + 3 * step]
    x4, x5 = values[i + 4 * step], values[i + 5 * step]
    x6, x7 = values[i + 6 * step], values[i + 7 * step]
    sizes = np.int32(abs(x0) | abs(x1) | abs(x2) | abs(x3) | abs(x4) | abs(x5) | abs(x6) | abs(x7))

    plus, minus = np.int32((x0 + x4 << 13) + bias), np.int32((x0 - x4 << 13) + bias)
    turn = np.int32((x2 + x6) * 4433)
    far, near = np.int32(turn + x2 * 6270), np.int32(turn - x6 * 15137)
    evens = np.int32(plus + far), np.int32(minus + near), np.int32(minus - near), np.int32(plus - far)

    x15, x37 = np.int32(x1 + x5), np.int32(x3 + x7)
    shared = np.int32((x15 + x37) * 9633)
    of_17, of_35 = np.int32((x1 + x7) * -7373), np.int32((x3 + x5) * -20995)
    of_37, of_15 = np.int32(shared - x37 * 16069), np.int32(shared - x15 * 3196)
    odds = (
        np.int32(x1 * 12299 + of_17 + of_15),
        np.int32(x3 * 25172 + of_35 + of_37),
        np.int32(x5 * 16819 + of_35 + of_15),
        np.int32(x7 * 2446 + of_17 + of_37),
    )
    for at in range(4):
        values[i + at * step] = np.int32(evens[at] + odds[at]) >> shift
        values[i + (7 - at) * step] = np.int32(evens[at] - odds[at]) >> shift
    return sizes


@helper
def _byte(value: Any) -> Any:
    return min(max(value, np.int32(0)), np.int32(255))


@helper
def _four_bytes(values: Array, at: int) -> Any:
    a, b = _byte(values[at]), _byte(values[at + TILE_BLOCKS])
    c, d = _byte(values[at + 2 * TILE_BLOCKS]), _byte(values[at + 3 * TILE_BLOCKS])
    return np.uint32(a | b << 8 | c << 16 | d << 24)


@helper
def render_tile(tile: Array, steps: Array, work: Array, rows: Array, left: int) -> bool:
    """Turn a tile into eight `rows` of samples, from the block `left` on, and clear it. False on overflow."""
    for i in range(64 * TILE_BLOCKS):
        work[i], tile[i] = tile[i] * steps[i], 0
    sizes = np.int32(0)
    for i in range(_ROW):
        sizes = np.int32(sizes | _transform(work, i, _ROW, 11, 1 << 10))
    for y in range(len(rows)):
        values, words = work[y * _ROW :], rows[y, 8 * left :].view(np.uint32)
        for i in range(TILE_BLOCKS):
            sizes = np.int32(sizes | _transform(values, i, TILE_BLOCKS, 18, (128 << 18) + (1 << 17)))
        for i in range(TILE_BLOCKS):
            words[2 * i], words[2 * i + 1] = _four_bytes(values, i), _four_bytes(values, i + 4 * TILE_BLOCKS)
    return bool(np.uint32(sizes) < _LARGEST)


@helper
def interpolate(near: Array, far: Array, count: int, is_halved_down: bool, sums: Array, out: Array) -> None:
    """Make two samples of each of `count`, with a quarter from the `far` row and one from a neighbour."""
    middle = sums[1:]
    for i in range(count):
        middle[i] = 3 * near[i] + far[i]
    sums[0], middle[count] = middle[0], middle[count - 1]
    left_bias, right_bias = (8, 7) if is_halved_down else (4, 8)
    for i in range(count):
        own = np.uint16(3 * sums[i + 1])
        out[2 * i] = np.uint16(own + sums[i] + left_bias) >> 4
        out[2 * i + 1] = np.uint16(own + sums[i + 2] + right_bias) >> 4


@helper
def to_rgb(luma: Array, blue: Array, red: Array, out: Array) -> None:
    """JFIF's formula, with factors in 65,536ths. float32 holds each product exactly."""
    half, middle = np.float32(0.5), np.float32(128)
    for i in range(len(out) // 3):
        y, cb, cr = np.float32(luma[i]), np.float32(blue[i]) - middle, np.float32(red[i]) - middle
        r = y + np.floor(cr * np.float32(91881 / 65536) + half)
        g = y + np.floor(cb * np.float32(-22554 / 65536) + cr * np.float32(-46802 / 65536) + half)
        b = y + np.floor(cb * np.float32(116130 / 65536) + half)
        out[3 * i] = _byte(np.int32(r))
        out[3 * i + 1] = _byte(np.int32(g))
        out[3 * i + 2] = _byte(np.int32(b))
