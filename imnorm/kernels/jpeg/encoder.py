"""Encode RGB as a baseline JPEG's scan at 4:2:0, one row of its units at a time.

Unlike libjpeg, it transforms many blocks at once, and one look into a table gives all the bits of a
coefficient.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imnorm.kernels.jit import Array, helper, kernel
from imnorm.kernels.jpeg.coefficients import halve, quantise_tile, to_ycbcr
from imnorm.kernels.jpeg.dct import TILE_BLOCKS, ZIGZAG, aligned_start
from imnorm.kernels.jpeg.huffman import BLOCK_BYTES, copy_until_ff
from imnorm.kernels.vectors import WIDEST, lowest_bit

# The bits so far, the latest lowest; how many of those make no whole byte yet; and that byte's place.
Writing = tuple[Any, Any, Any]

_ONE = np.uint64(1)  # A plain 1 would make a float of an unsigned sum.
_TILE = 64 * TILE_BLOCKS
_RUNS, _VALUES, _CHANGES = 16, 1 << 11, 1 << 12  # Of zeros, of a coefficient, and of a block's level.
_END_OF_BLOCK, _SIXTEEN_ZEROS = 0, 15  # These runs, before a value of 0, have those meanings.
_LENGTH_BITS = 5  # An entry has the bits to write, and below them their number.


class Tables(NamedTuple):
    """Each has one part for luma and one for colour."""

    dividing: Array  # See `coefficients`.
    changes: Array  # An entry for each change in level.
    values: Array  # An entry for each value and each run of zeros before it.

    @classmethod
    def of(cls, steps: Sequence[bytes], dc_codes: Sequence[bytes], ac_codes: Sequence[bytes]) -> Tables:
        """From the tables as a file holds them."""
        return cls(
            np.array([list(map(_dividing, ZIGZAG, each)) for each in steps], np.uint16),
            np.array([_entries(each, _CHANGES, 1) for each in dc_codes]),
            np.array([_entries(each, _VALUES, _RUNS) for each in ac_codes]),
        )


def _dividing(place: int, step: int) -> tuple[int, int, int, int]:
    """The transform leaves a factor of 8. Multiplying and shifting is exact for values below 2¹⁵."""
    divisor = 8 * step
    shift = (divisor - 1).bit_length() - 1
    return place * TILE_BLOCKS, divisor // 2, -(-(1 << 16 + shift) // divisor), shift


def _entries(table: bytes, count: int, runs: int) -> Array:
    """For `count` values in two's complement. `table` counts the codes by length, and lists the symbols."""
    codes, lengths, symbols = np.zeros(256, np.uint32), np.zeros(256, np.uint32), iter(table[16:])
    code = 0
    for length in range(1, 17):
        for _ in range(table[length - 1]):
            symbol = next(symbols)
            codes[symbol], lengths[symbol], code = code, length, code + 1
        code *= 2
    values = np.roll(np.arange(-count // 2, count // 2), count // 2)[:, None]
    sizes = np.frexp(values)[1]
    bits = (values - (values < 0)) & ((1 << sizes) - 1)
    which = 16 * np.arange(runs) + sizes
    entries = (codes[which] << sizes | bits) << _LENGTH_BITS | lengths[which] + sizes
    return entries.astype(np.uint32).ravel()


def encode(pixels: Array, tables: Tables) -> Array | None:
    """The coded data of (H, W, 3) bytes. None if they are very narrow, or shrink by less than half."""
    height, width, _ = pixels.shape
    if width < WIDEST:
        return None
    padded = width + -width % (16 * TILE_BLOCKS)
    clean = np.empty(padded // 16 * 6 * BLOCK_BYTES + 8, np.uint8)  # For a row of units.
    out, length = np.empty(pixels.size // 2 + 2 * len(clean), np.uint8), np.zeros(1, np.int64)
    encode_usual(
        np.ascontiguousarray(pixels).reshape(height, -1),
        out,
        length,
        *tables,
        np.empty((32, padded), np.uint8),
        np.empty((4, padded), np.uint8),
        np.empty(6 * _TILE, np.int16),
        np.empty(4 * TILE_BLOCKS, np.uint64),
        np.zeros(3, np.int64),
        np.empty(6 * 64 + 2, np.uint32),
        clean,
    )
    return out[: length.item()] if length.item() else None


@helper
def _fill_planes(pixels: Array, row: int, lines: Array, planes: Array) -> None:
    """Sixteen rows of luma, and eight of each colour. Below the picture, each repeats its last."""
    height, count = len(pixels), -(-pixels.shape[1] // 48) * 8
    for y in range(8):
        upper = 16 * row + 2 * y
        if upper < height:
            for half in range(2):
                source = pixels[min(upper + half, height - 1)]
                to_ycbcr(source, planes[2 * y + half], lines[half], lines[2 + half])
        else:
            for i in range(2 * count):
                planes[2 * y, i] = planes[2 * y + 1, i] = planes[2 * y - 1, i]
        for colour in range(2):
            halve(lines[2 * colour], lines[2 * colour + 1], count, planes[16 + 8 * colour + y])


@helper
def _list_values(values: Array, block: Array, used: Any, entries: Array, count: Any) -> Any:
    """Append an entry for each later coefficient in one lane of a tile. Gives the new `count`."""
    last, left = np.uint64(0), used >> _ONE
    while left:
        index = lowest_bit(left)
        zeros, last = index - last, index + _ONE
        while zeros >= _RUNS:
            entries[count], count, zeros = values[_SIXTEEN_ZEROS], count + _ONE, zeros - np.uint64(_RUNS)
        value = np.uint64(block[last * np.uint64(TILE_BLOCKS)] & _VALUES - 1)
        entries[count], count = values[value * np.uint64(_RUNS) + zeros], count + _ONE
        left &= left - _ONE
    entries[count] = values[_END_OF_BLOCK]
    return count + np.uint64(last != 63)


@helper
def _write(entries: Array, count: Any, clean: Array, writing: Writing) -> Writing:
    """Two at a time, whose bits always fit a word."""
    bits, pending, at = writing
    entries[count] = 0
    for two in range(np.int64(count + _ONE) >> 1):
        for i in range(2):
            entry = np.uint64(entries[np.uint64(2 * two + i)])
            length = entry & np.uint64((1 << _LENGTH_BITS) - 1)
            bits, pending = bits << length | entry >> np.uint64(_LENGTH_BITS), pending + length
        word = bits << np.uint64(-np.int64(pending) & 63)
        for i in range(8):  # The compiler makes one store of them.
            clean[at + np.uint64(i)] = word >> np.uint64(56 - 8 * i)
        pending, at = pending & np.uint64(7), at + (pending >> np.uint64(3))
    return bits, pending, at


@helper
def _stuff(clean: Array, out: Array, length: int) -> int:
    """Append the bytes, with a zero after each 0xFF."""
    at = 0
    while True:
        count = copy_until_ff(clean[at:], out[length:])
        at, length = at + count, length + count
        if at == len(clean):
            return length
        out[length], out[length + 1] = 0xFF, 0
        at, length = at + 1, length + 2


@kernel()
def encode_usual(
    pixels: Array,
    out: Array,
    done: Array,
    dividing: Array,
    changes: Array,
    values: Array,
    planes: Array,
    lines: Array,
    tiles: Array,
    used: Array,
    levels: Array,
    entries: Array,
    clean: Array,
) -> None:
    """`done` gets the length. The arrays from `planes` on are scratch, sized as in `encode`."""
    across, down = -(-pixels.shape[1] // 24), -(-len(pixels) // 8)  # Blocks of luma.
    columns, rows = (across + 1) // 2, (down + 1) // 2
    tiles = tiles[aligned_start(tiles) :]
    writing, length = (np.uint64(0), np.uint64(0), np.uint64(0)), 0
    for row in range(rows):
        _fill_planes(pixels, row, lines, planes)
        for x in range(columns):
            listed = np.uint64(0)
            for number in range(6):  # Two blocks in each of two rows of luma, and one of each colour.
                is_colour, strip = int(number >= 4), max(number // 2, number - 2)
                column, blocks = (x, columns) if is_colour else (2 * x + number % 2, across)
                lane, tile = column % TILE_BLOCKS, tiles[strip * _TILE :]
                own_used = used[strip * TILE_BLOCKS :]
                if not lane:
                    samples, count = planes[8 * strip : 8 * strip + 8], min(blocks - column, TILE_BLOCKS)
                    quantise_tile(
                        samples, column, count, dividing[is_colour], tiles[4 * _TILE :], tile, own_used
                    )
                component = np.uint64(max(strip - 1, 0))
                change, marks = 0, np.uint64(0)  # A block outside the picture repeats the last level.
                if is_colour or (column < across and 2 * row + strip < down):
                    change, marks = tile[lane] - levels[component], own_used[lane]
                    levels[component] += change
                entries[listed] = changes[is_colour, change & _CHANGES - 1]
                listed = _list_values(values[is_colour], tile[lane:], marks, entries, listed + _ONE)
            if row == rows - 1 and x == columns - 1:  # Ones fill the last byte.
                entries[listed], listed = 0x7F << _LENGTH_BITS | 7, listed + _ONE
            writing = _write(entries, listed, clean, writing)
        bits, count, whole = writing
        if length + 2 * whole > len(out):
            return
        writing, length = (bits, count, np.uint64(0)), _stuff(clean[:whole], out, length)
    done[0] = length
