"""The exponential families, as losses of the linear predictor."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit, logit, xlogy

from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.exponential import exponential
from skpenal._solver.loss import Curvature, LeastSquares, Loss


class Family(ABC):
    """A distribution with its link. Its likelihood is taken at unit dispersion."""

    #: Whether the dispersion is a parameter, as opposed to fixed at 1.
    has_dispersion: bool

    @abstractmethod
    def check(self, y: Floats) -> None:
        """Raise if `y` is outside the family's range."""

    @abstractmethod
    def mean(self, predictor: Floats) -> Floats:
        """Apply the inverse link."""

    @abstractmethod
    def pearson(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        """Return the Pearson residuals, and the root of each row's expected information."""

    @abstractmethod
    def half_deviance(self, y: Floats, predictors: Floats) -> Floats:
        """Return each row's negative log-likelihood, less that of the saturated model."""

    @abstractmethod
    def score(self, y: Floats, predictors: Floats) -> Floats:
        """Return the derivative of `half_deviance`, overwriting `predictors`."""

    @abstractmethod
    def information(self, y: Floats, predictor: Floats) -> Floats:
        """Return the second derivative of `half_deviance`."""

    @abstractmethod
    def null_intercept(self, y: Floats, weights: Floats, offset: Floats) -> float:
        """Return the intercept of the model with no columns, or a value near it."""

    def loss(self, y: Floats, weights: Floats, offset: Floats | None) -> Loss:
        """Return the loss under `weights` that sum to 1."""
        return FamilyLoss(self, y, weights, offset)


def _refuse(y: Floats, bad: Floats, family: str, needs: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise ValueError(f"The {family} family needs y {needs}, but row {row} holds {y[row]:g}.")


class Gaussian(Family):
    has_dispersion = True

    def check(self, y: Floats) -> None:
        """Any finite response will do."""

    def mean(self, predictor: Floats) -> Floats:
        return predictor

    def pearson(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        return y - predictors, np.ones(len(y))

    def half_deviance(self, y: Floats, predictors: Floats) -> Floats:
        return np.square(predictors - y) / 2

    def score(self, y: Floats, predictors: Floats) -> Floats:
        return np.subtract(predictors, y, out=predictors)

    def information(self, y: Floats, predictor: Floats) -> Floats:
        return np.ones_like(predictor)

    def null_intercept(self, y: Floats, weights: Floats, offset: Floats) -> float:
        return float(weights @ (y - offset))

    def loss(self, y: Floats, weights: Floats, offset: Floats | None) -> Loss:
        return LeastSquares(y if offset is None else y - offset, weights)


class Binomial(Family):
    has_dispersion = False

    def check(self, y: Floats) -> None:
        _refuse(y, (y < 0) | (y > 1), "binomial", "from 0 to 1")

    def mean(self, predictor: Floats) -> Floats:
        return expit(predictor)

    def pearson(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        root_odds = np.exp(np.clip(predictors, -600, 600) / 2)
        return y / root_odds - (1 - y) * root_odds, 1 / (root_odds + 1 / root_odds)

    def half_deviance(self, y: Floats, predictors: Floats) -> Floats:
        saturated = xlogy(y, y) + xlogy(1 - y, 1 - y)
        softplus = np.maximum(predictors, 0) + np.log1p(np.exp(-np.abs(predictors)))
        return softplus - y * predictors + saturated

    def score(self, y: Floats, predictors: Floats) -> Floats:
        inverse_means = exponential(predictors, -1.0)  # several times faster than expit
        inverse_means += 1
        np.divide(1, inverse_means, out=predictors)
        return np.subtract(predictors, y, out=predictors)

    def information(self, y: Floats, predictor: Floats) -> Floats:
        odds = exponential(np.abs(predictor), -1.0)
        return odds / (1 + odds) ** 2

    def null_intercept(self, y: Floats, weights: Floats, offset: Floats) -> float:
        return float(logit(np.clip(weights @ y, 1e-10, 1 - 1e-10)) - weights @ offset)


class Poisson(Family):
    has_dispersion = False

    def check(self, y: Floats) -> None:
        _refuse(y, y < 0, "Poisson", "of at least 0")

    def mean(self, predictor: Floats) -> Floats:
        return np.exp(predictor)

    def pearson(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        root = np.exp(np.maximum(predictors, -600) / 2)
        return y / root - root, root

    def half_deviance(self, y: Floats, predictors: Floats) -> Floats:
        return np.exp(predictors) - y * predictors + (xlogy(y, y) - y)

    def score(self, y: Floats, predictors: Floats) -> Floats:
        return np.subtract(exponential(predictors), y, out=predictors)

    def information(self, y: Floats, predictor: Floats) -> Floats:
        return np.exp(predictor)

    def null_intercept(self, y: Floats, weights: Floats, offset: Floats) -> float:
        top = offset.max()
        return float(np.log(max(weights @ y, 1e-300) / (weights @ np.exp(offset - top))) - top)


class Gamma(Family):
    """The gamma family with the log link."""

    has_dispersion = True

    def check(self, y: Floats) -> None:
        _refuse(y, y <= 0, "gamma", "above 0")

    def mean(self, predictor: Floats) -> Floats:
        return np.exp(predictor)

    def pearson(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        return y * np.exp(-predictors) - 1, np.ones(len(y))

    def half_deviance(self, y: Floats, predictors: Floats) -> Floats:
        log_ratio = np.log(y) - predictors
        return np.expm1(log_ratio) - log_ratio

    def score(self, y: Floats, predictors: Floats) -> Floats:
        np.multiply(exponential(predictors, -1.0), y, out=predictors)
        return np.subtract(1, predictors, out=predictors)

    def information(self, y: Floats, predictor: Floats) -> Floats:
        return y * np.exp(-predictor)

    def null_intercept(self, y: Floats, weights: Floats, offset: Floats) -> float:
        low = offset.min()
        return float(np.log(weights @ (y * np.exp(low - offset))) - low)


FAMILIES: dict[str, Family] = {
    "gaussian": Gaussian(),
    "binomial": Binomial(),
    "poisson": Poisson(),
    "gamma": Gamma(),
}


def check_response(family: Family, y: Floats, weights: Floats, offset: Floats | None) -> None:
    """Raise if `y` is outside the family's range, or leaves nothing to explain."""
    family.check(y)
    used = y[weights > 0]
    level = used[0]
    on_boundary = level in (0, 1) if isinstance(family, Binomial) else level == 0
    if np.all(used == level) and (offset is None or on_boundary):
        kind = "only one class" if isinstance(family, Binomial) else "a constant response"
        raise ValueError(
            f"y holds {kind} ({level:g} in all {len(used)} sample(s)), so there is nothing to fit."
        )


class FamilyLoss:
    """A family's half deviance, averaged over weighted rows."""

    quadratic = False

    def __init__(self, family: Family, y: Floats, weights: Floats, offset: Floats | None) -> None:
        self.family, self.weights = family, weights
        # Rows of weight 0 must not overflow, whatever they hold.
        stand_in = weights.argmax()
        self.y = y if weights.all() else np.where(weights > 0, y, y[stand_in])
        self.offset = np.broadcast_to(0.0, len(y))
        if offset is not None:
            self.offset = np.where(weights > 0, offset, offset[stand_in])
        self.intercept: float | None = family.null_intercept(self.y, weights, self.offset)
        self._has_offset = offset is not None
        self._arrays: dict[np.dtype, tuple[Floats, ...]] = {}

    def value(self, predictors: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            rows = self.family.half_deviance(self.y, predictors + self.offset)
        return np.where(self.weights > 0, rows, 0) @ self.weights

    def gradient(self, predictors: Floats) -> Floats:
        if predictors.dtype not in self._arrays:
            self._arrays[predictors.dtype] = tuple(
                array.astype(predictors.dtype, copy=False)
                for array in (self.y, self.weights, self.offset)
            )
        y, weights, offset = self._arrays[predictors.dtype]
        if self._has_offset:
            predictors += offset
        gradient = self.family.score(y, predictors)
        gradient *= weights
        return gradient

    def curvature(self, predictor: Floats) -> Curvature:
        return Curvature(self.weights * self.family.information(self.y, predictor + self.offset))

    def compact(self) -> tuple[Ints, Loss]:
        rows = np.flatnonzero(self.weights)
        if len(rows) == len(self.weights):
            return rows, self
        offset = self.offset[rows] if self._has_offset else None
        return rows, FamilyLoss(self.family, self.y[rows], self.weights[rows], offset)
