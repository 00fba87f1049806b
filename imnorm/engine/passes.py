"""One pass over the sources: read each chunk, run the plan on its blocks, and hand them to some `Work`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from imnorm.engine import groups, workers
from imnorm.engine.blocks import Block, Note, Stream
from imnorm.engine.reading.batching import Batcher, Chunk, Failure, Memory
from imnorm.engine.reading.inputs import Input, Opener
from imnorm.engine.recipe import Recipe
from imnorm.engine.rendering import Rendering
from imnorm.errors import MismatchError, OutputError, RefusedError
from imnorm.io import storage
from imnorm.io.sources import Source
from imnorm.kernels import jit, pool
from imnorm.steps.summaries import merged

_CHUNK_BYTES = 1 << 20
_CHUNK_FILES = 256
_FILES_A_PRODUCT = 64
_ENDS_THE_JOB = (MismatchError, RefusedError, OutputError, BrokenPipeError)


@dataclass(eq=False, repr=False)
class Tally:
    """What a stretch of sources came to."""

    files: int = 0  # Tried, failures included.
    samples: int = 0
    # Location and reason, by position. A label mask within a tar has none, and goes by its location.
    failures: dict[int | str, tuple[str, str]] = field(default_factory=dict)
    notes: dict[str, Note] = field(default_factory=dict)  # By their text.
    summary: Any = None
    rows: list[Any] = field(default_factory=list)  # See `Work.rows`.
    reads_as_version_1: bool = True  # No input would have had other values under `MEANING_OF_VERSION_1`.

    def note(self, note: Note) -> None:
        earlier = self.notes.get(note.text)
        self.notes[note.text] = earlier._replace(samples=earlier.samples + note.samples) if earlier else note

    def fail(self, failure: Failure) -> None:
        self.files += 1
        self.failures[failure.position] = (failure.source.location, reason_for(failure.error))

    def merge(self, later: Tally) -> Tally:
        self.files += later.files
        self.samples += later.samples
        self.failures |= later.failures
        self.rows += later.rows
        self.reads_as_version_1 &= later.reads_as_version_1
        for note in later.notes.values():
            self.note(note)
        self.summary = merged(self.summary, later.summary)
        return self


def reason_for(error: Exception) -> str:
    """Why one input failed. Whatever the error, the others go on, unless it concerns the job as a whole."""
    if isinstance(error, _ENDS_THE_JOB) or (jit.CHECKED and isinstance(error, IndexError)):
        raise error
    return storage.cause(error)


class Work:
    """What a pass does with the results. It is pickled for a cluster, so it holds no open file."""

    # After how many steps it looks at each block. None is after all of them.
    stops: Sequence[int | None] = (None,)
    most_in_flight: int | None = None  # For large summaries, how many may be under way at once.
    is_local = True  # It needs no connection to a store.
    has_rows = False
    mixes_sizes = False  # It takes the results themselves, whichever small inputs share a stream.
    takes_bands = False  # It can do with a block that has `bands` in place of its values.

    def rendering(self, first: Input) -> Rendering | None:
        """How the results of a block will be stored, if they will be."""
        return None

    def wants(self, stream: Stream) -> Sequence[int] | None:
        """The numbers of the blocks to read, or None for all."""
        return None

    def of_block(self, *results: Block) -> Any:
        """Runs in parallel, and gets the block as it is at each of the `stops`."""
        return results[-1]

    def of_stream(self, stream: Stream, results: Iterator[Any]) -> Any:
        """Takes what `of_block` gave, in order, and gives a summary or None."""
        return functools.reduce(merged, results, None)

    def rows(self, results: Block, recipe: Recipe) -> Iterable[Any]:
        """If it `has_rows`, what it has to tell of each sample."""
        return ()

    def carry(self, source: Source, tally: Tally) -> None:
        """Store a label mask or another file that the steps do not see."""
        raise NotImplementedError

    @contextlib.contextmanager
    def of_chunks(self) -> Iterator[Callable[[Chunk, Tally], None]]:
        """Gives a function that sees each chunk's tally in order, before it is merged."""
        yield lambda chunk, tally: None

    def may_cut_between(self, earlier: Source, later: Source) -> bool:
        """Whether two consecutive sources may go to different machines."""
        return True


@dataclass(eq=False, repr=False)
class Measuring(Work):
    """Summarises each block, and merges the summaries. `summarise` must be picklable."""

    summarise: Callable[..., Any]
    stops: Sequence[int | None] = (None,)
    takes_bands: bool = False

    def of_block(self, *results: Block) -> Any:
        return self.summarise(*results)


def process(
    stream: Stream, recipe: Recipe, work: Work, notes: list[Note], rows: list[Any] | None = None
) -> Any:
    """The one loop over blocks, for measuring and for writing."""

    def run(block: Block) -> Any:
        results = []
        for stop in work.stops:
            plan = recipe.plan(block.batch.spec, block.done, stop, work.rendering(block.inputs[0]))
            block = plan.run(block, notes)
            results.append(block)
        return work.of_block(*results)

    if work.most_in_flight:
        stream = stream._replace(window=min(stream.window or 1, work.most_in_flight))
    made = None
    if stream.inputs[0].in_bands:
        from imnorm.engine import regions

        made = regions.results(stream, recipe, work, notes)
    if made is None:
        stream = groups.with_groups_learned(stream, recipe, work.stops[-1])
        made = stream.map(run, work.wants(stream))
        if stream.bytes_ahead:
            made = _in_spurts(made, stream.bytes_ahead)
    with contextlib.closing(made) as results:
        if rows is None or not work.has_rows:
            return work.of_stream(stream, results)

        def tell(block: Block) -> Block:
            rows.extend(work.rows(block, recipe))
            return block

        summary = work.of_stream(stream, map(tell, results))
        for unused in results:  # Of an output that an earlier run finished.
            tell(unused)
        return summary


