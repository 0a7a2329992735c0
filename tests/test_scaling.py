"""The same answers on every joblib backend, and installations that share or lack a cache."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn import clone, config_context, get_config
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

import skpenal
from skpenal._data.parallel import map_tasks
from skpenal._solver.jit import NOTICE
from skpenal.datasets import make_endogenous, make_grouped_survival, make_review_panel


def folds(**options):
    X, y, _ = make_grouped_survival(80)
    return skpenal.CoxAdaptiveElasticNet(cv=3, alphas=30, **options).fit(X, y).coef_


def resamples(**options):
    X, y, _ = make_grouped_survival(80, n_noise=10)
    selector = skpenal.StabilitySelection(skpenal.SPACLassoGLM(criterion="aic"), 6, **options)
    return selector.fit(X, np.log(y["time"])).frequencies_


def bootstraps(**options):
    panel = make_review_panel(20)
    model = skpenal.ConvexEMEvaluator(n_bootstrap=60, **options).fit(panel.X, panel.y)
    return model.summary()["weight_lower"].to_numpy()


def column_blocks(**options):
    data = make_endogenous(300, 20_000, 30)
    screener = skpenal.IVPartialLinearScreener(method="marginal", n_features_to_select=1, **options)
    return screener.fit(data.X, data.y, Z=data.Z, u=data.u).scores_


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.filterwarnings("ignore::skpenal.exceptions.InferenceWarning")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["threading", "loky", "multiprocessing", "dask"])
@pytest.mark.parametrize("work", [folds, resamples, bootstraps, column_blocks])
def test_every_backend_gives_the_same_result_and_a_bar(work, backend, request, capsys):
    expected = work()
    with ExitStack() as stack:
        if backend == "dask":
            client = request.getfixturevalue("dask_client")
            before = tasks_done(client)
            stack.enter_context(client.as_current())
        stack.enter_context(parallel_config(backend=backend))
        assert_allclose(work(n_jobs=2, verbose=1), expected, rtol=1e-9, atol=1e-12)
    assert "100%" in capsys.readouterr().err
    if backend == "dask":
        assert tasks_done(client) > before


def blas_threads():
    """Return the thread counts, less that of the BLAS without threads that cvxpy's SCS loads."""
    pools = [pool for pool in threadpool_info() if pool.get("threading_layer") != "disabled"]
    return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}


def in_two_workers(function):
    return map_tasks(function, [(), ()], n_jobs=2, verbose=0, description="")


@pytest.mark.skipif(not blas_threads(), reason="threadpoolctl cannot see this BLAS, as on macOS")
def test_worker_threads_share_the_blas_threads():
    with threadpool_limits(2):
        assert in_two_workers(blas_threads) == [{1}, {1}]
        assert blas_threads() == {2}


def test_a_blas_that_threadpoolctl_does_not_list(monkeypatch):
    unlisted = ThreadpoolController().select(user_api="none")
    monkeypatch.setattr("skpenal._data.parallel.ThreadpoolController", lambda: unlisted)
    assert in_two_workers(int) == [0, 0]


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_run_under_the_callers_settings(backend):
    with parallel_config(backend=backend), config_context(working_memory=7):
        assert in_two_workers(lambda: get_config()["working_memory"]) == [7, 7]
        with pytest.raises(UserWarning, match="an error here"):
            in_two_workers(lambda: warnings.warn("an error here", stacklevel=1))


@pytest.fixture
def hasty_threads():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


def test_threads_leave_the_warning_filters_alone(hasty_threads):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 3)), columns=["y", "a", "b"])
    model = skpenal.FormulaModel("y ~ scale(a) + b.fillna(0)", skpenal.SPACLassoGLM(alpha=0.01))
    expected = model.fit(frame).predict(frame)
    filters, entries = warnings.filters, list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: clone(model).fit(frame).predict(frame), range(40)))
    assert_allclose(results, [expected] * 40)
    skpenal.StabilitySelection(model.estimator, 40, n_jobs=4).fit(frame[["a", "b"]], frame["y"])
    assert warnings.filters is filters
    assert warnings.filters == entries


