"""From coded bytes to the coefficients of a block.

libjpeg branches on each symbol, and in a detailed photograph the CPU guesses many of those branches wrong.
Here one look into a table mostly gives two whole coefficients, and no branch depends on what they are.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from imnorm.kernels.jit import Array, helper
from imnorm.kernels.jpeg.code_tables import (
    BIAS,
    END_OF_BLOCK,
    FIRST_STEP,
    FIRST_TAKEN,
    FIRST_VALUE,
    PAIR_BITS,
    STEP,
    TAKEN,
    entry_for,
    first_bits,
    step_of,
    taken_by,
    value_of,
)
from imnorm.kernels.jpeg.dct import TILE_BLOCKS
from imnorm.kernels.vectors import big_endian_word, load, lowest_bit, nonzero_bits, store

# The next bits of the data, from the highest on; how many of those count; and the byte that follows them.
Reading = tuple[Any, Any, Any]

BLOCK_BYTES = 256  # No block takes more: each of its 64 symbols has at most 16 bits, and 15 for its value.
_ROW, _JUNK = np.uint64(TILE_BLOCKS), np.uint64(64)


@helper
def unstuff(data: Array, at: int, clean: Array) -> tuple[int, int]:
    """Copy the coded bytes without the zero after each 0xFF. Gives their number, and the marker's place."""
    length = 0
    while at + 2 < len(data):
        source, target = data[at:], clean[length:]
        count = copy_until_ff(source[:-2], target)
        at, length = at + count, length + count
        if data[at] != 0xFF or data[at + 1]:
            break
        clean[length] = 0xFF
        at, length = at + 2, length + 1
    return length, at


@helper
def copy_until_ff(source: Array, target: Array) -> int:
    """How many bytes come before the first 0xFF. A few more may be copied."""
    whole = len(source) & -32
    for at in range(0, whole, 32):
        some = load(source, at, 32)
        store(target, at, (some,))
        found = nonzero_bits(max(some, 0xFE) - 0xFE)
        if found:
            return at + int(np.int64(lowest_bit(found)))
    rest, copy = source[whole:], target[whole:]
    for at in range(len(rest)):
        if rest[at] == 0xFF:
            return whole + at
        copy[at] = rest[at]
    return len(source)


@helper
def start_reading() -> Reading:
    return np.uint64(0), np.uint64(0), np.uint64(0)


@helper
def bytes_read(reading: Reading) -> Any:
    _, count, at = reading
    return np.int64(at - (count >> 3))


@helper
def _refilled(clean: Array, bits: Any, count: Any, at: Any) -> Reading:
    """With 56 bits or more."""
    more = big_endian_word(clean, at) >> (count & np.uint64(63))
    return bits | more, count | np.uint64(56), at + ((count ^ np.uint64(63)) >> 3)


@helper
def _after(taken: Any, bits: Any, count: Any, at: Any) -> Reading:
    return bits << (taken & np.uint64(63)), count - taken, at


@helper
def _ends_soundly(index: Any) -> Any:
    return index == 63 or index >= END_OF_BLOCK


@helper
def read_block(
    clean: Array, reading: Reading, level: int, tables: Any, tile: Array
) -> tuple[bool, Reading, int]:
    """Whether there was a sound block, the reading after it, and its level, which is coded as a change.

    It goes into the first lane of a `tile` of zeros, in the file's order. Up to 15 rows after those get junk.
    """
    dc, ac, pairs = tables
    bits, count, at = _refilled(clean, *reading)
    entry = entry_for(bits, dc)
    tile[0] = level = level + value_of(bits, entry)
    bits, count, at = _after(taken_by(entry), bits, count, at)
    index, biases = np.uint64(0), pairs.view(np.int16)
    while entry:
        pattern = bits >> 64 - PAIR_BITS  # Taken before the refill, so that the look-up need not wait for it.
        bits, count, at = _refilled(clean, bits, count, at)
        for _ in range(2):
            taken = np.uint64(pairs[TAKEN + pattern])
            if not taken:
                bits, count, at = _refilled(clean, bits, count, at)
                entry = entry_for(bits, ac)
                index += step_of(entry)
                tile[min(index, _JUNK) * _ROW] = value_of(bits, entry)
                bits, count, at = _after(taken_by(entry), bits, count, at)
                if index >= 63:
                    return _ends_soundly(index), (bits, count, at), level
                break
            value = first_bits(bits, taken) + biases[BIAS + pattern]
            first, index = index + pairs[FIRST_STEP + pattern], index + pairs[STEP + pattern]
            tile[first * _ROW] = np.int8(pairs[FIRST_VALUE + pattern])
            if index >= 63:
                tile[min(index, _JUNK) * _ROW] = value
                ends_early = first >= 63  # The second symbol is the next block's.
                taken = np.uint64(pairs[(FIRST_TAKEN if ends_early else TAKEN) + pattern])
                return _ends_soundly(first if ends_early else index), _after(taken, bits, count, at), level
            tile[index * _ROW] = value
            bits, count, at = _after(taken, bits, count, at)
            pattern = bits >> 64 - PAIR_BITS
    return False, reading, level
