"""What every kernel does to a single value. Kernels see uint8, uint16, float32 and float64 only."""

from __future__ import annotations

from typing import Any

import numpy as np

from imnorm.kernels.jit import Array, helper
from imnorm.kernels.vectors import looks_far_ahead, prefetch

CACHE_LINE, _BYTES_AHEAD = 64, 3 << 10


@helper
def holds_levels(array: Array) -> bool:
    """Whether the array is of integers. The compiler folds this to a constant."""
    return array.itemsize <= 2


@helper
def is_present(value: Any) -> Any:
    return abs(value) < np.inf


@helper
def number_at(array: Array, index: int) -> Any:
    """A value as float64, with an infinity turned into NaN."""
    value = array[index]
    return np.float64(np.int32(value)) if holds_levels(array) else np.float64(value + (value - value))


@helper
def clamped(value: Any, low: float, high: float) -> Any:
    """NaN passes through."""
    value = low if value < low else value
    return high if value > high else value


@helper
def store(out: Array, index: Any, value: Any, low: float, high: float) -> None:
    """Clamp, then round half to even if `out` holds levels."""
    value = clamped(value, low, high)
    if holds_levels(out):
        out[index] = np.int32(np.rint(value))
    else:
        out[index] = value


@helper
def fetch_ahead(array: Array, at: int, count: int) -> None:
    """For a loop that is about to take `count` values from `at` on. Intel's CPUs look too little ahead."""
    if looks_far_ahead():
        return
    for offset in range(0, count, CACHE_LINE // array.itemsize):
        prefetch(array, at + offset + _BYTES_AHEAD // array.itemsize)


@helper
def mirror(index: int, length: int) -> int:
    """Reflect an index into range without repeating the edge."""
    if 0 <= index < length:
        return index
    period = max(2 * length - 2, 1)
    index %= period
    return min(index, period - index)


@helper
def next_run(at: int, stop: int, size: int, lanes: int, inner: int) -> tuple[int, int, int]:
    """The group, lane and length of the run at flat position `at` of (groups, outer, lanes, inner) values.

    A run stays in one lane if `inner` exceeds 1; otherwise it steps through the lanes once.
    """
    group, offset = at // size, at % size
    lane = offset // inner % lanes
    length = inner - offset % inner if inner > 1 else min(lanes - lane, size - offset)
    return group, lane, min(length, stop - at)
