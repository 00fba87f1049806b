"""Names that mean one thing on Linux and another elsewhere. Most rules are tried on every system."""

import io
import ntpath
import os
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import cli, members_of, noise, read, save, tree

from imnorm import system
from imnorm.api import recipe
from imnorm.io import letter_case

PICTURE = noise((8, 8))
only_on_windows = pytest.mark.skipif(os.name != "nt", reason="needs Windows")


@pytest.fixture
def windows_rules(monkeypatch):
    monkeypatch.setattr(system, "WINDOWS", True)


def ignores_case():
    Path("Trial").touch()
    return os.path.exists("tRIAL")


@pytest.fixture
def caseless(monkeypatch):
    """Where letter case counts, the calls that look a name up are made to ignore it."""
    if ignores_case():
        return

    def ignoring_case(call):
        def look_up(path, *arguments, **keywords):
            if isinstance(path, str):
                folder, name = os.path.split(path)
                names = os.listdir(folder or ".") if os.access(f"{folder or '.'}/.", os.F_OK) else []
                path = os.path.join(
                    folder, next((each for each in names if each.lower() == name.lower()), name)
                )
            return call(path, *arguments, **keywords)

        return look_up

    for name in ("stat", "lstat"):
        monkeypatch.setattr(os, name, ignoring_case(getattr(os, name)))


def write_zip(*names):
    with zipfile.ZipFile("in.zip", "w") as archive:
        for name in names:
            entry = zipfile.ZipInfo()
            entry.filename = name  # The constructor would mend it.
            archive.writestr(entry, save("member.png", PICTURE).read_bytes())
    return "in.zip"


def write_tar(*names):
    data = save("member.png", PICTURE).read_bytes()
    with tarfile.open("in.tar", "w") as archive:
        for name in names:
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return "in.tar"


def names_in(folder):
    return {Path(name).as_posix() for name in tree(folder)}


def test_members_that_windows_cannot_name_become_plain_files_in_the_folder(windows_rules):
    becomes = {
        "CON.png": "_CON.png",
        "nul/com1.a.png": "_nul/_com1.a.png",
        "console.png": "console.png",
        "a:b.png": "a%3Ab.png",
        "a_b.png": "a_b.png",
        "C:/d.png": "C%3A/d.png",
        "..\\x.png": "x.png",
        "\\\\host\\share\\y.png": "host/share/y.png",
        "dot./space /why?.png": "dot%2E/space%20/why%3F.png",
    }
    err = cli("minmax", write_zip(*becomes), "-o", "deep/out").err
    assert names_in("deep") == {f"out/{name}" for name in becomes.values()}
    assert "changed 5 names that Windows does not allow" in err
    assert cli("minmax", "in.zip", "-o", "deep/out", "--resume", "--json").json["written"] == 0


def test_a_copied_member_gets_a_legal_name_too(windows_rules):
    cli("minmax", write_zip("a.png", "AUX", "a.png:hidden.txt"), "-o", "out", "--copy-other")
    assert names_in("out") == {"a.png", "_AUX", "a.png%3Ahidden.txt"}


@pytest.mark.parametrize("key", ["a\\..\\..\\x.png", "C:x.png", "a/.. /x.png", "\\x.png"])
def test_no_key_of_a_store_leads_out_of_the_folder(key, windows_rules):
    parts = system.legal_name(key).split("/")
    assert ntpath.normpath(ntpath.join("D:\\out", *parts)).split("\\") == ["D:", "out", *parts]
    assert all(part == part.rstrip(". ") for part in parts)


@pytest.mark.parametrize("output", ["in.png:hidden.png", "out/CON.png", "out /", "why?/a.png"])
def test_an_output_that_windows_cannot_name_is_refused(output, windows_rules):
    assert "does not allow" in cli("minmax", save("in.png", PICTURE), "-o", output, status=2).err
    assert os.listdir() == ["in.png"]


def test_a_folder_is_not_taken_for_a_forbidden_file():
    os.mkdir("model")
    assert "it is a folder" in cli("inspect", "model", status=2).err


def test_names_within_a_tar_stay_as_they_are(windows_rules, caseless):
    names = ["CON.png", "a:b.png", "x.png", "X.png"]
    assert "notice" not in cli("minmax", write_tar(*names), "-o", "out").err
    assert list(members_of("out/in.tar")) == names


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot")
def test_other_systems_keep_such_names():
    assert "notice" not in cli("minmax", write_zip("CON.png", "a:b.png"), "-o", "out").err
    assert names_in("out") == {"CON.png", "a:b.png"}


