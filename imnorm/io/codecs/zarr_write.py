"""OME-Zarr: make a `Store`, put the first level in as images or bands, and finish it with a pyramid."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import threading
from collections.abc import Iterable
from typing import Any, BinaryIO

import numcodecs
import numpy as np
import zarr

from imnorm.errors import InputError
from imnorm.io import stores
from imnorm.io.bands import bands_of
from imnorm.io.codecs import ngff
from imnorm.io.codecs.axes import Axes
from imnorm.io.codecs.image import Encoding
from imnorm.io.codecs.metadata import Metadata
from imnorm.io.reader import Array, Page
from imnorm.io.staged_stores import StoreFolder

_SMALLEST_SIDE = 256  # The pyramid ends where a level fits in this.
_BLOSC = {"fast": {"cname": "lz4", "clevel": 5}, "small": {"cname": "zstd", "clevel": 7}}


class _Folder(zarr.storage.LocalStore):  # type: ignore[misc]
    """zarr's own would make the folder again after an interrupt has removed it."""

    async def set(self, key: str, value: Any) -> None:
        await asyncio.to_thread(self._save, key, value.to_bytes())

    def _save(self, key: str, data: bytes) -> None:
        for folder in itertools.accumulate(key.split("/")[:-1], os.path.join):
            with contextlib.suppress(FileExistsError):
                os.mkdir(self.root / folder)
        (self.root / key).write_bytes(data)


