"""Tar and zip archives as sources, and shards as outputs."""

import io
import os
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import cli, members_of, noise, read, save, tree, write_shard

import imnorm

IMAGES = noise((6, 8, 8, 3)) // 2


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_shards_in_give_shards_out(suffix):
    write_shard(f"in/a{suffix}", IMAGES[:4]), write_shard(f"in/b{suffix}", IMAGES[4:])
    cli("minmax", "in", "-o", "out")
    assert list(tree("out")) == [f"a{suffix}", f"b{suffix}"]
    before, after = members_of(f"in/b{suffix}"), members_of(f"out/b{suffix}")
    assert list(after) == list(before)
    assert all(after[name] == before[name] for name in before if not name.endswith(".png"))
    assert_array_equal(read(after["0001.png"]), imnorm.minmax(IMAGES[5]))


def test_plain_numbers_stay_in_their_sample():
    write_shard("a.tar", IMAGES[:1])
    cli("gcn", "a.tar", "-o", "out")
    assert list(members_of("out/a.tar")) == ["0000.cls", "0000.npy", "0000.txt"]


def test_a_shard_with_a_bad_member_is_held_back_or_loses_that_sample():
    write_shard("in/a.tar", [IMAGES[0], b"junk", IMAGES[2]]), write_shard("in/b.tar", IMAGES[:1])
    assert "in/a.tar/0001.png" in cli("minmax", "in", "-o", "out", status=1).err
    assert list(tree("out")) == ["b.tar"]
    cli("minmax", "in", "-o", "out", "--resume", "--on-error", "skip")
    assert {name[:4] for name in members_of("out/a.tar")} == {"0000", "0002"}


def test_a_cut_shard_is_a_failure():
    path = write_shard("in/a.tar", IMAGES)
    write_shard("in/b.tar", IMAGES)
    for size in (3072, 4700):
        path.write_bytes(Path("in/b.tar").read_bytes()[:size])
        assert "in/a.tar" in cli("minmax", "in", "-o", f"out{size}", status=1).err
        assert list(tree(f"out{size}")) == ["b.tar"]


def test_a_zip_is_read_in_place_as_a_folder():
    with zipfile.ZipFile("pets.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for index, name in enumerate(["dog/a.png", "cat/a.png", "__MACOSX/cat/._a.png"]):
            archive.writestr(name, save("a.png", IMAGES[index]).read_bytes())
    cli("gcn", "pets.zip", "-o", "x.npy", "--labels")
    assert_array_equal(np.load("x.npy"), imnorm.gcn(IMAGES[[1, 0]]))
    assert np.load("x.labels.npy").tolist() == [0, 1]


def test_a_member_never_writes_outside_the_destination(tmp_path):
    picture, names = (
        save("a.png", IMAGES[0]).read_bytes(),
        ["../up.png", f"{tmp_path}/absolute.png", "a/../../b.png"],
    )
    with zipfile.ZipFile("odd.zip", "w") as archive, tarfile.open("odd.tar", "w") as shard:
        for name in names:
            archive.writestr(zipfile.ZipInfo(name), picture)
            entry = tarfile.TarInfo(name)
            entry.size = len(picture)
            shard.addfile(entry, io.BytesIO(picture))
    cli("minmax", "odd.zip", "odd.tar", "-o", "deep/out")
    assert (sorted(os.listdir()), os.listdir("deep")) == (["a.png", "deep", "odd.tar", "odd.zip"], ["out"])
    assert len(tree("deep/out")) == 4
    assert not any(name.startswith("/") or ".." in name for name in members_of("deep/out/odd.tar"))
