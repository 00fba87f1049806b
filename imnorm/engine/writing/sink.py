"""A `Sink` is `Work` that stores the results, with checks before it and a last step after it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from imnorm import system
from imnorm.engine.blocks import Block, Stream
from imnorm.engine.job import Job
from imnorm.engine.passes import Tally, Work
from imnorm.engine.reading.batching import Chunk
from imnorm.engine.reading.inputs import Input
from imnorm.engine.recipe import Recipe
from imnorm.engine.rendering import Rendering
from imnorm.engine.writing.encoding import Encoder
from imnorm.errors import InputError
from imnorm.io import formats, sinks, storage
from imnorm.io.companions import stale_companions
from imnorm.io.staged_stores import staging
from imnorm.settings import Writing

Inputs = Callable[[], Iterable[str | None]]  # Gives every file that the job reads.


class Sink(Work):
    in_rows = False  # Each image becomes a row of the output.
    takes_bands = True

    def __init__(self, job: Job, settings: Writing) -> None:
        self.settings, self._recipe = settings, job.recipe
        self.encoder = Encoder(settings, job.recipe, job.listing.world_files, job.opener.is_long_job)
        self.is_local = not storage.is_url(settings.output)
        self.finished_before = 0
        self._planar = settings.out_layout == "nchw" if settings.out_layout else None
        self._stale: list[str] = []
        self.has_rows = bool(settings.report)
        if job.opener.reading.label_masks:
            from imnorm.engine.writing.label_masks import Follower

            self.follower = Follower(job)

    def rendering(self, first: Input) -> Rendering:
        format = first.output or formats.NPY
        stored, window = first.spec.source.dtype, None
        if stored.kind == "i" and not (self.settings.dtype or format.holds(stored)):
            window = self._recipe.window(first.spec)
        return Rendering(
            format, self.settings.dtype, self._planar, bool(first.layout), first.nodata, window, first.gaps
        )

    def files(self) -> list[str]:
        """The outputs that have names of their own, rather than a source's."""
        return [self.settings.output]

    def check(self, job: Job, inputs: Inputs, identity: dict[str, Any]) -> None:
        """Refuse what would destroy or confuse. `identity` is what decides results, sources aside."""
        output = self.settings.output
        if links := [each for each in self.files() if system.is_link(each)]:
            job.report.notice(sinks.link_notice(links[0], len(links)))
        if formats.of_name(output) is formats.NPY:
            self._stale, others = stale_companions(output, self.files(), inputs())
            if not self.settings.overwrite:
                self._stale, others = [], self._stale + others
            for each in others:
                job.report.notice(
                    f"{each} is not from this run, and may not match the new {output}; it was left"
                )

    def planned(self, job: Job) -> Iterable[tuple[str, str]]:
        """Each source's location and its output's."""
        return ((source.location, self.settings.output) for source in job.sources)

    def output_of(self, opened: Input, page: int) -> str:
        """Where the result of one image goes."""
        return self.settings.output

    def rows(self, results: Block, recipe: Recipe) -> Iterable[Any]:
        from imnorm.engine.writing.image_report import rows_of

        return rows_of(results, recipe, self.output_of)

    def fill(self, job: Job) -> None:
        """Make the job's last pass."""
        report = job.report
        report.written = 0
        with contextlib.ExitStack() as stack:
            stack.callback(self.clean_up)
            chunks, table = self.begin(job), None
            if self.has_rows:
                from imnorm.engine.writing.image_report import ImageReport

                table = stack.enter_context(ImageReport(job, self.settings, self.in_rows))
                job.add_rows = table.add
            tally = job.run("writing", self, chunks, last=True)
            report.written = self.end(job, tally)
            report.images, report.resumed = tally.samples, self.finished_before
            if table:
                table.commit()

    def begin(self, job: Job) -> Sequence[Chunk]:
        """Prepare the destination, and give the chunks to process."""
        for location in self.files():
            sinks.sweep(location)
        return job.chunks()

    def end(self, job: Job, tally: Tally) -> int:
        """Finish, and say how many sources' results were stored."""
        raise NotImplementedError

    def remove_stale(self, job: Job) -> None:
        for location in self._stale:
            with sinks.writing(location):
                storage.remove(location)
            job.report.notice(f"{location} described the stack that was replaced, so it was removed")

    def clean_up(self) -> None:
        """Remove whatever is unfinished."""


class OneFile(Sink):
    """One source to one file, or to standard output."""

    def of_stream(self, stream: Stream, results: Iterator[Block]) -> None:
        (opened,), settings = stream.inputs, self.settings
        for page, write in self.encoder.files(opened, results):
            if page is not None:
                assert opened.output
                raise InputError(
                    f"it has {opened.results} pages and one {opened.output.name} file holds one; "
                    "give -o a folder or a .tif"
                )
            staged = staging(opened.output, settings.output)
            with staged.create() as file:
                write(file)
            staged.commit(settings.overwrite, settings.resume)

    def end(self, job: Job, tally: Tally) -> int:
        if not tally.failures:
            self.remove_stale(job)
        return tally.files - len(tally.failures)
