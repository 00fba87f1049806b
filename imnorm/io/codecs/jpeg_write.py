"""Write baseline JPEG through libjpeg-turbo, with OpenCV's and Pillow's settings.

A long job first tries `kernels.jpeg`, which gives the same bytes sooner.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from imagecodecs import jpeg8_encode

from imnorm.io.codecs import exif, jpeg_scans
from imnorm.io.codecs.image import Encoding
from imnorm.io.codecs.jpeg_read import ICC_PREFIX
from imnorm.io.codecs.metadata import Metadata, Resolution
from imnorm.io.reader import Array, Page

_MAX_SEGMENT = 65533
_PROFILE_PART = _MAX_SEGMENT - len(ICC_PREFIX) - 2
_JFIF_END = 20
_HUFFMAN, _QUANTISATION = 0xC4, 0xDB
_TRIAL_SHAPE = (70, 53, 3)
_LEAST_VALUES = 1 << 15  # For fewer, our encoder's start takes as long as it saves.

Parts = list[Any]  # Of a file, after its JFIF segment.


def _by_libjpeg(pixels: Array, quality: int) -> Any:
    # Not simplejpeg: it takes the inexact DCT whatever it is asked, for larger files and no more speed.
    subsampling = "420" if pixels.shape[2] == 3 else None
    return jpeg8_encode(pixels, quality, subsampling=subsampling, optimize=False)


@functools.cache
def _quick_encoder(quality: int) -> Callable[[Array], Parts | None] | None:
    """Ours, with the tables and headers of a file from libjpeg. None unless it then makes that very file."""
    from imnorm.kernels import cpus
    from imnorm.kernels.jpeg import encoder

    if not cpus.host().has("avx2"):
        return None
    y, x, channel = np.indices(_TRIAL_SHAPE)
    trial = (x * x // 16 + y * (channel + 1)).astype(np.uint8)
    data = _by_libjpeg(trial, quality)
    segments = list(jpeg_scans.segments(data))
    steps, codes = (
        [data[start + 5 : end] for marker, start, end in segments if marker == wanted]
        for wanted in (_QUANTISATION, _HUFFMAN)
    )
    tables = encoder.Tables.of(steps, codes[0::2], codes[1::2])
    size_at = next(start + 5 for marker, start, _ in segments if marker in jpeg_scans.FRAMES)
    scan_at = next(end for marker, _, end in segments if marker == jpeg_scans.SCAN)
    before, after = data[_JFIF_END:size_at], data[size_at + 4 : scan_at]

    def encode(pixels: Array) -> Parts | None:
        scan = encoder.encode(pixels, tables)
        size = struct.pack(">HH", *pixels.shape[:2])
        return None if scan is None else [before, size, after, scan, jpeg_scans.END_MARKER]

    return encode if b"".join(encode(trial) or []) == data[_JFIF_END:] else None


def _coded(pixels: Array, encoding: Encoding) -> Parts:
    is_worth_it = encoding.is_in_long_job and pixels.shape[2] == 3 and pixels.size >= _LEAST_VALUES
    quick = _quick_encoder(encoding.quality) if is_worth_it else None
    if quick and (parts := quick(pixels)):
        return parts
    return [memoryview(_by_libjpeg(pixels, encoding.quality))[_JFIF_END:]]


def write(file: BinaryIO, page: Page, metadata: Metadata, encoding: Encoding) -> None:
    channels = page.pixels.shape[2]
    segments = [_segment(0xE0, struct.pack(">5sBBBHH2x", b"JFIF", 1, 1, *_density(metadata.resolution)))]
    if metadata.exif and len(exif.PREFIX + metadata.exif) <= _MAX_SEGMENT:
        segments.append(_segment(0xE1, exif.PREFIX + metadata.exif))
    icc = metadata.icc_for(channels)
    parts = [icc[at : at + _PROFILE_PART] for at in range(0, len(icc), _PROFILE_PART)]
    if len(parts) <= 255:
        for number, part in enumerate(parts, 1):
            segments.append(_segment(0xE2, ICC_PREFIX + bytes([number, len(parts)]) + part))
    # One write, so that a small file costs one system call.
    file.write(b"".join([b"\xff\xd8", *segments, *_coded(page.pixels, encoding)]))


def _segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def _density(resolution: Resolution | None) -> tuple[int, int, int]:
    """JFIF's unit and whole-number densities."""
    if resolution is None:
        return 0, 1, 1
    if resolution.unit is None:
        unit, (x, y) = 0, resolution.aspect()
    elif resolution.unit == "cm" and resolution.is_whole():
        unit, (x, y) = 2, resolution.per(1)
    else:
        unit, (x, y) = 1, resolution.per(2.54)
    return (unit, x, y) if min(x, y) > 0 and max(x, y) <= 65535 else (0, 1, 1)
