import pytest

import imnorm


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Every test runs in an empty folder of its own, with the usual number of threads."""
    monkeypatch.chdir(tmp_path)
    imnorm.set_jobs()
