import pytest

import imnorm
from imnorm.kernels import catalogue


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Every test runs in an empty folder of its own, with the usual number of threads."""
    monkeypatch.chdir(tmp_path)
    imnorm.set_jobs()


@pytest.fixture(autouse=True, scope="session")
def warm_would_have_covered_every_test():
    yield
    used = {(kernel, signature) for kernel in catalogue.KERNELS for signature in kernel.loaded}
    unlisted = [(kernel.__name__, signature) for kernel, signature in used - set(catalogue.variants())]
    assert not unlisted, "add these to kernels/catalogue.py"
