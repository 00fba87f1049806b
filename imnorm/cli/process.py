"""What only a whole process may do: tune its allocator, take signals and exit."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

# Run before an interrupted process exits.
on_interrupt: list[Callable[[], None]] = []

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def main() -> NoReturn:
    tune()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupted)
    status = [1]

    def work() -> None:
        from imnorm.cli.commands import run

        status[0] = run(sys.argv[1:])

    # Python handles a signal between the main thread's calls, and one LAPACK call can take minutes.
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    while worker.is_alive():
        worker.join(0.1)
    _exit(status[0])


def tune() -> None:
    import ctypes

    # BLAS is given threads when a decomposition can use them; until then its pool would only spin.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.set_threshold(100_000, 50, 100)
    # Otherwise glibc returns each image's buffers to the system, and the next one faults them in again.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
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
        with contextlib.suppress(OSError, AttributeError):
            stream.flush()
    os._exit(status)
