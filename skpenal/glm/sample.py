"""The training data of a generalised linear model."""

from functools import cached_property
from typing import Any, cast

import numpy as np

from skpenal._data.offsets import read_offset
from skpenal._data.weights import RowWeights
from skpenal._selection.sample import Sample
from skpenal._solver.arrays import Floats, Ints, Matrix
from skpenal._solver.loss import Curvature, Loss
from skpenal._solver.path import Path
from skpenal._solver.problem import Problem
from skpenal.glm.likelihood import Family, UnivariateFamily
from skpenal.glm.multinomial import MultinomialSample
from skpenal.glm.response import Response, TrialWeights, check_response


class GLMSample(Sample):
    """Rows that the loss treats as independent, whether or not they come in clusters.

    With successes out of trials, `weights` count the trials, but the trials of a row may depend on
    each other. `unit_weights` are those of the independent units, the rows.
    """

    def __init__(
        self,
        X: Matrix,
        y: Floats,
        family: UnivariateFamily,
        weights: RowWeights,
        clusters: tuple[Ints, ...],
        offset: Floats | None,
        *,
        fit_intercept: bool = True,
    ) -> None:
        self.unit_weights = weights.per_row if isinstance(weights, TrialWeights) else weights
        trials = self.unit_weights is not weights
        # Rates and shares, unlike counts, have no natural scale.
        fractions = not (trials or family.has_dispersion) and bool(
            np.any((y != np.rint(y)) & (weights.values > 0))
        )
        labels = family.classifies and not (trials or fractions)
        super().__init__(X, weights, clusters, y, y if labels else None)
        self.family, self.offset, self.centered = family, offset, fit_intercept
        self._free_scale = family.has_dispersion or fractions
        self.may_be_overdispersed = family.may_be_overdispersed or (
            family.classifies and not labels
        )

    def loss(self, weights: RowWeights) -> Loss:
        return self.family.loss(
            self.response, weights.normalized, self.offset, fit_intercept=self.centered
        )

    def held_out_deviance(self, training: Problem, path: Path, train: Ints, test: Ints) -> Floats:
        weights = self.weights.values[test]
        offset = None if self.offset is None else self.offset[test]
        loss = self.family.loss(self.response[test], weights / weights.sum(), offset)
        return 2 * loss.value(training.predict(path, test))

    @cached_property
    def dispersion_bounds(self) -> tuple[float, float]:
        if not self._free_scale:
            return 1.0, np.inf if self.may_be_overdispersed else 1.0
        # A floor keeps rounding from deciding between exact fits.
        return self.least_deviance / self.n_units + 1e-300, np.inf

    @cached_property
    def least_deviance(self) -> float:
        """The deviance up to which a fit counts as exact."""
        loss = self.loss(self.weights)
        null = loss.value(np.full((1, len(self.response)), loss.intercept or 0.0))[0]
        return float(1e-12 * self.deviance(null))

    @property
    def n_units(self) -> float:
        return self.unit_weights.sample_size

    def pearson_statistic(self, loss: Loss, predictor: Floats) -> float:
        squares = self.weights.normalized @ np.square(self.pearson_residuals(predictor))
        return float(self.weights.sample_size * squares)

    def _with_offset(self, predictor: Floats) -> Floats:
        """Return the whole linear predictor, and 0 in rows of weight 0."""
        whole = predictor if self.offset is None else predictor + self.offset
        return np.where(self.weights.values > 0, whole, 0)

    def with_dispersion_at(self, predictor: Floats) -> "GLMSample":
        """Return the sample under the family's likeliest dispersion, given a linear predictor."""
        y, whole = self.response, self._with_offset(predictor)
        family = self.family.with_dispersion_at(y, whole, self.weights.normalized)
        rows = self.weights, self.clusters, self.offset
        return GLMSample(self.X, y, family, *rows, fit_intercept=self.centered)

    def log_likelihood(self, predictor: Floats) -> float:
        """Return the whole log-likelihood, which comparing two dispersions needs."""
        y, whole = self.response, self._with_offset(predictor)
        rows = self.family.saturated(y) - self.family.half_deviance(y, whole)
        return float(self.weights.sample_size * self.weights.normalized @ rows)

    def pearson_residuals(self, predictor: Floats) -> Floats:
        """Return the residuals over the root of the variance function; 0 in rows of weight 0."""
        residuals = self.family.pearson(self.response, self._with_offset(predictor))[0]
        return (self.weights.values > 0) * residuals

    def information(self, loss: Loss, predictor: Floats) -> Curvature:
        expected = self.family.expected_information(self._with_offset(predictor))
        return Curvature(self.weights.normalized * expected)

    def independent_variance(self, scores: Floats) -> Floats:
        copies = self.unit_weights.values if self.weights.counts else np.ones(scores.shape[1])
        return np.square(scores) @ (1 / np.maximum(copies, 1))

    @property
    def follows_likelihood(self) -> bool:
        return self.cluster is None and not self.may_be_overdispersed


def make_sample(
    X: Matrix,
    y: Response,
    family: Family,
    clusters: tuple[Ints, ...],
    offset: Any,
    *,
    fit_intercept: bool,
) -> GLMSample | MultinomialSample:
    """Check the response and the offset, and return the family's kind of sample."""
    several = family.response == "classes"
    if offset is not None:
        offset = read_offset(offset, (X.shape[0], len(y.classes))[: 1 + several])
    rows = y.weights, clusters, offset
    if several:
        return MultinomialSample(X, y.values, family, *rows, fit_intercept=fit_intercept)
    check_response(family, y.values, y.weights.values, offset)
    family = cast(UnivariateFamily, family)
    return GLMSample(X, y.values, family, *rows, fit_intercept=fit_intercept)
