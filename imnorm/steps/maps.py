"""The two pointwise maps, affine and table, and the rule that runs a formula on levels instead of pixels."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from imnorm.errors import InputError
from imnorm.kernels import cpus, pointwise, pool
from imnorm.kernels.jit import Array, Fixed
from imnorm.kernels.overflow import overflows
from imnorm.steps.batch import FLOAT32, FLOAT64, UINT8, UNBOUNDED, Batch, DType, Per, Spec, Target

Term = float | Array

# Writes a function of flat `x` to flat `out`; `inner` values in a row share a lane.
Formula = Callable[[Array, Array, int], None]

# Samples of fewer values travel in batches of a few MiB, whose scratch is small too. Counting it there would
# change the batches, and with them the last bits of what later steps sum.
LARGE_SAMPLE = 3 << 19

_VECTOR_LANES = 512
_BYTE_COPY = 0.25  # Its cost to the pool. One core copies a few MiB before another is awake and done.
_WIDE_BLOCK = 1 << 16
_HEADROOM = 4096.0  # More than the factors within any weighted sum. A power of two rounds nothing.


def out_of_range(what: str = "the values") -> InputError:
    return InputError(
        f"{what} are too large or too small to compute with; mark a fill value with --nodata, "
        "or put clip or minmax first"
    )


class Affine(NamedTuple):
    """(x − shift) · scale / divisor + offset, within `bounds`."""

    shift: Term = 0.0
    scale: Term = 1.0
    divisor: Term = 1.0
    offset: Term = 0.0
    bounds: tuple[float, float] = UNBOUNDED
    reverses_channels: bool = False  # Before the map, as from RGB to BGR.

    def limited(self, target: Target) -> Target:
        return target if self.bounds == UNBOUNDED else target.within(*self.bounds)

    def apply(self, batch: Batch, target: Target, per: Per) -> Batch:
        if self.reverses_channels:
            batch = resolved(batch)
            swapped = np.empty_like(batch.values)
            reverse_channels(batch.values, swapped, batch.spec.planar)
            batch = batch._replace(values=swapped)
        return affine(batch, self.limited(target), self.shift, self.scale, self.divisor, self.offset, per)


def reverse_channels(values: Array, out: Array, planar: bool) -> None:
    if planar:
        out[:] = values[:, ::-1]
        return
    for channel in range(values.shape[-1]):  # In one copy, NumPy's inner loop would be one pixel long.
        out[..., channel] = values[..., -1 - channel]


def affine(
    batch: Batch,
    target: Target,
    shift: Term = 0.0,
    scale: Term = 1.0,
    divisor: Term = 1.0,
    offset: Term = 0.0,
    per: Per = "all",
) -> Batch:
    """(x − shift) · scale / divisor + offset. Each term is a number or a (groups, lanes) array."""
    low, high = target.limits()
    numbers = _as_numbers(shift, scale, divisor, offset)
    has_bytes = batch.table is None and batch.values.dtype == UINT8
    if numbers and has_bytes and (target.lazy or target.dtype == UINT8) and batch.values.size >= 4 * 256:
        table = _byte_table(numbers, target.dtype, low, high)
        if table is not None:
            return _with_table(batch, table, target)
        if target.out is None:
            return Batch(batch.values, target.spec, batch.mask)
    if numbers and has_bytes and target.dtype in (UINT8, FLOAT32) and not target.lazy:
        result = target.new(batch)
        if _map_bytes(batch.values.ravel(), result.values.ravel(), numbers, low, high):
            return result
    if numbers and all(map(math.isfinite, numbers)):
        terms = np.array(numbers, FLOAT64).reshape(1, 4, 1)
    else:
        terms = stacked(shift, scale, divisor, offset)
    groups, _, lanes = terms.shape
    _check_fit(batch, groups, lanes, per)
    formula = partial(_affine, terms, low, high)
    return apply_formula(batch, target, formula, groups, per if lanes > 1 else "all")


def _as_numbers(*terms: Term) -> tuple[float, ...] | None:
    """The terms as plain numbers, if each is a single one."""
    numbers = []
    for term in terms:
        if not isinstance(term, np.ndarray):
            numbers.append(term)
        elif term.size == 1:
            numbers.append(term.item())
        else:
            return None
    return tuple(numbers)


def _map_bytes(x: Array, out: Array, numbers: tuple[Any, ...], low: float, high: float) -> bool:
    """As `affine`, for flat bytes and four plain numbers. False unless `out` is of bytes or float32.

    False too for terms that could overflow: watching for that takes longer than a small picture does.
    """
    shift, scale, divisor, offset = numbers
    if not (abs(shift) + abs(scale) + abs(offset) < 1e10 and 1e-10 < abs(divisor) < 1e10):
        return False
    if out.dtype == FLOAT32:
        terms = np.array([[[shift], [scale / divisor], [1.0], [offset]]])
        pool.split(partial(pointwise.affine, x, out, terms, len(x), low, high), len(x))
    elif out.dtype != UINT8:
        return False
    elif (table := _byte_table(numbers, UINT8, low, high)) is None:
        pool.split(lambda start, stop: np.copyto(out[start:stop], x[start:stop]), len(x), _BYTE_COPY)
    else:
        pool.split(partial(pointwise.look_up, x, out, table, len(x)), len(x), _byte_look_up_cost())
    return True


@lru_cache(maxsize=1024)
def _byte_table(numbers: tuple[float, ...], dtype: DType, low: float, high: float) -> Array | None:
    """Most pictures have the same few ends, so their tables repeat. None if no byte changes."""
    levels, table = np.arange(256, dtype=UINT8), np.empty(256, dtype)
    _affine(stacked(*numbers), low, high, levels, table, 256)
    if dtype == UINT8 and (table == levels).all():
        return None
    table.flags.writeable = False
    return table[None, None]


def stacked(shift: Term, scale: Term, divisor: Term, offset: Term) -> Array:
    """The terms as one (groups, 4, lanes) array."""
    groups, lanes = np.broadcast(shift, scale, divisor, offset, _ONE).shape
    terms = np.empty((groups, 4, lanes))
    terms[:, 0], terms[:, 1], terms[:, 2], terms[:, 3] = shift, scale, divisor, offset
    if not _all_finite(terms):
        raise out_of_range()
    return terms


_ONE = np.ones((1, 1))


def _all_finite(values: Array) -> bool:
    return np.count_nonzero(np.isfinite(values)) == values.size  # `all` takes three times as long to start.


def for_kernel(terms: Array, dtype: DType, interleaved: int) -> Array | None:
    """Stacked terms as the kernel takes them for results of this type, or None if they overflow.

    `interleaved` is how many values a group has, or 0 unless its lanes alternate.
    """
    divides = terms.size > 4 or terms.item(2) != 1
    if dtype.itemsize == 4 and divides:
        terms = terms.copy()
        with np.errstate(over="ignore"):
            terms[:, 1] /= terms[:, 2]
        if not _all_finite(terms):
            return None
    # A few interleaved lanes are repeated, to give the vector loop something to run on.
    repeats = min(_VECTOR_LANES, interleaved // 8) // terms.shape[2]
    return np.tile(terms, repeats) if repeats > 1 else terms


def _affine(terms: Array, low: float, high: float, x: Array, out: Array, inner: int) -> None:
    ready = for_kernel(terms, out.dtype, len(x) // len(terms) if inner == 1 else 0)
    if ready is None:
        out[:] = np.nan  # Every value is then worked out anew.
    elif not any(pool.split(partial(overflows, pointwise.affine, x, out, ready, inner, low, high), len(x))):
        return
    _mend_affine(x, out, terms, inner, (low, high))


def _mend_affine(x: Array, out: Array, terms: Array, inner: int, bounds: tuple[float, float]) -> None:
    """Work out in long doubles the values that overflowed on the way, and refuse results that do not fit."""
    groups, _, lanes = terms.shape
    for start in range(0, len(x), _WIDE_BLOCK):
        at = np.arange(start, min(start + _WIDE_BLOCK, len(x)))
        at = at[np.isfinite(x[at])]
        shift, scale, divisor, offset = terms[at // (len(x) // groups), :, at // inner % lanes].T
        with np.errstate(all="ignore"):
            lost = ~np.isfinite((x[at] - shift) * scale + scale / divisor + out[at])
            exact = np.clip((x[at].astype(np.longdouble) - shift) * scale / divisor + offset, *bounds)[lost]
            out[at[lost]] = exact if out.dtype.kind == "f" else np.rint(exact)
        if not np.isfinite(out[at]).all():
            raise out_of_range(f"the results, as {out.dtype},")


def with_headroom(
    weighted_sum: Callable[[Batch, Target], Batch | None], batch: Batch, target: Target
) -> Batch:
    """Run a linear map that gives None if it overflows; in that case, run it on smaller values."""
    result = weighted_sum(batch, target)
    if result is not None:
        return result
    smaller = affine(batch, Target(batch.spec, FLOAT64), divisor=_HEADROOM)
    result = weighted_sum(smaller, Target(target.spec, FLOAT64))
    assert result is not None
    return affine(result, target, scale=_HEADROOM)


def _check_fit(batch: Batch, groups: int, lanes: int, per: Per) -> None:
    """The last guard before a kernel that checks no index."""
    if len(batch.values) % groups or (lanes != 1 and lanes != batch.spec.lanes(per)[0]):
        raise InputError(
            f"the step's parameters have {lanes} values, which do not fit this input; fit on data like it"
        )


def apply_formula(
    batch: Batch, target: Target, formula: Formula, groups: int = 1, per: Per = "all", costly: bool = False
) -> Batch:
    """Run `formula` on the values or, where that is cheaper, on each level. The results are the same."""
    lanes, inner = batch.spec.lanes(per)
    if batch.table is not None and (per == "pixel" or (len(batch.table) not in (1, groups) and groups > 1)):
        batch = resolved(batch)
    table, x = batch.table, batch.values
    if table is None and x.dtype.kind == "u" and per != "pixel":
        levels = 1 << 8 * x.itemsize
        if (costly or target.lazy or target.dtype == UINT8) and 4 * groups * lanes * levels <= x.size:
            table = np.arange(levels, dtype=x.dtype)[None, None]
    if table is None:
        result = target.new(batch)
        formula(x.reshape(-1), result.values.reshape(-1), inner)
        return result
    shape = (max(groups, len(table)), max(lanes, table.shape[1]), table.shape[2])
    before, after = np.empty(shape, table.dtype), np.empty(shape, target.dtype)
    before[:] = table
    formula(before.reshape(-1), after.reshape(-1), shape[2])
    return _with_table(batch, after, target)


def convert(batch: Batch, target: Target) -> Batch:
    """The batch as `target` asks for it, clamped and rounded if need be."""
    values = batch.values
    in_place = target.out is None or np.may_share_memory(values, target.out)
    if batch.table is None and values.dtype == target.dtype and in_place:
        return batch._replace(spec=target.spec)
    return affine(batch, target)


def look_up(batch: Batch, table: Array, target: Target) -> Batch:
    """Map integer levels through a float64 (groups, lanes, levels) table."""
    return _with_table(batch, stored_table(table, target), target)


def stored_table(table: Array, target: Target) -> Array:
    """A float64 table, clamped and rounded to the target's type."""
    clamped = np.clip(table, *target.limits())
    if target.dtype.kind != "f":
        return np.rint(clamped).astype(target.dtype)
    with np.errstate(over="ignore"):
        stored = clamped.astype(target.dtype, copy=False)
    if not np.isfinite(stored).all():
        raise out_of_range(f"the results, as {target.dtype},")
    return stored


