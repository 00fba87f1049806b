"""What the reader hands to a pass: `Unit`s of files, made of `Part`s that load as `Piece`s."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from imnorm.errors import InputError
from imnorm.kernels.jit import Array
from imnorm.steps.base import Params
from imnorm.steps.batch import KERNEL_TYPES, UINT8, Batch, DType, Scale, Spec

if TYPE_CHECKING:
    from imnorm.io.codecs import Metadata
    from imnorm.io.sources import Source


class Piece(NamedTuple):
    batch: Batch
    original: Spec  # As read, before the steps that run while reading.
    alpha: Array | None = None  # (N, H, W), as read.


@dataclass
class Part:
    """Consecutive samples. It holds whole mini-batches, or lies within one."""

    load: Callable[[], Piece]
    rows: int
    first: int = 0  # Its first page or row within its file.
    stacks: int = 1  # How many files it holds.
    mini_batch: int = 0  # Parts with the same number belong together.
    mini_batches: int = 1
    known: dict[int, Params] = field(default_factory=dict)  # By step, for a group that spans parts.

    @classmethod
    def holding(cls, piece: Piece, stacks: int = 1) -> Part:
        return cls(lambda: piece, len(piece.batch.values), stacks=stacks)

    def hold(self, piece: Piece) -> None:
        self.load = lambda: piece


@dataclass
class Unit:
    """One file, or several small ones that each hold one sample of the same spec."""

    positions: Sequence[int]  # In the listing.
    sources: Sequence[Source]
    parts: list[Part]
    loaded: bool = True
    window: int | None = None  # How many parts may be in flight.
    layout: str | None = None  # For array files.
    nodata: float | None = None
    formats: Sequence[str] = ()  # For image files, by source.
    metadata: Sequence[Metadata] = ()
    cost: int = 0  # Bytes to borrow while it is processed.
    drawn: Sequence[int] | None = None  # The rows of an array that --sample chose.

    @classmethod
    def joining(cls, units: Sequence[Unit]) -> Unit:
        if len(units) == 1:
            return units[0]
        pieces = [unit.parts[0].load() for unit in units]
        batches = [piece.batch for piece in pieces]
        mask = None if batches[0].mask is None else np.concatenate([batch.mask for batch in batches])
        batch = Batch(np.concatenate([batch.values for batch in batches]), batches[0].spec, mask)
        positions, sources, formats, metadata = (
            [each for unit in units for each in getattr(unit, name)]
            for name in ("positions", "sources", "formats", "metadata")
        )
        part = Part.holding(Piece(batch, pieces[0].original), len(sources))
        return cls(
            positions, sources, [part], True, None, units[0].layout, units[0].nodata, formats, metadata
        )

    @property
    def samples(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def lone_samples(self) -> bool:
        """Whether each file is one sample, rather than a stack or a batch."""
        return self.layout[0] != "n" if self.layout else self.samples == len(self.sources)

    def place_of(self, part: Part, row: int) -> tuple[Source, int]:
        """The source of a part's row, and its page there."""
        if len(self.sources) > 1:
            return self.sources[row], 0
        return self.sources[0], self.drawn[part.first + row] if self.drawn else part.first + row

    def pages_of(self, part: Part) -> Array:
        """The page of each of a part's rows."""
        if len(self.sources) > 1:
            return np.zeros(part.rows, int)
        stop = part.first + part.rows
        return np.array(self.drawn[part.first : stop]) if self.drawn else np.arange(part.first, stop)

    def apart(self) -> list[Unit]:
        """A unit for each file, to find the one at fault."""
        batch, original, _ = self.parts[0].load()
        units = []
        for row in range(len(self.sources)):
            one = slice(row, row + 1)
            own = Batch(batch.values[one], batch.spec, None if batch.mask is None else batch.mask[one])
            part = Part.holding(Piece(own, original))
            part.known = self.parts[0].known
            units.append(
                Unit(
                    self.positions[one],
                    self.sources[one],
                    [part],
                    True,
                    None,
                    self.layout,
                    self.nodata,
                    self.formats[one],
                    self.metadata[one],
                )
            )
        return units


def spec_of(shape: tuple[int, ...], channels: int, planar: bool, dtype: DType, bits: int | None) -> Spec:
    if not channels or not math.prod(shape):
        raise InputError("it holds no values; leave it out")
    scale = Scale.of(UINT8 if dtype.kind == "b" else dtype.newbyteorder("="), bits)
    return Spec(shape, channels, planar, scale, scale, scale.dtype.kind != "f")


def as_batch(values: Array, spec: Spec, nodata: float | None, mask: Array | None, checks_top: bool) -> Batch:
    """Stored values as kernels take them. Only what they cannot read directly is copied."""
    if hasattr(values, "mask"):  # Asking `np.ma` would import it.
        batch = as_batch(np.ma.filled(values, 0), spec, nodata, mask, checks_top)
        hidden = np.ma.getmaskarray(values).reshape(batch.values.shape)
        return batch._replace(values=np.where(hidden, spec.work.type(np.nan), batch.values))
    stored = spec.source.dtype
    if nodata is not None and not math.isnan(nodata):
        with np.errstate(over="ignore"):
            missing = values == (stored.type(nodata) if stored.kind == "f" else nodata)
        values = np.array(values, spec.work, order="C")
        values[missing] = np.nan
    else:
        values = np.ascontiguousarray(values, stored if stored in KERNEL_TYPES else spec.work)
        values = values if values.flags.aligned else values.copy()
    if checks_top and stored.kind != "f" and (highest := np.fmax.reduce(values, axis=None)) > spec.source.top:
        raise InputError(
            f"it holds the value {highest:.0f}, above the top of {spec.source.top} that --bits gives; "
            "raise --bits"
        )
    return Batch(values.reshape(-1, *spec.sample_shape), spec, mask)


def cut_rows(count: int, most: int, batch_size: int | None, load: Callable[[int, int], Piece]) -> list[Part]:
    """Parts of at most `most` rows, none of which straddles the end of a mini-batch."""
    size = min(batch_size or count, count)
    even = count - count % size
    span = max(most // size, 1) * size
    parts = []
    for begin, end in [(at, min(at + span, even)) for at in range(0, even, span)] + [(even, count)]:
        for start in range(begin, end, most):
            stop = min(start + most, end)
            parts.append(
                Part(
                    partial(load, start, stop), stop - start, start, 1, begin, max((stop - start) // size, 1)
                )
            )
    return parts
