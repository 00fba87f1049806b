"""Outputs that appear whole or not at all: written under a temporary name, then renamed or uploaded."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from imnorm.errors import OutputError, RefusedError, UsageError
from imnorm.io import storage

TEMPORARY_PREFIX = ".imnorm-"
_BUFFER_BYTES = 1 << 16

_process_mark, _serial = os.urandom(4).hex(), itertools.count()
_unfinished: set[str] = set()
_abandoned = False


def temporary_tag(name: str) -> str:
    """How the temporary files of the output `name` begin, so that a later run can tell its own leftovers."""
    return f"{TEMPORARY_PREFIX}{zlib.crc32(os.fsencode(name)):08x}-"


def is_leftover(name: str, tags: set[str]) -> bool:
    return name.endswith(".tmp") and name[: len(TEMPORARY_PREFIX) + 9] in tags


class Staged:
    """A file on its way to `location`. It waits beside the output `beside`, which is itself by default."""

    def __init__(self, location: str, beside: str | None = None) -> None:
        self.location = location
        self.is_local = location != storage.STANDARD and not storage.is_url(location)
        folder, slash, name = (beside or location).rpartition("/")
        if not self.is_local:
            import tempfile

            folder, slash = tempfile.gettempdir(), "/"
        self.path = (
            f"{folder}{slash}{temporary_tag(name)}{_process_mark}{os.getpid():x}-{next(_serial):x}.tmp"
        )

    def __enter__(self) -> Staged:
        return self

    def __exit__(self, *exception: object) -> None:
        self.discard()

    @contextlib.contextmanager
    def create(self) -> Iterator[BinaryIO]:
        try:
            with writing(self.location), open(self.path, "r+b", _BUFFER_BYTES, opener=self._open) as file:
                yield file
        except BaseException:
            self.discard()
            raise

    def put(self, pieces: Iterable[bytes | memoryview]) -> None:
        """Write the whole file. A file object would cost a small one more than its system calls do."""
        with writing(self.location):
            descriptor = self._open(self.path, os.O_WRONLY)
            try:
                for piece in pieces:
                    while (written := os.write(descriptor, piece)) < len(piece):
                        piece = memoryview(piece)[written:]
            finally:
                os.close(descriptor)

    def _open(self, path: str, flags: int) -> int:
        _unfinished.add(path)
        if _abandoned:
            raise InterruptedError
        flags |= os.O_CREAT | os.O_EXCL
        try:
            return os.open(path, flags, 0o666)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            return os.open(path, flags, 0o666)

    def commit(self, overwrite: bool, resume: bool = False) -> None:
        """With `resume`, a file that is there already must be just what was made again."""
        try:
            with writing(self.location):
                if (
                    resume
                    and not overwrite
                    and self.location != storage.STANDARD
                    and storage.identity(self.location)
                ):
                    self._refuse_difference()
                elif self.is_local:
                    self._rename(overwrite)
                elif self.location == storage.STANDARD:
                    with open(self.path, "rb") as file:
                        sys.stdout.buffer.writelines(iter(lambda: file.read(1 << 20), b""))
                    sys.stdout.buffer.flush()
                else:
                    with storage.remote_errors():
                        files, path = storage.filesystem(self.location)
                        files.put_file(self.path, path)
        finally:
            if self.path in _unfinished or not self.is_local:
                self.discard()

    def _refuse_difference(self) -> None:
        with open(self.path, "rb") as new, storage.open_file(self.location) as old:
            while (block := new.read(1 << 20)) == old.read(1 << 20):
                if not block:
                    return
        raise RefusedError(
            f"{self.location} came from another recipe, model or input; add --overwrite to replace it"
        )

    def _rename(self, overwrite: bool) -> None:
        if not overwrite and os.access(self.location, os.F_OK):
            raise OutputError(f"{self.location} exists; add --overwrite to replace it")
        try:
            os.replace(self.path, self.location)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self.location) or ".", exist_ok=True)
            os.replace(self.path, self.location)
        _unfinished.discard(self.path)

    def discard(self) -> None:
        remove([self.path])
        _unfinished.discard(self.path)


@contextlib.contextmanager
def whole_file(
    location: str, overwrite: bool, resume: bool = False, durable: bool = False
) -> Iterator[BinaryIO]:
    """Write one output. `durable` also has it on the disk before it takes its name."""
    staged = Staged(location)
    with staged.create() as file:
        yield file
        if durable:
            file.flush()
            os.fsync(file.fileno())
    staged.commit(overwrite, resume)


class writing:
    """Words a failure to write. It runs twice a file, and a class is far quicker than a generator."""

    def __init__(self, location: str) -> None:
        self.location = location

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            raise OutputError(
                f"cannot write {self.location}: {error.strerror or error}. Make room or choose another "
                "place; --resume then finishes a folder"
            ) from error


def abandon() -> None:
    """Remove every unfinished file and start no more. For a process about to exit."""
    global _abandoned
    _abandoned = True
    remove(list(_unfinished))


def sweep(location: str) -> None:
    """Remove what a killed run left of one output."""
    if location != storage.STANDARD and not storage.is_url(location):
        folder, name = os.path.split(location)
        tags = {temporary_tag(name)}
        with contextlib.suppress(OSError):
            remove(
                os.path.join(folder, each) for each in os.listdir(folder or ".") if is_leftover(each, tags)
            )


def remove(paths: Iterable[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)


def check_writable(folder: str) -> None:
    """Refuse a local folder that cannot be made or written to."""
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        raise UsageError(f"{nearest} is a file, so it cannot be the output's folder; choose another -o")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"{nearest} is not writable; change its permissions or choose another -o")


def check_files(locations: Iterable[str], overwrite: bool, inputs: Iterable[str | None]) -> None:
    """Refuse, before any work, outputs that would destroy something or each other."""
    existing: dict[object, str] = {}
    seen: set[str] = set()
    for location in locations:
        if location == storage.STANDARD:
            continue
        name = location if storage.is_url(location) else os.path.realpath(location)
        if name in seen:
            raise UsageError(f"two outputs would both be {location}; give each its own name")
        seen.add(name)
        if not storage.is_url(location):
            if os.path.isdir(location):
                raise UsageError(f"{location} is a folder; name a file")
            check_writable(os.path.dirname(location))
        with storage.naming(location, UsageError):
            if (identity := storage.identity(location)) is not None:
                existing[identity] = location
    refuse_inputs(existing, inputs)
    if existing and not overwrite:
        raise UsageError(f"{next(iter(existing.values()))} exists; add --overwrite to replace it")


def identities(locations: Iterable[str | None]) -> Iterator[tuple[object, str]]:
    for location, _ in itertools.groupby(filter(None, locations)):
        yield (
            storage.url_identity(location) if storage.is_url(location) else storage.identity(location),
            location,
        )


def refuse_inputs(existing: dict[object, str], inputs: Iterable[str | None]) -> None:
    """`existing` holds the outputs that are there already, by identity."""
    for identity, location in identities(inputs) if existing else ():
        if identity in existing:
            raise UsageError(
                f"the output {existing[identity]} is the same file as the input {location}, "
                "and inputs are never replaced; choose another output"
            )
