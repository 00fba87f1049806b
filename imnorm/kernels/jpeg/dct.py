"""libjpeg's exact cosine transforms, on tiles of blocks.

A tile holds blocks side by side, as (64, blocks), so that each block is one lane of a vector.

The factors have 13 bits after the point. They are what the method of Loeffler, Ligtenberg and Moschytz comes
to with libjpeg's rounded constants, and so are not quite symmetric.
"""

from __future__ import annotations

import numpy as np

from imnorm.kernels.jit import Array, helper
from imnorm.kernels.vectors import WIDEST, Vector, dot, load, paired, per_vector, unpaired

Eight = tuple[Vector, ...]

TILE_BLOCKS = WIDEST

# For each coefficient in the file's order, its place in a block: to and fro along the diagonals.
ZIGZAG = sorted(range(64), key=lambda at: (at // 8 + at % 8, at if (at // 8 + at) % 2 else -at))


@helper
def aligned_start(tiles: Array) -> np.int64:
    """The place from which on no vector straddles two cache lines."""
    return -np.int64(tiles.ctypes.data) % 64 // 2


@helper
def weighted(pairs: Vector, of_first: int, of_second: int, bias: int) -> Vector:
    """A sum of `paired` values, whose weights and bias are in 65,536ths."""
    return unpaired(dot(pairs, paired(of_first, of_second)) + bias >> 16)


@helper
def eight(tile: Array, at: int, step: int) -> Eight:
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
def _even_part(x0: Vector, x4: Vector, x2: Vector, x6: Vector, bias: int) -> tuple[Vector, ...]:
    outer, inner = paired(x0, x4), paired(x2, x6)
    plus, minus = dot(outer, paired(8192, 8192)) + bias, dot(outer, paired(8192, -8192)) + bias
    return plus, minus, dot(inner, paired(10703, 4433)), dot(inner, paired(4433, -10704))


@helper
def _odd_part(x1: Vector, x3: Vector, x5: Vector, x7: Vector) -> tuple[Vector, ...]:
    low, high = paired(x1, x3), paired(x5, x7)
    return (
        dot(low, paired(11363, 9633)) + dot(high, paired(6437, 2260)),
        dot(low, paired(9633, -2259)) + dot(high, paired(-11362, -6436)),
        dot(low, paired(6437, -11362)) + dot(high, paired(2261, 9633)),
        dot(low, paired(2260, -6436)) + dot(high, paired(9633, -11363)),
    )


@helper
def forward(x: Eight, shift: int) -> Eight:
    s0, s1, s2, s3, half = x[0] + x[7], x[1] + x[6], x[2] + x[5], x[3] + x[4], 1 << shift - 1
    y0, y4, y2, y6 = _even_part(s0 + s3, s1 + s2, s0 - s3, s1 - s2, half)
    y1, y3, y5, y7 = _odd_part(x[0] - x[7], x[1] - x[6], x[2] - x[5], x[3] - x[4])
    return (
        unpaired(y0 >> shift),
        unpaired(y1 + half >> shift),
        unpaired(y2 + half >> shift),
        unpaired(y3 + half >> shift),
        unpaired(y4 >> shift),
        unpaired(y5 + half >> shift),
        unpaired(y6 + half >> shift),
        unpaired(y7 + half >> shift),
    )


@helper
def inverse(x: Eight, shift: int, offset: int) -> Eight:
    plus, minus, far, near = _even_part(x[0], x[4], x[2], x[6], (offset << shift) + (1 << shift - 1))
    even0, even1, even2, even3 = plus + far, minus + near, minus - near, plus - far
    odd0, odd1, odd2, odd3 = _odd_part(x[1], x[3], x[5], x[7])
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
def reduced(x: Eight, side: int, shift: int, offset: int) -> tuple[Vector, ...]:
    """As `inverse`, to 4, 2 or 1 samples. Where they are fewer than four, the last is repeated."""
    # These factors have 14 bits after the point for four samples, and 15 for fewer.
    shift += 1 if side == 4 else 2
    half = 8192 if side == 4 else 16384
    level = dot(paired(x[0], x[0]), paired(half, half)) + ((offset << shift) + (1 << shift - 1))
    low, high = paired(x[1], x[3]), paired(x[5], x[7])
    a = b = c = d = level
    if side == 4:
        even = dot(paired(x[2], x[6]), paired(15137, -6270))
        outer = dot(low, paired(20995, 7373)) + dot(high, paired(-4926, -4176))
        inner = dot(low, paired(8697, -17799)) + dot(high, paired(11893, -1730))
        a, b, c, d = level + even + outer, level - even + inner, level - even - inner, level + even - outer
    elif side == 2:
        odd = dot(low, paired(29692, -10426)) + dot(high, paired(6967, -5906))
        a = level + odd
        b = c = d = level - odd
    return unpaired(a >> shift), unpaired(b >> shift), unpaired(c >> shift), unpaired(d >> shift)
