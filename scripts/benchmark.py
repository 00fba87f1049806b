"""Time imnorm beside its peers on seeded workloads, and print the tables of docs/performance.md.

Needs the `bench` extra. PyTorch, albucore, torchvision and ImageMagick's mogrify join in where they can be
run, and are listed as absent where they cannot. Whole processes are timed, in turn, with a warm kernel cache
but for the `first` table. The exit status is 1 if a run fails or any outputs disagree.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import benchmark_workloads as workloads
import cv2
import numpy as np
import tifffile
from benchmark_jobs import JOBS, PEER_TOLERANCES, Job
from benchmark_processes import CORES, PY_SPY, Contender, Cost, Failure, median, race

PROJECT = Path(__file__).resolve().parent.parent
PARTS = ("jobs", "lock", "kernels", "scaling", "first")
LOCK_JOBS = ("minmax-web", "stats-web", "prepare-web")
SCALING_JOBS = ("minmax", "stats")
LOCK_GOAL = 0.04
FIRST_RUN_GOAL = 6  # At most so many times as long as the least that Numba takes.
NOISE = 0.05  # A row is called slower than the baseline only beyond this.
COMPARED = 400  # So many of a job's results, evenly spread, are held against the peer's.


class Row(NamedTuple):
    cells: dict[str, str]
    passed: bool = True
    ratio: float | None = None


class Bench(NamedTuple):
    """The command line's options."""

    only: list[str]
    runs: int
    seconds: float
    share: float
    work: Path
    others: bool
    baseline: Path | None
    interpreters: dict[str, str]

    def chosen(self, names: tuple[str, ...]) -> list[Job]:
        return [JOBS[name] for name in names if not self.only or name in self.only]

    def imnorm(self, job: Job, source: Path, name: str = "imnorm") -> Contender:
        output = self.work / "out" / name
        first, *others = source.iterdir()
        words = [sys.executable, "-P", "-m", "imnorm", *job.words, source if others else first, "--quiet"]
        if job.output is not None:
            words += ["-o", output / job.output]
        return Contender(words, output, self.baseline if name == "baseline" else PROJECT)

    def script(self, function: str, source: Path) -> Contender:
        output = self.work / "out" / function
        python = self.interpreters.get(library(function), sys.executable)
        words = [python, PROJECT / "scripts" / "benchmark_peers.py", function, source, output]
        return Contender(words, output, PROJECT)

    def entrants(
        self, job: Job, functions: tuple[str, ...]
    ) -> tuple[dict[str, Contender], dict[str, Failure]]:
        """Those that can run the job, and why the others cannot. A trial on a few files warms them up."""

        def on(source: Path) -> dict[str, Contender]:
            versions = ("imnorm", "baseline") if self.baseline else ("imnorm",)
            ours = {name: self.imnorm(job, source, name) for name in versions}
            return ours | {function: self.script(function, source) for function in functions}

        failures = {}
        for name, contender in on(workloads.build(job.workload, self.work, 0)).items():
            try:
                contender.timed()
            except Failure as failure:
                failures[name] = failure
        source = workloads.build(job.workload, self.work, self.share)
        for path in source.iterdir():
            path.read_bytes()  # Fills the page cache.
        return {name: each for name, each in on(source).items() if name not in failures}, failures


def library(function: str) -> str:
    return function if function.startswith("limit") else function.rpartition("_")[2]


def excuses(failures: dict[str, Failure]) -> list[str]:
    return [
        f"{library(name)} absent" if failure.is_absence else f"{library(name)} FAILED: {failure}"
        for name, failure in failures.items()
    ]


def are_harmless(failures: dict[str, Failure]) -> bool:
    """A peer need not be installed, and an earlier version need not have every option."""
    ours_ran = "imnorm" not in failures
    return ours_ran and all(failure.is_absence or name == "baseline" for name, failure in failures.items())


