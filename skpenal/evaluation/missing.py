"""Missing marks, by EM under a two-level normal model.

A row is its object's profile plus noise. Profiles have covariance `between` and noise has
covariance `within`, so a missing mark is predicted from the rest of its row and from the other
ratings of its object, even if none of them has that criterion.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from skpenal._solver.arrays import Floats, Ints
from skpenal.evaluation.moments import Moments

_MAX_STEPS = 1000
_TOL = 1e-5  # on covariances of standardised marks, far below their sampling error


@dataclass(frozen=True)
class Profile:
    """The two-level model of standardised marks."""

    mean: Floats
    within: Floats
    between: Floats

    @classmethod
    def estimate(
        cls, mean: Floats, scatter: Floats, df: float, spread: Floats, inverse_size: float
    ) -> "Profile":
        """Estimate from the within-object scatter and the covariance of the object means."""
        # One imagined row of uncorrelated noise keeps a small panel's estimate invertible.
        within = (scatter + np.diag(scatter.diagonal()) / df) / (df + 1) + 1e-6 * np.eye(len(mean))
        values, vectors = np.linalg.eigh(spread - inverse_size * within)
        return cls(mean, within, vectors * np.maximum(values, 0) @ vectors.T)

    @classmethod
    def from_moments(cls, moments: Moments) -> "Profile":
        n_objects = len(moments.counts)
        spread = moments.between * n_objects / (moments.n_rows * (n_objects - 1))
        return cls.estimate(
            moments.center, moments.within, moments.df, spread, n_objects / moments.n_rows
        )


@dataclass(frozen=True)
class Completion:
    """Marks with each gap at its conditional mean, and what stays uncertain about them."""

    marks: Floats
    scatter: Floats  #: what the gaps add to the expected within-object scatter
    spread: Floats  #: what they add to the expected scatter of the object means, by rating
    pairs: sparse.csr_array  #: each object's covariance of mean marks, as one flat row

    def variances(self, coef: Floats) -> Floats:
        """Return the variance that the gaps add to each object's mean of ``marks @ coef``."""
        return np.maximum(self.pairs @ np.outer(coef, coef).ravel(), 0)


def _runs(labels: Ints) -> list[Ints]:
    """Return the positions of runs of equal labels, as one matrix for each length of run."""
    _, starts, lengths = np.unique(labels, return_index=True, return_counts=True)
    return [starts[lengths == length, None] + np.arange(length) for length in np.unique(lengths)]


def _square(matrix: Floats, columns: Ints) -> Floats:
    return matrix[columns[:, :, None], columns[:, None, :]]


