"""The scripts that imnorm is measured against, each with a thread on every core.

Usage: python scripts/benchmark_peers.py NAME SOURCE_FOLDER OUTPUT_FOLDER
Each imports only what it needs, since whole processes are timed.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

CORES = len(os.sched_getaffinity(0))
NAME, SOURCE, OUTPUT = sys.argv[1:]
FILES = sorted(os.listdir(SOURCE))
SHORT, CROP = 256, 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def each(work: Callable[[Any], Any], items: Any = FILES) -> list[Any]:
    with ThreadPoolExecutor(CORES) as threads:
        return list(threads.map(work, items))


def opencv() -> Any:
    import cv2

    cv2.setNumThreads(1)  # The files are the parallelism.
    return cv2


def minmax_opencv() -> None:
    cv2 = opencv()

    def work(name: str) -> None:
        x = cv2.imread(f"{SOURCE}/{name}")
        cv2.imwrite(f"{OUTPUT}/{name}", cv2.normalize(x, x, 0, 255, cv2.NORM_MINMAX))

    each(work)


def minmax_skimage() -> None:
    import imageio.v3 as iio
    from skimage.exposure import rescale_intensity

    each(
        lambda name: iio.imwrite(
            f"{OUTPUT}/{name}", rescale_intensity(iio.imread(f"{SOURCE}/{name}")), quality=95
        )
    )


def _mogrify(*operation: str) -> None:
    import shutil
    import subprocess

    if not shutil.which("mogrify"):
        raise ModuleNotFoundError("ImageMagick is not installed")

    def work(core: int) -> None:
        words = ["mogrify", "-limit", "thread", "1", "-path", os.path.abspath(OUTPUT), *operation]
        subprocess.run([*words, *FILES[core::CORES]], cwd=SOURCE, check=True)

    each(work, range(min(CORES, len(FILES))))


def minmax_mogrify() -> None:
    _mogrify("-auto-level", "-quality", "95")


def equalize_mogrify() -> None:
    _mogrify("-equalize")


def stats_opencv() -> None:
    import numpy as np

    cv2 = opencv()

    def work(name: str) -> Any:
        x = cv2.imread(f"{SOURCE}/{name}")
        mean, std = (values.ravel() for values in cv2.meanStdDev(x))
        return x.size // 3 * np.array([np.ones(3), mean, std**2 + mean**2])

    count, total, squares = np.sum(each(work), axis=0)[:, ::-1]
    np.save(f"{OUTPUT}/x.npy", [total / count, np.sqrt(squares / count - (total / count) ** 2)])


def lcn_opencv() -> None:
    import numpy as np

    cv2 = opencv()

    def work(name: str) -> None:
        x = cv2.imread(f"{SOURCE}/{name}", cv2.IMREAD_COLOR_RGB).astype(np.float32)
        mean = cv2.boxFilter(x, -1, (3, 3))
        variance = cv2.sqrBoxFilter(x, -1, (3, 3))
        variance -= mean * mean
        x -= mean
        x /= np.sqrt(np.maximum(variance, 1, out=variance), out=variance)
        np.save(f"{OUTPUT}/{name[:-4]}.npy", x)

    each(work)


def equalize_opencv() -> None:
    cv2 = opencv()

    def work(name: str) -> None:
        x = cv2.cvtColor(cv2.imread(f"{SOURCE}/{name}"), cv2.COLOR_BGR2YCrCb)
        cv2.insertChannel(cv2.equalizeHist(cv2.extractChannel(x, 0)), x, 0)
        cv2.imwrite(f"{OUTPUT}/{name}", cv2.cvtColor(x, cv2.COLOR_YCrCb2BGR))

    each(work)


def equalize_skimage() -> None:
    import imageio.v3 as iio
    from skimage import exposure, util

    each(
        lambda name: iio.imwrite(
            f"{OUTPUT}/{name}", util.img_as_ubyte(exposure.equalize_hist(iio.imread(f"{SOURCE}/{name}")))
        )
    )


def percentile_numpy() -> None:
    import numpy as np
    import tifffile

    def work(name: str) -> None:
        x = tifffile.imread(f"{SOURCE}/{name}")
        low, high = np.percentile(x, (1, 99)).tolist()
        y = x.astype(np.float32)
        y -= low
        y *= 65535 / (high - low)
        tifffile.imwrite(f"{OUTPUT}/{name}", np.rint(np.clip(y, 0, 65535, out=y), out=y).astype(np.uint16))

    each(work)


def _stretch_tables(counts: Any) -> Any:
    """For each band's histogram, the table that stretches from the 2nd percentile to the 98th."""
    import numpy as np

    tables = []
    for below in counts.cumsum(axis=1):
        places = (below[-1] - 1) * np.array([0.02, 0.98])
        lower, upper = (np.searchsorted(below, np.floor(places) + step, "right") for step in (0, 1))
        low, high = lower + (upper - lower) * (places % 1)
        tables.append(np.rint(np.clip((np.arange(65536) - low) / (high - low), 0, 1) * 65535))
    return np.array(tables, np.uint16)


