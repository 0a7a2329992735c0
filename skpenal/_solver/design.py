"""The standardised design matrix. No other module knows whether X is dense or sparse."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from skpenal._solver import dense
from skpenal._solver.arrays import Floats, Ints, Matrix
from skpenal._solver.loss import Curvature

#: Values in a temporary block of X.
BLOCK_VALUES = 2**20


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
    in mostly empty sparse columns, which the intercept centres instead.
    """

    #: The precision in which the columns are stored while the tolerance allows it.
    fast_dtype: DTypeLike
    #: Whether a Gram matrix of all columns can be cheaper than passes over them.
    favours_gram: bool
    center: Floats

    def __init__(self, weights: Floats, mean: Floats, variance: Floats) -> None:
        if not np.isfinite(variance).all():
            raise NonFiniteColumnError(int(np.isfinite(variance).argmin()))
        self.weights = weights
        self.n_rows = len(weights)
        self.source = np.arange(len(mean))
        self.mean = mean
        spread = np.sqrt(np.maximum(variance, 0))
        # 0.3 and 0.1 + 0.2 are one value, and scaling must not turn their gap into a feature.
        self.constant = spread <= 8 * np.finfo(float).eps * np.abs(mean)
        self.scale = np.where(self.constant, 1.0, spread)

    @property
    def n_columns(self) -> int:
        return len(self.source)

    @property
    def inverse_scale(self) -> Floats:
        return np.where(self.constant, 0.0, 1 / self.scale)

    def restrict(self, columns: Ints) -> Self:
        """Return a view of some columns."""
        view = copy(self)
        for name in ("source", "mean", "center", "scale", "constant"):
            setattr(view, name, getattr(self, name)[columns])
        return view

    def original(self, columns: Ints, coefs: Floats, intercepts: Floats) -> tuple[Floats, Floats]:
        """Convert coefficients of standardised `columns`, and intercepts, to the scale of X."""
        coefs = coefs / self.scale[columns]
        return coefs, intercepts - coefs @ self.center[columns]

    def correlation(self) -> Floats:
        """Return the weighted correlation matrix, with zeros for constant columns."""
        gram = self.cross_products(np.zeros(self.n_rows))
        return gram[:-2, :-2] - np.outer(gram[-2, :-2], gram[-2, :-2])

    @abstractmethod
    def on_rows(self, rows: Ints) -> "Design":
        """Return a copy of some rows to predict on, under the present standardisation."""

    def _holding(self, rows: Ints, **storage: Any) -> Self:
        view = copy(self)
        vars(view).update(storage, n_rows=len(rows), source=np.arange(self.n_columns))
        return view

    @abstractmethod
    def to_dense(self, dtype: DTypeLike = np.float64) -> Floats:
        """Return the standardised columns as rows. Call it on a few columns of a large X."""

    @abstractmethod
    def predict(self, coefs: Floats) -> Floats:
        """Return the linear predictor of each row of `coefs`, on rows of weight 0 as well."""

    @abstractmethod
    def cross_products(self, target: Floats) -> Floats:
        """Return the weighted Gram matrix of the columns, a column of ones and `target`."""

    @abstractmethod
    def store(self, dtype: DTypeLike, intercept: bool) -> "Columns":
        """Copy the standardised columns for a solver, with a last column of ones on request."""


class Columns(ABC):
    """Standardised columns in an order of the solver's choosing.

    The first `size` are the working set, and `order` says which column is at each position.
    Coefficients, residuals and results all have one model in each row.
    """

    def __init__(self, n_columns: int, dtype: DTypeLike) -> None:
        self.order = np.arange(n_columns)
        self.size = 0
        self.dtype = np.dtype(dtype)

    def arrange(self, first: Ints, second: Ints, size: int) -> None:
        """Exchange the columns at pairs of positions, and set the size of the working set."""
        self.order[first], self.order[second] = self.order[second], self.order[first]
        self.size = size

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

    @abstractmethod
    def hessian_rows(self, curvature: Curvature, start: int, stop: int) -> Floats:
        """Return rows `start` to `stop` of the Hessian, up to column `stop`."""

    @abstractmethod
    def favours_hessian(self) -> bool:
        """Say whether a product with the formed Hessian beats two with the columns."""

    @abstractmethod
    def operands(self) -> tuple[Floats, Ints | None, Ints | None]:
        """Return the working set as the quadratic kernel reads it: values, pointers, indices."""

    @abstractmethod
    def weighted_squares(self, weights: Floats) -> Floats:
        """Return each working column's weighted sum of squares."""


