"""The CPU that kernels are compiled for: this one, or one of the kinds whose code a wheel holds."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from typing import Any, NamedTuple


class Cpu(NamedTuple):
    """As LLVM names it. The features read "+avx2,-avx512f"."""

    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def runs_code_for(self, other: Cpu) -> bool:
        return set(other.features.split(",")) - {""} <= set(self.features.split(","))


_V2 = "+cx16,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,+ssse3"
_V3 = _V2 + ",+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
_V4 = _V3 + ",+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"

# For each architecture, the best level comes first.
_LEVELS = {
    "x86_64": {
        # From Ice Lake and Zen 4 on. Under the name of v4, LLVM would leave half of each vector unused.
        "x86-64-v4-vbmi": Cpu("x86-64", _V4 + ",+avx512vbmi,+avx512vnni"),
        "x86-64-v4": Cpu("x86-64-v4", _V4),
        "x86-64-v3": Cpu("x86-64-v3", _V3),
        "x86-64-v2": Cpu("x86-64-v2", _V2),
    },
    "aarch64": {"armv8-a": Cpu("generic", "")},
}


# What Linux calls those features, where that is not LLVM's name.
_FROM_LINUX = {
    "lahf_lm": "sahf",
    "pni": "sse3",
    "sse4_1": "sse4.1",
    "sse4_2": "sse4.2",
    "bmi1": "bmi",
    "abm": "lzcnt",
    "avx512_vnni": "avx512vnni",
}


def architecture() -> str:
    if _as_linux_lists_it():
        return "x86_64"
    name = llvm().get_process_triple().partition("-")[0]
    return "aarch64" if name == "arm64" else name


def levels() -> dict[str, Cpu]:
    return _LEVELS.get(architecture(), {})


def fitting_levels() -> list[Cpu]:
    """Those whose code this CPU can run, the best first. None if the user has named a CPU to compile for."""
    if _is_overridden():
        return []
    return [level for level in levels().values() if host().runs_code_for(level)]


def _is_overridden() -> bool:
    return "NUMBA_CPU_NAME" in os.environ or "NUMBA_CPU_FEATURES" in os.environ


@functools.cache
def host() -> Cpu:
    """What tells the `target` from any other CPU, if possible without the time that loading LLVM takes."""
    return target() if _is_overridden() else _as_linux_lists_it() or target()


@functools.cache
def _as_linux_lists_it() -> Cpu | None:
    """For an x86-64 CPU. An emulator may have fewer features than Linux lists, so NumPy must agree."""
    if sys.platform != "linux":
        return None
    try:
        from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

        with open("/proc/cpuinfo", "rb") as file:
            lines = [line.decode("latin-1").partition(":") for line in itertools.takewhile(bytes.strip, file)]
    except (ImportError, OSError):
        return None
    fields = {key.strip(): value.strip() for key, _, value in lines}
    flags = sorted(_FROM_LINUX.get(flag, flag) for flag in fields.get("flags", "").split())
    found = sorted(name.lower() for name, is_there in __cpu_features__.items() if is_there)
    vectors = {"sse2", "avx2", "avx512f", "avx512vbmi"}
    if "sse2" not in flags or vectors.intersection(flags) != vectors.intersection(found):
        return None
    model = [fields.get(key, "") for key in ("vendor_id", "cpu family", "model")]
    return Cpu(" ".join(model + found), ",".join(f"+{flag}" for flag in flags))


@functools.cache
def target() -> Cpu:
    """This CPU, or the one that Numba has been told to compile for."""
    try:
        features = llvm().get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system.
        features = ""
    name = os.environ.get("NUMBA_CPU_NAME", llvm().get_host_cpu_name())
    return Cpu(name, os.environ.get("NUMBA_CPU_FEATURES", features))


def target_machine() -> Any:
    """With the options that Numba gives its own."""
    system = llvm().Target.from_triple(llvm().get_process_triple())
    relocation = "static" if architecture() == "x86_64" else "default"
    return system.create_target_machine(*target(), opt=3, reloc=relocation, codemodel="jitdefault", jit=True)


@functools.cache
def llvm() -> Any:
    import llvmlite.binding as binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding
