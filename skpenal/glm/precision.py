"""The diagonal of the inverse correlation matrix of the predictors."""

import numpy as np

from skpenal._solver.arrays import Floats
from skpenal._solver.design import Design
from skpenal._solver.scaled import MIN_NOISE, ScaledLasso


def inverse_diagonal(design: Design) -> Floats:
    """Invert the sample correlation matrix, with a ridge that keeps exact copies finite."""
    values, vectors = np.linalg.eigh(design.correlation())
    diagonal = np.square(vectors) @ (1 / np.maximum(values, MIN_NOISE**2))
    return np.where(design.constant, 1.0, np.maximum(diagonal, 1))


def nodewise_diagonal(design: Design, sample_size: float) -> Floats:
    """Regress each column on the others by the scaled Lasso, and invert the residual variance."""
    varying = np.flatnonzero(~design.constant)
    design, diagonal = design.restrict(varying), np.ones(design.n_columns)
    lasso = ScaledLasso(design, np.sqrt(2 * np.log(max(len(varying), 2)) / sample_size))
    for start in range(0, len(varying), 256):
        block = np.arange(start, min(start + 256, len(varying)))
        diagonal[varying[block]] = lasso.fit(design.restrict(block).to_dense(), block)[1] ** -2
    return diagonal
