"""What travels from an input file to its output beside the pixels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple

from imnorm.io.codecs import exif
from imnorm.io.codecs.axes import Axes
from imnorm.io.codecs.ifd import Tag
from imnorm.io.codecs.palettes import Table
from imnorm.io.reader import Page

Unit = Literal["inch", "cm"] | None

_TIFF_UNITS: dict[float, Unit] = {2: "inch", 3: "cm"}
_COLOUR_SPACES = {1: b"GRAY", 3: b"RGB "}


class Resolution(NamedTuple):
    """Pixels for each unit of length. Without a unit, only the ratio or ImageJ's own unit means something."""

    x: float
    y: float
    unit: Unit

    def per(self, centimetres: float) -> tuple[int, int]:
        """Whole pixels along x and y in a length."""
        units = centimetres / (2.54 if self.unit == "inch" else 1)
        return round(self.x * units), round(self.y * units)

    def is_whole(self) -> bool:
        return self.x % 1 == 0 and self.y % 1 == 0

    def aspect(self) -> tuple[int, int]:
        """Whole numbers in the ratio of x to y."""
        scale = 1 if self.is_whole() else 10_000 / max(self.x, self.y)
        return round(self.x * scale), round(self.y * scale)


@dataclass(frozen=True, repr=False)
class Metadata:
    """Each format's writer takes the fields that it can store."""

    is_scene: ClassVar[bool] = False  # See `geotiff.SceneMetadata`, which a plain TIFF need not import.
    resolution: Resolution | None = None
    icc: bytes = b""
    exif: bytes = b""  # From its byte-order mark on.
    png_colour: tuple[tuple[bytes, bytes], ...] = ()  # Chunks that stand in for a profile.
    has_unread_colours: bool = False  # The source declares others than sRGB's, in a way that is not read.
    has_unread_exif: bool = False
    geotiff: tuple[Tag, ...] = ()
    geojp2: bytes = b""  # The boxes that put a JPEG 2000 file on the map.
    nifti: bytes = b""  # The header.
    nifti_notes: bytes = b""  # Its extensions. Without even their flag, its descriptions go too.
    axes: Axes | None = None  # Of the images that are written. The engine sets it.
    imagej: tuple[tuple[str, str], ...] = ()
    imagej_labels: tuple[str, ...] = ()  # For each page.
    imagej_tables: tuple[bytes, ...] = ()  # For each channel.
    ome: bytes = b""  # The source's XML.
    scale: tuple[float, float] | None = None  # By how much it has been resized since, along x and y.
    is_stripped: bool = False
    tables: tuple[Table | None, ...] = ()  # For each page, if they were read by index.
    nodata: float | None = None
    durations: tuple[int, ...] = ()  # Milliseconds a frame.
    plays: int = 0  # How often an animation runs; 0 is for ever.
    lossy_webp: bool = False
    compressed_tiff: bool = False
    premultiplied: bool = False
    plain_pnm: bool = False
    bilevel_pnm: bool = False

    def after(self, *, resized: bool, recoloured: bool, nodata: float | None) -> Metadata:
        """What is still true once the geometry or the meaning of the channels has changed."""
        result = self if nodata is self.nodata else replace(self, nodata=nodata)
        if recoloured:
            result = replace(result, icc=b"", png_colour=(), has_unread_colours=False, tables=())
        if resized:
            result = replace(
                result,
                # In a calibrated file the resolution is a measurement, not a wish for the printer.
                resolution=None if self.geotiff else self.resolution,
                exif=exif.refreshed(self.exif, resized=True),
                geotiff=(),
                geojp2=b"",
            )
        return result

    def moved(self, scale: tuple[float, float], offset: tuple[float, float]) -> Metadata:
        """With a microscope's lengths following a resize by which new = old · scale + offset, for x and y."""
        from imnorm.io.codecs import imagej

        axes = self.axes and self.axes.moved("w", scale[0], offset[0]).moved("h", scale[1], offset[1])
        resolution = self.resolution
        if "unit" in dict(self.imagej) or ((self.imagej or self.ome) and resolution):
            x, y, unit = resolution or Resolution(1, 1, None)
            resolution = Resolution(x * scale[0], y * scale[1], unit)
        lines = imagej.moved(self.imagej, scale, offset)
        return replace(self, axes=axes, resolution=resolution, imagej=lines, scale=scale)

    def picking(self, stored: Axes, picked: tuple[int, ...]) -> Metadata:
        """For only those of the channels that lie in pages."""
        axes = stored.picking(picked)
        origins = [stored.page(image, channel) for image in range(stored.images) for channel in picked]
        pages = [origin for _, origin in sorted(zip(axes.pages_in_turn(), origins, strict=True))]
        has_each_table = len(self.imagej_tables) == stored.size("c")
        return replace(
            self,
            axes=axes,
            tables=self.tables and tuple(self.tables[page] for page in pages),
            imagej_labels=self.imagej_labels and tuple(self.imagej_labels[page] for page in pages),
            imagej_tables=tuple(self.imagej_tables[each] for each in picked) if has_each_table else (),
        )

    def of_samples(self, picked: tuple[int, ...]) -> Metadata:
        """For only those of the channels that lie within a page."""
        return replace(self, icc=b"", png_colour=(), has_unread_colours=False)

    def stripped(self) -> Metadata:
        """Only what decides how the pixels are stored and played."""
        axes = self.axes and Axes(self.axes.sizes)
        bare = replace(self, geojp2=b"", nifti_notes=b"", axes=axes, ome=b"", is_stripped=True)
        return replace(bare, resolution=None, icc=b"", exif=b"", png_colour=(), geotiff=(), imagej=())

    def icc_for(self, channels: int) -> bytes:
        """The profile, if it describes pixels of that many channels."""
        return self.icc if self.icc[16:20] == _COLOUR_SPACES.get(channels) else b""

    def of_page(self, number: int) -> Metadata:
        """For a file that holds only that page."""
        return replace(self, tables=self.tables[number : number + 1]) if self.tables else self

    def table_for(self, page: Page, number: int = 0) -> Table | None:
        """The page's colour table, if its pixels can still be indices into that."""
        table = self.tables[number] if number < len(self.tables) else None
        return table if table and page.alpha is None and table.fits(page.pixels) else None

    def palette_for(self, page: Page, number: int = 0) -> Table | None:
        """The same for a format in which a table has 256 entries, and always means colour."""
        table = self.table_for(page, number) if self.tables else None
        return table if table and not table.is_display and page.pixels.itemsize == 1 else None

    def duration(self, frame: int) -> int:
        return self.durations[frame] if frame < len(self.durations) else 100


