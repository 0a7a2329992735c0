"""The Cox partial likelihood as a loss of the linear predictor."""

from functools import cached_property
from typing import Self

import numpy as np

from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.exponential import exponential
from skpenal._solver.loss import Curvature
from skpenal.survival.risk_sets import Risks, RiskSets


class CoxLoss:
    """The negative log partial likelihood, less that of the saturated model, over the total weight.

    With a term's weight c and denominator D, and the weights w of the rows that fail, the negative
    log partial likelihood is ``sum c log D - sum w eta``.
    """

    intercept: float | None = None
    quadratic = False

    def __init__(self, sets: RiskSets, offset: Floats | None = None) -> None:
        self.sets, self.offset = sets, offset
        total = sets.weights.sum()
        self._term_weight = sets.term_weight / total
        self._failures = np.where(sets.event, sets.weights / total, 0.0)
        # In the saturated model each risk set is outweighed by the rows that fail in it.
        deaths = np.bincount(sets.term_slot, sets.term_weight)[sets.term_slot]
        self.saturated = float(self._term_weight @ np.log(deaths * (1 - sets.term_fraction)))

    def _shifted(self, predictors: Floats) -> Floats:
        if self.offset is None:
            return predictors
        return predictors + self.offset.astype(predictors.dtype, copy=False)

    def _expected(self, risks: Risks, dtype: np.dtype) -> Floats:
        """Return each row's expected share of the failures."""
        return risks.spread((self._term_weight / risks.denominators)[None], dtype)[0]

    def value(self, predictors: Floats) -> Floats:
        sets, predictors = self.sets, self._shifted(predictors)
        sums = sets.denominators(exponential(predictors))
        if sums is None:
            logs = np.array([np.log(r.denominators) + r.shift for r in map(sets.weigh, predictors)])
        else:
            logs = np.log(np.multiply(sums, sets.heaviest, out=sums), out=sums)
        return logs @ self._term_weight - predictors @ self._failures - self.saturated

    def gradient(self, predictors: Floats) -> Floats:
        sets, predictors = self.sets, self._shifted(predictors)
        # Centred predictors are nearly always in range. The sums show it when they are not.
        risks, (term_weight, *failures) = exponential(predictors), self._as_rows
        sums = sets.denominators(risks)
        if sums is None:
            for row, predictor in zip(risks, predictors.astype(np.float64), strict=True):
                row[:] = self._expected(sets.weigh(predictor), predictor.dtype)
        else:
            sets.spread(np.divide(term_weight, sums, sums), risks)
        risks -= failures[risks.itemsize == 4]
        return risks

    @cached_property
    def _as_rows(self) -> tuple[Floats, ...]:
        """The terms' weights and the failures in both precisions, with no need to broadcast."""
        return self._term_weight[None], self._failures[None], self._failures[None].astype("f4")

    def curvature(self, predictor: Floats) -> Curvature:
        risks = self.sets.weigh(self._shifted(predictor))
        expected = self._expected(risks, predictor.dtype)
        factors = self._term_weight / risks.denominators**2

        def product(rows: Floats) -> Floats:
            terms = risks.gather(rows)
            terms *= factors
            result = risks.spread(terms, rows.dtype)
            return np.subtract(rows * expected.astype(rows.dtype), result, out=result)

        return Curvature(expected, product)

    def compact(self) -> tuple[Ints, "CoxLoss"]:
        rows, loss = self._compacted
        return rows, loss or self

    @cached_property
    def _compacted(self) -> tuple[Ints, "CoxLoss | None"]:
        """Every workspace asks for it. None stands for this loss, which must not hold itself."""
        rows, sets = self.sets.compact()
        if sets is self.sets:
            return rows, None
        return rows, type(self)(sets, None if self.offset is None else self.offset[rows])

    def weighted_in_time(self, factors: Floats) -> Self:
        """Return a loss whose derivatives have the part of each slot multiplied by its factor."""
        sets, loss = self.sets, type(self)(self.sets, self.offset)
        loss._term_weight = self._term_weight * factors[sets.term_slot]
        loss._failures = self._failures * factors[sets.runs()[1]]
        return loss

    @cached_property
    def _averaging(self) -> tuple[Floats, Ints, Ints]:
        """Each term's share of its slot, each slot's first term, and each failing row's slot."""
        sets = self.sets
        firsts = np.flatnonzero(np.diff(sets.term_slot, prepend=-1))
        shares = sets.term_weight / np.add.reduceat(sets.term_weight, firsts)[sets.term_slot]
        return shares, firsts, sets.runs()[1][sets.event]

    def _slot_means(self, means: Floats) -> Floats:
        """Average the terms' means within each slot, and return those of each row that fails."""
        shares, firsts, slots = self._averaging
        if len(firsts) < len(shares):
            means = np.add.reduceat(means * shares, firsts, axis=1)
        return means.take(slots, axis=1)

    def schoenfeld(self, predictor: Floats, columns: Floats) -> Floats:
        """Return each row of `columns` at the rows that fail, less its mean over the risk set."""
        risks = self.sets.weigh(self._shifted(predictor))
        means = risks.gather(columns) / risks.denominators
        return columns[:, self.sets.event] - self._slot_means(means)

    def row_scores(self, predictor: Floats, columns: Floats) -> Floats:
        """Return the weighted score residuals along each row of `columns`, as gradient shares."""
        risks = self.sets.weigh(self._shifted(predictor))
        return self._row_scores(risks, columns, risks.gather(columns) / risks.denominators)

    def _row_scores(self, risks: Risks, columns: Floats, means: Floats) -> Floats:
        failed = np.flatnonzero(self.sets.event)
        scores = columns * (self._expected(risks, columns.dtype) - self._failures)
        scores -= risks.spread(means * (self._term_weight / risks.denominators), columns.dtype)
        for row, centres in zip(scores, self._slot_means(means), strict=True):
            row[failed] += self._failures[failed] * centres
        return scores

    def log_hazards(self, predictor: Floats) -> Floats:
        """Return the log of the baseline hazard's jump at each slot."""
        sets, risks = self.sets, self.sets.weigh(self._shifted(predictor))
        logs = np.log(sets.term_weight / risks.denominators) - risks.shift
        return np.logaddexp.reduceat(logs, np.searchsorted(sets.term_slot, np.arange(sets.n_slots)))
