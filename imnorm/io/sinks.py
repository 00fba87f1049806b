"""Outputs that appear whole or not at all: written under a temporary name, then renamed or uploaded."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import stat
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from imnorm import system
from imnorm.errors import OutputError, RefusedError, UsageError
from imnorm.io import letter_case, storage, stores

TEMPORARY_PREFIX = ".imnorm-"
_BUFFER_BYTES = 1 << 16
_EXIT_SECONDS = 10

_process_mark, _serial = os.urandom(4).hex(), itertools.count()
_unfinished: set[str] = set()
_abandoned = False


def temporary_tag(name: str) -> str:
    """How the temporary files of the output `name` begin, so that a later run can tell its own leftovers."""
    return f"{TEMPORARY_PREFIX}{zlib.crc32(os.fsencode(name)):08x}-"


def tag_of_leftover(name: str) -> str | None:
    """None unless `name` is a temporary file's."""
    if name.startswith(TEMPORARY_PREFIX) and name.endswith(".tmp"):
        return name[: len(temporary_tag(""))]
    return None


def note_unfinished(path: str) -> None:
    """Call it before the file is made."""
    _unfinished.add(path)
    if _abandoned:
        raise InterruptedError


class Staged:
    """A file on its way to `location`. It waits beside the output `beside`, which is itself by default."""

    def __init__(self, location: str, beside: str | None = None) -> None:
        self.location = location
        self.is_local = storage.is_local(location)
        folder, slash, name = system.slashes(beside or location).rpartition("/")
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

    def _open(self, path: str, flags: int) -> int:
        note_unfinished(path)
        flags |= os.O_CREAT | os.O_EXCL
        try:
            return system.open_removable(path, flags)
        except FileNotFoundError:
            make_folders(os.path.dirname(path))
            return system.open_removable(path, flags)

    def commit(self, overwrite: bool, resume: bool = False) -> None:
        """With `resume`, a file that is there already must be what was made again, or its beginning."""
        try:
            with writing(self.location):
                if resume and not overwrite and self.location != storage.STANDARD:
                    if storage.exists(self.location) and self._is_stored_whole():
                        return
                    overwrite = True
                if self.is_local:
                    self._rename(overwrite)
                    _unfinished.discard(self.path)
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

    def _is_stored_whole(self) -> bool:
        """False for a file that a power cut left empty or short. Any other difference is refused."""
        with open(self.path, "rb") as new, storage.open_file(self.location) as old:
            while block := old.read(1 << 20):
                if block != new.read(len(block)):
                    raise RefusedError(
                        f"{self.location} came from another recipe, model or input; "
                        "add --overwrite to replace it"
                    )
            return not new.read(1)

    def _rename(self, overwrite: bool) -> None:
        if not overwrite:  # A file may have come after the checks.
            if system.rename_if_free(self.path, self.location):
                return
            if os.access(self.location, os.F_OK):
                raise OutputError(f"{self.location} exists; add --overwrite to replace it")
        try:
            system.replace(self.path, self.location)
        except FileNotFoundError:
            make_folders(os.path.dirname(self.location))
            system.replace(self.path, self.location)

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
            if _abandoned:  # The interrupt took the file away, and is about to end the process.
                time.sleep(_EXIT_SECONDS)
            failure = storage.without_queries(f"cannot write {self.location}: {error.strerror or error}")
            raise OutputError(
                f"{failure}. Make room or choose another place; --resume then finishes a folder"
            ) from error


def abandon() -> None:
    """Remove every unfinished file and start no more. For a process about to exit."""
    global _abandoned
    _abandoned = True
    paths = list(_unfinished)
    remove(paths)
    system.remove_after_exit([*paths, *map(_aside, paths)])


def forget_unfinished() -> None:
    """For a forked process: another one looks after the unfinished files."""
    _unfinished.clear()


def sweep(location: str) -> None:
    """Remove what a killed run left of one output."""
    if storage.is_local(location):
        folder, name = os.path.split(location)
        tag = temporary_tag(name)
        with contextlib.suppress(OSError):
            own = [each for each in os.listdir(folder or ".") if tag_of_leftover(each) == tag]
            remove(os.path.join(folder, each) for each in own)


