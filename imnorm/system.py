"""All that differs between Linux, macOS and Windows. The rest of imnorm asks here.

Inside imnorm a path has forward slashes, which Windows takes too.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import io
import os
import re
import signal
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

WINDOWS = sys.platform == "win32"
MACOS = sys.platform == "darwin"
FORKS_SAFELY = not (WINDOWS or MACOS)  # Apple's libraries may crash in a forked process.
# Without this flag, Windows turns each \n into \r\n and stops reading at \x1a.
BINARY: int = getattr(os, "O_BINARY", 0)
ENDING_SIGNALS: list[int] = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
]
# How a sandbox or a file system says that it lacks a call.
_NOT_OFFERED = (errno.ENOSYS, errno.EPERM, errno.EINVAL, errno.ESPIPE, errno.EOPNOTSUPP)

# What Windows forbids in a name, or would drop from its end. The device names hold before any suffix too.
_FORBIDDEN = r'[\x00-\x1f<>:"\\|?*]|[. ](?=/|\Z)'
_DEVICE = r"(?i)(?<![^/])(?=(?:CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(?:COM|LPT)[0-9¹²³]) *(?:[./]|\Z))"
_JUNCTION = 0xA0000003  # IO_REPARSE_TAG_MOUNT_POINT

_REMOVER = """
import contextlib, os, shutil, sys, time
sys.stdin.read()
for seconds in (0, 0.1, 1, 5):
    time.sleep(seconds)
    for path in sys.argv[1:]:
        shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):
            os.unlink(path)
    if not any(map(os.path.lexists, sys.argv[1:])):
        break
"""


def slashes(path: str) -> str:
    """A path or a glob with forward slashes. Except on Windows, a backslash is part of a name."""
    return path.replace("\\", "/") if WINDOWS else path


def local_path(path: str) -> str:
    """A path as its user typed it. On Windows no shell has expanded its `~`."""
    if not WINDOWS:
        return path
    path = re.sub(r"^/(?=[A-Za-z]:/)", "", slashes(path))  # What is left of file:///C:/photos.
    if path.partition("/")[0] == "~":
        path = os.path.expanduser(path)
    elif re.match(r"[A-Za-z]:(?!/)", path):  # This starts in the working folder of that drive.
        path = os.path.abspath(path) + ("/" if path.endswith("/") else "")
    return slashes(path)


def expanded(path: str) -> list[str]:
    """What a path's wildcards stand for, where no shell has seen to that. No Windows name holds * or ?."""
    drive, rest = os.path.splitdrive(path)
    if not WINDOWS or not ("*" in rest or "?" in rest):
        return [path]
    import glob

    return sorted(map(slashes, glob.glob(drive + rest.replace("[", "[[]"))))


def legal_name(name: str) -> str:
    """A relative name that stays in its folder and means a plain file there."""
    if not WINDOWS:
        return name
    name = re.sub(_FORBIDDEN, lambda found: f"%{ord(found[0]):02X}", name)
    return re.sub(_DEVICE, "_", name)


def can_be_made(path: str) -> bool:
    """Whether the parts of a path that are not there yet would be plain files and folders of those names."""
    path = slashes(path).rstrip("/")
    while WINDOWS and not os.path.isdir(path) and path != os.path.dirname(path):
        path, name = os.path.split(path)
        if name not in (".", "..") and legal_name(name) != name:
            return False
    return True


def is_for_a_folder(error: Exception) -> bool:
    """Whether a folder was opened as a file. Windows says only that it may not be."""
    if WINDOWS and isinstance(error, PermissionError) and not getattr(error, "winerror", None):
        return isinstance(error.filename, str) and os.path.isdir(error.filename)
    return isinstance(error, IsADirectoryError)


def words_of(text: str) -> list[str]:
    """Split as a shell does. On Windows a backslash is part of a path, and escapes nothing."""
    import shlex

    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", escape()
    return list(words)


def escape() -> str:
    return "" if WINDOWS else "\\"


def is_link(path: str) -> bool:
    try:
        return is_link_status(os.lstat(path))
    except (OSError, ValueError):
        return False


def is_link_status(status: os.stat_result) -> bool:
    """A junction leads elsewhere as a symbolic link does, though Python calls it a folder."""
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION


