"""Run a recipe on a caller's array, straight into the result."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from imnorm.engine import fitting, groups, layouts
from imnorm.engine.blocks import Block, Note, Stream
from imnorm.engine.given import FileLoader
from imnorm.engine.passes import process
from imnorm.engine.reading.inputs import Input, Opener, for_kernels
from imnorm.engine.recipe import Recipe
from imnorm.engine.rendering import Rendering
from imnorm.engine.writing.side_files import SideFiles
from imnorm.errors import InputError, UsageError
from imnorm.io import formats
from imnorm.io.python_inputs import array_source
from imnorm.kernels.jit import Array
from imnorm.kernels.machine import usable_memory
from imnorm.settings import Reading
from imnorm.steps.base import Measure, Situation
from imnorm.steps.batch import KERNEL_TYPES, UINT8, Batch, Spec
from imnorm.steps.learner import saves_files


def open_array(
    x: Any, reading: Reading, hints: Sequence[str], like: Spec | None = None, with_alpha: bool = False
) -> Input:
    source = array_source(x, with_alpha)
    return Input(0, source, formats.open_source(source, reading), Opener(reading, hints, like))


def settled(recipe: Recipe, spec: Spec, reading: Reading) -> tuple[Recipe, bool]:
    """The recipe with its files read and its defaults settled, and whether it uses any file."""
    with FileLoader(reading, spec) as loader:
        recipe = recipe.loaded(loader).settled(Situation(spec))
    return recipe, bool(loader.files) or saves_files(recipe.steps)


def fitted(recipe: Recipe, opened: Input, notes: list[Note]) -> Recipe:
    """A settled recipe with all that it learns from the array."""
    spec = opened.spec
    if not opened.rows:
        if saves_files(recipe.steps):
            raise InputError("an empty batch has no mean image to save; give some samples")
        return recipe
    if recipe.uses_matmul:
        fitting.check_memory(recipe, spec, len(opened.rows), usable_memory())
    side_files = SideFiles(recipe.steps, overwrite=False) if saves_files(recipe.steps) else None
    if side_files:
        side_files.check([])
    for number in () if _learns_as_it_runs(recipe, opened) else recipe.unfitted:

        def run_pass(measure: Measure, recipe: Recipe = recipe, number: int = number) -> Any:
            return process(_stream(opened, recipe), recipe, fitting.Learn(recipe, number, measure, False), [])

        recipe.learners[number].check_sample_count(len(opened.rows))
        recipe = fitting.fit_step(recipe, number, spec, run_pass)
    if side_files:
        side_files.write(recipe, spec)
    notes += map(Note, recipe.notices(spec))
    return recipe


def _learns_as_it_runs(recipe: Recipe, opened: Input) -> bool:
    """Whether the dataset is one block of levels, which can give a pointwise step no cause for a notice."""
    steps = [recipe.steps[number] for number in recipe.unfitted]
    if not all(step.pointwise and step.per != "pixel" for step in steps):
        return False
    has_levels = opened.spec.integer_levels and opened.is_as_stored and not opened.reader.is_masked
    return has_levels and len(_stream(opened, recipe).rows) == 1


class Call:
    """A recipe made ready for arrays of one shape and type."""

    def __init__(self, recipe: Recipe, opened: Input, dtype: Any, out_layout: str | None = None) -> None:
        """`out_layout` is that of a batch of results, where it is not the input's."""
        layout, planar = opened.layout or "", None
        if out_layout:
            layout, planar = out_layout if layout[0] == "n" else out_layout[1:], layouts.is_planar(out_layout)
        if dtype is None and opened.nodata is None and opened.reader.is_masked:
            dtype = recipe.plan(opened.spec).result.floats  # Masked values come back as NaN.
        rendering = Rendering(dtype=_result_type(dtype), planar=planar, nodata=opened.nodata)
        self.recipe, self.plan = recipe, recipe.plan(opened.spec, rendering=rendering)
        self.shape = layouts.join(len(opened.rows), self.plan.result, layout)
        self._unfolds = not out_layout and len(self.plan.result.shape) == 2

    def run(self, opened: Input, notes: list[Note], out: Array | None, fuse: bool = True) -> Array:
        if not (opened.view.folding and self._unfolds):
            return self._run(opened, notes, out, fuse)
        result = opened.view.folding.unfolded(self._run(opened, notes, None, fuse))
        if out is None:
            return result
        self._check_out(out, result.shape)
        out[...] = result
        return out

    def _check_out(self, out: Array, shape: tuple[int, ...]) -> None:
        fits = isinstance(out, np.ndarray) and (out.shape, out.dtype) == (shape, self.plan.dtype)
        if not (fits and out.flags.writeable):
            raise UsageError(f"out must be a writable {self.plan.dtype} array of shape {shape}")

    def _run(self, opened: Input, notes: list[Note], out: Array | None, fuse: bool) -> Array:
        plan, shape = self.plan, self.shape
        if out is not None:
            self._check_out(out, shape)
        result = out
        if (
            result is None
            or not result.flags.carray
            or np.may_share_memory(result, opened.reader.read(()).pixels)
        ):
            result = np.empty(shape, plan.dtype.newbyteorder("="))
        samples = np.asarray(result).reshape(len(opened.rows), *plan.result.sample_shape)

        run_plan = plan.run if fuse else plan.run_in_turn

        def run(block: Block) -> None:
            run_plan(block, notes, samples[block.first : block.first + block.samples])

        if opened.rows:
            notes += map(Note, opened.notices)
            with np.errstate(all="ignore"):
                stream = _stream(opened, self.recipe)
                list(groups.with_groups_learned(stream, self.recipe, None).map(run))
        if out is None or out is result:
            return result
        out[...] = result
        return out


