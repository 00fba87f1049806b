"""A plan's fused kernels, and a call that is made again, give what the steps give one at a time."""

import gc
import warnings
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import imnorm
from imnorm.api import calls
from imnorm.engine.fusing import Fused
from imnorm.engine.plan import Plan
from imnorm.kernels import one_picture

RECIPES = [
    "zscore",
    "rescale | zscore",
    "rgb | rescale | zscore --preset imagenet",
    "rgb | zscore --preset caffe",
    "zscore --per pixel",
    "rescale | template | clip -0.2 0.2",
    "center | minmax --scope dataset --range -1 1",
    "minmax --scope dataset --per channel",
    "bn",
]


def pictures(dtype, channels=3):
    shares = np.random.default_rng(0).beta(2, 3, (6, 20, 24, channels))
    return (shares * (np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else 1)).astype(dtype)


def outcome(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call()
    return result.shape, result.dtype, result.tobytes(), [str(each.message) for each in caught]


def assert_as_in_turn(monkeypatch, model, x, **options):
    """Gives the notices, and whether fused kernels made the result."""
    done, run = [], Fused.run
    with monkeypatch.context() as patch:
        patch.setattr(Fused, "run", lambda *arguments: done.append(run(*arguments)) or done[-1])
        first, second = (outcome(lambda: model(x, **options)) for _ in range(2))
    with monkeypatch.context() as patch:
        patch.setattr(Plan, "fused", lambda *_: None)
        expected = outcome(lambda: imnorm.Model(model._fit)(x, **options))
    assert first == expected and second == expected
    return expected[-1], done == [True, True]


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_fixed_steps_are_fused_and_keep_their_bytes(monkeypatch, recipe, dtype):
    x = pictures(dtype)
    model = imnorm.fit(recipe, x, layout="nhwc")
    stores_levels_of_floats = dtype == "uint8" and recipe.startswith("center")
    for values, options in [
        (x[0], {"layout": "hwc"}),
        (x[::2], {"layout": "nhwc", "out_layout": "nchw"}),
        (x[0].transpose(2, 0, 1), {"layout": "chw"}),
        (x[0].transpose(2, 0, 1), {"layout": "chw", "out_layout": "nhwc"}),
    ]:
        notices, was_fused = assert_as_in_turn(monkeypatch, model, values, **options)
        assert not notices and (was_fused or stores_levels_of_floats)


@pytest.mark.parametrize(
    "recipe", ["gamma --gamma 0.7 | zscore", "clip 20 200 | gamma --gamma 2", *RECIPES[:4]]
)
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_tables_and_grey_pictures_keep_their_bytes(monkeypatch, recipe, dtype):
    model = imnorm.fit(f"rgb | {recipe}", pictures(dtype))
    for x in (pictures(dtype), pictures(dtype, channels=1)):
        for options in ({}, {"out_layout": "nchw"}, {"dtype": "float64"}):
            assert_as_in_turn(monkeypatch, model, x, **options)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "recipe",
    [
        "rgb | resize --short 12 --crop 10x10 | zscore --preset imagenet",
        "rgb | resize 9x7 --filter bicubic | rescale | zscore",
        "rgb | resize 30x30 --fit pad | zscore --preset caffe",
        "rgb | resize 9x7 --like pillow | rescale | zscore --preset imagenet",
        "rgb | resize 9x7 | template",
        "rgb | resize 9x7",
    ],
)
def test_a_resize_is_fused_with_its_neighbours(monkeypatch, recipe, channels):
    model, x = imnorm.fit(recipe, pictures("uint8")), pictures("uint8", channels)
    for out_layout in (None, "nchw"):
        assert assert_as_in_turn(monkeypatch, model, x, out_layout=out_layout) == ([], True)


@pytest.mark.parametrize("out_layout", [None, "nchw"])
@pytest.mark.parametrize(
    ("recipe", "fitted_factor", "factor", "text"),
    [
        ("zscore", 1, 255, "far larger"),
        ("zscore", 255, 1, "do not exceed 1"),
        ("rescale | zscore", 1, 255, "give --bits"),
        ("zscore --preset imagenet", 1, -1, "many are negative"),
        ("zscore", 1, np.nan, "every value of an image is missing"),
        ("zscore", 0, 1, "flat data"),
    ],
)
def test_notices_survive_repeated_calls(monkeypatch, recipe, fitted_factor, factor, text, out_layout):
    x = pictures("float32")
    model = imnorm.fit(recipe, x * fitted_factor)
    assert assert_as_in_turn(monkeypatch, model, x * fitted_factor, out_layout=out_layout)[0] == []
    mixed = x * fitted_factor
    mixed[4] = x[4] * factor
    notices, _ = assert_as_in_turn(monkeypatch, model, mixed, out_layout=out_layout)
    assert any(text in notice for notice in notices)


