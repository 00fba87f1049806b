"""Tell whether a kernel left the range of its floats. The CPU keeps a flag, so no value need be tested."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

# NumPy clears the flags before a ufunc, and reads them after it.
_call_as_ufunc: Any = np.frompyfunc(operator.call, 1, 1)
# As decorators, these take half the time of a `with`.
_watching_overflow = np.errstate(all="ignore", over="raise")(_call_as_ufunc)
_watching_both = np.errstate(all="ignore", over="raise", under="raise")(_call_as_ufunc)


def overflows(kernel: Callable[..., None], *args: Any, underflow: bool = False) -> bool:
    """Run a kernel that may be run twice. With `underflow`, results too small to hold count as well."""
    watching = _watching_both if underflow else _watching_overflow
    for _ in range(2):  # Compiling may raise the flags too, so a second run confirms them.
        try:
            watching(partial(kernel, *args))
        except FloatingPointError:
            continue
        return False
    return True
