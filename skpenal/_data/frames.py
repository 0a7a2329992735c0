"""Reading a frame as numbers, and naming the column that cannot be."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skpenal._data.inputs import feature_names, refuse_masked, row_numbers
from skpenal._solver.design import NonFiniteColumnError


def familiar_values(estimator: Any, X: Any) -> Any:
    """Return the numbers of a frame that has just the columns seen in fit, or else None.

    scikit-learn's checks visit each column several times, which is most of a short prediction.
    """
    names = getattr(estimator, "feature_names_in_", None)
    is_pandas = isinstance(X, pd.DataFrame)
    if names is None or not (is_pandas or nw.dependencies.is_polars_dataframe(X)):
        return None
    if (np.asarray(X.columns, dtype=object).tolist() if is_pandas else X.columns) != names.tolist():
        return None
    if not is_pandas:
        return values if (values := X.to_numpy()).dtype.kind in "biuf" else None
    if len(X) == 1:  # a frame that was read from a file gives up one row several times faster
        row = X.iloc[0]
        return row.to_numpy()[None] if is_plain(row.dtype) else None
    dtypes = set(X.dtypes.tolist())
    return X.to_numpy(np.result_type(*dtypes)) if all(map(is_plain, dtypes)) else None


def is_plain(dtype: Any) -> bool:
    """Say whether a column's type is one of NumPy's real ones."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


@contextmanager
def naming_bad_columns(name: str, X: Any) -> Iterator[None]:
    """Wrap the conversion of the argument `name`, and say which column makes it fail.

    The columns are searched only after a failure, so that wide frames of numbers cost nothing.
    """
    refuse_masked(name, X)
    try:
        yield
    except (TypeError, ValueError) as error:
        if "feature names" in str(error):  # a column that does not belong needs no encoding
            raise
        if nw.dependencies.is_polars_dataframe(X):
            X = pd.DataFrame({c.name: c.to_list() for c in X if not c.dtype.is_numeric()})
        if isinstance(X, pd.DataFrame):
            for label, column in X.items():
                if not pd.api.types.is_numeric_dtype(column):
                    _check_column(f"Column {label!r} of {name}", column)
        raise


@contextmanager
def naming_non_finite_columns(estimator: Any) -> Iterator[None]:
    """Wrap the making of a design, which knows a column only by its position."""
    try:
        yield
    except NonFiniteColumnError as error:
        raise NonFiniteColumnError(feature_names(estimator)[error.column]) from None


def _check_column(name: str, column: pd.Series) -> None:
    if column.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations. Convert them to numbers.") from None
    try:
        row_numbers(name, column.to_numpy(), len(column))
    except ValueError as error:
        raise ValueError(
            f"{error} Drop or impute missing values, and encode categories with FormulaModel or "
            "OneHotEncoder."
        ) from None
