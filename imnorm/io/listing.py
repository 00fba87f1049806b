"""Find the sources that a command's arguments name."""

from __future__ import annotations

import codecs
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from imnorm.errors import InputError, UsageError
from imnorm.io import storage
from imnorm.io.arrays import as_numbers
from imnorm.io.codecs import FOREIGN_SUFFIXES, FORMAT_OF_SUFFIX, SUFFIX_OF_FORMAT, sniff
from imnorm.io.sources import ARRAY_SUFFIXES, ArrayRoot, BytesRoot, RemoteRoot, Root, Source, suffix_of

TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_ARCHIVE_ENDINGS = (*TAR_ENDINGS, ".zip")
_PICTURE_SUFFIXES = frozenset(FORMAT_OF_SUFFIX) | FOREIGN_SUFFIXES
_INPUT_SUFFIXES = _PICTURE_SUFFIXES | ARRAY_SUFFIXES
# Not worth opening to see whether they hide a picture.
_TEXT_SUFFIXES = frozenset(
    {".txt", ".json", ".jsonl", ".xml", ".csv", ".tsv", ".md", ".yaml", ".yml", ".cls", ".py"}
)
_REPORT_EVERY = 4096


class Failure(NamedTuple):
    location: str
    reason: str


@dataclass
class Listing:
    sources: list[Source] = field(default_factory=list)
    skipped: int = 0
    failures: list[Failure] = field(default_factory=list)
    classes: set[str] = field(default_factory=set)  # Top-level folders, empty ones too.
    passed_over: bool = False  # The output folder lies within the input.
    one_file: bool = False  # A single file was named, not a collection that happens to hold one.


def find_sources(
    names: Sequence[str],
    listed: Sequence[str] = (),
    excluded: Iterable[str] = (),
    found: Callable[[int], None] | None = None,
) -> Listing:
    """`names` are arguments; `listed` are the lines of a file list; `excluded` folders are not entered."""
    finder = _Finder(excluded, found, lone=len(names) == 1 and not listed)
    for name in names:
        with storage.naming(name, UsageError):
            finder.add_argument(storage.normal(name))
    if listed:
        finder.add_listed(listed)
    return finder.listing


def read_file_list(location: str, nul_separated: bool) -> list[str]:
    with storage.naming(location, UsageError):
        with sys.stdin.buffer if location == storage.STANDARD else storage.open_file(location) as file:
            data = file.read()
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise UsageError("the file list is UTF-16; save it as UTF-8")
        if b"\0" in data and not nul_separated:
            raise UsageError(
                "the file list holds NUL bytes; add -0 if they separate the names, or save it as UTF-8"
            )
    data = data.removeprefix(codecs.BOM_UTF8)
    names = (
        os.fsdecode(name)
        for name in (data.split(b"\0") if nul_separated else data.splitlines())
        if name.strip()
    )
    # Spaces around a name are a slip of the editor, unless a file really has them.
    return [name if name == name.strip() or os.path.lexists(name) else name.strip() for name in names]


