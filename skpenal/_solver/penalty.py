"""The penalty along a path."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skpenal._solver.arrays import Floats, Ints


@dataclass(frozen=True)
class Penalty:
    """``alpha * (l1 |b| + l2 b^2 / 2) + ridge b^2 / 2``, summed over standardised columns.

    An infinite `l1` excludes a column. `factors` has a row for each alpha of the grid, and
    multiplies the L1 weights of the columns `reweighted` at that alpha: 0 frees a column and inf
    excludes it. That gives the steps of a non-convex penalty, and refits of supports. `unit`
    turns alpha into a gradient on the standardised scale, for columns that have no L1 threshold.
    """

    l1: Floats
    l2: Floats
    ridge: Floats
    unit: float = 1.0
    reweighted: Ints | None = None
    factors: Floats | None = None

    @classmethod
    def lasso(cls, l1: Floats) -> Self:
        """Return a pure L1 penalty."""
        return cls(l1, np.zeros(len(l1)), np.zeros(len(l1)))

    def restrict(self, columns: Ints) -> Self:
        """Return the penalty on some columns, without its factors."""
        return replace(
            self,
            l1=self.l1[columns],
            l2=self.l2[columns],
            ridge=self.ridge[columns],
            reweighted=None,
            factors=None,
        )
