"""A `Plan` is a recipe bound to one kind of input and one kind of result. It never changes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from imnorm.engine.blocks import Block, Note
from imnorm.engine.fusing import Fused, fuse, fuse_learner
from imnorm.engine.rendering import Rendering, converted_alpha
from imnorm.engine.stages import Stage
from imnorm.kernels.jit import Array
from imnorm.steps import maps
from imnorm.steps.base import Params, Step, drive
from imnorm.steps.batch import KERNEL_TYPES, Batch, DType, Spec, Target
from imnorm.steps.learner import Learner

# What travels at once. Neither --jobs nor --memory has a say, so neither changes a result.
_BLOCK_BYTES = 12 << 20
_ROWS_A_PRODUCT = 256  # With far fewer, a matrix product waits on memory.
_PRODUCT_BYTES = 64 << 20
NO_VALUES = "every value of an image is missing (NaN or no-data), so its result is too; check the file"
_UNMARKED = (
    "masked pixels were stored as 0, since the output cannot mark them; "
    "--format tiff keeps the mask, and --dtype float32 makes them NaN"
)


class Plan:
    """Without a `rendering`, the result stays in the type that steps work in."""

    def __init__(
        self,
        steps: Sequence[Step],
        start: int,
        spec: Spec,
        rendering: Rendering | None,
        shared: dict[Any, Any],
    ) -> None:
        """`steps` are those of the recipe from the one numbered `start` on. All its plans get `shared`."""
        self.rendering, steps = rendering, [step.for_input(spec) for step in steps]
        self._steps, self._start, self._spec, self._shared = steps, start, spec, shared
        self.stop = start + len(steps)
        self._fused: dict[DType, Fused | None] = {}

        # The most memory that one sample takes on its way through, its result included.
        self.footprint = stored = spec.size * spec.source.dtype.itemsize
        needs_no_copy = start == 0 and spec.source.dtype in KERNEL_TYPES
        held = 0 if needs_no_copy else spec.size * spec.work.itemsize
        self._specs: list[tuple[Spec, Spec, Spec]] = []  # What each step sees, gives and hands on.
        for step in steps:
            scratch, seen = step.scratch_bytes(spec), _seen_by(step, spec)
            produced = step.plan(seen)
            planar = spec.planar and bool(produced.shape)
            spec = produced if produced.planar == planar else produced._replace(planar=planar)
            self._specs.append((seen, produced, spec))
            result = spec.size * spec.work.itemsize
            self.footprint = max(self.footprint, stored + held + result + scratch)
            held = result

        self.rows = max(_BLOCK_BYTES // self.footprint, 1)  # How many samples go into one block.
        if any(step.uses_matmul for step in steps):
            self.rows = max(self.rows, min(_ROWS_A_PRODUCT, _PRODUCT_BYTES // self.footprint))
        self.result = rendering.arranged(spec) if rendering else spec
        self.dtype = rendering.stored(spec) if rendering else spec.work
        self._final = rendering.target(spec) if rendering else Target.working(spec)
        self._stages: list[Stage] | None = None

    @property
    def stages(self) -> list[Stage]:
        """Made when first needed, since many a plan is asked only for its sizes."""
        if self._stages is None:
            self._stages = list(map(self._stage, range(len(self._steps))))
        return self._stages

    def _stage(self, at: int) -> Stage:
        step, (seen, produced, result) = self._steps[at], self._specs[at]
        if produced != result:
            target = Target.working(produced)
        elif at + 1 < len(self._steps):
            target = Target(produced, produced.work, lazy=_takes_table(self._steps[at + 1]))
        else:
            target = self._final
        params = step.params if step.params is not None or step.scope else {}
        doubts = () if params is None else tuple(step.doubts(seen, params))
        return Stage(self._start + at, step, seen, target, result, params, doubts)

    def fused(self, dtype: DType) -> Fused | None:
        """The whole plan as ready kernels, for values of this type without a mask or alpha, if it can be."""
        if dtype not in self._fused:
            final, fused = self._final, None
            if final.dtype == self.dtype and not (self.rendering and self.rendering.gaps):
                fused = fuse(self.stages, self._spec, dtype, final._replace(spec=self.result), self._shared)
            self._fused[dtype] = fused
        return self._fused[dtype]

    def fused_for_one_picture(self) -> Fused | None:
        """As `fused` for bytes, where a lone step learns from the picture. What it learns is not kept."""
        if len(self.stages) != 1 or self._final.dtype != self.dtype:
            return None
        return fuse_learner(self.stages[0], self._final._replace(spec=self.result))

    def run(self, block: Block, notes: list[Note], out: Array | None = None) -> Block:
        """The block after the steps. If `out` is given, the result is put there."""
        batch = block.batch
        if batch.mask is None and not block.alpha and (fused := self.fused(batch.values.dtype)):
            values = out
            if values is None or values.dtype != self.dtype or not values.flags.carray:
                values = np.empty((len(batch.values), *self.result.sample_shape), self.dtype)
            if fused.run(batch.values, values):
                if out is not None and out is not values:
                    out[...] = values
                batch = Batch(values, self.result)
                return Block(batch, block.inputs, block.first, None, self.stop, block.known)
        return self.run_in_turn(block, notes, out)

    def run_in_turn(self, block: Block, notes: list[Note], out: Array | None = None) -> Block:
        """As `run`, one step at a time."""
        batch, alpha, known, stages = block.batch, block.alpha, block.known, self.stages
        if stages and block.done == 0 and (empty := _without_values(batch)) is not None:
            _note(notes, block, NO_VALUES, empty)
        for stage in stages:
            step, target, params, doubts = stage.step, stage.target, stage.params, stage.doubts
            if params is None:
                params = known.get(stage.number)
            batch = entering(step, batch, params)
            if params is None:
                params = _learn_from(block, batch, step)
                known = {**known, stage.number: params}
            for doubt in step.doubts(batch.spec, params) if stage.params is None else doubts:
                _note(notes, block, doubt.text, doubt.find(batch))
            if out is not None and stage is stages[-1] and self._writes_into(out, target):
                target = target._replace(out=out)
            if alpha:
                batch, alpha = step.apply_with_alpha(batch, alpha, params, target)
            else:
                batch = step.apply(batch, params, target)
            if target.spec.planar != stage.result.planar:
                batch = batch._replace(spec=target.spec).arranged(stage.result.planar)
            if batch.spec is not stage.result:
                batch = Batch(batch.values, stage.result, batch.mask, batch.table)
        if self.rendering:
            present: Any = None
            if self.rendering.gaps:
                batch = maps.convert(batch, self._final)
                present = np.isfinite(batch.values).any(axis=1 if batch.spec.planar else -1)
                if self.rendering.gaps == "unmarked" and not self.rendering.has_value_for_gaps(self.dtype):
                    _note(notes, block, _UNMARKED, ~present.reshape(len(present), -1).all(axis=1))
                if alpha:  # A resize leaves some of it at the edge of a gap.
                    alpha = alpha._replace(values=alpha.values * present[..., None])
            values = batch.values
            if batch.table is not None or values.dtype != self.dtype or self._final.dtype != self.dtype:
                values = self.rendering.finish(maps.convert(batch, self._final), self.dtype, notes)
            batch = Batch(values, self._final.spec, present).arranged(self.result.planar)
            alpha = alpha and converted_alpha(alpha, self.dtype)
        if out is not None and not np.may_share_memory(batch.values, out):
            out[...] = batch.values
        return Block(batch, block.inputs, block.first, alpha, self.stop, known)

    def _writes_into(self, out: Array, target: Target) -> bool:
        is_final = target.spec == self.result and target.dtype == self.dtype
        return is_final and target.dtype == out.dtype and out.flags.carray


def entering(step: Step, batch: Batch, params: Params | None) -> Batch:
    """The batch as a step learns from it and transforms it."""
    if batch.spec.channels == 1 and step.accept(batch.spec, params).channels == 3:
        batch = batch.as_colour()
    batch = step.entering(batch)
    return batch.arranged(planar=False) if step.per == "pixel" else batch


def _seen_by(step: Step, spec: Spec) -> Spec:
    """Steps that keep pixels apart always see channels last, so that a model serves any layout."""
    spec = step.accept(spec, step.params)
    return spec._replace(planar=False) if step.per == "pixel" else spec


def _takes_table(step: Step) -> bool:
    """Whether the step can work on a table of levels, so that the step before it need touch no pixel."""
    return step.pointwise and not step.scope and step.per != "pixel"


def _learn_from(block: Block, batch: Batch, step: Step) -> Params:
    """What a step learns from groups that lie within one block."""
    if not (step.scope and isinstance(step, Learner)):
        return {}
    groups = block.groups(step)
    return drive(step.learn(batch.spec), lambda measure: measure.summarise(batch, groups))


def _without_values(batch: Batch) -> Array | None:
    """Which samples have no value at all. Their first values nearly always settle it."""
    if batch.values.dtype.kind != "f":
        return None
    rows = batch.values.reshape(len(batch.values), -1)
    if np.isfinite(rows[:, 0]).all():
        return None
    return ~np.any(np.isfinite(rows), axis=1)


def _note(notes: list[Note], block: Block, text: str, samples: Array) -> None:
    if count := np.count_nonzero(samples):
        first, _ = block.origin(int(samples.argmax()))
        notes.append(Note(text, first.source.location, int(count)))
