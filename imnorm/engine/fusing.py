"""Turn steps with fixed parameters into kernel calls that have their tables and terms ready.

The results are the very bytes that the steps give one at a time. Where a notice may be due or a value has
overflowed, a fused run gives up, and the plan takes the steps one at a time.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from imnorm.engine.stages import Stage
from imnorm.errors import ImnormError
from imnorm.kernels import pointwise, pool, reduce
from imnorm.kernels.jit import Array
from imnorm.kernels.overflow import overflows
from imnorm.steps import maps, units
from imnorm.steps.base import Doubt, Usual
from imnorm.steps.batch import FLOAT32, UINT8, UNBOUNDED, Batch, DType, Spec, Target
from imnorm.steps.learner import Learner

T = TypeVar("T")
Ends = tuple[float, float]  # No value lies beyond them.

_ROUNDING = 1e-6  # More than the relative error of float32.
_FITS_FLOAT32 = 1e38
_UNCHANGED = [[0.0], [1.0], [1.0], [0.0]]


class _Link(NamedTuple):
    """Fills a result from values, and says whether the run may go on. Without a `dtype` it only looks."""

    run: Callable[..., bool]
    shape: tuple[int, ...] = ()
    dtype: DType | None = None


class Fused(NamedTuple):
    links: Sequence[_Link]

    def run(self, values: Array, out: Array) -> bool:
        """Fill `out`, which is contiguous and of the result's size and type. False if it was left undone."""
        last = self.links[-1]
        for link in self.links:
            run, shape, dtype = link
            if dtype is None:
                result = values
            elif link is last:
                result = out
            else:
                result = np.empty((len(values), *shape), dtype)
            if not run(values, result):
                return False
            values = result
        return True


def fuse(
    stages: Sequence[Stage], spec: Spec, dtype: DType, final: Target, shared: dict[Any, Any]
) -> Fused | None:
    """For values of `spec` and `dtype`. `shared` keeps the tables and terms, for pictures of any size."""
    if any(stage.params is None for stage in stages):
        return None
    changing = [stage for stage in stages if not stage.step.keeps_values(stage.spec)]
    if not changing or changing[-1].target.dtype != final.dtype:
        return None
    try:
        with np.errstate(all="ignore"):
            return _Chain(spec, dtype, final.spec, shared).through(changing)
    except ImnormError:  # It may concern a level that no picture has.
        return None


def fuse_learner(stage: Stage, final: Target) -> Fused | None:
    """For a lone step that learns one affine map from the bytes of the one picture that it gets."""
    step, target = stage.step, stage.target
    is_alone = stage.params is None and target.spec == final.spec and target.dtype == final.dtype
    if not (
        is_alone and isinstance(step, Learner) and step.per != "pixel" and stage.spec.lanes(step.per)[0] == 1
    ):
        return None
    run = step.quick_run(target)
    return Fused([_Link(run, final.spec.sample_shape, final.dtype)]) if run else None


class _Terms(NamedTuple):
    stacked: Array  # (1, 4, lanes)
    limits: Ends
    reverses_channels: bool

    @property
    def is_unbounded(self) -> bool:
        return self.limits == UNBOUNDED

    def of_ends(self, ends: Ends) -> Ends:
        """The ends of the results, before they are limited."""
        if ends == UNBOUNDED:
            return UNBOUNDED
        shift, scale, divisor, offset = self.stacked[0]
        results = (np.array(ends)[:, None] - shift) * scale / divisor + offset
        margin = _ROUNDING * np.abs(results).max()
        return (results.min() - margin, results.max() + margin) if margin < math.inf else UNBOUNDED