def identity(path: str, status: os.stat_result) -> object:
    """What two names of one file share. Some network and cloud drives give every file the number 0."""
    return status.st_dev, status.st_ino or os.path.normcase(os.path.realpath(path))


def remove_after_exit(paths: Iterable[str]) -> None:
    """Windows removes nothing that a library still has open, so a process that outlives this one does it."""
    if WINDOWS and (left := list(filter(os.path.lexists, paths))):
        import subprocess

        ending, _ = os.pipe()  # The other end closes with this process.
        subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _REMOVER, *left],
            stdin=ending,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Deaf to a second Ctrl-C.
        )


def physical_memory() -> int:
    if sys.platform == "win32":
        import psutil

        return psutil.virtual_memory().total
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def cache_folder() -> str:
    if sys.platform == "linux":  # The rule is short, and platformdirs would slow every start.
        return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "imnorm")
    import platformdirs

    return platformdirs.user_cache_dir("imnorm", appauthor=False)


@functools.cache
def c_function(name: str) -> Any:
    """A function that only some C libraries have, or None."""
    import ctypes

    return None if sys.platform == "win32" else getattr(ctypes.CDLL(None, use_errno=True), name, None)


def rename_if_free(source: str, target: str) -> bool:
    """On Linux, see that a name is free and take it, in one step. False if that failed for any reason."""
    rename, here, no_replacing = c_function("renameat2"), -100, 1
    if not rename or sys.platform != "linux" or "\0" in target:  # C would take the name to end there.
        return False
    return not rename(here, os.fsencode(source), here, os.fsencode(target), no_replacing)


def reserve(descriptor: int, size: int) -> None:
    """Set room aside for a file, where that is quick, so that writing need not find it page by page.

    `os.posix_fallocate` would write every page where the file system cannot do this.
    """
    import ctypes

    allocate, before = c_function("fallocate64"), os.fstat(descriptor).st_size
    if allocate and allocate(descriptor, 0, ctypes.c_int64(0), ctypes.c_int64(size)):
        os.ftruncate(descriptor, before)  # A disk that is too small must not stay full.


def move_to_disk(descriptor: int, start: int, size: int) -> None:
    """On Linux, write a part of a file out and free its pages. A disk that fails says so only this once."""
    import ctypes

    write_out, write_and_wait = c_function("sync_file_range"), 7
    if sys.platform == "linux" and write_out:
        if not write_out(descriptor, ctypes.c_int64(start), ctypes.c_int64(size), write_and_wait):
            with contextlib.suppress(OSError):
                os.posix_fadvise(descriptor, start, size, os.POSIX_FADV_DONTNEED)
        elif (code := ctypes.get_errno()) not in _NOT_OFFERED:
            raise OSError(code, os.strerror(code))


