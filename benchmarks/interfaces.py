"""Time what users call, and check memory, scaling and start-up: python benchmarks/interfaces.py.

Name parts on the command line to run only those. Each writes results/interfaces_<part>.csv.
"""

import os
import signal
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from itertools import product
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import numpy as np
import pandas as pd
from cells import ADDED, CORE, Cell, kkt_error, make_data
from paths import RESULTS
from runner import job, timed
from scipy import sparse
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.linear_model import CoxnetSurvivalAnalysis
from sksurv.util import Surv
from threadpoolctl import threadpool_limits

from skpenal import CoxAdaptiveElasticNet, FormulaModel, SPACLassoGLM, cox_path, glm_path


def response(cell, data):
    return Surv.from_arrays(data["y"] > 0, data["time"]) if cell.model == "cox" else data["y"]


def default(cell):
    return CoxAdaptiveElasticNet() if cell.model == "cox" else SPACLassoGLM(cell.model)


def plain(cell, **options):
    """Return the estimator that fits glmnet's model."""
    off = {"gamma": 0} if cell.model == "cox" else {"spac_power": 0}
    return default(cell).set_params(**{"l1_ratio": cell.l1_ratio, **off, **options})


def path(cell, data):
    options = {"alphas": data["alphas"], "l1_ratio": cell.l1_ratio}
    if cell.model == "cox":
        return cox_path(data["X"], response(cell, data), **options)
    return glm_path(data["X"], data["y"], family=cell.model, **options)


def fit_seconds(model, *arguments):
    return timed(lambda: model.fit(*arguments))[0]


def cross_validation():
    """Five folds beside cv.glmnet at its default tolerance, on one whole grid and on their own."""
    for cell, l1_ratio in [
        *((CORE[k], 1.0) for k in (0, 1, 3, 4, 6, 7, 9, 10)),
        *((CORE[k], 0.5) for k in (0, 1, 2, 3, 5, 10, 11)),
    ]:
        data = make_data(cell)
        grid = data.pop("alphas") * cell.l1_ratio / l1_ratio
        data["folds"] = np.arange(cell.n) % 5
        model = plain(cell, l1_ratio=l1_ratio, criterion="cv", cv=PredefinedSplit(data["folds"]))
        for name, alphas in (("shared", {"alphas": grid}), ("own", {})):
            model.set_params(alphas=alphas.get("alphas", 100))
            ours = fit_seconds(model, data["X"], response(cell, data))
            with job(data | alphas, cell.model, l1_ratio, standardize=True) as run:
                peer = run("glmnet", cap=30)
                close = cell.n == 200 and name == "shared"
                tight = run("glmnet", tight=True, cap=30).seconds if close else np.nan
            yield {
                "cell": cell,
                "model": cell.model,
                "l1_ratio": l1_ratio,
                "grid": name,
                "seconds": ours,
                "cv.glmnet": peer.seconds,
                "status": peer.status,
                "gain": peer.seconds / ours,
                "tight_gain": tight / ours,
            }
            if cell.n > 200:  # the larger cells take the shared grid only
                break


def calls():
    """Seconds through each interface, on shapes outside the path tables."""
    for n, p in ((150, 50), (400, 3000), (30_000, 100)):
        for name in ("gaussian", "binomial", "cox"):
            cell = Cell(name, n, p, "AR", 0.6, 0.02, seed=7)
            data = make_data(cell)
            X, y, alpha = data["X"], response(cell, data), data["alphas"][50]
            row = {"cell": cell, "model": name, "path": timed(lambda c=cell, d=data: path(c, d))[0]}
            single = plain(cell, alpha=alpha)
            row["one_alpha"] = fit_seconds(single, X, y)
            one = data | {"alphas": np.array([alpha])}
            intercept = np.array([getattr(single, "intercept_", 0.0)])
            row["one_alpha_kkt"] = kkt_error(cell, one, single.coef_[None], intercept)
            with job(one, name, cell.l1_ratio, standardize=True) as run:
                row["glmnet_one_alpha"] = run("glmnet", tight=True, cap=10).seconds

            tuned = default(cell)
            row["default"] = fit_seconds(tuned, X, y)
            frame = pd.DataFrame(X).add_prefix("x").assign(y=data["y"])
            formula = "y ~ ."
            if name == "cox":
                frame, formula = frame.assign(time=data["time"]), "Surv(time, y) ~ ."
            row["formula"] = fit_seconds(FormulaModel(formula, default(cell)), frame)
            steps = make_pipeline(StandardScaler(), single)
            grid = {f"{steps.steps[-1][0]}__alpha": data["alphas"][10:60:10]}
            row["grid_search"] = fit_seconds(GridSearchCV(steps, grid, cv=3), X, y)
            row["predict"] = timed(lambda m=tuned, X=X: m.predict(X))[0]
            if name == "cox":
                peer = CoxnetSurvivalAnalysis(alphas=[alpha], fit_baseline_model=True).fit(X, y)
                for key, model in (("curves", single), ("sksurv_curves", peer)):
                    row[key] = timed(lambda m=model, X=X: m.predict_survival_function(X[:500]))[0]
            yield row


