"""Sums over risk sets, for any mix of ties, strata, delayed entry and weights.

Each distinct event time of a stratum is a *slot*, and a row is at risk in a run of consecutive
slots. Each denominator of the partial likelihood is a *term*: Breslow's rule has one for a slot,
and Efron's one for each tied event, from which a growing fraction of the tied rows is removed.
Many tied events share fewer terms; see `efron_terms`.
"""

from typing import Protocol

import numpy as np
from scipy import sparse

from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal._solver.exponential import exponential
from skpenal.survival import running_sums
from skpenal.survival.ties import MAX_TIED, efron_terms
from skpenal.survival.timeline import Timeline

#: The most slots whose table stays in the processor's cache.
CACHED_SLOTS = 15_000
#: The lightest risk set that single precision can hold, and that double precision can.
SINGLE_FLOOR, DOUBLE_FLOOR = 1e-25, 1e-100


class RiskSets:
    """Which rows are at risk when. Rows of weight 0 never are.

    With `counts`, whole-number `weights` stand for repeated rows.

    Attributes
    ----------
    moments : each slot's place in the timeline
    term_slot, term_fraction, term_weight : arrays with a value for each term
    """

    def __init__(
        self,
        timeline: Timeline,
        event: Bools,
        weights: Floats,
        *,
        efron: bool = True,
        counts: bool = False,
    ) -> None:
        self.timeline, self.weights = timeline, weights
        self._efron, self._counts = efron, counts
        self.event = event & (weights > 0)
        is_slot = np.zeros(len(timeline.times), bool)
        is_slot[timeline.exits[self.event]] = True
        self.moments = np.flatnonzero(is_slot)
        self.n_slots = len(self.moments)
        self._earlier_slots = np.append(0, np.cumsum(is_slot)).astype(np.int32)
        self.starts_stratum = starts = np.diff(timeline.strata[self.moments], prepend=-1) != 0
        first, last = self.runs()
        at_risk = (first <= last) & (weights > 0)
        late = at_risk & ~np.append(starts, True)[first]

        slot = last[self.event]
        deaths = np.bincount(slot, weights[self.event], self.n_slots)
        ties: Floats = np.ones(self.n_slots)
        if efron:
            ties = np.rint(deaths) if counts else np.bincount(slot)
        if ties.max(initial=0) > MAX_TIED:
            raise ValueError(
                f"The weights count {ties.max():.3g} events at one time, and Efron ties take at "
                f"most {MAX_TIED:.0e}. Use ties='breslow' or weight_type='sampling'."
            )
        self.term_slot, self.term_fraction, shares = efron_terms(ties.astype(np.int64))
        self.term_weight = shares * deaths[self.term_slot]

        # The cells of the table in `running_sums`.
        tied = len(self.term_slot) > self.n_slots
        exits = at_risk * (1 + last + (self.event * self.n_slots if tied else 0))
        entries = late * first if late.any() else first[:0]
        terms = self.term_slot, self.term_fraction[: None if tied else 0]
        self.layout = exits.astype(np.uint32), entries.astype(np.uint32), starts, *terms
        self.n_cells = 1 + (1 + tied) * self.n_slots
        self.heaviest = weights.max()
        self.risk_weights = at_risk * (weights / self.heaviest)

    def runs(self) -> tuple[Ints, Ints]:
        """Return each row's first and last slot. The run is empty if the first is the later."""
        slots, timeline = self._earlier_slots, self.timeline
        return slots[timeline.entries], slots[1:][timeline.exits] - 1

    def compact(self) -> tuple[Ints, "RiskSets"]:
        """Return the rows of positive weight, and the risk sets on them.

        If the kernels' table outgrows the cache, the rows are sorted so as to walk through it.
        """
        rows = np.flatnonzero(self.weights > 0)
        if self.n_slots > CACHED_SLOTS:
            rows = rows[np.argsort(self.timeline.exits[rows])]
        elif len(rows) == len(self.weights):
            return rows, self
        return rows, self.on(rows)

    def on(self, rows: Ints) -> "RiskSets":
        """Return the risk sets of some rows."""
        parts = self.timeline.on(rows), self.event[rows], self.weights[rows]
        return RiskSets(*parts, efron=self._efron, counts=self._counts)

    def denominators(self, risks: Floats) -> Floats | None:
        """Return each term's weighted `risks` over the heaviest weight, if those are accurate."""
        return self._running_sums(risks)

    def _running_sums(self, risks: Floats) -> Floats | None:
        sums = np.empty((len(risks), len(self.term_slot)))
        floor = SINGLE_FLOOR if risks.itemsize == 4 else DOUBLE_FLOOR
        accurate = running_sums.gather(
            *self.layout, np.empty(self.n_cells), self.risk_weights, floor, risks, sums
        )
        return sums if accurate else None

    def spread(self, terms: Floats, risks: Floats) -> None:
        """Multiply `risks` in place by the transpose of `denominators` on `terms`."""
        running_sums.spread(*self.layout, np.empty(self.n_cells), self.risk_weights, terms, risks)

    def weigh(self, predictor: Floats) -> "Risks":
        """Return the sums for one linear predictor, by the fastest route that is accurate."""
        top = predictor.max(keepdims=True)
        risks = exponential(predictor - top)
        sums = self._running_sums(risks[None])
        if sums is None:
            return TreeRisks(self, predictor)
        return RunningRisks(self, risks, sums[0], top + np.log(self.heaviest))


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