def scene_rasterio() -> None:
    import threading

    import numpy as np
    import rasterio

    path, lock = f"{SOURCE}/{FILES[0]}", threading.Lock()
    with rasterio.open(path) as scene:
        windows, profile = [window for _, window in scene.block_windows()], scene.profile

    def count(core: int) -> Any:
        counts = np.zeros((profile["count"], 65536), np.int64)
        with rasterio.open(path) as scene:
            for window in windows[core::CORES]:
                for total, band in zip(counts, scene.read(window=window), strict=True):
                    total += np.bincount(band.ravel(), minlength=65536)
        return counts

    def stretch(core: int) -> None:
        with rasterio.open(path) as scene:
            for window in windows[core::CORES]:
                bands = scene.read(window=window)
                for table, band in zip(tables, bands, strict=True):
                    band[:] = table.take(band)
                with lock:
                    result.write(bands, window=window)

    with rasterio.Env(GDAL_CACHEMAX=64 << 20):
        tables = _stretch_tables(sum(each(count, range(CORES))))
        with rasterio.open(f"{OUTPUT}/{FILES[0]}", "w", **profile) as result:
            each(stretch, range(CORES))


def scene_pyvips() -> None:
    import pyvips

    scene = pyvips.Image.new_from_file(f"{SOURCE}/{FILES[0]}")
    counts = scene.hist_find().embed(0, 0, 65536, 1).numpy()[0].T.astype("int64")
    tables = pyvips.Image.new_from_array(_stretch_tables(counts).T[None].copy())
    result = scene.maplut(tables).copy(interpretation="multiband")
    result.tiffsave(f"{OUTPUT}/{FILES[0]}", tile=True, tile_width=512, tile_height=512)


def _gcn_rows() -> Any:
    import numpy as np

    cv2, rows = opencv(), np.empty((len(FILES), 32 * 32 * 3), np.float32)

    def work(start: int) -> None:
        block = rows[start : start + 256]
        for row, name in zip(block, FILES[start : start + 256], strict=True):
            row[:] = cv2.imread(f"{SOURCE}/{name}", cv2.IMREAD_COLOR_RGB).ravel()
        block -= block.mean(axis=1, keepdims=True)
        block /= np.maximum(block.std(axis=1, keepdims=True), 1e-8)

    each(work, range(0, len(FILES), 256))
    return rows


def gcn_opencv() -> None:
    import numpy as np

    np.save(f"{OUTPUT}/x.npy", _gcn_rows().reshape(-1, 32, 32, 3))


def zca_opencv() -> None:
    rows = _gcn_rows()
    rows -= rows.mean(axis=0, dtype="float64").astype("float32")
    _whiten(rows)


def _whiten(rows: Any) -> None:
    import numpy as np

    values, vectors = np.linalg.eigh(rows.T @ rows / len(rows))
    matrix = (vectors / np.sqrt(np.maximum(values, 0) + 0.1)) @ vectors.T
    np.save(f"{OUTPUT}/x.npy", (rows @ matrix).reshape(-1, 32, 32, 3))


