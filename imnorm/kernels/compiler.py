"""Turn a kernel into an object file that needs nothing of Numba. Imported on a cache miss only."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.extending import register_jitable

from imnorm.kernels import jit, lowering, store

# Without the reference-counting runtime, a kernel that allocates fails to compile.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_registered: set[Callable[..., Any]] = set()


def checked(function: Callable[..., None], fastmath: frozenset[str]) -> Callable[..., None]:
    """The kernel under plain `njit`, with bounds checks."""
    _register_helpers()
    return numba.njit(boundscheck=True, nogil=True, error_model="numpy", fastmath=set(fastmath))(function)


def machine_code(function: Callable[..., None], signature: jit.Signature, fastmath: frozenset[str]) -> bytes:
    module = optimised_module(function, signature, fastmath)
    _refuse_foreign_symbols(module, function.__name__)
    return store.target_machine().emit_object(module)


def optimised_module(
    function: Callable[..., None], signature: jit.Signature, fastmath: frozenset[str]
) -> Any:
    """The LLVM module whose one public symbol runs the kernel on pointers and sizes."""
    _register_helpers()
    options = {**_OPTIONS, "fastmath": set(fastmath)}
    entry, types = _entry(numba.njit(inline="always", **options)(function), signature)
    compiled = numba.njit(types, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(entry)
    module = llvm.parse_assembly(compiled.inspect_llvm(types))
    module.get_function(compiled.overloads[types].fndesc.mangled_name).name = store.ENTRY
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != store.ENTRY:
            value.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_dead_prototype_pass()
    passes.run(
        module, llvm.create_pass_builder(store.target_machine(), llvm.create_pipeline_tuning_options())
    )
    return module


def _register_helpers() -> None:
    for helper in jit.HELPERS:
        if helper not in _registered:
            _registered.add(helper)
            if not lowering.replace(helper):
                register_jitable(forceinline=True, error_model="numpy", _nrt=False)(helper)


def _entry(body: Any, signature: jit.Signature) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """Write the function that takes the addresses of NumPy's array objects, and hands the kernel views."""
    scope = {"body": body, "array_of": lowering.array_of, "unfit": lowering.unfit, "__name__": __name__}
    names, arguments, checks = [f"a{index}" for index in range(len(signature))], [], []
    for name, kind in zip(names, signature, strict=True):
        if isinstance(kind, tuple):
            scope[f"{name}_type"] = numba.types.Array(numba.from_dtype(np.dtype(kind[0])), kind[1], "C")
            arguments.append(f"array_of({name}, {name}_type)")
            checks.append(f"unfit({name}, {kind[1]})")
        else:
            arguments.append(str(int(kind)) if isinstance(kind, jit.Fixed) else name)
    lines = [
        f"def entry({', '.join(names)}):",
        f"if {' | '.join(checks)}: raise TypeError",
        f"body({', '.join(arguments)})",
    ]
    exec("\n    ".join(lines), scope)
    return scope["entry"], tuple(numba.float64 if kind is float else numba.int64 for kind in signature)


def _refuse_foreign_symbols(module: Any, name: str) -> None:
    """Code that names a Numba symbol runs in this process and crashes in the next."""
    system = ctypes.CDLL("libm.so.6")  # Its symbols include libc's.
    needed = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
    foreign = [symbol for symbol in needed if not symbol.startswith("llvm.") and not hasattr(system, symbol)]
    if foreign or "numba.dynamic.globals" in str(module):
        raise RuntimeError(f"the kernel {name} needs more than libc and libm: {foreign or 'a global array'}")
