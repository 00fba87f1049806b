"""Files that a fit leaves beside the results: a mean image, a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import BinaryIO

from imnorm.engine.pipeline import Pipeline
from imnorm.engine.writing.rendering import Rendering
from imnorm.errors import UsageError
from imnorm.io import codecs, sinks, storage
from imnorm.io.arrays import npy_header
from imnorm.io.sources import suffix_of
from imnorm.steps.batch import Batch, Spec


class SideFiles:
    def __init__(
        self, pipeline: Pipeline, overwrite: bool, resume: bool = False, model: str | None = None
    ) -> None:
        self.pipeline, self.overwrite, self.resume, self.model = pipeline, overwrite, resume, model
        self._images = [
            (location, index, name)
            for index, step in enumerate(pipeline.steps)
            for location, name in step.exports().items()
        ]
        for location, _, _ in self._images:
            if suffix_of(location) not in (".npy", *codecs.FORMAT_OF_SUFFIX):
                raise UsageError(f"{location} names no format; end it in .npy, .png or .tif")

    def check(self, inputs: Iterable[str | None], outputs: Iterable[str] = ()) -> None:
        """Refuse, before any work, what these files and the job's own `outputs` would destroy."""
        locations = [*outputs, *self.locations()]
        sinks.check_files(locations, self.overwrite or self.resume, inputs)

    def locations(self) -> list[str]:
        return [location for location, _, _ in self._images] + ([self.model] if self.model else [])

    def write(self, spec: Spec, write_model: Callable[[BinaryIO], None] | None = None) -> None:
        """`spec` is the pipeline's input."""
        encoders = [
            (location, partial(self._write_image, location, self.pipeline.plan(spec, 0, index), index, name))
            for location, index, name in self._images
        ]
        for location, encode in encoders + (
            [(self.model, write_model)] if self.model and write_model else []
        ):
            sinks.sweep(location)
            with sinks.whole_file(location, self.overwrite, self.resume, durable=True) as file:
                encode(file)

    def _write_image(self, location: str, spec: Spec, index: int, name: str, file: BinaryIO) -> None:
        spec, params = spec._replace(planar=False), self.pipeline.steps[index].params
        assert params
        values = params[name].reshape(1, *spec.sample_shape)
        format = codecs.FORMAT_OF_SUFFIX.get(suffix_of(location))
        if not format:
            file.write(npy_header(values.shape[1:], values.dtype) + values.tobytes())
            return
        with storage.naming(location):
            spec.need_rows_and_columns("a picture")
            pixels = Rendering(holds=partial(codecs.holds, format)).finish(Batch(values, spec), {})
            page = codecs.Page(pixels[0], None)
            codecs.write_image(file, format, [page], 1, codecs.Metadata(), codecs.Encoding())
