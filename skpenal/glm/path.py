"""The elastic net path of a generalised linear model."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike
from sklearn.utils import column_or_1d

from skpenal._data.inputs import check_option, refuse_masked, row_numbers
from skpenal._data.weights import RowWeights, check_sample_weight
from skpenal._selection.parts import Part
from skpenal._selection.paths import PathResult, check_matrix, solve_path
from skpenal._selection.settings import read_settings
from skpenal._solver.arrays import Floats
from skpenal.glm.dispersion import pilot_dispersion
from skpenal.glm.families import make_family
from skpenal.glm.likelihood import Family
from skpenal.glm.response import Response, is_table_of_trials, read_labels, read_trials
from skpenal.glm.sample import make_sample


def _read_response(family: Family, y: Any, weights: Floats) -> Response:
    """Read y under relative `weights`. Only the multinomial family takes labels."""
    refuse_masked("y", y)
    if family.response == "classes":
        return read_labels(family, y, column_or_1d(y), RowWeights(weights, counts=False))
    if family.response == "binary" and is_table_of_trials(y):
        y, trials = read_trials(y, len(weights))
        weights = check_sample_weight(weights * trials, len(weights))
    return Response(row_numbers("y", y, len(weights)), RowWeights(weights, counts=False))


def glm_path(
    X: Any,
    y: ArrayLike,
    *,
    family: str = "gaussian",
    power: float = 1.5,
    dispersion: float | str = "auto",
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    alphas: int | ArrayLike = 100,
    alpha_min_ratio: float | None = None,
    l1_ratio: float = 1.0,
    penalty_factor: Any = None,
    l1_weights: Any = None,
    feature_groups: Any = None,
    bounds: Any = None,
    fit_intercept: bool = True,
    standardize: bool = True,
    tol: float = 1e-4,
    max_iter: int = 500,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> PathResult:
    """Fit an elastic net generalised linear model along a grid of penalties.

    Parameters
    ----------
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        The predictors.
    y : array-like of shape (n_samples,)
        The response. For the binomial family it holds 0 and 1, or proportions, or has two columns
        of successes and failures. For the multinomial it holds labels, whose sorted order the
        results follow.
    family : str, default="gaussian"
        "gaussian", "binomial", "multinomial", "poisson", "negative_binomial", "gamma" or "tweedie".
        See :doc:`/families`.
    power : float, default=1.5
        The power of the mean in the Tweedie variance, between 1 and 2.
    dispersion : float or "auto", default="auto"
        The k in the negative binomial variance ``mu + k mu^2``, the same at every alpha. "auto"
        estimates it at the Lasso fit with the least corrected AIC.
    sample_weight : array-like of shape (n_samples,), optional
        Relative weights of the rows.
    offset : array-like of shape (n_samples,), optional
        A known part of the linear predictor; for the multinomial, a column for each class.
    alphas : int or array-like, default=100
        A grid, which is returned whole and in its order, or the length of an automatic one. That
        runs down from the smallest alpha that selects nothing, and ends early if the model
        saturates.
    alpha_min_ratio : float, optional
        The last automatic alpha over the first: 1e-4, or 1e-2 with more columns than rows.
    l1_ratio : float, default=1.0
        The share of the L1 term: 1 is the Lasso and 0 is ridge.
    penalty_factor : array-like of shape (n_features,), or dict or Series by name, optional
        Multiplies both terms of a column's penalty; 0 frees the column and inf excludes it.
    l1_weights : array-like of shape (n_features,), or dict or Series by name, optional
        Multiplies the L1 term only.
    feature_groups : array-like of shape (n_features,), or dict or Series by name, optional
        A label for each column. Columns with equal labels enter together; see :doc:`/terms`.
    bounds : pair, list of pairs or dict by name, optional
        Limits on the coefficients, on the scale of X. They must include 0.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    standardize : bool, default=True
        Whether the penalty applies to the coefficients of standardised columns.
    tol : float, default=1e-4
        The largest KKT residual allowed, relative to each column's L1 threshold.
    max_iter : int, default=500
        The most Newton steps at one alpha.
    n_jobs : int, optional
        The threads that share a pass over an X that is read in blocks; see :doc:`/scaling`.
    verbose : int, default=0
        Whether such passes show progress bars.

    Returns
    -------
    PathResult
        With ``alphas``, ``coefs``, ``intercepts``, ``kkt`` and ``n_iter``, and for the negative
        binomial family ``dispersion``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from skpenal import glm_path
    >>> path = glm_path(*load_diabetes(return_X_y=True), alphas=[50, 10, 1])
    >>> (path.coefs != 0).sum(axis=1)
    array([0, 4, 7])
    """
    distribution = make_family(family, power=power, dispersion=dispersion)
    check_option("fit_intercept", fit_intercept, (True, False))
    names, X = getattr(X, "columns", None), check_matrix(X, n_jobs, verbose)
    response = _read_response(distribution, y, check_sample_weight(sample_weight, X.shape[0]))
    sample = make_sample(X, response, distribution, (), offset, fit_intercept=fit_intercept)
    options: dict[str, Any] = {
        "penalty_factor": penalty_factor,
        "feature_groups": feature_groups,
        "bounds": bounds,
        "standardize": standardize,
        "tol": tol,
        "max_iter": max_iter,
    }
    if distribution.estimates_dispersion:
        sample = pilot_dispersion(Part(sample, read_settings(names, X.shape[1], **options)))
    path = solve_path(
        sample.problem(),
        names,
        sample.layout,
        alphas=alphas,
        alpha_min_ratio=alpha_min_ratio,
        l1_ratio=l1_ratio,
        l1_weights=l1_weights,
        **options,
    )
    fitted = sample.family.dispersion
    return path if fitted is None else replace(path, dispersion=fitted)
