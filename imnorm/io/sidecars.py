"""The files in which GDAL keeps what an image does not hold itself. They are not read, but noticed."""

from __future__ import annotations

import contextlib
import os
import re

# Each puts the picture of the same stem on the map.
WORLD_SUFFIXES = (".tfw", ".jgw", ".pgw", ".wld", ".j2w", ".gfw", ".bpw", ".tifw", ".jpgw", ".pngw")
_MATTERS = re.compile(rb"<(NoDataValue|SRS|GeoTransform|GCPList)\b")  # Most hold only statistics.
_MOST_BYTES = 1 << 20
_NOTICE = (
    "a GeoTIFF's mask or place is in a .msk or .aux.xml file beside it, which is not read; "
    "gdal_translate moves it into the GeoTIFF"
)


def stem_of(location: str) -> str:
    return os.path.splitext(location)[0]


def has_world_file(path: str) -> bool:
    """Ask the file system, for a picture whose folder was not listed."""
    stem, suffix = os.path.splitext(path)
    endings = map(str.upper, WORLD_SUFFIXES) if suffix.isupper() else WORLD_SUFFIXES
    return any(os.access(stem + ending, os.F_OK) for ending in endings)


def notices(path: str) -> tuple[str, ...]:
    is_unread = os.path.isfile(f"{path}.msk")
    if os.path.isfile(f"{path}.aux.xml"):
        with contextlib.suppress(OSError), open(f"{path}.aux.xml", "rb") as file:
            is_unread |= bool(_MATTERS.search(file.read(_MOST_BYTES)))
    return (_NOTICE,) if is_unread else ()
