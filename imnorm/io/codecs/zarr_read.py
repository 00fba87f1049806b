"""OME-Zarr. The pages are the first level's planes, and the images of a plate or series are positions."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from imnorm import system
from imnorm.errors import InputError
from imnorm.io import storage, stores
from imnorm.io.codecs import ngff
from imnorm.io.codecs.image import ImageFile, check_size
from imnorm.io.codecs.metadata import Metadata
from imnorm.io.formats import ZARR
from imnorm.io.reader import Array, Page, Region
from imnorm.io.sources import CHANGED, Source
from imnorm.settings import Reading

_SLAB_BYTES = 32 << 20
_SLABS_KEPT = 2  # Threads ask for neighbouring planes out of turn.
_OWN_KEYS = ("multiscales", "omero", "plate", "well", "series", "bioformats2raw.layout")
_LABELS = "an OME-Zarr's label images are not in its output; copy its labels folder there if they still fit"
_XML = "an OME-Zarr's METADATA.ome.xml is not in its output; copy that file there if it still fits"
_OTHER_PYRAMIDS = "an OME-Zarr image lists several multiscales, and only the first is read"


class Reader(ImageFile):
    """It decodes only the chunks that a region touches."""

    format = ZARR

    def __init__(self, source: Source, reading: Reading) -> None:
        self._location, self._max_pixels = source.location, reading.max_pixels
        self._groups: dict[str, ngff.Attributes] = {}
        self._foreign: dict[str, ngff.Attributes] = {}
        self._lock = threading.Lock()
        self._slabs: dict[tuple[int, int, int], Array] = {}
        is_local = storage.is_local(self._location)
        if is_local and stores.stamp_of(stores.members(self._location)) != (source.size, source.stamp):
            raise InputError(CHANGED)
        with _damage():
            self._root = zarr.open(_store(self._location), mode="r")
            if not isinstance(self._root, zarr.Group):
                raise _plain()
            self._version = "0.5" if self._root.metadata.zarr_format == 3 else "0.4"
            self._describe(dict(self._images("")))

    def _images(self, path: str) -> Iterator[tuple[str, ngff.Attributes]]:
        """The path and attributes of each image in a group."""
        own = self._attributes(path)
        if "multiscales" in own:
            version = own.get("version") or own["multiscales"][0].get("version") or self._version
            if version != self._version:
                raise InputError(
                    f"it is OME-Zarr {version} in Zarr format {self._root.metadata.zarr_format}, and only "
                    "0.4 in format 2 and 0.5 in format 3 are read; convert it with bioformats2raw"
                )
            yield path, own
            return
        if "plate" in own:
            inner = [well["path"] for well in own["plate"]["wells"]]
        elif "well" in own:
            inner = [image["path"] for image in own["well"]["images"]]
        elif "bioformats2raw.layout" in own:
            inner = self._series(path)
        elif path:
            raise ValueError(f"{path} is no image")
        else:
            raise _plain()
        self._groups[path] = own
        for name in inner:
            yield from self._images(_below(path, name))

    def _series(self, path: str) -> list[str]:
        index = _below(path, "OME")
        if index in self._root and "series" in (own := self._attributes(index)):
            self._groups[index] = own
            return own["series"]
        names: list[str] = []
        while _below(path, str(len(names))) in self._root:
            names.append(str(len(names)))
        return names

    def _attributes(self, path: str) -> ngff.Attributes:
        """OME's. The others are set aside for an output."""
        rest = dict((self._root[path] if path else self._root).attrs)
        if self._version == "0.5":
            own = rest.pop("ome", {})
        else:
            own = {key: rest.pop(key) for key in _OWN_KEYS if key in rest}
        self._foreign[path] = rest
        return own

    def _describe(self, images: dict[str, ngff.Attributes]) -> None:
        if not images:
            raise ValueError("it lists no image")
        self._arrays: list[Any] = []
        self._places, self._levels = [], 1
        for path, image in images.items():
            multiscale, *others = image["multiscales"]
            if others:
                self.notices = (_OTHER_PYRAMIDS,)
            array: Any = self._root[_below(path, multiscale["datasets"][0]["path"])]
            axes = ngff.axes_of(image, array.shape)
            kind = (array.shape, array.dtype, list(axes.sizes), axes.spacing, [c.name for c in axes.channels])
            if not self._arrays:
                first, first_kind = axes, kind
            if kind != first_kind:
                raise InputError(
                    "its images differ in shape, type, channels or physical sizes; "
                    f"name each of them instead, such as {self._location}/{path}"
                )
            shift = {axis: start.value - first.origin[axis].value for axis, start in axes.origin.items()}
            self._places.append(ngff.Place(path, str(multiscale.get("name") or ""), shift))
            self._levels = max(self._levels, len(multiscale["datasets"]))
            self._arrays.append(array)
        if array.dtype.kind not in "buif":
            raise InputError(f"OME-Zarr of {array.dtype} values cannot be read; convert it to real numbers")
        check_size(array.shape[-1], array.shape[-2], self._max_pixels)
        if not array.size:
            raise ValueError(f"its shape is given as {array.shape}")
        self._letters = "".join(first.sizes)
        if len(images) > 1:
            first = replace(first, sizes={"n": len(images), **first.sizes})
        self._axes = self.declared_axes = first
        dtype = np.uint8 if array.dtype.kind == "b" else array.dtype.newbyteorder("=")
        self.describe(first.pages, (array.shape[-2], array.shape[-1], 1), dtype)

    def read(self, region: Region) -> Page:
        pages, rows, columns = (*region, slice(None), slice(None), slice(None))[:3]
        pixels = self._window(pages.start or 0, rows, columns)
        return Page(pixels[(None, slice(None), slice(None), *region[3:])], None)

    def band_rows(self) -> int:
        return min(self._arrays[0].chunks[-2], self.shape[1])

    def read_band(self, region: Region) -> Page:
        return self.read(region)

    def _read(self, index: int) -> Page:
        return Page(self._window(index, slice(None), slice(None)), None)

    def _window(self, page: int, rows: slice, columns: slice) -> Array:
        height, width = self.shape[1:3]
        is_whole = (len(range(height)[rows]), len(range(width)[columns])) == (height, width)
        place = self._axes.place_of_page(page)
        with _damage():
            values = self._from_slab(place) if is_whole else None
            if values is None:
                plane = (place[letter] for letter in self._letters)
                values = self._arrays[place.get("n", 0)][(*plane, rows, columns)]
        return np.ascontiguousarray(values, self.dtype)[..., None]

    def _from_slab(self, place: dict[str, int]) -> Array | None:
        """Where a chunk spans many planes, they are read together, or each would decode it again."""
        array = self._arrays[place.get("n", 0)]
        spanned = dict(zip(self._letters, array.chunks, strict=False))
        plane_bytes = self._axes.size("c") * self.shape[1] * self.shape[2] * self.dtype.itemsize
        depth = min(spanned.get("d", 1), _SLAB_BYTES // plane_bytes)
        if depth * spanned.get("c", 1) < 2:
            return None
        number, within = divmod(place.get("d", 0), depth)
        key = place.get("n", 0), place.get("t", 0), number
        with self._lock:
            if key not in self._slabs:
                if len(self._slabs) == _SLABS_KEPT:
                    del self._slabs[next(iter(self._slabs))]
                slab = {"t": key[1], "c": slice(None), "d": slice(number * depth, (number + 1) * depth)}
                self._slabs[key] = array[tuple(slab[letter] for letter in self._letters)]
            inside = place | {"d": within}
            return self._slabs[key][tuple(inside[letter] for letter in self._letters if letter != "t")].copy()

    def _metadata(self) -> Metadata:
        with _damage():
            if any(_below(place.path, "labels") in self._root for place in self._places):
                self.left_behind = (_LABELS,)
            is_series = "bioformats2raw.layout" in self._groups.get("", {})
            if is_series and storage.exists(f"{self._location.rstrip('/')}/OME/METADATA.ome.xml"):
                self.left_behind = (*self.left_behind, _XML)
        return ngff.StoreMetadata(
            axes=self._axes,
            version=self._version,
            levels=self._levels,
            places=tuple(self._places),
            groups=self._groups,
            foreign=self._foreign,
        )

    def close(self) -> None:
        self._slabs = {}


def _store(location: str) -> Any:
    if storage.is_local(location):
        return zarr.storage.LocalStore(location, read_only=True)
    files, path = storage.filesystem(location)
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

    # Left to itself, zarr would open connections of its own, and never close them.
    shared = AsyncFileSystemWrapper(files, asynchronous=True)
    return zarr.storage.FsspecStore(shared, read_only=True, path=path)


def _below(group: str, name: str) -> str:
    """A path also names a folder of the output, so it must stay within the store."""
    if {"", ".", ".."}.intersection(name.replace("\\", "/").split("/")) or system.legal_name(name) != name:
        raise ValueError(f"it lists the path {name!r}")
    return f"{group}/{name}" if group else name


def _plain() -> InputError:
    return InputError(
        "it is Zarr without OME-Zarr's attributes, so its axes are unknown; "
        "name the OME-Zarr image around or within it, or save its array as .npy"
    )


@contextlib.contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            raise InputError(f"this OME-Zarr store cannot be read: {storage.cause(error)}") from None
        cause = f"it lacks {error}" if type(error) is KeyError else str(error) or type(error).__name__
        raise InputError(f"damaged or incomplete OME-Zarr store ({cause}); copy or export it again") from None
