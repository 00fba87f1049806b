"""Write a GeoTIFF with GDAL, whole or a window at a time."""

from __future__ import annotations

import base64
import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import rasterio
import rasterio.shutil
import tifffile
from rasterio._err import CPLE_BaseError
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, Resampling
from rasterio.errors import RasterioError
from rasterio.rpc import RPC
from rasterio.windows import Window

from imnorm.io.bands import Bands, bands_of, cut
from imnorm.io.codecs import gdal
from imnorm.io.codecs.geotiff import Band, Scene, SceneMetadata
from imnorm.io.codecs.image import Encoding, interleave
from imnorm.io.codecs.raw_tiles import RawTiles
from imnorm.io.reader import Page, is_level

_LOSSLESS = ("LZW", "DEFLATE", "ZSTD", "LZMA", "PACKBITS", "LERC", "LERC_DEFLATE", "LERC_ZSTD")
_PREDICTING = ("LZW", "DEFLATE", "ZSTD", "LZMA")
_RGB = ["red", "green", "blue"]


class Writer:
    """A GeoTIFF in the making. Failures are `OSError`s. One thread at a time may use it.

    Pages are (H, W, C), and their pixels may be masked arrays. GDAL holds on to tiles that are partly
    written, so windows should be made of whole ones: `metadata.scene.tile`, or whole rows.
    """

    def __init__(
        self, path: str, shape: tuple[int, int], like: Page, metadata: SceneMetadata, encoding: Encoding
    ) -> None:
        """`like` is any window of the result, and `shape` the rows and columns of the whole."""
        self._path, self._scene = path, metadata.scene
        self._table = metadata.table_for(like)
        dtype, bands = like.pixels.dtype, _bands(self._scene, like, bool(self._table))
        nodata = metadata.nodata
        if dtype.kind == "f" and (self._scene.is_masked or self._scene.unpadded):
            nodata = np.nan  # GDAL takes no float alpha for a mask.
        elif dtype.kind != "f" and not is_level(nodata, dtype):
            nodata = None
        self._nodata = nodata
        is_unmarked = (
            (self._scene.unpadded or self._scene.is_masked) and nodata is None and like.alpha is None
        )
        self._has_mask_band = self._scene.has_mask_band or bool(is_unmarked)
        self.options = _options(self._scene, bands, dtype, metadata, encoding)
        with _gdal():
            self._dataset = rasterio.open(
                path if path.startswith("/vsimem/") else os.path.abspath(path),
                "w",
                driver="GTiff",
                height=shape[0],
                width=shape[1],
                count=len(bands),
                dtype=np.float32 if dtype == np.float16 else dtype,
                nodata=nodata,
                **_place(self._scene),
                **self.options,
            )
            self._describe(bands)
        self.block_rows, self.columns_at_once = self._dataset.block_shapes[0]
        if not isinstance(like.pixels, Bands):
            self.columns_at_once = shape[1]
        self._raw: RawTiles | None = None
        is_large = isinstance(like.pixels, Bands) and not path.startswith("/vsimem/")
        is_plain = not ({"compress", "nbits"} & self.options.keys() or self._has_mask_band)
        if is_large and is_plain and "tiled" in self.options and not self._scene.by_band:
            with _gdal():
                self._dataset.close()  # This gives every tile its place in the file.
            self._raw = RawTiles(path)

    def _describe(self, bands: list[Band]) -> None:
        dataset = self._dataset
        if self._table:
            colours = self._table.colours().tolist()
            dataset.write_colormap(1, {index: (*colour, 255) for index, colour in enumerate(colours)})
        dataset.colorinterp = [ColorInterp[band.colour] for band in bands]
        _tag(dataset, 0, self._scene.tags)
        for index, band in enumerate(bands, 1):
            _tag(dataset, index, band.tags)
            if band.name:
                dataset.set_band_description(index, band.name)
            if band.unit:
                dataset.set_band_unit(index, band.unit)
        if any((band.scale, band.offset) != (1, 0) for band in bands):
            dataset.scales, dataset.offsets = [band.scale for band in bands], [band.offset for band in bands]

    def write(self, top: int, left: int, page: Page) -> None:
        height, width, _ = page.pixels.shape
        window = Window(left, top, width, height)
        pixels, missing = np.ma.getdata(page.pixels), np.ma.getmaskarray(page.pixels)
        if self._scene.unpadded:
            rows, columns = self._scene.unpadded
            y, x = np.ogrid[top : top + height, left : left + width]
            padding = ((y < rows.start) | (y >= rows.stop) | (x < columns.start) | (x >= columns.stop))[
                ..., None
            ]
            pixels = np.where(padding, pixels.dtype.type(self._nodata or 0), pixels)
            missing = missing | padding
        if self._raw:
            self._raw.write(top, left, pixels if page.alpha is None else interleave(Page(pixels, page.alpha)))
            return
        samples = interleave(Page(pixels, page.alpha))
        samples = samples.astype(self._dataset.dtypes[0], copy=False)
        with _gdal():
            self._dataset.write(samples.transpose(2, 0, 1), window=window)
            if self._has_mask_band:
                self._dataset.write_mask(~missing.all(axis=2), window=window)

    def finish(self) -> None:
        """Make the overviews, and close the file."""
        factors = sorted({each for each in self._scene.overviews if 1 < each <= max(self._dataset.shape)})
        if self._raw:
            self._raw.close()
        with _gdal():
            if factors:
                if self._raw:
                    self._dataset = rasterio.open(os.path.abspath(self._path), "r+", driver="GTiff")
                self._dataset.build_overviews(
                    factors,
                    Resampling.nearest if self._table or self._scene.holds_labels else Resampling.average,
                )
            self._dataset.close()
        if not self._path.startswith("/vsimem/"):
            _check_whole(self._path)

    def close(self) -> None:
        """Let go of the file, finished or not."""
        if self._raw:
            with contextlib.suppress(OSError):
                self._raw.close()
        with contextlib.suppress(OSError), _gdal():
            self._dataset.close()


