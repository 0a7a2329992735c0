"""Two-stage least squares on profiled columns, with robust variances and first-stage F."""

import numpy as np

from skpenal._solver.arrays import Bools, Floats
from skpenal.screening.clusters import Clusters
from skpenal.screening.profile import EXPLAINED, orthonormalize


class NotIdentified(Exception):
    """The data do not determine the coefficients; the message says why."""


def fit_two_stage(
    X: Floats, endogenous: Bools, Z: Floats, y: Floats, clusters: Clusters, spent: float
) -> Floats:
    """Regress y on X, with Z and the exogenous columns of X as instruments.

    All columns are centred. `spent` is the degrees of freedom that smoothing took beyond that.
    The result's rows are coefficients, standard errors, partial F and conditional F. A column that
    earlier ones explain has coefficient 0 and NaN for the rest.
    """
    results = np.full((4, X.shape[1]), np.nan)
    estimate, std_err, partial_f, conditional_f = results
    estimate[:] = 0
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
        slopes = basis.T @ column
        terms = clusters.totals(basis[:, n_exogenous:] * (column - basis @ slopes)[:, None])
        if len(terms) <= n_excluded:
            return np.nan
        # The floor keeps the statistic finite for a column that the instruments reproduce.
        variance = terms.T @ terms + 1e-30 * np.eye(n_excluded)
        slopes = slopes[n_exogenous:]
        return float(slopes @ np.linalg.lstsq(variance, slopes)[0]) / inflation

    for j in range(n_exogenous, len(order)):
        others = np.delete(np.arange(len(order)), j)
        rest = X[:, j] - X[:, others] @ np.linalg.lstsq(loadings[:, others], loadings[:, j])[0]
        partial_f[order[j]] = wald(X[:, j]) / n_excluded
        conditional_f[order[j]] = wald(rest) / (n_excluded - n_endogenous + 1)
    return results
