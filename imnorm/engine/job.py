"""A job: its sources, its recipe and the passes that it makes over them."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from imnorm.engine import workers
from imnorm.engine.blocks import Note
from imnorm.engine.passes import Measuring, Pass, Tally, Work, cut_chunks, reason_for
from imnorm.engine.reading.batching import Chunk, Memory
from imnorm.engine.reading.inputs import Input, Opener
from imnorm.engine.recipe import Recipe
from imnorm.errors import InputError, UsageError
from imnorm.io import kept_open
from imnorm.io.found import Listing
from imnorm.io.sources import ArrayRoot, Root, Source, in_one_shard
from imnorm.kernels.machine import usable_memory
from imnorm.report import Report
from imnorm.settings import Running
from imnorm.steps.base import Step

if TYPE_CHECKING:
    from imnorm.engine.cluster import Cluster

T = TypeVar("T")

_BASELINE_BYTES = 100 << 20  # Python, NumPy, LLVM and the codecs, before any data.
_BYTES_A_SOURCE = 400
_LEAST_WORKING_BYTES = 16 << 20
_LEAST_FOR_AN_IMAGE = 64 << 20
_LONG_JOB_BYTES = 8 << 20


class Stopped(InputError):
    """The job ends because of input failures that have been reported already."""


class Job(contextlib.ExitStack):
    def __init__(
        self,
        listing: Listing,
        opener: Opener,
        recipe_for: Callable[[Input], Recipe],
        running: Running,
        report: Report,
    ) -> None:
        """`recipe_for` gives the recipe, settled for the job's first input."""
        super().__init__()
        self.listing, self.opener, self.running, self.report = listing, opener, running, report
        self.budget = running.memory or usable_memory() // 2
        self.failures: dict[int | str, tuple[str, str]] = {}
        self._counted: dict[str, Note] = {}
        self.reads_as_version_1 = True  # As in a `Tally`, of all passes so far.
        self._cluster: Cluster | None = None
        self._positions: Sequence[int] | None = None  # See `narrowed`.
        self.add_rows: Callable[[list[Any]], None] | None = None  # Takes a pass's `Work.rows`, in order.
        self.callback(self._give_counted_notices)

        self._record(Tally(failures={-1 - index: each for index, each in enumerate(listing.failures)}))
        self._stop_if_failed()
        report.notice(*listing.notices)
        if not (listing.sources or listing.masks):
            if listing.failures:
                raise Stopped("no input could be read")
            skipped = f" ({listing.skipped} other files were skipped)" if listing.skipped else ""
            raise UsageError(f"no images or arrays were found{skipped}; check the sources")

        self.all_sources = _sampled(listing.sources, running.sample, running.seed)  # Those of every shard.
        if running.sample and len(listing.sources) == 1:
            opener.draw = partial(_sampled, count=running.sample, seed=running.seed)
        overhead = _BASELINE_BYTES + _BYTES_A_SOURCE * min(listing.held, len(self.all_sources))
        self._working_bytes = max(self.budget - overhead, _LEAST_WORKING_BYTES)
        self._memory = Memory(self._working_bytes)
        opener.room = max(self._working_bytes, _LEAST_FOR_AN_IMAGE)
        self.first, self.recipe = self._first_usable(recipe_for)
        opener.reads_alpha = self.recipe.reads_alpha
        opener.pools_pages = any(map(_pools_pages, self.recipe.steps))
        opener.is_long_job = _exceed(self.all_sources, _LONG_JOB_BYTES)
        self.sources = shard_of(self.all_sources, running.shard, self.files_a_group or 1)

    def __enter__(self) -> Self:
        self.enter_context(kept_open.in_use())
        return self

    def _first_usable(self, recipe_for: Callable[[Input], Recipe]) -> tuple[Input, Recipe]:
        """The first input that the steps can take. A shard plans from the whole list, so that all agree."""
        failures: dict[int | str, tuple[str, str]] = {}
        sources = self.all_sources or self.listing.masks
        for position in self._positions or range(len(sources)):
            source, opened = sources[position], None
            try:
                with contextlib.closing(self.opener.open(position, source)) as opened:
                    page = None
                    for_steps = 4 * opened.spec.size * opened.spec.work.itemsize
                    if not (opened.outgrows_room(for_steps) and opened.band_rows()):
                        opened.decoded = page = opened.read_stored(range(1))
                        opened.read(range(1))
                    recipe = recipe_for(opened)
                    recipe.plan(opened.spec)
                if page and not opened.layout:
                    self.opener.decoded = source, page
                return opened, recipe
            except Exception as error:
                if isinstance(error, UsageError) and opened:  # It lies in the recipe, not in this file.
                    raise
                if isinstance(error, UsageError) and all(each.is_array for each in sources):
                    raise UsageError(f"{source.location}: {error}") from error
                if not failures or self.running.on_error != "stop":
                    failures[position] = (source.location, reason_for(error))
        self._record(Tally(failures=failures))
        raise Stopped("no input could be used")

    @property
    def files_a_group(self) -> int | None:
        """How many consecutive files a step pools, if it does."""
        return self.recipe.batch_size if self.first.is_one_sample else None

    @property
    def incomplete(self) -> bool:
        """Whether inputs failed that the user has not agreed to go without."""
        return bool(self.failures) and self.running.on_error != "skip"

    def refuse_incomplete(self, what: str) -> None:
        if self.incomplete:
            raise Stopped(f"{what} was not written, since inputs failed; fix them, or add --on-error skip")

    def input_files(self) -> Iterator[str | None]:
        copied = [source for source in self.listing.others if source.role == "other"]
        for sources in (self.listing.sources, self.listing.masks, copied):
            yield from (source.root.file_of(source) for source in sources)
        if self.opener.masks:
            yield from self.opener.masks.files()

    def digest(self, with_stamps: bool = True) -> str:
        """Identifies the whole source list."""
        digest = hashlib.sha256()
        for source in self.all_sources:
            stamp = source.stamp if with_stamps else ""
            digest.update(os.fsencode(f"{source.name}\0{source.size}\0{stamp}\0"))
        return digest.hexdigest()

    def expect_more_passes(self, reserved: int = 0) -> None:
        """Keep `reserved` bytes for summaries, and some of the rest for decoded files."""
        rest = max(self._working_bytes - reserved, _LEAST_WORKING_BYTES)
        in_flight = max(rest // 4, _LEAST_WORKING_BYTES)
        self._memory = Memory(in_flight, for_later=rest - in_flight)

    def connect(self) -> None:
        """Reach the cluster, if there is to be one, before anything is written."""
        if self.running.scheduler and not self.running.dry_run:
            from imnorm.engine.cluster import Cluster

            self._cluster = self.enter_context(Cluster(self.running.scheduler))

    @contextlib.contextmanager
    def narrowed(self, positions: Sequence[int]) -> Iterator[None]:
        """For a while, the passes read only these sources, and are planned from the first of them."""
        before = self.first, self.recipe, self._memory
        self._positions, self._memory = positions, Memory(self._memory.allowance.total)
        try:
            self.first, self.recipe = self._first_usable(lambda first: self.recipe.for_source(first.source))
            yield
        finally:
            self._positions = None
            self.first, self.recipe, self._memory = before

    def chunks(self) -> list[Chunk]:
        if positions := self._positions:
            chunks = cut_chunks([self.sources[at] for at in positions], uses_matmul=self.recipe.uses_matmul)
            return [Chunk([positions[at] for at in each.positions], each.sources) for each in chunks]
        return cut_chunks(self.sources, self.files_a_group, self.recipe.uses_matmul)

    def measure(self, label: str, summarise: Callable[..., Any], takes_bands: bool = False) -> Any:
        """One pass that summarises each block of results."""
        summary = self.run(label, Measuring(summarise, takes_bands=takes_bands)).summary
        if summary is None:
            raise Stopped("no input could be measured")
        return summary

    def run(self, label: str, work: Work, chunks: Sequence[Chunk] | None = None, last: bool = False) -> Tally:
        """Make one pass. `last` says that nothing will read the sources again."""
        if chunks is None:
            if not self.all_sources:
                raise UsageError("every image is a label mask, which leaves none to measure; check the glob")
            chunks = self.chunks()
        if last:
            self._memory.room = 0
        processes = self._processes(chunks) if work.is_local and not work.most_in_flight else 0
        this = Pass(
            self.opener,
            Memory(self._working_bytes // processes // 2) if processes else self._memory,
            self.recipe,
            early_steps=self._early_steps(work),
            work=work,
            stops_at_failure=self.running.on_error == "stop",
            chunks_are_groups=bool(self.files_a_group),
            processes=processes,
        )
        self.report.progress.stage(label, sum(len(chunk.sources) for chunk in chunks))
        done = 0

        def watch(tally: Tally) -> None:
            nonlocal done
            done += tally.files
            self._record(tally)
            self.report.progress.reached(done)
            if self.add_rows and not self._cluster:  # A cluster's tasks end in any order.
                self.add_rows(tally.rows)
                tally.rows = []

        total = self._cluster.run(this, chunks, watch) if self._cluster else this.run(chunks, watch)
        if self.add_rows:
            self.add_rows(total.rows)
        self.opener.decoded = None
        for text, note in total.notes.items():  # Each pass meets the same samples again.
            if note.location and note.samples > self._counted.get(text, Note(text)).samples:
                self._counted[text] = note
        self._stop_if_failed()
        return total

    def _processes(self, chunks: Sequence[Chunk]) -> int:
        """Threads share decoded files, matrices and a store's connections, which processes cannot."""
        if self._cluster or self._memory.room > 0 or self._memory.kept or self.recipe.uses_matmul:
            return 0
        if self.listing.tables:
            return 0
        sources = [source for chunk in chunks for source in chunk.sources]
        if self.opener.masks or not all(type(source.root) is Root for source in sources):
            return 0
        return workers.worth_starting(
            len(sources), sum(source.size for source in sources), self._working_bytes
        )

    def _early_steps(self, work: Work) -> int:
        """Pictures are resized as they are read wherever they are then pooled, multiplied or kept."""
        if isinstance(work, Measuring):
            stop = work.stops[0]
            return self.recipe.until_resized(len(self.recipe.steps) if stop is None else stop)
        return self.recipe.until_resized() if self.recipe.couples_samples or self._memory.kept else 0

    def _record(self, tally: Tally) -> None:
        for position, failure in tally.failures.items():
            if position not in self.failures:
                self.failures[position] = failure
                location, reason = failure
                row = self.listing.rows.get(location)
                self.report.fail(location, f"{reason} ({row})" if row else reason)
        self.reads_as_version_1 &= tally.reads_as_version_1
        self.report.notice(*(note.text for note in tally.notes.values() if not note.location))

    def _stop_if_failed(self) -> None:
        if self.failures and self.running.on_error == "stop":
            raise Stopped("stopped at the first failure")

    def _give_counted_notices(self) -> None:
        for text, location, samples in self._counted.values():
            if isinstance(self.first.source.root, ArrayRoot):
                self.report.notice(text)
            elif samples == 1:
                self.report.notice(f"{text} (1 image: {location})")
            else:
                self.report.notice(f"{text} ({samples:,} images; the first is {location})")


def _pools_pages(step: Step) -> bool:
    """Whether the pages of a file share what the step learns, or has learned."""
    return step.scope not in (None, "image") or bool(step.params and not step.keeps_channels_apart)


def _exceed(sources: Sequence[Source], size: int) -> bool:
    return any(total > size for total in itertools.accumulate(source.size for source in sources))


def _sampled(items: Sequence[T], count: int | None, seed: int) -> Sequence[T]:
    if not count or count >= len(items):
        return items
    import random

    return [items[index] for index in sorted(random.Random(seed).sample(range(len(items)), count))]


def shard_of(
    sources: Sequence[Source], shard: tuple[int, int] | None, files_a_group: int
) -> Sequence[Source]:
    """A run of consecutive sources. A group of files stays together, and so does a tar."""
    if not shard:
        return sources
    index, count = shard
    possible = range(0, len(sources), files_a_group)
    starts = [at for at in possible if at == 0 or not in_one_shard(sources[at - 1], sources[at])]
    pieces = len(starts)
    starts.append(len(sources))
    return sources[starts[pieces * index // count] : starts[pieces * (index + 1) // count]]
