"""Accuracy, interval coverage, held-out reliability and speed of ConvexEMEvaluator.

python benchmarks/evaluator.py accuracy [--repeats 200]
python benchmarks/evaluator.py coverage [--repeats 100]
python benchmarks/evaluator.py reliability FILE.csv OBJECT CRITERION [CRITERION ...]
python benchmarks/evaluator.py speed
"""

import argparse
import timeit

import numpy as np
import pandas as pd
from scipy.stats import rankdata, spearmanr
from sklearn.model_selection import GroupKFold, cross_val_score

from skpenal import ConvexEMEvaluator
from skpenal.datasets import make_review_panel

EQUAL = {"noise": [1.0] * 5, "leniency": 0}
DESIGNS = {
    "default": {},
    "2 to 6 ratings": {"ratings_per_object": (2, 6)},
    "15% of marks missing": {"missing": 0.15},
    "leniency 0.5": {"leniency": 0.5},
    "100 raters": {"n_raters": 100},
    "20 objects, 8 raters": {"n_objects": 20, "n_raters": 8},
    "no leniency": {"leniency": 0},
    "equal noise, no leniency": EQUAL,
    "the same, 20 objects": {**EQUAL, "n_objects": 20, "n_raters": 8},
}


def accuracy(repeats):
    """Mean of 1 - Spearman correlation with the true scores."""
    rows = {}
    for name, design in DESIGNS.items():
        losses = []
        for seed in range(repeats):
            panel = make_review_panel(**design, random_state=seed)
            marks = panel.X.groupby(panel.y)
            estimates = [
                marks.sum().sum(axis=1) / marks.count().sum(axis=1),
                ConvexEMEvaluator().fit(panel.X, panel.y).scores_,
                ConvexEMEvaluator().fit(panel.X, panel.y, rater=panel.rater).scores_,
            ]
            losses.append([1 - spearmanr(panel.scores, s).statistic for s in estimates])
        rows[name] = np.mean(losses, axis=0)
    table = pd.DataFrame(rows, index=["plain mean", "weights only", "with rater"]).T
    return table.assign(ratio=table["with rater"] / table["plain mean"]).round(4)


def population_weights(n_objects=100, n_raters=20, **design):
    """The weights of a panel 500 times as large, in which each rater has as much to do."""
    panel = make_review_panel(500 * n_objects, 500 * n_raters, **design, random_state=10**6)
    return ConvexEMEvaluator().fit(panel.X, panel.y, rater=panel.rater).weights_


def coverage(repeats):
    """Per cent of 90% intervals that hold the truth."""
    rows = {}
    for name, design in DESIGNS.items():
        hits, weights = [], population_weights(**design)
        for seed in range(repeats):
            panel = make_review_panel(**design, random_state=seed)
            fit = ConvexEMEvaluator(n_bootstrap=200, random_state=seed)
            fit.fit(panel.X, panel.y, rater=panel.rater)
            scores = fit.scores_[:, None] + np.outer(fit.std_errors_, [-1.645, 1.645])
            pairs = [
                (weights, fit.weight_intervals_),
                (panel.scores, scores),
                (rankdata(-panel.scores), fit.rank_intervals_),
            ]
            hits.append([np.mean((ends[:, 0] <= v) & (v <= ends[:, 1])) for v, ends in pairs])
        rows[name] = 100 * np.mean(hits, axis=0)
    return pd.DataFrame(rows, index=["weights", "scores", "ranks"]).T.round(1)


def reliability(file, column, criteria):
    """Mean intraclass correlation on held-out objects, over 10 shuffles of 5 folds."""
    frame = pd.read_csv(file)
    X, y = frame[criteria], frame[column]
    equal = (1 / len(criteria),) * 2
    estimators = {
        "default": ConvexEMEvaluator(),
        "standardize=False": ConvexEMEvaluator(standardize=False),
        "equal weights, raw": ConvexEMEvaluator(standardize=False, bounds=equal),
        "equal weights, standardised": ConvexEMEvaluator(bounds=equal),
    }
    folds = [
        fold
        for seed in range(10)
        for fold in GroupKFold(5, shuffle=True, random_state=seed).split(X, groups=y)
    ]
    scores = {name: cross_val_score(fit, X, y, cv=folds).mean() for name, fit in estimators.items()}
    return pd.Series(scores).round(5)


def best_time(function, repeats):
    return min(timeit.repeat(function, number=1, repeat=repeats))


def time_panel(n_rows, n_criteria, n_objects, n_raters=0, missing=0.0, text=False):
    rng = np.random.default_rng(0)
    y = rng.integers(n_objects, size=n_rows)
    marks = rng.normal(5, 1, n_objects)[y, None] + rng.standard_normal((n_rows, n_criteria))
    rater = None
    if n_raters:
        rater = rng.integers(n_raters, size=n_rows)
        marks += rng.standard_normal(n_raters)[rater, None]
    if missing:
        marks[rng.random(marks.shape) < missing] = np.nan
    X, y = pd.DataFrame(marks), pd.Series(y).astype(str if text else int)
    repeats = 1 if n_rows > 10_000 and (n_raters or missing) else 5
    fit = best_time(lambda: ConvexEMEvaluator().fit(X, y, rater=rater), repeats)
    mean = best_time(lambda: X.groupby(y).mean(), repeats)
    return {"fit": fit, "group-by mean": mean, "ratio": fit / mean}


def speed():
    """Seconds for a fit and for a pandas group-by mean of the same frame, in shuffled order."""
    rows = {
        "400 x 5, 100 objects": time_panel(400, 5, 100),
        "400 x 5, 20 raters, 5% missing": time_panel(400, 5, 100, 20, 0.05),
        "1e6 x 20, 1,000 objects": time_panel(10**6, 20, 1000),
        "1e6 x 20, 200,000 objects": time_panel(10**6, 20, 200_000),
        "the same, text ids": time_panel(10**6, 20, 200_000, text=True),
        "1e6 x 20, 200 raters": time_panel(10**6, 20, 200_000, 200),
        "1e6 x 20, 50,000 raters": time_panel(10**6, 20, 200_000, 50_000),
        "1e6 x 20, 5% missing": time_panel(10**6, 20, 200_000, missing=0.05),
    }
    return pd.DataFrame(rows).T.round(4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    for table, repeats in ((accuracy, 200), (coverage, 100), (reliability, 0), (speed, 0)):
        command = commands.add_parser(table.__name__, help=table.__doc__.replace("%", "%%"))
        command.set_defaults(table=table)
        if repeats:
            command.add_argument("--repeats", type=int, default=repeats)
        if table is reliability:
            command.add_argument("file")
            command.add_argument("column", help="the column that names the objects")
            command.add_argument("criteria", nargs="+")
    arguments = vars(parser.parse_args())
    print(arguments.pop("table")(**arguments).to_string())
