"""Reductions over rows of interleaved lanes. A row is cut into blocks by size alone, so sums repeat."""

from __future__ import annotations

from typing import Any

import numpy as np

from imnorm.kernels.jit import Array, helper, kernel
from imnorm.kernels.scalars import fetch_ahead, holds_levels, is_present
from imnorm.kernels.vectors import Vector, cast, dot, filled, lane_sum, load, per_vector

Moments = tuple[float, float, float]  # The count, the mean and the centred second moment.

_BYTES_A_SUM = 1 << 15  # This many squared bytes fit an int32.
_LEVELS_A_LOOK = 1 << 14

# Values this small may differ by so little that the squares of their differences are lost.
_TINY_MEAN, _TINY_SQUARES = 1e-130, 1e-280
_RESCALING = 2.0**600  # Brings the squares of tiny or huge values into range, and rounds nothing.


@helper
def first_present(block: Array, lane: int, lanes: int) -> float:
    for at in range(lane, len(block), lanes):
        if is_present(block[at]):
            return np.float64(block[at])
    return 0.0


@helper
def centred(pivot: float, count: float, total: float, squares: float) -> Moments:
    """From sums about a pivot."""
    spread = max((count * squares - total * total) / max(count, 1.0), 0.0)
    return count, pivot + total / max(count, 1.0), spread


@helper
def pooled(one: Moments, other: Moments) -> Moments:
    """After Chan, Golub and LeVeque."""
    count, mean, spread = one
    added, its_mean, its_spread = other
    share, gap = added / max(count + added, 1.0), its_mean - mean
    return count + added, mean + gap * share, spread + (its_spread + gap * count * share * gap)


@helper
def record(found: Array, lane: int, pivot: float, count: float, total: float, squares: float) -> None:
    found[0, lane], found[1, lane], found[2, lane] = centred(pivot, count, total, squares)


@helper
def sums_of_bytes(x: Array) -> tuple[int, int]:
    """Of the bytes, and of their squares."""
    total = squares = 0
    for at in range(0, len(x), _BYTES_A_SUM):
        its_total, its_squares = sums_in_int32(x[at : at + _BYTES_A_SUM])
        total, squares = total + its_total, squares + its_squares
    return total, squares


@helper
def with_pairs(sums: tuple[Vector, Vector, Vector], pairs: Vector) -> tuple[Vector, Vector, Vector]:
    """The sums of the bytes, of the even ones' squares and of the odd ones', with more pairs added."""
    even, odd = cast(pairs & 0xFF, np.int16), cast(pairs >> 8, np.int16)
    ones = filled(np.int16(1), per_vector())
    return sums[0] + dot(even + odd, ones), sums[1] + dot(even, even), sums[2] + dot(odd, odd)


@helper
def sums_in_int32(x: Array) -> tuple[int, int]:
    whole, nothing = len(x) - len(x) % 128, filled(np.int16(0), per_vector())
    zeros = dot(nothing, nothing)
    pairs = x[:whole].view(np.uint16)
    # Where a CPU multiplies and adds at once, each addition to one sum waits long for the last.
    one = other = zeros, zeros, zeros
    for at in range(0, len(pairs), 64):
        fetch_ahead(pairs, at, 64)
        for lane in range(0, 32, per_vector()):
            one = with_pairs(one, load(pairs, at + lane, per_vector()))
            other = with_pairs(other, load(pairs, at + lane + 32, per_vector()))
    of_levels, of_squares = lane_sum(one[0] + other[0]), lane_sum(one[1] + one[2] + other[1] + other[2])
    for level in x[whole:]:
        of_levels, of_squares = of_levels + np.int32(level), of_squares + np.int32(level) * np.int32(level)
    return of_levels, of_squares


