"""The same commands on a Dask cluster of worker processes."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_model, cli, members_of, noise, process, save_all, tree, write_shard

from imnorm.cli.console import Console

RECIPE = "rescale | gcn | zscore | zca --eps 0.1"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return save_all(tmp_path_factory.mktemp("images"), noise((3000, 6, 6, 3)))


@pytest.fixture
def on(cluster):
    cluster.wait_for_workers(2, timeout=120)
    return "--scheduler", cluster.scheduler.address


@pytest.fixture(params=[False, True], ids=["undisturbed", "a worker is killed"])
def deaths(request, cluster, on, monkeypatch):
    """Kills a worker, if asked to, once a third of a pass is done."""
    killed, victims = [], list(cluster.run(os.getpid).values())

    def reached(console, done):
        if request.param and done >= 1000 and not killed and console.flags["scheduler"]:
            killed.append(os.kill(victims[0], signal.SIGKILL))

    monkeypatch.setattr(Console, "reached", reached)
    yield
    assert len(killed) == request.param


def test_a_fit_gives_the_model_of_one_machine(images, on, deaths):
    cli("fit", RECIPE, images, "-o", "alone.npz")
    cli("fit", RECIPE, images, "-o", "together.npz", *on)
    assert_same_model("together.npz", "alone.npz")


@pytest.mark.parametrize("output", ["", "/x.npy"])
def test_apply_gives_the_outputs_of_one_machine(images, output, on, deaths):
    cli("fit", RECIPE, images, "-o", "m.npz")
    cli("apply", "m.npz", images, "-o", f"alone{output}")
    cli("apply", "m.npz", images, "-o", f"together{output}", *on)
    assert tree("together") == tree("alone")


def test_stats_and_run_with_relative_paths_and_a_bad_file(on):
    save_all("in", noise((600, 5, 5, 3)))
    Path("in/0300.png").write_bytes(b"junk")
    alone, together = (cli("stats", "in", "--json", *flags, status=1).json for flags in ((), on))
    assert all(together[name] == alone[name] for name in ("images", "mean", "std", "percentiles"))
    assert together["failed"][0]["source"].endswith("in/0300.png")
    cli("center", "in", "-o", "alone", status=1)
    cli("center", "in", "-o", "together", *on, status=1)
    assert list(tree("together")) == list(tree("alone"))
    np.testing.assert_allclose(np.load("together/0599.npy"), np.load("alone/0599.npy"), atol=1e-5)


def test_workers_take_shards_from_a_bucket_to_a_bucket(bucket, on):
    for index in range(4):
        bucket.put_file(
            write_shard(f"in/{index}.tar", noise((300, 5, 5, 3), seed=index)), f"bucket/big/{index}.tar"
        )
    cli("equalize", "s3://bucket/big", "-o", "s3://bucket/big-out", *on)
    cli("equalize", "in", "-o", "out")
    for index in range(4):
        before, after = members_of(f"in/{index}.tar"), members_of(bucket.cat(f"bucket/big-out/{index}.tar"))
        assert after == members_of(f"out/{index}.tar")
        assert all(after[name] == before[name] for name in before if not name.endswith(".png"))


def test_local_workers_are_started_and_stopped():
    save_all("in", noise((4, 5, 5)))
    cli("minmax", "in", "-o", "alone")
    assert len(process("minmax", "in", "-o", "together", "--scheduler", "local:1").err.splitlines()) == 1
    assert tree("together") == tree("alone")


def test_a_wrong_address_is_refused_before_any_work(monkeypatch):
    save_all("in", noise((1, 5, 5)))
    monkeypatch.setattr("imnorm.engine.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{deaf.getsockname()[1]}", "local:none"):
            assert address in cli("minmax", "in", "-o", "out", "--scheduler", address, status=2).err
    assert os.listdir() == ["in"]


def test_nothing_imports_dask_or_fsspec_unasked():
    save_all("in", noise((2, 5, 5)))
    program = (
        "import sys; from imnorm.cli.commands import run; run(['zscore', 'in', '-o', 'out']); "
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split()
    assert "numpy" in loaded and not {"dask", "distributed", "fsspec"} & set(loaded)


@pytest.mark.parametrize(
    ("module", "words", "extra"),
    [("distributed", "in --scheduler local:1", "dask"), ("fsspec.core", "memory://in", "remote")],
)
def test_a_missing_extra_gives_the_install_line(module, words, extra, monkeypatch):
    save_all("in", noise((1, 5, 5)))
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in cli("stats", *words.split(), status=2).err


@pytest.mark.parametrize("is_cut_short", [False, True])
def test_tasks_are_cancelled_only_if_a_pass_is_cut_short(cluster, on, monkeypatch, is_cut_short):
    """After a worker's death, cancelling can cost the connection that the next pass needs."""
    cancelled, cancel = [], type(cluster).cancel

    def watched(client, futures, **settings):
        cancelled.append(futures)
        return cancel(client, futures, **settings)

    monkeypatch.setattr(type(cluster), "cancel", watched)
    save_all("in", noise((4, 5, 5, 3)))
    if is_cut_short:
        Path("in/0002.png").write_bytes(b"junk")
    cli("zscore", "in", "-o", "out.npy", "--on-error", "stop", *on, status=int(is_cut_short))
    assert len(cancelled) == is_cut_short
