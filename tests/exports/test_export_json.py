"""`export --to json`."""

import json
from pathlib import Path

import numpy as np
import pytest
from graph_support import fitted
from support import SAMPLES, cli, noise

import imnorm

AFFINE = [
    "zscore",
    "zscore --per all",
    "rescale",
    "rescale | center | zscore --mean 0.1 --std 1,2,3",
    "zscore --preset clip",
    "center",
    "bn",
    "minmax --scope dataset --per channel --range -1 1 --no-clip",
    "rescale | minmax --in-range 0 1 --range -1 1",
    "rescale | rgb | resize 4x3 --fit pad | zscore",
    "gray | zscore --preset imagenet",
]


def as_json(*flags):
    return cli("export", "model.npz", "--to", "json", *flags)


@pytest.mark.parametrize("recipe", AFFINE)
def test_both_spellings_give_the_models_values(recipe):
    x = noise((6, 5, 7, 3)) // np.uint8([1, 2, 3])
    model, config = fitted(recipe, x), as_json().json
    pictures = imnorm.fit(config["apply_first"] or "rgb", x)(x, dtype=np.float64)
    np.testing.assert_allclose((pictures / 255 - config["mean"]) / config["std"], model(x), atol=1e-5)
    assert config["do_rescale"] is True and config["do_normalize"] is True
    rescaled = pictures * config["rescale_factor"]
    np.testing.assert_allclose((rescaled - config["image_mean"]) / config["image_std"], model(x), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("recipe", AFFINE[:8])
def test_it_comes_back_as_a_preset(recipe, dtype):
    x = noise((6, 5, 7, 3), dtype)
    model = fitted(recipe, x)
    assert not as_json("-o", "config.json").out
    np.testing.assert_allclose(imnorm.zscore(x, preset="config.json"), model(x), rtol=1e-5, atol=1e-5)


def test_the_fields():
    fitted("zscore --preset imagenet", noise((2, 4, 4, 3)))
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    assert as_json().json == {
        **{"mean": mean, "std": std, "image_mean": mean, "image_std": std},
        **{"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True, "apply_first": None},
    }


def test_what_is_left_out_is_said():
    fitted("rescale | rgb | resize 16x16 | zscore", SAMPLES)
    outcome = as_json()
    assert outcome.json["apply_first"].startswith("rgb | resize 16x16")
    assert "leave out 'rgb | resize 16x16" in outcome.err and "8-bit" not in outcome.err
    fitted("zscore", noise((2, 4, 4, 3), np.uint16))
    assert "top of 65535" in as_json().err


@pytest.mark.parametrize(
    ("recipe", "name", "cause"),
    [
        ("gcn | zscore", "gcn", "more than shift and scale"),
        ("template", "template", "more than shift and scale"),
        ("zscore --per pixel", "zscore", "more than shift and scale"),
        ("zscore --scope image", "zscore", "from each image"),
        ("zscore --preset caffe", "zscore", "BGR"),
        ("minmax --in-range 10 200 --range 0 1", "minmax", "clips"),
        ("minmax --in-range 0 255", "minmax", "uint8 picture"),
        ("minmax --in-range 0 255 --range 1 0", "minmax", "inverts"),
        ("clip 5 5 | zscore", "clip", "more than shift and scale"),
        ("zscore | resize 9x2 --fit pad", "resize", "move it to the front"),
        ("zscore | gray", "gray", "move it to the front"),
    ],
)
def test_other_steps_are_refused_by_name(recipe, name, cause):
    fitted(recipe, noise((6, 5, 7, 3)))
    outcome = cli("export", "model.npz", "--to", "json", "-o", "config.json", status=2)
    assert f"{name} cannot be written" in outcome.err and cause in outcome.err
    assert not Path("config.json").exists()


def test_a_flat_channel_has_no_std():
    fitted("zscore", noise((6, 5, 7, 3)) * np.uint8([1, 0, 1]))
    assert "flattens" in cli("export", "model.npz", "--to", "json", status=2).err


def test_the_report_needs_the_export_in_a_file():
    fitted("zscore", noise((2, 4, 4, 3)))
    assert "share standard output" in cli("export", "model.npz", "--to", "json", "--json", status=2).err
    assert as_json("--json", "-o", "config.json").json["output"] == "config.json"
    assert json.loads(Path("config.json").read_text()) == as_json().json
