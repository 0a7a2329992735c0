"""The diagonal of the inverse correlation matrix of the predictors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from skpenal._data.parallel import map_tasks
from skpenal._solver.arrays import Floats, Ints, Matrix
from skpenal._solver.design import BLOCK_VALUES, Design, make_design
from skpenal._solver.groups import GroupNorm
from skpenal._solver.homotopy import MIN_NOISE
from skpenal._solver.scaled import ScaledLasso

#: The most columns whose correlation matrix is inverted.
MAX_INVERSE_COLUMNS = 10_000
#: How often a column that others reproduce exactly is regressed again without them.
MAX_RETRIES = 4
#: The largest product of rows, columns and regressions. It stands for several minutes.
MAX_NODEWISE_WORK = 5e12
#: The most values in the dense copy of terms that their nodewise regressions need.
MAX_TERM_VALUES = 5 * 10**7


def inverse_diagonal(correlation: Floats) -> Floats:
    """Invert the correlation matrix of columns that all vary.

    An exact dependency would make the entries infinite, and so forbid all its columns. It is
    disregarded: each of several copies gets the entry that one alone would have.
    """
    factor, singular = lapack.dpotrf(correlation, lower=True)
    if not singular:
        diagonal = np.square(lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]).sum(axis=0)
        if diagonal.max() < MIN_NOISE**-2 / len(diagonal):
            return np.maximum(diagonal, 1)
    values, vectors = np.linalg.eigh(correlation)
    real = values > MIN_NOISE**2
    shares = np.square(vectors[:, real])
    return np.maximum(shares @ (1 / values[real]) / shares.sum(axis=1) ** 2, 1)


def _regress_block(lasso: ScaledLasso, block: Ints) -> Floats:
    """Return the residual standard deviations of some columns, disregarding exact dependencies."""
    noise, pending, barred = np.ones(len(block)), np.arange(len(block)), block[:, None]
    for _ in range(MAX_RETRIES):
        coefs, sigmas = lasso.fit(lasso.design.restrict(block[pending]).to_dense(), barred)
        exact = sigmas < 2 * MIN_NOISE
        noise[pending[~exact]] = sigmas[~exact]
        if not exact.any():
            break
        pending, barred, coefs = pending[exact], barred[exact], coefs[exact]
        counts = np.diff(coefs.indptr)
        more = np.repeat(barred[:, :1], counts.max(), axis=1)
        more[np.arange(counts.max()) < counts[:, None]] = coefs.indices
        barred = np.hstack([barred, more])
    return noise


def nodewise_diagonal(
    design: Design, sample_size: float, targets: Ints, *, n_jobs: int | None, verbose: int
) -> Floats:
    """Regress each of `targets` on the other columns, and invert its residual variance."""
    if design.n_rows * design.n_columns * len(targets) > MAX_NODEWISE_WORK:
        raise ValueError(
            f"{len(targets):,} nodewise regressions on {design.n_rows:,} rows and "
            f"{design.n_columns:,} columns exceed the limit of {MAX_NODEWISE_WORK:.0e} for their "
            "product. Leave spac_power and precision at 'auto', or set spac_power=0."
        )
    lasso = ScaledLasso(design, np.sqrt(2 * np.log(max(design.n_columns, 2)) / sample_size))
    step = int(np.clip(2 * BLOCK_VALUES // design.n_rows, 1, 512))
    tasks = [(lasso, targets[start : start + step]) for start in range(0, len(targets), step)]
    noise = map_tasks(
        _regress_block, tasks, n_jobs=n_jobs, verbose=verbose, description="Precision"
    )
    return np.maximum(np.concatenate([np.zeros(0), *noise]) ** -2, 1)


def _canonical_design(design: Design, whitening: Matrix, owners: Ints) -> Design:
    """Give each term uncorrelated columns that are the same, up to sign, in any coding.

    They are the term's principal axes when each row is weighted by its squared length.
    """
    if whitening.shape[1] * design.n_rows > 4 * MAX_TERM_VALUES:
        raise ValueError(
            f"Nodewise regressions on terms need {whitening.shape[1]:,} dense columns of "
            f"{design.n_rows:,} rows, and the limit is {4 * MAX_TERM_VALUES:,} values. Leave "
            "spac_power and precision at 'auto', or set spac_power=0."
        )
    rows = whitening.T @ (design.to_dense() - design.offsets[:, None])
    lengths = design.weights * np.einsum("ji,ji->i", rows, rows)
    for term in np.split(rows, np.flatnonzero(np.diff(owners)) + 1):
        if len(term) > 1:
            term[:] = np.linalg.eigh(term * lengths @ term.T)[1].T @ term
    return make_design(rows.T, design.weights, center=design.centered)


def term_precisions(
    design: Design,
    codes: Ints,
    targets: Ints,
    *,
    most_inverted: float,
    sample_size: float,
    correlation: Callable[[], Floats],
    n_jobs: int | None,
    verbose: int,
) -> Floats:
    """Return, for each of the columns `targets`, the mean precision of its term's dimensions.

    That is the mean of its entries in the inverse correlation matrix, once the columns within
    each term are uncorrelated. Up to `most_inverted` dimensions of the design's `correlation`
    matrix are inverted exactly.
    """
    parallel: dict[str, Any] = {"n_jobs": n_jobs, "verbose": verbose}
    if np.bincount(codes).max() == 1:
        if design.n_columns <= most_inverted:
            return inverse_diagonal(correlation())[targets]
        return nodewise_diagonal(design, sample_size, targets, **parallel)
    whitening, owners = GroupNorm.of(design, codes, None, standardize=True).whitening()
    wanted = np.flatnonzero(np.isin(codes[owners], codes[targets]))
    if len(owners) <= most_inverted:
        entries = inverse_diagonal(whitening.T @ correlation() @ whitening)[wanted]
    else:
        canonical = _canonical_design(design, whitening, owners)
        entries = nodewise_diagonal(canonical, sample_size, wanted, **parallel)
    terms = codes[owners[wanted]]
    return np.bincount(terms, entries)[codes[targets]] / np.bincount(terms)[codes[targets]]
