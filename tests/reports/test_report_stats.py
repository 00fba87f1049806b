"""`imnorm stats` against float64 NumPy."""

import csv
import io
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import cli, noise, save, save_all

import imnorm

POINTS = (1, 25, 50, 75, 99)
SIZES = [(5, 7), (40, 31), (12, 12), (12, 12), (12, 12), (12, 12), (12, 12), (3, 50)]


def stats(*words, **settings):
    return cli("stats", *words, "--json", **settings).json


def assert_describes(found, images, top, rtol=1e-12):
    """`images` are (..., C), with NaN where a value is left out."""
    images = [np.asarray(each, float).reshape(-1, each.shape[-1]) for each in images]
    pooled = np.concatenate(images)
    expected = {
        "mean": np.nanmean(pooled, 0),
        "std": np.nanstd(pooled, 0),
        "min": np.nanmin(pooled, 0),
        "max": np.nanmax(pooled, 0),
        "mean_of_image_stds": np.mean([np.nanstd(each, 0) for each in images], 0),
    }
    for name, values in expected.items():
        assert_allclose(found[name], values, rtol, err_msg=name)
        assert_allclose(found[f"{name}_unit"], values / top, rtol, err_msg=name)
    for point in POINTS:
        values = np.nanpercentile(pooled, point, 0)
        assert_allclose(found["percentiles"][str(point)], values, rtol)
        assert_allclose(found["percentiles_unit"][str(point)], values / top, rtol)
    assert found["count"] == np.isfinite(pooled).sum(0).tolist()
    assert (found["images"], found["pixels"], found["top"]) == (len(images), len(pooled), top)


@pytest.mark.parametrize(
    ("dtype", "suffix", "top"),
    [
        ("uint8", ".png", 255),
        ("uint16", ".png", 65535),
        ("int16", ".tif", 32767),
        ("int32", ".tif", 2**31 - 1),
        ("float16", ".npy", 1),
        ("float32", ".tif", 1),
        ("float64", ".npy", 1),
    ],
)
def test_figures_pool_every_pixel_of_mixed_sizes(dtype, suffix, top):
    images = [noise((*size, 3), dtype, seed) for seed, size in enumerate(SIZES)]
    images[1] = (images[1] / 4).astype(dtype)  # The largest is the darkest, so a mean of means is far off.
    assert_describes(stats(save_all("in", images, suffix)), images, top)


def test_levels_are_summed_exactly():
    image = 65535 - noise((301, 211), np.uint16) % 3
    levels = image.ravel().tolist()
    mean = Fraction(sum(levels), len(levels))
    variance = Fraction(sum(level * level for level in levels), len(levels)) - mean**2
    found = stats(save("a.png", image))
    assert (found["mean"], found["std"]) == ([float(mean)], [float(variance) ** 0.5])


def test_a_small_spread_far_from_zero_keeps_its_digits():
    values = 1e6 + np.random.default_rng(0).normal(size=(6, 20, 20, 1))
    assert_describes(stats(save("a.npy", values)), values, 1, rtol=1e-9)


def test_mixed_depths_are_scaled_to_the_largest_top():
    shallow, deep = noise((9, 9, 1)), noise((7, 13, 1), np.uint16)
    found = stats(save_all("in", [shallow, deep]))
    assert_describes(found, [shallow * 257.0, deep], 65535)
    assert found["depths"] == {"uint8": 1, "uint16": 1}
    assert "scaled to 65535" in found["notices"][0]


@pytest.mark.parametrize("grey_first", [True, False])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_grey_among_colour_counts_as_three_equal_channels(grey_first, dtype):
    grey, colour = noise((9, 8), dtype), noise((6, 11, 3), dtype, 1)
    found = stats(save_all("in", [grey, colour] if grey_first else [colour, grey], ".tif"))
    assert_describes(found, [np.dstack([grey] * 3), colour], 255 if dtype == "uint8" else 1)
    assert (found["grey_images"], found["channel_counts"]) == (1, {"1": 1, "3": 1})


def test_other_mixes_of_channels_name_two_files():
    save_all("in", [noise((4, 4, 2)), noise((4, 4, 3))], ".npy")
    said = cli("stats", "in", status=1).err
    assert "0000.npy has 2 channels" in said and "0001.npy has 3 channels" in said


