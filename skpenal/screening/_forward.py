"""Forward selection of the response on fitted columns, from their Gram matrix."""

from dataclasses import dataclass

import numpy as np

from skpenal._solver.arrays import Bools, Floats, Ints

#: The share of a sum of squares below which single-precision instruments leave only rounding.
ROUNDING = 1e-9
#: Steps that the search goes on for beyond the best model so far.
PATIENCE = 8


@dataclass(frozen=True)
class Selection:
    """`order` lists the columns from best to worst, and its first `size` form the model."""

    order: Ints
    size: int

    @property
    def model(self) -> Ints:
        return self.order[: self.size]


class _Regression:
    """A least squares fit that grows by one column at a time."""

    def __init__(self, gram: Floats, products: Floats, columns: Ints) -> None:
        self._gram, self._factor = gram, np.empty(gram.shape)
        self._products, self._squares = products.copy(), np.diag(gram).copy()
        self.columns: list[int] = []
        self.residual = 1.0
        for column in columns:
            if self._independent()[column]:
                self.add(column)

    def _independent(self) -> Bools:
        return self._squares > ROUNDING * np.diag(self._gram)

    def gains(self) -> Floats:
        """Return the fall in the log residual sum of squares that each column would bring."""
        drop = self._products**2 / np.where(self._independent(), self._squares, np.inf)
        return np.log(self.residual / np.maximum(self.residual - drop, ROUNDING))

    def add(self, column: int) -> None:
        known, root = self._factor[: len(self.columns)], np.sqrt(self._squares[column])
        row = (self._gram[column] - known[:, column] @ known) / root
        coef = self._products[column] / root
        self._factor[len(self.columns)] = row
        self._products -= coef * row
        self._squares -= row**2
        self.residual = max(self.residual - coef**2, ROUNDING)
        self.columns.append(column)


class ForwardSearch:
    """Searches among the columns of `fitted`, of which the first `n_forced` are in every model.

    `information` is each column's effective number of rows. Equal columns go by position.
    """

    def __init__(self, fitted: Floats, y: Floats, n_forced: int, information: Floats) -> None:
        self._gram, self._products = fitted.T @ fitted, fitted.T @ y / np.linalg.norm(y)
        self._forced, self._information = np.arange(n_forced), information

    def _regression(self, columns: Ints) -> _Regression:
        return _Regression(self._gram, self._products, np.append(self._forced, columns))

    def _extend(self, fit: _Regression, allowed: Bools | bool = True) -> float:
        """Add the best column and return its likelihood ratio statistic, or 0 if there is none."""
        statistics = fit.gains() * self._information * allowed
        best = int(np.argmax(statistics >= statistics.max() * (1 - 1e-6)))
        if statistics[best] > 0:
            fit.add(best)
        return float(statistics[best])

    def select(self, penalty: float, max_size: int) -> Selection:
        """Choose the model whose statistics most exceed `penalty` each, and rank all columns."""
        fit = self._regression(self._forced[:0])
        n_forced, marginal = len(fit.columns), fit.gains() * self._information
        evidence = [0.0]
        while len(evidence) <= min(max_size, int(np.argmax(evidence)) + PATIENCE):
            statistic = self._extend(fit)
            if not statistic:
                break
            evidence.append(evidence[-1] + statistic - penalty)
        path = np.array(fit.columns[n_forced:], dtype=np.intp)
        model = self._prune(fit.columns[:n_forced], path[: np.argmax(evidence)], penalty)
        strong = path[np.diff(evidence) > -penalty / 2]
        others = np.argsort(-np.round(marginal, 6), kind="stable")
        others = others[(marginal[others] > 0) & (others >= len(self._forced))]
        order = np.concatenate([model, strong, others])
        return Selection(order[np.sort(np.unique(order, return_index=True)[1])], len(model))

    def _prune(self, forced: list[int], model: Ints, penalty: float) -> Ints:
        """Drop the columns that later ones have made redundant."""
        while len(model):
            columns = np.array([*forced, *model])
            inverse = np.linalg.inv(self._gram[np.ix_(columns, columns)])
            coef = inverse @ self._products[columns]
            residual = max(1 - coef @ self._products[columns], ROUNDING)
            losses = np.log1p(coef**2 / np.diag(inverse) / residual)[len(forced) :]
            statistics = losses * self._information[model]
            if statistics.min() >= penalty:
                break
            model = np.delete(model, statistics.argmin())
        return model

    def rivals(self, model: Ints, allowed: Bools) -> Ints:
        """Return as many `allowed` columns as are in `model` if they fit as well, or else none."""
        fit = self._regression(model[:0])
        n_forced = len(fit.columns)
        for _ in model:
            self._extend(fit, allowed)
        loss = np.log(fit.residual / self._regression(model).residual)
        close = loss * self._information[model].mean() < 4
        return np.array(fit.columns[n_forced:] if close else [], dtype=np.intp)
