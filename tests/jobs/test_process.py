"""The kernel cache, permissions and the terminal."""

import contextlib
import importlib
import os
import pkgutil
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose
from support import COMMAND, cli, noise, process, read, save, save_all, tree

import imnorm
from imnorm import kernels
from imnorm.api.warming import warm_cache
from imnorm.kernels import catalogue, jit
from imnorm.report import Progress

stored_code = pytest.mark.skipif(not jit.stores_code(), reason="kernels are not stored here")
PICTURE = np.uint8([[10, 20, 30]])
# Root ignores file modes, unless it drops (24) the capability to override them (1).
OBEY_PERMISSIONS = "import ctypes; ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)"


def imports_numba(*words):
    program = (
        f"import sys; from imnorm.cli.commands import run; assert not run({words}); "
        "print('numba' in sys.modules)"
    )
    return (
        subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout == b"True\n"
    )


@stored_code
def test_the_cache_survives_a_race_and_damage(monkeypatch):
    monkeypatch.setenv("IMNORM_CACHE", os.path.abspath("cache"))
    save("a.bmp", PICTURE)
    racers = [
        subprocess.Popen([*COMMAND, "clip", "15", "25", "a.bmp", "-o", f"{index}.bmp"]) for index in range(2)
    ]
    assert [racer.wait() for racer in racers] == [0, 0]
    assert all(path.suffix == ".bin" for path in Path("cache").iterdir())
    assert not imports_numba("clip", "15", "25", "a.bmp", "-o", "2.bmp")
    for path in Path("cache").iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert imports_numba("clip", "15", "25", "a.bmp", "-o", "3.bmp")
    assert [read(f"{index}.bmp").tolist() for index in range(4)] == [[[15, 20, 25]]] * 4


@stored_code
def test_warm_compiles_what_is_absent(monkeypatch):
    monkeypatch.setenv("IMNORM_CACHE", os.path.abspath("cache"))
    first = list(catalogue.variants())[:1]  # The affine map of float32, all that clip needs for float16.
    monkeypatch.setattr(catalogue, "variants", lambda: first)
    assert [cli("warm", "--json").json["compiled"] for _ in range(2)] == [1, 0]
    np.save("a.npy", np.float16(PICTURE))
    assert not imports_numba("clip", "15", "25", "a.npy", "-o", "b.npy", "--layout", "hw")
    os.chmod("cache", 0o777)
    assert "nobody else" in cli("warm", status=2).err


@stored_code
def test_warm_ends_when_a_worker_is_killed(monkeypatch):
    monkeypatch.setenv("IMNORM_CACHE", os.path.abspath("cache"))
    others = set(psutil.Process().children())

    class Killer(Progress):
        def reached(self, done):
            if done == 1:
                (set(psutil.Process().children()) - others).pop().kill()

    imnorm.set_jobs(2)
    with pytest.raises(imnorm.OutputError, match="signal 9; run warm again"):
        warm_cache(Killer())
    assert set(psutil.Process().children()) <= others and any(Path("cache").glob("*.bin"))


def test_the_catalogue_lists_every_kernel():
    modules = [
        importlib.import_module(each.name)
        for each in pkgutil.walk_packages(kernels.__path__, "imnorm.kernels.")
    ]
    found = {value for module in modules for value in vars(module).values() if isinstance(value, jit.Kernel)}
    assert found == set(catalogue.KERNELS)


def test_it_runs_with_nowhere_to_keep_a_cache():
    save("a.bmp", PICTURE)
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    process("clip", 15, 25, "a.bmp", "-o", "b.bmp", env=environment | {"HOME": os.devnull})
    assert read("b.bmp").tolist() == [[15, 20, 25]]


def test_kernels_stay_within_their_arrays(monkeypatch):
    save("x.npy", noise((2, 9, 7, 3)))
    recipe = "resize 11x8 | equalize | lcn --window 17 --across 3"
    cli("run", recipe, "x.npy", "-o", "plain.npy")
    monkeypatch.setenv("IMNORM_CHECKED", "1")
    process("run", recipe, "x.npy", "-o", "checked.npy")
    assert_allclose(np.load("checked.npy"), np.load("plain.npy"), atol=1e-5)


def test_an_unwritable_folder():
    save("in/a/x.png", PICTURE), save("in/b/x.png", PICTURE)
    cli("minmax", "in", "-o", "whole")
    os.mkdir("locked", 0o555)
    assert (
        "not writable" in process("minmax", "in", "-o", "locked/out", status=2, before=OBEY_PERMISSIONS).err
    )
    os.mkdir("out"), os.mkdir("out/b", 0o555)
    assert "out/b/x.png" in process("minmax", "in", "-o", "out", status=1, before=OBEY_PERMISSIONS).err
    os.chmod("out/b", 0o755)
    cli("minmax", "in", "-o", "out", "--resume")
    assert tree("out") == tree("whole")


def test_a_terminal_gets_progress_and_is_told_of_compiling(monkeypatch):
    monkeypatch.setenv("IMNORM_CACHE", os.path.abspath("cache"))
    monkeypatch.setenv("TERM", "xterm")
    save_all("in", noise((3, 4, 4)), ".bmp")
    ours, theirs = pty.openpty()
    child = subprocess.Popen([*COMMAND, "clip", "1", "9", "in", "-o", "out"], stderr=theirs)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):
        while data := os.read(ours, 4096):
            shown += data
    assert child.wait() == 0
    assert all(text in shown for text in (b"writing", b"/s", b"wrote 3 results"))
    assert jit.CHECKED or b"compiling" in shown


def test_calls_from_many_threads_agree():
    from concurrent.futures import ThreadPoolExecutor

    images = noise((12, 600, 600))
    with ThreadPoolExecutor(6) as threads:
        found = list(threads.map(imnorm.lcn, images))
    assert np.array_equal(found, imnorm.lcn(images, layout="nhw"))
