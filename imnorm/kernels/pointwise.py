"""Maps from each value to a new value. Arrays are flat, and read as (groups, outer, lanes, inner)."""

from __future__ import annotations

from typing import Any

import numpy as np

from imnorm.kernels.jit import Array, helper, kernel
from imnorm.kernels.scalars import clamped, fetch_ahead, next_run, number_at, store
from imnorm.kernels.vectors import looks_far_ahead

_LONG_RUN, _MANY_LEVELS = 1 << 13, 1 << 19
_STRIP = 128
# Adding these rounds a level to 24 bits after the point, and to a whole number in the lowest bits.
_TO_GRID, _TO_WHOLE = 1.5 * 2.0**28, 1.5 * 2.0**52
_MODEST = 1e15  # With terms up to this, no level that the picture lacks can overflow.


@helper
def strip_length() -> int:
    """Short strips serve only to fetch ahead between them."""
    return _LONG_RUN if looks_far_ahead() else _STRIP


@helper
def next_strip(source: Array, target: Array, at: int) -> tuple[Array, Array]:
    fetch_ahead(source, at, _STRIP)
    fetch_ahead(target, at, _STRIP)
    return source[at : at + strip_length()], target[at:]


@helper
def in_parts(level: Any, parts: Any) -> Any:
    coarse_scale, coarse_start, fine_scale, fine_start = parts
    value = np.float32(np.int32(level))
    return (value * coarse_scale + coarse_start) + (value * fine_scale + fine_start)


@helper
def bytes_in_float32(source: Array, target: Array, shift: float, scale: float, offset: float) -> bool:
    """Map bytes with twice as many to a vector, if every level comes out just as it does in float64.

    Each term is split into a coarse part, with which float32 rounds nothing, and a fine rest.
    """
    start = offset - shift * scale
    rounder = (255 * abs(scale) + abs(start)) * 2.0**30
    coarse_scale, coarse_start = (scale + rounder) - rounder, (start + rounder) - rounder
    parts = (
        np.float32(coarse_scale),
        np.float32(coarse_start),
        np.float32(scale - coarse_scale),
        np.float32(start - coarse_start),
    )
    wrong = 0
    for level in range(256):
        exact = np.float32((np.float64(np.int32(level)) - shift) * scale + offset)
        wrong += np.float32(in_parts(level, parts)).view(np.int32) != np.float32(exact).view(np.int32)
    if wrong:
        return False
    for at in range(0, len(source), strip_length()):
        levels, results = next_strip(source, target, at)
        for i in range(len(levels)):
            results[i] = in_parts(levels[i], parts)
    return True


@helper
def by_product(level: Any, shift: float, gain: float, offset: float, low: float, high: float) -> Any:
    """The gain's last bit would decide ties, so the product is first put on a grid that holds them."""
    value = (np.float64(np.int32(level)) - shift) * gain + (offset + _TO_GRID)
    whole = clamped(value, low + _TO_GRID, high + _TO_GRID) + (_TO_WHOLE - _TO_GRID)
    return np.uint16(np.float64(whole).view(np.int64))


@helper
def levels_without_dividing(source: Array, target: Array, terms: Any, low: float, high: float) -> bool:
    """Map 16-bit levels to levels, if every one comes out just as it does with the division."""
    shift, scale, divisor, offset = terms
    gain, wrong = scale / divisor, 0
    for level in range(1 << 16):
        exact = clamped((np.float64(np.int32(level)) - shift) * scale / divisor + offset, low, high)
        wrong += by_product(level, shift, gain, offset, low, high) != np.uint16(np.int32(np.rint(exact)))
    if wrong:
        return False
    for at in range(0, len(source), strip_length()):
        levels, results = next_strip(source, target, at)
        for i in range(len(levels)):
            results[i] = by_product(levels[i], shift, gain, offset, low, high)
    return True