def _in_spurts(results: Iterator[Block], most_bytes: int) -> Generator[Block, None, None]:
    """Several in a row, since an encoder between them would drive Python's code out of the CPU's caches."""
    made, size = [], 0
    for block in results:
        made.append(block)
        size += block.batch.values.nbytes
        if size >= most_bytes:
            yield from made
            made, size = [], 0
    yield from made


@dataclass(eq=False, repr=False)
class Pass:
    opener: Opener
    memory: Memory
    recipe: Recipe
    early_steps: int  # See `Batcher`.
    work: Work
    stops_at_failure: bool
    chunks_are_groups: bool  # The files of a chunk are pooled by a step, so they make one stream.
    processes: int = 0  # If any, they do the work of the threads.

    def run(self, chunks: Sequence[Chunk], watch: Callable[[Tally], None] | None = None) -> Tally:
        total = Tally()
        if self.processes:
            tallies = workers.ordered(self._run_chunk, chunks, self.processes)
        else:
            tallies = pool.ordered(self._run_chunk, chunks, self.work.most_in_flight)
        rehearsal = jit.offering(functools.partial(self._rehearsal, chunks))
        with rehearsal, self.work.of_chunks() as of_chunk, contextlib.closing(tallies):
            for chunk, tally in zip(chunks, tallies, strict=True):
                of_chunk(chunk, tally)
                if watch:
                    watch(tally)
                total.merge(tally)
                if tally.failures and self.stops_at_failure:
                    break
        return total

    def _rehearsal(self, chunks: Sequence[Chunk]) -> Callable[[], object] | None:
        from imnorm.engine import rehearsal

        return rehearsal.of(self, chunks)

    def _run_chunk(self, chunk: Chunk) -> Tally:
        if chunk.sources[0].role != "picture":
            return self._carry(chunk)
        tally = Tally()
        group: list[Block] = []
        mixes_sizes = self.work.mixes_sizes and all(step.scope != "batch" for step in self.recipe.steps)
        batcher = Batcher(
            self.opener, self.memory, self.recipe, self.early_steps, self.chunks_are_groups, mixes_sizes
        )
        with np.errstate(all="ignore"), contextlib.closing(batcher.streams(chunk)) as streams:
            for stream in streams:
                if isinstance(stream, Failure):
                    tally.fail(stream)
                elif self.chunks_are_groups and stream.inputs[0].is_one_sample:
                    group.append(stream.load(0))
                else:
                    self._run_stream(stream, tally)
                if tally.failures and self.stops_at_failure:
                    return tally
            if group:
                self._run_stream(Stream.of(group), tally)
        for note in batcher.notes:
            tally.note(note)
        return tally

    def _carry(self, chunk: Chunk) -> Tally:
        tally = Tally()
        for position, source in zip(chunk.positions, chunk.sources, strict=True):
            try:
                self.work.carry(source, tally)
                tally.files += 1
            except Exception as error:
                tally.fail(Failure(position, source, error))
                if self.stops_at_failure:
                    break
        return tally

    def _run_stream(self, stream: Stream, tally: Tally) -> None:
        notes: list[Note] = []
        rows: list[Any] = []
        try:
            recipe = self.recipe.for_source(stream.inputs[0].source)
            summary = process(stream, recipe, self.work, notes, rows)
        except _ENDS_THE_JOB:
            raise
        except Exception as error:
            if len(stream.inputs) > 1 and not self.chunks_are_groups:  # Find the one at fault.
                for number in range(len(stream.rows)):
                    for block in stream.load(number).by_input():
                        self._run_stream(Stream.of([block]), tally)
            else:
                for each in stream.inputs:
                    tally.fail(Failure(each.position, each.source, error))
            return
        tally.summary = merged(tally.summary, summary)
        tally.files += len(stream.inputs)
        tally.rows += rows
        for each in stream.inputs:
            tally.samples += len(each.rows)
            tally.reads_as_version_1 &= each.reads_as_version_1
            for text in each.notices:
                tally.note(Note(text, each.source.location, len(each.rows)))
        for note in notes:
            tally.note(note)


def cut_chunks(
    sources: Sequence[Source], files_each: int | None = None, uses_matmul: bool = False, first: int = 0
) -> list[Chunk]:
    """Chunk bounds depend on the source list and the recipe alone, and so do the sums made over them."""
    fewest = files_each or (_FILES_A_PRODUCT if uses_matmul else 1)
    most = files_each or _CHUNK_FILES
    chunks, start, size = [], 0, 0
    for end, source in enumerate(sources, 1):
        size += source.size
        files = end - start
        if files == most or (size >= _CHUNK_BYTES and files >= fewest) or end == len(sources):
            chunks.append(Chunk(range(first + start, first + end), sources[start:end]))
            start, size = end, 0
    return chunks
