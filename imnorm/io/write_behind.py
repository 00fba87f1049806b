"""Move the finished part of a growing file from the page cache to the disk, while the job goes on.

The same few pages then serve the whole file. Otherwise every page is fresh memory, which the system must take
from other files or, in a virtual machine, ask its host for. That can take longer than making the results.
"""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from imnorm import system

_PIECE_BYTES = 16 << 20
_MOST_PIECES_WAITING = 16


class WriteBehind:
    """A job never waits for more than one piece. It must `close` this before the file."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._thread = ThreadPoolExecutor(1)
        self._waiting: deque[Future[None]] = deque()
        self._start = _PIECE_BYTES  # The first piece stays, since a header is written last.
        self._keeps_up = True

    def finished_until(self, offset: int) -> None:
        """Nothing before `offset` will change any more. Raises what the disk said of earlier pieces."""
        self._collect()
        if len(self._waiting) > _MOST_PIECES_WAITING:  # A slow disk has enough to do with the inputs.
            self._give_up()
        try:
            while self._keeps_up and self._start + _PIECE_BYTES <= offset:
                piece = self._thread.submit(system.move_to_disk, self._descriptor, self._start, _PIECE_BYTES)
                self._waiting.append(piece)
                self._start += _PIECE_BYTES
        except RuntimeError:  # The system has no thread to give.
            self._give_up()

    def close(self) -> None:
        """What has not been moved is left to the system."""
        self._thread.shutdown(cancel_futures=True)
        self._collect()

    def _give_up(self) -> None:
        self._keeps_up = False
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _collect(self) -> None:
        while self._waiting and self._waiting[0].done():
            piece = self._waiting.popleft()
            if not piece.cancelled():
                piece.result()
