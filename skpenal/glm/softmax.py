"""The multinomial loss, as a function of K - 1 contrasts between K classes."""

from functools import cache, partial

import numpy as np
from scipy.special import log_softmax

from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.design.kronecker import BlockCurvature
from skpenal._solver.exponential import exponential, exponentiate
from skpenal._solver.jit import kernel
from skpenal._solver.loss import Curvature, Loss

#: Rows whose class scores the gradient keeps in the cache at once.
TILE = 256


@cache
def contrasts(n_classes: int) -> Floats:
    """Return Helmert's K by K - 1 matrix C, whose columns are orthonormal.

    Class coefficients ``b = C t`` sum to 0 and have the length of t, so no class is special.
    """
    sizes = np.arange(1, n_classes)
    matrix = np.triu(np.ones((n_classes, n_classes - 1)))
    matrix[sizes, sizes - 1] = -sizes
    return matrix / np.sqrt(sizes * (sizes + 1))


@kernel
def _gradient(
    predictors: Floats,
    steps: Floats,
    offset: Floats,
    y: Floats,
    weights: Floats,
) -> None:
    """Replace each model's contrasts t by ``w C' (softmax(C t + offset) - [y = k])``.

    `steps` is the first row of C, whose products are running sums.
    """
    real, (n_models, width, n_rows) = predictors.dtype.type, predictors.shape
    work = np.empty((4, TILE), predictors.dtype)
    running, top, total, wrong = work[0], work[1], work[2], work[3]
    buffers = np.empty((2, (width + 1) * TILE), predictors.dtype)
    for start in range(0, n_rows, TILE):
        size = min(TILE, n_rows - start)
        flat, powers = buffers[0, : (width + 1) * size], buffers[1, : (width + 1) * size]
        scores, odds = flat.reshape(width + 1, size), powers.reshape(width + 1, size)
        labels, shares = y[start:], weights[start:]
        for model in range(n_models):
            for i in range(size):
                running[i], top[i], total[i], wrong[i] = 0, -np.inf, 0, 0
            for k in range(width, -1, -1):
                values, known, score = (
                    predictors[model, max(k - 1, 0), start:],
                    offset[k, start:],
                    scores[k],
                )
                step, own = steps[k - 1] * real(k > 0), steps[k - 1] * real(k)
                for i in range(size):
                    value = running[i] - own * values[i] + known[i]
                    running[i] += step * values[i]
                    score[i], top[i] = value, max(top[i], value)
            for k in range(width + 1):
                score = scores[k]
                for i in range(size):
                    score[i] -= top[i]
            exponentiate(flat, 1.0, powers)
            for k in range(width + 1):
                odd, label = odds[k], real(k)
                for i in range(size):
                    total[i] += odd[i]
                    wrong[i] += odd[i] * real(labels[i] != label)
            # The right class's residual is minus the others' sum, which does not cancel.
            for i in range(size):
                total[i] = shares[i] / total[i]
                running[i] = -wrong[i] if labels[i] == 0 else odds[0, i]
            for k in range(1, width + 1):
                out, odd, label, step = (
                    predictors[model, k - 1, start:],
                    odds[k],
                    real(k),
                    steps[k - 1],
                )
                for i in range(size):
                    residual = -wrong[i] if labels[i] == label else odd[i]
                    out[i] = step * total[i] * (running[i] - label * residual)
                    running[i] += residual


class MultinomialLoss:
    """Minus the mean log-probability of the classes `y`, under ``softmax(C t + offset)``.

    A predictor holds the K - 1 contrasts t of all rows, one contrast after the other. `offset` has
    a row for each class. Intercepts are columns of the design.
    """

    intercept: float | None = None
    quadratic = False

    def __init__(self, y: Floats, weights: Floats, offset: Floats) -> None:
        self.y, self.weights, self.offset = y, weights, offset
        self._contrasts = contrasts(len(offset))
        self._arrays: dict[np.dtype, tuple[Floats, ...]] = {}

    def _scores(self, predictors: Floats) -> Floats:
        """Return class scores, with classes and rows on the last two axes."""
        shape = *predictors.shape[:-1], -1, len(self.y)
        return self._contrasts @ predictors.reshape(shape) + self.offset

    def probabilities(self, predictor: Floats) -> Floats:
        """Return one model's probabilities, with a row for each class."""
        scores = self._scores(predictor)
        odds = exponential(scores - scores.max(axis=0))
        return odds / odds.sum(axis=0)

    def value(self, predictors: Floats) -> Floats:
        rows = np.flatnonzero(self.weights)
        labels, weights = self.y[rows].astype(np.intp), self.weights[rows]
        logs = (log_softmax(self._scores(row), axis=0)[labels, rows] for row in predictors)
        return np.array([-(log @ weights) for log in logs])

    def gradient(self, predictors: Floats) -> Floats:
        dtype = predictors.dtype
        if dtype not in self._arrays:
            arrays = self._contrasts[0], self.offset, self.y, self.weights
            self._arrays[dtype] = tuple(np.array(array, dtype, order="C") for array in arrays)
        stacked = np.ascontiguousarray(predictors).reshape(len(predictors), -1, len(self.y))
        steps, offset, y, weights = self._arrays[dtype]
        _gradient(stacked, steps, offset, y, weights)
        return stacked.reshape(predictors.shape)

    def curvature(self, predictor: Floats) -> Curvature:
        """Return ``w C' (diag(p) - p p') C`` for each row."""
        basis, chances = self._contrasts, self.probabilities(predictor)
        weighted, means = chances * self.weights, basis.T @ chances

        def entries(a: int) -> Floats:
            return basis[:, : a + 1].T @ (weighted * (basis[:, a, None] - means[a]))

        diagonal = np.square(basis.T) @ weighted - self.weights * np.square(means)
        product = partial(self._times, chances)
        return BlockCurvature(np.maximum(diagonal, 0).ravel(), product, entries=entries)

    def _times(self, chances: Floats, rows: Floats) -> Floats:
        changes = self._contrasts @ rows.reshape(len(rows), -1, len(self.y))
        changes -= np.einsum("mki,ki->mi", changes, chances)[:, None]
        changes *= chances * self.weights
        return (self._contrasts.T @ changes).reshape(rows.shape).astype(rows.dtype, copy=False)

    def compact(self) -> tuple[Ints, Loss]:
        rows, n_rows = np.flatnonzero(self.weights), len(self.y)
        stacked = (n_rows * np.arange(len(self.offset) - 1)[:, None] + rows).ravel()
        if len(rows) == n_rows:
            return stacked, self
        return stacked, MultinomialLoss(self.y[rows], self.weights[rows], self.offset[:, rows])
