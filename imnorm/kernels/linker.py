"""Load a kernel's object file into this process, without Numba."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from typing import Any

from imnorm.kernels import cpus, elf

ENTRY = "imnorm_entry"
_METH_FASTCALL = 0x80

# An engine owns its code and a built-in function points to its definition, so both last as the process does.
_kept: list[Any] = []


class _MethodDefinition(ctypes.Structure):
    """Python's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def link(code: bytes, types: Iterable[type]) -> Callable[..., bool]:
    """Load an object file, and give its entry as a built-in function that knows these types."""
    definition = _MethodDefinition(
        b"kernel", elf.load(code, ENTRY) or _through_llvm(code), _METH_FASTCALL, None
    )
    _kept.append(definition)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new_builtin = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    return new_builtin(ctypes.addressof(definition), tuple(types), None)


def _through_llvm(code: bytes) -> int:
    llvm = cpus.llvm()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), cpus.target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(ENTRY)  # LLVM adds the underscore that macOS wants.
    if not address:
        raise RuntimeError("a kernel's machine code has no entry")
    _kept.append(engine)
    return address
