"""Run the chunks of a pass in forked processes, where threads would wait for the interpreter lock."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from imnorm import system
from imnorm.errors import OutputError
from imnorm.io import sinks
from imnorm.kernels import jit, pool

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

T = TypeVar("T")
R = TypeVar("R")

# Only the command sets this. A library must not fork the program that imports it.
allowed = False

# Each file holds the lock for about as long as decoding so many bytes takes.
_BYTES_UNDER_LOCK = 20 << 10
_COSTLY_LOCK_SHARE = 0.25  # When the lock is held this often, threads lose about a tenth by waiting for it.
_FILES_A_WORKER = 256  # Fewer would not pay for the fork.
_BYTES_A_WORKER = 40 << 20
_GROWTH_IN_WORK = 50  # A photograph, its result and the codecs' buffers take about so many times its file.
_TASKS_AHEAD = 2
_ITEMS_A_TASK = 4  # Each answer wakes the command, which then takes a worker's core for a moment.

_children: set[int] = set()
_interrupted = False


def worth_starting(files: int, file_bytes: int, memory: int) -> int:
    """How many processes to use for these files; 0 where threads will do as well."""
    bytes_a_worker = _BYTES_A_WORKER + _GROWTH_IN_WORK * file_bytes // max(files, 1)
    count = min(pool.jobs(), files // _FILES_A_WORKER, memory // bytes_a_worker)
    enough = count >= min(pool.jobs(), 8) and count > 1
    # Workers that leave cores idle win only if as many threads would hold the lock all the time.
    least_share = _COSTLY_LOCK_SHARE if count == pool.jobs() else 1
    is_lock_busy = count * files * _BYTES_UNDER_LOCK > least_share * file_bytes
    return count if allowed and system.FORKS_SAFELY and is_lock_busy and enough else 0


def ordered(function: Callable[[T], R], items: Sequence[T], count: int) -> Generator[R, None, None]:
    """As `pool.ordered`. Results and errors come back pickled; nothing else does."""
    import selectors

    yield function(items[0])  # Each worker then starts with the kernels and the plans ready.
    tasks: dict[Any, int] = {}  # By a worker's pipe, how many of its tasks are open.
    started: list[int] = []
    answers: dict[int, bytes] = {}
    sent, selector = 1, selectors.DefaultSelector()
    try:
        for _ in range(count):
            pipe, process = _start(lambda index: function(items[index]), others=list(tasks))
            tasks[pipe] = 0
            started.append(process)
            selector.register(pipe, selectors.EVENT_READ, pipe)
        for index in range(1, len(items)):
            while index not in answers:
                while sent < min(len(items), index + (_TASKS_AHEAD + 1) * _ITEMS_A_TASK * count):
                    pipe = min(tasks, key=tasks.__getitem__)
                    if tasks[pipe] == _TASKS_AHEAD:
                        break
                    # The last tasks are short, so that all workers end together.
                    size = min(max((len(items) - sent) // (2 * _TASKS_AHEAD * count), 1), _ITEMS_A_TASK)
                    pipe.send(range(sent, sent + size))
                    tasks[pipe] += 1
                    sent += size
                for answering, _ in selector.select():
                    answers |= answering.data.recv()
                    tasks[answering.data] -= 1
            result, error = pickle.loads(answers.pop(index))
            if error:
                raise error
            yield result
    except (EOFError, ConnectionError):
        if _interrupted:  # The process is about to exit, with the interrupt's own status.
            threading.Event().wait()
        raise OutputError(
            "a worker process was killed, perhaps for lack of memory; lower --jobs, and add --resume"
        ) from None
    finally:
        _stop(started)
        selector.close()
        for pipe in tasks:
            pipe.close()


def stop_all() -> None:
    """For a process about to exit: end the workers, and wait while they remove their unfinished files."""
    global _interrupted
    _interrupted = True
    _stop(list(_children))


def _stop(processes: Sequence[int]) -> None:
    for process in processes:
        with contextlib.suppress(OSError):
            os.kill(process, signal.SIGTERM)
    for process in processes:
        with contextlib.suppress(OSError):
            # Python overlooks a signal that comes just before it waits on a pipe, so it is sent again.
            while not os.waitpid(process, os.WNOHANG)[0]:
                os.kill(process, signal.SIGTERM)
                time.sleep(0.001)
        _children.discard(process)


def _start(task: Callable[[int], Any], others: list[Connection]) -> tuple[Connection, int]:
    from multiprocessing import Pipe

    ours, theirs = Pipe()
    # Until a worker has its own handlers, the command's would have it remove the command's files.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, system.ENDING_SIGNALS)
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of threads. Ours are idle, and restart.
            process = os.fork()
        if process == 0:
            for pipe in (ours, *others):  # Otherwise no worker would notice that the command was killed.
                pipe.close()
            _serve(task, theirs)
        _children.add(process)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    theirs.close()
    return ours, process


def _serve(task: Callable[[int], Any], pipe: Connection) -> NoReturn:
    def leave(*_: object) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sinks.abandon()
        os._exit(0)

    try:
        sinks.forget_unfinished()  # Those are the command's own.
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command passes an interrupt on.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, leave)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, system.ENDING_SIGNALS)
        jit.on_compile = None
        pool.set_jobs(1)
        while True:
            answers = {}
            for index in pipe.recv():
                try:
                    answers[index] = pickle.dumps((task(index), None), protocol=5)
                except Exception as error:
                    answers[index] = pickle.dumps((None, error))
                    break
            sinks.forget_unfinished()  # What is left was handed over with the results.
            pipe.send(answers)
    finally:
        leave()
