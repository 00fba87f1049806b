"""One `.npy` that workers fill in any order, since each source has a slot in it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from imnorm import system
from imnorm.io import sinks
from imnorm.io.arrays import npy_header
from imnorm.steps.batch import DType

if TYPE_CHECKING:
    from imnorm.io.write_behind import WriteBehind

_COPIED_AT_ONCE = 1 << 20
_MOST_BYTES_CACHED = 256 << 20  # A smaller stack stays in the page cache, for the program that reads it next.


class Run(NamedTuple):
    """The rows of `files` consecutive sources."""

    position: int
    files: int
    rows: int
    spill: str | None  # The temporary file that holds them, if not their own slots.


class StackFile:
    """A source with more or fewer rows than a slot goes to a file of its own, which is copied in later."""

    def __init__(self, location: str, shape: tuple[int, ...], dtype: DType, slot_rows: int) -> None:
        """`shape` is that of one row."""
        self.staged, self.shape, self.dtype = sinks.Staged(location), shape, dtype
        self._location, self._slot_rows = location, slot_rows
        self._row_bytes = math.prod(shape) * dtype.itemsize
        self._spills: list[str] = []
        self._behind: WriteBehind | None = None
        with self.staged.create() as file:
            self._start = file.write(self._header(0))
        with sinks.writing(location):
            self._file: BinaryIO | None = self._opened()  # Opening it for each source is far slower.

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's workers open it each time: other machines see their rows once they have closed it."""
        return {**vars(self), "_file": None, "_behind": None}

    def _opened(self) -> BinaryIO:
        return open(self.staged.path, "r+b", buffering=0, opener=system.open_removable)

    def _close(self) -> None:
        file, behind = self._file, self._behind
        self._file = self._behind = None
        with file or contextlib.nullcontext():
            if behind:
                behind.close()

    def _header(self, rows: int) -> bytes:
        return npy_header((rows, *self.shape), self.dtype)

    def _slot(self, position: int) -> int:
        return self._start + position * self._slot_rows * self._row_bytes

    def reserve(self, slots: int) -> None:
        assert self._file
        with sinks.writing(self._location):
            system.reserve(self._file.fileno(), self._slot(slots))

    def write_behind(self, slots: int) -> None:
        """Have a large stack go to the disk as it is `finished`, unless it only waits there to be sent on."""
        assert self._file
        if self.staged.is_local and self._slot(slots) > _MOST_BYTES_CACHED:
            from imnorm.io.write_behind import WriteBehind

            self._behind = WriteBehind(self._file.fileno())

    def finished(self, slots: int) -> None:
        """So many of the first slots will change no more."""
        if self._behind:
            with sinks.writing(self._location):
                self._behind.finished_until(self._slot(slots))

    def _write_at(self, offset: int, data: Iterable[memoryview]) -> None:
        kept = self._file
        with sinks.writing(self._location), contextlib.nullcontext(kept) if kept else self._opened() as file:
            for each in data:
                rest = each.cast("B")
                while rest:
                    written = system.pwrite(file.fileno(), rest, offset)
                    offset, rest = offset + written, rest[written:]

    def write(self, positions: Sequence[int], rows: int, data: Iterator[memoryview]) -> Run:
        first, count = positions[0], len(positions)
        if rows == count * self._slot_rows and positions[-1] == first + count - 1:
            self._write_at(self._slot(first), data)
            return Run(first, count, rows, None)
        spill = sinks.Staged(self._location)
        with spill.create() as file:
            file.writelines(data)
        self._spills.append(spill.path)
        return Run(first, count, rows, spill.path)

    def finish(self, runs: Sequence[Run], has_gaps: bool) -> sinks.Staged:
        """The whole file, ready to take its name."""
        header = self._header(sum(run.rows for run in runs))
        with sinks.writing(self._location):
            self._close()
        if not (has_gaps or any(run.spill for run in runs)):
            self._write_at(0, [memoryview(header)])
            return self.staged
        gathered = sinks.Staged(self._location)
        with self.staged, gathered.create() as file:
            file.write(header)
            for run in runs:
                with open(run.spill or self.staged.path, "rb") as source:
                    source.seek(0 if run.spill else self._slot(run.position))
                    size = run.rows * self._row_bytes
                    for at in range(0, size, _COPIED_AT_ONCE):
                        file.write(source.read(min(_COPIED_AT_ONCE, size - at)))
        self.staged = gathered
        return gathered

    def clean_up(self) -> None:
        with contextlib.suppress(OSError):
            self._close()
        self.staged.discard()
        sinks.remove(self._spills)
        sinks.sweep(self._location)  # What a cluster's workers spilled.
