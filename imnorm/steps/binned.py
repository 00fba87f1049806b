"""What the histogram steps share: one bin a level, or equal bins over the range of floats."""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import numpy as np

from imnorm.kernels.jit import Array
from imnorm.steps import maps, measures
from imnorm.steps.base import Measure, Params, Step, Traits
from imnorm.steps.batch import FLOAT64, UINT8, UINT16, Batch, Per, Spec, Target
from imnorm.steps.luma import luma_levels, with_luma
from imnorm.steps.summaries import Summary


class Binned(Step):
    """A step that learns `table[group, lane, bin]`, over `bins` as `measures.bin_histogram` takes them."""

    needs_top = True
    keeps_palette = True

    @property
    def per(self) -> Per:
        return "all" if self.options.color == "joint" else "channel"

    def uses_luma(self, spec: Spec) -> bool:
        return self.options.color == "luma" and spec.channels == 3 and bool(spec.shape)

    def traits(self, spec: Spec) -> Traits:
        return (
            {"top": spec.top}
            if self.options.color == "luma" and spec.channels in (1, 3)
            else super().traits(spec)
        )

    def scratch_bytes(self, spec: Spec) -> int:
        tables = 0 if self.options.scope == "dataset" else spec.channels
        return 48 * (self.scale_of(spec).levels or self.options.bins) * tables + 4 * spec.size

    def learns_in_one_pass(self, spec: Spec) -> bool:
        return bool(self.scale_of(spec).levels)

    def verify(self, spec: Spec) -> None:
        if self.scope in (None, "dataset"):
            table, bins = (self.params or {})["table"], (self.params or {})["bins"]
            size = self.scale_of(spec).levels or self.options.bins
            if (
                table.ndim != 3
                or table.shape[::2] != (1, size)
                or bins.shape not in [(1, 2, 1), (1, 2, table.shape[1])]
            ):
                raise ValueError(f"the table of {self.name} has the shape {table.shape}")

    def histogram(self, spec: Spec) -> Generator[Measure, Any, tuple[Array, Array, Array]]:
        """Learn the counts, the bins, and the value at each bin's centre."""
        scale = self.scale_of(spec)
        if scale.levels:
            found = yield Measure(partial(self._measure, measures.level_histogram))
            return found.counts, np.array([[[scale.bottom], [1.0]]]), np.arange(scale.levels) + scale.bottom
        low, high = (yield Measure(partial(self._measure, measures.extremes))).finite()
        count = self.options.bins
        width = (high - low) / count
        bins = np.stack([low + width / 2, maps.reciprocal(width)], axis=1)
        found = yield Measure(
            partial(
                self._measure, partial(measures.bin_histogram, bins=bins, count=count), lanes=bins.shape[2]
            )
        )
        return found.counts, bins, low[..., None] + width[..., None] * (np.arange(count) + 0.5)

    def _measure(self, measure: Callable[..., Summary], batch: Batch, groups: int, lanes: int = 1) -> Summary:
        if lanes == 3 and batch.spec.channels == 1:
            batch = batch.as_colour()
        return measure(luma_levels(batch) if self.uses_luma(batch.spec) else batch, groups, per=self.per)

    def apply(self, batch: Batch, params: Params, target: Target) -> Batch:
        if not self.uses_luma(batch.spec):
            return self._look_up(batch, params, target)
        old = luma_levels(batch)
        # Luma may be rounded before it is added, unless a tie would then go to the wrong side.
        in_levels = target.dtype == old.values.dtype == UINT8 and not (params["table"] % 1 == 0.5).any()
        new = Target(old.spec, UINT8, (0, 255)) if in_levels else Target(old.spec, FLOAT64)
        return with_luma(batch, old, self._look_up(old, params, new), target)

    def _look_up(self, batch: Batch, params: Params, target: Target) -> Batch:
        table, bins = params["table"], params["bins"]
        if batch.values.dtype.kind == "u":
            return maps.look_up(batch, table, target)
        count = table.shape[2]
        indices = maps.affine(
            batch, Target(batch.spec, UINT16, (0, count - 1)), bins[:, 0], bins[:, 1], per=self.per
        )
        missing = ~np.isfinite(batch.values)
        indices.values[missing] = 0
        result = maps.look_up(indices, table, target._replace(lazy=False))
        if missing.any():
            result.values[missing] = np.nan
        return result
