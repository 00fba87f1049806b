"""Locations: local paths, and URLs that fsspec serves."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from imnorm import extras, system
from imnorm.errors import ImnormError, InputError, UsageError

STANDARD = "-"
ABSENT = (FileNotFoundError, NotADirectoryError)
_URL = re.compile(r"(?:[a-z]+::)*([a-zA-Z][\w+.-]+)://")
_QUERY = re.compile(r"""(https?://[^\s?]*)\?[^\s'"]*""")
_COLONS_IN_A_KEY = re.compile(r"::(?![\w+.-]+://)")
_VERSION_FIELDS = ("ETag", "LastModified", "mtime", "created")
# Azure's and a web server's. They count only where the others are missing, so that stored stamps hold.
_OTHER_VERSION_FIELDS = ("etag", "last_modified", "Last-Modified")
_READ_AHEAD = 4 << 20

# A file's size and whatever else changes with its content.
Stamp = tuple[int, int | str]


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def is_local(location: str) -> bool:
    return location != STANDARD and not _URL.match(location)


def is_web(location: str) -> bool:
    url = _URL.match(location)
    return url is not None and url[1] in ("http", "https")


def split_query(location: str) -> tuple[str, str]:
    """A web address and its query, with the question mark. Elsewhere that mark is part of a name."""
    if not is_web(location):
        return location, ""
    address, mark, query = location.partition("?")
    return address, mark + query


def without_queries(text: str) -> str:
    """Text that may be shown or stored: a query often holds a signature."""
    return _QUERY.sub(r"\1", text)


def normal(location: str | os.PathLike[str]) -> str:
    location = os.fspath(location).removeprefix("file://")
    return location if is_url(location) else system.local_path(location)


def expanded(names: Iterable[str]) -> list[str]:
    """The locations that a command's arguments stand for, as a shell that knows wildcards would give them."""
    locations = []
    for name in map(normal, names):
        found = system.expanded(name) if is_local(name) else [name]
        if not found:
            raise UsageError(f"{name}: no file matches; check the path")
        locations += found
    return locations


def anchored(location: str | os.PathLike[str]) -> str:
    location = normal(location)
    if location in ("", STANDARD) or is_url(location):
        return location
    return system.slashes(os.path.join(os.getcwd(), location))


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    core = extras.need("fsspec.core", "remote", "a URL")
    chain = _URL.match(url)
    assert chain
    scheme, rest = chain[1], url[chain.end() :]
    if scheme not in ("zip", "tar"):
        # fsspec cuts a URL at every `::`, so those of a key are hidden from it.
        rest = _COLONS_IN_A_KEY.sub("\0", rest)
    try:
        files, path = core.url_to_fs(chain[0] + rest, **{scheme: {"use_listings_cache": False}})
    except (ImportError, ValueError) as error:
        raise UsageError(
            f"cannot reach {without_queries(url)}: {error}. {extras.missing('remote', 'S3')}"
        ) from error
    return files, path.replace("\0", "::")


@contextlib.contextmanager
def remote_errors() -> Iterator[None]:
    """Each storage library has exceptions of its own; callers handle OSError."""
    try:
        yield
    except (OSError, ImnormError):
        raise
    except Exception as error:
        raise OSError(str(error) or type(error).__name__) from error


def open_file(location: str, read_ahead: bool = True) -> BinaryIO:
    if not is_url(location):
        return open(location, "rb")
    with remote_errors():
        files, path = filesystem(location)
        if not read_ahead and files.async_impl:
            return files.open(path, "rb", cache_type="none")
        return files.open(path, "rb", block_size=_READ_AHEAD)


def _stamp(info: dict[str, Any]) -> Stamp:
    marks = [str(info[key]) for key in _VERSION_FIELDS if key in info]
    if not marks:
        marks = [str(info[key]).strip('"') for key in _OTHER_VERSION_FIELDS if key in info]
    return info.get("size") or 0, " ".join(marks)


def remote_file(url: str) -> Stamp | None:
    """None only if the store says that there is no such file. fsspec's `isfile` says so after any error."""
    with remote_errors():
        files, path = filesystem(url)
        try:
            info = files.info(path)
        except FileNotFoundError as error:
            # Over HTTP, fsspec raises this one for every failure.
            if is_web(url) and error.__cause__ and getattr(error.__cause__, "status", 0) not in (404, 410):
                raise OSError(str(error.__cause__)) from error
            return None
    return _stamp(info) if info["type"] == "file" else None


def remote_files(url: str) -> dict[str, Stamp]:
    """Every object below a URL, by relative name. One that only marks a folder ends in a slash."""
    with remote_errors():
        files, path = filesystem(url)
        prefix = path.rstrip("/") + "/"
        if getattr(files.find, "__qualname__", "") == "AbstractFileSystem.find":
            found = _walk(files, path)
        else:
            found = files.find(path, detail=True)
    return {name[len(prefix) :]: _stamp(info) for name, info in found.items() if name.startswith(prefix)}


def _walk(files: Any, top: str) -> dict[str, Any]:
    """For a store without a listing of its own, fsspec's would leave out each folder that fails."""
    found, folders = {}, [top]
    while folders:
        folder = folders.pop()
        with contextlib.suppress(*ABSENT):
            for info in files.ls(folder, detail=True):
                name = info["name"].rstrip("/")
                if info["type"] != "directory":
                    found[name] = info
                elif name != folder.rstrip("/"):
                    found[name + "/"] = info
                    folders.append(name)
    return found


def identity(location: str) -> object | None:
    """What two names of the same file share, or None if there is no such file. A store is asked nothing."""
    if is_url(location):
        return url_identity(location)
    try:
        status = os.stat(location)
    except (*ABSENT, ValueError):
        return None
    except OSError as error:
        raise UsageError(f"{location}: {cause(error)}") from error
    return system.identity(location, status)


def exists(location: str) -> bool:
    """Whether the name is taken, if only by a broken link. Unlike `os.path.lexists`, it hides no error."""
    if is_url(location):
        return remote_file(location) is not None
    try:
        os.lstat(location)
    except (*ABSENT, ValueError):
        return False
    return True


def nearest_existing(path: str) -> str:
    """A local path if it exists, or else the nearest above it that does."""
    path = os.path.abspath(path)
    while not exists(path):
        if path == os.path.dirname(path):  # A drive that is not there.
            raise FileNotFoundError
        path = os.path.dirname(path)
    return path


def url_identity(url: str) -> str:
    address, _ = split_query(url)
    return address.partition("://")[2].strip("/")


def remove(location: str) -> None:
    with remote_errors(), contextlib.suppress(FileNotFoundError):
        if is_url(location):
            files, path = filesystem(location)
            files.rm_file(path)
        else:
            os.unlink(location)


def cause(error: Exception) -> str:
    """An error's reason, without the file name that the caller adds."""
    if isinstance(error, MemoryError):
        return "out of memory; lower --jobs or --memory"
    if isinstance(error, FileNotFoundError):
        return "no such file or folder; check the path"
    if system.is_for_a_folder(error):
        return "it is a folder; give a file here"
    if isinstance(error, PermissionError):
        return f"{error.strerror or error}; check its permissions"
    if not isinstance(error, ImnormError | OSError):
        return f"an unexpected {type(error).__name__} ({error}); leave it out, and please report this"
    return without_queries(getattr(error, "strerror", None) or str(error))


@contextlib.contextmanager
def naming(location: str, kind: type[ImnormError] = InputError) -> Iterator[None]:
    """Give any failure to read a file the file's name."""
    try:
        yield
    except (OSError, ImnormError) as error:
        raise kind(f"{without_queries(location)}: {cause(error)}") from error
