"""The exponential families. A new one is a `UnivariateFamily`, listed in `FAMILIES`."""

from copy import copy
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import betaln, digamma, expit, logit, logsumexp, softmax, xlogy

from skpenal._data.inputs import check_number, check_option
from skpenal._solver.arrays import Floats
from skpenal._solver.exponential import exp, exponential
from skpenal._solver.jit import lean
from skpenal._solver.loss import LeastSquares, Loss
from skpenal.glm.likelihood import Family, UnivariateFamily

#: The share of a Poisson variance below which a negative binomial's excess is lost in rounding.
LEAST_EXCESS = 1e-5


@lean
def _subtract_logistic(y: Floats, predictors: Floats) -> None:
    real = predictors.dtype.type
    for m in range(len(predictors)):
        for i in range(predictors.shape[1]):
            predictors[m, i] = y[i] - real(1) / (real(1) + exp(-predictors[m, i], real))


class Gaussian(UnivariateFamily):
    """``V(mu) = 1``, with the identity link."""

    name, title = "gaussian", "Gaussian"
    ratio, response, boundary = None, "real", ()
    has_dispersion, may_be_overdispersed, quadratic = True, False, True

    def check(self, y: Floats) -> None:
        """Any finite response will do."""

    def mean(self, predictor: Floats) -> Floats:
        return predictor

    def pearson(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        return y - predictors, np.ones(len(y))

    def half_deviance(self, y: Floats, predictors: Floats) -> Floats:
        return np.square(predictors - y) / 2

    def score(self, y: Floats, predictors: Floats) -> Floats:
        return np.subtract(y, predictors, out=predictors)

    def information(self, y: Floats, predictor: Floats) -> Floats:
        return np.ones_like(predictor)

    def null_intercept(self, y: Floats, weights: Floats, offset: Floats) -> float:
        return float(weights @ (y - offset))

    def loss(
        self, y: Floats, weights: Floats, offset: Floats | None, *, fit_intercept: bool = True
    ) -> Loss:
        target = y if offset is None else y - offset
        return LeastSquares(target, weights, fit_intercept=fit_intercept)


class Binomial(UnivariateFamily):
    """``V(mu) = mu (1 - mu)``, with the logit link. y is the share of successes."""

    name = title = "binomial"
    ratio, response, boundary = "odds_ratio", "binary", (0.0, 1.0)
    may_be_overdispersed = False  # the mean of two labels fixes their variance

    def check(self, y: Floats) -> None:
        self.refuse(y, (y < 0) | (y > 1), "from 0 to 1")

    def mean(self, predictor: Floats) -> Floats:
        return expit(predictor)

    def pearson(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        root_odds = np.exp(np.clip(predictors, -600, 600) / 2)
        return y / root_odds - (1 - y) * root_odds, 1 / (root_odds + 1 / root_odds)

    def half_deviance(self, y: Floats, predictors: Floats) -> Floats:
        softplus = np.log(1 + exponential(np.abs(predictors), -1.0)) + np.maximum(predictors, 0)
        saturated = xlogy(y, y) + xlogy(1 - y, 1 - y) if (y * (1 - y)).any() else 0.0
        return softplus - y * predictors + saturated

    def score(self, y: Floats, predictors: Floats) -> Floats:
        _subtract_logistic(y.ravel(), predictors)
        return predictors

    def information(self, y: Floats, predictor: Floats) -> Floats:
        odds = exponential(np.abs(predictor), -1.0)
        return odds / (1 + odds) ** 2

    def null_intercept(self, y: Floats, weights: Floats, offset: Floats) -> float:
        return float(logit(np.clip(weights @ y, 1e-10, 1 - 1e-10)) - weights @ offset)


class LogLink(UnivariateFamily):
    """A family with ``mu = exp(eta)``, for responses of at least 0."""

    def check(self, y: Floats) -> None:
        self.refuse(y, y < 0, "of at least 0")

    def mean(self, predictor: Floats) -> Floats:
        return np.exp(predictor)

    def null_intercept(self, y: Floats, weights: Floats, offset: Floats) -> float:
        top = offset.max()
        return float(np.log(max(weights @ y, 1e-300) / (weights @ np.exp(offset - top))) - top)


class Poisson(LogLink):
    """``V(mu) = mu``."""

    name, title = "poisson", "Poisson"

    def pearson(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        root = np.exp(np.maximum(predictors, -600) / 2)
        return y / root - root, root

    def half_deviance(self, y: Floats, predictors: Floats) -> Floats:
        return np.exp(predictors) - y * predictors + (xlogy(y, y) - y)

    def score(self, y: Floats, predictors: Floats) -> Floats:
        return np.subtract(y, exponential(predictors), out=predictors)

    def information(self, y: Floats, predictor: Floats) -> Floats:
        return np.exp(predictor)


class NegativeBinomial(LogLink):
    """``V(mu) = mu + k mu^2``, with k the `dispersion`. At 0 it is the Poisson family."""

    name, title, parameters = "negative_binomial", "negative binomial", ("dispersion",)
    dispersion: float

    def __init__(self, dispersion: float | str) -> None:
        self.estimates_dispersion = isinstance(dispersion, str) and dispersion == "auto"
        if not self.estimates_dispersion:
            check_number("dispersion, unless 'auto',", dispersion)
        self.dispersion = 1.0 if self.estimates_dispersion else float(dispersion)

    def pearson(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(np.clip(predictors, -600, 600))
        root = np.sqrt(mean / (1 + self.dispersion * mean))
        return (y / mean - 1) * root, root

    def half_deviance(self, y: Floats, predictors: Floats) -> Floats:
        k = max(self.dispersion, 1e-100)
        ratio = np.log1p(k * np.exp(predictors)) - np.log1p(k * y)
        return (y + 1 / k) * ratio - y * predictors + xlogy(y, y)

    def score(self, y: Floats, predictors: Floats) -> Floats:
        mean = exponential(predictors)
        np.subtract(y, mean, out=predictors)
        mean *= self.dispersion
        mean += 1
        return np.divide(predictors, mean, out=predictors)

    def information(self, y: Floats, predictor: Floats) -> Floats:
        k, mean = self.dispersion, exponential(np.minimum(predictor, 40))
        return mean / (1 + k * mean) * (1 + k * y) / (1 + k * mean)

    def expected_information(self, predictor: Floats) -> Floats:
        mean = np.exp(np.minimum(predictor, 600))
        return mean / (1 + self.dispersion * mean)

    def saturated(self, y: Floats) -> Floats:
        k = max(self.dispersion, 1e-100)
        constant = -betaln(y + 1, 1 / k) - np.log(y + 1 / k)
        return constant + xlogy(y, k * y) - (y + 1 / k) * np.log1p(k * y)

    def with_dispersion_at(self, y: Floats, predictor: Floats, weights: Floats) -> Self:
        """Solve the score equation of k, with psi the digamma function::

        sum w [log(1 + k mu) + k (y - mu) / (1 + k mu) - psi(y + 1 / k) + psi(1 / k)] = 0
        """
        mean, (codes, values) = np.exp(np.minimum(predictor, 300)), pd.factorize(y)
        shares, residuals = np.bincount(codes, weights), y - mean

        @cache
        def slope(log_k: float) -> float:
            k = np.exp(log_k)
            excess = k * mean
            rows = np.log1p(excess) + k * residuals / (1 + excess)
            return float(weights @ rows - shares @ (digamma(values + 1 / k) - digamma(1 / k))) / k

        floor = np.log(LEAST_EXCESS * weights.sum() / (weights @ y))
        near = far = max(np.log(self.dispersion + 1e-300), floor)
        rising, step = slope(near) > 0, 0.1
        while (slope(far) > 0) == rising and (rising or far > floor):
            near, far, step = far, far + step if rising else max(far - step, floor), 3 * step
        family = copy(self)
        found = (slope(far) > 0) != rising
        family.dispersion = float(np.exp(brentq(slope, near, far, xtol=1e-10))) if found else 0.0
        return family


class Gamma(LogLink):
    """``V(mu) = mu^2``."""

    name = title = "gamma"
    has_dispersion = True

    def check(self, y: Floats) -> None:
        self.refuse(y, y <= 0, "above 0")

    def pearson(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        return y * np.exp(-predictors) - 1, np.ones(len(y))

    def half_deviance(self, y: Floats, predictors: Floats) -> Floats:
        log_ratio = np.log(y) - predictors
        return np.expm1(log_ratio) - log_ratio

    def score(self, y: Floats, predictors: Floats) -> Floats:
        np.multiply(exponential(predictors, -1.0), y, out=predictors)
        return np.subtract(predictors, 1, out=predictors)

    def information(self, y: Floats, predictor: Floats) -> Floats:
        return y * np.exp(-predictor)

    def expected_information(self, predictor: Floats) -> Floats:
        return np.ones_like(predictor)

    def null_intercept(self, y: Floats, weights: Floats, offset: Floats) -> float:
        low = offset.min()
        return float(np.log(weights @ (y * np.exp(low - offset))) - low)


class Tweedie(LogLink):
    """``V(mu) = mu^p`` for p between 1 and 2: a Poisson number of gamma amounts, added up."""

    name, title = "tweedie", "Tweedie"
    parameters, has_dispersion = ("power",), True

    def __init__(self, power: float) -> None:
        check_number("power", power)
        if not 1 < power < 2:
            raise ValueError(
                f"power must lie strictly between 1 and 2; got {power!r}. The ends are "
                "family='poisson' and family='gamma'."
            )
        self.power = float(power)

    def _terms(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        """Return ``y mu^(1-p)`` and ``mu^(2-p)``."""
        inverse = exponential(predictors, 1 - self.power)
        np.minimum(inverse, np.finfo(inverse.dtype).max, out=inverse)  # 0 * inf would be NaN
        inverse *= y
        return inverse, exponential(predictors, 2 - self.power)

    def pearson(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        predictors = np.maximum(predictors, -600)
        root = np.exp((1 - self.power / 2) * predictors)
        return y * np.exp(-self.power / 2 * predictors) - root, root

    def half_deviance(self, y: Floats, predictors: Floats) -> Floats:
        p, (observed, expected) = self.power, self._terms(y, predictors)
        saturated = y ** (2 - p)
        return (observed - saturated) / (p - 1) + (expected - saturated) / (2 - p)

    def score(self, y: Floats, predictors: Floats) -> Floats:
        return np.subtract(*self._terms(y, predictors), out=predictors)

    def information(self, y: Floats, predictor: Floats) -> Floats:
        observed, expected = self._terms(y, predictor)
        return (self.power - 1) * observed + (2 - self.power) * expected

    def null_intercept(self, y: Floats, weights: Floats, offset: Floats) -> float:
        observed = logsumexp((1 - self.power) * offset, b=weights * y + 1e-300)
        return float(observed - logsumexp((2 - self.power) * offset, b=weights))


class Multinomial(Family):
    """One of several classes. Its likelihood is in `multinomial` and `softmax`."""

    name = title = "multinomial"
    ratio, response, may_be_overdispersed = "odds_ratio", "classes", False

    def check(self, y: Floats) -> None:
        """Any labels will do."""

    def mean(self, predictor: Floats) -> Floats:
        return softmax(predictor, axis=-1)


FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (Gaussian, Binomial, Poisson, NegativeBinomial, Gamma, Tweedie, Multinomial)
}


def make_family(name: str, **settings: Any) -> Family:
    """Return the family of that name, with those of the `settings` that are its parameters."""
    check_option("family", name, FAMILIES)
    family = FAMILIES[name]
    return family(**{parameter: settings[parameter] for parameter in family.parameters})