def lrn_onnxruntime() -> None:
    """The graph is read from a file, as a deployed one would be."""
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(f"{SOURCE}.onnx", options)
    np.save(f"{OUTPUT}/x.npy", session.run(None, {"x": np.load(f"{SOURCE}/{FILES[0]}")})[0])


def _stack(row_of: Callable[[str], Any]) -> None:
    """Each thread writes its rows of 3×224×224 float32 straight into the file.

    As in imnorm, a large file leaves the page cache while it grows, which spares fresh memory.
    """
    import numpy as np

    header = {"descr": "<f4", "fortran_order": False, "shape": (len(FILES), 3, CROP, CROP)}
    with open(f"{OUTPUT}/x.npy", "wb", buffering=0) as file:
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()

        def work(index: int) -> None:
            row = row_of(f"{SOURCE}/{FILES[index]}")
            os.pwrite(file.fileno(), row, start + index * row.nbytes)

        with ThreadPoolExecutor(CORES) as threads:
            for done, _ in enumerate(threads.map(work, range(len(FILES))), 1):
                if done % 64 == 0:
                    os.posix_fadvise(file.fileno(), 0, done * 3 * CROP * CROP * 4, os.POSIX_FADV_DONTNEED)


def _prepare(resized_and_cropped: Callable[[str], Any]) -> None:
    import numpy as np

    mean, std = (np.array(values, np.float32)[:, None, None] for values in (MEAN, STD))
    scale, offset = 1 / (255 * std), -mean / std

    def row_of(path: str) -> Any:
        planes = np.asarray(resized_and_cropped(path)).transpose(2, 0, 1).astype(np.float32, order="C")
        planes *= scale
        planes += offset
        return planes

    _stack(row_of)


def _geometry(width: int, height: int) -> tuple[tuple[int, int], int, int]:
    """The new size, and the crop's left and top edges, as torchvision finds them."""
    short = min(width, height)
    width, height = SHORT * width // short, SHORT * height // short
    return (width, height), round((width - CROP) / 2), round((height - CROP) / 2)


def prepare_opencv() -> None:
    cv2 = opencv()

    def work(path: str) -> Any:
        x = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
        size, left, top = _geometry(x.shape[1], x.shape[0])
        return cv2.resize(x, size, interpolation=cv2.INTER_AREA)[top : top + CROP, left : left + CROP]

    _prepare(work)


def prepare_pillow(draft: bool = False) -> None:
    from PIL import Image

    def work(path: str) -> Any:
        with Image.open(path) as image:
            size, left, top = _geometry(*image.size)
            if draft:
                image.draft("RGB", (2 * size[0], 2 * size[1]))  # The margin that `thumbnail` keeps.
            colour = image if image.mode == "RGB" else image.convert("RGB")
            return colour.resize(size, Image.Resampling.BILINEAR).crop((left, top, left + CROP, top + CROP))

    _prepare(work)


def draft_pillow() -> None:
    prepare_pillow(draft=True)


def prepare_pyvips() -> None:
    import pyvips

    pyvips.concurrency_set(1)
    pyvips.cache_set_max(0)

    def work(path: str) -> Any:
        image = pyvips.Image.jpegload(path, access="sequential")
        (width, height), left, top = _geometry(image.width, image.height)
        image = image.resize(width / image.width, vscale=height / image.height, kernel="linear")
        return image.crop(left, top, CROP, CROP).numpy()

    _prepare(work)


def prepare_torchvision() -> None:
    import torch
    import torchvision
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    steps = [v2.Resize(SHORT), v2.CenterCrop(CROP), v2.ToDtype(torch.float32, scale=True)]
    transform = v2.Compose([*steps, v2.Normalize(MEAN, STD, inplace=True)])
    _stack(lambda path: transform(torchvision.io.decode_image(path, mode="RGB")).contiguous().numpy())


def pretrained_transformers() -> None:
    sys.modules["torch"] = None  # This processor needs none, and importing it would take seconds.
    from PIL import Image
    from transformers import ConvNextImageProcessorPil

    processor = ConvNextImageProcessorPil.from_pretrained(f"{os.path.dirname(__file__)}/benchmark_network")

    def row_of(path: str) -> Any:
        with Image.open(path) as image:
            colour = image if image.mode == "RGB" else image.convert("RGB")
            return processor(colour)["pixel_values"][0].copy(order="C")

    _stack(row_of)


