"""Checked ratings reduced to the moments of their standardised marks z, with gaps filled."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skpenal._solver.arrays import Floats
from skpenal.evaluation.criteria import Criteria, analyze, analyze_observed
from skpenal.evaluation.missing import Completion, Gaps, Profile
from skpenal.evaluation.moments import Moments, gather
from skpenal.evaluation.raters import RaterGraph
from skpenal.evaluation.ratings import Ratings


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
