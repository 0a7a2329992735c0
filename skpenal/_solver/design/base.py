"""What the solver asks of X, and of its working copy of X."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.hessian_forms import Hessian
from skpenal._solver.loss import Curvature


class NonFiniteColumnError(ValueError):
    """A column of X, given by position or name, cannot be standardised."""

    def __init__(self, column: Any) -> None:
        super().__init__(column)
        self.column = column

    def __str__(self) -> str:
        return (
            f"Column {self.column!r} of X holds NaN, infinity or a value too large to square. "
            "Drop or impute such rows first."
        )


class Design(ABC):
    """A view of X as columns ``(x - center) / scale``, which never changes or copies all of X.

    `weights` sum to 1. Rows of weight 0 read as zeros, so that a training fold is a reweighting.
    Constant columns read as zeros too. `mean` is the weighted mean, and `center` equals it except
    in mostly empty sparse columns, which the intercept centres instead. In a design that is not
    `centered`, `center` is 0 and only a column of zeros counts as constant.
    """

    #: The precision in which the columns are stored while the tolerance allows it.
    fast_dtype: DTypeLike
    #: Whether nearly all entries count, so that a dense copy or a Gram matrix can pay.
    dense = False
    #: The number of linear predictors that a row of X has.
    width = 1

    def __init__(self, weights: Floats, mean: Floats, variance: Floats, centered: bool) -> None:
        if not np.isfinite(variance).all():
            raise NonFiniteColumnError(int(np.isfinite(variance).argmin()))
        self.weights = weights
        self.n_rows = len(weights)
        self.source = np.arange(len(mean))
        self.mean = mean
        spread = np.sqrt(np.maximum(variance, 0))
        # 0.3 and 0.1 + 0.2 are one value, and scaling must not turn their gap into a feature.
        self.constant = spread <= 8 * np.finfo(float).eps * np.abs(mean)
        self.centered, self.center = centered, mean * centered
        if not centered:
            spread = np.where(self.constant, np.abs(mean), spread)
            self.constant = self.constant & (mean == 0)
        self.scale = np.where(self.constant, 1.0, spread)

    @property
    def n_columns(self) -> int:
        return len(self.source)

    @property
    def inverse_scale(self) -> Floats:
        return ~self.constant / self.scale

    @property
    def offsets(self) -> Floats:
        """What an intercept takes out of each standardised column: 0 unless it is sparse."""
        return self.centered * (self.mean - self.center) * self.inverse_scale

    def restrict(self, columns: Ints) -> Self:
        """Return a view of some columns."""
        view = object.__new__(type(self))  # `copy` would take longer than the rest
        vars(view).update(vars(self))
        view.source, view.mean = self.source[columns], self.mean[columns]
        view.center, view.scale = self.center[columns], self.scale[columns]
        view.constant = self.constant[columns]
        return view

    def reweighted(self, weights: Floats) -> Self:
        """Return a view of the same standardised columns, whose sums take other `weights`."""
        view = copy(self)
        view.weights = weights
        return view

    def original(self, columns: Ints, coefs: Floats, intercepts: Floats) -> tuple[Floats, Floats]:
        """Convert coefficients of standardised `columns`, and intercepts, to the scale of X."""
        coefs = coefs / self.scale[columns]
        return coefs, intercepts - coefs @ self.center[columns]

    def correlation(self) -> Floats:
        """Return the weighted correlation matrix, with zeros for constant columns."""
        gram = self.cross_products(np.zeros(self.n_rows))
        return gram[:-2, :-2] - self.centered * np.outer(gram[-2, :-2], gram[-2, :-2])

    def group_correlations(self, groups: Ints) -> Floats:
        """Return the correlation matrix of each row of `groups`, or just one if all are I."""
        size, matrices = groups.shape[1], []
        for some in np.array_split(groups, min(-(-groups.size // 512), len(groups))):
            every = self.restrict(some.ravel()).correlation().reshape(len(some), size, -1, size)
            matrices.append(np.einsum("gigj->gij", every).copy())
        return np.concatenate(matrices)

    @property
    @abstractmethod
    def copies_cheaply(self) -> bool:
        """Whether a double-precision copy of the columns is small, or small beside X."""

    @property
    def copies_whole(self) -> bool:
        """Whether a solver may hold a dense copy of all columns."""
        return self.dense

    @abstractmethod
    def to_dense(self, dtype: DTypeLike = np.float64) -> Floats:
        """Return the standardised columns as rows. Call it on a few columns of a large X."""

    @abstractmethod
    def predict(self, coefs: Floats, rows: Ints | None = None) -> Floats:
        """Return the linear predictor of each row of `coefs`, on rows of weight 0 as well."""

    @abstractmethod
    def correlate(self, residuals: Floats) -> Floats:
        """Return the inner products of the columns with each row of `residuals`."""

    @abstractmethod
    def cross_products(self, target: Floats) -> Floats:
        """Return the weighted Gram matrix of the columns, a column of ones and `target`."""

    @abstractmethod
    def store(self, dtype: DTypeLike, intercept: bool, rows: Ints | None = None) -> "Columns":
        """Copy the columns on `rows` for a solver, with a last column of ones on request."""


class Columns(ABC):
    """Standardised columns in an order of the solver's choosing.

    The first `size` are the working set, and `order` says which column is at each position.
    Coefficients, residuals and results all have one model in each row.
    """

    #: How many columns can join the working set at no cost worth counting.
    cheap_columns = 80
    #: Whether `hessian` hands over the working set as a dense array.
    dense = False

    def __init__(self, n_columns: int, dtype: DTypeLike) -> None:
        self.order = np.arange(n_columns)
        self.size = 0
        self.dtype = np.dtype(dtype)

    def arrange(self, first: Ints, second: Ints, size: int) -> None:
        """Exchange the columns at pairs of positions, and set the size of the working set."""
        self.order[first], self.order[second] = self.order[second], self.order[first]
        self.size = size

    def prefetch(self, positions: Ints) -> None:  # noqa: B027 (most columns are at hand)
        """Announce several calls of `take`, so that a slow X is read once for all."""

    @abstractmethod
    def take(self, positions: Ints) -> Floats:
        """Return a dense copy of the columns at `positions`, as rows."""

    @abstractmethod
    def combine(self, coefs: Floats) -> Floats:
        """Return the linear predictors of the working set. One vector gets double precision."""

    @abstractmethod
    def correlate(self, residuals: Floats) -> Floats:
        """Return inner products with the working set. One vector gets double precision."""

    @abstractmethod
    def correlate_rest(self, residuals: Floats) -> Floats:
        """Return inner products with the columns outside the working set."""

    def screen_rest(self, residuals: Floats, alphas: Floats, limits: Floats) -> Floats:
        """Like `correlate_rest`, but a column surely below ``alphas * limits`` may be rough."""
        return self.correlate_rest(residuals)

    @abstractmethod
    def hessian_rows(self, curvature: Curvature, start: int, stop: int) -> Floats:
        """Return rows `start` to `stop` of the Hessian, up to column `stop`."""

    @abstractmethod
    def favours_hessian(self, wasted_steps: int) -> bool:
        """Say whether a product with the formed Hessian beats two with the columns.

        `wasted_steps` have been taken on one block for want of the exact curvature.
        """

    @abstractmethod
    def hessian(self, weights: Floats, damping: float) -> Hessian:
        """Return the working set under row `weights`, as the kernels read a Hessian."""
