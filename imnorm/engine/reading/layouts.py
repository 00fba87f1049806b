"""Which axis of an array is which."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from imnorm.engine.settings import LAYOUTS
from imnorm.errors import UsageError

if TYPE_CHECKING:
    from imnorm.steps.batch import Spec


def is_planar(layout: str) -> bool:
    return "c" in layout[:-1]


def split(shape: tuple[int, ...], layout: str) -> tuple[int, tuple[int, ...], int]:
    """The number of samples, the spatial shape and the number of channels."""
    sizes = dict(zip(layout, shape, strict=True))
    return (
        sizes.get("n", 1),
        tuple(sizes[axis] for axis in layout if axis in "dhwl"),
        sizes.get("c", sizes.get("f", 1)),
    )


def join(count: int, spec: Spec, layout: str) -> tuple[int, ...]:
    """The shape of results from an array of this layout. It gains a channel axis only if it must."""
    sample = spec.sample_shape if "c" in layout or spec.channels > 1 or not spec.shape else spec.shape
    return (count, *sample) if layout[0] == "n" else sample


def choose(
    shape: tuple[int, ...], given: str | None, hints: Sequence[str] = (), like: Spec | None = None
) -> str:
    """The given layout, else one that yields `like`, else a hint of this rank, else the evident one."""
    if given:
        if len(given) != len(shape) or given not in LAYOUTS:
            raise UsageError(f"--layout {given} does not fit an array of shape {shape}; {_choices(shape)}")
        return given
    alike = []
    for layout in (*hints, "hwc", "nhwc", *LAYOUTS, "f") if like else ():
        if like and len(layout) == len(shape):
            _, spatial, channels = split(shape, layout)
            if (spatial, channels) == (like.shape, like.channels):
                return layout
            if (len(spatial), channels) == (len(like.shape), like.channels):
                alike.append(layout)
    for layout in filter(None, (*hints, _evident(shape), *alike)):
        if len(layout) == len(shape):
            return layout
    raise UsageError(f"the axes of an array of shape {shape} are not evident; {_choices(shape)}")


def _evident(shape: tuple[int, ...]) -> str | None:
    if len(shape) == 3 and shape[2] <= 4:
        return "hwc"
    if len(shape) == 4:
        if shape[2] == shape[3] != shape[1]:
            return "nchw"
        if shape[3] <= 4 or shape[1] == shape[2] != shape[3]:
            return "nhwc"
    return None


def _choices(shape: tuple[int, ...]) -> str:
    fitting = [layout for layout in LAYOUTS if len(layout) == len(shape)]
    return (
        f"name them with --layout {' or '.join(fitting)}"
        if fitting
        else "--layout takes arrays of 2 to 5 axes"
    )
