"""What is known of each format without loading its codec: names, signatures and limits."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from imnorm.errors import InputError
from imnorm.io.codecs.image import Page


class _Format(NamedTuple):
    suffixes: str  # The usual one first.
    signature: bytes
    types: str
    alpha: bool
    longest_side: int


_EVERY_TYPE = "u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8"
_FORMATS = {
    "png": _Format(".png .apng", rb"\x89PNG\r\n\x1a\n", "u1 u2", True, 2**31 - 1),
    "jpeg": _Format(".jpg .jpeg .jpe .jfif .jif .mpo", rb"\xff\xd8\xff", "u1", False, 65500),
    # Canon's raw files start as a TIFF does, then say "CR".
    "tiff": _Format(
        ".tif .tiff .btf .tf8", rb"(?:II[*+]\0|MM\0[*+])(?!....CR\x02\0)", _EVERY_TYPE, True, 2**32 - 1
    ),
    "bmp": _Format(".bmp .dib", rb"BM.{12}[\x0c-\x7c]\0\0\0", "u1", True, 2**31 - 1),
    "gif": _Format(".gif", rb"GIF8[79]a", "u1", True, 65535),
    "webp": _Format(".webp", rb"RIFF....WEBP", "u1", True, 16383),
    "pnm": _Format(".pnm .pbm .pgm .ppm .pfm", rb"P[1-6Ff][\s#]", "u1 u2 f4", False, 2**31 - 1),
}
_SIGNATURES = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), known.signature) for name, known in _FORMATS.items()), re.DOTALL
)

FORMAT_OF_SUFFIX = {suffix: name for name, known in _FORMATS.items() for suffix in known.suffixes.split()}
SUFFIX_OF_FORMAT = {name: known.suffixes.split()[0] for name, known in _FORMATS.items()}
PAGED_FORMATS = frozenset({"tiff", "gif", "webp"})

_OTHER_PICTURES = (
    ".heic .heif .hif .avif .jp2 .j2k .j2c .jpf .jpx .jxl .jxr .jls .exr .psd .psb .xcf .tga .pcx .qoi .dds "
    ".sgi .ras .pam .dpx"
)
_SCIENTIFIC = ".dcm .dicom .nii .nrrd .mha .fits .fts .czi .nd2 .lif .mrc .dm3 .dm4 .svs .ndpi"
_CAMERA_RAW = ".dng .cr2 .cr3 .crw .nef .nrw .arw .sr2 .orf .rw2 .raf .pef .srw .x3f .3fr .iiq"
FOREIGN_SUFFIXES = frozenset(f"{_OTHER_PICTURES} {_SCIENTIFIC} {_CAMERA_RAW}".split())


def sniff(head: bytes) -> str | None:
    """The format that a file's first 32 bytes announce, if it is one of ours."""
    match = _SIGNATURES.match(head)
    return match.lastgroup if match else None


@functools.cache
def holds(format: str, dtype: DTypeLike) -> bool:
    """Whether the format stores values of this type unchanged."""
    return np.dtype(dtype).str[1:] in _FORMATS[format].types.split()


def check_fit(format: str, page: Page) -> None:
    """Refuse a page that the format would have to cut down."""
    known, dtype = _FORMATS[format], page.pixels.dtype
    height, width, channels = page.pixels.shape
    if not holds(format, dtype):
        what = f"{dtype.name} values"
    elif channels not in (1, 3) and (format != "tiff" or channels >= 65535):
        what = f"{channels} channels"
    elif page.alpha is not None and not known.alpha:
        what = "an alpha channel"
    elif max(height, width) > known.longest_side or not page.pixels.size:
        what = f"{width}x{height} pixels"
    else:
        return
    ways = ["png"] if holds("png", dtype) and channels in (1, 3) else []
    raise InputError(f"{format.upper()} cannot hold {what}; use --format {'|'.join([*ways, 'tiff', 'npy'])}")
