"""The stated formulas of the peers that are too heavy or too old to install, in plain float64 NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def rows(x):
    return x.reshape(len(x), -1).astype(float)


def unit(x):
    return x / np.iinfo(x.dtype).max if x.dtype.kind == "u" else x.astype(float)


def normalize(x, mean, std, axis=-1):
    return np.moveaxis((np.moveaxis(unit(x), axis, -1) - mean) / std, -1, axis)


def equalize_planes(x):
    result = x.copy()
    for plane in result.reshape(-1, *x.shape[-2:]):
        counts = np.bincount(plane.ravel(), minlength=256)
        if step := (plane.size - counts[plane.max()]) // 255:
            plane[...] = np.minimum((counts.cumsum() - counts + step // 2) // step, 255)[plane]
    return result


def samplewise(x, divisor):
    flat = rows(x)
    centred = flat - flat.mean(axis=1, keepdims=True)
    return (centred / divisor(flat.std(axis=1, keepdims=True), flat.shape[1])).reshape(x.shape)


def per_image_standardization(x):
    return samplewise(x, lambda std, count: np.maximum(std, count**-0.5))


def featurewise(train, x, scales):
    channels = train.reshape(-1, train.shape[-1]).astype(float)
    return (x - channels.mean(axis=0)) / (channels.std(axis=0) + 1e-6 if scales else 1)


def global_contrast_normalize(x, scale=1, use_std=False, sqrt_bias=0, min_divisor=1e-8):
    centred = rows(x) - rows(x).mean(axis=1, keepdims=True)
    divisor = np.sqrt(sqrt_bias + (centred**2).sum(axis=1) / (centred.shape[1] - 1 if use_std else 1)) / scale
    return (centred / np.where(divisor < min_divisor, 1, divisor)[:, None]).reshape(x.shape)


def _blurred(x, side, sigma, border):
    """Each channel of (N, H, W, C) under a Gaussian that sums to 1."""
    line = np.exp(-0.5 * ((np.arange(side) - side // 2) / sigma) ** 2)
    padded = np.pad(x, [(0, 0), (side // 2,) * 2, (side // 2,) * 2, (0, 0)], border)
    weights = np.outer(line, line) / line.sum() ** 2
    return (sliding_window_view(padded, (side, side), axis=(1, 2)) * weights).sum(axis=(-2, -1))


def jarrett(x, side=9, sigma=2.25):
    def window(values):
        return _blurred(values, side, sigma, "reflect").mean(axis=-1, keepdims=True)

    centred = x - window(x.astype(float))
    spread = np.sqrt(window(centred**2))
    return centred / np.maximum(spread, spread.mean(axis=(1, 2, 3), keepdims=True))


def lecun_lcn(x, side=7, threshold=1e-4):
    x = x.astype(float)
    spread = np.sqrt(_blurred(x**2, side, 2, "constant"))
    floor = np.maximum(spread.mean(axis=(1, 2), keepdims=True), threshold)
    return (x - _blurred(x, side, 2, "constant")) / np.maximum(spread, floor)


def zca(train, x, eps, ddof):
    mean = rows(train).mean(axis=0)
    values, vectors = np.linalg.eigh(np.cov(rows(train), rowvar=False, ddof=ddof))
    return ((rows(x) - mean) @ (vectors / np.sqrt(values + eps)) @ vectors.T).reshape(x.shape)


def keras_zca(train, x, eps=1e-6):
    _, singular, directions = np.linalg.svd(rows(featurewise(train, train, False)), full_matrices=False)
    matrix = directions.T * np.sqrt(len(train)) / (singular + eps) @ directions
    return (rows(featurewise(train, x, False)) @ matrix).reshape(x.shape)


def _by_channel(x, axis):
    return np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]).astype(float)


def batch_norm(x, axis, eps, weight=1, bias=0, running_mean=None, running_var=None):
    values = _by_channel(x, axis)
    mean, variance = (values.mean(0), values.var(0)) if running_mean is None else (running_mean, running_var)
    last = np.moveaxis(x, axis, -1).astype(float)
    return np.moveaxis((last - mean) / np.sqrt(np.float64(variance) + eps) * weight + bias, -1, axis)


def mini_batches(x, size):
    return [x[start : start + size] for start in range(0, len(x), size)]


def after_training(train, x, axis, eps, old_share, ddof, size=4):
    mean, variance = 0, 1
    for batch in mini_batches(train, size):
        mean = old_share * mean + (1 - old_share) * _by_channel(batch, axis).mean(0)
        variance = old_share * variance + (1 - old_share) * _by_channel(batch, axis).var(0, ddof=ddof)
    return batch_norm(x, axis, eps, running_mean=mean, running_var=variance)


def after_caffe_training(train, x, fraction=0.999, size=4):
    means = variances = weight = 0
    for batch in mini_batches(train, size):
        means = fraction * means + _by_channel(batch, 1).mean(0)
        variances = fraction * variances + _by_channel(batch, 1).var(0, ddof=1)
        weight = fraction * weight + 1
    return batch_norm(x, 1, 1e-5, running_mean=means / weight, running_var=variances / weight)


def lrn(x, axis, below, above, k, factor, beta):
    last = np.moveaxis(x, axis, -1).astype(float)
    squares = np.pad(last**2, [(0, 0)] * (x.ndim - 1) + [(below, above)])
    sums = sliding_window_view(squares, below + above + 1, axis=-1).sum(axis=-1)
    return np.moveaxis(last / (k + factor * sums) ** beta, -1, axis)


def caffe_lrn_within(x, size, alpha, beta):
    squares = np.pad(x.astype(float) ** 2, [(0, 0), (0, 0), (size // 2,) * 2, (size // 2,) * 2])
    return (
        x / (1 + alpha * sliding_window_view(squares, (size, size), axis=(2, 3)).mean(axis=(-2, -1))) ** beta
    )
