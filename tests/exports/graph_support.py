"""Export a model and run it in ONNX Runtime."""

import warnings

import numpy as np
import onnx
import onnxruntime
from support import cli

import imnorm


def fitted(recipe, x, **options):
    """Fit on an array, and save `model.npz`."""
    with warnings.catch_warnings(action="ignore", category=imnorm.Notice):
        model = imnorm.fit(recipe, x, **options)
    model.save("model.npz", overwrite=True)
    return model


def exported(*flags):
    """`model.npz` as a function that ONNX Runtime runs."""
    report = cli(
        "export", "model.npz", "--to", "onnx", "-o", "model.onnx", "--overwrite", "--json", *flags
    ).json
    onnx.checker.check_model("model.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("model.onnx", options, ["CPUExecutionProvider"])

    def run(x):
        (y,) = session.run(["output"], {"input": np.ascontiguousarray(x)})
        declared = report["graph_output"]
        assert y.dtype == declared["dtype"]
        assert all(isinstance(a, str) or a == b for a, b in zip(declared["shape"], y.shape, strict=True))
        return y

    run.input, run.output = report["graph_input"], report["graph_output"]
    return run


def assert_agree(graph, model, x, **options):
    """Floats agree to 1e-5 of the largest result, and to 1e-9 in float64. Levels agree but for exact ties."""
    with warnings.catch_warnings(action="ignore", category=imnorm.Notice):
        expected, found = model(x, **options), graph(x)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind == "f":
            tolerance = 1e-9 if expected.dtype == np.float64 else 1e-5
            largest = np.abs(np.nan_to_num(expected)).max()
            np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * largest)
        elif "resize" in model.recipe:
            exact, differing = model(x, dtype=np.float64, **options), found != expected
            np.testing.assert_allclose(np.abs(found - exact)[differing], 0.5, rtol=0, atol=1e-9)
        else:
            np.testing.assert_array_equal(found, expected)
