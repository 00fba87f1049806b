"""An `Input` is an open source, with what the options say that its values mean."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from imnorm.engine import layouts
from imnorm.engine.blocks import Block
from imnorm.engine.reading import views
from imnorm.engine.reading.drafts import LeastShape
from imnorm.engine.reading.masks import Masks
from imnorm.errors import InputError
from imnorm.io import formats, sidecars
from imnorm.io.codecs import Metadata
from imnorm.io.codecs.axes import Axes
from imnorm.io.formats import Format
from imnorm.io.reader import Page, Reader, Region
from imnorm.io.sources import Source
from imnorm.kernels.jit import Array
from imnorm.settings import LAYOUTS, Reading
from imnorm.steps.batch import KERNEL_TYPES, Batch, DType, Spec

_STORED_NODATA = (
    "--nodata is compared with stored values, which in ImageJ's signed files are 32768 higher than "
    "those shown; add 32768 to a shown value that is not negative"
)


@dataclass(eq=False, repr=False)
class Opener:
    """All that decides how a job's sources are read."""

    reading: Reading
    hints: Sequence[str] = ()  # Layouts to assume.
    like: Spec | None = None  # What a model expects.
    draw: Callable[[range], Sequence[int]] | None = None  # Picks the rows of an array to use.
    output_format: Callable[[Source, Format], Format] | None = None  # Of a source's result, if it is stored.
    decoded: tuple[Source, Page] | None = None  # The page that the job was planned from.
    reads_alpha: bool = False  # A step needs it, whatever the output.
    draft: LeastShape | None = None
    is_long_job: bool = False
    pools_pages: bool = False  # Statistics are taken across the pages of a file.
    room: int = 0  # The memory that one sample may take, if there is a limit.
    ceiling: int | None = None  # The most that one may take past that, if not all of the machine's.
    gathers: bool = True  # The pages that are a hyperstack's channels make one image.
    named_axes: str | None = None  # The layout that a model's input had to be given.
    refuses_grey: bool = False  # It would be taken for three equal channels of a hyperstack.
    takes_any_grey: bool = False  # Whichever --channels are chosen, as for a reference.

    def __post_init__(self) -> None:
        self.masks = None if self.reading.mask is None else Masks(self.reading)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "decoded": None}

    def open(
        self, position: int, source: Source, data: bytes | None = None, like: Input | None = None
    ) -> Input:
        """`data` is the file's content, if it is at hand. `like` is a neighbour that is still unread."""
        opened = like and data and self._sibling(position, source, data, like)
        opened = opened or self._opened(position, source, data)
        if self.decoded and self.decoded[0] is source:
            opened.decoded, self.decoded = self.decoded[1], None
        return opened

    def _sibling(self, position: int, source: Source, data: bytes, like: Input) -> Input | None:
        """Opening a tiny file afresh takes longer than decoding it."""
        reader = like.is_as_stored and like.reader.sibling(data)
        if not reader or (
            self.output_format and self.output_format(source, reader.format) is not like.output
        ):
            return None
        opened = object.__new__(Input)
        opened.__dict__ = {
            **vars(like),
            "position": position,
            "source": source,
            "reader": reader,
            "decoded": None,
            "is_sibling": True,
        }
        return opened

    def _opened(self, position: int, source: Source, data: bytes | None) -> Input:
        reader = formats.open_source(source, self.reading, data)
        reader.is_in_long_job = self.is_long_job
        try:
            opened = Input(position, source, reader, self)
            if opened.layout:
                _check_size(opened, self.reading.max_pixels)
            if self.output_format:
                opened.output = self.output_format(source, reader.format)
                opened.metadata = None if opened.output.is_array else opened.view.described(reader)
                opened.keeps_alpha |= not opened.output.is_array
                if opened.output.is_store:
                    opened.declared += reader.left_behind
                if reader.has_odd_axes and opened.output.keeps_axes and not self.reading.layout:
                    opened.declared += (views.LOST_AXES,)
        except BaseException:
            reader.close()
            raise
        return opened


