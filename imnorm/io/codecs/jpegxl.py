"""JPEG XL, written without loss. The header is read here, since imagecodecs tells it only by decoding."""

from __future__ import annotations

from typing import BinaryIO

from imagecodecs import jpegxl_decode, jpegxl_encode

from imnorm.io.codecs.boxes import boxes
from imnorm.io.codecs.decoded import page_from
from imnorm.io.codecs.image import Encoding, ImageFile, check_size, interleave, unsupported
from imnorm.io.codecs.metadata import Metadata
from imnorm.io.reader import Page

_START = b"\xff\x0a"
_HEADER_BYTES = 2048
_RATIOS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}
_ALPHA, _GREY, _LINEAR, _SRGB = 0, 1, 8, 13
_USUAL = 1  # The white point and the primaries of sRGB.
# A number is coded in one of four ways, each an offset and a count of bits.
Ways = tuple[tuple[int, int], ...]
_ENUM = ((0, 0), (1, 0), (2, 4), (18, 6))
_SIDE = ((1, 9), (1, 13), (1, 18), (1, 30))
_PREVIEW_SIDE = ((1, 6), (65, 8), (321, 10), (1345, 12))
_PREVIEW_EIGHTHS = ((16, 0), (32, 0), (1, 5), (33, 9))
_INTEGER_BITS = ((8, 0), (10, 0), (12, 0), (1, 6))
_FLOAT_BITS = ((32, 0), (16, 0), (24, 0), (1, 6))
_EXTRA_CHANNELS = ((0, 0), (1, 0), (2, 4), (1, 12))
_SHIFT = ((0, 0), (3, 0), (4, 0), (1, 3))
_NAME_BYTES = ((0, 0), (0, 4), (16, 5), (48, 10))


class _Header:
    """The codestream's fields, up to its colours' curve."""

    orientation, bits, is_float, alpha, channels = 1, 8, False, False, 3
    curve: int | None = _SRGB  # None if a profile, or any other field than this, departs from sRGB.

    def __init__(self, stream: bytes) -> None:
        self._head, self.at = int.from_bytes(stream[:_HEADER_BYTES], "little"), 8 * len(_START)
        self.width, self.height = self._size()
        if self.take(1):  # All the rest has its defaults.
            return
        if self.take(1):
            self._rare_fields()
        self.is_float, self.bits = self._depth()
        self.take(1)  # Whether 16-bit buffers suffice.
        for _ in range(self.number(_EXTRA_CHANNELS)):
            self._extra_channel()
        self.take(1)  # Whether colours are coded as XYB.
        if not self.take(1):
            has_profile = self.take(1)
            self.channels = 1 if self.number(_ENUM) == _GREY else 3
            self.curve = None if has_profile else self._curve()

    def _curve(self) -> int | None:
        if self.number(_ENUM) != _USUAL or (self.channels == 3 and self.number(_ENUM) != _USUAL):
            return None
        is_power = self.take(1)
        return None if is_power else self.number(_ENUM)

    def take(self, count: int) -> int:
        self.at += count
        return self._head >> (self.at - count) & ((1 << count) - 1)

    def number(self, ways: Ways) -> int:
        offset, count = ways[self.take(2)]
        return offset + self.take(count)

    def _size(self) -> tuple[int, int]:
        in_eighths = self.take(1)

        def side() -> int:
            return 8 * (self.take(5) + 1) if in_eighths else self.number(_SIDE)

        height, ratio = side(), _RATIOS.get(self.take(3))
        return height * ratio[0] // ratio[1] if ratio else side(), height

    def _rare_fields(self) -> None:
        self.orientation = self.take(3) + 1
        if self.take(1):  # The size to show it at.
            self._size()
        if self.take(1):
            side = _PREVIEW_EIGHTHS if self.take(1) else _PREVIEW_SIDE
            self.number(side)
            if not self.take(3):
                self.number(side)
        if self.take(1):
            raise unsupported("animated JPEG XL")

    def _depth(self) -> tuple[bool, int]:
        if not self.take(1):
            return False, self.number(_INTEGER_BITS)
        bits = self.number(_FLOAT_BITS)
        self.take(4)  # The exponent's.
        return True, bits

    def _extra_channel(self) -> None:
        is_plain_alpha = self.take(1)
        if self.alpha or not (is_plain_alpha or self.number(_ENUM) == _ALPHA):
            raise unsupported("JPEG XL with other extra channels than alpha")
        self.alpha = True
        if not is_plain_alpha:
            self._depth()
            self.number(_SHIFT)
            self.take(8 * self.number(_NAME_BYTES))
            self.take(1)  # Whether it is premultiplied.


class Reader(ImageFile):
    def __init__(self, data: bytes, max_pixels: int) -> None:
        header = _Header(_codestream(data))
        check_size(header.width, header.height, max_pixels)
        if header.is_float:
            dtype = "f2" if header.bits == 16 else "f4"
        elif header.bits > 16:
            raise unsupported("JPEG XL with integers of more than 16 bits")
        else:
            dtype = "u1" if header.bits <= 8 else "u2"
            self.bits = header.bits if header.bits % 8 else None
        self._data, self._orientation, self._curve = data, header.orientation, header.curve
        stored = (header.height, header.width, header.channels)
        self.describe(1, stored, dtype, header.alpha, header.orientation)

    def _read(self, index: int) -> Page:
        decoded = jpegxl_decode(self._data, keeporientation=True, numthreads=1)
        return page_from(decoded, alpha=self.has_alpha, bits=self.bits, orientation=self._orientation)

    def _metadata(self) -> Metadata:
        """imagecodecs gives neither, and labels many a file as linear light that is not."""
        in_boxes = () if self._data.startswith(_START) else boxes(self._data)
        kinds = {body[:4] if kind == b"brob" else kind for kind, body in in_boxes}  # Those are compressed.
        return Metadata(
            has_unread_colours=self._curve not in (_SRGB, _LINEAR), has_unread_exif=b"Exif" in kinds
        )


def _codestream(data: bytes) -> bytes:
    if data.startswith(_START):
        return data
    # Each part of a split codestream starts with its number.
    parts = [
        body[4:] if kind == b"jxlp" else body for kind, body in boxes(data) if kind in (b"jxlc", b"jxlp")
    ]
    if not parts:
        raise ValueError("it holds no picture")
    return b"".join(parts)


def write(file: BinaryIO, page: Page, metadata: Metadata, encoding: Encoding) -> None:
    data = jpegxl_encode(
        interleave(page)[None],  # With fewer axes, grey with alpha would be taken for an animation.
        lossless=True,
        effort=7 if encoding.compression == "small" else 2,
        photometric="gray" if page.pixels.shape[2] == 1 else "rgb",
        planar=False,
        numthreads=1,
    )
    file.write(_labelled_srgb(bytes(data)) if page.pixels.dtype.kind == "u" else data)


def _labelled_srgb(data: bytes) -> bytes:
    """imagecodecs labels 16-bit values as linear light, which viewers would show washed out."""
    stream = _codestream(data)
    header = _Header(stream)
    if header.curve != _LINEAR:
        return data
    head = stream[: (header.at + 7) // 8]
    # Both curves are coded in the last four bits that were read.
    edited = int.from_bytes(head, "little") + ((_SRGB - _LINEAR) << (header.at - 4))
    return data.replace(head, edited.to_bytes(len(head), "little"), 1)
