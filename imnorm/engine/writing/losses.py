"""What is said when an output lacks something that its source had beside the pixels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from imnorm.engine.reading.inputs import Input
from imnorm.engine.recipe import Recipe
from imnorm.io import sidecars
from imnorm.io.codecs import Metadata, exif
from imnorm.io.formats import PNG, TIFF
from imnorm.settings import Writing

_SRGB_GAMMAS = range(45000, 46000)
_SRGB_CODE_POINTS = b"\x01\x0d"  # Primaries and curve.
_ACCEPT = "or add --strip to accept this"
_WORLD_FILE = (
    "an image's place on the map is in a world file beside it, which is not read, so the output has none; "
    f"make it a GeoTIFF with gdal_translate first, {_ACCEPT}"
)


def of_metadata(opened: Input, metadata: Metadata, channels: int) -> Iterator[str]:
    """`metadata` is what the writer is given: all that is still true of a result of that many channels."""
    source, output = opened.metadata, opened.output
    if not (source and output) or metadata.is_stripped:
        return
    lost: dict[str, str] = {}  # Each with its way out.
    if metadata.icc_for(channels) and channels not in output.profiled:
        lost["colour profile"] = "use --format png|tiff"
    elif output is not PNG and _declares_other_colours(metadata) and not metadata.icc_for(channels):
        lost["colour profile"] = "use --format png"
    elif metadata.has_unread_colours:
        lost["colour profile"] = "convert it to PNG with djxl first"
    if len(metadata.exif) > output.exif_bytes and exif.tells_of_making(metadata.exif):
        lost["EXIF"] = "use --format png|tiff"
    elif opened.is_scene and output is TIFF and exif.tells_of_camera(metadata.exif):  # GDAL writes it.
        lost["EXIF"] = "add --plain-tiff"
    elif metadata.has_unread_exif:
        lost["EXIF"] = "convert it to PNG with djxl first"
    if source.geojp2 and not (metadata.geojp2 and output.name == "jp2"):
        lost["place on the map"] = "make it a GeoTIFF with gdal_translate first"
    elif opened.is_on_map and not (output is TIFF or output.is_store):  # `scenes` speaks for those.
        lost["place on the map"] = "use --format tiff"
    for way_out in dict.fromkeys(lost.values()):
        what = " and ".join(each for each in lost if lost[each] == way_out)
        yield f"the {output.name.upper()} output lacks its source's {what}; {way_out}, {_ACCEPT}"


def of_world_file(
    opened: Input, world_files: Mapping[str, bool], recipe: Recipe, settings: Writing
) -> Iterator[str]:
    is_copied = world_files.get(sidecars.stem_of(opened.source.location))
    if is_copied is None or opened.is_on_map or opened.layout or settings.strip:
        return
    still_fits = is_copied and opened.output is opened.format and not recipe.resizes
    wants_array = settings.format and opened.metadata is None
    if not (still_fits or wants_array):
        yield _WORLD_FILE


def _declares_other_colours(metadata: Metadata) -> bool:
    """Most PNG files that have such chunks only say that they are sRGB, which any other file is taken for."""
    chunks = dict(metadata.png_colour)
    if b"cICP" in chunks:
        return not chunks[b"cICP"].startswith(_SRGB_CODE_POINTS)
    return b"gAMA" in chunks and b"sRGB" not in chunks and int.from_bytes(chunks[b"gAMA"]) not in _SRGB_GAMMAS
