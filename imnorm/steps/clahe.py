"""Contrast-limited adaptive histogram equalization, as OpenCV defines it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from imnorm.errors import InputError
from imnorm.kernels import pool, tiles
from imnorm.kernels.jit import Array
from imnorm.steps import clahe_gaps, maps, measures
from imnorm.steps.base import Doubt, Params, Step
from imnorm.steps.batch import FLOAT64, UINT8, UINT16, Batch, Scale, Spec, Target
from imnorm.steps.luma import luma_levels, with_luma

_TABLE_BYTES = 32 << 20  # Beyond this, the tiles' maps are made and used a band at a time.
_MOST_TILE_PIXELS = (1 << 31) - 1  # Their counts are int32.
BINS = 65536
_SAMPLES = 4096
_MOST_CLAMPED = 0.25  # Of a picture's range. A sharp filter's overshoot is less.
_DOUBTFUL = 0.05  # This share of the values, clamped by this share of the top, is worth a notice.
_FEWEST_BINS = {"f": 16, "i": 256, "u": 256}  # That show a picture's detail, by the kind of its type.


class Options(NamedTuple):
    clip: float
    tiles: tuple[int, int]
    color: str
    like: str | None


class Clahe(Step[Options]):
    name = "clahe"
    options_type = Options
    is_local = True
    needs_top = True

    def plan(self, spec: Spec) -> Spec:
        spec.need_rows_and_columns(self.name)
        return super().plan(spec)

    def scratch_bytes(self, spec: Spec) -> int:
        across, down = self.options.tiles
        levels = spec.need_scale(self.name).levels
        row_of_tiles = 2 * across * (levels or BINS)
        tables = min(row_of_tiles * down * spec.channels, max(_TABLE_BYTES, 2 * row_of_tiles))
        if levels == 256:
            return tables
        copies = 3 * UINT16.itemsize  # The levels, their planes, and the result's planes.
        floats = 0 if levels else 2 * spec.work.itemsize
        return tables + (copies + floats) * spec.size

    def doubts(self, spec: Spec, params: Params) -> Iterator[Doubt]:
        scale = spec.need_scale(self.name)
        if not scale.levels:
            text = f"clahe clamped values outside 0 to {scale.top:.10g}; put minmax before it to keep them"
            yield Doubt(text, self._clamped)

    def _clamped(self, batch: Batch) -> Array:
        scale = batch.spec.need_scale(self.name)
        few = batch.values.reshape(len(batch.values), -1)[:, :: batch.spec.size // _SAMPLES | 1]
        margin = _DOUBTFUL * scale.top
        clamped = ((few < scale.bottom - margin) | (few > scale.top + margin)).mean(axis=1) > _DOUBTFUL
        for index in np.flatnonzero(clamped):
            clamped[index] = not _own_range(Batch(batch.values[index, None], batch.spec), scale)
        return np.asarray(clamped)

    def apply(self, batch: Batch, params: Params, target: Target) -> Batch:
        if batch.spec.separate:
            return batch.by_channel(lambda grey: self.apply(grey, params, Target.working(grey.spec)))
        if batch.mask is not None:
            raise InputError("clahe cannot honour a mask; mark what to leave out with --nodata instead")
        spec, scale = batch.spec, batch.spec.need_scale(self.name)
        if scale.levels:
            return self._apply(batch, target)
        samples = [Batch(values[None], spec) for values in batch.values]
        ranges = [_own_range(sample, scale) for sample in samples]
        if not any(ranges):
            return self._apply(batch, target)
        result = Target.working(spec).new(batch)
        for sample, ends, out in zip(samples, ranges, result.values, strict=True):
            if ends:
                sample = stretched(sample, *ends)
            out[:] = self._apply(sample, Target.working(sample.spec)).values[0]
        return result

    def _apply(self, batch: Batch, target: Target) -> Batch:
        if self.options.color == "luma" and batch.spec.channels == 3:
            old = luma_levels(batch)
            return with_luma(batch, old, self.each_channel(old), target)
        return self.each_channel(batch)

    def each_channel(self, batch: Batch) -> Batch:
        """Floats are binned into 65,536 levels from 0 to the top; signed levels are shifted up."""
        spec, scale = batch.spec, batch.spec.need_scale(self.name)
        span = scale.top - scale.bottom
        highest = int(span) if scale.levels else BINS - 1
        native = batch.values.dtype.kind == "u"
        present = None
        if batch.has_gaps():
            finite = np.isfinite(batch.values)
            present = Batch(finite, spec).arranged(planar=True).values.reshape(-1, *spec.shape)
            batch = batch._replace(values=np.where(finite, batch.values, 0))
        if not native:
            levels = Target(spec, UINT8 if highest <= 255 else UINT16, (0, highest))
            batch = maps.affine(batch, levels, scale.bottom, highest, span)
        planes = batch.arranged(planar=True)
        equalized = self._equalize(planes.values.reshape(-1, *spec.shape), highest + 1, present)
        result = planes._replace(values=equalized.reshape(planes.values.shape)).arranged(spec.planar)
        if not native:
            result = maps.affine(result, Target.working(spec), 0, span, highest, scale.bottom)
        if present is not None:
            result.values[~finite] = np.nan
        return result

    def tile_shape(self, height: int, width: int) -> tuple[int, int]:
        across, down = self.options.tiles
        uneven = bool(height % down or width % across)  # OpenCV then pads both sides, even one that divides.
        padding = 1 if uneven else 0
        tile = height // down + padding, width // across + padding
        if tile[0] * tile[1] > _MOST_TILE_PIXELS:
            raise InputError(f"clahe takes at most {_MOST_TILE_PIXELS:,} pixels a tile; give more --tiles")
        return tile

    def _equalize(self, x: Array, levels: int, present: Array | None = None) -> Array:
        across, down = self.options.tiles
        count, height, width = x.shape
        tile = self.tile_shape(height, width)
        area = tile[0] * tile[1]
        check_levels(x, levels)
        if present is not None:
            around_gaps = partial(
                clahe_gaps.equalize, levels=levels, grid=(across, down), tile=tile, clip=self.options.clip
            )
            return np.stack(
                [
                    self._equalize(plane[None], levels)[0] if own.all() else around_gaps(plane, own)
                    for plane, own in zip(x, present, strict=True)
                ]
            )
        limit = clahe_gaps.clip_limit(self.options.clip, area, levels)
        held = max(_TABLE_BYTES // (across * levels * x.itemsize), 2)  # Rows of tiles.
        planes, out = max(held // down, 1), np.empty_like(x)
        tables = np.empty((min(planes, count), min(held, down), across, levels), x.dtype)
        for first in range(0, count, planes):
            self._in_bands(x[first : first + planes], tables, out[first : first + planes], tile, limit)
        return out

    def _in_bands(self, x: Array, tables: Array, out: Array, tile: tuple[int, int], limit: int) -> None:
        """Planes whose maps all fit `tables`, or one plane whose maps do not."""
        (across, down), (count, height, width) = self.options.tiles, x.shape
        _, held, _, levels = tables.shape

        def learn(first: int, start: int, stop: int) -> None:
            counts = np.empty(levels, np.int32)
            tiles.tile_maps(x, tables, counts, down, *tile, limit, first + start, first + stop)

        def blend(first: int, start: int, stop: int) -> None:
            corners = np.empty((4, width), x.dtype)
            tiles.blend_tiles(x, tables, out, corners, down, *tile, 0, first + start, first + stop)

        # After each band: how many rows of tiles have maps, and how many rows of pixels need no later ones.
        bands = [(count * down, count * height)]
        if held < down:
            positions = np.arange(height, dtype=np.float32) * (np.float32(1) / np.float32(tile[0]))
            below = np.floor(positions - np.float32(0.5)) + 1
            bands = [(end, int(np.searchsorted(below, end))) for end in range(held, down, held - 1)] + bands
        for (learned, blended), (tile_rows, rows) in itertools.pairwise([(0, 0), *bands]):
            tile_cost = tile[0] * tile[1] + levels
            pool.split(partial(learn, learned * across), (tile_rows - learned) * across, 3 * tile_cost)
            pool.split(partial(blend, blended), rows - blended, 12 * width)


def check_levels(x: Array, levels: int) -> None:
    if levels < 1 << 8 * x.itemsize and x.max() >= levels:
        raise InputError(f"clahe got the value {x.max()}, above the top of {levels - 1}; raise --bits")


def stretched(batch: Batch, low: float, high: float) -> Batch:
    top = batch.spec.need_scale("clahe").top
    target = Target.working(batch.spec._replace(scale=Scale(FLOAT64, top)))
    unit = 0.5 if high - low == np.inf else 1.0
    return maps.affine(batch, target.within(0, top), low, top * unit, high * unit - low * unit)


def sample_stride(size: int) -> int:
    return size // _SAMPLES | 1


def _own_range(sample: Batch, scale: Scale) -> tuple[float, float] | None:
    values = sample.values.reshape(-1)
    if not np.isfinite(values[:: sample_stride(len(values))]).all():
        values = values[np.isfinite(values)]
        if not len(values):
            return None
    return range_for(values[:: sample_stride(len(values))], partial(_extremes, sample), scale)


def range_for(
    few: Array, extremes: Callable[[], tuple[float, float]], scale: Scale
) -> tuple[float, float] | None:
    """The ends to stretch a picture between, if bins over its type's range would lose its detail."""
    few = np.sort(few).astype(np.float64)
    # Outliers have no say, unless they are all the detail that there is.
    tail = len(few) // 100
    low, high = float(few[tail]), float(few[-1 - tail])
    if low == high:
        low, high = extremes()
    if low == high:
        return None
    clamped = max(high / 2 - scale.top / 2, 0) + max(scale.bottom / 2 - low / 2, 0)
    if clamped <= _MOST_CLAMPED * (high / 2 - low / 2):
        width = (scale.top - scale.bottom) / (BINS - 1)
        if high - low >= _FEWEST_BINS[scale.dtype.kind] * width:
            return None
        positions = np.append(few[tail : len(few) - tail], (low, high)) / width
        if high - low > width / 2 and np.abs(positions - np.rint(positions)).max() < 0.01:
            return None  # These are 16-bit levels, and each has its bin.
    least, most = extremes()
    return max(least, low - (high - low)), min(most, high + (high - low))


def _extremes(sample: Batch) -> tuple[float, float]:
    least, most = measures.extremes(sample, 1, "all").finite()
    return least.item(), most.item()
