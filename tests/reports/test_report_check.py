"""`imnorm check`: each check passes what it should, and names what it fails."""

import json
import pickle
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import cli, noise, save, save_all

from imnorm.engine.job import Job


def check(*words, status=0):
    """The checks' findings. The output must be strict JSON, which has no NaN."""
    report = json.loads(cli("check", *words, "--json", status=status).out, parse_constant=pytest.fail)
    assert report["passed"] == (status == 0)
    return report["checks"]


def failing(name, *words):
    found = check(*words, status=1)[name]
    assert not found["passed"]
    return found


def named(found):
    return [each["source"] for each in found["files"]]


def fields(record, *names):
    return tuple(record[name] for name in names)


def test_with_no_check_every_page_of_every_file_must_decode():
    save_all("in", noise((3, 8, 8)))
    save("in/stack.tif", noise((5, 40, 40)), compression="zlib")
    assert check("in") == {}
    data = bytearray(Path("in/stack.tif").read_bytes())
    data[-300:-100] = bytes(200)
    Path("in/stack.tif").write_bytes(data)
    Path("in/0001.png").write_bytes(Path("in/0001.png").read_bytes()[:60])
    report = cli("check", "in", "--json", status=1).json
    assert named({"files": report["failed"]}) == ["in/0001.png", "in/stack.tif"] and not report["passed"]
    check("in", "--on-error", "skip")


@pytest.mark.parametrize("shape", [(9,), (4, 5), (3, 6, 7), (6, 7, 3), (2, 5, 5, 5), (2, 3, 4, 5, 6)])
def test_finite_gives_numpys_index_for_an_array_of_any_shape(shape):
    values = noise(shape, np.float32)
    check(save("a.npy", values), "--finite")
    values.flat[-4], values.flat[-1] = -np.inf, np.nan
    (file,) = failing("finite", save("a.npy", values), "--finite")["files"]
    assert fields(file, "count", "value") == (2, "-inf")
    assert tuple(file["index"]) == np.unravel_index(values.size - 4, shape)


def test_small_files_that_travel_together_are_told_apart():
    images = noise((12, 4, 5), np.float32)
    images[3, 1, 2] = images[10, 3, 4] = np.nan
    files = failing("finite", save_all("in", images, ".tif"), "--finite")["files"]
    assert [fields(each, "source", "index") for each in files] == [
        ("in/0003.tif", [1, 2]),
        ("in/0010.tif", [3, 4]),
    ]
    assert (
        "in/0010.tif: 1 value not finite" in cli("check", "in", "--finite", "--quiet", status=1).out.decode()
    )


@pytest.mark.parametrize("name", ["a.tif", "a.npy"])
@pytest.mark.parametrize("shape", [(6, 7), (5, 6, 7)])
def test_no_data_passes_but_does_not_hide_a_true_nan(name, shape):
    values = noise(shape, np.float32)
    values[..., 0] = -9999
    words = ["--finite", "--range", 0, 1, "--nodata", -9999]
    check(save(name, values), *words)
    values[4, 2] = np.nan
    for found in check(save(name, values), *words, status=1).values():
        assert found["files"][0]["count"] == np.isnan(values).sum()
        assert found["files"][0]["index"][:2] == [4, 2]
    check(name, "--finite", "--nodata", "nan")


def test_range_is_inclusive_and_names_the_value_furthest_out():
    stack = np.full((5, 6, 7, 3), 100, np.uint8)
    stack[0, 0, 0, 0], stack[3, 2, 1, 2], stack[4, 0, 0, 0] = 111, 20, 110
    check(save("a.tif", stack), "--range", 20, 111)
    (file,) = failing("range", "a.tif", "--range", 50, 110)["files"]
    assert fields(file, "count", "index", "value") == (2, [3, 2, 1, 2], 20)


def test_range_takes_negative_ends_and_rounds_them_as_the_values_were():
    check(save("a.npy", np.float32([[-0.1, 0.1]])), "--range", -0.1, 0.1)
    failing("range", "a.npy", "--range", -0.09, 0.1)


def test_a_mask_limits_the_range_check():
    image = np.uint8([[1, 200], [2, 3]])
    check(save("a.png", image), "--range", 0, 9, "--mask", save("mask.png", np.uint8([[1, 0], [1, 1]])))
    failing("range", "a.png", "--range", 0, 9, "--mask", save("mask.png", np.uint8([[0, 1], [1, 1]])))


