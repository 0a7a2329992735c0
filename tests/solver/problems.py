"""Simulated problems, and their optimality conditions written out from the definitions."""

import numpy as np
from scipy import sparse
from scipy.special import expit
from sksurv.util import Surv

from skpenal import cox_path, glm_path

MODELS = ["gaussian", "binomial", "poisson", "gamma", "cox"]


def simulate(model, n, p, seed=0, rho=0.5, density=1.0):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - rho) * rng.standard_normal((n, p)) + np.sqrt(rho) * rng.standard_normal((n, 1))
    X *= rng.random((n, p)) < density
    eta = X[:, :3] @ np.array([1.0, -0.7, 0.5])[:p]
    if model == "cox":
        time = np.ceil(10 * rng.exponential(np.exp(-eta)))
        return X, Surv.from_arrays(np.arange(n) % 4 < 3, time)
    return X, {
        "gaussian": eta + rng.standard_normal(n),
        "binomial": np.r_[0.0, 1.0, rng.random(n - 2) < expit(eta[2:])],
        "poisson": np.r_[0.0, 1.0, rng.poisson(np.exp(eta[2:] / 2))],
        "gamma": rng.gamma(2, np.exp(eta) / 2),
    }[model]


def fit(model, X, y, **options):
    if model == "cox":
        return cox_path(X, y, ties="breslow", **options)
    return glm_path(X, y, family=model, **options)


def residuals(model, y, eta, w):
    if model == "cox":
        at_risk = y["time"] >= y["time"][y["event"], None]
        logs = np.where(at_risk & (w > 0), eta, -1e300)
        shares = w * np.exp(logs - logs.max(axis=1, keepdims=True))
        return (
            w[y["event"]] @ (shares / shares.sum(axis=1, keepdims=True).clip(1e-300))
            - w * y["event"]
        )
    if model == "gamma":
        return w * (1 - y * np.exp(-eta))
    return w * ({"gaussian": lambda e: e, "binomial": expit, "poisson": np.exp}[model](eta) - y)


def kkt(model, X, y, path, l1_ratio=1.0, sample_weight=None, offset=0.0, **options):
    X = X.toarray() if sparse.issparse(X) else X.astype(float)
    w = np.ones(len(X)) if sample_weight is None else sample_weight
    w = w / w.sum()
    centred = X - w @ X
    scale = np.sqrt(w @ centred**2) if options.get("standardize", True) else 1.0
    factor = options.get("penalty_factor", np.ones(X.shape[1]))
    used = np.isfinite(factor) & (w @ centred**2 > 1e-20)
    assert not path.coefs[:, ~used].any()
    scale, factor = np.where(used, scale, 1), np.where(used, factor, 1)
    worst = 0.0
    for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        r = residuals(model, y, X @ coef + intercept + offset, w)
        l1 = alpha * l1_ratio * factor * options.get("l1_weights", 1.0)
        slope = r @ centred / scale + alpha * (1 - l1_ratio) * factor * coef * scale
        gap = np.where(coef != 0, abs(slope + l1 * np.sign(coef)), abs(slope) - l1)
        worst = max(worst, (gap / np.where(l1 > 0, l1, alpha))[used].max(), abs(r.sum()) / alpha)
    return worst
