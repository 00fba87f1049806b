"""Derive sample_images/ from the public-domain and CC0 pictures in the scikit-image wheel.

Usage: python scripts/make_samples.py
"""

from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from skimage import data

FOLDER = Path(__file__).resolve().parent.parent / "sample_images"


def save(name: str, pixels: np.ndarray) -> None:
    Image.fromarray(pixels).save(FOLDER / name, optimize=True, quality=90)


def halved(pixels: np.ndarray) -> np.ndarray:
    """Sums of 2×2 blocks: half the size, and two more bits of real depth."""
    height, width = (side // 2 for side in pixels.shape[:2])
    blocks = pixels[: 2 * height, : 2 * width].reshape(height, 2, width, 2, *pixels.shape[2:])
    return blocks.sum(axis=(1, 3), dtype=np.uint16)


def vignette(height: int, width: int) -> np.ndarray:
    rows, columns = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    return 0.15 + 0.8 * np.exp(-0.9 * ((rows + 0.3) ** 2 + (columns + 0.4) ** 2))


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    save("chelsea.png", data.chelsea())
    save("camera.png", data.camera())
    save("brick.png", data.brick()[:320, :320])
    save("text.png", data.text())
    save("microaneurysms.png", data.microaneurysms())
    save("coffee.jpg", data.coffee())
    save("rocket.jpg", data.rocket())

    light = vignette(320, 320)
    save("gravel_uneven.png", np.rint(data.gravel()[:320, :320] * light).astype(np.uint8))
    save("flat_field.png", np.rint(255 * light).astype(np.uint8))

    retina = np.array(Image.fromarray(data.retina()).resize((300, 300)))
    save("retina_alpha.png", np.dstack([retina, np.where(retina.max(axis=2) > 20, 255, 0).astype(np.uint8)]))

    tifffile.imwrite(FOLDER / "cell_16bit.tif", halved(data.cell()) * 4, compression="zlib", metadata=None)
    (FOLDER / "astronaut_16bit.png").write_bytes(
        imagecodecs.png_encode(halved(data.astronaut()) * 64, level=9)
    )


if __name__ == "__main__":
    main()
