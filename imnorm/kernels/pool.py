"""One thread pool for all parallel work: files, parts of a file and rows of an array.

A caller works on its own tasks, so nesting adds no threads. A thread that must wait helps with deeper
tasks only; those never wait for anything that it holds.

An interrupt can stop the main thread between any two instructions. So nothing here takes a lock: each change
to shared state is one operation on a built-in container, which is atomic. And the main thread takes no other
caller's task, since that caller would wait for ever if the task were dropped.
"""

from __future__ import annotations

import contextlib
import contextvars
import threading
from _queue import SimpleQueue  # `queue` itself adds a millisecond to every start.
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeVar

from imnorm import system
from imnorm.kernels import threads
from imnorm.kernels.machine import usable_cpus

T = TypeVar("T")
R = TypeVar("R")

# A plain pointwise kernel takes about 0.2 ms for this many values, and sharing work out about half as long.
GRAIN = 1 << 20
_HEAD_START = GRAIN / 8

# The job whose task this thread is running.
_current: contextvars.ContextVar[_Job | None] = contextvars.ContextVar("imnorm_job", default=None)

# The queue on which each waiting caller sleeps, and whether that caller would help with other tasks.
_waiting: dict[SimpleQueue[None], bool] = {}


class _Cancelled(BaseException):
    """Ends a task whose result nobody will read."""


