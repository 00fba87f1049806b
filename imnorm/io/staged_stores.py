"""A store that appears whole or not at all: built in a temporary folder, then renamed or uploaded."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from imnorm import system
from imnorm.errors import OutputError, RefusedError
from imnorm.io import sinks, storage, stores
from imnorm.io.formats import Format

_AT_ONCE = 16


def staging(format: Format | None, location: str, beside: str | None = None) -> sinks.Staged:
    """For an output of this format."""
    is_store = format and format.is_store and location != storage.STANDARD
    return (StagedStore if is_store else sinks.Staged)(location, beside)


class StoreFolder(io.BytesIO):
    """What a store's writer gets in place of a file: an empty local folder."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = path


class StagedStore(sinks.Staged):
    @contextlib.contextmanager
    def create(self) -> Iterator[BinaryIO]:
        try:
            with sinks.writing(self.location):
                sinks.note_unfinished(self.path)
                sinks.make_folders(os.path.dirname(self.path))
                os.mkdir(self.path)
                yield StoreFolder(self.path)
        except BaseException:
            self.discard()
            raise

    def commit(self, overwrite: bool, resume: bool = False) -> None:
        try:
            with sinks.writing(self.location), storage.remote_errors():
                old = self._older()
                if old is not None and not overwrite:
                    if not resume:
                        raise OutputError(f"{self.location} exists; add --overwrite to replace it")
                    if self._is_made_again(old):
                        return
                if old and not (stores.is_replaceable(old) or system.is_link(self.location)):
                    raise OutputError(f"{self.location} is a folder and no store; move it")
                if self.is_local:
                    self._swap()
                else:
                    self._upload(replaces=bool(old))
        finally:
            self.discard()

    def _older(self) -> stores.Members | None:
        """The files of what has the name now, if anything has."""
        if not self.is_local:
            return stores.members(self.location) or None
        if os.path.isdir(self.location):
            return stores.members(self.location)
        return {} if storage.exists(self.location) else None

    def _is_made_again(self, old: stores.Members) -> bool:
        """False for a store that lacks files, or their ends. Any other difference is refused."""
        new = stores.members(self.path)
        if not old or not all(name in new and self._begins_as(name) for name in old):
            raise RefusedError(
                f"{self.location} came from another recipe, model or input; add --overwrite to replace it"
            )
        return stores.stamp_of(old)[0] == stores.stamp_of(new)[0]

    def _begins_as(self, name: str) -> bool:
        with open(f"{self.path}/{name}", "rb") as new, storage.open_file(f"{self.location}/{name}") as old:
            return new.read().startswith(old.read())

    def _swap(self) -> None:
        """A folder cannot be renamed over another, so the older one steps aside until the new one stands."""
        if not storage.exists(self.location):
            system.replace(self.path, self.location)
            return
        with sinks.Staged(self.location) as aside:
            system.replace(self.location, aside.path)
            try:
                system.replace(self.path, self.location)
            except BaseException:
                system.replace(aside.path, self.location)
                raise

    def _upload(self, replaces: bool) -> None:
        """A bucket renames nothing, so an older store stays until the new one stands whole beside it."""
        folder, _, name = self.location.rstrip("/").rpartition("/")
        aside = f"{folder}/{sinks.temporary_tag(name)}new.tmp"
        if not replaces:
            self._fill(self.location)
            _clear(aside)  # What a run left that was cut short.
            return
        _empty(aside)
        self._fill(aside)
        try:
            with storage.remote_errors():
                _empty(self.location)
                self._fill(self.location, copy_of=aside)
        except OSError as error:
            raise OSError(f"{storage.cause(error)}; the new store is whole at {aside}") from error
        _clear(aside)

    def _fill(self, location: str, copy_of: str | None = None) -> None:
        """The files that make it a store come last, so no reader meets a part of one."""
        files, prefix = storage.filesystem(location)
        original = copy_of and storage.filesystem(copy_of)[1]

        def put(name: str) -> None:
            if original:
                with contextlib.suppress(Exception):  # Not every store can copy within itself.
                    files.cp_file(f"{original}/{name}", f"{prefix}/{name}")
                    return
            files.put_file(f"{self.path}/{name}", f"{prefix}/{name}")

        try:
            _each(put, _in_turns(stores.members(self.path)))
        except Exception:
            _clear(location)
            raise


def _empty(location: str) -> None:
    """The files that make it a store go first."""
    files, prefix = storage.filesystem(location)

    def remove(name: str) -> None:
        files.rm_file(f"{prefix}/{name}")

    _each(remove, _in_turns(stores.members(location))[::-1])


def _clear(location: str) -> None:
    with contextlib.suppress(Exception):
        _empty(location)


def _in_turns(names: Iterable[str]) -> list[list[str]]:
    """Chunks, then the descriptions from the innermost to the store's own."""
    turns: dict[tuple[bool, int], list[str]] = {}
    for name in names:
        describes = name.rpartition("/")[2] in stores.MARKERS
        turns.setdefault((describes, -name.count("/") * describes), []).append(name)
    return [turns[key] for key in sorted(turns)]


def _each(action: Callable[[str], None], turns: list[list[str]]) -> None:
    """One name a call, since fsspec's calls for many take the brackets in a name for a pattern."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_AT_ONCE) as threads:
        for names in turns:
            list(threads.map(action, names))
