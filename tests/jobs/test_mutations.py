"""Seeded damage to all that our own parsers read. The outcome is a result or a clear error, never a crash."""

import io
import json
import random
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import cli, noise, save, save_all

import imnorm
from imnorm.api import recipe

pytestmark = pytest.mark.filterwarnings("ignore")
X = noise((12, 4, 4, 3))
ODD_VALUES = [None, True, -1, 0, 2, 7, 1e308, 10**30, "", "x", "dataset", [], [[]], [0], [3, 1], [[2, 2]], {}]
RECIPES = [
    "resize 8x8 --fit pad | minmax --range -1 1 --percentile 1 99 | lcn --window=5 --floor mean --across all",
    "clip -1 1e3 | zscore --mean 1,2,3 --std 2 | match --reference 'a | b.png' | pca --components 0.5 "
    "--whiten",
]


def mutated(data, rng, alphabet=range(256)):
    data = list(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(len(data), rng.choice([130, len(data)])) or 1)
        data[at : at + rng.choice([0, 1, 1, 1, 9, 10**6])] = rng.choices(alphabet, k=rng.choice([0, 1, 1, 1]))
    return data


def with_one_odd_value(value, rng):
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    copy, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[key] = with_one_odd_value(value[key], rng)
    return copy


def statuses(path, versions, *words):
    found = set()
    for data in versions:
        Path(path).write_bytes(bytes(data))
        shutil.rmtree("out", ignore_errors=True)
        outcome = cli(*words, status=None)
        assert outcome.status == 0 or "error: " in outcome.err
        found.add(outcome.status)
    return found


def test_recipes():
    rng, accepted = random.Random(0), 0
    for _ in range(3000):
        text = "".join(mutated(rng.choice(RECIPES), rng, " |'\"\\-=,.x019e\0\n"))
        try:
            spelled = recipe.spell(recipe.parse(text))
        except imnorm.UsageError:
            continue
        accepted += 1
        assert recipe.spell(recipe.parse(spelled)) == spelled
    assert 100 < accepted < 2900


def odd_bundles(path, count):
    rng, stored = random.Random(0), dict(np.load(path))
    header = json.loads(stored.pop("header").item())
    for _ in range(count):
        changed, arrays = dict(header), dict(stored)
        if rng.random() < 0.3:
            name = rng.choice(list(arrays))
            values = arrays[name]
            choices = [
                values.ravel(),
                values.T,
                np.float64(1),
                values.astype(np.int8),
                np.ones((1, 2)),
                np.stack([values] * 2),
            ]
            arrays[name] = rng.choice(choices)
            changed["arrays"] = {name: list(values.shape) for name, values in arrays.items()}
        else:
            key = rng.choice(
                [*header, *(key for key in ("steps", "input", "summary") if key in header for _ in range(9))]
            )
            changed[key] = with_one_odd_value(header[key], rng)
        np.savez(buffer := io.BytesIO(), header=json.dumps(changed), **arrays)
        yield buffer.getvalue()


@pytest.mark.parametrize(
    "steps",
    [
        "equalize --scope dataset | match --reference in | zscore --preset caffe",
        "flatfield | zscore | zca | pca --whiten",
        "minmax --scope dataset | zca --patch 2 | bn",
    ],
)
def test_models(steps):
    save_all("in", X), save("x.npy", X)
    cli("fit", steps, "in", "-o", "m.npz")
    assert {0, 2} <= statuses(
        "odd.npz", odd_bundles("m.npz", 250), "apply", "odd.npz", "x.npy", "-o", "out/y.npy"
    )
    assert {0, 2} <= statuses("odd.npz", odd_bundles("m.npz", 100), "inspect", "odd.npz")


@pytest.mark.parametrize("step", ["zscore", "zca", "equalize --scope dataset", "bn --batch-size 2"])
def test_partial_fits(step):
    save_all("in", X)
    for index in range(2):
        cli("fit", step, "in", "--shard", f"{index}/2", "-o", f"{index}.npz")
    assert {0, 2} <= statuses(
        "odd.npz", odd_bundles("0.npz", 150), "merge", "odd.npz", "1.npz", "-o", "out/m.npz"
    )


def packed(suffix):
    buffer, picture = io.BytesIO(), save("a.png", X[0])
    if suffix == ".npy":
        np.save(buffer, X[0])
    elif suffix == ".npz":
        np.savez_compressed(buffer, x=X[0])
    elif suffix == ".safetensors":
        buffer.write(safetensors.numpy.save({"x": X[0]}))
    elif suffix == ".zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(picture)
    else:
        with tarfile.open(fileobj=buffer, mode="w:gz" if suffix == ".tgz" else "w") as archive:
            archive.add(picture)
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".zip", ".tar", ".tgz"])
def test_arrays_and_archives(suffix):
    rng, data = random.Random(0), packed(suffix)
    versions = [data, *(mutated(data, rng) for _ in range(250))]
    assert {0, 1} <= statuses(f"odd{suffix}", versions, "minmax", f"odd{suffix}", "-o", "out")


def test_file_lists():
    rng, data = random.Random(0), b"in/0000.png\r\nin/0001.png\n"
    save_all("in", X[:2])
    versions = (mutated(data, rng, b"\0\r\n .\xff\xef0") for _ in range(200))
    assert {0, 1, 2} == statuses("list.txt", versions, "minmax", "--files-from", "list.txt", "-o", "out")


def test_resume_records():
    rng = random.Random(0)
    save_all("in", X[:2])
    cli("minmax", "in", "-o", "done")
    lines = [json.loads(line) for line in Path("done/.imnorm-resume.jsonl").read_text().splitlines()]
    odd = [
        "".join(json.dumps(line) + "\n" for line in each).encode()
        for each in [lines]
        + [[*lines[:at], with_one_odd_value(lines[at], rng), *lines[at + 1 :]] for at in [0, 1, 2] * 50]
    ]
    versions = odd + [mutated(odd[0], rng) for _ in range(100)]
    assert {0, 2} == statuses("done/.imnorm-resume.jsonl", versions, "minmax", "in", "-o", "done", "--resume")
