"""Time imnorm beside its peers on seeded workloads, and print the tables of docs/performance.md.

Needs the `bench` extra; PyTorch and ImageMagick's mogrify join in where they are installed. Whole processes
are timed, in turn, with a warm kernel cache. The exit status is 1 if any outputs disagree.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import benchmark_workloads as workloads
import cv2
import numpy as np

IMNORM = [str(Path(sys.executable).with_name("imnorm"))]
PEERS = [sys.executable, str(Path(__file__).with_name("benchmark_peers.py"))]
CORES = sorted(os.sched_getaffinity(0))

# A child inherits its parent's peak memory, so a bare interpreter starts it.
_STOPWATCH = """
import os, sys, time
os.sched_setaffinity(0, map(int, sys.argv[1].split(",")))
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024, file=sys.stderr)
sys.exit(status != 0)
"""


class Job(NamedTuple):
    title: str
    workload: str
    words: list[str]
    output: str | None  # Within the output folder; None for standard output.
    peer: str
    limit: str
    goal: float
    tolerance: float  # On the largest difference or, where there is a `like`, on any file's mean one.
    others: tuple[str, ...] = ()
    # The default rounds otherwise than the peer. With these words, every value must be equal.
    like: tuple[str, ...] = ()


LIKE_OPENCV = ("--like", "opencv")


JOBS = {
    "minmax": Job(
        "minmax, 4,000 JPEG",
        "jpeg",
        ["minmax"],
        "",
        "minmax_opencv",
        "limit_recode",
        1.2,
        0.5,
        ("minmax_mogrify", "minmax_skimage"),
        LIKE_OPENCV,
    ),
    "stats": Job(
        "stats, 4,000 JPEG", "jpeg", ["stats", "--json"], None, "stats_opencv", "limit_decode", 2, 1e-6
    ),
    "lcn": Job("lcn, 1,000 JPEG to .npy", "jpeg-quarter", ["lcn"], "", "lcn_opencv", "limit_floats", 3, 0.02),
    "equalize": Job(
        "equalize, 100 PNG",
        "png",
        ["equalize"],
        "",
        "equalize_opencv",
        "limit_recode",
        2.5,
        0.5,
        ("equalize_mogrify", "equalize_skimage"),
        (*LIKE_OPENCV, "--color", "luma"),
    ),
    "percentile": Job(
        "minmax --percentile, 60 TIFF",
        "tiff",
        ["minmax", "--percentile", "1", "99"],
        "",
        "percentile_numpy",
        "limit_recode",
        2,
        1,
    ),
    "gcn": Job("gcn, 50,000 PNG to .npy", "tiny", ["gcn"], "x.npy", "gcn_opencv", "limit_floats", 3, 1e-4),
    "zca": Job(
        "gcn and zca, 50,000 PNG",
        "tiny",
        ["run", "gcn | zca --eps 0.1"],
        "x.npy",
        "zca_opencv",
        "limit_floats",
        1.2,
        1e-2,
    ),
    "lrn": Job("lrn, 128×96×55×55", "maps", ["lrn"], "x.npy", "lrn_onnxruntime", "limit_copy", 8, 1e-3),
    "tiny": Job(
        "minmax, 10,000 tiny PNG to PNG",
        "tiny-fifth",
        ["minmax"],
        "",
        "minmax_opencv",
        "limit_recode",
        1,
        0.5,
        like=LIKE_OPENCV,
    ),
    "one": Job(
        "minmax, one JPEG",
        "jpeg-one",
        ["minmax"],
        "",
        "minmax_opencv",
        "limit_recode",
        0.6,
        0.5,
        like=LIKE_OPENCV,
    ),
}


def timed(command: list[Any], output: Path, cores: list[int] = CORES) -> tuple[float, float]:
    """Seconds and peak MiB. What the command prints is kept beside its output folder."""
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir(parents=True)
    os.sync()
    with open(output.with_suffix(".txt"), "w") as printed:
        words = [sys.executable, "-S", "-c", _STOPWATCH, ",".join(map(str, cores)), *map(str, command)]
        result = subprocess.run(words, stdout=printed, stderr=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stderr}")
    seconds, memory = map(float, result.stderr.split()[-2:])
    return seconds, memory


def ours(job: Job, source: Path, output: Path) -> list[Any]:
    first, *others = source.iterdir()
    source = source if others else first
    return [
        *IMNORM,
        *job.words,
        source,
        "--quiet",
        *([] if job.output is None else ["-o", output / job.output]),
    ]


def differences(job: Job, mine: Path, theirs: Path) -> tuple[float, float]:
    """The largest difference of all, and the largest of the files' mean ones."""

    def load(path: Path) -> np.ndarray:
        return (
            np.load(path, mmap_mode="r")
            if path.suffix == ".npy"
            else cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        )

    if job.output is None:
        found = json.loads(mine.with_suffix(".txt").read_text())
        gaps = [np.load(theirs / "x.npy") - [found["mean"], found["std"]]]
    else:
        gaps = (
            np.subtract(load(mine / path.name), load(path), dtype=np.float32) for path in theirs.iterdir()
        )
    largest, mean = np.max([(gap.max(), gap.mean()) for gap in map(np.abs, gaps)], axis=0).tolist()
    return largest, mean


