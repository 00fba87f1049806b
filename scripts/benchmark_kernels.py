"""Kernels alone, through the Python API, beside the fastest peer and a plain copy."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import albucore
import cv2
import numpy as np
import onnxruntime
from benchmark_workloads import feature_maps, photograph
from onnx import TensorProto, helper

import imnorm

try:
    import torch
except ImportError:
    torch = None

Call = Callable[[], Any]


class Contest(NamedTuple):
    name: str
    goal: float
    x: np.ndarray
    ours: Call
    peers: dict[str, Call]
    tolerance: float


def lrn_graph() -> bytes:
    """AlexNet's constants; ONNX divides α by the size."""
    node = helper.make_node("LRN", ["x"], ["y"], size=5, alpha=5e-4, beta=0.75, bias=2.0)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4) for name in "xy")
    graph = helper.make_graph([node], "lrn", [x], [y])
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8
    ).SerializeToString()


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


def _picture_contests() -> Iterator[Contest]:
    x = photograph(1, 2048, 2048)[..., 1].round().astype(np.uint8)
    planes = x[..., None]

    def gamma_table() -> np.ndarray:
        return np.rint(255 * (np.arange(256) / 255) ** 0.8).astype(np.uint8)

    def stretch_table() -> np.ndarray:
        low, high = cv2.minMaxLoc(x)[:2]
        return np.rint((np.arange(256) - low) * 255 / (high - low)).clip(0, 255).astype(np.uint8)

    stretchers = {
        "OpenCV": lambda: cv2.normalize(x, None, 0, 255, cv2.NORM_MINMAX),
        "albucore": lambda: albucore.apply_uint8_lut(planes, stretch_table()),
    }
    yield Contest("minmax", 1.2, x, lambda: imnorm.minmax(x), stretchers, 1)
    yield Contest("equalize", 1.2, x, lambda: imnorm.equalize(x), {"OpenCV": lambda: cv2.equalizeHist(x)}, 1)
    standardisers = {
        "OpenCV": lambda: _standardised(x, by_table=False),
        "OpenCV table": lambda: _standardised(x, by_table=True),
        "albucore": lambda: albucore.normalize_per_image(planes, "image"),
    }
    yield Contest("gcn", 1.2, x, lambda: imnorm.gcn(x), standardisers, 1e-3)
    yield Contest("zscore", 1.2, x, lambda: imnorm.zscore(x), standardisers, 1e-3)
    curves = {
        "OpenCV": lambda: cv2.LUT(x, gamma_table()),
        "albucore": lambda: albucore.apply_uint8_lut(planes, gamma_table()),
    }
    yield Contest("gamma", 1.2, x, lambda: imnorm.gamma(x, gamma=0.8), curves, 0)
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
    if torch:
        torch.set_num_threads(cores)
        tensor, layers = torch.from_numpy(x), torch.nn.functional
        peers["PyTorch"] = lambda: layers.local_response_norm(tensor, 5, 5e-4, 0.75, 2)
    yield Contest("lrn", 20, x, lambda: imnorm.lrn(x), peers, 1e-3)
    if torch:
        peers = {"PyTorch": lambda: layers.batch_norm(tensor, None, None, training=True)}
        yield Contest("bn, training", 3, x, lambda: imnorm.bn(x), peers, 1e-3)


def _seconds(call: Call) -> float:
    """The median of a burst. The pause lets the last library's threads stop spinning."""
    time.sleep(0.02)
    times, end = [], time.perf_counter() + 0.1
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(runs: int, only: list[str]) -> Iterator[dict[str, Any]]:
    for cores in sorted({1, len(os.sched_getaffinity(0))}):
        imnorm.set_jobs(cores)
        cv2.setNumThreads(cores)
        for contest in (*_picture_contests(), *_layer_contests(cores)):
            if only and not any(word in contest.name for word in only):
                continue
            result = contest.ours()
            gaps = [
                np.abs(np.asarray(peer(), float).reshape(result.shape) - result).max()
                for peer in contest.peers.values()
            ]
            calls = {
                "ours": contest.ours,
                "copy": lambda x=contest.x, result=result: x.astype(result.dtype),
                **contest.peers,
            }
            rounds = [{name: _seconds(call) for name, call in calls.items()} for _ in range(runs)]
            times = {name: statistics.median(each[name] for each in rounds) for name in calls}
            peer = min(contest.peers, key=times.__getitem__)
            yield {
                "kernel": contest.name,
                "cores": cores,
                "goal": contest.goal,
                "peer": peer,
                "seconds": {name: times[name] for name in ("ours", "copy", peer)},
                "agrees": bool(max(gaps) <= contest.tolerance),
            }