class Input:
    output: Format | None = None
    metadata: Metadata | None = None  # Only if the output will carry it.
    decoded: Page | None = None  # Its first page, if that has been read already.
    in_bands = False  # Its samples are too large to hold, and go through `regions`.
    is_sibling = False  # It differs from the input before it in its values alone.

    def __init__(self, position: int, source: Source, reader: Reader, opener: Opener) -> None:
        reading = opener.reading
        self.position, self.source, self.reader, self.format = position, source, reader, reader.format
        self.keeps_alpha, self.room, self.ceiling = opener.reads_alpha, opener.room, opener.ceiling
        self._bits, self._masks = reading.bits, opener.masks
        self._masks_by_size: dict[tuple[int, ...], Array] = {}
        self._odd_pages: dict[int, Spec] = {}  # Those that proved unlike the first.
        self.nodata = reader.nodata if reading.nodata is None else reading.nodata
        if reader.finds_nodata:
            self.nodata = None
        self.is_on_map, self.is_scene = reader.is_on_map, reader.is_scene
        self.needs_gdal, self._has_mask_band = reader.needs_gdal, reader.has_mask_band
        self.is_masked = reader.is_masked and bool(reader.axes)  # By a mask band, or by its alpha.
        self.reads_as_version_1 = reader.reads_as_version_1
        self.declared = reader.notices  # On what the header declares and the job does not honour.
        if reader.is_on_map:
            self.declared += sidecars.notices(source.location)
        if reader.offset and reading.nodata is not None and reading.nodata >= 0:
            self.nodata = reading.nodata + reader.offset
            if self.nodata < 0:
                self.declared += (_STORED_NODATA,)
        self.layout: str | None = None  # Of an array, which does not name its own axes.
        self.notices: tuple[str, ...] = ()  # Each is counted over the job.
        self.view = view = self._view(opener)
        self._axes = axes = reader.axes or self.layout or ""
        shape = reader.shape
        if view is not views.AS_STORED:
            shape = view.shape_of(reader, axes)
            self.reads_as_version_1 &= view.reads_as_version_1
            self.declared += view.notices + (view.pooling_notices if opener.pools_pages else ())
        self._stored_samples, self.spec = _described(shape, axes, reader.dtype, reading.bits)
        if view.is_separate and self.spec.channels > 1:
            self.spec = self.spec._replace(separate=True)
        if opener.refuses_grey and self.spec.channels == 1:
            raise InputError("it has one channel, and the model was fitted on several; give files like those")
        if opener.draft and reader.axes and not self._masks and (least := opener.draft(self.spec)):
            height, width = self.spec.shape
            reader.draft(least)
            if reader.shape[1:3] != (height, width):
                self.spec = self.spec._replace(shape=reader.shape[1:3], full_shape=(height, width))
        self.rows: Sequence[int] = range(self._stored_samples)  # The pages or rows that are used.
        if opener.draw and self.layout:
            self.rows = opener.draw(range(self._stored_samples))
        # Neither a stack of pages nor a batch.
        self.is_one_sample = self.layout[0] != "n" if self.layout else self._stored_samples == 1
        self.is_as_stored = not (self._bits or self._masks or self.nodata is not None)
        self.is_as_stored &= not self.is_masked and reader.alpha_use == "keep" and view.is_as_stored

    def _view(self, opener: Opener) -> views.View:
        """For an array, this also settles the layout."""
        reader, layout, channels = self.reader, opener.reading.layout, opener.reading.channels
        if reader.axes:
            layout, gathers = layout or opener.named_axes, opener.gathers and not opener.reading.all_pages
            return views.of_pages(reader, layout, channels, gathers, opener.takes_any_grey)
        if not layout and opener.named_axes and len(opener.named_axes) == len(reader.shape):
            layout = opener.named_axes
        if not layout or layout in LAYOUTS:
            given, layout = layout, layouts.choose(reader.shape, layout, opener.hints, opener.like)
            if not given:
                self.declare(layouts.doubts(reader.shape, layout, opener.hints, reader.channels_first))
        view = views.of_array(reader.shape, layout, channels, opener.takes_any_grey)
        self.layout = "nhwc" if view.folding else layout
        return view

    def read(self, rows: range) -> Block:
        """Some of the samples that are used. Pages may differ in size, so they come one at a time."""
        return self.block_of(rows, self.read_stored(rows))

    def block_of(self, rows: range, stored: Page, band: Spec | None = None) -> Block:
        """What the stored values of these samples mean. For only a band of one, `band` is its spec."""
        values, alpha = stored
        if self.reader.flaws or self.reader.bits or self.declared:  # The first two may show only now.
            self.notices = self.declared + _header_notices(self.reader, self._bits)
        spec, mask = band or self.spec, None
        if not (self.layout or band) and (
            values.shape[1:] != spec.sample_shape or values.dtype != self.reader.dtype
        ):
            spec = Spec.of(values.shape[1:3], values.shape[3], False, values.dtype, self._bits)
            spec = spec._replace(separate=self.spec.separate)
            self._odd_pages[rows.start] = spec
        if self._masks:
            if spec.shape not in self._masks_by_size:
                self._masks_by_size[spec.shape] = self._mask(self._masks, spec.shape)
            self.reads_as_version_1 &= self._masks.reads_as_version_1
            mask = self._masks_by_size[spec.shape][_index(self.rows[rows.start : rows.stop])]
        batch = Batch(for_kernels(values, spec, self.nodata), spec, mask)
        if self._bits:
            _check_top(batch)
        if alpha is None or not self.keeps_alpha:
            return Block(batch, [self], rows.start)
        alpha_spec = Spec.of(spec.shape, 1, False, alpha.dtype, None)._replace(scale=None)
        return Block(batch, [self], rows.start, Batch(alpha[..., None], alpha_spec))

    def declare(self, notices: Iterable[str]) -> None:
        """Add to what the header declares and the job does not honour."""
        new = tuple(text for text in notices if text not in self.declared)
        self.declared, self.notices = self.declared + new, self.notices + new

    def _mask(self, masks: Masks, shape: tuple[int, ...]) -> Array:
        """A hyperstack's mask has a page for each image, or the same page for each of its channels."""
        axes = self.view.axes
        try:
            return masks.of(self.source, self._stored_samples, shape)
        except InputError:
            if not (axes and self.view.gathers):
                raise
        pages = masks.of(self.source, axes.pages, shape)[axes.pages_in_turn()].reshape(
            axes.images, -1, *shape
        )
        pages = pages[:, self.view.picked] if self.view.picked else pages
        if (pages != pages[:, :1]).any():
            raise InputError("its mask differs between channels; take one at a time with --channels")
        return pages[:, 0]

    def read_stored(self, rows: range) -> Page:
        """The same samples just as the file holds them."""
        if self.decoded and rows.start == 0:
            page, self.decoded = self.decoded, None
            return page
        read = self.reader.read if self.view.is_as_stored else self._read_through_view
        if self.layout and self.is_one_sample:
            return read(())
        chosen = self.rows[rows.start : rows.stop]
        if isinstance(chosen, range):
            return read((slice(chosen.start, chosen.stop),))
        return Page(np.concatenate([read((slice(row, row + 1),)).pixels for row in chosen]), None)

    def _read_through_view(self, region: Region) -> Page:
        return self.view.read(self.reader, region, self._axes)

    @property
    def split_by(self) -> Axes | None:
        """The axes of its result, if that gets a page for each channel again."""
        keeps_channels = self.view.is_asked or (self.output and self.output.keeps_axes)
        return self.view.axes if self.view.gathers and not keeps_channels else None

    @property
    def results(self) -> int:
        """How many pages or rows its result has."""
        return self.split_by.pages if self.split_by else len(self.rows)

    @property
    def is_paged(self) -> bool:
        """Whether its result takes a file for each page."""
        return self.results > 1 and not (self.output and self.output.pages)

    @property
    def gaps(self) -> Literal["marked", "unmarked"] | None:
        """If it has masked pixels, whether its output can say which they are."""
        if not self.is_masked:
            return None
        by_alpha = self.output and not (self.output.is_array or self._has_mask_band)
        return "marked" if by_alpha or self.output is formats.TIFF else "unmarked"

    def full_shape(self, page: int) -> tuple[int, ...]:
        """The rows and columns that the file has, of a page that has been read."""
        spec = self._odd_pages.get(page, self.spec)
        return spec.full_shape or spec.shape

    @property
    def has_mask(self) -> bool:
        return bool(self._masks)

    def band_rows(self) -> int:
        """How many rows of a sample are read together. With 0, it can only be read whole."""
        view = self.view
        has_loose_channels = view.axes and view.axes.size("c") > 1 and not view.gathers
        if view.folding or (has_loose_channels and self.output and self.output.keeps_axes):
            return 0  # Its planes are put together again whole.
        axes = self.layout or "hw"
        return self.reader.band_rows() if "h" in axes and len(self.spec.shape) == 2 else 0

    def outgrows_room(self, for_steps: int) -> bool:
        return 0 < self.room < self.bytes_whole(for_steps)

    def bytes_whole(self, for_steps: int) -> int:
        """The memory that a sample takes unless it goes by bands, with the others that are read with it."""
        others = self.view.folding.images_a_run - 1 if self.view.folding else 0
        return for_steps + self.reading_bytes() + others * self.spec.size * self.reader.dtype.itemsize

    def reading_bytes(self) -> int:
        """The memory that reading one sample takes, beside what the steps need."""
        stored = self.spec.size * self.spec.source.dtype.itemsize
        with_gaps = 2 * self.spec.size * self.spec.work.itemsize
        codec_buffers = 0 if self.layout else 2 * stored + 2 * min(self.source.size, stored)
        for_nodata = with_gaps if self.nodata is not None or self.is_masked else 0
        for_mask = with_gaps if self._masks else 0
        return codec_buffers + for_nodata + for_mask

    def close(self) -> None:
        """Let go of the file. What is known about it stays, for the blocks that are kept."""
        self.reader.close()
        del self.reader
        self._masks_by_size.clear()
        if self.view.folding:
            self.view.folding.close()


