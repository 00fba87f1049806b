"""Tar and zip archives, read in place."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import lzma
import os
import posixpath
import tarfile
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, BinaryIO, NamedTuple

from imnorm.errors import ImnormError, InputError
from imnorm.io import kept_open, zips
from imnorm.io.sources import Root, Source

_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
    OverflowError,
    IndexError,
)
_OSERRORS_OF_DAMAGE = ("Invalid data stream", "[Errno 22] Invalid argument")  # From bz2, and a bad offset.
_MOST_LINKS_IN_A_ROW = 40
_OPEN_A_THREAD = 2  # The input, and its masks or goldens.

# Each thread keeps its last archives open, so that a compressed tar is read forwards, once.
_recent = threading.local()


def _forget() -> None:
    global _recent
    _recent = threading.local()


kept_open.forgetters.append(_forget)


class Member(NamedTuple):
    name: str  # A folder's ends in a slash.
    size: int
    place: int
    has_data: bool = True  # Not so a tar's folder, its device, or a link that leads to none of its files.


def safe_name(name: str) -> str:
    """A member's name without the parts that could lead out of a folder."""
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", ".."))


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except ImnormError:
        raise
    except (*_DAMAGE, OSError) as error:
        if not isinstance(error, _DAMAGE) and str(error) not in _OSERRORS_OF_DAMAGE:
            raise
        reason = str(error).partition("\n")[0].rstrip(":") or "it ends early"
        raise InputError(f"the archive is damaged or cut short ({reason}); fetch it again") from error


