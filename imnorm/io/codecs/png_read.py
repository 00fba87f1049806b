"""Read PNG: libdeflate inflates, a kernel undoes the filters, and every checksum is verified.

This takes about three fifths of libpng's time, for small files and for photographs.
"""

from __future__ import annotations

import contextlib
import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from imnorm.io.codecs import apng, exif
from imnorm.io.codecs.deflate import MOST_INFLATION, Bytes, inflate
from imnorm.io.codecs.frames import Frames
from imnorm.io.codecs.image import (
    CHEAP_PIXELS,
    ImageFile,
    check_room,
    check_size,
    frames_by_index,
    page_of,
    unsupported,
)
from imnorm.io.codecs.metadata import Metadata, resolution_of, upright_fields
from imnorm.io.codecs.palettes import Table
from imnorm.io.reader import Array, Page
from imnorm.kernels.jit import Fixed
from imnorm.kernels.png import unfilter
from imnorm.settings import Reading

_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_CHANNELS = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
_DEPTHS = {_GREY: (1, 2, 4, 8, 16), _PALETTE: (1, 2, 4, 8)}
# Left, top, step across and step down of each pass over an interlaced image.
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_ONE_PASS = ((0, 0, 1, 1),)
_COLOUR_CHUNKS = (b"cICP", b"sRGB", b"gAMA", b"cHRM")
# The optional chunks that decide what the picture shows.
_SHAPING_CHUNKS = (b"tRNS", b"eXIf", b"acTL", b"fcTL", b"fdAT")
_HEADER_END = 33
_SMALL_BYTES = 1 << 16
_END = b"\0\0\0\0IEND\xaeB`\x82"
_MAX_PROFILE_BYTES = 16 << 20
_IDAT_CRC = crc32(b"IDAT")
_length_and_kind = struct.Struct(">I4s").unpack_from
_checksum = struct.Struct(">I").unpack_from


class _Header(NamedTuple):
    width: int
    height: int
    depth: int
    colour: int
    compression: int
    filtering: int
    interlaced: int

    def row_bytes(self, width: int) -> int:
        return (width * _CHANNELS[self.colour] * self.depth + 7) // 8


