"""Contrast-limited adaptive histogram equalization, as OpenCV defines it."""

from __future__ import annotations

import numpy as np

from imnorm.kernels import pool, tiles
from imnorm.kernels.jit import Array
from imnorm.steps import maps
from imnorm.steps.base import Params, Step
from imnorm.steps.batch import UINT8, UINT16, Batch, Spec, Target
from imnorm.steps.luma import luma_levels, with_luma


class Clahe(Step):
    name = "clahe"
    needs_top = True

    def plan(self, spec: Spec) -> Spec:
        spec.need_rows_and_columns(self.name)
        return super().plan(spec)

    def scratch_bytes(self, spec: Spec) -> int:
        across, down = self.options.tiles
        return 2 * across * down * (self.scale_of(spec).levels or 65536) * spec.channels

    def apply(self, batch: Batch, params: Params, target: Target) -> Batch:
        batch.refuse_gaps(self.name)
        if self.options.color == "luma" and batch.spec.channels == 3:
            old = luma_levels(batch)
            return with_luma(batch, old, self.each_channel(old), target)
        return self.each_channel(batch)

    def each_channel(self, batch: Batch) -> Batch:
        """Floats are binned into 65,536 levels from 0 to the top; signed levels are shifted up."""
        spec, scale = batch.spec, self.scale_of(batch.spec)
        span = scale.top - scale.bottom
        highest = int(span) if scale.levels else 65535
        native = batch.values.dtype.kind == "u"
        if not native:
            levels = Target(spec, UINT8 if highest <= 255 else UINT16, (0, highest))
            batch = maps.affine(batch, levels, scale.bottom, highest, span)
        planes = batch.arranged(planar=True)
        equalized = self._equalize(planes.values.reshape(-1, *spec.shape), highest + 1)
        result = planes._replace(values=equalized.reshape(planes.values.shape)).arranged(spec.planar)
        return result if native else maps.affine(result, Target.working(spec), 0, span, highest, scale.bottom)

    def _equalize(self, x: Array, levels: int) -> Array:
        across, down = self.options.tiles
        count, height, width = x.shape
        uneven = bool(height % down or width % across)  # OpenCV then pads both sides, even one that divides.
        tile = height // down + uneven, width // across + uneven
        area = tile[0] * tile[1]
        limit = max(1, min(int(self.options.clip * area / levels), area)) if self.options.clip > 0 else area
        tables, out = np.empty((count, down, across, levels), x.dtype), np.empty_like(x)

        def learn(start: int, stop: int) -> None:
            tiles.tile_maps(x, tables, np.empty(levels, np.int32), *tile, limit, start, stop)

        def blend(start: int, stop: int) -> None:
            tiles.blend_tiles(x, tables, out, np.empty((4, width), x.dtype), *tile, start, stop)

        pool.split(learn, count * down * across, area + levels)
        pool.split(blend, count * height, 4 * width)
        return out
