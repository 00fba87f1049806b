"""Sources and destinations in an S3 server."""

import numpy as np
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from support import cli, noise, read, save_all, tree

import imnorm

IMAGES = noise((5, 8, 8, 3)) // 2


def upload(bucket, folder, prefix):
    bucket.pipe({f"bucket/{prefix}/{name}": data for name, data in tree(folder).items()})
    return f"s3://bucket/{prefix}"


def objects(bucket, prefix):
    names = (name for name in bucket.find(f"bucket/{prefix}") if ".imnorm-resume" not in name)
    return {name.removeprefix(f"bucket/{prefix}/"): bucket.cat_file(name) for name in names}


def test_a_tree_is_mirrored_and_resumed(bucket):
    save_all("in/a [b]", IMAGES)
    source = upload(bucket, "in", "tree")
    cli("minmax", "in", "-o", "out")
    cli("minmax", source, "-o", "s3://bucket/mirrored")
    assert objects(bucket, "mirrored") == tree("out")
    assert "--overwrite" in cli("minmax", source, "-o", "s3://bucket/mirrored", status=2).err
    bucket.rm_file("bucket/mirrored/a [b]/0002.png")
    assert cli("minmax", source, "-o", "s3://bucket/mirrored", "--resume", "--json").json["written"] == 1
    assert objects(bucket, "mirrored") == tree("out")
    assert "same file" in cli("minmax", source, "-o", source, "--overwrite", status=2).err


def test_models_stacks_and_arrays_live_in_a_bucket(bucket):
    source = upload(bucket, save_all("in", IMAGES), "train")
    cli("fit", "zscore", source, "-o", "s3://bucket/m.npz")
    cli("apply", "s3://bucket/m.npz", source, "-o", "s3://bucket/x.npy")
    np.testing.assert_allclose(read(bucket.cat("bucket/x.npy")), imnorm.zscore(IMAGES), atol=1e-6)
    cli("apply", "--inverse", "s3://bucket/m.npz", "s3://bucket/x.npy", "-o", "back.npy")
    np.testing.assert_array_equal(np.load("back.npy"), IMAGES)
    listed = f"{source}/0001.png\n{source}/0003.png\n"
    assert cli("stats", "--files-from", "-", "--json", stdin=listed).json["mean"] == list(
        IMAGES[[1, 3]].mean((0, 1, 2))
    )


def test_a_listing_longer_than_one_page(bucket):
    save_all("in", IMAGES[:1])
    store = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]  # A thousand requests would take half a minute.
    for index in range(1001):
        store.put_object("bucket", f"long/{index:04}.txt", b"")
    report = cli("stats", upload(bucket, "in", "long/z").removesuffix("/z"), "--json").json
    assert (report["images"], report["skipped"]) == (1, 1001)


def test_wrong_places_are_named(bucket):
    save_all("in", IMAGES)
    assert "s3://bucket/absent" in cli("stats", "s3://bucket/absent", status=2).err
    outcome = cli("minmax", "in", "-o", "s3://no-bucket/out", status=None)
    assert outcome.status and "s3://no-bucket/out" in outcome.err
    assert "nonsense://x" in cli("stats", "nonsense://x", status=2).err
