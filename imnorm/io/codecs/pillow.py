"""Decode through imageio's Pillow plugin, which knows the many kinds of BMP and how animations are drawn."""

from __future__ import annotations

import io
from collections.abc import Iterator

import imageio.v3 as imageio
from PIL import Image

from imnorm.io.codecs.image import Array


def decode(data: bytes, mode: str | None, pixels: int) -> Iterator[Array]:
    """Each frame as (H, W, C). `pixels` is the size that has passed our own limit."""
    if Image.MAX_IMAGE_PIXELS is not None and pixels > Image.MAX_IMAGE_PIXELS:
        # Pillow's limit is global, so it is raised no further than this file needs.
        Image.MAX_IMAGE_PIXELS = pixels
    with imageio.imopen(io.BytesIO(data), "r", plugin="pillow") as file:
        for frame in file.iter(mode=mode, writeable_output=False):  # type: ignore[call-arg]
            yield frame.reshape(*frame.shape[:2], -1)
