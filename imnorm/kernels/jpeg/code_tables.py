"""The tables in which the next bits of a JPEG's data are looked up: for one symbol, or for two at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from imnorm.kernels.jit import Array, helper
from imnorm.kernels.vectors import bit_count

END_OF_BLOCK = 80  # A step that leaves any block, and further than a run of zeros could.
_SIXTEEN_ZEROS = 0xF0

# An entry says what a symbol does. Its lowest byte has how many bits its code and its value take together,
# the next how many coefficients further on the value lies, and the rest which of those bits are the value's.
# An entry of 0 is no code at all.
_STEP_AT, _MASK_AT = 8, 16

# A table of codes begins with an entry for each pattern of the first bits. For longer codes it then has, by
# length, where their 16-bit patterns end and where their entries end; and last, those entries.
_CODE_BITS = 9
_PATTERN_ENDS = 1 << _CODE_BITS
_ENTRY_ENDS = _PATTERN_ENDS + 17
_ENTRIES = _ENTRY_ENDS + 17
CODES = _ENTRIES + 256

# A table of pairs has a row of bytes for each field, so that the fields which the next look-up waits for stay
# in the CPU's first cache. They say what the first symbol does, and what both do together. The second value
# is the sum of all the bits that both take and of a bias, which has 16 bits and is indexed as such.
PAIR_BITS = 11
_PATTERNS = 1 << PAIR_BITS
TAKEN, STEP, FIRST_TAKEN, FIRST_STEP, FIRST_VALUE = (np.uint64(row * _PATTERNS) for row in range(5))
BIAS = np.uint64(5 * _PATTERNS // 2)
_SOURCE = 7 * _PATTERNS  # Last comes the file's own table, which the next file often has too.
PAIRS = _SOURCE + 320
_MOST_TAKEN = (56 - PAIR_BITS) // 2  # One refill lasts for two pairs and the next pattern.


@helper
def fill_codes(data: Array, at: int, is_ac: bool, codes: Array) -> bool:
    """`at` is where the file counts the codes of each length. Their symbols follow."""
    symbols, pattern, entries = at + 16, 0, _ENTRIES
    codes[:_PATTERN_ENDS] = 0
    for length in range(1, 17):
        for _ in range(data[at + length - 1]):
            symbol, end = np.int64(data[symbols]), pattern + (1 << 16 - length)
            zeros, size = symbol >> 4, symbol & 15
            if end >= 1 << 16 or (zeros and not is_ac):
                return False
            step = zeros + 1 if size or symbol == _SIXTEEN_ZEROS else END_OF_BLOCK
            codes[entries] = entry = ((1 << size) - 1) << _MASK_AT | step << _STEP_AT | length + size
            if length <= _CODE_BITS:
                codes[pattern >> 16 - _CODE_BITS : end >> 16 - _CODE_BITS] = entry
            symbols, pattern, entries = symbols + 1, end, entries + 1
        codes[_PATTERN_ENDS + length], codes[_ENTRY_ENDS + length] = pattern, entries
    return True


@helper
def entry_for(bits: Any, codes: Array) -> Any:
    entry, pattern = codes[bits >> 64 - _CODE_BITS], np.int64(bits >> 48)
    if not entry and pattern < codes[_PATTERN_ENDS + 16]:
        length = _CODE_BITS + 1
        for shorter in range(_CODE_BITS + 1, 16):
            length += pattern >= codes[_PATTERN_ENDS + shorter]
        from_last = codes[_PATTERN_ENDS + length] - 1 - pattern >> 16 - length
        entry = codes[np.uint64(codes[_ENTRY_ENDS + length] - 1 - from_last)]
    return np.uint64(entry)


@helper
def taken_by(entry: Any) -> Any:
    return np.uint64(np.uint8(entry))


@helper
def step_of(entry: Any) -> Any:
    return np.uint64(np.uint8(entry >> _STEP_AT))


@helper
def first_bits(bits: Any, count: Any) -> Any:
    return np.int64(bits >> (-np.int64(count) & 63))


@helper
def value_of(bits: Any, entry: Any) -> Any:
    """The lower half of the values of each size stands for the negative ones."""
    mask = np.int64(entry >> _MASK_AT)
    raw = first_bits(bits, taken_by(entry)) & mask
    return raw - (mask if raw + raw <= mask else 0)


@helper
def _fits(before: Any, entry: Any) -> Any:
    """Whether a pattern has room for the symbol's code and its value's sign, after so many bits."""
    taken: Any = np.int64(before + taken_by(entry))
    return entry != 0 and taken <= min(PAIR_BITS + np.int64(bit_count(entry >> _MASK_AT + 1)), _MOST_TAKEN)


@helper
def fill_pairs(data: Array, at: int, codes: Array, pairs: Array) -> None:
    """For the table at `at`, whose `codes` are filled. `pairs` has zeros, or is from an earlier call."""
    size = 16
    for length in range(16):
        size += data[at + length]
    is_known = True
    for i in range(size):
        is_known &= pairs[_SOURCE + i] == data[at + i]
        pairs[_SOURCE + i] = data[at + i]
    if not is_known:
        for pattern in range(_PATTERNS):
            _fill_pair(np.uint64(pattern), codes, pairs)


@helper
def _fill_pair(pattern: Any, codes: Array, pairs: Array) -> None:
    """A lone symbol stands as the second, after a zero that does no harm. If none fits, no bit is taken."""
    bits = pattern << 64 - PAIR_BITS
    first = entry_for(bits, codes)
    taken, step, value = taken_by(first), step_of(first), value_of(bits, first)
    second = entry_for(bits << taken, codes)
    pairs[FIRST_TAKEN + pattern], pairs[FIRST_STEP + pattern] = taken, 1 if step == END_OF_BLOCK else step
    pairs[FIRST_VALUE + pattern] = 0
    if not _fits(np.uint64(0), first):
        taken = np.uint64(0)
    elif step != END_OF_BLOCK and _fits(taken, second) and value == np.int8(value):
        pairs[FIRST_VALUE + pattern], value = value, value_of(bits << taken, second)
        taken, step = taken + taken_by(second), step + step_of(second)
    pairs[TAKEN + pattern], pairs[STEP + pattern] = taken, step
    pairs.view(np.int16)[BIAS + pattern] = value - first_bits(bits, taken)
