"""A column or a Python expression in a formula: what it reads, and its value on given rows."""

import ast
import builtins
import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.transforms import TRANSFORMS, basis_spline, stateful_transform
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval

from skpenal._model.inputs import check_distinct_spelling, suggest
from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal.formula.column import Column, Kind, quote
from skpenal.formula.table import Table, refuse_infinite

SPECIALS = ("cluster", "strata", "offset", "weights", "smooth", "rater")
OWN_CALLS = (*SPECIALS, "keep", "columns", "Surv")
_GAP_HANDLERS = {"fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num"}
_R_NAMES = {"factor": "C", "as_factor": "C", "ns": "cr", "s": "smooth", "sqrt": "np.sqrt"}


@stateful_transform
def _clipped_spline(x: Any, *args: Any, _state: Any = None, **options: Any) -> Any:
    """Hold a B-spline level outside the training range, where formulaic's would raise."""
    return basis_spline(x, *args, _state=_state, **{"extrapolation": "clip"} | options)


_NAMESPACE = {**TRANSFORMS, "bs": _clipped_spline, "exp10": lambda x: 10.0**x}


@dataclass(frozen=True)
class Basis:
    """The value of an expression that gives several columns, such as a spline."""

    fields: list[Any]
    values: Floats  #: one row for each field
    spans_intercept: bool

    @property
    def missing(self) -> Bools:
        return np.logical_or.reduce(np.isnan(self.values))


