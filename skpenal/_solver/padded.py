"""The continuation's copy of a problem: a row for each column, padded to whole cache lines."""

from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from skpenal._solver import costs
from skpenal._solver.arrays import Bools, Floats, aligned
from skpenal._solver.design.dense import DenseColumns, DenseDesign
from skpenal._solver.design.passes import lower_products
from skpenal._solver.loss import Curvature, Loss


class PaddedMatrix:
    """The standardised columns and the intercept's, or else the rows of their Gram matrix.

    `rows` follow `order`, and are 0 from `length` on. A Gram matrix has no `loss`, but the
    `products` of the columns with the target. `lengths` bound the columns' weighted norms, and
    `metric` is what turns residuals into a vector of the dual norm.
    """

    def __init__(self, n_columns: int, length: int, dtype: DTypeLike) -> None:
        self.rows = aligned(n_columns, -(-length // 16) * 16, dtype)
        self.rows[:, length:] = 0
        self.length, self.dtype = length, self.rows.dtype
        self.order = np.arange(n_columns, dtype=np.uintp)
        self.lengths, self.products = np.ones(n_columns), np.zeros(n_columns)
        self.metric = np.zeros(length)
        self.loss: Loss | None = None
        self._columns = DenseColumns(self.rows[:, :length])

    @classmethod
    def of_columns(cls, design: DenseDesign, loss: Loss, dtype: DTypeLike) -> Self:
        """Copy the columns on the rows that count."""
        rows, loss = loss.compact()
        matrix = cls(design.n_columns + (loss.intercept is not None), len(rows), dtype)
        design.write(rows, matrix.rows)
        matrix.rows[design.n_columns :, : len(rows)] = 1
        offsets = (design.mean - design.center) / design.scale
        matrix.lengths[: design.n_columns] = np.sqrt(1 + np.square(offsets))
        matrix.loss, weights = loss, design.weights[rows]
        np.divide(1, np.sqrt(weights), out=matrix.metric, where=weights > 0)
        return matrix

    @classmethod
    def of_gram(cls, gram: Floats, products: Floats) -> Self:
        """Copy a Gram matrix."""
        matrix = cls(len(gram), len(gram), np.float64)
        matrix.rows[:, : len(gram)], matrix.products = gram, products
        return matrix

    def bring_forward(self, wanted: Bools) -> int:
        """Put the `wanted` columns first, and count them."""
        wanted = wanted[self.order]
        count = int(np.count_nonzero(wanted))
        first, second = (~wanted[:count]).nonzero()[0], count + wanted[count:].nonzero()[0]
        for array in (self.rows, self.order) if len(first) else ():
            array[first], array[second] = array[second], array[first]
        return count

    def combine(self, coef: Floats) -> Floats:
        """Return the sum of the first rows under `coef`, in double precision."""
        rows = self.rows[: len(coef), : self.length]
        # einsum reads single precision without a double-precision copy.
        return coef @ rows if self.dtype == np.float64 else np.einsum("j,ji->i", coef, rows)

    def correlate(self, residual: Floats) -> Floats:
        """Return the gradient in `order`, given the loss's. For a Gram matrix they are one."""
        if self.loss is None:
            return residual[self.order]
        return self.rows[:, : self.length] @ residual.astype(self.dtype)

    def hessian_rows(self, curvature: Curvature, start: int, stop: int) -> Floats:
        """Return rows `start` to `stop` of the Hessian, as far as the diagonal."""
        narrow = start > 0 and costs.is_narrow(self.length, stop - start, stop)
        if curvature.product is None and not narrow:
            return self._columns.hessian_rows(curvature, start, stop)
        weighted = aligned(stop - start, self.rows.shape[1], self.dtype)
        weighted[:, self.length :] = 0
        step = max(costs.TILE_VALUES // self.length, 1)
        for first in range(0, len(weighted), step):
            rows = self.rows[start:stop, : self.length][first : first + step].astype(np.float64)
            weighted[first : first + step, : self.length] = curvature.times(rows)
        if narrow:
            return lower_products(weighted, self.rows[:stop])
        return (self.rows[:stop] @ weighted.T).T