def _codecs_alone(finish: Callable[[list[str], Any, Any], None]) -> None:
    """Not a peer but a limit: imnorm's own decoders and encoders, with no arithmetic and no safety."""
    from imnorm.io.formats import open_picture
    from imnorm.settings import Reading

    def opened(name: str, like: Any) -> Any:
        file = open(f"{SOURCE}/{name}", "rb", buffering=0)  # noqa: SIM115
        if size > 8 << 20:  # As imnorm does, which saves a copy.
            reader = open_picture(file, reading)
            reader.file = file
        else:
            with file:
                data = file.read()
            reader = (like and like.sibling(data)) or open_picture(data, reading)
        reader.is_in_long_job = len(FILES) > 1
        return reader

    def work(start: int) -> None:
        names = FILES[start : start + step]
        first = opened(names[0], None)
        readers = [first, *(opened(name, first) for name in names[1:])]
        images = first.read_together(readers) if all(each.shape == first.shape for each in readers) else None
        if images is not None:
            finish(names, images, first.format)
        for name, reader in zip(names, readers, strict=True):
            if images is None:
                finish([name], reader.page(0).pixels[None], reader.format)
            reader.close()

    reading, size = Reading(), os.path.getsize(f"{SOURCE}/{FILES[0]}")
    step = max(min(256, (1 << 20) // size), 1)
    each(work, range(0, len(FILES), step))


def limit_decode() -> None:
    _codecs_alone(lambda names, images, format: None)


def limit_recode() -> None:
    from imnorm.io.codecs import Encoding, Metadata
    from imnorm.io.reader import Page

    def finish(names: list[str], images: Any, format: Any) -> None:
        for name, image in zip(names, images, strict=True):
            with open(f"{OUTPUT}/{name}", "w+b") as file:
                format.write(
                    file, [Page(image, None)], 1, Metadata(), Encoding(is_in_long_job=len(FILES) > 1)
                )

    _codecs_alone(finish)


def limit_floats() -> None:
    _codecs_alone(lambda names, images, format: images.astype("float32").tofile(f"{OUTPUT}/{names[0]}"))


def limit_whiten() -> None:
    """Decode, and make the float32 products and the decomposition that any whitening needs."""
    import numpy as np
    from threadpoolctl import threadpool_limits

    rows = np.empty((len(FILES), 32, 32, 3), np.float32)
    places = {name: place for place, name in enumerate(FILES)}
    _codecs_alone(lambda names, images, format: np.copyto(rows[places[names[0]] :][: len(names)], images))
    with threadpool_limits(CORES):
        _whiten(rows.reshape(len(rows), -1))


def _zeros_for_each(decode: Callable[[bytes], Any]) -> None:
    import numpy as np

    row = np.zeros((3, CROP, CROP), np.float32)

    def row_of(path: str) -> Any:
        with open(path, "rb", buffering=0) as file:
            decode(file.read())
        return row

    _stack(row_of)


def limit_prepare(draft: bool = False) -> None:
    """Decode each JPEG, and write a row of zeros for it."""
    from imnorm.io.formats import open_picture
    from imnorm.settings import Reading

    def decode(data: bytes) -> None:
        reader = open_picture(data, Reading())
        reader.is_in_long_job = True
        if draft:
            reader.draft((2 * SHORT, 2 * SHORT))
        reader.page(0)

    _zeros_for_each(decode)


def limit_draft() -> None:
    limit_prepare(draft=True)


def limit_copy_file() -> None:
    import shutil

    shutil.copyfile(f"{SOURCE}/{FILES[0]}", f"{OUTPUT}/{FILES[0]}")


def limit_copy() -> None:
    import numpy as np

    np.save(f"{OUTPUT}/x.npy", np.load(f"{SOURCE}/{FILES[0]}", mmap_mode="r"))


if __name__ == "__main__":
    if NAME.startswith("limit"):
        from imnorm.cli.process import tune

        tune()
    globals()[NAME]()