class _Finder:
    def __init__(self, excluded: Iterable[str], found: Callable[[int], None] | None, lone: bool) -> None:
        self.listing, self.lone = Listing(), lone
        self.excluded_urls = tuple(url.rstrip("/") + "/" for url in excluded if storage.is_url(url))
        self.excluded = {storage.identity(folder) for folder in excluded if not storage.is_url(folder)}
        self.found = found
        self.archives: list[Source] = []

    def add_argument(self, location: str) -> None:
        before = len(self.listing.sources)
        if location == storage.STANDARD:
            if sys.stdin.isatty():
                raise UsageError("standard input is a terminal; pipe an image in, or name a file")
            self._add_stream("standard input", "stdin", sys.stdin.buffer.read())
        elif storage.is_url(location):
            self._add_remote(location)
        elif stat.S_ISDIR((status := os.stat(location)).st_mode):
            self._walk(Root(os.path.join(location, "")), "", {(status.st_dev, status.st_ino)})
        elif stat.S_ISREG(status.st_mode):
            name = os.path.basename(location)
            self._add_named(
                Source(Root(location.removesuffix(name)), name, status.st_size, status.st_mtime_ns)
            )
        else:
            with open(location, "rb") as pipe:
                self._add_stream(location, os.path.basename(location), pipe.read())
        self._open_archives(only_if_none_since=before)

    def add_listed(self, lines: Sequence[str]) -> None:
        """Names are taken relative to the deepest folder that holds them all."""
        paths = [
            line if storage.is_url(line) else os.path.abspath(line) for line in map(storage.normal, lines)
        ]
        shared = os.path.commonprefix(paths)  # noqa: RUF071  (URLs too; it is cut at a slash below.)
        prefix = shared[: shared.rfind("/") + 1]
        remote = any(map(storage.is_url, paths))
        if remote and (not storage.is_url(prefix) or prefix.endswith("://")):
            raise UsageError("a file list must be all local, or all in one bucket; split it")
        root = RemoteRoot(prefix) if remote else Root(prefix)
        with storage.naming(prefix, UsageError):
            objects = storage.remote_files(prefix) if remote else {}
        for line, path in zip(lines, paths, strict=True):
            name = path[len(prefix) :]
            try:
                status = None if remote else os.stat(path)
                if status and not stat.S_ISREG(status.st_mode):
                    self.listing.skipped += 1
                else:
                    self._consider(
                        Source(
                            root, name, *((status.st_size, status.st_mtime_ns) if status else objects[name])
                        )
                    )
            except (KeyError, FileNotFoundError):
                self.listing.failures.append(
                    Failure(line, "no such file; a list has one bare path on each line")
                )
            except OSError as error:
                self.listing.failures.append(Failure(line, storage.cause(error)))
        self._open_archives(only_if_none_since=len(self.listing.sources))

    def _add_stream(self, label: str, name: str, data: bytes) -> None:
        kinds = {b"\x93NUMPY": ".npy", b"PK\x03\x04": ".npz"}
        suffix = next((kind for magic, kind in kinds.items() if data.startswith(magic)), None)
        suffix = suffix or SUFFIX_OF_FORMAT.get(
            sniff(data[:32]) or "", ".safetensors" if data[8:9] == b"{" else ""
        )
        self._add_named(
            Source(BytesRoot(label, data), name.removesuffix(suffix) + suffix, len(data), zlib.crc32(data))
        )

    def _add_named(self, source: Source) -> None:
        if source.name.lower().endswith(_ARCHIVE_ENDINGS):
            self._add_archive(source, self.lone)
        else:
            self.listing.sources.append(source)
            self.listing.one_file = self.lone

    def _add_remote(self, url: str) -> None:
        with storage.remote_errors():
            files, path = storage.filesystem(url)
            if not url.endswith("/") and files.isfile(path):
                name = url.rpartition("/")[2]
                self._add_named(
                    Source(RemoteRoot(url.removesuffix(name)), name, *storage.remote_stamp(files.info(path)))
                )
                return
        root = RemoteRoot(url.rstrip("/") + "/")
        objects = storage.remote_files(url)
        if not objects:
            raise FileNotFoundError
        inner = tuple(folder for folder in self.excluded_urls if len(folder) > len(root.prefix))
        for name in sorted(objects, key=lambda name: name.split("/")):
            if not (root.prefix + name).startswith(inner):
                self._consider(Source(root, name, *objects.pop(name)), hidden=_is_hidden(name))

    def _walk(self, root: Root, folder: str, above: set[tuple[int, int]]) -> None:
        try:
            names = sorted(os.listdir(root.prefix + folder))
        except OSError as error:
            self.listing.failures.append(Failure(root.prefix + folder, storage.cause(error)))
            return
        for name in names:
            hidden, name = name[0] == ".", folder + name
            try:
                status = None if hidden else os.stat(root.prefix + name)
            except OSError as error:
                status = None
                if suffix_of(name) in _INPUT_SUFFIXES:
                    self.listing.failures.append(Failure(root.prefix + name, storage.cause(error)))
                    continue
            if status and stat.S_ISREG(status.st_mode):
                self._consider(Source(root, name, status.st_size, status.st_mtime_ns))
            elif status and stat.S_ISDIR(status.st_mode):
                if (identity := (status.st_dev, status.st_ino)) in self.excluded:
                    self.listing.passed_over = True
                elif identity not in above:
                    if not folder:
                        self.listing.classes.add(name)
                    self._walk(root, name + "/", above | {identity})
            elif not name.startswith(".imnorm-", len(folder)):
                self.listing.skipped += 1

    def _consider(self, source: Source, hidden: bool = False) -> None:
        """Take a file that was come across, unless it is clutter."""
        name, sources = source.name, self.listing.sources
        suffix = suffix_of(name)
        if hidden or name.startswith(".", name.rfind("/") + 1) or name.endswith(".labels.npy"):
            self.listing.skipped += 1
        elif name.lower().endswith(_ARCHIVE_ENDINGS):
            self.archives.append(source)
        elif suffix in _INPUT_SUFFIXES or (suffix not in _TEXT_SUFFIXES and _looks_like_picture(source)):
            sources.append(source)
            if self.found and len(sources) % _REPORT_EVERY == 0:
                self.found(len(sources))
        else:
            self.listing.skipped += 1

    def _open_archives(self, only_if_none_since: int) -> None:
        """A folder of shards is a dataset; an archive among loose images is more likely their backup."""
        archives, self.archives = self.archives, []
        if len(self.listing.sources) > only_if_none_since:
            self.listing.skipped += len(archives)
        else:
            for archive in archives:
                self._add_archive(archive, lone=False)

    def _add_archive(self, file: Source, lone: bool) -> None:
        from imnorm.io.archives import Tar, Zip

        is_zip = suffix_of(file.name) == ".zip"
        root = (Zip if is_zip else Tar)(file, "" if lone else (file.name[:-4] if is_zip else file.name) + "/")
        try:
            members = root.members()
        except (InputError, OSError) as error:
            self.listing.failures.append(Failure(file.location, storage.cause(error)))
            return
        visible = [member for member in members if not _is_hidden(member.name)]
        # Beside pictures, an array is a sample's label or embedding.
        inputs = [member for member in visible if suffix_of(member.name) in _PICTURE_SUFFIXES] or [
            member for member in visible if suffix_of(member.name) in ARRAY_SUFFIXES
        ]
        self.listing.skipped += len(members) - len(inputs)
        self.listing.sources += (
            Source(root, root.prefix + each.name, each.size, file.stamp, each.place) for each in inputs
        )
        if self.found:
            self.found(len(self.listing.sources))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or "/." in name


def _looks_like_picture(source: Source) -> bool:
    if type(source.root) is not Root:
        return False
    try:
        with source.root.open(source) as file:
            return sniff(file.read(32)) is not None
    except OSError:
        return False


def array_listing(array: object) -> Listing:
    """A Python caller's array as the only source."""
    values = array if isinstance(array, np.ndarray) and hasattr(array, "mask") else as_numbers(array)
    return Listing([Source(ArrayRoot(values), "array.npy", values.nbytes, 0)], one_file=True)