class Repeat:
    """A call again, on other values of the same shape and type. They make one block, and need no opening."""

    def __init__(self, call: Call, blank: Input, notes: Sequence[Note]) -> None:
        """`blank` is an input like those, and `notes` are given every time."""
        self._plan, self._shape, self._inputs = call.plan, call.shape, [blank]
        self._spec, self._notes = blank.spec, [*notes, *map(Note, blank.notices)]
        self._batch_shape = (len(blank.rows), *blank.spec.sample_shape)
        self._is_kernel_type = blank.reader.dtype in KERNEL_TYPES
        self._fused = call.plan.fused(for_kernels(np.zeros(0, blank.reader.dtype), blank.spec).dtype)
        if not self._fused and len(blank.rows) == 1 and blank.reader.dtype == UINT8:
            self._fused = call.plan.fused_for_one_picture()

    @staticmethod
    def suits(call: Call, opened: Input) -> bool:
        is_plain = opened.is_as_stored and not opened.reader.is_masked and call.plan.dtype.isnative
        return is_plain and len(opened.rows) > 0 and len(_stream(opened, call.recipe).rows) == 1

    def run(self, x: Array, notes: list[Note]) -> Array:
        flags, plan = x.flags, self._plan
        if self._is_kernel_type and flags.c_contiguous and flags.aligned:
            values = x.reshape(self._batch_shape)
        else:
            values = for_kernels(x, self._spec)
        notes += self._notes
        result = np.empty(self._shape, plan.dtype)
        if not (self._fused and self._fused.run(values, result)):
            samples = result.reshape(len(values), *plan.result.sample_shape)
            with np.errstate(all="ignore"):
                plan.run_in_turn(Block(Batch(values, self._spec), self._inputs), notes, samples)
        return result


def without_values(opened: Input) -> Input:
    """An input like this one that does not keep the caller's array alive."""
    blank = copy.copy(opened)
    blank.source = array_source(np.broadcast_to(np.zeros((), opened.reader.dtype), opened.reader.shape))
    blank.reader = formats.open_source(blank.source, Reading())
    return blank


def _stream(opened: Input, recipe: Recipe) -> Stream:
    most = 1 if opened.view.folding else recipe.plan(opened.spec).rows
    rows = groups.cut_rows(len(opened.rows), most, recipe.batch_size)
    return Stream([opened], rows, lambda number: opened.read(rows[number]))


def _result_type(dtype: Any) -> str | None:
    if dtype is None:
        return None
    try:
        stored = np.dtype(dtype)
        if stored.kind in "uif" and stored.itemsize <= 8:
            return stored.str
    except TypeError:
        pass
    raise UsageError(f"the result's type must be a NumPy integer or float of at most 64 bits, not {dtype}")
