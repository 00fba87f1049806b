"""OME-XML. An output gets its source's, brought up to date, so that all else that it says is kept."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from imnorm.io.codecs.axes import Axes, Channel, Quantity
from imnorm.io.codecs.tiff_dialects import ASSOCIATED_NAME
from imnorm.io.codecs.unit_names import symbol_of

_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_LETTERS = {"t": "T", "d": "Z", "c": "C"}
_SPACINGS = {"w": "PhysicalSizeX", "h": "PhysicalSizeY", "d": "PhysicalSizeZ", "t": "TimeIncrement"}
_TYPES = {"float32": "float", "float64": "double"}


class Plane(NamedTuple):
    """What the pages of one position are like."""

    height: int
    width: int
    samples: int
    dtype: np.dtype[Any]


def read(xml: bytes, directories: Sequence[int]) -> tuple[Axes, list[int]] | None:
    """The axes, and which of the directories holds each of their pages.

    None if it is damaged, if its positions differ in their axes, or if some planes lie in other files.
    """
    try:
        root = _parsed(xml)
        positions = [pixels for _, pixels in _positions(root)]
        first, *others = map(_sizes, positions)
        if any(sizes != first for sizes in others):
            return None
        if len(positions) * math.prod(first.values()) != len(directories):
            return None
        axes = Axes(({"n": len(positions)} if others else {}) | first)
        order = [each for pixels in positions for each in _directories(pixels, Axes(first))]
        if sorted(order) != sorted(directories):
            return None
        return Axes(axes.sizes, _channels(positions[0], first["c"]), _spacing(positions[0])), order
    except (ElementTree.ParseError, ValueError, KeyError, ZeroDivisionError):
        return None


def holds(dtype: np.dtype[Any]) -> bool:
    return dtype.name == "float64" or (dtype.itemsize <= 4 and dtype.name != "float16")


def description(
    source: bytes, axes: Axes, planes: Sequence[Plane], scale: tuple[float, float] | None
) -> bytes:
    """For pages in the order of `axes`, with positions slowest. `scale` is that of a resize, as x and y."""
    root = _parsed(source) if source else _skeleton(axes)
    _drop_associated(root)
    root.attrib.pop("UUID", None)
    positions, pages = _positions(root), axes.pages // axes.size("n")
    first_size = _frame(positions[0][1])
    for number, ((_, pixels), plane) in enumerate(zip(positions, planes, strict=True)):
        if scale and source:
            _scale(pixels, scale if _frame(pixels) == first_size else None)
        _set_channels(pixels, axes, axes.picked if source else (), plane.samples, number)
        pixels.attrib.pop("SignificantBits", None)
        pixels.attrib |= {
            "SizeX": str(plane.width),
            "SizeY": str(plane.height),
            "Type": _TYPES.get(plane.dtype.name, plane.dtype.name),
            "BigEndian": "false",
            "Interleaved": "true" if plane.samples > 1 else "false",
        }
        _remove(pixels, "TiffData")
        data = Element("TiffData", IFD=str(number * pages), PlaneCount=str(pages))
        pixels.insert(len(pixels.findall("Channel")), data)
    if scale:  # Outlines are measured in pixels.
        for parent in list(root.iter()):
            _remove(parent, "ROI", "ROIRef")
    # A TIFF's description is ASCII, so other characters go by their numbers.
    return b'<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root)


def _parsed(xml: bytes) -> Element:
    """With OME's own namespace taken off the tags, and put back as a plain attribute."""
    if b"<!DOCTYPE" in xml:
        raise ValueError("OME-XML defines no entities")
    root = ElementTree.fromstring(xml)
    prefix = root.tag.removesuffix("OME")
    for element in root.iter():
        element.tag = element.tag.removeprefix(prefix)
    if prefix:
        root.set("xmlns", prefix.strip("{}"))
    return root


def _is_associated(image: Element) -> bool:
    return bool(ASSOCIATED_NAME.fullmatch(image.get("Name", "")))


def _positions(root: Element) -> list[tuple[Element, Element]]:
    images = root.findall("Image")
    images = [image for image in images if not _is_associated(image)] or images
    return [(image, pixels) for image in images for pixels in image.findall("Pixels")]


def _drop_associated(root: Element) -> None:
    kept = [image for image, _ in _positions(root)]
    dropped = {image.get("ID") for image in root.findall("Image") if image not in kept}
    for parent in list(root.iter()):
        for child in list(parent):
            if child.tag in ("Image", "ImageRef") and child.get("ID") in dropped and child not in kept:
                parent.remove(child)


def _remove(parent: Element, *names: str) -> None:
    parent[:] = [child for child in parent if child.tag.rpartition("}")[2] not in names]


def _frame(pixels: Element) -> tuple[str | None, str | None]:
    return pixels.get("SizeX"), pixels.get("SizeY")


def _samples(pixels: Element) -> int:
    return max((int(each.get("SamplesPerPixel", 1)) for each in pixels.findall("Channel")), default=1)