def medians(samples: list[tuple[float, float]]) -> tuple[float, float]:
    seconds, memory = map(statistics.median, zip(*samples, strict=True))
    return seconds, memory


def measure_job(job: Job, work: Path, share: float, runs: int, with_others: bool) -> dict[str, Any]:
    source, out = workloads.build(job.workload, work, share), work / "out"
    if job.workload == "maps":
        from benchmark_kernels import lrn_graph

        source.with_suffix(".onnx").write_bytes(lrn_graph())
    commands = {"ours": ours(job, source, out / "ours")}
    commands |= {
        role: [*PEERS, name, source, out / role] for role, name in (("peer", job.peer), ("limit", job.limit))
    }
    timed(commands["ours"], out / "ours")  # Fills the kernel cache and the page cache.
    runs *= 5 if job.workload == "jpeg-one" else 1
    rounds = [{role: timed(command, out / role) for role, command in commands.items()} for _ in range(runs)]
    found = {role: medians([each[role] for each in rounds]) for role in commands}
    for name in job.others if with_others else ():
        if "mogrify" not in name or shutil.which("mogrify"):
            found[name.partition("_")[2]] = timed([*PEERS, name, source, out / "other"], out / "other")
    sizes = [sum(path.stat().st_size for path in (out / role).iterdir()) for role in ("ours", "peer")]
    largest, mean = differences(job, out / "ours", out / "peer")
    shown, agrees = f"{largest:.2g}", largest <= job.tolerance
    if job.like:
        timed([*commands["ours"], *job.like], out / "ours")
        alike, _ = differences(job, out / "ours", out / "peer")
        shown, agrees = f"{shown} (mean {mean:.2g}, like {alike:g})", mean <= job.tolerance and alike == 0
    shutil.rmtree(out)
    checks = {"difference": shown, "agrees": agrees, "size": sizes[0] / sizes[1]}
    return {"job": job.title, "goal": job.goal, "found": found, **checks}


def measure_scaling(work: Path, share: float, runs: int) -> Iterator[str]:
    yield "| Job | One core | All cores | Speed-up | Ten times the files | Time | Peak MiB |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    out = work / "out" / "ours"
    for job in (JOBS["minmax"], JOBS["stats"]):
        source = workloads.build(job.workload, work, share)
        cases = [(source, CORES[:1]), (source, CORES), (workloads.repeated(source, 10), CORES)]
        rounds = [[timed(ours(job, folder, out), out, cores) for folder, cores in cases] for _ in range(runs)]
        (one, _), (every, memory), (larger, more) = (
            medians(list(each)) for each in zip(*rounds, strict=True)
        )
        yield (
            f"| {job.title} | {one:.2f} s | {every:.2f} s | {one / every:.2f} | {larger:.1f} s "
            f"| {larger / every:.1f}× | {memory:.0f} → {more:.0f} |"
        )
    shutil.rmtree(out)


