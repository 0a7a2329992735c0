"""A dense X in either memory order and either precision, read in blocks."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from skpenal._solver import costs
from skpenal._solver.arrays import Floats, Ints, aligned
from skpenal._solver.costs import BLOCK_VALUES
from skpenal._solver.design import passes
from skpenal._solver.design.base import Columns, Design
from skpenal._solver.hessian_forms import Hessian
from skpenal._solver.loss import Curvature


class DenseDesign(Design):
    fast_dtype = np.float32
    dense = True

    def __init__(self, X: Floats, weights: Floats, centered: bool) -> None:
        self._by_column = bool(X.flags.f_contiguous)
        self._values = np.ascontiguousarray(X.T if self._by_column else X).view()
        self._values.flags.writeable = False  # one kernel signature for frames and arrays
        shift = X[weights.argmax()].astype(np.float64)
        first, second = np.zeros((2, X.shape[1]))
        passes.shifted_moments(self._values, self._by_column, weights, shift, first, second)
        with np.errstate(invalid="ignore", over="ignore"):
            super().__init__(weights, shift + first, second - first**2, centered)

    @property
    def copies_cheaply(self) -> bool:
        size = self.n_rows * self.n_columns
        return size <= 2 * BLOCK_VALUES or 8 * size <= 0.6 * self._values.nbytes

    @property
    def _reads_in_place(self) -> bool:
        """Whether X itself serves for a product: most of it is wanted, and centring is harmless."""
        wanted = 4 * self.n_rows * self.n_columns > self._values.size and self._values.itemsize == 8
        return wanted and bool((np.abs(self.center) * self.inverse_scale).max() < 30)

    def _read(self, rows: Ints, row_scale: Floats, out: Floats) -> Floats:
        columns = self.source, self.center, self.inverse_scale
        passes.standardize_into(self._values, self._by_column, *columns, rows, row_scale, out)
        return out

    def _row_blocks(
        self, rows: Ints, row_scale: Floats, spare: int = 0, least: int = 16
    ) -> Iterator[tuple[slice, Floats]]:
        """Yield slices of `rows`, and the scaled columns there above `spare` empty ones."""
        step = -(-max(costs.TILE_VALUES // max(self.n_columns, 1), least) // 16) * 16
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            out = aligned(self.n_columns + spare, len(rows[part]), np.float64)
            yield part, self._read(rows[part], row_scale[part], out)

    def write(self, rows: Ints, out: Floats) -> None:
        """Write the standardised columns, as found on `rows`, to a corner of `out` as its rows."""
        self._read(rows, np.sign(self.weights[rows]), out)

    def to_dense(self, dtype: DTypeLike = np.float64) -> Floats:
        out = np.empty((self.n_columns, self.n_rows), dtype)
        return self._read(np.arange(self.n_rows), np.sign(self.weights), out)

    def predict(self, coefs: Floats, rows: Ints | None = None) -> Floats:
        rows = np.arange(self.n_rows) if rows is None else rows
        predictors = np.empty((len(coefs), len(rows)))
        for part, block in self._row_blocks(rows, np.ones(len(rows))):
            np.matmul(coefs, block, out=predictors[:, part])
        return predictors

    def correlate(self, residuals: Floats) -> Floats:
        rows, used = np.arange(self.n_rows), np.sign(self.weights)
        if 0 < len(residuals) <= 4 and self.n_columns and self._reads_in_place:
            vectors = residuals * used
            X = self._values.T if self._by_column else self._values
            raw = np.array([vector @ X for vector in vectors])  # together, BLAS would repack X
            shifts = np.outer(vectors.sum(axis=1), self.center)
            return (raw.take(self.source, axis=1) - shifts) * self.inverse_scale
        products = np.zeros((len(residuals), self.n_columns))
        for start in range(0, self.n_columns, 256):  # a few rows of all columns read slowly
            stop = min(start + 256, self.n_columns)
            for part, block in self.restrict(np.arange(start, stop))._row_blocks(rows, used):
                products[:, start:stop] += residuals[:, part] @ block.T
        return products

    def cross_products(self, target: Floats) -> Floats:
        rows, weights = (self.weights != 0).nonzero()[0], self.weights
        if len(rows) < self.n_rows:
            weights, target = weights[rows], target[rows]
        root, size = np.sqrt(weights), self.n_columns + 2
        total, narrow = np.zeros((size, size)), costs.is_narrow(len(rows), size, size)
        for part, block in self._row_blocks(rows, root, 2, max(2 * size, 1024)):
            block[-2], block[-1] = root[part], root[part] * target[part]
            total += passes.lower_products(block, block) if narrow else block @ block.T
        places = np.arange(size)
        return np.where(places[:, None] >= places, total, total.T) if narrow else total

    def group_correlations(self, groups: Ints) -> Floats:
        rows = np.flatnonzero(self.weights)
        root, total = np.sqrt(self.weights[rows]), np.zeros((*groups.shape, groups.shape[1]))
        step = max(BLOCK_VALUES // 8 // (groups.shape[1] * min(len(rows), 1024)), 1)
        for start in range(0, len(groups), step):
            some = groups[start : start + step]
            for _, block in self.restrict(some.ravel())._row_blocks(rows, root, least=1024):
                stacked = block.reshape(*some.shape, -1)
                total[start : start + step] += stacked @ stacked.mT
        return total

    def store(self, dtype: DTypeLike, intercept: bool, rows: Ints | None = None) -> Columns:
        rows = np.arange(self.n_rows) if rows is None else rows
        out = np.empty((self.n_columns + intercept, len(rows)), dtype)
        out[self.n_columns :] = 1
        self.write(rows, out)
        return DenseColumns(out)


class DenseColumns(Columns):
    """Each column is a contiguous row of one array, so the working set is a slice of it."""

    dense = True

    def __init__(self, rows: Floats) -> None:
        super().__init__(len(rows), rows.dtype)
        self._rows = rows

    def arrange(self, first: Ints, second: Ints, size: int) -> None:
        super().arrange(first, second, size)
        if len(first):
            passes.swap_rows(self._rows, first, second)

    def take(self, positions: Ints) -> Floats:
        return self._rows[positions]

    def combine(self, coefs: Floats) -> Floats:
        if coefs.ndim == 2 or self.dtype == np.float64:
            return coefs.astype(self.dtype, copy=False) @ self._rows[: self.size]
        predictor = np.zeros(self._rows.shape[1])
        passes.combine_exactly(self._rows, coefs, predictor)
        return predictor

    def correlate(self, residuals: Floats) -> Floats:
        if residuals.ndim == 2 or self.dtype == np.float64:
            return (self._rows[: self.size] @ residuals.T).T  # BLAS is faster this way round
        products = np.empty(self.size)
        passes.correlate_exactly(self._rows, residuals, products)
        return products

    def correlate_rest(self, residuals: Floats) -> Floats:
        return (self._rows[self.size :] @ residuals.astype(self.dtype, copy=False).T).T

    def screen_rest(self, residuals: Floats, alphas: Floats, limits: Floats) -> Floats:
        # The residuals of neighbouring models nearly lie in four dimensions, so one quick pass
        # serves them all. The Cauchy-Schwarz inequality bounds what that leaves out.
        rest = self._rows[self.size :]
        if len(residuals) <= 4 or len(rest) < 1000 or rest.size < BLOCK_VALUES // 2:
            return self.correlate_rest(residuals)
        scales = alphas[:, None].astype(self.dtype)
        relative = residuals / scales
        mixing = np.linalg.eigh(relative @ relative.T)[1][:, -4:]
        vectors = mixing.T @ relative
        left_out = np.linalg.norm(relative - mixing @ vectors, axis=1).max()
        products = np.empty((5, len(rest)), self.dtype)
        passes.correlate_four(rest, vectors, products)
        rough = mixing @ products[:4]
        close = np.flatnonzero(np.abs(rough).max(axis=0) + left_out * products[4] ** 0.5 > limits)
        if len(close) > len(rest) // 4:
            return self.correlate_rest(residuals)
        rough *= scales
        rough[:, close] = residuals @ rest[close].T
        return rough

    def hessian_rows(self, curvature: Curvature, start: int, stop: int) -> Floats:
        rows, others = self._rows[start:stop], self._rows[:stop]
        if curvature.product is not None:
            return curvature.times(rows) @ others.T
        weights = curvature.diagonal.astype(self.dtype, copy=False)
        total = np.zeros((len(rows), stop), self.dtype)
        symmetric = start == 0 and weights.min() >= 0  # BLAS then forms only one triangle
        step = min(max(BLOCK_VALUES // 2 // max(len(rows), 1), 512), 2048)
        for first in range(0, len(weights), step):
            part = slice(first, first + step)
            scaled = rows[:, part] * (np.sqrt(weights[part]) if symmetric else weights[part])
            total += scaled @ (scaled if symmetric else others[:, part]).T
        return total

    def favours_hessian(self, wasted_steps: int) -> bool:
        return self.size <= max(4 * self._rows.shape[1], 256) or wasted_steps >= 16

    def hessian(self, weights: Floats, damping: float) -> Hessian:
        rows, weights = self._rows[: self.size], weights.astype(self.dtype)
        diagonal = np.einsum("ji,ji,i->j", rows, rows, weights).astype(np.float64)
        return Hessian(rows, None, None, weights, diagonal, damping)
