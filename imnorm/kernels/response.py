"""Local response normalisation. A line is flat (positions, inner); the window runs over its positions.

Each window is summed afresh: a sliding sum is ruined by one large value.
"""

from __future__ import annotations

import numpy as np

from imnorm.kernels.jit import Array, helper, kernel
from imnorm.kernels.scalars import is_present

_USUAL_SIZE = 5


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


@helper
def respond_as_usual(x: Array, line: Array, out: Array, constants: Array, inner: int) -> bool:
    """AlexNet's size and exponent, on whole windows from `line` on; false if one of them has a gap.

    In one loop, the roots are taken while the next values load.
    """
    k, alpha, least, gaps = constants[0], constants[1], constants[3], np.int32(0)
    for i in range(len(x)):
        total = line[i] * line[i]
        for offset in range(1, _USUAL_SIZE):
            total += line[np.uint64(i + offset * inner)] * line[np.uint64(i + offset * inner)]
        root = np.sqrt(k + alpha * total)
        divisor = root * np.sqrt(root)
        out[i] = x[i] / (divisor if divisor > least else least)
        gaps = np.int32(gaps | np.int32(not is_present(total)))
    return not gaps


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
    """x / (k + α · Σ terms)^β, over a range of tiles the size of `sums`.

    `constants` are k, α, β and the least divisor, by which a zero stays zero even where k is.
    """
    k, alpha, beta, least = constants[0], constants[1], constants[2], constants[3]
    tile = len(sums)
    tiles = (x.shape[1] + tile - 1) // tile
    for unit in range(start, stop):
        line, begin = unit // tiles, unit % tiles * tile
        source, target = x[line, begin : begin + tile], out[line, begin : begin + tile]
        own, first = sums[: len(source)], begin - below * inner
        inside = first >= 0 and begin + len(source) + above * inner <= x.shape[1]
        usual = inside and square and below + above + 1 == _USUAL_SIZE and beta == 0.75
        if usual and respond_as_usual(source, terms[line, first:], target, constants, inner):
            continue
        add_window(terms[line], own, begin, inner, below, above, square, replicate)
        # Adding x − x turns an infinity into NaN.
        if beta == 0.75:
            for i in range(len(source)):
                value, root = source[i], np.sqrt(k + alpha * sums[i])
                divisor = root * np.sqrt(root)
                target[i] = value / (divisor if divisor > least else least) + (value - value)
        elif beta == 0.5:
            for i in range(len(source)):
                value, divisor = source[i], np.sqrt(k + alpha * sums[i])
                target[i] = value / (divisor if divisor > least else least) + (value - value)
        else:
            for i in range(len(source)):
                value, divisor = source[i], (k + alpha * sums[i]) ** beta
                target[i] = value / (divisor if divisor > least else least) + (value - value)
