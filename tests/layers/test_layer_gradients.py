"""bn-backward, lrn-backward and bn-fold."""

import io

import numpy as np
import pytest
from layer_support import activations, by_channel, close, parameters, plain_bn
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file
from support import cli, read, save

import imnorm


def finite_differences(loss, at, step=1e-5):
    slopes = np.empty(at.shape)
    for index in np.ndindex(at.shape):
        nudge = np.zeros(at.shape)
        nudge[index] = step
        slopes[index] = (loss(at + nudge) - loss(at - nudge)) / (2 * step)
    return slopes


def pair(shape):
    return activations(shape, float), activations(shape, float, seed=1)


@pytest.mark.parametrize(
    ("shape", "options", "names"),
    [
        ((5, 3), {}, 2),
        ((5, 3, 2, 2), {"layout": "nchw", "batch_size": 2}, 2),
        ((4, 2, 2, 3), {"like": "keras"}, 2),
        ((4, 3, 2), {"layout": "ncl"}, 4),
        ((4, 3, 2), {"layout": "ncl", "train": True}, 4),
    ],
)
def test_bn_gradients(shape, options, names):
    x, dy = pair(shape)
    given = {name: values.astype(float) for name, values in list(parameters(3).items())[:names]}

    def loss(x=x, **changed):
        return (imnorm.bn(x, params=given | changed, **options) * dy).sum()

    dx, dgamma, dbeta = imnorm.bn_backward(x, dy, params=given, **options)
    close(dx, finite_differences(loss, x))
    close(dgamma, finite_differences(lambda weight: loss(weight=weight), given["weight"]))
    close(dbeta, finite_differences(lambda bias: loss(bias=bias), given["bias"]))


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    "options",
    [
        {"size": 3},
        {"size": 5, "edge": "replicate", "beta": 0.5},
        {"size": 9, "edge": "replicate", "beta": 1.2},
        {"size": 3, "within": True},
        {"size": 5, "within": True, "edge": "replicate"},
        {"size": 2, "like": "torch"},
        {"size": 4, "like": "onnx"},
        {"size": 3, "like": "caffe", "within": True},
    ],
)
def test_lrn_gradient(options, layout):
    (x, dy), options = pair((1, 4, 3, 4)), {**options, "alpha": 0.4, "layout": layout}
    expected = finite_differences(lambda x: (imnorm.lrn(x, **options) * dy).sum(), x)
    close(imnorm.lrn_backward(x, dy, **options), expected)


def test_without_eps_scaling_the_input_keeps_the_output_and_divides_the_gradient():
    x, dy = pair((8, 6, 5, 5))
    close(imnorm.bn(40 * x, eps=0), imnorm.bn(x, eps=0), rtol=1e-10, atol=1e-12)
    close(40 * imnorm.bn_backward(40 * x, dy, eps=0).dx, imnorm.bn_backward(x, dy, eps=0).dx, 1e-10, 1e-12)


def test_gamma_and_beta_can_give_the_input_back():
    x = activations()
    given = {"weight": np.sqrt(by_channel(x).var(axis=0) + 0.5), "bias": by_channel(x).mean(axis=0)}
    close(imnorm.bn(x, params=given, eps=0.5), x)


@pytest.mark.parametrize("dtype", ["float16", "float32", ">f8"])
def test_the_commands_write_what_the_functions_give(dtype):
    x, dy = np.asfortranarray(activations(dtype=dtype)), activations(seed=1)
    np.savez("both.npz", x=x, dy=dy)
    np.savez("bn.npz", **parameters())
    inputs = ["both.npz", "--key", "x", "--grad", "both.npz", "--grad-key", "dy"]
    cli("bn-backward", *inputs, "--params", "bn.npz", "--train", "--batch-size", 4, "-o", "grads.npz")
    expected = imnorm.bn_backward(x, dy, params="bn.npz", train=True, batch_size=4)
    for name, values in expected._asdict().items():
        assert values.dtype == np.dtype(dtype).newbyteorder("=")
        np.testing.assert_array_equal(np.load("grads.npz")[name], values, strict=True)
    cli("lrn-backward", *inputs, "--alpha", 0.3, "-o", "dx.npy")
    np.testing.assert_array_equal(np.load("dx.npy"), imnorm.lrn_backward(x, dy, alpha=0.3), strict=True)


def test_gradients_in_a_pipe():
    x, dy = pair((8, 6, 5, 5))
    piped, grad = save("x.npy", x).read_bytes(), ["--grad", save("dy.npy", dy), "-o", "-"]
    close(read(cli("lrn-backward", "-", *grad, stdin=piped).out), imnorm.lrn_backward(x, dy))
    close(
        np.load(io.BytesIO(cli("bn-backward", "-", *grad, stdin=piped).out))["dx"],
        imnorm.bn_backward(x, dy).dx,
    )


def convolution(x, weight, bias):
    windows = sliding_window_view(x.astype(float), weight.shape[2:], axis=(2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weight) + np.reshape(bias, (-1, 1, 1))


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("path", ["net.npz", "net.safetensors"])
def test_a_folded_convolution_does_the_work_of_both_layers(path, has_bias):
    x, weight, bias = activations((2, 3, 7, 7)), activations((6, 3, 3, 3), float), activations(6, float)
    tensors = {f"bn1.{name}": values for name, values in parameters().items()}
    tensors |= {"conv1.weight": weight} | ({"conv1.bias": bias} if has_bias else {})
    np.savez(path, **tensors) if path.endswith("npz") else save_file(tensors, path)
    cli("bn-fold", path, "--layer", "conv1", "--prefix", "bn1", "--eps", 0.01, "-o", "folded.npz")
    expected = plain_bn(convolution(x, weight, bias * has_bias), **parameters(), eps=0.01)
    close(convolution(x, **np.load("folded.npz")), expected)


def test_a_keras_dense_kernel_has_its_outputs_last():
    x, kernel = activations((5, 6), float), activations((6, 6), float, seed=1)
    names = [f"bn/{name}:0" for name in ("gamma", "beta", "moving_mean", "moving_variance")]
    np.savez("net.npz", **{"dense/kernel:0": kernel}, **parameters(names=names))
    words = ["bn-fold", "net.npz", "--layer", "dense", "--prefix", "bn", "-o", "folded.npz", "--overwrite"]
    assert "--like keras" in cli(*words).err
    cli(*words, "--like", "keras")
    folded = np.load("folded.npz")
    close(x @ folded["kernel"] + folded["bias"], plain_bn(x @ kernel, **parameters(), eps=1e-3))


def test_a_fitted_model_folds_into_a_bare_weight():
    x, weight = activations((20, 4), float), activations((6, 4), float, seed=1)
    model = imnorm.fit("bn --batch-size 5 --eps 0.1", x @ weight.T)
    model.save("model.npz")
    cli("bn-fold", save("weight.npy", weight), "--params", "model.npz", "-o", "folded.npz")
    for folded, bias in (np.load("folded.npz").values(), imnorm.bn_fold(weight, params=model)):
        close(x @ folded.T + bias, model.apply(x @ weight.T))


def test_a_folded_weight_keeps_its_type_or_is_refused():
    given = {"running_mean": [0.0], "running_var": [1e-4]}
    assert imnorm.bn_fold(np.float16([[2]]), params=given, eps=0)[0].dtype == np.float16
    with pytest.raises(imnorm.InputError, match="too large for float16"):
        imnorm.bn_fold(np.float16([[2000]]), params=given, eps=0)