class _Job:
    """One function over a sequence of items. Each item is a task."""

    def __init__(self, pool: _Pool, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self.pool = pool
        self.function = function
        self.items = items
        self.parent = _current.get()
        self.depth: int = self.parent.depth + 1 if self.parent else 0
        self.ready: deque[int] = deque()  # The tasks that may start.
        self.helpers: set[int] = set()  # The threads at work on it, other than its caller.
        self.results: dict[int, tuple[Any, BaseException | None]] = {}
        self.closed = False
        # Tasks see the caller's context, such as `np.errstate`, and cannot change it.
        self.context = contextvars.copy_context()
        self.context.run(_current.set, self)

    def run_next(self, caught: type[BaseException]) -> None:
        try:
            index = self.ready.popleft()
        except IndexError:
            return
        try:
            self.results[index] = (self.context.copy().run(self.function, self.items[index]), None)
        except caught as error:
            self.results[index] = (None, error)

    def help(self) -> None:
        """Run a task for another thread. Signing in first lets `close` see every task that has started."""
        self.helpers.add(threading.get_ident())
        try:
            self.run_next(BaseException)
        finally:
            self.helpers.discard(threading.get_ident())
            _wake_callers()

    def result(self, index: int) -> Any:
        _stop_if_cancelled()
        while index not in self.results and self.ready:
            self.run_next(Exception)
        if index not in self.results:
            _wait_until(lambda: index in self.results, help_from=self.depth + 1)
        result, error = self.results.pop(index)
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        """Start no more tasks, and wait for those that run: they may be writing to the caller's arrays."""
        self.closed = True
        self.ready.clear()
        self.pool.open.pop(self, None)
        if self.helpers:
            _wake_callers()
            # The garbage collector may close a forgotten job from within one of its tasks.
            _wait_until(lambda: self.helpers <= {threading.get_ident()}, help_from=None)
        # The context refers to the job. That cycle would keep the tasks' arrays until the next collection.
        self.context = contextvars.Context()


class _Pool:
    def __init__(self, jobs: int) -> None:
        self.jobs = jobs
        self.open: dict[_Job, None] = {}  # Oldest first.
        self.unstarted = list(range(jobs - 1))  # A number for each worker that may yet start.
        self.idle: set[int] = set()
        self.wake_ups: SimpleQueue[None] = SimpleQueue()

    def add(self, job: _Job, window: int) -> None:
        self.open[job] = None
        wanted = min(window, len(job.items)) - 1  # The caller works too.
        for _ in range(min(wanted - len(self.idle), len(self.unstarted))):
            threads.start(self._serve, daemon=True)
        job.ready.extend(range(min(window, len(job.items))))
        self.wake(wanted)

    def wake(self, workers: int) -> None:
        """Tell waiting callers and up to that many workers of new tasks."""
        for _ in range(min(workers, self.jobs - 1 - self.wake_ups.qsize())):
            self.wake_ups.put(None)
        _wake_callers()

    def ready_job(self, depth: int) -> _Job | None:
        for job in list(self.open):
            if job.ready and job.depth >= depth:
                return job
        return None

    def has_spare_thread(self) -> bool:
        return bool(self.idle or self.unstarted) or any(_waiting.values())

    def _serve(self) -> None:
        try:
            number = self.unstarted.pop()
        except IndexError:
            return
        while self is _pool:
            if job := self.ready_job(depth=0):
                job.help()
            else:
                self.idle.add(number)
                self.wake_ups.get()
                self.idle.discard(number)


_pool = _Pool(usable_cpus())


def _wait_until(done: Callable[[], bool], help_from: int | None) -> None:
    """Sleep until `done()`, or meanwhile run tasks of depth `help_from` or more."""
    if threads.is_main():
        help_from = None
    wake_up: SimpleQueue[None] = SimpleQueue()
    try:
        # Listening starts before looking, so that no change can slip between the two.
        _waiting[wake_up] = help_from is not None
        while not done():
            if help_from is not None and (job := _pool.ready_job(help_from)):
                _waiting[wake_up] = False
                job.help()
                _waiting[wake_up] = True
            else:
                wake_up.get()
    finally:
        _waiting.pop(wake_up, None)


def _wake_callers() -> None:
    for wake_up in list(_waiting):
        if wake_up.empty():
            wake_up.put(None)


def _stop_if_cancelled() -> None:
    job = _current.get()
    while job:
        if job.closed:
            raise _Cancelled
        job = job.parent


def jobs() -> int:
    return _pool.jobs


def set_jobs(count: int | None = None) -> None:
    """Use `count` threads from now on; by default, every CPU that the process may use."""
    global _pool
    retired, _pool = _pool, _Pool(count or usable_cpus())
    for _ in range(retired.jobs - 1):
        retired.wake_ups.put(None)


def _restart_in_child() -> None:
    global _pool
    for job in _pool.open:
        job.helpers.clear()
    _waiting.clear()
    _pool = _Pool(_pool.jobs)


system.at_fork(after_in_child=_restart_in_child)


def ordered(
    function: Callable[[T], R], items: Sequence[T], window: int | None = None
) -> Generator[R, None, None]:
    """Map in parallel and yield in order, with at most `window` results in flight.

    Once the generator has ended or is closed, no task runs. One that is kept in a variable outlives an
    exception, so wrap it in `contextlib.closing`.
    """
    pool, count = _pool, len(items)
    window = window or 3 * pool.jobs
    if min(pool.jobs, window, count) <= 1:
        for item in items:
            _stop_if_cancelled()
            yield function(item)
        return
    job = _Job(pool, function, items)
    try:
        pool.add(job, window)
        for index in range(count):
            yield job.result(index)
            if index + window < count:
                job.ready.append(index + window)
                pool.wake(1)
    finally:
        # A further interrupt is raised only after the wait. The loop is inline since a call could be hit too.
        interrupt = None
        while True:
            try:
                job.close()
                break
            except (KeyboardInterrupt, SystemExit) as error:
                interrupt = error
        if interrupt:
            raise interrupt


def split(function: Callable[[int, int], R], count: int, values_each: float = 1) -> list[R]:
    """Call `function(start, stop)` on ranges that cover `count` units, over as many threads as are free.

    The ranges vary from run to run, so no result may depend on them.
    """
    if count * values_each < 2 * GRAIN:
        return [function(0, count)]
    shares = min(_pool.jobs, count, int(count * values_each / GRAIN))
    if shares <= 1 or not _pool.has_spare_thread():
        return [function(0, count)]
    # The caller takes the first share. It starts before the others wake, and should not need waking itself.
    step = max(int((count - _HEAD_START / values_each) / shares), 1)
    bounds = [0, *range(count - (shares - 1) * step, count + 1, step)]
    return list(ordered(lambda share: function(*bounds[share : share + 2]), range(shares), window=shares))


class Allowance:
    """A number of bytes that tasks borrow. A task that needs more than all of it runs alone."""

    def __init__(self, total: int) -> None:
        self.total = total
        self._loans: dict[object, int] = {}

    @contextlib.contextmanager
    def borrow(self, wanted: int) -> Iterator[None]:
        loan, size = object(), min(wanted, self.total)

        def granted() -> bool:
            # An interrupted caller may never repay, so its tasks must not go on waiting.
            _stop_if_cancelled()
            return self._take(loan, size)

        try:
            if not self._take(loan, size):
                job = _current.get()
                _wait_until(granted, help_from=job.depth + 1 if job else 1)
            yield
        finally:
            self._repay(loan)

    def _take(self, loan: object, size: int) -> bool:
        if sum(self._loans.values()) + size > self.total:
            return False
        self._loans[loan] = size
        if sum(self._loans.values()) > self.total:  # Another thread took the same room.
            self._repay(loan)
            return False
        return True

    def _repay(self, loan: object) -> None:
        self._loans.pop(loan, None)
        _wake_callers()
