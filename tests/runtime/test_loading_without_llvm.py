"""On x86-64 Linux, stored code is found and loaded without LLVM."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import SAMPLES

from imnorm.kernels import cpus, elf, jit, linker, pointwise
from imnorm.kernels.signatures import ENTRY_TYPES, signature_of

pytestmark = pytest.mark.skipif(
    jit.CHECKED or not cpus._as_linux_lists_it(), reason="here LLVM loads the kernels"
)


def powers():
    """The arguments and the code of a kernel with constants of its own, and calls to Python and to C."""
    arguments = np.linspace(0.1, 0.9, 99), np.zeros(99), 1.0, 2.2, 1.0, 0.0, 1.0, 0, 99
    pointwise.power(*arguments)
    signature = signature_of(arguments)
    return arguments, pointwise.power._stored(signature) or pointwise.power.compile(signature)


def test_a_second_run_of_a_command_loads_neither_numba_nor_llvm():
    command = [sys.executable, "-X", "importtime", "-m", "imnorm", "minmax", SAMPLES / "coffee.jpg"]
    for output in ("first.png", "second.png"):
        imported = subprocess.run([*command, "-o", output], capture_output=True, text=True, check=True).stderr
    assert "imnorm.kernels.elf" in imported
    assert "llvmlite.binding" not in imported and " numba" not in imported


@pytest.mark.parametrize("may_execute", [True, False])
def test_code_runs_alike_whoever_loads_it(monkeypatch, may_execute):
    (x, expected, *rest), code = powers()
    if not may_execute:
        monkeypatch.setattr(elf.system, "c_function", lambda name: lambda *arguments: -1)
    assert bool(elf.load(code, linker.ENTRY)) == may_execute
    out = np.zeros(99)
    assert linker.link(code, ENTRY_TYPES.values())(x, out, *rest)
    assert_array_equal(out, expected)
    assert out[50] == pytest.approx(x[50] ** 2.2, rel=1e-14)


def test_what_needs_a_real_linker_is_left_to_one():
    _, code = powers()
    assert not hasattr(ctypes.pythonapi, "PyBool_FromLung")
    assert elf.load(code.replace(b"PyBool_FromLong", b"PyBool_FromLung"), linker.ENTRY) is None
    assert elf.load(code[:18] + b"\xb7" + code[19:], linker.ENTRY) is None  # For Arm.


@pytest.mark.parametrize("platform", ["win32", "darwin", "freebsd14"])
def test_other_systems_load_through_llvm(monkeypatch, platform):
    _, code = powers()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        assert elf.load(code, linker.ENTRY) is None


def test_linux_and_llvm_agree_on_the_levels_that_this_cpu_can_run():
    for level in cpus.levels().values():
        assert cpus.host().runs_code_for(level) == cpus.target().runs_code_for(level)


def test_linux_is_not_believed_under_an_emulator_with_other_vectors(monkeypatch):
    features = np._core._multiarray_umath.__cpu_features__
    monkeypatch.setitem(features, "AVX2", not features["AVX2"])
    assert cpus._as_linux_lists_it.__wrapped__() is None
