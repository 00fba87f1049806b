"""Each formula in plain float64 NumPy, on (N, H, W, C). Missing values are NaN."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

LUMA = np.array([0.299, 0.587, 0.114])


def axes(scope, per):
    within = {"all": (1, 2, 3), "channel": (1, 2), "pixel": ()}[per]
    return within if scope == "image" else (0, *within)


def minmax(x, ends, scope="image", per="all", percentile=(0, 100), clip=True):
    x = x.astype(float)
    low, high = np.nanpercentile(x, percentile, axes(scope, per), keepdims=True)
    y = ends[0] + (x - low) * (ends[1] - ends[0]) / np.where(high > low, high - low, np.inf)
    return np.clip(y, min(ends), max(ends)) if clip else y


def equalized(levels, top):
    """One histogram over all of `levels`."""
    present = np.sort(levels[np.isfinite(levels)])
    below, lowest = np.searchsorted(present, levels, "right"), np.sum(present == present[0])
    if lowest == len(present):
        return levels.astype(float)
    return (below - lowest) * float(top) / (len(present) - lowest) + 0 * levels


def equalize(x, top, color, scope="image"):
    x = x.astype(float)
    if scope == "image" and len(x) > 1:
        return np.concatenate([equalize(image[None], top, color) for image in x])
    if color == "joint":
        return equalized(x, top)
    if color == "channel" or x.shape[3] != 3:
        return np.stack([equalized(x[..., channel], top) for channel in range(x.shape[3])], axis=-1)
    luma = np.rint(x @ [299, 587, 114] / 1000)
    return np.clip(x + (equalized(luma, top) - luma)[..., None], 0, top)


def zscore(x, scope="dataset", per="channel"):
    x, over = x.astype(float), axes(scope, per)
    std = np.nanstd(x, over, keepdims=True)
    return (x - np.nanmean(x, over, keepdims=True)) / np.where(std > 0, std, np.inf)


def gcn(x, scale=1, bias=0, eps=1e-8, norm="std"):
    centred = x.astype(float) - np.nanmean(x.astype(float), (1, 2, 3), keepdims=True)
    spread = (np.nansum if norm == "l2" else np.nanmean)(centred**2, (1, 2, 3), keepdims=True)
    return scale * centred / np.maximum(np.sqrt(bias + spread), eps)


def lcn(x, window=3, weights="box", sigma=None, floor=1, across=1):
    x, radius = x.astype(float), window // 2
    reach = x.shape[3] if across == "all" else across // 2
    padded = np.pad(x, ((0, 0), (radius, radius), (radius, radius), (0, 0)), "reflect")
    padded = np.pad(padded, ((0, 0), (0, 0), (0, 0), (reach, reach)), constant_values=np.nan)
    windows = sliding_window_view(padded, (window, window, 2 * reach + 1), (1, 2, 3))
    line = np.exp(
        -0.5 * ((np.arange(window) - radius) / (sigma or window / 4)) ** 2 * (weights == "gaussian")
    )
    shares = np.outer(line, line)[..., None] * np.isfinite(windows)
    shares = shares / np.maximum(shares.sum((4, 5, 6), keepdims=True), 1e-300)
    gaps = windows - x[..., None, None, None]
    above = -np.nansum(shares * gaps, (4, 5, 6))
    std = np.sqrt(np.nansum(shares * (gaps + above[..., None, None, None]) ** 2, (4, 5, 6))) + 0 * x
    below = np.maximum(std, np.nanmean(std, (1, 2, 3), keepdims=True) if floor == "mean" else floor)
    return above / np.where(below == 0, np.inf, below)


def spectrum(rows):
    mean = rows.mean(axis=0)
    values, vectors = np.linalg.eigh((rows - mean).T @ (rows - mean) / len(rows))
    return mean, np.maximum(values[::-1], 0), vectors[:, ::-1]


def zca(x, eps, fitted_on=None):
    mean, values, vectors = spectrum(
        (x if fitted_on is None else fitted_on).astype(float).reshape(-1, x[0].size)
    )
    return ((x.reshape(len(x), -1) - mean) @ (vectors / np.sqrt(values + eps)) @ vectors.T).reshape(x.shape)


def pca(x, components, eps=None):
    rows = x.astype(float).reshape(len(x), -1)
    mean, values, vectors = spectrum(rows)
    vectors = (vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(len(values))]))[:, :components]
    return (rows - mean) @ vectors / (1 if eps is None else np.sqrt(values[:components] + eps))


def assert_stored(found, exact, tolerance=1e-5):
    """Integers are the nearest level; floats agree to `tolerance`, or to 1e-10 in float64."""
    assert found.shape == exact.shape
    if found.dtype.kind == "f":
        tolerance = 1e-10 if found.dtype == np.float64 else tolerance
        np.testing.assert_allclose(found, exact, rtol=tolerance, atol=tolerance)
    else:
        assert np.abs(found - exact).max() <= 0.5 + 1e-9
