"""Job arrays: --shard and merge."""

import os

import pytest
from support import assert_same_model, cli, noise, save, save_all, tree

IMAGES = noise((50, 3, 3, 3))


def fit_shards(recipe, numbers=(0, 1, 2), stem="part", source="in"):
    for index in numbers:
        cli("fit", recipe, source, "--shard", f"{index}/3", "-o", f"{stem}{index}.npz")
    return [f"{stem}{index}.npz" for index in numbers]


@pytest.mark.parametrize(
    "recipe",
    [
        "gcn | zca --eps 0.1",
        "resize 8x8 | zca",
        "rescale | pca --components 5",
        "zca --patch 2",
        "zscore",
        "template",
        "flatfield --dark 2",
        "equalize --scope dataset",
        "minmax --scope dataset --percentile 1 99",
        "bn",
        "bn --batch-size 8",
        "bn --batch-size 8 --momentum 0.1",
        "gcn",
    ],
)
def test_merged_shards_equal_one_whole_fit(recipe):
    save_all("in/cat", IMAGES[:20]), save_all("in/dog", IMAGES[20:])
    cli("fit", recipe, "in", "-o", "whole.npz")
    cli("merge", *fit_shards(recipe, (2, 0, 1)), "-o", "merged.npz")
    assert_same_model("merged.npz", "whole.npz")


def test_shards_may_be_empty_and_count_from_one():
    save_all("in", IMAGES[:2])
    cli("fit", "zscore", "in", "-o", "whole.npz")
    cli("merge", *fit_shards("zscore", (1, 2, 3)), "-o", "merged.npz")
    assert_same_model("merged.npz", "whole.npz")


def test_merge_refuses_a_missing_repeated_or_foreign_shard():
    save_all("in", IMAGES), save_all("other", IMAGES[:9])
    first, second, third = fit_shards("zscore")
    cases = {
        "shard 1/3 is missing": [first, third],
        "repeat shard 0/3": [first, first, second, third],
        "different recipe": [first, second, *fit_shards("center", [2], "recipe")],
        "different list of sources": [first, second, *fit_shards("zscore", [2], "sources", "other")],
    }
    for message, parts in cases.items():
        assert message in cli("merge", *parts, "-o", "m.npz", status=2).err
    assert "partial fit" in cli("apply", first, "in", "-o", "out", status=2).err
    assert not os.path.exists("m.npz")


def test_merge_names_shards_that_disagree():
    save_all("in", IMAGES[:2]), save("in/z.png", noise((3, 3, 3), "uint16"))
    assert "rescale" in cli("merge", *fit_shards("zscore"), "-o", "m.npz", status=None).err


@pytest.mark.parametrize(
    "words",
    [["fit", "center | zca"], ["fit", "gcn | minmax --scope dataset --percentile 1 99"], ["run", "zscore"]],
)
def test_several_passes_point_to_the_scheduler(words):
    save_all("in", IMAGES[:4])
    assert "--scheduler" in cli(*words, "in", "--shard", "0/2", "-o", "out", status=2).err


def test_shards_fill_one_folder():
    save_all("in", IMAGES)
    cli("equalize", "in", "-o", "whole")
    counts = [
        cli("equalize", "in", "-o", "out", "--shard", f"{index}/3", "--json").json["written"]
        for index in range(3)
    ]
    assert sorted(counts) == [16, 17, 17] and tree("out") == tree("whole")
    assert cli("stats", "in", "--shard", "0/2", "--json").json["images"] == 25
