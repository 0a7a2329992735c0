"""What a family must answer, and the loss that follows from its answers."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal, Self

import numpy as np

from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal._solver.costs import TILE_VALUES
from skpenal._solver.loss import Curvature, Loss


class Family(ABC):
    """A distribution with its link."""

    #: The value of the ``family`` argument, and how a sentence names the family.
    name: ClassVar[str]
    title: ClassVar[str]
    #: The arguments of the estimator that the constructor takes.
    parameters: ClassVar[tuple[str, ...]] = ()
    #: What ``exp(coef)`` is.
    ratio: ClassVar[str | None] = "rate_ratio"
    #: What y holds.
    response: ClassVar[Literal["real", "positive", "binary", "classes"]] = "positive"
    #: Whether the variance is ``phi V(mu)`` with phi a parameter, as opposed to fixed at 1.
    has_dispersion: ClassVar[bool] = False
    #: Whether responses often vary more than the likelihood says, even at its best phi.
    may_be_overdispersed: ClassVar[bool] = True
    #: Whether `information` is the same at every eta.
    quadratic: ClassVar[bool] = False
    #: The responses that only an infinite eta reproduces.
    boundary: ClassVar[tuple[float, ...]] = (0.0,)
    #: A parameter of V itself, which the coefficients therefore depend on, and whether it is to be
    #: estimated. A family that estimates one defines `saturated` and `with_dispersion_at`.
    dispersion: float | None = None
    estimates_dispersion = False

    @property
    def classifies(self) -> bool:
        """Whether y holds labels."""
        return self.response in ("binary", "classes")

    @abstractmethod
    def check(self, y: Floats) -> None:
        """Raise if `y` is outside the family's range."""

    @abstractmethod
    def mean(self, predictor: Floats) -> Floats:
        """Apply the inverse link."""

    def refuse(self, y: Floats, bad: Bools, needs: str) -> None:
        """Raise if any response is `bad`."""
        if bad.any():
            row = int(bad.argmax())
            raise ValueError(
                f"The {self.title} family needs y {needs}, but row {row} holds {y[row]:g}."
            )


class UnivariateFamily(Family):
    """A family with one linear predictor. Its likelihood is taken at unit dispersion.

    Formulas write eta for the linear predictor, mu for the mean and V for the variance function.
    A method that takes `predictors` accepts several models, one in each row.
    """

    @abstractmethod
    def pearson(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        """Return ``(y - mu) / sqrt(V(mu))``, and the root of each row's expected information."""

    @abstractmethod
    def half_deviance(self, y: Floats, predictors: Floats) -> Floats:
        """Return each row's log-likelihood in the saturated model, less that at eta."""

    @abstractmethod
    def score(self, y: Floats, predictors: Floats) -> Floats:
        """Return the derivative of the log-likelihood in eta, overwriting `predictors`."""

    @abstractmethod
    def information(self, y: Floats, predictor: Floats) -> Floats:
        """Return the observed information: minus the derivative of `score`."""

    def expected_information(self, predictor: Floats) -> Floats:
        """Return the mean of `information`, which is linear in y."""
        return self.information(self.mean(predictor), predictor)

    @abstractmethod
    def null_intercept(self, y: Floats, weights: Floats, offset: Floats) -> float:
        """Return the intercept of the model with no columns, or a value near it."""

    def saturated(self, y: Floats) -> Floats:
        """Return each row's log-likelihood at ``mu = y``."""
        raise NotImplementedError

    def with_dispersion_at(self, y: Floats, predictor: Floats, weights: Floats) -> Self:
        """Return the family whose `dispersion` is the likeliest at the given linear predictor."""
        raise NotImplementedError

    def loss(
        self, y: Floats, weights: Floats, offset: Floats | None, *, fit_intercept: bool = True
    ) -> Loss:
        """Return the loss under `weights` that sum to 1."""
        return FamilyLoss(self, y, weights, offset, fit_intercept=fit_intercept)


class FamilyLoss:
    """A family's half deviance, averaged over weighted rows."""

    quadratic = False

    def __init__(
        self,
        family: UnivariateFamily,
        y: Floats,
        weights: Floats,
        offset: Floats | None,
        *,
        fit_intercept: bool = True,
    ) -> None:
        self.family, self.weights = family, weights
        # Rows of weight 0 must not overflow, whatever they hold.
        stand_in = weights.argmax()
        self.y = y if weights.all() else np.where(weights > 0, y, y[stand_in])
        self.offset = np.broadcast_to(0.0, len(y))
        if offset is not None:
            self.offset = np.where(weights > 0, offset, offset[stand_in])
        self.intercept: float | None = None
        if fit_intercept:
            self.intercept = family.null_intercept(self.y, weights, self.offset)
        self._has_offset = offset is not None
        self._arrays: dict[int, tuple[Floats, ...]] = {}

    def value(self, predictors: Floats) -> Floats:
        total, step = np.zeros(len(predictors)), TILE_VALUES // 8 // max(len(predictors), 1) + 256
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(self.y), step):
                part = slice(start, start + step)
                whole = predictors[:, part] + self.offset[part]
                rows, weights = self.family.half_deviance(self.y[part], whole), self.weights[part]
                total += (rows if weights.all() else np.where(weights > 0, rows, 0)) @ weights
        return total

    def gradient(self, predictors: Floats) -> Floats:
        if (arrays := self._arrays.get(predictors.itemsize)) is None:
            # Two axes spare a lone model the broadcasting, which takes longer than its arithmetic.
            arrays = self._arrays[predictors.itemsize] = tuple(
                array.astype(predictors.dtype, copy=False)
                for array in (self.y[None], -self.weights[None], self.offset[None])
            )
        y, minus_weights, offset = arrays
        if self._has_offset:
            predictors += offset
        gradient = self.family.score(y, predictors)
        gradient *= minus_weights
        return gradient

    def curvature(self, predictor: Floats) -> Curvature:
        return Curvature(self.weights * self.family.information(self.y, predictor + self.offset))

    def compact(self) -> tuple[Ints, Loss]:
        rows = np.flatnonzero(self.weights > 0)
        if len(rows) == len(self.weights):
            return rows, self
        offset = self.offset[rows] if self._has_offset else None
        y, weights, intercept = self.y[rows], self.weights[rows], self.intercept is not None
        return rows, FamilyLoss(self.family, y, weights, offset, fit_intercept=intercept)
