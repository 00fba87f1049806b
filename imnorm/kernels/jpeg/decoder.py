"""Decode a JPEG one row of its units at a time. A unit has a block of each colour, and the luma over it."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from imnorm.kernels.jit import Array, helper, kernel
from imnorm.kernels.jpeg.code_tables import CODES, PAIRS, fill_codes, fill_pairs
from imnorm.kernels.jpeg.dct import TILE_BLOCKS, ZIGZAG, aligned_start
from imnorm.kernels.jpeg.headers import (
    AC_CODES,
    DC_CODES,
    FRAME,
    PLACES,
    QUANTISATION,
    RESTARTS,
    SCAN,
    find_segments,
    number_at,
)
from imnorm.kernels.jpeg.huffman import BLOCK_BYTES, bytes_read, read_block, start_reading, unstuff
from imnorm.kernels.jpeg.pixels import fill_steps, interpolate, render_tile, to_rgb
from imnorm.kernels.vectors import WIDEST

_FIRST_RESTART, _END = 0xFFD0, 0xFFD9
_NARROWEST = WIDEST  # Rows are written a whole vector at a time.
_KEPT_ROWS = 32  # Of each component: interpolation looks into the row of units before.
_TILE = 65 * TILE_BLOCKS  # With a place for the junk of each block.
_OVERRUN = 7 * BLOCK_BYTES  # The end of the data is looked for only after each unit, of up to six blocks.

# For each column of a block, where in the file's order its coefficients are.
_ORDER = np.array([[ZIGZAG.index(8 * y + x) for y in range(8)] for x in range(8)], np.uint16)

# What is listed for each block of a unit: its component, its tables, its place in the first unit of a row,
# and how far that moves from unit to unit.
_COMPONENT, _DC, _AC, _LANE, _ACROSS = range(5)


class _Scratch(threading.local):
    """What has one size for all files. The tables of pairs last from one to the next."""

    def __init__(self) -> None:
        self.arrays = (
            np.empty(PLACES + 3, np.int64),
            np.empty((6, 5), np.uint16),
            np.empty((3, 8, 8, 3), np.int16),
            np.empty((8, CODES), np.uint32),
            np.zeros((4, PAIRS), np.uint8),
            np.empty(5 * _TILE, np.int16),  # The last is for the transform to work in.
        )


_scratch = _Scratch()


def decode(data: bytes, out: Array, reduction: int = 1) -> bool:
    """Fill (H, W, C) bytes with the picture. False if it is of another kind or size, or has any flaw.

    Each side is divided by `reduction`, which is 1, 2, 4 or 8, and rounded up.
    """
    height, width, channels = out.shape
    padded, done = width + -width % (8 * TILE_BLOCKS), np.zeros(1, np.uint8)
    decode_usual(
        np.frombuffer(data, np.uint8),
        out.reshape(height, -1),
        done,
        _ORDER,
        *_scratch.arrays,
        np.empty(len(data) + _OVERRUN, np.uint8),
        np.empty((channels, _KEPT_ROWS, padded), np.uint8),
        np.empty((3, padded), np.uint16),
        reduction,
    )
    return bool(done.item())


@helper
def _fill_tables(data: Array, places: Array, order: Array, steps: Array, codes: Array, pairs: Array) -> bool:
    for number in range(8):
        at, is_ac = places[DC_CODES + number], number >= 4
        if at and not fill_codes(data, at, is_ac, codes[number]):
            return False
        if at and is_ac:
            fill_pairs(data, at, codes[number], pairs[number - 4])
    for component in range(len(steps)):
        at = places[QUANTISATION + data[places[FRAME] + 8 + 3 * component]]
        numbers = np.int64(data[places[SCAN] + 2 + 2 * component])
        if not (at and data[at] and places[DC_CODES + (numbers >> 4)] and places[AC_CODES + (numbers & 3)]):
            return False
        fill_steps(data[at:], order, steps[component])
    return True


@helper
def _list_blocks(scan: Array, channels: int, across: int, down: int, blocks: Array) -> int:
    """Those of a unit. They go into four tiles: two for rows of luma blocks, and one for each colour."""
    for number in range(across * down + channels - 1):
        component, block = max(number - across * down + 1, 0), blocks[number]
        tables = scan[2 + 2 * component]
        block[_COMPONENT], block[_DC], block[_AC] = component, tables >> 4, tables & 3
        block[_LANE] = (component + 1) * _TILE if component else number // 2 * _TILE + number % 2
        block[_ACROSS] = 1 if component else across
    return across * down + channels - 1


@helper
def _read_unit(
    clean: Array, reading: Any, blocks: Array, tables: Any, levels: Array, tiles: Array, x: int
) -> tuple[bool, Any]:
    """The unit in column `x`."""
    codes, pairs = tables
    for block in blocks:
        component, own = block[_COMPONENT], (codes[block[_DC]], codes[block[_AC] + 4], pairs[block[_AC]])
        tile = tiles[block[_LANE] + x * block[_ACROSS] % TILE_BLOCKS :]
        is_sound, reading, levels[component] = read_block(clean, reading, levels[component], own, tile)
        if not is_sound:
            return False, reading
    return True, reading


@helper
def _render(
    tiles: Array, steps: Array, row: int, units: int, ends_row: bool, geometry: Any, planes: Array
) -> bool:
    """The tiles that are full after so many `units` of a row, while they are in the CPU's first cache."""
    across, down, luma_side, colour_side = geometry
    for number in range(down + len(planes) - 1):
        component = max(number - down + 1, 0)
        blocks = units if component else units * across
        if ends_row or blocks % TILE_BLOCKS == 0:
            tile = tiles[(component + 1 if component else number) * _TILE :]
            side = colour_side if component else luma_side
            top = side * (row if component else row * down + number) % _KEPT_ROWS
            left = (blocks - 1) // TILE_BLOCKS * TILE_BLOCKS
            rows = planes[component, top : top + side]
            if not render_tile(tile, steps[component], tiles[4 * _TILE :], blocks - left, rows, left):
                return False
    return True


