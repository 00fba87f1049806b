"""Encode the result of one input, as one file or as one file a page."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import numpy as np

from imnorm.engine import layouts
from imnorm.engine.blocks import Block
from imnorm.engine.reading.folding import Folding
from imnorm.engine.reading.inputs import Input
from imnorm.engine.recipe import Recipe
from imnorm.engine.writing import channel_pages
from imnorm.errors import InputError
from imnorm.io.bands import Bands
from imnorm.io.codecs import Encoding, Metadata
from imnorm.io.formats import Format
from imnorm.io.reader import Page
from imnorm.settings import Writing
from imnorm.steps.base import FIXES, describe_trait
from imnorm.steps.batch import Batch, DType, Spec

# Each of an input's files: the page number, if it needs a file for each, and a function that writes it.
Files = Iterator[tuple[int | None, Callable[[BinaryIO], None]]]
Kind = tuple[Spec, DType]

_COLOURED_CHANNELS = (
    "each channel of a hyperstack became a colour picture, so the output has no axes; "
    "choose one channel or three with --channels, or add --layout nhw to accept this"
)


class Encoder:
    def __init__(
        self, settings: Writing, recipe: Recipe, world_files: Mapping[str, bool], is_long_job: bool
    ) -> None:
        """`world_files` are those of the `Listing`."""
        self._settings, self._recipe, self._world_files = settings, recipe, world_files
        self._encoding = Encoding(settings.quality, settings.compression, is_long_job)

    def files(self, opened: Input, blocks: Iterator[Block]) -> Files:
        """Blocks are taken as the files are written, so each file must be written before the next."""
        format, count = opened.output, opened.results
        assert format
        blocks = channel_pages.split(opened, blocks)
        first = next(blocks)
        kind = kind_of(first.batch)
        blocks = itertools.chain(iter([first]), blocks)
        del first
        if format.is_array:
            count, *rest = self._array_shape(opened, kind[0])
            pages, metadata = _runs(blocks, kind, rest), _NO_METADATA
            folding = opened.view.folding
            is_whole = folding and count == folding.shape[0] and len(kind[0].shape) == 2
            if folding and is_whole and not self._settings.out_layout:
                first_run = next(pages := _unfolded(pages, folding))
                count = len(first_run.pixels) * count // folding.images_a_run
                pages = itertools.chain([first_run], pages)
        else:
            pages, metadata = _pages(blocks), self._metadata(opened, *kind)
            if format.keeps_axes and metadata.axes and metadata.axes.images < count:
                pages, count = channel_pages.joined(pages, metadata.axes), metadata.axes.images
        if opened.is_on_map:
            from imnorm.engine.writing import scenes

            opened.declare(scenes.notices(opened, self._recipe, self._settings, kind[0].channels))
        if self._world_files or opened.is_on_map or _may_lose(opened.format, format, metadata):
            from imnorm.engine.writing import losses

            opened.declare(losses.of_metadata(opened, metadata, kind[0].channels))
            opened.declare(losses.of_world_file(opened, self._world_files, self._recipe, self._settings))
        if count == 1 or format.pages:
            yield None, lambda file: format.write(file, pages, count, metadata, self._encoding)
        else:
            for number in range(count):
                yield number, partial(self._write_page, format, pages, metadata.of_page(number))

    def _write_page(self, format: Format, pages: Iterator[Page], metadata: Metadata, file: BinaryIO) -> None:
        format.write(file, [next(pages)], 1, metadata, self._encoding)

    def _array_shape(self, opened: Input, spec: Spec) -> tuple[int, ...]:
        is_one_sample = opened.is_one_sample and not opened.split_by
        layout = opened.layout or ("hwc" if is_one_sample else "nhwc")
        if self._settings.out_layout:
            layout = "chw" if is_one_sample else "nchw"
        return layouts.join(opened.results, spec, layout)

    def _metadata(self, opened: Input, spec: Spec, dtype: DType) -> Metadata:
        metadata = opened.metadata or _NO_METADATA
        channels = opened.spec.channels if opened.split_by else spec.channels
        if metadata.axes and channels != opened.spec.channels:
            metadata = _with_other_channels(metadata, opened, channels)
        if self._recipe.resizes and (metadata.axes or metadata.imagej):
            from imnorm.engine import geometry

            found = geometry.placement(self._recipe, opened.full_shape(0))
            metadata = metadata.moved(
                (found["scale_x"], found["scale_y"]), (found["offset_x"], found["offset_y"])
            )
        if self._settings.strip:
            metadata = metadata.stripped()
        if opened.is_scene:
            from imnorm.engine.writing import scenes

            metadata = scenes.after(metadata, self._recipe, opened.spec.shape)
        recoloured = spec.scale is None or channels != opened.spec.channels
        nodata = math.nan if opened.nodata is not None and dtype.kind == "f" else opened.nodata
        return metadata.after(resized=self._recipe.resizes, recoloured=recoloured, nodata=nodata)


_NO_METADATA = Metadata()


def _may_lose(source: Format, output: Format, metadata: Metadata) -> bool:
    """A quick no for the usual jobs: a PNG holds all that a JPEG or another PNG has."""
    if source.name in ("jpeg", "png") and (output is source or output.name == "png"):
        return False
    return metadata is not _NO_METADATA


def _with_other_channels(metadata: Metadata, opened: Input, channels: int) -> Metadata:
    assert metadata.axes
    if opened.spec.separate:
        return replace(metadata, axes=metadata.axes.with_channels(channels))
    if metadata.axes.size("c") == 1:  # The colours lie within each page.
        return metadata
    if not metadata.imagej:
        opened.declare([_COLOURED_CHANNELS])
    return replace(metadata, axes=None, ome=b"")


def _unfolded(images: Iterator[Page], folding: Folding) -> Iterator[Page]:
    while run := [page.pixels for page in itertools.islice(images, folding.images_a_run)]:
        yield Page(folding.unfolded(np.concatenate(run)), None)


def _pages(blocks: Iterator[Block]) -> Iterator[Page]:
    for block in blocks:
        if isinstance(block.batch.values, Bands):
            yield block.batch.values.as_page(has_alpha=block.alpha is not None)
            continue
        yield from map(block.page, range(block.samples))


def _runs(blocks: Iterator[Block], kind: Kind, shape: list[int]) -> Iterator[Page]:
    for block in blocks:
        if difference := differs(kind, kind_of(block.batch), "its first page", "another"):
            raise InputError(f"one array cannot hold its pages: {difference}, or use --format tiff")
        yield Page(block.batch.values.reshape(-1, *shape), None)


def kind_of(batch: Batch) -> Kind:
    return batch.spec, batch.values.dtype


def differs(first: Kind, other: Kind, first_name: str, other_name: str) -> str | None:
    """Why two results cannot be rows of one array, and the fix."""
    if first == other:
        return None
    (first_spec, first_type), (other_spec, other_type) = first, other
    for trait in ("shape", "channels", "top"):
        one, two = getattr(first_spec, trait), getattr(other_spec, trait)
        if one != two:
            return (
                f"{first_name} gives {describe_trait(trait, one)} and {other_name} gives "
                f"{describe_trait(trait, two)}; {FIXES[trait]}"
            )
    if first_type != other_type:
        return f"{first_name} gives {first_type} and {other_name} gives {other_type}; give --dtype"
    if first_spec.planar != other_spec.planar:
        return f"{first_name} and {other_name} order their axes differently; give --out-layout"
    return None
