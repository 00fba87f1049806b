"""Image files in and out. A format's libraries are imported when its first file comes by."""

from imnorm.io.codecs.formats import (
    FOREIGN_SUFFIXES,
    FORMAT_OF_SUFFIX,
    PAGED_FORMATS,
    SUFFIX_OF_FORMAT,
    holds,
    sniff,
)
from imnorm.io.codecs.image import Alike, Encoding, ImageFile, Page
from imnorm.io.codecs.metadata import Metadata
from imnorm.io.codecs.routing import open_image, read_alike, write_image

__all__ = [
    "FOREIGN_SUFFIXES",
    "FORMAT_OF_SUFFIX",
    "PAGED_FORMATS",
    "SUFFIX_OF_FORMAT",
    "Alike",
    "Encoding",
    "ImageFile",
    "Metadata",
    "Page",
    "holds",
    "open_image",
    "read_alike",
    "sniff",
    "write_image",
]
