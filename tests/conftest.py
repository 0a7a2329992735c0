import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def dask_client():
    """A client of two worker processes on loopback. Use it `with dask_client.as_current()`."""
    from distributed import Client, LocalCluster

    options = {
        "host": "127.0.0.1",
        "threads_per_worker": 1,
        # Even without a dashboard the scheduler serves HTTP, by default on a fixed port.
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        LocalCluster(n_workers=2, processes=True, scheduler_port=0, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
