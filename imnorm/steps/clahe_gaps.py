"""CLAHE around missing pixels. A tile's map comes from the pixels it has, and weighs by their number."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from imnorm.kernels.jit import Array


def equalize(
    x: Array, present: Array, levels: int, grid: tuple[int, int], tile: tuple[int, int], clip: float
) -> Array:
    """One plane of levels, in a `grid` of (across, down) tiles. Where `present` is false, the result is 0."""
    across, (height, width) = grid[0], x.shape
    columns = mirrored(np.arange(across * tile[1]), width)

    @functools.lru_cache(maxsize=2)
    def maps_of(tile_row: int) -> tuple[Array, Array]:
        rows = mirrored(np.arange(tile_row * tile[0], (tile_row + 1) * tile[0]), height)
        maps, counts = np.zeros((across, levels), x.dtype), np.zeros(across)
        for at, own in enumerate(np.split(columns, across)):
            inside = np.ix_(rows, own)
            values = x[inside][present[inside]]
            if values.size:
                maps[at], counts[at] = _map(values, levels, clip), values.size
        return maps, counts

    return blend(x, present, maps_of, grid, tile)


def blend(
    x: Array,
    present: Array,
    maps_of: Callable[[int], tuple[Array, Array]],
    grid: tuple[int, int],
    tile: tuple[int, int],
    top: int = 0,
) -> Array:
    """`maps_of` gives a row of tiles' maps and pixel counts. `x` begins at the picture's row `top`."""
    (across, down), (height, width) = grid, x.shape
    out = np.zeros_like(x)
    sides = _neighbours(np.arange(width), tile[1], across)
    (above, upper_share), (below, lower_share) = _neighbours(top + np.arange(height), tile[0], down)
    for y in range(height):
        total, weight = np.zeros(width), np.zeros(width)
        for tile_row, row_share in ((above[y], upper_share[y]), (below[y], lower_share[y])):
            maps, counts = maps_of(int(tile_row))
            for tile_columns, shares in sides:
                part = row_share * shares * counts[tile_columns]
                total += part * maps[tile_columns, x[y]]
                weight += part
        out[y] = np.rint(np.divide(total, weight, out=np.zeros(width), where=present[y]))
    return out


def _map(values: Array, levels: int, clip: float) -> Array:
    """OpenCV's clipped, cumulative histogram, as if the tile had only these pixels."""
    return np.rint(cumulative(np.bincount(values, minlength=levels), clip) * ((levels - 1) / values.size))


def clip_limit(clip: float, area: int, levels: int) -> int:
    """The most pixels that one level of a tile counts for."""
    return max(1, int(min(clip * area / levels, area))) if clip > 0 else area


def cumulative(histogram: Array, clip: float) -> Array:
    levels, area = len(histogram), int(histogram.sum())
    counts = np.minimum(histogram, clip_limit(clip, area, levels))
    share, rest = divmod(area - int(counts.sum()), levels)
    if rest:
        counts[:: levels // rest][:rest] += 1
    return np.cumsum(counts + share)


def _neighbours(pixels: Array, side: int, count: int) -> list[tuple[Array, Array]]:
    """For each pixel along an axis, the tile before it and the tile after it, each with its share."""
    position = pixels / side - 0.5
    before = np.floor(position).astype(int)
    share = position - before
    return [(np.maximum(before, 0), 1 - share), (np.minimum(before + 1, count - 1), share)]


def mirrored(indices: Array, length: int) -> Array:
    """Tiles that reach past the edge see its reflection, without the edge itself."""
    period = max(2 * length - 2, 1)
    return np.minimum(indices % period, period - indices % period)