@helper
def map_run(source: Array, target: Array, terms: Any, low: float, high: float) -> None:
    """As `affine`, with the same four terms for all values."""
    shift, scale, divisor, offset = terms
    if target.itemsize == 4 and low == -np.inf and high == np.inf:
        is_modest = max(abs(shift), abs(scale), abs(offset)) < _MODEST
        is_worth_trying = source.itemsize == 1 and len(source) >= _LONG_RUN and is_modest
        if not (is_worth_trying and bytes_in_float32(source, target, shift, scale, offset)):
            for i in range(len(source)):
                target[i] = (number_at(source, i) - shift) * scale + offset
        return
    is_modest = max(abs(shift), abs(scale), abs(offset), 1 / abs(divisor)) < _MODEST
    is_worth_trying = source.itemsize == target.itemsize == 2 and len(source) >= _MANY_LEVELS and is_modest
    if not (is_worth_trying and levels_without_dividing(source, target, terms, low, high)):
        for i in range(len(source)):
            value = (number_at(source, i) - shift) * scale
            store(target, i, (value if target.itemsize == 4 else value / divisor) + offset, low, high)


@kernel()
def affine(
    x: Array, out: Array, terms: Array, inner: int, low: float, high: float, start: int, stop: int
) -> None:
    """(x − shift) · scale / divisor + offset, with those four as `terms[group, :, lane]`.

    Dividing last keeps ties and end points exact. float32 hides the difference, so there the caller
    folds the divisor into the scale.
    """
    groups, _, lanes = terms.shape
    while start < stop:
        group, lane, length = next_run(start, stop, len(x) // groups, lanes, inner)
        source, target = x[start : start + length], out[start : start + length]
        shifts, scales = terms[group, 0, lane:], terms[group, 1, lane:]
        divisors, offsets = terms[group, 2, lane:], terms[group, 3, lane:]
        if inner > 1:
            map_run(source, target, (shifts[0], scales[0], divisors[0], offsets[0]), low, high)
        else:
            for i in range(length):
                value = (number_at(source, i) - shifts[i]) * scales[i]
                store(
                    target, i, (value if out.itemsize == 4 else value / divisors[i]) + offsets[i], low, high
                )
        start += length


@helper
def look_up_bytes(x: Array, table: Array, out: Array) -> None:
    """On a multiple of 64 values. Replaced by vector shuffles where the CPU has them."""
    for i in range(len(x)):
        out[i] = table[x[i]]


@helper
def look_up_run(source: Array, target: Array, table: Array) -> None:
    are_bytes = source.itemsize == 1 and target.itemsize == 1 and len(table) == 256
    done = len(source) // 64 * 64 if are_bytes else 0
    if done:
        look_up_bytes(source[:done], table, target)
    rest, results = source[done:], target[done:]
    for i in range(len(rest)):
        results[i] = table[rest[i]]


@kernel()
def look_up(x: Array, out: Array, tables: Array, inner: int, start: int, stop: int) -> None:
    """`tables[group, lane, x]`, where each run of `inner` values has one lane."""
    groups, lanes, _ = tables.shape
    while start < stop:
        group, lane, length = next_run(start, stop, len(x) // groups, lanes, inner)
        look_up_run(x[start : start + length], out[start : start + length], tables[group, lane])
        start += length


@kernel()
def look_up_interleaved(x: Array, out: Array, tables: Array, lanes: int, start: int, stop: int) -> None:
    """`tables[group, lane, x]` over a range of pixels, each of `lanes` values."""
    pixels = len(x) // lanes // len(tables)
    while start < stop:
        length = min(pixels - start % pixels, stop - start)
        source, target, table = x[start * lanes :], out[start * lanes :], tables[start // pixels]
        for pixel in range(length):
            for lane in range(lanes):
                at = np.uint64(pixel * lanes + lane)
                target[at] = table[lane, source[at]]
        start += length


@kernel()
def power(
    x: Array,
    out: Array,
    top: float,
    gamma: float,
    gain: float,
    low: float,
    high: float,
    start: int,
    stop: int,
) -> None:
    source, target = x[start:stop], out[start:stop]
    for i in range(len(source)):
        store(target, i, top * gain * (number_at(source, i) / top) ** gamma, low, high)