def test_the_census_and_flat_images():
    images = [noise((*size, 3), seed=seed) for seed, size in enumerate(SIZES)]
    images[3][:] = 200, 0, 30
    images[4][..., 0] = 9  # One flat channel is not a flat image.
    found = stats(save_all("in", images))
    assert found["sizes"] == {"12x12": 5, "7x5": 1, "31x40": 1, "50x3": 1}
    assert found["flat"] == [{"source": "in/0003.png", "page": 0}]
    assert "flat      in/0003.png" in cli("stats", "in").out.decode()


def test_the_table_has_both_units():
    image = noise((10, 10))
    lines = [line.split() for line in cli("stats", save("a.png", image)).out.decode().splitlines()]
    assert [line[1] for line in lines if line[:1] == ["std"]] == [
        f"{image.std():.7g}",
        f"{image.std() / 255:.4f}",
    ]


def test_chosen_percentiles_keep_their_own_names():
    image = noise((30, 30), np.float32)
    found = stats(save("a.tif", image), "--percentiles", "0,99.99999,100")["percentiles"]
    assert list(found) == ["0", "99.99999", "100"]
    assert_allclose(
        np.ravel(list(found.values())), np.percentile(image.astype(float), [0, 99.99999, 100]), 1e-12
    )
    assert stats("a.tif", "--percentiles", "none")["percentiles"] == {}


def rows_of(*words):
    return list(csv.DictReader(io.StringIO(cli("stats", *words, "--csv").out.decode())))


def test_csv_has_a_row_an_image():
    grey, stack = noise((4, 6)), noise((2, 5, 7, 3), np.uint16)
    rows = rows_of(save("grey.png", grey), save("stack.tif", stack))
    assert [list(row.values())[:6] for row in rows] == [
        ["grey.png", "0", "6", "4", "1", "uint8"],
        ["stack.tif", "0", "7", "5", "3", "uint16"],
        ["stack.tif", "1", "7", "5", "3", "uint16"],
    ]
    assert (float(rows[0]["mean_0"]), rows[0]["mean_1"]) == (pytest.approx(grey.mean(), 1e-12), "")
    for name in ("mean", "std", "min", "max"):
        assert float(rows[2][f"{name}_2"]) == pytest.approx(getattr(np, name)(stack[1, ..., 2]), 1e-12)


@pytest.mark.parametrize(
    "name", ["=1+1.png", "+a.png", "-a.png", "@a.png", " =a.png", "\t=a.png", "\r=a.png"]
)
def test_no_csv_cell_is_a_spreadsheet_formula(name):
    save(name, noise((3, 3)))
    (named,) = csv.DictReader(io.StringIO(cli("stats", "--csv", "--", name).out.decode()))
    assert named["source"][0] in "'\\" and named["source"].endswith(name.lstrip("\t\r"))


def test_csv_and_json_do_not_share_the_output():
    assert "drop one" in cli("stats", save("a.png", noise((3, 3))), "--csv", "--json", status=2).err


def test_a_recipe_is_measured_without_rounding():
    images = [noise((*size, 3), seed=seed) for seed, size in enumerate(SIZES)]
    found = stats(save_all("in", images), "--recipe", "rescale | gamma --gamma 2")
    assert_describes(found, [(each / 255) ** 2 for each in images], 1, rtol=1e-6)


def test_a_recipe_that_crops_measures_the_crops():
    images = [noise((8, 12, 1)), noise((14, 6, 1), seed=1)]
    found = stats(save_all("in", images), "--recipe", "resize --crop 4x4")
    assert_describes(found, [images[0][2:6, 4:8], images[1][5:9, 1:5]], 255)
    assert found["sizes"] == {"4x4": 2}


def test_a_recipe_that_learns_is_fitted_first():
    found = stats(save_all("in", [noise((*size, 3)) for size in SIZES]), "--recipe", "zscore")
    assert_allclose([found["mean"], found["std"]], [[0] * 3, [1] * 3], atol=1e-6)
    assert found["top"] is None and found["mean_unit"] is None


