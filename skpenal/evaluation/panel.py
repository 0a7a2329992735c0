"""The fit: from checked ratings to weights, rater effects and scores.

Everything here is in standardised marks z. The weights b apply to ``z * spread``, where `spread`
holds each criterion's direction, times its standard deviation if raw marks are weighted.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skpenal._solver.arrays import Bools, Floats, Ints
from skpenal.evaluation.criteria import (
    Criteria,
    analyze,
    analyze_observed,
    check_takeover,
    correlate,
    find_uninformative,
    pin_agreed,
    warn_if_opposed,
)
from skpenal.evaluation.missing import Completion, Gaps, Profile
from skpenal.evaluation.moments import Moments, gather
from skpenal.evaluation.raters import RaterGraph
from skpenal.evaluation.ratings import Ratings
from skpenal.evaluation.region import Region
from skpenal.evaluation.simplex import log_likelihood, regularize, solve_direct, solve_em


@dataclass(frozen=True)
class Panel:
    """Ratings reduced to the moments of their standardised, completed marks."""

    ratings: Ratings
    criteria: Criteria
    moments: Moments
    profile: Profile
    graph: RaterGraph | None
    deviations: Floats  #: raters by criteria; see RaterGraph
    gaps: Gaps | None
    completion: Completion | None
    #: Of z less leniency, with gaps filled. Leniency would flatter the noise of a criterion that
    #: has much of it, and the observed marks can be a biased sample.
    variances: Floats

    @property
    def rescaling(self) -> Floats:
        """The factors that make `variances` 1, or 0 for a constant criterion."""
        varies = self.criteria.sd > 0
        return varies / np.sqrt(np.where(varies, self.variances, 1))


@dataclass(frozen=True)
class Model:
    """What a fit keeps to score objects. Its size does not grow with the number of rows."""

    criteria: Criteria
    profile: Profile
    covariance: Floats  #: of the standardised marks
    spread: Floats
    region: Region  #: before the uninformative criteria are starved
    uninformative: Bools
    doubt: Floats  #: the chance that another sample would keep each of them
    weights: Floats
    trace: Floats
    noise: float  #: variance of one rating's composite, less leniency
    ratio: float  #: leniency variance over `noise`
    effects: Floats  #: each rater's leniency in the composite
    effect_variances: Floats

    @property
    def coef(self) -> Floats:
        """The composite's coefficients on the standardised marks."""
        return self.weights * self.spread


@dataclass(frozen=True)
class Scores:
    """Each object's composite, with the variance of its error."""

    values: Floats
    counts: Ints
    own_variances: Floats  #: from noise and gaps, independent between objects
    rater_variances: Floats  #: from the error in the rater effects

    @property
    def variances(self) -> Floats:
        return self.own_variances + self.rater_variances


def reduce_panel(ratings: Ratings, names: NDArray[Any]) -> Panel:
    """Analyse the criteria, fill the gaps and gather the moments."""
    objects, raters = ratings.objects, ratings.raters
    if len(ratings.object_labels) == len(objects):
        raise ValueError(
            "Every object is rated once, so the weights cannot be estimated: they come from how "
            "far the raters of one object disagree. y must say which object each row rates."
        )
    if len(ratings.object_labels) == 1:
        raise ValueError("y names only one object (1 class); a ranking needs at least two.")
    graph = None if raters is None else RaterGraph(objects, raters, len(ratings.rater_labels))

    gaps = completion = None
    if ratings.has_gaps:
        criteria = analyze_observed(ratings, names)
        leniency = 0 if raters is None else criteria.effects[raters]
        gaps = Gaps(criteria.standardize(ratings.marks) - leniency, objects)
        start = Profile(
            np.zeros(len(names)),
            np.diag(criteria.noise + 1e-6),
            np.diag(np.maximum(criteria.signal, 0)),
        )
        profile = gaps.fit(start)
        completion = gaps.complete(profile)
        unseen = (completion.scatter + completion.spread).diagonal() / len(objects)
        variances = completion.marks.var(axis=0) + unseen
        marks = completion.marks + leniency
        moments = gather(marks, objects)
        moments = replace(
            moments,
            center=np.zeros(len(names)),
            means=moments.means + moments.center,
            within=moments.within + completion.scatter,
            between=moments.between + completion.spread,
        )
    else:
        raw = gather(ratings.marks, objects)
        criteria = analyze(ratings.marks, raw, graph)
        moments = adjusted = raw.standardized(criteria.inverse_sd)
        if graph:
            marks = criteria.standardize(ratings.marks)
            adjusted = gather(marks - criteria.effects[raters], objects)
        profile = Profile.from_moments(adjusted)
        variances = (adjusted.within + adjusted.between).diagonal() / len(objects)
    deviations = graph.deviations(marks, moments.means) if graph else np.zeros((0, len(names)))
    variances = np.maximum(variances + criteria.absorbed, 1e-12)
    return Panel(
        ratings, criteria, moments, profile, graph, deviations, gaps, completion, variances
    )


