"""A folder of results that mirrors the input tree. A tar shard becomes a tar shard."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from imnorm.engine.census import Items
from imnorm.engine.job import Job
from imnorm.engine.outputs import Formats, Output
from imnorm.engine.passes import Tally
from imnorm.engine.reader import Chunk
from imnorm.engine.units import Unit
from imnorm.engine.writers import Encoder, Writer
from imnorm.errors import InputError, UsageError
from imnorm.io import codecs, sinks, storage
from imnorm.io.destination import Destination
from imnorm.io.record import Entry, Record, read_record, record_name, write_record
from imnorm.io.sources import Source, in_one_shard, suffix_of

_CHANGES = {
    "recipe": "recipe",
    "parameters": "model or parameter files",
    "fitted_on": "inputs to learn from",
    "options": "input or output options",
}


def page_name(name: str, page: int, digits: int = 4) -> str:
    suffix = suffix_of(name)
    return f"{name[: len(name) - len(suffix)]}/{page:0{digits}}{suffix}"


class Mirror(Output):
    def __init__(self, writer: Writer, formats: Formats) -> None:
        super().__init__(writer)
        self.formats = formats
        self.prefix = self.settings.output.rstrip("/") + "/"
        self._plan: _Plan | None = None
        self._replaces = self._skips = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_plan": None}

    @property
    def keeps_extras(self) -> bool:
        return self.formats.chosen != "npy" and bool(self.formats.picture or self.formats.chosen)

    def file_name(self, source: Source) -> str:
        """The output that holds a source's result."""
        return source.root.file.name if source.root.is_shard else self.formats.name(source)  # type: ignore[attr-defined]

    def planned(self, job: Job) -> Iterable[tuple[str, str]]:
        assert self._plan
        finished = self._plan.finished
        return ((source.location, self.prefix + name) for source in job.sources if (name := self.file_name(source)) not in finished)

    def check(self, job: Job, inputs: Callable[[], Iterable[str | None]], identity: dict[str, Any]) -> None:
        self._plan = _Plan(self, job, identity)
        sinks.refuse_inputs(self._plan.existing, inputs())
        self._plan.refuse_existing()
        # A task that a cluster runs twice meets its own outputs.
        self._replaces = self.settings.overwrite or self.settings.resume or bool(job.running.scheduler)
        self._skips = job.running.on_error == "skip"
        self._protected = self._plan.protected_pages(inputs)

    def begin(self, job: Job) -> Sequence[Chunk]:
        plan, chunks = self._plan, job.chunks()
        assert plan
        plan.destination.sweep(plan.names())
        plan.save(done=False)
        if not plan.finished:
            return chunks
        remaining = []
        for chunk in chunks:
            wanted = [at for at, source in enumerate(chunk.sources) if self.file_name(source) not in plan.finished]
            self.finished_before += len(chunk.sources) - len(wanted)
            if wanted and job.pipeline.couples_samples:
                remaining.append(chunk)
                self._kept = self._kept | {position for at, position in enumerate(chunk.positions) if at not in wanted}
            elif wanted:
                remaining.append(Chunk([chunk.positions[at] for at in wanted], [chunk.sources[at] for at in wanted]))
        return remaining

    # Finished sources that are read again only so that their neighbours' last bits stay the same.
    _kept: frozenset[int] = frozenset()

    def may_cut_between(self, earlier: Source, later: Source) -> bool:
        return not in_one_shard(earlier, later)

    def __call__(self, units: Sequence[Unit], notices: dict[str, None]) -> Items | None:
        self.writer.pipeline.learn_groups(units, None)
        members = []
        for unit in units:
            shared: dict[str, Any] = {}
            for row, (position, source) in enumerate(zip(unit.positions, unit.sources, strict=True)):
                if position in self._kept:
                    continue
                format = self.formats.of(source) or unit.formats[row]
                if len(unit.sources) == 1:
                    results = self.writer.results(unit, format, notices)
                else:
                    if format not in shared:
                        shared[format] = next(self.writer.results(unit, format, notices))
                    results = iter([shared[format].row(row)])
                name, files = self.formats.name(source), self.writer.files(unit, row, format, results)
                if source.root.is_shard:
                    members.append((position, _encoded(name.removeprefix(source.root.prefix), files)))
                else:
                    self._store(name, files, max(4, len(str(unit.samples - 1))), retried=len(unit.sources) > 1)
        return Items(members) if members else None

    def _store(self, name: str, files: Iterator[tuple[int | None, Encoder]], digits: int, retried: bool) -> None:
        """A source's pages take their names together, the first one last, since it marks them finished."""
        waiting: list[sinks.Staged] = []
        try:
            for page, encode in files:
                location = self.prefix + (name if page is None else page_name(name, page, digits))
                if page is not None and (name in self._protected or not self._replaces) and storage.identity(location):
                    raise InputError(f"its page would replace {location}; choose another -o")
                waiting.append(sinks.Staged(location, beside=self.prefix + name))
                with waiting[-1].create() as file:
                    encode(file)
            while waiting:
                waiting.pop().commit(self._replaces)
        finally:
            for staged in waiting:
                staged.discard()

    @contextlib.contextmanager
    def collector(self) -> Iterator[Callable[[Chunk, Tally], None]]:
        shard: Any = None

        def finish() -> None:
            nonlocal shard
            if shard:
                shard.finish(keep=shard.whole or self._skips)
            shard = None

        def collect(chunk: Chunk, tally: Tally) -> None:
            nonlocal shard
            results, tally.summary = dict(tally.summary.items) if tally.summary else {}, None
            for position, source in zip(chunk.positions, chunk.sources, strict=True):
                if shard and shard.source.file.location != getattr(getattr(source.root, "file", None), "location", None):
                    finish()
                if source.root.is_shard and position not in self._kept:
                    from imnorm.io.shards import ShardWriter

                    shard = shard or ShardWriter(source.root, self.prefix + self.file_name(source))  # type: ignore[arg-type]
                    shard.replace(source.member, results.get(position))
                    if position not in results and not self._skips:
                        tally.notices[f"{shard.staged.location} was not written, since a member failed; add --on-error skip to go without it"] = None

        try:
            yield collect
            finish()
        finally:
            if shard:
                shard.discard()

    def end(self, job: Job, tally: Tally) -> int:
        assert self._plan
        if job.running.scheduler:
            self._plan.relist().sweep(self._plan.names())
        if self._plan.replaced and not job.failures:
            self._plan.save(done=True)
        return tally.files - len(tally.failures) - len(self._kept)


