"""What the readers and writers of pictures share."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, BinaryIO, Literal, NamedTuple

import numpy as np

from imnorm.errors import InputError
from imnorm.io.codecs.metadata import Metadata
from imnorm.io.formats import Format
from imnorm.io.reader import Array, Page, Reader, Region
from imnorm.settings import Reading

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

CHEAP_PIXELS = 1 << 24  # Up to here, a false size costs little to find out by decoding.


class Encoding(NamedTuple):
    quality: int = 95
    compression: Literal["fast", "small"] = "fast"
    is_in_long_job: bool = False  # It pays to compile a kernel that gives the same bytes sooner.


class ImageFile(Reader):
    """A file of pages. `bits` and `flaws` are final only once those have been read.

    A subclass reports damage by raising anything but `InputError`, with the cause as the message.
    Where it still gets a whole picture, it adds to `flaws` instead.
    """

    axes = "nhwc"
    streams = False  # It can read from an open file, and so needs only some of a large one in memory.
    lenient = False  # Whether flaws pass.
    is_converted = False  # Its header had its stored values scaled or inverted.

    @abstractmethod
    def __init__(self, data: bytes, max_pixels: int) -> None:
        """Read the headers, and call `describe`."""

    @classmethod
    def open(cls, format: Format, content: bytes | BinaryIO, reading: Reading) -> ImageFile:
        if not (isinstance(content, bytes) or cls.streams):
            content.seek(0)
            content = content.read()
        try:
            image = cls(content, reading.max_pixels)  # type: ignore[arg-type]
            image.format, image.lenient = format, reading.lenient
            image.interpret(reading)
            image = image.settled(content, reading)
        except Exception as error:
            raise unreadable(format, error) from None
        if image.is_converted and reading.nodata is not None:
            raise InputError(
                "its header changes the stored values, so --nodata cannot find them; use --mask, or clip"
            )
        return image

    def interpret(self, reading: Reading) -> None:
        """Follow the options that say what the values mean, before any page is read."""

    def settled(self, content: bytes | BinaryIO, reading: Reading) -> ImageFile:
        """The reader to use, once the headers are understood."""
        self.use_alpha(reading.alpha or "keep")
        return self

    def use_alpha(self, use: str) -> None:
        """Follow --alpha in what `read` gives."""
        if not self.has_alpha:
            return
        self.alpha_use = use
        if use == "mask":
            self.is_masked = True
        elif use == "channel":
            self.shape, self.has_alpha = (*self.shape[:-1], self.shape[-1] + 1), False

    def with_alpha_used(self, page: Page, missing: Array | None = None) -> Page:
        """`missing` is (H, W), and true where something other than alpha masks a pixel."""
        pixels, alpha = page
        if alpha is not None and self.alpha_use == "channel":
            pixels, alpha = interleave(page), None
        if alpha is not None and self.alpha_use == "mask":
            missing = alpha == 0 if missing is None else missing | (alpha == 0)
        if missing is not None:
            pixels = np.ma.MaskedArray(pixels, np.broadcast_to(missing[..., None], pixels.shape))
        return Page(pixels, alpha)

    def describe(
        self,
        pages: int,
        stored: tuple[int, int, int],
        dtype: DTypeLike,
        alpha: bool = False,
        orientation: int = 1,
    ) -> None:
        """`stored` is the first page's height, width and channels: before it is turned, and without alpha."""
        height, width, channels = stored
        if 5 <= orientation <= 8:
            height, width = width, height
        self.shape, self.dtype, self.has_alpha = (pages, height, width, channels), np.dtype(dtype), alpha

    def read(self, region: Region) -> Page:
        """Pages may differ in size, so a region lies within one."""
        pixels, alpha = self.with_alpha_used(self.page(region[0].start if region else 0))
        within = (None, *region[1:])
        return Page(pixels[within], None if alpha is None else alpha[within])

    def page(self, index: int) -> Page:
        """(H, W, C), contiguous, upright and at full depth, with CMYK as RGB. See also `by_index`."""
        try:
            page = self._read(index)
        except Exception as error:
            raise unreadable(self.format, error) from None
        if self.flaws and not self.lenient:
            raise InputError(
                f"this {self.format.name.upper()} file may be damaged (it has {min(self.flaws)}); "
                "copy or export it again, or take it as it is with --lenient"
            )
        return page

    def page_of_frame(self, frame: int) -> int | None:
        """The page of the picture stored in this position, or None if that is a thumbnail or the like."""
        return frame

    def metadata(self) -> Metadata:
        try:
            return self._metadata()
        except Exception as error:
            raise unreadable(self.format, error) from None

    @abstractmethod
    def _read(self, index: int) -> Page: ...

    @abstractmethod
    def _metadata(self) -> Metadata: ...


