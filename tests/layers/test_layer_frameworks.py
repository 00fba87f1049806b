"""ONNX's own conformance cases through the command, then ONNX Runtime and PyTorch on stronger ones."""

import functools
import importlib

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from layer_support import activations, close, parameters, run
from support import cli

import imnorm

LRN_CASES = ["test_lrn", "test_lrn_default", "test_lrn_float16_large_values"]
BN_CASES = [
    f"test_batchnorm_{kind}{mode}" for kind in ("example", "epsilon") for mode in ("", "_training_mode")
]
FLAGS = {
    "size": "size",
    "alpha": "alpha",
    "beta": "beta",
    "bias": "k",
    "epsilon": "eps",
    "momentum": "momentum",
}


@functools.cache
def conformance_cases():
    """Importing an operator's module builds its cases; the public loader builds every operator's."""
    for operator in ("lrn", "batch_normalization"):
        importlib.import_module(f"onnx.backend.test.case.node.{operator}")
    return {case.name: case for case in importlib.import_module("onnx.backend.test.case.node")._NodeTestCases}


def conformance_case(name):
    case = conformance_cases()[name]
    attributes = {
        each.name: onnx.helper.get_attribute_value(each) for each in case.model.graph.node[0].attribute
    }
    flags = "".join(f" --{FLAGS[name]} {value}" for name, value in attributes.items() if name in FLAGS)
    flags += " --like onnx" + " --train" * attributes.get("training_mode", 0)
    return flags, *case.data_sets[0], functools.partial(close, rtol=case.rtol, atol=case.atol)


def test_no_conformance_case_is_left_out():
    names = {name for name in conformance_cases() if name.startswith(("test_lrn", "test_batchnorm"))}
    assert {name for name in names if "expanded" not in name} == {*LRN_CASES, *BN_CASES}


@pytest.mark.parametrize("name", LRN_CASES)
def test_lrn_conformance(name):
    flags, (x,), (expected,), agree = conformance_case(name)
    found = run(f"lrn{flags}", x)
    assert found.dtype == expected.dtype
    agree(found, expected)


@pytest.mark.parametrize("name", BN_CASES)
def test_bn_conformance(name):
    flags, (x, *given), (expected, *running), agree = conformance_case(name)
    np.savez("bn.npz", **dict(zip(("scale", "B", "input_mean", "input_var"), given, strict=True)))
    agree(run(f"bn --params bn.npz{flags}", x), expected)
    if running:
        cli("fit", f"bn --params bn.npz{flags}", "x.npy", "-o", "model.npz")
        agree(np.load("model.npz")["0.mean"][0], running[0])
        agree(np.load("model.npz")["0.variance"][0], running[1])


def runtime(node, outputs="float[N,C,H,W] y", **inputs):
    ports = ", ".join(f"float{list(values.shape)} {name}" for name, values in inputs.items())
    text = f'<ir_version: 8, opset_import: ["": 15]> layer ({ports}) => ({outputs}) {{ {node} }}'
    return onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString()).run(None, inputs)[
        0
    ]


@pytest.mark.parametrize(
    ("size", "alpha", "beta", "k"), [(3, 2.0, 0.75, 1.0), (5, 0.3, 0.5, 2.0), (9, 0.1, 1.3, 1.5)]
)
def test_lrn_in_onnx_runtime(size, alpha, beta, k):
    x = activations((3, 12, 4, 5))
    expected = runtime(f"y = LRN <size = {size}, alpha = {alpha}, beta = {beta}, bias = {k}> (x)", x=x)
    close(run(f"lrn --like onnx --size {size} --alpha {alpha} --beta {beta} --k {k}", x), expected)


@pytest.mark.parametrize("trains", [False, True])
def test_bn_in_onnx_runtime(trains):
    x, given = activations(), parameters()
    np.savez("bn.npz", **given)
    node = f"BatchNormalization <epsilon = 0.01, training_mode = {int(trains)}> (x, {', '.join(given)})"
    outputs = "float[N,C,H,W] y" + ", float[C] m, float[C] v" * trains
    expected = runtime(f"y{', m, v' * trains} = {node}", outputs, x=x, **given)
    close(run(f"bn --like onnx --eps 0.01 --params bn.npz{' --train' * trains}", x), expected)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 8, 15])
def test_lrn_and_its_gradient_in_torch(size):
    torch = pytest.importorskip("torch")
    x, dy, options = activations(), activations(seed=1), {"size": size, "alpha": 0.7, "beta": 0.75, "k": 1.5}
    leaf = torch.tensor(x, requires_grad=True)
    y = torch.nn.functional.local_response_norm(leaf, **options)
    y.backward(torch.tensor(dy))
    close(imnorm.lrn(x, like="torch", **options), y.detach().numpy())
    close(imnorm.lrn_backward(x, dy, like="torch", **options), leaf.grad.numpy())


@pytest.mark.parametrize("trains", [False, True])
def test_bn_and_its_gradients_in_torch(trains):
    torch = pytest.importorskip("torch")
    x, dy = activations(dtype=float), activations(dtype=float, seed=1)
    layer = torch.nn.BatchNorm2d(6).double().train(trains)
    layer.load_state_dict({name: torch.tensor(values) for name, values in parameters().items()}, strict=False)
    options = {"params": layer.state_dict(keep_vars=True), "train": trains, "like": "torch"}
    found = imnorm.bn(x, **options), *imnorm.bn_backward(x, dy, **options)
    leaf = torch.tensor(x, requires_grad=True)
    y = layer(leaf)
    y.backward(torch.tensor(dy))
    for ours, theirs in zip(found, (y.detach(), leaf.grad, layer.weight.grad, layer.bias.grad), strict=True):
        close(ours, theirs.numpy())
