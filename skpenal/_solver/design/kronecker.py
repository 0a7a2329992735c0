"""The design of a model with several linear predictors: a Kronecker product, never formed."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.design.base import Columns, Design
from skpenal._solver.hessian_forms import Hessian
from skpenal._solver.loss import Curvature


@dataclass(frozen=True)
class BlockCurvature(Curvature):
    """A Hessian with a matrix for each row of X, over that row's predictors.

    ``entries(a)`` has a row for each b up to a, with entry (a, b) of every such matrix.
    """

    entries: Callable[[int], Floats] = field(kw_only=True)


class KroneckerDesign(Design):
    """`width` predictors, each with coefficients of its own for the columns of `base`.

    Column ``j * width + a`` is column j of `base` in predictor a, and is 0 in the others. The
    predictors are stacked one after the other, and `weights` sum to 1 in each. A centred `base`
    gains a last column of ones, so the intercepts are ordinary columns, to be left unpenalised.
    """

    def __init__(self, base: Design, width: int) -> None:
        self.base, self.width = base, width
        self.fast_dtype, self.centered = base.fast_dtype, False
        self.weights, self.n_rows = np.tile(base.weights, width), width * base.n_rows
        self.source = np.arange(width * (base.n_columns + base.centered))

        def spread(values: Floats, intercept: float) -> Floats:
            return np.repeat(np.append(values, intercept), width)[: self.n_columns]

        self.scale, self.constant = spread(base.scale, 1), spread(base.constant, False)
        self.mean = spread(base.mean, 1)
        self.center = np.zeros(self.n_columns)

    def _parts(self) -> tuple[Design, bool, Ints, Ints]:
        """Return the features in use, if the ones are, and each column's place and predictor."""
        features, predictors = np.divmod(self.source, self.width)
        used, places = np.unique(features, return_inverse=True)
        real = used[used < self.base.n_columns]
        return self.base.restrict(real), len(real) < len(used), places, predictors

    @property
    def copies_cheaply(self) -> bool:
        return self._parts()[0].copies_cheaply

    def correlation(self) -> Floats:
        base, ones, places, predictors = self._parts()
        matrix = np.eye(base.n_columns + ones)
        matrix[: base.n_columns, : base.n_columns] = base.correlation()
        return matrix[np.ix_(places, places)] * (predictors[:, None] == predictors)

    def group_correlations(self, groups: Ints) -> Floats:
        features = self.source[groups] // self.width
        if groups.shape[1] == self.width and np.all(features == features[:, :1]):
            if self.base.centered:
                return np.eye(self.width)[None]
            # Without an intercept, a column is scaled by its spread but measured about 0.
            squares = np.square(self.mean / self.scale)[groups[:, 0], None, None]
            return np.eye(self.width) * (1 + squares)
        return super().group_correlations(groups)

    def to_dense(self, dtype: DTypeLike = np.float64) -> Floats:
        columns = self.store(dtype, False)
        return columns.take(columns.order)

    def predict(self, coefs: Floats, rows: Ints | None = None) -> Floats:
        """Return the stacked predictors. `rows` are those of X, and apply to each predictor."""
        base, ones, places, predictors = self._parts()
        table = np.zeros((len(coefs), self.width, base.n_columns + ones))
        table[:, predictors, places] = coefs
        flat = table.reshape(len(coefs) * self.width, table.shape[2])
        stacked = base.predict(flat[:, : base.n_columns], rows)
        if ones:
            stacked += flat[:, -1:]
        return stacked.reshape(len(coefs), -1)

    def correlate(self, residuals: Floats) -> Floats:
        base, _, places, predictors = self._parts()
        stacked = residuals.reshape(-1, base.n_rows)
        table = np.column_stack([base.correlate(stacked), stacked @ np.sign(base.weights)])
        return table.reshape(len(residuals), self.width, -1)[:, predictors, places]

    def cross_products(self, target: Floats) -> Floats:
        columns = np.vstack([self.to_dense(), np.ones(self.n_rows), target])
        return columns * self.weights @ columns.T

    def store(self, dtype: DTypeLike, intercept: bool, rows: Ints | None = None) -> Columns:
        assert not intercept, "the intercepts are columns"
        base, ones, places, predictors = self._parts()
        rows = np.arange(base.n_rows) if rows is None else rows[: len(rows) // self.width]
        stored = base.store(dtype, ones, rows)
        return KroneckerColumns(stored, len(rows), self.width, places, predictors)


class KroneckerColumns(Columns):
    """Column c is column ``features[c]`` of `base`, in predictor ``predictors[c]``.

    The working set of `base` is the features that have a column in this one. A product is one
    with `base`, in which each predictor counts as a model.
    """

    def __init__(
        self, base: Columns, n_rows: int, width: int, features: Ints, predictors: Ints
    ) -> None:
        super().__init__(len(features), base.dtype)
        self._base, self._n_rows, self._width = base, n_rows, width
        self._features, self._of_column = features, predictors
        self.cheap_columns = base.cheap_columns + 8 * width
        self._locate()

    def _locate(self) -> None:
        """Note, for each position, its feature's position in `base` and its predictor."""
        where = np.empty_like(self._base.order)
        where[self._base.order] = np.arange(len(where))
        self._places = where[self._features[self.order]]
        self._predictors = self._of_column[self.order]
        self._slots = (self._predictors * self._base.size + self._places)[: self.size]

    def arrange(self, first: Ints, second: Ints, size: int) -> None:
        super().arrange(first, second, size)
        wanted = np.zeros(len(self._base.order), bool)
        wanted[self._features[self.order[:size]]] = True
        wanted, count = wanted[self._base.order], int(np.count_nonzero(wanted))
        leaving, coming = np.flatnonzero(~wanted[:count]), count + np.flatnonzero(wanted[count:])
        self._base.arrange(leaving, coming, count)
        self._locate()

    def take(self, positions: Ints) -> Floats:
        rows = np.zeros((len(positions), self._width, self._n_rows), self.dtype)
        places, predictors = self._places[positions], self._predictors[positions]
        rows[np.arange(len(rows)), predictors] = self._base.take(places)
        return rows.reshape(len(rows), self._width * self._n_rows)

    def _each(self, product: Callable[[Floats], Floats], values: Floats, length: int) -> Floats:
        """Apply a product of `base` to each predictor's part of `values`, which is so long."""
        stacked = values.reshape(self._width * len(np.atleast_2d(values)), length)
        if values.ndim == 1 and self.dtype != np.float64:  # one by one, in double precision
            return np.concatenate([product(row) for row in stacked])
        result = product(stacked)
        return result.reshape(*values.shape[:-1], self._width * result.shape[1])

    def combine(self, coefs: Floats) -> Floats:
        dtype = self.dtype if coefs.ndim == 2 else np.float64
        table = np.zeros((*coefs.shape[:-1], self._width * self._base.size), dtype)
        table[..., self._slots] = coefs
        return self._each(self._base.combine, table, self._base.size)

    def correlate(self, residuals: Floats) -> Floats:
        return self._each(self._base.correlate, residuals, self._n_rows).take(self._slots, axis=-1)

    def correlate_rest(self, residuals: Floats) -> Floats:
        base, stacked = self._base, residuals.reshape(-1, self._n_rows)
        places, table = self._places[self.size :], base.correlate_rest(stacked)
        if self.size < base.size * self._width:  # some feature is only partly in the working set
            table = np.hstack([base.correlate(stacked.astype(self.dtype)), table])
        else:
            places = places - base.size
        slots = self._predictors[self.size :] * table.shape[1] + places
        return table.reshape(len(residuals), -1).take(slots, axis=1)

    def hessian_rows(self, curvature: Curvature, start: int, stop: int) -> Floats:
        assert isinstance(curvature, BlockCurvature)
        places, predictors = self._places[:stop], self._predictors[:stop]
        low, high, width = places[start:].min(), places.max() + 1, self._width
        blocks = np.empty((width, high - low, width, high), self.dtype)
        for a in range(width):
            for b, weights in enumerate(curvature.entries(a)):
                block = self._base.hessian_rows(Curvature(weights), low, high)
                blocks[a, :, b] = blocks[b, :, a] = block
        rows = blocks[predictors[start:], places[start:] - low].reshape(stop - start, -1)
        return rows.take(predictors * high + places, axis=1)

    def favours_hessian(self, wasted_steps: int) -> bool:
        return self._base.favours_hessian(wasted_steps)

    def hessian(self, weights: Floats, damping: float) -> Hessian:
        base = self._base.hessian(weights[: self._n_rows], damping)
        values = (
            base.matrix if base.pointers is None else (base.matrix[0], base.indices, base.pointers)
        )
        # Compressed and in double precision, so that it needs no kernels of its own.
        rows = sparse.csr_array(values, shape=(self._base.size, self._n_rows), dtype=np.float64)
        rows = rows[self._places[: self.size]]
        indices = rows.indices + self._n_rows * np.repeat(
            self._predictors[: self.size], np.diff(rows.indptr)
        )
        squares = sparse.csr_array((rows.data**2, indices, rows.indptr), (self.size, len(weights)))
        compressed = rows.indptr.astype(np.uint64), indices.astype(np.uint32)
        return Hessian(rows.data[None], *compressed, weights, squares @ weights, damping)
