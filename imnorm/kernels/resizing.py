"""Resize, crop, pad, map each channel and lay the result out, in one pass with its taps made on the way.

The type of the scratch arrays chooses the arithmetic:

- float32, for bytes: nothing is rounded on the way. Weights apply to differences from the first tap, so that
  flat stays exactly flat.
- int32, for bytes: Pillow's fixed point, rounded to a byte after each direction.
- float64: Pillow's for deeper data, rounded to the input's type after each direction. A float64 input holds
  32-bit integers.

Pictures are (samples, planes, rows, values), with `channels` values a pixel.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from imnorm.kernels.jit import Array, helper, kernel
from imnorm.kernels.scalars import CACHE_LINE, holds_levels
from imnorm.kernels.taps import BEFORE, FRACTION_BITS, fill_taps, is_fixed_point, is_float32
from imnorm.kernels.vectors import load, prefetch, store

LANES = 4  # `_sum_taps` reads and writes this many values, so lines need as many to spare.
_ROWS_FETCHED, _BYTES_FETCHED = 3, 2048


@helper
def _sum_taps(line: Array, starts: Array, weights: Array, further: Any, channels: int, sums: Array) -> None:
    """For each column, of its first tap and the `further` ones."""
    left = starts[0]
    for column in range(len(starts)):
        for channel in range(0, channels, LANES):
            at, own = (starts[column] - left) * channels + channel, weights[column]
            first = load(line, at, LANES)
            total = first if is_float32(line) else own[0] * first
            for tap in further:
                pixel = load(line, at + tap * channels, LANES)
                total += own[np.uint64(tap)] * (pixel - first if is_float32(line) else pixel)
            store(sums, column * channels + channel, (total,))


@helper
def _sum_columns(line: Array, starts: Array, weights: Array, count: int, channels: int, sums: Array) -> None:
    """`line` begins at the first tap. The last pixel's spare lanes are cleared, since padding may follow."""
    # Shrinking by less than half takes so few taps that a loop over them would cost more than they do.
    if count == 3:
        _sum_taps(line, starts, weights, (1, 2), channels, sums)
    elif count == 4:
        _sum_taps(line, starts, weights, (1, 2, 3), channels, sums)
    else:
        _sum_taps(line, starts, weights, range(1, count), channels, sums)
    sums[len(starts) * channels :][:LANES] = 0


@helper
def _tap(rows: Array, first: int, weights: Array, tap: int, count: int, left: int) -> tuple[Array, Any]:
    weight = weights[tap] if tap < count else weights.dtype.type(0)
    return rows[(first + min(tap, count - 1)) % len(rows), left:], weight


@helper
def _difference(row: Array, base: Array, i: int, line: Array) -> Any:
    if is_float32(line):
        return line.dtype.type(np.int32(np.int32(row[i]) - np.int32(base[i])))
    return line.dtype.type(row[i])


@helper
def _sum_rows(rows: Array, first: int, weights: Array, count: int, left: int, line: Array) -> None:
    """The weighted sum of `count` rows, from the value `left` on. Row numbers wrap around."""
    number, base = line.dtype.type, rows[first % len(rows), left:]
    # Several rows at once save loads and stores.
    if is_float32(line):
        a, weight_a = _tap(rows, first, weights, 1, count, left)
        b, weight_b = _tap(rows, first, weights, 2, count, left)
        for i in range(len(line)):
            total = number(base[i]) + weight_a * _difference(a, base, i, line)
            line[i] = total + weight_b * _difference(b, base, i, line)
    else:
        factor = weights[0]
        for i in range(len(line)):
            line[i] = factor * number(base[i])
    for tap in range(3 if is_float32(line) else 1, count, 3):
        a, weight_a = _tap(rows, first, weights, tap, count, left)
        b, weight_b = _tap(rows, first, weights, tap + 1, count, left)
        c, weight_c = _tap(rows, first, weights, tap + 2, count, left)
        for i in range(len(line)):
            total = line[i] + weight_a * _difference(a, base, i, line)
            total += weight_b * _difference(b, base, i, line)
            line[i] = total + weight_c * _difference(c, base, i, line)


