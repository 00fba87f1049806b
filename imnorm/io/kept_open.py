"""Archives and tables stay open between reads, but no longer than the jobs that are running.

Otherwise a program that has called imnorm could not remove or replace them on Windows.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

# Each drops what its module keeps. A file closes when nothing refers to it, so no reader is cut short.
forgetters: list[Callable[[], None]] = []
_users: set[object] = set()


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    user = object()
    _users.add(user)
    try:
        yield
    finally:
        _users.remove(user)
        if not _users:
            for forget in forgetters:
                forget()
