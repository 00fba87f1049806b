"""The formats, one record each. A format's module and libraries are imported when its first file comes by."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, BinaryIO

from imnorm import extras
from imnorm.errors import InputError
from imnorm.io import foreign

if TYPE_CHECKING:
    import numpy as np

    from imnorm.io.codecs import Encoding, Metadata
    from imnorm.io.reader import Page, Reader
    from imnorm.io.sources import Source
    from imnorm.settings import Reading

_EVERY_TYPE = "u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8"
_VOLUME_TYPES = "u1 u2 u4 u8 i1 i2 i4 i8 f4 f8"
_GZIP = b"\x1f\x8b\x08"
_ANY_SIZE = 2**31
HEAD_BYTES = 1024  # Enough to hold a NIfTI header, also through gzip.


@dataclass(frozen=True, eq=False, repr=False)
class Format:
    """A kind of file: how it is recognised, and what it can hold."""

    name: str
    suffixes: str  # The usual one first.
    signature: bytes  # A pattern for the first bytes.
    modules: str  # In `io.codecs`: the one with `Reader`, and the one with `write` if that is another.
    types: str = ""  # Those that it stores unchanged. With none, it is not written.
    alpha: bool = False
    pages: bool = False  # One file holds several.
    bands: bool = False  # It holds other channel counts than grey's and RGB's.
    keeps_axes: bool = False  # Its writer takes images with all their channels, and `Metadata.axes`.
    palette: bool = False  # It holds only so many colours.
    profiled: tuple[int, ...] = ()  # It keeps the ICC profile of pictures with so many channels.
    exif_bytes: int = 0  # It keeps an EXIF block up to this size.
    is_array: bool = False  # It holds any shape, and does not name the axes.
    in_bands: bool = False  # Its writer takes `Bands` for a page's pixels.
    longest_side: int = 2**31 - 1
    becomes: str = ""  # The format of its results, unless one is chosen, if that is not its own.
    is_volume: bool = False  # Its pages are slices, which a header places in space.
    is_store: bool = False  # It is a folder of chunks, which counts as one file.
    library: str = ""  # One that reading needs, and that may not be installed.
    extra: str = ""  # The one that installs it.

    def __repr__(self) -> str:
        return f"<format {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)

    @functools.cached_property
    def suffix(self) -> str:
        return self.suffixes.split()[0]

    @functools.cached_property
    def lack(self) -> str | None:
        """What must be installed before it can be read, if anything."""
        if not self.library or importlib.util.find_spec(self.library):
            return None
        feature = f"reading {self.name.upper()}"
        if self.extra:
            return extras.missing(self.extra, feature)
        package = self.library.replace("_", "-")
        return f"{feature} needs {package}; run: pip install {package}, or convert to PNG first"

    @functools.cached_property
    def _reader(self) -> Any:
        if self.lack:
            raise InputError(self.lack)
        return importlib.import_module(f"imnorm.io.codecs.{self.modules.split()[0]}").Reader

    @functools.cached_property
    def _write(self) -> Any:
        return importlib.import_module(f"imnorm.io.codecs.{self.modules.split()[-1]}").write

    def holds(self, dtype: np.dtype[Any]) -> bool:
        return f"{dtype.kind}{dtype.itemsize}" in self.types

    def open(self, content: bytes | BinaryIO, reading: Reading) -> Reader:
        """Read the headers."""
        return self._reader.open(self, content, reading)

    def write(
        self, file: BinaryIO, pages: Iterable[Page], count: int, metadata: Metadata, encoding: Encoding
    ) -> None:
        """Encode `count` pages into an empty, seekable file. Equal arguments give equal bytes.

        For an array, each page is a run along the first axis, and `count` is the length of that axis.
        """
        if self.is_array:
            self._write(file, pages, count)
        elif self.pages:
            self._write(file, self._checked(pages, count), count, metadata, encoding)
        elif count == 1:
            (page,) = pages
            self._check(page)
            self._write(file, page, metadata, encoding)
        else:
            raise InputError(f"{self.name.upper()} cannot hold {count} pages; use --format tiff|npy")

    def _checked(self, pages: Iterable[Page], count: int) -> Iterator[Page]:
        for _, page in zip(range(count), pages, strict=True):
            self._check(page)
            yield page

    def _check(self, page: Page) -> None:
        """Refuse a page that the format would have to cut down."""
        dtype, (height, width, channels) = page.pixels.dtype, page.pixels.shape
        grey_or_colour = channels in (1, 3)
        if not self.holds(dtype):
            what = f"{dtype.name} values"
        elif not (grey_or_colour or (self.bands and channels < 65535)):
            what = f"{channels} channels"
        elif page.alpha is not None and not self.alpha:
            what = "an alpha channel"
        elif max(height, width) > self.longest_side or not page.pixels.size:
            what = f"{width}x{height} pixels"
        else:
            return
        ways = "png|tiff|npy" if PNG.holds(dtype) and grey_or_colour else "tiff|npy"
        raise InputError(f"{self.name.upper()} cannot hold {what}; use --format {ways}")


NPY = Format("npy", ".npy", rb"\x93NUMPY", "npy", _EVERY_TYPE, pages=True, is_array=True, in_bands=True)
PNG = Format(
    "png",
    ".png .apng",
    rb"\x89PNG\r\n\x1a\n",
    "png_read png_write",
    "u1 u2",
    alpha=True,
    profiled=(1, 3),
    exif_bytes=_ANY_SIZE,
)
TIFF = Format(
    "tiff",
    ".tif .tiff .btf .tf8",
    rb"(?:II[*+]\0|MM\0[*+])(?!....CR\x02\0)",  # Canon's raw files start as a TIFF does, then say "CR".
    "tiff_read tiff_write",
    _EVERY_TYPE,
    alpha=True,
    pages=True,
    bands=True,
    in_bands=True,
    keeps_axes=True,
    profiled=(1, 3),
    exif_bytes=_ANY_SIZE,
    longest_side=2**32 - 1,
)
DICOM = Format(
    "dicom",
    ".dcm .dicom",
    rb".{128}DICM\x02\0",
    "dicom",
    becomes="tiff",
    library="pydicom",
    extra="dicom",
)
NIFTI = Format(
    "nifti",
    ".nii",
    rb"(?:\x5c\x01\0\0|\0\0\x01\x5c).{340}n\+1\0|....n\+2\0\r\n\x1a\n",
    "nifti",
    _VOLUME_TYPES,
    pages=True,
    is_volume=True,
    library="nibabel",
    extra="nifti",
)
NIFTI_GZ = replace(NIFTI, name="nifti.gz", suffixes=".nii.gz", signature=b"", modules="nifti nifti_gz")
ZARR = Format(
    "zarr",
    ".zarr",
    b"",
    "zarr_read zarr_write",
    _EVERY_TYPE,
    pages=True,
    bands=True,
    keeps_axes=True,
    in_bands=True,
    is_store=True,
    library="zarr",
    extra="zarr",
)
# A folder may hold these beside the pictures that are meant, so the listing looks at each one.
OCCASIONAL = (
    Format(
        "avif",
        ".avif",
        rb"....ftyp(?:avi[fs]|m[is]f1....(?:....){0,4}avi[fs])",
        "avif",
        "u1",
        alpha=True,
        longest_side=16384,
        becomes="png",  # Its writer holds neither 16 bits nor a profile.
    ),
    Format("jxl", ".jxl", rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n", "jpegxl", "u1 u2 f2 f4", alpha=True),
    Format(
        "jp2",
        ".jp2 .jpf .jpx",
        rb"\0\0\0\x0cjP  \r\n\x87\n",
        "jpeg2000",
        "u1 u2 i1 i2",
        alpha=True,
        bands=True,
        profiled=(1, 3),
    ),
    Format("j2k", ".j2k .j2c", rb"\xff\x4f\xff\x51", "jpeg2000", becomes="jp2"),
    Format(
        "heic",
        ".heic .heif .hif",
        rb"....ftyp(?:he[iv][cxms]|m[is]f1)",
        "heic",
        becomes="png",
        library="pillow_heif",
    ),
    NIFTI,
    NIFTI_GZ,
    DICOM,
    ZARR,
)
FORMATS = (
    NPY,
    PNG,
    Format(
        "jpeg",
        ".jpg .jpeg .jpe .jfif .jif .mpo",
        rb"\xff\xd8\xff",
        "jpeg_read jpeg_write",
        "u1",
        profiled=(1, 3),
        exif_bytes=65527,
        longest_side=65500,
    ),
    TIFF,
    Format("bmp", ".bmp .dib", rb"BM.{12}[\x0c-\x7c]\0\0\0", "bmp", "u1", alpha=True),
    Format(
        "gif", ".gif", rb"GIF8[79]a", "gif", "u1", alpha=True, pages=True, palette=True, longest_side=65535
    ),
    Format(
        "webp",
        ".webp",
        rb"RIFF....WEBP",
        "webp",
        "u1",
        alpha=True,
        pages=True,
        profiled=(3,),
        exif_bytes=_ANY_SIZE,
        longest_side=16383,
    ),
    Format("pnm", ".pnm .pbm .pgm .ppm .pfm", rb"P[1-6Ff][\s#]", "pnm", "u1 u2 f4"),
    Format("npz", ".npz", rb"PK\x03\x04", "npy", is_array=True),
    Format("safetensors", ".safetensors", rb".{8}\{", "npy", is_array=True),
    *OCCASIONAL,
)

_BY_NAME = {each.name: each for each in FORMATS}
BY_SUFFIX = {suffix: each for each in FORMATS for suffix in each.suffixes.split()}
ARRAY_SUFFIXES = tuple(suffix for suffix, each in BY_SUFFIX.items() if each.is_array)
# DICOM leaves its first bytes free, and many files fill them with a TIFF's. Safetensors has one byte to show.
_SIGNED = sorted(
    (each for each in FORMATS if each.signature),
    key=lambda each: (each is not DICOM, each.name == "safetensors"),
)
_SIGNATURES = re.compile(
    b"|".join(b"(?P<%s>%s)" % (each.name.encode(), each.signature) for each in _SIGNED), re.DOTALL
)

# Pictures that no format is named for. A slide is a TIFF inside.
FOREIGN_SUFFIXES = frozenset({*foreign.BY_SUFFIX, ".svs", ".ndpi"})


def named(name: str) -> Format:
    return _BY_NAME[name]


def suffix_of(name: str) -> str:
    stem, _, ending = name.rpartition(".")
    is_suffix = stem and stem[-1] != "/" and "/" not in ending
    suffix = "." + ending.lower() if is_suffix else ""
    return NIFTI_GZ.suffix if suffix == ".gz" and suffix_of(stem) == NIFTI.suffix else suffix


def of_name(name: str) -> Format | None:
    """The format that a file's name announces."""
    return BY_SUFFIX.get(suffix_of(name))