def for_kernels(values: Array, spec: Spec, nodata: float | None = None) -> Array:
    """Stored values as a batch holds them. Only what kernels cannot read directly is copied."""
    if hasattr(values, "mask"):  # Asking `np.ma` would import it.
        present = for_kernels(np.ma.filled(values, 0), spec, nodata)
        hidden = np.ma.getmaskarray(values).reshape(present.shape)
        return np.where(hidden, spec.work.type(np.nan), present)
    stored = spec.source.dtype
    if nodata is not None and not math.isnan(nodata):
        with np.errstate(over="ignore"):
            missing = values == (stored.type(nodata) if stored.kind == "f" else nodata)
        values = np.array(values, spec.work, order="C")
        values[missing] = np.nan
    else:
        values = np.ascontiguousarray(values, stored if stored in KERNEL_TYPES else spec.work)
        if not values.flags.aligned:
            values = values.copy()
    return values.reshape(-1, *spec.sample_shape)


@functools.lru_cache(maxsize=4096)
def _described(shape: tuple[int, ...], axes: str, dtype: DType, bits: int | None) -> tuple[int, Spec]:
    """The number of samples, and what each is like."""
    count, size, channels = layouts.split(shape, axes)
    return count, Spec.of(size, channels, layouts.is_planar(axes), dtype, bits)