def _encoded(name: str, files: Iterator[tuple[int | None, Encoder]]) -> list[tuple[str, bytes]]:
    """Tar members. Pages go in the extension, so that they stay in their sample."""
    members = []
    for page, encode in files:
        encode(buffer := io.BytesIO())
        members.append((name if page is None else ".".join(page_name(name, page).rsplit("/", 1)), buffer.getvalue()))
    return members


class _Plan:
    """What the folder holds, set against what the job will write."""

    def __init__(self, output: Mirror, job: Job, identity: dict[str, Any]) -> None:
        self.output, self.job, self.identity = output, job, identity
        self.destination = Destination(output.settings.output)
        self.record_name = record_name(job.running.shard)
        self.existing: dict[object, str] = {}
        self.replaced: dict[str, str] = {}
        self.finished: set[str] = set()
        self.foreign: list[str] = []
        self._refuse_shared_names()
        self.record = self._earlier_record()
        for name, source in self._files():
            found = next((each for each in self._names_of(name) if self.destination.has(each)), None)
            if found:
                self._classify(name, found, source)

    def _files(self) -> Iterator[tuple[str, Source]]:
        """Each output file, and the input file that it comes from."""
        last = None
        for source in self.job.sources:
            if not (last and in_one_shard(last, source)):
                yield self.output.file_name(source), source.root.file if source.root.is_shard else source  # type: ignore[attr-defined]
            last = source

    def names(self) -> Iterator[str]:
        yield self.record_name
        yield from (name for name, _ in self._files())

    def _names_of(self, name: str) -> Iterator[str]:
        """A stack sent to a one-page format is a folder; which sources are stacks is not known yet."""
        yield name
        suffix = suffix_of(name)
        if suffix != ".npy" and codecs.FORMAT_OF_SUFFIX.get(suffix) not in codecs.PAGED_FORMATS:
            yield page_name(name, 0)

    def _refuse_shared_names(self) -> None:
        """All shards of a job share the folder, so the whole list counts."""
        seen: dict[str, Source] = {}
        for source in self.job.whole:
            name = self.output.formats.name(source)
            names = (name, f"{self.output.file_name(source)}/") if source.root.is_shard else (name,)
            for key in names:
                other = seen.setdefault(key, source)
                if other is not source and (key is name or other.root is not source.root):
                    raise UsageError(
                        f"{other.location} and {source.location} would both be written as {self.output.prefix}{key.rstrip('/')}; "
                        "rename one, or name the folder that holds both"
                    )
        self._page_clashes = {name for name in seen if suffix_of(name) and page_name(name, 0) in seen} if any(
            name[-9:-3] == "/0000." for name in seen
        ) else set()

    def _earlier_record(self) -> Record | None:
        if not self.destination.has(self.record_name):
            return None
        resume = self.output.settings.resume
        try:
            record = read_record(self.output.prefix + self.record_name)
        except UsageError:
            if resume:
                raise
            return None
        changed = [key for key in {**self.identity, **record.job} if record.job.get(key) != self.identity.get(key)]
        if changed and resume:
            raise UsageError(
                f"cannot resume: {self.output.prefix} was begun with a different {_CHANGES.get(changed[0], changed[0])} "
                f"(its recipe: {record.job.get('recipe')}); repeat that command, or start again with --overwrite"
            )
        return None if changed else record

    def _classify(self, name: str, found: str, source: Source) -> None:
        version = self.destination.version(found)
        self.existing[self.destination.identity(found)] = self.output.prefix + found
        entry = self.record.entries.get(name) if self.record else None
        if entry and self.output.settings.resume and entry[1:3] == source[2:4] and entry.replaces != version:
            self.finished.add(name)
            return
        self.replaced[name] = version
        if not (entry and self.output.settings.resume):
            self.foreign.append(self.output.prefix + found)

    def refuse_existing(self) -> None:
        settings = self.output.settings
        if self.foreign and not settings.overwrite:
            others = f" and {len(self.foreign) - 1:,} more outputs" if len(self.foreign) > 1 else ""
            advice = "no interrupted run made that" if settings.resume else "add --resume to finish an interrupted run, or"
            raise UsageError(f"{self.foreign[0]}{others} exist{'' if others else 's'}; {advice}{', so' * settings.resume} add --overwrite to replace")
        inside = self.job.listing.passed_over and not self.destination.has(self.record_name)
        if self.foreign and inside:
            raise UsageError(f"{self.foreign[0]} lies within the input and is not imnorm's; choose another -o")

    def protected_pages(self, inputs: Callable[[], Iterable[str | None]]) -> set[str]:
        return self._page_clashes

    def relist(self) -> Destination:
        destination = Destination(self.output.settings.output)
        for name in self.names():
            destination.has(name)
        return destination

    def save(self, done: bool) -> None:
        earlier = dict(self.record.entries) if self.record else {}

        def entries() -> Iterator[Entry]:
            for name, source in self._files():
                earlier.pop(name, None)
                yield Entry(name, source.size, source.stamp, None if done else self.replaced.get(name))
            yield from earlier.values()

        write_record(self.output.prefix + self.record_name, self.identity, entries())
