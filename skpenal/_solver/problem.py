"""A design and a loss, with the working copies of X that paths on them share."""

from copy import copy
from typing import Self, cast

import numpy as np
from numpy.typing import DTypeLike

from skpenal._solver import costs
from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.design import Design
from skpenal._solver.design.dense import DenseDesign
from skpenal._solver.loss import LeastSquares, Loss
from skpenal._solver.padded import PaddedMatrix
from skpenal._solver.path import Path
from skpenal._solver.workspace import ColumnWorkspace, GramWorkspace, Workspace


class Problem:
    """What stays fixed while penalties vary. One thread at a time may solve it."""

    def __init__(self, design: Design, loss: Loss) -> None:
        self.design, self.loss = design, loss
        self.intercept_shift, self.centred_loss = 0.0, loss
        # Least squares has two shortcuts: a Gram matrix, and centring a response whose large mean
        # would use up the digits that the residuals need.
        self._squares = loss if isinstance(loss, LeastSquares) else None
        if self._squares is not None and loss.intercept is not None:
            target, self.intercept_shift = self._squares.target - loss.intercept, loss.intercept
            self.centred_loss = self._squares = LeastSquares(target, self._squares.weights)
        self._moments: tuple[Floats, Floats] | None = None
        self._space: Workspace | PaddedMatrix | None = None

        start = np.full((1, design.n_rows), self.centred_loss.intercept or 0.0)
        residual = self.centred_loss.gradient(start)[0]
        #: The gradient of the intercept at its starting value.
        self.null_slope = float(residual.sum())
        relative = residual / np.where(design.weights > 0, design.weights, np.inf)
        #: The root mean square residual of the null model, which bounds every gradient there.
        self.unit = float(residual @ relative) ** 0.5

    def restrict(self, columns: Ints) -> Self:
        """Return the problem on some columns."""
        problem = copy(self)
        problem.design, problem._space = self.design.restrict(columns), None
        if self._moments is not None:
            gram, products = self._moments
            kept = np.append(columns, np.arange(self.design.n_columns, len(products)))
            problem._moments = gram[np.ix_(kept, kept)], products[kept]
        return problem

    def predict(self, path: Path, rows: Ints | None = None) -> Floats:
        """Return the linear predictors of a path, without any offset, on all rows or on some."""
        predictors = self.design.restrict(path.columns).predict(path.coefs, rows)
        predictors += path.intercepts[:, None]
        return predictors

    @property
    def gram(self) -> Floats | None:
        """The Hessian of least squares, with the intercept last, if a path has formed it."""
        return None if self._moments is None else self._moments[0]

    def losses(self, path: Path) -> Floats:
        """Return the loss at each point of a path."""
        if self._moments is not None:
            places = np.append(path.columns, -1)
            gram, products = self._moments[0][places][:, places], self._moments[1][places]
            coefs = np.column_stack([path.coefs, path.intercepts - self.intercept_shift])
            return (self.unit**2 + np.vecdot(coefs, coefs @ gram - 2 * products)) / 2
        predictors = self.predict(path)
        predictors[:, self.design.weights == 0] = 0
        return self.loss.value(predictors)

    def null_loss(self) -> float:
        """Return the loss of the model with no columns."""
        start = np.full((1, self.design.n_rows), self.loss.intercept or 0.0)
        return float(self.loss.value(start)[0])

    def release(self, *, gram: bool = False) -> None:
        """Free the working copy of X, and on request a Gram matrix that is large beside X."""
        self._space = None
        if gram and not costs.gram_is_light(self.design.n_rows, self.design.n_columns):
            self._moments = None

    def moments(self, n_alphas: int) -> tuple[Floats, Floats] | None:
        """Return any Gram matrix and its products, formed now if they serve so many alphas best."""
        design = self.design
        repaid = design.dense and costs.gram_repays(design.n_rows, design.n_columns, n_alphas)
        if self._moments is None and self._squares is not None and repaid:
            self._space = None
            self._moments = GramWorkspace.moments(design, self._squares)
        return self._moments

    def workspace(self, dtype: DTypeLike, n_alphas: int) -> Workspace:
        """Return the block solver's copy in the given precision, reusing the last if it fits."""
        if not isinstance(self._space, Workspace) or self._space.dtype != dtype:
            self._space = None  # so that two copies never coexist
            if moments := self.moments(n_alphas):
                self._space = GramWorkspace(*moments, dtype)
            else:
                self._space = ColumnWorkspace(self.design, self.centred_loss, dtype)
        self._space.forget()
        return self._space

    def padded(self, dtype: DTypeLike, n_alphas: int) -> PaddedMatrix:
        """Return the continuation's copy in at least that precision, reusing the last if it is."""
        design, moments = cast(DenseDesign, self.design), self.moments(n_alphas)
        if not isinstance(self._space, PaddedMatrix) or self._space.dtype < np.dtype(dtype):
            self._space = None
            if moments:
                self._space = PaddedMatrix.of_gram(*moments)
            else:
                self._space = PaddedMatrix.of_columns(design, self.centred_loss, dtype)
        return self._space
