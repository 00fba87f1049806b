"""OME-Zarr's attributes, of versions 0.4 and 0.5, to and from `Axes`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from imnorm.errors import InputError
from imnorm.io.codecs.axes import Axes, Channel, Quantity
from imnorm.io.codecs.metadata import Metadata
from imnorm.io.codecs.unit_names import name_of, symbol_of

Attributes = dict[str, Any]

ZARR_FORMATS = {"0.4": 2, "0.5": 3}
ORDER = "tcdhw"
NAMES = dict(zip(ORDER, "tczyx", strict=True))
_TYPES = {"t": "time", "c": "channel", "d": "space", "h": "space", "w": "space"}
_COLOURS = (0xFF0000, 0x00FF00, 0x0000FF, 0x00FFFF, 0xFF00FF, 0xFFFF00)
_METRES = {"angstrom": 1e-10, "nanometer": 1e-9, "micrometer": 1e-6, "millimeter": 1e-3, "centimeter": 1e-2}
_METRES |= {"meter": 1.0, "kilometer": 1e3, "inch": 0.0254}
_SECONDS = {"nanosecond": 1e-9, "microsecond": 1e-6, "millisecond": 1e-3, "second": 1.0, "minute": 60.0}
_SECONDS |= {"hour": 3600.0, "day": 86400.0}


@dataclass(frozen=True)
class Place:
    """One image of a store."""

    path: str = ""
    name: str = ""
    shift: Mapping[str, float] = field(default_factory=dict)  # From the first image's origin to its own.


@dataclass(frozen=True)
class StoreMetadata(Metadata):
    """What only another store can carry."""

    version: str = "0.5"
    levels: int = 1
    places: tuple[Place, ...] = ()
    groups: Mapping[str, Attributes] = field(default_factory=dict)  # Those above the images, by path.
    foreign: Mapping[str, Attributes] = field(default_factory=dict)  # Attributes that are not OME's.

    def stripped(self) -> Metadata:
        bare = replace(self, places=tuple(Place(each.path) for each in self.places), foreign={})
        return Metadata.stripped(bare)


def letters_of(multiscale: Attributes) -> str:
    """An image's axes, as some of `ORDER`."""
    names = [str(axis["name"]).lower() for axis in multiscale["axes"]]
    by_name = {name: _TYPES[letter] for letter, name in NAMES.items()}
    types = [axis.get("type") or by_name.get(axis["name"]) for axis in multiscale["axes"]]
    kinds = "".join({"time": "t", "channel": "c", "space": "s"}.get(each or "", "?") for each in types)
    spatial = [name for name in names if name in ("z", "y", "x")]
    if not re.fullmatch("t?c?sss?", kinds) or spatial != sorted(spatial, reverse=True):
        raise InputError(
            f"its axes are {', '.join(names)}, and OME-Zarr is read only with some of t, c, z, y, x "
            "in that order; transpose it, or save it as .npy and give --layout"
        )
    return kinds.replace("sss", "dhw").replace("ss", "hw")


def axes_of(image: Attributes, shape: Sequence[int]) -> Axes:
    """What the attributes of an image say of its first level."""
    multiscale = image["multiscales"][0]
    letters = letters_of(multiscale)
    if len(letters) != len(shape):
        raise ValueError(f"it names {len(letters)} axes and its array has {len(shape)}")
    scale, start = [1.0] * len(shape), [0.0] * len(shape)
    for holder in (multiscale["datasets"][0], multiscale):
        for each in holder.get("coordinateTransformations") or ():
            if each["type"] == "scale":
                scale = [old * by for old, by in zip(scale, each["scale"], strict=True)]
                start = [old * by for old, by in zip(start, each["scale"], strict=True)]
            elif each["type"] == "translation":
                start = [old + by for old, by in zip(start, each["translation"], strict=True)]
            elif each["type"] != "identity":
                raise ValueError(f"it has a transformation of the type {each['type']}")
    spacing, origin = {}, {}
    for letter, axis, step, first in zip(letters, multiscale["axes"], scale, start, strict=True):
        unit = str(axis.get("unit") or "")
        if letter != "c" and (unit or step != 1 or first):
            unit = symbol_of(unit)
            spacing[letter], origin[letter] = Quantity(step, unit), Quantity(first, unit)
    sizes = dict(zip(letters[:-2], shape[:-2], strict=True))
    channels = tuple(map(_channel, (image.get("omero") or {}).get("channels") or ()))
    return Axes(sizes, channels if len(channels) == sizes.get("c", 1) else (), spacing, origin)


def _channel(entry: Attributes) -> Channel:
    colour = re.fullmatch("#?([0-9a-fA-F]{6})", str(entry.get("color")))
    return Channel(str(entry.get("label") or ""), int(colour[1], 16) if colour else None)


def multiscale(axes: Axes, letters: str, place: Place, levels: int) -> Attributes:
    """Each level halves the rows and columns of the one before."""
    described, scale, start = [], [], []
    for letter in letters:
        step, unit = axes.spacing.get(letter, Quantity(1.0))
        first = axes.origin.get(letter, Quantity(0.0, unit))
        unit = unit if letter in axes.spacing else first.unit
        described.append({"name": NAMES[letter], "type": _TYPES[letter]})
        if unit := name_of(unit):
            described[-1]["unit"] = unit
        scale.append(float(step))
        start.append(_in_unit(first, unit) + place.shift.get(letter, 0.0))
    datasets = []
    for level in range(levels):
        factors = [2**level if letter in "hw" else 1 for letter in letters]
        steps = [step * factor for step, factor in zip(scale, factors, strict=True)]
        # A position is that of a pixel's centre, which moves as pixels are merged.
        starts = [first + (new - old) / 2 for first, new, old in zip(start, steps, scale, strict=True)]
        moves = [{"type": "scale", "scale": steps}, {"type": "translation", "translation": starts}]
        datasets.append({"path": str(level), "coordinateTransformations": moves})
    return {"name": place.name, "axes": described, "datasets": datasets, "type": "mean"}


def _in_unit(quantity: Quantity, unit: str) -> float:
    """An OME-TIFF may give positions in another unit than sizes."""
    own = name_of(quantity.unit)
    if own == unit:
        return float(quantity.value)
    for sizes in (_METRES, _SECONDS):
        if own in sizes and unit in sizes:
            return quantity.value * sizes[own] / sizes[unit]
    return 0.0  # As for "reference frame", which is no length.


def omero(channels: Sequence[Channel], ranges: Sequence[tuple[float, float]]) -> Attributes:
    """How viewers show the channels, whose values lie in `ranges`."""
    entries = []
    for number, (low, high) in enumerate(ranges):
        name, colour = channels[number] if channels else Channel()
        if colour is None:
            colour = _COLOURS[number % len(_COLOURS)] if len(ranges) > 1 else 0xFFFFFF
        window = {"min": low, "max": high, "start": low, "end": high}
        entries.append({"active": True, "color": f"{colour:06X}", "window": window})
        if name:
            entries[-1]["label"] = name
    return {"channels": entries}
