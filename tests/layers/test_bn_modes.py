"""bn in training, in inference and as a fit."""

import numpy as np
import pytest
from layer_support import activations, by_channel, close, parameters, plain_bn, run
from safetensors.numpy import save_file
from support import cli, noise, save, save_all

import imnorm

KERAS_NAMES = ("gamma", "beta", "moving_mean", "moving_variance")


def in_batches(x, size):
    return [x[start : start + size] for start in range(0, len(x), size)]


def fitted(recipe, *sources):
    cli("fit", recipe, *sources, "-o", "model.npz", "--overwrite")
    with np.load("model.npz") as model:
        return model["0.mean"][0], model["0.variance"][0]


@pytest.mark.parametrize("size", [None, 4, 3, 100])
@pytest.mark.parametrize(
    ("layout", "shape"),
    [("nf", (8, 6)), ("ncl", (8, 6, 5)), ("nchw", (8, 6, 4, 5)), ("ncdhw", (8, 6, 2, 3, 4))],
)
def test_training_uses_each_mini_batchs_statistics(layout, shape, size):
    x, affine = activations(shape), parameters(names=("weight", "bias"))
    np.savez("bn.npz", **affine)
    expected = np.concatenate([plain_bn(batch, **affine) for batch in in_batches(x, size or 8)])
    line = f"bn --params bn.npz --batch-size {size}" if size else "bn --params bn.npz"
    close(run(f"{line} --layout {layout}", x), expected)
    last = {"nf": "nf", "ncl": "nlc", "nchw": "nhwc", "ncdhw": "ndhwc"}[layout]
    close(run(f"{line} --layout {last}", np.moveaxis(x, 1, -1)), np.moveaxis(expected, 1, -1))


@pytest.mark.parametrize("size", [5, 16, 40])
def test_a_mini_batch_may_be_larger_than_what_travels_at_once(size):
    x = activations((37, 4, 128, 128)) + np.arange(37, dtype=np.float32)[:, None, None, None]
    close(
        run(f"bn --batch-size {size}", x), np.concatenate([plain_bn(batch) for batch in in_batches(x, size)])
    )
    mean, variance = fitted(f"bn --batch-size {size} --momentum 1", "x.npy")
    close(mean, by_channel(in_batches(x, size)[-1]).mean(axis=0))
    close(variance, by_channel(in_batches(x, size)[-1]).var(axis=0, ddof=1))


@pytest.mark.parametrize("size", [None, 3])
def test_a_folder_of_images_is_a_batch(size):
    images = noise((7, 5, 4, 3))
    cli(
        "bn",
        save_all("in", images),
        "-o",
        "y.npy",
        "--out-layout",
        "nchw",
        *["--batch-size", size] * bool(size),
    )
    batches = in_batches(images.transpose(0, 3, 1, 2), size or 7)
    close(np.load("y.npy"), np.concatenate([plain_bn(batch) for batch in batches]))


def test_running_statistics_mean_inference_unless_told_to_train():
    x, given = activations(), parameters()
    np.savez("bn.npz", **given)
    close(run("bn --params bn.npz", x), plain_bn(x, **given))
    close(run("bn --params bn.npz --train", x), plain_bn(x, given["weight"], given["bias"]))
    for flags, mode in [([], "inference"), (["--train"], "training, batch size all")]:
        said = cli("bn", "--params", "bn.npz", *flags, "x.npy", "-o", "-").err
        assert f"layout nchw; bn {mode}, eps 1e-05" in said


@pytest.mark.parametrize(
    ("spelling", "names", "flags"),
    [
        ("layer1.0.bn2.{}", None, "--prefix layer1.0.bn2"),
        ("layer1.0.bn2.{}", None, "--prefix layer1.0.bn2."),
        ("layer1.0.bn2.{}", None, ""),
        ("block/bn/{}:0", KERAS_NAMES, "--prefix block/bn"),
        ("stage1_bn_{}", ("gamma", "beta", "running_mean", "running_var"), "--prefix stage1_bn"),
        ("BatchNorm_0/{}", ("scale", "bias", "mean", "var"), "--prefix BatchNorm_0"),
    ],
)
@pytest.mark.parametrize("path", ["net.npz", "net.safetensors"])
def test_a_layer_in_a_whole_checkpoint(path, spelling, names, flags):
    own = parameters(names=names) if names else parameters()
    tensors = {spelling.format(name): values for name, values in own.items()}
    tensors |= {"conv.weight": activations(), spelling.format("num_batches_tracked"): np.array(5)}
    np.savez(path, **tensors) if path.endswith("npz") else save_file(tensors, path)
    close(run(f"bn --params {path} {flags}", activations()), plain_bn(activations(), **parameters()))