def ratio(value: float, goal: float) -> str:
    return f"{value:.2f} | {goal:g}{'' if value >= goal else ', missed'}"


def job_row(result: dict[str, Any]) -> str:
    found = dict(result["found"])
    (mine, memory), (peer, peer_memory), (limit, _) = (found.pop(role) for role in ("ours", "peer", "limit"))
    others = ", ".join(f"{name} {seconds:.1f} s" for name, (seconds, _) in found.items())
    size = f"{result['size']:.2f}" if result["size"] else ""
    return (
        f"| {result['job']} | {mine:.2f} s | {peer:.2f} s | {ratio(peer / mine, result['goal'])} | "
        f"{mine / limit:.2f} "
        f"| {memory:.0f} / {peer_memory:.0f} | {size} | "
        f"{result['difference']}{' DISAGREES' * (not result['agrees'])} "
        f"| {others} |"
    )


def kernel_row(result: dict[str, Any]) -> str:
    mine, copy, peer = result["seconds"].values()
    return (
        f"| {result['kernel']} | {result['cores']} | {mine * 1e3:.2f} ms | {result['peer']} "
        f"{peer * 1e3:.2f} ms "
        f"| {ratio(peer / mine, result['goal'])} | {mine / copy:.1f}{' DISAGREES' * (not result['agrees'])} |"
    )


def draw_chart(results: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7.5, 3.4), dpi=110, layout="constrained")
    axes = figure.subplots()
    ratios = [result["found"]["peer"][0] / result["found"]["ours"][0] for result in results]
    colours = ["#2a6f97" if value >= 1 else "#9aa5b1" for value in ratios]
    bars = axes.barh([result["job"] for result in results], ratios, color=colours)
    axes.bar_label(bars, fmt="%.1f×", padding=3, bbox={"color": "white", "pad": 1})
    axes.margins(x=0.1)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel=f"speed over the fastest peer's script, on {len(CORES)} cores")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="jobs|kernels|scaling", help="the tables to make; all by default"
    )
    parser.add_argument("--only", nargs="+", default=[], help=f"jobs ({', '.join(JOBS)}) or kernels")
    parser.add_argument("--runs", type=int, default=5, help="the median of this many runs is taken")
    parser.add_argument("--share", type=float, default=1, help="scale the number of files, for a quick look")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "imnorm-benchmark"))
    parser.add_argument("--no-others", action="store_true", help="leave out mogrify and scikit-image")
    parser.add_argument("--chart", type=Path, help="draw the jobs' ratios into this file")
    options = parser.parse_args()
    parts, results = options.parts or ["jobs", "kernels", "scaling"], []
    if "jobs" in parts:
        print("| Job | imnorm | Peer | Ratio | Goal | Over limit | Peak MiB | Size | Difference | Others |")
        print("|---|--:|--:|--:|--:|--:|--:|--:|--:|---|")
        for name in options.only or JOBS:
            results.append(
                measure_job(JOBS[name], options.work, options.share, options.runs, not options.no_others)
            )
            print(job_row(results[-1]), flush=True)
        if options.chart:
            draw_chart(results, options.chart)
    if "kernels" in parts:
        from benchmark_kernels import measure

        print(
            "\n| Kernel | Cores | imnorm | Fastest peer | Ratio | Goal | Over copy "
            "|\n|---|--:|--:|--:|--:|--:|--:|"
        )
        for result in measure(options.runs, options.only):
            results.append(result)
            print(kernel_row(result), flush=True)
    if "scaling" in parts:
        print("", *measure_scaling(options.work, options.share, min(options.runs, 3)), sep="\n")
    return int(not all(result["agrees"] for result in results))


if __name__ == "__main__":
    sys.exit(main())
