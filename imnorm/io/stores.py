"""A Zarr store is a folder of chunks that counts as one file. Telling one needs no library."""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from imnorm.io import storage

SUFFIX = ".zarr"
CHUNK_SIDE = 512  # In those that are written. Bands that start at its multiples are encoded once.
MARKERS = ("zarr.json", ".zgroup", ".zarray", ".zattrs")  # Without these, no reader opens a store.
_OME_KEYS = ("ome", "multiscales", "plate", "well", "bioformats2raw.layout")
_FOLDER_END = re.compile(r"\.zarr(?=[/\\])", re.IGNORECASE)
_MEMBER = re.compile(r"(.*/)?(zarr\.json|\.z[a-z]+|\d+(\.\d+)*|METADATA\.ome\.xml)")

Members = Mapping[str, storage.Stamp]  # A store's files, by relative name.


def has_suffix(location: str) -> bool:
    return location.rstrip("/").lower().endswith(SUFFIX)


def is_store(location: str) -> bool:
    """Under another name, only OME's attributes make a folder a store."""
    if not has_suffix(location):
        return _has_marker(location) and declares_ome(location) is True
    return _has_marker(location) or _has_marker(location.rstrip("/") + "/0")


def _has_marker(folder: str) -> bool:
    exists = storage.exists if storage.is_url(folder) else os.path.isfile
    return any(exists(f"{folder.rstrip('/')}/{name}") for name in MARKERS)


def declares_ome(location: str) -> bool | None:
    """None if damage hides the answer."""
    try:
        if (node := _json(location, "zarr.json")) is not None:
            attributes = node.get("attributes", {})
        elif (attributes := _json(location, ".zattrs")) is None:
            return False if _has_marker(location) else None
        return any(key in attributes for key in _OME_KEYS)
    except (OSError, ValueError, TypeError, AttributeError, RecursionError):
        return None


def _json(folder: str, name: str) -> Any:
    try:
        with storage.remote_errors(), storage.open_file(f"{folder.rstrip('/')}/{name}") as file:
            return json.load(file)
    except storage.ABSENT:
        return None


def members(location: str) -> dict[str, storage.Stamp]:
    if storage.is_web(location):  # A web server need not list anything.
        found = {name: storage.remote_file(f"{location}/{name}") for name in MARKERS}
        return {name: stamp for name, stamp in found.items() if stamp}
    if storage.is_url(location):
        objects = storage.remote_files(location)
        return {name: stamp for name, stamp in objects.items() if name.rpartition("/")[2]}
    return dict(_local_members(os.path.join(location, "")))


def _local_members(prefix: str) -> Iterator[tuple[str, storage.Stamp]]:
    folders = [""]
    while folders:
        folder = folders.pop()
        with os.scandir(prefix + folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}{entry.name}/")
                else:
                    status = entry.stat()  # A broken link must not pass for an empty chunk.
                    yield folder + entry.name, (status.st_size, status.st_mtime_ns)


def stamp_of(files: Members) -> tuple[int, int]:
    """The size of all, and a mark that changes with any."""
    marks = (zlib.crc32(os.fsencode(f"{name}\0{size}\0{mark}")) for name, (size, mark) in files.items())
    return sum(size for size, _ in files.values()), sum(marks)


def among(url: str, objects: Members) -> dict[str, dict[str, storage.Stamp]]:
    """The outermost stores among the objects below a URL, by relative name. The URL's own is ""."""
    marked = {folder for folder, _, base in (name.rpartition("/") for name in objects) if base in MARKERS}
    marked |= {"" if each == "0" else each.removesuffix("/0") for each in marked}
    found: dict[str, dict[str, storage.Stamp]] = {}
    for folder in sorted(marked, key=len):
        location = f"{url.rstrip('/')}/{folder}"
        if _holder(folder + "/", found) is None and (has_suffix(location) or declares_ome(location)):
            found[folder] = {}
    if found:
        for name, stamp in objects.items():
            if (holder := _holder(name, found)) is not None:
                found[holder][name.removeprefix(holder + "/")] = stamp
    return found


def _holder(name: str, folders: Collection[str]) -> str | None:
    while name:
        name = name.rpartition("/")[0]
        if name in folders:
            return name
    return None


def is_replaceable(names: Collection[str]) -> bool:
    """Whether these files are a store, or what an upload left of one, rather than a user's own folder."""
    return any(marker in names for marker in MARKERS) or all(map(_MEMBER.fullmatch, names))


def named_in(path: str) -> list[str]:
    """The folders above a file that are named as stores are."""
    return [path[: match.end()] for match in _FOLDER_END.finditer(path)]


def around(location: str) -> list[str]:
    return named_in(location if storage.is_url(location) else os.path.realpath(location))


def is_described(names: Collection[str]) -> bool:
    """Whether an upload came to its end."""
    return "zarr.json" in names or (".zgroup" in names and ".zattrs" in names)


def is_whole(path: str) -> bool:
    """Of a local store that imnorm wrote. A power cut leaves files empty, and none of ours is."""
    return declares_ome(path) is True and all(size for size, _ in members(path).values())
