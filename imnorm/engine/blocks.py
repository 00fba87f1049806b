"""A `Block` is some samples with their origin. A `Stream` is the blocks that are processed together."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from imnorm.io.formats import TIFF
from imnorm.io.reader import Page
from imnorm.kernels import pool
from imnorm.steps.base import Params, Scope, Step
from imnorm.steps.batch import Batch
from imnorm.steps.summaries import merged

if TYPE_CHECKING:
    from imnorm.engine.reading.inputs import Input

R = TypeVar("R")


class Block(NamedTuple):
    """Consecutive samples of one input, or several small inputs of one sample each."""

    batch: Batch
    inputs: Sequence[Input]
    first: int = 0  # How many samples of its input come before it.
    alpha: Batch | None = None
    done: int = 0  # How many steps of the recipe it has been through.
    known: Mapping[int, Params] = {}  # By step, what was learned: ahead, if its group spans several blocks.
    # For an image too large to hold, in place of its values: maps a function over its bands of rows.
    bands: Callable[[Callable[[Block], Any]], Iterator[Any]] | None = None

    def fold(self, summarise: Callable[[Block], Any]) -> Any:
        """Its summary, which is merged from those of its bands if it has any."""
        return functools.reduce(merged, self.bands(summarise)) if self.bands else summarise(self)

    @property
    def samples(self) -> int:
        return len(self.batch.values)

    def page(self, row: int) -> Page:
        """One rendered sample. For a GeoTIFF, its pixels are masked where the batch says they are missing."""
        pixels, present, opened = self.batch.values[row], self.batch.mask, self.inputs[0]
        if present is not None and opened.is_scene and opened.output is TIFF:
            pixels = np.ma.MaskedArray(pixels, np.broadcast_to(~present[row, ..., None], pixels.shape))
        return Page(pixels, self.alpha.values[row, ..., 0] if self.alpha else None)

    def origin(self, row: int) -> tuple[Input, int]:
        """The input that a sample comes from, and its page or row there."""
        if len(self.inputs) > 1:
            return self.inputs[row], 0
        return self.inputs[0], self.inputs[0].rows[self.first + row]

    def groups(self, step: Step, scope: Scope | None = None) -> int:
        """How many of the groups that a step pools over are in the block."""
        scope = scope or step.scope
        if scope == "image" or (scope == "volume" and len(self.batch.spec.shape) == 3):
            return self.samples
        if scope in ("volume", "stack"):
            return len(self.inputs)
        if scope == "batch" and step.batch_size and len(self.inputs) == 1:
            return max(self.samples // step.batch_size, 1)
        return 1

    def by_input(self) -> list[Block]:
        """A block for each input."""
        if len(self.inputs) == 1:
            return [self]
        return [
            Block(self.batch.sample(row), [each], done=self.done, known=self.known)
            for row, each in enumerate(self.inputs)
        ]


class Stream(NamedTuple):
    """The blocks of one input, or blocks of small inputs, which may be a mini-batch."""

    inputs: Sequence[Input]
    rows: Sequence[range]  # For each block, which samples of its input it holds.
    load: Callable[[int], Block]  # Reads a block, given its number.
    window: int | None = None  # How many blocks may be in memory at once.
    bytes_ahead: int = 0  # So much of the results may be made before the first is used.

    @classmethod
    def of(cls, blocks: Sequence[Block]) -> Stream:
        """A stream of blocks that are in memory."""
        inputs = [each for block in blocks if block.first == 0 for each in block.inputs]
        rows = [range(block.first, block.first + block.samples) for block in blocks]
        return cls(inputs, rows, blocks.__getitem__)

    def map(
        self, function: Callable[[Block], R], numbers: Sequence[int] | None = None
    ) -> Generator[R, None, None]:
        """Read the blocks and run `function` on them in parallel. The results come in order."""
        if numbers is None:
            numbers = range(len(self.rows))
        return pool.ordered(lambda number: function(self.load(number)), numbers, self.window)

    def by_input(self, results: Iterator[Block]) -> Iterator[tuple[Input, Iterator[Block]]]:
        """Each input, with its own blocks among the results of this stream."""
        if len(self.inputs) == 1:
            yield self.inputs[0], results
            return
        for block in results:
            for own in block.by_input():
                yield own.inputs[0], iter([own])


class Note(NamedTuple):
    """A notice that came up in the work. With a location, it is counted and given at the end of the job."""

    text: str
    location: str | None = None
    samples: int = 0
