"""Read TIFF. tifffile decodes the pages; it passes over damage, so the structure is checked here.

Pages come in the order of their directories. tifffile's `series` regroups them by shape, leaves out those
that look like a pyramid, and takes a stack that is cut short for one page.
"""

from __future__ import annotations

import contextlib
import functools
import io
import json
import logging
import math
import re
import threading
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile

from imnorm.errors import InputError
from imnorm.io.codecs import exif, geotiff_choice, imagej
from imnorm.io.codecs import tiff_dialects as dialects
from imnorm.io.codecs import tiff_tags as tags
from imnorm.io.codecs.ifd import Directories, Entry
from imnorm.io.codecs.image import (
    CHEAP_PIXELS,
    ImageFile,
    check_room,
    check_size,
    page_of,
    rgb_of_lightness,
    unreadable,
    unsupported,
)
from imnorm.io.codecs.metadata import Metadata, resolution_in, turned
from imnorm.io.codecs.palettes import Table
from imnorm.io.reader import Array, Page, Region
from imnorm.settings import Reading

_REDUCED_OR_MASK = 0b101
_PRIVATE = 32768
_USED = frozenset({tags.NODATA, tags.ICC, *tags.GEOTIFF})
_JPEG_COMPRESSIONS = (6, 7, 33007, 34892)
_JPEG_HEADER_BYTES = 2048
# How many times its size a strip can grow: none, LZW, deflate (twice), PackBits and JPEG.
_MOST_GROWTH = {1: 1, 5: 2731, 8: 1032, 32946: 1032, 32773: 64, 7: 4096}
_OME_BITS = re.compile(r'<(?:\w+:)?Pixels [^>]*SignificantBits="(\d\d?)"')
# Display ranges and the calibration of values stop being true when the values change.
_IMAGEJ_KEPT = (
    *("ImageJ", "images", "channels", "slices", "frames", "hyperstack", "mode", "loop", "fps"),
    *("finterval", "tunit", "unit", "yunit", "zunit", "spacing", "xorigin", "yorigin", "zorigin"),
)
_CALIBRATED = (
    "a file's ImageJ calibration is not applied, so its values are the stored ones; convert it to 32 bits "
    "in ImageJ for the calibrated ones, or add --uncalibrated"
)

_thread = threading.local()
logging.getLogger("tifffile").addFilter(lambda record: not getattr(_thread, "quiet", False))


class _Place(NamedTuple):
    directory: int
    frame: int  # The directory's position in the file.
    plane: int = 0  # Counts the pages that follow the directory's own without one of theirs.


