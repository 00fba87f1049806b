"""Local response normalisation. A line is flat (positions, inner); the window runs over its positions.

Each window is summed afresh: a sliding sum is ruined by one large value.
"""

from __future__ import annotations

import numpy as np

from imnorm.kernels.jit import Array, helper, kernel
from imnorm.kernels.scalars import is_present


@helper
def add_window(
    line: Array, sums: Array, begin: int, inner: int, below: int, above: int, square: int, replicate: int
) -> None:
    """Set `sums` to the window sums at flat positions `begin` onwards, leaving out missing values."""
    sums[:] = 0
    zero = sums[0]
    for offset in range(-below, above + 1):
        first = begin + offset * inner
        skipped, end = min(max(-first, 0), len(sums)), max(min(len(line) - first, len(sums)), 0)
        source, target = line[max(first, 0) :], sums[skipped:end]
        for i in range(len(target)):
            value = source[i] * source[i] if square else source[i]
            target[i] += value if is_present(source[i]) else zero
        if replicate:
            for outside in range(skipped + len(sums) - end):
                i = outside if outside < skipped else outside - skipped + end
                value = line[(begin + i) % inner + (0 if i < skipped else len(line) - inner)]
                if is_present(value):
                    sums[i] += value * value if square else value


@kernel()
def window_sums(
    x: Array,
    out: Array,
    inner: int,
    below: int,
    above: int,
    square: int,
    replicate: int,
    start: int,
    stop: int,
) -> None:
    for line in range(start, stop):
        add_window(x[line], out[line], 0, inner, below, above, square, replicate)


@kernel()
def respond(
    x: Array,
    terms: Array,
    out: Array,
    sums: Array,
    constants: Array,
    inner: int,
    below: int,
    above: int,
    square: int,
    replicate: int,
    start: int,
    stop: int,
) -> None:
    """x / (k + α · Σ terms)^β, with (k, α, β) as `constants`, over a range of tiles the size of `sums`."""
    k, alpha, beta = constants[0], constants[1], constants[2]
    tile = len(sums)
    tiles = (x.shape[1] + tile - 1) // tile
    for unit in range(start, stop):
        line, begin = unit // tiles, unit % tiles * tile
        source, target = x[line, begin : begin + tile], out[line, begin : begin + tile]
        add_window(terms[line], sums[: len(source)], begin, inner, below, above, square, replicate)
        # Adding x − x turns an infinity into NaN; a zero stays zero even where k is.
        if beta == 0.75:
            for i in range(len(source)):
                value, root = source[i], np.sqrt(k + alpha * sums[i])
                target[i] = value / (root * np.sqrt(root)) + (value - value) if value != 0 else value
        elif beta == 0.5:
            for i in range(len(source)):
                value = source[i]
                target[i] = value / np.sqrt(k + alpha * sums[i]) + (value - value) if value != 0 else value
        else:
            for i in range(len(source)):
                value = source[i]
                target[i] = value / (k + alpha * sums[i]) ** beta + (value - value) if value != 0 else value
