"""The kinds of output, each a `Work` with checks before it and a last step after it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from imnorm.engine.job import Job
from imnorm.engine.passes import Tally, Work
from imnorm.engine.reading.reader import Chunk
from imnorm.engine.reading.units import Unit
from imnorm.engine.settings import Writing
from imnorm.engine.writing.writers import Writer
from imnorm.errors import InputError, UsageError
from imnorm.io import codecs, sinks
from imnorm.io.sources import ARRAY_SUFFIXES, Source, suffix_of
from imnorm.steps.batch import UINT8, DType


class Formats:
    """Which format each source's result takes, known from its name before it is read."""

    def __init__(self, writer: Writer, restored: str | None) -> None:
        """`restored` is the format that arrays turn back into."""
        settings, scale = writer.settings, writer.pipeline.outline()
        self.chosen, self.restored, self.picture = settings.format, restored, scale is not None
        changed = scale.dtype if scale and scale.dtype != UINT8 else None
        self.dtype: DType | None = np.dtype(settings.dtype) if settings.dtype else changed
        self.keeps_palette = all(step.keeps_palette for step in writer.pipeline.steps)
        if (
            self.chosen
            and self.chosen != "npy"
            and settings.dtype
            and not codecs.holds(self.chosen, np.dtype(settings.dtype))
        ):
            raise UsageError(
                f"{self.chosen} cannot hold {settings.dtype}; use --format tiff or npy, or drop --dtype"
            )

    def of(self, source: Source) -> str | None:
        """None keeps the source's name, and the format of its content."""
        if self.chosen:
            return self.chosen
        if source.is_array or not self.picture:
            return self.restored or "npy"
        own = codecs.FORMAT_OF_SUFFIX.get(suffix_of(source.name))
        if self.dtype is not None and own != "tiff":
            if not codecs.holds("png", self.dtype):
                return "npy"
            return None if own and codecs.holds(own, self.dtype) else "png"
        return "png" if own == "gif" and not self.keeps_palette else None

    def name(self, source: Source) -> str:
        format, suffix = self.of(source), suffix_of(source.name)
        if format is None or codecs.FORMAT_OF_SUFFIX.get(suffix) == format:
            return source.name
        known = (
            suffix in codecs.FORMAT_OF_SUFFIX or suffix in codecs.FOREIGN_SUFFIXES or suffix in ARRAY_SUFFIXES
        )
        return (source.name[: -len(suffix)] if known else source.name) + codecs.SUFFIX_OF_FORMAT.get(
            format, ".npy"
        )

    def file_name(self, source: Source) -> str:
        """The output that holds a source's result."""
        return source.root.file.name if source.root.is_shard else self.name(source)


class Output(Work):
    """`check` runs before any work and writes nothing; `begin`, the pass and `end` follow."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.settings: Writing = writer.settings
        self.finished_before = 0

    @property
    def keeps_extras(self) -> bool:
        """Whether alpha and metadata are written."""
        return False

    def files(self) -> list[str]:
        """The outputs that have names of their own, rather than a source's."""
        return []

    def check(self, job: Job, inputs: Callable[[], Iterable[str | None]], identity: dict[str, Any]) -> None:
        """Refuse what would destroy or confuse. `identity` is what decides results, sources aside."""

    def planned(self, job: Job) -> Iterable[tuple[str, str]]:
        """Each source's location and its output's."""
        return ((source.location, self.settings.output) for source in job.sources)

    def begin(self, job: Job) -> Sequence[Chunk]:
        """Prepare the destination, and give the chunks to process."""
        for location in self.files():
            sinks.sweep(location)
        return job.chunks()

    def end(self, job: Job, tally: Tally) -> int:
        """Finish, and say how many sources' results were stored."""
        return tally.files - len(tally.failures)

    def clean_up(self) -> None:
        """Remove whatever is unfinished."""


class SingleFile(Output):
    """One source to one file, or to standard output."""

    def __init__(self, writer: Writer, format: str | None) -> None:
        super().__init__(writer)
        self.format = format

    @property
    def keeps_extras(self) -> bool:
        return self.format != "npy"

    def files(self) -> list[str]:
        return [self.settings.output]

    def __call__(self, units: Sequence[Unit], notices: dict[str, None]) -> None:
        (unit,), location = units, self.settings.output
        format = self.format or unit.formats[0]
        if unit.samples > 1 and format != "npy" and format not in codecs.PAGED_FORMATS:
            raise InputError(
                f"it has {unit.samples} pages and one {format} file holds one; give -o a folder or a .tif"
            )
        for _, encode in self.writer.files(unit, format, notices):
            with sinks.whole_file(location, self.settings.overwrite, self.settings.resume) as file:
                encode(file)
