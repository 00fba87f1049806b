"""Local contrast normalisation: the mean and spread of a window that mirrors at the edges."""

from __future__ import annotations

import numpy as np

from imnorm.kernels.jit import Array, helper, kernel
from imnorm.kernels.scalars import holds_levels, is_present, mirror, number_at

# What `window_statistics` writes.
NORMALISED, DEVIATION, CENTRED, ROOT_MEAN_SQUARE = range(4)

# Bytes in a window up to this wide keep n·Σx² within an int32.
WIDEST_FOR_BYTES = 13


@helper
def mirror_margins(row: Array, width: int, channels: int, radius: int) -> None:
    """Fill the `radius` pixels on each side of the `width` pixels in the middle of `row`."""
    for pixel in range(radius):
        left, right = mirror(pixel - radius, width) + radius, mirror(width + pixel, width) + radius
        for channel in range(channels):
            row[pixel * channels + channel] = row[left * channels + channel]
            row[(radius + width + pixel) * channels + channel] = row[right * channels + channel]


@kernel()
def normalise_bytes(
    x: Array, out: Array, sums: Array, window: int, channels: int, floor: float, start: int, stop: int
) -> None:
    """The common case, in exact int32: a small box on (planes, rows, values) of uint8.

    `sums` is int32 scratch of shape (2, values + (window − 1) · channels).
    """
    _, height, length = x.shape
    radius, count = window // 2, np.int32(window * window)
    least = np.float32(max(floor * count, 1e-30))
    totals, squares = sums[0], sums[1]
    inner_totals, inner_squares = totals[radius * channels :], squares[radius * channels :]
    for unit in range(start, stop):
        plane, y = x[unit // height], unit % height
        if unit == start or y == 0:
            totals[:], squares[:] = 0, 0
            for offset in range(window):
                row = plane[mirror(y + offset - radius, height)]
                for i in range(length):
                    inner_totals[i] += np.int32(row[i])
                    inner_squares[i] += np.int32(row[i]) * np.int32(row[i])
        else:
            entering, leaving = plane[mirror(y + radius, height)], plane[mirror(y - radius - 1, height)]
            for i in range(length):
                new, old = np.int32(entering[i]), np.int32(leaving[i])
                inner_totals[i] += new - old
                inner_squares[i] += (new - old) * (new + old)
        mirror_margins(totals, length // channels, channels, radius)
        mirror_margins(squares, length // channels, channels, radius)
        row, target = plane[y], out[unit // height, y]
        for i in range(length):
            total, square = np.int32(0), np.int32(0)
            for offset in range(window):
                total = np.int32(total + totals[np.uint64(i + offset * channels)])
                square = np.int32(square + squares[np.uint64(i + offset * channels)])
            spread = np.sqrt(np.float32(np.int32(count * square - total * total)))
            centred = np.float32(np.int32(count * np.int32(row[i]) - total))
            target[i] = centred / (spread if spread > least else least)


@helper
def add_row(row: Array, pivots: Array, weight: float, sums: Array, margin: int) -> None:
    """Add a row's weighted values, squares and, if `sums` has a third row, presence."""
    totals, squares = sums[0, margin:], sums[1, margin:]
    if len(sums) == 2:
        for i in range(len(row)):
            value = row[i] - pivots[i]
            totals[i] += weight * value
            squares[i] += weight * value * value
        return
    counts = sums[2, margin:]
    for i in range(len(row)):
        present = is_present(row[i])
        value = row[i] - pivots[i] if present else 0.0
        totals[i] += weight * value
        squares[i] += weight * value * value
        counts[i] += weight if present else 0.0


@helper
def add_fields(sums: Array, more: Array, keeps: bool) -> None:
    """Add `more` to `sums`, or copy it there."""
    for field in range(len(sums)):
        target, source = sums[field], more[field]
        for i in range(len(target)):
            target[i] = source[i] + (target[i] if keeps else 0.0)


@helper
def sum_along_row(row: Array, sums: Array, weights: Array, channels: int, in_blocks: int) -> None:
    """Window sums along a padded row. In blocks, a box is the end of one block and the start of the next."""
    window = len(weights)
    if not in_blocks:
        first, weight = row, weights[0]
        for i in range(len(sums)):
            sums[i] = weight * first[i]
        for offset in range(1, window, 2):
            one, two = row[offset * channels :], row[(offset + 1) * channels :]
            weight, following = weights[offset], weights[offset + 1]
            for i in range(len(sums)):
                sums[i] += weight * one[i] + following * two[i]
        return
    width, stride = len(sums) // channels, np.uint64(channels)
    for begin in range(0, width, window):
        count = min(window, width - begin)
        for channel in range(channels):
            line, target = row[begin * channels + channel :], sums[begin * channels + channel :]
            ahead, total = line[window * channels :], 0.0
            for pixel in range(window - 1, -1, -1):
                total += line[np.uint64(pixel) * stride]
                target[np.uint64(min(pixel, count - 1)) * stride] = total
            total = 0.0
            for pixel in range(count - 1):
                total += ahead[np.uint64(pixel) * stride]
                target[np.uint64(pixel + 1) * stride] += total


@helper
def sum_across_channels(sums: Array, spare: Array, channels: int, reach: int) -> None:
    for i in range(len(sums)):
        spare[i] = sums[i]
    for at in range(0, len(sums), channels):
        source, target = spare[at : at + channels], sums[at : at + channels]
        if reach >= channels - 1:
            total = 0.0
            for channel in range(channels):
                total += source[channel]
            target[:] = total
            continue
        for offset in range(1, reach + 1):
            ahead, behind = source[offset:], target[offset:]
            for channel in range(channels - offset):
                target[channel] += ahead[channel]
            for channel in range(channels - offset):
                behind[channel] += source[channel]


@kernel()
def window_statistics(
    x: Array,
    seen: Array,
    out: Array,
    weights: Array,
    pivots: Array,
    floors: Array,
    columns: Array,
    sums: Array,
    spare: Array,
    reach: int,
    period: int,
    result: int,
    start: int,
    stop: int,
) -> None:
    """Any window, in float64, on (samples, planes, rows, values), over a range of bands of `period` rows.

    Sums of `seen` are taken about `pivots[sample, plane, channel]`, over `reach` neighbouring planes and
    channels. A band of more than one row is as high as its box, so each column's sum is the end of the first
    row's window and the rows that came since. Nothing is subtracted, so an outlier leaves no trace.

    `columns` is padded scratch for each row of a band and for the rows that came since. Each of those, like
    `sums`, has two fields, or three where the number of values in a window varies.
    """
    _, planes, height, length = x.shape
    channels, window = pivots.shape[2], len(weights)
    radius, bands = window // 2, (height + period - 1) // period
    margin, row_pivots = radius * channels, spare[0]
    whole_weight = 0.0
    for weight in weights:
        whole_weight += weight
    for unit in range(start, stop):
        sample, plane, top = unit // bands // planes, unit // bands % planes, unit % bands * period
        if unit == start or top == 0:
            for i in range(length):
                row_pivots[i] = pivots[sample, plane, i] if i < channels else row_pivots[i - channels]
        last, since = min(period, height - top) - 1, columns[len(columns) - 1]
        nearest, furthest = max(plane - reach, 0), min(plane + reach, planes - 1)
        for tap in range(window - 1, -1, -1):
            own = columns[min(tap, last)]
            if tap == window - 1:
                own[:, :], since[:, :] = 0.0, 0.0
            elif tap < last:
                add_fields(own, columns[tap + 1], False)
            for near in range(nearest, furthest + 1):
                row = seen[sample, near, mirror(top + tap - radius, height)]
                add_row(row, row_pivots, weights[tap], own, margin)
        for y in range(top, top + last + 1):
            own = columns[y - top]
            if y > top:
                for near in range(nearest, furthest + 1):
                    add_row(seen[sample, near, mirror(y + radius, height)], row_pivots, 1.0, since, margin)
                add_fields(own, since, True)
            for field in range(len(sums)):
                mirror_margins(own[field], length // channels, channels, radius)
                sum_along_row(own[field], sums[field], weights, channels, period > 15)
                if reach and channels > 1:
                    sum_across_channels(sums[field], spare[1], channels, reach)
            row, target = x[sample, plane, y], out[sample, plane, y]
            totals, squares, counts = sums[0], sums[1], sums[len(sums) - 1]
            varies, floor = len(sums) == 3, floors[sample]
            for i in range(length):
                count = counts[i] if varies else whole_weight * whole_weight
                value = number_at(row, i) - row_pivots[i]
                above = count * value - totals[i]
                variance = count * squares[i] - (0.0 if result == ROOT_MEAN_SQUARE else totals[i] * totals[i])
                spread = np.sqrt(variance if variance > 0.0 else 0.0)
                below = max(spread, floor * count) if result == NORMALISED else count
                above = above if result in (NORMALISED, CENTRED) else spread
                missing = 0.0 if holds_levels(x) else value - value
                target[i] = (above / below if (below > 0.0) & (count > 1e-9) else 0.0) + missing
