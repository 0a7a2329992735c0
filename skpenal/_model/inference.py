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

    They are robust with clusters or sampling weights, and NaN where the data do not identify a
    coefficient. Every column of `problem` must have been fitted freely.
    """
    design, loss = problem.design, problem.loss
    if design.n_columns > MAX_HESSIAN_COLUMNS:
        return None
    predictor = np.where(design.weights > 0, problem.predict(point)[0], 0)
    curvature = loss.curvature(predictor)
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
    inverse = (vectors[:, identified] / values[identified]) @ vectors[:, identified].T
    if sample.cluster is None and sample.weights.counts:
        dispersion = sample.dispersion(predictor, int(identified.sum()))
        variances = inverse.diagonal() * dispersion / sample.weights.sample_size
    else:
        variances = np.zeros(size)
        for start in range(0, size, step):
            influence = columns.combine(inverse[start : start + step])
            scores = sample.cluster_sums(sample.row_scores(loss, predictor, influence))
            variances[start : start + step] = np.square(scores).sum(axis=1)
        if sample.cluster is not None and len(np.unique(sample.cluster[design.weights > 0])) < 2:
            variances[:] = np.nan  # one cluster's score is 0 by construction
    aliased = np.square(vectors[:, ~identified]).sum(axis=1) > 1e-10
    return np.sqrt(np.where(aliased, np.nan, variances))[: design.n_columns] / design.scale
