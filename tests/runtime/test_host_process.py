"""The program that imports imnorm may be interrupted or may fork at any moment, and keeps its settings."""

import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from support import save

from imnorm.kernels import blas


def run(program, *arguments):
    """Run a program in a process group of its own, so that a hang leaves nothing behind."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(program), *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as child:
        try:
            errors = child.communicate(timeout=120)[1]
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            raise
    assert (child.returncode, errors) == (0, "")


@pytest.fixture
def cold_cache(monkeypatch):
    monkeypatch.setenv("IMNORM_CACHE", os.path.abspath("cache"))


def test_interrupts_from_a_timer_leave_the_result_alone_and_the_pool_working():
    run("""
        import signal, sys, time, numpy as np, imnorm
        imnorm.set_jobs(3)
        rng = np.random.default_rng(0)
        x = rng.random((1024, 512, 3), np.float32)
        expected, out = imnorm.gcn(x), np.empty_like(x)
        began = time.perf_counter()
        imnorm.gcn(x, out=out)
        seconds = min(time.perf_counter() - began, 0.004)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda details: None  # An interrupt may land in a finaliser.
        for delay in rng.uniform(1e-6, seconds, 800):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in range(50):
                    imnorm.gcn(x, out=out)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                out[:, 0, 0] = 99
                time.sleep(0.0003)
                assert (out[:, 0, 0] == 99).all()
        assert np.array_equal(imnorm.gcn(x), expected)
    """)


def test_interrupts_while_compiling_do_not_spoil_the_next_call(cold_cache):
    run("""
        import signal, sys, threading, numpy as np, imnorm
        from imnorm.kernels import pointwise
        x, out, terms = np.uint8([1, 2]), np.zeros(2), np.ones((1, 4, 1))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda details: None
        for _ in range(40):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.04)
                pointwise.affine(x, out, terms, 1, 0.0, 9.0, 0, 2)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass
        thread = threading.Thread(target=pointwise.affine, args=(x, out, terms, 1, 0.0, 9.0, 0, 2))
        thread.start()
        thread.join()
        assert out.tolist() == [1, 2]
    """)


# The fork comes just as another thread's first call starts to run the named module.
FORK_DURING_IMPORT = """
    import os, sys, threading, time, numpy as np, imnorm
    if sys.argv[2] == "logging":
        import logging
    reached = threading.Event()

    def pause(frame, event, arg):
        if frame.f_globals.get("__name__") == sys.argv[1] and not reached.is_set():
            reached.set()
            time.sleep(0.3)

    def call():
        assert imnorm.clip(np.uint8([[1, 5, 9]]), 2, 8).tolist() == [[2, 5, 8]]

    threading.settrace(pause)
    first = threading.Thread(target=call)
    first.start()
    assert reached.wait(100)
    child = os.fork()
    again = threading.Thread(target=call)
    again.start()
    again.join()
    if not child:
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize("module", ["imnorm.kernels.jit", "imnorm.steps.clip", "llvmlite"])
def test_a_fork_while_another_thread_makes_its_first_call(module):
    run(FORK_DURING_IMPORT, module, "")


def test_a_fork_while_another_thread_imports_a_codec():
    save("a.tif", np.uint8([[1, 5, 9]]))
    program = FORK_DURING_IMPORT.replace(
        "    def call():\n", "    def call():\n        imnorm.stats('a.tif')\n"
    )
    run(program, "tifffile", "")


@pytest.mark.parametrize("imported", ["", "logging"])
def test_a_fork_while_another_thread_compiles(cold_cache, imported):
    run(FORK_DURING_IMPORT, "imnorm.kernels.compiler", imported)


def test_the_library_leaves_the_settings_of_its_host_alone(cold_cache):
    run("""
        import gc, locale, logging, os, random, resource, signal, sys, threading, warnings
        import numpy as np, threadpoolctl

        def settings():
            numpy_blas = threadpoolctl.threadpool_info()[0]
            return {
                "environment": dict(os.environ),
                "signals": [signal.getsignal(number) for number in signal.valid_signals()],
                "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()),
                "random": random.getstate(),
                "blas": numpy_blas["num_threads"],
                "warnings": [each for each in warnings.filters if not each[2].__module__.startswith("numba")],
                "logging": (logging.root.level, logging.root.handlers[:], logging.root.manager.disable),
                "collector": (gc.isenabled(), gc.get_threshold()),
                "interpreter": (sys.getswitchinterval(), sys.getrecursionlimit(), sys.path[:]),
                "hooks": (sys.excepthook, threading.excepthook, warnings.showwarning),
                "streams": (sys.stdin, sys.stdout, sys.stderr),
                "process": (os.getcwd(), locale.setlocale(locale.LC_ALL), os.umask(0o022)),
                "files": resource.getrlimit(resource.RLIMIT_NOFILE),
            }

        os.umask(0o022)
        x = np.random.default_rng(0).random((40, 3, 3, 3))
        np.save("x.npy", x)
        before = settings()
        import imnorm
        model = imnorm.fit("zca --eps 0.1", "x.npy")
        model.save("model.npz")
        imnorm.load("model.npz")(x)
        after = settings()
        for name in before:
            assert after[name] == before[name], (name, before[name], after[name])
    """)


def blas_threads():
    return {library.get_num_threads() for library in blas._libraries()}


@pytest.fixture
def host_limit():
    """The host has set three BLAS threads, from its main thread."""
    with threadpoolctl.threadpool_limits(3, "blas"):
        if blas_threads() != {3}:
            pytest.skip("this BLAS has no thread limit to set")
        yield


def test_any_thread_can_limit_blas_and_the_host_stays_in_control(host_limit):
    def limited():
        with blas.one_core():
            return blas_threads()

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(limited).result() == {1}
        assert blas_threads() == {3}
        with threadpoolctl.threadpool_limits(2, "blas"):
            assert blas_threads() == {2}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_product_has_the_limit_of_the_host(host_limit):
    with blas.one_core(), multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply_async(blas_threads).get(60) == {3}


def test_an_interrupt_at_any_call_restores_the_blas_limit(host_limit):
    x, interrupted = np.ones((2, 2)), 0
    for call in range(300):
        remaining = itertools.count(call, -1)

        def interrupt(frame, event, arg, remaining=remaining):
            if event in ("call", "c_return") and next(remaining) == 0:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            blas.product(x, x)
            sys.setprofile(None)
        except KeyboardInterrupt:
            interrupted += 1
        assert blas_threads() == {3}, call
    other = threading.Thread(target=blas.product, args=(x, x), daemon=True)
    other.start()
    other.join(60)
    assert interrupted > 20 and not other.is_alive()
