"""Write TIFF: all pixels first, straight from their arrays, and then the directories.

In that order a stack is contiguous, as ImageJ needs, and its size is known before BigTIFF is chosen.
tifffile's writer has no way to store EXIF directories, and it hides why a write failed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from imnorm.errors import InputError
from imnorm.io.bands import bands_of
from imnorm.io.codecs import exif, ifd, imagej
from imnorm.io.codecs import tiff_tags as tags
from imnorm.io.codecs.axes import Axes
from imnorm.io.codecs.ifd import ASCII, LONG, LONG8, RATIONAL, SHORT, UNDEFINED, Tag
from imnorm.io.codecs.image import Encoding, interleave
from imnorm.io.codecs.metadata import Metadata, Resolution
from imnorm.io.planes import planes_of
from imnorm.io.reader import Array, Page

_HEADER_BYTES = 16
_STRIP_BYTES = 1 << 18
_CLASSIC_LIMIT = 1 << 32
_SAMPLE_FORMATS = {"u": 1, "i": 2, "f": 3}


class _Stored(NamedTuple):
    tags: list[Tag]
    offsets: list[int]
    sizes: list[int]
    plane: tuple[int, int, int, np.dtype[Any]]  # Its height, width, samples and type.


def write(file: BinaryIO, pages: Iterable[Page], count: int, metadata: Metadata, encoding: Encoding) -> None:
    if metadata.is_scene:
        from imnorm.io.codecs import geotiff, geotiff_write

        assert isinstance(metadata, geotiff.SceneMetadata)
        (only,) = pages
        geotiff_write.write(file, only, metadata, encoding)
        return
    file.write(bytes(_HEADER_BYTES))
    axes = metadata.axes
    if axes and "n" in axes.sizes:  # OME keeps the pages of a position together.
        axes = replace(axes, sizes={"n": axes.size("n"), **axes.sizes})
    numbered = _pages_of_images(pages, axes) if axes else enumerate(pages)
    by_number = {number: _store(file, page, number, metadata, encoding) for number, page in numbered}
    stored = [by_number[number] for number in range(len(by_number))]
    stored[0].tags.extend(_file_tags(metadata, axes, stored))
    file.write(bytes(file.tell() % 2))
    at = file.tell()
    # Generous room for the directories.
    needed = sum(sum(len(tag.value) + 24 for tag in page.tags) + 16 * len(page.sizes) + 64 for page in stored)
    big = at + needed + 2 * len(metadata.exif) >= _CLASSIC_LIMIT
    descriptive, laid = exif.for_tiff(metadata.exif, at, big=big)
    stored[0].tags.extend(descriptive)
    at += file.write(laid)
    header = ifd.header(at, big=big)
    kind = LONG8 if big else LONG
    for page in stored:
        strips = [
            Tag.of(tags.STRIP_OFFSETS, kind, *page.offsets),
            Tag.of(tags.STRIP_BYTES, kind, *page.sizes),
        ]
        at += file.write(ifd.pack(page.tags + strips, at, big=big, last=page is stored[-1]))
    file.seek(0)
    file.write(header)
    file.seek(at)


def _pages_of_images(images: Iterable[Page], axes: Axes) -> Iterator[tuple[int, Page]]:
    """With their numbers. They are stored as they come, and only the directories are put in order."""
    for number, image in enumerate(images):
        if axes.size("c") == 1:
            yield axes.page(number, 0), image
            continue
        if image.alpha is not None:
            raise InputError("channels that are pages cannot have alpha; use --format npy")
        for channel, plane in enumerate(planes_of(image.pixels, (*image.pixels.shape[:2], 1))):
            yield axes.page(number, channel), Page(plane, None)


def _store(file: BinaryIO, page: Page, number: int, metadata: Metadata, encoding: Encoding) -> _Stored:
    (height, width, channels), dtype = page.pixels.shape, page.pixels.dtype
    row_bytes = width * (channels if page.alpha is None else channels + 1) * dtype.itemsize
    rows = min(height, max(1, _STRIP_BYTES // row_bytes))
    bands = (interleave(band).astype(dtype.newbyteorder("<"), copy=False) for band in bands_of(page, rows))
    described = [*_page_tags(page, number, metadata), Tag.of(tags.ROWS_PER_STRIP, LONG, rows)]
    at = file.tell()
    if metadata.compressed_tiff or encoding.compression == "small":
        # Few readers know the predictor for floats or for 64 bits.
        predict = dtype.kind != "f" and dtype.itemsize <= 4
        described.append(Tag.of(tags.COMPRESSION, SHORT, tags.DEFLATE))
        described.append(Tag.of(tags.PREDICTOR, SHORT, 2 if predict else 1))
        sizes = [
            file.write(strip) for samples in bands for strip in _deflated(samples, rows, predict, encoding)
        ]
    else:
        described.append(Tag.of(tags.COMPRESSION, SHORT, tags.UNCOMPRESSED))
        for samples in bands:
            file.write(samples.data)
        sizes = [min(rows, height - top) * row_bytes for top in range(0, height, rows)]
    plane = (height, width, row_bytes // width // dtype.itemsize, dtype)
    return _Stored(described, np.cumsum([at, *sizes[:-1]]).tolist(), sizes, plane)


def _deflated(samples: Array, rows: int, predict: bool, encoding: Encoding) -> Iterator[bytes]:
    from imnorm.io.codecs import deflate

    compress = deflate.small if encoding.compression == "small" else deflate.fast
    for top in range(0, len(samples), rows):
        strip = samples[top : top + rows]
        if predict:
            values, strip = strip, np.empty_like(strip)
            strip[:, 0] = values[:, 0]
            np.subtract(values[:, 1:], values[:, :-1], out=strip[:, 1:])
        yield compress(strip.reshape(-1).view(np.uint8))


def _page_tags(page: Page, number: int, metadata: Metadata) -> Iterator[Tag]:
    height, width, channels = page.pixels.shape
    extras = [] if channels == 3 else [tags.UNSPECIFIED] * (channels - 1)
    if page.alpha is not None:
        extras.append(tags.PREMULTIPLIED_ALPHA if metadata.premultiplied else tags.STRAIGHT_ALPHA)
    samples = channels if page.alpha is None else channels + 1
    yield Tag.of(tags.WIDTH, LONG, width)
    yield Tag.of(tags.HEIGHT, LONG, height)
    yield Tag.of(tags.BITS, SHORT, *[8 * page.pixels.itemsize] * samples)
    if table := metadata.table_for(page, number):
        yield Tag.of(tags.PHOTOMETRIC, SHORT, tags.PALETTE)
        yield Tag(tags.COLOUR_MAP, SHORT, table.data)
    else:
        yield Tag.of(tags.PHOTOMETRIC, SHORT, tags.RGB if channels == 3 else tags.MIN_IS_BLACK)
    yield Tag.of(tags.SAMPLES, SHORT, samples)
    yield Tag.of(tags.PLANAR, SHORT, 1)
    yield Tag.of(tags.SAMPLE_FORMAT, SHORT, *[_SAMPLE_FORMATS[page.pixels.dtype.kind]] * samples)
    x, y, unit = metadata.resolution or Resolution(1, 1, None)
    yield Tag.of(exif.X_RESOLUTION, RATIONAL, *_rational(x))
    yield Tag.of(exif.Y_RESOLUTION, RATIONAL, *_rational(y))
    yield Tag.of(exif.RESOLUTION_UNIT, SHORT, {None: 1, "inch": 2, "cm": 3}[unit])
    yield from metadata.geotiff
    if extras:
        yield Tag.of(tags.EXTRA_SAMPLES, SHORT, *extras)
    if icc := metadata.icc_for(channels):
        yield Tag(tags.ICC, UNDEFINED, icc)
    if metadata.nodata is not None:
        yield Tag(tags.NODATA, ASCII, b"%.17g\0" % metadata.nodata)


def _file_tags(metadata: Metadata, axes: Axes | None, stored: list[_Stored]) -> Iterator[Tag]:
    lines = metadata.imagej
    is_for_imagej = lines and not metadata.ome and (not axes or imagej.holds(axes))
    if axes and not (is_for_imagej or metadata.is_stripped):
        yield Tag(tags.DESCRIPTION, ASCII, _ome(metadata, axes, stored) + b"\0")
        return
    if not lines and any(each and each.is_display and not each.is_grey_ramp() for each in metadata.tables):
        lines = (("ImageJ", "1.11a"),)  # Without this, the table would be read back as colour.
    if lines:
        yield Tag(tags.DESCRIPTION, ASCII, imagej.description(lines, len(stored), axes) + b"\0")
    if metadata.imagej and axes:
        labels, tables = metadata.imagej_labels, metadata.imagej_tables
        yield from imagej.extra_tags(
            labels if len(labels) == len(stored) else (), tables if len(tables) == axes.size("c") else ()
        )


def _ome(metadata: Metadata, axes: Axes, stored: list[_Stored]) -> bytes:
    from imnorm.io.codecs import ome

    planes = [ome.Plane(*page.plane) for page in stored[:: len(stored) // axes.size("n")]]
    if not ome.holds(planes[0].dtype):
        raise InputError(
            f"OME-TIFF cannot hold {planes[0].dtype.name} values; give --dtype float32, "
            "or drop the axes with --strip"
        )
    return ome.description(metadata.ome, axes, planes, metadata.scale)


def _rational(value: float) -> tuple[int, int]:
    largest = 2**32 - 1
    value = min(value, largest)
    return Fraction(value).limit_denominator(int(largest / max(value, 1))).as_integer_ratio()
