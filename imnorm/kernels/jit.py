"""The `kernel` decorator: compile once for each set of argument types, then load stored machine code.

Importing Numba costs more than most jobs, so kernel modules never do. Only a cache miss reaches `compiler`.
"""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import sys
import threading
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from imnorm.kernels import store

Array = np.ndarray[Any, np.dtype[Any]]
P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

# One entry an argument: (dtype character, dimensions) for an array, a type for a scalar, or a `Fixed` value.
Signature = tuple[Any, ...]

HELPERS: list[Callable[..., Any]] = []
on_compile: Callable[[], None] | None = None

# Plain `njit` with bounds checks: for debugging, and wherever stored code is untested.
CHECKED = os.environ.get("IMNORM_CHECKED") == "1" or (sys.platform, platform.machine()) != ("linux", "x86_64")

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Fixed(int):
    """An integer argument that is compiled in as a constant, so that loops over it unroll."""


def helper(function: F) -> F:
    """Mark a function that kernels call. It is inlined and takes the caller's options."""
    HELPERS.append(function)
    return function


class Kernel(Generic[P]):
    """A function over C-contiguous arrays, ints and floats that returns nothing and releases the GIL."""

    def __init__(self, function: Callable[P, None], fastmath: frozenset[str]) -> None:
        self.function = function
        self.fastmath = fastmath
        self.loaded: set[Signature] = set()
        self._entries: dict[tuple[Any, ...], Callable[..., int]] = {}
        self._checked: Callable[..., None] | None = None
        functools.update_wrapper(self, function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        if CHECKED:
            return self._run_checked(args)
        # The compiled entry reads each array's address and shape itself, and checks its rank and flags.
        key = tuple(
            [
                arg.dtype if isinstance(arg, np.ndarray) else arg if type(arg) is Fixed else type(arg)
                for arg in args
            ]
        )
        if (self._entries.get(key) or self._load(key, args))(_STATUS, _STATUS, *args) not in _RETURNED:
            raise TypeError(f"{self.function.__name__} needs contiguous, aligned arrays of its own ranks")
        return None

    def is_stored(self, signature: Signature) -> bool:
        return store.read(self._name(signature)) is not None

    def machine_code(self, signature: Signature) -> bytes:
        code = store.read(name := self._name(signature))
        if code is None:
            if on_compile:
                on_compile()
            from imnorm.kernels import compiler

            code = compiler.machine_code(self.function, signature, self.fastmath)
            store.write(name, code)
        return code

    def _name(self, signature: Signature) -> str:
        return store.name_for(self.function, HELPERS, (signature, sorted(self.fastmath)))

    def _load(self, key: tuple[Any, ...], args: tuple[Any, ...]) -> Callable[..., int]:
        signature = tuple(map(_kind_of, args))
        with _lock:
            if key not in self._entries:
                self._entries[key] = _prototype(signature)(store.link(self.machine_code(signature)))
                self.loaded.add(signature)
            return self._entries[key]

    def _run_checked(self, args: tuple[Any, ...]) -> None:
        with _lock:
            from imnorm.kernels import compiler

            self._checked = self._checked or compiler.checked(self.function, self.fastmath)
        self._checked(*(int(arg) if type(arg) is Fixed else arg for arg in args))


def kernel(*fastmath: str) -> Callable[[Callable[P, None]], Kernel[P]]:
    """Declare a kernel. Name the fast-math flags it may use; none may assume away NaN or infinity."""
    assert set(fastmath) <= {"reassoc", "contract", "nsz"}
    return lambda function: Kernel(function, frozenset(fastmath))


def _kind_of(arg: Any) -> Any:
    if isinstance(arg, np.ndarray):
        if not arg.dtype.isnative:
            raise TypeError("a kernel needs arrays in native byte order")
        return arg.dtype.char, arg.ndim
    return arg if type(arg) is Fixed else float if isinstance(arg, float) else int


def _prototype(signature: Signature) -> Any:
    words = (
        ctypes.py_object if isinstance(kind, tuple) else ctypes.c_double if kind is float else ctypes.c_int64
        for kind in signature
    )
    return ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, *words)


# Numba functions take slots for a result and an exception, which nobody reads, and return a status.
_slots = (ctypes.c_int64 * 2)()
_STATUS = ctypes.addressof(_slots)
_RETURNED = (0, -2)
