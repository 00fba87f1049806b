"""Turn a kernel into an object file that needs nothing of Numba. Imported on a cache miss only."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from imnorm.kernels import cpus, entry, jit, lowering, vector_lowering
from imnorm.kernels.signatures import Fixed, Signature

Function = Callable[..., Any]

# Without the reference-counting runtime, a kernel that allocates fails to compile.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}

# Numba's defaults for the settings that shape its code, or make it print. A user's are meant for their own.
_SETTINGS = {
    "BOUNDSCHECK": None,
    "DEBUGINFO_DEFAULT": 0,
    "DEBUG_JIT": 0,
    "DEBUG_NRT": 0,
    "DISABLE_JIT": 0,
    "EXTEND_VARIABLE_LIFETIMES": 0,
    "FULL_TRACEBACKS": 0,
    "JIT_COVERAGE": 0,
    "LLVM_REFPRUNE_FLAGS": "all",
    "LLVM_REFPRUNE_PASS": 1,
    "LOOP_VECTORIZE": 1,
    "OPT": type(numba.config.OPT)(3),
    "SLP_VECTORIZE": 0,
}
# The library of C's mathematics. Its symbols include those of C's other functions.
_LIBM = {"win32": "ucrtbase", "darwin": "/usr/lib/libSystem.B.dylib"}.get(sys.platform, "libm.so.6")
_registered: set[Function] = set()


def ordinary(
    function: Function,
    helpers: Iterable[Function],
    args: tuple[Any, ...],
    fastmath: frozenset[str],
    checked: bool,
    cache: str | None,
) -> Function:
    """The kernel under plain `njit`, compiled for arguments like these. `cache` is a folder for Numba's."""
    with _default_settings():
        _register(helpers)
        dispatcher = _dispatcher(function, fastmath, checked, cache)
        dispatcher.compile(tuple(map(numba.typeof, args)))
    return dispatcher


@functools.cache
def _dispatcher(function: Function, fastmath: frozenset[str], checked: bool, cache: str | None) -> Any:
    # Helpers count no references. A kernel that did would free the array of any view that one returns.
    options = {**_OPTIONS, "fastmath": set(fastmath)}
    with _replaced(numba.config, {"CACHE_DIR": cache or ""}):
        return numba.njit(boundscheck=checked, cache=bool(cache), **options)(function)


def machine_code(
    function: Function, helpers: Iterable[Function], signature: Signature, fastmath: frozenset[str]
) -> bytes:
    """An object file whose one public symbol is `linker.ENTRY`."""
    # Numba's code generator keeps the CPU and the NUMBA_OPT that it was made with.
    generator = {"_tm": cpus.target_machine(), "_loopvect": False, "_opt_level": 0}
    with _default_settings(), _replaced(cpu_target.target_context.codegen(), generator):
        _register(helpers)
        module, body = _optimised_module(function, signature, fastmath)
    _refuse_foreign_symbols(module, function.__name__)
    door = entry.module_for(body, signature)
    door.triple, door.data_layout = module.triple, module.data_layout
    module.link_in(llvm.parse_assembly(str(door)))
    module.get_function(body).linkage = "internal"
    module.verify()
    return cpus.target_machine().emit_object(module)


@contextlib.contextmanager
def _default_settings() -> Iterator[None]:
    """Numba's lock keeps the host's own functions from being compiled meanwhile."""
    with global_compiler_lock:
        # These two read the environment. They must neither undo our settings nor pass them on to the host.
        numba.config.reload_config()
        cpu_target.target_context.codegen()
        with _replaced(numba.config, _SETTINGS):
            yield


@contextlib.contextmanager
def _replaced(owner: object, attributes: dict[str, Any]) -> Iterator[None]:
    original = {name: getattr(owner, name) for name in attributes}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        vars(owner).update(original)


def _optimised_module(function: Function, signature: Signature, fastmath: frozenset[str]) -> tuple[Any, str]:
    """An LLVM module, and the name of its one public function."""
    options = {**_OPTIONS, "fastmath": set(fastmath)}
    body = _taking_addresses(numba.njit(inline="always", **options)(function), signature)
    types = tuple(numba.float64 if kind is float else numba.int64 for kind in signature)
    compiled = numba.njit(types, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(body)
    module = llvm.parse_assembly(vector_lowering.with_its_width(compiled.inspect_llvm(types)))
    name = compiled.overloads[types].fndesc.mangled_name
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != name:
            value.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_dead_prototype_pass()
    builder = llvm.create_pass_builder(cpus.target_machine(), llvm.create_pipeline_tuning_options())
    passes.run(module, builder)
    return module, name


def _register(helpers: Iterable[Function]) -> None:
    for helper in helpers:
        if helper not in _registered:
            _registered.add(helper)
            if not lowering.replace(helper):
                # Unlike the fast-math flags, bounds checks do not pass from a caller to what it calls.
                options = {"error_model": "numpy", "_nrt": False, "boundscheck": jit.CHECKED}
                register_jitable(forceinline=True, **options)(helper)


def _taking_addresses(kernel: Any, signature: Signature) -> Function:
    """Write the function that takes the addresses of NumPy's array objects, and hands the kernel views."""
    scope = {"kernel": kernel, "array_of": lowering.array_of, "unfit": lowering.unfit, "__name__": __name__}
    names = [f"a{index}" for index in range(len(signature))]
    arguments, checks = [], []
    for name, kind in zip(names, signature, strict=True):
        if isinstance(kind, tuple):
            character, rank = kind
            scope[f"{name}_type"] = numba.types.Array(numba.from_dtype(np.dtype(character)), rank, "C")
            arguments.append(f"array_of({name}, {name}_type)")
            checks.append(f"unfit({name}, {rank})")
        elif isinstance(kind, Fixed):
            arguments.append(str(int(kind)))
        else:
            arguments.append(name)
    lines = [
        f"def body({', '.join(names)}):",
        f"    if {' | '.join(checks)}: raise TypeError",
        f"    kernel({', '.join(arguments)})",
    ]
    exec("\n".join(lines), scope)
    return scope["body"]


def _refuse_foreign_symbols(module: Any, name: str) -> None:
    """Code that names a Numba symbol runs in this process and crashes in the next."""
    system = ctypes.CDLL(_LIBM)
    needed = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
    foreign = [symbol for symbol in needed if not symbol.startswith("llvm.") and not hasattr(system, symbol)]
    if foreign or "numba.dynamic.globals" in str(module):
        raise RuntimeError(f"the kernel {name} needs more than libc and libm: {foreign or 'a global array'}")
