"""Matrix products on the pool. BLAS keeps to one thread, since its last bits depend on how many it has."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from imnorm.kernels import pool
from imnorm.kernels.jit import Array

Block = tuple[slice, slice]

_ROWS = 512
_COLUMNS = 768


class _Limit:
    """The BLAS thread limit is process-wide: the first user sets it and the last one restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.original: Any = None


_limit = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.__init__)  # type: ignore[misc]


@functools.cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(library: Any, count: int) -> None:
    # Since 3.8, threadpoolctl's public setter ignores every thread but the first one that used it.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


@contextlib.contextmanager
def _threads(count: int) -> Iterator[None]:
    with _limit.lock:
        if not _limit.users:
            _limit.original = [library.get_num_threads() for library in _libraries()]
        for library in _libraries() if count == 1 or not _limit.users else ():
            _set_threads(library, count)
        _limit.users += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.users -= 1
            for library, original in zip(_libraries(), () if _limit.users else _limit.original, strict=False):
                _set_threads(library, original)


def _in_parallel(work: Callable[[Block], None], blocks: list[Block]) -> None:
    def on_one_core(block: Block) -> None:
        with one_core():  # Some libraries keep a limit for each thread.
            work(block)

    with one_core():
        list(pool.ordered(on_one_core, blocks))


def every_core() -> contextlib.AbstractContextManager[None]:
    """For a decomposition, which runs while the pool is idle."""
    return _threads(pool.jobs())


def one_core() -> contextlib.AbstractContextManager[None]:
    return _threads(1)


def product(left: Array, right: Array, out: Array | None = None) -> Array:
    """`left @ right`, in blocks whose bounds depend on the shapes alone."""
    result = np.empty((len(left), right.shape[1]), left.dtype) if out is None else out
    blocks = [(rows, columns) for rows in _cuts(len(left), _ROWS) for columns in _cuts(right.shape[1], 4096)]

    def multiply(block: Block) -> None:
        np.matmul(left[block[0]], right[:, block[1]], out=result[block])

    _in_parallel(multiply, blocks)
    return result


def add_scatter(rows: Array, scatter: Array) -> None:
    """Add `rowsᵀ rows` to the lower triangle of `scatter`; the rest is left unspecified."""
    cuts = _cuts(rows.shape[1], _COLUMNS)

    def add(block: Block) -> None:
        scatter[block] += rows[:, block[0]].T @ rows[:, block[1]]

    blocks = [(down, across) for index, down in enumerate(cuts) for across in cuts[:index]]
    _in_parallel(add, blocks + [(cut, cut) for cut in cuts])


def _cuts(length: int, most: int) -> list[slice]:
    """Nearly equal slices, none longer than `most`."""
    count = -(-length // most)
    return [slice(length * index // count, length * (index + 1) // count) for index in range(count)]
