"""The usable instruments, and the first stages of predictors on them."""

from copy import copy
from functools import cached_property

import numpy as np
from scipy import special

from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.design import make_design
from skpenal._solver.scaled import ScaledLasso
from skpenal.screening.clusters import Clusters
from skpenal.screening.profile import orthonormalize
from skpenal.screening.table import Table, largest

#: Instruments are held in memory up to this many values or columns, and screened beyond both.
HELD_VALUES, HELD_COLUMNS = 2**24, 4000


def critical_value(level: float, n_tests: float) -> float:
    """Return the squared normal statistic that any of `n_tests` exceeds with chance `level`."""
    return float(special.chdtri(1, level / max(n_tests, 1)))


class Instruments:
    """The columns of `table` that vary after profiling and do not repeat an earlier one."""

    def __init__(self, table: Table, clusters: Clusters) -> None:
        self.table, self.clusters, self.n_rows = table, clusters, table.n_rows
        # Columns that are equal up to origin, scale and sign agree in any random projection.
        probes = np.random.default_rng(0).standard_normal((self.n_rows, 4))
        marks = np.round(1e4 * np.sqrt(self.n_rows) * np.abs(table.scan(probes)[0]))
        first = np.sort(np.unique(marks, axis=1, return_index=True)[1])
        self.usable = first[table.inverse_scale[first] > 0]
        self.count = len(self.usable)
        self.few = self.are_few(self.count)
        self._room = max(HELD_VALUES // self.n_rows, HELD_COLUMNS)
        self._held: Floats | None = None
        if self.few:
            self.basis, independent = orthonormalize(table.take(self.usable))
            self.usable, self.count = self.usable[independent], len(independent)
        elif self.count <= self._room:
            self._held = table.take(self.usable, np.float32)

    def are_few(self, count: int) -> bool:
        """Say whether least squares on `count` instruments leaves next to no room to overfit."""
        return count <= max(np.sqrt(self.clusters.count), min(10, self.n_rows / 10))

    def take(self, positions: Ints) -> Floats:
        """Return the profiled, standardised columns at `positions` among the usable ones."""
        if self._held is None:
            return self.table.take(self.usable[positions], np.float32)
        return self._held if len(positions) == self.count else self._held[:, positions]

    def correlate(self, targets: Floats) -> Floats:
        """Return the mean product of each target with each usable instrument."""
        if self._held is None:
            return self.table.scan(targets)[0][:, self.usable]
        return targets.T.astype(np.float32) @ self._held / self.n_rows

    @cached_property
    def _full_lasso(self) -> "_FirstStageLasso":
        return _FirstStageLasso(self, np.arange(self.count))

    def first_stages(self, predictors: Floats, n_tests: int) -> tuple[Floats, list[Ints]]:
        """Return the fits of standardised predictors, and the table columns that each one uses.

        A fit is 0 unless it stands out among `n_tests` predictors that no instrument moves.
        """
        if self.few:
            fitted = self.basis @ (self.basis.T @ predictors)
            explained = np.square(fitted).mean(axis=0)
            clusters = self.clusters
            effect = clusters.design_effect(
                clusters.correlation(fitted), clusters.correlation(predictors - fitted)
            )
            limit = special.chdtri(self.count, 0.05 / n_tests) * effect * (1 - explained)
            fitted *= (self.n_rows - self.count) * explained > limit
            return fitted, [self.usable] * predictors.shape[1]
        if self._held is not None:
            return self._full_lasso.fit(predictors)
        strength = self.table.scan(predictors[:, :0], predictors)[1][self.usable]
        return _FirstStageLasso(self, largest(strength, self._room)).fit(predictors)


class _FirstStageLasso:
    """The scaled Lasso on some of the usable instruments, followed by least squares."""

    def __init__(self, instruments: Instruments, positions: Ints) -> None:
        self._values, self._columns = instruments.take(positions), instruments.usable[positions]
        self._clusters, self._count = instruments.clusters, instruments.count
        self._correlation = self._clusters.correlation(self._values)
        level = np.sqrt(2 * np.log(self._count) / instruments.n_rows)
        self._lasso = ScaledLasso(make_design(self._values), level)

    def fit(self, predictors: Floats) -> tuple[Floats, list[Ints]]:
        clusters = self._clusters
        own = clusters.correlation(predictors)
        effect = clusters.design_effect(own, np.quantile(self._correlation, 0.9))
        # Clustering raises the noise that the penalty must exceed. Like predictors share a level.
        steps = np.round(2 * np.log2(effect))
        fitted = np.zeros(predictors.shape, order="F")
        used = [self._columns[:0]] * len(steps)
        for step in np.unique(steps):
            group = np.flatnonzero(steps == step)
            lasso = copy(self._lasso)
            lasso.level *= 2 ** (step / 4)
            coefs = lasso.fit(predictors.T[group])[0]
            for j, support in zip(group, np.split(coefs.indices, coefs.indptr[1:-1]), strict=True):
                fitted[:, j], support = self._refit(predictors[:, j], support, own[j])
                used[j] = self._columns[support]
        return fitted, used

    def _refit(self, predictor: Floats, support: Ints, own: Floats) -> tuple[Floats, Ints]:
        """Return the least squares fit, or 0 if as many noise instruments could fit as well."""
        n_rows = len(predictor)
        if len(support):
            columns = self._values[:, support].astype(np.float64)
            coef = np.linalg.lstsq(columns.T @ columns, columns.T @ predictor, rcond=1e-10)[0]
            fitted = columns @ coef
            explained = fitted @ fitted / n_rows
            effect = self._clusters.design_effect(own, self._correlation[support].mean())
            limit = critical_value(0.01, self._count) + 2 * np.log(self._count) * (len(support) - 1)
            if -n_rows * np.log(max(1 - explained, 1e-12)) > effect * limit:
                return fitted, support
        return np.zeros(n_rows), support[:0]
