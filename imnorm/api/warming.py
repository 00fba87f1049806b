"""Fill the kernel cache ahead of any job."""

from __future__ import annotations

import multiprocessing
import signal
from collections.abc import Sequence
from typing import Any

from imnorm.engine.settings import Progress
from imnorm.errors import UsageError
from imnorm.kernels import catalogue, jit, pool, store


def warm_cache(progress: Progress) -> dict[str, Any]:
    if jit.CHECKED:
        raise UsageError(
            "kernels are stored only on x86-64 Linux, without IMNORM_CHECKED; there is nothing to warm"
        )
    variants = list(catalogue.variants())
    absent = [index for index, (kernel, signature) in enumerate(variants) if not kernel.is_stored(signature)]
    if absent:
        if not store.is_usable():
            raise UsageError(
                f"{store.folder()} must be writable by you and by nobody else; "
                "set IMNORM_CACHE to such a folder"
            )
        _compile_all(absent, progress)
    return {"cache": store.folder(), "kernels": len(variants), "compiled": len(absent)}


def _compile_all(indices: Sequence[int], progress: Progress) -> None:
    """The compiler holds the GIL, so this takes processes."""
    progress.stage("compiling", len(indices))
    context, quiet = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_DFL)
    with context.Pool(min(pool.jobs(), len(indices)), signal.signal, quiet) as workers:
        for done, stored in enumerate(workers.imap_unordered(_compile, indices), 1):
            if not stored:
                raise OSError(0, "the code cannot be stored; make room there", store.folder())
            progress.reached(done)


def _compile(index: int) -> bool:
    kernel, signature = list(catalogue.variants())[index]
    kernel.machine_code(signature)
    return kernel.is_stored(signature)