def resolution_of(x: float, y: float, unit: Unit) -> Resolution | None:
    """The resolution, unless these are the values by which files say that they have none."""
    sane = 2**-32 <= x < 2**32 and 2**-32 <= y < 2**32
    return Resolution(x, y, unit) if sane and (unit or (x, y) != (1, 1)) else None


def resolution_in(tags: dict[int, Tag]) -> Resolution | None:
    """The resolution that a TIFF or EXIF directory states."""
    x, y = (tags[code].number() if code in tags else 0 for code in (exif.X_RESOLUTION, exif.Y_RESOLUTION))
    unit = tags[exif.RESOLUTION_UNIT].number() if exif.RESOLUTION_UNIT in tags else 2
    return resolution_of(x, y, _TIFF_UNITS.get(unit))


def turned(resolution: Resolution | None, orientation: int) -> Resolution | None:
    """The resolution of the upright image."""
    if resolution and 5 <= orientation <= 8:
        return Resolution(resolution.y, resolution.x, resolution.unit)
    return resolution


def upright_fields(block: bytes, resolution: Resolution | None) -> tuple[Resolution | None, bytes]:
    """The resolution and EXIF of the upright image. EXIF's resolution serves where the file has no other."""
    if not block:
        return resolution, b""
    if not (resolution and resolution.unit):
        resolution = resolution_in(exif.main_tags(block)) or resolution
    return turned(resolution, exif.orientation(block)), exif.refreshed(block, resized=False)
