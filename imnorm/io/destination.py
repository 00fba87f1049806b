"""What an output folder holds already."""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
import time
import zlib
from collections.abc import Collection, Iterable, Iterator

from imnorm import system
from imnorm.errors import UsageError
from imnorm.io import letter_case, sinks, storage, stores
from imnorm.io.endings import ends_properly

_ARRAYS = ".npz .safetensors .pt .pth .ckpt .pkl .pickle .joblib .h5 .hdf5 .hdf .mat .nc .n5 .bin .raw .dat"
_DATASETS = ".parquet .arrow .feather .tfrecord .tfrecords .lmdb .mdb .rec .beton .db .sqlite"
_MODELS = ".onnx .keras .pb .tflite .gguf"
_DOCUMENTS = ".csv .tsv .json .jsonl .txt .xml .yaml .yml .xlsx .pdf .svg .eps .html .ico"
_VIDEOS = ".mp4 .avi .mov .mkv .webm"
_ARCHIVES = ".tar .zip .gz .tgz .bz2 .xz .zst .7z .rar"
# An output with such a name was not meant to be a folder.
UNWRITTEN_SUFFIXES = frozenset(f"{_ARRAYS} {_DATASETS} {_MODELS} {_DOCUMENTS} {_VIDEOS} {_ARCHIVES}".split())
_LOCK_SECONDS = 10


class Destination:
    """A local folder or a URL, listed once, and only where outputs will go."""

    def __init__(self, location: str) -> None:
        self.prefix = location.rstrip("/") + "/"
        self.remote = storage.is_url(location)
        with storage.naming(location, UsageError):
            self._objects = storage.remote_files(location) if self.remote else {}
        self._folders: dict[str, set[str]] = {}
        self._caseless: set[str] = set()  # The folders in which a.png is A.png.
        self.links: dict[str, None] = {}  # The outputs that `version` found to be symbolic links.
        for name in self._objects:
            folder, _, base = name.rpartition("/")
            self._folders.setdefault(folder, set()).add(base)
        self._stores: dict[str, dict[str, storage.Stamp]] = {}  # Also what a killed upload left of one.
        for name, stamp in self._objects.items():
            for store in stores.named_in(name):
                self._stores.setdefault(store, {})[name[len(store) + 1 :]] = stamp
        if not self.remote:
            sinks.check_writable(location)

    def has(self, name: str) -> bool:
        if self.remote:
            return name in self._objects or name in self._stores
        folder, _, base = name.rpartition("/")
        self._entries(folder)
        return self._holds(folder, base)

    def _holds(self, folder: str, base: str) -> bool:
        """The folder has been listed. Where letter case does not count, only the file system can tell."""
        if base in self._folders[folder]:
            return True
        return folder in self._caseless and os.path.lexists(f"{self.prefix}{folder}/{base}")

    def below(self, folder: str) -> Collection[str]:
        """The names in a folder, if there is one."""
        if self.remote:
            return self._folders.get(folder, ())
        # Most outputs have no folder of pages, and nothing is kept of it.
        if folder and not self.has(folder):
            return ()
        return self._entries(folder)

    def version(self, name: str) -> int:
        """A positive mark that changes when the file is written again. Refuses what is no file."""
        if name in self._stores:
            if not stores.is_replaceable(self._stores[name]):
                raise UsageError(f"{self.prefix}{name} is a folder, so no output can take its name; move it")
            return 1 + stores.stamp_of(self._stores[name])[1]
        if self.remote:
            return 1 + zlib.crc32(str(self._objects[name][1]).encode())
        path = self.prefix + name
        try:
            status = os.lstat(path)
        except FileNotFoundError:  # Another run has removed it since the folder was listed.
            return 1
        except OSError as error:
            raise UsageError(f"{path}: {storage.cause(error)}") from error
        if system.is_link_status(status):
            self.links[path] = None
        elif not (stat.S_ISREG(status.st_mode) or (stores.has_suffix(name) and stores.is_store(path))):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise UsageError(f"{path} is {kind}, so no output can take its name; move it")
        return 1 + zlib.crc32(b"%d %d" % (status.st_ino, status.st_mtime_ns))

    def is_whole(self, name: str, size: int | None = None) -> bool:
        """An upload is whole or absent, but a power cut can leave a local file short. A copy has a `size`."""
        if name in self._stores:
            return stores.is_described(self._stores[name])
        if stores.has_suffix(name) and os.path.isdir(self.prefix + name):
            return stores.is_whole(self.prefix + name)
        if size is not None and not self.remote:
            return os.path.isfile(self.prefix + name) and os.path.getsize(self.prefix + name) == size
        return self.remote or ends_properly(self.prefix + name)

    def sweep(self, names: Iterable[str]) -> None:
        """Remove the temporary files that a killed run left for these outputs."""
        folders, self._folders = self._folders, {}
        if self.remote:
            return
        litter: dict[tuple[str, str], list[str]] = {}  # By folder and tag.
        for folder, entries in folders.items():
            for entry in entries:
                if tag := sinks.tag_of_leftover(entry):
                    litter.setdefault((folder, tag), []).append(os.path.join(self.prefix, folder, entry))
        if litter:
            for name in names:
                folder, _, base = name.rpartition("/")
                sinks.remove(litter.get((folder, sinks.temporary_tag(base)), ()))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Take turns with other runs at changing the records, where the file system has locks."""
        if self.remote:
            yield
            return
        with sinks.writing(self.prefix):
            sinks.make_folders(self.prefix)
            # The wait has an end, since the caller's own shell may hold this lock.
            deadline = time.monotonic() + _LOCK_SECONDS
            while not (held := system.hold(self.prefix)) and time.monotonic() < deadline:
                time.sleep(0.005)
        with held or contextlib.nullcontext():
            yield

    def _entries(self, folder: str) -> set[str]:
        if folder not in self._folders:
            downwards = itertools.accumulate(folder.split("/"), lambda above, base: f"{above}/{base}")
            for each in ("", *downwards):
                if each not in self._folders:
                    self._folders[each] = self._list(each)
        return self._folders[folder]

    def _list(self, folder: str) -> set[str]:
        """The folder above has been listed."""
        above, _, base = folder.rpartition("/")
        if folder and not self._holds(above, base):
            return set()
        path = self.prefix + folder
        if folder and system.is_link(path) and os.path.isdir(path):
            top, target = (os.path.join(os.path.realpath(each), "") for each in (self.prefix, path))
            if not target.startswith(top):  # `commonpath` would raise for another drive.
                raise UsageError(
                    f"{path} is a link that leads out of the output folder; remove it or choose another -o"
                )
        with storage.naming(path, UsageError), contextlib.suppress(*storage.ABSENT):
            names = set(os.listdir(path))
            if letter_case.is_ignored_among(path, names):
                self._caseless.add(folder)
            return names
        return set()
