"""Kernels alone, through the Python API, beside the fastest peer and a plain copy."""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from subprocess import PIPE
from typing import Any, NamedTuple

import cv2
import numpy as np
import onnxruntime
from benchmark_processes import CORES, environment
from benchmark_workloads import feature_maps, lrn_graph, photograph

import imnorm

try:
    import torch
except ImportError:
    torch = None
try:
    import albucore
except ImportError:  # It needs PyTorch.
    albucore = None

Call = Callable[[], Any]


class Contest(NamedTuple):
    name: str
    goal: float
    x: np.ndarray
    ours: Call
    peers: dict[str, Call]
    tolerance: float
    absent: tuple[str, ...] = ()
    measures: bool = False  # It must read all of `x` before it can write.


class Result(NamedTuple):
    name: str
    cores: int
    goal: float
    peer: str | None  # The fastest.
    seconds: dict[str, float]
    absent: tuple[str, ...]
    agrees: bool


def _standardised(x: np.ndarray, by_table: bool) -> np.ndarray:
    mean, std = (value.item() for value in cv2.meanStdDev(x))
    if by_table:
        return cv2.LUT(x, ((np.arange(256) - mean) / std).astype(np.float32))
    return cv2.addWeighted(x, 1 / std, x, 0, -mean / std, dtype=cv2.CV_32F)


def _box_lcn(x: np.ndarray, window: int) -> np.ndarray:
    mean = cv2.boxFilter(x, cv2.CV_32F, (window, window))
    variance = cv2.sqrBoxFilter(x, cv2.CV_32F, (window, window))
    variance -= mean * mean
    std = cv2.sqrt(cv2.max(variance, 1.0, variance), variance)
    return cv2.divide(cv2.subtract(x, mean, mean, dtype=cv2.CV_32F), std, mean)


def _model_contests() -> Iterator[Contest]:
    """One sample, as a data loader gives it."""
    levels = np.stack([photograph(seed, 32, 32) for seed in range(64)]).round().astype(np.uint8)
    for batch, recipe in ((levels, "zscore"), (levels / np.float32(255), "rescale | zscore")):
        model, x = imnorm.fit(recipe, batch), batch[0]
        mean, std = (each(batch, (0, 1, 2), float).astype(np.float32) for each in (np.mean, np.std))
        peers = {"NumPy": lambda x=x, mean=mean, std=std: (x - mean) / std}
        yield Contest(f"model(x), 32×32×3 {x.dtype}", 1, x, partial(model, x), peers, 1e-5)


