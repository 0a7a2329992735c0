"""Read-only access by name to the columns of a pandas or polars frame."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from skpenal._data.categories import declared_categories
from skpenal._data.frames import is_plain
from skpenal._data.inputs import list_names, suggest
from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal.formula.column import Column

_LONG = 20_000  # rows from which copying a column takes longer than asking pandas for it
_SHORT = 16  # rows up to which polars hands over values faster than the types of their columns


class Table:
    """A frame whose columns are known by the text of their names, and read once each, if used."""

    def __init__(self, frame: Any) -> None:
        self._pandas = isinstance(frame, pd.DataFrame)
        self._frame = frame if self._pandas else nw.from_native(frame, pass_through=True)
        if not isinstance(self._frame, pd.DataFrame | nw.DataFrame):
            raise TypeError(
                f"A formula needs a pandas or polars DataFrame; got {type(frame).__name__}. For "
                "one row write pandas.DataFrame([row]). In a Pipeline, call "
                "set_output(transform='pandas') on the earlier steps."
            )
        labels: Any = self._frame.columns
        self.names: list[str] = np.asarray(labels, object).tolist() if self._pandas else labels
        if self._pandas and (labels.inferred_type != "string" or labels.hasnans):
            self.names = list(map(str, self.names))
        self.positions = dict(zip(self.names, range(len(self.names)), strict=True))
        if len(self.positions) < len(self.names):
            repeated = [name for name, count in Counter(self.names).items() if count > 1]
            raise ValueError(
                f"The frame has more than one column named {list_names(repeated)}. Rename them."
            )
        self.n_rows = len(frame)
        self.index = frame.index if self._pandas else pd.RangeIndex(self.n_rows)
        if not self.n_rows:
            raise ValueError("The frame has no rows.")
        self._columns: dict[str, Column] = {}
        self._blocks: dict[tuple[str, ...], Any] = {}

    def position(self, name: str) -> int:
        """Return where a column is stored, or raise an error that offers the nearest name."""
        if name not in self.positions:
            if len(self.names) == 1 and set(self.names[0]) & set(";,|\t"):
                hint = f" Its only column is {self.names[0][:60]!r}: check sep= in read_csv."
            else:
                hint = suggest(name, self.names) or f" Its columns are {list_names(self.names)}."
            raise ValueError(f"The frame has no column {name!r}.{hint}")
        return self.positions[name]

    def _series(self, name: str) -> pd.Series:
        j = self.position(name)
        series = self._frame.iloc[:, j] if self._pandas else self._frame[:, j]
        if (categories := declared_categories(series)) is not None:
            return pd.Series(categories, copy=False)
        return series if self._pandas else _to_pandas(series)

    def column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = Column.read(name, self._series(name))
        return self._columns[name]

    def numbers(self, argument: str, values: Any) -> Floats:
        """Return an argument that has a number for each row, or names the column that has."""
        if isinstance(values, str):
            return self.column(values).numbers()
        if np.shape(values) != (self.n_rows,):
            raise ValueError(f"{argument} must be a number, or one for each of {self.n_rows} rows.")
        return Column.read(argument, pd.Series(np.asarray(values))).numbers()

    def holding(self, y: Any) -> list[str]:
        """Return the name of the column that the Series `y` is, if it is one."""
        name = str(getattr(y, "name", None))
        if name not in self.positions:
            return []
        return [name] * pd.Series(self._series(name).to_numpy()).equals(pd.Series(np.asarray(y)))

    @cached_property
    def _dtypes(self) -> list[Any]:
        if self._pandas:
            return self._frame.dtypes.tolist()
        dtypes = self._frame.schema.dtypes()
        known = {dtype: np.dtype(float if _fits_numpy(dtype) else object) for dtype in set(dtypes)}
        return [known[dtype] for dtype in dtypes]

    @cached_property
    def _distinct_dtypes(self) -> set[Any]:
        return set(self._dtypes)

    def is_numeric(self, name: str) -> bool:
        """Say whether a column's type alone shows that it holds numbers."""
        return self._dtypes[self.position(name)].kind in "biuf"

    def block(self, names: Sequence[str]) -> Any:
        """Return columns of numbers as the rows of a matrix, without a copy if pandas can.

        It is sparse if any of them is.
        """
        key = tuple(names)
        if key not in self._blocks:
            self._blocks[key] = self._read_block(names) if names else np.empty((0, self.n_rows))
        return self._blocks[key]

    def _read_block(self, names: Sequence[str]) -> Any:
        try:
            found = list(map(self.positions.__getitem__, names))
        except KeyError:
            found = list(map(self.position, names))  # raises, with advice
        positions = np.fromiter(found, np.intp, len(found))
        if not self._pandas and self.n_rows <= _SHORT:
            values = np.array([np.fromiter(row, object) for row in self._frame.rows()]).T[positions]
            if set(map(type, values.ravel().tolist())) <= {float, int, type(None)}:
                return values.astype(np.float64)
        dtypes = self._distinct_dtypes
        if len(dtypes) > 1:
            dtypes = set(map(self._dtypes.__getitem__, found))
        if any(map(_is_sparse, dtypes)):
            thin = np.array([_is_sparse(self._dtypes[j]) for j in positions.tolist()])
            columns = self._frame.iloc[:, positions[thin]].astype(pd.SparseDtype(float, 0.0))
            others = self.block([name for name, skip in zip(names, thin, strict=True) if not skip])
            block = sparse.vstack([columns.sparse.to_coo().T, sparse.coo_array(others)], "csr")
            return sparse.csr_array(block)[np.argsort(np.argsort(~thin, kind="stable"))]
        if any(dtype.kind not in "biuf" for dtype in dtypes):
            return np.stack([self.column(name).numbers() for name in names])
        adjacent = (np.diff(positions) == 1).all()
        which: Any = slice(positions[0], positions[-1] + 1) if adjacent else positions
        most = self.n_rows * len(self.names) < (_LONG / 4 + 2 * self.n_rows) * len(names)
        if not self._pandas:
            block = self._frame[:, list(names)].to_numpy().astype(np.float64, copy=False).T
        elif not all(map(is_plain, dtypes)):
            block = self._frame.iloc[:, which].to_numpy(dtype=np.float64, na_value=np.nan).T
        elif len(names) > 1000 and most and all(map(is_plain, self._distinct_dtypes)):
            # pandas takes longer to select thousands of separately stored columns than to copy all.
            block = self._frame.to_numpy(dtype=np.float64).T[which]
        else:
            block = self._frame.iloc[:, which].to_numpy(dtype=np.float64).T
        block.flags.writeable = False  # it may be the caller's own memory
        return block

    def _vectors(self, names: Sequence[str]) -> Any:
        """Return `block`, or long contiguous columns where they lie, which saves a copy."""
        if self.n_rows >= _LONG and all(is_plain(self._dtypes[self.position(n)]) for n in names):
            columns = [self.column(name).values for name in names]
            if all(column.flags.c_contiguous and column.dtype != object for column in columns):
                return columns
        return self.block(names)

    def gaps(self, names: Sequence[str]) -> dict[str, Bools]:
        """Return the missing rows of those columns of numbers that have any."""
        columns = self._vectors(names)
        with np.errstate(all="ignore"):
            if isinstance(columns, list):
                totals = np.array([c @ c if c.dtype.kind == "f" else 0.0 for c in columns])
            else:
                totals = columns @ np.ones(self.n_rows)
        gaps = {}
        for j in np.flatnonzero(~np.isfinite(totals)).tolist():
            values = columns[[j]].toarray()[0] if sparse.issparse(columns) else columns[j]
            refuse_infinite(names[j], values)
            gaps[names[j]] = np.isnan(values)
        return gaps

    def copy(self, names: Sequence[str], rows: Ints, out: Floats, places: Ints) -> None:
        """Write the `rows` of columns of numbers to ``out[places]``."""
        which, columns = slice(None) if len(rows) == self.n_rows else rows, self._vectors(names)
        if isinstance(columns, list):
            for place, column in zip(places, columns, strict=True):
                out[place] = column[which]
        else:
            block = columns[:, which]
            out[places] = block.toarray() if sparse.issparse(block) else block

    def has_sparse(self, names: Sequence[str]) -> bool:
        """Say whether any of these columns is stored without its zeros."""
        may_have = self._pandas and any(map(_is_sparse, self._distinct_dtypes))
        return may_have and sparse.issparse(self.block(names))


