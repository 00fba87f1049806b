"""Stored machine code is used only while all that shaped it stays the same."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from imnorm.kernels import jit, store

stored_code = pytest.mark.skipif(not jit.stores_code(), reason="kernels are not stored here")

SOURCES = {
    "constants.py": "STEP = 1",
    "inner.py": "from imnorm.kernels.jit import helper\n@helper\ndef scaled(x): return 2 * x",
    "outer.py": (
        "from imnorm.kernels.jit import helper\nfrom inner import scaled\n"
        "@helper\ndef shifted(x): return scaled(x) + 10"
    ),
    "summing.py": (
        "from imnorm.kernels.jit import kernel\nfrom constants import STEP\nfrom outer import shifted\n"
        "@kernel('reassoc')\ndef total(x, out):\n"
        "    found = 0.0\n"
        "    for i in range(len(x)): found += shifted(x[i]) + STEP\n"
        "    out[0] = found"
    ),
}
CALL = "out = numpy.zeros(1); summing.total(numpy.ones(100), out); print(int(out[0]), 'numba' in sys.modules)"


@pytest.fixture(autouse=True)
def own_cache(monkeypatch):
    monkeypatch.setenv("IMNORM_CACHE", os.path.abspath("cache"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    for name, text in SOURCES.items():
        Path(name).write_text(text)


def run(program=CALL, **environment):
    """What a new process prints: by default the kernel's result, and whether it was compiled."""
    command = [sys.executable, "-c", f"import sys, numpy, summing; {program}"]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=300
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def stored():
    return {path.name: path.read_bytes() for path in Path("cache").iterdir()}


@stored_code
def test_a_change_to_the_kernel_a_helper_or_a_constant_compiles_again():
    assert [run(), run()] == ["1300 True", "1300 False"]
    edit("summing.py", "found = 0.0", "found = 5.0")
    assert run() == "1305 True"
    edit("inner.py", "2 * x", "3 * x")
    assert run() == "1405 True"
    edit("constants.py", "1", "2")
    assert run() == "1505 True"


@stored_code
def test_a_process_that_outlives_an_upgrade_does_not_store_old_code_as_new():
    upgraded = SOURCES["inner.py"].replace("2 * x", "3 * x")
    assert run(f"import pathlib; pathlib.Path('inner.py').write_text({upgraded!r}); {CALL}") == "1300 True"
    assert run() == "1400 True"


@stored_code
def test_another_cpu_gets_code_of_its_own():
    older = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
    assert [run(), run(**older), run(**older), run()] == ["1300 True"] * 2 + ["1300 False"] * 2
    assert len(set(stored().values())) == 2
    absent = "print(summing.total.is_stored((('d', 1), ('d', 1))))"
    assert run(absent) == "True"
    for change in ({"NUMBA_CPU_NAME": "x86-64"}, {"NUMBA_CPU_FEATURES": ""}):
        assert run(absent, **change) == "False"


@stored_code
def test_damaged_or_foreign_code_is_never_loaded():
    code = bytes(range(200))
    store.write("a.bin", code)
    whole = Path("cache/a.bin").read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in (b"", whole[:-1], whole + b"\0", bytes(len(whole)), *flipped):
        Path("cache/a.bin").write_bytes(damaged)
        assert store.read("a.bin") is None
    store.write("a.bin", code)
    assert store.read("a.bin") == code
    Path("cache/b.bin").write_bytes(whole)
    assert store.read("b.bin") is None
    os.chmod("cache/a.bin", 0o666)
    assert store.read("a.bin") is None


def test_only_what_other_versions_have_long_left_unused_is_removed():
    own = jit.kernel()(edit).name(())
    other, first_release, recent, read_lately = (
        f"total-{version}{digit * 32}.bin"
        for version, digit in [("00000000-", "1"), ("", "2"), ("00000000-", "3"), ("00000000-", "4")]
    )
    a_users = f"scan-{'5' * 32}.bin"
    os.mkdir("cache", 0o755)
    for name in (own, other, first_release, recent, read_lately, a_users):
        path = Path("cache", name)
        path.write_bytes(b"data" * 20 if name == a_users else store.sealed(name, b"code"))
        path.chmod(0o644)
        then = time.time() - (20 if name == recent else 40) * 86400
        os.utime(path, (then, then))
    assert store.read(read_lately) == b"code"
    store.write("new.bin", b"code")
    assert set(stored()) == {own, recent, read_lately, a_users, "new.bin"}


UNTESTED = "from imnorm.kernels import child, jit; jit.TESTED.clear()"
SAY_HOW = "print(jit.stores_code())"


@stored_code
def test_an_untested_system_uses_stored_code_once_it_has_passed_the_self_test():
    assert run(f"{UNTESTED}; {CALL}; {SAY_HOW}").split() == ["1300", "True", "True"]
    assert run(f"{UNTESTED}; child.Child = None; {CALL}; {SAY_HOW}").split() == ["1300", "False", "True"]


