"""Each criterion by itself: its scale, its reliability, and whether it can carry weight."""

import warnings
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc, stdtr

from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal.evaluation._moments import Moments, gather
from skpenal.evaluation._raters import RaterGraph
from skpenal.evaluation._ratings import Ratings
from skpenal.evaluation._region import Region

_SAME_SHARE = 0.9  # of objects with one mean mark, from which a criterion is nearly constant


@dataclass(frozen=True)
class Criteria:
    """An analysis of variance of each criterion's observed marks, along the last axis."""

    center: Floats
    sd: Floats  #: 0 for a constant criterion
    noise: Floats  #: variance within objects, less leniency, as a share of the total
    signal: Floats  #: variance between objects, as a share of the total
    f_ratio: Floats  #: the between-object mean square over its mean if objects were all alike
    df_between: Ints
    df_within: Ints
    alike: Bools  #: nearly all objects have the same mean mark
    agreed: Bools  #: no object has two different marks
    effects: Floats  #: raters by criteria, in standard deviations

    @property
    def inverse_sd(self) -> Floats:
        return _divide(1.0, self.sd)

    @property
    def reliability(self) -> Floats:
        """The intraclass correlation of one mark; negative estimates are kept."""
        return _divide(self.signal, self.signal + self.noise)

    def standardize(self, marks: Floats) -> Floats:
        return (marks - self.center) * self.inverse_sd


def _divide(numerator: Any, denominator: Floats) -> Floats:
    return numerator / np.where(denominator > 0, denominator, np.inf)


def analyze(marks: Floats, moments: Moments, graph: RaterGraph | None = None) -> Criteria:
    """Analyse complete marks, with a leniency variance for each criterion if there is a graph."""
    n_rows, n_criteria = marks.shape
    n_objects = len(moments.counts)
    total = np.maximum(moments.within.diagonal() + moments.between.diagonal(), 0)
    sd = np.sqrt(total / n_rows)
    sd[sd <= 1e-14 * np.abs(moments.center)] = 0  # differences left by rounding, as in 0.1 + 0.2
    within, between = (
        _divide(np.maximum(scatter.diagonal(), 0), sd**2)
        for scatter in (moments.within, moments.between)
    )
    agreed = within <= 1e-11 * n_rows
    within[agreed] = 0

    ratios = np.zeros(n_criteria)
    effects = np.zeros((graph.n_raters if graph else 0, n_criteria))
    if graph:
        deviations = _divide(graph.deviations(marks - moments.center, moments.means), sd)
        for j, g in enumerate(deviations.T):
            ratios[j] = graph.variance_ratio(g, within[j])
            effects[:, j] = graph.effects(ratios[j], g)
            within[j] -= g @ effects[:, j]

    noise = within / max(moments.df, 1)
    chance = noise * (n_objects - 1 + ratios * (graph.between_share() if graph else 0))
    size = n_rows - moments.counts @ moments.counts / n_rows
    return Criteria(
        moments.center,
        sd,
        noise,
        (between - chance) / max(size, 1),
        between / np.maximum(chance, 1e-12),
        np.full(n_criteria, n_objects - 1),
        np.full(n_criteria, moments.df),
        _alike(moments.means, sd),
        agreed,
        effects,
    )


def _alike(means: Floats, sd: Floats) -> Bools:
    alike = sd == 0
    # Any value that most objects share fills most of this sample too, bar a contrived order.
    sample = np.sort(means[:: max(len(means) // 200, 1)], axis=0)
    typical = sample[len(sample) // 2]
    for j in np.flatnonzero((np.abs(sample - typical) <= 1e-9 * sd).mean(axis=0) > 0.5):
        alike[j] |= np.mean(np.abs(means[:, j] - typical[j]) <= 1e-9 * sd[j]) >= _SAME_SHARE
    return alike


def analyze_observed(ratings: Ratings, names: NDArray[Any]) -> Criteria:
    """Analyse marks with gaps, each criterion on the rows that have it."""
    parts = []
    for name, column in zip(names, ratings.marks.T, strict=True):
        seen = ~np.isnan(column)
        if not seen.any():
            raise ValueError(f"Every mark of criterion {name!r} is missing. Drop that column.")
        objects = ratings.objects[seen]
        objects = (np.cumsum(np.bincount(objects) > 0) - 1)[objects]
        graph = None
        if ratings.raters is not None:
            graph = RaterGraph(objects, ratings.raters[seen], len(ratings.rater_labels))
        marks = column[seen, None]
        parts.append(analyze(marks, gather(marks, objects), graph))
    return Criteria(
        *(np.hstack([getattr(part, field.name) for part in parts]) for field in fields(Criteria))
    )


def find_uninformative(criteria: Criteria, spread: Floats) -> Bools:
    """Find the criteria that do not tell objects apart. `spread` is their sd in the programme.

    The programme rewards agreement among raters whether or not objects differ, so it would give
    these weight. A small panel cannot show much of any criterion, so one counts as noise only if
    it fails its F test and is also clearly behind the best.
    """
    tested = ~criteria.alike & ~criteria.agreed
    if not tested.any():
        return criteria.alike
    f_ratio, df = criteria.f_ratio, criteria.df_between
    # Raw marks that barely vary would take all the weight, so they need far stronger evidence.
    level = np.where(spread < 0.1 * np.median(spread[tested]), 1e-6, 0.05)
    best = np.flatnonzero(tested)[f_ratio[tested].argmax()]
    shown = fdtrc(df[best], criteria.df_within[best], f_ratio[best]) < 0.001
    behind = fdtrc(df[best], df, f_ratio[best] / np.maximum(f_ratio, 1e-12)) < 0.05
    unproven = fdtrc(df, criteria.df_within, f_ratio) > level
    return criteria.alike | (tested & unproven & behind & shown)


def check_agreed(criteria: Criteria, region: Region, names: NDArray[Any]) -> None:
    """Raise if a criterion with no disagreement among raters is free to take all the weight."""
    for j in np.flatnonzero(criteria.agreed & ~criteria.alike).tolist():
        if not region.fixes(j):
            key = names[j] if names[j] != f"x{j}" else j
            raise ValueError(
                f"Criterion {names[j]!r} is the same for all raters of each object, so it would "
                f"take all the weight. Fix its weight, as in bounds={{{key!r}: (0.2, 0.2)}}, or "
                "drop the column."
            )


def warn_if_opposed(between: Floats, n_objects: int, used: Bools, names: NDArray[Any]) -> None:
    """Warn of criteria whose object means fall as those of the others rise."""
    if used.sum() < 2 or n_objects < 3:
        return
    sd = np.sqrt(between.diagonal()[used])
    correlation = between[np.ix_(used, used)] / np.outer(sd, sd)
    # The leading component splits the criteria in two camps; the larger sets the direction.
    camp = np.linalg.eigh(correlation)[1][:, -1] > 0
    majority = camp if (camp.sum(), camp[0]) > ((~camp).sum(), not camp[0]) else ~camp
    r = correlation @ majority / np.sqrt(majority @ correlation @ majority)
    t = r * np.sqrt((n_objects - 2) / np.maximum(1 - r**2, 1e-12))
    opposed = ~majority & (r < -0.2) & (stdtr(n_objects - 2, t) < 0.01)
    if opposed.any():
        listed = ", ".join(map(repr, names[used][opposed]))
        warnings.warn(
            f"The marks for {listed} run against those of the other criteria (correlation "
            f"{r[opposed].min():.2f} over objects), so they cancel in the score. Check which "
            "criteria belong in lower_is_better.",
            stacklevel=4,
        )
