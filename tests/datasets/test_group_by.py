"""--group-by gives each group of files what it would get as a dataset of its own."""

import csv
import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import cli, noise, process, read, save, tree

import imnorm

WAVE = ("--group-by", r"_(w\d)")


def plate(folder="plate", sizes=((8, 8), (8, 8)), dtypes=(np.uint16, np.uint16)):
    """The two wavelengths alternate in the listing, and differ in brightness."""
    for well in range(6):
        for wave in range(2):
            pixels = noise(sizes[wave], dtypes[wave], seed=2 * well + wave) // (1 + 4 * wave) + 1 - wave
            save(f"{folder}/{'AB'[well % 2]}{well}_w{wave}.tif", pixels)
    return folder


def apart(recipe, folder="plate"):
    for wave in range(2):
        cli("run", recipe, folder, "--include", f"*_w{wave}*", "-o", f"apart{wave}")
    return tree("apart0") | tree("apart1")


@pytest.mark.parametrize(
    "recipe",
    [
        "zscore",
        "minmax --scope dataset",
        "resize 4x4 | clip --percentile 5 95 --scope dataset | center | gcn",
        "flatfield --smooth 2 | equalize --scope dataset",
    ],
)
@pytest.mark.parametrize("unlike", [{}, {"sizes": ((8, 8), (5, 7)), "dtypes": (np.uint8, np.uint16)}])
def test_each_group_is_a_dataset(recipe, unlike):
    outcome = cli("run", recipe, plate(**unlike), *WAVE, "-o", "out", "--save-model", "m.npz", "--json")
    assert (outcome.json["groups"], outcome.json["notices"]) == (2, [])
    assert tree("out") == apart(recipe)
    cli("fit", recipe, "plate", *WAVE, "-o", "fitted.npz")
    cli("apply", "fitted.npz", "plate", "-o", "applied")
    assert tree("applied") == tree("out")
    cli("apply", "m.npz", "plate", "--include", "*_w1*", "-o", "second")
    assert tree("second") == tree("apart1")


def test_a_stack_keeps_the_order_of_the_files_and_a_report_has_each_groups_values():
    cli("zscore", plate(), "--group-by", r"^([AB]).*_w(\d)", "-o", "y.npy", "--report", "r.csv")
    paths = sorted(Path("plate").iterdir())
    x, keys = (
        np.array([read(path) for path in paths], float),
        np.array([p.name[0] + p.stem[-1] for p in paths]),
    )
    rows = list(csv.DictReader(io.StringIO(Path("r.csv").read_text())))
    for y, own, key, row in zip(np.load("y.npy"), x, keys, rows, strict=True):
        group = x[keys == key]
        assert_allclose(y.squeeze(), (own - group.mean()) / group.std(), atol=1e-6)
        assert float(row["zscore.mean"]) == pytest.approx(group.mean())


