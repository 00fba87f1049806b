"""An image that outgrows the memory goes by bands, or else is taken whole with a notice."""

from __future__ import annotations

from imnorm.engine.reading.inputs import Input
from imnorm.engine.recipe import Recipe
from imnorm.errors import InputError
from imnorm.kernels import machine

_OUTSIDE_THE_ROOM_MIB = 128


class NeedsWhole(InputError):
    """This job cannot take the image by bands."""

    def __init__(self, opened: Input, recipe: Recipe, cause: str, way_out: str = "") -> None:
        self.needed = opened.bytes_whole(recipe.plan(opened.spec).footprint)
        advice = f"{way_out}, or raise --memory" if way_out else "raise --memory"
        self.notice = f"an image took more than --memory, since {cause}; {advice}"
        enough = (self.needed >> 20) + _OUTSIDE_THE_ROOM_MIB
        super().__init__(f"it is too large for --memory, and {cause}; {advice} to {enough}M")


def settle(opened: Input, recipe: Recipe, joins_others: bool) -> None:
    """Decide what the header can. `regions` may yet find that the steps or the output need it whole."""
    if opened.source.root.reader:  # A caller's array is in memory already.
        return
    if not opened.band_rows():
        take_whole(opened, NeedsWhole(opened, recipe, *_why_read_whole(opened)))
    elif joins_others and opened.is_one_sample:
        take_whole(opened, NeedsWhole(opened, recipe, "a mini-batch needs it whole"))
    else:
        opened.in_bands = True


def take_whole(opened: Input, reason: NeedsWhole) -> None:
    """Pass the budget and say so, as long as the machine has the memory.

    What cannot be read in bands is tried in any case, since the estimate is a generous one.
    """
    ceiling = opened.ceiling or (machine.usable_memory() if opened.band_rows() else reason.needed)
    if reason.needed > ceiling:
        raise reason
    opened.in_bands = False
    opened.declare([reason.notice])


def _why_read_whole(opened: Input) -> tuple[str, str]:
    """The cause, and the way out."""
    if opened.view.folding:
        layout = opened.view.folding.layout
        return f"an array of layout {layout} is not read in bands", "save it as nchw or nhwc"
    if opened.layout:
        if len(opened.spec.shape) != 2:
            return "only samples of rows and columns go by bands", ""
        return "an array in Fortran order is read whole", "save it in C order"
    if opened.reader.band_rows():
        return "a hyperstack's channels are put together again whole", "add --layout nhw if pages will do"
    if opened.format.in_bands:
        return "a TIFF that is turned, has unlike pages or is a GeoTIFF with a palette is read whole", ""
    return f"{opened.format.name.upper()} is read whole", "convert it to TIFF first"
