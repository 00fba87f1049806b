"""What an output folder holds, set against what a job will write: clashes, and what can be resumed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from imnorm.engine.job import Job
from imnorm.engine.outputs import Formats
from imnorm.engine.settings import Writing
from imnorm.errors import UsageError
from imnorm.io import codecs
from imnorm.io.destination import Destination
from imnorm.io.record import Entry, Record, read_record, record_name, write_record
from imnorm.io.sources import Source, in_one_shard, stored_as, suffix_of

_PAGE = re.compile(r"/\d{4,}\.\w+$")
_CHANGES = {
    "recipe": "recipe",
    "parameters": "model or parameter files",
    "fitted_on": "inputs to learn from",
    "options": "input or output options",
}


def page_name(name: str, page: int, digits: int = 4) -> str:
    suffix = suffix_of(name)
    return f"{name[: len(name) - len(suffix)]}/{page:0{digits}}{suffix}"


class FolderPlan:
    def __init__(self, job: Job, settings: Writing, formats: Formats, identity: dict[str, Any]) -> None:
        self.job, self.settings, self.formats, self.identity = job, settings, formats, identity
        self.destination = Destination(settings.output)
        self.prefix = self.destination.prefix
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
            folder = name[: len(name) - len(suffix_of(name))]
            if self.destination.has(folder):
                pages = (f"{folder}/{each}" for each in self.destination.below(folder))
                self.existing |= {
                    self.destination.identity(page): self.prefix + page
                    for page in pages
                    if _PAGE.search(page)
                }

    def _files(self) -> Iterator[tuple[str, Source]]:
        """Each output file, and the input file that it comes from."""
        last = None
        for source in self.job.sources:
            if not (last and in_one_shard(last, source)):
                yield self.formats.file_name(source), stored_as(source)
            last = source

    def names(self) -> Iterator[str]:
        yield self.record_name
        yield from (name for name, _ in self._files())

    def _names_of(self, name: str) -> Iterator[str]:
        """A stack sent to a one-page format is a folder; which sources are stacks is not known yet."""
        yield name
        suffix = suffix_of(name)
        if (
            suffix != ".npy"
            and codecs.FORMAT_OF_SUFFIX.get(suffix) not in codecs.PAGED_FORMATS
            and name not in self.page_clashes
        ):
            yield page_name(name, 0)

    def _refuse_shared_names(self) -> None:
        """All shards of a job share the folder, so the whole list counts."""
        seen: dict[str, Source] = {}
        for source in self.job.whole:
            name = self.formats.name(source)
            names = (name, f"{self.formats.file_name(source)}/") if source.root.is_shard else (name,)
            for key in names:
                other = seen.setdefault(key, source)
                if other is not source and (key is name or other.root is not source.root):
                    raise UsageError(
                        f"{other.location} and {source.location} would both be written as "
                        f"{self.prefix}{key.rstrip('/')}; "
                        "rename one, or name the folder that holds both"
                    )
        folders = {name.rpartition("/")[0] + suffix_of(name) for name in seen if _PAGE.search(name)}
        self.page_clashes = {name for name in folders if name in seen}

    def _earlier_record(self) -> Record | None:
        if not self.destination.has(self.record_name):
            return None
        resume = self.settings.resume
        try:
            record = read_record(self.prefix + self.record_name)
        except UsageError:
            if resume:
                raise
            return None
        changed = [
            key for key in {**self.identity, **record.job} if record.job.get(key) != self.identity.get(key)
        ]
        if changed and resume:
            raise UsageError(
                f"cannot resume: {self.prefix} was begun with a different "
                f"{_CHANGES.get(changed[0], changed[0])} "
                f"(its recipe: {record.job.get('recipe')}); repeat that command, "
                "or start again with --overwrite"
            )
        return None if changed else record

    def _classify(self, name: str, found: str, source: Source) -> None:
        version = self.destination.version(found)
        self.existing[self.destination.identity(found)] = self.prefix + found
        entry = self.record.entries.get(name) if self.record else None
        if entry and self.settings.resume and entry[1:3] == source[2:4] and entry.replaces != version:
            self.finished.add(name)
            return
        self.replaced[name] = version
        if not (entry and self.settings.resume):
            self.foreign.append(self.prefix + found)

    def refuse_existing(self) -> None:
        settings = self.settings
        if self.foreign and not settings.overwrite:
            others = f" and {len(self.foreign) - 1:,} more outputs" if len(self.foreign) > 1 else ""
            advice = (
                "no interrupted run made that, so"
                if settings.resume
                else "add --resume to finish an interrupted run, or"
            )
            raise UsageError(
                f"{self.foreign[0]}{others} exist{'' if others else 's'}; {advice} add --overwrite to replace"
            )
        inside = self.job.listing.passed_over and not self.destination.has(self.record_name)
        if self.foreign and inside:
            raise UsageError(
                f"{self.foreign[0]} lies within the input and is not imnorm's; choose another -o"
            )

    def relist(self) -> Destination:
        destination = Destination(self.settings.output)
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

        write_record(self.prefix + self.record_name, self.identity, entries())