@stored_code
@pytest.mark.parametrize("fault", ["os.abort()", "(lambda *args: True)"])
def test_code_that_crashes_or_is_wrong_gives_way_to_numbas_own_cache(fault):
    faulty = f"import os; from imnorm.kernels import linker; linker.link = lambda *args: {fault}; serve()"
    spoil = f"child._PROGRAM = child._PROGRAM.replace('serve()', {faulty!r})"
    hits = "(found,) = summing.total._ordinary.values(); print(len(found.stats.cache_hits))"
    assert run(f"{UNTESTED}; {spoil}; {CALL}; {SAY_HOW}; {hits}").split() == ["1300", "True", "False", "0"]
    past_the_end = "summing.total(numpy.ones(1), out[:0]); print(out[0])"
    assert run(f"{UNTESTED}; {CALL}; {hits}; {past_the_end}").split() == ["1300", "True", "1", "13.0"]
    edit("inner.py", "2 * x", "3 * x")
    assert run(f"{UNTESTED}; {CALL}") == "1400 True"


UNUSUAL = [
    {"NUMBA_DISABLE_JIT": "1", "NUMBA_ENABLE_AVX": "0"},
    {"NUMBA_OPT": "0", "NUMBA_BOUNDSCHECK": "1", "NUMBA_DEBUGINFO": "1", "NUMBA_DEBUG_JIT": "1"},
    {"NUMBA_OPT": "max", "NUMBA_LOOP_VECTORIZE": "0", "NUMBA_SLP_VECTORIZE": "1"},
]


@stored_code
def test_the_settings_of_numba_change_no_bit_of_a_result():
    # The last bits of a sum depend on how it was vectorised.
    program = (
        "out = numpy.zeros(1); rows = numpy.random.default_rng(0).normal(-5.5, 1e6, (9, 999))\n"
        "for x in rows: summing.total(x, out); print(out[0].hex())"
    )
    usual = run(program)
    for settings in UNUSUAL:
        shutil.rmtree("cache")
        assert run(program, **settings) == usual, settings
        assert run() == "1300 False"


def test_the_settings_of_numba_still_apply_to_the_host():
    program = f"{CALL}; import numba; print(numba.config.OPT + 0, numba.njit(run := lambda: 0) is run)"
    assert run(program, NUMBA_DISABLE_JIT="1", NUMBA_OPT="0").split()[2:] == ["0", "True"]


def test_bounds_are_checked_whatever_the_settings_of_numba():
    program = f"{CALL}\ntry: summing.total(numpy.ones(1), numpy.ones(0))\nexcept IndexError as e: print(e)"
    printed = run(program, IMNORM_CHECKED="1", NUMBA_DISABLE_JIT="1", NUMBA_BOUNDSCHECK="0")
    assert printed == "1300 True\nindex is out of bounds"


def test_bounds_are_checked_within_a_helper():
    Path("inner.py").write_text(
        "from imnorm.kernels.jit import helper, kernel\n"
        "@helper\ndef scaled(x): return 2 * x\n"
        "@helper\ndef past_the_end(x): return x[len(x)]\n"
        "@kernel()\ndef stray(x): x[0] = past_the_end(x)"
    )
    program = "import inner\ntry: inner.stray(numpy.ones(9)[:1])\nexcept IndexError as e: print(e)"
    assert run(program, IMNORM_CHECKED="1") == "index is out of bounds"


def test_a_helper_may_return_a_view_under_plain_njit():
    Path("inner.py").write_text(
        "from imnorm.kernels.jit import helper, kernel\n"
        "@helper\ndef scaled(x): return 2 * x\n"
        "@helper\ndef halves(x): return x[:1], x[1:]\n"
        "@kernel()\ndef copy(x):\n"
        "    first, second = halves(x)\n"
        "    first[0] = second[0]"
    )
    program = (
        "import inner; x = numpy.arange(2.0); inner.copy(x); before = sys.getrefcount(x)\n"
        "for _ in range(1000): inner.copy(x)\n"
        "print(x.tolist(), sys.getrefcount(x) - before)"
    )
    # Unlike Python's own allocator, glibc's aborts when freed memory has been written to.
    assert run(program, IMNORM_CHECKED="1", PYTHONMALLOC="malloc") == "[1.0, 1.0] 0"


@stored_code
def test_a_call_finds_the_code_for_its_own_types():
    @jit.kernel()
    def put(x, out, term):
        out[0] = x[0] + term

    out = np.zeros(1)
    calls = [
        (np.uint8([200]), 2),
        (np.uint8([200]), np.int64(-3)),
        (np.uint8([200]), 0.5),
        (np.uint8([200]), np.float64(1.5)),
        (np.uint8([200]), jit.Fixed(4)),
        (np.uint8([200]), jit.Fixed(5)),
        (np.uint16([300]).view(np.memmap), 1 << 40),
    ]
    for x, term in calls * 2:
        put(x, out, term)
        assert out[0] == int(x[0]) + term
    assert len(put.loaded) == 5
    unaligned = np.zeros(5, np.uint8)[1:].view(np.uint16)
    for x in (np.ones(4, np.uint16)[::2], np.ones(1, ">u2"), unaligned):
        with pytest.raises(TypeError):
            put(x, out, 1)
    with pytest.raises(TypeError):
        put(np.uint8([1]), out, None)
    with pytest.raises(OverflowError):
        put(np.uint8([1]), out, 1 << 64)