class _Chain:
    """Gathers links, and follows what the values are like after the last."""

    def __init__(self, spec: Spec, dtype: DType, final: Spec, shared: dict[Any, Any]) -> None:
        self.links: list[_Link] = []
        self.spec, self.dtype, self.final, self.shared = spec, dtype, final, shared
        self.ends: Ends = (0, (1 << 8 * dtype.itemsize) - 1) if dtype.kind == "u" else UNBOUNDED

    def through(self, stages: list[Stage]) -> Fused | None:
        # Steps that keep pixels apart see channels last.
        by_pixel = any(stage.step.per == "pixel" for stage in stages)
        working = self.final._replace(planar=False) if by_pixel else self.final
        if stages[0].step.resizes:
            done = self._resize(stages, working)
            if not done:
                return None
            stages = stages[done:]
        else:
            self._arrange(working)  # Values are smallest now, and each later map treats them one by one.
            if self.dtype == UINT8 and self._look_up(stages):
                return Fused(self.links)
        # A float picture may hold no value at all, which the plan gives a notice of.
        checks = [Usual()] if self.ends == UNBOUNDED else []
        for stage, following in itertools.zip_longest(stages, stages[1:]):
            terms = self._terms(stage)
            if terms is None:
                return None
            checks += self._checks(stage)
            if following and self._changes_nothing(stage, terms) and _same_places(stage.spec, following.spec):
                continue
            self._check(checks, stage.spec)
            checks = []
            if not self._map(stage, terms):
                return None
        self._arrange(self.final)
        return Fused(self.links)

    def _add(self, run: Callable[..., bool], spec: Spec, dtype: DType) -> None:
        self.links.append(_Link(run, spec.sample_shape, dtype))
        self.spec, self.dtype = spec, dtype

    def _once(self, kind: str, stage: Stage, make: Callable[[], T]) -> T:
        """What depends on a stage and on the values' type, but not on their size."""
        sizeless = stage.spec.channels, stage.spec.scale, stage.spec.source
        key = (kind, stage.number, sizeless, stage.target.dtype, stage.target.bounds, self.dtype, self.ends)
        if key not in self.shared:
            self.shared[key] = make()
        return self.shared[key]  # type: ignore[no-any-return]

    def _arrange(self, final: Spec) -> None:
        spec = self.spec
        if (spec.planar, spec.channels) == (final.planar, final.channels):
            return
        shape, axes = final.sample_shape, list(range(len(spec.shape) + 2))
        if spec.planar != final.planar:
            axes.insert(len(axes) if spec.planar else 1, axes.pop(1 if spec.planar else -1))

        def run(values: Array, result: Array) -> bool:
            result.reshape(-1, *shape)[...] = values.transpose(axes)
            return True

        self._add(run, final, self.dtype)

    def _resize(self, stages: list[Stage], result: Spec) -> int:
        """How many stages the resize takes care of."""
        stage = stages[0]
        if self.dtype != UINT8 or stage.doubts or stage.target.spec.shape != result.shape:
            return 0
        target = stage.target._replace(spec=result)
        terms = self._terms(stages[1]) if len(stages) > 1 and stages[1].step.per != "pixel" else None
        absorbs = terms and terms.is_unbounded and not terms.reverses_channels
        if terms and absorbs and stages[1].target.dtype == FLOAT32 and not self._suspected(stages[1]):
            shift, scale, divisor, offset = terms.stacked[0]
            bound, done = stage.step.bind(self.spec, target, shift, scale / divisor, offset), 2
            self.ends = self._once("ends", stages[1], partial(terms.of_ends, self.ends))
        else:
            bound, done = stage.step.bind(self.spec, target), 1
        if bound is None:
            return 0

        def run(values: Array, result: Array) -> bool:
            bound(values, result)
            return True

        self._add(run, result, target.dtype)
        return done

    def _look_up(self, stages: list[Stage]) -> bool:
        """One affine map to floats is quicker worked out than looked up."""
        if len(stages) == 1 and stages[0].target.dtype.kind == "f" and self._terms(stages[0]):
            return False
        spec, kind = self.spec, f"table from {stages[0].number} for {stages[0].spec.scale}"
        table = self._once(kind, stages[-1], partial(_table_of, stages, spec.channels))
        if table is None:
            return False
        self._add(maps.looking_up(table, spec, UINT8), spec, table.dtype)
        return True

    def _terms(self, stage: Stage) -> _Terms | None:
        def make() -> _Terms | None:
            terms = stage.step.affine(stage.params or {}, stage.spec, stage.target.spec)
            if terms is None:
                return None
            stacked = maps.stacked(terms.shift, terms.scale, terms.divisor, terms.offset)
            return _Terms(stacked, terms.limited(stage.target).limits(), terms.reverses_channels)

        terms = self._once("terms", stage, make)
        if terms is None or (stage.step.per == "pixel" and not _same_places(stage.spec, self.spec)):
            return None
        fits = len(terms.stacked) == 1 and terms.stacked.shape[2] in (1, stage.spec.lanes(stage.step.per)[0])
        return terms if fits else None

    def _changes_nothing(self, stage: Stage, terms: _Terms) -> bool:
        is_plain = terms.is_unbounded and not terms.reverses_channels and stage.target.dtype == self.dtype
        return is_plain and terms.stacked.size == 4 and terms.stacked[0].tolist() == _UNCHANGED

    def _suspected(self, stage: Stage) -> list[Doubt]:
        return [doubt for doubt in stage.doubts if not _rules_out(self.ends, doubt)]

    def _checks(self, stage: Stage) -> list[Usual]:
        """What the values must be like. A doubt that cannot say so gets a link of its own."""
        suspected = self._suspected(stage)
        if others := [doubt for doubt in suspected if not doubt.usual]:
            self.links.append(_Link(partial(_as_seen, stage, self.spec, others)))
        return [doubt.usual for doubt in suspected if doubt.usual]

    def _check(self, checks: list[Usual], seen: Spec) -> None:
        if not checks:
            return
        lows, highs, peaks = zip(*checks, strict=True)
        size, limits = self.spec.size, (float(max(lows)), float(min(highs)), float(max(peaks)))
        arguments = (size, _places(seen, self.spec), *limits)

        def run(values: Array, result: Array) -> bool:
            answer = np.empty(1, UINT8)
            reduce.all_usual(values.ravel(), *arguments, answer)
            return answer.item() == 1

        self.links.append(_Link(run))

    def _map(self, stage: Stage, terms: _Terms) -> bool:
        spec, dtype = self.spec, stage.target.dtype
        inner = spec.lanes(stage.step.per if terms.stacked.shape[2] > 1 else "all")[1]
        interleaved = min(spec.size, 1 << 12) if inner == 1 else 0
        ready = self._once(
            f"{interleaved}", stage, lambda: maps.for_kernel(terms.stacked, dtype, interleaved)
        )
        if ready is None or (dtype.kind != "f" and self.dtype.kind == "f" and self.ends == UNBOUNDED):
            return False
        if terms.reverses_channels:
            self._add(partial(_reverse, spec.planar), spec, self.dtype)
        low, high = self._once("ends", stage, partial(terms.of_ends, self.ends))
        may_overflow = max(-low, high) > _FITS_FLOAT32
        kernel: Callable[..., Any] = (
            partial(overflows, pointwise.affine) if may_overflow else pointwise.affine
        )
        arguments = (ready, inner, *terms.limits)

        def run(values: Array, result: Array) -> bool:
            x, out = values.ravel(), result.ravel()
            return not any(pool.split(partial(kernel, x, out, *arguments), len(x)))

        self._add(run, spec, dtype)
        if (low, high) != UNBOUNDED:  # Limits do not rule out a missing value.
            floor, ceiling = terms.limits
            low, high = min(max(low, floor), ceiling), max(min(high, ceiling), floor)
        self.ends = low, high
        return True


