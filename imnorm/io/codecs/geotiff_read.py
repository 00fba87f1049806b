"""Read a GeoTIFF as GDAL does, a window at a time. The plain TIFF reader has checked its structure."""

from __future__ import annotations

import contextlib
import io
import math
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError
from rasterio.windows import Window

from imnorm.io.codecs import gdal
from imnorm.io.codecs.geotiff import Band, Kind, Scene, SceneMetadata
from imnorm.io.codecs.image import ImageFile, page_of, unreadable
from imnorm.io.codecs.metadata import Metadata
from imnorm.io.reader import Array, Page, Region
from imnorm.settings import Reading

_EXACT = (None, "LZW", "DEFLATE", "ZSTD", "PACKBITS")  # All decoders agree on these.
_SCALED = (
    "a GeoTIFF's scale and offset are not applied, so its values are the stored ones; convert it with "
    "gdal_translate -unscale -ot Float32 for the calibrated ones, or add --uncalibrated"
)


class Reader(ImageFile):
    """Where `is_masked`, `read` gives masked arrays. Each read opens the file anew, so none waits."""

    def __init__(self, plain: ImageFile, content: bytes | BinaryIO, reading: Reading, kind: Kind) -> None:
        """`plain` gives the pixels where GDAL would give other values, such as a palette's indices."""
        self._plain, self._kind, self._memory = plain, kind, None
        self.format, self.lenient, self.notices = plain.format, plain.lenient, plain.notices
        self.bits, self.by_index, self.is_on_map = plain.bits, plain.by_index, kind.is_scene
        self._path = _path_of(content)
        if not self._path:
            if not isinstance(content, bytes):
                content.seek(0)
                content = content.read()
            self._memory = rasterio.MemoryFile(content)
            self._path = self._memory.name
        with self._dataset() as dataset:
            self._takes_plain = kind.is_converted or np.dtype(dataset.dtypes[0]) != plain.dtype
            self._block_rows: int = dataset.block_shapes[0][0]
            self._find_bands(dataset)
            self._find_missing(dataset, reading, kind.is_converted)
            self._scene = self._scene_of(dataset)
        self.band_names = tuple(band.name or "" for band in self._scene.bands)
        if not reading.uncalibrated and any((b.scale, b.offset) != (1, 0) for b in self._scene.bands):
            self.notices += (_SCALED,)
        self.is_scene, self.has_mask_band = kind.is_scene or self.is_masked, self.is_masked
        self.use_alpha(reading.alpha or ("mask" if kind.is_scene else "keep"))

    @property
    def reads_as_version_1(self) -> bool:
        is_jpeg = "JPEG" in (self._scene.compression or "")  # Decoders differ in the last bit.
        return super().reads_as_version_1 and not (self.is_masked or self._rounds_nodata or is_jpeg)

    def _find_bands(self, dataset: Any) -> None:
        alphas = [at for at in dataset.indexes[1:] if dataset.colorinterp[at - 1] == ColorInterp.alpha]
        self._alpha = alphas[0] if alphas else None
        self._bands = [at for at in dataset.indexes if at != self._alpha]
        if self._takes_plain:
            self.shape, self.dtype, self.has_alpha = (
                self._plain.shape,
                self._plain.dtype,
                self._plain.has_alpha,
            )
        else:
            stored = dataset.height, dataset.width, len(self._bands)
            self.describe(1, stored, dataset.dtypes[0], alpha=bool(alphas))

    def _find_missing(self, dataset: Any, reading: Reading, is_converted: bool) -> None:
        flags = set(dataset.mask_flag_enums[0])
        self._has_mask_band = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
        nodata = dataset.nodata if reading.nodata is None else reading.nodata
        # No pixel has this value any more, so those that had it are masked.
        self._stored_nodata = nodata if is_converted else None
        self.finds_nodata = is_converted
        self.nodata = None if is_converted else dataset.nodata
        # GDAL takes floats that are very near the tag for no-data, since many tags are rounded.
        is_number = self.nodata is not None and not math.isnan(self.nodata) and reading.nodata is None
        self._rounds_nodata = is_number and self.dtype.kind == "f" and flags == {MaskFlags.nodata}
        self.is_masked = self._has_mask_band or self._stored_nodata is not None

    def _scene_of(self, dataset: Any) -> Scene:
        points, crs_of_points = dataset.gcps
        crs, structure = dataset.crs or crs_of_points, dataset.tags(ns="IMAGE_STRUCTURE")
        rows, columns = dataset.block_shapes[0]
        return Scene(
            crs=crs.to_wkt() if crs else None,
            transform=None if dataset.transform.is_identity else tuple(dataset.transform)[:6],
            control_points=tuple((each.row, each.col, each.x, each.y, each.z) for each in points),
            polynomials=dataset.rpcs.to_dict() if dataset.rpcs else None,
            tags={key: value for key, value in dataset.tags().items() if key != "NODATA_VALUES"},
            bands=tuple(_band(dataset, at) for at in self._bands),
            alpha=_band(dataset, self._alpha) if self._alpha else Band("alpha"),
            has_mask_band=self.is_masked,
            tile=(rows, columns) if self._kind.is_tiled else None,
            compression=structure.get("COMPRESSION"),
            predicts=structure.get("PREDICTOR", "1") != "1",
            by_band=structure.get("INTERLEAVE") == "BAND",
            overviews=tuple(_factor(each, dataset.shape) for each in dataset.overviews(1)),
        )

    def _metadata(self) -> Metadata:
        metadata = self._plain.metadata()
        if not self.is_scene:
            return metadata
        scene = replace(self._scene, is_masked=self.is_masked)
        if self.alpha_use == "channel":
            scene = replace(scene, bands=(*scene.bands, scene.alpha._replace(colour="undefined")))
        return SceneMetadata(**vars(replace(metadata, nodata=self.nodata)), scene=scene)

    def read(self, region: Region) -> Page:
        rows, columns = (*region[1:], slice(None), slice(None))[:2]
        window = Window.from_slices(rows.indices(self.shape[1])[:2], columns.indices(self.shape[2])[:2])
        pixels, alpha = self._finished(window)
        return Page(pixels[(slice(None),) * 3 + region[3:]], alpha)

    def band_rows(self) -> int:
        return 0 if self._takes_plain else self._block_rows

    def read_band(self, region: Region) -> Page:
        """Where GDAL would give the same, the plain reader decodes the tiles, which it does in parallel."""
        plain = self._plain
        is_same = (plain.shape, plain.has_alpha) == (self.shape, self.has_alpha) and not self._rounds_nodata
        if not (is_same and self._scene.compression in _EXACT and plain.band_rows()):
            return self.read(region)
        pixels, alpha = plain.read_band(region)
        decoded = Page(pixels[0], None if alpha is None else alpha[0])
        return self._finished(Window.from_slices(region[1], (0, self.shape[2])), decoded)

    def _finished(self, window: Any, decoded: Page | None = None) -> Page:
        """A window as `read` gives it. GDAL is opened only for what is not `decoded` already."""
        missing = None
        if decoded is None or self._has_mask_band or self._stored_nodata is not None:
            try:
                with self._dataset() as dataset:
                    decoded = decoded or self._window(dataset, window)
                    missing = self._missing(dataset, window)
            except Exception as error:
                raise unreadable(self.format, error) from None
        pixels, alpha = self.with_alpha_used(decoded, missing)
        return Page(pixels[None], None if alpha is None else alpha[None])

    def _read(self, index: int) -> Page:
        with self._dataset() as dataset:
            return self._window(dataset, Window(0, 0, dataset.width, dataset.height))

    def _window(self, dataset: Any, window: Any) -> Page:
        if self._takes_plain:
            pixels, alpha = self._plain.page(0)
            within = window.toslices()
            pixels, alpha = pixels[within], None if alpha is None else alpha[within]
        else:
            indexes = self._bands + ([self._alpha] if self._alpha else [])
            samples = np.empty((window.height, window.width, len(indexes)), self.dtype)
            dataset.read(indexes, window=window, out=samples.transpose(2, 0, 1))
            pixels, alpha = page_of(samples, alpha=self._alpha is not None)
        if self._rounds_nodata:
            missing = dataset.read_masks(self._bands, window=window).transpose(1, 2, 0) == 0
            pixels = np.where(missing, self.dtype.type(self.nodata), pixels)
        return Page(pixels, alpha)

    def _missing(self, dataset: Any, window: Any) -> Array | None:
        """(H, W), for what neither alpha nor `nodata` will tell."""
        missing = dataset.read_masks(1, window=window) == 0 if self._has_mask_band else None
        if self._stored_nodata is not None:
            marked = (dataset.read(self._bands, window=window) == self._stored_nodata).all(axis=0)
            missing = marked if missing is None else missing | marked
        return missing

    @contextlib.contextmanager
    def _dataset(self) -> Iterator[Any]:
        try:
            with (
                gdal.at_work(),
                rasterio.open(self._path, driver="GTiff") as dataset,
            ):
                yield dataset
        except RasterioError as error:
            cause = str(error.__cause__ or error).replace(self._path, "it")
            raise ValueError(cause.replace(os.path.basename(self._path) + ", ", "")) from None

    def close(self) -> None:
        self._plain.close()
        if self._memory:
            self._memory.close()
        super().close()


def _path_of(content: bytes | BinaryIO) -> str:
    """A name for the open file, if it has one. The descriptor's is safe from what GDAL reads into names."""
    if not isinstance(getattr(content, "raw", content), io.FileIO):
        return ""
    file: Any = content
    names = (f"/proc/self/fd/{file.fileno()}", file.name)
    return next(
        (os.path.abspath(name) for name in names if isinstance(name, str) and os.path.isfile(name)), ""
    )


def _band(dataset: Any, index: int) -> Band:
    at = index - 1
    described = dataset.colorinterp[at].name, dataset.descriptions[at], dataset.tags(index)
    return Band(*described, dataset.scales[at], dataset.offsets[at], dataset.units[at])


def _factor(reported: int, shape: tuple[int, int]) -> int:
    """rasterio reports a ratio of widths, which were rounded up: 63 may stand for 64."""
    width = shape[1]
    powers = (2**exponent for exponent in range(1, 31))
    return next((each for each in powers if round(width / math.ceil(width / each)) == reported), reported)
