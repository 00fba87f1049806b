"""Find a JPEG's frame, tables and scan. Only what libjpeg takes without a word is accepted."""

from __future__ import annotations

import numpy as np

from imnorm.kernels.jit import Array, helper

# Where the body of each segment or table begins in the file; 0 until it is found.
# There are four of each table, by their numbers.
QUANTISATION, DC_CODES, AC_CODES = 0, 4, 8
FRAME, SCAN, RESTARTS = 12, 13, 14
PLACES = 15

_BASELINE, _EXTENDED, _HUFFMAN, _SCAN, _QUANTISATION, _RESTARTS = 0xC0, 0xC1, 0xC4, 0xDA, 0xDB, 0xDD
_FIRST_APP, _ADOBE, _LAST_APP, _COMMENT = 0xE0, 0xEE, 0xEF, 0xFE
_YCBCR = 1  # Adobe's code.
_LONGEST_SIDE = 65500


@helper
def number_at(data: Array, at: int) -> int:
    return np.int64(data[at]) << 8 | np.int64(data[at + 1])  # type: ignore[return-value]


@helper
def find_segments(data: Array, places: Array) -> int:
    """Fill `places`, and give where the coded data begins, or 0."""
    at = 2
    while at + 4 <= len(data) and data[at] == 0xFF:
        marker, body, end = data[at + 1], at + 4, at + 2 + number_at(data, at + 2)
        if end < body or end > len(data):
            return 0
        if marker == _SCAN:
            places[SCAN] = body
            return end if places[FRAME] and _is_one_whole_scan(data, places[FRAME], body, end) else 0
        if marker in (_BASELINE, _EXTENDED):
            is_usual = not places[FRAME] and _is_usual_frame(data, body, end)
            places[FRAME] = body
        elif marker in (_QUANTISATION, _HUFFMAN):
            is_usual = _find_tables(data, body, end, marker == _HUFFMAN, places)
        elif marker == _RESTARTS:
            is_usual = end == body + 2
            places[RESTARTS] = body
        elif marker == _ADOBE:
            is_usual = end >= body + 12 and data[body + 11] == _YCBCR
        else:
            is_usual = _FIRST_APP <= marker <= _LAST_APP or marker == _COMMENT
        if not is_usual:
            return 0
        at = end
    return 0


@helper
def _find_tables(data: Array, at: int, end: int, are_codes: bool, places: Array) -> bool:
    while at + 17 <= end:
        kind, number = data[at] >> 4, data[at] & 15
        if number > 3 or kind > (1 if are_codes else 0):
            return False
        size = 64
        if are_codes:
            size = 16
            for length in range(1, 17):
                size += data[at + length]
        if size > 16 + 256:
            return False
        places[(AC_CODES if kind else DC_CODES if are_codes else QUANTISATION) + number] = at + 1
        at += 1 + size
    return at == end


@helper
def _is_usual_frame(data: Array, at: int, end: int) -> bool:
    """Eight bits of grey, or of YCbCr as 4:4:4, 4:2:2 or 4:2:0, with the components numbered in order."""
    components = (end - at - 6) // 3
    if end - at not in (9, 15) or data[at] != 8 or data[at + 5] != components:
        return False
    for component in range(components):
        name, sampling = data[at + 6 + 3 * component], data[at + 7 + 3 * component]
        may_be_finer = component == 0 and components == 3
        if not (sampling == 0x11 or (may_be_finer and sampling in (0x21, 0x22))):
            return False
        if name != data[at + 6] + component or data[at + 8 + 3 * component] > 3:
            return False
    return max(number_at(data, at + 1), number_at(data, at + 3)) <= _LONGEST_SIDE


@helper
def _is_one_whole_scan(data: Array, frame: int, at: int, end: int) -> bool:
    components = np.int64(data[frame + 5])
    if end - at != 4 + 2 * components or data[at] != components:
        return False
    for component in range(components):
        name, tables = data[at + 1 + 2 * component], data[at + 2 + 2 * component]
        if name != data[frame + 6 + 3 * component] or tables & 0xCC:
            return False
    return bool(data[end - 3] == 0 and data[end - 2] == 63 and data[end - 1] == 0)