@dataclass
class Expression:
    """Either the bare `column`, or `code` in which `variables` stand for columns."""

    name: str
    column: str | None = None
    code: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)
    as_text: set[str] = field(default_factory=set)  #: columns that the code treats as text
    words: list[str] = field(default_factory=list)  #: the text it compares columns with
    handles_gaps: bool = False
    state: dict[str, Any] = field(default_factory=dict)  #: what stateful transforms learnt
    kinds: dict[str, Kind] = field(default_factory=dict)  #: of the columns, when first read

    @property
    def columns(self) -> list[str]:
        return list(self.variables.values()) if self.column is None else [self.column]

    def gaps(self, table: Table) -> dict[str, Bools]:
        """Return the missing rows of each column that the expression cannot do without."""
        return {} if self.handles_gaps else {c: table.column(c).missing for c in self.columns}

    def run(self, operands: Mapping[str, Any]) -> Any:
        """Run the code, and name the term in any error."""
        try:
            with np.errstate(all="ignore"):
                namespace = {**_NAMESPACE, **self.context, **operands}
                return stateful_eval(self.code, namespace, None, self.state, None)
        except Exception as error:
            raise ValueError(
                f"The term {self.name} could not be computed. {type(error).__name__}: {error}"
            ) from error

    def evaluate(self, table: Table, rows: Ints) -> Column | Basis:
        """Return the value on `rows`. The first call teaches the stateful transforms."""
        if self.column is not None:
            return table.column(self.column).take(rows)
        result = self.run(
            {key: self._operand(table.column(c).take(rows)) for key, c in self.variables.items()}
        )
        metadata = getattr(result, "__formulaic_metadata__", None)
        if isinstance(result, dict) or np.ndim(result) == 2:
            parts = {key: self._read(part, rows) for key, part in as_columns(result).items()}
            values = np.stack([part.numbers() for part in parts.values()])
            return Basis(list(parts), values, bool(metadata and metadata.spans_intercept))
        if metadata and metadata.kind.value == "categorical":
            result = pd.Categorical(result.__wrapped__)
        return self._read(result, rows)

    def vector(self, table: Table, rows: Ints) -> Column:
        """Return a value that must be one column with no gaps and no infinity."""
        value = self.evaluate(table, rows)
        if isinstance(value, Basis):
            raise ValueError(f"{self.name} gives {len(value.fields)} columns where one is needed.")
        self.refuse_undefined(value.missing, rows)
        if value.values.dtype.kind == "f":
            refuse_infinite(self.name, value.values, rows)
        return value

    def refuse_undefined(self, undefined: Bools, rows: Ints) -> None:
        """Raise if the expression is NaN in rows whose columns are all there."""
        if undefined.any():
            raise ValueError(
                f"The term {self.name} is undefined (NaN) in row {rows[undefined.argmax()]}. "
                "Correct or drop such rows, or change the term."
            )

    def refuse_row_dependence(self, table: Table, rows: Ints, value: Column | Basis) -> None:
        """Raise unless single rows get the values that they had among all rows."""
        if self.column is not None:
            return
        first = np.atleast_2d(value.values)[0]
        for k in {int(first.argmin()), int(first.argmax()), len(rows) - 1}:
            try:
                alone = _entry(self.evaluate(table, rows[[k]]), 0)
            except ValueError:
                alone = None
            among = _entry(value, k)
            if isinstance(among, str) or not isinstance(alone, np.ndarray):
                same = isinstance(alone, type(among)) and alone == among
            else:
                same = alone.shape == among.shape and np.allclose(
                    alone, among, rtol=1e-8, atol=1e-12 * np.abs(value.values).max()
                )
            if not same:
                raise ValueError(
                    f"The value of {self.name} in one row depends on the other rows, so it would "
                    "mean something else at prediction. Use center(), scale() or another stateful "
                    "transform, or add it to the frame as a column."
                )

    def _operand(self, column: Column) -> pd.Series:
        kind = self.kinds.setdefault(column.name, column.kind)
        if kind == "number":
            return pd.Series(column.numbers())
        if kind == "text" and column.kind == "number":  # a batch in which every label is digits
            codes, levels = column.labels()
            column = Column(column.name, "text", codes, tuple(map(str, levels)))
        if column.name in self.as_text:
            column.refuse_placeholders()
        else:
            column.refuse_written_numbers()
        if self.words and column.levels:
            levels = column.labels()[1]
            for word in set(self.words).difference(levels):
                if not any(other in levels for other in self.words if _alike(word, other)):
                    check_distinct_spelling(f"{self.name}, with its column,", [*levels, word])
        return column.operand()

    def _read(self, result: Any, rows: Ints) -> Column:
        result = result.__wrapped__ if isinstance(result, FactorValues) else result
        if np.shape(result) != rows.shape:
            raise ValueError(
                f"The term {self.name} must give one value for each of {len(rows)} rows; got "
                f"shape {np.shape(result)}."
            )
        if isinstance(result, pd.Series) and not result.index.is_monotonic_increasing:
            raise ValueError(f"The term {self.name} puts the rows in another order.")
        return Column.read(self.name, pd.Series(result))


def _alike(word: str, other: str) -> bool:
    return word.strip().casefold() == other.strip().casefold()


def _entry(value: Column | Basis, k: int) -> Any:
    if isinstance(value, Basis):
        return value.values[:, k]
    if value.kind == "number":
        return value.numbers()[[k]]
    return str(value.levels[value.values[k]] if value.levels else value.values[k])