def _sizes(pixels: Element) -> dict[str, int]:
    axis_of = {letter: axis for axis, letter in _LETTERS.items()}
    order = pixels.attrib["DimensionOrder"].removeprefix("XY")[::-1]
    sizes = {axis_of[letter]: int(pixels.attrib[f"Size{letter}"]) for letter in order}
    sizes["c"] //= _samples(pixels)  # The samples of a colour pixel count as channels.
    if len(sizes) != len(_LETTERS) or min(sizes.values()) < 1:
        raise ValueError("an axis is missing or empty")
    return sizes


def _directories(pixels: Element, axes: Axes) -> list[int]:
    found: dict[int, int] = {}
    for data in pixels.findall("TiffData"):
        start = 0
        for axis, size in axes.sizes.items():
            start = start * size + int(data.get(f"First{_LETTERS[axis]}", 0))
        count = int(data.get("PlaneCount") or data.get("NumPlanes") or (1 if "IFD" in data.attrib else 0))
        pages = range(start, min(start + count, axes.pages) if count else axes.pages)
        found |= zip(pages, itertools.count(int(data.get("IFD", 0))))
    return [found[page] for page in range(axes.pages)]


def _channels(pixels: Element, count: int) -> tuple[Channel, ...]:
    channels = []
    for each in pixels.findall("Channel"):
        rgba = each.get("Color", "")
        colour = int(rgba) >> 8 & 0xFFFFFF if rgba.removeprefix("-").isdecimal() else None
        channels.append(Channel(each.get("Name", ""), colour))
    return tuple(channels) if len(channels) == count else ()


def _spacing(pixels: Element) -> dict[str, Quantity]:
    return {
        axis: Quantity(float(pixels.attrib[name]), pixels.get(f"{name}Unit", "s" if axis == "t" else "µm"))
        for axis, name in _SPACINGS.items()
        if name in pixels.attrib
    }


def _scale(pixels: Element, scale: tuple[float, float] | None) -> None:
    """Without a known scale, no size is better than a wrong one."""
    for at, name in enumerate(("PhysicalSizeX", "PhysicalSizeY")):
        if scale and name in pixels.attrib:
            pixels.set(name, repr(float(pixels.attrib[name]) / scale[at]))
        else:
            pixels.attrib.pop(name, None)


def _set_channels(pixels: Element, axes: Axes, picked: Sequence[int], samples: int, position: int) -> None:
    """Each channel takes the settings and the planes of the one that it comes from, or else of the first."""
    count, old = axes.size("c"), pixels.findall("Channel")
    had = _sizes(pixels)["c"]
    are_same = bool(picked) or count == had
    origins = picked or (range(count) if are_same else [0] * count)
    planes, rest = pixels.findall("Plane"), pixels[:]
    pixels[:] = []
    for channel, origin in enumerate(origins):
        element = old[origin] if are_same and origin < len(old) else Element("Channel")
        element.attrib.setdefault("ID", f"Channel:{position}:{channel}")
        element.set("SamplesPerPixel", str(samples))
        pixels.append(element)
    pixels.extend(each for each in rest if each.tag not in ("Channel", "Plane"))
    pixels.extend(_planes(planes, origins))
    pixels.set("SizeC", str(count * samples))


def _planes(planes: Sequence[Element], origins: Sequence[int]) -> Iterator[Element]:
    for plane in planes:
        _remove(plane, "HashSHA1")
        for channel, origin in enumerate(origins):
            if plane.get("TheC", "0") == str(origin):
                renumbered = Element("Plane", plane.attrib, TheC=str(channel))
                renumbered.extend(plane)
                yield renumbered


def _skeleton(axes: Axes) -> Element:
    """For axes that come from another format, or from --layout."""
    root = Element("OME", xmlns=_NAMESPACE)
    order = [axis for axis in _LETTERS if axis not in axes.sizes] + [
        each for each in axes.sizes if each != "n"
    ]
    for position in range(axes.size("n")):
        pixels = SubElement(
            SubElement(root, "Image", ID=f"Image:{position}"), "Pixels", ID=f"Pixels:{position}"
        )
        pixels.set("DimensionOrder", "XY" + "".join(_LETTERS[axis] for axis in reversed(order)))
        pixels.attrib |= {f"Size{letter}": str(axes.size(axis)) for axis, letter in _LETTERS.items()}
        for axis, (value, unit) in axes.spacing.items():
            if unit:  # OME would take a bare number for micrometres.
                pixels.attrib |= {
                    _SPACINGS[axis]: repr(value),
                    f"{_SPACINGS[axis]}Unit": symbol_of(unit),
                }
        for number, (name, colour) in enumerate(axes.channels or [Channel()] * axes.size("c")):
            channel = SubElement(pixels, "Channel", ID=f"Channel:{position}:{number}")
            if name:
                channel.set("Name", "".join(filter(str.isprintable, name)))
            if colour is not None:
                channel.set("Color", str(int.from_bytes((colour << 8 | 255).to_bytes(4), signed=True)))
    return root
