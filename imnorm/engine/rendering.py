"""Turn a result into the type that is stored. Nothing is wrapped, and nothing is clipped unannounced."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from imnorm.engine.blocks import Note
from imnorm.errors import InputError
from imnorm.io.formats import NPY, Format
from imnorm.io.reader import is_level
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

_VALUES_AT_ONCE = 1 << 16
_EXACT_IN_FLOATS = 2**53
_Terms = tuple[maps.Term, maps.Term, maps.Term]  # Shift, scale and divisor.
_UNCHANGED = (0.0, 1.0, 1.0)
VIEWING_NOTICE = (
    "values that an integer image cannot hold were stretched with minmax, for viewing only; "
    ".npy or TIFF keeps them"
)


class Rendering(NamedTuple):
    format: Format = NPY
    dtype: str | None = None  # The user's choice. A dtype would not do as a key, since float64 equals None.
    planar: bool | None = None  # Whether an array's channels come first; None leaves them where they are.
    keeps_half: bool = True  # float16 stays float16.
    nodata: float | None = None
    window: tuple[float, float] | None = None  # Black and white, where the format holds no signed values.
    # The source has a mask, so missing pixels may be stored as 0. "marked" if the output says which they are.
    gaps: Literal["marked", "unmarked"] | None = None

    def arranged(self, spec: Spec) -> Spec:
        """The spec of the stored samples."""
        if self.format.is_array:
            return spec if self.planar is None else spec._replace(planar=self.planar and bool(spec.shape))
        if len(spec.shape) != 2:
            raise InputError(
                f"the result has no rows and columns, so it cannot be {self.format.name}; use --format npy"
            )
        return spec._replace(planar=False)

    def stored(self, spec: Spec) -> DType:
        if self.dtype:
            return np.dtype(self.dtype)
        dtype = spec.scale.dtype if spec.scale else spec.floats
        if dtype == np.float16 and not (self.keeps_half or spec.scale):
            dtype = FLOAT32
        if self.format.holds(dtype):
            return dtype
        source = spec.source.dtype
        is_deep = source.itemsize > 1 and source.kind != "f"
        return UINT16 if is_deep and self.format.holds(UINT16) else UINT8

    def target(self, spec: Spec) -> Target:
        """The last step writes the stored type itself where nothing else remains to be done."""
        dtype, scale = self.stored(spec), spec.scale
        if dtype.kind == "f":
            return Target(spec, dtype if dtype in KERNEL_TYPES else spec.work, unrounded=True)
        may_have_gaps = spec.source.dtype.kind == "f" or self.nodata is not None or self.gaps
        if scale and scale.dtype == dtype and dtype in KERNEL_TYPES and not may_have_gaps:
            return Target(spec, dtype, (0, scale.top))
        return Target(spec, FLOAT64 if scale else spec.work)

    def finish(self, batch: Batch, dtype: DType, notes: list[Note]) -> Array:
        """The values as `dtype`, which is the `stored` type."""
        values = batch.values
        if values.dtype == dtype:
            return values
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                narrow = values.astype(dtype)
            if np.isinf(narrow).any():
                raise InputError(f"the result is too large for {dtype}; give --dtype float32")
            return narrow
        terms, bounds = self._mapping(batch, dtype, notes)
        if dtype in KERNEL_TYPES and self.nodata is None and not batch.has_gaps():
            return maps.affine(batch, Target(batch.spec, dtype, bounds), *terms).values
        if terms is not _UNCHANGED:
            values = maps.affine(batch, Target(batch.spec, FLOAT64), *terms).values
        stored = np.empty(values.shape, dtype)
        exact, out = values.reshape(-1), stored.reshape(-1)
        for at in range(0, len(out), _VALUES_AT_ONCE):
            run = slice(at, at + _VALUES_AT_ONCE)
            out[run] = self._rounded(exact[run].astype(FLOAT64), dtype, *bounds)
        return stored

    def _mapping(self, batch: Batch, dtype: DType, notes: list[Note]) -> tuple[_Terms, tuple[float, float]]:
        """The terms of `maps.affine` that bring each sample into an integer type, and its bounds there."""
        scale, limits = batch.spec.scale, Scale.of(dtype)
        if self.window and scale and scale.dtype.kind == "i":
            black, white = self.window
            # Below, a higher top is scaled down, and a lower one that --bits gave stays as it is.
            is_whole_range = self.window == (0, scale.top)
            if not is_whole_range or (scale == Scale.of(scale.dtype) and white < limits.top):
                text = f"values from {black:g} to {white:g} were scaled to 0 to {limits.top}"
                notes.append(Note(f"{text}, to be stored as {dtype}; .npy or TIFF keeps them"))
                return (float(black), float(limits.top), float(white - black)), (0, limits.top)
        low, high = measures.extremes(batch._replace(mask=None), len(batch.values), "all").finite()
        lowest, highest = low, high
        bounds = (limits.bottom, limits.top)
        factor: float = 1
        divisor: float = 1
        if scale and (scale.top > limits.top or (scale.top == 1 and scale.dtype.kind == "f")):
            factor, divisor = limits.top, scale.top
        if scale and scale.dtype.kind != "f":  # An integer picture is clamped to its own range.
            bounds = max(scale.bottom * factor // divisor, limits.bottom), scale.top * factor // divisor
            lowest, highest = np.clip(low, scale.bottom, scale.top), np.clip(high, scale.bottom, scale.top)

        fits = (lowest * factor / divisor >= limits.bottom - 0.5) & (
            highest * factor / divisor < limits.top + 0.5
        )
        if scale and scale.dtype == dtype and (highest == scale.top).any() and scale.top > _EXACT_IN_FLOATS:
            fits[:] = True  # As a float, the top of a 64-bit type lies just past that type.
            notes.append(Note(f"white is {scale.top:.3g} in {dtype}; give --bits, or minmax --range 0 1"))
        if not (scale or self.format.is_array):  # Plain numbers are no picture, even if they are small.
            fits[:] = False
        if factor != divisor and fits.any():
            notes.append(
                Note(f"values from 0 to {divisor} were scaled to 0 to {factor}, to be stored as {dtype}")
            )
        if fits.all():
            return _UNCHANGED if factor == divisor else (0.0, float(factor), float(divisor)), bounds
        if self.format.is_array:
            raise InputError(
                f"the result does not fit {dtype}; end the recipe with minmax or clip, or drop --dtype"
            )
        notes.append(Note(VIEWING_NOTICE))
        if scale and scale.dtype.kind == "i" and scale == Scale.of(scale.dtype):
            bounds = bounds[0], limits.top  # A signed type's top is only grey in the unsigned one.
        span = np.where(high > low, high - low, 1)
        terms = (
            np.where(fits, 0, low),
            np.where(fits, factor, float(bounds[1])),
            np.where(fits, divisor, span),
        )
        return terms, bounds

    def has_value_for_gaps(self, dtype: DType) -> bool:
        return dtype.kind == "f" or is_level(self.nodata, dtype)

    def _rounded(self, exact: Array, dtype: DType, bottom: float, top: float) -> Array:
        """The nearest levels, but a missing value takes the no-data level and no other value does."""
        missing, nodata = ~np.isfinite(exact), self.nodata
        rounded = np.clip(np.rint(exact), bottom, math.nextafter(top + 1, 0) // 1)
        if nodata is not None and self.has_value_for_gaps(dtype):
            upwards = (nodata <= bottom) | ((exact >= nodata) & (nodata < top))
            rounded += (rounded == nodata) * np.where(upwards, 1, -1)
            rounded[missing] = nodata
        elif self.gaps:
            rounded[missing] = 0
        elif missing.any():
            raise InputError(
                f"it has missing values, which {dtype} cannot mark; give a --nodata that it holds, "
                "or keep floats"
            )
        return rounded


def converted_alpha(alpha: Batch, dtype: DType) -> Batch:
    """Alpha as the type of the picture that carries it."""
    top, opaque = Scale.of(dtype).top, alpha.spec.source.top
    if alpha.values.dtype == dtype and opaque == top:
        return alpha
    shares = alpha.values * (top / opaque)
    if dtype.kind != "f":
        shares = np.clip(np.rint(shares), 0, top)
    return alpha._replace(values=shares.astype(dtype))
