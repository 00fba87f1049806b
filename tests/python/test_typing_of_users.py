"""A user's program type-checks against the package, and its mistakes do not."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import imnorm

PROGRAM = """
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import imnorm
from imnorm.sklearn import Normalizer

x = np.zeros((4, 8, 8, 3), np.uint8)
y: NDArray[np.float32] = imnorm.lcn(x, window=9, layout="nhwc", dtype=np.float32)
imnorm.minmax([[1.0, 2.0]], range=(0, 1), out=y)
model: imnorm.Model = imnorm.fit("gcn | zca", Path("train").glob("*.png"), sample=100)
model.save(Path("zca.npz"))
imnorm.load("zca.npz")(x, inverse=True).mean()
imnorm.stats(x)["mean"]
Normalizer("gcn", shape=(8, 8)).fit(x).transform(x).mean()
imnorm.lcn(x, window="wide")  # wrong
imnorm.gcn(x, layot="nhwc")  # wrong
imnorm.lcm(x)  # wrong
model.recipe + 1  # wrong
"""


def test_a_users_program_under_mypy_strict(request):
    pytest.importorskip("mypy", reason="needs the lint extra")
    Path("program.py").write_text(PROGRAM)
    # A package that is found on the path counts as installed, so mypy reads it only if it has py.typed.
    installed = Path("site").resolve()
    installed.mkdir()
    (installed / "imnorm").symlink_to(Path(imnorm.__file__).parent)
    Path("mypy.ini").write_text(
        "[mypy]\n[mypy-sklearn.*,numba.*,PIL.*,onnx.*,dask.*,distributed.*]\nfollow_imports = skip\n"
    )
    cache = request.config.cache.mkdir("mypy") if hasattr(request.config, "cache") else "cache"
    report = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, "program.py"],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(installed)},
    ).stdout
    wrong = {str(number) for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(re.findall(r"program.py:(\d+): error", report)) == wrong, report
