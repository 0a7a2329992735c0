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
    step = max(4 * BLOCK_VALUES // design.n_rows, 1)
    hessian = np.zeros((size, size))
    for start in range(0, size, step):
        stop = min(start + step, size)
        hessian[start:stop, :stop] = columns.hessian_rows(curvature, start, stop)

    values, vectors = np.linalg.eigh(hessian)
    identified = values > 1e-13 * size * curvature.diagonal.sum()
    # Each row turns the standardised coefficients into one on the scale of X, up to its unit.
    contrasts = np.eye(design.n_columns + 1, size)
    if loss.intercept is not None:
        contrasts[-1, :-1] = -design.center * design.inverse_scale
    loadings = contrasts @ vectors
    solved = loadings[:, identified] / values[identified]
    if sample.cluster is None and sample.weights.counts:
        dispersion = sample.dispersion(predictor, int(identified.sum()))
        variances = np.sum(solved * loadings[:, identified], axis=1)
        variances *= dispersion / sample.weights.sample_size
    else:
        variances, directions = np.zeros(len(contrasts)), solved @ vectors[:, identified].T
        for start in range(0, len(contrasts), step):
            influence = columns.combine(directions[start : start + step])
            scores = sample.cluster_sums(sample.row_scores(loss, predictor, influence))
            variances[start : start + step] = np.square(scores).sum(axis=1)
        if sample.cluster is not None and len(np.unique(sample.cluster[design.weights > 0])) < 2:
            variances[:] = np.nan  # one cluster's score is 0 by construction
    lengths = np.square(contrasts).sum(axis=1)
    aliased = np.square(loadings[:, ~identified]).sum(axis=1) >= 1e-10 * lengths
    return np.sqrt(np.where(aliased, np.nan, variances)) / np.append(design.scale, 1)
