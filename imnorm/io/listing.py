"""Find the sources that a command's arguments name."""

from __future__ import annotations

import errno
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from imnorm import system
from imnorm.errors import InputError, UsageError, counted
from imnorm.io import foreign, formats, sidecars, storage, stores
from imnorm.io.formats import ARRAY_SUFFIXES, BY_SUFFIX, FOREIGN_SUFFIXES, sniff, suffix_of
from imnorm.io.found import Failure, Listing
from imnorm.io.python_inputs import array_source
from imnorm.io.selection import Selection
from imnorm.io.sources import BytesRoot, Joined, RemoteRoot, Root, Source
from imnorm.settings import Reading

if TYPE_CHECKING:
    from imnorm.io.file_lists import FileList

TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_ARCHIVE_ENDINGS = (*TAR_ENDINGS, ".zip")
_INPUT_SUFFIXES = FOREIGN_SUFFIXES.union(BY_SUFFIX) - {stores.SUFFIX}
_VOLUME_SUFFIXES = frozenset(suffix for suffix, format in BY_SUFFIX.items() if format.is_volume)
_VOLUME_ENDINGS = (*_VOLUME_SUFFIXES, *map(str.upper, _VOLUME_SUFFIXES))
_PICTURE_SUFFIXES = _INPUT_SUFFIXES.difference(ARRAY_SUFFIXES, _VOLUME_SUFFIXES)
_COMMON_SUFFIXES = frozenset(suffix for suffix, each in BY_SUFFIX.items() if each not in formats.OCCASIONAL)
_BESIDE = "beside other images; name or --include any to read"
_KINDS = {formats.NIFTI: "NIfTI", formats.NIFTI_GZ: "NIfTI", formats.ZARR: "OME-Zarr"}
# Not worth opening to see whether they hide a picture.
_TEXT_SUFFIXES = frozenset(
    {".txt", ".json", ".jsonl", ".xml", ".csv", ".tsv", ".md", ".yaml", ".yml", ".cls", ".py"}
)
# What archivers and systems leave beside a dataset's class folders.
_NOT_CLASSES = frozenset(
    {"__MACOSX", "__pycache__", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information"}
)
_BROKEN_LINK = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_REPORT_EVERY = 4096
_TABLE_SUFFIX = ".parquet"
_ANNOTATION_SUFFIXES = (".txt", ".xml", ".json", ".jsonl", ".csv")
_OTHERS_KEPT = 64
_LOOKED_BESIDE = 16  # Of the files that are named or listed, since each look takes several system calls.


def find_sources(
    names: Sequence[str],
    listed: FileList | None = None,
    excluded: Iterable[str] = (),
    found: Callable[[int], None] | None = None,
    reading: Reading | None = None,
    with_others: bool = False,
) -> Listing:
    """`names` are arguments, `excluded` folders are not entered, and `found` hears how many there are."""
    names, has_list = storage.expanded(names), bool(listed and listed.paths)
    finder = _Finder(excluded, found, len(names) == 1 and not has_list, reading or Reading(), with_others)
    for name in names:
        with storage.naming(name, UsageError):
            finder.add_argument(name)
    if listed and has_list:
        finder.add_listed(listed)
    return finder.finish()


class _Finder:
    def __init__(
        self,
        excluded: Iterable[str],
        found: Callable[[int], None] | None,
        lone: bool,
        reading: Reading,
        with_others: bool,
    ) -> None:
        self.listing, self.lone = Listing(), lone
        self.excluded = set(map(storage.identity, excluded))  # A URL's identity is a string.
        self.found = found
        self.reading, self.selection, self.with_others = reading, Selection(reading), with_others
        self.sources: list[Source] = []
        self.rows: list[tuple[int, Sequence[Source]]] = []  # Each table's, and how many files come before.
        self.archives: list[Source] = []  # These two wait until it is known what lies beside them.
        self.tables: list[Source] = []
        self.doubtful: list[Source] = []  # So do volumes, and occasional formats under other names.
        self.unread: dict[tuple[str, str], list[str]] = {}  # What was skipped, by its kind and why.
        self.emptied: set[str] = set()  # Top-level folders with files that were left out.
        self.has_columns = False
        self.named: list[Source] = []  # The first few files whose folder was not listed.

    def finish(self) -> Listing:
        listing, selection, reading = self.listing, self.selection, self.reading
        listing.notices += selection.unmatched()
        for (kind, why), locations in self.unread.items():
            listing.notices.append(
                f"skipped {counted(len(locations), f'{kind} file')} {why} (the first is {locations[0]})"
            )
        if (reading.column or reading.label_column) and not (self.has_columns or listing.failures):
            flag = "--column" if reading.column else "--label-column"
            raise UsageError(f"{flag} goes with a Parquet source, or a CSV given to --files-from; drop it")
        for source in self.named:
            if type(source.root) is Root and sidecars.has_world_file(source.location):
                listing.world_files.setdefault(sidecars.stem_of(source.location), False)
        listing.sources = self.sources
        if self.rows:
            parts: list[Sequence[Source]] = []
            done = 0
            for before, rows in self.rows:
                parts += [self.sources[done:before], rows]
                done = before
            listing.sources = Joined([*parts, self.sources[done:]])
        if self.emptied or self.rows:
            files = [*self.sources, *(table.file for table in listing.tables)]
            listing.classes -= self.emptied.difference(_top_folder(each.name) for each in files)
        return listing

    def add_argument(self, location: str) -> None:
        before, tables_before = len(self.sources), len(self.rows)
        if location == storage.STANDARD:
            if sys.stdin.isatty():
                raise UsageError("standard input is a terminal; pipe an image in, or name a file")
            self._add_stream("standard input", "stdin", sys.stdin.buffer.read())
        elif storage.is_url(location):
            self._add_remote(location)
        elif stores.is_store(location):
            self._add_named_store(location)
        elif stat.S_ISDIR((status := os.stat(location)).st_mode):
            self._walk(Root(location.removesuffix("/") + "/"), system.identity(location, status))
        elif stat.S_ISREG(status.st_mode):
            name = os.path.basename(location)
            root = Root(location.removesuffix(name))
            self._add_named(Source(root, name, status.st_size, status.st_mtime_ns))
            self._note_named(since=before)
        else:
            with open(location, "rb") as pipe:
                self._add_stream(location, os.path.basename(location), pipe.read())
        self._open_archives(only_if_none_since=before)
        self._open_tables(beside_pictures=len(self.sources) > before)
        self._settle_doubtful(beside_pictures=len(self.sources) > before or len(self.rows) > tables_before)

    def add_listed(self, listed: FileList) -> None:
        """Names are taken relative to the deepest folder that holds them all."""
        before, tables_before = len(self.sources), len(self.rows)
        paths = [_absolute(line) if line else "" for line in listed.paths]
        shared = os.path.commonprefix([path for path in paths if path])  # noqa: RUF071  (URLs too.)
        prefix = shared[: shared.rfind("/") + 1]
        remote = any(map(storage.is_url, paths))
        if remote and (not storage.is_url(prefix) or prefix.endswith("://")):
            raise UsageError("a file list must be all local, or all in one bucket; split it")
        if shared == "" and any(paths):
            raise UsageError("a file list must be all on one drive; split it")
        root = RemoteRoot(prefix) if remote else Root(prefix)
        root.has_labels = listed.labels is not None
        self.has_columns |= listed.rows is not None
        objects = {}
        if remote and not storage.is_web(prefix):
            with storage.naming(prefix, UsageError):
                objects = storage.remote_files(prefix)
        for at, (line, path) in enumerate(zip(listed.paths, paths, strict=True)):
            name = path[len(prefix) :]
            address, query = storage.split_query(line)
            row = f"{listed.location} row {listed.rows[at]}" if listed.rows else None
            if row and not line:
                self._fail(row, InputError("it has no path; fill it in, or remove the row"))
                continue
            if self.selection.is_given and not self._takes(name):
                continue
            label = listed.labels[at] if listed.labels else ""
            self.listing.labels.add(label)
            try:
                if stores.SUFFIX in path.lower() and stores.is_store(path):
                    self._take(_store(root, name.rstrip("/"))._replace(label=label or None))
                    continue
                stamp = objects.get(name) or _stamp_of(path + query)
                if stamp is None or name.endswith("/"):
                    if row:
                        raise IsADirectoryError
                    self.listing.skipped += 1
                elif row:  # Each row is meant as a picture, so none is passed over.
                    self.listing.rows.setdefault(path, row)
                    self._take_named(Source(root, name, *stamp, member=query or None, label=label))
                else:
                    self._consider(Source(root, name, *stamp, member=query or None))
            except OSError as error:
                reason = storage.cause(error)
                if isinstance(error, FileNotFoundError) and not row:
                    reason = "no such file; a list has one bare path on each line, or is a CSV with --column"
                self.listing.failures.append(Failure(address, f"{reason} ({row})" if row else reason))
        self._note_named(since=before)
        self._open_archives(only_if_none_since=len(self.sources))
        self._open_tables(beside_pictures=len(self.sources) > before)
        self._settle_doubtful(beside_pictures=len(self.sources) > before or len(self.rows) > tables_before)

    def _note_named(self, since: int) -> None:
        self.named += self.sources[since : since + _LOOKED_BESIDE - len(self.named)]

    def _note_world_file(self, source: Source, is_copied: bool) -> None:
        if suffix_of(source.name) in sidecars.WORLD_SUFFIXES:
            self.listing.world_files[sidecars.stem_of(source.location)] = is_copied

    def _fail(self, location: str, error: Exception) -> None:
        self.listing.failures.append(Failure(location, storage.cause(error)))

    def _add_stream(self, label: str, name: str, data: bytes) -> None:
        if data.startswith(b"PAR1"):
            name = name.removesuffix(_TABLE_SUFFIX) + _TABLE_SUFFIX
        elif format := sniff(data[: formats.HEAD_BYTES]):
            name = name.removesuffix(format.suffix) + format.suffix
        self._add_named(Source(BytesRoot(label, data), name, size=len(data), stamp=zlib.crc32(data)))

    def _add_named(self, source: Source) -> None:
        if source.name.lower().endswith(_ARCHIVE_ENDINGS):
            self._add_archive(source, self.lone)
        elif self.selection.is_given and not self._takes(source.name):
            pass
        elif suffix_of(source.name) == _TABLE_SUFFIX:
            self._add_table(source)
        else:
            self._take_named(source)
            self.listing.one_file = self.lone

    def _add_remote(self, url: str) -> None:
        address, query = storage.split_query(url)
        if not query and stores.SUFFIX in url.lower() and storage.is_web(url) and stores.is_store(url):
            self._add_named_store(url)
            return
        failure: OSError = FileNotFoundError()
        try:
            stamp = None if address.endswith("/") else storage.remote_file(url)
        except OSError as error:  # A policy may allow a prefix to be listed, and nothing to be asked of it.
            stamp, failure = None, error
        if stamp:
            name = address.rpartition("/")[2]
            root = RemoteRoot(address.removesuffix(name))
            self._add_named(Source(root, name, *stamp, member=query or None))
            return
        objects = {} if query else storage.remote_files(url)
        if not objects:
            raise failure
        found = stores.among(url, objects)
        if "" in found:
            self._add_named_store(url, found[""])
            return
        for name, members in found.items():
            for member in members:
                del objects[f"{name}/{member}"]
            objects[name] = stores.stamp_of(members)
        root, below = RemoteRoot(url.rstrip("/") + "/"), storage.url_identity(url) + "/"
        excluded_urls = [folder + "/" for folder in self.excluded if isinstance(folder, str)]
        inner = tuple(folder for folder in excluded_urls if len(folder) > len(below))
        for name in sorted(objects, key=lambda name: name.split("/")):
            stamp = objects.pop(name)
            if name and not (below + name).startswith(inner):
                self._note_class(name)
                if name in found and not _is_hidden(name):
                    self._consider_store(root, name, found[name])
                elif not name.endswith("/"):
                    self._consider(Source(root, name, *stamp), hidden=_is_hidden(name))

    def _add_named_store(self, location: str, members: stores.Members | None = None) -> None:
        location = location.rstrip("/")
        if location.rpartition("/")[2] in (".", ".."):
            location = _absolute(location)
        name = location.rpartition("/")[2]
        root = (RemoteRoot if storage.is_url(location) else Root)(location.removesuffix(name))
        if not self.selection.is_given or self._takes(name):
            self.listing.one_file = self.lone
            self._take(_store(root, name, members))

    def _consider_store(self, root: Root, name: str, members: stores.Members | None = None) -> None:
        if self.selection.is_given and not self._takes(name):
            return
        location, is_asked_for = root.prefix + name, self._is_asked_for(Source(root, name, 0, 0))
        if not is_asked_for and stores.declares_ome(location) is False:
            self._skip_foreign(location, foreign.PLAIN_ZARR)
        elif not is_asked_for and formats.ZARR.lack:
            self._skip(location, _KINDS[formats.ZARR], f"since {formats.ZARR.lack}")
        else:
            try:
                source = _store(root, name, members)
            except OSError as error:
                self._fail(location, error)
                return
            if is_asked_for:
                self._take(source)
            else:
                self.doubtful.append(source)

    def _note_class(self, name: str) -> None:
        folder, slash, _ = name.partition("/")
        if folder and slash and not folder.startswith(".") and folder not in _NOT_CLASSES:
            self.listing.classes.add(folder)

    def _walk(self, root: Root, top: object) -> None:
        """Depth first, without recursion. A link to a folder that is being walked is a loop."""
        walking = {top: self._names_in(root, "")}
        while walking:
            for name in next(reversed(walking.values())):
                folder = self._visit(root, name)
                if folder is None or folder in walking:
                    continue
                if folder in self.excluded:
                    self.listing.passed_over = True
                    continue
                if stores.is_store(root.prefix + name):
                    self._consider_store(root, name)
                    continue
                self._note_class(name + "/")
                walking[folder] = self._names_in(root, name + "/")
                break
            else:
                walking.popitem()

    def _names_in(self, root: Root, folder: str) -> Iterator[str]:
        try:
            names = sorted(os.listdir(root.prefix + folder))
        except OSError as error:
            self._fail(root.prefix + folder, error)
            return
        for name in names:
            if not name.startswith("."):
                yield folder + name
            elif not name.startswith(".imnorm-"):
                self.listing.skipped += 1

    def _visit(self, root: Root, name: str) -> object | None:
        """Consider a file, or give a folder's identity."""
        try:
            status = os.stat(root.prefix + name)
        except OSError as error:
            if error.errno in _BROKEN_LINK and suffix_of(name) not in _INPUT_SUFFIXES:
                self.listing.skipped += 1
            else:
                self._fail(root.prefix + name, error)
            return None
        if stat.S_ISDIR(status.st_mode):
            return system.identity(root.prefix + name, status)
        if stat.S_ISREG(status.st_mode):
            self._consider(Source(root, name, status.st_size, status.st_mtime_ns))
        else:
            self.listing.skipped += 1
        return None

    def _consider(self, source: Source, hidden: bool = False) -> None:
        """Take a file that was come across, unless it is clutter."""
        name = source.name
        suffix = suffix_of(name)
        if hidden or name.startswith(".", name.rfind("/") + 1):
            self.listing.skipped += 1
        elif name.lower().endswith(_ARCHIVE_ENDINGS):  # What it holds may be included though it is not.
            if self.selection.exclude.match(name):
                self.listing.skipped += 1
            else:
                self.archives.append(source)
        elif self.selection.is_given and not self._takes(name):
            self._note_world_file(source, is_copied=False)
        elif suffix == _TABLE_SUFFIX:
            self.tables.append(source)
        elif name.endswith(".labels.npy"):
            self._pass_over(source)
        elif suffix in _COMMON_SUFFIXES:
            self._take(source)
        elif suffix in _TEXT_SUFFIXES:
            self._pass_over(source)
        else:
            self._consider_content(source, suffix)

    def _consider_content(self, source: Source, suffix: str) -> None:
        """A file whose name is not that of a common format."""
        named = None if suffix == stores.SUFFIX else BY_SUFFIX.get(suffix)  # A store is a folder.
        unread = foreign.BY_SUFFIX.get(suffix)
        # A store is asked for a file's head only if the file would otherwise be skipped.
        head = self._head(source) if type(source.root) is Root or unread or (named and named.lack) else b""
        found = _picture_format(head)
        format, source = found or named, _with_content(source, found)
        is_raw = unread is foreign.RAW and found is formats.TIFF
        if format is None or is_raw:
            unread = unread or foreign.sniff(head)
            if suffix in _INPUT_SUFFIXES and (not unread or self._is_asked_for(source)):
                self._take(source)
            elif unread:
                self._skip_foreign(source.location, unread)
            else:
                self._pass_over(source)
        elif format is formats.DICOM and source.name.rpartition("/")[2].upper() == "DICOMDIR":
            self.listing.skipped += 1  # An index of the others.
        elif format not in formats.OCCASIONAL or self._is_asked_for(source):
            self._take(source)
        elif format.lack:
            self._skip(source.location, format.name.upper(), f"since {format.lack}")
        elif format.is_volume or suffix not in _INPUT_SUFFIXES:
            self.doubtful.append(source)
        else:
            self._take(source)

    def _is_asked_for(self, source: Source) -> bool:
        return self.selection.include.match(source.name) or self.selection.masks.match(source.name)

    def _settle_doubtful(self, beside_pictures: bool) -> None:
        sources, self.doubtful = self.doubtful, []
        for source in sources:
            if beside_pictures:
                format = (
                    formats.named(source.content) if source.content else BY_SUFFIX[suffix_of(source.name)]
                )
                self._skip(source.location, _KINDS.get(format) or format.name.upper(), _BESIDE)
            else:
                self._take(source)

    def _skip(self, location: str, kind: str, why: str) -> None:
        self.listing.skipped += 1
        self.unread.setdefault((kind, why), []).append(location)

    def _skip_foreign(self, location: str, format: foreign.Foreign) -> None:
        self._skip(location, format.name, f"that imnorm does not read; convert each {format.way_out}")

    def _take_named(self, source: Source) -> None:
        if suffix_of(source.name) in _COMMON_SUFFIXES:
            self._take(source)
        else:
            self._take(_with_content(source, _picture_format(self._head(source))))

    def _takes(self, name: str) -> bool:
        """Whether the globs let a file in. One that they leave out is counted."""
        if self.selection.takes(name):
            return True
        self.listing.skipped += 1
        self.emptied.add(_top_folder(name))
        if suffix_of(name) in _ANNOTATION_SUFFIXES and not self.selection.exclude.match(name):
            self.listing.others_left_out = True
        return False

    def _take(self, source: Source) -> None:
        if self.selection.is_given and self.selection.masks.match(source.name):
            self.listing.masks.append(source._replace(role="mask"))
            self.emptied.add(_top_folder(source.name))
            return
        self.sources.append(source)
        self.listing.has_volumes |= source.name.endswith(_VOLUME_ENDINGS)
        if self.found and len(self.sources) % _REPORT_EVERY == 0:
            self.found(len(self.sources))

    def _pass_over(self, source: Source) -> None:
        """A file that is no image. Unless it is to be copied, a few are kept to tell annotations by."""
        others = self.listing.others
        self._note_world_file(source, is_copied=self.with_others)
        if self.with_others:
            others.append(source._replace(role="other"))
            return
        self.listing.skipped += 1
        if len(others) < _OTHERS_KEPT and suffix_of(source.name) in _ANNOTATION_SUFFIXES:
            others.append(source)

    def _head(self, source: Source) -> bytes:
        """A file's first bytes. If they cannot be read, an input fails later, when it is opened."""
        try:
            if type(source.root) is Root:
                with open(source.location, "rb") as local:
                    return local.read(formats.HEAD_BYTES)
            with storage.remote_errors(), source.root.open(source) as file:
                return file.read(formats.HEAD_BYTES)
        except (InputError, OSError) as error:
            is_clutter = isinstance(error, PermissionError | FileNotFoundError)
            if not is_clutter and type(source.root) is Root and suffix_of(source.name) not in _INPUT_SUFFIXES:
                self._fail(source.location, error)
            return b""

    def _open_archives(self, only_if_none_since: int) -> None:
        """A folder of shards is a dataset; an archive among loose images is more likely their backup."""
        archives, self.archives = self.archives, []
        has_loose_images = len(self.sources) > only_if_none_since
        for archive in archives:
            if not has_loose_images:
                self._add_archive(archive, lone=False)
            elif self._takes(archive.name):
                self._pass_over(archive)

    def _open_tables(self, beside_pictures: bool) -> None:
        """A folder of Parquet files is a dataset. Beside pictures they more likely describe those."""
        files, self.tables = self.tables, []
        passed_over, refusal, before = [], None, len(self.rows)
        for file in files:
            if beside_pictures and not self.selection.include.match(file.name):
                passed_over.append(file)
                continue
            from imnorm.io.parquet import NoPictures

            try:
                self._add_table(file)
            except NoPictures as error:
                passed_over.append(file)
                refusal = refusal or UsageError(f"{file.location}: {error}")
            except UsageError as error:
                raise UsageError(f"{file.location}: {error}") from error
        if refusal and not beside_pictures and len(self.rows) == before:
            raise refusal
        for file in passed_over:
            self._pass_over(file)
        if passed_over and not self.with_others:
            why = (
                "with no column of pictures"
                if refusal
                else "beside other images; name or --include any to read"
            )
            self.listing.notices.append(
                f"skipped {counted(len(passed_over), 'Parquet file')} {why} "
                f"(the first is {passed_over[0].location})"
            )

    def _add_table(self, file: Source) -> None:
        from imnorm.io.parquet import Rows, Table

        reading, prefix = self.reading, file.name + "/"
        try:
            table = Table(file, prefix, reading.column, reading.label_column, self.selection.masks)
        except (InputError, OSError, MemoryError) as error:
            self._fail(file.location, error)
            return
        self.has_columns = True
        self.listing.tables.append(table)
        self.rows.append((len(self.sources), Rows(table)))

    def _add_archive(self, file: Source, lone: bool) -> None:
        from imnorm.io.archives import Tar, Zip

        root: Tar | Zip
        if suffix_of(file.name) == ".zip":
            root = Zip(file, prefix="" if lone else file.name[: -len(".zip")] + "/")
        else:
            root = Tar(file, prefix="" if lone else file.name + "/")
        try:
            members = root.members()
        except (InputError, OSError, MemoryError) as error:
            self._fail(file.location, error)
            return
        if lone:
            for member in members:
                self._note_class(member.name)
        files = [member for member in members if not member.name.endswith("/")]
        visible = [member for member in files if not _is_hidden(member.name)]
        self.listing.skipped += len(files) - len(visible)
        pictures = [member for member in visible if suffix_of(member.name) in _PICTURE_SUFFIXES]
        arrays = [member for member in visible if suffix_of(member.name) in ARRAY_SUFFIXES]
        volumes = [member for member in visible if suffix_of(member.name) in _VOLUME_SUFFIXES]
        inputs = {member.place for member in pictures or arrays}
        if lone and not inputs:
            inputs.update(member.place for member in volumes)
        inputs.update(each.place for each in volumes if self.selection.include.match(root.prefix + each.name))
        for member in volumes:
            if member.place not in inputs and not self.selection.is_given:
                why = "in an archive; --include any to read"
                self.unread.setdefault(("NIfTI", why), []).append(f"{member.name} in {file.location}")
        if pictures and root.is_shard:  # Then an array is a sample's label or embedding.
            root.other_arrays = [root.prefix + member.name for member in arrays]
            inputs.update(
                each.place for each in arrays if self.selection.masks.match(root.prefix + each.name)
            )
        before, masks_before = len(self.sources), len(self.listing.masks)
        for member in visible:
            source = Source(root, root.prefix + member.name, member.size, file.stamp, member=member.place)
            if self.selection.is_given and not self._takes(source.name):
                continue
            if member.place in inputs:
                self._take(source)
            elif root.is_shard:
                self.listing.skipped += 1
            else:
                self._pass_over(source)
        if isinstance(root, Tar) and self.selection.is_given:
            from imnorm.io.shards import going_with

            root.masks = {source.member for source in self.listing.masks[masks_before:]}
            taken = {source.member for source in self.sources[before:]}
            root.left_out = going_with(visible, dropped=inputs - root.masks - taken, taken=taken)
            root.left_out.update(
                member.place for member in visible if self.selection.exclude.match(root.prefix + member.name)
            )


def _store(root: Root, name: str, members: stores.Members | None = None) -> Source:
    stamp = stores.stamp_of(members or stores.members(root.prefix + name))
    return Source(root, name, *stamp, content=formats.ZARR.name)


def _picture_format(head: bytes) -> formats.Format | None:
    format = sniff(head)
    return None if format is None or format.is_array else format


def _with_content(source: Source, found: formats.Format | None) -> Source:
    """The source with its format noted, if an occasional one is involved and its name says otherwise."""
    named = formats.of_name(source.name)
    if found and found is not named and (found in formats.OCCASIONAL or named):
        return source._replace(content=found.name)
    return source


def _top_folder(name: str) -> str:
    return name.partition("/")[0]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or "/." in name


def _absolute(line: str) -> str:
    location = storage.normal(line)
    if storage.is_url(location):
        return storage.split_query(location)[0]
    return system.slashes(os.path.abspath(location))


def _stamp_of(location: str) -> storage.Stamp | None:
    """None for what is no regular file."""
    if storage.is_url(location):
        if stamp := storage.remote_file(location):
            return stamp
        raise FileNotFoundError
    status = os.stat(location)
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


def array_listing(array: object) -> Listing:
    """A Python caller's array as the only source."""
    return Listing([array_source(array)], one_file=True)
