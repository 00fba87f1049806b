"""Read a large image from the top down, in slabs of whole tiles or strips, so that each is decoded once."""

from __future__ import annotations

from collections.abc import Generator, Sequence

from imnorm.engine.blocks import Block
from imnorm.engine.reading.inputs import Input
from imnorm.io import bands
from imnorm.io.reader import Page
from imnorm.steps.banding import with_height

_SLAB_BYTES = 32 << 20


class Slabs:
    def __init__(self, opened: Input, sample: int, room: int) -> None:
        self._opened, self._sample = opened, sample
        axes, spec = opened.layout or "nhwc", opened.spec
        self._axis, self._height = axes.index("h"), spec.shape[0]
        stored = opened.rows[sample]
        self._leading = [
            slice(stored, stored + 1) if axis == "n" else slice(None) for axis in axes[: self._axis]
        ]
        self._together = opened.band_rows()
        decoded = opened.reader.shape[axes.index("c")] if "c" in axes else 1  # Also what --channels drops.
        row_bytes = spec.shape[1] * max(spec.channels, decoded) * spec.source.dtype.itemsize
        self._rows = self._together * max(min(_SLAB_BYTES, room // 8) // (self._together * row_bytes), 1)
        self.bytes = 2 * min(self._rows, self._height) * row_bytes  # A decoder may copy what it gives.
        self._held: list[tuple[range, Page]] = []

    def rounds(self, wanted: Sequence[range]) -> Generator[range, None, None]:
        """Runs of the bands that are wanted, in order. Those of a run can be had until the next is taken."""
        first, read = 0, 0
        lowest = max(rows.stop for rows in wanted)
        end = min(lowest + -lowest % self._together, self._height)  # No tile below is decoded.
        try:
            while first < len(wanted):
                start = wanted[first].start
                self._held = self._parts(range(start, self._height), copy=True)
                read = max(read, start - start % self._together)
                while read < wanted[first].stop:
                    rows = range(read, min(read + self._rows, end))
                    self._held.append((rows, self._read(rows)))
                    read = rows.stop
                last = first + 1
                while last < len(wanted) and wanted[last].stop <= read:
                    last += 1
                yield range(first, last)
                first = last
        finally:
            self._held = []

    def block(self, rows: range) -> Block:
        page = bands.joined([page for _, page in self._parts(rows)], self._axis)
        sample = range(self._sample, self._sample + 1)
        return self._opened.block_of(sample, page, with_height(self._opened.spec, len(rows)))

    def _read(self, rows: range) -> Page:
        opened, region = self._opened, (*self._leading, slice(rows.start, rows.stop))
        return opened.view.read_band(opened.reader, region, opened.layout or "nhwc")

    def _parts(self, wanted: range, copy: bool = False) -> list[tuple[range, Page]]:
        parts = []
        for rows, page in self._held:
            if both := range(max(rows.start, wanted.start), min(rows.stop, wanted.stop)):
                start, stop = both.start - rows.start, both.stop - rows.start
                parts.append((both, bands.cut(page, start, stop, self._axis, copy)))
        return parts