def remove(paths: Iterable[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            if os.path.isdir(path) and not system.is_link(path):  # An unfinished store.
                import shutil

                aside = _aside(path)
                system.replace(path, aside)
                for _ in range(3):  # A write that had begun may still arrive.
                    shutil.rmtree(aside, ignore_errors=True)
            else:
                os.unlink(path)


def _aside(path: str) -> str:
    """Where no thread adds to an unfinished store any more."""
    return path.removesuffix(".tmp") + "-gone.tmp"


def make_folders(folder: str) -> None:
    """`os.makedirs` calls itself once a level, which a deep tree would not survive."""
    missing: list[str] = []
    while folder and folder not in missing[-1:] and not storage.exists(folder):  # A drive may be missing.
        missing.append(folder)
        folder = os.path.dirname(folder)
    for each in reversed(missing):
        with contextlib.suppress(FileExistsError):
            os.mkdir(each)


def refuse_special(path: str) -> None:
    """Renaming over a pipe or a device would destroy it, and its reader would get nothing."""
    if not system.can_be_made(path):
        raise UsageError("Windows does not allow this name; choose another")
    try:
        mode = os.stat(path).st_mode
    except storage.ABSENT:
        return
    # /dev/stdout is a link, and may well lead to a regular file.
    is_stream = os.path.islink(path) and re.match(r"/dev/(std|fd/)|/proc/", os.path.abspath(path))
    if is_stream or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise UsageError("it is a pipe or a device, not a file; to write into it, give -o - and redirect")


def check_writable(folder: str) -> None:
    """Refuse a local folder that cannot be made or written to."""
    with storage.naming(folder, UsageError):
        refuse_special(folder)
        nearest = storage.nearest_existing(folder)
    if not os.path.isdir(nearest):
        raise UsageError(f"{nearest} is a file, so it cannot be the output's folder; choose another -o")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"{nearest} is not writable; change its permissions or choose another -o")


def check_files(locations: Iterable[str], overwrite: bool, inputs: Iterable[str | None]) -> None:
    """Refuse, before any work, outputs that would destroy something or each other."""
    files = [location for location in locations if location != storage.STANDARD]
    seen: list[str] = []
    for location in files:
        name = location if storage.is_url(location) else os.path.realpath(location)
        if any(letter_case.are_one_file(name, other) for other in seen):
            raise UsageError(f"two outputs would both be {location}; give each its own name")
        seen.append(name)
        if not storage.is_url(location):
            with storage.naming(location, UsageError):
                refuse_special(location)
            if os.path.isdir(location) and not (stores.has_suffix(location) and stores.is_store(location)):
                raise UsageError(f"{location} is a folder; name a file")
            check_writable(os.path.dirname(location))
    refuse_inputs({identity: each for identity, each in identities(files) if identity}, inputs)
    if not overwrite:
        for location in files:
            _refuse_existing(location)


def _refuse_existing(location: str) -> None:
    try:
        is_remote_store = storage.is_url(location) and stores.has_suffix(location)
        taken = storage.exists(location) or (is_remote_store and stores.members(location))
    except OSError as error:
        raise UsageError(
            f"cannot tell whether {location} exists ({storage.cause(error)}); "
            "try again, or add --overwrite to write it in any case"
        ) from error
    if taken:
        raise UsageError(f"{location} exists; add --overwrite to replace it")


def identities(locations: Iterable[str | None]) -> Iterator[tuple[object, str]]:
    """Each file's identity and location. The members of an archive follow each other, and count once."""
    for location, _ in itertools.groupby(filter(None, locations)):
        yield storage.identity(location), location


def with_stores_around(inputs: Iterable[str | None]) -> Iterator[str]:
    """The inputs, and the stores that hold any: replacing a store removes all that is in it."""
    last = None
    for location in filter(None, inputs):
        yield location
        folder = location.rpartition("/")[0]
        if folder != last or system.is_link(location):
            yield from stores.around(location)
        last = folder


def link_notice(location: str, count: int = 1) -> str:
    others = f", as are {count - 1:,} more outputs" if count > 1 else ""
    return (
        f"{location} is a symbolic link{others}; a link is replaced, and the file that it leads to is "
        "left as it is"
    )


def refuse_inputs(existing: dict[object, str], inputs: Iterable[str | None]) -> None:
    """`existing` holds the outputs that are there already, by identity."""
    if not existing:
        return
    for identity, location in identities(with_stores_around(inputs)):
        if identity in existing:
            raise UsageError(
                f"the output {existing[identity]} is the same file as the input {location}, "
                "and inputs are never replaced; choose another output"
            )