class Gaps:
    """The missing cells of standardised marks, indexed for batched small solves.

    The n rows of an object have precision ``I (x) P - 1 1' (x) Q``, with P the inverse of
    `within` and ``Q = (P - (within + n between)^-1) / n``. On the missing cells that is a matrix
    with one block for each row, less a term of rank at most the number of criteria. Woodbury's
    identity then needs one small solve for each row, and one for each object over its *slots*:
    the criteria on which it has any gap.
    """

    def __init__(self, marks: Floats, objects: Ints) -> None:
        self.marks, self.objects = marks, objects
        self.counts = np.bincount(objects)
        n_rows, n_criteria = marks.shape
        self.totals = sparse.csc_array(
            (np.ones(n_rows), objects, np.arange(n_rows + 1)), (len(self.counts), n_rows)
        )
        self.rows, self.columns = np.nonzero(np.isnan(marks))
        keys, self.slots = np.unique(
            objects[self.rows] * n_criteria + self.columns, return_inverse=True
        )
        self.slot_objects, self.slot_columns = np.divmod(keys, n_criteria)
        self.sizes, self.size_codes = np.unique(self.counts, return_inverse=True)

        # Each object's slot-by-slot matrix is stored flat, one object after another.
        widths = np.bincount(self.slot_objects, minlength=len(self.counts))
        self.starts = np.r_[0, np.cumsum(widths**2)]
        place = np.arange(len(keys)) - (np.cumsum(widths) - widths)[self.slot_objects]
        line = self.starts[self.slot_objects] + place * widths[self.slot_objects]

        def entries(slots: Ints) -> Ints:
            return line[slots][:, :, None] + place[slots][:, None, :]

        self.by_row = [(cells, entries(self.slots[cells])) for cells in _runs(self.rows)]
        self.by_object = [(slots, entries(slots)) for slots in _runs(self.slot_objects)]
        self.entry_pairs = np.empty(self.starts[-1], dtype=np.intp)
        pair_codes = np.arange(n_criteria**2).reshape(n_criteria, n_criteria)
        for slots, where in self.by_object:
            self.entry_pairs[where] = _square(pair_codes, self.slot_columns[slots])

    def complete(self, profile: Profile, weights: Floats | None = None) -> Completion:
        """The E-step. `weights` count each object's part in the added scatters."""
        n_criteria = len(profile.mean)
        precision = np.linalg.inv(profile.within)
        sizes = self.sizes[:, None, None]
        shared = (precision - np.linalg.inv(profile.within + sizes * profile.between)) / sizes
        filled = self.marks - profile.mean
        filled[self.rows, self.columns] = 0

        # First each row alone, as if its object's profile were the overall mean.
        gradient = (filled @ precision)[self.rows, self.columns]
        values = np.empty(len(self.rows))
        row_covariances, summed = [], np.zeros(self.starts[-1])
        for cells, where in self.by_row:
            covariance = np.linalg.inv(_square(precision, self.columns[cells]))
            values[cells] = -np.einsum("rab,rb->ra", covariance, gradient[cells])
            np.add.at(summed, where.ravel(), covariance.ravel())
            row_covariances.append(covariance)
        filled[self.rows, self.columns] = values

        # Then what the other rows of the object add.
        totals = self.totals @ filled
        pull = np.empty(len(self.slot_objects))
        coupling, of_means = np.empty_like(summed), np.empty_like(summed)
        for slots, where in self.by_object:
            owners, columns = self.slot_objects[slots[:, 0]], self.slot_columns[slots]
            lines = shared[self.size_codes[owners, None], columns]
            Q, S = np.take_along_axis(lines, columns[:, None, :], axis=2), summed[where]
            inverse = np.linalg.inv(np.eye(slots.shape[1]) - Q @ S)
            pull[slots] = (inverse @ (lines @ totals[owners, :, None]))[:, :, 0]
            coupling[where] = inverse @ Q
            of_means[where] = S @ inverse / self.counts[owners, None, None] ** 2

        of_rows = np.zeros_like(summed)
        for (cells, where), covariance in zip(self.by_row, row_covariances, strict=True):
            values[cells] += np.einsum("rab,rb->ra", covariance, pull[self.slots[cells]])
            posterior = covariance + covariance @ coupling[where] @ covariance
            np.add.at(of_rows, where.ravel(), posterior.ravel())
        filled[self.rows, self.columns] = values
        filled += profile.mean

        shape = (len(self.counts), n_criteria**2)
        weights = np.ones(len(self.counts)) if weights is None else weights
        pairs = sparse.csr_array((of_means, self.entry_pairs, self.starts), shape)
        spread = (weights * self.counts) @ pairs
        scatter = weights @ sparse.csr_array((of_rows, self.entry_pairs, self.starts), shape)
        square = (n_criteria, n_criteria)
        return Completion(filled, (scatter - spread).reshape(square), spread.reshape(square), pairs)

    def _maximize(self, completion: Completion, weights: Floats) -> Profile:
        means = self.totals @ completion.marks / self.counts[:, None]
        residuals = completion.marks - means[self.objects]
        residuals *= np.sqrt(weights)[self.objects, None]
        sizes = weights * self.counts
        mean = sizes @ means / sizes.sum()
        between = (means - mean).T * sizes @ (means - mean) * len(sizes) / (len(sizes) - 1)
        return Profile.estimate(
            mean,
            residuals.T @ residuals + completion.scatter,
            sizes.sum() - weights.sum(),
            (between + completion.spread) / sizes.sum(),
            weights.sum() / sizes.sum(),
        )

    def fit(self, profile: Profile, weights: Floats | None = None, tol: float = _TOL) -> Profile:
        """Run EM from `profile`, with each object counted `weights` times."""
        weights = np.ones(len(self.counts)) if weights is None else weights
        for _ in range(_MAX_STEPS):
            previous, profile = profile, self._maximize(self.complete(profile, weights), weights)
            change = profile.within - previous.within, profile.between - previous.between
            if np.abs(change).max() < tol:
                return profile
        warnings.warn(
            f"The model of the missing marks did not converge in {_MAX_STEPS} steps. Drop the "
            "criteria that are nearly always missing.",
            ConvergenceWarning,
            stacklevel=5,
        )
        return profile
