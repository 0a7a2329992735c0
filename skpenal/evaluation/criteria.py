"""Each criterion by itself: its scale, its reliability, and whether it can carry weight."""

import warnings
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import fdtrc, fdtri, stdtr

from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal.evaluation.moments import Moments, gather
from skpenal.evaluation.raters import RaterGraph
from skpenal.evaluation.ratings import Ratings
from skpenal.evaluation.region import Region

_USEFUL = 0.3  # a criterion whose reliability may be this high is never taken for noise
_SAME_SHARE = 0.9  # of marks with one value, from which a criterion is nearly constant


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
    flat: Bools  #: all objects have the same mean mark
    nearly_constant: Bools
    agreed: Bools  #: no object has two different marks
    effects: Floats  #: raters by criteria, in standard deviations
    absorbed: Floats  #: the variance of the noise that those effects have fitted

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
            effects[:, j] = graph.effects(ratios[j], g, 1e-8)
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
        between <= 1e-11 * n_rows,
        _nearly_constant(marks, sd),
        agreed,
        effects,
        _divide(np.sum(effects**2, axis=0), ratios) / n_rows,
    )


def _nearly_constant(marks: Floats, sd: Floats) -> Bools:
    # A value that nearly all marks share fills over half of a sample, so few columns need a pass.
    sample = np.sort(marks[np.random.default_rng(0).integers(len(marks), size=201)], axis=0)
    typical = sample[100]
    found = (np.abs(sample - typical) <= 1e-9 * sd).mean(axis=0) > 0.5
    for j in np.flatnonzero(found):
        found[j] = np.mean(np.abs(marks[:, j] - typical[j]) <= 1e-9 * sd[j]) >= _SAME_SHARE
    return found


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


def find_uninformative(
    criteria: Criteria, spread: Floats, correlation: Floats
) -> tuple[Bools, Floats]:
    """Find the criteria that do not tell objects apart, and the chance that a replicate would not.

    `spread` is their sd in the programme, and `correlation` that of their object means. The
    programme rewards agreement among raters whether or not objects differ, so it would give these
    criteria weight. A small panel cannot show much of any criterion, so one counts as noise only
    if it fails its F test, is unrelated to the best criterion, and is shown to be weak.
    """
    constant = criteria.flat | criteria.nearly_constant
    if constant.all():
        constant = criteria.flat
    tested = ~constant & ~criteria.agreed
    if not tested.any():
        return constant, np.zeros(len(spread))
    f_ratio = np.maximum(criteria.f_ratio, 1e-12)
    df, df_within = criteria.df_between, criteria.df_within
    best = np.flatnonzero(tested)[f_ratio[tested].argmax()]
    if fdtrc(df[best], df_within[best], f_ratio[best]) > 0.001:
        return constant, np.zeros(len(spread))

    # Raw marks that barely vary would take all the weight, so they need far stronger evidence.
    tiny = spread < 0.1 * np.median(spread[tested])
    level = np.where(tiny, 1e-6, 0.05)
    unproven = fdtrc(df, df_within, f_ratio) > level
    unrelated = 2 * _lower_tail(-np.abs(correlation[best]), df) > level / 5
    behind = fdtrc(df[best], df, f_ratio[best] / f_ratio) < 0.05
    f_useful = 1 + (1 + df_within / (df + 1)) * _USEFUL / (1 - _USEFUL)
    weak = fdtrc(df_within, df, f_useful / f_ratio) < 0.05
    noise = tested & unproven & unrelated & (tiny | (behind & weak))
    doubt = fdtrc(df, df_within, fdtri(df, df_within, 1 - level) / f_ratio)
    return constant | noise, np.where(noise & ~tiny, doubt, 0)


def _lower_tail(correlation: Floats, df_between: Any) -> Floats:
    """Return the chance of so low a correlation between unrelated object means."""
    df = np.maximum(df_between - 1, 1e-3)
    return stdtr(df, correlation * np.sqrt(df / np.maximum(1 - correlation**2, 1e-12)))


def correlate(between: Floats) -> Floats:
    """Turn a scatter matrix into correlations, with 0 for a criterion that does not vary."""
    inverse_sd = _divide(1.0, np.sqrt(np.maximum(between.diagonal(), 0)))
    return between * np.outer(inverse_sd, inverse_sd)


def pin_agreed(agreed: Bools, region: Region, names: NDArray[Any]) -> Region:
    """Fix the weights of criteria on which raters never disagree; raise if any is free to vary."""
    for j in np.flatnonzero(agreed).tolist():
        pinned = region.pin(j)
        if pinned is None:
            raise _agreed_error(names, j, "each object")
        region = pinned
    return region


def check_takeover(
    weights: Floats, ratings: Ratings, sd: Floats, region: Region, names: NDArray[Any]
) -> None:
    """Raise if a fact about the objects has taken the weight, let in by a few slips in copying."""
    j = int(weights.argmax())
    if weights[j] < 0.8:
        return
    spreads = pd.Series(ratings.marks[:, j]).groupby(ratings.objects, sort=False).std().dropna()
    if np.mean(spreads <= 1e-9 * sd[j]) >= _SAME_SHARE and region.pin(j) is None:
        raise _agreed_error(names, j, "nearly every object")


def _agreed_error(names: NDArray[Any], j: int, objects: str) -> ValueError:
    key = names[j] if names[j] != f"x{j}" else j
    return ValueError(
        f"Criterion {names[j]!r} is the same for all raters of {objects}, so it would take all "
        f"the weight. Fix its weight, as in bounds={{{key!r}: (0.2, 0.2)}}, or drop the column."
    )


def warn_if_opposed(correlation: Floats, n_objects: int, names: NDArray[Any]) -> None:
    """Warn of criteria whose object means fall as those of the others rise."""
    # The leading component splits the criteria in two camps; the larger sets the direction.
    camp = np.linalg.eigh(correlation)[1][:, -1] > 0
    majority = camp if (camp.sum(), camp[0]) > ((~camp).sum(), not camp[0]) else ~camp
    r = _divide(correlation @ majority, np.sqrt(majority @ correlation @ majority))
    opposed = ~majority & (r < -0.2) & (_lower_tail(r, n_objects - 1) < 0.01)
    if opposed.any():
        listed = ", ".join(map(repr, names[opposed]))
        warnings.warn(
            f"The marks for {listed} run against those of the other criteria (correlation "
            f"{r[opposed].min():.2f} over objects), so they cancel in the score. Check which "
            "criteria belong in lower_is_better.",
            stacklevel=5,
        )
