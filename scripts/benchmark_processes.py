"""Measure a whole process: its time, its peak memory, and how long it holds the interpreter lock."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

CORES = tuple(sorted(os.sched_getaffinity(0)))
PY_SPY = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")
STOPWATCH = Path(__file__).with_name("benchmark_stopwatch.py")


class Failure(Exception):
    """A contender did not run. The text is the last line that it printed."""

    @property
    def is_absence(self) -> bool:
        return str(self).startswith("ModuleNotFoundError")


class Cost(NamedTuple):
    seconds: float
    mib: float


class Contender(NamedTuple):
    words: list[Any]
    output: Path  # Emptied before each run. What the command prints is kept beside it.
    tree: Path  # Where `import imnorm` leads.
    cores: tuple[int, ...] = CORES

    def _run_under(self, watcher: list[Any]) -> subprocess.CompletedProcess[str]:
        shutil.rmtree(self.output, ignore_errors=True)
        self.output.mkdir(parents=True)
        os.sync()
        with open(self.output.with_suffix(".txt"), "w") as printed:
            words = list(map(str, [*watcher, *self.words]))
            return subprocess.run(
                words, stdout=printed, stderr=subprocess.PIPE, text=True, env=environment(self.tree)
            )

    def timed(self) -> Cost:
        result = self._run_under([sys.executable, "-S", STOPWATCH, ",".join(map(str, self.cores))])
        *said, figures = result.stderr.splitlines()
        if result.returncode:
            raise Failure(said[-1] if said else "no message")
        return Cost(*map(float, figures.split()))

    def _samples(self, *flags: str) -> int:
        """Imports are left out: they hold the lock, but do not grow with the job."""
        stacks = self.output.with_suffix(".stacks")
        stacks.unlink(missing_ok=True)
        # py-spy falls behind if it has to pause a process that is writing gigabytes.
        options = ["--subprocesses", "--nonblocking", "-r", 100, "-f", "raw", "-o", stacks, *flags]
        result = self._run_under([PY_SPY, "record", *options, "--"])
        if not stacks.exists():
            raise Failure(f"py-spy: {result.stderr.strip()}")
        if "behind in sampling" in self.output.with_suffix(".txt").read_text():
            raise Failure("py-spy could not keep up; the machine is too busy")
        # A name that was read while the process changed it may hold any bytes, line breaks too.
        counted = re.findall(r"(?s)(.*?) (\d+)\n", stacks.read_text(errors="replace"))
        return sum(int(count) for stack, count in counted if "importlib._bootstrap" not in stack)

    def lock_share(self) -> float:
        """Samples of the thread that holds the lock, over samples of all threads at work."""
        return self._samples("--gil") / max(self._samples(), 1)


def environment(tree: Path) -> dict[str, str]:
    """An installed package has its bytecode, so a source tree may keep its own."""
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return kept | {"PYTHONPATH": str(tree)}


def _compiled_at() -> float:
    from imnorm.kernels.store import folder

    return os.path.getmtime(folder()) if os.path.isdir(folder()) else 0


def race(
    contenders: Mapping[str, Contender], runs: int, seconds: float, rivals: tuple[str, ...] = ()
) -> dict[str, list[Cost]]:
    """Time each in turn, `runs` times or until `seconds` are spent.

    Of the `rivals` only the fastest matters, so one that is far behind it is not run again.
    """
    start, compiled = time.perf_counter(), _compiled_at()
    costs = {name: [each.timed()] for name, each in contenders.items()}
    if _compiled_at() != compiled:
        start = time.perf_counter()
        costs = {name: [each.timed()] for name, each in contenders.items()}
    best = min((costs[name][0].seconds for name in rivals), default=0)
    order = [name for name in contenders if name not in rivals or costs[name][0].seconds < 1.3 * best]
    for _ in range(runs - 1):
        if time.perf_counter() - start > seconds:
            break
        order.reverse()  # Whoever follows a large write pays for some of it.
        for name in order:
            costs[name].append(contenders[name].timed())
    return costs


def median(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))