def _same_places(one: Spec, other: Spec) -> bool:
    """Whether both hold each value at the same place."""
    return one.channels == other.channels and (one.planar == other.planar or one.channels == 1)


def _places(seen: Spec, held: Spec) -> Array:
    """Where the few values that a step would look at in a sample like `seen` are in one like `held`."""
    places, pixels = units.places(seen.size), seen.size // seen.channels
    if _same_places(seen, held):
        return places
    channel, pixel = np.divmod(places, pixels) if seen.planar else np.divmod(places, seen.channels)[::-1]
    return np.asarray(channel * pixels + pixel if held.planar else pixel * held.channels + channel)


def _rules_out(ends: Ends, doubt: Doubt) -> bool:
    usual = doubt.usual
    return usual is not None and usual.low <= ends[0] and ends[1] <= usual.high and usual.peak < 0


def _as_seen(stage: Stage, held: Spec, doubts: Sequence[Doubt], values: Array, result: Array) -> bool:
    """Whether no doubt picks a sample, with the channels where the step would have met them."""
    batch = Batch(values, stage.spec)
    if not _same_places(stage.spec, held):
        moved = Batch(values, held).arranged(planar=False).values[..., : stage.spec.channels]
        batch = Batch(moved, stage.spec._replace(planar=False)).arranged(stage.spec.planar)
    return not any(np.count_nonzero(doubt.find(batch)) for doubt in doubts)


def _reverse(planar: bool, values: Array, result: Array) -> bool:
    maps.reverse_channels(values, result, planar)
    return True


def _table_of(stages: Sequence[Stage], channels: int) -> Array | None:
    """What the stages make of each byte, as (1, lanes, 256). None if any level could call for a notice."""
    values = np.repeat(np.arange(256, dtype=UINT8), channels).reshape(1, 256, channels)
    for stage in stages:
        step, params = stage.step, stage.params or {}
        terms = step.affine(params, stage.spec, stage.target.spec)
        if step.per == "pixel" or not (terms or step.pointwise) or (terms and terms.reverses_channels):
            return None
        if not all(_rules_out((values.min(), values.max()), doubt) for doubt in stage.doubts):
            return None
        as_row: dict[str, Any] = {"shape": (256,), "channels": channels, "planar": False}
        target = stage.target._replace(spec=stage.target.spec._replace(**as_row), lazy=False)
        values = step.apply(Batch(values, stage.spec._replace(**as_row)), params, target).values
    table = values.transpose(0, 2, 1)
    return np.ascontiguousarray(table[:, :1] if (table == table[:, :1]).all() else table)
