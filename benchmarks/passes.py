"""How far the large dense paths are from memory speed: python benchmarks/passes.py."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pandas as pd
from cells import ADDED, CORE, make_data
from interfaces import path
from paths import RESULTS
from runner import timed
from threadpoolctl import threadpool_limits

from skpenal._solver.design import passes
from skpenal._solver.design.dense import DenseColumns

#: Everything that reads X or the solver's copy of it, and the bytes that a call reads.
READERS = [
    (passes, "shifted_moments", lambda values, *_: values.nbytes),
    (passes, "standardize_into", lambda values, *rest: values.itemsize * rest[-1].size),
    (passes, "correlate_four", lambda rows, *_: rows.nbytes),
    (DenseColumns, "combine", lambda self, _: self._rows[: self.size].nbytes),
    (DenseColumns, "correlate", lambda self, _: self._rows[: self.size].nbytes),
    (DenseColumns, "correlate_rest", lambda self, _: self._rows[self.size :].nbytes),
    (DenseColumns, "hessian_rows", lambda self, *rest: self._rows[: rest[-1]].nbytes),
]


def bytes_read(function):
    sizes = []

    def counted(reader, size):
        def read(*arguments):
            sizes.append(size(*arguments))
            return reader(*arguments)

        return read

    with ExitStack() as stack:
        for owner, name, size in READERS:
            stack.enter_context(patch.object(owner, name, counted(getattr(owner, name), size)))
        function()
    return sum(sizes)


def measure(cell):
    data = make_data(cell)
    X, vector = data["X"], np.ones(cell.n)
    count = bytes_read(lambda: path(cell, data)) / X.nbytes
    floor, seconds = count * timed(lambda: X.T @ vector)[0], timed(lambda: path(cell, data))[0]
    row = {"cell": cell, "model": cell.model, "passes": count, "at_memory_speed": floor}
    return row | {"seconds": seconds, "multiple": seconds / floor}


if __name__ == "__main__":
    cells = [*CORE[3:9], *CORE[12:], *(cell for cell in ADDED if cell.n == 1_000_000)]
    with threadpool_limits(1):
        table = pd.DataFrame(map(measure, cells))
    table.to_csv(RESULTS / "passes.csv", index=False, float_format="%.4g")
    print(table.to_string(index=False, float_format="%.3g"))
