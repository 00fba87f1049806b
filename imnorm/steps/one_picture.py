"""Steps that learn from one picture's bytes and map them, made ready as one kernel call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from imnorm.kernels import one_picture, pool
from imnorm.kernels.jit import Array
from imnorm.steps import measures
from imnorm.steps.batch import FLOAT32, UINT8, UNBOUNDED, Target

QuickRun = Callable[[Array, Array], bool]  # Fills a result from the values. False if it was left undone.

_LEVELS = np.arange(256, dtype=UINT8)
_BYTE_COST = 0.5  # To the pool, beside that of a value that becomes a float.
_MODEST = 1e10  # With terms up to this, no result overflows.


def standardiser(
    target: Target, shares: float, gain: float = 1.0, bias: float = 0.0, least: float = 0.0
) -> QuickRun | None:
    if target.dtype != FLOAT32 or target.bounds != UNBOUNDED or abs(gain) > _MODEST:
        return None
    return _in_pieces(one_picture.standardise, target, *map(float, (gain, bias, least, shares)))


def stretcher(target: Target, first: float, last: float) -> QuickRun | None:
    if target.dtype not in (UINT8, FLOAT32) or max(abs(first), abs(last)) > _MODEST:
        return None
    return _in_pieces(
        one_picture.stretch, target, _LEVELS, float(first), float(last - first), *target.limits()
    )


def _in_pieces(kernel: Callable[..., None], target: Target, *terms: float | Array) -> QuickRun:
    span = measures.span_of_sums(target.spec.size)  # With other pieces, the last bits would differ.
    pieces = -(-target.spec.size // span)
    cost = span * (_BYTE_COST if target.dtype == UINT8 else 1)
    words = one_picture.board_length(pieces)

    def run(values: Array, result: Array) -> bool:
        board = np.zeros(words, np.int64)
        pool.split(partial(kernel, values.ravel(), result.ravel(), board, span, *terms), pieces, cost)
        return bool(board.item(0))

    return run
