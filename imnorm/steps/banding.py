"""How each step works on an image that comes a band of rows at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from imnorm.kernels import contrast
from imnorm.steps import measures
from imnorm.steps.base import Doubt, Measure, Params, Step, drive
from imnorm.steps.batch import Batch, Spec, Target
from imnorm.steps.lcn import Lcn
from imnorm.steps.learner import Learner
from imnorm.steps.resampling import Axis, exact_taps
from imnorm.steps.resize import Resize
from imnorm.steps.summaries import merged

# One pass: gives what a function makes of each band's input and of the rows of its result.
Pass = Callable[[Callable[[Batch, range], Any]], Iterator[Any]]


class Banding:
    """A step bound to the spec of the whole image. This one maps each pixel by itself."""

    held_bytes = 0  # What it has learned takes this much.

    def __init__(self, step: Any, spec: Spec) -> None:
        self.step, self.spec = step, spec

    def needs(self, rows: range) -> range:
        """The rows of the input that these rows of the result depend on."""
        return rows

    def learn(self, run_pass: Pass) -> Params | None:
        """What it takes from the whole image, if anything."""
        step = self.step
        if not (isinstance(step, Learner) and step.scope):
            return None
        if "scope" in step.options._fields:  # An image's own values would be expected all at once.
            step = step.with_options(scope="stack")

        def summary_of(measure: Measure) -> Any:
            return functools.reduce(
                merged, run_pass(lambda batch, _: measure.summarise(step.entering(batch), 1))
            )

        params: Params = drive(step.learn(self.spec), summary_of)
        return params

    def step_for(self, rows: range, params: Params | None) -> Step:
        """The step that makes these rows from those that they need."""
        step: Step = self.step
        return step


class Framing(NamedTuple):
    step: Step
    kept: slice  # Of the rows that it gives.
    above: int  # Rows of zeros before those.
    height: int


class Framed(Step[Framing]):
    """Another step, whose result is cut or padded to a band."""

    name = "band"

    def plan(self, spec: Spec) -> Spec:
        return with_height(self.options.step.plan(spec), self.options.height)

    def scratch_bytes(self, spec: Spec) -> int:
        step = self.options.step
        return step.scratch_bytes(spec) + step.plan(spec).size * spec.work.itemsize

    def doubts(self, spec: Spec, params: Params) -> Iterable[Doubt]:
        return self.options.step.doubts(spec, params)

    def apply(self, batch: Batch, params: Params, target: Target) -> Batch:
        return self.framed(self.options.step.apply(batch, params, self._inner(batch, target)))

    def apply_with_alpha(
        self, batch: Batch, alpha: Batch, params: Params, target: Target
    ) -> tuple[Batch, Batch | None]:
        result, opacity = self.options.step.apply_with_alpha(batch, alpha, params, self._inner(batch, target))
        return self.framed(result), opacity and self.framed(opacity)

    def _inner(self, batch: Batch, target: Target) -> Target:
        return target._replace(spec=self.options.step.plan(batch.spec), out=None, lazy=False)

    def framed(self, batch: Batch) -> Batch:
        _, kept, above, height = self.options

        def frame(array: Any, axis: int) -> Any:
            part = array[(*[slice(None)] * axis, kept)]
            padding = [(0, 0)] * part.ndim
            padding[axis] = above, height - above - part.shape[axis]
            return np.pad(part, padding) if any(padding[axis]) else np.ascontiguousarray(part)

        mask = None if batch.mask is None else frame(batch.mask, 1)
        return Batch(
            frame(batch.values, 2 if batch.spec.planar else 1), with_height(batch.spec, height), mask
        )


class _LcnWithFloor(Lcn):
    """Its floor is the mean deviation of the whole image."""

    def apply(self, batch: Batch, params: Params, target: Target) -> Batch:
        return self.statistic(batch, contrast.NORMALISED, target.floating(), self.learned.given["floor"])


class LcnBanding(Banding):
    def needs(self, rows: range) -> range:
        radius = self.step.options.window // 2
        return range(max(rows.start - radius, 0), min(rows.stop + radius, self.spec.shape[0]))

    def learn(self, run_pass: Pass) -> Params | None:
        if self.step.options.floor != "mean":
            return None

        def summarise(batch: Batch, rows: range) -> Any:
            target = Target.working(self.step.plan(batch.spec))
            deviation = self.step.statistic(batch, contrast.DEVIATION, target)
            return measures.moments(self.step_for(rows, None).framed(deviation), 1, "all")

        return {"floor": functools.reduce(merged, run_pass(summarise)).mean[:, 0]}

    def step_for(self, rows: range, params: Params | None) -> Framed:
        step = _LcnWithFloor(self.step.options).with_learned(given=params) if params else self.step
        halo = rows.start - self.needs(rows).start
        return Framed(Framing(step, slice(halo, halo + len(rows)), 0, len(rows)))


class _ResizeOfBand(Resize):
    geometry: list[Axis]

    def axes(self, spec: Spec) -> list[Axis]:
        return self.geometry

    def plan(self, spec: Spec) -> Spec:
        return spec._replace(shape=tuple(axis.final for axis in self.geometry), integer_levels=False)


class ResizeBanding(Banding):
    def __init__(self, step: Resize, spec: Spec) -> None:
        super().__init__(step, spec)
        self._rows, self._columns = step.axes(spec)
        self._starts, weights = exact_taps(self._rows, step.options.filter)
        self._taps = weights.shape[1]

    def _shown(self, rows: range) -> range:
        """Which of the picture's kept rows these are. For mere padding, the nearest one stands in."""
        before, count = self._rows.kept.start, len(self._starts)
        first = min(max(rows.start - before, 0), count - 1)
        return range(first, max(min(rows.stop - before, count), first + 1))

    def needs(self, rows: range) -> range:
        shown, spare = self._shown(rows), 1  # Rounding may move a window by a row.
        start, stop = int(self._starts[shown[0]]), int(self._starts[shown[-1]]) + self._taps
        return range(max(start - spare, 0), min(stop + spare, self._rows.length))

    def step_for(self, rows: range, params: Params | None) -> Step:
        whole, shown, given = self._rows, self._shown(rows), self.needs(rows)
        skipped, begin = max(whole.skipped, 0) + shown.start, whole.begin - given.start
        if whole.is_copied:
            skipped, begin = skipped - given.start, 0.0
        axis = whole._replace(length=len(given), begin=begin, final=len(shown), skipped=skipped)
        step = _ResizeOfBand(self.step.options)._replace(geometry=[axis, self._columns])
        above = whole.kept.start + shown.start - rows.start
        if not 0 <= above < len(rows):
            return Framed(Framing(step, slice(0), 0, len(rows)))
        return Framed(Framing(step, slice(None), above, len(rows)))


def with_height(spec: Spec, height: int) -> Spec:
    return spec._replace(shape=(height, *spec.shape[1:]))
