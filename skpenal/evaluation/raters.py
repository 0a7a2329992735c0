"""Rater leniency as random effects beside fixed object scores.

With R the row-to-rater indicator and H the projection on object means, everything follows from
the Laplacian L = R'(I - H)R of the graph that links raters who share an object, and from the
raters' summed deviations g = R'(I - H)x. For a `ratio` of leniency variance to noise variance,
the effects are ``ratio (ratio L + I)^-1 g``, which exist however sparse or split the graph is.
"""

from functools import cache, cached_property

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.sparse.linalg import LinearOperator, cg

from skpenal._solver.arrays import Floats, Ints

_DENSE_SOLVES = 300  # raters up to which one eigendecomposition beats conjugate gradients
_EXACT_ERRORS = 2000  # raters up to which standard errors come from the inverse itself
_PROBES = 64
_MAX_RATIO = 1e6


class RaterGraph:
    """Who rated what. A rater code of -1 marks a row whose rater's effect is already removed."""

    def __init__(self, objects: Ints, raters: Ints, n_raters: int) -> None:
        self.counts = np.bincount(objects)
        self.n_raters = n_raters
        rows = np.flatnonzero(raters >= 0).astype(np.int32)
        objects, raters = objects.astype(np.int32), raters.astype(np.int32)  # faster products
        ones = np.ones(len(rows))
        self._rows = sparse.csc_array((ones, (raters[rows], rows)), (n_raters, len(raters)))
        #: Ratings by each rater of each object, and the same as shares of the object's ratings.
        self.cells = sparse.csr_array(
            (ones, (objects[rows], raters[rows])), (len(self.counts), n_raters)
        )
        self.shares = sparse.diags_array(1 / self.counts) @ self.cells
        self._by_rater = self.cells.T.tocsr()
        self.loads = self.cells.sum(axis=0)
        self._others = self.counts - self.cells.sum(axis=1)
        self.degrees = np.maximum(self.loads - (self.cells * self.shares).sum(axis=0), 0)

    def deviations(self, marks: Floats, means: Floats) -> Floats:
        """Return g, from marks and object means about the same centre."""
        return self._rows @ marks - self._by_rater @ means

    def _laplacian(self) -> Floats:
        return np.diag(self.loads) - (self._by_rater @ self.shares).toarray()

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        return np.linalg.eigh(self._laplacian())

    def _solve(
        self, ratio: float, target: Floats, rtol: float, start: Floats | None = None
    ) -> Floats:
        """Return ``(ratio L + I)^-1 target`` for a vector."""
        if self.n_raters <= _DENSE_SOLVES:
            values, vectors = self._spectrum
            return vectors @ (target @ vectors / (ratio * values + 1))
        shape = (self.n_raters, self.n_raters)
        own, diagonal = ratio * self.loads + 1, ratio * self.degrees + 1
        # L is never formed: one object with many raters would make it dense.
        system = LinearOperator(
            shape, lambda v: own * v - ratio * (self._by_rater @ (self.shares @ v)), dtype=float
        )
        jacobi = LinearOperator(shape, lambda v: v / diagonal, dtype=float)
        return cg(system, target, start, rtol=rtol, M=jacobi)[0]

    def effects(self, ratio: float, deviations: Floats, rtol: float = 1e-12) -> Floats:
        """Return the shrunken effects for a vector g, or for each column of a matrix."""
        return ratio * np.apply_along_axis(lambda g: self._solve(ratio, g, rtol), 0, deviations)

    def variance_ratio(self, deviations: Floats, within: float) -> float:
        """Estimate `ratio` from g and the within-object sum of squares of the same marks.

        Two quadratic forms in g have the noise variance as their mean at the true ratio, and
        need no determinant or trace of an inverse (the tilde-hat method). A rater who is seen
        once says nothing on how leniency and noise divide, and is left out of the first.
        """
        repeated = (self.loads > 1) & (self.degrees > 1e-9)
        df = self.counts.sum() - len(self.counts)
        if not repeated.any() or within <= 0:
            return 0.0

        scaled, typical = deviations, self.degrees[repeated].mean()

        @cache
        def excess(ratio: float) -> float:
            nonlocal scaled
            diagonal = ratio * self.degrees + 1
            solution = self._solve(ratio, deviations, 1e-7 / (1 + ratio), scaled / diagonal)
            scaled = solution * diagonal
            noise = (within - ratio * deviations @ solution) / df
            precision = repeated / diagonal
            # The last term is a weak prior towards no leniency, for graphs with few links.
            expected = precision @ self.degrees + 1 / (1 + ratio)
            # The factor makes the function nearly straight, so its root takes few solves.
            return ((precision * deviations) @ solution / expected - noise) * (ratio * typical + 1)

        if excess(0.0) <= 0:
            return 0.0
        low, high = 0.0, 1.0
        while excess(high) > 0:
            if high >= _MAX_RATIO:
                return high
            low, high = high, 10 * high
        return brentq(excess, low, high, xtol=1e-8, rtol=1e-4)

    def between_share(self) -> float:
        """Return the multiple of the leniency variance in the between-object sum of squares."""
        return self.loads.sum() - self.degrees.sum() - self.loads @ self.loads / self.counts.sum()

    def draw_errors(self, ratio: float, rng: np.random.Generator) -> Floats:
        """Draw the errors that the estimated effects leave in the scores, for unit noise."""
        cells = self.cells.copy()
        cells.data = np.sqrt(cells.data) * rng.standard_normal(cells.nnz)
        totals = cells @ np.ones(self.n_raters)
        totals += np.sqrt(self._others) * rng.standard_normal(len(totals))
        noise = cells.T @ np.ones(len(totals)) - self._by_rater @ (totals / self.counts)
        # The average rater of the pool is the zero of the scale, so the common level is known.
        leniency = rng.standard_normal(self.n_raters)
        leniency -= leniency.mean() * (not self._others.any())
        return self.shares @ self._solve(
            ratio, ratio * noise + np.sqrt(ratio) * leniency, 1e-3 / (1 + ratio)
        )

    def error_variances(self, ratio: float) -> Floats:
        """Return the variance of `draw_errors` for each object."""
        if ratio == 0 or self.n_raters == 0:
            return np.zeros(len(self.counts))
        if self.n_raters > _EXACT_ERRORS:
            rng = np.random.default_rng(0)
            squares = (self.draw_errors(ratio, rng) ** 2 for _ in range(_PROBES))
            return sum(squares, np.zeros(len(self.counts))) / _PROBES
        covariance = ratio * np.linalg.inv(ratio * self._laplacian() + np.eye(self.n_raters))
        if not self._others.any():
            covariance -= ratio / self.n_raters
        blocks = (self.shares[start : start + 2048] for start in range(0, len(self.counts), 2048))
        variances = [(block * (block @ covariance)).sum(axis=1) for block in blocks]
        return np.maximum(np.concatenate(variances), 0)
