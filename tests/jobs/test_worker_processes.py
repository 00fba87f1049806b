"""Many small files go to forked workers, which must change nothing that a user sees."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import COMMAND, cli, noise, process, save, tree

from imnorm.engine import workers
from imnorm.errors import InputError, OutputError
from imnorm.kernels import pool


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    for index, image in enumerate(noise((900, 8, 8, 3))):
        save(folder / f"class{index % 3}" / f"{index:03}.png", image)
    (folder / "class1" / "500.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    save(folder / "class2" / "700.tif", noise((2, 8, 8, 3)))
    return folder


@pytest.mark.parametrize(
    "words", ["minmax -o {}/", "gcn --labels -o {}/x.npy", "fit zscore -o {}/m.npz", "stats"]
)
def test_workers_give_what_one_thread_gives(words, many):
    def run(place, jobs):
        command = [*words.format(place).split(), many, "--on-error", "skip", "--json", "-j", jobs]
        report = json.loads(process(*command).out.decode().replace(f'"{place}/', '"'))
        return report | {"seconds": 0}, tree(place)

    assert run("one", 1) == run("three", 3)


def test_the_command_forks_and_the_library_does_not(monkeypatch):
    pool.set_jobs(4)
    assert not workers.worth_starting(10_000, 10_000 * 2000, 1 << 30)
    monkeypatch.setattr(workers, "allowed", True)
    assert workers.worth_starting(10_000, 10_000 * 2000, 1 << 30) == 4
    assert not workers.worth_starting(100, 100 * 2000, 1 << 30)  # Too few files.
    assert not workers.worth_starting(10_000, 10_000 << 20, 1 << 30)  # Threads hardly need the lock.
    assert not workers.worth_starting(10_000, 10_000 * 2000, 50 << 20)  # Too little memory.


@pytest.mark.parametrize(
    ("jobs", "files", "kilobytes", "expected"),
    [
        (2, 3000, 130, 2),
        (2, 3000, 300, 0),
        (32, 100_000, 130, 32),
        (32, 100_000, 2000, 32),
        (64, 100_000, 4000, 0),  # So many workers would exceed the budget.
        (32, 2048, 130, 8),
        (32, 2048, 1000, 0),  # Threads would use more than the eight cores that these files pay workers for.
    ],
)
def test_workers_start_only_where_they_beat_threads(monkeypatch, jobs, files, kilobytes, expected):
    monkeypatch.setattr(workers, "allowed", True)
    pool.set_jobs(jobs)
    assert workers.worth_starting(files, files * kilobytes << 10, 8 << 30) == expected


def test_results_come_in_order_from_other_processes():
    found = list(workers.ordered(lambda item: (item, os.getpid()), range(200), 3))
    assert [item for item, _ in found] == list(range(200))
    assert len({process for _, process in found} - {os.getpid()}) == 3


def test_an_error_and_a_death_reach_the_caller():
    def failing(item):
        if item == 7:
            raise InputError("the seventh")

    with pytest.raises(InputError, match="the seventh"):
        list(workers.ordered(failing, range(50), 2))
    with pytest.raises(OutputError, match="was killed"):
        list(workers.ordered(lambda item: item == 7 and os.kill(os.getpid(), signal.SIGKILL), range(50), 2))
    assert not workers._children


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_workers_end_with_the_command_and_resume_finishes(number, status):
    first = save("in/0.png", noise((48, 48, 3)))
    for index in range(1, 4000):
        Path(f"in/{index}.png").hardlink_to(first)
    command = [*COMMAND, "minmax", "in", "-o", "out", "-j", "2", "--compression", "small"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as running:
        while running.poll() is None and not (os.path.isdir("out") and len(os.listdir("out")) > 600):
            time.sleep(0.002)
        running.send_signal(number)
        said = running.stderr.read()  # This ends only when every worker has.
    assert running.returncode == status and b"error" not in said
    assert not [name for name in os.listdir("out") if name.endswith(".tmp")]
    assert cli(*command[3:], "--resume", "--json").json["resumed"] >= 256
    assert len(set(tree("out").values())) == 1 and len(tree("out")) == 4000
