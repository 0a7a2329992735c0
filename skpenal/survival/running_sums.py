"""Kernels that sum over risk sets in O(n), through a table with two cells for each slot.

The first five arguments of each are a `RiskSets.layout`. A row counts from the cell in `exits`
backwards, and no longer from the one in `entries`. A slot's second cell holds the rows that fail.
"""

import numpy as np

from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal._solver.jit import kernel

#: The lightest risk set that single precision can hold, and that double precision can.
SINGLE_FLOOR, DOUBLE_FLOOR = 1e-25, 1e-100


@kernel
def gather(
    exits: Ints,
    entries: Ints,
    starts_stratum: Bools,
    term_slot: Ints,
    term_fraction: Floats,
    values: Floats,
    out: Floats,
) -> None:
    """Sum each row of `values` over every term."""
    n_slots = len(starts_stratum)
    table = np.empty(2 * n_slots + 1)
    for m in range(len(values)):
        for i in range(len(table)):
            table[i] = 0.0
        for i in range(len(exits)):
            table[exits[i]] += values[m, i]
        for i in range(len(entries)):
            table[entries[i]] -= values[m, i]
        total, fresh = 0.0, True
        for back in range(n_slots):
            slot = np.uintp(n_slots - 1 - back)
            cell = slot + slot
            leaving = table[cell] + table[cell + np.uintp(1)]
            total = leaving if fresh else total + leaving
            table[cell], fresh = total, starts_stratum[slot]
        for term in range(len(term_slot)):
            cell = np.uintp(term_slot[term] + term_slot[term])
            out[m, term] = table[cell] - term_fraction[term] * table[cell + np.uintp(1)]


@kernel
def spread(
    exits: Ints,
    entries: Ints,
    starts_stratum: Bools,
    term_slot: Ints,
    term_fraction: Floats,
    terms: Floats,
    risks: Floats,
    out: Floats,
) -> None:
    """Give each row its risk times the sum of the `terms` that it is part of."""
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


@kernel
def denominators(
    exits: Ints,
    entries: Ints,
    starts_stratum: Bools,
    term_slot: Ints,
    term_fraction: Floats,
    risk_weights: Floats,
    floor: float,
    risks: Floats,
    out: Floats,
) -> bool:
    """Weight `risks` in place and gather them. Returns whether all sums are accurate.

    They are not if one is below `floor` or above its inverse, or drowns in the rounding error of
    subtracting the rows that enter late.
    """
    lost = 0
    for m in range(len(risks)):
        total = 0.0
        for i in range(len(exits)):
            risks[m, i] *= risk_weights[i]
            total += risks[m, i]
        row = slice(m, m + 1)
        gather(exits, entries, starts_stratum, term_slot, term_fraction, risks[row], out[row])
        least = max(floor, 1e-9 * total if len(entries) else 0.0)
        lost += not total * floor < 1
        for term in range(len(term_slot)):
            lost += not out[m, term] > least
    return lost == 0


@kernel
def excess_failures(
    exits: Ints,
    entries: Ints,
    starts_stratum: Bools,
    term_slot: Ints,
    term_fraction: Floats,
    risk_weights: Floats,
    term_weight: Floats,
    failures: Floats,
    risks: Floats,
) -> bool:
    """Turn each row of `risks` into expected less observed failures, if the sums are accurate."""
    layout = exits, entries, starts_stratum, term_slot, term_fraction
    terms = np.empty((1, len(term_slot)))
    for m in range(len(risks)):
        row = risks[m : m + 1]
        if not denominators(*layout, risk_weights, np.float64(SINGLE_FLOOR), row, terms):
            return False
        for term in range(len(term_slot)):
            terms[0, term] = term_weight[term] / terms[0, term]
        spread(*layout, terms, row, row)
        for i in range(len(exits)):
            row[0, i] -= failures[i]
    return True
