"""What a formula costs beside the estimator: run ``python benchmarks/formula.py``."""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from skpenal import FormulaModel, SPACLassoGLM


class NoModel(BaseEstimator):
    """Takes the matrix and does nothing, which leaves the formula's own time."""

    def fit(self, X, y):
        return self


def median_times(*jobs, repeats=5):
    """Time the jobs in turn, so that a drift in the machine's speed reaches them alike."""
    times = np.empty((repeats + 1, len(jobs)))
    for repeat, k in np.ndindex(times.shape):
        start = time.perf_counter()
        jobs[k]()
        times[repeat, k] = time.perf_counter() - start
    return np.median(times[1:], axis=0)


def frames(n_rows, n_columns):
    """Yield one table in pandas' two layouts."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((n_columns + 1, n_rows))
    values[-1] += values[:5].sum(axis=0)
    names = [*(f"x{j}" for j in range(n_columns)), "y"]
    yield "one block", pd.DataFrame(values.T, columns=names, copy=False)
    yield "as read_csv", pd.DataFrame(dict(zip(names, values, strict=True)), copy=False)


def wide():
    print("Matrix of 500 x 20,000 through '.', seconds")
    for layout, df in frames(500, 20_000):
        model = FormulaModel("y ~ .", NoModel())
        plain, formula = median_times(df.to_numpy, lambda df=df, model=model: model.fit(df))
        print(f"  {layout:12} formula {formula:.3f}  to_numpy {plain:.3f}")
    model = FormulaModel("y ~ " + " + ".join(df.columns[:8000]), NoModel())
    start = time.perf_counter()
    model.fit(df)
    print(f"  8,000 terms written out {time.perf_counter() - start:.3f}")


def tall():
    print("Default fit on 1,000,000 x 20, seconds")
    for layout, df in frames(1_000_000, 20):
        X, y = df.iloc[:, :-1], df["y"]
        direct, formula = median_times(
            lambda X=X, y=y: SPACLassoGLM().fit(X, y),
            lambda df=df: FormulaModel("y ~ .").fit(df),
            repeats=9,
        )
        print(
            f"  {layout:12} formula {formula:.3f}  direct {direct:.3f}  {formula / direct - 1:+.0%}"
        )


def tall_and_untidy():
    print("The same, where the matrix must be built; 'by hand' uses pandas, then fits")
    rng = np.random.default_rng(0)
    df = list(frames(1_000_000, 20))[1][1]
    for label, column, prepare in [
        ("1% gaps", df["x9"].mask(rng.random(len(df)) < 0.01), pd.DataFrame.dropna),
        ("a category", rng.choice(list("abcd"), len(df)), partial(pd.get_dummies, drop_first=True)),
    ]:
        untidy = df.assign(x9=column)
        design = FormulaModel("y ~ .").fit(untidy).design(untidy, "fit")

        def by_hand(prepare=prepare, untidy=untidy):
            X = prepare(untidy)
            y = X.pop("y")
            SPACLassoGLM().fit(X, y)

        formula, direct, manual = median_times(
            lambda untidy=untidy: FormulaModel("y ~ .").fit(untidy),
            lambda design=design: SPACLassoGLM().fit(design.X, design.y),
            by_hand,
        )
        print(
            f"  {label:12} formula {formula:.3f}  ready matrix {direct:.3f}  by hand {manual:.3f}"
        )


def one_row():
    print("Predicting one row, milliseconds")
    rng = np.random.default_rng(0)
    narrow = next(frames(2000, 20))[1]
    mixed = narrow.assign(**{f"g{j}": rng.choice(list("abcdef"), 2000) for j in range(10)})
    for label, formula, df in [
        ("20 numbers", "y ~ .", narrow),
        ("spline, interaction, log", "y ~ bs(x0, df=5) + x1 * g0 + offset(log(x2**2))", mixed),
        ("20 numbers, 10 categories", "y ~ .", mixed),
        ("1,000 numbers", "y ~ .", next(frames(200, 1000))[1]),
        ("20,000 numbers", "y ~ .", next(frames(50, 20_000))[1]),
    ]:
        model = FormulaModel(formula, SPACLassoGLM(alpha=0.5, spac_power=0)).fit(df)
        row, matrix = df.head(1), model.design(df.head(1))
        whole, inner = 1000 * median_times(
            lambda model=model, row=row: model.predict(row),
            lambda model=model, d=matrix: model.estimator_.predict(d.X, **d.arguments),
            repeats=21,
        )
        print(f"  {label:26} {whole:6.1f}, of which the estimator {inner:.1f}")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Dropped")
    wide()
    tall()
    tall_and_untidy()
    one_row()