def unreadable(format: Format, error: Exception) -> InputError:
    """The error to show for whatever a reader or its library raised."""
    if isinstance(error, InputError):
        return error
    name = format.name.upper()
    if isinstance(error, MemoryError):
        return InputError(f"not enough memory to decode this {name} file; try fewer --jobs")
    cause = str(error) or type(error).__name__
    return InputError(f"damaged or truncated {name} file ({cause}); copy or export it again")


def unsupported(what: str) -> InputError:
    return InputError(f"{what} cannot be read; convert the file to a plain PNG or TIFF first")


def frames_by_index() -> InputError:
    return InputError("the frames of an animation are blended, so they have no indices; drop --palette index")


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width <= 0 or height <= 0:
        raise ValueError(f"its size is given as {width}x{height}")
    if width * height > max_pixels:
        raise InputError(
            f"{width}x{height} is more than {max_pixels:,} pixels; raise --max-pixels to read it"
        )


def check_room(width: int, height: int, room: float) -> None:
    """Refuse, before any memory is taken, a large picture of more pixels than its data could describe."""
    if width * height > max(room, CHEAP_PIXELS):
        raise ValueError(f"it is too small to hold {width}x{height} pixels")


def upright(samples: Array, orientation: int) -> Array:
    """A view of (H, W, C) samples as an EXIF or TIFF orientation says to show them."""
    if 5 <= orientation <= 8:
        samples = samples.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        samples = samples[:, ::-1]
    return samples[::-1] if orientation in (3, 4, 7, 8) else samples


def page_of(samples: Array, *, alpha: bool = False, orientation: int = 1) -> Page:
    """The page for stored (H, W, C) samples, whose last channel may be alpha."""
    samples = upright(samples, orientation)
    if alpha:
        return Page(_packed(samples[..., :-1]), np.ascontiguousarray(samples[..., -1]))
    return Page(_packed(samples), None)


def interleave(page: Page, *, rgb: bool = False) -> Array:
    """Contiguous (H, W, C) samples with alpha last; with `rgb`, grey is repeated to three channels."""
    planes = [page.pixels]
    if rgb and page.pixels.shape[2] == 1:
        planes *= 3
    if page.alpha is not None:
        planes.append(page.alpha[..., None])
    return np.concatenate(planes, axis=2) if len(planes) > 1 else np.ascontiguousarray(page.pixels)


def rgb_of_lightness(inverted_cmyk: Array) -> Array:
    """RGB from CMYK stored as Adobe's JPEG does it, where the top value means no ink."""
    top = np.iinfo(inverted_cmyk.dtype).max
    product = np.multiply(inverted_cmyk[..., :3], inverted_cmyk[..., 3:4], dtype=np.uint32)
    return ((product + top // 2) // top).astype(inverted_cmyk.dtype)


def _packed(samples: Array) -> Array:
    if samples.flags.c_contiguous or samples.shape[2] > 4:
        return np.ascontiguousarray(samples)
    # NumPy's inner loop would run over the few channels; a plane at a time is several times faster.
    packed = np.empty(samples.shape, samples.dtype)
    for channel in range(samples.shape[2]):
        packed[..., channel] = samples[..., channel]
    return packed
