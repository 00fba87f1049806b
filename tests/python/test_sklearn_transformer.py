"""`imnorm.sklearn.Normalizer`."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils import estimator_checks
from support import noise

import imnorm
from imnorm.sklearn import Normalizer

pytestmark = pytest.mark.filterwarnings("ignore::imnorm.Notice")

RECIPES = ["zscore", "minmax", "gcn | zca --eps 0.1", "pca --whiten", "bn", "gamma --gamma 0.5 | center"]


@estimator_checks.parametrize_with_checks([Normalizer(recipe) for recipe in RECIPES])
def test_scikit_learns_own_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # One check skips itself without it.
    check(estimator)


@pytest.mark.parametrize("recipe", ["zscore", "pca --components 2"])
@pytest.mark.parametrize(
    "check",
    [
        "check_transformer_get_feature_names_out",
        "check_get_feature_names_out_error",
        "check_set_output_transform",
    ],
)
def test_scikit_learns_checks_on_feature_names(recipe, check):
    getattr(estimator_checks, check)("Normalizer", Normalizer(recipe))


@pytest.mark.parametrize(
    ("recipe", "peer"),
    [
        ("zscore", StandardScaler()),
        ("minmax", MinMaxScaler()),
        ("pca --components 3", PCA(3, svd_solver="full")),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float64])
def test_a_table_holds_plain_numbers_of_any_type(recipe, peer, dtype):
    train, test = noise((50, 6)).astype(dtype), noise((9, 6), seed=1).clip(40, 200).astype(dtype)
    ours, theirs = Normalizer(recipe).fit(train), clone(peer).fit(train)
    rows = ours.transform(test)
    np.testing.assert_allclose(rows, theirs.transform(test), atol=1e-9)
    np.testing.assert_allclose(ours.inverse_transform(rows), theirs.inverse_transform(rows), atol=1e-9)


@pytest.mark.parametrize("recipe", ["rescale | zscore", "zca --eps 1", "pca", "minmax --scope dataset"])
@pytest.mark.parametrize(("layout", "shape"), [(None, (3, 4)), (None, (3, 4, 2)), ("nchw", (2, 3, 4))])
@pytest.mark.parametrize("flattened", [False, True])
def test_images_become_rows_and_come_back(recipe, layout, shape, flattened):
    images = noise((60, *shape))
    images[:2] = np.reshape([0, 255], (2, *[1] * len(shape)))
    given = images.reshape(60, -1) if flattened else images
    normalizer = Normalizer(recipe, shape=shape if flattened else None, layout=layout)
    rows = normalizer.fit_transform(given)
    model = imnorm.fit(recipe, images, layout=layout or "nhwc"[: images.ndim])
    np.testing.assert_array_equal(rows, model(images).reshape(60, -1))
    np.testing.assert_array_equal(normalizer.inverse_transform(rows), given, strict=True)
    assert normalizer.n_features_in_ == len(normalizer.get_feature_names_out()) == rows.shape[1]


def test_a_grid_search_over_recipes():
    digits = load_digits()
    pipeline = make_pipeline(Normalizer(shape=(8, 8)), RidgeClassifier())
    recipes = ["resize 1x1", "gcn | zca --eps 0.1", "resize 2x1"]
    search = GridSearchCV(pipeline, {"normalizer__recipe": recipes}, cv=2, error_score="raise")
    search.fit(digits.data[:400], digits.target[:400])
    assert search.best_params_ == {"normalizer__recipe": recipes[1]} and search.best_score_ > 0.8


def test_only_a_recipe_with_an_inverse_has_inverse_transform():
    table = noise((9, 3), np.float64)
    assert hasattr(Normalizer("zscore").fit(table), "inverse_transform")
    with pytest.raises(AttributeError) as caught:
        Normalizer("gcn").fit(table).inverse_transform(table)
    assert "gcn has no inverse" in str(caught.value.__cause__)


def test_feature_names():
    table = noise((9, 3), np.float64)
    assert list(Normalizer().fit(table).get_feature_names_out(["a", "b", "c"])) == ["a", "b", "c"]
    assert list(Normalizer("pca").fit(table).get_feature_names_out()) == [f"normalizer{i}" for i in range(3)]


def test_bits_gives_wide_integers_a_top():
    table = noise((3, 4)).astype(np.int64)
    np.testing.assert_allclose(Normalizer("rescale", shape=(2, 2), bits=8).fit_transform(table), table / 255)


def test_images_of_another_size_need_a_resize():
    small, large = noise((4, 5, 6, 3)), noise((2, 7, 8, 3))
    assert Normalizer("resize 2x2 | zscore").fit(small).transform(large).shape == (2, 12)
    with pytest.raises(ValueError, match="start the recipe with resize"):
        Normalizer("zscore").fit(small).transform(large)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recipe": "zscor"}, "Did you mean zscore"),
        ({"recipe": 3}, "recipe takes text"),
        ({"shape": (4, 4)}, "rows of 6 features"),
        ({"layout": "hw"}, "starts with n"),
    ],
)
def test_wrong_parameters_are_reported_by_fit(settings, message):
    with pytest.raises(ValueError, match=message):
        make_pipeline(Normalizer(**settings)).fit(noise((5, 6)))


def test_without_the_extra_the_import_says_how_to_install_it():
    program = "import sys; sys.modules['sklearn'] = None; import imnorm.sklearn"
    last = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True
    ).stderr.splitlines()[-1]
    assert last.startswith("ImportError") and 'pip install ".[sklearn]"' in last