@helper
def _fetch(rows: Array, first: int, stop: int, left: int, count: int) -> None:
    """Ask early for the start of the first of these rows, since the CPU foresees no jump to another row."""
    for row in range(first, min(stop, first + _ROWS_FETCHED, len(rows))):
        for at in range(
            left, left + min(count, _BYTES_FETCHED // rows.itemsize), CACHE_LINE // rows.itemsize
        ):
            prefetch(rows[row], at)


@helper
def _taps_in(weights: Array) -> int:
    count = len(weights)
    while count > 1 and weights[count - 1] == 0:
        count -= 1
    return count


@helper
def _round_as_pillow(line: Array, x: Array) -> None:
    if is_float32(line):
        return
    for i in range(len(line)):
        if is_fixed_point(line):
            level = np.int32(np.int32(np.int32(line[i]) + (1 << FRACTION_BITS - 1)) >> FRACTION_BITS)
            line[i] = min(max(level, np.int32(0)), np.int32(255))
        elif x.itemsize == 4:
            line[i] = np.float32(line[i])
        else:
            whole = np.trunc(line[i] + (0.5 if line[i] >= 0 else -0.5))
            line[i] = min(max(whole, 0.0), 65535.0) if holds_levels(x) else whole


@helper
def _put(out: Array, at: int, value: Any, shift: float, scale: float, offset: float) -> None:
    if holds_levels(out):
        out[at] = np.int32(np.rint(np.float32(value)))
    else:
        out[at] = (np.float64(value) - shift) * scale + offset


@helper
def _write_planes(sums: Array, red: Array, green: Array, blue: Array, terms: Array) -> None:
    """One loop for all three, so that whole vectors are loaded and then shuffled."""
    red_terms = terms[0, 0], terms[1, 0], terms[2, 0]
    green_terms = terms[0, 1], terms[1, 1], terms[2, 1]
    blue_terms = terms[0, 2], terms[1, 2], terms[2, 2]
    for i in range(len(red)):
        r, g, b = sums[np.uint64(3 * i)], sums[np.uint64(3 * i + 1)], sums[np.uint64(3 * i + 2)]
        _put(red, i, r, *red_terms)
        _put(green, i, g, *green_terms)
        _put(blue, i, b, *blue_terms)


@helper
def _write(sums: Array, channels: int, planes: Array, lane: int, y: int, terms: Array) -> None:
    """Put a row into `planes`, the first of which is the channel `lane`."""
    width = len(sums) // channels
    if channels == 3 and len(planes) == 3:
        _write_planes(sums, planes[0, y], planes[1, y], planes[2, y], terms)
        return
    if planes.shape[2] == width:
        for channel in range(len(planes)):
            source, target = sums[min(channel, channels - 1) :], planes[channel, y]
            shift, scale, offset = (
                terms[0, lane + channel],
                terms[1, lane + channel],
                terms[2, lane + channel],
            )
            for i in range(width):
                _put(target, i, source[np.uint64(i * channels)], shift, scale, offset)
        return
    target, shifts, scales, offsets = planes[0, y], terms[0], terms[1], terms[2]
    if channels == 1:
        for i in range(len(target)):
            _put(target, i, sums[i // 3], shifts[i], scales[i], offsets[i])
    else:
        for i in range(len(target)):
            _put(target, i, sums[i], shifts[i], scales[i], offsets[i])


@kernel()
def resize(
    x: Array,
    out: Array,
    axes: Array,
    terms: Array,
    row_starts: Array,
    row_weights: Array,
    column_starts: Array,
    column_weights: Array,
    spare: Array,
    line: Array,
    sums: Array,
    ring: Array,
    channels: int,
    low: float,
    high: float,
    start: int,
    stop: int,
) -> None:
    """Fill a range of the rows of all planes of `x`. A float result is (y − shift) · scale + offset.

    `axes` has a row for the rows and one for the columns. `terms` is (3, result's channels). The arrays after
    it are scratch: `spare` is float64 and (3, at least a row of `out` or of weights); `line`, for a row of
    `x`, and `sums`, for a row of the result, start as zeros. Rows are summed first, unless `ring` has rows:
    it then holds the latest input rows with their columns summed.
    """
    fill_taps(axes[0], row_starts, row_weights, spare[0])
    count = fill_taps(axes[1], column_starts, column_weights, spare[0])
    for term in range(3):
        for i in range(0, spare.shape[1] - terms.shape[1] + 1, terms.shape[1]):
            for lane in range(terms.shape[1]):
                spare[term, i + lane] = terms[term, lane]
    left = column_starts[0] * channels
    needed = line[: min((column_starts[-1] + count) * channels, x.shape[3]) - left]
    result, picture = sums[:-LANES], sums[int(axes[1, BEFORE]) * channels :]
    kept = picture[: len(column_starts) * channels]
    least, most = sums.dtype.type(low), sums.dtype.type(high)
    height, next_row = out.shape[2], 0
    for unit in range(start, stop):
        sample, plane, y = unit // height // x.shape[1], unit // height % x.shape[1], unit % height
        index = y - int(axes[0, BEFORE])
        if index < 0 or index >= len(row_starts):
            kept[:] = 0
        else:
            rows, first, weights = x[sample, plane], row_starts[index], row_weights[index]
            taps = _taps_in(weights)
            if is_float32(line) or not len(ring):
                _sum_rows(rows, first, weights, taps, left, needed)
                _round_as_pillow(needed, x)
                if index + 1 < len(row_starts):
                    _fetch(rows, first + taps, row_starts[index + 1] + len(weights), left, len(needed))
                _sum_columns(line, column_starts, column_weights, count, channels, picture)
            else:
                for row in range(max(first, next_row) if index else first, first + taps):
                    source, target = rows[row, left:], ring[row % len(ring)]
                    for i in range(len(needed)):
                        needed[i] = source[i]
                    _sum_columns(line, column_starts, column_weights, count, channels, target)
                    _round_as_pillow(target, x)
                next_row = max(first + taps, next_row if index else 0)
                _sum_rows(ring, first, weights, taps, 0, kept)
            _round_as_pillow(kept, x)
            for i in range(len(kept)):
                kept[i] = min(max(kept[i], least), most)
        planes = out[sample] if x.shape[1] == 1 else out[sample, plane : plane + 1]
        _write(result, channels, planes, plane, y, spare)
