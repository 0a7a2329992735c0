"""When each row enters and leaves, as positions in one sorted list of moments."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skpenal._solver.arrays import Floats, Ints


@dataclass(frozen=True)
class Timeline:
    """The one sort that every weighting of the rows shares.

    A *moment* is a distinct exit time of a stratum. Each row is at risk from the moment `entries`
    to the moment `exits`.
    """

    times: Floats
    strata: Ints
    entries: Ints
    exits: Ints

    @classmethod
    def of(cls, time: Floats, entry: Floats | None, strata: Ints | None) -> Self:
        """Place rows that are at risk after `entry` and up to `time`. `strata` are codes from 0."""
        clock, exits = np.unique(time, return_inverse=True)
        keys, origins = np.arange(len(clock)), np.zeros(len(time), np.int64)
        if strata is not None:
            origins = strata.astype(np.int64) * len(clock)
            keys, exits = np.unique(origins + exits, return_inverse=True)
        if entry is not None:
            origins += np.searchsorted(clock, entry, side="right")
        entries = np.searchsorted(keys, origins)
        return cls(clock[keys % len(clock)], keys // len(clock), entries, exits)

    def on(self, rows: Ints) -> Self:
        """Return the timeline of some rows."""
        return replace(self, entries=self.entries[rows], exits=self.exits[rows])
