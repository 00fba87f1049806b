"""A model is callable, copyable, and safe in threads and in worker processes."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import noise, save_all

import imnorm

pytestmark = pytest.mark.filterwarnings("ignore::imnorm.Notice", "ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(scope="module")
def model():
    return imnorm.fit("resize 4x4 | gcn | zca --eps 0.1", noise((100, 9, 9, 3)))


@pytest.fixture(scope="module")
def batches():
    """Each is large enough to be split over the pool."""
    return [noise((60, 128, 128, 3), seed=seed) for seed in range(3)]


@pytest.mark.parametrize(
    "copier", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_copy_is_the_same_model(model, copier):
    x, other = noise((3, 7, 8, 3)), copier(model)
    assert other.inspect() == model.inspect()
    np.testing.assert_array_equal(other(x), model.apply(x), strict=True)


def test_threads_share_a_model(model, batches):
    imnorm.set_jobs(3)
    expected, fresh = [model(batch) for batch in batches], copy.deepcopy(model)
    with ThreadPoolExecutor(6) as threads:
        np.testing.assert_array_equal(list(threads.map(fresh, batches * 4)), expected * 4)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_after_the_pool_was_used(model, batches, method):
    imnorm.set_jobs(3)
    expected = [model(batch) for batch in batches]
    with multiprocessing.get_context(method).Pool(2) as workers:
        np.testing.assert_array_equal(workers.map_async(model, batches).get(120), expected)


def test_a_fork_while_another_thread_applies_the_model(model, batches):
    imnorm.set_jobs(3)
    expected = model(batches[0])
    with ThreadPoolExecutor(1) as thread:
        busy = [thread.submit(model, batches[0]) for _ in range(12)]
        for _ in range(3):
            with multiprocessing.get_context("fork").Pool(1) as worker:
                np.testing.assert_array_equal(worker.apply_async(model, batches[:1]).get(60), expected)
    np.testing.assert_array_equal([each.result() for each in busy], [expected] * 12)


def test_a_model_takes_one_sample_or_a_batch_in_either_layout(model):
    x = noise((2, 7, 8, 3))
    expected, planar = model(x), x.transpose(0, 3, 1, 2)
    np.testing.assert_allclose(model(x[0]), expected[0], atol=1e-5)
    np.testing.assert_allclose(model(planar[0]), expected[0].transpose(2, 0, 1), atol=1e-5)
    np.testing.assert_allclose(model(planar, layout="nchw"), expected.transpose(0, 3, 1, 2), atol=1e-5)
    assert model(x[:0]).shape == (0, 4, 4, 3)


@pytest.mark.parametrize("last", ["zca", "bn"])
def test_a_2d_array_is_a_grey_image_to_a_model_of_images(last):
    model, grey = imnorm.fit(f"rgb | resize 3x3 | {last}", noise((9, 5, 5, 3))), noise((6, 7))
    np.testing.assert_array_equal(model(grey), model(grey, layout="hw"), strict=True)


@pytest.mark.parametrize(
    ("layout", "shape"),
    [("nhwc", (3, 4, 2)), ("nchw", (2, 3, 4)), ("nhw", (3, 4)), ("ncl", (2, 5)), ("nf", (6,))],
)
def test_scores_turn_back_into_the_fitted_layout(layout, shape):
    x = noise((40, *shape))
    model = imnorm.fit("rescale | pca", x, layout=layout)
    scores = model(x)
    np.testing.assert_array_equal(model(scores, inverse=True), x, strict=True)
    np.testing.assert_array_equal(model(scores[0], inverse=True), x[0], strict=True)
    np.testing.assert_allclose(model(scores, inverse=True, dtype=np.float32), x, atol=1e-3)


def test_a_model_remembers_its_bits():
    model = imnorm.fit("rescale", np.uint16([[0, 4095]]), bits=12)
    assert model(np.uint16([[4095]]), bits=None).item() == 1


def test_sources_may_be_any_iterable_of_paths():
    images = noise((3, 4, 4, 3))
    folder = save_all("train", images)
    for sources in (folder, "train", Path("train").glob("*.png"), set(folder.iterdir()), iter(images)):
        np.testing.assert_allclose(imnorm.fit("center", sources)(images), imnorm.center(images), atol=1e-5)


def test_save_replaces_nothing_unasked(model):
    model.save(Path("model.npz"))
    with pytest.raises(imnorm.UsageError, match="exists"):
        model.save("model.npz")
    assert imnorm.load("model.npz").recipe == model.recipe