def write(file: BinaryIO, page: Page, metadata: SceneMetadata, encoding: Encoding) -> None:
    """A tiled scene with overviews is laid out for the cloud, unless it is too large for memory."""
    scene, path = metadata.scene, getattr(file, "name", None)
    if isinstance(page.pixels, Bands) and isinstance(path, str):
        _write_at(path, page, metadata, encoding)
        file.seek(0, os.SEEK_END)
        return
    with rasterio.MemoryFile(ext=".tif") as made, rasterio.MemoryFile(ext=".tif") as ordered:
        if not (scene.tile and scene.overviews):
            _write_at(made.name, page, metadata, encoding)
            shutil.copyfileobj(made, file, 1 << 20)
            return
        uncompressed = replace(metadata, scene=replace(scene, compression=None))
        options = _write_at(made.name, page, uncompressed, Encoding())
        options |= _compression(scene, page.pixels.dtype, encoding)
        with _gdal():  # A copy has its directories first, and then the levels from the smallest up.
            rasterio.shutil.copy(made.name, ordered.name, driver="GTiff", copy_src_overviews=True, **options)
        shutil.copyfileobj(ordered, file, 1 << 20)


def _write_at(path: str, page: Page, metadata: SceneMetadata, encoding: Encoding) -> dict[str, Any]:
    """Gives the options that the file was made with."""
    (height, width, _), top = page.pixels.shape, 0
    with contextlib.closing(Writer(path, (height, width), page, metadata, encoding)) as writer:
        for band in bands_of(page, writer.block_rows):
            for left in range(0, width, writer.columns_at_once):  # rasterio copies what it is given.
                writer.write(top, left, cut(band, left, left + writer.columns_at_once, axis=1))
            top += len(band.pixels)
        writer.finish()
    return writer.options