@kernel("reassoc", "nsz")
def moments(x: Array, found: Array, span: int, start: int, stop: int) -> None:
    """Moments of each `span` values of each row of `x`, into `found[row, block]`, of shape (3, 1).

    Sums are taken about the block's first value, so a large mean costs no precision and flat data has
    exactly no spread.
    """
    blocks = found.shape[1]
    for unit in range(start, stop):
        row, index = unit // blocks, unit % blocks
        block = x[row, index * span : (index + 1) * span]
        pivot, count, total, squares = 0.0, 0.0, 0.0, 0.0
        if x.itemsize == 1:
            whole_total, whole_squares = sums_of_bytes(block.view(np.uint8))
            total, squares = float(whole_total), float(whole_squares)
        else:
            pivot = first_present(block, 0, 1)
            for i in range(len(block)):
                value: float = np.float64(block[i]) - pivot
                total += value
                squares += value * value
        if holds_levels(x) or is_present(squares):
            count = float(len(block))
        else:
            total, squares = 0.0, 0.0
            for i in range(len(block)):
                present = is_present(block[i])
                value = np.float64(block[i]) - pivot if present else 0.0
                count += 1.0 if present else 0.0
                total += value
                squares += value * value
        record(found[row, index], 0, pivot, count, total, squares)


