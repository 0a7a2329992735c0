"""The cost model: every setting that changes how fast the solver is, and never its answer.

The figures come from timing the problems in ``benchmarks/`` on one core.
"""

#: Values in a temporary block of X.
BLOCK_VALUES = 2**20
#: Values in a standardised block that is multiplied at once, and so should stay in the cache.
TILE_VALUES = 2**17
#: The largest working set whose Hessian is formed.
MAX_HESSIAN_COLUMNS = 4000
#: Up to so many columns the group kernel gains too little from single precision to compile for it.
SMALL_HESSIAN = 300
#: The most rows of a Hessian that are formed at once.
MAX_PANEL = 1024
#: The fewest coefficients of settled sign that are worth eliminating by a factorisation.
MIN_CORE = 160
#: Matrix entries that one kernel call may read. Ctrl-C is heard only between calls.
CALL_BUDGET = 5 * 10**8
#: Steps after which the working set is looked at again, and single precision has stalled.
PATIENCE = 40
#: Steps after which a block that shares a Hessian is late.
PROMPT_STEPS = 3
#: A column is admitted, or kept, if its entry score is forecast to reach this share of its
#: threshold.
ADMIT, RETAIN = 0.95, 0.85
#: The same for groups, whose scores crowd closer to their thresholds and cost more to carry.
ADMIT_GROUPS, RETAIN_GROUPS = 0.98, 0.92
#: The share of its threshold by which the score of a group outside the working set may be off.
ROUGH = 0.02
#: Rows beyond which a fold's loss is built again for each use, since all would outweigh X.
TALL = 40_000
#: The most columns on which the continuation keeps an inverse Hessian.
MAX_FRONT = 1200
#: The ratio of the alphas that it passes through in a wide gap, how many, and their tolerance.
WAYPOINT_RATIO, MAX_WAYPOINTS, WAYPOINT_TOL = 0.8, 20, 0.01
#: Columns that the continuation admits at once, besides a share of those in the model.
ENTRANTS = 16
#: Entries of X that new rows of the Hessian may read one row at a time, before BLAS is faster.
LONE_ROWS = 400_000


def is_narrow(length: int, n_left: int, n_right: int) -> bool:
    """Say whether BLAS is slow on the products of so many vectors, and if that matters."""
    if n_left == n_right:
        return n_left <= 128 and length * n_left**2 >= 2e6
    return n_left <= 24 and n_right > 256