class Reader(ImageFile):
    _opening: bytes | None = None  # See `sibling`.
    _is_raw = False  # See `as_stored`.

    def __init__(self, data: bytes, max_pixels: int) -> None:
        self._data = data
        self._chunks: dict[bytes, memoryview] = {}
        self._image: list[memoryview] = []
        self._animation: list[apng.Frame] = []
        for kind, body in self._walk(data):
            if kind == b"IDAT":
                self._image.append(body)
                if self._animation:
                    self._animation[0].data.append(body)
            elif kind == b"fcTL":
                self._animation.append(apng.Frame.controlled_by(body))
            elif kind == b"fdAT" and self._animation:
                self._animation[-1].data.append(body[4:])
            elif kind[:1].isupper() and kind not in (b"IHDR", b"PLTE", b"IEND"):
                raise unsupported(f"a PNG with a {kind.decode('latin-1')!r} chunk")
            else:
                self._chunks.setdefault(kind, body)
        if data[8:16] != b"\0\0\0\rIHDR" or not self._image:
            raise ValueError("no header or no image data")
        self.header = header = _Header._make(struct.unpack(">IIBBBBB", self._chunks[b"IHDR"]))
        known = header.colour in _CHANNELS and header.depth in _DEPTHS.get(header.colour, (8, 16))
        if not known or header.compression or header.filtering or header.interlaced > 1:
            raise ValueError("invalid header")
        check_size(header.width, header.height, max_pixels)
        stored_bits = 8 * sum(map(len, self._image)) * MOST_INFLATION
        check_room(header.width, header.height, stored_bits / (header.depth * _CHANNELS[header.colour]))
        colours = 3 if header.colour in (_RGB, _PALETTE, _RGBA) else 1
        significant = max(self._chunks.get(b"sBIT", b"")[:colours], default=0)
        may_be_unscaled = header.depth >= 8 and header.colour != _PALETTE and significant < header.depth
        self._declared_bits = significant if may_be_unscaled else 0
        self._keyed = b"tRNS" in self._chunks and header.colour < _GREY_ALPHA
        self._alpha = self._keyed or header.colour >= _GREY_ALPHA
        self._exif = bytes(self._chunks.get(b"eXIf", b"")).removeprefix(exif.PREFIX)
        self._orientation = exif.orientation(self._exif)
        pages = 1
        self._frames: Frames | None = None
        if b"acTL" in self._chunks:
            declared, self._plays = struct.unpack(">II", self._chunks[b"acTL"])
            if declared != len(self._animation) or not declared:
                raise ValueError(f"{len(self._animation)} of {declared} frames")
            # An image that comes before the first frame is shown by viewers that cannot animate.
            self._poster = not any(part is self._image[0] for part in self._animation[0].data)
            pages = declared + 1 if self._poster else declared
            self._frames = Frames(self._play)
        dtype = "u2" if header.depth == 16 else "u1"
        self.describe(pages, (header.height, header.width, colours), dtype, self._alpha, self._orientation)

    def sibling(self, data: bytes) -> Reader | None:
        """Small files from one program differ only in their image data."""
        if self._opening is None:
            self._opening = self._find_opening()
        opening = self._opening
        if not (opening and data.startswith(opening) and (image := _only_data(data, len(opening)))):
            return None
        reader = object.__new__(Reader)
        reader.__dict__ = {**vars(self), "_image": [image]}
        return reader

    def _find_opening(self) -> bytes:
        """All before the image data, if that is plain and nothing follows it."""
        data = self._data
        is_small = len(data) <= _SMALL_BYTES and math.prod(self.shape) <= CHEAP_PIXELS
        if is_small and self.plain_data() and _only_data(data, start := _first_data_chunk(data)):
            return data[:start]
        return b""

    def interpret(self, reading: Reading) -> None:
        if reading.palette == "index" and self.header.colour == _PALETTE:
            if self._frames:
                raise frames_by_index()
            self.by_index = self._is_raw = True
            self.shape, self.has_alpha = (*self.shape[:3], 1), False

    def read_together(self, readers: Sequence[Any]) -> Array | None:
        """Each is inflated, and then all are unfiltered at once."""
        header = self.header
        streams = [
            each.plain_data() for each in readers if isinstance(each, Reader) and each.header == header
        ]
        if len(streams) < len(readers) or None in streams:
            return None
        row = 1 + header.row_bytes(header.width)
        filtered = inflate(streams, header.height * row)  # type: ignore[arg-type]
        images = _samples(header, filtered.reshape(-1, header.height, row), header.width)
        return images if len(images) == len(readers) else None

    def plain_data(self) -> Bytes | None:
        """The compressed rows, if inflating and unfiltering are all that the image needs."""
        header = self.header
        unusual = self._alpha or self._frames or self._orientation != 1 or header.interlaced
        if unusual or self.flaws or self._declared_bits or header.colour == _PALETTE or header.depth < 8:
            return None
        return _joined(self._image)

    def as_stored(self) -> tuple[Array, int, int, list[tuple[bytes, bytes]]]:
        """Upright samples with no palette applied, their depth and colour type, and the palette's chunks."""
        self._is_raw = True
        samples = self.page(0).pixels
        chunks = [(kind, bytes(body)) for kind, body in self._chunks.items() if kind in (b"PLTE", b"tRNS")]
        return samples, self.header.depth, self.header.colour, chunks

    def close(self) -> None:
        super().close()
        if self._frames:
            self._frames.close()

    def _read(self, index: int) -> Page:
        width, height = self.header[:2]
        samples = self._frames.take(index) if self._frames else self._decode(self._image, width, height)
        page = page_of(samples, alpha=self._alpha and not self._is_raw, orientation=self._orientation)
        if self._declared_bits and _is_unscaled(page.pixels, self._declared_bits):
            self.bits = self._declared_bits
        return page

    def _walk(self, data: bytes) -> Iterator[tuple[bytes, memoryview]]:
        """Each chunk's kind and body. A damaged one is left out if the picture does not depend on it."""
        view, at, kind = memoryview(data), 8, b""
        while kind != b"IEND":
            length, kind = _length_and_kind(data, at) if at + 8 <= len(data) else (0, b"")
            body, at = view[at + 8 : at + 8 + length], at + length + 12
            if at > len(data):
                raise ValueError("it ends early")
            (stated,) = _checksum(data, at - 4)
            if crc32(body, crc32(kind)) == stated:
                yield kind, body
            elif kind in (b"PLTE", b"IDAT", b"IEND", *_SHAPING_CHUNKS):
                self.flaws |= {"a wrong checksum"}
                yield kind, body
            # The damage may be in the name of a chunk that matters.
            elif kind[:1].isupper() or any(crc32(body, crc32(name)) == stated for name in _SHAPING_CHUNKS):
                raise ValueError("wrong checksum")

    def _metadata(self) -> Metadata:
        chunks, resolution, icc = self._chunks, None, b""
        if len(chunks.get(b"pHYs", b"")) == 9:
            x, y, metric = struct.unpack(">IIB", chunks[b"pHYs"])
            resolution = resolution_of(x / 100, y / 100, "cm") if metric else resolution_of(x, y, None)
        if b"iCCP" in chunks:
            inflater = zlib.decompressobj()
            with contextlib.suppress(zlib.error):
                icc = inflater.decompress(bytes(chunks[b"iCCP"]).partition(b"\0")[2][1:], _MAX_PROFILE_BYTES)
            icc = icc if inflater.eof else b""
        resolution, block = upright_fields(self._exif, resolution)
        colour = tuple((kind, bytes(chunks[kind])) for kind in _COLOUR_CHUNKS if kind in chunks)
        if self.by_index:
            table = Table.of_colours(bytes(chunks.get(b"PLTE", b"")), bytes(chunks.get(b"tRNS", b"")))
            return Metadata(resolution, icc, block, colour, tables=(table,))
        if not self._frames:
            return Metadata(resolution, icc, block, colour)
        durations = tuple(frame.milliseconds for frame in self._animation)
        if self._poster:
            durations = (0, *durations)
        return Metadata(resolution, icc, block, colour, durations=durations, plays=self._plays)

    def _play(self) -> Iterator[Array]:
        width, height = self.header[:2]
        if self._poster:
            yield self._decode(self._image, width, height)
        yield from apng.play(self._animation, self._decode, width, height, alpha=self._alpha)

    def _decode(self, parts: list[memoryview], width: int, height: int) -> Array:
        """(H, W, C) colours, then alpha if the file has any."""
        header = self.header
        passes = [
            (range(top, height, down), range(left, width, across))
            for left, top, across, down in (_ADAM7 if header.interlaced else _ONE_PASS)
            if left < width and top < height
        ]
        sizes = [len(rows) * (1 + header.row_bytes(len(columns))) for rows, columns in passes]
        inflated = inflate([_joined(parts)], sum(sizes))
        if not len(inflated):
            raise ValueError("the image data does not inflate to the stated size")
        filtered = inflated[0]
        for (rows, columns), size in zip(passes, sizes, strict=True):
            part = _samples(header, filtered[:size].reshape(1, len(rows), -1), len(columns))
            if not len(part):
                raise ValueError("unknown row filter")
            if not header.interlaced:
                return self._coloured(part[0])
            if rows.start == 0 and columns.start == 0:
                samples = np.empty((height, width, part.shape[3]), part.dtype)
            samples[rows.start :: rows.step, columns.start :: columns.step] = part[0]
            filtered = filtered[size:]
        return self._coloured(samples)

    def _coloured(self, samples: Array) -> Array:
        header = self.header
        if self._is_raw:
            return samples
        if header.colour == _PALETTE:
            table = np.frombuffer(self._chunks.get(b"PLTE", b""), np.uint8).reshape(-1, 3)
            if samples.max() >= len(table):
                raise ValueError("a pixel lies outside the palette")
            if self._keyed:
                opacity = bytes(self._chunks[b"tRNS"]).ljust(len(table), b"\xff")
                table = np.column_stack([table, np.frombuffer(opacity, np.uint8, len(table))])
            return table.take(samples[..., 0], axis=0)
        top = (1 << header.depth) - 1
        if self._keyed:
            key = np.frombuffer(self._chunks[b"tRNS"], ">u2", samples.shape[2]) & top
            opaque = (samples != key).any(axis=2, keepdims=True)
            samples = np.concatenate([samples, np.where(opaque, samples.dtype.type(top), 0)], axis=2)
        return samples * np.uint8(255 // top) if header.depth < 8 else samples


def _first_data_chunk(blob: bytes) -> int:
    at = _HEADER_END
    while (found := _length_and_kind(blob, at))[1] != b"IDAT":
        at += found[0] + 12
    return at


def _only_data(blob: bytes, at: int) -> Bytes | None:
    """The image data, if one intact chunk of it and the closing chunk are all that follow `at`."""
    length = len(blob) - at - 24
    if length > 0 and _length_and_kind(blob, at) == (length, b"IDAT") and blob.endswith(_END):
        data = blob[at + 8 : -16]
        if crc32(data, _IDAT_CRC) == _checksum(blob, at + 8 + length)[0]:
            return data
    return None


def _is_unscaled(pixels: Array, bits: int) -> bool:
    """PNG asks for values that are scaled up to the full depth, but some cameras store them as measured."""
    step = 1 << (8 * pixels.itemsize - bits)
    # A dark picture that was scaled up has only multiples of the step, give or take its rounding.
    return bool(pixels.max() < 1 << bits and (pixels % step > 1).any())


def _joined(parts: list[memoryview]) -> Bytes:
    return parts[0] if len(parts) == 1 else b"".join(parts)


def _samples(header: _Header, filtered: Array, width: int) -> Array:
    """Stored values (N, H, W, C) from filtered rows, up to the first image that names an unknown filter."""
    count, height, channels = len(filtered), filtered.shape[1], _CHANNELS[header.colour]
    rows = np.empty((count, height, filtered.shape[2] - 1), np.uint8)
    done = np.full(1, count, np.int64)  # A rehearsal runs no kernel, and must get past this one.
    unfilter(filtered, np.zeros(rows.shape[2], np.uint8), rows, Fixed(header.row_bytes(1)), done)
    samples: Array = rows
    if header.depth == 16:
        samples = rows.view(">u2").astype(np.uint16)
    elif header.depth < 8:
        shifts = np.arange(8 - header.depth, -1, -header.depth).astype(np.uint8)
        levels = (np.arange(256, dtype=np.uint8)[:, None] >> shifts) & ((1 << header.depth) - 1)
        samples = levels.take(rows, axis=0).reshape(count, height, -1)[..., :width]
    return samples.reshape(count, height, width, channels)[: done[0]]
