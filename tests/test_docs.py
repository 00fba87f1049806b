"""Every command and program that the README and the docs show runs, and their links lead somewhere."""

import ast
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from stained import he_tile
from support import PROJECT, cli, noise, save, save_all

from imnorm.api.declarations import FUNCTIONS

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# Each layer, and those that it may import beside the modules of `SHARED`.
LAYERS = {
    "kernels": "",
    "io": "kernels",
    "steps": "kernels",
    "engine": "steps kernels io",
    "plots": "engine steps kernels io",
    "export": "engine steps kernels io",
    "api": "engine plots export steps kernels io",
    "cli": "api",
}
SHARED = {"errors", "extras", "report", "settings", "system", "version"}


def quickened(script):
    """Set-up is left to .ci/run, and `warm` to its own test. The benchmark does a sample of its work."""
    script = re.sub(r"^python3 -m venv .*\n|^imnorm warm\n", "", script, flags=re.MULTILINE)
    benchmark = shlex.quote(str(PROJECT / "scripts" / "benchmark.py"))
    return re.sub(
        r"python scripts/benchmark.py.*",
        f"python {benchmark} jobs --only stats --share 0.001 --runs 1 --work work",
        script,
    )


@each_page
def test_the_examples_run(page, example_files, request, monkeypatch):
    text, names = page.read_text(), {}
    monkeypatch.setattr("imnorm.api.declarations.FUNCTIONS", {**FUNCTIONS})  # An example registers a step.
    if "s3://" in text:
        request.getfixturevalue("bucket")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        assert language in ("sh", "powershell", "python", "text", "json")
        if language == "python":
            exec(code, names)
        elif language == "sh":
            result = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", quickened(code)], capture_output=True, text=True
            )
            assert result.returncode == 0, f"{code}\n{result.stderr}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {name}#{anchor}"
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


def test_the_reference_is_up_to_date():
    script = runpy.run_path(str(PROJECT / "scripts" / "make_reference.py"))
    assert script["PAGE"].read_text() == script["page"](), "run scripts/make_reference.py"


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    imported = set()
    for path in (PROJECT / "imnorm" / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("imnorm"):
                imported |= {f"{node.module}.{name.name}".split(".")[1] for name in node.names}
    assert imported - {*SHARED, *LAYERS[layer].split()} == {layer}


def recommended_recipes():
    table = (PROJECT / "docs" / "recipes.md").read_text().partition("## Whitening")[0]
    recipes = re.findall(r"^\| .*? \| `(.*?)` \|", table, re.MULTILINE)
    return [recipe.replace("\\|", "|") for recipe in recipes if "NAME" not in recipe]


@pytest.mark.parametrize("recipe", recommended_recipes())
def test_the_recommended_recipes_run(recipe):
    save("flat.tif", noise((16, 16)) // 2 + 100)
    save("like_this.png", noise((16, 16)))
    save("well_stained.png", he_tile())
    pictures = [he_tile()] * 3 if recipe.startswith("stain") else noise((3, 16, 16))
    assert cli("run", recipe, save_all("in", pictures), "-o", "out", "--json").json["written"] == 3


def test_instance_norm_is_pytorchs():
    torch = pytest.importorskip("torch")
    maps = noise((3, 4, 5, 5), np.float32)
    cli("bn", "--batch-size", 1, "--layout", "nchw", save("x.npy", maps), "-o", "y.npy")
    expected = torch.nn.InstanceNorm2d(4)(torch.from_numpy(maps)).numpy()
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-5)
