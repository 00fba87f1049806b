"""Write a tar shard again, with each input member replaced by its results and every other member kept."""

from __future__ import annotations

import contextlib
import io
import tarfile
from collections.abc import Sequence
from typing import Any

from imnorm.io import sinks
from imnorm.io.archives import Tar

_COMPRESSIONS = {"gz": "gzip", "tgz": "gzip", "bz2": "bz2", "xz": "lzma"}


def sample_key(name: str) -> str:
    """WebDataset's rule: a sample is the members whose paths agree up to the first dot of the file name."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


class ShardWriter:
    """Results must come in the shard's order. A sample with a failed member is left out whole."""

    def __init__(self, source: Tar, location: str) -> None:
        self.source, self.staged = source, sinks.Staged(location)
        self._members = iter(source.members())
        self._sample: list[tuple[str, bytes]] = []
        self._key, self._failed = "", False
        self.whole = True
        self._stack = contextlib.ExitStack()
        file: Any = self._stack.enter_context(self.staged.create())
        if compression := _COMPRESSIONS.get(location.rpartition(".")[2].lower()):
            module = __import__(compression)
            # A gzip header would otherwise hold the time and the temporary name.
            packer = (
                module.GzipFile("", "wb", 1, file, mtime=0)
                if compression == "gzip"
                else module.open(file, "wb")
            )
            file = self._stack.enter_context(packer)
        self._tar = self._stack.enter_context(tarfile.open(fileobj=file, mode="w"))  # noqa: SIM115

    def replace(self, place: int | None, results: Sequence[tuple[str, bytes]] | None) -> None:
        """Copy the members up to the one at `place`, and put `results` in its stead; None marks a failure."""
        for member in self._members:
            if (key := sample_key(member.name)) != self._key:
                self._flush()
                self._key = key
            if member.place == place:
                self._sample += results or ()
                if results is None:
                    self._failed, self.whole = True, False
                return
            self._sample.append((member.name, self.source.read_member(member.place, member.size)))

    def finish(self, keep: bool) -> None:
        if not keep:
            return self.discard()
        with self._stack:
            self.replace(None, ())
            self._flush()
        return self.staged.commit(overwrite=True)

    def discard(self) -> None:
        with contextlib.suppress(Exception):
            self._stack.close()
        self.staged.discard()

    def _flush(self) -> None:
        with sinks.writing(self.staged.location):
            for name, data in () if self._failed else self._sample:
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                self._tar.addfile(entry, io.BytesIO(data))
        self._sample, self._failed = [], False
