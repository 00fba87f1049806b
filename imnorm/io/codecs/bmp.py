"""BMP. Pillow reads it; imagecodecs writes it, since Pillow's files do not declare their alpha."""

from __future__ import annotations

import struct
from typing import BinaryIO

import numpy as np

from imnorm.errors import InputError
from imnorm.io.codecs.image import Encoding, ImageFile, Page, check_size, interleave, page_of
from imnorm.io.codecs.metadata import Metadata, resolution_of

_OS2_HEADER = 12
_RESOLUTION_AT = 38


class Reader(ImageFile):
    format = "bmp"

    def __init__(self, data: bytes, max_pixels: int) -> None:
        self._data = data
        self._has_resolution = data[14] != _OS2_HEADER
        width, height = struct.unpack_from("<ii" if self._has_resolution else "<HH", data, 18)
        check_size(width, abs(height), max_pixels)  # Negative means that the top row comes first.
        self._pixels = width * abs(height)
        self._page_bytes = 3 * self._pixels

    def _read(self, index: int) -> Page:
        from imnorm.io.codecs import pillow

        (samples,) = pillow.decode(self._data, None, self._pixels)
        if samples.dtype == bool:
            samples = np.where(samples, np.uint8(255), np.uint8(0))
        return page_of(samples, alpha=samples.shape[2] == 4)

    def _metadata(self) -> Metadata:
        x, y = struct.unpack_from("<ii", self._data, _RESOLUTION_AT) if self._has_resolution else (0, 0)
        return Metadata(resolution_of(x / 100, y / 100, "cm"))


def write(file: BinaryIO, page: Page, metadata: Metadata, encoding: Encoding) -> None:
    from imagecodecs import bmp_encode

    samples = interleave(page, rgb=page.alpha is not None)
    if samples.nbytes + 4 * len(samples) >= 2**31 - 2048:
        raise InputError("BMP cannot hold more than 2 GB; use --format png|tiff|npy")
    data = memoryview(bmp_encode(samples[..., 0] if samples.shape[2] == 1 else samples))
    x, y = metadata.resolution.per(100) if metadata.resolution and metadata.resolution.unit else (0, 0)
    file.write(data[:_RESOLUTION_AT])
    file.write(struct.pack("<ii", x, y) if max(x, y) < 2**31 else bytes(8))
    file.write(data[_RESOLUTION_AT + 8 :])