def test_parameters_in_order_and_in_a_mapping():
    x, given = activations(), parameters()
    np.savez("bn.npz", *given.values())
    for source in ("bn.npz", list(given.values()), given):
        close(imnorm.bn(x, params=source), plain_bn(x, **given))


def test_keras_names_without_keras_eps_get_a_notice():
    with pytest.warns(imnorm.Notice, match="--like keras"):
        imnorm.bn(activations(), params=parameters(names=KERAS_NAMES))


def test_caffes_blobs_are_divided_by_their_factor_and_summed_further():
    x, given = activations(), parameters()
    mean, variance = given["running_mean"], given["running_var"]
    np.savez("blobs.npz", mean=4 * mean, variance=4 * variance, scale_factor=[4.0])
    close(run("bn --like caffe --params blobs.npz", x), plain_bn(x, 1, 0, mean, variance))
    found = fitted("bn --like caffe --params blobs.npz --train --momentum 0.5", "x.npy")
    close(found[0], (2 * mean + by_channel(x).mean(axis=0)) / 3)
    close(found[1], (2 * variance + by_channel(x).var(axis=0, ddof=1)) / 3)


def test_population_statistics_are_ioffe_and_szegedys():
    x, values = activations((12, 6, 2, 2)), 4 * 2 * 2
    batches = [by_channel(batch) for batch in in_batches(x, 4)]
    mean, variance = fitted("bn --batch-size 4", save("x.npy", x))
    close(mean, np.mean([batch.mean(axis=0) for batch in batches], axis=0))
    close(variance, values / (values - 1) * np.mean([batch.var(axis=0) for batch in batches], axis=0))
    close(run("apply model.npz", x[:1]), plain_bn(x[:1], 1, 0, mean, variance))


@pytest.mark.parametrize("count", [9, 10])
def test_a_short_last_batch_counts_for_what_it_holds(count):
    x = activations((count, 6), float)
    batches = in_batches(x, 4)
    mean, variance = fitted("bn --batch-size 4", save("x.npy", x))
    close(mean, x.mean(axis=0))
    close(variance, sum(len(batch) * batch.var(axis=0) for batch in batches) / (count - len(batches)))


def test_momentum_runs_through_files_in_order_from_the_given_statistics():
    x, given = activations((12, 6, 3, 3)), parameters()
    np.savez("bn.npz", **given)
    mean, variance = given["running_mean"], given["running_var"]
    for batch in map(by_channel, in_batches(x, 3)):
        mean, variance = (
            0.7 * mean + 0.3 * batch.mean(axis=0),
            0.7 * variance + 0.3 * batch.var(axis=0, ddof=1),
        )
    recipe = "bn --batch-size 3 --momentum 0.3 --params bn.npz --train"
    close(fitted(recipe, save_all("in", in_batches(x, 6), ".npy")), (mean, variance))
    close(run("apply model.npz", x), plain_bn(x, given["weight"], given["bias"], mean, variance))


def test_momentum_outside_a_fit_gets_a_notice():
    with pytest.warns(imnorm.Notice, match="only matters to a model"):
        imnorm.bn(activations(), momentum=0.1)


def test_a_large_mean_costs_no_precision():
    x = activations() + np.float32(1e6)
    close(imnorm.bn(x), plain_bn(x))
    close(
        imnorm.fit("bn", x).apply(x), plain_bn(x, 1, 0, by_channel(x).mean(0), by_channel(x).var(0, ddof=1))
    )


def test_a_model_can_be_undone():
    np.savez("bn.npz", **parameters(names=("weight", "bias")))
    x = activations(dtype=float)
    model = imnorm.fit("bn --params bn.npz", x)
    close(model.apply(model.apply(x), inverse=True), x)


@pytest.mark.parametrize("like", ["keras", "onnx", "caffe"])
def test_peers_that_allow_one_value_give_the_bias(like):
    given = parameters(names=("weight", "bias"))
    close(imnorm.bn(activations((1, 6)), params=given, like=like), given["bias"][None])
