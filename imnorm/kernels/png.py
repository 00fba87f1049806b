"""PNG's row filters. A filtered row is one byte that names its filter, then each byte less its prediction."""

from __future__ import annotations

from typing import Any

import numpy as np

from imnorm.kernels.jit import Array, helper, kernel

NONE, SUB, UP, AVERAGE, PAETH = range(5)


@helper
def _paeth(left: Any, above: Any, corner: Any) -> Any:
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
    size, lanes = out.shape[2], step if step <= 4 else step // 2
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
                for first in range(0, step, lanes):
                    _unfilter_along(kind, source[first:], above[first:], row[first:], step, lanes)
            else:
                return
        done[0] = image + 1


@helper
def _unfilter_along(kind: int, source: Array, above: Array, row: Array, step: int, lanes: int) -> None:
    """The filters that wait for the pixel on the left. Up to four of its bytes are kept in registers."""
    a = b = c = d = (np.int64(0), np.int64(0))
    for x in range((len(row) + step - 1) // step):
        at = x * step
        a = _unfilter_byte(kind, source, above, row, at, a)
        if lanes > 1:
            b = _unfilter_byte(kind, source, above, row, at + 1, b)
        if lanes > 2:
            c = _unfilter_byte(kind, source, above, row, at + 2, c)
        if lanes > 3:
            d = _unfilter_byte(kind, source, above, row, at + 3, d)


@helper
def _unfilter_byte(
    kind: int, source: Array, above: Array, row: Array, at: int, before: tuple[Any, Any]
) -> tuple[Any, Any]:
    """Rebuild one byte from its left and corner neighbours, and give those of the next."""
    index = np.uint64(at)
    left, corner = before
    up = np.int64(above[index])
    if kind == SUB:
        prediction = left
    elif kind == AVERAGE:
        prediction = (left + up) >> 1
    else:
        prediction = _paeth(left, up, corner)
    value = (np.int64(source[index]) + prediction) & 0xFF
    row[index] = value
    return value, up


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
