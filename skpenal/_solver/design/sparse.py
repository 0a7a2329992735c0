"""A sparse X, of which only a few columns at a time are ever made dense."""

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from skpenal._solver.arrays import Floats, Ints, Matrix
from skpenal._solver.design import passes
from skpenal._solver.design.base import Columns, Design
from skpenal._solver.hessian_forms import Hessian
from skpenal._solver.loss import Curvature

#: The largest group for which visiting every pair of columns beats a sparse product.
MAX_SCATTERED = 50


class SparseDesign(Design):
    fast_dtype = np.float64

    def __init__(self, X: Matrix, weights: Floats, centered: bool) -> None:
        matrix = sparse.csc_array(X, dtype=np.float64)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        self._matrix = matrix
        counts = np.diff(matrix.indptr)
        weight = weights.take(matrix.indices)

        def totals(values: Floats) -> Floats:
            sums = np.zeros(X.shape[1])
            sums[counts > 0] = np.add.reduceat(values, matrix.indptr[:-1][counts > 0], dtype=float)
            return sums

        # The weight of the implicit zeros must be exactly 0 in a full column.
        full = (counts if weights.all() else totals(weight > 0)) == np.count_nonzero(weights)
        empty = np.where(full, 0.0, 1 - totals(weight))
        shift = matrix[[weights.argmax()]].toarray()[0]
        with np.errstate(invalid="ignore", over="ignore"):
            gap = np.repeat(-shift, counts)
            gap += matrix.data
            weight *= gap
            first = totals(weight) - empty * shift
            second = totals(np.multiply(weight, gap, out=gap)) + empty * shift**2
            super().__init__(weights, shift + first, second - first**2, centered)
        self.center = np.where(empty < 0.5, self.center, 0.0)

    def _standardized(self, row_scale: Floats) -> Matrix:
        center = sparse.csc_array(self.center[None, :])
        matrix = self._matrix[:, self.source]
        if center.nnz:
            matrix = matrix - sparse.csc_array(np.ones((self.n_rows, 1))) @ center
        matrix.data *= np.repeat(self.inverse_scale, np.diff(matrix.indptr))
        matrix.data *= row_scale[0] if np.ptp(row_scale) == 0 else row_scale.take(matrix.indices)
        if not matrix.data.all():
            matrix.eliminate_zeros()
        return matrix

    @property
    def copies_cheaply(self) -> bool:
        return True

    def to_dense(self, dtype: DTypeLike = np.float64) -> Floats:
        rows = self._standardized(np.sign(self.weights)).T
        return rows.astype(dtype).toarray()

    def predict(self, coefs: Floats, rows: Ints | None = None) -> Floats:
        matrix = self._standardized(np.ones(self.n_rows))
        return np.ascontiguousarray(((matrix if rows is None else matrix[rows]) @ coefs.T).T)

    def correlate(self, residuals: Floats) -> Floats:
        return residuals @ self._standardized(np.sign(self.weights))

    def cross_products(self, target: Floats) -> Floats:
        root = np.sqrt(self.weights)
        spare = sparse.csc_array(np.column_stack([root, root * target]))
        matrix = sparse.hstack([self._standardized(root), spare], format="csc")
        return (matrix.T @ matrix).toarray()

    def group_correlations(self, groups: Ints) -> Floats:
        if groups.shape[1] > MAX_SCATTERED:
            return super().group_correlations(groups)
        view, products = self.restrict(groups.ravel()), np.empty((*groups.shape, groups.shape[1]))
        matrix = view._standardized(np.sqrt(self.weights))
        compressed = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32)
        passes.group_products(matrix.data, *compressed, np.zeros(self.n_rows), products)
        means = view.offsets.reshape(groups.shape)
        return products - means[:, :, None] * means[:, None, :]

    def store(self, dtype: DTypeLike, intercept: bool, rows: Ints | None = None) -> Columns:
        ones = sparse.csc_array(np.ones((self.n_rows, int(intercept))))
        matrix = sparse.hstack([self._standardized(np.sign(self.weights)), ones], format="csc")
        every = rows is None or np.array_equal(rows, np.arange(self.n_rows))
        return SparseColumns((matrix if every else matrix[rows]).T)


class SparseColumns(Columns):
    """Each column is a row of a CSR matrix, and the working set is a copy of some."""

    def __init__(self, rows: Matrix) -> None:
        super().__init__(rows.shape[0], np.float64)
        self._rows = rows
        self._working = rows[:0]
        # Each model has a vector over the rows of X, beside which a few entries are nothing.
        self.cheap_columns += 8 * rows.shape[1] * rows.shape[0] // max(rows.nnz, 1)

    def arrange(self, first: Ints, second: Ints, size: int) -> None:
        super().arrange(first, second, size)
        self._working = self._rows[self.order[:size]]

    def take(self, positions: Ints) -> Floats:
        return self._rows[self.order[positions]].toarray()

    def combine(self, coefs: Floats) -> Floats:
        return np.ascontiguousarray((self._working.T @ coefs.T).T)

    def correlate(self, residuals: Floats) -> Floats:
        return self._correlate(self.order[: self.size], residuals)

    def correlate_rest(self, residuals: Floats) -> Floats:
        return self._correlate(self.order[self.size :], residuals)

    def _correlate(self, columns: Ints, residuals: Floats) -> Floats:
        rows, vectors = self._rows, np.ascontiguousarray(np.atleast_2d(residuals), np.float64)
        out = np.empty((len(vectors), len(columns)))
        passes.correlate_compressed(rows.data, rows.indptr, rows.indices, columns, vectors, out)
        return out if residuals.ndim == 2 else out[0]

    def hessian_rows(self, curvature: Curvature, start: int, stop: int) -> Floats:
        rows, others = self._working[start:stop], self._working[:stop]
        if curvature.product is not None:
            return (others @ curvature.times(rows.toarray()).T).T
        rows.data = rows.data * curvature.diagonal[rows.indices]
        return (others @ rows.T).toarray().T

    def favours_hessian(self, wasted_steps: int) -> bool:
        # Forming it passes each column through a dense vector, which costs many sparse steps.
        dear = min(max(self.size // 8, 16), 200)
        return self.size**2 <= 4 * self._working.nnz or wasted_steps >= dear

    def hessian(self, weights: Floats, damping: float) -> Hessian:
        rows = self._working
        compressed = rows.indptr.astype(np.uint64), rows.indices.astype(np.uint32)
        return Hessian(rows.data[None, :], *compressed, weights, rows.power(2) @ weights, damping)
