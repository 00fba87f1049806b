"""One thread pool for all parallel work: files, parts of a file and rows of an array.

A caller works on its own tasks, so nesting adds no threads. A thread that must wait helps with deeper
tasks only; those never wait for anything that it holds.
"""

from __future__ import annotations

import contextlib
import math
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeVar

from imnorm.kernels.machine import usable_cpus

T = TypeVar("T")
R = TypeVar("R")

# Below this many values, waking another thread costs more than it saves.
GRAIN = 1 << 18


class _Job:
    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], window: int) -> None:
        self.function, self.items = function, items
        self.depth = _local.depth
        self.started = self.running = 0
        self.allowed = min(window, len(items))
        self.results: dict[int, tuple[Any, Exception | None]] = {}


class _Local(threading.local):
    depth = 0


class _Pool:
    def __init__(self, jobs: int) -> None:
        self.jobs = jobs
        self.changed = threading.Condition(threading.Lock())
        self.open: list[_Job] = []
        self.workers = self.idle = 0

    def add(self, job: _Job) -> None:
        with self.changed:
            self.open.append(job)
            while self.workers < min(self.jobs - 1, len(job.items) - 1):
                self.workers += 1
                threading.Thread(target=self._serve, name="imnorm", daemon=True).start()
            self.changed.notify_all()

    def has_spare_thread(self) -> bool:
        return self.idle > 0 or self.workers < self.jobs - 1

    def work_until(self, done: Callable[[], bool], depth: int, own: _Job | None = None) -> None:
        """Run tasks of `own`, or of jobs at `depth` or deeper, until `done()`. Call with the lock held."""
        while not done():
            ready = (job for job in self.open if job.started < job.allowed and job.depth >= depth)
            job = own if own and own.started < own.allowed else next(ready, None)
            if job:
                self._run_next(job)
                continue
            self.idle += 1
            try:
                self.changed.wait()
            finally:
                self.idle -= 1

    def _run_next(self, job: _Job) -> None:
        index, outer_depth = job.started, _local.depth
        job.started += 1
        job.running += 1
        _local.depth = job.depth + 1
        self.changed.release()
        try:
            job.results[index] = (job.function(job.items[index]), None)
        except Exception as error:
            job.results[index] = (None, error)
        finally:
            self.changed.acquire()
            _local.depth = outer_depth
            job.running -= 1
            self.changed.notify_all()

    def _serve(self) -> None:
        with self.changed:
            self.work_until(lambda: self is not _pool, depth=0)


_local = _Local()
_pool = _Pool(usable_cpus())


def jobs() -> int:
    return _pool.jobs


def set_jobs(count: int | None = None) -> None:
    """Use `count` threads from now on; by default, every CPU that the process may use."""
    global _pool
    retired, _pool = _pool, _Pool(count or usable_cpus())
    with retired.changed:
        retired.changed.notify_all()


def _restart_in_child() -> None:
    global _pool
    _pool = _Pool(_pool.jobs)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)


def ordered(
    function: Callable[[T], R], items: Sequence[T], window: int | None = None
) -> Generator[R, None, None]:
    """Map in parallel and yield in order, with at most `window` results in flight."""
    pool = _pool
    window = window or 3 * pool.jobs
    if min(pool.jobs, window, len(items)) <= 1:
        yield from map(function, items)
        return
    job = _Job(function, items, window)
    pool.add(job)
    try:
        for index in range(len(items)):
            with pool.changed:
                if job.allowed < min(index + window, len(items)):
                    job.allowed += 1
                    pool.changed.notify_all()
                pool.work_until(lambda: index in job.results, job.depth + 1, job)  # noqa: B023
            result, error = job.results.pop(index)
            if error:
                raise error
            yield result
            del result
    finally:
        with pool.changed:
            pool.open.remove(job)
            pool.changed.wait_for(lambda: not job.running)


def split(function: Callable[[int, int], R], count: int, values_each: float = 1) -> list[R]:
    """Call `function(start, stop)` on ranges that cover `count` units, over as many threads as are free.

    The ranges vary from run to run, so no result may depend on them.
    """
    shares = min(_pool.jobs, count, int(count * values_each / GRAIN))
    if shares <= 1 or not _pool.has_spare_thread():
        return [function(0, count)]
    step = math.ceil(count / shares)
    return list(ordered(lambda at: function(at, min(at + step, count)), range(0, count, step), shares))


class Allowance:
    """A number of bytes that tasks borrow. A task that needs more than all of it runs alone."""

    def __init__(self, total: int) -> None:
        self.total = self._free = total
        self._pool = _pool

    @contextlib.contextmanager
    def borrow(self, wanted: int) -> Iterator[None]:
        pool, wanted = self._pool, min(wanted, self.total)
        with pool.changed:
            pool.work_until(lambda: self._free >= wanted, max(_local.depth, 1))
            self._free -= wanted
        try:
            yield
        finally:
            with pool.changed:
                self._free += wanted
                pool.changed.notify_all()
