"""Feature maps, plain NumPy layers, and a command run on an array."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from support import cli


def close(found, expected, rtol=1e-5, atol=1e-6):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol, equal_nan=False)


def activations(shape=(8, 6, 5, 5), dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(1, 2, shape).astype(dtype)


def parameters(channels=6, names=("weight", "bias", "running_mean", "running_var")):
    rng = np.random.default_rng(3)
    values = np.float32([*rng.normal(size=(3, channels)), rng.uniform(0.1, 3, channels)])
    return dict(zip(names, values, strict=False))


def run(line, x, **settings):
    np.save("x.npy", x)
    cli(*line.split(), "x.npy", "-o", "y.npy", "--overwrite", **settings)
    return np.load("y.npy")


def by_channel(x):
    """Channels-first maps as float64 rows of (values, channels)."""
    return np.moveaxis(x, 1, -1).reshape(-1, x.shape[1]).astype(float)


def plain_bn(x, weight=1, bias=0, running_mean=None, running_var=None, eps=1e-5):
    if running_mean is None:
        running_mean, running_var = by_channel(x).mean(axis=0), by_channel(x).var(axis=0)
    standard = (np.moveaxis(x, 1, -1).astype(float) - running_mean) / np.sqrt(np.float64(running_var) + eps)
    return np.moveaxis(standard * weight + bias, -1, 1)


def plain_lrn(x, size=5, k=2, alpha=1e-4, beta=0.75, edge="zero", within=False):
    axes = (2, 3) if within else (1,)
    margins = [(size // 2 * (axis in axes),) * 2 for axis in range(x.ndim)]
    squares = np.pad(x.astype(float) ** 2, margins, "constant" if edge == "zero" else "edge")
    windows = sliding_window_view(squares, (size,) * len(axes), axes)
    return x / (k + alpha * windows.reshape(*x.shape, -1).sum(axis=-1)) ** beta
