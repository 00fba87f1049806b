"""Every kernel with every set of argument types that steps and codecs give it, for compiling ahead."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy import float32, float64, int16, int32, int64, uint8, uint16, uint32, uint64

from imnorm.kernels import (
    colour,
    contrast,
    counting,
    one_picture,
    peers,
    png,
    pointwise,
    reduce,
    resample,
    resizing,
    response,
    stains,
    taps,
    tiles,
)
from imnorm.kernels.jit import Fixed, Kernel, Signature
from imnorm.kernels.jpeg import decoder, encoder

Variants = Iterator[tuple[Kernel[...], Signature]]

_LEVELS: tuple[Any, ...] = (uint8, uint16)
_FLOATS: tuple[Any, ...] = (float32, float64)
_ANY: tuple[Any, ...] = (*_FLOATS, *_LEVELS)
# An input's type and its result's. A picture's levels keep their depth.
_PICTURE_PAIRS = [(x, out) for x, out in product(_ANY, _ANY) if {x, out} != {uint8, uint16}]

# Runs of arguments that many kernels share.
_START_STOP = (int, int)
_LOW_HIGH = (float, float)
_CHANNEL_COUNTS = (Fixed(1), Fixed(3), int)


def array(dtype: Any, rank: int) -> tuple[str, int]:
    return np.dtype(dtype).char, rank


def _pointwise() -> Variants:
    for x, out in product(_ANY, _ANY):
        terms = array(float64, 3)
        yield pointwise.affine, (array(x, 1), array(out, 1), terms, int, *_LOW_HIGH, *_START_STOP)
    for x, out in _PICTURE_PAIRS:
        yield pointwise.power, (array(x, 1), array(out, 1), float, float, float, *_LOW_HIGH, *_START_STOP)
    for x, out in product(_LEVELS, _ANY):
        arrays = array(x, 1), array(out, 1), array(out, 3)
        yield pointwise.look_up, (*arrays, int, *_START_STOP)
        for lanes in (Fixed(3), int):
            yield pointwise.look_up_interleaved, (*arrays, lanes, *_START_STOP)
    flat, pieces = array(uint8, 1), (array(int64, 1), int)
    yield one_picture.standardise, (flat, array(float32, 1), *pieces, *[float] * 4, *_START_STOP)
    for out in (array(uint8, 1), array(float32, 1)):
        yield one_picture.stretch, (flat, out, *pieces, flat, float, float, *_LOW_HIGH, *_START_STOP)


def _statistics() -> Variants:
    found = array(float64, 4)
    for x in _ANY:
        sums = array(uint32 if x is uint8 else float64, 2)
        yield reduce.moments, (array(x, 2), found, int, *_START_STOP)
        yield reduce.moments_interleaved, (array(x, 2), found, sums, int, *_START_STOP)
        yield reduce.extremes, (array(x, 2), found, array(x, 2), int, *_START_STOP)
        yield reduce.all_usual, (array(x, 1), int, array(int64, 1), *_LOW_HIGH, float, array(uint8, 1))
    for x in _LEVELS:
        yield reduce.level_extremes, (array(x, 2), array(float64, 3))
    yield reduce.mend_moments, (array(float64, 2), found, int, *_START_STOP)
    yield reduce.merge_moments, (found, array(float64, 3))


def _histograms() -> Variants:
    x: Any
    counts, bins = array(int64, 3), array(float64, 3)
    for x, lanes in [*product([uint8], (6, 8)), *product([uint16], (1, 2, 3, 4))]:
        yield counting.count_interleaved, (array(x, 1), array(uint32, 2), Fixed(lanes), *_START_STOP)
    yield counting.add_lanes, (array(uint32, 2), array(int64, 2))
    yield counting.figures_of_counts, (counts, bins, bins, float)
    for x in _ANY:
        yield counting.count_bins, (array(x, 1), counts, bins, int, *_START_STOP)
        yield counting.count_digits, (array(x, 1), counts, array(uint64, 2), int, int, int)
    for x, bits in ((float32, uint32), (float64, uint64)):
        yield counting.count_and_vote, (array(x, 1), counts, array(bits, 3), counts, bins, int, *_START_STOP)
    for x in _LEVELS:
        yield counting.count_tails, (array(x, 1), array(int64, 1), int, int)
        planes, maps = array(x, 3), array(x, 4)
        yield tiles.tile_maps, (planes, maps, array(int32, 1), int, int, int, int, *_START_STOP)
        yield tiles.blend_tiles, (planes, maps, planes, array(x, 2), int, int, int, int, *_START_STOP)


def _colour() -> Variants:
    # A picture's type, its new luma's and its result's. The new luma is float64 or the picture's type.
    shifts: list[tuple[Any, ...]] = [(x, float64, out) for x, out in _PICTURE_PAIRS]
    shifts += [(x, x, out) for x, out in _PICTURE_PAIRS if x is not float64]
    for step in (Fixed(1), Fixed(3)):
        for x, out in _PICTURE_PAIRS:
            yield colour.luma, (array(x, 2), array(out, 2), step, *_LOW_HIGH, *_START_STOP)
        for x, new, out in shifts:
            arrays = array(x, 2), array(x, 2), array(new, 2), array(out, 2)
            yield colour.shift_luma, (*arrays, step, *_LOW_HIGH, *_START_STOP)
    flat, rows = array(uint8, 1), array(uint8, 2)
    yield colour.count_luma, (flat, array(uint32, 1), rows, *_START_STOP)
    yield colour.look_up_luma, (flat, flat, flat, rows, *_START_STOP)
    for x in _LEVELS:
        yield peers.fixed_point_luma, (array(x, 1), array(x, 1), *_START_STOP)
        yield peers.replace_luma, (array(x, 1), array(x, 1), array(x, 1), *_START_STOP)


def _contrast() -> Variants:
    for side, channels in product(range(1, contrast.WIDEST_FOR_BYTES + 1, 2), _CHANNEL_COUNTS):
        planes = array(uint8, 3), array(float32, 3)
        yield contrast.normalise_bytes, (*planes, array(int32, 2), Fixed(side), channels, float, *_START_STOP)
    weights, pivots, floors = array(float64, 1), array(float64, 3), array(float64, 1)
    scratch = array(float64, 3), array(float64, 2), array(float64, 2)
    for x, out in product(_ANY, _FLOATS):
        arrays = array(x, 4), array(x, 4), array(out, 4), weights, pivots, floors, *scratch
        yield contrast.window_statistics, (*arrays, int, int, int, *_START_STOP)


def _response() -> Variants:
    for x, square in product(_FLOATS, (Fixed(0), Fixed(1))):
        lines, flat, window = array(x, 2), array(x, 1), (int, int, int, square, int)
        yield response.respond, (lines, lines, lines, flat, flat, *window, *_START_STOP)
        yield response.window_sums, (lines, lines, *window, *_START_STOP)


def _resampling() -> Variants:
    starts, line, exact = array(int64, 1), array(float64, 1), array(float64, 2)
    for (x, out), channels in product(_PICTURE_PAIRS, _CHANNEL_COUNTS):
        arrays = array(x, 3), array(out, 3), starts, exact, starts, exact, line
        yield resample.resample, (*arrays, channels, *_LOW_HIGH, *_START_STOP)
    yield taps.raw_windows, (line, starts, exact)
    arithmetic: Any
    for arithmetic in (int32, float64):
        yield taps.tabulate, (line, starts, array(arithmetic, 2), line)
    fused: list[tuple[Any, ...]] = [*product([uint8], (uint8, float32), (float32, int32), _CHANNEL_COUNTS)]
    fused += [(x, x, float64, int) for x in (uint16, float32, float64)]
    for x, out, arithmetic, channels in fused:
        row, rows = array(arithmetic, 1), array(arithmetic, 2)
        given, scratch = (
            (array(x, 4), array(out, 4), exact, exact),
            (starts, rows, starts, rows, exact, row, row, rows),
        )
        yield resizing.resize, (*given, *scratch, channels, *_LOW_HIGH, *_START_STOP)
    for x, arithmetic in [(uint8, int32), *product((uint8, uint16, float32), [float32])]:
        tables = starts, array(arithmetic, 2)
        yield resample.as_opencv, (array(x, 4), array(float32, 4), *tables, *tables, float, *_START_STOP)
    for width in (*map(Fixed, range(1, 5)), int):
        yield resample.pick, (array(uint8, 3), array(uint8, 3), starts, starts, width, *_START_STOP)
    for channels in (Fixed(2), Fixed(4)):
        yield resample.premultiply, (array(uint8, 1), array(uint8, 1), channels, *_START_STOP)
        yield resample.unpremultiply, (array(uint8, 1), channels, *_START_STOP)
    maps, offsets = array(float64, 4), array(float64, 1)
    yield resample.correlate, (maps, maps, offsets, maps, *_START_STOP)


def _stains() -> Variants:
    planes, line = array(float64, 2), array(float64, 1)
    for x in _ANY:
        yield stains.unpack, (array(x, 1), int, int, float, line, planes, line)
    for x, out in _PICTURE_PAIRS:
        yield stains.pack, (array(x, 1), array(out, 1), int, int, float, planes, line, *_LOW_HIGH)
    yield stains.mix, (planes, planes)
    for curve in (stains.lab_curve, stains.undo_lab_curve, stains.srgb_curve):
        yield curve, (line,)


def _png() -> Variants:
    images, rows, zeros = array(uint8, 3), array(uint8, 2), array(uint8, 1)
    for pixel_bytes in (1, 2, 3, 4, 6, 8):
        yield png.unfilter, (images, zeros, images, Fixed(pixel_bytes), array(int64, 1))
    yield png.filter_rows, (rows, zeros, rows, int, int)


def _jpeg() -> Variants:
    given = array(uint8, 1), array(uint8, 2), array(uint8, 1), array(uint16, 2)
    tables = array(int64, 1), array(uint16, 2), array(int16, 4), array(uint32, 2), array(uint8, 2)
    scratch: Signature = array(int16, 1), array(uint8, 1), array(uint8, 3), array(uint16, 2)
    yield decoder.decode_usual, (*given, *tables, *scratch, int)
    rows, line, number = array(uint8, 2), array(uint8, 1), array(int64, 1)
    codes = array(uint16, 3), array(uint32, 2), array(uint32, 2)
    scratch = rows, rows, array(int16, 1), array(uint64, 1), number, array(uint32, 1), line
    yield encoder.encode_usual, (rows, line, number, *codes, *scratch)


def variants() -> Variants:
    for family in (_pointwise, _statistics, _histograms, _colour, _contrast, _response, _resampling, _png):
        yield from family()
    yield from _stains()
    yield from _jpeg()


KERNELS = list(dict.fromkeys(kernel for kernel, _ in variants()))
