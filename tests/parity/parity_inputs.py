"""Small inputs on which conventions differ. Each function takes a seed and gives a list of arrays."""

import numpy as np


def _picture(rng, shape, dtype):
    """A skewed histogram over part of the range, so that no stretch or equalization is the identity."""
    dtype = np.dtype(dtype)
    shares = rng.beta(2, 4, shape) * rng.uniform(0.3, 0.8) + rng.uniform(0, 0.2, shape[2:] or None)
    return shares.astype(dtype) if dtype.kind == "f" else (shares * np.iinfo(dtype).max).astype(dtype)


def pictures(*dtypes, channels=(1, 3), sizes=((37, 53), (5, 7)), flat=True):
    def make(seed):
        rng = np.random.default_rng(seed)
        shapes = [size if count == 1 else (*size, count) for size in sizes for count in channels]
        found = [_picture(rng, shape, dtype) for dtype in dtypes for shape in shapes]
        return found + [np.full_like(found[0], found[0].flat[0])] * flat

    return make


def signed(*dtypes):
    def make(seed):
        return [x - x.dtype.type(np.median(x)) for x in pictures(*dtypes, flat=False)(seed)]

    return make


def planar(inputs):
    return lambda seed: [x if x.ndim == 2 else np.moveaxis(x, -1, -3).copy() for x in inputs(seed)]


def together(*inputs):
    return lambda seed: [x for each in inputs for x in each(seed)]


def batches(*shapes, dtype="uint8"):
    def make(seed):
        rng = np.random.default_rng(seed)
        return [np.stack([_picture(rng, shape[1:], dtype) for _ in range(shape[0])]) for shape in shapes]

    return make


def maps(*shapes, dtype="float32", spread=3.0):
    def make(seed):
        rng = np.random.default_rng(seed)
        return [rng.normal(0.5, spread, shape).astype(dtype) for shape in shapes]

    return make


def table(seed):
    """Rows of features on several scales. One column is constant, at a value that depends on the seed."""
    rows = np.random.default_rng(seed).normal(size=(40, 6)) * [1, 10, 0.1, 3, 0, 50] + seed + 2
    return [rows]


def reference(x):
    """A picture of another size and histogram, of the kind that `x` is."""
    return _picture(np.random.default_rng(99), (29, 31, *x.shape[2:]), x.dtype)


def bn_parameters(channels):
    rng = np.random.default_rng(7)
    values = rng.normal(size=(3, channels)), rng.uniform(0.01, 4, (1, channels))
    names = ("weight", "bias", "running_mean", "running_var")
    return dict(zip(names, np.concatenate(values).astype(np.float32), strict=True))
