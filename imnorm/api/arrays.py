"""What every function on arrays shares."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, TypedDict

from imnorm.api.declarations import checked
from imnorm.api.kinds import Choice, Layout, Whole
from imnorm.errors import Notice, UsageError
from imnorm.settings import Reading

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, DTypeLike

    from imnorm.engine.blocks import Note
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
    out_layout: str | None  # Puts the result's channels first or last: "nchw" or "nhwc".


ARRAY_KEYWORDS = frozenset(ArrayOptions.__annotations__)
_LAYOUT, _BITS = Layout(), Whole(1, 64)
_OUT_LAYOUT = Choice("nhwc", "nchw", "hwc", "chw")


def check_keywords(
    function: str, given: Mapping[str, Any], known: Collection[str], named: Iterable[str] = ()
) -> None:
    """Do for `**given` what Python does for the keywords that a signature has `named`."""
    for keyword, value in given.items():
        if keyword not in known:
            import difflib

            close = difflib.get_close_matches(keyword, [*known, *named], 1)
            advice = f". Did you mean '{close[0]}'?" if close else ""
            raise TypeError(f"{function}() got an unexpected keyword argument '{keyword}'{advice}")
        if keyword == "layout":
            checked("layout", _LAYOUT, value)
        elif keyword == "out_layout":
            checked("out_layout", _OUT_LAYOUT, value)
        elif keyword == "bits" and value is not None and checked("bits", _BITS, value) != value:
            raise UsageError(f"bits takes {_BITS.wanted}, not {value!r}")
        elif keyword == "nodata" and not (value is None or isinstance(value, Real)):
            raise UsageError(f"nodata takes a number, not {value!r:.80}")


def reading_of(options: Mapping[str, Any]) -> Reading:
    return Reading(**{name: options[name] for name in Reading._fields if name in options})


@functools.cache
def _calls() -> Any:
    """Loaded at the first call. An import statement would take a tenth of each later one."""
    from imnorm.api import calls

    return calls


def call(name: str, arguments: Mapping[str, Any]) -> Array:
    """Run one step on the arguments of its public function."""
    notes: list[Note] = []
    result = _calls().of_step(name, arguments, notes)
    if notes:
        warn((note.text for note in notes), depth=2)
    return result


def layouts_for(steps: Sequence[Step]) -> list[str]:
    """In Python, a 2-D array is one grey image, unless a step works on rows of features."""
    rows = any(step.uses_matmul and step.per == "pixel" for step in steps)
    return [*(layout for step in steps for layout in step.layouts), "nf" if rows else "hw"]


def warn(notices: Iterable[str], depth: int) -> None:
    """`depth` counts our own frames between the user's call and this one."""
    for text in dict.fromkeys(notices):
        warnings.warn(text, Notice, stacklevel=depth + 2)
