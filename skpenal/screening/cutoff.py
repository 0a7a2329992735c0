"""Where the ranking is cut: which predictors are selected, and which get a coefficient."""

from typing import Any, NamedTuple

import numpy as np

from skpenal._solver.arrays import Bools, Ints
from skpenal.screening.ranking import Screen, default_size


class Cutoff(NamedTuple):
    """Places among the predictors: all in `order`, the `selected` ones, and their `model`."""

    order: Ints
    selected: Bools
    model: Ints
    threshold: float | None


def cut_ranking(
    screen: Screen, *, joint: bool, size: Any, threshold: Any, instrumented: bool
) -> Cutoff:
    """Rank the predictors, and cut them at a `size` and a `threshold` as the user gave them."""
    if joint:
        screen.search_jointly()
    order = screen.order(joint=joint)

    passing = ~screen.kept
    if threshold == "permutation":
        threshold = screen.chance_score
        passing &= screen.scores > threshold
        passing[screen.chosen] = True
    elif threshold is not None:
        passing &= screen.scores > threshold
    best = order[passing[order]]
    automatic = size == "auto" and threshold is None
    if automatic:
        best = best[: default_size(len(screen.y))]
    elif not isinstance(size, str):
        best = best[:size]
    selected = screen.kept.copy()
    selected[best] = True

    model = np.flatnonzero(selected)
    if size != "all":
        if not joint:
            screen.search_among(selected)
        model = np.union1d(np.flatnonzero(screen.kept), np.intersect1d(screen.chosen, best))
    if automatic and instrumented:
        # Every further fitted column would use up instruments that the effects need.
        selected[:] = False
        selected[model if len(model) else best[:1]] = True
    return Cutoff(order, selected, model, threshold)