def cores():
    """A cross-validated fit on one core, on two through n_jobs, and on two through BLAS."""
    for cell in (CORE[k] for k in (13, 8, 7, 6, 5, 4, 3, 11, 1)):
        data = make_data(cell)
        model = plain(cell, criterion="cv", cv=5, alphas=data["alphas"])
        rounds = []
        for _ in range(3):  # in turn, so that a slow spell of the machine hits all three
            row = {}
            for key, n_jobs, threads in (("one", 1, 1), ("two_jobs", 2, 2), ("two_threads", 1, 2)):
                with threadpool_limits(threads):
                    model.set_params(n_jobs=n_jobs)
                    row[key] = fit_seconds(model, data["X"], response(cell, data))
            rounds.append(row)
        best = pd.DataFrame(rounds).min()
        yield {"cell": cell, "model": cell.model, **best, "gain": best["one"] / best["two_jobs"]}


def memory():
    """Peak allocation beyond the input, over the size of X."""
    tall = Cell("binomial", 200_000, 50, "AR", 0.5, 0.001)
    sparse_cell = next(cell for cell in ADDED if cell.design == "sparse")
    single = [replace(cell, extra="float32") for cell in (CORE[4], CORE[7])]
    for cell in (*CORE[3:9], *CORE[12:], tall, replace(tall, model="cox"), *single, sparse_cell):
        data = make_data(cell)
        X = data["X"]
        size = X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes
        model = plain(cell, criterion="cv", cv=3)
        row = {"cell": cell, "model": cell.model, "input_mb": size / 1e6}
        measured = [
            ("path", path, (cell, data)),
            ("tuned_fit", model.fit, (X, response(cell, data))),
        ]
        if cell.n > cell.p:
            measured.append(("unpenalised", plain(cell, alpha=0).fit, (X, response(cell, data))))
        for key, call, arguments in measured:
            call(*arguments)  # compiling allocates too
            tracemalloc.start()
            call(*arguments)
            row[key] = tracemalloc.get_traced_memory()[1] / size
            tracemalloc.stop()
        yield row


def rows():
    """The path's time at n and at 10 n rows."""
    for name in ("gaussian", "binomial", "cox"):
        for n, p in ((10_000, 200), (100_000, 50)):
            seconds = []
            for cell in (Cell(name, size, p, "AR", 0.5, 0.001) for size in (n, 10 * n)):
                data = make_data(cell)
                seconds.append(timed(lambda c=cell, d=data: path(c, d))[0])
            yield {
                "model": name,
                "n": n,
                "p": p,
                "seconds": seconds[0],
                "ratio": seconds[1] / seconds[0],
            }


LONG_FIT = """
import numpy as np, skpenal
X = np.random.default_rng(0).standard_normal(({p}, {n})).T
y = X[:, :20].sum(axis=1) + 3 * X[::-1, -1] > 0
model = skpenal.SPACLassoGLM("binomial", criterion="cv", cv=20, n_jobs={n_jobs}, {options})
model.fit(X[:300, :200], y[:300])
print(flush=True)
try:
    while True:
        model.fit(X, y)
except KeyboardInterrupt:
    pass
"""


def interrupt():
    """Seconds from Ctrl-C until the process has ended."""
    for n, p, n_jobs, options in (
        (20_000, 2000, 1, "spac_power=0"),
        (20_000, 2000, 2, "spac_power=0"),
        (1_000_000, 50, 1, ""),
        (500, 20_000, 1, ""),
    ):
        code = LONG_FIT.format(n=n, p=p, n_jobs=n_jobs, options=options)
        process = subprocess.Popen(
            [sys.executable, "-W", "ignore", "-c", code], stdout=subprocess.PIPE
        )
        process.stdout.readline()
        sleep(3)
        start = perf_counter()
        process.send_signal(signal.SIGINT)
        process.communicate()
        yield {"n": n, "p": p, "n_jobs": n_jobs, "seconds": perf_counter() - start}


FIRST_FIT = """
import time, pandas, sklearn
start = time.perf_counter()
import skpenal, skpenal.datasets
X, y, _ = skpenal.datasets.make_grouped_survival({n}, n_noise={p} - 10)
pairs = [j // 2 for j in range({p})]
skpenal.{call}
print(time.perf_counter() - start)
"""


def start_up():
    """Import and a default fit in a new process, on an empty cache and then on a filled one."""
    calls = (
        "SPACLassoGLM().fit(X, X[:, 0] + y['event'])",
        "SPACLassoGLM('binomial').fit(X, y['event'])",
        "CoxAdaptiveElasticNet().fit(X, y)",
        "SPACLassoGLM(feature_groups=pairs).fit(X, X[:, 0] + y['event'])",
    )
    for (n, p), call in product([(150, 50), (500, 1000)], calls):
        with TemporaryDirectory() as cache:
            command = [sys.executable, "-c", FIRST_FIT.format(call=call, n=n, p=p)]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            first, later = (
                float(subprocess.check_output(command, env=environment)) for _ in range(2)
            )
        yield {"call": call.split(".fit")[0], "n": n, "p": p, "first": first, "later": later}


PARTS = [cross_validation, calls, cores, memory, rows, interrupt, start_up]

if __name__ == "__main__":
    for small in CORE[:3]:  # compile the kernels
        sample = make_data(small)
        default(small).fit(sample["X"], response(small, sample))
    for part in PARTS:
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with threadpool_limits(1):
                table = pd.DataFrame(list(part()))
            table.to_csv(
                RESULTS / f"interfaces_{part.__name__}.csv", index=False, float_format="%.4g"
            )
            print(
                part.__doc__,
                table.to_string(index=False, float_format="%.3g"),
                sep="\n",
                flush=True,
            )
