"""Take an image that is too large for memory through a recipe, a band of rows at a time.

Each step that learns from the image makes its passes first. Once a resize has made the image small, the bands
are put together, and the other steps run as usual.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from imnorm.engine import groups
from imnorm.engine.blocks import Block, Note, Stream
from imnorm.engine.plan import NO_VALUES, Plan
from imnorm.engine.reading.inputs import Input
from imnorm.engine.reading.oversize import NeedsWhole, take_whole
from imnorm.engine.reading.slabs import Slabs
from imnorm.engine.recipe import Recipe
from imnorm.engine.rendering import VIEWING_NOTICE, Rendering
from imnorm.io import stores
from imnorm.io.bands import Bands
from imnorm.kernels import pool
from imnorm.steps.banded import banding_of
from imnorm.steps.banding import Banding, with_height
from imnorm.steps.base import Params
from imnorm.steps.batch import Batch, Spec

if TYPE_CHECKING:
    from imnorm.engine.passes import Work

_BAND_BYTES = 48 << 20
_COPIES_TO_ENCODE = 4
_LIBRARY_BYTES = 64 << 20  # GDAL or zarr, with its buffers.


def results(
    stream: Stream, recipe: Recipe, work: Work, notes: list[Note]
) -> Generator[Any, None, None] | None:
    """What `work.of_block` gives for each sample, or None if the image has to be taken whole after all."""
    said: list[Note] = []
    made = _results(stream, recipe, work, said)
    try:
        first = list(itertools.islice(made, 1))  # Nothing is written before this.
    except NeedsWhole as reason:
        take_whole(stream.inputs[0], reason)
        return None

    def all_results() -> Generator[Any, None, None]:
        with contextlib.closing(made):
            try:
                while first:
                    yield first.pop()
                yield from made
            finally:
                notes.extend(said)

    return all_results()


def _results(stream: Stream, recipe: Recipe, work: Work, notes: list[Note]) -> Generator[Any, None, None]:
    """A block that is too large has `bands` for its values."""
    (opened,) = stream.inputs
    opened.decoded = None
    stream = stream._replace(rows=[range(sample, sample + 1) for sample in range(len(opened.rows))])
    bandings, rendering = _bandings(opened, recipe), work.rendering(opened)
    scenes = [Scene(opened, sample, recipe, bandings, notes) for sample in range(len(opened.rows))]
    stops = [len(recipe.steps) if stop is None else stop for stop in work.stops]
    ends_small = len(bandings) < len(recipe.steps) or _is_small(opened, recipe, len(bandings))
    in_bands = [stop for stop in stops if stop < len(bandings) or not ends_small]
    if in_bands and not work.takes_bands:
        raise NeedsWhole(opened, recipe, "this command needs it whole")
    is_gathered = bool(in_bands and rendering and not rendering.format.in_bands)
    if is_gathered and rendering:
        plan = recipe.plan(opened.spec, rendering=rendering)
        if _COPIES_TO_ENCODE * plan.result.size * plan.dtype.itemsize > opened.room:
            cause = f"{rendering.format.name.upper()} is written whole"
            raise NeedsWhole(opened, recipe, cause, "use --format tiff|npy")
    for number, step in enumerate(recipe.steps[: min(stops[-1], len(bandings))]):
        for group in groups.of_blocks(stream, step) or [[sample] for sample in range(len(scenes))]:
            _learn([scenes[sample] for sample in group], number)

    for sample in work.wants(stream) or range(len(scenes)):
        scene, blocks, small = scenes[sample], [], None
        for stop in stops:
            if stop in in_bands:
                blocks.append((scene.gathered if is_gathered else scene.in_bands)(stop, rendering))
                continue
            small = small or scene.gathered(len(bandings), None)
            small = recipe.plan(small.batch.spec, small.done, stop, rendering).run(small, notes)
            blocks.append(small)
        yield work.of_block(*blocks)


def _bandings(opened: Input, recipe: Recipe) -> list[Banding]:
    """Of the steps up to where the image is small."""
    if opened.has_mask:
        raise NeedsWhole(opened, recipe, "a --mask is read whole", "mark what to leave out with --nodata")
    bandings: list[Banding] = []
    for number, step in enumerate(recipe.steps):
        if _is_small(opened, recipe, number):
            break
        banding = banding_of(step.for_input(opened.spec), recipe.spec_before(number, opened.spec))
        if isinstance(banding, str):
            raise NeedsWhole(opened, recipe, f"{banding} needs it whole", "put resize before that step")
        bandings.append(banding)
    return bandings


def _is_small(opened: Input, recipe: Recipe, done: int) -> bool:
    """Whether the steps from here on can take each sample whole, and by itself."""
    if not (done and recipe.steps[done - 1].resizes):
        return False
    if len(opened.rows) > 1 and any(
        step.scope not in (None, "image", "dataset") for step in recipe.steps[done:]
    ):
        return False
    spec = recipe.spec_before(done, opened.spec)
    needed = max(recipe.plan(spec, done).footprint, 2 * spec.size * spec.work.itemsize)
    return needed <= opened.room // 2


def _learn(scenes: Sequence[Scene], number: int) -> None:
    """One step learns from the bands of all these samples."""
    banding = scenes[0].bandings[number]

    def run_pass(function: Callable[[Batch, range], Any]) -> Iterator[Any]:
        for scene in scenes:
            yield from scene.map(number, None, lambda block, rows: function(block.batch, rows), banding)

    if (params := banding.learn(run_pass)) is not None:
        for scene in scenes:
            scene.known[number] = params


class Scene:
    """One sample, and what the steps have learned from it."""

    def __init__(
        self, opened: Input, sample: int, recipe: Recipe, bandings: Sequence[Banding], notes: list[Note]
    ) -> None:
        self._opened, self._sample, self._recipe, self._notes = opened, sample, recipe, notes
        self.bandings = bandings
        self.known: dict[int, Params] = {}
        self._said: set[str] = set()

    def in_bands(self, stop: int, rendering: Rendering | None) -> Block:
        """The block after these steps, whose bands are made anew whenever they are asked for."""
        opened = self._opened
        plan = self._recipe.plan(opened.spec, 0, stop, rendering)
        spec = plan.result

        def map_bands(function: Callable[[Block], Any]) -> Iterator[Any]:
            return self.map(stop, rendering, lambda block, _: function(block))

        planes = spec.channels if spec.planar else 0
        values = Bands(
            (1, *spec.sample_shape), plan.dtype, lambda: map_bands(lambda band: band.page(0)), planes
        )
        batch = Batch(values.as_array(), spec)
        keeps_alpha = opened.reader.has_alpha and opened.keeps_alpha
        if keeps_alpha or rendering:  # One row tells whether bands will do, and whether a step uses up alpha.
            with contextlib.closing(self.map(stop, rendering, lambda block, _: block, most=1)) as first:
                keeps_alpha = next(first).alpha is not None
        alpha = batch if keeps_alpha else None
        return Block(batch, [opened], self._sample, alpha, stop, self.known, map_bands)

    def gathered(self, stop: int, rendering: Rendering | None) -> Block:
        """The block after these steps, whole."""
        height = self._recipe.spec_before(stop, self._opened.spec).shape[0]
        batch = alpha = None
        for band, rows in self.map(stop, rendering, lambda block, rows: (block, rows)):
            batch = _placed(band.batch, rows, batch, height)
            alpha = band.alpha and _placed(band.alpha, rows, alpha, height)
        assert batch
        return Block(batch, [self._opened], self._sample, alpha, stop, self.known)

    def map(
        self,
        stop: int,
        rendering: Rendering | None,
        function: Callable[[Block, range], Any],
        measured_by: Banding | None = None,
        most: int | None = None,
    ) -> Generator[Any, None, None]:
        """Run `function` on the bands after these steps, in parallel. The results come in order.

        A step that measures them gets its halo too. `most` is a limit on the rows.
        """
        slabs = Slabs(self._opened, self._sample, self._opened.room)
        height = most or self._recipe.spec_before(stop, self._opened.spec).shape[0]

        def prepared(rows: range) -> tuple[range, Plan]:
            return self._plan(measured_by.needs(rows) if measured_by else rows, stop, rendering)

        def cost(count: int) -> int:
            start = max(height - count, 0) // 2
            return self._cost(*prepared(range(start, min(start + count, height))))

        count, window = self._sized(cost, height, slabs.bytes, self._writing_bytes(stop, rendering))
        bands = [range(start, min(start + count, height)) for start in range(0, height, count)]
        wanted = [self._needs(measured_by.needs(rows) if measured_by else rows, stop)[0] for rows in bands]
        found: Counter[Note] = Counter()

        def run(number: int) -> tuple[Any, list[Note]]:
            given, plan = prepared(bands[number])
            notes: list[Note] = []
            block = plan.run_in_turn(slabs.block(given)._replace(known=self.known), notes)
            return function(block, bands[number]), notes

        with contextlib.closing(slabs.rounds(wanted)) as rounds:
            for numbers in rounds:
                with contextlib.closing(pool.ordered(run, numbers, window)) as done:
                    for result, notes in done:
                        if any(note.text == VIEWING_NOTICE for note in notes):
                            cause = "its result does not fit the output's type"
                            raise NeedsWhole(self._opened, self._recipe, cause, "end the recipe with minmax")
                        found.update(set(notes))
                        yield result
        if not (measured_by or most):
            self._tell(found, len(bands), prepared(bands[0])[1])

    def _needs(self, rows: range, stop: int) -> list[range]:
        """The rows that each step takes, and then those of the result."""
        backwards = itertools.accumulate(
            reversed(self.bandings[:stop]), lambda later, banding: banding.needs(later), initial=rows
        )
        return list(backwards)[::-1]

    def _plan(self, rows: range, stop: int, rendering: Rendering | None) -> tuple[range, Plan]:
        """The rows to read, and the plan that makes these of them."""
        given, *made = self._needs(rows, stop)
        steps = [self.bandings[at].step_for(each, self.known.get(at)) for at, each in enumerate(made)]
        return given, Plan(steps, 0, with_height(self._opened.spec, len(given)), rendering, {})

    def _cost(self, given: range, plan: Plan) -> int:
        """The memory that one band takes, with room to measure or store its result."""
        opened, result = self._opened, plan.result
        reading = opened.reading_bytes() * len(given) // opened.spec.shape[0]
        return plan.footprint + reading + result.size * result.work.itemsize

    def _writing_bytes(self, stop: int, rendering: Rendering | None) -> int:
        """A writer of tiles gathers a row of them."""
        opened = self._opened
        if not rendering or rendering.format.is_array or not (opened.is_scene or rendering.format.is_store):
            return 0
        plan = self._recipe.plan(opened.spec, 0, stop, rendering)
        rows = stores.CHUNK_SIDE if rendering.format.is_store else opened.band_rows()
        tiles = with_height(plan.result, min(rows, plan.result.shape[0]))
        return tiles.size * (plan.dtype.itemsize + opened.is_masked)

    def _sized(
        self, cost: Callable[[int], int], height: int, slab_bytes: int, writing_bytes: int
    ) -> tuple[int, int]:
        """How many rows a band has, which --jobs has no say in, and how many bands may be in flight."""
        opened, least = self._opened, cost(1)
        free = opened.room - slab_bytes - sum(banding.held_bytes for banding in self.bandings)
        if least > free:
            if slab_bytes > opened.room // 2:
                cause = f"its rows are stored {opened.band_rows():,} together"
                raise NeedsWhole(opened, self._recipe, cause, "save it in smaller tiles or strips")
            raise NeedsWhole(opened, self._recipe, "even one row of the result takes more than that")
        if writing_bytes > opened.room:
            raise NeedsWhole(opened, self._recipe, "even one row of the output's tiles takes more than that")
        uses_library = writing_bytes or opened.is_scene or opened.format.is_store
        reserved = writing_bytes + (_LIBRARY_BYTES if uses_library else 0)
        free = max(free - reserved, min(free, _BAND_BYTES), least)
        limit, count = min(least + max(_BAND_BYTES, least), max(free // 3, min(2 * least, free))), 1
        while count < height and cost(2 * count) <= limit:
            count *= 2
        return count, max(min(free // cost(count), pool.jobs() + 1), 1)

    def _tell(self, found: Counter[Note], bands: int, plan: Plan) -> None:
        """A band may well be empty or dark, so what is said of its values must hold for most of the image."""
        of_values = {doubt.text for stage in plan.stages for doubt in stage.doubts if doubt.usual}
        for note, count in found.items():
            least = bands if note.text == NO_VALUES else bands / 2 if note.text in of_values else 1
            if count >= least and note.text not in self._said:
                self._said.add(note.text)
                self._notes.append(note)


def _placed(band: Batch, rows: range, whole: Batch | None, height: int) -> Batch:
    """`whole` with the band in its place. Bands may differ in type, where only some have gaps."""
    spec: Spec = with_height(band.spec, height)
    values = whole.values if whole else np.empty((1, *spec.sample_shape), band.values.dtype)
    values = values.astype(np.promote_types(values.dtype, band.values.dtype), copy=False)
    planes = [slice(None)] * (2 if spec.planar else 1)
    values[(*planes, slice(rows.start, rows.stop))] = band.values
    mask = None
    if band.mask is not None:
        mask = whole.mask if whole and whole.mask is not None else np.ones((1, *spec.shape), bool)
        mask[:, rows.start : rows.stop] = band.mask
    return Batch(values, spec, mask)
