"""What an output folder holds already."""

from __future__ import annotations

import os
import stat
import zlib
from collections.abc import Collection, Iterable

from imnorm.errors import UsageError
from imnorm.io import sinks, storage


class Destination:
    """A local folder or a URL, listed once, and only where outputs will go."""

    def __init__(self, location: str) -> None:
        self.prefix = location.rstrip("/") + "/"
        self.remote = storage.is_url(location)
        with storage.naming(location, UsageError):
            self._objects = storage.remote_files(location) if self.remote else {}
        self._folders: dict[str, set[str]] = {}
        for name in self._objects:
            folder, _, base = name.rpartition("/")
            self._folders.setdefault(folder, set()).add(base)
        if not self.remote:
            sinks.check_writable(location)

    def has(self, name: str) -> bool:
        if self.remote:
            return name in self._objects
        folder, _, base = name.rpartition("/")
        return base in self._entries(folder)

    def below(self, folder: str) -> Collection[str]:
        """The names in a folder, if there is one."""
        if self.remote:
            return self._folders.get(folder, ())
        return self._entries(folder) if self.has(folder) else ()

    def identity(self, name: str) -> object:
        return (
            storage.url_identity(self.prefix + name) if self.remote else storage.identity(self.prefix + name)
        )

    def version(self, name: str) -> int:
        """A positive mark that changes when the file is written again."""
        if self.remote:
            return 1 + zlib.crc32(str(self._objects[name][1]).encode())
        status = os.lstat(self.prefix + name)
        if stat.S_ISDIR(status.st_mode):
            raise UsageError(f"{self.prefix + name} is a folder, so no output can take its name; move it")
        return 1 + zlib.crc32(b"%d %d" % (status.st_ino, status.st_mtime_ns))

    def sweep(self, names: Iterable[str]) -> None:
        """Remove the temporary files that a killed run left for these outputs."""
        littered = (
            {}
            if self.remote
            else {
                folder: found
                for folder, entries in self._folders.items()
                if (
                    found := [
                        entry
                        for entry in entries
                        if entry.startswith(sinks.TEMPORARY_PREFIX) and entry.endswith(".tmp")
                    ]
                )
            }
        )
        self._folders.clear()
        tags: dict[str, set[str]] = {folder: set() for folder in littered}
        for name in names if littered else ():
            folder, _, base = name.rpartition("/")
            if folder in tags:
                tags[folder].add(sinks.temporary_tag(base))
        for folder, found in littered.items():
            sinks.remove(
                os.path.join(self.prefix, folder, each)
                for each in found
                if sinks.is_leftover(each, tags[folder])
            )

    def _entries(self, folder: str) -> set[str]:
        if folder not in self._folders:
            above, _, base = folder.rpartition("/")
            path = self.prefix + folder
            present = (not folder or base in self._entries(above)) and os.path.isdir(path)
            if present and not os.path.join(os.path.realpath(path), "").startswith(
                os.path.join(os.path.realpath(self.prefix), "")
            ):
                raise UsageError(
                    f"{path} is a link that leads out of the output folder; remove it or choose another -o"
                )
            with storage.naming(path, UsageError):
                self._folders[folder] = set(os.listdir(path)) if present else set()
        return self._folders[folder]