class Reader(ImageFile):
    streams = True
    _tables: tuple[Table | None, ...] = ()
    _imagej_extras: tuple[tuple[str, ...], tuple[bytes, ...]] = (), ()

    def __init__(self, source: bytes | BinaryIO, max_pixels: int) -> None:
        self._data = source if isinstance(source, bytes) else None
        self._file = io.BytesIO(source) if isinstance(source, bytes) else source
        self._lock: Any = contextlib.nullcontext()
        self._directories = directories = Directories(self._fetch, self._file.seek(0, io.SEEK_END))
        self._places = self._find_pages(max_pixels)
        self._first = directories.entries(self._places[0].directory)[0]
        self._description = self._text(self._first, tags.DESCRIPTION)
        lines = self._description.splitlines() if self._description.startswith("ImageJ=") else []
        self._imagej = {key: value for key, _, value in (line.partition("=") for line in lines)}
        with contextlib.suppress(ValueError):
            self.nodata = float(self._text(self._first, tags.NODATA).replace(",", "."))
        with _quiet():
            # Whole-file repairs for these makers would parse every page up front.
            self._tiff = tifffile.TiffFile(
                self._file, name="image", offset=0, is_lsm=False, is_ndpi=False, is_scanimage=False
            )
            # tifffile loads long tags on first use, under its own lock.
            self._tiff.filehandle.set_lock(True)
            self._lock = self._tiff.filehandle.lock
            self._places = [plane for place in self._places for plane in self._planes(place)]

    def interpret(self, reading: Reading) -> None:
        self._is_ome = dialects.is_ome(self._description)
        if not reading.all_pages and len(self._places) > 1:
            self._leave_out_other_views()
        if self._is_ome:
            self._follow_ome(may_reorder=not reading.all_pages)
        with _quiet():
            self._first_page = first = self._parsed(self._places[0])
            if first.photometric == tags.PALETTE and reading.palette != "colour":
                self._choose_indices(is_asked=reading.palette == "index")
            if not reading.uncalibrated:
                self._calibrate()
            planes, _, height, width, interleaved = first.shaped
            pixel, alpha = self._values(first, np.zeros((1, 1, planes * interleaved), first.dtype))
        orientation = self._directories.integer(self._first, exif.ORIENTATION, 1)
        self.describe(
            len(self._places), (height, width, pixel.size), pixel.dtype, alpha is not None, orientation
        )
        self.bits = None if self.offset else self._declared_bits()
        if self._imagej and not self._is_ome:
            self._follow_imagej()
        self.stated_shape = dialects.stated_shape(self._description)
        if self.declared_axes and self.declared_axes.size("c") > 1 and (pixel.size > 1 or self.has_alpha):
            self.declared_axes = None  # Each channel has colours of its own.
        if not self.declared_axes and (self._is_ome or self._imagej):
            self.has_odd_axes = self._is_ome
            self.has_odd_channels = (
                len(self._places) > 1 and self._declared_channels() > first.samplesperpixel
            )

    def settled(self, content: bytes | BinaryIO, reading: Reading) -> ImageFile:
        best = geotiff_choice.best_reader(self, self._directories, content, reading)
        return super().settled(content, reading) if best is self else best

    def page_of_frame(self, frame: int) -> int | None:
        return next((index for index, place in enumerate(self._places) if place.frame == frame), None)

    def close(self) -> None:
        # tifffile's objects form cycles, which would hold the file's bytes until the next collection.
        self._tiff.close()
        if self._data is not None:
            self._file.close()
            self._data = None
        super().close()

    def _read(self, index: int) -> Page:
        place = self._places[index]
        with _quiet():
            page = self._parsed(place) if index else self._first_page
            samples = self._samples(page, place.plane)
            planes, _, height, width, interleaved = page.shaped
            samples = np.moveaxis(samples.reshape(planes, height, width, interleaved), 0, 2)
            return self._values(page, samples.reshape(height, width, -1))

    def band_rows(self) -> int:
        return self._band_rows

    @functools.cached_property
    def _band_rows(self) -> int:
        from imnorm.io.codecs.tiff_bands import rows_together

        try:
            with _quiet():
                pages = map(self._parsed, self._places)
                kinds = {(page.hash, page.tags.valueof(exif.ORIENTATION, 1)) for page in pages}
        except Exception as error:
            raise unreadable(self.format, error) from None
        return rows_together(self._first_page) if kinds == {(self._first_page.hash, 1)} else 0

    def read_band(self, region: Region) -> Page:
        from imnorm.io.codecs.tiff_bands import samples_in

        index, rows = region[0].start, range(region[1].start, region[1].stop)
        place = self._places[index]
        try:
            with _quiet():
                page = self._parsed(place) if index else self._first_page
                pixels, alpha = self.with_alpha_used(
                    self._values(page, samples_in(page, place.plane, rows, self._fetch))
                )
        except Exception as error:
            raise unreadable(self.format, error) from None
        return Page(pixels[None], None if alpha is None else alpha[None])

    def _values(self, page: Any, samples: Array) -> Page:
        pixels, alpha = _interpreted(page, samples, self.by_index)
        if self.offset and pixels.dtype == np.uint16:
            pixels = (pixels ^ np.uint16(dialects.SIGNED_OFFSET)).view(np.int16)  # The same as subtracting.
        return Page(pixels, alpha)

    def _follow_ome(self, may_reorder: bool) -> None:
        from imnorm.io.codecs import ome

        frames = [place.frame for place in self._places]
        found = ome.read(self._description.encode("latin-1"), frames)
        if found and (may_reorder or found[1] == frames):
            self.declared_axes, order = found
            by_frame = dict(zip(frames, self._places, strict=True))
            self._places, self.is_reordered = [by_frame[frame] for frame in order], order != frames

    def _follow_imagej(self) -> None:
        with _quiet(), contextlib.suppress(Exception):  # Makers' private tags are often broken.
            found = self._first_page.tags.valueof(tags.IMAGEJ_EXTRAS)
            self._imagej_extras = imagej.extras_of(found, len(self._places))
        stated = resolution_in(self._directories.tags(self._first, (exif.X_RESOLUTION, exif.Y_RESOLUTION)))
        stated = turned(stated, self._directories.integer(self._first, exif.ORIENTATION, 1))
        resolution = (stated.x, stated.y) if stated else (1, 1)
        self.declared_axes = imagej.axes_of(self._imagej, len(self._places), resolution, *self._imagej_extras)

    def _leave_out_other_views(self) -> None:
        """A slide's thumbnail, label and pyramid are not always marked as reduced pictures."""
        first, places = self._places[0], self._places
        if self._is_ome:
            associated = dialects.associated_directories(self._description)
            places = [place for place in places if place.frame not in associated]
        elif tags.TILE_WIDTH in self._first and dialects.is_slide(self._description):
            whole = self._size_and_tiling(first)
            places = [place for place in places if self._size_and_tiling(place) == whole]
        if 0 < len(places) < len(self._places):
            self._places, self.leaves_out_views = places, True
            self._first = self._directories.entries(places[0].directory)[0]

    def _size_and_tiling(self, place: _Place) -> tuple[int, int, bool]:
        entries = self._directories.entries(place.directory)[0]
        value = functools.partial(self._directories.integer, entries)
        return value(tags.WIDTH, 0), value(tags.HEIGHT, 0), tags.TILE_WIDTH in entries

    def _choose_indices(self, is_asked: bool) -> None:
        """All pages go the same way, so that they stay alike."""
        is_measured = bool(self._imagej) or self._is_ome or tags.LSM_INFO in self._first
        is_display = is_measured or self._first_page.bitspersample > 8
        tables: dict[int, Table | None] = {}
        distinct: dict[Table, Table] = {}  # A stack repeats its table, which may be large.
        for place in self._places:
            if place.directory in tables:
                continue
            page, table = self._parsed(place), None
            if page.photometric == tags.PALETTE and np.ndim(page.colormap) == 2:
                table = Table.of_tiff(page.colormap, is_display)
                if table.is_grey_ramp():
                    table = table._replace(is_display=True)
                if not (table.is_display or is_asked):
                    return
                table = distinct.setdefault(table, table)
            tables[place.directory] = table
        self.by_index = is_asked or is_display or bool(distinct)
        self._tables = tuple(tables[place.directory] for place in self._places)

    def _calibrate(self) -> None:
        calibration, page = dialects.calibration(self._imagej), self._first_page
        is_shifted = page.dtype == np.uint16 and (page.photometric != tags.PALETTE or self.by_index)
        if calibration == "signed" and is_shifted:
            self.offset = -dialects.SIGNED_OFFSET
            if self.nodata is not None and self.nodata >= 0:
                self.nodata += self.offset
        elif calibration and not (calibration == "signed" and page.dtype == np.int16):
            self.notices = (_CALIBRATED,)

    def _declared_channels(self) -> int:
        if self._is_ome:
            return dialects.channels_in_ome(self._description)
        stated = self._imagej.get("channels", "")
        return int(stated) * self._first_page.samplesperpixel if stated.isdecimal() else 1

    def _metadata(self) -> Metadata:
        directories, first = self._directories, self._first
        wanted = (exif.X_RESOLUTION, exif.Y_RESOLUTION, exif.RESOLUTION_UNIT, tags.ICC, *tags.GEOTIFF)
        found = directories.tags(first, wanted)
        orientation = directories.integer(first, exif.ORIENTATION, 1)
        geotiff = tuple(found[code] for code in tags.GEOTIFF if code in found)
        if orientation in range(2, 9):  # Map coordinates belong to the rows and columns as stored.
            geotiff = ()
        return Metadata(
            resolution=turned(resolution_in(found), orientation),
            icc=found[tags.ICC].value if tags.ICC in found else b"",
            exif=exif.from_tiff(directories, first),
            geotiff=geotiff,
            imagej=tuple(line for line in self._imagej.items() if line[0] in _IMAGEJ_KEPT),
            imagej_labels=self._imagej_extras[0],
            imagej_tables=self._imagej_extras[1],
            ome=self._description.encode("latin-1") if self._is_ome and self.declared_axes else b"",
            tables=self._tables,
            nodata=self.nodata,
            compressed_tiff=directories.integer(first, tags.COMPRESSION, 1) != tags.UNCOMPRESSED,
            premultiplied=directories.integer(first, tags.EXTRA_SAMPLES, 0) == tags.PREMULTIPLIED_ALPHA,
        )

    def _declared_bits(self) -> int | None:
        value = functools.partial(self._directories.integer, self._first)
        bits, top = value(tags.BITS, 1), value(tags.MAX_VALUE, 0)
        if bits <= 8 or value(tags.SAMPLE_FORMAT, 1) != 1 or value(tags.PHOTOMETRIC, 1) == tags.PALETTE:
            return None  # Fewer bits than eight are scaled up.
        if bits not in (16, 32, 64):
            return bits
        if significant := _OME_BITS.search(self._description):
            top = 2 ** int(significant[1]) - 1
        # Some writers give the brightest pixel here, or 255 whatever the depth.
        return next((depth for depth in range(9, bits) if top == 2**depth - 1), None)

    def _fetch(self, at: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(at)
            return self._file.read(size)

    def _find_pages(self, max_pixels: int) -> list[_Place]:
        directories, at = self._directories, self._directories.first
        seen: set[int] = set()
        places: list[_Place] = []
        while at:
            if at in seen:
                raise ValueError("its pages form a loop")
            seen.add(at)
            entries, following = directories.entries(at)
            # Makers' private tags are often broken in files that are otherwise sound.
            needed = (entry for code, entry in entries.items() if code < _PRIVATE or code in _USED)
            if not all(map(directories.is_whole, needed)):
                raise ValueError("a tag lies beyond the end of the file")
            reduced = directories.integer(entries, tags.SUBFILE_TYPE, 0) & _REDUCED_OR_MASK
            reduced = reduced or directories.integer(entries, tags.OLD_SUBFILE_TYPE, 1) == 2
            if tags.DNG_VERSION in entries or (reduced and tags.SUB_DIRECTORIES in entries and not places):
                raise unsupported("a camera raw file")
            is_alone = not places and not following
            if is_alone or not reduced:
                self._check_size(entries, max_pixels)
                places.append(_Place(at, len(seen) - 1))
            at = following
        if not places:
            raise ValueError("no pages")
        return places

    def _check_size(self, entries: dict[int, Entry], max_pixels: int) -> None:
        value = functools.partial(self._directories.integer, entries)
        if value(tags.IMAGE_DEPTH, 1) != 1:
            raise unsupported("a TIFF with three-dimensional tiles")
        width, height, samples = value(tags.WIDTH, 0), value(tags.HEIGHT, 0), value(tags.SAMPLES, 1)
        check_size(width, height, max_pixels)
        if samples < 1 or value(tags.BITS, 1) < 1:
            raise ValueError("no channels, or no bits in them")
        # A tile is decoded whole, and the smallest image may come in the usual 512x512 one.
        check_size(value(tags.TILE_WIDTH, 1), value(tags.TILE_HEIGHT, 1), max(max_pixels, 1 << 20))
        if width * height * samples > 4 * max_pixels:
            raise InputError(
                f"{width}x{height} with {samples} channels is more than {max_pixels:,} pixels of four; "
                "raise --max-pixels to read it"
            )

    def _stated_planes(self, place: _Place) -> int:
        """ImageJ, MetaMorph and tifffile can store a whole stack behind one directory."""
        if self._imagej.get("images", "").isdecimal():
            images = int(self._imagej["images"])
            if images == 1 or len(self._places) > 1:
                return 1
            # A page that another program took out of a stack keeps the description of the whole.
            page = self._parsed(place)
            return images if page.is_final and place.directory < page.dataoffsets[0] else 1
        if tags.METAMORPH_PLANES in self._first:
            planes = self._first[tags.METAMORPH_PLANES].length
            return planes if planes > len(self._places) else 1
        if self._description.startswith('{"shape"'):
            description = self._text(self._directories.entries(place.directory)[0], tags.DESCRIPTION)
            if '"truncated": true' in description:
                return math.prod(json.loads(description)["shape"]) // self._parsed(place).size
        return 1

    def _planes(self, place: _Place) -> list[_Place]:
        planes = self._stated_planes(place)
        if planes <= 1:
            return [place]
        page = self._parsed(place)
        start = page.dataoffsets[0]
        following = [each.directory for each in self._places if each.directory > start]
        if not page.is_final or start + planes * page.nbytes > min(following, default=self._directories.size):
            raise ValueError(f"it holds fewer than the {planes} pages that its description states")
        return [place._replace(plane=plane) for plane in range(planes)]

    def _text(self, entries: dict[int, Entry], code: int) -> str:
        return self._directories.tag(entries[code]).text() if code in entries else ""

    def _parsed(self, place: _Place) -> Any:
        with self._lock:
            self._tiff.filehandle.seek(place.directory)
            page = tifffile.TiffPage(self._tiff, index=0)
        if page.dtype is None or page.dtype.kind not in "buif":
            raise unsupported(
                f"a TIFF with {page.bitspersample}-bit samples of format {int(page.sampleformat)}"
            )
        if page.compression != tags.UNCOMPRESSED and page.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise unsupported(f"a TIFF with compression {int(page.compression)}")
        if page.samplesperpixel > 1 and page.planarconfig not in (1, 2):
            raise ValueError("an unknown order of channels")  # tifffile would leave some unfilled.
        offsets, counts = page.dataoffsets, page.databytecounts
        if len(offsets) != len(counts) or len(counts) < math.prod(page.chunked):
            raise ValueError("strips or tiles are missing")
        # GDAL leaves out tiles that hold no data. Anywhere else a gap is an unfinished file.
        sparse = self.nodata is not None or any(code in self._first for code in tags.GEOTIFF)
        for offset, count in zip(offsets, counts, strict=True):
            if offset + count > self._directories.size or not (sparse or (offset and count)):
                raise ValueError("the image data ends early")
        if page.is_contiguous and 0 < sum(counts) < page.nbytes:
            raise ValueError("the image data ends early")
        if page.size > CHEAP_PIXELS and all(counts) and page.compression in _MOST_GROWTH:
            stored_bits = 8 * min(sum(counts), self._directories.size) * _MOST_GROWTH[page.compression]
            check_room(page.imagewidth, page.imagelength, stored_bits / np.min(page.bitspersample))
        if page.compression in _JPEG_COMPRESSIONS:  # Each strip or tile states a size of its own.
            from imnorm.io.codecs.jpeg_scans import frame_size

            for offset in offsets:
                check_room(*frame_size(self._fetch(offset, _JPEG_HEADER_BYTES)), room=math.prod(page.chunks))
        return page

    def _samples(self, page: Any, plane: int) -> Array:
        if not any(page.databytecounts):
            return np.full(page.size, page.nodata, page.dtype)
        if not page.is_final:
            return page.asarray(squeeze=False, lock=self._lock, maxworkers=1)
        stored, at = page.dtype.newbyteorder(self._tiff.byteorder), page.dataoffsets[0] + plane * page.nbytes
        if self._data is not None:
            # No copy at all, unless the bytes are swapped or misaligned.
            return np.require(np.frombuffer(self._data, stored, page.size, at), page.dtype, "A")
        with self._lock:
            self._tiff.filehandle.seek(at)
            return self._tiff.filehandle.read_array(stored, page.size)


def _interpreted(page: Any, samples: Array, by_index: bool) -> Page:
    """Turn stored (H, W, S) samples into grey, RGB or bands, with alpha apart."""
    photometric, bits = page.photometric, page.bitspersample
    if tags.PHOTOMETRIC not in page.tags:
        photometric = tags.MIN_IS_BLACK
    if samples.dtype == bool:
        samples = samples.astype(np.uint8)
    narrow = samples.dtype == np.uint8 and isinstance(bits, int) and bits < 8
    if narrow and photometric != tags.PALETTE:
        samples, bits = np.rint(np.linspace(0, 255, 1 << bits)).astype(np.uint8).take(samples), 8
    alpha = None
    for channel, meaning in enumerate(page.extrasamples, samples.shape[2] - len(page.extrasamples)):
        if channel > 0 and meaning in (tags.PREMULTIPLIED_ALPHA, tags.STRAIGHT_ALPHA):
            alpha = samples[..., channel : channel + 1]
            last = channel == samples.shape[2] - 1
            samples = samples[..., :-1] if last else np.delete(samples, channel, axis=2)
            break
    unsigned, channels = samples.dtype.kind == "u", samples.shape[2]
    if photometric == tags.MIN_IS_WHITE:
        white = {"u": (1 << bits) - 1, "i": -1, "f": 1}[samples.dtype.kind]
        samples = white - samples
    elif photometric == tags.PALETTE and by_index:
        pass
    elif photometric == tags.PALETTE and unsigned and channels == 1 and (alpha is None or bits == 8):
        if np.ndim(page.colormap) != 2:
            raise ValueError("no whole palette")
        # Some writers store 8-bit colours unscaled.
        table = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        samples = table.astype(np.uint8).take(samples[..., 0], axis=0)
    elif photometric == tags.CMYK and unsigned and channels == 4 and bits in (8, 16):
        samples = rgb_of_lightness(~samples)
    elif photometric not in (tags.MIN_IS_BLACK, tags.RGB):
        as_rgb = photometric == tags.YCBCR and page.compression in _JPEG_COMPRESSIONS and page.shaped[0] == 1
        if not as_rgb:
            raise unsupported(f"a TIFF whose colours are {getattr(photometric, 'name', photometric)}")
    orientation = int(page.tags.valueof(exif.ORIENTATION, 1))
    pixels = page_of(samples, orientation=orientation).pixels
    return Page(pixels, None if alpha is None else page_of(alpha, orientation=orientation).pixels[..., 0])


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence tifffile in this thread only: a program that imports us may want its log."""
    _thread.quiet = True
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _thread.quiet = False
