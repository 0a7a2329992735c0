"""Row weights, and what they mean."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from skpenal._data.inputs import check_option, row_numbers
from skpenal._solver.arrays import Floats, Ints


@dataclass(frozen=True)
class RowWeights:
    """Weights as given, and whether they count repeated rows or are relative."""

    values: Floats
    counts: bool

    @property
    def normalized(self) -> Floats:
        """The weights scaled to sum to 1."""
        return self.values / self.values.sum()

    @cached_property
    def sample_size(self) -> float:
        """The number of rows counted, or Kish's effective sample size."""
        return float(self.values.sum() if self.counts else 1 / np.square(self.normalized).sum())

    def only(self, rows: Ints) -> Self:
        """Return the weights with 0 outside `rows`."""
        return type(self)(self.values * np.bincount(rows, minlength=len(self.values)), self.counts)


def check_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    """Return non-negative weights that are not all zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    values = row_numbers("sample_weight", sample_weight, n_rows)
    if values.min() < 0:
        raise ValueError(
            f"sample_weight must not be negative, but row {values.argmin()} holds {values.min():g}."
        )
    if not values.any():
        raise ValueError(
            "sample_weight is zero in every row; at least one weight must be positive."
        )
    return values


def resolve_weights(sample_weight: ArrayLike | None, weight_type: str, n_rows: int) -> RowWeights:
    """Check the weights, and settle whether they are counts."""
    check_option("weight_type", weight_type, ("auto", "frequency", "sampling"))
    values = check_sample_weight(sample_weight, n_rows)
    if sample_weight is None:
        return RowWeights(values, counts=True)
    fractional = values != np.rint(values)
    if weight_type == "frequency" and fractional.any():
        raise ValueError(
            f"weight_type='frequency' needs whole numbers, but row {fractional.argmax()} of "
            f"sample_weight holds {values[fractional][0]:g}. Use weight_type='sampling'."
        )
    counts = weight_type != "sampling" and not fractional.any()
    if counts and weight_type == "auto" and (mean := values[values > 0].mean()) > 10:
        raise ValueError(
            f"sample_weight holds whole numbers that average {mean:.4g}. They could count repeated "
            "rows or be survey weights, and the two give different models. Set "
            "weight_type='frequency' or weight_type='sampling'."
        )
    return RowWeights(values, counts)
