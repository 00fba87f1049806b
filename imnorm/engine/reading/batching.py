"""Turn sources into streams of blocks, within a memory allowance. Small files of one kind share a block."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from imnorm.engine import groups
from imnorm.engine.blocks import Block, Note, Stream
from imnorm.engine.reading.inputs import Input, Opener, for_kernels
from imnorm.engine.recipe import Recipe
from imnorm.io.sources import Source, prefetched
from imnorm.kernels import pool
from imnorm.steps.batch import Batch

_FEWEST_JOINED = 4  # For fewer, copying files together costs more than it saves.
_BYTES_A_KEPT_INPUT = 1024
_BYTES_AHEAD = 6 << 20
_NEVER_IN_BANDS = 1 << 20  # Values. With fewer, memory goes to tables, which bands need as well.


class Chunk(NamedTuple):
    """Consecutive sources: the task of one thread."""

    positions: Sequence[int]
    sources: Sequence[Source]


class Failure(NamedTuple):
    position: int
    source: Source
    error: Exception


class Memory:
    """Bytes for the blocks in flight, and bytes for those that are kept for the next pass."""

    def __init__(self, in_flight: int, for_later: int = 0) -> None:
        self.allowance = pool.Allowance(in_flight)
        self.room = for_later
        self.kept: dict[tuple[int, int, int], list[tuple[Stream | Failure, int]]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, (self.allowance.total,)

    def keep(self, size: int) -> bool:
        """Take room for a block, if there is any. After one refusal there is none."""
        with self._lock:
            self.room -= size
            return self.room >= 0


@dataclass(eq=False, repr=False)
class Batcher:
    """Reads for one pass."""

    opener: Opener
    memory: Memory
    recipe: Recipe
    early_steps: int  # These run on each file alone, so that pictures of different sizes can share a block.
    joins_files: bool = False  # Those of a chunk make one mini-batch.
    mixes_sizes: bool = False  # Small files of different sizes may share a stream.
    notes: list[Note] = field(default_factory=list)

    def streams(self, chunk: Chunk) -> Generator[Stream | Failure, None, None]:
        """Each stream holds part of the allowance, so it must be done with before the next is taken."""
        memory, key = self.memory, (chunk.positions[0], len(chunk.positions), self.early_steps)
        if earlier := memory.kept.get(key):
            for item, cost in earlier:
                with memory.allowance.borrow(cost):
                    yield item
            return
        kept: list[tuple[Stream | Failure, int]] | None = [] if memory.room > 0 else None
        for item, cost in self._read(chunk):
            if kept is not None:
                held = item if isinstance(item, Failure) else self._in_memory(item)
                if held is None:
                    kept = None
                else:
                    item = held
                    kept.append((item, cost))
            yield item
        if kept is not None:
            memory.kept[key] = kept

    def _read(self, chunk: Chunk) -> Iterator[tuple[Stream | Failure, int]]:
        for run in self._runs(chunk):
            if isinstance(run, Failure):
                yield run, 0
                continue
            try:
                yield from self._read_ahead(run) if len(run) > 1 else self._read_alike(run[0])
            finally:
                for inputs in run:
                    for each in inputs:
                        each.close()

    def _read_alike(self, inputs: list[Input]) -> Iterator[tuple[Stream | Failure, int]]:
        rows, window, cost = self._cut(inputs)
        if inputs[0].in_bands:  # It takes all the memory, also that of the files that were kept.
            cost, self.memory.room = self.memory.allowance.total, -1
            self.memory.kept.clear()
        with self.memory.allowance.borrow(cost):
            if len(rows) > 1 or inputs[0].in_bands:
                yield Stream(inputs, rows, self._loader(inputs[0], rows), window), cost
            else:
                is_small = len(inputs) > 1 or (
                    _stored_bytes(inputs) <= _BYTES_AHEAD and not inputs[0].decoded
                )
                are_plain = is_small and not self.early_steps and _are_plain(inputs)
                yield from ((_streamed(item), cost) for item in self._blocks(inputs, are_plain))

    def _read_ahead(self, run: list[list[Input]]) -> Iterator[tuple[Stream | Failure, int]]:
        sizes = [_stored_bytes(inputs) for inputs in run]
        cost = sum(sizes) + self._cut(run[sizes.index(max(sizes))])[2]
        spare = self._bytes_ahead() if self.mixes_sizes else 0
        with self.memory.allowance.borrow(cost + spare):
            read = [item for inputs in run for item in self._blocks(inputs, are_plain=True)]
            for recipe, items in itertools.groupby(read, self._recipe_if_mixed):
                if recipe:
                    blocks = cast(list[Block], list(items))
                    yield Stream.of(blocks)._replace(window=1, bytes_ahead=spare), cost
                else:
                    yield from ((_streamed(item), cost) for item in items)

    def _recipe_if_mixed(self, item: Block | Failure) -> Recipe | None:
        if isinstance(item, Failure) or not self.mixes_sizes:
            return None
        return self.recipe.for_source(item.inputs[0].source)

    def _bytes_ahead(self) -> int:
        return min(_BYTES_AHEAD, self.memory.allowance.total // (4 * pool.jobs()))

    def _runs(self, chunk: Chunk) -> Iterator[list[list[Input]] | Failure]:
        """Small files are opened in a row, then decoded in a row, and only then processed.

        A decoder drives Python's code out of the CPU's caches, so each stage is quicker without it between.
        """
        run: list[list[Input]] = []
        held, most = 0, self._bytes_ahead()
        for inputs in self._alike(chunk):
            size = most
            if not (isinstance(inputs, Failure) or self.early_steps) and _are_plain(inputs):
                size = _stored_bytes(inputs)
            if run and held + size > most:
                yield run
                run, held = [], 0
            if isinstance(inputs, Failure):
                yield inputs
                continue
            run.append(inputs)
            held += size
            if held >= most:
                yield run
                run, held = [], 0
        if run:
            yield run

    def _alike(self, chunk: Chunk) -> Iterator[list[Input] | Failure]:
        """Open the sources, and gather the neighbours that will share a block. Only headers are read."""
        waiting: list[Input] = []
        kind = None
        for position, source, data in zip(
            chunk.positions, chunk.sources, prefetched(chunk.sources), strict=True
        ):
            failure = None
            try:
                if isinstance(data, Exception):
                    raise data
                opened = self.opener.open(position, source, data, like=waiting[-1] if waiting else None)
                recipe = self.recipe.for_source(source)
                # A sibling keeps the kind of the file before it, unless each group has its own recipe.
                if not (opened.is_sibling and recipe is self.recipe):
                    own_kind, most = self._kind(opened, recipe)
            except Exception as error:
                failure = Failure(position, source, error)
            if waiting and (failure or own_kind != kind):
                yield waiting
                waiting = []
            if failure:
                yield failure
                continue
            waiting.append(opened)
            kind = own_kind
            if len(waiting) >= most:
                yield waiting
                waiting = []
        if waiting:
            yield waiting

    def _kind(self, opened: Input, recipe: Recipe) -> tuple[object, int]:
        """What the inputs of one block must share, and how many fit."""
        spec = opened.spec
        may_be_large = spec.size > _NEVER_IN_BANDS or opened.view.folding
        if may_be_large and opened.outgrows_room(recipe.plan(spec).footprint):
            from imnorm.engine.reading import oversize

            oversize.settle(opened, recipe, self.joins_files)
            if opened.in_bands:
                return None, 1
        if self.early_steps:
            spec = recipe.plan(spec, 0, self.early_steps).result
        most = recipe.plan(spec, self.early_steps).rows
        carries_alpha = opened.reader.has_alpha and opened.keeps_alpha
        if most < _FEWEST_JOINED or carries_alpha or opened.is_masked or not opened.is_one_sample:
            return None, 1
        return (spec, opened.layout, opened.nodata, opened.output, recipe), most

    def _cut(self, inputs: Sequence[Input]) -> tuple[list[range], int, int]:
        """The rows of each block, how many blocks may be in flight, and the memory that those take."""
        first = inputs[0]
        plan = self.recipe.for_source(first.source).plan(first.spec)
        sample_bytes = plan.footprint + first.reading_bytes()
        if first.is_one_sample:
            return (
                [range(1)],
                1,
                sample_bytes + (len(inputs) - 1) * plan.result.size * plan.result.work.itemsize,
            )
        most = plan.rows if first.layout and not first.view.folding else 1
        rows = groups.cut_rows(len(first.rows), most, self.recipe.batch_size)
        block_bytes = sample_bytes * len(rows[0])
        window = max(min(len(rows), 2 * pool.jobs(), self.memory.allowance.total // block_bytes - 1), 1)
        return rows, window, block_bytes * window

    def _loader(self, opened: Input, rows: Sequence[range]) -> Callable[[int], Block]:
        return lambda number: self._load(opened, rows[number])

    def _load(self, opened: Input, rows: range) -> Block:
        return self.recipe.run(opened.read(rows), self.early_steps, self.notes)

    def _blocks(self, inputs: Sequence[Input], are_plain: bool) -> Iterator[Block | Failure]:
        """The inputs as one block, or as the blocks before and after each one that fails."""
        first = inputs[0]
        if are_plain:
            try:
                values = first.reader.read_together([each.reader for each in inputs])
            except Exception:  # Reading each alone finds the one at fault.
                values = None
            if values is not None:
                yield Block(Batch(for_kernels(values, first.spec), first.spec), inputs)
                return
        blocks: list[Block] = []
        for each in inputs:
            try:
                block = self._load(each, range(len(each.rows)))
            except Exception as error:
                if blocks:
                    yield _take_joined(blocks)
                yield Failure(each.position, each.source, error)
                continue
            if blocks and block.batch.spec != blocks[0].batch.spec:  # A decoder could not give its draft.
                yield _take_joined(blocks)
            blocks.append(block)
            del block
        if blocks:
            yield _take_joined(blocks)

    def _in_memory(self, stream: Stream) -> Stream | None:
        """The stream with all its blocks read, if there is room to keep them."""
        if stream.inputs[0].in_bands:
            return None
        if len(stream.rows) > 1 and stream.inputs[0].layout:  # The operating system keeps an array file.
            return None
        blocks = []
        try:
            for block in stream.map(lambda block: block):
                arrays = (block.batch.values, block.batch.mask, block.alpha and block.alpha.values)
                size = sum(array.nbytes for array in arrays if array is not None)
                if not self.memory.keep(size + _BYTES_A_KEPT_INPUT * len(block.inputs)):
                    return None
                blocks.append(block)
        except Exception:  # The pass itself will meet the error, and report it.
            return None
        return Stream.of(blocks)._replace(window=stream.window)


def _are_plain(inputs: Sequence[Input]) -> bool:
    """Whether each is one sample that is used as it is stored, with no notice to give."""
    return all(
        each.is_one_sample and each.is_as_stored and not (each.in_bands or each.declared) for each in inputs
    )


def _stored_bytes(inputs: Sequence[Input]) -> int:
    spec = inputs[0].spec
    return len(inputs) * spec.size * spec.source.dtype.itemsize


def _streamed(item: Block | Failure) -> Stream | Failure:
    return item if isinstance(item, Failure) else Stream.of([item])


def _take_joined(blocks: list[Block]) -> Block:
    """Empty the list into one block."""
    joined = blocks[0]
    if len(blocks) > 1:
        values = np.concatenate([block.batch.values for block in blocks])
        mask = None if joined.batch.mask is None else np.concatenate([block.batch.mask for block in blocks])
        inputs = [block.inputs[0] for block in blocks]
        joined = Block(Batch(values, joined.batch.spec, mask), inputs, done=joined.done)
    blocks.clear()
    return joined
