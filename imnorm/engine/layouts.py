"""Which axis of an array is which."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from imnorm.errors import UsageError

if TYPE_CHECKING:
    from imnorm.steps.batch import Spec

# n: samples; c or f: channels or features; d, h, w, l: space.
LAYOUTS = ("hw", "hwc", "chw", "nf", "nhw", "ncl", "nlc", "nhwc", "nchw", "ncdhw", "ndhwc")


def is_planar(layout: str) -> bool:
    return "c" in layout[:-1]


def split(shape: tuple[int, ...], layout: str) -> tuple[int, tuple[int, ...], int]:
    """The number of samples, the spatial shape and the number of channels."""
    sizes = dict(zip(layout, shape, strict=True))
    return sizes.get("n", 1), tuple(sizes[axis] for axis in layout if axis in "dhwl"), sizes.get("c", sizes.get("f", 1))


def join(count: int, spec: Spec, layout: str) -> tuple[int, ...]:
    """The shape of results from an array of this layout. It gains a channel axis only if it must."""
    sample = spec.sample_shape if "c" in layout or spec.channels > 1 or not spec.shape else spec.shape
    return (count, *sample) if layout[0] == "n" else sample


def choose(shape: tuple[int, ...], given: str | None, hints: Iterable[str] = (), like: Spec | None = None) -> str:
    """The given layout, else a hint of this rank, else one that fits the spec `like`, else the evident one."""
    if given:
        if len(given) != len(shape):
            raise UsageError(f"--layout {given} has {len(given)} axes but the array has shape {shape}; {_choices(shape)}")
        return given
    for layout in hints:
        if len(layout) == len(shape):
            return layout
    for layout in ("hwc", "nhwc", *LAYOUTS, "f") if like else ():
        if like and len(layout) == len(shape):
            _, spatial, channels = split(shape, layout)
            if (len(spatial), channels) == (len(like.shape), like.channels):
                return layout
    if len(shape) == 3 and shape[2] <= 4:
        return "hwc"
    if len(shape) == 4:
        if shape[2] == shape[3] != shape[1]:
            return "nchw"
        if shape[3] <= 4 or shape[1] == shape[2] != shape[3]:
            return "nhwc"
    raise UsageError(f"the axes of an array of shape {shape} are not evident; {_choices(shape)}")


def _choices(shape: tuple[int, ...]) -> str:
    fitting = [layout for layout in LAYOUTS if len(layout) == len(shape)]
    return f"name them with --layout {' or '.join(fitting)}" if fitting else "--layout takes arrays of 2 to 5 axes"
