"""The training data of a generalised linear model."""

import numpy as np

from skpenal._model.sample import Sample
from skpenal._model.weights import RowWeights
from skpenal._solver.arrays import Floats, Ints, Matrix
from skpenal._solver.loss import Loss
from skpenal._solver.path import Path
from skpenal._solver.problem import Problem
from skpenal.glm.families import Binomial, Family


class GLMSample(Sample):
    def __init__(
        self,
        X: Matrix,
        y: Floats,
        family: Family,
        weights: RowWeights,
        cluster: Ints | None,
        offset: Floats | None,
    ) -> None:
        super().__init__(X, weights, cluster, y, y if isinstance(family, Binomial) else None)
        self.family, self.offset = family, offset

    def loss(self, weights: RowWeights) -> Loss:
        return self.family.loss(self.response, weights.normalized, self.offset)

    def held_out_deviance(self, training: Problem, path: Path, train: Ints, test: Ints) -> Floats:
        weights = self.weights.values[test]
        offset = None if self.offset is None else self.offset[test]
        loss = self.family.loss(self.response[test], weights / weights.sum(), offset)
        return 2 * loss.value(training.predict(path, test))

    def misfit(self, losses: Floats) -> Floats:
        if not self.family.has_dispersion:
            return super().misfit(losses)
        # The floor keeps rounding from deciding between exact fits.
        floor = 1e-12 * self.loss(self.weights).value(self._null_predictor())[0]
        return self.weights.sample_size * np.log(2 * np.maximum(losses, floor + 1e-300))

    def _null_predictor(self) -> Floats:
        return np.full((1, len(self.response)), self.loss(self.weights).intercept)

    def dispersion(self, predictor: Floats, n_parameters: int) -> float:
        if not self.family.has_dispersion:
            return 1.0
        mean = self.family.mean(predictor if self.offset is None else predictor + self.offset)
        pearson = self.weights.values @ (
            np.square(self.response - mean) / self.family.variance(mean)
        )
        spare = self.weights.sample_size - n_parameters
        return float(pearson / spare) if spare > 0 else np.nan