def at_fork(**handlers: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(**handlers)


class _Pipe(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == errno.EINVAL:  # How Windows says that the reader has left.
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
            raise


def use_plain_streams() -> None:
    """Redirected text is UTF-8 with \\n. Windows would use a code page, which lacks most letters."""
    if not WINDOWS:
        return
    if stat.S_ISFIFO(os.fstat(1).st_mode):
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(_Pipe(1, "w", closefd=False)))
    stream: Any
    for stream in (sys.stdout, sys.stderr):
        if not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


if sys.platform == "win32":
    import ctypes
    import hashlib
    import msvcrt
    from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID

    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel32.CreateFileW.argtypes = (LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
    _kernel32.CreateMutexW.argtypes = (LPVOID, BOOL, LPCWSTR)
    _kernel32.OpenMutexW.argtypes = (DWORD, BOOL, LPCWSTR)
    _kernel32.CloseHandle.argtypes = (HANDLE,)
    _kernel32.CreateFileW.restype = _kernel32.CreateMutexW.restype = _kernel32.OpenMutexW.restype = HANDLE
    _READ_AND_WRITE, _SYNCHRONIZE, _SHARE_ALL, _NORMAL = 0xC0000000, 0x100000, 7, 0x80
    _CREATE_NEW, _OPEN_EXISTING = 1, 3
    _ACCESS_DENIED, _ALREADY_EXISTS = 5, 183
    _RETRY_SECONDS = (0.001, 0.004, 0.02, 0.1, 0.4, 1.0)
    _seeking = threading.Lock()  # One for all, since duplicated descriptors share their position.

    def open_removable(path: str, flags: int) -> int:
        """Open a file to read and write, so that it can be removed while it is open."""
        how = _CREATE_NEW if flags & os.O_CREAT else _OPEN_EXISTING
        handle = _kernel32.CreateFileW(path, _READ_AND_WRITE, _SHARE_ALL, None, how, _NORMAL, None)
        if handle == HANDLE(-1).value:
            raise ctypes.WinError(ctypes.get_last_error())
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)

    def replace(source: str, target: str) -> None:
        """No open file can be renamed or replaced, and virus scanners open each new one for a moment."""
        for seconds in _RETRY_SECONDS:
            with contextlib.suppress(PermissionError):
                return os.replace(source, target)
            time.sleep(seconds)
        try:
            return os.replace(source, target)
        except PermissionError as error:
            raise PermissionError(error.errno, "it is read-only, or open in another program") from error

    @contextlib.contextmanager
    def _at(descriptor: int, offset: int) -> Iterator[None]:
        with _seeking:
            before = os.lseek(descriptor, 0, os.SEEK_CUR)
            os.lseek(descriptor, offset, os.SEEK_SET)
            try:
                yield
            finally:
                os.lseek(descriptor, before, os.SEEK_SET)

    def pread(descriptor: int, size: int, offset: int) -> bytes:
        with _at(descriptor, offset):
            return os.read(descriptor, size)

    def pread_into(descriptor: int, buffer: memoryview, offset: int) -> int:
        with _at(descriptor, offset), open(descriptor, "rb", buffering=0, closefd=False) as file:
            return file.readinto(buffer) or 0

    def pwrite(descriptor: int, data: bytes | memoryview, offset: int) -> int:
        with _at(descriptor, offset):
            return os.write(descriptor, data)

    def _mutex_name(path: str) -> str:
        """A locked file could be neither read nor replaced. So a path is held while this mutex exists."""
        spelling = os.fsencode(os.path.normcase(os.path.realpath(path)))
        return "Global\\imnorm-" + hashlib.sha256(spelling).hexdigest()

    def hold(path: str, wait: bool = False) -> contextlib.ExitStack | None:
        held = contextlib.ExitStack()
        ctypes.set_last_error(0)
        handle = _kernel32.CreateMutexW(None, False, _mutex_name(path))
        is_taken = ctypes.get_last_error() in (_ALREADY_EXISTS, _ACCESS_DENIED)
        if handle:
            held.callback(_kernel32.CloseHandle, handle)
        if is_taken and not wait:
            held.close()
            return None
        return held

    def is_held(path: str, descriptor: int) -> bool:
        if handle := _kernel32.OpenMutexW(_SYNCHRONIZE, False, _mutex_name(path)):
            _kernel32.CloseHandle(handle)
            return True
        return ctypes.get_last_error() == _ACCESS_DENIED

else:
    import fcntl

    replace, pread, pwrite = os.replace, os.pread, os.pwrite

    def open_removable(path: str, flags: int) -> int:
        return os.open(path, flags, 0o666)

    def pread_into(descriptor: int, buffer: memoryview, offset: int) -> int:
        return os.preadv(descriptor, [buffer[: 1 << 30]], offset)  # macOS refuses 2 GiB at once.

    def hold(path: str, wait: bool = False) -> contextlib.ExitStack | None:
        """Lock a file or folder until the result is closed, or the process ends. None if another has it."""
        descriptor = os.open(path, os.O_RDONLY if os.path.isdir(path) else os.O_RDWR)
        if not _lock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB):
            os.close(descriptor)
            return None
        held = contextlib.ExitStack()
        held.callback(os.close, descriptor)
        return held

    def is_held(path: str, descriptor: int) -> bool:
        """Whether anyone holds the file that is open as `descriptor`."""
        is_free = _lock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        _lock(descriptor, fcntl.LOCK_UN)
        return not is_free

    def _lock(descriptor: int, kind: int) -> bool:
        """False only if another holds the lock: a file system without locks stops nobody."""
        try:
            fcntl.flock(descriptor, kind)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True
