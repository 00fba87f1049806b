"""zlib streams for PNG and TIFF outputs."""

from __future__ import annotations

from isal import isal_zlib

from imnorm.io.codecs.image import Array


def fast(data: Array) -> bytes:
    """ISA-L is two to three times as fast as libdeflate's lowest level, for the same size."""
    return isal_zlib.compress(data.data, 1)


def small(data: Array) -> bytes:
    import imagecodecs

    return bytes(imagecodecs.deflate_encode(data.tobytes(), 9))