class Cursor(contextlib.ExitStack):
    """An open archive, for one thread."""

    def __init__(self, archive: Archive) -> None:
        super().__init__()
        self.archive = archive
        self.link_targets: tuple[IO[bytes], dict[int, int]] | None = None
        with contextlib.ExitStack() as opened, _reporting_damage():
            file = opened.enter_context(archive.file.root.open(archive.file))
            self.opened = archive.parse(file)
            self.push(opened.pop_all())

    def __del__(self) -> None:
        self.close()

    def read(self, place: int, size: int) -> bytes:
        with _reporting_damage():
            return self.archive.read_at(self, place, size)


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
        """A tar's in stored order, and a zip's in a folder's order."""
        with Cursor(self) as cursor, _reporting_damage():
            return self._list(cursor.opened)

    def _read_one(self, source: Source) -> bytes:
        cursors: dict[object, Cursor] = vars(_recent).setdefault("cursors", {})
        key = (self.file.location, self.file.size, self.file.stamp, self.lane, os.getpid())
        cursor = cursors.pop(key, None)
        if cursor is None:
            if len(cursors) == _OPEN_A_THREAD:
                cursors.pop(next(iter(cursors))).close()
            cursor = Cursor(self)
        cursors[key] = cursor
        return cursor.read(source.member, source.size)

    def parse(self, file: BinaryIO) -> Any:
        raise NotImplementedError

    def read_at(self, cursor: Cursor, place: int, size: int) -> bytes:
        raise NotImplementedError

    def _list(self, opened: Any) -> list[Member]:
        raise NotImplementedError


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` would take a cut or damaged header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            entry = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError("a bad header") from error
        if entry.size < 0:  # `tarfile` would step back, and go round for ever.
            raise tarfile.ReadError("a bad header")
        return entry


class Tar(Archive):
    is_shard = True

    def __init__(self, file: Source, prefix: str) -> None:
        super().__init__(file, prefix)
        # By place, the members whose bytes do not lie there in one run.
        self._sparse: dict[int, tarfile.TarInfo] = {}
        self._links: dict[int, tarfile.TarInfo | None] = {}
        # By place, the members that the options leave out, and those that are label masks.
        self.left_out: set[int] = set()
        self.masks: set[int] = set()

    def parse(self, file: BinaryIO) -> Any:
        return tarfile.open(fileobj=file, tarinfo=_StrictHeader)

    def _list(self, opened: Any) -> list[Member]:
        entries = list(opened)
        _read_to_the_end(opened.fileobj)
        by_name = {safe_name(entry.name): entry for entry in entries if not _links_to_itself(entry)}
        members = []
        for entry in entries:
            name, place = safe_name(entry.name), entry.offset_data
            if entry.isdir():
                members.append(Member(name + "/", 0, place, has_data=False))
            elif entry.isreg():
                members.append(Member(name, entry.size, place))
                if entry.issparse():
                    self._sparse[place] = entry
            elif not _links_to_itself(entry):
                target = self._links[place] = _follow(entry, by_name)
                members.append(Member(name, target.size if target else 0, place, has_data=bool(target)))
        return members

    def read_at(self, cursor: Cursor, place: int, size: int) -> bytes:
        if place not in self._links:
            return self._read_stored(cursor.opened, place, size)
        target = self._links[place]
        if target is None:
            raise InputError("it is a link to a file outside the tar, or no file; pack it again with tar -h")
        if not isinstance(cursor.opened.fileobj, gzip.GzipFile | bz2.BZ2File | lzma.LZMAFile):
            return self._read_stored(cursor.opened, target.offset_data, size)
        cursor.link_targets = cursor.link_targets or self._copy_link_targets(cursor)
        copies, offsets = cursor.link_targets
        copies.seek(offsets[target.offset_data])
        return copies.read(size)

    def _copy_link_targets(self, cursor: Cursor) -> tuple[IO[bytes], dict[int, int]]:
        """Links point backwards, and each step back would unpack the tar from its start."""
        copies, offsets = cursor.enter_context(tempfile.TemporaryFile()), {}  # noqa: SIM115
        for place, size in sorted({(each.offset_data, each.size) for each in self._links.values() if each}):
            offsets[place] = copies.tell()
            copies.write(self._read_stored(cursor.opened, place, size))
        return copies, offsets

    def _read_stored(self, opened: Any, place: int, size: int) -> bytes:
        if place in self._sparse:
            return opened.extractfile(self._sparse[place]).read()
        opened.fileobj.seek(place)
        data = opened.fileobj.read(size)
        if len(data) != size:
            raise EOFError
        return data


def _links_to_itself(entry: tarfile.TarInfo) -> bool:
    """How tar stores a file that it was given twice."""
    return entry.islnk() and safe_name(entry.linkname) == safe_name(entry.name)


def _follow(link: tarfile.TarInfo, by_name: dict[str, tarfile.TarInfo]) -> tarfile.TarInfo | None:
    """The file of the archive that a link leads to."""
    entry: tarfile.TarInfo | None = link
    for _ in range(_MOST_LINKS_IN_A_ROW):
        if entry is None or entry.isreg():
            return entry
        if entry.islnk():
            entry = by_name.get(safe_name(entry.linkname))
        elif entry.issym():
            folder = posixpath.dirname(safe_name(entry.name))
            entry = by_name.get(posixpath.normpath(posixpath.join(folder, entry.linkname)))
        else:
            break
    return None


def _read_to_the_end(stream: IO[bytes]) -> None:
    """`tarfile` stops at the end marker, short of a compressed tar's checksum."""
    try:
        while rest := stream.read(1 << 20):
            if b"ustar" in rest:
                raise InputError(
                    "more members follow its end, as in tars joined with cat; "
                    "unpack it with tar -xi and pack it again"
                )
    except gzip.BadGzipFile as error:
        if not str(error).startswith("Not a gzipped file"):  # Stray bytes after a checksum that held.
            raise


class Zip(Archive):
    def parse(self, file: BinaryIO) -> Any:
        return zipfile.ZipFile(file)

    def _list(self, opened: Any) -> list[Member]:
        members = []
        for index, entry in enumerate(opened.infolist()):
            ending = "/" if entry.filename.endswith(("/", "\\")) else ""
            members.append(Member(safe_name(zips.member_name(entry)) + ending, entry.file_size, index))
        return sorted(members, key=lambda member: member.name.split("/"))

    def read_at(self, cursor: Cursor, place: int, size: int) -> bytes:
        with zips.open_member(cursor.opened, cursor.opened.infolist()[place]) as member:
            return member.read()
