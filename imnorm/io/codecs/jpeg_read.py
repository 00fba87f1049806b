"""Read JPEG through libjpeg-turbo, with its warnings as errors: it would paint missing data grey."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence

import numpy as np
import simplejpeg  # type: ignore[import-untyped]

from imnorm.io.codecs import exif
from imnorm.io.codecs.ifd import Directories
from imnorm.io.codecs.image import (
    Alike,
    Array,
    ImageFile,
    Page,
    check_size,
    page_of,
    rgb_of_lightness,
    unsupported,
)
from imnorm.io.codecs.metadata import Metadata, resolution_of, upright_fields

ICC_PREFIX = b"ICC_PROFILE\0"
_END, _SCAN, _JFIF, _APP1, _APP2 = 0xD9, 0xDA, 0xE0, 0xE1, 0xE2
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL, _LOSSLESS = (0xC0, 0xC1, 0xC9), (0xC3, 0xCB)
_COLOUR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_PICTURE_LIST, _MULTI_FRAME = 0xB002, 0x02
_MAX_STRAY_BYTES = 16
_MAX_REPAIRS = 64
# Any marker but a restart, which belongs to the data of a scan, or one that has no length.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_STRAY = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")


class Reader(ImageFile):
    format = "jpeg"

    def __init__(self, data: bytes, max_pixels: int) -> None:
        self.first = _Picture(data, max_pixels)
        self._pictures = [self.first, *(_Picture(view, max_pixels) for view in self.first.other_views())]
        self.pages = len(self._pictures)

    def page_bytes(self, index: int) -> int:
        picture = self._pictures[index]
        return picture.shape[0] * picture.shape[1] * picture.shape[2] * (2 if picture.precision > 8 else 1)

    def _read(self, index: int) -> Page:
        picture = self._pictures[index]
        samples = picture.decode()
        if samples.shape[2] == 4:
            samples = rgb_of_lightness(samples)
        return page_of(samples, orientation=picture.orientation)

    def _metadata(self) -> Metadata:
        first, resolution = self.first, None
        if len(first.jfif) >= 7:
            unit, x, y = struct.unpack_from(">2xBHH", first.jfif)
            resolution = resolution_of(x, y, "inch" if unit == 1 else "cm" if unit == 2 else None)
        # Each part starts with its own number and the number of parts.
        parts = sorted(first.icc_parts)
        whole = all(tuple(part[:2]) == (number, len(parts)) for number, part in enumerate(parts, 1))
        resolution, block = upright_fields(first.exif, resolution)
        return Metadata(resolution, b"".join(part[2:] for part in parts) if whole else b"", block)


class _Picture:
    def __init__(self, data: bytes, max_pixels: int) -> None:
        self.data = data
        self.jfif = self.exif = b""
        self.icc_parts: list[bytes] = []
        self._picture_list = self._process = 0
        for marker, start, end in _segments(data):
            body = start + 4
            if marker == _SCAN:
                break
            if marker in _FRAMES and not self._process:
                self._process = marker
                self.precision, height, width, components = struct.unpack(">BHHB", data[body:end][:6])
                self.shape = (height, width, components)
            elif marker == _JFIF and data.startswith(b"JFIF\0", body):
                self.jfif = data[body + 5 : end]
            elif marker == _APP1 and data.startswith(exif.PREFIX, body) and not self.exif:
                self.exif = data[body + len(exif.PREFIX) : end]
            elif marker == _APP2 and data.startswith(ICC_PREFIX, body):
                self.icc_parts.append(data[body + len(ICC_PREFIX) : end])
            elif marker == _APP2 and data.startswith(b"MPF\0", body):
                self._picture_list = body + 4
        if not self._process:
            raise ValueError("no frame header")
        check_size(width, height, max_pixels)
        if components not in _COLOUR_SPACES or (components == 4 and self.precision != 8):
            raise unsupported(f"a JPEG with {components} components of {self.precision} bits")
        self.orientation = exif.orientation(self.exif)
        self.ordinary = self.precision == 8 and self._process not in _LOSSLESS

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
        return [listed[at : at + size] for kind, size, at in rows if at and kind >> 16 & 0xFF == _MULTI_FRAME]

    def decode(self) -> Array:
        if self.ordinary:
            try:
                return self.decode_strictly(self.data)
            except ValueError as error:
                if "subsampling" not in str(error):
                    return self._decode_untidy()
        return self._decode_unusual()

    def decode_strictly(self, data: bytes, out: Array | None = None) -> Array:
        space = _COLOUR_SPACES[self.shape[2]]
        return simplejpeg.decode_jpeg(data, space, fastdct=False, fastupsample=False, buffer=out, strict=True)

    def _decode_untidy(self) -> Array:
        """Only the first warning is reported, so remove harmless causes until none or a real one is left."""
        parts = self._tidy_parts()
        for _ in range(_MAX_REPAIRS):
            try:
                return self.decode_strictly(b"".join(parts))
            except ValueError as error:
                stray = _STRAY.search(str(error))
                if not (stray and _drop_padding(parts, int(stray[1]), int(stray[2], 16))):
                    raise
        raise ValueError("stray bytes throughout")

    def _decode_unusual(self) -> Array:
        """12-bit, lossless and oddly sampled files need libjpeg's own interface, whose warnings are lost.

        A decoder that runs out of data reads on, so other bytes after the data then give another picture.
        """
        from imagecodecs import jpeg8_decode

        *parts, end = self._tidy_parts()
        samples = jpeg8_decode(b"".join([*parts, end]))
        if not np.array_equal(samples, jpeg8_decode(b"".join([*parts, b"\xa5\x3c" * 64, end]))):
            raise ValueError("the image data ends early")
        return samples.reshape(self.shape)

    def _tidy_parts(self) -> list[bytes]:
        """Every segment, each scan with its data, without the bytes between them or the quirks of cameras."""
        data, parts = self.data, [self.data[:2]]
        scan_data = 0
        for marker, start, end in _segments(data):
            if scan_data:
                parts[-1] += data[scan_data:start].rstrip(b"\xff")
            scan_data = end if marker == _SCAN else 0
            part = data[start:end]
            if marker == _SCAN and self._process in _SEQUENTIAL:
                part = part[:-3] + b"\0\x3f\0"  # Some phones leave the unused progression fields zero.
            elif marker == _JFIF and part[4:9] == b"JFIF\0" and len(part) > 9:
                part = part[:9] + b"\1" + part[10:]  # Only one major version exists.
            if marker != _APP2:
                parts.append(part)
        return parts


def read_alike(blobs: Sequence[bytes], start: int, max_bytes: int) -> Alike | None:
    pictures: list[_Picture] = []
    files: list[ImageFile] = []
    for index in range(start, len(blobs)):
        try:
            reader = Reader(blobs[index], max_bytes)
        except (ValueError, struct.error):
            break
        picture = reader.first
        plain = reader.pages == 1 and picture.ordinary and picture.orientation == 1 and picture.shape[2] < 4
        fits = reader.page_bytes(0) * max(4, len(pictures) + 1) <= max_bytes
        if not (plain and fits) or (pictures and picture.shape != pictures[0].shape):
            break
        pictures.append(picture)
        files.append(reader)
    if not pictures:
        return None
    images = np.empty((len(pictures), *pictures[0].shape), np.uint8)
    for count, picture in enumerate(pictures):
        try:
            picture.decode_strictly(picture.data, images[count])
        except ValueError:
            return Alike(images[:count], files[:count]) if count else None
    return Alike(images, files)


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment, up to and with the closing one."""
    if not data.startswith(b"\xff\xd8"):
        raise ValueError("a picture is missing")
    end = 2
    while found := _MARKER.search(data, end):
        start = found.start()
        marker = data[start + 1]
        if marker == _END:
            yield marker, start, start + 2
            return
        end = start + 2 + max(2, int.from_bytes(data[start + 2 : start + 4]))
        if end > len(data):
            break
        yield marker, start, end
    raise ValueError("it ends early")


def _drop_padding(parts: list[bytes], count: int, before: int) -> bool:
    """Cut `count` unread bytes off a scan if they look like padding. Damage also leaves bytes unread."""
    for index, part in enumerate(parts[:-1]):
        if part[1] == _SCAN and parts[index + 1][1] == before and count < len(part):
            few_at_the_end = before == _END and count <= _MAX_STRAY_BYTES
            if few_at_the_end or not any(part[-count:]):
                parts[index] = part[:-count]
                return True
    return False
