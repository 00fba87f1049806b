"""Summarise a batch as `groups` equal runs of samples."""

from __future__ import annotations

import functools
import math

import numpy as np

from imnorm.kernels import counting, pool, reduce
from imnorm.kernels.jit import Array, Fixed
from imnorm.steps.batch import Batch, Per
from imnorm.steps.summaries import Extremes, Histogram, Moments, VotedHistogram

_BLOCK = 1 << 17
_SUMMED_AT_ONCE = 384
_MOST_COUNTED = 1 << 31  # A uint32 counter cannot overflow within this many values.


@functools.lru_cache(maxsize=256)
def _cut(length: int, lanes: int, vector: int) -> tuple[int, int]:
    """How many values of a row are taken at once, and how many make a block."""
    width = lanes * max(min(vector, length // 16) // lanes, 1)
    return width, width * max(_BLOCK // width, 64)


class _Blocks:
    """A batch as rows of interleaved lanes, cut into blocks. A planar channel is a row of its own."""

    def __init__(self, batch: Batch, groups: int, per: Per, vector: int) -> None:
        self.groups, (self.kept, inner) = groups, batch.spec.lanes(per)
        self.planar = self.kept > 1 and inner > 1
        self.rows = batch.seen.reshape((-1, inner) if self.planar else (groups, -1))
        self.lanes = 1 if self.planar else self.kept
        length = self.rows.shape[1]
        self.width, self.span = _cut(length, self.lanes, vector)
        self.count = math.ceil(length / self.span)
        self.units = len(self.rows) * self.count
        self.unit_values = min(self.span, length)

    def results(self, fields: int) -> Array:
        return np.empty((len(self.rows), self.count, fields, self.lanes))

    def by_group(self, found: Array) -> Array:
        """Results as (groups, parts, fields, lanes)."""
        if not self.planar:
            return found
        found = found.reshape(self.groups, -1, self.kept, self.count, found.shape[2])
        return np.ascontiguousarray(found.transpose(0, 1, 3, 4, 2)).reshape(
            self.groups, -1, found.shape[4], self.kept
        )


def moments(batch: Batch, groups: int, per: Per) -> Moments:
    blocks = _Blocks(batch, groups, per, _SUMMED_AT_ONCE)
    found = blocks.results(3)

    def measure(start: int, stop: int) -> None:
        if blocks.lanes == 1:
            reduce.moments(blocks.rows, found, blocks.span, start, stop)
        else:
            sums = np.empty((4, blocks.width), np.uint32 if blocks.rows.itemsize == 1 else np.float64)
            reduce.moments_interleaved(blocks.rows, found, sums, blocks.span, start, stop)
        if blocks.rows.itemsize == 8:  # The squares of narrower types always fit float64.
            reduce.mend_moments(blocks.rows, found, blocks.span, start, stop)

    pool.split(measure, blocks.units, blocks.unit_values * blocks.rows.itemsize / 4)
    return Moments.of_parts(blocks.by_group(found))


def span_of_sums(length: int) -> int:
    """How many values of one lane `moments` sums as a block."""
    return _cut(length, 1, _SUMMED_AT_ONCE)[1]


def extremes(batch: Batch, groups: int, per: Per) -> Extremes:
    if batch.values.dtype.kind == "u" and batch.mask is None and (per == "all" or batch.spec.channels == 1):
        return _level_extremes(batch.values.reshape(groups, -1))
    blocks = _Blocks(batch, groups, per, 768)
    found = blocks.results(2)

    def measure(start: int, stop: int) -> None:
        seen = np.empty((2, blocks.width), blocks.rows.dtype)
        reduce.extremes(blocks.rows, found, seen, blocks.span, start, stop)

    pool.split(measure, blocks.units, blocks.unit_values * blocks.rows.itemsize / 8)
    found = blocks.by_group(found)
    if found.shape[1] == 1:
        return Extremes(found[:, 0, 0], found[:, 0, 1])
    return Extremes(np.minimum.reduce(found[:, :, 0], 1), np.maximum.reduce(found[:, :, 1], 1))


def _level_extremes(rows: Array) -> Extremes:
    """One core reads levels as fast as memory gives them."""
    ends = np.empty((2, len(rows), 1))
    reduce.level_extremes(rows, ends)
    return Extremes(ends[0], ends[1])


def level_histogram(batch: Batch, groups: int, per: Per) -> Histogram:
    """One bin for each level of the picture's type."""
    scale = batch.spec.scale
    levels = scale and scale.levels
    assert scale and levels
    x, (kept, inner) = batch.seen.reshape(-1), batch.spec.lanes(per)
    indexes_counts = x.dtype.kind == "u" and 1 << 8 * x.itemsize == levels
    if not indexes_counts or kept > 4 or (kept > 1 and inner > 1):
        return bin_histogram(batch, groups, per, np.array([[[scale.bottom], [1.0]]]), levels)
    lanes = Fixed(kept * (8 // kept if x.itemsize == 1 else 1))
    size = len(x) // groups

    def count(part: Array, groups: int) -> Array:
        total = np.zeros((groups, kept, levels), np.int64)
        step = _MOST_COUNTED // lanes * lanes if size > _MOST_COUNTED else len(part)
        for start in range(0, len(part), step):
            counts = np.zeros((groups, lanes * levels), np.uint32)
            counting.count_interleaved(part, counts, lanes, start, min(start + step, len(part)))
            counting.add_lanes(counts, total.reshape(groups, -1))
        return total

    if groups > 1:
        return Histogram(
            np.concatenate(pool.split(lambda a, b: count(x[a * size : b * size], b - a), groups, 2 * size))
        )
    first, *others = pool.split(lambda a, b: count(x[a * kept : b * kept], 1), size // kept, 2 * kept)
    return Histogram(sum(others, first))


def bin_histogram(batch: Batch, groups: int, per: Per, bins: Array, count: int) -> Histogram:
    """`count` bins; `bins[group, :, lane]` is the first one's centre and how many there are to a unit."""
    x, (lanes, inner) = batch.seen.reshape(-1), batch.spec.lanes(per)
    bins = np.ascontiguousarray(np.broadcast_to(bins, (groups, 2, lanes)), np.float64)

    def measure(start: int, stop: int) -> Array:
        counts = np.zeros((groups, lanes, count), np.int64)
        counting.count_bins(x, counts, bins, inner, start, stop)
        return counts

    first, *others = pool.split(measure, len(x), 8)
    return Histogram(sum(others, first))


def voted_histogram(batch: Batch, groups: int, per: Per, bins: Array, count: int) -> VotedHistogram:
    """As `bin_histogram`, for floats."""
    x, (lanes, inner) = batch.seen.reshape(-1), batch.spec.lanes(per)
    bins = np.ascontiguousarray(np.broadcast_to(bins, (groups, 2, lanes)), np.float64)
    shape, unit = (groups, lanes, count), lanes * inner if lanes > 1 else 1

    def measure(start: int, stop: int) -> VotedHistogram:
        counts, leads = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        leaders = np.zeros(shape, f"u{x.itemsize}")
        counting.count_and_vote(x, counts, leaders, leads, bins, inner, start * unit, stop * unit)
        return VotedHistogram(counts, leaders, leads)

    return functools.reduce(VotedHistogram.merge, pool.split(measure, len(x) // unit, 12 * unit))
