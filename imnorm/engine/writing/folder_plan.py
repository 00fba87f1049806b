"""What an output folder holds, set against what a job will write: clashes, and what can be resumed.

A job may have millions of files, so names are compared by their hashes first, and little is kept for each.
"""

from __future__ import annotations

import array
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from imnorm.engine.job import Job
from imnorm.engine.settings import Writing
from imnorm.engine.writing.outputs import Formats
from imnorm.errors import UsageError
from imnorm.io import codecs, sinks
from imnorm.io.destination import Destination
from imnorm.io.record import Entry, Record, record_name, write_record
from imnorm.io.sources import Source, in_one_shard, stored_as, suffix_of

_PAGE = re.compile(r"/\d{4,}\.\w+$")
_CHANGES = {
    "recipe": "recipe",
    "parameters": "model or parameter files",
    "fitted_on": "set of inputs to learn from",
    "options": "set of input or output options",
}


def page_name(name: str, page: int, digits: int = 4) -> str:
    suffix = suffix_of(name)
    return f"{name[: len(name) - len(suffix)]}/{page:0{digits}}{suffix}"


class FolderPlan:
    def __init__(self, job: Job, settings: Writing, formats: Formats, identity: dict[str, Any]) -> None:
        self.job, self.settings, self.formats, self.identity = job, settings, formats, identity
        self.destination = Destination(settings.output)
        self.prefix, self.record_name = self.destination.prefix, record_name(job.running.shard)
        self.page_clashes: set[str] = set()  # Outputs whose pages could take other outputs' names.
        self.finished = bytearray(len(job.sources))
        self.replaces_any = False
        self._replaced = array.array("q", bytes(8 * len(job.sources)))  # The version of an older file.
        self._existing = array.array("q")
        self._first_foreign, self._foreign = "", 0
        self._refuse_shared_names()
        record = self._earlier_record()
        for position, name, source in self._files():
            entry = record.take(name) if record else None
            self._classify(position, name, source, entry if settings.resume else None)
        self._others = list(record.rest()) if record else []
        for position in range(1, len(job.sources)):
            if in_one_shard(job.sources[position - 1], job.sources[position]):
                self.finished[position] = self.finished[position - 1]

    def _files(self) -> Iterator[tuple[int, str, Source]]:
        """Each output file: the position of its first source, its name, and the input file it comes from."""
        last = None
        for position, source in enumerate(self.job.sources):
            if not (last and in_one_shard(last, source)):
                yield position, self.formats.file_name(source), stored_as(source)
            last = source

    def names(self) -> Iterator[str]:
        yield self.record_name
        yield from (name for _, name, _ in self._files())

    def _claims(self) -> Iterator[tuple[str, Source]]:
        """The names that sources take, in the folder or in a tar. All shards of a job share the folder."""
        last = None
        for source in self.job.whole:
            yield self.formats.name(source), source
            if source.root.is_shard and not (last and in_one_shard(last, source)):
                yield self.formats.file_name(source) + "/", source
            last = source

    def _refuse_shared_names(self) -> None:
        hashes, page_owners = array.array("q"), set()
        for name, _ in self._claims():
            hashes.append(hash(name))
            if _PAGE.search(name):
                page_owners.add(name.rpartition("/")[0] + suffix_of(name))
        ordered = np.sort(hashes)
        repeated = set(ordered[1:][ordered[1:] == ordered[:-1]].tolist())
        seen: dict[str, int] = {}
        for index, (name, source) in enumerate(self._claims() if repeated else ()):
            if hash(name) in repeated and seen.setdefault(name, index) != index:
                other = next(each for claimed, each in self._claims() if claimed == name)
                raise UsageError(
                    f"{other.location} and {source.location} would both be written as "
                    f"{self.prefix}{name.rstrip('/')}; rename one, or name the folder that holds both"
                )
        places = np.searchsorted(ordered, [hash(name) for name in page_owners]) % len(ordered)
        self.page_clashes = {
            name for name, at in zip(page_owners, places, strict=True) if ordered[at] == hash(name)
        }

    def _earlier_record(self) -> Record | None:
        if not self.destination.has(self.record_name):
            return None
        record = Record(self.prefix + self.record_name, strict=self.settings.resume)
        changed = [
            key for key in {**self.identity, **record.job} if record.job.get(key) != self.identity.get(key)
        ]
        if changed and self.settings.resume:
            raise UsageError(
                f"cannot resume: {self.prefix} was begun with a different "
                f"{_CHANGES.get(changed[0], changed[0])} "
                f"(its recipe: {record.job.get('recipe')}); repeat that command, "
                "or start again with --overwrite"
            )
        return None if changed else record

    def _present(self, name: str) -> list[str]:
        """The files that this output could replace: itself or, if its source proves a stack, its pages."""
        suffix = suffix_of(name)
        found, folder = [name] if self.destination.has(name) else [], name[: len(name) - len(suffix)]
        paged = suffix == ".npy" or codecs.FORMAT_OF_SUFFIX.get(suffix) in codecs.PAGED_FORMATS
        if not paged and name not in self.page_clashes:
            pages = (f"{folder}/{each}" for each in sorted(self.destination.below(folder)))
            found += (page for page in pages if _PAGE.search(page) and suffix_of(page) == suffix)
        return found

    def _classify(self, position: int, name: str, source: Source, entry: Entry | None) -> None:
        present = self._present(name)
        self._existing.extend(hash(self.destination.identity(each)) for each in present)
        if not present:
            return
        version = self.destination.version(present[0])
        # A stack's first page is written last.
        whole = present[0] == name or not int(present[0].rpartition("/")[2].partition(".")[0])
        if (
            entry
            and whole
            and (entry.size, entry.stamp) == (source.size, source.stamp)
            and entry.replaces != version
        ):
            self.finished[position] = True
            return
        self._replaced[position], self.replaces_any = version * whole, True
        if not entry:
            self._first_foreign, self._foreign = (
                self._first_foreign or self.prefix + present[0],
                self._foreign + 1,
            )

    def refuse_losses(self, inputs: Callable[[], Iterable[str | None]]) -> None:
        if (
            self._existing
            and np.isin(
                np.fromiter((hash(each) for each, _ in sinks.identities(inputs())), np.int64), self._existing
            ).any()
        ):
            present = (each for _, name, _ in self._files() for each in self._present(name))
            sinks.refuse_inputs(
                {self.destination.identity(each): self.prefix + each for each in present}, inputs()
            )
        if self._foreign and not self.settings.overwrite:
            others = f" and {self._foreign - 1:,} more outputs exist" if self._foreign > 1 else " exists"
            advice = (
                "no interrupted run made that, so"
                if self.settings.resume
                else "add --resume to finish an interrupted run, or"
            )
            raise UsageError(f"{self._first_foreign}{others}; {advice} add --overwrite to replace")
        if self._foreign and self.job.listing.passed_over and not self.destination.has(self.record_name):
            raise UsageError(
                f"{self._first_foreign} lies within the input and is not imnorm's; choose another -o"
            )

    def relist(self) -> Destination:
        destination = Destination(self.settings.output)
        for name in self.names():
            destination.has(name)
        return destination

    def save(self, done: bool) -> None:
        def entries() -> Iterator[Entry]:
            for position, name, source in self._files():
                yield Entry(name, source.size, source.stamp, 0 if done else self._replaced[position])
            yield from self._others

        write_record(self.prefix + self.record_name, self.identity, entries())
