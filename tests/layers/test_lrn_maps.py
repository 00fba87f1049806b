"""lrn and lcn across feature maps."""

import numpy as np
import pytest
from layer_support import activations, close, plain_lrn, run
from support import cli, save

import imnorm


def channels(*values):
    return np.float32(values).reshape(1, -1, 1, 1)


def test_the_defaults_are_alexnets():
    x = activations() * 40
    close(run("lrn", x), plain_lrn(x, size=5, k=2, alpha=1e-4, beta=0.75))


@pytest.mark.parametrize("within", [False, True])
@pytest.mark.parametrize("edge", ["zero", "replicate"])
@pytest.mark.parametrize(("size", "beta"), [(1, 0.75), (3, 0.5), (5, 0.75), (15, 0.9)])
def test_each_window_in_each_layout(size, beta, edge, within):
    x, options = (
        activations((3, 7, 4, 6)),
        {"size": size, "alpha": 0.5, "beta": beta, "edge": edge, "within": within},
    )
    expected = plain_lrn(x, **options)
    close(imnorm.lrn(x, layout="nchw", **options), expected)
    close(imnorm.lrn(x.transpose(0, 2, 3, 1), layout="nhwc", **options), expected.transpose(0, 2, 3, 1))


def test_maps_longer_than_a_tile():
    x = activations((2, 5, 50, 70))
    close(imnorm.lrn(x, alpha=1, edge="replicate", layout="nchw"), plain_lrn(x, alpha=1, edge="replicate"))


@pytest.mark.parametrize(
    ("like", "expected"),
    [
        ("torch", (1 / 2, 1 / 3, 3 / 14)),
        ("onnx", (1 / 6, 1 / 7, 3 / 10)),
        ("alexnet", (1 / 11, 2 / 29, 3 / 27)),
    ],
)
def test_an_even_window(like, expected):
    close(run(f"lrn --like {like} --size 2 --alpha 2 --beta 1 --k 1", channels(1, 2, 3)), channels(*expected))


def test_a_large_value_does_not_spoil_later_windows():
    found = run("lrn --like onnx --size 3 --alpha 1", channels(1e6, 0, 0, 0, 0, 1, 1, 1, 1))
    pair, triple = (5 / 3) ** -0.75, 2**-0.75
    close(found, channels(1e6 / (1 + 1e12 / 3) ** 0.75, 0, 0, 0, 0, pair, triple, triple, pair))


def test_caffe_ignores_k_within_a_map_and_says_so():
    x = activations()
    with pytest.warns(imnorm.Notice, match="ignores --k"):
        close(imnorm.lrn(x, like="caffe", within=True, k=7), plain_lrn(x, k=1, alpha=1 / 25, within=True))


def test_a_missing_value_stays_missing_and_counts_as_nothing():
    x = activations()
    x[1, 2, 3, 4] = np.nan
    expected = np.where(np.isnan(x), np.nan, plain_lrn(np.nan_to_num(x), alpha=1))
    np.testing.assert_allclose(imnorm.lrn(x, alpha=1), expected, rtol=1e-5)


def test_the_summary_states_layout_and_constants():
    said = cli("lrn", "--like", "caffe", save("x.npy", activations()), "-o", "y.npy").err
    assert "layout nchw; lrn across maps, size 5, x/(1 + 0.2 Σx²)^0.75" in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--size 4", "--like torch or onnx"),
        ("--like caffe --size 4", "refuses an even --size"),
        ("--like tensorflow --size 4", "depth_radius"),
        ("--like torch --within", "has no --within"),
        ("--like onnx --edge replicate", "always uses --edge zero"),
    ],
)
def test_options_that_a_convention_lacks(options, message):
    assert message in cli("lrn", *options.split(), save("x.npy", activations()), "-o", "y.npy", status=2).err


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_lcn_across_three_maps_sees_the_26_neighbours(layout):
    x = activations((2, 5, 6, 7))
    padded, expected = np.pad(x.astype(float), [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect"), np.empty(x.shape)
    for sample, channel, row, column in np.ndindex(x.shape):
        window = padded[sample, max(channel - 1, 0) : channel + 2, row : row + 3, column : column + 3]
        at = sample, channel, row, column
        expected[at] = (x[at] - window.mean()) / max(window.std(), 1.5)
    order = ["nchw".index(axis) for axis in layout]
    close(run(f"lcn --across 3 --floor 1.5 --layout {layout}", x.transpose(order)), expected.transpose(order))