def favours_continuation(
    n_rows: int, n_columns: int, n_first: int, n_alphas: int, *, gram: bool, quadratic: bool
) -> bool:
    """Say whether dense columns, of which `n_first` start in the model, suit the continuation.

    It multiplies by one vector at a time, which is fast while the model's columns are in the cache.
    """
    if quadratic:  # a block then takes one step, and is hard to beat on many rows
        most = 6e6 if n_rows <= 800 else 1.5e6
    else:
        most = 12e6 if n_columns > n_rows or n_columns < 50 else 3.5e6
    cached = n_rows * n_columns <= most
    return (gram or cached) and n_first <= (MAX_FRONT // 2 if n_alphas > 1 else 300)


def needs_waypoints(n_outside: int) -> bool:
    """Say whether so many columns could all ask to enter after one wide gap in the grid."""
    return n_outside > 4 * ENTRANTS


def leg_shape(n_columns: int, *, lazy: bool, gram: bool) -> tuple[int, float]:
    """Return the most alphas in a leg of the continuation, and the least ratio of last to first.

    Whoever reads a `lazy` path may stop it after any leg.
    """
    if not lazy:
        return max(BLOCK_VALUES // 4 // (n_columns + 1), 16), 0.0
    if gram and n_columns < MIN_CORE:
        return 100, 0.008 if n_columns > 40 else 0.0009
    return 25, 0.1


def look_ahead(age: int) -> int:
    """Return how many alphas ahead to take a new Hessian, if the last has served `age`."""
    return min(age // 3, 6)


def renewal_cost(n_rows: int, n_front: int, *, diagonal: bool, quadratic: bool) -> float:
    """Return how many of the continuation's steps cost as much as a new Hessian and its inverse."""
    step = 3 + n_rows / 500 + (8 * n_rows + 5 * n_front) * n_front / 90_000  # in microseconds
    entries = n_front / 60_000 + 0.0003 if diagonal else n_front / 30_000 + 0.004
    return (40 + (not quadratic) * n_rows * n_front * entries + n_front**3 / 60_000) / step


def block_shape(
    n_rows: int, n_columns: int, n_working: int, *, gram: bool, grouped: bool
) -> tuple[int, float]:
    """Return the most alphas in a block, and the smallest ratio of its last to its first."""
    if gram:  # the Hessian is exact, so only rounding and the signs that hold limit a block
        size = 100 if n_columns < MIN_CORE else 50 if n_columns < 250 else 16
        return size, 0.008 if n_columns > 40 else 0.0009
    if n_working <= 100 and (n_rows <= 1000 or n_rows * n_columns <= 200_000):
        return 25, 0.1  # Python outweighs the arithmetic
    if grouped and 4 * n_working > n_rows:  # the group kernel outweighs the gradients
        return 8, 0.2
    if n_rows > 100_000:  # each model's vectors rival X in size
        return min(max(n_columns // 3, 4), 16), 0.2
    return 16, 0.2


def single_precision_repays(n_rows: int, n_columns: int) -> bool:
    """Say whether float32 is any faster. Where it is not, its kernels need not be compiled."""
    return n_columns > 64 or n_rows * n_columns > 16_000


def tries_single_precision(tol: float, gradient_size: float, amplification: float) -> bool:
    """Say whether float32 is likely to reach `tol`. The driver changes over if it does not."""
    return tol >= 1e-6 and 1e-8 < gradient_size < 1e8 and amplification < 30


def takes_all_columns(n_rows: int, n_columns: int, n_working: int, room: int) -> bool:
    """Say whether solving with the other columns is cheaper than checking them."""
    return n_columns <= max(64, n_working + min(room, max(n_working // 2, 200_000 // n_rows)))


def compresses(n_models: int, n_columns: int) -> bool:
    """Say whether it is worth looking for a few vectors that span a block's residuals."""
    return n_models >= 8 and n_columns >= 2000


def drops_idle_columns(n_idle: int, n_working: int) -> bool:
    """Say whether shrinking the working set repays rearranging it."""
    return n_idle > 16 + n_working // 8


def gram_is_light(n_rows: int, n_columns: int) -> bool:
    """Say whether a Gram matrix is small beside X, so that folds can each keep theirs."""
    return n_columns <= max(300, n_rows / 25)


def gram_repays(n_rows: int, n_columns: int, n_alphas: int) -> bool:
    """Say whether one Gram matrix beats passes over X, for a path or the legs of one."""
    long = n_alphas > 40 or (n_alphas > 4 and gram_is_light(n_rows, n_columns))
    return n_columns <= min(n_rows, 1300 if long else 100)


def hessian_cost(n_rows: int, n_working: int, width: int, *, diagonal: bool) -> float:
    """Return how many gradients cost as much as a Hessian, with `width` predictors in a row."""
    if width > 1:  # with few rows, the passes over the Hessian before each gradient count too
        return n_working / (6 + 32 * n_working / n_rows)
    overhead = min(100_000 / (n_rows * n_working + 1), 10)  # of the calls from Python
    return overhead + n_working / (12 if diagonal else 6)


def prefers_factors(n_rows: int, n_working: int) -> bool:
    """Say whether groups are better served by dense columns than by their formed Hessian.

    Nearly all of a working set of groups is in the model, so a pass reads the whole of either.
    """
    return max(1.7 * n_rows, 400) < n_working <= MAX_HESSIAN_COLUMNS


def hessian_panel(n_rows: int, n_working: int, width: int, *, diagonal: bool) -> int:
    """Return how many rows of a Hessian to form at once."""
    if width > 1:  # there is a product for each pair of predictors
        return max(256, 32 * width)
    step = 64 if 100 < n_working < 500 else 128
    # Any other curvature makes dense copies of whole columns.
    return step if diagonal else min(max(BLOCK_VALUES // n_rows, 4), step)


def forcing(n_rows: int, n_working: int) -> float:
    """Return the share of its KKT residual that a quadratic model may leave.

    The dearer a gradient is beside the model, the better the model is solved.
    """
    return 0.03 if n_rows > 3 * n_working else 0.1


def pass_limits(n_entries: int, n_working: int) -> tuple[int, int]:
    """Return the most passes over a Hessian of `n_entries` for one model, and for one call."""
    budget = max(20, CALL_BUDGET // (n_entries + 1))
    return min(50 + 10 * n_working, budget), budget
