"""Exact percentiles by NumPy's linear definition, for data in hand or streamed."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from imnorm.kernels import counting
from imnorm.kernels.jit import Array
from imnorm.steps import measures, units
from imnorm.steps.base import Measure
from imnorm.steps.batch import Batch, Per, Spec
from imnorm.steps.summaries import Histogram, Summary

_SIGN = np.uint64(1 << 63)
_SAMPLE, _WORTH_A_SAMPLE = 1 << 12, 1 << 20
_LONGEST_TAIL = 5  # Per cent. With more, it is quicker to count every value.


def percentiles(
    spec: Spec, per: Per, points: Sequence[float], in_hand: bool
) -> Generator[Measure, Any, Array]:
    """Learn a (groups, lanes, points) array. `in_hand` promises that no group spans two batches."""
    is_one_long_lane = in_hand and spec.size >= _WORTH_A_SAMPLE and spec.lanes(per)[0] == 1
    if by_histogram(spec, per) and is_one_long_lane and _tail(points) <= _LONGEST_TAIL:
        return (yield Measure(partial(_near_the_ends, points=points))).values
    if by_histogram(spec, per):
        histogram = yield Measure(partial(measures.level_histogram, per=per))
        return of_histogram(histogram.counts, points) + spec.source.bottom
    if in_hand:
        return (yield Measure(partial(_of_values, per=per, points=points))).values
    return (yield from by_radix_selection(spec, per, points))


def by_histogram(spec: Spec, per: Per) -> bool:
    """Whether the values are levels, few enough to count."""
    return bool(
        spec.integer_levels
        and spec.source.levels
        and per != "pixel"
        and spec.lanes(per)[0] * spec.source.levels <= 1 << 21
    )


def of_histogram(counts: Array, points: Sequence[float]) -> Array:
    below = counts.cumsum(axis=-1)
    ranks, share = _ranks(below[..., -1], points)
    return _interpolate(_bins_holding(below[..., None, :], ranks).astype(np.float64), share)


def _ranks(count: Array, points: Sequence[float]) -> tuple[Array, Array]:
    """The ranks below and above each point, side by side, and how far between them it lies."""
    last = np.maximum(count[..., None] - 1, 0)
    position = last * (np.asarray(points) / 100)
    lower = np.floor(position).astype(np.int64)
    return np.concatenate([lower, np.minimum(lower + 1, last)], axis=-1), position - lower


def _bins_holding(below: Array, ranks: Array) -> Array:
    return (below > ranks[..., None]).argmax(axis=-1)


def _interpolate(neighbours: Array, share: Array) -> Array:
    lower, upper = np.split(neighbours, 2, axis=-1)
    unit = np.where(upper / 2 - lower / 2 < 1e307, 1.0, 2.0)  # The full gap may overflow.
    lower, upper = lower / unit, upper / unit
    gap = upper - lower
    return unit * np.where(share < 0.5, lower + gap * share, upper - gap * (1 - share))


@dataclass(eq=False, repr=False)
class _Found(Summary):
    values: Array


def _near_the_ends(batch: Batch, groups: int, points: Sequence[float]) -> _Found:
    if batch.values.dtype.kind == "u" and batch.mask is None:
        found = [_from_tails(row, points) for row in batch.values.reshape(groups, -1)]
        if all(each is not None for each in found):
            return _Found(np.array(found)[:, None])
    counts = measures.level_histogram(batch, groups, "all").counts
    return _Found(of_histogram(counts, points) + batch.spec.source.bottom)


def _from_tails(levels: Array, points: Sequence[float]) -> Array | None:
    """Without telling the middle levels apart. A sample says which those are; None if it has misled."""
    sample = np.sort(levels[units.places(len(levels), _SAMPLE)], kind="stable")  # Which sorts by radix.
    expected = len(sample) * _tail(points) / 100
    place = int(expected + 4 * math.sqrt(expected)) + 4
    low, high = int(sample[place]), int(sample[-1 - place])
    counts = np.zeros(1 << 8 * levels.itemsize, np.int64)
    counting.count_tails(levels, counts, low, high)
    counts[min(low + 1, high)] += len(levels) - counts.sum()
    ranks, share = _ranks(np.array(len(levels)), points)
    found = np.searchsorted(counts.cumsum(), ranks, "right")
    return None if ((found > low) & (found < high)).any() else _interpolate(found.astype(np.float64), share)


def _tail(points: Sequence[float]) -> float:
    return max(min(point, 100 - point) for point in points)


def _of_values(batch: Batch, groups: int, per: Per, points: Sequence[float]) -> _Found:
    lanes, inner = batch.spec.lanes(per)
    rows = batch.seen.reshape(groups, -1, lanes, inner).transpose(0, 2, 1, 3).reshape(groups, lanes, -1)
    present = np.isfinite(rows)
    ordered = np.where(present, rows, np.inf)
    ordered.sort(axis=-1)
    ranks, share = _ranks(present.sum(axis=-1), points)
    return _Found(
        _interpolate(np.nan_to_num(np.take_along_axis(ordered, ranks, -1).astype(float), posinf=0), share)
    )


def by_radix_selection(spec: Spec, per: Per, points: Sequence[float]) -> Generator[Measure, Any, Array]:
    """Each pass fixes the next digit of each wanted value's sort key, in a fixed amount of memory."""
    lanes = spec.lanes(per)[0]
    if lanes <= 4:
        bits = 16
    elif lanes <= 4096:
        bits = 8
    else:
        bits = 4
    keys = np.zeros((1, 1), np.uint64)
    for shift in range(64 - bits, -1, -bits):
        histogram = yield Measure(partial(_digits, per=per, prefixes=keys, shift=shift, bits=bits))
        below = histogram.counts.cumsum(axis=-1)
        if shift == 64 - bits:
            count = below[:, 0, -1]
            ranks, share = _ranks(count, points)
        digits = _bins_holding(below, ranks)
        ranks = ranks - np.take_along_axis(below - histogram.counts, digits[..., None], -1)[..., 0]
        keys = keys | digits.astype(np.uint64) << np.uint64(shift)
    found = np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)
    return _interpolate(np.where(count[:, None] > 0, found, 0.0), share)[None]


def _digits(batch: Batch, groups: int, per: Per, prefixes: Array, shift: int, bits: int) -> Histogram:
    if per == "channel" and len(prefixes) == 3 and batch.spec.channels == 1:
        batch = batch.as_colour()
    lanes, inner = batch.spec.lanes(per)
    prefixes = np.ascontiguousarray(np.broadcast_to(prefixes, (lanes, prefixes.shape[1])))
    counts = np.zeros((*prefixes.shape, 1 << bits), np.int64)
    counting.count_digits(batch.seen.reshape(-1), counts, prefixes, inner, shift, bits)
    return Histogram(counts)
