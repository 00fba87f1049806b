"""What makes a TIFF a map, apart from its pixels. This needs no rasterio, which reads and writes it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

from imnorm.io.codecs.metadata import Metadata

# Tags that describe the values, or the size of a pixel on paper.
_OF_VALUES = re.compile(
    r"^STATISTICS_|SAMPLEVALUE$|(scale_factor|add_offset|_range|valid_min|valid_max|units)$", re.IGNORECASE
)
_OF_GEOMETRY = re.compile(r"^STATISTICS_|^TIFFTAG_.*RESOLUTION")


class Kind(NamedTuple):
    """What a TIFF's directory says, and GDAL does not."""

    is_scene: bool  # It is on the map or has a mask band, so GDAL writes its result too.
    is_converted: bool  # Its stored values are not its pixels: they are a palette's indices, for one.
    is_tiled: bool


class Band(NamedTuple):
    colour: str = "undefined"  # GDAL's colour interpretation.
    name: str | None = None
    tags: Mapping[str, str] = {}
    scale: float = 1.0  # measured = stored · scale + offset
    offset: float = 0.0
    unit: str | None = None


class Placement(NamedTuple):
    """new = old · scale + offset, in pixels from the top left edge."""

    scale_x: float
    scale_y: float
    offset_x: float
    offset_y: float


@dataclass(frozen=True)
class Scene:
    crs: str | None = None  # As WKT.
    transform: tuple[float, ...] | None = None  # x = a·column + b·row + c, and y = d·column + e·row + f.
    control_points: tuple[tuple[float, ...], ...] = ()  # Row, column, x, y and z.
    polynomials: Mapping[str, Any] | None = None  # A sensor's rational polynomial coefficients.
    tags: Mapping[str, str] = field(default_factory=dict)
    bands: tuple[Band, ...] = ()  # Alpha is not among them.
    alpha: Band = field(default_factory=lambda: Band("alpha"))
    has_mask_band: bool = False
    is_masked: bool = False  # Something other than a no-data value marks missing pixels.
    tile: tuple[int, int] | None = None  # Rows and columns.
    compression: str | None = None
    predicts: bool = False
    by_band: bool = False  # Each band is stored apart.
    overviews: tuple[int, ...] = ()  # How many times smaller each is.
    holds_labels: bool = False  # Its values must not be averaged.
    unpadded: tuple[range, range] | None = None  # The rows and columns with data, if a resize added others.

    def revalued(self) -> Scene:
        """Once the values have changed."""
        bands = tuple(Band(band.colour, band.name, _without(band.tags, _OF_VALUES)) for band in self.bands)
        return replace(self, bands=bands, tags=_without(self.tags, _OF_VALUES))

    def moved(self, to: Placement) -> Scene:
        """Once the pixels have moved, so that each stays at its place on the ground."""
        scale_x, scale_y, offset_x, offset_y = to
        transform = polynomials = None
        if self.transform:
            a, b, c, d, e, f = self.transform
            a, b, d, e = a / scale_x, b / scale_y, d / scale_x, e / scale_y
            transform = (a, b, c - a * offset_x - b * offset_y, d, e, f - d * offset_x - e * offset_y)
        if self.polynomials:
            polynomials = dict(self.polynomials)
            for axis, scale, offset in (("samp", scale_x, offset_x), ("line", scale_y, offset_y)):
                # These count from the centre of the first pixel.
                polynomials[f"{axis}_off"] = (polynomials[f"{axis}_off"] + 0.5) * scale + offset - 0.5
                polynomials[f"{axis}_scale"] *= scale
        return replace(
            self,
            transform=transform,
            polynomials=polynomials,
            control_points=tuple(
                (row * scale_y + offset_y, column * scale_x + offset_x, *ground)
                for row, column, *ground in self.control_points
            ),
            tags=_without(self.tags, _OF_GEOMETRY),
            bands=tuple(band._replace(tags=_without(band.tags, _OF_GEOMETRY)) for band in self.bands),
        )

    def stripped(self) -> Scene:
        """Only what decides how the pixels are stored and shown."""
        bands = tuple(Band(band.colour) for band in self.bands)
        bare = replace(self, crs=None, transform=None, control_points=(), polynomials=None)
        return replace(bare, tags={}, bands=bands, alpha=Band("alpha"))


@dataclass(frozen=True)
class SceneMetadata(Metadata):
    """A TIFF that is to carry this is written by GDAL."""

    is_scene: ClassVar[bool] = True
    scene: Scene = field(default_factory=Scene)

    def stripped(self) -> Metadata:
        return Metadata.stripped(replace(self, scene=self.scene.stripped()))

    def of_samples(self, picked: tuple[int, ...]) -> Metadata:
        bands = self.scene.bands
        chosen = tuple(bands[each] for each in picked) if max(picked) < len(bands) else ()
        return Metadata.of_samples(replace(self, scene=replace(self.scene, bands=chosen)), picked)


def _without(tags: Mapping[str, str], pattern: re.Pattern[str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if not pattern.search(key)}
