"""What the continuation's kernels keep between calls: a table of the columns, and a few numbers.

Columns that have been in the model come first, in the table as in the matrix; they are the
*front*. Those of them that may now differ from 0 are the *face*.
"""

from typing import Any, TypeAlias

import numpy as np

#: Rows of the table. The penalty's weights, and the column's length.
L1, L2, RIDGE, LENGTH = range(4)
#: Coefficients and the loss's gradient: where the predictor is, at the last point that was
#: accepted, at the centre of the quadratic model, and at the two alphas before the last.
COEF, ORIGIN, CENTRE, LAST, EARLIER = range(4, 9)
GRADIENT, ORIGIN_GRADIENT, SLOPE, LAST_GRADIENT, EARLIER_GRADIENT = range(9, 14)
#: The last step, and the change of the gradient over it, scaled so that their product is 1.
STEP, CHANGE = range(14, 16)
#: 1 on the face, the sign there, and the `travel` at which a column behind the front could enter.
INSIDE, SIGN, WAKE = range(16, 19)
N_ROWS = 19

#: Rows of the array of vectors over the observations. The first is handed to the loss as the linear
#: predictor, and comes back as its gradient. Least squares needs no call: its gradient is the
#: curvature times the sum of predictor and offset. `METRIC` is one over the root of a row's weight.
RESIDUAL, OFFSET, CURVATURE, RELATIVE, METRIC, SCRATCH = range(6)

#: Where `advance` takes up its work.
PREDICT, SOLVE, EVALUATE = range(3)
#: Why it returned.
FINISHED, NEEDS_LOSS, NEEDS_HESSIAN, NEEDS_RENEWAL, STALLED, IMPRECISE = range(6)

_FIELDS = [
    # Fixed for a solver.
    ("unit", float),  # see `Problem.unit`
    ("alpha_unit", float),  # see `Penalty.unit`
    ("eps", float),  # of the matrix
    ("damping", float),
    ("gram", np.intp),  # whether the matrix is the Gram matrix
    ("quadratic", np.intp),  # whether the curvature is constant
    ("separable", np.intp),  # whether it is all in `CURVATURE`
    # The place on the path.
    ("stage", np.intp),
    ("index", np.intp),
    ("tol", float),
    ("solved", np.intp),  # alphas since the start
    ("alphas", float, 3),  # the roots of the last of those, newest first
    ("steps", np.intp),  # at this alpha
    ("retries", np.intp),  # rejected steps in a row
    ("travel", float),  # the length of the path of the residuals over alpha
    ("noise", float),  # the rounding error of a gradient
    ("sensitivity", float, 2),  # of a gradient to errors in each row, and in all alike
    # The Hessian and its inverse.
    ("front", np.intp),
    ("face", np.intp),
    ("built", np.intp),  # rows of the Hessian
    ("terms", np.intp),  # rows of the factor
    ("secant", np.intp),  # 1 if `STEP` was taken on the present face, -1 if it left another
    ("scale", float),  # the factor by which steps have proved too short
    ("ridge_alpha", float),  # the largest alpha whose L2 term the inverse may use
    ("age", np.intp),  # alphas that it has served
    ("spent", np.intp),  # the steps that they took
    ("recent", float),  # the steps that an alpha takes now
    ("renewed", np.intp),  # the step of this alpha at which it was made
    ("cost", float),  # the steps that a new one is worth
]
STATE = np.dtype((np.record, _FIELDS))
#: A record of the type `STATE`.
State: TypeAlias = Any
