"""Generalised estimating equations, in the form of a loss for the shared solver."""

from functools import partial
from typing import cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skpenal._data.notices import warn
from skpenal._data.weights import RowWeights
from skpenal._selection.fit import Fit
from skpenal._selection.parts import Part
from skpenal._selection.search import Working
from skpenal._selection.selection import Selection
from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.loss import Curvature, Loss
from skpenal.glm.correlation import (
    Autoregressive,
    Intraclass,
    InverseCorrelation,
    WorkingCorrelation,
)
from skpenal.glm.likelihood import FamilyLoss
from skpenal.glm.sample import GLMSample

#: The most updates of the correlation, and the change at which it has settled.
MAX_UPDATES, SETTLED = 50, 1e-8


class GEELoss:
    """Has the estimating function ``-s R^-1 r`` as its gradient, and ``s R^-1 s`` as its Hessian.

    Here r holds the Pearson residuals and s the roots of the expected information. For the Gaussian
    family that is the gradient of the whitened squared error. For the others it is the gradient of
    nothing, and `value` is the loss under independence, as in Pan's QIC.
    """

    def __init__(self, independent: FamilyLoss, inverse: InverseCorrelation) -> None:
        self.independent, self._inverse = independent, inverse
        self._diagonal = inverse.diagonal()
        self.intercept = independent.intercept
        self.quadratic = independent.family.quadratic

    def _pearson(self, predictors: Floats) -> tuple[Floats, Floats]:
        rows = self.independent
        return rows.family.pearson(rows.y, predictors + rows.offset)

    def value(self, predictors: Floats) -> Floats:
        if not self.quadratic:
            return self.independent.value(predictors)
        residuals = self._pearson(predictors)[0]
        return np.einsum("ki,ki->k", residuals, self._inverse.times(residuals)) / 2

    def gradient(self, predictors: Floats) -> Floats:
        residuals, roots = self._pearson(predictors)
        return np.multiply(self._inverse.times(residuals), -roots, out=predictors)

    def curvature(self, predictor: Floats) -> Curvature:
        roots = self._pearson(predictor)[1]
        return Curvature(roots**2 * self._diagonal, partial(self._inverse.times, scale=roots))

    def compact(self) -> tuple[Ints, Loss]:
        return np.arange(len(self._diagonal)), self


class GEESample(GLMSample):
    """The rows of `sample` under a working correlation whose parameter is held at `rho`."""

    def __init__(self, sample: GLMSample, structure: WorkingCorrelation, rho: float) -> None:
        super().__init__(
            sample.X,
            sample.response,
            sample.family,
            sample.weights,
            sample.clusters,
            sample.offset,
            fit_intercept=sample.centered,
        )
        self.structure, self.rho = structure, rho
        self.independent = sample

    def loss(self, weights: RowWeights) -> Loss:
        rows = FamilyLoss(
            self.family, self.response, weights.normalized, self.offset, fit_intercept=self.centered
        )
        return GEELoss(rows, self.structure.inverse(self.rho, weights))

    def information(self, loss: Loss, predictor: Floats) -> Curvature:
        return loss.curvature(predictor)

    def pearson_statistic(self, loss: Loss, predictor: Floats) -> float:
        residuals = self.pearson_residuals(predictor)[None]
        whitened = self.structure.inverse(self.rho, self.weights).times(residuals)
        return float(self.weights.sample_size * np.vdot(residuals, whitened))

    @property
    def likelihood_sample(self) -> GLMSample:
        return self if self.family.quadratic else self.independent


def correlated_sample(sample: GLMSample, structure: WorkingCorrelation, fit: Fit) -> GEESample:
    """Return the rows under the correlation of the residuals of `fit`.

    A fit that is exact, or that separates the response, leaves no residuals to learn from.
    """
    residuals = sample.pearson_residuals(fit.predictor)
    exact = sample.pearson_statistic(fit.problem.loss, fit.predictor) <= sample.least_deviance
    rho = 0.0 if exact or fit.separated or len(fit.diverging) else structure.estimate(residuals)
    return GEESample(sample, structure, rho)


def working_sample(whole: Part, structure: WorkingCorrelation | None) -> Working | None:
    """Return how selection allows for clusters: as AR(1) on request, or else as exchangeable.

    A column that varies within clusters is then judged against the noise within them.
    """
    sample = cast(GLMSample, whole.sample)
    if sample.cluster is None or sample.family.response == "classes":
        return None
    if not isinstance(structure, Autoregressive):
        structure = Intraclass(sample.cluster, sample.weights)
    return partial(correlated_sample, sample, structure)


def settle_correlation(selection: Selection, whole: Part, sample: GEESample) -> tuple[Fit, float]:
    """Alternate between the chosen model and the correlation; return them where they agree."""
    fit, last = None, None
    for _ in range(MAX_UPDATES):
        fit = selection.fit(whole.with_sample(sample), None if fit is None else fit.point)
        rho = correlated_sample(sample.independent, sample.structure, fit).rho
        used, change = sample.rho, rho - sample.rho
        if len(fit.diverging) or abs(change) <= SETTLED:
            return fit, used
        # Where the updates overshoot in turn, a secant step lands between them.
        if last is not None and change * last[1] < 0:
            rho = used + (last[0] - used) * change / (change - last[1])
        last, sample = (used, change), GEESample(sample.independent, sample.structure, rho)
    if abs(change) > 1e-4:
        warn(
            f"The working correlation still moves by {abs(change):.2g} in each update. "
            "Use correlation='independence', which also allows for clusters.",
            ConvergenceWarning,
            stacklevel=3,
        )
    assert fit is not None
    return fit, used