def test_a_path_too_large_for_memory_is_refused():
    X, y = np.random.default_rng(0).normal(size=(9, 20_000)), np.arange(9.0)
    message = "100,000,000 alphas on 20,000 columns.*GiB"
    with pytest.raises(ValueError, match=message):
        skpenal.glm_path(X, y, alphas=10**8)
    with pytest.raises(ValueError, match=message):
        skpenal.SPACLassoGLM(alphas=10**8).fit(X, y)


def test_a_change_in_a_callee_or_a_constant_recompiles_the_caller(tmp_path):
    header = "from skpenal._solver.jit import kernel\n"
    (tmp_path / "middle.py").write_text(
        header + "from leaf import leaf\n@kernel\ndef middle(): return leaf()"
    )
    (tmp_path / "top.py").write_text(
        header + "from middle import middle\nfrom size import N\n@kernel\n"
        "def top(): return N * middle()"
    )
    code = "import sys; sys.path.append('.'); from top import top; "
    code += "print(top(), len(top.stats.cache_hits))"
    outputs = []
    for leaf, size in [(1, 1), (1, 1), (2, 1), (2, 3)]:
        (tmp_path / "leaf.py").write_text(header + f"@kernel\ndef leaf(): return {leaf}")
        (tmp_path / "size.py").write_text(f"N = {size}")
        outputs.append(subprocess.check_output([sys.executable, "-Bc", code], cwd=tmp_path).split())
    assert np.array(outputs, int).tolist() == [[1, 0], [1, 1], [2, 0], [6, 0]]


FIT = (
    "import skpenal; [getattr(skpenal, name) for name in skpenal.__all__]; "
    "print(skpenal.glm_path([[1.0], [2], [3]], [2, 4, 6], alphas=[0]).coefs[0, 0])"
)


def start(environment, code=FIT, **options):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA")} | environment
    return subprocess.Popen(
        [sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, **options
    )


DEFAULT_FIT = """
import gc, numba, numpy as np, skpenal
[getattr(skpenal, name) for name in skpenal.__all__]
X = np.random.default_rng(0).normal(size=(60, 8))
skpenal.SPACLassoGLM().fit(X, X[:, 0] + X[::-1, 1])
assert gc.isenabled()
for found in gc.get_objects():
    if type(found) is numba.core.registry.CPUDispatcher and found.__module__.startswith("skpenal"):
        print(*[f"{found.__module__}.{found.__name__}"] * len(found.stats.cache_misses))
"""


def test_a_first_fit_says_once_that_it_compiles_and_compiles_only_its_own_kernels(tmp_path):
    options = {"stderr": subprocess.PIPE, "text": True}
    (compiled, first), (again, second) = (
        start({"NUMBA_CACHE_DIR": str(tmp_path)}, DEFAULT_FIT, **options).communicate()
        for _ in range(2)
    )
    assert (first, second, again.split()) == (NOTICE + "\n", "", [])
    assert "_standardize_rows" in compiled
    unused = "group|quadratic|newton|_columns|tiles|exponential|glm|survival|screen|evaluation"
    assert not re.search(unused, compiled)
    repeated = {name.split(".")[-1] for name, n in Counter(compiled.split()).items() if n > 1}
    assert repeated == {"combine", "correlate"}  # the two loops over X, in both precisions


def test_processes_that_start_together_on_an_empty_cache(tmp_path):
    processes = [start({"NUMBA_CACHE_DIR": str(tmp_path)}) for _ in range(3)]
    assert [float(process.communicate()[0]) for process in processes] == pytest.approx([2] * 3)
    assert list(tmp_path.rglob("*.nbi"))
    assert float(start({"NUMBA_CACHE_DIR": str(tmp_path)}).communicate()[0]) == pytest.approx(2)


@pytest.mark.skipif(sys.platform == "win32", reason="its user cache ignores the environment")
def test_an_installation_where_no_cache_can_be_written(tmp_path):
    copy = tmp_path / "skpenal"
    shutil.copytree(
        Path(skpenal.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file in the place of each cache folder stops every user, where permissions spare root.
    for package in copy.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    blocked = str(copy / "__pycache__")
    process = start({"HOME": blocked, "XDG_CACHE_HOME": blocked}, cwd=tmp_path)
    assert float(process.communicate()[0]) == pytest.approx(2)
    assert not list(tmp_path.rglob("*.nbi"))
