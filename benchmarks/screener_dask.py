"""Screen a Zarr array four times the workers' memory, and restart a worker midway.

Run ``python benchmarks/screener_dask.py``. It writes 5 GB to a temporary folder and deletes it,
and needs as much memory for the in-memory ranking that it compares with.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory

import dask.array as da
import numpy as np
import zarr
from distributed import Client, LocalCluster
from screener_speed import simulate

from skpenal import IVPartialLinearScreener

N_WORKERS, MEMORY_LIMIT = 2, 600_000_000
SHAPE, CHUNKS = (1000, 1_250_000), (1000, 5000)


def blocks_scanned(dask_scheduler):
    prefix = dask_scheduler.task_prefixes.get("scan_block")
    return prefix.state_counts["memory"] if prefix else 0


def screen_on_cluster(folder, y, extras):
    """Return the screener, fitted while a worker and the scores that it holds are lost."""
    X = da.from_zarr(folder)
    options = {
        "host": "127.0.0.1",
        "threads_per_worker": 1,
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        LocalCluster(n_workers=N_WORKERS, memory_limit=MEMORY_LIMIT, **options) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor(1) as thread,
    ):
        fit = thread.submit(IVPartialLinearScreener().fit, X, y, **extras)
        while (done := client.run_on_scheduler(blocks_scanned)) < X.npartitions // 2:
            if fit.done():
                raise RuntimeError("The fit ended before the restart.") from fit.exception()
            time.sleep(0.05)
        client.restart_workers([next(iter(client.nthreads()))])
        print(f"restarted a worker after {done} of {X.npartitions} chunks")
        return fit.result()


if __name__ == "__main__":
    X, y, extras = simulate(*SHAPE, 1000)
    print(f"{X.nbytes / 1e9:.1f} GB, {X.nbytes / N_WORKERS / MEMORY_LIMIT:.1f} x the memory limit")
    expected = IVPartialLinearScreener().fit(X, y, **extras)
    with TemporaryDirectory() as folder:
        zarr.create_array(folder, data=X, chunks=CHUNKS, compressors=None)
        del X
        screener = screen_on_cluster(folder, y, extras)
    np.testing.assert_allclose(screener.coef_, expected.coef_)
    np.testing.assert_array_equal(screener.ranking_, expected.ranking_)
    print(f"all {SHAPE[1]:,} ranks equal the in-memory ones")
