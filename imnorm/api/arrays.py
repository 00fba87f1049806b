"""What every function on arrays shares."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from imnorm.api.declarations import build
from imnorm.errors import Notice

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, DTypeLike

    from imnorm.steps.base import Step

    Array = np.ndarray[Any, np.dtype[Any]]


class InputOptions(TypedDict, total=False):
    layout: str | None  # Names the axes, such as "nchw".
    bits: int | None  # The top is 2**bits − 1.
    nodata: float | None  # A value that marks missing pixels.
    mask: ArrayLike | None  # Statistics look only where it is not zero.


class ArrayOptions(InputOptions, total=False):
    dtype: DTypeLike | None  # The result's type.
    out: Array | None  # Receives the result.


def call(name: str, arguments: Mapping[str, Any]) -> Array:
    """Run one step on the arguments of its public function."""
    from imnorm.engine import in_memory

    step = build(name, arguments)
    result, notices = in_memory.transform([step], arguments["x"], layouts_for([step]), **arguments["common"])
    warn(notices, depth=2)
    return result


def layouts_for(steps: Sequence[Step]) -> list[str]:
    """In Python, a 2-D array is one grey image, unless a step works on rows of features."""
    rows = any(step.multiplies for step in steps)
    return [*(layout for step in steps for layout in step.layouts), "nf" if rows else "hw"]


def warn(notices: Iterable[str], depth: int) -> None:
    """`depth` counts our own frames between the user's call and this one."""
    for text in notices:
        warnings.warn(text, Notice, stacklevel=depth + 2)
