"""BT.601 luma of (samples, 3 · pixels) values. A channel is `gap` values after the last, a pixel `step`."""

from __future__ import annotations

from typing import Any

import numpy as np

from imnorm.kernels.counting import count_levels
from imnorm.kernels.jit import Array, helper, kernel
from imnorm.kernels.pointwise import look_up_bytes
from imnorm.kernels.scalars import fetch_ahead, holds_levels, number_at, store

# An old luma this many times the new one would round the new one away in their difference.
SWAMPS = 1e9


@helper
def weighted(red: Any, green: Any, blue: Any, of_red: int, of_green: int, of_blue: int) -> Any:
    """Modulo 2¹⁶. Without a cast at every turn, the compiler widens it all to 64 bits."""
    two = np.uint16(np.uint16(of_red * red) + np.uint16(of_green * green))
    return np.uint16(two + np.uint16(of_blue * blue))


@helper
def byte_luma(red: Any, green: Any, blue: Any) -> Any:
    """Rounded half to even, in 16 bits.

    A guess in 256ths is right or one too low. Its error in thousandths is small, so it survives wrapping.
    """
    guess = np.uint16(weighted(red, green, blue, 77, 150, 29) >> 8)
    error = np.uint16(weighted(red, green, blue, 299, 587, 114) - np.uint16(1000 * guess))
    return np.uint8(guess + (np.int16(error + np.uint16(guess & 1)) > 500))


@kernel()
def luma(x: Array, out: Array, step: int, low: float, high: float, start: int, stop: int) -> None:
    pixels = out.shape[1]
    gap = pixels if step == 1 else 1
    while start < stop:
        sample, first = start // pixels, start % pixels
        length = min(pixels - first, stop - start)
        reds, target = x[sample, first * step :], out[sample, first:]
        greens, blues = reds[gap:], reds[2 * gap :]
        for i in range(length if x.itemsize == 1 and out.itemsize == 1 else 0):
            at = np.uint64(i * step)
            target[i] = byte_luma(reds[at], greens[at], blues[at])
        for i in range(0 if x.itemsize == 1 and out.itemsize == 1 else length):
            red, green = number_at(reds, i * step), number_at(greens, i * step)
            blue = number_at(blues, i * step)
            # Written about green, so that a grey pixel keeps its value exactly.
            store(target, i, green + (299 * (red - green) + 114 * (blue - green)) / 1000, low, high)
        start += length


@kernel()
def shift_luma(
    x: Array, old: Array, new: Array, out: Array, step: int, low: float, high: float, start: int, stop: int
) -> None:
    """Add `new − old` to each channel of each pixel."""
    pixels = old.shape[1]
    gap = pixels if step == 1 else 1
    while start < stop:
        sample, first = start // pixels, start % pixels
        length = min(pixels - first, stop - start)
        source, target = x[sample, first * step :], out[sample, first * step :]
        before, after = old[sample, first:], new[sample, first:]
        for i in range(length):
            shift = np.float64(after[i]) - np.float64(before[i])
            swamped = not holds_levels(x) and abs(before[i]) > SWAMPS * (abs(after[i]) + 1.0)
            removed, added = (np.float64(before[i]), np.float64(after[i])) if swamped else (0.0, shift)
            for channel in range(3):
                at = np.uint64(i * step + channel * gap)
                if holds_levels(x) and holds_levels(new) and holds_levels(out):
                    level = np.int32(np.int32(source[at]) + np.int32(after[i]) - np.int32(before[i]))
                    target[at] = min(max(level, np.int32(low)), np.int32(high))
                elif shift == 0 and not holds_levels(out):  # A flat image is unchanged, even past the top.
                    target[at] = source[at]
                else:
                    store(target, at, source[at] - removed + added, low, high)
        start += length


# Interleaved bytes go strip by strip through scratch rows that stay in the cache: red, green, blue and luma.
# With a loop of its own for each type of value, every loop gets full vectors.


@helper
def strip_luma(pixels: Array, rows: Array) -> None:
    reds, greens, blues, lumas = rows[0], rows[1], rows[2], rows[3]
    fetch_ahead(pixels, 0, len(pixels))
    for i in range(len(pixels) // 3):
        at = np.uint64(3 * i)
        reds[i], greens[i], blues[i] = pixels[at], pixels[at + np.uint64(1)], pixels[at + np.uint64(2)]
    for i in range(len(pixels) // 3):
        lumas[i] = byte_luma(reds[i], greens[i], blues[i])


@kernel()
def count_luma(x: Array, counts: Array, rows: Array, start: int, stop: int) -> None:
    """Add a range of flat pixels to (8 · 256) counts, as `counting.count_interleaved` would their luma."""
    for at in range(start, stop, rows.shape[1]):
        length = min(rows.shape[1], stop - at)
        strip_luma(x[3 * at : 3 * (at + length)], rows)
        count_levels(rows[3, :length], counts, 8)


@helper
def shifted(level: Any, up: Any, down: Any) -> Any:
    """Written so that it compiles to saturating arithmetic on bytes."""
    raised = np.uint8(min(level, np.uint8(~up)) + up)
    return np.uint8(max(raised, down) - down)


@kernel()
def look_up_luma(x: Array, table: Array, out: Array, rows: Array, start: int, stop: int) -> None:
    """As `shift_luma`, where `table` gives the new luma. The fifth of the `rows` holds that."""
    reds, greens, blues, olds, news = rows[0], rows[1], rows[2], rows[3], rows[4]
    for first in range(start, stop, rows.shape[1]):
        length = min(rows.shape[1], stop - first)
        strip_luma(x[3 * first : 3 * (first + length)], rows)
        look_up_bytes(olds, table, news)
        target = out[3 * first :]
        fetch_ahead(target, 0, 3 * length)
        for i in range(length):
            higher = max(olds[i], news[i])
            up, down, at = np.uint8(higher - olds[i]), np.uint8(higher - news[i]), np.uint64(3 * i)
            red, green, blue = reds[i], greens[i], blues[i]
            target[at] = shifted(red, up, down)
            target[at + np.uint64(1)] = shifted(green, up, down)
            target[at + np.uint64(2)] = shifted(blue, up, down)
