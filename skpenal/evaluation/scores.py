"""Scores and ranks from a fitted model, in standardised marks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skpenal._solver.arrays import Floats, Ints
from skpenal.evaluation.missing import Completion, Gaps, Profile
from skpenal.evaluation.model import Model
from skpenal.evaluation.panel import Panel
from skpenal.evaluation.raters import RaterGraph
from skpenal.evaluation.ratings import Ratings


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
    if raters is not None:
        composite -= np.where(known >= 0, model.effects[known], 0)[raters]
    counts = np.bincount(objects)
    scores = _score(model, np.bincount(objects, composite) / counts, counts, completion)
    if raters is None:
        return scores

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