def test_a_sampled_row_keeps_its_own_index():
    values = np.arange(1.0, 101)[:, None]
    (file,) = failing("range", save("a.npy", values), "--range", 0, 0, "--sample", 5)["files"]
    assert file["count"] == 5 and values[tuple(file["index"])] == file["value"]


def listed(values):
    return ",".join(map(str, values))


def test_one_number_pools_the_channels_and_a_list_keeps_them_apart():
    images = [noise((*size, 3), seed=size[0]) // np.uint8([1, 2, 4]) for size in [(9, 9), (30, 20), (4, 7)]]
    pooled = np.concatenate([each.reshape(-1, 3) for each in images])
    save_all("in", images)
    found = check("in", "--mean", pooled.mean(), "--std", listed(pooled.std(0)), "--tolerance", 1e-9)[
        "moments"
    ]
    assert_allclose(found["mean"] + found["std"], [pooled.mean(), *pooled.std(0)], 1e-12)
    check("in", "--std", pooled.std())
    failing("moments", "in", "--mean", listed([pooled.mean()] * 3))
    failing("moments", "in", "--std", pooled.std() + 0.002)
    check("in", "--std", pooled.std() + 0.002, "--tolerance", 0.003)


def test_a_dataset_that_fails_names_the_files_that_pull_it_off():
    images = noise((30, 6, 6, 3), np.float32) - np.float32(0.5)
    images[17, ..., 1] += 9
    images[4, ..., 1] += 5
    images[8, ..., 1] -= 6  # Far off too, but it pulls the other way.
    found = failing("moments", save_all("in", images, ".npy"), "--mean", "0,0,0", "--tolerance", 0.1)
    assert named(found)[:2] == ["in/0017.npy", "in/0004.npy"] and "in/0008.npy" not in named(found)
    assert "channel 1" in found["files"][0]["problem"]
    found = failing("moments", save("all.npy", images), "--mean", 0, "--tolerance", 0.01)
    assert [each["page"] for each in found["files"][:2]] == [17, 4]


def test_image_scope_holds_each_image_to_the_figures():
    images = np.random.default_rng(0).normal(size=(8, 5, 5, 1))
    images = (images - images.mean((1, 2), keepdims=True)) / images.std((1, 2), keepdims=True)
    words = ["--mean", 0, "--std", 1, "--scope", "image"]
    check(save_all("in", images, ".npy"), *words)
    images[2] += 0.01
    images[5] -= 0.01
    images[6] *= 1.002
    check(save_all("in", images, ".npy"), *words[:4])
    assert named(failing("moments", "in", *words)) == ["in/0002.npy", "in/0005.npy", "in/0006.npy"]
    images[5] = np.nan
    (file,) = failing("moments", save("all.npy", images), *words)["files"]
    assert fields(file, "count", "page") == (3, 5)


@pytest.mark.parametrize("scope", ["dataset", "image"])
def test_a_list_must_suit_the_channels_but_grey_counts_as_colour(scope):
    save_all("in", [np.full((3, 3), 5, np.uint8), np.full((3, 3, 3), 5, np.uint8)])
    check("in", "--mean", "5,5,5", "--scope", scope)
    assert named(failing("moments", "in", "--mean", "5,5", "--scope", scope)) == [
        "in/0000.png",
        "in/0001.png",
    ]


def test_data_without_values_has_no_mean_to_pass_with():
    assert failing("moments", save("a.npy", np.full((3, 3), np.nan)), "--mean", 0)["mean"] == ["nan"]


def test_folders_are_paired_by_relative_name():
    images = noise((6, 5, 5))
    shutil.copytree(save_all("out/cats", images).parent, "golden")
    assert check("out", "--against", "golden")["against"]["worst"] is None
    images[2, 3, 1] ^= 8
    save_all("out/cats", images)
    Path("out/cats/0004.png").rename("out/0004.png")
    Path("golden/cats/0005.png").write_bytes(b"")
    files = {each["source"]: each for each in failing("against", "out", "--against", "golden")["files"]}
    assert len(files) == 4
    changed = int(images[2, 3, 1])
    assert fields(files["out/cats/0002.png"], "index", "value", "golden") == ([3, 1], changed, changed ^ 8)
    assert files["out/0004.png"]["problem"].startswith("extra")
    assert files["golden/cats/0004.png"]["problem"].startswith("missing")
    assert "golden/cats/0005.png cannot be read" in files["out/cats/0005.png"]["problem"]
    check("out/cats/0001.png", "--against", "golden/cats")


def test_a_golden_folder_within_the_source_is_not_an_input():
    check(save_all("out", [noise((3, 3))]), "--against", save_all("out/golden", [noise((3, 3))]))


def test_the_worst_value_is_the_one_furthest_past_its_tolerance():
    save("golden.npy", np.array([[1000.0, 1.0, 0.0]]))
    words = [save("a.npy", np.array([[1005.0, 1.5, 0.25]])), "--against", "golden.npy"]
    assert failing("against", *words)["worst"]["index"] == [0, 0]
    found = failing("against", *words, "--rtol", 0.01)
    assert found["worst"] == {"source": "a.npy", "index": [0, 1], "value": 1.5, "golden": 1.0}
    assert found["files"][0]["count"] == 2
    assert check(*words, "--rtol", 0.25, "--atol", 0.25)["against"]["worst"]["index"] == [0, 1]
    failing("against", *words, "--rtol", 0.24, "--atol", 0.25)


@pytest.mark.parametrize(
    ("value", "golden", "passes"),
    [
        (np.float32("nan"), np.float64("nan"), True),
        (np.float32("inf"), np.float32("inf"), True),
        (np.float32("inf"), np.float32("-inf"), False),
        (np.float32("nan"), np.float32(0), False),
        (np.float32(0), np.float32("nan"), False),
        (np.float32(0), np.float32("inf"), False),
        (np.uint8(3), np.uint8(4), True),
        (np.uint8(0), np.uint8(255), False),
        (np.int8(-128), np.int8(127), False),
        (np.uint8(7), np.float32(7.5), True),
        (np.bool_(True), np.bool_(False), True),
        (np.uint64(2**63), np.uint64(2**63 - 1), True),
        (np.uint64(2**63), np.uint64(2**63 + 2), False),
        (np.uint64(0), np.uint64(2**64 - 1), False),
        (np.int64(-1), np.uint64(2**64 - 1), False),
    ],
)
def test_values_within_one_of_their_golden(value, golden, passes):
    save("a.npy", np.full((1, 1), value))
    check("a.npy", "--against", save("b.npy", np.full((1, 1), golden)), "--atol", 1, status=int(not passes))


def test_shapes_must_agree_but_an_image_may_meet_an_array():
    image = noise((4, 6))
    save("a.npy", image)
    for other in (image.reshape(6, 4), image[..., None], image[:3]):
        (file,) = failing("against", "a.npy", "--against", save("b.npy", other))["files"]
        assert "(4, 6)" in file["problem"] and str(other.shape) in file["problem"]
    check(save("a.png", image), "--against", "a.npy")
    check(save("b.npy", image[..., None]), "--against", "a.png")


def test_alpha_and_every_page_are_compared():
    image, stack = noise((4, 4, 4)), noise((5, 6, 7))
    save("golden/a.png", image), save("golden/b.tif", stack)
    image[1, 2, 3] ^= 1
    stack[4, 5, 6] ^= 1
    save("out/a.png", image), save("out/b.tif", stack)
    assert [each["index"] for each in failing("against", "out", "--against", "golden")["files"]] == [
        [1, 2, 3],
        [4, 5, 6],
    ]


def test_a_large_array_is_streamed():
    values = np.zeros((3000, 4000), np.float32)
    save("golden.npy", values + 1)
    values[2998, 77] = -5
    save("a.npy", values)
    words = ["--against", "golden.npy", "--range", -1, 1, "--finite", "--jobs", 1]
    tracemalloc.start()
    try:
        found = check("a.npy", *words, status=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert fields(found["against"]["files"][0], "count", "index") == (values.size, [2998, 77])
    assert fields(found["range"]["files"][0], "count", "index") == (1, [2998, 77])
    assert peak < values.nbytes / 2


def test_drift_is_the_shift_in_fitted_stds_and_the_ratio_of_stds():
    old, new = noise((10, 8, 8, 3)) // 2, noise((10, 8, 8, 3), seed=1) // 2
    cli("fit", "gcn", save_all("old", old), "-o", "model.npz")
    check(save_all("new", new), "--drift", "model.npz")
    new[..., 2] += 20
    new[7, ..., 2] += 60
    found = failing("drift", save_all("new", new), "--drift", "model.npz")
    axes = (0, 1, 2)
    assert_allclose(found["mean_shift"], (new.mean(axes) - old.mean(axes)) / old.std(axes), 1e-9)
    assert_allclose(found["std_ratio"], new.std(axes) / old.std(axes), 1e-9)
    assert named(found)[0] == "new/0007.png"
    check("new", "--drift", "model.npz", "--tolerance", 1)


@pytest.mark.parametrize(("gain", "status"), [(0.82, 1), (0.84, 0), (1.19, 0), (1.21, 1)])
def test_drift_allows_the_same_factor_either_way(gain, status):
    values = np.random.default_rng(0).normal(size=(6, 5, 4, 4))
    cli("fit", "zscore", save("old.npy", values), "-o", "model.npz")
    check(save("new.npy", values * gain), "--drift", "model.npz", status=status)


def test_drift_resizes_as_the_fit_did_and_other_checks_see_the_files():
    images = [noise((40, 30, 3)), noise((25, 50), np.uint16)]
    cli("fit", "rescale | rgb | resize 4x4 | zscore", save_all("in", images), "-o", "model.npz")
    found = check("in", "--drift", "model.npz", "--tolerance", 0, "--range", 0, 255, status=1)
    assert fields(found["drift"], "passed", "mean_shift", "std_ratio") == (True, [0] * 3, [1] * 3)
    assert found["range"]["files"][0]["value"] == images[1].max()


def test_drift_names_the_files_that_the_model_cannot_take():
    cli("fit", "template", save_all("in", noise((4, 6, 6))), "-o", "model.npz")
    save("in/wide.png", noise((6, 9)))
    (file,) = failing("drift", "in", "--drift", "model.npz")["files"]
    assert file["source"] == "in/wide.png" and "expects size 6x6" in file["problem"]


def test_any_move_of_a_flat_channel_is_drift():
    cli("fit", "center", save("a.png", np.full((4, 4), 9, np.uint8)), "-o", "model.npz")
    check("a.png", "--drift", "model.npz")
    moved = save("b.png", np.full((4, 4), 10, np.uint8))
    assert failing("drift", moved, "--drift", "model.npz")["mean_shift"] == ["inf"]


def test_the_work_and_its_findings_can_be_pickled(monkeypatch):
    cli("fit", "zscore", save_all("in", noise((5, 6, 6))), "-o", "model.npz")
    save_all("golden", noise((6, 6, 6), seed=1) // 2)
    words = ["in", "--finite", "--range", 9, 99, "--mean", 0, "--against", "golden", "--drift", "model.npz"]
    expected, run = check(*words, status=1), Job.run

    def travelling(job, label, work, **settings):
        return pickle.loads(pickle.dumps(run(job, label, pickle.loads(pickle.dumps(work)), **settings)))

    monkeypatch.setattr(Job, "run", travelling)
    assert check(*words, status=1) == expected


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--range 2 1", "lower end first"),
        ("--tolerance 1", "add --mean"),
        ("--scope image", "add --mean"),
        ("--atol 1", "add --against"),
        ("--mean 1,2 --std 1,2,3", "different numbers"),
        ("--std -1", "at least 0"),
        ("--against nowhere", "nowhere: no such file"),
        ("--against in/0000.png", "give --against a folder"),
        ("--drift nowhere.npz", "nowhere.npz"),
    ],
)
def test_wrong_usage_is_not_a_failed_check(words, said):
    assert said in cli("check", save_all("in", noise((2, 3, 3))), *words.split(), status=2).err


def test_only_the_shard_with_the_offender_fails():
    save_all("in", [np.ones((2, 2), np.uint8), np.zeros((2, 2), np.uint8)])
    statuses = [cli("check", "in", "--mean", 0, "--shard", f"{at}/3", status=None).status for at in range(3)]
    assert sorted(statuses) == [0, 0, 1]


def test_people_see_the_first_offenders_and_programs_all():
    save_all("in", np.ones((60, 2, 2), np.uint8))
    assert cli("check", "in", "--range", 0, 0, status=1).out.decode().endswith("and 10 more (see --json)\n")
    assert len(failing("range", "in", "--range", 0, 0)["files"]) == 60