class Compiler:
    """Turns the Python in a formula into expressions over the columns of one table.

    No column name reaches `eval`: the code refers to columns by stand-in names, and `unmask` gives
    back the name for which the parser put one in the place of backticks.
    """

    def __init__(
        self, table: Table, context: Mapping[str, Any], unmask: Callable[[str], str | None]
    ) -> None:
        self.table, self.context, self.unmask = table, context, unmask

    def column(self, name: str) -> Expression:
        """Return the expression for a bare column."""
        self.table.position(name)
        return Expression(name, name)

    def compile(self, node: ast.expr) -> Expression:
        """Return the expression for a piece of Python."""
        if (column := self._column_at(node)) is not None:
            return self.column(column)
        expression = Expression(self.spell(node), context=self.context)
        local = {n.arg for n in ast.walk(node) if isinstance(n, ast.arg)} | {
            n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }

        def stand_in(child: ast.expr, parent: ast.AST | None) -> ast.expr | None:
            if isinstance(child, ast.Attribute) and child.attr in _GAP_HANDLERS:
                expression.handles_gaps = True
            if isinstance(child, ast.Name) and child.id in local:
                return child
            if (column := self._column_at(child, parent)) is None:
                if isinstance(child, ast.Name):
                    self._check_name(child.id, _is_called(child, parent))
                return None
            variable = f"_column_{self.table.position(column)}"
            expression.variables[variable] = column
            words = _compared_words(parent)
            expression.words += words
            own_call = isinstance(parent, ast.Call) and ast.unparse(parent.func) in self.context
            if words or own_call or isinstance(parent, ast.Attribute):
                expression.as_text.add(column)
            logical = isinstance(getattr(parent, "op", None), ast.Invert | ast.BitAnd | ast.BitOr)
            return ast.parse(f"{variable} == 1" if logical else variable, mode="eval").body

        expression.code = ast.unparse(_rewrite(copy.deepcopy(node), None, stand_in))
        for call in ast.walk(node):
            if isinstance(call, ast.Call) and getattr(call.func, "attr", "") in ("isin", "map"):
                expression.words += _words_in(call)
        return expression

    def spell(self, node: ast.expr) -> str:
        """Return Python as a formula spells it, with backticks where a name needs them."""

        def restore(child: ast.expr, parent: ast.AST | None) -> ast.expr | None:
            name = self.unmask(child.id) if isinstance(child, ast.Name) else None
            return None if name is None else ast.Name(quote(name))

        return ast.unparse(_rewrite(copy.deepcopy(node), None, restore))

    def _column_at(self, node: ast.expr, parent: ast.AST | None = None) -> str | None:
        """Return the column that a node names. A function of the same name is still a function."""
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)]):
                return str(name)
            case ast.Name(id=name) if self.unmask(name) is not None:
                return self.unmask(name)
            case ast.Name() | ast.Attribute() if not _is_called(node, parent):
                name = ast.unparse(node)  # R users write Sepal.Length
                module = isinstance(parent, ast.Attribute) and name in ("np", "contr")
                return name if name in self.table.positions and not module else None
        return None

    def _check_name(self, name: str, called: bool) -> None:
        if name in self.context or (name in _NAMESPACE and (called or name[0].isupper())):
            return
        if name in ("np", "contr", "float", "int", "str", "bool"):
            return
        if not called:
            try:
                self.table.position(name)
            except ValueError as error:
                raise ValueError(f"{error} Other variables must be in context=.") from None
        if name in OWN_CALLS:
            raise ValueError(f"{name}() is a term of its own, and cannot be inside another call.")
        if not hasattr(builtins, name):
            known = [*_NAMESPACE, *OWN_CALLS, *self.context]
            hint = f" Did you mean {_R_NAMES[name]!r}?" if name in _R_NAMES else None
            raise ValueError(
                f"The formula calls {name}(), which is neither a transform nor in context=."
                + (hint or suggest(name, known))
            )


def _is_called(node: ast.expr, parent: ast.AST | None) -> bool:
    return isinstance(parent, ast.Call) and parent.func is node


def _words_in(node: ast.AST) -> list[str]:
    constants = (n.value for n in ast.walk(node) if isinstance(n, ast.Constant))
    return [constant for constant in constants if isinstance(constant, str)]


def _compared_words(node: ast.AST | None) -> list[str]:
    return _words_in(node) if isinstance(node, ast.Compare) else []


def _rewrite(
    node: Any, parent: ast.AST | None, change: Callable[[ast.expr, Any], ast.expr | None]
) -> Any:
    """Replace, from the top down, each node for which `change` gives another."""
    if isinstance(node, list):
        return [_rewrite(item, parent, change) for item in node]
    if isinstance(node, ast.expr) and (changed := change(node, parent)) is not None:
        return changed
    if isinstance(node, ast.AST):
        for name, child in ast.iter_fields(node):
            setattr(node, name, _rewrite(child, node, change))
    return node
