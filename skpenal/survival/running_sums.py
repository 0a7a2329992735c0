"""Kernels that sum over risk sets in O(n), through a table of cells.

The first five arguments of each are a `RiskSets.layout`. A row counts from its cell in `exits`
backwards, and no longer from the one in `entries`. Cell 0 stands for nothing, and each slot has one
of the next. If there are ties to correct for, a second run of cells holds the rows that fail;
otherwise each slot is one term and `term_fraction` is empty. `table` is scratch for the cells.
"""

import numpy as np

from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal._solver.jit import kernel, lean


@lean
def gather(
    exits: Ints,
    entries: Ints,
    starts_stratum: Bools,
    term_slot: Ints,
    term_fraction: Floats,
    table: Floats,
    factors: Floats,
    floor: float,
    values: Floats,
    out: Floats,
) -> bool:
    """Sum each row of ``factors * values`` over every term.

    For positive values and a positive `floor`, return whether all sums are accurate. They are not
    if one is below `floor` or above its inverse, or drowns in the rounding error of subtracting the
    rows that enter late.
    """
    n_slots, lost = len(starts_stratum), 0
    sums, failing = table[1 : 1 + n_slots], table[1 + n_slots :]
    for m in range(len(values)):
        totals = sums if len(term_fraction) else out[m]
        for i in range(len(table)):
            table[i] = 0.0
        for i in range(len(exits)):
            table[exits[i]] += factors[i] * values[m, i]
        everyone = 0.0
        for i in range(len(entries)):
            table[entries[i]] -= factors[i] * values[m, i]
            everyone += factors[i] * values[m, i]
        for i in range(len(failing)):
            sums[i] += failing[i]
        total = 0.0
        for back in range(n_slots):
            slot = np.uintp(n_slots - 1 - back)
            total = totals[slot] = total + sums[slot]
            if starts_stratum[slot]:
                total = 0.0
        for i in range(len(term_fraction)):
            out[m, i] = sums[term_slot[i]] - term_fraction[i] * failing[term_slot[i]]
        if floor > 0:
            least, most = max(floor, 1e-9 * everyone), 1 / floor
            lost += not abs(table[0]) < most
            for i in range(out.shape[1]):
                lost += not (out[m, i] > least) & (out[m, i] < most)
    return lost == 0


@lean
def spread(
    exits: Ints,
    entries: Ints,
    starts_stratum: Bools,
    term_slot: Ints,
    term_fraction: Floats,
    table: Floats,
    factors: Floats,
    terms: Floats,
    values: Floats,
) -> None:
    """Multiply `values` by `factors` and by the sum of the `terms` that each is part of."""
    n_slots = len(starts_stratum)
    sums, failing, table[0] = table[1 : 1 + n_slots], table[1 + n_slots :], 0.0
    for m in range(len(terms)):
        total, spared, previous = 0.0, 0.0, np.uintp(n_slots)
        for i in range(len(term_fraction)):
            slot = np.uintp(term_slot[i])
            if slot != previous:
                spared, previous = 0.0, slot
                if starts_stratum[slot]:
                    total = 0.0
            total += terms[m, i]
            spared += term_fraction[i] * terms[m, i]
            sums[slot], failing[slot] = total, total - spared
        for i in range(0 if len(term_fraction) else n_slots):
            if starts_stratum[i]:
                total = 0.0
            total = sums[i] = total + terms[m, i]
        for i in range(len(entries)):
            values[m, i] *= factors[i] * (table[exits[i]] - table[entries[i]])
        for i in range(0 if len(entries) else len(exits)):
            values[m, i] *= factors[i] * table[exits[i]]


@kernel
def gather_competing(
    rows: Ints,
    slots: Ints,
    term_slot: Ints,
    factors: Floats,
    decay: Floats,
    values: Floats,
    out: Floats,
) -> None:
    """Add to every term in `out` the ``factors * values`` of the `rows` that stay at risk.

    Each row counts from its slot on, and shrinks by `decay` on the way into each later slot.
    """
    sums = np.empty(len(decay))
    for m in range(len(values)):
        for slot in range(len(sums)):
            sums[slot] = 0.0
        for i in range(len(rows)):
            sums[slots[i]] += factors[i] * values[m, rows[i]]
        total = 0.0
        for slot in range(len(sums)):
            total = sums[slot] = total * decay[slot] + sums[slot]
        for i in range(len(term_slot)):
            out[m, i] += sums[term_slot[i]]


@kernel
def spread_competing(
    rows: Ints,
    slots: Ints,
    term_slot: Ints,
    factors: Floats,
    decay: Floats,
    terms: Floats,
    values: Floats,
    out: Floats,
) -> None:
    """Add to `out` the transpose of `gather_competing` on `terms`, times any `values`."""
    sums = np.empty(len(decay))
    for m in range(len(terms)):
        for slot in range(len(sums)):
            sums[slot] = 0.0
        for i in range(len(term_slot)):
            sums[term_slot[i]] += terms[m, i]
        total = 0.0
        for back in range(len(sums)):
            place = np.uintp(len(sums) - 1 - back)
            sums[place] += total
            total = sums[place] * decay[place]
        for i in range(len(rows)):
            share = factors[i] * sums[slots[i]]
            out[m, rows[i]] += share * values[m, rows[i]] if len(values) else share
