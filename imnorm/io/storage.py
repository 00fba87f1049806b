"""Locations: local paths, and URLs that fsspec serves."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from imnorm import extras
from imnorm.errors import ImnormError, InputError, UsageError

STANDARD = "-"
_URL = re.compile(r"[a-zA-Z][\w+.-]+://")
_READ_AHEAD = 4 << 20

# A file's size and whatever else changes with its content.
Stamp = tuple[int, int | str]


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def normal(location: str | os.PathLike[str]) -> str:
    return os.fspath(location).removeprefix("file://")


def anchored(location: str | os.PathLike[str]) -> str:
    location = normal(location)
    return location if location in ("", STANDARD) or is_url(location) else os.path.join(os.getcwd(), location)


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    core = extras.need("fsspec.core", "remote", "a URL")
    try:
        return core.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise UsageError(f"cannot reach {url}: {error}. {extras.missing('remote', 'S3')}") from error


@contextlib.contextmanager
def remote_errors() -> Iterator[None]:
    """Each storage library has exceptions of its own; callers handle OSError."""
    try:
        yield
    except (OSError, ImnormError):
        raise
    except Exception as error:
        raise OSError(str(error) or type(error).__name__) from error


def open_file(location: str) -> BinaryIO:
    if not is_url(location):
        return open(location, "rb")
    with remote_errors():
        files, path = filesystem(location)
        return files.open(path, "rb", block_size=_READ_AHEAD)


def remote_stamp(info: dict[str, Any]) -> Stamp:
    return info["size"] or 0, " ".join(
        str(info[key]) for key in ("ETag", "LastModified", "mtime", "created") if key in info
    )


def remote_files(url: str) -> dict[str, Stamp]:
    """Every file below a URL, by relative name."""
    with remote_errors():
        files, path = filesystem(url)
        prefix = path.rstrip("/") + "/"
        found = files.find(path, detail=True)
        return {
            name[len(prefix) :]: remote_stamp(info)
            for name, info in found.items()
            if name.startswith(prefix) and name[-1] != "/"
        }


def identity(location: str) -> object | None:
    """What two names of the same file share, or None if there is no such file."""
    if is_url(location):
        with remote_errors():
            files, path = filesystem(location)
            return url_identity(location) if files.isfile(path) else None
    try:
        status = os.stat(location)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def url_identity(url: str) -> str:
    return url.partition("://")[2].strip("/")


def cause(error: Exception) -> str:
    """An error's reason, without the file name that the caller adds."""
    if isinstance(error, MemoryError):
        return "out of memory; lower --jobs or --memory"
    if isinstance(error, FileNotFoundError):
        return "no such file or folder; check the path"
    if isinstance(error, IsADirectoryError):
        return "it is a folder; give a file here"
    if isinstance(error, PermissionError):
        return f"{error.strerror or error}; check its permissions"
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return str(error)


@contextlib.contextmanager
def naming(location: str, kind: type[ImnormError] = InputError) -> Iterator[None]:
    """Give any failure to read a file the file's name."""
    try:
        yield
    except (OSError, ImnormError) as error:
        raise kind(f"{location}: {cause(error)}") from error
