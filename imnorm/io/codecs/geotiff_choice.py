"""Which TIFFs are left to GDAL, and what is said of those that would need it and go without."""

from __future__ import annotations

import functools
import importlib.util
import math
from collections.abc import Iterator
from typing import BinaryIO

from imnorm import extras
from imnorm.io.codecs import exif
from imnorm.io.codecs import tiff_tags as tags
from imnorm.io.codecs.ifd import Directories, Entry
from imnorm.io.codecs.image import ImageFile
from imnorm.settings import Reading

_GDAL_METADATA, _LERC = 42112, 34887
_REDUCED, _MASK = 0b001, 0b100
_MOST_DIRECTORIES = 64  # A scene has two for each overview.


@functools.cache
def has_rasterio() -> bool:
    return importlib.util.find_spec("rasterio") is not None


def best_reader(
    plain: ImageFile, directories: Directories, content: bytes | BinaryIO, reading: Reading
) -> ImageFile:
    """`plain` has read the same content as any other TIFF."""
    if reading.plain_tiff:
        return plain
    first, following = directories.entries(directories.first)
    kinds = list(_kinds_of_directories(directories, following if plain.shape[0] == 1 else 0))
    has_mask = any(kind & _MASK for kind in kinds)
    is_on_map = any(code in first for code in tags.GEOTIFF)
    photometric = directories.integer(first, tags.PHOTOMETRIC, tags.MIN_IS_BLACK)
    is_converted = (
        photometric in (tags.MIN_IS_WHITE, tags.CMYK)
        or (photometric == tags.PALETTE and not plain.by_index)
        or (photometric != tags.PALETTE and directories.integer(first, tags.BITS, 1) < 8)
    )
    has_nodata = plain.nodata is not None and not math.isnan(plain.nodata)
    hides_nodata = has_nodata and (is_converted or plain.dtype.kind == "f")
    if not (is_on_map or has_mask or hides_nodata):
        return plain
    is_turned = directories.integer(first, exif.ORIENTATION, 1) != 1
    if plain.shape[0] > 1 or plain.offset or (is_turned and (is_converted or not is_on_map)):
        if is_on_map:
            plain.notices += (
                "a GeoTIFF of several pages, or with turned colours, is read as a plain TIFF: only its "
                "no-data tag marks missing pixels, and a resize takes it off the map; "
                "convert it with gdal_translate first, or add --plain-tiff to accept this",
            )
        return plain
    if has_rasterio():
        from imnorm.io.codecs.geotiff import Kind
        from imnorm.io.codecs.geotiff_read import Reader

        kind = Kind(is_on_map or has_mask, is_converted, is_tiled=tags.TILE_WIDTH in first)
        return Reader(plain, content, reading, kind)

    ignored = {
        "a mask band": has_mask,
        "an alpha band": is_on_map and plain.has_alpha and not reading.alpha,
        "a no-data tag for its stored values": has_nodata and is_converted,
        "a no-data tag that may be rounded": has_nodata and abs(plain.nodata or 0) > 1e30,
        "LERC's mask": directories.integer(first, tags.COMPRESSION, 1) == _LERC,
    }
    if names := [name for name, applies in ignored.items() if applies]:
        plain.notices += (
            f"a GeoTIFF's missing pixels may count as values, since it has {' and '.join(names)}. "
            + extras.missing("geo", "Honouring that"),
        )
    plain.is_on_map, plain.needs_gdal = is_on_map, _lost(directories, first, kinds)
    return plain


def _lost(directories: Directories, first: dict[int, Entry], kinds: list[int]) -> tuple[str, ...]:
    compression = directories.integer(first, tags.COMPRESSION, 1)
    lost = {
        "tiles": tags.TILE_WIDTH in first,
        "kind of compression": compression not in (tags.UNCOMPRESSED, tags.DEFLATE),
        "band names and colours": _GDAL_METADATA in first,
        "mask band": any(kind & _MASK for kind in kinds),
        "overviews": _REDUCED in kinds,
    }
    return tuple(name for name, applies in lost.items() if applies)


def _kinds_of_directories(directories: Directories, at: int) -> Iterator[int]:
    for _ in range(_MOST_DIRECTORIES):
        if not at:
            return
        entries, at = directories.entries(at)
        yield directories.integer(entries, tags.SUBFILE_TYPE, 0)
