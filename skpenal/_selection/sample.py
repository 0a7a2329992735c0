"""The training data of a penalised model, as tuning and inference see it."""

from abc import ABC, abstractmethod
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from skpenal._data.weights import RowWeights
from skpenal._selection.layout import ONE_PREDICTOR
from skpenal._solver.arrays import Floats, Ints, Matrix
from skpenal._solver.design import Design, make_design
from skpenal._solver.loss import Curvature, Loss
from skpenal._solver.path import Path
from skpenal._solver.problem import Problem


class Sample(ABC):
    """X with its weights and cluster codes. Each model adds its response and likelihood.

    `response` is one number for each row, and `balance` what folds should share evenly.
    `clusters` has the codes of each way of clustering. Selection follows the first, `cluster`.
    """

    #: Whether an intercept or a baseline hazard absorbs the means of the columns.
    centered = True
    layout = ONE_PREDICTOR

    def __init__(
        self,
        X: Matrix,
        weights: RowWeights,
        clusters: tuple[Ints, ...],
        response: Floats,
        balance: Ints | None,
    ) -> None:
        self.X = X.tocsc() if sparse.issparse(X) else X
        self.weights, self.clusters = weights, clusters
        self.cluster = clusters[0] if clusters else None
        self.response, self.balance = response, balance

    @abstractmethod
    def loss(self, weights: RowWeights) -> Loss:
        """Return the loss of the rows under `weights`."""

    @abstractmethod
    def held_out_deviance(self, training: Problem, path: Path, train: Ints, test: Ints) -> Floats:
        """Return the deviance of the `test` rows, per unit of weight, at each point of `path`."""

    @property
    def dispersion_bounds(self) -> tuple[float, float]:
        """The least and the greatest dispersion that selection allows for."""
        return 1.0, 1.0

    @property
    def n_units(self) -> float:
        """The number of observations from which the dispersion is learnt."""
        return self.weights.sample_size

    @cached_property
    def n_clusters(self) -> float:
        """The number of clusters that have weight, or without clusters of observations."""
        if self.cluster is None:
            return self.n_units
        return len(np.unique(self.cluster[self.weights.values > 0]))

    def deviance(self, losses: Any) -> Any:
        """Turn values of the loss, which is a mean, into deviances at unit dispersion."""
        return 2 * self.weights.sample_size * losses

    def pearson_statistic(self, loss: Loss, predictor: Floats) -> float:
        """Return the sum of squared Pearson residuals. It matters only for a free dispersion."""
        return self.n_units

    def fitted_dispersion(self, deviance: Any) -> Any:
        """Return the dispersion that best explains a deviance, or a Pearson statistic."""
        least, most = self.dispersion_bounds
        return np.minimum(np.maximum(deviance / self.n_units, least), most)

    def scaled_deviance(self, deviance: Any) -> Any:
        """Turn deviances into minus twice the log-likelihood, up to a constant.

        That is ``D / phi + n log phi`` at the fitted dispersion phi.
        """
        dispersion = self.fitted_dispersion(deviance)
        return deviance / dispersion + self.n_units * np.log(dispersion)

    @property
    def likelihood_sample(self) -> "Sample":
        """The sample whose loss has the gradient that belongs to this one's deviance."""
        return self

    def information_size(self) -> float:
        """Return the sample size that a criterion's penalty grows with."""
        return self.weights.sample_size

    def row_scores(self, loss: Loss, predictor: Floats, columns: Floats) -> Floats:
        """Return each row's share of the gradient along each of `columns`, which are rows here."""
        return columns * loss.gradient(predictor[None].copy())

    def information(self, loss: Loss, predictor: Floats) -> Curvature:
        """Return the Hessian that standard errors rest on."""
        return loss.curvature(predictor)

    @property
    def follows_likelihood(self) -> bool:
        """Whether the likelihood can be trusted for the variance of a score."""
        return self.cluster is None

    def independent_variance(self, scores: Floats) -> Floats:
        """Return the variance of the sum of each row of `scores`, were the rows of X unrelated."""
        if not self.weights.counts:
            return np.square(scores).sum(axis=1)
        return np.square(scores) @ (1 / np.maximum(self.weights.values, 1))

    def with_matrix(self, X: Matrix) -> Self:
        """Return the same rows with other columns."""
        sample = copy(self)
        sample.X = X
        return sample

    def problem(self, rows: Ints | None = None, design: Design | None = None) -> Problem:
        """Return the problem on some rows, standardised on those rows alone.

        `design` is that of an earlier problem on the same rows.
        """
        weights = self.weights if rows is None else self.weights.only(rows)
        return Problem(design or self.design(weights), self.loss(weights))

    def design(self, weights: RowWeights) -> Design:
        """Return the solver's columns, standardised under `weights`."""
        return make_design(self.X, weights.normalized, center=self.centered)

    def row_sums(self, values: Floats) -> Floats:
        """Add up the last axis of `values` over each row's linear predictors, if it has several."""
        return values

    def cluster_sums(self, scores: Floats) -> Floats:
        """Add up the last axis of `scores` within clusters. Without them each row is one."""
        if self.cluster is None:
            return scores
        return np.array([np.bincount(self.cluster, row) for row in scores])
