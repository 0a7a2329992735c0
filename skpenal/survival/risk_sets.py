"""Sums over risk sets, for any mix of ties, strata, delayed entry and weights.

Each distinct event time of a stratum is a *slot*, and a row is at risk in a run of consecutive
slots. Each denominator of the partial likelihood is a *term*: Breslow's rule has one for a slot,
and Efron's one for each tied event, from which a growing fraction of the tied rows is removed.
"""

from typing import Protocol

import numpy as np
from scipy import sparse

from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal._solver.jit import kernel

#: The most events, counting repeats, that Efron's rule takes as frequency weights.
MAX_TERMS = 50_000_000
#: The lightest risk set, relative to the highest risk, that single precision can hold.
SINGLE_FLOOR = 1e-25


class RiskSets:
    """Which rows are at risk when. Rows of weight 0 never are.

    `strata` holds codes from 0. With `counts`, whole-number `weights` stand for repeated rows.

    Attributes
    ----------
    times, strata : arrays with a value for each slot
    first, last : each row's run of slots; it is empty if ``first > last``
    term_slot, term_fraction, term_weight : arrays with a value for each term
    """

    def __init__(
        self,
        time: Floats,
        event: Bools,
        weights: Floats,
        *,
        entry: Floats | None = None,
        strata: Ints | None = None,
        efron: bool = True,
        counts: bool = False,
    ) -> None:
        self.weights = weights
        self.event = event & (weights > 0)
        stratum = np.zeros(len(time), np.intp) if strata is None else strata
        clock, tick = np.unique(time, return_inverse=True)
        origin = stratum.astype(np.int64) * len(clock)
        keys = np.unique((origin + tick)[self.event])
        self.times, self.strata = clock[keys % len(clock)], keys // len(clock)
        self.n_slots = len(keys)
        self.starts_stratum = np.diff(self.strata, prepend=-1) != 0
        self.last = np.searchsorted(keys, origin + tick, side="right") - 1
        opening = np.searchsorted(keys, origin)
        self.first = opening
        if entry is not None:
            self.first = np.searchsorted(keys, origin + np.searchsorted(clock, entry, side="right"))
        self.at_risk = (self.first <= self.last) & (weights > 0)
        self.delayed = bool((self.first > opening)[self.at_risk].any())

        slot = self.last[self.event]
        deaths = np.bincount(slot, weights[self.event], self.n_slots)
        ties = np.ones(self.n_slots, np.intp)
        if efron:
            ties = np.rint(deaths).astype(np.intp) if counts else np.bincount(slot)
        if ties.sum() > MAX_TERMS:
            raise ValueError(
                f"The weights count {ties.sum():,} events, and Efron ties take at most "
                f"{MAX_TERMS:,}. Use ties='breslow' or weight_type='sampling'."
            )
        self.term_slot = np.repeat(np.arange(self.n_slots), ties)
        rank = np.arange(ties.sum()) - np.repeat(np.cumsum(ties) - ties, ties)
        self.term_fraction = rank / ties[self.term_slot]
        self.term_weight = (deaths / np.maximum(ties, 1))[self.term_slot]

        # Cells of the kernels' table: two for each slot (censored, failed), then one for nothing.
        nowhere = 2 * self.n_slots
        self._exits = np.where(self.at_risk, 2 * self.last + self.event, nowhere).astype(np.uint32)
        late = self.at_risk & (self.first > opening)
        entries = np.where(late, 2 * self.first - 2, nowhere).astype(np.uint32)
        self.layout = (
            self._exits,
            entries if self.delayed else entries[:0],
            self.starts_stratum,
            self.term_slot.astype(np.uint32),
            self.term_fraction,
        )
        self.heaviest = weights.max()
        self.risk_weights = np.where(self.at_risk, weights / self.heaviest, 0)

    def weigh(self, predictor: Floats) -> "Risks":
        """Return the sums for one linear predictor, by the fastest route that is accurate."""
        risks = RunningRisks(self, predictor[None])
        return risks if risks.accurate else TreeRisks(self, predictor)


class Risks(Protocol):
    """The linear map from rows to terms that weighs each row by its risk.

    Each term is divided by ``exp(shift)``, so that nothing overflows.
    """

    shift: Floats
    denominators: Floats

    def gather(self, rows: Floats) -> Floats:
        """Return, for each row of `rows`, every term's risk-weighted sum."""

    def spread(self, terms: Floats, dtype: np.dtype) -> Floats:
        """Apply the transpose of `gather`."""


@kernel
def _gather(
    exits: Ints,
    entries: Ints,
    starts_stratum: Bools,
    term_slot: Ints,
    term_fraction: Floats,
    values: Floats,
    out: Floats,
) -> None:
    n_slots = len(starts_stratum)
    table = np.empty(2 * n_slots + 1)
    for m in range(len(values)):
        for i in range(len(table)):
            table[i] = 0.0
        for i in range(len(exits)):
            table[exits[i]] += values[m, i]
        for i in range(len(entries)):
            table[entries[i]] -= values[m, i]
        total = 0.0
        for back in range(n_slots):
            slot = np.uintp(n_slots - 1 - back)
            cell = slot + slot
            total += table[cell] + table[cell + np.uintp(1)]
            table[cell] = total
            if starts_stratum[slot]:
                total = 0.0
        for term in range(len(term_slot)):
            cell = np.uintp(term_slot[term] + term_slot[term])
            out[m, term] = table[cell] - term_fraction[term] * table[cell + np.uintp(1)]


