"""Turn a result into the type that is stored. Nothing is wrapped, and nothing is clipped unannounced."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imnorm.errors import InputError
from imnorm.kernels.jit import Array
from imnorm.steps import maps, measures
from imnorm.steps.batch import (
    FLOAT32,
    FLOAT64,
    KERNEL_TYPES,
    UINT8,
    UINT16,
    Batch,
    DType,
    Scale,
    Spec,
    Target,
)

_BLOCK = 1 << 16
_Terms = tuple[maps.Term, maps.Term, maps.Term]  # Shift, scale and divisor.
_UNCHANGED = (0.0, 1.0, 1.0)

VIEWING_NOTICE = (
    "values that an integer image cannot hold were stretched with minmax, for viewing only; "
    ".npy or TIFF keeps them"
)


class Rendering(NamedTuple):
    dtype: DType | None = None  # The user's choice.
    holds: Callable[[DType], bool] | None = None  # For an image format; None for an array.
    keeps_half: bool = True  # float16 stays float16.
    nodata: float | None = None

    def stored(self, spec: Spec) -> DType:
        dtype = self.dtype or (spec.scale.dtype if spec.scale else spec.floats)
        if dtype == np.float16 and not (self.dtype or self.keeps_half or spec.scale):
            dtype = FLOAT32
        if self.holds is None or self.holds(dtype) or self.dtype:
            return dtype
        return (
            UINT16
            if spec.source.dtype.itemsize > 1 and spec.source.dtype.kind != "f" and self.holds(UINT16)
            else UINT8
        )

    def target(self, spec: Spec) -> Target:
        """The last step writes the stored type itself where nothing else remains to be done."""
        dtype = self.stored(spec)
        if dtype.kind == "f":
            return Target(spec, dtype if dtype in KERNEL_TYPES else spec.work, unrounded=True)
        own = spec.scale is not None and spec.scale.dtype == dtype
        if (
            spec.scale
            and own
            and dtype in KERNEL_TYPES
            and spec.source.dtype.kind != "f"
            and self.nodata is None
        ):
            return Target(spec, dtype, (0, spec.scale.top))
        return Target(spec, FLOAT64 if spec.scale else spec.work)

    def finish(self, batch: Batch, notices: dict[str, None]) -> Array:
        values, dtype = batch.values, self.stored(batch.spec)
        if values.dtype == dtype:
            return values
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                narrow = values.astype(dtype)
            if np.isinf(narrow).any():
                raise InputError(f"the result is too large for {dtype}; give --dtype float32")
            return narrow
        terms, bounds = self._mapping(batch, dtype, notices)
        if dtype in KERNEL_TYPES and self.nodata is None and not batch.has_gaps():
            return maps.affine(batch, Target(batch.spec, dtype, bounds), *terms).values
        if terms is not _UNCHANGED:
            values = maps.affine(batch, Target(batch.spec, FLOAT64), *terms).values
        stored = np.empty(values.shape, dtype)
        exact, out = values.reshape(-1), stored.reshape(-1)
        for at in range(0, len(out), _BLOCK):
            out[at : at + _BLOCK] = self._rounded(exact[at : at + _BLOCK].astype(FLOAT64), dtype, *bounds)
        return stored

    def _mapping(
        self, batch: Batch, dtype: DType, notices: dict[str, None]
    ) -> tuple[_Terms, tuple[float, float]]:
        """The terms of `maps.affine` that bring each sample into an integer type, and its bounds there."""
        scale, limits = batch.spec.scale, Scale.of(dtype)
        low, high = measures.extremes(batch._replace(mask=None), len(batch.values), "all").finite()
        rescales = scale and (scale.top > limits.top or (scale.top == 1 and scale.dtype.kind == "f"))
        factor, divisor = (limits.top, scale.top) if scale and rescales else (1, 1)
        bounds, ends = (limits.bottom, limits.top), (low, high)
        if scale and scale.dtype.kind != "f":
            bounds = max(scale.bottom * factor // divisor, limits.bottom), scale.top * factor // divisor
            ends = np.clip(low, scale.bottom, scale.top), np.clip(high, scale.bottom, scale.top)
        fits = (ends[0] * factor / divisor >= limits.bottom - 0.5) & (
            ends[1] * factor / divisor < limits.top + 0.5
        )
        fits &= bool(scale) or self.holds is None
        if scale and rescales and fits.any():
            notices[
                f"values from 0 to {scale.top} were scaled to 0 to {limits.top}, to be stored as {dtype}"
            ] = None
        if fits.all():
            return (0.0, float(factor), float(divisor)) if rescales else _UNCHANGED, bounds
        if self.holds is None:
            raise InputError(
                f"the result does not fit {dtype}; end the recipe with minmax or clip, or drop --dtype"
            )
        notices[VIEWING_NOTICE] = None
        span = np.where(high > low, high - low, 1)
        return (low * ~fits, np.where(fits, factor, float(bounds[1])), np.where(fits, divisor, span)), bounds

    def _rounded(self, exact: Array, dtype: DType, bottom: float, top: float) -> Array:
        """The nearest levels, but a missing value takes the no-data level and no other value does."""
        missing, limits = ~np.isfinite(exact), Scale.of(dtype)
        rounded = np.clip(np.rint(exact), bottom, math.nextafter(top + 1, 0) // 1)
        if (
            self.nodata is not None
            and float(self.nodata).is_integer()
            and limits.bottom <= self.nodata <= limits.top
        ):
            upwards = (self.nodata <= bottom) | ((exact >= self.nodata) & (self.nodata < top))
            rounded += (rounded == self.nodata) * np.where(upwards, 1, -1)
            rounded[missing] = self.nodata
        elif missing.any():
            raise InputError(
                f"it has missing values, which {dtype} cannot mark; give a --nodata that it holds, "
                "or keep floats"
            )
        return rounded

    def declared_nodata(self, dtype: DType) -> float | None:
        return None if self.nodata is None else math.nan if dtype.kind == "f" else self.nodata


def convert_alpha(alpha: Array, opaque: float, dtype: DType) -> Array:
    """Alpha whose opaque value is `opaque`, as the type of the picture that carries it."""
    limits = Scale.of(dtype)
    if alpha.dtype == dtype and opaque == limits.top:
        return alpha
    shares = alpha * (limits.top / opaque)
    return (shares if dtype.kind == "f" else np.clip(np.rint(shares), 0, limits.top)).astype(dtype)