def _bands(scene: Scene, like: Page, has_table: bool) -> list[Band]:
    """The source's, unless the steps have made others."""
    channels, bands = like.pixels.shape[2], list(scene.bands)
    if len(bands) != channels:
        colours = _RGB if channels == 3 else ["gray"] + ["undefined"] * (channels - 1)
        bands = [Band(colour) for colour in colours]
    if has_table or bands[0].colour == "palette":
        bands[0] = bands[0]._replace(colour="palette" if has_table else "gray")
    return bands if like.alpha is None else [*bands, scene.alpha]


def _options(
    scene: Scene, bands: list[Band], dtype: np.dtype[Any], metadata: SceneMetadata, encoding: Encoding
) -> dict[str, Any]:
    colours = [band.colour for band in bands]
    options: dict[str, Any] = {
        "photometric": "PALETTE"
        if colours[0] == "palette"
        else "RGB"
        if colours[:3] == _RGB
        else "MINISBLACK",
        "interleave": "band" if scene.by_band else "pixel",
        "bigtiff": "IF_SAFER",
        **_compression(scene, dtype, encoding),
    }
    if scene.tile and not (scene.tile[0] % 16 or scene.tile[1] % 16):
        options |= {"tiled": True, "blockysize": scene.tile[0], "blockxsize": scene.tile[1]}
    if dtype == np.float16:
        options["nbits"] = 16
    if colours[-1] == "alpha" and metadata.premultiplied:
        options["alpha"] = "PREMULTIPLIED"
    if icc := metadata.icc_for(len(colours) - colours.count("alpha")):
        options["source_icc_profile"] = base64.b64encode(icc).decode()
    return options


def _compression(scene: Scene, dtype: np.dtype[Any], encoding: Encoding) -> dict[str, Any]:
    """The source's, but Deflate in place of one that loses detail, or that cannot hold the type."""
    name, predicts = scene.compression, scene.predicts
    if name is None and encoding.compression != "small":
        return {}
    is_beyond_lerc = dtype == np.float16 or (dtype.kind != "f" and dtype.itemsize == 8)
    if name not in _LOSSLESS or (name.startswith("LERC") and is_beyond_lerc):
        name, predicts = "DEFLATE", True
    options: dict[str, Any] = {"compress": name}
    if name == "DEFLATE":
        options["zlevel"] = 9 if encoding.compression == "small" else 1
    if predicts and name in _PREDICTING and dtype != np.float16:
        options["predictor"] = 3 if dtype.kind == "f" else 2
    return options


def _place(scene: Scene) -> dict[str, Any]:
    place: dict[str, Any] = {"crs": scene.crs}
    if scene.transform:
        place["transform"] = rasterio.Affine(*scene.transform)
    elif scene.control_points:
        place["gcps"] = [GroundControlPoint(*point) for point in scene.control_points]
        place["crs"] = scene.crs or rasterio.CRS()
    if scene.polynomials:
        place["rpcs"] = RPC(**scene.polynomials)
    return place


def _tag(dataset: Any, band: int, tags: Any) -> None:
    # rasterio takes tags as keywords, beside two of its own. GDAL ignores the case of a tag's name.
    dataset.update_tags(band, **{key.upper() if key in ("ns", "bidx") else key: tags[key] for key in tags})


def _check_whole(path: str) -> None:
    """rasterio does not raise for what fails as a file is closed, as on a full disk."""
    size = os.path.getsize(path)
    try:
        with tifffile.TiffFile(path) as tiff:
            parts = [zip(page.dataoffsets, page.databytecounts, strict=True) for page in tiff.pages]
            is_whole = bool(parts) and all(0 < count <= size - at for each in parts for at, count in each)
    except (ValueError, tifffile.TiffFileError):
        is_whole = False
    if not is_whole:
        raise OSError(errno.EIO, "GDAL could not write all of it")


@contextlib.contextmanager
def _gdal() -> Iterator[None]:
    try:
        with gdal.at_work():
            yield
    except (RasterioError, CPLE_BaseError) as error:
        raise OSError(errno.EIO, str(error.__cause__ or error)) from None
