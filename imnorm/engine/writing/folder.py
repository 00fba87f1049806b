"""A folder of results that mirrors the input tree."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from imnorm.engine.blocks import Block, Note, Stream
from imnorm.engine.census import Items
from imnorm.engine.job import Job
from imnorm.engine.passes import Tally, cut_chunks
from imnorm.engine.reading import hints
from imnorm.engine.reading.batching import Chunk
from imnorm.engine.reading.inputs import Input
from imnorm.engine.recipe import Recipe
from imnorm.engine.writing.encoding import Files
from imnorm.engine.writing.folder_plan import FolderPlan
from imnorm.engine.writing.naming import Naming
from imnorm.engine.writing.pages import page_name
from imnorm.engine.writing.sink import Inputs, Sink
from imnorm.errors import InputError
from imnorm.io import sinks, storage
from imnorm.io.found import Listing
from imnorm.io.sources import Source, content_of
from imnorm.io.staged_stores import staging
from imnorm.settings import Writing


class Folder(Sink):
    """Its summary has the position and the page count of each source that became a file a page."""

    mixes_sizes = True
    _plan: FolderPlan

    def __init__(self, job: Job, settings: Writing, naming: Naming) -> None:
        super().__init__(job, settings)
        self.naming = naming
        self.prefix = settings.output.rstrip("/") + "/"
        # A task that a cluster runs twice meets its own outputs.
        self._replaces = settings.overwrite or settings.resume or bool(job.running.scheduler)
        # By position, whether an earlier run finished it. Some of those are read again: for the report, or
        # so that their neighbours' last bits stay the same.
        self.kept = bytearray()
        self._read_again = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_plan": None}

    def files(self) -> list[str]:
        return []

    def check(self, job: Job, inputs: Inputs, identity: dict[str, Any]) -> None:
        self._plan = FolderPlan(job, self.settings, self.naming, identity, self._carried(job))
        self._plan.refuse_losses(inputs)
        if self.settings.report:
            self._plan.refuse_taking(self.settings.report)
        job.report.notice(*self._notices(job.listing, job.recipe), *self.naming.notices(self._plan.sources))

    def _carried(self, job: Job) -> list[Source]:
        """The masks in a tar go with its pictures. If it has none, its first mask stands for it."""
        listing, masks = job.listing, []
        written = {source.root for source in listing.sources} if listing.masks else set()
        for mask in listing.masks:
            if not (mask.root.is_shard and mask.root in written):
                masks.append(mask)
                written.add(mask.root)
        return masks + listing.others if self.settings.copy_other else masks

    def _notices(self, listing: Listing, recipe: Recipe) -> Iterator[str]:
        if not listing.sources and not all(step.resizes for step in recipe.steps):
            yield "--label-masks matches every image, so the steps change no value; check its glob"
        if not self.settings.copy_other:
            yield from hints.dropped_annotations(listing)
        elif listing.others and recipe.resizes:
            yield (
                "the recipe moves pixels, so any boxes or outlines in the copied files no longer fit; "
                "--report gives each picture's scale and offset"
            )
        elif listing.others_left_out and not listing.others:
            yield "--copy-other has nothing to copy, since --include leaves the other files out; include them"

    def planned(self, job: Job) -> Iterable[tuple[str, str]]:
        for source, finished in zip(self._plan.sources, self._plan.finished, strict=True):
            if not finished:
                yield source.location, self.prefix + self.naming.file_name(source)

    def begin(self, job: Job) -> Sequence[Chunk]:
        self._plan.begin()
        self._leftovers, self._page_clashes = self._plan.leftovers, self._plan.page_clashes
        sources, self.kept = self._plan.sources, self._plan.finished
        chunks = job.chunks() + cut_chunks(sources[len(job.sources) :], first=len(job.sources))
        self.finished_before = sum(self.kept)
        if not self.finished_before:
            return chunks
        remaining = []
        for chunk in chunks:
            wanted = [position for position in chunk.positions if not self.kept[position]]
            are_pictures = chunk.positions[0] < len(job.sources)
            if are_pictures and (self.has_rows or (wanted and job.recipe.couples_samples)):
                remaining.append(chunk)
                self._read_again += len(chunk.positions) - len(wanted)
            elif len(wanted) == len(chunk.positions):
                remaining.append(chunk)
            elif wanted:
                remaining.append(Chunk(wanted, [sources[position] for position in wanted]))
        return remaining

    def output_of(self, opened: Input, page: int) -> str:
        name = self.naming.name(opened.source)
        return self.prefix + (page_name(name, page, opened.results) if opened.is_paged else name)

    def carry(self, source: Source, tally: Tally) -> None:
        if source.role == "mask":
            data, notices = self.follower.file(source.name, content_of(source))
            for text in notices:
                tally.note(Note(text, source.location, 1))
            content: BinaryIO = io.BytesIO(data)
        else:
            content = source.root.open(source)
        with content, sinks.whole_file(self.prefix + self.naming.name(source), self._replaces) as file:
            while part := content.read(1 << 20):
                file.write(part)

    def of_stream(self, stream: Stream, results: Iterator[Block]) -> Items | None:
        """No file takes its name until all are made, so that after a failure each can be tried alone."""
        staged: list[sinks.Staged] = []
        outcomes = []
        try:
            for opened, blocks in stream.by_input(results):
                if not self.kept[opened.position]:
                    outcomes.append((opened, self.stage(opened, self.encoder.files(opened, blocks), staged)))
            if self._replaces:
                for opened, pages in outcomes:
                    if not opened.source.root.is_shard:
                        name = self.naming.name(opened.source)
                        opened.notices += self._leftovers.clear(opened.position, name, pages)
            while staged:  # A source's first page comes last, since it marks the others as finished.
                staged.pop().commit(self._replaces)
        finally:
            for each in staged:
                each.discard()
        return Items([(opened.position, outcome) for opened, outcome in outcomes if outcome])

    def stage(self, opened: Input, files: Files, staged: list[sinks.Staged]) -> Any:
        """Write an input's files under temporary names, and say how many are pages."""
        name, pages = self.naming.name(opened.source), 0
        for page, write in files:
            location = self.prefix + name
            if page is not None:
                pages = opened.results
                location = self.prefix + page_name(name, page, pages)
                if name in self._page_clashes or (not self._replaces and storage.exists(location)):
                    raise InputError(
                        f"its page would replace {location}; choose another -o, or use --format tiff"
                    )
            staged.append(staging(opened.output, location, beside=self.prefix + name))
            with staged[-1].create() as file:
                write(file)
        return pages

    def end(self, job: Job, tally: Tally) -> int:
        if job.running.scheduler:
            self._plan.relist().sweep(self._plan.names())
        self._plan.end(dict(tally.summary.items) if tally.summary else {})
        return tally.files - len(tally.failures) - self._read_again

    def clean_up(self) -> None:
        self._plan.close()
