"""A result that is too large to hold. It is made a band of rows at a time, as a writer asks for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from imnorm.io.reader import Array, Page


@dataclass(frozen=True, eq=False, repr=False)
class Bands:
    """Stands in for the array of one image. It has no values, so a writer that does not know it fails."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    make: Callable[[], Iterator[Page]]  # Gives the bands from the top, each with its alpha.
    planes: int = 0  # If the channels come before the rows, how many there are.

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def reshape(self, first: int, *others: int) -> Array:
        """The first length follows from the others."""
        return replace(self, shape=(self.size // math.prod(others), *others)).as_array()

    def as_array(self) -> Array:
        return cast(Array, self)

    def as_page(self, has_alpha: bool) -> Page:
        pixels = replace(self, shape=self.shape[-3:]).as_array()
        return Page(pixels, pixels if has_alpha else None)


def bands_of(page: Page, rows: int = 1) -> Iterator[Page]:
    """Any page as bands from the top, each to be used before the next is taken.

    All but the last have a multiple of `rows` rows.
    """
    if not isinstance(page.pixels, Bands):
        yield page
        return
    gathered, filled = None, 0
    for band in page.pixels.make():
        while left := len(band.pixels):
            if not filled and left >= rows:
                taken = left - left % rows
                yield cut(band, 0, taken)
            else:
                taken = min(rows - filled, left)
                gathered = gathered or _blank(band, min(rows, len(page.pixels)))
                for target, source in zip(gathered, band, strict=True):
                    if target is not None and source is not None:
                        target[filled : filled + taken] = source[:taken]
                filled = (filled + taken) % rows
                if not filled:
                    yield gathered
            band = cut(band, taken, left)
    if gathered and filled:
        yield cut(gathered, 0, filled)


def _blank(like: Page, rows: int) -> Page:
    pixels, alpha = like
    new = np.ma.masked_all if hasattr(pixels, "mask") else np.empty
    return Page(
        new((rows, *pixels.shape[1:]), pixels.dtype),
        None if alpha is None else np.empty((rows, *alpha.shape[1:]), alpha.dtype),
    )


def cut(page: Page, start: int, stop: int, axis: int = 0, copy: bool = False) -> Page:
    """Some of the rows, which lie along `axis`."""
    index = (*[slice(None)] * axis, slice(start, stop))
    pixels, alpha = page.pixels[index], None if page.alpha is None else page.alpha[index]
    if copy:
        return Page(pixels.copy(), None if alpha is None else alpha.copy())
    return Page(pixels, alpha)


def joined(pages: list[Page], axis: int = 0) -> Page:
    if len(pages) == 1:
        return pages[0]
    join = np.ma.concatenate if any(hasattr(page.pixels, "mask") for page in pages) else np.concatenate
    alphas = [page.alpha for page in pages if page.alpha is not None]
    return Page(join([page.pixels for page in pages], axis), np.concatenate(alphas, axis) if alphas else None)
