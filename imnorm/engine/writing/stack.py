"""All results as the rows of one `.npy`, with a list of their sources and, on request, labels and masks."""

from __future__ import annotations

import contextlib
import json
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from imnorm.engine.blocks import Block, Stream
from imnorm.engine.census import Items
from imnorm.engine.job import Job, Stopped
from imnorm.engine.passes import Tally
from imnorm.engine.reading.batching import Chunk
from imnorm.engine.writing import channel_pages
from imnorm.engine.writing.encoding import differs, kind_of
from imnorm.engine.writing.labels import Labels
from imnorm.engine.writing.sink import Inputs, Sink
from imnorm.engine.writing.stack_file import Run, StackFile
from imnorm.errors import InputError, MismatchError, UsageError
from imnorm.io import sinks, storage
from imnorm.io.arrays import npy_header
from imnorm.io.companions import companions_of, masks_of
from imnorm.io.found import class_of
from imnorm.io.planes import runs_of
from imnorm.io.sources import Source
from imnorm.settings import Writing


class Stack(Sink):
    """Its summary has, for each stream, the run of its rows in the stack and then that in the masks."""

    in_rows = True
    mixes_sizes = True

    def __init__(self, job: Job, settings: Writing, classes: Sequence[str] | None) -> None:
        super().__init__(job, settings)
        self._known_classes = classes
        list_file, labels_file = companions_of(settings.output)
        self._list_file = None if settings.output == storage.STANDARD else list_file
        self._labels_file = labels_file if settings.labels else None
        self._masks_file = masks_of(settings.output) if job.opener.reading.label_masks else None
        self._stacks: list[StackFile] = []  # The results, and the masks.
        self._unlabelled: set[int] = set()

    def files(self) -> list[str]:
        names = (self.settings.output, self._list_file, self._labels_file, self._masks_file)
        return [name for name in names if name]

    def check(self, job: Job, inputs: Inputs, identity: dict[str, Any]) -> None:
        if job.running.scheduler and not storage.is_local(self.settings.output):
            raise UsageError(
                "workers can share a stacked .npy only on a common file system; give -o a path or a folder"
            )
        if not self._list_file and (self._labels_file or self._masks_file):
            flag = "--labels" if self._labels_file else "--label-masks"
            raise UsageError(f"{flag} writes a file beside the stack; give -o a .npy file")
        if self._labels_file:
            self._labels = Labels(job, self._known_classes)
            if self._labels.has_gaps:
                self._unlabelled = {at for at, source in enumerate(job.sources) if not class_of(source)}
            job.report.classes = self._labels.classes
        elif job.opener.reading.label_column and not self.settings.report:
            job.report.notice("--label-column writes no labels by itself; add --labels")
        if self._masks_file:
            from imnorm.engine.writing.label_masks import Pairs

            self._pairs = Pairs(job)
        super().check(job, inputs, identity)

    def begin(self, job: Job) -> Sequence[Chunk]:
        chunks = super().begin(job)
        plan = job.recipe.plan(job.first.spec, rendering=self.rendering(job.first))
        result = plan.result.grey if job.first.split_by else plan.result
        self._kind, self._first_name = (result, plan.dtype), job.first.source.location
        slot_rows = job.first.results
        self._stacks.append(StackFile(self.settings.output, result.sample_shape, plan.dtype, slot_rows))
        if job.first.is_one_sample:
            self._stacks[0].reserve(len(job.sources))
        if self._masks_file:
            self._first_mask, shape, dtype = self.follower.first_row(job, self._pairs)
            self._stacks.append(StackFile(self._masks_file, shape, dtype, slot_rows))
        if not job.running.scheduler:
            self._stacks[0].write_behind(len(job.sources))
        return chunks

    @contextlib.contextmanager
    def of_chunks(self) -> Iterator[Callable[[Chunk, Tally], None]]:
        yield lambda chunk, tally: self._stacks[0].finished(chunk.positions[-1] + 1)

    def of_stream(self, stream: Stream, results: Iterator[Block]) -> Items:
        positions = [opened.position for opened in stream.inputs]
        if not self._unlabelled.isdisjoint(positions):
            raise InputError("it has no label, or one that is not among the classes; give it one")
        rows = sum(opened.results for opened in stream.inputs)
        if any(opened.split_by for opened in stream.inputs):
            own = stream.by_input(results)
            results = (page for opened, blocks in own for page in channel_pages.split(opened, blocks))
        contents = (self._checked(results), self._masks(stream))
        runs = [
            stack.write(positions, rows, data) for stack, data in zip(self._stacks, contents, strict=False)
        ]
        return Items([runs])

    def _checked(self, results: Iterator[Block]) -> Iterator[memoryview]:
        for block in results:
            name = block.inputs[0].source.location
            if difference := differs(self._kind, kind_of(block.batch), self._first_name, name):
                raise MismatchError(
                    f"one .npy needs equal results, but {difference}. A folder as -o takes any mix"
                )
            yield from (run.data for run in runs_of(block.batch.values))

    def _masks(self, stream: Stream) -> Iterator[memoryview]:
        stack = self._stacks[1]
        for opened in stream.inputs:
            source = self._pairs.of(opened.source)
            rows = self.follower.rows(source, opened)
            if rows.shape[1:] != stack.shape or not np.can_cast(rows.dtype, stack.dtype):
                raise MismatchError(
                    f"one .npy needs equal label masks, but {self._first_mask} gives {stack.dtype} "
                    f"{stack.shape} and {source.location} gives {rows.dtype} {rows.shape[1:]}; "
                    "store them alike. A folder as -o takes any mix"
                )
            yield np.ascontiguousarray(rows, stack.dtype).data

    def end(self, job: Job, tally: Tally) -> int:
        settings = self.settings
        job.refuse_incomplete(settings.output)
        if not tally.summary:
            raise Stopped(f"{settings.output} was not written, since every input failed; fix them")
        runs, *_ = runs_of_each = list(zip(*sorted(tally.summary.items), strict=True))
        stack, *masks = (
            each.finish(own, has_gaps=bool(tally.failures))
            for each, own in zip(self._stacks, runs_of_each, strict=True)
        )
        with contextlib.ExitStack() as unfinished:
            companions = [*masks, *map(unfinished.enter_context, self._companions(job, runs))]
            self.remove_stale(job)
            # The stack comes last: where it exists, so do the files that describe it.
            order = [*companions, stack]
            if settings.resume and storage.exists(settings.output):
                order = [stack, *companions]
            for staged in order:
                staged.commit(settings.overwrite, settings.resume)
        return sum(run.files for run in runs)

    def _companions(self, job: Job, runs: Sequence[Run]) -> Iterator[sinks.Staged]:
        if self._list_file:
            staged = sinks.Staged(self._list_file)
            with staged.create() as file:
                quoted = json.encoder.encode_basestring_ascii  # `dumps` takes five times as long.
                file.writelines(
                    f'{{"source": {quoted(source.name)}, "page": {page}}}\n'.encode()
                    for source, count in _members(job, runs)
                    for page in range(count)
                )
            yield staged
        if self._labels_file:
            staged = sinks.Staged(self._labels_file)
            with staged.create() as file:
                file.write(npy_header((sum(run.rows for run in runs),), np.dtype(np.int64)))
                for source, count in _members(job, runs):
                    file.write(struct.pack("=q", self._labels.of(source)) * count)
            yield staged

    def clean_up(self) -> None:
        for stack in self._stacks:
            stack.clean_up()


def _members(job: Job, runs: Sequence[Run]) -> Iterator[tuple[Source, int]]:
    """Each source in the stack, and how many rows it has."""
    for run in runs:
        for source in job.sources[run.position : run.position + run.files]:
            yield source, run.rows // run.files
