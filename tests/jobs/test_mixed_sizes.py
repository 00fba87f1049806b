"""Small files of different sizes are written in one stream, and each still has its own result and fate."""

import errno
import json
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import cli, noise, read, save

import imnorm
from imnorm import system
from imnorm.engine import passes

SHAPES = [(9, 12), (9, 12), (14, 10), (11, 11), (9, 12), (20, 9)]


def pictures():
    return [noise((*shape, 3), seed=seed) // (2 + seed) for seed, shape in enumerate(SHAPES)]


@pytest.fixture
def streams(monkeypatch):
    """How many blocks each stream had."""
    counts, process = [], passes.process
    monkeypatch.setattr(
        passes, "process", lambda stream, *rest: counts.append(len(stream.rows)) or process(stream, *rest)
    )
    return counts


def test_each_has_its_own_result_and_row_of_the_report(streams):
    for number, picture in enumerate(pictures()):
        save(f"in/{number}.png", picture)
    cli("minmax", "in", "-o", "out", "--report", "report.jsonl")
    assert streams == [5]
    rows = [json.loads(line) for line in Path("report.jsonl").read_text().splitlines()]
    for number, (picture, row) in enumerate(zip(pictures(), rows, strict=True)):
        assert_array_equal(read(f"out/{number}.png"), imnorm.minmax(picture))
        assert (row["source"], row["minmax.high"]) == (f"in/{number}.png", picture.max())


@pytest.mark.parametrize("output", ["out", "out.npy"])
def test_one_that_a_step_refuses_costs_no_other(streams, output):
    given = [noise((*shape, 3), seed=seed).astype(np.float32) / 255 for seed, shape in enumerate(SHAPES)]
    given[3] -= 2
    for number, picture in enumerate(given):
        save(f"in/{number}.tif", picture)
    report = cli(
        "run", "gamma --gamma 2 | resize 4x4", "in", "-o", output, "--on-error", "skip", "--json"
    ).json
    assert streams[0] == 5 and [each["source"] for each in report["failed"]] == ["in/3.tif"]
    results = np.load(output) if output == "out.npy" else list(map(read, sorted(Path(output).glob("*.tif"))))
    assert_array_equal(
        results, [imnorm.resize(imnorm.gamma(each, gamma=2), (4, 4)) for each in given[:3] + given[4:]]
    )


def test_groups_keep_their_own_recipes():
    for number, picture in enumerate(pictures()):
        save(f"in/{number}_w{number // 2 % 2}.png", picture)
    cli("fit", "minmax --scope dataset", "in", "--group-by", r"_(w\d)", "-o", "model.npz")
    cli("apply", "model.npz", "in", "-o", "out")
    for number, picture in enumerate(pictures()):
        group = [each for at, each in enumerate(pictures()) if at // 2 % 2 == number // 2 % 2]
        ends = min(each.min() for each in group).item(), max(each.max() for each in group).item()
        assert_array_equal(
            read(f"out/{number}_w{number // 2 % 2}.png"), imnorm.minmax(picture, in_range=ends)
        )


def test_tiny_files_with_one_header_still_have_their_own_checks_and_metadata():
    given = noise((8, 6, 6, 3)) // 2
    for number, picture in enumerate(given):
        save(f"in/{number}.png", picture)
    damaged = bytearray(Path("in/3.png").read_bytes())
    damaged[-30] ^= 1
    Path("in/3.png").write_bytes(damaged)
    save("in/5.png", given[5], dpi=(300, 300))
    report = cli("minmax", "in", "-o", "out", "--json", status=1).json
    assert [each["source"] for each in report["failed"]] == ["in/3.png"]
    for number in (0, 1, 2, 4, 5, 6, 7):
        assert_array_equal(read(f"out/{number}.png"), imnorm.minmax(given[number]))
        assert (b"pHYs" in Path(f"out/{number}.png").read_bytes()) == (number == 5)


def test_room_that_cannot_be_reserved_is_given_back(monkeypatch):
    def runs_out(descriptor, *_):
        os.ftruncate(descriptor, 1 << 20)
        return -errno.ENOSPC

    for number, picture in enumerate(pictures()):
        save(f"in/{number}.png", picture)
    cli("resize", "4x4", "in", "-o", "reserved.npy")
    monkeypatch.setattr(system, "c_function", lambda name: runs_out if name == "fallocate64" else None)
    cli("resize", "4x4", "in", "-o", "plain.npy")
    assert Path("plain.npy").read_bytes() == Path("reserved.npy").read_bytes()
    assert os.path.getsize("plain.npy") == 128 + 6 * 4 * 4 * 3