class RunningRisks:
    """Running sums in O(n), under one shift for all terms."""

    def __init__(self, sets: RiskSets, risks: Floats, denominators: Floats, shift: Floats) -> None:
        self._layout, self._risks = sets.layout, risks * sets.risk_weights
        self.denominators, self.shift, self._n_cells = denominators, shift, sets.n_cells

    def gather(self, rows: Floats) -> Floats:
        out = np.empty((len(rows), len(self.denominators)))
        running_sums.gather(
            *self._layout,
            np.empty(self._n_cells),
            self._risks,
            0.0,
            np.ascontiguousarray(rows),
            out,
        )
        return out

    def spread(self, terms: Floats, dtype: np.dtype) -> Floats:
        out = np.ones((len(terms), len(self._risks)), dtype)
        running_sums.spread(*self._layout, np.empty(self._n_cells), self._risks, terms, out)
        return out


class TreeRisks:
    """Sums in O(n log n) that never subtract, with a shift for each term.

    Each row's run of slots is cut into nodes of a segment tree, and a slot adds up its ancestors.
    """

    def __init__(self, sets: RiskSets, predictor: Floats) -> None:
        n_slots, n_rows = sets.n_slots, len(predictor)
        first, last = sets.runs()
        rows = np.flatnonzero((first <= last) & (sets.weights > 0))
        low, high = first[rows] + n_slots, last[rows] + n_slots + 1
        links = []
        while len(rows):
            links += [(low[low % 2 == 1], rows[low % 2 == 1])]
            links += [(high[high % 2 == 1] - 1, rows[high % 2 == 1])]
            low, high = (low + 1) // 2, high // 2
            rows, low, high = rows[low < high], low[low < high], high[low < high]
        # The rows that fail at a slot get a node of their own, for Efron's correction.
        links += [(2 * n_slots + last[sets.event], np.flatnonzero(sets.event))]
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
        self.shift = shift
        self.denominators = self.gather(np.ones((1, n_rows)))[0]

    def gather(self, rows: Floats) -> Floats:
        return (self._to_terms @ (self._to_nodes @ rows.T)).T

    def spread(self, terms: Floats, dtype: np.dtype) -> Floats:
        return (self._to_nodes.T @ (self._to_terms.T @ terms.T)).T.astype(dtype, order="C")