def _picture_contests() -> Iterator[Contest]:
    x = photograph(1, 2048, 2048)[..., 1].round().astype(np.uint8)
    planes = x[..., None]

    def gamma_table() -> np.ndarray:
        return np.rint(255 * (np.arange(256) / 255) ** 0.8).astype(np.uint8)

    def stretch_table(x: np.ndarray) -> np.ndarray:
        low, high = cv2.minMaxLoc(x)[:2]
        return np.rint((np.arange(256) - low) * 255 / (high - low)).clip(0, 255).astype(np.uint8)

    # The photograph has both black and white, so stretching it is a copy.
    for name, picture in (("minmax, full range", x), ("minmax, dull picture", x // 2 + 40)):
        stretchers = {
            "OpenCV": lambda x=picture: cv2.normalize(x, None, 0, 255, cv2.NORM_MINMAX),
            "albucore": lambda x=picture: albucore.apply_uint8_lut(x[..., None], stretch_table(x)),
        }
        yield Contest(name, 1, picture, partial(imnorm.minmax, picture), stretchers, 1, measures=True)
    yield Contest(
        "equalize",
        1.2,
        x,
        lambda: imnorm.equalize(x),
        {"OpenCV": lambda: cv2.equalizeHist(x)},
        1,
        measures=True,
    )
    standardisers = {
        "OpenCV": lambda: _standardised(x, by_table=False),
        "OpenCV table": lambda: _standardised(x, by_table=True),
        "albucore": lambda: albucore.normalize_per_image(planes, "image"),
    }
    yield Contest("gcn", 1, x, lambda: imnorm.gcn(x), standardisers, 1e-3, measures=True)
    yield Contest("zscore", 1, x, lambda: imnorm.zscore(x), standardisers, 1e-3, measures=True)
    curves = {
        "OpenCV": lambda: cv2.LUT(x, gamma_table()),
        "albucore": lambda: albucore.apply_uint8_lut(planes, gamma_table()),
    }
    yield Contest("gamma", 1, x, lambda: imnorm.gamma(x, gamma=0.8), curves, 0)
    for window in (3, 9):
        peers = {"OpenCV": lambda window=window: _box_lcn(x, window)}
        yield Contest(
            f"lcn, window {window}", 5, x, lambda window=window: imnorm.lcn(x, window=window), peers, 0.02
        )


def _layer_contests(cores: int) -> Iterator[Contest]:
    x, options = feature_maps(32), onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(lrn_graph(), options)
    peers: dict[str, Call] = {"ONNX Runtime": lambda: session.run(None, {"x": x})[0]}
    bn_peers: dict[str, Call] = {}
    if torch:
        torch.set_num_threads(cores)
        tensor, layers = torch.from_numpy(x), torch.nn.functional
        peers["PyTorch"] = lambda: layers.local_response_norm(tensor, 5, 5e-4, 0.75, 2)
        bn_peers["PyTorch"] = lambda: layers.batch_norm(tensor, None, None, training=True)
    absent = () if torch else ("PyTorch",)
    yield Contest("lrn", 20, x, lambda: imnorm.lrn(x), peers, 1e-3, absent)
    yield Contest("bn, training", 3, x, lambda: imnorm.bn(x), bn_peers, 1e-3, absent, measures=True)


def _seconds(call: Call) -> float:
    """The median of a burst. The pause lets the last library's threads stop spinning."""
    time.sleep(0.02)
    times, end = [], time.perf_counter() + 0.1
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _contests(cores: int) -> dict[str, Contest]:
    imnorm.set_jobs(cores)
    cv2.setNumThreads(cores)
    return {each.name: each for each in (*_model_contests(), *_picture_contests(), *_layer_contests(cores))}


@contextlib.contextmanager
def _timer_of(tree: Path, cores: int) -> Iterator[Callable[[str], float]]:
    """Another version needs a process of its own, which times a contest whenever it is given its name."""
    command = [sys.executable, __file__, str(cores)]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=environment(tree)) as child:

        def seconds(name: str) -> float:
            print(name, file=child.stdin, flush=True)
            return float(child.stdout.readline())

        child.stdout.readline()  # Its start must not disturb a measurement.
        yield seconds


def _result(contest: Contest, cores: int, runs: int, baseline: Callable[[str], float] | None) -> Result:
    if not albucore and "albucore" in contest.peers:
        peers = {name: call for name, call in contest.peers.items() if name != "albucore"}
        contest = contest._replace(peers=peers, absent=("albucore",))
    ours = contest.ours()
    gaps = [
        np.abs(np.asarray(peer(), float).reshape(ours.shape) - ours).max() for peer in contest.peers.values()
    ]

    def limit() -> np.ndarray:
        if contest.measures:
            contest.x.max()
        return contest.x.astype(ours.dtype)

    calls = {"imnorm": contest.ours, "limit": limit, **contest.peers}
    timers = {name: partial(_seconds, call) for name, call in calls.items()}
    if baseline:
        timers["baseline"] = partial(baseline, contest.name)
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(runs)]
    seconds = {name: statistics.median(each[name] for each in rounds) for name in timers}
    return Result(
        name=contest.name,
        cores=cores,
        goal=contest.goal,
        peer=min(contest.peers, key=seconds.__getitem__, default=None),
        seconds=seconds,
        absent=contest.absent,
        agrees=all(gap <= contest.tolerance for gap in gaps),
    )


def measure(runs: int, only: list[str], baseline: Path | None) -> Iterator[Result]:
    for cores in sorted({1, len(CORES)}):
        chosen = [each for name, each in _contests(cores).items() if not only or name.startswith(tuple(only))]
        with _timer_of(baseline, cores) if baseline and chosen else contextlib.nullcontext() as timer:
            for contest in chosen:
                yield _result(contest, cores, runs, timer)


if __name__ == "__main__":
    contests = _contests(int(sys.argv[1]))
    print("ready", flush=True)
    for line in sys.stdin:
        print(_seconds(contests[line.strip()].ours), flush=True)
