"""A large stack goes to the disk while it grows. That changes no byte, and a disk's failure is reported."""

import ctypes
import errno
import os
import sys
import threading
from pathlib import Path

import pytest
from support import cli, noise, save, save_all, tree

from imnorm import system
from imnorm.engine import passes
from imnorm.engine.writing import stack_file
from imnorm.io import write_behind

PIECE = 4096
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux writes behind")


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """The 40 pictures make a stack of 30 pieces, in 20 chunks."""
    save_all("in", noise((40, 16, 16, 3)))
    monkeypatch.setattr(write_behind, "_PIECE_BYTES", PIECE)
    monkeypatch.setattr(passes, "_CHUNK_FILES", 2)


@pytest.fixture
def moved(monkeypatch):
    """What each piece held when it was moved, by its start. The job waits for each, so none is skipped."""
    pieces, move, finished_until = {}, system.move_to_disk, write_behind.WriteBehind.finished_until

    def watched(descriptor, start, size):
        pieces[start] = os.pread(descriptor, size, start)
        move(descriptor, start, size)

    def patient(self, offset):
        finished_until(self, offset)
        self._thread.submit(int).result()

    monkeypatch.setattr(system, "move_to_disk", watched)
    monkeypatch.setattr(write_behind.WriteBehind, "finished_until", patient)
    return pieces


def counts_as_large(monkeypatch):
    monkeypatch.setattr(stack_file, "_MOST_BYTES_CACHED", 0)


def disk_answers(monkeypatch, code):
    def fails(*_):
        ctypes.set_errno(code)
        return -1

    monkeypatch.setattr(system, "c_function", lambda name: fails if name == "sync_file_range" else None)


@on_linux
def test_only_finished_pieces_of_a_large_stack_are_moved(monkeypatch, moved):
    cli("gcn", "in", "-o", "small.npy")
    assert not moved
    counts_as_large(monkeypatch)
    cli("gcn", "in", "-o", "large.npy")
    expected = Path("small.npy").read_bytes()
    assert Path("large.npy").read_bytes() == expected
    assert moved == {start: expected[start : start + PIECE] for start in range(PIECE, 30 * PIECE, PIECE)}


@on_linux
def test_a_stack_with_a_gap_and_a_spill_is_gathered_from_the_disk(monkeypatch, moved):
    Path("in/1-bad.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    save("in/2-pages.tif", noise((2, 16, 16, 3)))
    cli("gcn", "in", "-o", "small.npy", "--on-error", "skip")
    counts_as_large(monkeypatch)
    cli("gcn", "in", "-o", "large.npy", "--on-error", "skip")
    assert moved
    assert Path("large.npy").read_bytes() == Path("small.npy").read_bytes()


@on_linux
@pytest.mark.parametrize("code", [errno.EIO, errno.ENOSPC, errno.EDQUOT])
def test_a_disk_that_fails_leaves_no_stack(monkeypatch, moved, code):
    counts_as_large(monkeypatch)
    disk_answers(monkeypatch, code)
    result = cli("gcn", "in", "-o", "out/x.npy", status=1)
    assert f"cannot write out/x.npy: {os.strerror(code)}" in result.err
    assert not tree("out")


@on_linux
def test_a_system_without_the_call_writes_the_stack_as_usual(monkeypatch, moved):
    cli("gcn", "in", "-o", "small.npy")
    counts_as_large(monkeypatch)
    disk_answers(monkeypatch, errno.ENOSYS)
    cli("gcn", "in", "-o", "large.npy")
    assert moved
    assert Path("large.npy").read_bytes() == Path("small.npy").read_bytes()


def test_a_failure_of_the_last_piece_is_raised_on_closing(monkeypatch):
    begun = threading.Event()

    def fails(*_):
        begun.set()
        raise OSError(errno.EIO, "bad sector")

    monkeypatch.setattr(system, "move_to_disk", fails)
    behind = write_behind.WriteBehind(-1)
    behind.finished_until(2 * PIECE)
    assert begun.wait(60)
    with pytest.raises(OSError, match="bad sector"):
        behind.close()


def test_a_disk_that_falls_behind_is_given_no_more(monkeypatch):
    starts, begun, done = [], threading.Event(), threading.Event()

    def slowly(descriptor, start, size):
        starts.append(start)
        begun.set()
        done.wait(60)

    monkeypatch.setattr(system, "move_to_disk", slowly)
    behind = write_behind.WriteBehind(-1)
    behind.finished_until(20 * PIECE)
    assert begun.wait(60)
    behind.finished_until(21 * PIECE)
    done.set()
    behind._thread.shutdown()  # Whatever was still asked for would be done now.
    behind.finished_until(40 * PIECE)
    behind.close()
    assert starts == [PIECE]


@on_linux
def test_the_system_s_own_error_comes_through():
    with pytest.raises(OSError, match=os.strerror(errno.EBADF)):
        system.move_to_disk(-1, 0, PIECE)


def test_a_system_with_no_thread_to_give_writes_the_stack_as_usual(monkeypatch):
    def refuses(thread):
        raise RuntimeError("can't start new thread")

    cli("gcn", "in", "-o", "small.npy")
    counts_as_large(monkeypatch)
    monkeypatch.setattr(threading.Thread, "start", refuses)
    cli("gcn", "in", "-o", "large.npy")
    assert Path("large.npy").read_bytes() == Path("small.npy").read_bytes()