def _is_sparse(dtype: Any) -> bool:
    return isinstance(dtype, pd.SparseDtype) and dtype.kind in "biuf" and dtype.fill_value == 0


def _fits_numpy(dtype: Any) -> bool:
    return dtype.is_float() or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128))


def _to_pandas(series: Any) -> pd.Series:
    """Convert a narwhals column. Its own `to_pandas` would need pyarrow."""
    dtype = series.dtype
    whole = (_fits_numpy(dtype) or dtype == nw.Boolean) and not series.null_count()
    if not (whole or dtype.is_float() or dtype.is_temporal() or dtype == nw.String):
        return pd.Series(series.to_list(), dtype=object)
    column, zone = pd.Series(series.to_numpy(), copy=False), getattr(dtype, "time_zone", None)
    return column if zone is None else column.dt.tz_localize("UTC").dt.tz_convert(zone)


def refuse_infinite(name: str, values: Floats, rows: Any = None) -> None:
    """Raise if a term is infinite. The last axis of `values` runs over the frame's `rows`."""
    infinite = np.isinf(values)
    if infinite.any():
        where = tuple(np.argwhere(infinite)[0])
        row = where[-1] if rows is None else rows[where[-1]]
        raise ValueError(
            f"{name!r} is {values[where]} in row {row}. Correct or drop such rows, or change the "
            "term."
        )


def complete_rows(gaps: dict[str, Bools], n_rows: int) -> Ints:
    """Return the positions of the rows with no gap."""
    incomplete = np.zeros(n_rows, bool)
    for missing in gaps.values():
        incomplete |= missing
    return np.flatnonzero(~incomplete) if incomplete.any() else np.arange(n_rows)
