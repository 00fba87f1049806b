"""What only a whole process may do: tune its allocator, take signals and exit."""

from __future__ import annotations

import contextlib
import errno
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from imnorm import system

# Run before an interrupted process exits.
on_interrupt: list[Callable[[], None]] = []
is_own = False  # The process is the command's, and not that of a program that runs it.

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def main() -> NoReturn:
    global is_own
    is_own = True
    _replace_closed_streams()
    system.use_plain_streams()
    tune()
    for number in system.ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupted)
    status = 1

    def work() -> None:
        nonlocal status
        from imnorm.cli.commands import run

        try:
            status = run(sys.argv[1:])
        except OSError as error:  # Help and usage are printed outside any command, and may fail too.
            with contextlib.suppress(OSError):
                place = f"{error.filename}: " if error.filename else ""
                print(f"imnorm: error: {place}{error.strerror or error}", file=sys.stderr)

    # Python handles a signal between the main thread's calls, and one LAPACK call can take minutes.
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    while worker.is_alive():
        worker.join(0.1)
    _exit(status)


class _ClosedStream(io.BufferedIOBase):
    """Stands in for a standard stream that the command was started without, and fails only if it is used."""

    def __init__(self, name: str) -> None:
        self.name = name

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> NoReturn:
        raise OSError(errno.EBADF, f"{self.name} is closed; redirect it from a file or a pipe")

    def write(self, data: Any) -> int:
        if data:
            raise OSError(errno.EBADF, f"{self.name} is closed; redirect it to a file or a pipe")
        return 0


def _replace_closed_streams() -> None:
    # A free descriptor below 3 would go to the next output file, and a library's warning would land in it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    if sys.stdin is None:
        sys.stdin = io.TextIOWrapper(_ClosedStream("standard input"))
    if sys.stdout is None:
        sys.stdout = io.TextIOWrapper(_ClosedStream("standard output"), write_through=True)
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115


def tune() -> None:
    # BLAS is given threads when a decomposition can use them; until then its pool would only spin.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.set_threshold(100_000, 50, 100)
    # Otherwise glibc returns each image's buffers to the system, and the next one faults them in again.
    if mallopt := system.c_function("mallopt"):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def _interrupted(number: int, frame: object) -> NoReturn:
    for action in on_interrupt:
        with contextlib.suppress(Exception):
            action()
    os._exit(128 + number)


def _exit(status: int) -> NoReturn:
    """Every output is closed by now, and tearing the interpreter down takes as long as a small job."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)
