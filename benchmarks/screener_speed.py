"""Time and memory of IVPartialLinearScreener beside scikit-learn's f_regression.

``python benchmarks/screener_speed.py`` screens a million columns, and needs about 14 GB, most of
it for f_regression. With the argument ``scaling`` it multiplies each dimension by ten instead, and
with ``tall`` the rows of a narrow table.
"""

import sys
import time
import tracemalloc

import numpy as np
from sklearn.feature_selection import f_regression
from threadpoolctl import threadpool_limits

from skpenal import IVPartialLinearScreener
from skpenal.datasets import make_endogenous


def simulate(n_rows, n_columns, n_instruments):
    """Return the standard design in single precision, padded with columns of noise."""
    data = make_endogenous(n_rows, 1000, n_instruments)
    X = np.empty((n_rows, n_columns), dtype=np.float32)
    np.random.default_rng(1).random(out=X, dtype=np.float32)
    X[:, :1000] = data.X
    return X, data.y, {"Z": data.Z.astype(np.float32), "u": data.u}


def seconds(function, *arguments, **keywords):
    """Return the better of two times."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        function(*arguments, **keywords)
        times.append(time.perf_counter() - start)
    return min(times)


def million_columns(screener):
    X, y, extras = simulate(1000, 1_000_000, 10_000)
    ours, theirs = seconds(screener.fit, X, y, **extras), seconds(f_regression, X, y)
    tracemalloc.start()
    screener.fit(X, y, **extras)
    peak = tracemalloc.get_traced_memory()[1]
    print(f"screener {ours:.2f} s, f_regression {theirs:.2f} s, ratio {ours / theirs:.2f}")
    print(f"peak memory beyond the input: {peak / 1e9:.2f} GB")
    print(f"worst rank of a true predictor: {screener.ranking_[:5].max()}")


def scaling(screener):
    base = None
    for shape in [
        (1000, 50_000, 1000),
        (10_000, 50_000, 1000),
        (1000, 500_000, 1000),
        (1000, 50_000, 10_000),
    ]:
        X, y, extras = simulate(*shape)
        elapsed = seconds(screener.fit, X, y, **extras)
        base = base or elapsed
        print(f"rows, columns, instruments {shape}: {elapsed:.2f} s, {elapsed / base:.1f} x")


def tall(screener):
    base = None
    for n_rows in [100_000, 1_000_000]:
        data = make_endogenous(n_rows, 20, 30)
        elapsed = seconds(screener.fit, data.X, data.y, Z=data.Z, u=data.u)
        base = base or elapsed
        print(f"{n_rows} rows, 20 columns, 30 instruments: {elapsed:.2f} s, {elapsed / base:.1f} x")


if __name__ == "__main__":
    screener = IVPartialLinearScreener()
    X, y, extras = simulate(400, 1000, 100)
    with threadpool_limits(1):
        screener.fit(X, y, **extras)  # loads the compiled kernels
        tables = {"": million_columns, "scaling": scaling, "tall": tall}
        tables["".join(sys.argv[1:])](screener)
