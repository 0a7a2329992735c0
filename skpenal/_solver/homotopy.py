"""The exact scaled Lasso of a small Gram matrix, by homotopy (Osborne and others 2000).

Between two events, at which a column enters or leaves, everything is linear in the penalty t. For a
column in the model ``values + t * rates`` is its coefficient, and for another its covariance with
the residuals. The residual variance is ``variance + t^2 * growth``. An event sweeps the Gram matrix
on one column; the sweeps are kept as rank-one terms, and applied to a column when it is needed.
"""

import numpy as np

from skpenal._solver.arrays import Bools, Floats
from skpenal._solver.jit import lean

#: The smallest noise level, as a share of the target's standard deviation.
MIN_NOISE = 1e-3
#: The ridge that keeps dependent columns apart, and that hides the rounding of single precision.
RIDGE = 1e-7


def scaled_lasso(
    grams: Floats, covariances: Floats, barred: Bools, level: float
) -> tuple[Floats, Floats]:
    """Return the coefficients and sigma of targets of variance 1, under one Gram matrix or each's.

    The penalty is ``level * sigma``, and the `barred` columns are left out.
    """
    size = covariances.shape[1]
    coefs, sigmas = np.array(covariances, np.float64, order="C"), np.empty(len(covariances))
    terms = np.empty((4 * size + 16, size + 1))  # paths seldom have two events for each column
    problem = np.ascontiguousarray(grams), np.ascontiguousarray(barred), level
    _follow(*problem, coefs, sigmas, terms, np.empty((3, size)))
    return coefs, sigmas


@lean
def _follow(
    grams: Floats,
    barred: Bools,
    level: float,
    coefs: Floats,
    sigmas: Floats,
    terms: Floats,
    work: Floats,
) -> None:
    size, rates, signs, events = coefs.shape[1], work[0], work[1], work[2]
    for target in range(len(coefs)):
        gram, values, closed = grams[target % len(grams)], coefs[target], barred[target]
        variance, growth, penalty = 1.0, 0.0, np.inf
        for j in range(size):
            rates[j] = signs[j] = 0.0
        for count in range(len(terms)):
            for j in range(size):
                # The event lies where a coefficient is 0, or a covariance is as large as t.
                side = -signs[j] if signs[j] else np.copysign(1.0, values[j])
                speed = (signs[j] == 0) - side * rates[j]
                events[j] = side * values[j] / speed if (speed > 0) & ~closed[j] else 0.0
            room = 1 - level * level * growth
            end = level * np.sqrt(max(variance / room, MIN_NOISE**2)) if room > 0 else penalty
            event, at = end, -1
            for j in range(size):
                if events[j] > event:
                    event, at = events[j], j
            penalty = min(penalty, event)
            if at < 0:
                break

            column, sign = terms[count], signs[at]
            for j in range(size):
                column[j] = gram[at, j]
            for earlier in range(count):
                share = terms[earlier, at] * terms[earlier, size]
                for j in range(size):
                    column[j] -= share * terms[earlier, j]
            pivot = min(column[at] - 2, 0.0) + RIDGE if sign else max(column[at], 0.0) + RIDGE
            entering = 0.0 if sign else np.copysign(1.0, values[at])
            value, rate = values[at] / pivot, (rates[at] - entering) / pivot
            for j in range(size):
                values[j] -= value * column[j]
                rates[j] -= rate * column[j]
            variance, growth = variance - value * value * pivot, growth + rate * rate * pivot
            values[at], rates[at] = (-value, sign - rate) if sign else (value, rate)
            signs[at], column[at], column[size] = entering, pivot + (1 if sign else -1), 1 / pivot
        variance += penalty * penalty * growth
        for j in range(size):
            values[j] = values[j] + penalty * rates[j] if signs[j] else 0.0
            variance -= RIDGE * values[j] ** 2
        sigmas[target] = np.sqrt(max(variance, MIN_NOISE**2))