@kernel
def _spread(
    exits: Ints,
    entries: Ints,
    starts_stratum: Bools,
    term_slot: Ints,
    term_fraction: Floats,
    terms: Floats,
    risks: Floats,
    out: Floats,
) -> None:
    n_slots = len(starts_stratum)
    table = np.zeros(2 * n_slots + 1)
    for m in range(len(terms)):
        total, spared, previous = 0.0, 0.0, np.uintp(n_slots)
        for term in range(len(term_slot)):
            slot = np.uintp(term_slot[term])
            if slot != previous:
                spared, previous = 0.0, slot
                if starts_stratum[slot]:
                    total = 0.0
            total += terms[m, term]
            spared += term_fraction[term] * terms[m, term]
            table[slot + slot] = total
            table[slot + slot + np.uintp(1)] = total - spared
        risk = risks[m % len(risks)]
        if len(entries):
            for i in range(len(exits)):
                out[m, i] = risk[i] * (table[exits[i]] - table[entries[i]])
        else:
            for i in range(len(exits)):
                out[m, i] = risk[i] * table[exits[i]]


class RunningRisks:
    """Running sums in O(n), under one shift for each row of `predictors`.

    `accurate` is false if a risk set is so light that it underflows, or drowns in the rounding
    error of subtracting the rows that enter late.
    """

    def __init__(self, sets: RiskSets, predictors: Floats) -> None:
        self._layout = sets.layout
        top = predictors.max(axis=1, keepdims=True)
        self.shift = top + np.log(sets.heaviest)
        self._risks = np.subtract(predictors, top, order="C")
        np.exp(self._risks, out=self._risks)
        self._risks *= sets.risk_weights.astype(predictors.dtype, copy=False)
        self.denominators = self._sums(self._risks)
        floor = SINGLE_FLOOR if predictors.dtype == np.float32 else 1e-100
        if sets.delayed:
            floor = np.maximum(floor, 1e-9 * self._risks.sum(axis=1, keepdims=True))
        self.accurate = not (self.denominators < floor).any()

    def _risks_for(self, dtype: np.dtype) -> Floats:
        if dtype == self._risks.dtype or (self.denominators < SINGLE_FLOOR).any():
            return self._risks
        return self._risks.astype(dtype)

    def _sums(self, values: Floats) -> Floats:
        out = np.empty((len(values), len(self._layout[-1])))
        _gather(*self._layout, values, out)
        return out

    def gather(self, rows: Floats) -> Floats:
        return self._sums(np.multiply(rows, self._risks_for(rows.dtype), order="C"))

    def spread(self, terms: Floats, dtype: np.dtype) -> Floats:
        risks = self._risks_for(dtype)
        out = np.empty((len(terms), risks.shape[1]), risks.dtype)
        _spread(*self._layout, terms, risks, out)
        return out.astype(dtype, copy=False)


class TreeRisks:
    """Sums in O(n log n) that never subtract, with a shift for each term.

    Each row's run of slots is cut into nodes of a segment tree, and a slot adds up its ancestors.
    """

    def __init__(self, sets: RiskSets, predictor: Floats) -> None:
        n_slots, n_rows = sets.n_slots, len(predictor)
        rows = np.flatnonzero(sets.at_risk)
        low, high = sets.first[rows] + n_slots, sets.last[rows] + n_slots + 1
        links = []
        while len(rows):
            links += [(low[low % 2 == 1], rows[low % 2 == 1])]
            links += [(high[high % 2 == 1] - 1, rows[high % 2 == 1])]
            low, high = (low + 1) // 2, high // 2
            rows, low, high = rows[low < high], low[low < high], high[low < high]
        # The rows that fail at a slot get a node of their own, for Efron's correction.
        links += [(2 * n_slots + sets.last[sets.event], np.flatnonzero(sets.event))]
        node, row = np.concatenate(links, axis=1)
        top = np.full(3 * n_slots, -np.inf)
        log_risks = predictor[row] + np.log(sets.weights[row])
        np.maximum.at(top, node, log_risks)
        self._to_nodes = sparse.csr_array(
            (np.exp(log_risks - top[node]), (node, row)), shape=(len(top), n_rows)
        )

        # Past the root the ancestors are node 0, which is empty.
        ancestors = (n_slots + sets.term_slot[:, None]) >> np.arange((2 * n_slots).bit_length())
        nodes = np.column_stack([ancestors, 2 * n_slots + sets.term_slot])
        shift = top[nodes].max(axis=1)
        shares = np.exp(top[nodes] - shift[:, None])
        shares[:, -1] *= -sets.term_fraction
        self._to_terms = sparse.csr_array(
            (shares.ravel(), nodes.ravel(), np.arange(len(nodes) + 1) * nodes.shape[1]),
            shape=(len(nodes), len(top)),
        )
        self.shift = shift[None]
        self.denominators = self.gather(np.ones((1, n_rows)))

    def gather(self, rows: Floats) -> Floats:
        return (self._to_terms @ (self._to_nodes @ rows.T)).T

    def spread(self, terms: Floats, dtype: np.dtype) -> Floats:
        return (self._to_nodes.T @ (self._to_terms.T @ terms.T)).T.astype(dtype, order="C")
