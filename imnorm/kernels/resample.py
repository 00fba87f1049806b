"""Weighted sums of neighbouring pixels: resizing and convolution."""

from __future__ import annotations

import numpy as np

from imnorm.kernels.jit import Array, kernel
from imnorm.kernels.scalars import store


@kernel("contract")
def resample(
    x: Array,
    out: Array,
    row_starts: Array,
    row_weights: Array,
    column_starts: Array,
    column_weights: Array,
    line: Array,
    channels: int,
    low: float,
    high: float,
    start: int,
    stop: int,
) -> None:
    """Resize (planes, rows, values) over a range of output rows; `line` is scratch for one input row.

    Weights sum to 1 and are applied to differences from the first tap, so that flat stays exactly flat.
    """
    height = out.shape[1]
    for unit in range(start, stop):
        plane, y = unit // height, unit % height
        base = x[plane, row_starts[y]]
        for i in range(len(line)):
            line[i] = base[i]
        for tap in range(1, row_weights.shape[1]):
            row, weight = x[plane, row_starts[y] + tap], row_weights[y, tap]
            for i in range(len(line)):
                line[i] += weight * (np.float64(row[i]) - np.float64(base[i]))
        target = out[plane, y]
        for column in range(len(column_starts)):
            taps, weights = line[column_starts[column] * channels :], column_weights[column]
            for channel in range(channels):
                value = first = taps[channel]
                for tap in range(1, len(weights)):
                    value += weights[tap] * (taps[np.uint64(tap * channels + channel)] - first)
                store(target, column * channels + channel, value, low, high)


@kernel("contract")
def correlate(padded: Array, filters: Array, offsets: Array, out: Array, start: int, stop: int) -> None:
    """Apply (out, in, P, P) filters to padded (samples, channels, rows, columns), over output rows."""
    height = out.shape[2]
    for unit in range(start, stop):
        sample, y = unit // height, unit % height
        for result in range(len(filters)):
            target = out[sample, result, y]
            target[:] = offsets[result]
            for channel in range(filters.shape[1]):
                for down in range(filters.shape[2]):
                    for across in range(filters.shape[3]):
                        row = padded[sample, channel, y + down, across:]
                        weight = filters[result, channel, down, across]
                        for i in range(len(target)):
                            target[i] += weight * row[i]
