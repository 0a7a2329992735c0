"""Solutions along a path."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skpenal._solver.arrays import Floats, Ints


@dataclass(frozen=True)
class Path:
    """Solutions at consecutive alphas, on the standardised scale.

    `coefs` has a column for each of the ascending `columns`; all other coefficients are 0. `kkt`
    is the largest violation of the optimality conditions, relative to each column's threshold.
    """

    alphas: Floats
    columns: Ints
    coefs: Floats
    intercepts: Floats
    kkt: Floats
    n_iter: Ints

    def __len__(self) -> int:
        return len(self.alphas)

    def __getitem__(self, rows: slice | Ints | list[int]) -> Self:
        coefs = self.coefs[rows]
        used = coefs.any(axis=0)
        return type(self)(
            self.alphas[rows],
            self.columns[used],
            coefs[:, used],
            self.intercepts[rows],
            self.kkt[rows],
            self.n_iter[rows],
        )

    def on(self, columns: Ints) -> Floats:
        """Return the coefficients of ascending `columns`, which must include the path's own."""
        coefs = np.zeros((len(self), len(columns)))
        coefs[:, np.searchsorted(columns, self.columns)] = self.coefs
        return coefs

    def within(self, columns: Ints) -> Self:
        """Renumber a path that was solved on the ascending `columns` of a larger problem."""
        return replace(self, columns=columns[self.columns])

    def among(self, columns: Ints) -> Self:
        """Renumber the path for the problem restricted to the ascending `columns`."""
        places = columns.searchsorted(self.columns)
        inside = places < columns.searchsorted(self.columns, "right")
        return replace(self, columns=places[inside], coefs=self.coefs[:, inside])

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        """Return the paths one after the other."""
        parts = list(parts)
        if len(parts) == 1:
            return parts[0]
        columns = np.flatnonzero(np.bincount(np.concatenate([part.columns for part in parts])))
        return cls(
            np.concatenate([part.alphas for part in parts]),
            columns,
            np.concatenate([part.on(columns) for part in parts]),
            np.concatenate([part.intercepts for part in parts]),
            np.concatenate([part.kkt for part in parts]),
            np.concatenate([part.n_iter for part in parts]),
        )