@pytest.mark.parametrize("names", [("cat.png", "Cat.png"), ("cats/a.png", "Cats/a.png")])
def test_outputs_that_differ_in_case_clash_where_case_is_ignored(names, caseless):
    err = cli("minmax", write_zip(*names), "-o", "out", "--overwrite", status=2).err
    assert "would both be written as" in err and "letter case" in err
    assert not [name for name in os.listdir() if name == "out" or name.startswith(".")]


def test_they_do_not_where_it_counts():
    if ignores_case():
        pytest.skip("this file system ignores case")
    cli("minmax", write_zip("cat.png", "Cat.png"), "-o", "out")
    assert names_in("out") == {"cat.png", "Cat.png"}
    assert not [name for name in os.listdir() if name.startswith(".")]


def test_two_named_outputs_clash_by_case_too(caseless):
    words = ["zscore", save("in.png", PICTURE), "-o", "x.npy", "--report", "X.csv", "--save-model", "x.csv"]
    assert "two outputs would both be" in cli(*words, status=2).err


def test_a_file_of_another_case_is_neither_overlooked_nor_replaced_if_it_is_an_input(caseless):
    save("in/cat.png", PICTURE)
    before = save("out/CAT.png", PICTURE // 2 + 1).read_bytes()
    assert "out/cat.png exists" in cli("minmax", "in", "-o", "out", status=2).err
    err = cli("match", "--reference", "out/CAT.png", "in", "-o", "out", "--overwrite", status=2).err
    assert "inputs are never replaced" in err
    assert tree("out") == {"CAT.png": before}


def test_both_codings_of_an_accent_are_put_to_the_file_system():
    composed, decomposed = "\u00e9.png", "e\u0301.png"
    assert letter_case.folded(composed) == letter_case.folded(decomposed.upper())
    Path(composed).touch()
    assert letter_case.are_one_file(f"out/{composed}", f"out/{decomposed}") == os.path.exists(decomposed)


def test_wildcards_are_expanded_where_no_shell_does_it(windows_rules):
    for name in ("[1]/a.png", "[1]/b.png", "[1]/c.tif", "1/d.png"):
        save(name, PICTURE)
    cli("minmax", "[1]\\*.png", "-o", "out")
    assert names_in("out") == {"a.png", "b.png"}
    assert "no file matches" in cli("minmax", "*.jpg", "-o", "none", status=2).err


def test_backslashes_and_accents(windows_rules):
    save("été/猫/a.png", PICTURE)
    save("été/dog/b.png", PICTURE)
    cli("minmax", ".\\été\\", "--include", "猫\\*", "-o", "résumé\\v1.png\\")
    assert names_in("résumé") == {"v1.png/猫/a.png"}


@pytest.mark.parametrize("spelling", ["new\\like.png", '"new\\like.png"', "'new\\like.png'"])
def test_a_backslash_in_a_recipe_is_part_of_a_path(spelling, windows_rules):
    save("new/like.png", PICTURE)
    cli("run", f"match --reference {spelling}|minmax", save("in.png", PICTURE), "-o", "out.png")
    assert os.path.exists("out.png")


def test_a_backslash_in_a_recipe_hides_no_quote(windows_rules):
    steps = recipe.parse('match --reference "a|b\\" | match --reference c\\| minmax')
    assert [step.options.reference for step in steps[:2]] == ["a|b\\", "c\\"]


@only_on_windows
def test_drive_letters():
    here = Path.cwd()
    for name in ("in/cats/é.png", "in/dogs/b.png"):
        save(name, PICTURE)
    Path("list.txt").write_text(f"{here}\\in\\cats\\é.png\nin\\dogs\\b.png\n", "utf-8")
    cli("minmax", "--files-from", "list.txt", "-o", here / "listed")
    cli("minmax", (here / "in").as_uri(), "-o", f"{here.drive}relative")
    cli("minmax", f"\\\\?\\{here}\\in", "-o", f"\\\\?\\{here}\\long")
    assert names_in("listed") == {"cats/é.png", "dogs/b.png"}
    assert tree("listed") == tree("relative") == tree("long")
    cli("minmax", here / "in/dogs/b.png", "-o", here / "new/one.png")
    np.testing.assert_array_equal(read("new/one.png"), read("listed/dogs/b.png"))

    absent = next(f"{letter}:\\" for letter in "QRSTUVW" if not os.path.exists(f"{letter}:\\"))
    assert absent[:2] in cli("minmax", "in", "-o", f"{absent}out", status=2).err
    Path("list.txt").write_text(f"{here}\\in\\dogs\\b.png\n{absent}a.png\n", "utf-8")
    assert "one drive" in cli("minmax", "--files-from", "list.txt", "-o", "two", status=2).err
    Path("list.txt").write_text("in\\cats\\é.png\n", "cp850")
    assert "save it as UTF-8" in cli("minmax", "--files-from", "list.txt", "-o", "two", status=2).err