def test_tiny_files_with_one_header_keep_to_their_groups():
    for number in range(40):
        wave = number // 5 % 2
        save(f"plate/{number:02}_w{wave}.png", noise((8, 8), np.uint8, seed=number) // (1 + 4 * wave))
    cli("zscore", "plate", *WAVE, "-o", "out")
    assert tree("out") == apart("zscore")


def test_groups_whose_results_differ_in_size_make_no_stack():
    outcome = cli("zscore", plate(sizes=((8, 8), (5, 7))), *WAVE, "-o", "y.npy", status=1)
    assert "resize" in outcome.err and not Path("y.npy").exists()


@pytest.mark.parametrize("archive", ["zip", "gztar"])
def test_members_of_an_archive(archive):
    cli("zscore", plate(), *WAVE, "-o", "loose.npy")
    cli("zscore", shutil.make_archive("packed", archive, "plate"), *WAVE, "-o", "packed.npy")
    assert_array_equal(np.sort(np.load("packed.npy"), 0), np.sort(np.load("loose.npy"), 0))


def test_on_a_cluster():
    process("zscore", plate(), *WAVE, "-o", "out", "--scheduler", "local:1")
    assert tree("out") == apart("zscore")


def test_stats():
    found = cli("stats", plate(), *WAVE, "--json").json
    for wave, group in enumerate(found["by_group"]):
        assert group == {"captures": [f"w{wave}"], **imnorm.stats("plate", include=f"*_w{wave}*")}
    assert (found["groups"], found["mean"]) == (2, imnorm.stats("plate")["mean"])
    standard = imnorm.stats("plate", recipe="zscore", group_by=WAVE[1])["by_group"]
    assert_allclose([[*each["mean"], *each["std"]] for each in standard], [[0, 1], [0, 1]], atol=1e-9)
    assert b"group w1\n6 images" in cli("stats", "plate", *WAVE).out
    rows = csv.DictReader(io.StringIO(cli("stats", "plate", *WAVE, "--csv").out.decode()))
    assert [row["group"] for row in rows] == ["w0", "w1"] * 6


def test_a_model_remembers_its_groups():
    model = pickle.loads(pickle.dumps(imnorm.fit("zscore", plate(), group_by=WAVE[1])))
    header = model.inspect()
    assert (header["version"], header["samples"], header["group_by"]) == (2, 12, WAVE[1])
    assert [group["captures"] for group in header["groups"]] == [["w0"], ["w1"]]
    imnorm.run(model, "plate", "out")
    imnorm.run(model, "out", "back", inverse=True)
    for path in Path("plate").iterdir():
        assert_array_equal(read(Path("back", path.name)), read(path))
    model.save("m.npz")
    assert b"w1, fitted on 6 samples" in cli("inspect", "m.npz").out
    for shard in range(2):
        cli("apply", "m.npz", "plate", "-o", "sharded", "--shard", f"{shard}/2")
    assert tree("sharded") == tree("out")
    for name, cause in (("C1_w7.tif", "knows only w0, w1"), ("other.tif", "is in no group")):
        extra = save(name, noise((8, 8), np.uint16))
        assert cause in cli("apply", "m.npz", "plate", extra, "-o", "refused", status=2).err
    assert not Path("refused").exists()


def test_what_has_no_name_cannot_use_such_a_model():
    model, x = imnorm.fit("zscore", plate(), group_by=WAVE[1]), noise((8, 8), np.uint16)
    model.save("m.npz")
    for use in (
        lambda: model(x),
        model.to_torch,
        lambda: imnorm.run(model, x, "y.npy"),
        lambda: imnorm.fit("zscore", x, group_by="(.)"),
        lambda: imnorm.fit("zscore", [x, x[:4]], group_by="(.)"),
    ):
        with pytest.raises(imnorm.UsageError, match="--group-by"):
            use()
    for words in (
        ("export", "m.npz", "--to", "onnx", "-o", "m.onnx"),
        ("export", "m.npz", "--to", "json", "-o", "m.json"),
        ("check", "plate", "--drift", "m.npz"),
        ("preview", "m.npz", "plate", "-o", "p.png"),
    ):
        assert "fitted with --group-by" in cli(*words, status=2).err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("zscore", "plate", "--group-by", "(w"), "no regular expression"),
        (("zscore", "plate", "--group-by", r"w\d"), "captures nothing"),
        (("zscore", "plate", "--group-by", "(w1)"), "A0_w0.tif is in no group"),
        (("minmax", "plate", *WAVE), "add --scope dataset"),
        (("zscore", "x_w0.npy", "--layout", "nhw", *WAVE), "samples of an array"),
        (("fit", "zscore", "plate", *WAVE, "--shard", "0/2"), "does not go with --shard"),
        (("run", "zscore | bn --batch-size 2", "plate", *WAVE), "would mix groups"),
        (("flatfield", "plate", *WAVE, "--save-flat", "f.npy"), "name one file"),
        (("flatfield", "plate", "--group-by", "(A0_w0|tif)"), "in the group A0_w0"),
    ],
)
def test_refusals(words, cause):
    plate()
    save("x_w0.npy", noise((3, 8, 8)))
    assert cause in cli(*words, "-o", "out", status=2).err
    assert not tree("out")


@pytest.mark.parametrize(
    ("pattern", "text"), [("(tif)", "the one group tif"), ("(.*)", "a group of its own")]
)
def test_a_pattern_that_groups_nothing_gets_a_notice(pattern, text):
    assert text in cli("zscore", plate(), "--group-by", pattern, "-o", "out").err


def test_damaged_files_spare_their_group_and_the_others():
    plate()
    expected = apart("zscore")
    for name in ("0_w0.tif", "0_w5.tif", "Z_w1.tif"):
        Path("plate", name).write_bytes(b"II*\0broken")
    report = cli("zscore", "plate", *WAVE, "-o", "out", "--json", status=1).json
    assert (len(report["failed"]), tree("out")) == (3, expected)
    cli("fit", "zscore", "plate", *WAVE, "-o", "m.npz", status=1)
    assert not Path("m.npz").exists()
    assert cli("stats", "plate", *WAVE, "--on-error", "skip", "--json").json["groups"] == 2


def test_a_run_is_resumed_only_with_the_same_groups():
    plate()
    save("plate/C9_w1.tif", noise((8, 8), np.uint16))
    cli("fit", "zscore", "plate", *WAVE, "-o", "one.npz")
    cli("fit", "zscore", "plate", *WAVE, "--exclude", "C*", "-o", "two.npz")  # Its first group is the same.
    for name, first, other in (
        ("run", ("zscore", "plate", *WAVE), ("zscore", "plate", "--group-by", "^(.)")),
        ("apply", ("apply", "one.npz", "plate"), ("apply", "two.npz", "plate")),
    ):
        cli(*first, "-o", name)
        Path(name, "A0_w0.npy").unlink()
        cli(*other, "-o", name, "--resume", status=2)
        assert cli(*first, "-o", name, "--resume", "--json").json["resumed"] == 12
