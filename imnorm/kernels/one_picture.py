"""Measure one picture's bytes and map them in a single call, so that the threads are woken only once.

The picture is cut into pieces of `span` values, and each thread is given a range of them. No thread waits for
another. It measures whatever piece has no result yet, and so each arrives at the same terms. Two threads may
do one piece at once, which is harmless: both write the same values, provided that `out` is not `x`.

A flat picture is left unmapped, so that the first word of the `board` stays 0.
"""

from __future__ import annotations

import numpy as np

from imnorm.kernels.jit import Array, helper, kernel
from imnorm.kernels.pointwise import look_up_run, map_run
from imnorm.kernels.reduce import centred, ends_of_levels, pooled, sums_of_bytes
from imnorm.kernels.vectors import copy_bytes

_TABLE_WORDS = 256 // 8
_BY_CALLER, _BY_WORKER = 1, 2
_IS_THERE = 1 << 62
_TOTAL_BITS = 26  # Enough for a piece of 2¹⁸ values.
_LEFT_TO_CALLER = 1  # Pieces. A worker should end first, or the caller sleeps and must be woken.


def board_length(pieces: int) -> int:
    """In words of int64."""
    return 2 * pieces + _TABLE_WORDS


@helper
def parts_of(board: Array) -> tuple[Array, Array, Array]:
    """What the threads share, all zeros at first: who maps each piece, its measurements, and a byte table.

    A piece's measurements make one word, so that they appear all at once.
    """
    pieces = (len(board) - _TABLE_WORDS) // 2
    return board[:pieces], board[pieces : 2 * pieces], board[2 * pieces :].view(np.uint8)


@helper
def piece_to_measure(turn: int, start: int, stop: int) -> int:
    """First its own, from the end, so that the start stays in the cache. Then all, to meet their owners."""
    return stop - 1 - turn if turn < stop - start else turn - (stop - start)


@helper
def piece_to_map(turn: int, start: int, stop: int, begun: Array) -> int:
    """Mark and give the piece for this turn, or −1 if it is another thread's.

    The caller, which has the first range, goes through them all. A worker comes to meet it.
    """
    is_caller = start == 0
    piece = turn if is_caller else stop - 1 - turn
    if not is_caller and (piece < _LEFT_TO_CALLER or begun[piece - _LEFT_TO_CALLER] == _BY_CALLER):
        return -1
    if begun[piece]:
        return -1
    begun[piece] = _BY_CALLER if is_caller else _BY_WORKER
    return piece


@kernel()
def standardise(
    x: Array,
    out: Array,
    board: Array,
    span: int,
    gain: float,
    bias: float,
    least: float,
    shares: float,
    start: int,
    stop: int,
) -> None:
    """gain · (x − mean) / max(√(bias + Σ(x − mean)² / shares), least), in float32."""
    begun, measured, _ = parts_of(board)
    for turn in range(stop - start + len(measured)):
        piece = piece_to_measure(turn, start, stop)
        if not measured[piece]:
            total, squares = sums_of_bytes(x[piece * span : (piece + 1) * span])
            measured[piece] = _IS_THERE + (squares << _TOTAL_BITS) + total
    moments = 0.0, 0.0, 0.0
    for piece in range(len(measured)):
        squares, total = divmod(measured[piece] - _IS_THERE, 1 << _TOTAL_BITS)
        count = min(span, len(x) - piece * span)
        moments = pooled(moments, centred(0.0, float(count), float(total), float(squares)))
    mean, spread = moments[1:]
    terms = mean, gain * (1.0 / max(np.sqrt(bias + spread / shares), least)), 1.0, 0.0
    for turn in range(len(measured) if spread > 0 else 0):
        piece = piece_to_map(turn, start, stop, begun)
        if piece >= 0:
            map_run(x[piece * span : (piece + 1) * span], out[piece * span :], terms, -np.inf, np.inf)


@kernel()
def stretch(
    x: Array,
    out: Array,
    board: Array,
    span: int,
    levels: Array,
    first: float,
    width: float,
    low: float,
    high: float,
    start: int,
    stop: int,
) -> None:
    """first + width · (x − min) / (max − min), in bytes or float32. `levels` holds 0 to 255."""
    begun, measured, table = parts_of(board)
    least, most = 255, 0
    for turn in range(stop - start + len(measured)):
        piece = piece_to_measure(turn, start, stop)
        if not measured[piece]:
            its_least, its_most = ends_of_levels(x[piece * span : (piece + 1) * span])
            measured[piece] = _IS_THERE + 256 * np.int64(its_most) + np.int64(its_least)
        its_most, its_least = divmod(measured[piece] - _IS_THERE, 256)
        least, most = min(least, its_least), max(most, its_most)
        if most - least == 255:
            break
    is_copy = False
    if out.itemsize == 1 and least < most:
        map_run(levels, table, (float(least), width, float(most - least), first), low, high)
        is_copy = True
        for level in range(256):
            is_copy &= table[level] == levels[level]
    for turn in range(len(measured) if least < most else 0):
        piece = piece_to_map(turn, start, stop, begun)
        if piece < 0:
            continue
        source, target = x[piece * span : (piece + 1) * span], out[piece * span :]
        if out.itemsize == 4:
            map_run(source, target, (float(least), width / (most - least), 1.0, first), low, high)
        elif is_copy:
            copy_bytes(source, target)
        else:
            look_up_run(source, target, table)