def fit_model(
    panel: Panel,
    names: NDArray[Any],
    spread: Floats,
    region: Region,
    *,
    em: tuple[float, int] | None,
) -> Model:
    """Estimate the weights, by EM if `em` gives its tolerance and most steps."""
    criteria, moments, graph = panel.criteria, panel.moments, panel.graph
    outer = np.outer(spread, spread)
    between = moments.between * outer
    correlation = correlate(between)
    if graph:
        # Leniency lifts all criteria together, and would hide one that runs the other way.
        means = (moments.means - graph.shares @ criteria.effects) * spread
        means -= moments.counts @ means / moments.n_rows
        correlation = correlate(means.T * moments.counts @ means)
    uninformative, doubt = find_uninformative(criteria, np.abs(spread), correlation)
    used = ~uninformative & (region.upper > 0)
    if not used.any():
        raise ValueError(
            "No criterion that may have weight differs between objects, so there is nothing to "
            "rank them by."
        )
    allowed = pin_agreed(criteria.agreed & used, region, names)
    region = allowed.starve(uninformative)
    warn_if_opposed(correlation[np.ix_(used, used)], len(moments.counts), names[used])

    ratio, effects = 0.0, np.zeros_like(panel.deviations)
    if graph:
        ratio, effects = _fit_leniency(panel, graph, spread, region)
    scatter = _without_leniency(panel, effects)
    within = regularize(scatter * outer, between)
    iterates = solve_em(within, between, region, *em)[1:] if em else [solve_direct(within, region)]
    weights = iterates[-1]
    check_takeover(weights, panel.ratings, criteria.sd, region, names)
    coef = weights * spread

    inside = (weights > region.lower + 1e-9) & (weights < region.upper - 1e-9)
    n_free = max(int(inside.sum()) - 1, 0)
    if moments.df < np.sum(used & (region.lower < region.upper)):
        warnings.warn(
            f"Only {moments.df} ratings repeat an object, too few to weigh {used.sum()} criteria: "
            "the weights fit chance agreement and the standard errors are too small. Collect more "
            "ratings, or fix weights with bounds.",
            stacklevel=4,
        )
    # Weights chosen to shrink this scatter fit some of its noise, and carry noise of their own.
    optimism = (moments.df / max(moments.df - n_free, 1)) ** 2
    noise = max(coef @ scatter @ coef, 0) / moments.df * optimism
    return Model(
        criteria,
        panel.profile,
        (moments.within + moments.between) / moments.n_rows,
        spread,
        allowed,
        uninformative,
        doubt,
        weights,
        np.array([log_likelihood(b, within, moments.n_rows) for b in iterates]),
        noise,
        ratio,
        effects @ coef,
        noise * ratio / (ratio * graph.degrees + 1) if graph else np.zeros(0),
    )


def _without_leniency(panel: Panel, effects: Floats) -> Floats:
    """Return the least value of ``|(I - H)(X - R A)|^2 + |A|^2 / ratio``, reached at `effects`."""
    explained = panel.deviations.T @ effects
    return panel.moments.within - (explained + explained.T) / 2


