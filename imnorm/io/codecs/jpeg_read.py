"""Read JPEG through libjpeg-turbo, with its warnings as errors: it would paint missing data grey.

A long job first tries `kernels.jpeg`, which gives the same pixels sooner.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import simplejpeg  # type: ignore[import-untyped]

from imnorm.io.codecs import exif, jpeg_scans
from imnorm.io.codecs.ifd import Directories
from imnorm.io.codecs.image import (
    CHEAP_PIXELS,
    ImageFile,
    check_room,
    check_size,
    page_of,
    rgb_of_lightness,
    unsupported,
)
from imnorm.io.codecs.jpeg_scans import APP1, APP2, END_MARKER, JFIF, SCAN
from imnorm.io.codecs.metadata import Metadata, Unit, resolution_of, upright_fields
from imnorm.io.reader import Array, Page

ICC_PREFIX = b"ICC_PROFILE\0"
_COLOUR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_JFIF_UNITS: dict[int, Unit] = {1: "inch", 2: "cm"}
_PICTURE_LIST, _MULTI_FRAME = 0xB002, 0x02
_MAX_STRAY_BYTES = 16
# Our decoder gains on the coded data alone, so a small file or a smooth picture is as quick without it.
_LEAST_BYTES, _LEAST_BYTES_A_BLOCK = 16 << 10, 4
_LEAST_DRAFTED = 32  # Below this, two reductions may give one size.
_STRAY_AT_END = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_MOST_PIXELS_A_BYTE = 1024  # Huffman coding takes a bit for each 8x8 block, and sampling can halve those.


@functools.cache
def _quick_decoder() -> Callable[[bytes, Array, int], bool]:
    """Ours. Without wide vectors, it would be no quicker than libjpeg."""
    from imnorm.kernels import cpus
    from imnorm.kernels.jpeg import decoder

    return decoder.decode if cpus.host().has("avx2") else lambda *_: False


class Reader(ImageFile):
    def __init__(self, data: bytes, max_pixels: int) -> None:
        self.first = _Picture(data, max_pixels)
        self._pictures = [self.first, *(_Picture(view, max_pixels) for view in self.first.other_views())]
        first = self.first
        height, width, components = first.shape
        dtype = "u2" if first.precision > 8 else "u1"
        self.describe(
            len(self._pictures), (height, width, min(components, 3)), dtype, False, first.orientation
        )
        if first.precision not in (8, 16):
            self.bits = first.precision

    def draft(self, least: tuple[int, int]) -> None:
        first, (pages, height, width, channels) = self.first, self.shape
        if pages > 1 or not first.ordinary or max(height, width) < _LEAST_DRAFTED:
            return
        for reduction in (8, 4, 2):  # The others are slower than no reduction.
            # A last pixel that stands for less than the others must stay last when the picture is turned.
            stays_aligned = first.orientation == 1 or height % reduction == width % reduction == 0
            if stays_aligned and height >= least[0] * reduction and width >= least[1] * reduction:
                first.reduction = reduction
                self.shape = (pages, *first.decoded_size(), channels)
                return

    def read_together(self, readers: Sequence[Any]) -> Array | None:
        """Each is decoded straight into its place."""
        if not all(isinstance(each, Reader) and each.first.is_plain() for each in readers):
            return None
        images = np.empty((len(readers), *self.shape[1:]), np.uint8)
        try:
            for each, image in zip(readers, images, strict=True):
                if not (self.is_in_long_job and each.first.decode_quickly(image)):
                    each.first.decode_as_usual(each.first.data, image)
        except ValueError:
            return None
        return images

    def _read(self, index: int) -> Page:
        picture = self._pictures[index]
        samples = picture.decode(self.is_in_long_job)
        if picture.has_stray_bytes:
            self.flaws |= {"stray bytes in its image data"}
        if samples.shape[2] == 4:
            samples = rgb_of_lightness(samples)
        return page_of(samples, orientation=picture.orientation)

    def _metadata(self) -> Metadata:
        first, resolution = self.first, None
        if len(first.jfif) >= 7:
            unit, x, y = struct.unpack_from(">2xBHH", first.jfif)
            resolution = resolution_of(x, y, _JFIF_UNITS.get(unit))
        # Each part starts with its own number and the number of parts.
        parts = sorted(first.icc_parts)
        whole = all(tuple(part[:2]) == (number, len(parts)) for number, part in enumerate(parts, 1))
        resolution, block = upright_fields(first.exif, resolution)
        return Metadata(resolution, b"".join(part[2:] for part in parts) if whole else b"", block)


class _Picture:
    reduction = 1

    def __init__(self, data: bytes, max_pixels: int) -> None:
        self.data = data
        self.jfif = self.exif = b""
        self.icc_parts: list[bytes] = []
        self._picture_list = self._process = 0
        for marker, start, end in jpeg_scans.segments(data, skips_tables=True):
            body = start + 4
            if marker == SCAN:
                break
            if marker in jpeg_scans.FRAMES and not self._process:
                self._process = marker
                self.precision, height, width, components = struct.unpack(">BHHB", data[body:end][:6])
                self.shape = (height, width, components)
            elif marker == JFIF and data.startswith(b"JFIF\0", body):
                self.jfif = data[body + 5 : end]
            elif marker == APP1 and data.startswith(exif.PREFIX, body) and not self.exif:
                self.exif = data[body + len(exif.PREFIX) : end]
            elif marker == APP2 and data.startswith(ICC_PREFIX, body):
                self.icc_parts.append(data[body + len(ICC_PREFIX) : end])
            elif marker == APP2 and data.startswith(b"MPF\0", body):
                self._picture_list = body + 4
        if not self._process:
            raise ValueError("no frame header")
        check_size(width, height, max_pixels)
        if self._process < jpeg_scans.FIRST_ARITHMETIC:
            check_room(width, height, len(data) * _MOST_PIXELS_A_BYTE)
        self._blocks = width * height // 64
        self.has_stray_bytes = False
        if components not in _COLOUR_SPACES or (components == 4 and self.precision != 8):
            raise unsupported(f"a JPEG with {components} components of {self.precision} bits")
        self.orientation = exif.orientation(self.exif)
        self.ordinary = self.precision == 8 and self._process not in jpeg_scans.LOSSLESS

    def is_plain(self) -> bool:
        """Whether libjpeg's usual output is the page."""
        return self.ordinary and self.orientation == 1 and self.shape[2] < 4

    def decoded_size(self) -> tuple[int, int]:
        return math.ceil(self.shape[0] / self.reduction), math.ceil(self.shape[1] / self.reduction)

    def other_views(self) -> list[bytes]:
        """The further pictures of a stereo or panorama file. Previews and gain maps are not among them."""
        if not self._picture_list:
            return []
        listed = self.data[self._picture_list :]
        try:
            reader = Directories.within(listed)
            table = reader.tag(reader.entries(reader.first)[0][_PICTURE_LIST]).value
            rows = list(struct.iter_unpack(reader.order + "III4x", table))
        except (ValueError, KeyError, struct.error):
            return []
        views = [(at, size) for kind, size, at in rows if (kind >> 16) & 0xFF == _MULTI_FRAME]
        return [listed[at : at + size] for at, size in views if at]

    def decode(self, tries_quickly: bool) -> Array:
        if not self.ordinary:
            return self._decode_unusual()
        if tries_quickly:
            samples = np.empty((*self.decoded_size(), self.shape[2]), np.uint8)
            if self.decode_quickly(samples):
                return samples
        # libjpeg paints the whole picture before it reports missing data, which is costly for a false size.
        suspect = self._blocks > max(len(self.data), CHEAP_PIXELS // 64)
        if not (suspect and jpeg_scans.warning(self.data)):
            with contextlib.suppress(ValueError):
                return self.decode_as_usual(self.data)
        return self._decode_untidy()

    def decode_quickly(self, out: Array) -> bool:
        """Whether our own decoder took the picture. What it declines is for libjpeg to judge."""
        is_detailed = len(self.data) >= max(_LEAST_BYTES, _LEAST_BYTES_A_BLOCK * self._blocks)
        return (
            is_detailed
            and self._process in jpeg_scans.PLAIN
            and _quick_decoder()(self.data, out, self.reduction)
        )

    def decode_as_usual(self, data: bytes, out: Array | None = None, *, strict: bool = True) -> Array:
        space = _COLOUR_SPACES[self.shape[2]]
        height, width = self.decoded_size() if self.reduction > 1 else (0, 0)  # Zeros ask for all of it.
        return simplejpeg.decode_jpeg(
            data,
            space,
            fastdct=False,
            fastupsample=False,
            min_height=height,
            min_width=width,
            buffer=out,
            strict=strict,
        )

    def _decode_untidy(self) -> Array:
        """Remove the harmless causes of warnings, and see whether one is left."""
        parts = jpeg_scans.tidy(self.data, self._process, self.shape[2])
        data = jpeg_scans.joined(parts)
        warning = jpeg_scans.warning(data)
        if "subsampling" in warning:
            return self._decode_unusual()
        if "extraneous" in warning:
            data = jpeg_scans.without_padding(parts, self._process, self._blocks)
            stray = _STRAY_AT_END.search(jpeg_scans.warning(data))
            if stray and int(stray[1]) <= _MAX_STRAY_BYTES:
                data = data[: -len(END_MARKER) - int(stray[1])] + END_MARKER
            if jpeg_scans.warning(data):
                samples = self._decode_if_whole(functools.partial(self.decode_as_usual, strict=False))
                self.has_stray_bytes = True
                return samples
        elif warning:
            raise ValueError("it ends early" if "premature end" in warning.lower() else warning)
        return self.decode_as_usual(data)

    def _decode_unusual(self) -> Array:
        """12-bit, lossless and oddly sampled files need libjpeg's own interface, whose warnings are lost."""
        from imagecodecs import jpeg8_decode

        return self._decode_if_whole(jpeg8_decode)

    def _decode_if_whole(self, decode: Callable[[bytes], Array]) -> Array:
        parts = jpeg_scans.tidy(self.data, self._process, self.shape[2])
        samples = decode(jpeg_scans.joined(parts))
        if not np.array_equal(samples, decode(jpeg_scans.with_filler(parts))):
            raise ValueError("the image data ends early")
        return samples.reshape(*samples.shape[:2], self.shape[2])
