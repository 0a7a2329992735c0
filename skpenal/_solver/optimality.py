"""What both solvers mean by a solved model, and by a safe step."""

import numpy as np

from skpenal._solver.jit import helper

#: What `tol` is relative to at alpha 0, as a share of the null model's residual.
FREE_REFERENCE = 1e-4
#: The longest first step of a standardised coefficient, on the scale of a log or a logit.
RADIUS = 3.0


@helper
def violation(gradient: float, coef: float, l1: float) -> float:
    """Return the distance of a coefficient from optimality, or minus the slack of one at zero."""
    # Signs are hard to predict, so they are arithmetic and not branches.
    sign = np.float64(coef > 0) - np.float64(coef < 0)
    return abs(gradient + sign * l1) - (1 - abs(sign)) * l1