def lossless_name(name: str) -> str:
    """JPEG cannot be written without loss, and of the array files only `.npy` is written."""
    format = of_name(name)
    if not (format and (format.is_array or format.name == "jpeg")):
        return name
    return name[: -len(suffix_of(name))] + (NPY if format.is_array else PNG).suffix


def sniff(head: bytes) -> Format | None:
    """The format that a file's first bytes announce."""
    if match := _SIGNATURES.match(head):
        return _BY_NAME[match.lastgroup or ""]
    if not head.startswith(_GZIP):
        return None
    try:
        inside = zlib.decompressobj(wbits=31).decompress(head, HEAD_BYTES)
    except zlib.error:
        return None
    return NIFTI_GZ if re.match(NIFTI.signature, inside, re.DOTALL) else None


def open_source(source: Source, reading: Reading, data: bytes | None = None) -> Reader:
    """An array file is known by its name, and a picture by its content. `data` is that, if it is at hand."""
    if source.root.reader:
        return source.root.reader
    if source.is_store:
        return ZARR._reader(source, reading)
    if data is not None:
        return open_picture(data, reading, source.name)
    file = source.root.open(source)
    try:
        reader = NPY.open(file, reading) if source.is_array else open_picture(file, reading, source.name)
    except BaseException:
        file.close()
        raise
    reader.file = file
    return reader


def open_picture(content: bytes | BinaryIO, reading: Reading, name: str = "") -> Any:
    """An `ImageFile`. A file object must be at its start. The name only helps to explain a failure."""
    head = content[:HEAD_BYTES] if isinstance(content, bytes) else content.read(HEAD_BYTES)
    if not head:
        raise InputError("the file is empty; copy or export it again")
    format = sniff(head)
    if format is None or format.is_array:
        raise InputError(_refusal(head, suffix_of(name)))
    return format.open(content, reading)


def _refusal(head: bytes, suffix: str) -> str:
    if known := foreign.sniff(head) or foreign.BY_SUFFIX.get(suffix):
        return known.refusal
    format = BY_SUFFIX.get(suffix)
    if format is DICOM:
        return "it lacks a DICOM file's header; copy it again, or have gdcmconv add one"
    if format is ZARR:
        return "an OME-Zarr store is a folder, and this is a file; unpack it first"
    if format and format in OCCASIONAL:
        return f"it does not start as a {format.name.upper()} file does; copy or export it again"
    return "not a PNG, JPEG, TIFF or other image that imnorm reads; convert the file to PNG or TIFF first"
