"""Run the pipeline on a unit and encode each source's result, as one file or one file a page."""

from __future__ import annotations

import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from imnorm.engine.pipeline import Pipeline
from imnorm.engine.reading import layouts
from imnorm.engine.reading.units import Part, Piece, Unit
from imnorm.engine.settings import Writing
from imnorm.engine.writing.rendering import Rendering, convert_alpha
from imnorm.errors import InputError, MismatchError
from imnorm.io import codecs
from imnorm.io.arrays import npy_header
from imnorm.kernels.jit import Array
from imnorm.steps.base import FIXES, describe_trait
from imnorm.steps.batch import FLOAT64, Batch, Scale, Spec, Target

# Writes one output file, given the open file.
Encoder = Callable[[BinaryIO], None]
# A source's files: the page number, if it needs a file for each, and the encoder.
Files = Iterator[tuple[int | None, Encoder]]


class Result(NamedTuple):
    """Finished samples."""

    values: Array
    spec: Spec
    original: Spec
    alpha: Array | None = None

    def row(self, index: int) -> Result:
        return self._replace(values=self.values[index : index + 1])

    def arranged(self, planar: bool) -> Result:
        batch = Batch(self.values, self.spec).arranged(planar and bool(self.spec.shape))
        return self._replace(values=batch.values, spec=batch.spec)


@dataclass
class Writer:
    pipeline: Pipeline
    settings: Writing

    def rendering(self, unit: Unit, format: str) -> Rendering:
        dtype = np.dtype(self.settings.dtype) if self.settings.dtype else None
        holds = None if format == "npy" else partial(codecs.holds, format)
        return Rendering(dtype, holds, bool(unit.layout), unit.nodata)

    def results(self, unit: Unit, format: str, notices: dict[str, None]) -> Iterator[Result]:
        rendering = self.rendering(unit, format)

        def finish(part: Part, piece: Piece) -> Result:
            batch = self.pipeline.apply(piece.batch, part, final=rendering.target)
            result = Result(rendering.finish(batch, notices), batch.spec, piece.original)
            if format == "npy":
                return (
                    result.arranged(self.settings.out_layout == "nchw")
                    if self.settings.out_layout
                    else result
                )
            if len(batch.spec.shape) != 2:
                raise InputError(
                    f"the result has no rows and columns, so it cannot be {format}; use --format npy"
                )
            return result.arranged(planar=False)._replace(alpha=self._alpha(piece, result.values.dtype))

        return self.pipeline.results(unit, finish)

    def _alpha(self, piece: Piece, dtype: np.dtype[np.generic]) -> Array | None:
        if piece.alpha is None:
            return None
        alpha = piece.alpha
        for step in self.pipeline.steps:
            if step.resizes:
                spec = piece.original._replace(shape=alpha.shape[1:], channels=1, scale=None)
                batch = Batch(alpha[..., None].astype(FLOAT64), spec)
                alpha = step.apply(batch, {}, Target(step.plan(spec), FLOAT64)).values[..., 0]
        return convert_alpha(alpha, Scale.of(piece.alpha.dtype).top, dtype)

    def files(self, unit: Unit, format: str, notices: dict[str, None]) -> Files:
        """The files of a unit of one source, each encoded as it is written."""
        results, count = self.results(unit, format, notices), unit.samples
        if format == "npy":
            yield None, partial(self._write_array, unit, results)
            return
        pages = (result.row(index) for result in results for index in range(len(result.values)))
        if count == 1 or format in codecs.PAGED_FORMATS:
            yield None, partial(self._write_image, unit, format, count, pages)
        else:
            for number, page in enumerate(pages):
                yield number, partial(self._write_image, unit, format, 1, iter([page]))

    def encoded(
        self, unit: Unit, rows: Sequence[int], format: str, notices: dict[str, None]
    ) -> list[list[bytes | memoryview]]:
        """For a unit of several small sources: the pieces of the file of each of these rows."""
        (result,) = self.results(unit, format, notices)
        if format == "npy":
            header = self._array_header(unit, 1, result)
            return [[header, result.values[row].reshape(-1).view(np.uint8).data] for row in rows]
        write = self._image_writer(unit, format, result)
        files = [io.BytesIO() for _ in rows]
        for row, file in zip(rows, files, strict=True):
            write(file, row, [codecs.Page(result.values[row], None)], 1)
        return [[file.getvalue()] for file in files]

    def _array_header(self, unit: Unit, count: int, result: Result) -> bytes:
        layout = unit.layout or ("nhwc" if count > 1 else "hwc")
        if self.settings.out_layout:
            layout = "nchw" if layout[0] == "n" else "chw"
        return npy_header(layouts.join(count, result.spec, layout), result.values.dtype)

    def _write_array(self, unit: Unit, results: Iterator[Result], file: BinaryIO) -> None:
        first = next(results)
        file.write(self._array_header(unit, unit.samples, first))
        kind = first._replace(values=first.values[:0].copy())
        results = itertools.chain([first], results)
        del first
        for result in results:
            if difference := differs(kind, result, "its first page", "another"):
                raise InputError(f"one array cannot hold its pages: {difference}, or use --format tiff")
            file.write(result.values.data)

    def _write_image(
        self, unit: Unit, format: str, count: int, results: Iterator[Result], file: BinaryIO
    ) -> None:
        first = next(results)
        pages = (
            codecs.Page(each.values[0], None if each.alpha is None else each.alpha[0])
            for each in itertools.chain([first], results)
        )
        self._image_writer(unit, format, first)(file, 0, pages, count)

    def _image_writer(
        self, unit: Unit, format: str, result: Result
    ) -> Callable[[BinaryIO, int, Iterable[codecs.Page], int], None]:
        """Works out once what the unit's outputs share; each then carries its own source's metadata."""
        encoding = codecs.Encoding(self.settings.quality, self.settings.compression)
        resized = any(step.resizes for step in self.pipeline.steps)
        recoloured = result.spec.scale is None or result.spec.channels != result.original.channels
        nodata = self.rendering(unit, format).declared_nodata(result.values.dtype)

        def write(file: BinaryIO, row: int, pages: Iterable[codecs.Page], count: int) -> None:
            metadata = unit.metadata[row] if unit.metadata else codecs.Metadata()
            metadata = metadata.stripped() if self.settings.strip else metadata
            metadata = metadata.after(resized=resized, recoloured=recoloured, nodata=nodata)
            codecs.write_image(file, format, pages, count, metadata, encoding)

        return write


def differs(first: Result, other: Result, first_name: str, other_name: str) -> str | None:
    """Why two results cannot be rows of one array, and the fix."""
    for trait in ("shape", "channels", "top"):
        one, two = getattr(first.spec, trait), getattr(other.spec, trait)
        if one != two:
            return (
                f"{first_name} gives {describe_trait(trait, one)} and {other_name} gives "
                f"{describe_trait(trait, two)}; {FIXES[trait]}"
            )
    if first.values.dtype != other.values.dtype:
        return (
            f"{first_name} gives {first.values.dtype} and {other_name} gives {other.values.dtype}; "
            "give --dtype"
        )
    if first.spec.planar != other.spec.planar:
        return f"{first_name} and {other_name} order their axes differently; give --out-layout"
    return None


def refuse_mismatch(first: Result, other: Result, first_name: str, other_name: str) -> None:
    if difference := differs(first, other, first_name, other_name):
        raise MismatchError(f"one .npy needs equal results, but {difference}. A folder as -o takes any mix")
