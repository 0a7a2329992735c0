"""Refusals of formulas that are too large."""

from math import factorial

_MAX_PRODUCTS = 500_000
_ALWAYS_FITS = 2**27


def check_memory(what: str, n_rows: int, n_columns: int) -> None:
    """Raise if a matrix would take over half of the free memory, leaving no room to fit it."""
    size = 8 * n_rows * n_columns + 200 * n_columns  # the names count when rows are few
    if size < _ALWAYS_FITS:
        return
    import psutil

    free = psutil.virtual_memory().available
    if size > free / 2:
        raise ValueError(
            f"{what} needs a matrix of {n_rows:,} rows and {n_columns:,} columns, which takes "
            f"{size / 2**30:,.1f} GiB; the limit is half of the {free / 2**30:,.1f} GiB that are "
            "free. Use fewer interactions or levels, or give the estimator a sparse matrix."
        )


def check_products(n_rows: int, count: int, order: int) -> None:
    """Raise if `count` products of `order` terms are too many to hold, or to list in seconds."""
    check_memory("An interaction in the formula", n_rows, count // factorial(order))
    if count > _MAX_PRODUCTS:
        raise ValueError(
            f"An interaction in the formula multiplies out to {count:,} products; the limit is "
            f"{_MAX_PRODUCTS:,}. Screen the columns first, or use fewer of them."
        )
