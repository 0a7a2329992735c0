"""Whole Hessians, for the few columns of a fitted model."""

import numpy as np
from numpy.typing import DTypeLike

from skpenal._solver.arrays import Floats
from skpenal._solver.costs import BLOCK_VALUES
from skpenal._solver.design import Columns, Design
from skpenal._solver.groups import RANK_TOLERANCE
from skpenal._solver.loss import Curvature


def all_columns(design: Design, dtype: DTypeLike, intercept: bool) -> Columns:
    """Return a copy of the columns in which all are in the working set."""
    columns = design.store(dtype, intercept)
    columns.arrange(columns.order[:0], columns.order[:0], len(columns.order))
    return columns


def column_hessian(columns: Columns, curvature: Curvature) -> Floats:
    """Return the Hessian on the working set of `columns`."""
    size = columns.size
    step = max(BLOCK_VALUES // 2 // len(curvature.diagonal), 8, size // 12)
    matrix = np.zeros((size, size))
    for start in range(0, size, step):
        stop = min(start + step, size)
        matrix[start:stop, :stop] = rows = columns.hessian_rows(curvature, start, stop)
        matrix[:start, start:stop] = rows[:, :start].T
    return matrix


def hessian_of(
    design: Design, curvature: Curvature, intercept: bool, *, exact: bool = False
) -> Floats:
    """Return the Hessian in the columns of `design`.

    Unless it must be `exact`, it makes no large copy of them in double precision.
    """
    if curvature.product is None:
        size = design.n_columns + intercept
        return design.reweighted(curvature.diagonal).cross_products(design.weights)[:size, :size]
    dtype = np.float64 if exact or design.copies_cheaply else design.fast_dtype
    return column_hessian(all_columns(design, dtype, intercept), curvature)


def inverse_root(matrix: Floats) -> Floats:
    """Return R with ``R R'`` the pseudo-inverse of a positive semi-definite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    real = values > RANK_TOLERANCE * len(values) * values.max(initial=0)
    return vectors[:, real] / np.sqrt(values[real])