def make_design(X: Matrix, weights: Floats | None = None) -> Design:
    """Wrap a float32 or float64 matrix. `weights` must sum to 1, and are equal by default."""
    if weights is None:
        weights = np.full(X.shape[0], 1 / X.shape[0])
    weights = np.require(weights, np.float64, ["C", "W"])
    return SparseDesign(X, weights) if sparse.issparse(X) else DenseDesign(X, weights)


class DenseDesign(Design):
    fast_dtype = np.float32
    favours_gram = True

    def __init__(self, X: Floats, weights: Floats) -> None:
        self._by_column = bool(X.flags.f_contiguous)
        self._values = np.ascontiguousarray(X.T if self._by_column else X).view()
        self._values.flags.writeable = False  # one kernel signature for frames and arrays
        shift = X[weights.argmax()].astype(np.float64)
        first, second = np.zeros((2, X.shape[1]))
        dense.shifted_moments(self._values, self._by_column, weights, shift, first, second)
        with np.errstate(invalid="ignore", over="ignore"):
            super().__init__(weights, shift + first, second - first**2)
        self.center = self.mean

    def _read(self, first_row: int, row_scale: Floats, out: Floats) -> Floats:
        dense.standardize_into(
            self._values,
            self._by_column,
            self.source,
            self.center,
            self.inverse_scale,
            first_row,
            row_scale,
            out,
        )
        return out

    def _row_blocks(
        self, row_scale: Floats, spare: int, least: int
    ) -> Iterator[tuple[slice, Floats]]:
        step = max(BLOCK_VALUES // 4 // max(self.n_columns, 1), 16, least)
        for start in range(0, self.n_rows, step):
            rows = slice(start, start + step)
            out = np.empty((self.n_columns + spare, len(row_scale[rows])))
            yield rows, self._read(start, row_scale[rows], out)

    def on_rows(self, rows: Ints) -> Design:
        index = (self.source, rows) if self._by_column else (rows, self.source)
        values = self._values[np.ix_(*index)]
        values.flags.writeable = False
        return self._holding(rows, _values=values)

    def to_dense(self, dtype: DTypeLike = np.float64) -> Floats:
        out = np.empty((self.n_columns, self.n_rows), dtype)
        return self._read(0, np.sign(self.weights), out)

    def predict(self, coefs: Floats) -> Floats:
        return np.hstack(
            [coefs @ block for _, block in self._row_blocks(np.ones(self.n_rows), 0, 0)]
        )

    def cross_products(self, target: Floats) -> Floats:
        root = np.sqrt(self.weights)
        total = np.zeros((self.n_columns + 2, self.n_columns + 2))
        for rows, block in self._row_blocks(root, 2, 2 * self.n_columns):
            block[-2], block[-1] = root[rows], root[rows] * target[rows]
            total += block @ block.T
        return total

    def store(self, dtype: DTypeLike, intercept: bool) -> Columns:
        rows = np.empty((self.n_columns + intercept, self.n_rows), dtype)
        rows[self.n_columns :] = 1
        return DenseColumns(self._read(0, np.sign(self.weights), rows))


class DenseColumns(Columns):
    """Each column is a contiguous row of one array, so the working set is a slice of it."""

    def __init__(self, rows: Floats) -> None:
        super().__init__(len(rows), rows.dtype)
        self._rows = rows

    def arrange(self, first: Ints, second: Ints, size: int) -> None:
        super().arrange(first, second, size)
        dense.swap_rows(self._rows, first, second)

    def take(self, positions: Ints) -> Floats:
        return self._rows[positions]

    def combine(self, coefs: Floats) -> Floats:
        if coefs.ndim == 2 or self.dtype == np.float64:
            return coefs.astype(self.dtype, copy=False) @ self._rows[: self.size]
        predictor = np.zeros(self._rows.shape[1])
        dense.combine_exactly(self._rows, coefs, predictor)
        return predictor

    def correlate(self, residuals: Floats) -> Floats:
        if residuals.ndim == 2 or self.dtype == np.float64:
            return residuals @ self._rows[: self.size].T
        products = np.empty(self.size)
        dense.correlate_exactly(self._rows, residuals, products)
        return products

    def correlate_rest(self, residuals: Floats) -> Floats:
        return residuals.astype(self.dtype, copy=False) @ self._rows[self.size :].T

    def hessian_rows(self, curvature: Curvature, start: int, stop: int) -> Floats:
        rows, others = self._rows[start:stop], self._rows[:stop]
        if curvature.product is not None:
            return curvature.times(rows) @ others.T
        weights = curvature.diagonal.astype(self.dtype, copy=False)
        total = np.zeros((len(rows), stop), self.dtype)
        for first in range(0, len(weights), 4096):
            part = slice(first, first + 4096)
            total += (rows[:, part] * weights[part]) @ others[:, part].T
        return total

    def favours_hessian(self) -> bool:
        return self.size <= max(4 * self._rows.shape[1], 256)

    def operands(self) -> tuple[Floats, None, None]:
        return self._rows[: self.size], None, None

    def weighted_squares(self, weights: Floats) -> Floats:
        rows = self._rows[: self.size]
        return np.einsum("ji,ji,i->j", rows, rows, weights.astype(self.dtype)).astype(np.float64)


class SparseDesign(Design):
    fast_dtype = np.float64
    favours_gram = False

    def __init__(self, X: Matrix, weights: Floats) -> None:
        matrix = sparse.csc_array(X, dtype=np.float64)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        self._matrix = matrix
        column = np.repeat(np.arange(X.shape[1]), np.diff(matrix.indptr))
        weight = weights[matrix.indices]

        def totals(values: Floats) -> Floats:
            return np.bincount(column, weights=values, minlength=X.shape[1]).astype(np.float64)

        # The weight of the implicit zeros must be exactly 0 in a full column.
        full = totals(weight > 0) == np.count_nonzero(weights)
        empty = np.where(full, 0.0, 1 - totals(weight))
        shift = matrix[[weights.argmax()]].toarray()[0]
        with np.errstate(invalid="ignore", over="ignore"):
            gap = matrix.data - shift[column]
            first = totals(weight * gap) - empty * shift
            second = totals(weight * gap * gap) + empty * shift**2
            super().__init__(weights, shift + first, second - first**2)
        self.center = np.where(empty < 0.5, self.mean, 0.0)

    def _standardized(self, row_scale: Floats) -> Matrix:
        center = sparse.csc_array(self.center[None, :])
        matrix = self._matrix[:, self.source]
        if center.nnz:
            matrix = matrix - sparse.csc_array(np.ones((self.n_rows, 1))) @ center
        factors = np.repeat(self.inverse_scale, np.diff(matrix.indptr))
        matrix.data = matrix.data * factors * row_scale[matrix.indices]
        matrix.eliminate_zeros()
        return matrix

    def on_rows(self, rows: Ints) -> Design:
        return self._holding(rows, _matrix=self._matrix[:, self.source][rows])

    def to_dense(self, dtype: DTypeLike = np.float64) -> Floats:
        rows = self._standardized(np.sign(self.weights)).T
        return rows.astype(dtype).toarray()

    def predict(self, coefs: Floats) -> Floats:
        return np.ascontiguousarray((self._standardized(np.ones(self.n_rows)) @ coefs.T).T)

    def cross_products(self, target: Floats) -> Floats:
        root = np.sqrt(self.weights)
        spare = sparse.csc_array(np.column_stack([root, root * target]))
        matrix = sparse.hstack([self._standardized(root), spare], format="csc")
        return (matrix.T @ matrix).toarray()

    def store(self, dtype: DTypeLike, intercept: bool) -> Columns:
        ones = sparse.csc_array(np.ones((self.n_rows, int(intercept))))
        matrix = sparse.hstack([self._standardized(np.sign(self.weights)), ones], format="csc")
        return SparseColumns(matrix.T)


class SparseColumns(Columns):
    """Each column is a row of a CSR matrix, and the working set is a copy of some."""

    def __init__(self, rows: Matrix) -> None:
        super().__init__(rows.shape[0], np.float64)
        self._rows = rows
        self._working = rows[:0]

    def arrange(self, first: Ints, second: Ints, size: int) -> None:
        super().arrange(first, second, size)
        self._working = self._rows[self.order[:size]]

    def take(self, positions: Ints) -> Floats:
        return self._rows[self.order[positions]].toarray()

    def combine(self, coefs: Floats) -> Floats:
        return np.ascontiguousarray((self._working.T @ coefs.T).T)

    def correlate(self, residuals: Floats) -> Floats:
        return (self._working @ residuals.T).T

    def correlate_rest(self, residuals: Floats) -> Floats:
        return (self._rows @ residuals.T)[self.order[self.size :]].T

    def hessian_rows(self, curvature: Curvature, start: int, stop: int) -> Floats:
        rows, others = self._working[start:stop], self._working[:stop]
        if curvature.product is not None:
            return (others @ curvature.times(rows.toarray()).T).T
        rows.data = rows.data * curvature.diagonal[rows.indices]
        return (others @ rows.T).toarray().T

    def favours_hessian(self) -> bool:
        return self.size**2 <= 4 * self._working.nnz

    def operands(self) -> tuple[Floats, Ints, Ints]:
        rows = self._working
        return rows.data[None, :], rows.indptr.astype(np.uint64), rows.indices.astype(np.uint32)

    def weighted_squares(self, weights: Floats) -> Floats:
        return self._working.power(2) @ weights
