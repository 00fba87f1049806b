"""Draw the pictures of docs/datasets.md with the commands that the page gives."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

PROJECT = Path(__file__).resolve().parent.parent
COMMANDS = {
    "stats-plot": ["stats", "sample_images", "--plot"],
    "preview-sheet": ["preview", "gray | gcn | zca --patch 7 --eps 0.01", "sample_images", "-o"],
}
QUALITY = 78  # As PNG files they would pass 300 kB.


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name, words in COMMANDS.items():
            drawn = os.path.join(scratch, f"{name}.png")
            command = [sys.executable, "-m", "imnorm", *words, drawn]
            subprocess.run(command, cwd=PROJECT, stdout=subprocess.DEVNULL, check=True)
            with Image.open(drawn) as picture:
                path = PROJECT / "docs" / "images" / f"{name}.jpg"
                picture.convert("RGB").save(path, quality=QUALITY, subsampling=0, optimize=True)


if __name__ == "__main__":
    main()
