"""A JPEG's segments and scans, and the repairs that tell harmless flaws from missing data.

libjpeg reports only its first warning, so a harmless one has to be removed to see what lies behind it.
"""

from __future__ import annotations

import contextlib
import itertools
import re
import struct
from collections.abc import Iterator

import simplejpeg  # type: ignore[import-untyped]

END, SCAN, JFIF, APP1, APP2 = 0xD9, 0xDA, 0xE0, 0xE1, 0xE2
PLAIN = (0xC0, 0xC1)  # Sequential, with Huffman codes.
SEQUENTIAL, PROGRESSIVE, LOSSLESS = (*PLAIN, 0xC9), (0xC2, 0xCA), (0xC3, 0xCB)
FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
FIRST_ARITHMETIC = 0xC9
END_MARKER = b"\xff\xd9"

_FIRST_RESTART = 0xD0
_MOST_CODED_ZEROS = 8  # An interval's own data may end in zeros, but more than these would be a hole.
_MOST_PROBING = 200_000_000  # In blocks: a few seconds' worth.
_BLOCKS_A_BYTE = 4  # A byte of data takes as long as this many empty blocks.
_FILLER = b"\xa5\x3c" * 64
# Any marker but a restart, which belongs to the data of a scan, or one that has no length.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
# Most segments are such tables, and a pattern passes over them far quicker than a loop does.
_USUAL_TABLES = re.compile(
    rb"(?:\xff\xdb\0(?:\x43.{65}|\x84.{130})|\xff\xc4\0(?:\x1f.{29}|\xb5.{179}))+", re.DOTALL
)
_RESTART = re.compile(rb"(?=\xff[\xd0-\xd7])")

Segment = tuple[bytes, bytes]  # A marker with its fields, and the coded data if it opens a scan.


def segments(data: bytes, skips_tables: bool = False) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment, up to and with the closing one if there is one."""
    if not data.startswith(b"\xff\xd8"):
        raise ValueError("a picture is missing")
    end = 2
    while found := _MARKER.search(data, end):
        start = found.start()
        marker = data[start + 1]
        if marker == END:
            yield marker, start, start + 2
            return
        end = start + 2 + max(2, int.from_bytes(data[start + 2 : start + 4]))
        if end > len(data):
            raise ValueError("it ends early")
        yield marker, start, end
        if skips_tables and (tables := _USUAL_TABLES.match(data, end)):
            end = tables.end()


def frame_size(opening: bytes) -> tuple[int, int]:
    """The width and height that a JPEG's first bytes state, or zeros."""
    with contextlib.suppress(ValueError, struct.error):
        for marker, start, _ in segments(opening):
            if marker in FRAMES:
                height, width = struct.unpack_from(">HH", opening, start + 5)
                return width, height
    return 0, 0


def tidy(data: bytes, process: int, components: int) -> list[Segment]:
    """The segments that come before the end marker, without bytes between them or the quirks of cameras."""
    found = list(segments(data))
    closed = found[-1][0] == END
    if not closed:
        # An unfinished download may be filled up with zeros, which would decode as blocks.
        found.append((END, len(_without_zeros(data)), 0))
    kept = [(data[:2], b"")]
    for (marker, start, end), (_, following, _) in itertools.pairwise(found):
        head = data[start:end]
        if marker == SCAN and process in SEQUENTIAL:
            head = head[:-3] + b"\0\x3f\0"  # Some phones leave the unused progression fields zero.
        elif marker == JFIF and head[4:9] == b"JFIF\0" and len(head) > 9:
            head = head[:9] + b"\1" + head[10:]  # Only one major version exists.
        if marker != APP2:
            kept.append((head, data[end:following].rstrip(b"\xff") if marker == SCAN else b""))
    # Arithmetic coding may leave out its last bytes, so only the end marker shows that it is whole.
    if not closed and (process >= FIRST_ARITHMETIC or not _has_every_scan(kept, process, components)):
        raise ValueError("it ends early")
    return kept


def joined(parts: list[Segment]) -> bytes:
    return b"".join(head + coded for head, coded in parts) + END_MARKER


def warning(data: bytes) -> str:
    """libjpeg's first complaint, or nothing. An eighth of the size is enough to get it."""
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        return str(error)
    return ""


def without_padding(parts: list[Segment], process: int, blocks: int) -> bytes:
    """The file without the zeros that the decoder would leave unread before a marker."""
    done, work = bytearray(), 0
    for head, coded in parts:
        done += head
        scan_start, intervals = len(done), _RESTART.split(coded)
        for number, interval in enumerate(intervals, 1):
            interval = interval.rstrip(b"\xff")
            bare = _without_zeros(interval)
            for zeros in range(min(len(interval) - len(bare), _MOST_CODED_ZEROS + 1)):
                shorter = bare + bytes(zeros)
                if process in SEQUENTIAL and number not in (1, len(intervals)):
                    probe = done[:scan_start] + shorter[2:]  # These intervals can stand in for the first.
                else:
                    probe = done + shorter
                work += _BLOCKS_A_BYTE * len(probe) + blocks
                if work > _MOST_PROBING or "premature end" not in warning(bytes(probe) + END_MARKER):
                    interval = shorter
                    break
            done += interval
    return bytes(done) + END_MARKER


def with_filler(parts: list[Segment]) -> bytes:
    """The file with other bytes after each run of data. If the decoder reads them, the picture changes."""
    filled = []
    for head, coded in parts:
        filled.append(head)
        if coded:
            for number, interval in enumerate(_RESTART.split(coded)):
                data = interval[2:] if number else interval
                # Numbered afresh, so that a lost interval changes the picture too.
                filled += [data.rstrip(b"\xff"), _FILLER, bytes([0xFF, _FIRST_RESTART + number % 8])]
            filled.append(_FILLER)
    return b"".join(filled) + END_MARKER


def _without_zeros(coded: bytes) -> bytes:
    bare = coded.rstrip(b"\0")
    # In coded data a zero always follows 0xFF.
    return coded[: len(bare) + 1] if bare.endswith(b"\xff") else bare


def _has_every_scan(parts: list[Segment], process: int, components: int) -> bool:
    """Whether each coefficient of each component has got its last bit."""
    finished = set()
    for head, coded in parts:
        first, last, shifts = head[-3:] if coded and process in PROGRESSIVE else (0, 63, 0)
        if coded and shifts & 0x0F == 0:
            finished |= {(component, at) for component in head[5:-3:2] for at in range(first, last + 1)}
    return len(finished) >= 64 * components
