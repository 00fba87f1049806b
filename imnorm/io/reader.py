"""A `Reader` tells what an input holds from its header, and reads a region of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from imnorm.io.formats import NPY, Format

if TYPE_CHECKING:
    from imnorm.io.codecs import Metadata
    from imnorm.io.codecs.axes import Axes

Array = np.ndarray[Any, np.dtype[Any]]
Region = tuple[slice, ...]  # Along the leading axes. An empty one is everything.


class Page(NamedTuple):
    """Values as they are stored. They may be read-only."""

    pixels: Array
    alpha: Array | None  # Of the same type and shape, but without the channel axis.


def is_level(value: float | None, dtype: np.dtype[Any]) -> bool:
    """Whether an integer type has this value, as it must have one that marks no data."""
    limits = np.iinfo(dtype)
    return value is not None and float(value).is_integer() and limits.min <= value <= limits.max


class Reader(ABC):
    """Any number of threads may read at once."""

    format: Format
    axes: str | None = None  # Such as "nhwc", if the input names them.
    declared_axes: Axes | None = None  # What its pages are, if it says.
    shape: tuple[int, ...]  # Where pages may differ in size, that of the first stands for all.
    dtype: np.dtype[Any]
    file: BinaryIO | None = None  # Closed with the reader.
    has_alpha = False
    alpha_use = "keep"  # How --alpha applies to it.
    nodata: float | None = None
    finds_nodata = False  # It masks the no-data value itself, since its values are not the stored ones.
    band_names: tuple[str, ...] = ()  # Of the channels within a page.
    is_on_map = False  # It is a GeoTIFF.
    is_scene = False  # GDAL reads it, and writes any TIFF that is made of it.
    has_mask_band = False  # Some pixels may be masked by other means than alpha or `nodata`.
    needs_gdal: tuple[str, ...] = ()  # What it has that only GDAL could give to an output.
    bits: int | None = None  # A declared depth that the values were not scaled from.
    flaws: frozenset[str] = frozenset()  # What --lenient has let pass. Each can follow "it has".
    notices: tuple[str, ...] = ()  # On what the header declares and is not honoured.
    left_behind: tuple[str, ...] = ()  # Notices on what its store would lack. Final after `metadata`.
    by_index = False  # It has a palette, and gives the indices.
    offset = 0  # What has been added to the stored values.
    has_odd_axes = False  # It declares axes that `declared_axes` cannot describe.
    has_odd_channels = False  # Those include several channels, each of them a page.
    stated_shape: tuple[int, ...] = ()  # Of the array that its pages were, where the axes have no names.
    is_reordered = False  # Its pages come in the order of its axes, which is not that of the file.
    leaves_out_views = False  # It has a thumbnail, label or pyramid that --all-pages would read.
    is_masked = False  # Its values are NumPy's masked arrays.
    channels_first = False  # It comes from a library whose habit that is.
    is_in_long_job = False  # A quicker decoder is then worth loading, or even compiling.

    @property
    def reads_as_version_1(self) -> bool:
        """Whether `MEANING_OF_VERSION_1` would give the same values."""
        has_other_pages = self.leaves_out_views or self.is_reordered
        return not (self.by_index or self.offset or has_other_pages or self.alpha_use != "keep")

    @abstractmethod
    def read(self, region: Region) -> Page: ...

    def band_rows(self) -> int:
        """How many rows `read_band` decodes together, such as a tile's. With 0, images only come whole."""
        return 0

    def read_band(self, region: Region) -> Page:
        """As `read`, for a region that ends with the rows, but taking memory for those rows alone."""
        raise NotImplementedError

    def sibling(self, data: bytes) -> Reader | None:
        """A reader for another file, if that plainly differs from this unread one in its values alone."""
        return None

    def read_together(self, readers: Sequence[Reader]) -> Array | None:
        """All the values of several inputs like this one, if that is quicker than reading each."""
        return None

    def draft(self, least: tuple[int, int]) -> None:  # noqa: B027
        """Give as few rows and columns as `least`, if that is quicker. `shape` then says how many."""

    def metadata(self) -> Metadata:
        """What a picture made of this input should carry."""
        from imnorm.io.codecs import Metadata

        return Metadata()

    def close(self) -> None:
        """Let go of the decoder's state."""
        if self.file:
            self.file.close()


class ArrayReader(Reader):
    """An array that a Python caller handed in."""

    format = NPY

    def __init__(self, array: Array, channels_first: bool = False) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self.is_masked = hasattr(array, "mask")  # Asking `np.ma` would import it.
        self.channels_first = channels_first

    def read(self, region: Region) -> Page:
        return Page(self._array[region], None)
