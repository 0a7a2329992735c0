"""How well four screens rank five true predictors, and how well their effects are recovered.

Run ``python benchmarks/screener_accuracy.py [replications]``; the default is 50.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LinearRegression

from skpenal import IVPartialLinearScreener
from skpenal.datasets import make_endogenous

DESIGNS = {
    "200, 1000, 100": ((200, 1000, 100), {}),
    "400, 1000, 100": ((400, 1000, 100), {}),
    "400, 2000, 500": ((400, 2000, 500), {}),
    "400, 2000, 2000": ((400, 2000, 2000), {}),
    "genotypes": ((400, 1000, 100), {"instruments": "genotype", "correlation": 0.5}),
    "correlated 0.8": ((400, 1000, 100), {"correlation": 0.8}),
    "weak 0.5": ((400, 1000, 100), {"strength": 0.5}),
    "weak 0.25": ((400, 1000, 100), {"strength": 0.25}),
    "measurement error": ((400, 1000, 100), {"measurement_error": True}),
    "the same, 200 rows": ((200, 1000, 100), {"measurement_error": True}),
    "15 instruments": ((400, 1000, 15), {}),
    "no endogeneity": ((400, 1000, 100), {"confounding": 0}),
    "no endogeneity, weak 0.25": ((400, 1000, 100), {"confounding": 0, "strength": 0.25}),
}


def worst_ranks(data):
    """Return each screen's rank of the worst true predictor."""
    X, y = data.X, data.y
    marginal = IVPartialLinearScreener(method="marginal", n_features_to_select=1)
    rankings = {
        "SelectKBest": rankdata(-SelectKBest(f_regression).fit(X, y).scores_),
        "partial linear": marginal.fit(X, y, u=data.u).ranking_,
        "marginal": marginal.fit(X, y, Z=data.Z, u=data.u).ranking_,
        "joint": IVPartialLinearScreener().fit(X, y, Z=data.Z, u=data.u).ranking_,
    }
    return {name: ranking[data.coef != 0].max() for name, ranking in rankings.items()}


def effect_errors(data):
    """Return the largest error of any coefficient, from three ways of estimating them."""
    p, q = data.X.shape[1], data.Z.shape[1]
    table = np.column_stack([data.X, data.Z, data.u])
    errors = {}
    for output in ["selected", "instrumented"]:
        screener = IVPartialLinearScreener(slice(p, p + q), p + q, output=output)
        features = screener.fit_transform(table, data.y)
        coef = np.zeros(p)
        coef[screener.get_support(indices=True)] = LinearRegression().fit(features, data.y).coef_
        errors[f"after {output}"] = np.abs(coef - data.coef).max()
    return {"coef_": np.abs(screener.coef_[:p] - data.coef).max(), **errors}


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 50)
    warnings.filterwarnings("ignore", "The (instruments|coefficients|part of y)")
    print("Median rank of the worst true predictor (share of runs with all five in the cut)")
    for name, (shape, options) in DESIGNS.items():
        ranks = pd.DataFrame(
            worst_ranks(make_endogenous(*shape, **options, random_state=seed)) for seed in seeds
        )
        kept = (ranks <= shape[0] / np.log(shape[0])).mean()
        cells = [f"{screen} {ranks[screen].median():g} ({kept[screen]:.0%})" for screen in ranks]
        print(f"{name:26}", *cells, sep=" | ", flush=True)

    print("Median of the largest coefficient error (NaN counts as infinite), 1000 rows")
    for p, q in [(10, 12), (1000, 100), (1000, 2000)]:
        errors = pd.DataFrame(
            effect_errors(make_endogenous(1000, p, q, random_state=seed)) for seed in seeds
        )
        medians = errors.fillna(np.inf).median().round(2).to_dict()
        print(f"{p} predictors, {q} instruments:", medians, flush=True)
