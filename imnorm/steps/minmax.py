"""Min-max stretching."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from imnorm.errors import UsageError
from imnorm.steps import flatness, maps, measures, pixel_fits, units
from imnorm.steps.base import Doubt, Learned, Learning, Measure, Params, Scope, Situation
from imnorm.steps.batch import UINT8, UINT16, UNBOUNDED, Batch, Per, Scale, Spec, Target
from imnorm.steps.inverse import Invertible
from imnorm.steps.learner import Learner
from imnorm.steps.one_picture import QuickRun, stretcher
from imnorm.steps.options import only_one_of
from imnorm.steps.quantiles import by_histogram, percentiles


class Options(NamedTuple):
    range: tuple[float, float] | None
    percentile: tuple[float, float] | None
    in_range: tuple[float, float] | None
    no_clip: bool
    scope: Scope | None  # This and `per` are None until the step is settled.
    per: Per | None
    like: str | None


class Minmax(Learner[Options], Invertible[Options]):
    name = "minmax"
    options_type = Options
    exportable = True
    pointwise = True
    parameter_names = ("low", "high")
    keeps_palette = True

    @classmethod
    def of(cls, options: Options) -> Self:
        only_one_of(cls.name, percentile=options.percentile, in_range=options.in_range)
        if options.range and options.range[0] == options.range[1]:
            raise UsageError("minmax: the two ends of --range must differ")
        for flag, ends in (("--percentile", options.percentile), ("--in-range", options.in_range)):
            if ends and ends[0] >= ends[1]:
                raise UsageError(f"minmax: {flag} takes the lower end first, and the ends must differ")
        if options.scope == "image" and options.per == "pixel":
            raise UsageError("minmax: --per pixel needs several images; use --scope dataset or stack")
        if not options.in_range:
            return cls(options)
        low, high = options.in_range
        return cls(options, Learned(params={"low": np.full((1, 1), low), "high": np.full((1, 1), high)}))

    def settled(self, situation: Situation) -> Self:
        scope, per, is_table = self.options.scope, self.options.per, not situation.spec.shape
        if not scope and (is_table or per == "pixel"):
            scope = "dataset"
        elif not scope:
            scope = "stack" if situation.is_volume else "image"
        if not per:
            per = "channel" if (is_table and scope != "image") or situation.spec.separate else "all"
        is_open = not (self.options.per or self.options.like or is_table)
        return self._replace(per_is_open=is_open).with_options(scope=scope, per=per)

    def plan(self, spec: Spec) -> Spec:
        scale = spec.scale or spec.source
        if self.options.range:
            low, high = sorted(self.options.range)
            are_integers = low == int(low) and high == int(high)
            if are_integers and low >= 0 and high <= 65535 and high - low > 2:
                fitting = Scale.of(UINT8 if high <= 255 else UINT16)
                scale = scale if scale.dtype == fitting.dtype and high <= scale.top else fitting
            else:
                scale = Scale.of(spec.floats)
        return spec._replace(scale=scale, integer_levels=False)

    def scratch_bytes(self, spec: Spec) -> int:
        if not self.options.percentile or self.options.scope == "dataset":
            return 0
        lanes = spec.channels if self.per == "channel" else 1
        histograms = 32 * (spec.source.levels or 0) * lanes
        if self.options.scope != "image" or by_histogram(spec, self.per) or spec.size <= maps.LARGE_SAMPLE:
            return histograms
        present, ordered = spec.size, spec.size * spec.work.itemsize
        by_lane = ordered if lanes > 1 and not spec.planar else 0
        return histograms + present + ordered + by_lane

    def fit_bytes(self, spec: Spec, samples: int) -> int:
        if self.per != "pixel":
            return 0
        if self.options.percentile:
            return pixel_fits.percentiles_bytes(spec, samples)
        return pixel_fits.extremes_bytes(spec, samples)

    def learns_in_one_pass(self, spec: Spec) -> bool:
        return not self.options.percentile or by_histogram(spec, self.per)

    def learn(self, spec: Spec) -> Learning:
        if self.options.percentile:
            found = yield from percentiles(spec, self.per, self.options.percentile, self.scope == "image")
            return {"low": found[..., 0], "high": found[..., 1]}
        low, high = (yield Measure(partial(measures.extremes, per=self.per))).finite()
        return {"low": low, "high": high}

    @property
    def clips(self) -> bool:
        return not self.options.no_clip

    def ends(self, result: Spec) -> tuple[float, float]:
        return self.options.range or (0, result.need_scale(self.name).top)

    def window(self, result: Spec, before: tuple[float, float] | None) -> tuple[float, float] | None:
        return self.ends(result)

    def doubts(self, spec: Spec, params: Params) -> Iterator[Doubt]:
        options = self.options
        if "low" not in params:  # Pillow's version learns a table, and leaves such pictures as they are.
            return
        if options.in_range:
            size = max(map(abs, options.in_range))
            yield from units.mismatches(spec, "minmax's --in-range", size, has_spread=True)
            return
        if options.percentile and self.per != "pixel":
            text = (
                "minmax erases what little varies, since both percentiles fall on the same value; "
                "widen or drop --percentile, or leave the background out with --nodata"
            )
        elif self.params is not None or self.per == "pixel":
            text = flatness.no_spread(self.name, self.per)
        else:
            return
        yield from flatness.erased(text, params["high"] <= params["low"], self.per)
        if self.params is not None and units.holds_floats(spec):
            size = max(units.magnitude(params["low"]), units.magnitude(params["high"]))
            yield from units.mismatches(spec, "what minmax learned", size)

    def _bounds(self, result: Spec) -> tuple[float, float]:
        start, end = self.ends(result)
        return (min(start, end), max(start, end)) if self.clips else UNBOUNDED

    def quick_run(self, target: Target) -> QuickRun | None:
        if self.options.like or self.options.percentile:
            return None
        return stretcher(target.within(*self._bounds(target.spec)), *self.ends(target.spec))

    def affine(self, params: Params, spec: Spec, result: Spec) -> maps.Affine:
        (start, end), bounds = self.ends(result), self._bounds(result)
        low, high, unit = params["low"], params["high"], 1.0
        if low.size == 1 and 0 < (width := high.item() - low.item()) < math.inf:  # Quicker without NumPy.
            return maps.Affine(low.item(), float(end - start), width, start, bounds)
        if np.isinf(high - low).any():  # Halving both sides of the quotient rounds nothing.
            unit = 0.5
        span = high * unit - low * unit
        flat = span <= 0
        gain, divisor = np.where(flat, 0.0, 1.0) * float(end - start) * unit, np.where(flat, span + 1, span)
        return maps.Affine(low, gain, divisor, start, bounds)

    def invert(self, batch: Batch, params: Params, target: Target) -> Batch:
        start, end = self.ends(batch.spec)
        return maps.affine(
            batch, target, start, params["high"] - params["low"], end - start, params["low"], self.per
        )

    def losses(self) -> list[str]:
        clips = (self.options.percentile or self.options.in_range) and self.clips
        return ["values that minmax clipped come back as the ends of its range"] if clips else []
