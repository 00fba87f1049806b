import pytest


@pytest.fixture(scope="module")
def cluster(bucket, tmp_path_factory):
    """Two worker processes, which know the S3 server and have another working folder than the tests."""
    from distributed import Client, LocalCluster

    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("workers"))
        workers = LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **local)
    with workers, Client(workers, set_as_default=False) as client:
        yield client
