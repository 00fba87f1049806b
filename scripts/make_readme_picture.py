"""Draw the README's before-and-after picture from sample_images/.

Usage: python scripts/make_readme_picture.py
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import imnorm

PROJECT = Path(__file__).resolve().parent.parent
COLUMNS = [
    ("microaneurysms.png", "minmax --percentile 1 99"),
    ("rocket.jpg", "equalize"),
    ("gravel_uneven.png", "lcn --window 31"),
    ("retina_alpha.png", "clahe --clip 4"),
    ("chelsea.png", "zca --patch 5 --eps 10"),
]


def main() -> None:
    figure = Figure((10, 4.3), dpi=100, layout="constrained")
    for (name, recipe), column in zip(COLUMNS, figure.subplots(2, len(COLUMNS)).T, strict=True):
        picture = Image.open(PROJECT / "sample_images" / name)
        before = np.array(picture.convert("L" if picture.mode == "L" else "RGB"))
        before = imnorm.resize(before, (min(picture.size),) * 2, fit="crop")
        after = imnorm.fit(recipe, before).apply(before)
        after = after if after.dtype == np.uint8 else imnorm.minmax(after, percentile=(1, 99), range=(0, 255))
        for axes, pixels, label in zip(column, (before, after), ("", recipe), strict=True):
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=255)
            axes.set(xticks=[], yticks=[], frame_on=False)
            axes.set_xlabel(label, family="monospace", size=9)
    figure.savefig(PROJECT / "docs" / "images" / "before-after.jpg", pil_kwargs={"quality": 88})


if __name__ == "__main__":
    main()
