"""Load an object file on x86-64 Linux without LLVM, whose own loading takes a quarter of a short job.

Kernels are compiled in the large code model, so linking one is no more than writing whole addresses into it.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

from imnorm import system

_MAGIC, _X86_64 = b"\x7fELF\x02\x01", 62
_SYMBOLS, _RELOCATIONS, _UNWINDING = 2, 4, 0x70000001  # Kinds of section.
_WRITABLE = 1
_WHOLE_ADDRESS = 1  # R_X86_64_64

_kept: list[mmap.mmap] = []


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


def load(code: bytes, entry: str) -> int | None:
    """The address of `entry`, in memory that lasts. None for a file that needs a real linker."""
    if sys.platform != "linux":  # LLVM makes ELF files for Windows too.
        return None
    if not code.startswith(_MAGIC) or struct.unpack_from("<H", code, 18)[0] != _X86_64:
        return None
    start, count = struct.unpack_from("<Q12xH", code, 40)
    sections = [_Section(*row) for row in struct.iter_unpack("<4xIQ8xQQIIQ8x", code[start:][: 64 * count])]
    if any(each.flags & _WRITABLE or each.offset % max(each.alignment, 1) for each in sections):
        return None
    # The file is used as it lies, so each section is where its offset says.
    memory = mmap.mmap(-1, len(code), mmap.MAP_PRIVATE)
    memory[:] = code
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    symbols = list(_symbols(code, sections, base))
    for section in sections:
        if section.kind != _RELOCATIONS or sections[section.info].kind == _UNWINDING:
            continue
        for at, kind, number, addend in struct.iter_unpack("<QIIq", _contents(code, section)):
            _, address = symbols[number]
            if kind != _WHOLE_ADDRESS or not address:
                return None
            struct.pack_into("<Q", memory, sections[section.info].offset + at, address + addend)
    protect = system.c_function("mprotect")
    if protect(ctypes.c_void_p(base), ctypes.c_size_t(len(code)), mmap.PROT_READ | mmap.PROT_EXEC):
        return None
    _kept.append(memory)
    return dict(symbols).get(entry)


def _contents(code: bytes, section: _Section) -> bytes:
    return code[section.offset : section.offset + section.size]


def _symbols(code: bytes, sections: list[_Section], base: int) -> Iterator[tuple[str, int | None]]:
    """Each one's name and address. Those that the file lacks are Python's or C's."""
    (table,) = (each for each in sections if each.kind == _SYMBOLS)
    names = _contents(code, sections[table.link])
    for at, section, value in struct.iter_unpack("<I2xHQ8x", _contents(code, table)):
        name = names[at : names.index(0, at)].decode()
        if section:
            yield name, base + sections[section].offset + value if section < len(sections) else None
        else:
            yield name, ctypes.cast(getattr(ctypes.pythonapi, name, 0), ctypes.c_void_p).value
