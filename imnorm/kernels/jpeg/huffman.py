"""From coded bytes to the coefficients of a block.

libjpeg branches on each symbol, and in a detailed photograph the CPU guesses many of those branches wrong.
Here one look into a table mostly gives two whole coefficients, and no branch depends on what they are.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from imnorm.kernels.jit import Array, helper
from imnorm.kernels.vectors import load, lowest_bit, nonzero_bits, store

# The next bits of the data, from the highest on; how many of those count; and the byte that follows them.
Reading = tuple[Any, Any, Any]

# An entry says what a symbol does: how many bits its code and its value take together, how many coefficients
# further on the value lies, and which of those bits are the value's. An entry of 0 is no code at all.
_TAKEN, _STEP, _MASK = 0, 8, 16  # Each field's lowest bit.
# The entry of a pair is that of both symbols as one, with these fields for the first alone.
_FIRST_TAKEN, _FIRST_STEP, _FIRST_VALUE = 32, 40, 48

# A table has an entry for each pattern of the first bits. After those, a table of codes lists the longer
# codes: where each one's range of 16-bit patterns ends, and then their entries.
_PAIR_BITS, _CODE_BITS = 11, 9
_LONG_ENDS = 1 << _CODE_BITS
_LONG_ENTRIES = _LONG_ENDS + 257
PAIRS, CODES = 1 << _PAIR_BITS, _LONG_ENTRIES + 257

_END_OF_BLOCK = 80  # A step that leaves any block, and further than a run of zeros could.
_SIXTEEN_ZEROS = 0xF0
INDICES = 63 + 16 + _END_OF_BLOCK  # How far two steps can lead.
BLOCK_BYTES = 256  # No block takes more: each of its 64 symbols has at most 16 bits, and 15 for its value.


@helper
def fill_codes(data: Array, at: int, is_ac: bool, codes: Array) -> bool:
    """`at` is where the file counts the codes of each length. Their symbols follow."""
    symbols, pattern, long_codes = at + 16, 0, 0
    codes[:] = 0
    for length in range(1, 17):
        for _ in range(data[at + length - 1]):
            symbol, end = np.int64(data[symbols]), pattern + (1 << 16 - length)
            zeros, size = symbol >> 4, symbol & 15
            if end >= 1 << 16 or (zeros and not is_ac):
                return False
            step = zeros + 1 if size or symbol == _SIXTEEN_ZEROS else _END_OF_BLOCK
            entry = ((1 << size) - 1) << _MASK | step << _STEP | length + size
            if length <= _CODE_BITS:
                codes[pattern >> 16 - _CODE_BITS : end >> 16 - _CODE_BITS] = entry
            else:
                codes[_LONG_ENDS + long_codes], codes[_LONG_ENTRIES + long_codes] = end, entry
                long_codes += 1
            symbols, pattern = symbols + 1, end
    codes[_LONG_ENDS + long_codes] = 1 << 16
    return True


@helper
def _entry_for(bits: Any, codes: Array) -> Any:
    entry = codes[bits >> 64 - _CODE_BITS]
    if not entry:
        index = _LONG_ENDS
        while bits >> 48 >= codes[index]:
            index += 1
        entry = codes[index + _LONG_ENTRIES - _LONG_ENDS]
    return np.uint64(entry)


@helper
def _field(entry: Any, lowest_bit: int) -> Any:
    return np.uint64(np.uint8(entry >> lowest_bit))


@helper
def _value_of(bits: Any, entry: Any) -> Any:
    """The lower half of the values of each size stands for the negative ones."""
    mask = np.int64(np.uint32(entry) >> _MASK)
    raw = np.int64(bits >> (-np.int64(entry) & 63)) & mask
    return raw - (mask if raw + raw <= mask else 0)


@helper
def _alone(entry: Any) -> Any:
    """As a pair whose first symbol takes the same bits and leads to the same place."""
    return entry | np.uint64(np.uint16(entry)) << _FIRST_TAKEN


@helper
def fill_pairs(codes: Array, pairs: Array) -> None:
    """A pattern has a pair if it holds the first symbol and the second one's code."""
    for pattern in range(PAIRS):
        bits = np.uint64(pattern) << 64 - _PAIR_BITS
        first = _entry_for(bits, codes)
        second = _entry_for(bits << _field(first, _TAKEN), codes)
        both = second + np.uint64(np.uint16(first))
        if first and second and _has_code(both) and _field(first, _STEP) != _END_OF_BLOCK:
            value = np.uint64(_value_of(bits, first))
            pairs[pattern] = both | np.uint64(np.uint16(first)) << _FIRST_TAKEN | value << _FIRST_VALUE
        else:
            pairs[pattern] = _alone(first) if _has_code(first) else np.uint64(0)


@helper
def _has_code(entry: Any) -> Any:
    """Whether all that it takes beyond a pattern of a table of pairs is its value."""
    beyond: Any = max(np.int64(_field(entry, _TAKEN)) - _PAIR_BITS, 0)
    return np.int64(entry >> _MASK) + 1 >> beyond != 0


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
def _word_at(data: Array, at: Any) -> Any:
    """Eight bytes, the first one highest. The compiler makes one load of them."""
    word = np.uint64(0)
    for i in range(8):
        word |= np.uint64(data[at + np.uint64(i)]) << np.uint64(56 - 8 * i)
    return word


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
    more = _word_at(clean, at) >> (count & np.uint64(63))
    return bits | more, count | np.uint64(56), at + ((count ^ np.uint64(63)) >> 3)


@helper
def read_block(
    clean: Array, reading: Reading, level: int, tables: Any, tile: Array, lane: Any
) -> tuple[bool, Reading, int]:
    """Whether there was a sound block, the reading after it, and its level, which is coded as a change.

    It goes into one lane of a `tile` of zeros. `order` says where each index lies; those past 63 get junk.
    """
    dc, ac, pairs, order = tables
    bits, count, at = _refilled(clean, *reading)
    entry = _entry_for(bits, dc)
    tile[lane] = level = level + _value_of(bits, entry)
    bits, count = bits << (entry & np.uint64(63)), count - _field(entry, _TAKEN)
    pair, index = pairs[bits >> 64 - _PAIR_BITS], np.uint64(0)
    while entry:
        bits, count, at = _refilled(clean, bits, count, at)
        if not pair:
            entry = pair = _alone(_entry_for(bits, ac))
        first, index = index + _field(pair, _FIRST_STEP), index + _field(pair, _STEP)
        # The next pair is looked up first, since a load may have to wait for an earlier store.
        following = pairs[bits << (pair & np.uint64(63)) >> 64 - _PAIR_BITS]
        first_place, place = lane + order[first], lane + order[index]
        tile[first_place], tile[place] = pair >> _FIRST_VALUE, _value_of(bits, pair)
        if index >= 63:
            ends_early = first >= 63  # The second symbol is the next block's.
            taken = _field(pair, _FIRST_TAKEN if ends_early else _TAKEN)
            index = first if ends_early else index
            return index == 63 or index >= _END_OF_BLOCK, (bits << taken, count - taken, at), level
        bits, count, pair = bits << (pair & np.uint64(63)), count - _field(pair, _TAKEN), following
    return False, reading, level
