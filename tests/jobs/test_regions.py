"""An image that is too large for `--memory` goes by bands of rows, and comes out as it would have whole."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import cli, noise, read, save

from imnorm.engine import regions, rehearsal
from imnorm.engine.job import Stopped
from imnorm.engine.passes import Pass
from imnorm.engine.reading.batching import Batcher
from imnorm.io.codecs.raw_tiles import RawTiles

ROOM = 300_000
SHAPE = (203, 150, 3)
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
TIGHT = ("--memory", "1M")


@pytest.fixture(autouse=True)
def bands_read(monkeypatch):
    """Under `TIGHT`, small pictures count as large. Gives the rows of each band that is read."""
    monkeypatch.setattr("imnorm.engine.job._LEAST_WORKING_BYTES", ROOM)
    monkeypatch.setattr("imnorm.engine.job._LEAST_FOR_AN_IMAGE", ROOM)
    monkeypatch.setattr("imnorm.engine.reading.batching._NEVER_IN_BANDS", 0)
    # Tables would fill so little room. The tests of peak memory count them.
    for step in ("minmax.Minmax", "binned.Binned"):
        monkeypatch.setattr(f"imnorm.steps.{step}.scratch_bytes", lambda *_: 0)
    monkeypatch.setattr("imnorm.steps.clahe_bands.ClaheBanding.held_bytes", 0)
    seen, block = [], regions.Slabs.block
    monkeypatch.setattr(regions.Slabs, "block", lambda self, rows: seen.append(rows) or block(self, rows))
    return seen


def scene(dtype=np.uint16, shape=SHAPE):
    """Darker towards the top, so that no band has the statistics of the whole."""
    shade = np.linspace(0.1, 1, shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    return (noise(shape, dtype) * shade).astype(dtype)


def notices(said):
    return [line for line in said.splitlines()[:-1] if "compiling" not in line]


def both_ways(bands_read, recipe, source, output="out.tif", *flags):
    said = cli("run", recipe, source, "-o", f"whole.{output}", *flags).err
    assert not bands_read
    in_bands = cli("run", recipe, source, "-o", output, *flags, *TIGHT).err
    assert len(set(bands_read)) > 2
    assert notices(in_bands) == notices(said)
    result, whole = read(output), read(f"whole.{output}")
    assert (result.shape, result.dtype) == (whole.shape, whole.dtype)
    return result, whole


def test_a_percentile_stretch_follows_its_formula(bands_read):
    x = scene()
    save("in.tif", x, tile=(32, 32))
    cli("minmax", "in.tif", "-o", "out.tif", "--percentile", 2, 98, "--per", "channel", *TIGHT)
    low, high = np.percentile(x, [2, 98], axis=(0, 1))
    assert np.abs(read("out.tif") - np.clip((x - low) / (high - low), 0, 1) * 65535).max() <= 0.5 + 1e-9
    assert max(map(len, bands_read)) < len(x) / 4


EXACT = [
    "minmax",
    "clip --percentile 5 95 --per channel | gamma --gamma 0.5",
    "rescale | minmax --percentile 1 99",
    "gray | equalize | rgb",
    "clahe",
    "minmax --range 0 9 | clahe --tiles 3x7 --clip 40 --color channel",
    "resize 70x90",
    "resize 190x310 --filter lanczos",
    "resize 100x400 --fit pad",
    "resize 140x140 --fit crop --filter nearest",
    "resize --crop 140x170 | minmax",
    "minmax | resize 30x30 --filter box | lrn",
]


@pytest.mark.parametrize("recipe", EXACT)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_the_result_is_that_of_the_whole_image(bands_read, recipe, dtype):
    result, whole = both_ways(bands_read, recipe, save("in.tif", scene(dtype)))
    np.testing.assert_array_equal(result, whole)


@pytest.mark.parametrize(
    "recipe",
    [
        "zscore",
        "gcn",
        "center --scope image | lcn",
        "lcn --weights gaussian --floor mean | resize 140x200 | gcn",
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_sums_agree_to_rounding(bands_read, recipe, dtype):
    result, whole = both_ways(bands_read, recipe, save("in.tif", scene(dtype, (400, 70, 3))), "out.npy")
    np.testing.assert_allclose(result, whole, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"tile": (32, 48), "compression": "zlib", "predictor": True},
        {"tile": (16, 16), "planarconfig": "separate"},
        {"rowsperstrip": 7, "compression": "lzw"},
        {"planarconfig": "separate", "byteorder": ">"},
        {"tile": (32, 32), "compression": "jpeg"},
    ],
    ids=str,
)
def test_each_way_to_store_a_tiff(bands_read, settings):
    x = scene(np.uint8 if settings.get("compression") == "jpeg" else np.uint16)
    stored = np.moveaxis(x, 2, 0) if "planarconfig" in settings else x
    tifffile.imwrite("in.tif", stored, photometric="rgb", **settings)
    both_ways(bands_read, "minmax", "in.tif")
    assert Path("out.tif").read_bytes() == Path("whole.out.tif").read_bytes()


@pytest.mark.parametrize("layout", ["hw", "hwc", "chw", "nchw", "nhwc"])
@pytest.mark.parametrize("recipe", ["minmax --per channel | resize 140x250", "minmax --scope stack"])
def test_arrays(bands_read, layout, recipe):
    sizes = {"n": 2, "c": 2, "h": 300, "w": 150}
    save("in.npy", scene(np.int16, tuple(sizes[axis] for axis in layout)))
    np.testing.assert_array_equal(*both_ways(bands_read, recipe, "in.npy", "out.npy", "--layout", layout))


def test_a_stack_of_large_and_a_file_of_pages(bands_read):
    save("in/a.tif", scene())
    save("in/b.tif", np.stack([scene()[::-1], scene() // 2]))
    np.testing.assert_array_equal(*both_ways(bands_read, "minmax", "in", "out.npy", "--out-layout", "nchw"))


@pytest.mark.parametrize("recipe", ["minmax", "resize 140x250", "resize 20x20", "rgb --transparency white"])
def test_alpha_is_carried(bands_read, recipe):
    np.testing.assert_array_equal(*both_ways(bands_read, recipe, save("in.tif", scene(shape=(203, 150, 4)))))


@pytest.mark.parametrize("recipe", ["minmax --percentile 2 98", "resize 140x250", "clahe"])
def test_bands_without_data_are_no_news(bands_read, recipe):
    x = scene()
    x[:60] = 0
    np.testing.assert_array_equal(*both_ways(bands_read, recipe, save("in.tif", x), "out.tif", "--nodata", 0))


@pytest.mark.parametrize("recipe", ["minmax --percentile 2 98", "resize 150x250 --fit pad", "resize 30x90"])
@pytest.mark.parametrize("missing", ["mask band", "no-data", "alpha"])
def test_a_geotiff_keeps_its_place_and_its_gaps(bands_read, recipe, missing):
    rasterio = pytest.importorskip("rasterio")
    x, present = scene().transpose(2, 0, 1), np.tri(*SHAPE[:2], -40, bool)
    profile = {"tiled": True, "blockxsize": 32, "blockysize": 32, "compress": "lzw", "photometric": "rgb"}
    profile |= {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6), "dtype": x.dtype}
    if missing == "alpha":
        x, profile["alpha"] = np.concatenate([x, present[None] * np.uint16(65535)]), "yes"
    elif missing == "no-data":
        x, profile["nodata"] = x * present, 0
    with rasterio.open("in.tif", "w", "GTiff", *SHAPE[1::-1], len(x), **profile) as file:
        file.write(x)
        if missing == "mask band":
            file.write_mask(present)
        file.build_overviews([2])
    both_ways(bands_read, recipe, "in.tif")
    with rasterio.open("out.tif") as result, rasterio.open("whole.out.tif") as whole:
        assert result.crs and (result.profile, result.overviews(1)) == (whole.profile, [2])
        np.testing.assert_array_equal(result.read(), whole.read())
        np.testing.assert_array_equal(result.read_masks(), whole.read_masks())
        assert not result.read_masks().all()


@pytest.mark.parametrize("recipe", ["minmax --percentile 2 98", "minmax --scope stack | resize 140x250"])
def test_an_ome_zarr(bands_read, recipe, monkeypatch):
    zarr = pytest.importorskip("zarr")
    monkeypatch.setattr("imnorm.io.stores.CHUNK_SIDE", 64)
    cli("resize", "150x403", save("in.tif", scene()), "-o", "in.zarr")
    cli("run", recipe, "in.zarr", "-o", "whole.zarr")
    cli("run", recipe, "in.zarr", "-o", "out.zarr", *TIGHT)
    assert len(set(bands_read)) > 2
    np.testing.assert_array_equal(zarr.open("out.zarr")["0"], zarr.open("whole.zarr")["0"])


@pytest.mark.parametrize("layout", ["hwc", "chw"])
@pytest.mark.parametrize("gap", [0, 30])
def test_clahe_finds_the_range_of_floats_in_the_whole_image(bands_read, layout, gap):
    x = scene(np.float32) * 5000 - 1000
    x[100 : 100 + gap, 20:, 1] = np.nan
    save("in.npy", x if layout == "hwc" else np.moveaxis(x, 2, 0).copy())
    recipe = "clahe --color channel"
    np.testing.assert_array_equal(*both_ways(bands_read, recipe, "in.npy", "out.npy", "--layout", layout))


def test_a_small_result_may_be_any_format(bands_read):
    np.testing.assert_array_equal(*both_ways(bands_read, "resize 40x40", save("in.tif", scene()), "out.png"))


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_stats(bands_read, dtype):
    x = scene(dtype)
    found = cli("stats", save("in.tif", x), "--percentiles", "50", "--json", *TIGHT).json
    values = x.reshape(-1, 3).astype(float)
    assert (found["images"], found["sizes"], len(set(bands_read)) > 2) == (1, {"150x203": 1}, True)
    np.testing.assert_allclose(found["mean"], values.mean(0), rtol=1e-12)
    np.testing.assert_allclose([found["std"], found["mean_of_image_stds"]], [values.std(0)] * 2, rtol=1e-12)
    np.testing.assert_allclose(found["percentiles"]["50"], np.median(values, 0), rtol=1e-12)


NOT_BY_BANDS = pytest.mark.parametrize(
    ("recipe", "output", "settings", "words"),
    [
        ("flatfield --scope image --smooth 3", "out.tif", {}, "flatfield needs it whole"),
        ("minmax --like opencv", "out.tif", {}, "minmax --like opencv needs it whole"),
        ("minmax", "out.png", {}, "--format tiff|npy"),
        ("minmax", "out.tif", {"compression": "zlib", "rowsperstrip": 203}, "smaller tiles or strips"),
    ],
)


@NOT_BY_BANDS
def test_what_cannot_go_by_bands_is_done_whole_with_a_notice(recipe, output, settings, words):
    cli("run", recipe, save("in.tif", scene(), **settings), "-o", f"whole.{output}")
    said = cli("run", recipe, "in.tif", "-o", output, *TIGHT).err
    assert "more than --memory" in said and words in said
    np.testing.assert_array_equal(read(output), read(f"whole.{output}"))


@NOT_BY_BANDS
def test_it_is_refused_unread_if_the_machine_is_too_small(
    bands_read, monkeypatch, recipe, output, settings, words
):
    monkeypatch.setattr("imnorm.kernels.machine.usable_memory", lambda: ROOM)
    said = cli("run", recipe, save("in.tif", scene(), **settings), "-o", output, *TIGHT, status=1).err
    assert "in.tif" in said and words in said and "raise --memory to" in said
    assert not bands_read and not Path(output).exists()


def hyperstack():
    return np.moveaxis(scene(shape=(203, 150, 2)), 2, 0)


READ_WHOLE = {
    "PNG is read whole": (lambda: save("in.png", scene()), "minmax"),
    "JPEG is read whole": (lambda: save("in.jpg", scene(np.uint8)), "minmax"),
    "turned": (lambda: save("in.tif", scene(), extratags=[(274, "H", 1, 6)]), "minmax"),
    "Fortran order": (lambda: save("in.npy", np.asfortranarray(scene())), "minmax"),
    "layout tdchw": (lambda: save("in.npy", scene(shape=(2, 100, 2, 32, 32))), "minmax", "--layout", "tdchw"),
    "hyperstack's": (lambda: save("in.ome.tif", hyperstack(), metadata={"axes": "CYX"}), "gray"),
}


@pytest.mark.parametrize("words", READ_WHOLE)
def test_what_cannot_be_read_in_bands_gets_the_notice_and_is_never_refused(monkeypatch, words):
    make, step, *flags = READ_WHOLE[words]
    source = make()
    output = "out.npy" if source.suffix == ".npy" else "out.tif"
    assert "--memory" not in cli(step, source, "-o", f"roomy.{output}", *flags).err
    monkeypatch.setattr("imnorm.kernels.machine.usable_memory", lambda: ROOM)
    said = cli(step, source, "-o", output, *flags, *TIGHT).err
    assert said.count("more than --memory") == 1 and words in said
    assert Path(output).read_bytes() == Path(f"roomy.{output}").read_bytes()


def test_a_doubt_about_the_layout_is_said_beside_it():
    save("in.npy", np.asfortranarray(scene(shape=(9000, 4, 3))))
    doubts = notices(cli("minmax", "in.npy", "-o", "a.npy").err)
    said = notices(cli("minmax", "in.npy", "-o", "b.npy", *TIGHT).err)
    assert doubts and set(doubts) < set(said)


def test_only_the_top_strip_is_decoded_to_try_the_steps(monkeypatch):
    seen, decode = [], regions.Slabs._read
    monkeypatch.setattr(regions.Slabs, "_read", lambda self, rows: seen.append(rows) or decode(self, rows))
    save("in.tif", scene(), rowsperstrip=4, compression="zlib")
    cli("resize", "160x203", "in.tif", "-o", "out.tif", *TIGHT)
    assert seen[0] == range(4) and sum(map(len, seen[1:])) == SHAPE[0] and len(seen[1]) > 4


def test_no_band_is_stretched_by_itself():
    cli("gcn", save("in.tif", scene()), "-o", "whole.tif", "--dtype", "uint8")
    said = cli("gcn", "in.tif", "-o", "out.tif", "--dtype", "uint8", *TIGHT).err
    assert "end the recipe with minmax" in said
    np.testing.assert_array_equal(read("out.tif"), read("whole.tif"))


def test_large_images_still_make_a_mini_batch():
    sources = save("a.tif", scene()), save("b.tif", scene() // 3)
    cli("bn", "--batch-size", 2, *sources, "-o", "whole.npy")
    assert "a mini-batch needs it whole" in cli("bn", "--batch-size", 2, *sources, "-o", "x.npy", *TIGHT).err
    np.testing.assert_array_equal(np.load("x.npy"), np.load("whole.npy"))


def test_check_and_preview_take_a_large_image_whole():
    assert "more than --memory" in cli("check", save("in.tif", scene()), "--finite", *TIGHT).err
    cli("preview", "minmax", "in.tif", "-o", "sheet.png", *TIGHT)
    assert Path("sheet.png").exists()


@pytest.mark.parametrize(
    ("dtype", "count", "settings"),
    [
        ("uint16", 4, {}),
        ("uint8", 4, {"photometric": "RGB", "alpha": "YES"}),
        ("int16", 2, {"nodata": -9999}),
        ("float32", 1, {"nodata": np.nan}),
    ],
)
@pytest.mark.parametrize("overviews", [[], [2, 4]])
def test_a_scenes_uncompressed_tiles_are_those_that_gdal_writes(
    bands_read, dtype, count, settings, overviews
):
    rasterio = pytest.importorskip("rasterio")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 500000, 0, -30, 4100000)}
    tiles = {"tiled": True, "blockxsize": 48, "blockysize": 16}
    with rasterio.open(
        "in.tif", "w", "GTiff", 250, 403, count, dtype=dtype, **place, **tiles, **settings
    ) as made:
        made.write(scene(np.dtype(dtype), (403, 250, count)).transpose(2, 0, 1))
        if overviews:
            made.build_overviews(overviews)
    cli("minmax", "in.tif", "-o", "whole.tif")
    assert "more than --memory" not in cli("minmax", "in.tif", "-o", "out.tif", *TIGHT).err
    assert bands_read
    with rasterio.open("out.tif") as out, rasterio.open("whole.tif") as whole:
        assert (repr(out.profile), out.overviews(1)) == (repr(whole.profile), overviews)
        for shape in ((count, 403, 250), (count, 202, 125)):
            np.testing.assert_array_equal(out.read(out_shape=shape), whole.read(out_shape=shape))


def test_a_band_may_span_several_rows_of_raw_tiles():
    x = scene(shape=(40, 20, 3))
    tiles = RawTiles(save("out.tif", np.zeros_like(x), tile=(16, 16)))
    for left in (0, 16):
        tiles.write(0, left, x[:, left : left + 16])
    tiles.close()
    np.testing.assert_array_equal(read("out.tif"), x)


def test_a_damaged_tile_leaves_no_output():
    with tifffile.TiffFile(save("in.tif", scene(), tile=(32, 32), compression="zlib")) as file:
        at = file.pages[0].dataoffsets[-2]
    with open("in.tif", "r+b") as file:
        file.seek(at)
        file.write(bytes(40))
    assert "damaged" in cli("gamma", "--gamma", 2, "in.tif", "-o", "out.tif", *TIGHT, status=1).err
    assert [path.name for path in Path().iterdir()] == ["in.tif"]


@pytest.fixture
def rehearse(monkeypatch):
    """Call it to run a command whose passes are only rehearsed, as a child does that looks for kernels."""
    run = Pass.run

    def only_rehearsed(self, chunks, watch=None):
        with monkeypatch.context() as patch:
            patch.setattr(Pass, "run", run)
            rehearsal.of(self, chunks)()
        raise Stopped("rehearsed")

    def command(*words):
        monkeypatch.setattr(Pass, "run", only_rehearsed)
        assert "rehearsed" in cli(*words, *TIGHT, status=1).err

    return command


@pytest.fixture
def wholes_read(monkeypatch):
    """Gives the name of each input that a pass reads whole."""
    seen, together = [], Batcher._blocks

    def noting(batcher, inputs, are_plain):
        seen.extend(each.source.name for each in inputs)
        return together(batcher, inputs, are_plain)

    monkeypatch.setattr(Batcher, "_blocks", noting)
    return seen


@pytest.mark.parametrize("words", [("minmax", "-o", "out.tif"), ("zscore", "-o", "out.npy"), ("stats",)])
def test_a_rehearsal_goes_by_bands_too(bands_read, wholes_read, rehearse, words):
    rehearse(*words, save("in.tif", scene(), tile=(32, 32), compression="zlib"))
    assert bands_read and not wholes_read
    assert [path.name for path in Path().iterdir()] == ["in.tif"]


@pytest.mark.parametrize(("source", "output"), [("large.png", "tiff"), ("large.tif", "png")])
def test_a_rehearsal_passes_over_what_would_exceed_the_budget(wholes_read, rehearse, source, output):
    save(f"in/{source}", scene()), save("in/small.png", scene(shape=(8, 8, 3)))
    rehearse("minmax", "in", "-o", "out", "--format", output)
    assert wholes_read == ["small.png"]