@helper
def _write_row(planes: Array, y: int, across: int, down: int, lines: Array, out: Array) -> None:
    row, luma = out[y], planes[0, y % _KEPT_ROWS]
    if len(planes) == 1:
        for i in range(len(row)):
            row[i] = luma[i]
        return
    near = far = y // down
    if down == 2:
        far = min(max(near + (1 if y % 2 else -1), 0), (len(out) - 1) // 2)
    blue, red = planes[1, near % _KEPT_ROWS], planes[2, near % _KEPT_ROWS]
    if across == 2:
        count = (len(row) // 3 + 1) // 2
        for component in range(1, 3):
            nearer, further = planes[component, near % _KEPT_ROWS], planes[component, far % _KEPT_ROWS]
            interpolate(nearer, further, count, down == 2, lines[0], lines[component])
        blue, red = lines[1].view(np.uint8), lines[2].view(np.uint8)
    to_rgb(luma, blue, red, row)


@kernel()
def decode_usual(
    data: Array,
    out: Array,
    done: Array,
    order: Array,
    places: Array,
    blocks: Array,
    steps: Array,
    codes: Array,
    pairs: Array,
    tiles: Array,
    clean: Array,
    planes: Array,
    lines: Array,
    reduction: int,
) -> None:
    """The arrays from `places` on are scratch, sized as in `decode`. No index rests on the file alone."""
    channels, places[:], tiles[:] = len(planes), 0, 0
    at = find_segments(data, places)
    frame, scan, levels = places[FRAME], data[places[SCAN] :], places[PLACES:]
    if not at or out.shape[1] < _NARROWEST * channels:
        return
    height, width = number_at(data, frame + 1), number_at(data, frame + 3)
    if -(-height // reduction) != len(out) or -(-width // reduction) * channels != out.shape[1]:
        return
    if data[frame + 5] != channels or not _fill_tables(data, places, order, steps[:channels], codes, pairs):
        return
    across, down = divmod(number_at(data, frame + 6) & 0xFF, 16)  # The luma's blocks in a unit.
    side = 8 // reduction  # The samples that a block gives in each direction.
    if side == 1 and across > down:  # libjpeg does not interpolate these.
        return
    # Where colour is halved both ways, libjpeg reduces it less, and has nothing left to interpolate.
    finer = 2 if reduction > 1 and down == 2 else 1
    geometry = across, down, side, finer * side
    columns, rows = -(-width // (8 * across)), -(-height // (8 * down))
    interval = (number_at(data, places[RESTARTS]) if places[RESTARTS] else 0) or columns * rows
    blocks = blocks[: _list_blocks(scan, channels, across, down, blocks)]
    tiles = tiles[aligned_start(tiles) :]
    reading, tables = start_reading(), (codes, pairs)
    length = left_in_interval = intervals = written = 0
    for row in range(rows):
        for x in range(columns):
            if not left_in_interval:
                length, at = unstuff(data, at, clean)
                units_left = columns * (rows - row) - x
                marker = _END if units_left <= interval else _FIRST_RESTART + intervals % 8
                if at + 2 > len(data) or number_at(data, at) != marker:
                    return
                at, intervals, left_in_interval = at + 2, intervals + 1, min(interval, units_left)
                reading, levels[:] = start_reading(), 0
            is_sound, reading = _read_unit(clean, reading, blocks, tables, levels, tiles, x)
            left_in_interval -= 1
            unread = length - bytes_read(reading)
            if not is_sound or unread < 0 or (unread and not left_in_interval):
                return
            ends_row = x + 1 == columns
            may_be_full = ends_row or (x + 1) * across % TILE_BLOCKS == 0
            if may_be_full and not _render(tiles, steps, row, x + 1, ends_row, geometry, planes):
                return
        ready = len(out) if row == rows - 1 else side * down * (row + 1) - 1
        for y in range(written, ready):
            _write_row(planes, y, across // finer, down // finer, lines, out)
        written = ready
    done[0] = 1
