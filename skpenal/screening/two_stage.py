"""Two-stage least squares on profiled columns, with robust variances and first-stage F."""

from typing import NamedTuple

import numpy as np

from skpenal._solver.arrays import Bools, Floats
from skpenal.screening.clusters import Clusters
from skpenal.screening.profile import EXPLAINED, orthonormalize


class NotIdentified(Exception):
    """The data do not determine the coefficients; the message says why."""


class Estimates(NamedTuple):
    """One value of each for every column. Only endogenous columns have F statistics."""

    coef: Floats
    std_err: Floats
    partial_f: Floats
    conditional_f: Floats


def fit_two_stage(
    X: Floats, endogenous: Bools, Z: Floats, y: Floats, clusters: Clusters, spent: float
) -> Estimates:
    """Regress y on X, with Z and the exogenous columns of X as instruments.

    All columns are centred. `spent` is the degrees of freedom that smoothing took beyond that.
    A column that earlier ones explain has coefficient 0 and NaN for the rest.
    """
    estimate = np.zeros(X.shape[1])
    std_err, partial_f, conditional_f = np.full((3, X.shape[1]), np.nan)
    order = np.argsort(endogenous, kind="stable")
    order = order[orthonormalize(X[:, order])[1]]
    n_exogenous = np.count_nonzero(~endogenous[order])
    n_endogenous = len(order) - n_exogenous
    scale = np.linalg.norm(X[:, order], axis=0)
    X = X[:, order] / scale

    basis = orthonormalize(np.hstack([X[:, :n_exogenous], Z]))[0]
    n_excluded = basis.shape[1] - n_exogenous
    if basis.shape[1] + spent + 1 >= len(y):
        raise NotIdentified(f"the fit needs {basis.shape[1]} columns but has only {len(y)} rows")
    if n_excluded < n_endogenous:
        raise NotIdentified(
            f"there are {n_endogenous} endogenous columns but only {n_excluded} usable instruments"
        )
    loadings = basis.T @ X
    if np.linalg.matrix_rank(loadings, tol=np.sqrt(EXPLAINED)) < len(order):
        raise NotIdentified("the instruments do not move the endogenous columns independently")

    influence = basis @ np.linalg.pinv(loadings).T
    coef = influence.T @ y
    inflation = len(y) / (len(y) - spent)
    terms = clusters.totals(influence * (y - X @ coef)[:, None])
    estimate[order] = coef / scale
    std_err[order] = np.sqrt(inflation * np.square(terms).sum(axis=0)) / scale

    def wald(column: Floats) -> float:
        """Return the robust statistic of the excluded instruments in a first stage."""
        if clusters.count <= n_excluded:
            return np.nan
        slopes = basis.T @ column
        residual = column - basis @ slopes
        return clusters.wald(slopes[n_exogenous:], basis[:, n_exogenous:], residual) / inflation

    for j in range(n_exogenous, len(order)):
        others = np.delete(np.arange(len(order)), j)
        rest = X[:, j] - X[:, others] @ np.linalg.lstsq(loadings[:, others], loadings[:, j])[0]
        partial_f[order[j]] = wald(X[:, j]) / n_excluded
        conditional_f[order[j]] = wald(rest) / (n_excluded - n_endogenous + 1)
    return Estimates(estimate, std_err, partial_f, conditional_f)
