"""Turn a result into the type that is stored. Nothing is wrapped, and nothing is clipped unannounced."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imnorm.errors import InputError
from imnorm.kernels.jit import Array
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
        return Target(spec, FLOAT64)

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
        missing = ~np.isfinite(values)
        exact = self._in_range(np.where(missing, np.nan, values), batch.spec, dtype, notices)
        limits = Scale.of(dtype)
        rounded = np.clip(np.rint(exact), limits.bottom, math.nextafter(limits.top + 1, 0) // 1)
        if (
            self.nodata is not None
            and float(self.nodata).is_integer()
            and limits.bottom <= self.nodata <= limits.top
        ):
            top = batch.spec.scale.top if batch.spec.scale and batch.spec.scale.dtype == dtype else limits.top
            upwards = (self.nodata == limits.bottom) | ((exact >= self.nodata) & (self.nodata < top))
            rounded += (rounded == self.nodata) * np.where(upwards, 1, -1)
            rounded[missing] = self.nodata
        elif missing.any():
            raise InputError(
                f"it has missing values, which {dtype} cannot mark; give a --nodata that it holds, "
                "or keep floats"
            )
        return rounded.astype(dtype)

    def _in_range(self, values: Array, spec: Spec, dtype: DType, notices: dict[str, None]) -> Array:
        scale, limits = spec.scale, Scale.of(dtype)
        if scale and scale.dtype.kind != "f":
            values = np.clip(values, scale.bottom, scale.top)
        rescales = scale and (scale.top > limits.top or (scale.top == 1 and scale.dtype.kind == "f"))
        scaled = values * limits.top / scale.top if scale and rescales else values
        fits = not ((scaled < limits.bottom - 0.5) | (scaled >= limits.top + 0.5)).any()
        if fits and (scale or self.holds is None):
            if scale and rescales:
                notices[
                    f"values from 0 to {scale.top} were scaled to 0 to {limits.top}, to be stored as {dtype}"
                ] = None
            return scaled
        if self.holds is None:
            raise InputError(
                f"the result does not fit {dtype}; end the recipe with minmax or clip, or drop --dtype"
            )
        notices[VIEWING_NOTICE] = None
        axes = tuple(range(1, values.ndim))
        low, high = (extreme.reduce(values, axes, keepdims=True) for extreme in (np.fmin, np.fmax))
        return (values - low) * limits.top / np.where(high > low, high - low, 1)

    def declared_nodata(self, dtype: DType) -> float | None:
        return None if self.nodata is None else math.nan if dtype.kind == "f" else self.nodata


def convert_alpha(alpha: Array, opaque: float, dtype: DType) -> Array:
    """Alpha whose opaque value is `opaque`, as the type of the picture that carries it."""
    limits = Scale.of(dtype)
    if alpha.dtype == dtype and opaque == limits.top:
        return alpha
    shares = alpha * (limits.top / opaque)
    return (shares if dtype.kind == "f" else np.clip(np.rint(shares), 0, limits.top)).astype(dtype)