def _fit_leniency(
    panel: Panel, graph: RaterGraph, spread: Floats, region: Region
) -> tuple[float, Floats]:
    """Alternate between the weights and the composite's share of leniency."""
    outer = np.outer(spread, spread)
    ratio, effects = 0.0, np.zeros_like(panel.deviations)
    for _ in range(30):
        within = _without_leniency(panel, effects) * outer
        coef = spread * solve_direct(regularize(within, panel.moments.between * outer), region)
        update = graph.variance_ratio(panel.deviations @ coef, coef @ panel.moments.within @ coef)
        if abs(update - ratio) <= 1e-3 * ratio:
            break
        ratio, effects = update, graph.effects(update, panel.deviations)
    return ratio, effects


def _score(model: Model, values: Floats, counts: Ints, completion: Completion | None) -> Scores:
    gaps = completion.variances(model.coef) if completion else 0
    return Scores(values, counts, model.noise / counts + gaps, np.zeros(len(counts)))


def _adjust(model: Model, scores: Scores, graph: RaterGraph, effects: Floats) -> Scores:
    return replace(
        scores,
        values=scores.values - graph.shares @ effects,
        rater_variances=scores.rater_variances + model.noise * graph.error_variances(model.ratio),
    )


def score_panel(model: Model, panel: Panel) -> Scores:
    """Score the objects that the model was fitted on."""
    scores = _score(model, panel.moments.means @ model.coef, panel.moments.counts, panel.completion)
    return _adjust(model, scores, panel.graph, model.effects) if panel.graph else scores


def score_new(model: Model, ratings: Ratings, known: Ints) -> Scores:
    """Score other objects. `known` is each of their raters' code in the fit, or -1 if new."""
    objects, raters = ratings.objects, ratings.raters
    marks, completion = model.criteria.standardize(ratings.marks), None
    if ratings.has_gaps:
        leniency: Any = 0
        if raters is not None:
            leniency = (model.criteria.effects[known] * (known >= 0)[:, None])[raters]
        completion = Gaps(marks - leniency, objects).complete(model.profile)
        marks = completion.marks + leniency
    composite = marks @ model.coef
    counts = np.bincount(objects)
    if raters is None:
        return _score(model, np.bincount(objects, composite) / counts, counts, completion)

    composite -= np.where(known >= 0, model.effects[known], 0)[raters]
    scores = _score(model, np.bincount(objects, composite) / counts, counts, completion)
    shares = RaterGraph(objects, raters, len(known)).shares
    variances = np.where(known >= 0, model.effect_variances[known], 0)
    scores = replace(scores, rater_variances=(shares * shares) @ variances)
    if (known >= 0).all():
        return scores
    new = np.where(known < 0, np.cumsum(known < 0) - 1, -1)
    graph = RaterGraph(objects, new[raters], new.max() + 1)
    effects = graph.effects(model.ratio, graph.deviations(composite, scores.values))
    return _adjust(model, scores, graph, effects)


def compose(model: Model, marks: Floats, has_gaps: bool) -> Floats:
    """Return each row's composite, with a missing mark predicted from the rest of its row."""
    filled = model.criteria.standardize(marks)
    if has_gaps:
        n_criteria = len(model.weights)
        covariance = model.covariance + 1e-6 * np.eye(n_criteria)
        alone = Profile(np.zeros(n_criteria), covariance, np.zeros_like(covariance))
        filled = Gaps(filled, np.arange(len(marks))).complete(alone).marks
        filled[np.isnan(marks).all(axis=1)] = np.nan
    return filled @ model.coef


def rank(values: Floats) -> Ints:
    """Rank from 1 for the largest. Values equal but for rounding share the best of their ranks."""
    order = np.argsort(-values)
    gaps = -np.diff(values[order], prepend=np.inf)
    first = np.where(gaps > 1e-11 * values.std(), np.arange(1, len(values) + 1), 0)
    ranks = np.empty(len(values), dtype=np.intp)
    ranks[order] = np.maximum.accumulate(first)
    return ranks
