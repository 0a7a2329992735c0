"""Simulations behind the Cox and stability selection pages: python benchmarks/claims.py."""

import numpy as np
import pandas as pd
from sksurv.util import Surv

from skpenal import CoxAdaptiveElasticNet, IVPartialLinearScreener, SPACLassoGLM, StabilitySelection
from skpenal.datasets import make_endogenous, make_grouped_survival


def survival(rng, eta):
    return Surv.from_arrays(rng.random(len(eta)) < 0.7, rng.exponential(np.exp(-eta)))


def paper(seed):
    X, y, _ = make_grouped_survival(random_state=seed)
    for ridge, name in ((None, "Lasso"), (2 / 3000, "elastic net")):
        for gamma, kind in ((0, ""), (3, "adaptive ")):
            coef = CoxAdaptiveElasticNet(gamma=gamma, l1_ratio=1, ridge=ridge, cv=5).fit(X, y).coef_
            equal = np.abs(coef[[1, 5]] - coef[[2, 6]]).max() < 1e-6
            yield kind + name, {"x4": coef[3] != 0, "noise": np.mean(coef[7:] != 0), "equal": equal}


def gammas(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((300, 500))
    y = survival(rng, 0.7 * X[:, :6].sum(axis=1))
    for gamma in (0, "auto"):
        support = CoxAdaptiveElasticNet(gamma=gamma).fit(X, y).get_support()
        yield f"gamma={gamma}", {"found": support[:6].sum(), "false": support[6:].sum()}


def noise(seed):
    rng = np.random.default_rng(seed)
    model = CoxAdaptiveElasticNet().fit(
        rng.standard_normal((200, 2000)), survival(rng, np.zeros(200))
    )
    yield "default", {"selected": model.get_support().sum()}


def stability(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((200, 200)) + 0.5 * rng.standard_normal((200, 1))
    eta = X[:, :5] @ [0.8, -0.8, 0.8, -0.8, 0.8]
    data = make_endogenous(400, 300, 50, random_state=seed)
    lasso = SPACLassoGLM(spac_power=0, alpha=0.2)
    cox = CoxAdaptiveElasticNet(gamma=0, l1_ratio=1, alpha=0.08)
    screener = IVPartialLinearScreener(n_features_to_select=10)
    for name, estimator, arguments, rows in (
        ("Gaussian Lasso", lasso, (X, eta + 1.5 * rng.standard_normal(200)), {}),
        ("Cox Lasso", cox, (X, survival(rng, eta)), {}),
        ("screener", screener, (data.X, data.y), {"Z": data.Z, "u": data.u}),
    ):
        selector = StabilitySelection(estimator, 40).fit(*arguments, **rows)
        support = selector.get_support()
        figures = {"found": support[:5].sum(), "false": support[5:].sum()}
        yield name, figures | {"bound": selector.false_selection_bound_}


if __name__ == "__main__":
    for study, replications, statistic in (
        (paper, 50, "mean"),
        (gammas, 20, "mean"),
        (noise, 31, ["median", "mean", "max"]),
        (stability, 20, "mean"),
    ):
        names, rows = zip(
            *(row for seed in range(replications) for row in study(seed)), strict=True
        )
        table = pd.DataFrame(rows, names).astype(float).groupby(level=0, sort=False).agg(statistic)
        print(f"{study.__name__}, {replications} replications\n{table.round(3)}", flush=True)
