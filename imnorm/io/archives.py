"""Tar and zip archives, read in place."""

from __future__ import annotations

import contextlib
import io
import lzma
import os
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from imnorm.errors import InputError
from imnorm.io.sources import Root, Source

_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    UnicodeError,
)

# Each thread keeps its last archive open, so that a compressed tar is read forwards, once.
_last = threading.local()


class Member(NamedTuple):
    name: str
    size: int
    place: int


def safe_name(name: str) -> str:
    """A member's name without the parts that could lead out of a folder."""
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", ".."))


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        reason = str(error).splitlines()[0].rstrip(":") if str(error) else "it ends early"
        raise InputError(f"the archive is damaged or cut short ({reason}); fetch it again") from error


class Archive(Root):
    """The members of `file`; their names as sources start with `prefix`."""

    def __init__(self, file: Source, prefix: str) -> None:
        super().__init__(prefix)
        self.file = file

    def location(self, source: Source) -> str:
        return f"{self.file.location}/{source.name.removeprefix(self.prefix)}"

    def file_of(self, source: Source) -> str | None:
        return self.file.root.file_of(self.file)

    def open(self, source: Source) -> BinaryIO:
        return io.BytesIO(self._read_one(source))

    def members(self) -> list[Member]:
        """The regular files, in stored order."""
        with _reporting_damage(), self.file.root.open(self.file) as file:
            return self._list(file)

    def read_member(self, place: int, size: int) -> bytes:
        key = (self.file.location, self.file.stamp, os.getpid())
        with _reporting_damage():
            if getattr(_last, "key", None) != key:
                if hasattr(_last, "file"):
                    _last.file.close()
                _last.key, _last.file = None, self.file.root.open(self.file)
                _last.archive, _last.key = self._open(_last.file), key
            return self._read(_last.archive, place, size)

    def _read_one(self, source: Source) -> bytes:
        return self.read_member(source.member, source.size)

    def _open(self, file: BinaryIO) -> Any:
        raise NotImplementedError

    def _list(self, file: BinaryIO) -> list[Member]:
        raise NotImplementedError

    def _read(self, archive: Any, place: int, size: int) -> bytes:
        raise NotImplementedError


class Tar(Archive):
    is_shard = True

    def _open(self, file: BinaryIO) -> Any:
        return tarfile.open(fileobj=file)

    def _list(self, file: BinaryIO) -> list[Member]:
        archive = self._open(file)
        found = [
            Member(safe_name(each.name), each.size, each.offset_data)
            for each in archive
            if each.isreg() and not each.issparse()
        ]
        # `tarfile` takes a cut or damaged header for the end of the archive.
        if self._read(archive, archive.offset, tarfile.BLOCKSIZE).strip(b"\0"):
            raise tarfile.ReadError("a bad header")
        return found

    def _read(self, archive: Any, place: int, size: int) -> bytes:
        archive.fileobj.seek(place)
        data = archive.fileobj.read(size)
        if len(data) != size:
            raise EOFError
        return data


class Zip(Archive):
    def _open(self, file: BinaryIO) -> Any:
        return zipfile.ZipFile(file)

    def _list(self, file: BinaryIO) -> list[Member]:
        entries = enumerate(self._open(file).infolist())
        found = [
            Member(safe_name(each.filename), each.file_size, index)
            for index, each in entries
            if not each.filename.endswith("/")
        ]
        return sorted(found, key=lambda member: member.name.split("/"))

    def _read(self, archive: Any, place: int, size: int) -> bytes:
        return archive.read(archive.infolist()[place])