class Store:
    """For `count` images of one `shape`, which is rows, columns and channels."""

    def __init__(
        self,
        file: BinaryIO,
        count: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        metadata: Metadata,
        encoding: Encoding,
    ) -> None:
        if not isinstance(file, StoreFolder):
            raise InputError("an OME-Zarr store is a folder, which cannot go here; use --format tiff|npy")
        self._dtype, self._nodata = dtype, metadata.nodata
        self._blosc = _BLOSC[encoding.compression]
        self._source = metadata if isinstance(metadata, ngff.StoreMetadata) else ngff.StoreMetadata()
        self._axes = axes = _fitting(metadata.axes, count, shape[2])
        self._letters = "".join(each for each in ngff.ORDER if each in axes.sizes or each in "hw")
        self._root = zarr.open_group(
            _Folder(file.path), mode="a", zarr_format=ngff.ZARR_FORMATS[self._source.version]
        )
        self._places, self._groups = self._source.places, self._source.groups
        if len(self._places) != axes.size("n"):
            self._places, self._groups = _series(axes.size("n"))
        self._arrays = [self._level(place, 0, *shape[:2]) for place in self._places]
        self._lows = np.full((len(self._places), shape[2]), np.inf)
        self._highs = -self._lows
        self._lock = threading.Lock()  # Neighbouring bands may share a chunk.

    def put(self, image: int, pixels: Array, top: int = 0) -> None:
        """Store (H, W, C) rows of an image, from row `top` down."""
        place = self._axes.place_of_image(image)
        index: dict[str, Any] = {**place, "h": slice(top, top + len(pixels)), "w": slice(None)}
        with self._lock:
            for channel in range(pixels.shape[2]):
                plane, index["c"] = np.ascontiguousarray(pixels[..., channel]), channel
                self._arrays[place["n"]][tuple(index[letter] for letter in self._letters)] = plane
                finite = plane[np.isfinite(plane)] if plane.dtype.kind == "f" else plane
                if finite.size:
                    at = place["n"], channel
                    self._lows[at] = min(self._lows[at], float(finite.min()))
                    self._highs[at] = max(self._highs[at], float(finite.max()))

    def finish(self) -> None:
        """Make each level from the one before, a few chunks at a time, and describe them all."""
        for number, (place, array) in enumerate(zip(self._places, self._arrays, strict=True)):
            levels = 1
            while max(array.shape[-2:]) > (1 if levels < self._source.levels else _SMALLEST_SIDE):
                array, levels = self._halve(array, place, levels), levels + 1
            multiscale = ngff.multiscale(self._axes, self._letters, place, levels)
            if self._source.version == "0.4":
                multiscale["version"] = "0.4"
            ends = zip(self._lows[number].tolist(), self._highs[number].tolist(), strict=True)
            ranges = [(low, high) if low <= high else (0.0, 0.0) for low, high in ends]
            omero = ngff.omero(self._axes.channels, ranges)
            self._describe(place.path, {"multiscales": [multiscale], "omero": omero})
        for path, attributes in self._groups.items():
            self._describe(path, attributes)

    def _level(self, place: ngff.Place, level: int, height: int, width: int) -> Any:
        leading = [self._axes.size(letter) for letter in self._letters[:-2]]
        options: dict[str, Any]
        if self._source.version == "0.4":
            options = {
                "compressors": numcodecs.Blosc(**self._blosc),
                "chunk_key_encoding": {"name": "v2", "separator": "/"},
            }
        else:
            options = {
                "compressors": zarr.codecs.BloscCodec(**self._blosc, shuffle="shuffle"),
                "dimension_names": [ngff.NAMES[letter] for letter in self._letters],
            }
        return self._group(place.path).create_array(
            str(level),
            shape=(*leading, height, width),
            dtype=self._dtype,
            chunks=(*[1] * len(leading), min(height, stores.CHUNK_SIDE), min(width, stores.CHUNK_SIDE)),
            fill_value=0,
            **options,
        )

    def _halve(self, larger: Any, place: ngff.Place, level: int) -> Any:
        *leading, height, width = larger.shape
        smaller = self._level(place, level, (height + 1) // 2, (width + 1) // 2)
        rows, columns = 2 * stores.CHUNK_SIDE, 4 * stores.CHUNK_SIDE
        for *plane, top, left in itertools.product(
            *map(range, leading), range(0, height, rows), range(0, width, columns)
        ):
            half = _halved(
                larger[(*plane, slice(top, top + rows), slice(left, left + columns))], self._nodata
            )
            within = slice(top // 2, (top + rows) // 2), slice(left // 2, (left + columns) // 2)
            smaller[(*plane, *within)] = half
        return smaller

    def _group(self, path: str) -> Any:
        return self._root.require_group(path) if path else self._root

    def _describe(self, path: str, own: ngff.Attributes) -> None:
        if self._source.version == "0.5":
            own = {"ome": {**own, "version": "0.5"}}
        self._group(path).attrs.put({**self._source.foreign.get(path, {}), **own})


def write(file: BinaryIO, pages: Iterable[Page], count: int, metadata: Metadata, encoding: Encoding) -> None:
    for number, page in enumerate(pages):
        kind = page.pixels.shape, page.pixels.dtype
        if number == 0:
            store, first = Store(file, count, *kind, metadata, encoding), kind
        if kind != first:
            raise InputError("its pages differ in size or type, which OME-Zarr's cannot; use --format tiff")
        top = 0
        for band in bands_of(page, stores.CHUNK_SIDE):
            store.put(number, band.pixels, top)
            top += len(band.pixels)
    store.finish()


def _fitting(axes: Axes | None, count: int, channels: int) -> Axes:
    """The pages of a file that names no axes are taken for depth."""
    axes = axes or Axes({"d": count} if count > 1 else {})
    if axes.images != count:
        raise InputError("the result no longer fits the axes that it declares; use --format tiff|npy")
    return axes if axes.size("c") == channels else axes.with_channels(channels)


def _series(count: int) -> tuple[tuple[ngff.Place, ...], dict[str, ngff.Attributes]]:
    """Several positions are laid out as bioformats2raw does it."""
    if count == 1:
        return (ngff.Place(),), {}
    paths = [str(number) for number in range(count)]
    return tuple(map(ngff.Place, paths)), {"": {"bioformats2raw.layout": 3}, "OME": {"series": paths}}


def _halved(values: Array, nodata: float | None) -> Array:
    """The mean of the values that each square of four has. At an odd edge, that is of two or one."""
    even = np.pad(values, [(0, side % 2) for side in values.shape], "edge")
    corners = [even[row::2, column::2] for row in (0, 1) for column in (0, 1)]
    total, count = np.zeros(corners[0].shape), np.zeros(corners[0].shape, np.uint8)
    with np.errstate(all="ignore"):
        for corner in corners:
            present = corner == corner
            if nodata is not None:
                present &= corner != nodata
            total += np.where(present, corner / np.float64(4), 0)
            count += present
        mean = total * (4 / count)
        if values.dtype.kind != "f":
            # As a float, the top of a 64-bit type lies just past it.
            mean = np.minimum(np.rint(mean), np.nextafter(np.iinfo(values.dtype).max + 1.0, 0))
        return np.where(count > 0, mean.astype(values.dtype), corners[0])