@pytest.mark.parametrize("as_array", [False, True])
def test_a_sample_is_drawn_by_its_seed(as_array):
    images = noise((20, 6, 6, 1))
    source = save("a.npy", images) if as_array else save_all("in", images)

    def drawn(seed):
        rows = rows_of(source, "--sample", 5, "--seed", seed)
        return [int(row["page"] if as_array else Path(row["source"]).stem) for row in rows]

    assert drawn(1) == drawn(1) != drawn(2) and len(set(drawn(1))) == 5
    assert_describes(stats(source, "--sample", 5, "--seed", 1), images[drawn(1)], 255)


def test_nodata_and_masks_leave_pixels_out():
    images, inside = noise((5, 9, 9, 3)) // 32, noise((9, 9)) > 99
    save_all("in", images)
    assert_describes(stats("in", "--nodata", 3), np.where(images == 3, np.nan, images), 255)
    found = stats("in", "--mask", save("mask.png", inside.astype(np.uint8)))
    assert_describes(found, np.where(inside[..., None], images, np.nan), 255)


def test_nan_and_infinities_are_left_out():
    values = noise((3, 8, 8, 2), np.float32) - np.float32(0.5)
    values[0, :3], values[1, 0, 0, 1], values[2, 4, 4, 0] = np.nan, np.inf, -np.inf
    assert_describes(stats(save("a.npy", values)), np.where(np.isfinite(values), values, np.nan), 1)


def test_an_image_without_values_has_no_figures_and_is_not_flat():
    found = stats(save("a.tif", np.full((4, 4), np.nan, np.float32)))
    assert (found["count"], found["mean"], found["percentiles"]["50"], found["flat"]) == (
        [0],
        [None],
        [None],
        [],
    )
    assert "none" in cli("stats", "a.tif").out.decode()


def test_bits_set_the_top():
    image = noise((9, 9, 1), np.uint16) >> 4
    assert_describes(stats(save("a.png", image), "--bits", 12), [image], 4095)
    assert "raise --bits" in cli("stats", "a.png", "--bits", 10, status=1).err


def test_each_page_of_a_stack_is_an_image():
    stack = noise((6, 8, 9), np.uint16)
    stack[4] = 7
    found = stats(save("a.tif", stack))
    assert_describes(found, stack[..., None], 65535)
    assert found["flat"] == [{"source": "a.tif", "page": 4}]


@pytest.mark.parametrize(
    ("layout", "shape"),
    [("nchw", (4, 6, 5, 5)), ("ncl", (4, 2, 9)), ("ncdhw", (2, 3, 4, 5, 6)), ("nf", (40, 5))],
)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_arrays_of_any_layout(layout, shape, dtype):
    values = noise(shape, dtype)
    found = stats(save("a.npy", values), "--layout", layout)
    assert_describes(found, np.moveaxis(values, 1, -1), 255 if dtype == "uint8" else 1)


def test_a_streamed_array_gives_the_same_figures_on_any_number_of_threads():
    values = noise((40, 160, 160, 3), np.float32)
    save("a.npy", values)
    one, many = (stats("a.npy", "--jobs", jobs) | {"seconds": 0} for jobs in (1, 3))
    assert one == many
    assert_describes(one, values, 1)


def test_an_unreadable_file_is_named_and_the_rest_are_measured():
    images = noise((3, 5, 5, 1), np.float32)
    save_all("in", images, ".tif")
    Path("in/0001a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    found = stats("in", status=1)
    assert [each["source"] for each in found["failed"]] == ["in/0001a.png"]
    assert_describes(found, images, 1)
    cli("stats", "in", "--on-error", "skip")


def test_python_gives_what_the_command_prints():
    images = noise((4, 7, 7, 3))
    printed, found = stats(save_all("in", images)), imnorm.stats("in")
    assert found == {name: printed[name] for name in found}
    assert_describes(imnorm.stats(images), images, 255)
    assert list(imnorm.stats(Path("in"), recipe="gcn", percentiles=[10])["percentiles"]) == ["10"]


def test_python_raises_for_an_unreadable_file_unless_told_to_skip():
    save_all("in", [noise((4, 4))])
    Path("in/bad.png").write_bytes(b"")
    with pytest.raises(imnorm.InputError, match=r"bad\.png"):
        imnorm.stats("in")
    with pytest.warns(imnorm.Notice, match=r"bad\.png"):
        assert imnorm.stats("in", on_error="skip")["images"] == 1
