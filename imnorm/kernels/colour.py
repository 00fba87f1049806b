"""BT.601 luma of (samples, 3 · pixels) values. A channel is `gap` values after the last, a pixel `step`."""

from __future__ import annotations

import numpy as np

from imnorm.kernels.jit import Array, kernel
from imnorm.kernels.scalars import holds_levels, number_at, store


@kernel()
def luma(x: Array, out: Array, step: int, low: float, high: float, start: int, stop: int) -> None:
    pixels = out.shape[1]
    gap = pixels if step == 1 else 1
    while start < stop:
        sample, first = start // pixels, start % pixels
        length = min(pixels - first, stop - start)
        reds, target = x[sample, first * step :], out[sample, first:]
        greens, blues = reds[gap:], reds[2 * gap :]
        for i in range(length):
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
            for channel in range(3):
                at = np.uint64(i * step + channel * gap)
                if shift == 0 and not holds_levels(out):  # A flat image is unchanged, even past the top.
                    target[at] = source[at]
                else:
                    store(target, at, source[at] + shift, low, high)
        start += length
