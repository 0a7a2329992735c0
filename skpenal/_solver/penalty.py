"""The penalty along a path: weights, and the norm that they multiply."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from skpenal._solver.arrays import Bools, Floats, Ints, Matrix
from skpenal._solver.block import Assessment, Block, History
from skpenal._solver.hessian_forms import Hessian
from skpenal._solver.lasso import AbsoluteValue


class Models(Protocol):
    """The penalised quadratic approximations of a block, under one Hessian."""

    def minimize(self, members: Ints, momentum: Floats, coefs: Floats) -> None:
        """Move the rows `members` of `coefs` to their minima."""


class Norm(Protocol):
    """How coefficients are measured. It owns all the arithmetic that depends on that.

    Arrays have a column for each column of the design, and those of one group hold one value.
    """

    @property
    def ranks(self) -> Floats | float:
        """The dimension of each column's group."""

    @property
    def degrees_of_freedom(self) -> Floats | float:
        """Each column's share of its group's rank."""

    @property
    def single(self) -> Bools | np.bool_:
        """Whether each column is a group of its own."""

    @property
    def amplification(self) -> float:
        """How many times an error in a gradient can grow in an entry score."""

    def on(self, columns: Ints) -> Self:
        """Return the norm on whole groups, in the order given. A further column is an intercept."""

    def whole(self, mask: Bools) -> Bools:
        """Extend a mask of columns to their groups."""

    def sizes(self, coefs: Floats) -> Floats:
        """Return the norm of each column's group."""

    def whitening(self) -> tuple[Matrix, Ints]:
        """Return a sparse T for which ``b = T u`` makes the norm Euclidean in u.

        It has a column for each dimension of a group. The second result gives each of those the
        first column of its group.
        """

    def entry_scores(self, gradients: Floats) -> Floats:
        """Return the L1 weight below which a group at 0 would enter: the gradient's dual norm."""

    def assess(
        self,
        block: Block,
        history: History,
        members: Ints,
        coefs: Floats,
        gradients: Floats,
        out: Assessment,
    ) -> None:
        """Judge the steps from the newest points of `members` to their `coefs`."""

    def models(self, hessian: Hessian, block: Block, forcing: float) -> Models:
        """Return a minimiser that may leave `forcing` times each model's KKT residual."""


@dataclass(frozen=True)
class Penalty:
    """``alpha * (l1 |b| + l2 |b|^2 / 2) + ridge |b|^2 / 2``, summed over the groups of `norm`.

    The weights have a value for each standardised column, and an infinite `l1` excludes one.
    `factors` has a row for each alpha of the grid, and multiplies the L1 weights of the columns
    `reweighted` at that alpha: 0 frees a column and inf excludes it. That gives the steps of a
    non-convex penalty, and refits of supports. `unit` turns alpha into a gradient on the
    standardised scale, for columns that have no L1 threshold.
    """

    l1: Floats
    l2: Floats
    ridge: Floats
    norm: Norm
    unit: float = 1.0
    reweighted: Ints | None = None
    factors: Floats | None = None

    @classmethod
    def lasso(cls, l1: Floats) -> Self:
        """Return a pure L1 penalty."""
        return cls(l1, np.zeros(len(l1)), np.zeros(len(l1)), AbsoluteValue(len(l1)))

    def restrict(self, columns: Ints) -> Self:
        """Return the penalty on some whole groups, without its factors."""
        return replace(
            self,
            l1=self.l1[columns],
            l2=self.l2[columns],
            ridge=self.ridge[columns],
            norm=self.norm.on(columns),
            reweighted=None,
            factors=None,
        )

    def folded(self) -> Self:
        """Return the same penalty, with the factors in its weights if they are for one alpha."""
        if self.factors is None or len(self.factors) > 1:
            return self
        l1 = self.l1.copy()
        l1[self.reweighted] *= self.factors[0]
        return replace(self, l1=l1, reweighted=None, factors=None)

    def whole(self, columns: Ints) -> Ints:
        """Return, in ascending order, all columns of the groups that `columns` belong to."""
        mask = np.zeros(len(self.l1), bool)
        mask[columns] = True
        return np.flatnonzero(self.norm.whole(mask))
