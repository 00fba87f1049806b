"""From pixels to quantised coefficients at 4:2:0, in libjpeg's arithmetic."""

from __future__ import annotations

import numpy as np

from imnorm.kernels.jit import Array, helper
from imnorm.kernels.jpeg.dct import TILE_BLOCKS, eight, forward, weighted
from imnorm.kernels.scalars import fetch_ahead
from imnorm.kernels.vectors import (
    Vector,
    cast,
    filled,
    high_product,
    load,
    load_apart,
    paired,
    per_vector,
    store,
)

_EVEN_BYTES = 0x00FF00FF
_ROW = 8 * TILE_BLOCKS  # From one row of the blocks in a tile to the next.

# The fields of a row of `dividing`, which has one for each coefficient in the file's order.
PLACE, HALF, FACTOR, SHIFT = range(4)


@helper
def to_ycbcr(pixels: Array, luma: Array, blue: Array, red: Array) -> None:
    """JFIF's formula, on at least one vector of pixels. The last is repeated to fill a unit."""
    count = len(pixels) // 3
    for start in range(0, count, per_vector()):
        at = min(start, count - per_vector())
        fetch_ahead(pixels, 3 * at, 3 * per_vector())
        r, g, b = load_apart(pixels, 3 * at, per_vector(), 3)
        green = cast(g, np.int16)
        gaps = paired(green - cast(r, np.int16), green - cast(b, np.int16))
        store(luma, at, (green + weighted(gaps, -19595, -7471, 1 << 15),))
        store(blue, at, (weighted(gaps, 11059, -32768, (128 << 16) + (1 << 15) - 1),))
        store(red, at, (weighted(gaps, -32768, 5329, (128 << 16) + (1 << 15) - 1),))
    for at in range(count, count + -count % 16):
        luma[at], blue[at], red[at] = luma[count - 1], blue[count - 1], red[count - 1]


@helper
def halve(upper: Array, lower: Array, count: int, out: Array) -> None:
    """`count` means of two by two samples, whose ties go down and up in turn. Rows have room to spare."""
    for at in range(0, count // 2, per_vector()):
        above = load(upper.view(np.uint32), at, per_vector())
        below = load(lower.view(np.uint32), at, per_vector())
        sums = (above & _EVEN_BYTES) + (above >> 8 & _EVEN_BYTES) + 0x00020001
        sums += (below & _EVEN_BYTES) + (below >> 8 & _EVEN_BYTES)
        store(out.view(np.uint16), at, (sums >> 2 & 0xFF | sums >> 10 & 0xFF00,))


@helper
def _low(two: Vector) -> Vector:
    return cast(two & 0xFF, np.int16) - 128


@helper
def _high(two: Vector) -> Vector:
    return cast(two >> 8, np.int16) - 128


@helper
def quantise_tile(
    rows: Array, left: int, count: int, dividing: Array, work: Array, tile: Array, used: Array
) -> None:
    """Turn `count` blocks of eight `rows` from the block `left` on into a tile in the file's order.

    For each block, `used` gets a word with a bit for each coefficient that is not zero.
    """
    for lane in range(0, count, per_vector()):
        for y in range(8):
            a, b, c, d = load_apart(rows[y].view(np.uint16), 4 * (left + lane), per_vector(), 4)
            row = forward((_low(a), _high(a), _low(b), _high(b), _low(c), _high(c), _low(d), _high(d)), 11)
            for x in range(8):
                store(work, y * _ROW + x * TILE_BLOCKS, (row[x],))
        for x in range(8):
            column = forward(eight(work, x * TILE_BLOCKS, _ROW), 15)
            for y in range(8):
                store(work, y * _ROW + x * TILE_BLOCKS, (column[y],))
        marks = (
            _quantise(work, dividing, 0, tile, lane),
            _quantise(work, dividing, 16, tile, lane),
            _quantise(work, dividing, 32, tile, lane),
            _quantise(work, dividing, 48, tile, lane),
        )
        store(used.view(np.int16), 4 * lane, marks)


@helper
def _quantise(work: Array, dividing: Array, first: int, tile: Array, lane: int) -> Vector:
    """Sixteen coefficients. Gives a bit for each that is not zero."""
    marks = filled(np.int16(0), per_vector())
    for index in range(first + 15, first - 1, -1):
        terms = dividing[np.uint64(index)]
        values = load(work, terms[PLACE], per_vector())
        sizes = high_product(abs(values) + terms[HALF], terms[FACTOR]) >> terms[SHIFT]
        store(tile, index * TILE_BLOCKS + lane, (sizes * (values >> 15 | 1),))
        marks += marks + min(sizes, 1)
    return marks