@kernel()
def moments_interleaved(x: Array, found: Array, sums: Array, span: int, start: int, stop: int) -> None:
    """As `moments`, for several lanes. `sums` is (4, a multiple of the lanes) scratch.

    For bytes it is uint32, which holds the squares of the 65,536 values that a lane may have in one block.
    """
    _, blocks, _, lanes = found.shape
    pivots, counts, totals, squares = sums[0], sums[1], sums[2], sums[3]
    width = len(pivots)
    for unit in range(start, stop):
        row, index = unit // blocks, unit % blocks
        block = x[row, index * span : (index + 1) * span]
        for i in range(width):
            pivots[i] = (
                0 if x.itemsize == 1 else first_present(block, i, lanes) if i < lanes else pivots[i - lanes]
            )
            counts[i], totals[i], squares[i] = 0, 0, 0
        for at in range(0, len(block), width):
            part = block[at : at + width]
            for i in range(len(part)):
                if x.itemsize == 1:
                    totals[i] += np.uint32(part[i])
                    squares[i] += np.uint32(part[i]) * np.uint32(part[i])
                    continue
                present = holds_levels(x) or is_present(part[i])
                value = np.float64(part[i]) - pivots[i] if present else 0.0
                if not holds_levels(x):
                    counts[i] += 1.0 if present else 0.0
                totals[i] += value
                squares[i] += value * value
        for lane in range(lanes):
            count, total, square = 0.0, 0.0, 0.0
            for i in range(lane, width, lanes):
                count, total, square = count + counts[i], total + totals[i], square + squares[i]
            count = float(len(block) // lanes) if holds_levels(x) else count
            record(found[row, index], lane, pivots[lane], count, total, square)


@helper
def out_of_range(found: Array, lane: int) -> bool:
    """Whether a lane's sum of squares overflowed, or may have underflowed."""
    tiny = abs(found[1, lane]) < _TINY_MEAN and found[2, lane] < _TINY_SQUARES and found[0, lane] > 1
    return tiny or not is_present(found[2, lane])


@kernel()
def mend_moments(x: Array, found: Array, span: int, start: int, stop: int) -> None:
    """Measure again, rescaled, the lanes that are `out_of_range`. Their last field becomes minus the std."""
    _, blocks, _, lanes = found.shape
    for unit in range(start, stop):
        row, index = unit // blocks, unit % blocks
        block, result = x[row, index * span : (index + 1) * span], found[row, index]
        for lane in range(lanes):
            if not out_of_range(result, lane):
                continue
            factor = _RESCALING if is_present(result[2, lane]) else 1 / _RESCALING
            pivot, total, squares = first_present(block, lane, lanes) * factor, 0.0, 0.0
            for at in range(lane, len(block), lanes):
                value = block[at] * factor - pivot if is_present(block[at]) else 0.0
                total += value
                squares += value * value
            record(result, lane, pivot, result[0, lane], total, squares)
            result[1, lane] /= factor
            result[2, lane] = 0.0 - np.sqrt(result[2, lane] / result[0, lane]) / factor


@helper
def merge_deviations(parts: Array, merged: Array, lane: int) -> None:
    """Fold one lane without squaring anything. Its last field becomes minus the std."""
    count, mean, std = 0.0, 0.0, 0.0
    for part in parts:
        added, last = part[0, lane], part[2, lane]
        old, new = count / max(count + added, 1.0), added / max(count + added, 1.0)
        count += added
        if added == 0 or (part[1, lane] == mean and last == 0 and std == 0):
            continue
        own = -last if last < 0 else np.sqrt(last / added)
        half_gap = part[1, lane] / 2 - mean / 2
        std = np.hypot(np.hypot(std * np.sqrt(old), own * np.sqrt(new)), half_gap * np.sqrt(4 * old * new))
        mean = mean + half_gap * new + half_gap * new if old else part[1, lane]
    merged[1, lane], merged[2, lane] = mean, 0.0 - std


@kernel()
def merge_moments(parts: Array, merged: Array) -> None:
    """Fold (groups, parts, 3, lanes) into (groups, 3, lanes), in order."""
    for group in range(len(parts)):
        counts, means, spreads = merged[group, 0], merged[group, 1], merged[group, 2]
        counts[:], means[:], spreads[:] = 0.0, 0.0, 0.0
        for index in range(parts.shape[1]):
            part = parts[group, index]
            for lane in range(len(counts)):
                so_far = counts[lane], means[lane], spreads[lane]
                added = part[0, lane], part[1, lane], part[2, lane] if part[2, lane] >= 0 else np.nan
                counts[lane], means[lane], spreads[lane] = pooled(so_far, added)
        for lane in range(len(counts)):
            if out_of_range(merged[group], lane):
                merge_deviations(parts[group], merged[group], lane)


@helper
def ends_of_levels(x: Array) -> tuple[Any, Any]:
    low = high = x[0]
    for i in range(len(x)):
        low, high = min(low, x[i]), max(high, x[i])
    return low, high


@kernel()
def extremes(x: Array, found: Array, seen: Array, span: int, start: int, stop: int) -> None:
    """The least and greatest value in each block and lane; inf and −inf where there is none.

    `seen` is (2, a multiple of the lanes) scratch of the type of `x`.
    """
    _, blocks, _, lanes = found.shape
    lows, highs = seen[0], seen[1]
    width = len(lows)
    for unit in range(start, stop):
        row, index = unit // blocks, unit % blocks
        block, result = x[row, index * span : (index + 1) * span], found[row, index]
        if holds_levels(x) and lanes == 1:
            result[0, 0], result[1, 0] = ends_of_levels(block)
            continue
        for i in range(width):
            lows[i] = block[i % lanes] if holds_levels(x) else np.inf
            highs[i] = block[i % lanes] if holds_levels(x) else -np.inf
        for at in range(0, len(block), width):
            part = block[at : at + width]
            for i in range(len(part)):
                # An infinity becomes NaN, which wins no comparison.
                value = part[i] if holds_levels(x) else part[i] + (part[i] - part[i])
                least, most = lows[i], highs[i]
                lows[i], highs[i] = value if value < least else least, value if value > most else most
        for lane in range(lanes):
            low, high = lows[lane], highs[lane]
            for i in range(lane, width, lanes):
                low, high = min(low, lows[i]), max(high, highs[i])
            result[0, lane], result[1, lane] = low, high


@kernel()
def level_extremes(x: Array, ends: Array) -> None:
    """Each row's least and greatest level, into (2, rows, 1). A row is left once it has shown both limits."""
    limit = (1 << 8 * x.itemsize) - 1
    for row in range(len(x)):
        low = high = x[row, 0]
        # From the end, so that the start is still in the cache for the pass that maps the levels.
        for at in range((x.shape[1] - 1) // _LEVELS_A_LOOK * _LEVELS_A_LOOK, -1, -_LEVELS_A_LOOK):
            least, most = ends_of_levels(x[row, at : at + _LEVELS_A_LOOK])
            low, high = min(low, least), max(high, most)
            if low == 0 and high == limit:
                break
        ends[0, row, 0], ends[1, row, 0] = low, high


@kernel()
def all_usual(
    x: Array, size: int, places: Array, low: float, high: float, peak: float, answer: Array
) -> None:
    """Whether each sample of `size` values is finite and in range at `places`, and exceeds ±`peak` at one."""
    usual = True
    for start in range(0, len(x), size):
        exceeds = False
        for place in places:
            value = np.float64(x[start + place])
            usual &= is_present(value) & (value >= low) & (value <= high)
            exceeds |= bool(abs(value) > peak)
        usual &= exceeds
    answer[0] = usual
