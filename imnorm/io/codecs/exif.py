"""EXIF blocks: their orientation, edits in place, and moves into and out of TIFF files.

A malformed block never fails an image. It counts as absent.
"""

from __future__ import annotations

import contextlib
import struct

from imnorm.io.codecs import ifd
from imnorm.io.codecs.ifd import Directories, Entry, Tag

PREFIX = b"Exif\0\0"
ORIENTATION, X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT = 274, 282, 283, 296
_CAMERA, _GPS, _INTEROPERABILITY, _MAKER_NOTE = 34665, 34853, 40965, 37500
_THUMBNAIL_AT, _THUMBNAIL_BYTES = 513, 514
_IMAGE_SIZE = (256, 257, 40962, 40963)
_MAKE_MODEL_DATE_ARTIST_COPYRIGHT = (271, 272, 306, 315, 33432)
_MALFORMED = (ValueError, OverflowError)


def orientation(block: bytes) -> int:
    if block:
        with contextlib.suppress(*_MALFORMED):
            reader = Directories.within(block)
            value = reader.integer(reader.entries(reader.first)[0], ORIENTATION, 1)
            return value if 1 <= value <= 8 else 1
    return 1


def main_tags(block: bytes) -> dict[int, Tag]:
    """The tags of the first directory that state the resolution."""
    try:
        reader = Directories.within(block)
        return reader.tags(reader.entries(reader.first)[0], (X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT))
    except _MALFORMED:
        return {}


def tells_of_making(block: bytes) -> bool:
    """Whether it says more than the orientation, size and resolution."""
    return _has_any(block, (*_MAKE_MODEL_DATE_ARTIST_COPYRIGHT, _CAMERA, _GPS))


def tells_of_camera(block: bytes) -> bool:
    """Whether it says more than the date, artist and copyright besides."""
    return _has_any(block, (*_MAKE_MODEL_DATE_ARTIST_COPYRIGHT[:2], _CAMERA, _GPS))


def _has_any(block: bytes, codes: tuple[int, ...]) -> bool:
    try:
        reader = Directories.within(block)
        return not reader.entries(reader.first)[0].keys().isdisjoint(codes)
    except _MALFORMED:
        return False


def refreshed(block: bytes, *, resized: bool) -> bytes:
    """The block for the upright, processed image: no rotation, no old thumbnail and no wrong size.

    Nothing moves, because maker notes hold offsets that only their makers know.
    """
    try:
        reader = Directories.within(block)
        main, thumbnail = reader.entries(reader.first)
    except _MALFORMED:
        return b""
    edited, transposed = bytearray(block), orientation(block) >= 5
    stale = _IMAGE_SIZE if resized or transposed else ()

    def rewrite(at: int, entries: dict[int, Entry]) -> None:
        rows = [reader.entry.pack(*entry) for code, entry in entries.items() if code not in stale]
        table = reader.count.pack(len(rows)) + b"".join(rows) + reader.offset.pack(0)
        edited[at : at + len(table)] = table

    if stale and _CAMERA in main:
        with contextlib.suppress(*_MALFORMED):
            at = reader.integer(main, _CAMERA, 0)
            rewrite(at, reader.entries(at)[0])
    if ORIENTATION in main:
        main[ORIENTATION] = Entry(ORIENTATION, ifd.SHORT, 1, struct.pack(reader.order + "H", 1))
    if transposed and X_RESOLUTION in main and Y_RESOLUTION in main:
        x, y = main[X_RESOLUTION], main[Y_RESOLUTION]
        main[X_RESOLUTION], main[Y_RESOLUTION] = y._replace(code=x.code), x._replace(code=y.code)
    rewrite(reader.first, main)
    if thumbnail:
        with contextlib.suppress(*_MALFORMED):
            entries = reader.entries(thumbnail)[0]
            at, size = (reader.integer(entries, code, 0) for code in (_THUMBNAIL_AT, _THUMBNAIL_BYTES))
            if block.startswith(b"\xff\xd8", at) and size > 0:
                edited[at : at + size] = bytes(size) if at + size < len(block) else b""
    return bytes(edited)


def _relocated(reader: Directories, main: dict[int, Entry], at: int, *, big: bool) -> tuple[list[Tag], bytes]:
    """The descriptive tags of `main`, and the camera and GPS directories that they point to, laid at `at`."""
    tags, laid = list(reader.tags(main, _MAKE_MODEL_DATE_ARTIST_COPYRIGHT).values()), b""
    for pointer in (_CAMERA, _GPS):
        if pointer in main:
            with contextlib.suppress(*_MALFORMED):
                entries = reader.entries(reader.integer(main, pointer, 0))[0]
                movable = entries.keys() - {_INTEROPERABILITY, _MAKER_NOTE, *_IMAGE_SIZE}
                tags.append(Tag.of(pointer, ifd.LONG8 if big else ifd.LONG, at + len(laid)))
                laid += ifd.pack(reader.tags(entries, movable).values(), at + len(laid), big=big)
    return tags, laid


def for_tiff(block: bytes, at: int, *, big: bool) -> tuple[list[Tag], bytes]:
    """The tags that a TIFF page needs to carry the block, and the bytes that they expect at `at`."""
    try:
        reader = Directories.within(block)
        return _relocated(reader, reader.entries(reader.first)[0], at, big=big)
    except _MALFORMED:
        return [], b""


def from_tiff(reader: Directories, main: dict[int, Entry]) -> bytes:
    """An EXIF block of what a TIFF page says about its making; empty if it says nothing."""
    tags, laid = _relocated(reader, main, 8, big=False)
    at = 8 + len(laid)
    return ifd.header(at) + laid + ifd.pack(tags, at) if tags else b""