@pytest.mark.parametrize(
    ("step", "options"),
    [
        (imnorm.minmax, {}),
        (imnorm.minmax, {"range": (200, 10)}),
        (imnorm.minmax, {"range": (-1, 1), "no_clip": True}),
        (imnorm.minmax, {"dtype": "float32"}),
        (imnorm.gcn, {}),
        (imnorm.gcn, {"scale": 55, "bias": 10, "norm": "l2"}),
        (imnorm.gcn, {"eps": 500}),
        (imnorm.zscore, {"per": "all"}),
    ],
)
@pytest.mark.parametrize("shape", [(5, 7), (40, 50, 3), (700, 801), (2101, 2111)])
def test_a_step_that_measures_one_picture_is_fused_and_keeps_its_bytes(monkeypatch, step, options, shape):
    rng, done, run = np.random.default_rng(1), [], Fused.run
    monkeypatch.setattr(Fused, "run", lambda *arguments: done.append(run(*arguments)) or done[-1])
    step(np.zeros(shape, np.uint8), **options)
    for low, high in [(0, 255), (3, 4), (17, 201), (90, 90)]:
        x = rng.integers(low, high, shape, np.uint8, endpoint=True)
        done.clear()
        repeated = outcome(lambda x=x: step(x, **options))
        assert done == [low < high]
        with monkeypatch.context() as patch:
            patch.setattr(calls, "_OF_STEPS", calls.Memo())
            assert repeated == outcome(lambda x=x: step(x, **options))


def test_a_picture_that_is_its_own_out_is_never_shared_in_pieces(monkeypatch):
    """Two threads may map the same piece, and the second would then read the first one's result."""
    x = np.random.default_rng(2).integers(20, 200, (40, 50), np.uint8)
    expected = imnorm.minmax(x)
    monkeypatch.setattr(one_picture, "stretch", None)
    monkeypatch.setattr(calls, "_OF_STEPS", calls.Memo())
    for values in (x.copy(), x.copy(), x.copy()):
        imnorm.minmax(values, out=values)
        assert_array_equal(values, expected)


def test_a_repeated_call_still_refuses_an_overflow():
    x = pictures("float32")[0]
    model = imnorm.fit("zscore", x)
    model(x)
    x[0, 0, 0] = 3e38
    with pytest.raises(imnorm.InputError, match="too large"):
        model(x)


def test_options_that_compare_equal_are_checked_apart():
    x = pictures("uint8")[0]
    imnorm.lcn(x, window=3)
    imnorm.gamma(x, gamma=1)
    with pytest.raises(imnorm.UsageError):
        imnorm.gamma(x, gamma=1, layout=1)
    assert_allclose(imnorm.zscore(x, mean=[100], std=[50]), (x - 100.0) / 50, atol=1e-6)
    assert_allclose(imnorm.zscore(x, mean=[90], std=[50]), (x - 90.0) / 50, atol=1e-6)


def test_a_step_reads_its_file_on_every_call(tmp_path):
    x, path = pictures("uint8")[0], str(tmp_path / "mean.npy")
    for level in (50, 60):
        np.save(path, np.full_like(x, level))
        assert_array_equal(imnorm.template(x, template=path), x - float(level))


def test_a_step_learns_anew_on_every_call():
    for x in pictures("uint8")[:2]:
        assert_allclose(imnorm.zscore(x), (x - x.mean((0, 1))) / x.std((0, 1)), atol=1e-5)
        assert_allclose(imnorm.gcn(x), (x - x.mean()) / x.std(), atol=1e-5)


def test_what_is_kept_holds_no_array_of_the_caller():
    x = pictures("uint8")
    model, watcher = imnorm.fit("zscore", x.copy()), weakref.ref(x)
    model(x), imnorm.minmax(x)
    del x
    gc.collect()
    assert watcher() is None


@pytest.mark.parametrize(
    ("shape", "options", "axes"),
    [
        ((20, 24, 3), {"out_layout": "nchw"}, (2, 0, 1)),
        ((20, 24, 3), {"out_layout": "chw"}, (2, 0, 1)),
        ((2, 20, 24, 3), {"out_layout": "nchw"}, (0, 3, 1, 2)),
        ((2, 3, 20, 24), {"out_layout": "nhwc", "layout": "nchw"}, (0, 2, 3, 1)),
        ((2, 20, 24, 3), {"out_layout": "nhwc"}, (0, 1, 2, 3)),
    ],
)
def test_out_layout_moves_the_channels(shape, options, axes):
    x = np.random.default_rng(1).integers(0, 256, shape, np.uint8)
    moved = imnorm.gcn(x, **options)
    assert_array_equal(moved, imnorm.gcn(x, layout=options.get("layout")).transpose(axes))
    assert moved.flags.c_contiguous


def test_out_layout_gives_grey_a_channel_axis_and_refuses_other_words():
    x = pictures("uint8")[0, ..., 0]
    assert imnorm.minmax(x, out_layout="nchw").shape == (1, 20, 24)
    with pytest.raises(imnorm.UsageError, match="out_layout"):
        imnorm.minmax(x, out_layout="nhw")