def spread(items: Any) -> Any:
    return items[:: -(-len(items) // COMPARED)]


def differences(job: Job, mine: Path, theirs: Path) -> tuple[float, float]:
    """The largest difference of all, and the largest of the pictures' mean ones."""

    def load(path: Path) -> np.ndarray:
        if path.suffix == ".npy":
            return np.load(path, mmap_mode="r")
        if job.workload == "scene":
            return spread(tifffile.imread(path)).copy()
        return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)

    if job.output is None:
        found = json.loads(mine.with_suffix(".txt").read_text())
        gaps = [np.load(theirs / "x.npy") - [found["mean"], found["std"]]]
    else:
        if job.output:
            pairs = zip(spread(load(mine / job.output)), spread(load(theirs / job.output)), strict=True)
        else:
            pairs = ((load(mine / path.name), load(path)) for path in spread(sorted(theirs.iterdir())))
        gaps = (np.subtract(one, other, dtype=np.float32) for one, other in pairs)
    largest, mean = np.max([(gap.max(), gap.mean()) for gap in map(np.abs, gaps)], axis=0).tolist()
    return largest, mean


def agreement(job: Job, ours: Contender, peers: dict[str, Contender]) -> tuple[str, bool]:
    """Every peer must agree, and the difference from the first is shown."""
    found = {name: differences(job, ours.output, peer.output) for name, peer in peers.items()}
    agrees = all(
        (mean if job.on_mean else largest) <= PEER_TOLERANCES.get(name, job.tolerance)
        for name, (largest, mean) in found.items()
    )
    first = next(iter(peers))
    largest, mean = found[first]
    details = [f"mean {mean:.2g}"] if job.on_mean else []
    if job.like:
        ours._replace(words=[*ours.words, *job.like]).timed()
        alike, _ = differences(job, ours.output, peers[first].output)
        details.append(f"like {alike:g}")
        agrees = agrees and alike == 0
    shown = f"{largest:.2g} ({', '.join(details)})" if details else f"{largest:.2g}"
    return shown if agrees else f"{shown} DISAGREES", agrees


def against_goal(ratio: float, goal: float) -> dict[str, str]:
    return {"Ratio": f"{ratio:.2f}", "Goal": f"{goal:g}" if ratio >= goal else f"{goal:g}, missed"}


def against_baseline(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio >= 1 - NOISE else f"{ratio:.2f} SLOWER"


def peak_memory(job: Job, ours: Cost, peer: Cost) -> str:
    shown = f"{ours.mib:.0f} / {peer.mib:.0f}"
    if job.memory_goal and ours.mib > job.memory_goal:
        return f"{shown}, over {job.memory_goal}"
    return shown


def job_row(bench: Bench, job: Job) -> Row:
    others = job.others if bench.others else ()
    contenders, failures = bench.entrants(job, (*job.peers, job.limit, *others))
    peers = tuple(name for name in job.peers if name in contenders)
    if "imnorm" in failures or not peers:
        return Row({"Job": job.title, "Others": ", ".join(excuses(failures))}, passed=False)
    once = {name: contenders.pop(name) for name in others if name in contenders}
    runs = bench.runs * 5 if job.workload == "jpeg-one" else bench.runs
    samples = race(contenders, runs, bench.seconds, rivals=peers)
    costs = {name: median(each) for name, each in samples.items()}
    costs |= {name: each.timed() for name, each in once.items()}
    best, *slower = sorted(peers, key=lambda name: costs[name].seconds)
    ours, peer = costs["imnorm"], costs[best]
    ratio = peer.seconds / ours.seconds
    cells = {
        "Job": job.title,
        "imnorm": f"{ours.seconds:.2f} s",
        "Fastest peer": f"{library(best)} {peer.seconds:.2f} s",
        **against_goal(ratio, job.goal),
        "Peak MiB": peak_memory(job, ours, peer),
        "Runs": str(len(samples["imnorm"])),
    }
    if job.limit in costs:
        cells["Over limit"] = f"{ours.seconds / costs[job.limit].seconds:.2f}"
    if "baseline" in costs:
        cells["Baseline"] = against_baseline(costs["baseline"].seconds / ours.seconds)
    if job.output is not None:
        outputs = (contenders[name].output for name in ("imnorm", best))
        mine, theirs = (sum(path.stat().st_size for path in folder.iterdir()) for folder in outputs)
        cells["Size"] = f"{mine / theirs:.2f}"
    finished = {name: contenders[name] for name in (best, *slower)}
    cells["Difference"], agrees = agreement(job, contenders["imnorm"], finished)
    rest = [f"{library(name)} {costs[name].seconds:.1f} s" for name in (*slower, *once)]
    cells["Others"] = ", ".join([*rest, *excuses(failures)])
    return Row(cells, passed=agrees and are_harmless(failures), ratio=ratio)


def lock_row(bench: Bench, job: Job) -> Row:
    if not PY_SPY:
        return Row({"Job": job.title, "Others": "py-spy absent"})
    contenders, failures = bench.entrants(job, job.peers[:1])
    cells = {"Job": job.title, "Others": ", ".join(excuses(failures))}
    for name, contender in contenders.items():
        share = contender.lock_share()
        if name == "imnorm":
            cells["imnorm"] = f"{share:.1%}"
            cells["Goal"] = f"{LOCK_GOAL:.0%}" if share < LOCK_GOAL else f"{LOCK_GOAL:.0%}, missed"
        elif name == "baseline":
            cells["Baseline"] = f"{share:.1%}"
        else:
            cells["Peer"] = f"{library(name)} {share:.1%}"
    return Row(cells, passed=are_harmless(failures))


def scaling_row(bench: Bench, job: Job) -> Row:
    source = workloads.build(job.workload, bench.work, bench.share)
    contenders = {
        "one": bench.imnorm(job, source)._replace(cores=CORES[:1]),
        "all": bench.imnorm(job, source),
        "larger": bench.imnorm(job, workloads.repeated(source, 10)),
    }
    one, every, larger = map(median, race(contenders, bench.runs, bench.seconds).values())
    cells = {
        "Job": job.title,
        "One core": f"{one.seconds:.2f} s",
        "All cores": f"{every.seconds:.2f} s",
        "Speed-up": f"{one.seconds / every.seconds:.2f}",
        "Ten times the files": f"{larger.seconds:.1f} s",
        "Time": f"{larger.seconds / every.seconds:.1f}×",
        "Peak MiB": f"{every.mib:.0f} → {larger.mib:.0f}",
    }
    return Row(cells)


def first_run_rows(bench: Bench) -> Iterator[Row]:
    """The README's job with an empty kernel cache, beside importing Numba and compiling x + 1."""
    output = bench.work / "out" / "first"
    job = ["-P", "-m", "imnorm", "equalize", PROJECT / "sample_images", "-o", output / "results"]
    least = ["-c", "import numba; numba.njit(lambda x: x + 1)(1)"]
    contenders = {
        "imnorm": Contender(["env", f"IMNORM_CACHE={output}/cache", sys.executable, *job], output, PROJECT),
        "numba": Contender([sys.executable, *least], output, PROJECT),
    }
    ours, numba = (median(each).seconds for each in race(contenders, bench.runs, bench.seconds).values())
    cells = {
        "Job": "equalize, the sample pictures",
        "imnorm": f"{ours:.2f} s",
        "Numba's least": f"{numba:.2f} s",
        "Times as long": f"{ours / numba:.1f}",
        "Goal": f"{FIRST_RUN_GOAL}" if ours <= FIRST_RUN_GOAL * numba else f"{FIRST_RUN_GOAL}, missed",
    }
    yield Row(cells)
    shutil.rmtree(bench.work / "out")


def kernel_rows(bench: Bench) -> Iterator[Row]:
    from benchmark_kernels import measure

    def shown(seconds: float) -> str:
        return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.1f} µs"

    for result in measure(bench.runs, bench.only, bench.baseline):
        times, remarks = result.seconds, [f"{name} absent" for name in result.absent]
        cells = {"Kernel": result.name, "Cores": str(result.cores), "imnorm": shown(times["imnorm"])}
        if result.peer:
            cells["Fastest peer"] = f"{result.peer} {shown(times[result.peer])}"
            cells |= against_goal(times[result.peer] / times["imnorm"], result.goal)
        if "baseline" in times:
            cells["Baseline"] = against_baseline(times["baseline"] / times["imnorm"])
        cells["Over limit"] = f"{times['imnorm'] / times['limit']:.2f}"
        cells["Others"] = ", ".join(remarks if result.agrees else [*remarks, "DISAGREES"])
        yield Row(cells, passed=result.agrees)


def job_rows(bench: Bench, part: str) -> Iterator[Row]:
    measure, names = {
        "jobs": (job_row, tuple(JOBS)),
        "lock": (lock_row, LOCK_JOBS),
        "scaling": (scaling_row, SCALING_JOBS),
    }[part]
    for job in bench.chosen(names):
        try:
            yield measure(bench, job)
        except Failure as failure:
            yield Row({"Job": f"{job.title} FAILED: {failure}"}, passed=False)
        shutil.rmtree(bench.work / "out")


COLUMNS = {
    "jobs": "Job, imnorm, Fastest peer, Ratio, Goal, Baseline, Over limit, Peak MiB, Size, Difference, Runs, "
    "Others",
    "lock": "Job, imnorm, Goal, Baseline, Peer, Others",
    "kernels": "Kernel, Cores, imnorm, Fastest peer, Ratio, Goal, Baseline, Over limit, Others",
    "scaling": "Job, One core, All cores, Speed-up, Ten times the files, Time, Peak MiB",
    "first": "Job, imnorm, Numba's least, Times as long, Goal",
}


def print_table(bench: Bench, part: str) -> list[Row]:
    columns = [name for name in COLUMNS[part].split(", ") if name != "Baseline" or bench.baseline]
    rules = ["---" if name in ("Job", "Kernel", "Others") else "--:" for name in columns]
    rows = []
    measure = {"kernels": kernel_rows, "first": first_run_rows}.get(part)
    for row in measure(bench) if measure else job_rows(bench, part):
        if not rows:
            print(f"\n| {' | '.join(columns)} |\n|{'|'.join(rules)}|")
        print(f"| {' | '.join(row.cells.get(name, '') for name in columns)} |", flush=True)
        rows.append(row)
    return rows


def draw_chart(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    ratios = {row.cells["Job"]: row.ratio for row in rows if row.ratio}
    figure = Figure((7.5, 0.8 + 0.26 * len(ratios)), dpi=110, layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6f97" if value >= 1 else "#9aa5b1" for value in ratios.values()]
    bars = axes.barh(list(ratios), list(ratios.values()), color=colours)
    axes.bar_label(bars, fmt="%.1f×", padding=3, bbox={"color": "white", "pad": 1})
    axes.margins(x=0.1)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel=f"speed over the fastest peer's script, on {len(CORES)} cores")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="|".join(PARTS), help="the tables to make; all by default")
    add("--only", nargs="+", default=[], help=f"jobs ({', '.join(JOBS)}), or the first words of kernels")
    add("--runs", type=int, default=5, help="the median of up to this many runs is taken")
    add("--seconds", type=float, default=20, help="a job starts no further round of runs after this long")
    add("--share", type=float, default=1, help="scale the number of files, for a quick look")
    add("--work", type=Path, default=Path(tempfile.gettempdir(), "imnorm-benchmark"))
    add("--baseline", type=Path, metavar="TREE", help="another source tree; its time is shown over ours")
    add("--python", action="append", default=[], metavar="PEER=PATH", help="the interpreter that has a peer")
    add("--no-others", action="store_true", help="leave out mogrify and scikit-image")
    add("--chart", type=Path, help="draw the jobs' ratios into this file")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no table {unknown.pop()}")
    if options.baseline and not (options.baseline / "imnorm" / "__init__.py").exists():
        parser.error(f"{options.baseline} holds no imnorm package")
    return options


def main() -> int:
    options = parse()
    sys.path.insert(0, str(PROJECT))  # This tree is measured, whichever one is installed.
    bench = Bench(
        only=options.only,
        runs=options.runs,
        seconds=options.seconds,
        share=options.share,
        work=options.work.resolve(),
        others=not options.no_others,
        baseline=options.baseline and options.baseline.resolve(),
        interpreters=dict(pair.split("=", 1) for pair in options.python),
    )
    rows = [row for part in options.parts or PARTS for row in print_table(bench, part)]
    if not rows:
        sys.exit("--only names no row of these tables")
    if options.chart:
        draw_chart(rows, options.chart)
    return int(not all(row.passed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
