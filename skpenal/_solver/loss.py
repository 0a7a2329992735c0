"""What the solver asks of a loss, and the least squares loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from skpenal._solver.arrays import Floats, Ints


@dataclass(frozen=True)
class Curvature:
    """The Hessian of a loss with respect to the linear predictor.

    `diagonal` is that Hessian if `product` is None. Otherwise it is a diagonal matrix that bounds
    or resembles it, and `product` multiplies each row of an array by the exact one.
    """

    diagonal: Floats
    product: Callable[[Floats], Floats] | None = None

    def times(self, rows: Floats) -> Floats:
        """Multiply each row by the Hessian, in the precision of `rows`."""
        if self.product is None:
            return rows * self.diagonal.astype(rows.dtype, copy=False)
        return self.product(rows)


class Loss(Protocol):
    """A convex function of the linear predictor, averaged over weighted rows.

    `value` and `gradient` take one linear predictor in each row of `predictors`. `gradient`
    answers in the precision it is asked in, and may overwrite its argument.
    """

    #: A starting value for the intercept, or None if the model has none.
    intercept: float | None
    #: Whether the curvature is the same everywhere.
    quadratic: bool

    def value(self, predictors: Floats) -> Floats:
        """Return the loss, which is 0 for a saturated model."""

    def gradient(self, predictors: Floats) -> Floats:
        """Return the derivative with respect to each row's linear predictor."""

    def curvature(self, predictor: Floats) -> Curvature:
        """Return the Hessian at one linear predictor."""

    def compact(self) -> tuple[Ints, "Loss"]:
        """Return the rows that count, in the order that is fastest, and the same loss on them."""


class LeastSquares:
    """Half the mean squared error under `weights` that sum to 1."""

    quadratic = True

    def __init__(self, target: Floats, weights: Floats, *, fit_intercept: bool = True) -> None:
        self.target = target
        self.weights = weights
        self.intercept = float(weights @ target) if fit_intercept else None

    def value(self, predictors: Floats) -> Floats:
        return np.square(predictors - self.target) @ self.weights / 2

    def gradient(self, predictors: Floats) -> Floats:
        predictors -= self.target.astype(predictors.dtype, copy=False)
        predictors *= self.weights.astype(predictors.dtype, copy=False)
        return predictors

    def curvature(self, predictor: Floats) -> Curvature:
        return Curvature(self.weights)

    def compact(self) -> tuple[Ints, Loss]:
        rows = np.flatnonzero(self.weights > 0)
        if len(rows) == len(self.weights):
            return rows, self
        intercept = self.intercept is not None
        return rows, LeastSquares(self.target[rows], self.weights[rows], fit_intercept=intercept)