def _index(rows: Sequence[int]) -> slice | Sequence[int]:
    """A slice where that will do, since it copies nothing."""
    return slice(rows.start, rows.stop) if isinstance(rows, range) else rows


def _check_size(array: Input, max_pixels: int) -> None:
    if not array.rows:
        raise InputError("it holds no values; leave it out")
    if array.spec.size > min(array.spec.channels, 4) * max_pixels:
        raise InputError(
            f"one sample holds {array.spec.size:,} values, past the limit; check --layout, "
            "or raise --max-pixels"
        )


def _check_top(batch: Batch) -> None:
    source = batch.spec.source
    if source.dtype.kind != "f" and (highest := np.fmax.reduce(batch.values, axis=None)) > source.top:
        raise InputError(
            f"it holds the value {highest:.0f}, above the top of {source.top} that --bits gives; raise --bits"
        )


def _header_notices(reader: Reader, given_bits: int | None) -> tuple[str, ...]:
    notices = [f"--lenient took a file that has {flaw}" for flaw in sorted(reader.flaws)]
    if reader.bits and not given_bits:
        notices.append(
            f"a file declares {reader.bits} bits, but white is taken to be the top of {reader.dtype.name}; "
            f"add --bits {reader.bits} if white is {2**reader.bits - 1}"
        )
    return tuple(notices)
