"""Histograms: how many values there are of each level, or in each bin."""

from __future__ import annotations

import numpy as np

from imnorm.kernels.jit import Array, helper, kernel
from imnorm.kernels.scalars import fetch_ahead, is_present, next_run
from imnorm.kernels.vectors import bit_count, load, lowest_bit, nonzero_bits, per_vector


@helper
def count_levels(block: Array, tally: Array, lanes: int) -> None:
    """Values are loaded three words at a time, which `lanes` must divide."""
    bits, each = 8 * block.itemsize, 8 // block.itemsize
    whole = len(block) - len(block) % (3 * each)
    words = block[:whole].view(np.uint64)
    for three in range(len(words) // 3):
        for index in range(3):
            word = words[np.uint64(3 * three + index)]
            for place in range(each):
                level = (word >> np.uint64(bits * place)) & np.uint64((1 << bits) - 1)
                tally[np.uint64((index * each + place) % lanes << bits) + level] += 1
    for at in range(whole, len(block)):
        tally[(at % lanes << bits) + block[at]] += 1


@kernel()
def count_interleaved(x: Array, counts: Array, lanes: int, start: int, stop: int) -> None:
    """Add to `counts[group, lane · levels + level]`, over a flat range that starts at the first lane.

    One channel is counted in several lanes too, so that a run of equal levels does not stall on one counter.
    """
    size = len(x) // len(counts)
    while start < stop:
        length = min(size - start % size, stop - start)
        count_levels(x[start : start + length], counts[start // size], lanes)
        start += length


@kernel()
def count_tails(x: Array, counts: Array, low: int, high: int) -> None:
    """Count the levels up to `low` and from `high` on, and a few of those between.

    Those two are counted a vector at a time, since much of a picture may be black or saturated.
    """
    whole, not_low, not_high = len(x) - len(x) % 64, np.int64(0), np.int64(0)
    for start in range(0, whole, 64):
        fetch_ahead(x, start, 64)
        beyond = np.uint64(0)
        for lane in range(0, 64, per_vector()):
            levels = load(x, start + lane, per_vector())
            beyond |= nonzero_bits(min(max(levels, low), high) - levels) << np.uint64(lane)
            not_low += np.int64(bit_count(nonzero_bits(levels - low)))
            not_high += np.int64(bit_count(nonzero_bits(levels - high)))
        while beyond:
            counts[x[np.uint64(start) + lowest_bit(beyond)]] += 1
            beyond &= beyond - np.uint64(1)
    counts[low], counts[high] = whole - not_low, whole - not_high
    for level in x[whole:]:
        counts[level] += 1


@kernel()
def figures_of_counts(counts: Array, fields: Array, ends: Array, bottom: float) -> None:
    """From (groups, lanes, levels) counts: (groups, 3, lanes) moments and (2, groups, lanes) extremes."""
    groups, lanes, levels = counts.shape
    for group in range(groups):
        for lane in range(lanes):
            bins, count, total, squares, low, high = counts[group, lane], 0.0, 0.0, 0.0, np.inf, -np.inf
            for at in range(levels):
                if bins[at]:
                    count += bins[at]
                    total += bins[at] * (at + bottom)
                    low, high = min(low, at + bottom), at + bottom
            mean = total / max(count, 1.0)
            for at in range(levels):
                squares += bins[at] * (at + bottom - mean) ** 2
            fields[group, 0, lane], fields[group, 1, lane], fields[group, 2, lane] = count, mean, squares
            ends[0, group, lane], ends[1, group, lane] = low, high


@kernel()
def add_lanes(counts: Array, total: Array) -> None:
    """Add (groups, copies · lanes · levels) counts to (groups, lanes · levels)."""
    width = total.shape[1]
    for group in range(len(total)):
        sums = total[group]
        for at in range(0, counts.shape[1], width):
            copy = counts[group, at : at + width]
            for i in range(width):
                sums[i] += copy[i]


@helper
def bin_of(value: float, origin: float, density: float, count: int) -> np.uint64:
    """The nearest of `count` bins. NaN fails the first test, so it too gives a valid index."""
    position = (value - origin) * density
    position = position if position > 0.0 else 0.0
    position = position if position < count - 1.0 else count - 1.0
    return np.uint64(np.int64(np.rint(position)))


@kernel()
def count_bins(x: Array, counts: Array, bins: Array, inner: int, start: int, stop: int) -> None:
    """Add to `counts[group, lane, bin]`, where `bins[group, :, lane]` is the origin and the bins a unit."""
    groups, lanes, count = counts.shape
    while start < stop:
        group, lane, length = next_run(start, stop, len(x) // groups, lanes, inner)
        for i in range(length):
            value, own = x[start + i], lane if inner > 1 else lane + i
            if is_present(value):
                counts[group, own, bin_of(value, bins[group, 0, own], bins[group, 1, own], count)] += 1
        start += length


@kernel()
def count_and_vote(
    x: Array, counts: Array, leaders: Array, leads: Array, bins: Array, inner: int, start: int, stop: int
) -> None:
    """As `count_bins`, with Boyer and Moore's vote in each bin: at least `leads` values equal its leader.

    A leader is a value's bits, as an unsigned integer. Where there are several lanes, the range starts and
    stops at the first one.
    """
    groups, lanes, count = counts.shape
    size = len(x) // groups
    while start < stop:
        group = start // size
        end = min((group + 1) * size, stop)
        part, stride = x[start:end], lanes if inner == 1 else 1
        run = inner if lanes > 1 and inner > 1 else len(part)
        for index in range(lanes if inner == 1 else len(part) // run):
            lane = index % lanes
            values = part[index:] if inner == 1 else part[index * run : (index + 1) * run]
            patterns = values.view(leaders.dtype)
            tally, leader, lead = counts[group, lane], leaders[group, lane], leads[group, lane]
            origin, density = bins[group, 0, lane], bins[group, 1, lane]
            for i in range((len(values) + stride - 1) // stride):
                value = values[np.uint64(i * stride)]
                if is_present(value):
                    at = bin_of(value, origin, density, count)
                    # Without branches, which noise would mispredict.
                    bits, ahead = patterns[np.uint64(i * stride)], lead[at]
                    new = leader[at] ^ ((leader[at] ^ bits) * np.uint64(ahead == 0))
                    tally[at] += 1
                    leader[at], lead[at] = new, ahead + 2 * np.int64(new == bits) - 1
        start = end


@kernel()
def count_digits(x: Array, counts: Array, prefixes: Array, inner: int, shift: int, bits: int) -> None:
    """One step of a radix selection on keys that sort as the float64 values do.

    `counts[lane, target, digit]` counts the digit at `shift` of each key that begins as
    `prefixes[lane, target]` does.
    """
    lanes, targets = prefixes.shape
    low, sign = np.uint64(shift), np.uint64(1) << np.uint64(63)
    start = 0
    while start < len(x):
        _, lane, length = next_run(start, len(x), len(x), lanes, inner)
        for i in range(length):
            value, own = np.float64(x[start + i]), lane if inner > 1 else lane + i
            if is_present(value):
                pattern = np.float64(value).view(np.uint64)
                key = ~pattern if pattern & sign else pattern | sign
                for target in range(targets):
                    digit = (key ^ prefixes[own, target]) >> low
                    if digit >> np.uint64(bits) == 0:
                        counts[own, target, digit] += 1
        start += length
