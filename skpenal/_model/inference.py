"""Standard errors of an unpenalised fit."""

import numpy as np

from skpenal._model.sample import Sample
from skpenal._solver.arrays import Floats
from skpenal._solver.design import BLOCK_VALUES
from skpenal._solver.path import Path
from skpenal._solver.problem import Problem
from skpenal._solver.workspace import MAX_HESSIAN_COLUMNS


def standard_errors(sample: Sample, problem: Problem, point: Path) -> Floats | None:
    """Return the errors of the coefficients on the scale of X, or None if they are too many.

    The intercept's error comes last, and is NaN for a model without one. They are robust with
    clusters or sampling weights, and NaN where the data do not identify a coefficient. Every
    column of `problem` must have been fitted freely.
    """
    design, loss = problem.design, problem.loss
    if design.n_columns > MAX_HESSIAN_COLUMNS:
        return None
    predictor = np.where(design.weights > 0, problem.predict(point)[0], 0)
    curvature = sample.information(loss, predictor)
    columns = design.store(np.float64, loss.intercept is not None)
    size = len(columns.order)
    columns.arrange(columns.order[:0], columns.order[:0], size)
    step = max(BLOCK_VALUES // 2 // design.n_rows, 2)
    hessian = np.zeros((size, size))
    for start in range(0, size, step):
        stop = min(start + step, size)
        hessian[start:stop, :stop] = columns.hessian_rows(curvature, start, stop)

    values, vectors = np.linalg.eigh(hessian)
    del hessian
    identified = values > 1e-13 * size * curvature.diagonal.sum()
    # Each row is a coefficient on the scale of X, up to its unit, in the basis of eigenvectors.
    loadings = np.vstack([vectors[: design.n_columns], np.zeros(size)])
    if loss.intercept is not None:
        loadings[-1] = np.append(-design.center * design.inverse_scale, 1) @ vectors
    solved = loadings / np.where(identified, values, np.inf)
    if sample.cluster is None and sample.weights.counts:
        dispersion = sample.dispersion(predictor, int(identified.sum()))
        variances = np.einsum("jk,jk->j", solved, loadings)
        variances *= dispersion / sample.weights.sample_size
    else:
        variances, directions = np.zeros(len(loadings)), solved @ vectors.T
        for start in range(0, len(loadings), step):
            influence = columns.combine(directions[start : start + step])
            scores = sample.cluster_sums(sample.row_scores(loss, predictor, influence))
            variances[start : start + step] = np.square(scores).sum(axis=1)
        if sample.cluster is not None and len(np.unique(sample.cluster[design.weights > 0])) < 2:
            variances[:] = np.nan  # one cluster's score is 0 by construction
    lengths = np.einsum("jk,jk->j", loadings, loadings)
    aliased = np.square(loadings[:, ~identified]).sum(axis=1) >= 1e-10 * lengths
    return np.sqrt(np.where(aliased, np.nan, variances)) / np.append(design.scale, 1)
