"""The forms of y: numbers, labels, and successes out of trials."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import accuracy_score
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from skpenal._data.categories import declared_categories
from skpenal._data.inputs import encode_ids, refuse_masked, row_numbers
from skpenal._data.weights import RowWeights, check_sample_weight, resolve_weights
from skpenal._solver.arrays import Floats, Ints
from skpenal.glm.likelihood import Family

#: The most classes. Time and memory grow with the square of their number.
MAX_CLASSES = 100


@dataclass(frozen=True)
class TrialWeights(RowWeights):
    """Row weights times numbers of `trials`: the weights of the same data with a row per trial."""

    trials: Floats

    @property
    def per_row(self) -> RowWeights:
        """The weights without the trials."""
        return RowWeights(self.values / np.maximum(self.trials, 1), self.counts)

    @property
    def sample_size(self) -> float:
        total = self.values.sum()
        return float(total if self.counts else total**2 / (self.values @ self.per_row.values))

    def only(self, rows: Ints) -> Self:
        return replace(self, values=RowWeights(self.values, self.counts).only(rows).values)


@dataclass(frozen=True)
class Response:
    """y as numbers, with its weights.

    `classes` are sorted, as scikit-learn's metrics assume. `ranks` has their places in the order
    that y declares, where 0 is the reference. Binomial labels become ranks, and others positions.
    """

    values: Floats
    weights: RowWeights
    classes: NDArray[Any] = field(default_factory=lambda: np.arange(2))
    ranks: Ints = field(default_factory=lambda: np.arange(2))


def is_table_of_trials(y: Any) -> bool:
    """Say whether y has two columns, for successes and failures."""
    return np.asarray(y).shape[1:] == (2,)


def are_proportions(y: NDArray[Any]) -> bool:
    """Say whether y holds numbers from 0 to 1, not all at the ends."""
    return bool(y.dtype.kind == "f" and ((y >= 0) & (y <= 1)).all() and (y % 1).any())


def read_trials(y: Any, n_rows: int) -> tuple[Floats, Floats]:
    """Return the shares of successes and the numbers of trials in a table of two columns."""
    table, counts = np.asarray(y), []
    for name, column in zip(("successes", "failures"), table.T, strict=True):
        counts.append(values := row_numbers(f"y's column of {name}", column, n_rows))
        if (bad := (values < 0) | (np.abs(values - np.rint(values)) > 1e-6)).any():
            raise ValueError(
                f"A y of two columns holds successes and failures, which are whole numbers of at "
                f"least 0, but row {bad.argmax()} has {values[bad][0]:g} {name}."
            )
    successes, failures = np.rint(counts)
    if not (trials := successes + failures).any():
        raise ValueError("y holds no trials: successes and failures are 0 in every row.")
    return successes / np.maximum(trials, 1), trials


def _with_trials(shares: Floats, trials: Floats, weights: RowWeights) -> Response:
    values = check_sample_weight(weights.values * trials, len(shares))
    if trials.max() <= 1:
        return Response(shares, RowWeights(values, weights.counts))
    return Response(shares, TrialWeights(values, weights.counts, trials))


def _read_proportions(y: Floats, sample_weight: ArrayLike | None, weight_type: str) -> Response:
    if sample_weight is None and weight_type != "sampling":
        raise ValueError(
            "y holds continuous proportions. Give the numbers of trials as sample_weight, or y as "
            "two columns of successes and failures. For shares that count nothing, set "
            "weight_type='sampling'."
        )
    trials = check_sample_weight(sample_weight, len(y))
    if weight_type == "sampling" or (weight_type == "auto" and (trials % 1).any()):
        return Response(y, RowWeights(trials, counts=False))
    trials = resolve_weights(trials, "frequency", len(y)).values
    return _with_trials(y, trials, RowWeights(np.ones(len(y)), counts=True))


def read_labels(family: Family, y: Any, labels: NDArray[Any], weights: RowWeights) -> Response:
    """Encode the vector `labels` of y. A class that has no weight is no class of the model."""
    if labels.dtype.kind == "f":
        row_numbers("y", labels, len(weights.values))
    positions, classes = encode_ids("y", labels, len(weights.values))
    check_classification_targets(labels)
    present = np.bincount(positions, weights.values) > 0
    positions, classes = np.maximum(np.cumsum(present) - 1, 0)[positions], classes[present]
    if len(classes) == 1:
        raise _nothing_to_fit("only one class", repr(classes.tolist()[0]), weights.values)
    ranks = np.arange(len(classes))
    if (declared := declared_categories(y)) is not None:
        ranks = declared.categories.get_indexer(classes).argsort().argsort()
    if family.response == "binary" and len(classes) > 2:
        raise ValueError(
            f"Only binary classification is supported, but y has {len(classes)} classes. Use "
            "family='multinomial'."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES}. Merge rare classes, "
            "or if y is a quantity, choose a family for numbers."
        )
    values = ranks[positions] if family.response == "binary" else positions
    return Response(values.astype(float), weights, classes, ranks)


def read_response(
    family: Family, y: Any, sample_weight: ArrayLike | None, weight_type: str, n_rows: int
) -> Response:
    """Read an estimator's y in any form that the family takes."""
    refuse_masked("y", y)
    binary = family.response == "binary"
    if binary and is_table_of_trials(y):
        weights = resolve_weights(sample_weight, weight_type, n_rows)
        return _with_trials(*read_trials(y, n_rows), weights)
    values = column_or_1d(y, warn=True)
    if binary and are_proportions(values):
        return _read_proportions(row_numbers("y", values, n_rows), sample_weight, weight_type)
    weights = resolve_weights(sample_weight, weight_type, n_rows)
    if family.classifies:
        return read_labels(family, y, values, weights)
    return Response(row_numbers("y", values, n_rows), weights)


def accuracy(y: Any, predicted: NDArray[Any], sample_weight: ArrayLike | None) -> float:
    """Return the share of labels, or of trials, that the `predicted` classes get right."""
    if is_table_of_trials(y):
        shares, trials = read_trials(y, len(predicted))
    elif are_proportions(np.asarray(y)):
        shares, trials = row_numbers("y", y, len(predicted)), np.ones(len(predicted))
    else:
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))
    weights = trials * check_sample_weight(sample_weight, len(predicted))
    return float(np.average(np.where(predicted == 1, shares, 1 - shares), weights=weights))


def _nothing_to_fit(kind: str, level: str, weights: Floats) -> ValueError:
    count = np.count_nonzero(weights)
    return ValueError(
        f"y holds {kind} ({level} in all {count} sample(s)), so there is nothing to fit."
    )


def check_response(family: Family, y: Floats, weights: Floats, offset: Floats | None) -> None:
    """Raise if `y` is outside the family's range, or leaves nothing to explain."""
    family.check(y)
    level = y[weights.argmax()]
    if not np.any((y != level) & (weights > 0)) and (offset is None or level in family.boundary):
        one_class = family.classifies and level in family.boundary
        kind = "only one class" if one_class else "a constant response"
        raise _nothing_to_fit(kind, f"{level:g}", weights)