def resolved(batch: Batch) -> Batch:
    """The batch with its pending table, if any, looked up."""
    if batch.table is None:
        return batch
    return _with_table(batch, batch.table, Target(batch.spec, batch.table.dtype))


def _with_table(batch: Batch, table: Array, target: Target) -> Batch:
    if target.lazy:
        return Batch(batch.values, target.spec, batch.mask, table)
    _check_fit(batch, len(table), table.shape[1], "channel")
    if table.shape[2] < 1 << 8 * batch.values.itemsize and batch.values.max() >= table.shape[2]:
        raise InputError(
            f"the step's table has {table.shape[2]} levels, too few for this input; fit on data like it"
        )
    result = target.new(batch)
    looking_up(np.ascontiguousarray(table), batch.spec, batch.values.dtype)(batch.values, result.values)
    return result


@cache
def _byte_look_up_cost() -> float:
    """To the pool. With VBMI a vector of bytes takes two instructions, and otherwise dozens."""
    return 0.25 if cpus.host().has("avx512vbmi") else 0.75


def looking_up(table: Array, spec: Spec, levels: DType) -> Callable[[Array, Array], bool]:
    """A function that fills a result from `levels`. The caller has checked that the table fits them."""
    lanes, inner = spec.lanes("channel") if table.shape[1] > 1 else (1, spec.size)
    kernel: Callable[..., None]
    if lanes > 1 and inner == 1:
        kernel, unit, cost = pointwise.look_up_interleaved, lanes, 2.0 * lanes
        spacing = Fixed(lanes) if lanes == 3 else lanes
    else:
        kernel, unit, spacing = pointwise.look_up, 1, inner
        cost = _byte_look_up_cost() if levels.itemsize == table.itemsize == 1 else 2

    def run(values: Array, result: Array) -> bool:
        pool.split(partial(kernel, values.ravel(), result.ravel(), table, spacing), values.size // unit, cost)
        return True

    return run


def reciprocal(values: Array) -> Array:
    """1 / values, and 0 where they are not positive: flat data maps to 0."""
    if values.size == 1 and 1e-300 < values.item() < np.inf:
        return 1.0 / values
    if np.isinf(values).any():  # A spread that overflowed would pass for flat data.
        raise out_of_range()
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)
