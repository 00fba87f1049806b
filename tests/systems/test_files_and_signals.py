"""What each system does in its own way: pipes, open files, locks and interrupts. They need few kernels."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, cli, members_of, noise, process, read, save, save_all, tree, write_shard

import imnorm
from imnorm import system
from imnorm.errors import OutputError
from imnorm.io import arrays, sinks

# It has both ends, so minmax leaves it as it is. And it has the bytes that a text stream would change.
PICTURE = np.array([[0, 255, 10, 13], [13, 10, 26, 7]] * 2, np.uint8)


def test_pipes_and_files_are_binary():
    path = save("in.tif", PICTURE)
    piped = process("minmax", "-", "-o", "-", stdin=path.read_bytes()).out
    cli("minmax", path, "-o", "out.tif")
    np.testing.assert_array_equal(read(piped), PICTURE)
    assert Path("out.tif").read_bytes() == piped


def test_a_kernel_finds_memcpy_in_the_c_library():
    for _ in range(2):  # Only a repeated call copies that way.
        np.testing.assert_array_equal(imnorm.minmax(PICTURE), PICTURE)


def test_redirected_text_is_utf8():
    save("in/猫é.png", PICTURE)
    assert process("minmax", "in", "-o", "out", "--dry-run").out.decode() == "in/猫é.png -> out/猫é.png\n"


def test_a_reader_that_has_left_ends_the_run_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        words = [*COMMAND, "minmax", save("in.png", PICTURE), "-o", "-"]
        ended = subprocess.run(words, stdout=pipe, stderr=subprocess.PIPE)
    assert (ended.returncode, ended.stderr) == (141, b"")


def assert_closed(folder):
    if os.name == "nt":
        shutil.rmtree(folder)
    else:
        still_open = [each.path for each in pytest.importorskip("psutil").Process().open_files()]
        assert not [each for each in still_open if Path(folder).resolve() in Path(each).parents]


def test_shards_are_resumed_and_closed_when_the_call_returns():
    for name in ("0.tar", "1.tar.gz"):
        write_shard(f"é/{name}", [PICTURE] * 3)
    imnorm.run("minmax", Path("é"), Path("out"))
    os.remove("out/0.tar")
    assert imnorm.run("minmax", Path("é"), Path("out"), resume=True).written == 3
    np.testing.assert_array_equal(read(members_of("out/0.tar")["0002.png"]), PICTURE)
    assert_closed("é")


def test_a_table_is_replaced_and_closed_when_the_call_returns():
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    os.mkdir("é")
    row = {"image": {"bytes": save("a.png", PICTURE).read_bytes(), "path": "a.png"}}
    parquet.write_table(pyarrow.Table.from_pylist([row] * 3), "é/rows.parquet")
    for _ in range(2):
        assert imnorm.run("minmax", "é", "out", overwrite=True).written == 3
    assert_closed("é")


def test_a_folder_is_replaced_and_resumed():
    save_all("in", [PICTURE] * 3)
    cli("minmax", "in", "-o", "out")
    before = tree("out")
    Path("out/0000.png").write_bytes(b"old")
    cli("minmax", "in", "-o", "out", "--overwrite")
    assert tree("out") == before
    Path("out/0001.png").write_bytes(before["0001.png"][:-5])
    assert cli("minmax", "in", "-o", "out", "--resume", "--json").json["written"] == 1
    cli("minmax", "in/0002.png", "-o", "out", "--overwrite", "--format", "png")  # It edits the older record.
    assert tree("out") == before


def test_threads_fill_a_stack():
    pictures = np.stack([np.roll(PICTURE, at) for at in range(16)] * 20)
    cli("minmax", save_all("in", pictures), "-o", "out.npy", "--jobs", 4)
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), pictures)


@pytest.mark.parametrize("order", "CF")
def test_a_large_array_is_read_in_pieces(order, monkeypatch):
    monkeypatch.setattr(arrays, "_MOST_IN_MEMORY", 0)
    values = noise((1100, 6, 5))
    with open(save("in.npy", np.asarray(values, order=order)), "rb") as file:
        stored = arrays.Tensors(file).open(None)
    np.testing.assert_array_equal(stored.rows(900, 1050), values[900:1050])


def test_a_lock_is_seen_by_other_processes_until_it_is_closed():
    def is_seen():
        program = (
            "import os, sys; from imnorm import system; "
            "print(system.is_held('file', os.open('file', os.O_RDONLY)), system.hold('.') is None)"
        )
        return subprocess.check_output([sys.executable, "-c", program], text=True).split()

    Path("file").touch()
    with system.hold("file"), system.hold(os.getcwd()):
        assert is_seen() == ["True", "True"]
    assert is_seen() == ["False", "False"]


@pytest.mark.skipif(os.name != "nt", reason="only Windows minds")
def test_an_output_that_another_program_has_open_is_kept():
    Path("out.png").write_bytes(b"old")
    with open("out.png", "rb"):
        err = cli("minmax", save("in.png", PICTURE), "-o", "out.png", "--overwrite", status=1).err
    assert "open in another program" in err
    assert Path("out.png").read_bytes() == b"old"
    assert sorted(os.listdir()) == ["in.png", "out.png"]


@pytest.fixture(params=["as it is", "without renameat2", "where renameat2 fails"])
def any_file_system(request, monkeypatch):
    if request.param != "as it is":
        rename = None if request.param == "without renameat2" else lambda *arguments: -1
        monkeypatch.setattr(system, "c_function", lambda name: rename)


@pytest.mark.usefixtures("any_file_system")
def test_an_output_takes_a_free_name_but_not_one_that_was_taken_meanwhile():
    with sinks.whole_file("out/猫.bin", overwrite=False) as file:
        file.write(b"ours")
    with pytest.raises(OutputError, match="exists"), sinks.whole_file("out/b.bin", overwrite=False) as file:
        file.write(b"ours")
        Path("out/b.bin").write_bytes(b"theirs")
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == {
        "猫.bin": b"ours",
        "b.bin": b"theirs",
    }


def test_a_name_is_never_cut_at_a_null():
    Path("made").touch()
    assert not system.rename_if_free("made", "a\0.png")
    assert os.listdir() == ["made"]


INTERRUPTED = """
import contextlib, signal, threading
from imnorm.cli import main
from imnorm.io import sinks

create = sinks.Staged.create

@contextlib.contextmanager
def create_and_interrupt(self):
    with create(self) as file, contextlib.ExitStack() as library:
        yield file
        if SECOND_HANDLE:  # As GDAL has.
            library.enter_context(open(self.path, "rb"))
        signal.raise_signal(signal.SIGINT)
        threading.Event().wait(60)

sinks.Staged.create = create_and_interrupt
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


@pytest.mark.parametrize("second_handle", [False, True])
def test_an_interrupt_removes_the_file_that_is_open(second_handle):
    save("in.png", PICTURE)
    program = INTERRUPTED.replace("SECOND_HANDLE", str(second_handle))
    words = [sys.executable, "-c", program, "minmax", "in.png", "-o", "out.png"]
    ended = subprocess.run(words, capture_output=True, text=True)
    assert ended.returncode == 130, ended.stderr
    assert "interrupted" in ended.stderr and "Traceback" not in ended.stderr
    deadline = time.monotonic() + 60
    while second_handle and os.name == "nt" and len(os.listdir()) > 1 and time.monotonic() < deadline:
        time.sleep(0.05)  # Another process removes it.
    assert os.listdir() == ["in.png"]
