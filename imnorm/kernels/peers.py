"""OpenCV's trip from RGB to YCrCb and back, in its 14-bit fixed point, on flat interleaved levels."""

from __future__ import annotations

from typing import Any

import numpy as np

from imnorm.kernels.jit import Array, helper, kernel


@helper
def descale(value: Any) -> Any:
    return (value + (1 << 13)) >> 14


@helper
def luma_of(red: Any, green: Any, blue: Any) -> Any:
    return descale(4899 * red + 9617 * green + 1868 * blue)


@kernel()
def fixed_point_luma(x: Array, out: Array, start: int, stop: int) -> None:
    source, target = x[3 * start :], out[start:stop]
    for i in range(len(target)):
        target[i] = luma_of(np.int64(source[3 * i]), np.int64(source[3 * i + 1]), np.int64(source[3 * i + 2]))


@kernel()
def replace_luma(x: Array, luma: Array, out: Array, start: int, stop: int) -> None:
    """Each pixel's colour with a new Y. Cr and Cb are rounded and clamped as if they had been stored."""
    half = 1 << (8 * x.itemsize - 1)
    top = 2 * half - 1
    source, lumas, target = x[3 * start :], luma[start:stop], out[3 * start :]
    for i in range(len(lumas)):
        red, green, blue = np.int64(source[3 * i]), np.int64(source[3 * i + 1]), np.int64(source[3 * i + 2])
        old, new = luma_of(red, green, blue), np.int64(lumas[i])
        cr = min(max(descale(11682 * (red - old)), -half), half - 1)
        cb = min(max(descale(9241 * (blue - old)), -half), half - 1)
        target[3 * i] = min(max(new + descale(22987 * cr), 0), top)
        target[3 * i + 1] = min(max(new + descale(-11698 * cr - 5636 * cb), 0), top)
        target[3 * i + 2] = min(max(new + descale(29049 * cb), 0), top)
