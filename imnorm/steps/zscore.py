"""Standardisation by a learned, given or published mean and standard deviation."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from imnorm.errors import InputError, UsageError
from imnorm.kernels.jit import Array
from imnorm.steps import flatness, maps, measures, pixel_fits, presets, units
from imnorm.steps.base import (
    Doubt,
    Learned,
    Learning,
    Loader,
    Measure,
    Params,
    Scope,
)
from imnorm.steps.batch import Batch, Per, Spec, Target
from imnorm.steps.inverse import Invertible
from imnorm.steps.learner import Learner
from imnorm.steps.one_picture import QuickRun, standardiser
from imnorm.steps.options import expecting_channels, only_one_of
from imnorm.steps.summaries import Moments


class Options(NamedTuple):
    scope: Scope
    per: Per
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    preset: str | None
    nonzero: bool
    outside: float | None
    like: str | None


class Zscore(Learner[Options], Invertible[Options]):
    """Given values are in `params` as `mean` and `std`; a preset's are shares of the top, and may swap to
    BGR.
    """

    name = "zscore"
    options_type = Options
    exportable = True
    parameter_names = ("mean", "std")

    @classmethod
    def of(cls, options: Options) -> Self:
        only_one_of(cls.name, preset=options.preset, mean=options.mean)
        if (options.mean is None) != (options.std is None):
            raise UsageError("zscore: give both --mean and --std, or neither; center subtracts a mean alone")
        if options.scope == "image" and options.per == "pixel":
            raise UsageError("zscore: --per pixel needs several images; use --scope dataset or stack")
        if options.like and (options.nonzero or options.outside is not None):
            raise UsageError(f"zscore --like {options.like} has no --nonzero or --outside; drop --like")
        if options.nonzero and options.outside is None and (options.mean or options.preset):
            raise UsageError("zscore: with given values, --nonzero alone changes nothing; add --outside 0")
        if options.mean and options.std:
            return cls(options)._with_values(options.mean, options.std)
        return cls(options)

    def loaded(self, loader: Loader) -> Self:
        if not self.options.preset:
            return self
        preset = presets.find(self.options.preset, loader)
        given = {"top": np.array(preset.top), "bgr": np.array(preset.bgr)}
        return self._with_values(preset.mean, preset.std).with_learned(given=given)

    def _with_values(self, mean: tuple[float, ...], std: tuple[float, ...]) -> Self:
        if len(mean) != len(std) and 1 not in (len(mean), len(std)):
            raise UsageError(f"zscore got {len(mean)} means and {len(std)} stds; give one of each a channel")
        both = np.array(np.broadcast_arrays(mean, std), float)
        learned = expecting_channels(Learned(params={"mean": both[:1], "std": both[1:]}), both.shape[1])
        return self._replace(options=self.options._replace(per="channel"), learned=learned)

    @property
    def keeps_channels_apart(self) -> bool:
        return super().keeps_channels_apart and not self.options.preset

    @property
    def preset(self) -> str | None:
        return self.options.preset

    @property
    def pointwise(self) -> bool:  # type: ignore[override]
        return self.options.outside is None

    @property
    def has_inverse(self) -> bool:
        return super().has_inverse and self.options.outside is None

    def plan(self, spec: Spec) -> Spec:
        if self.options.nonzero and not spec.shape:
            raise InputError(
                "zscore --nonzero masks pixels, and these are rows of features; "
                "name the axes with --layout, or use --nodata 0"
            )
        if self.options.preset:
            spec.need_scale(self.name)
        return super().plan(spec)

    def fit_bytes(self, spec: Spec, samples: int) -> int:
        return pixel_fits.moments_bytes(spec, samples) if self.per == "pixel" else 0

    def scratch_bytes(self, spec: Spec) -> int:
        is_masking = self.options.nonzero or self.options.outside is not None
        return spec.size * (2 + spec.work.itemsize) if is_masking else 0

    def learn(self, spec: Spec) -> Learning:
        moments = _moments_of_nonzero if self.options.nonzero else measures.moments
        found = yield Measure(partial(moments, per=self.per))
        return {"mean": found.mean, "std": found.std()}

    def quick_run(self, target: Target) -> QuickRun | None:
        if self.options.like or self.options.nonzero or self.options.outside is not None:
            return None
        return standardiser(target, shares=target.spec.size)

    def terms(self, params: Params, picture: Spec) -> tuple[Array, Array]:
        """The mean and std in the units of `picture`."""
        if not self.learned.given:
            return params["mean"], params["std"]
        unit = picture.need_scale(self.name).top / self.learned.given["top"]
        return params["mean"] * unit, params["std"] * unit

    def doubts(self, spec: Spec, params: Params) -> Iterator[Doubt]:
        if self.options.preset:
            yield from units.misplaced_top(spec, "zscore --preset")
        elif self.options.mean:
            mean, std = self.terms(params, spec)
            divides = any(each != 1 for each in self.options.std or ())
            size = max(units.magnitude(mean), units.magnitude(std) if divides else 0)
            yield from units.mismatches(spec, "zscore's --mean", size, has_spread=divides)
        elif self.params is not None or self.per == "pixel":
            text = flatness.no_spread(self.name, self.per)
            yield from flatness.erased(text, params["std"] <= 0, self.per)
            if self.params is not None and units.holds_floats(spec):
                size = max(units.magnitude(params["mean"]), units.magnitude(params["std"]))
                yield from units.mismatches(spec, "what zscore learned", size)

    def affine(self, params: Params, spec: Spec, result: Spec) -> maps.Affine | None:
        return self._standardising(params, spec) if self.options.outside is None else None

    def apply(self, batch: Batch, params: Params, target: Target) -> Batch:
        terms, outside = self._standardising(params, batch.spec), self.options.outside
        if outside is None:
            return terms.apply(batch, target, self.per)
        inside = _nonzero(batch) if self.options.nonzero else batch.mask
        if inside is None:
            raise InputError("zscore --outside needs a mask; add --nonzero, or give one with --mask")
        if abs(outside) > float(np.finfo(target.spec.work).max):
            raise InputError(f"zscore's --outside does not fit {target.spec.work}; give a smaller value")
        result = terms.apply(batch, Target.working(target.spec), self.per)
        inside = np.expand_dims(inside, 1 if batch.spec.planar else -1)
        np.copyto(result.values, outside, where=~inside & np.isfinite(result.values))
        return maps.convert(result, target)

    def _standardising(self, params: Params, spec: Spec) -> maps.Affine:
        mean, std = self.terms(params, spec)
        if std.size == 1 and std.item() > 0:  # Quicker without NumPy.
            return maps.Affine(mean, 1.0, std, reverses_channels=self._is_bgr)
        varies = std > 0
        gain, divisor = varies.astype(float), np.where(varies, std, std + 1)
        return maps.Affine(mean, gain, divisor, reverses_channels=self._is_bgr)

    def invert(self, batch: Batch, params: Params, target: Target) -> Batch:
        mean, std = self.terms(params, target.spec)
        if self._is_bgr:
            mean, std = mean[:, ::-1], std[:, ::-1]
        terms = maps.Affine(scale=std, offset=mean, reverses_channels=self._is_bgr)
        return terms.apply(batch, target, self.per)

    @property
    def _is_bgr(self) -> bool:
        return bool(self.learned.given.get("bgr"))

    def verify(self, spec: Spec) -> None:
        super().verify(spec)
        given = self.learned.given
        if (self.options.preset or given) and (given["top"].item() <= 0 or given["bgr"].shape):
            raise ValueError("the preset of zscore has no top")


def _nonzero(batch: Batch) -> Array:
    """The pixels within the batch's mask that have a value other than 0 in some channel."""
    found = ((batch.values != 0) & np.isfinite(batch.values)).any(axis=1 if batch.spec.planar else -1)
    return np.asarray(found if batch.mask is None else found & batch.mask)


def _moments_of_nonzero(batch: Batch, groups: int, per: Per) -> Moments:
    return measures.moments(batch._replace(mask=_nonzero(batch)), groups, per)
