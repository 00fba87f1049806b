"""Machine code on disk: named by all that shaped it, written whole, checked before it is run.

It lies in the package, if that came as a precompiled wheel, or else in the cache folder.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import llvmlite

from imnorm import system
from imnorm.kernels import cpus

_HERE = os.path.dirname(__file__)
PRECOMPILED = os.path.join(_HERE, "precompiled")

_CHECKSUM_BYTES = 32
_DAY = 24 * 60 * 60
_UNUSED_DAYS = 30
_ENTRY_NAME = r"\w+-(?:([0-9a-f]{8})-)?[0-9a-f]{32}\.bin"  # The first releases put no version in it.

# The files of this package that shape every kernel's code.
_COMPILER_FILES = (
    "compiler.py",
    "cpus.py",
    "entry.py",
    "linker.py",
    "lowering.py",
    "signatures.py",
    "vector_lowering.py",
)


def folder() -> str:
    """The cache folder: `$IMNORM_CACHE`, or `imnorm` in the user's cache folder."""
    return os.environ.get("IMNORM_CACHE") or system.cache_folder()


def remember_source(function: Callable[..., Any]) -> None:
    """Read a function's file as it is imported. After an upgrade, old code must not get a new name."""
    _contents(function.__globals__["__file__"])


def name_for(
    function: Callable[..., Any], helpers: Iterable[Callable[..., Any]], options: object, cpu: cpus.Cpu
) -> str:
    """A file name that changes with the sources, the constants, the options, the CPU and the compiler."""
    digest = hashlib.sha256(_toolchain() + repr((options, cpu)).encode())
    for namespace in _namespaces(function, helpers):
        digest.update(_contents(namespace["__file__"]))
        # Numba compiles a global in as a constant, and it may have been imported from any other file.
        constants = {name: value for name, value in namespace.items() if isinstance(value, int | float)}
        digest.update(repr(constants).encode())
    return f"{function.__name__}-{_version()}-{digest.hexdigest()[:32]}.bin"


def _namespaces(function: Callable[..., Any], helpers: Iterable[Callable[..., Any]]) -> list[dict[str, Any]]:
    """The globals of the function's module, and of every module whose helpers it can reach from there."""
    helper_ids = set(map(id, helpers))
    found = [function.__globals__]
    for namespace in found:  # It grows on the way.
        for value in namespace.values():
            if id(value) in helper_ids and all(value.__globals__ is not known for known in found):
                found.append(value.__globals__)
    return found


def find(name_on: Callable[[cpus.Cpu], str]) -> bytes | None:
    """The best stored code that this CPU can run. A wheel's comes first, so that no cache changes a bit."""
    for level in _precompiled_levels():
        name = name_on(level)
        # Whoever can write there can change the package's Python too, so its owner is not asked for.
        with contextlib.suppress(OSError), open(os.path.join(PRECOMPILED, name), "rb") as file:
            if code := _unsealed(name, file.read()):
                return code
    return read(name_on(cpus.host()))


@functools.cache
def _precompiled_levels() -> list[cpus.Cpu]:
    return cpus.fitting_levels() if os.path.isdir(PRECOMPILED) else []


def read(name: str) -> bytes | None:
    """The cached code, or None if it is absent, damaged or could have been put there by someone else."""
    path = os.path.join(folder(), name)
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if not (_is_private(os.stat(folder())) and _is_private(status)):
                return None
            code = _unsealed(name, file.read())
    except OSError:
        return None
    if time.time() - status.st_mtime > _DAY:  # Tell other versions that it is in use.
        with contextlib.suppress(OSError):
            os.utime(path)
    return code


def is_usable() -> bool:
    """Whether the folder can be made and written to, and keeps others out."""
    try:
        os.makedirs(folder(), mode=0o755, exist_ok=True)
        return _is_private(os.stat(folder())) and os.access(folder(), os.W_OK)
    except OSError:
        return False


def write(name: str, code: bytes) -> None:
    """Cache code if the folder allows it; otherwise the next process compiles again."""
    temporary = os.path.join(folder(), f".{name}.{os.urandom(8).hex()}")
    try:
        if is_usable():
            _prune(folder())
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | system.BINARY
            with open(os.open(temporary, flags, 0o644), "wb") as file:
                file.write(sealed(name, code))
            os.replace(temporary, os.path.join(folder(), name))
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


@functools.cache
def _prune(cache: str) -> None:
    """Once in a process, remove what other versions stored and have long left unused."""
    with contextlib.suppress(OSError):
        for name in os.listdir(cache):
            found = re.fullmatch(_ENTRY_NAME, name)
            if found and found[1] != _version():
                with contextlib.suppress(OSError):
                    _remove_if_unused(cache, name)


def _remove_if_unused(cache: str, name: str) -> None:
    path = os.path.join(cache, name)
    status = os.lstat(path)
    if stat.S_ISREG(status.st_mode) and time.time() - status.st_mtime > _UNUSED_DAYS * _DAY:
        with open(path, "rb") as file:
            is_ours = _unsealed(name, file.read()) is not None  # The folder may hold a user's files too.
        if is_ours:
            os.unlink(path)


def sealed(name: str, code: bytes) -> bytes:
    """What a file of this name holds: a checksum, then the code."""
    return hashlib.sha256(name.encode() + code).digest() + code


def _unsealed(name: str, contents: bytes) -> bytes | None:
    code = contents[_CHECKSUM_BYTES:]
    return code if contents == sealed(name, code) else None


@functools.cache
def _toolchain() -> bytes:
    numba = importlib.util.find_spec("numba")
    assert numba and numba.origin
    sources = [os.path.join(os.path.dirname(numba.origin), "_version.py")]
    sources += [os.path.join(_HERE, name) for name in _COMPILER_FILES]
    # Without the interpreter lock, objects have a longer header under the same tag.
    python = (sys.implementation.cache_tag, object.__basicsize__, sys.platform, cpus.architecture())
    return hashlib.sha256(
        repr((llvmlite.__version__, python)).encode() + b"".join(map(_contents, sources))
    ).digest()


@functools.cache
def _version() -> str:
    """Stands for the release of imnorm together with its compiler."""
    release = _contents(os.path.join(os.path.dirname(_HERE), "version.py"))
    return hashlib.sha256(_toolchain() + release).hexdigest()[:8]


@functools.cache
def _contents(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _is_private(status: os.stat_result) -> bool:
    if sys.platform == "win32":  # It has access lists instead, which keep others out of a user's own folders.
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
