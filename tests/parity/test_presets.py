"""zscore --preset: units, channel order, and Hugging Face's files."""

import json
from pathlib import Path

import numpy as np
import pytest
from peer_formulas import IMAGENET, normalize
from support import cli, noise, save

import imnorm

X = noise((6, 7, 3))
STATISTICS = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}
USUAL = normalize(X, *STATISTICS.values())


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def config(settings, name="preprocessor_config.json", encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(json.dumps(settings), encoding)
    return name


@pytest.mark.parametrize("preset", ["imagenet", "clip", "inception", "caffe"])
def test_a_preset_knows_its_units_and_can_be_undone(preset):
    expected = imnorm.zscore(X, preset=preset)
    close(imnorm.zscore(X * np.uint16(257), preset=preset), expected)
    close(imnorm.zscore(X / 255, preset=preset), expected)
    close(imnorm.zscore(X.transpose(2, 0, 1), preset=preset, layout="chw"), expected.transpose(2, 0, 1))
    model = imnorm.fit(f"zscore --preset {preset}", X)
    np.testing.assert_array_equal(model.apply(expected, inverse=True), X, strict=True)


def test_grey_counts_as_three_equal_channels():
    close(imnorm.zscore(X[..., 0], preset="imagenet"), normalize(X[..., :1], *IMAGENET))


@pytest.mark.parametrize("like", ["keras", "torchvision"])
def test_a_peer_leaves_a_preset_as_published(like):
    found = imnorm.zscore(X, preset="imagenet", like=like, layout="hwc")
    np.testing.assert_array_equal(found, imnorm.zscore(X, preset="imagenet"))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({**STATISTICS, "do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}, USUAL),
        ({**STATISTICS, "do_rescale": None}, USUAL),
        ({"image_processor": STATISTICS}, USUAL),
        ({"pretrained_cfg": {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}}, USUAL),
        ({**STATISTICS, "do_rescale": False}, normalize(X.astype(float), *STATISTICS.values())),
        ({**STATISTICS, "rescale_factor": 1 / 127.5}, normalize(X / 127.5, *STATISTICS.values())),
        ({"do_normalize": False}, X / 255),
        ({"image_mean": 0.5, "image_std": 0.25}, normalize(X, 0.5, 0.25)),
    ],
)
def test_a_processors_file(settings, expected):
    close(imnorm.zscore(X, preset=config(settings)), expected)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding):
    close(imnorm.zscore(X, preset=config(STATISTICS, encoding=encoding)), USUAL)


def test_a_models_folder():
    config(STATISTICS, "vit/preprocessor_config.json")
    close(imnorm.zscore(X, preset="vit"), USUAL)


def test_a_model_needs_the_file_no_longer():
    imnorm.fit(f"zscore --preset {config(STATISTICS)}", X).save("model.npz")
    Path("preprocessor_config.json").unlink()
    close(imnorm.load("model.npz").apply(X), USUAL)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([1], "JSON object"),
        ({"feature_size": 80}, "'image_mean'"),
        ({**STATISTICS, "image_std": [1, 0, 1]}, "'image_std'"),
        ({**STATISTICS, "image_std": [1, 1]}, "3 means and 2 stds"),
        ({**STATISTICS, "do_rescale": "false"}, "without quotes"),
        ({"do_flip_channel_order": True}, "does not follow"),
    ],
)
def test_a_file_that_cannot_be_followed(settings, message):
    assert (
        message in cli("zscore", "--preset", config(settings), save("x.png", X), "-o", "y.npy", status=2).err
    )
    assert not Path("y.npy").exists()


def test_a_mistyped_name_lists_the_presets():
    with pytest.raises(imnorm.UsageError, match="imagenet, clip, inception, caffe"):
        imnorm.zscore(X, preset="imagnet")
