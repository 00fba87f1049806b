"""PNG's row filters. A filtered row is one byte that names its filter, then each byte less its prediction."""

from __future__ import annotations

import numpy as np

from imnorm.kernels.jit import Array, helper, kernel

NONE, SUB, UP, AVERAGE, PAETH = range(5)


@helper
def _paeth(left: int, above: int, corner: int) -> int:
    """The neighbour nearest to left + above - corner, in a form with few steps that wait for `left`."""
    threshold = np.int16(np.int16(3) * np.int16(corner) - np.int16(above) - np.int16(left))
    low, high = min(left, above), max(left, above)
    unless_high = low if np.int16(high) <= threshold else corner
    return high if threshold <= np.int16(low) else unless_high


@kernel()
def unfilter(filtered: Array, zeros: Array, out: Array, step: int, done: Array) -> None:
    """Rebuild (N, H, B) bytes from (N, H, 1 + B), with `step` bytes a pixel and `zeros` above each top row.

    `done[0]` counts the images before the first that names an unknown filter.
    """
    size = out.shape[2]
    done[0] = 0
    for image in range(out.shape[0]):
        for y in range(out.shape[1]):
            kind, source, row = filtered[image, y, 0], filtered[image, y, 1:], out[image, y]
            above = out[image, y - 1] if y else zeros
            if kind == NONE:
                for i in range(size):
                    row[i] = source[i]
            elif kind == UP:
                for i in range(size):
                    row[i] = source[i] + above[i]
            elif kind <= PAETH:
                _unfilter_along(kind, source, above, row, step)
            else:
                return
        done[0] = image + 1


@helper
def _unfilter_along(kind: int, source: Array, above: Array, row: Array, step: int) -> None:
    """The filters that wait for the pixel on the left."""
    for i in range(step):
        row[i] = source[i] + (0 if kind == SUB else above[i] >> 1 if kind == AVERAGE else above[i])
    pixels = len(row) // step - 1
    rest, rest_above, target = source[step:], above[step:], row[step:]
    if kind == SUB:
        for x in range(pixels):
            for byte in range(step):
                at = np.uint64(x * step + byte)
                target[at] = rest[at] + row[at]
    elif kind == AVERAGE:
        for x in range(pixels):
            for byte in range(step):
                at = np.uint64(x * step + byte)
                target[at] = rest[at] + ((row[at] + rest_above[at]) >> 1)
    else:
        for x in range(pixels):
            for byte in range(step):
                at = np.uint64(x * step + byte)
                target[at] = rest[at] + _paeth(row[at], rest_above[at], above[at])


@kernel()
def filter_rows(rows: Array, zeros: Array, out: Array, step: int, kind: int) -> None:
    """Filter (H, B) bytes into (H, 1 + B) by NONE, AVERAGE or PAETH."""
    size = rows.shape[1]
    for y in range(rows.shape[0]):
        row, above, target = rows[y], rows[y - 1] if y else zeros, out[y, 1:]
        out[y, 0] = kind
        if kind == NONE:
            for i in range(size):
                target[i] = row[i]
            continue
        for i in range(step):
            target[i] = row[i] - (above[i] >> 1 if kind == AVERAGE else above[i])
        rest, rest_above, rest_target = row[step:], above[step:], target[step:]
        if kind == AVERAGE:
            for i in range(size - step):
                rest_target[i] = rest[i] - ((row[i] + rest_above[i]) >> 1)
        else:
            for i in range(size - step):
                rest_target[i] = rest[i] - _paeth(row[i], rest_above[i], above[i])
