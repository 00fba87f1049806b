"""One file under two names. Windows has junctions, which Python does not call links."""

import os
import stat
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import cli, noise, save, tree

PICTURE = noise((8, 8))


def changed(status, **fields):
    return SimpleNamespace(**{name: getattr(status, name) for name in dir(status) if "st_" in name} | fields)


@pytest.fixture
def junction(monkeypatch):
    """Makes a real one on Windows. Elsewhere, a symbolic link is shown as Windows shows a junction."""
    lstat = os.lstat

    def as_windows(path, **keywords):
        status = lstat(path, **keywords)
        if not stat.S_ISLNK(status.st_mode):
            return status
        return changed(status, st_mode=stat.S_IFDIR, st_reparse_tag=0xA0000003)

    def realpath(path, follow=os.path.realpath):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "lstat", lstat)
            return follow(path)

    def make(name, target):
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        if os.name != "nt":
            os.symlink(os.path.abspath(target), name)
            monkeypatch.setattr(os, "lstat", as_windows)
            monkeypatch.setattr(os.path, "realpath", realpath)
            return
        import _winapi

        try:
            _winapi.CreateJunction(os.path.abspath(target), name)
        except OSError:
            pytest.skip("no junction can be made here, as under Wine")

    return make


def test_nothing_is_written_through_a_junction_that_leads_out_of_the_output(junction):
    save("in/cats/a.png", PICTURE)
    save("outer/b.png", PICTURE)
    junction("out/cats", "outer")
    assert "leads out of the output folder" in cli("minmax", "in", "-o", "out", status=2).err
    assert os.listdir("outer") == ["b.png"]


def test_a_junction_to_the_inputs_is_no_way_to_replace_them(junction):
    save("in/a.png", PICTURE)
    before = tree("in")
    junction("out", "in")
    cli("minmax", "in", "-o", "out", "--overwrite", status=2)
    assert tree("in") == before


def test_no_other_name_of_an_input_is_replaced():
    before = save("in/é.png", PICTURE).read_bytes()
    os.link("in/é.png", "hard.png")
    names = ["hard.png", "in/../in/é.png"]
    if os.name == "nt":
        names += ["IN\\É.PNG", "in.\\é.png", f"\\\\?\\{Path.cwd()}\\in\\é.png"]
    for name in names:
        assert "never replaced" in cli("minmax", "in/é.png", "-o", name, "--overwrite", status=2).err
    assert tree("in") == {"é.png": before}


def test_a_drive_that_gives_every_file_the_number_0(monkeypatch):
    for name in ("a.png", "cats/b.png", "cats/small/c.png"):
        save(f"in/{name}", PICTURE)
    monkeypatch.setattr(os, "stat", lambda *a, real=os.stat, **k: changed(real(*a, **k), st_ino=0))
    for _ in range(2):
        assert cli("minmax", "in", "-o", "out", "--overwrite", "--json").json["written"] == 3
    assert "never replaced" in cli("minmax", "in/a.png", "-o", "./in/a.png", "--overwrite", status=2).err
