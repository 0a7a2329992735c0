"""All rows of a sample, or one fold of them, with what its fits share."""

from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from skpenal._selection.folds import make_folds
from skpenal._selection.hierarchy import orthogonalize
from skpenal._selection.objective import Objective
from skpenal._selection.paths import PathResult, as_result
from skpenal._selection.sample import Sample
from skpenal._selection.settings import Settings, Shape
from skpenal._solver import costs
from skpenal._solver.arrays import Bools, Floats, Ints, Matrix
from skpenal._solver.design import Design
from skpenal._solver.path import Path
from skpenal._solver.penalty import Norm
from skpenal._solver.problem import Problem


class Part:
    """The rows `train` of `sample`, or all. Its problem is built on first use, and never pickled.

    If the sample holds ``X @ mixing`` in place of the user's X, results are converted back.
    `feature_settings` are the user's, and `settings` those of the solver's columns.
    """

    mixing: Matrix = None

    def __init__(
        self,
        sample: Sample,
        settings: Settings,
        train: Ints | None = None,
        test: Ints | None = None,
    ) -> None:
        self.sample, self.train, self.test = sample, train, test
        self.feature_settings, self.settings = settings, sample.layout.settings(settings)
        self._problem: Problem | None = None
        self._design: Design | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Part, (self.sample, self.feature_settings, self.train, self.test)

    @classmethod
    def under_hierarchy(cls, sample: Sample, settings: Settings) -> "Part":
        """Return all rows, with each interaction reduced to what it adds to its parents."""
        part = cls(sample, settings)
        if settings.terms.parents:
            X, mixing = orthogonalize(sample.X, part.feature_design, settings)
            part = cls(sample.with_matrix(X), settings)
            part.mixing = mixing
        return part

    def result(self, path: Path) -> PathResult:
        """Convert a path to the user's columns and their scale."""
        result = as_result(self.problem, path, self.sample.layout)
        if self.mixing is None:
            return result
        coefs = result.coefs.reshape(-1, self.mixing.shape[1]) @ self.mixing.T
        return replace(result, coefs=coefs.reshape(result.coefs.shape))

    @property
    def problem(self) -> Problem:
        problem = self._problem or self.sample.problem(self.train, self._design)
        self._design = problem.design
        if self.train is None or problem.design.n_rows <= costs.TALL or problem.loss.quadratic:
            self._problem = problem
        return problem

    @property
    def design(self) -> Design:
        return self._design or self.problem.design

    @property
    def feature_design(self) -> Design:
        return self.sample.layout.feature_design(self.design)

    @cached_property
    def feature_norm(self) -> Norm:
        same = self.settings is self.feature_settings
        return self.norm if same else self.feature_settings.norm(self.feature_design)

    @cached_property
    def norm(self) -> Norm:
        return self.settings.norm(self.design)

    def correlation(self, features: Ints) -> Floats:
        """Return the correlation matrix of some features. Least squares paths share the work."""
        if self.design.centered and (moments := self.problem.moments(n_alphas=100)):
            return moments[0][np.ix_(features, features)]
        return self.feature_design.restrict(features).correlation()

    def with_sample(self, sample: Sample) -> "Part":
        """Return the part for a sample that has the same X and weights, but another loss."""
        part = Part(sample, self.feature_settings, self.train, self.test)
        part._design, part.norm, part.mixing = self.design, self.norm, self.mixing
        return part

    def objective(self, shape: Shape) -> Objective:
        """Return the loss on these rows under a penalty."""
        settings, design, knots = self.settings, self.design, None
        if shape.slope:
            knots = shape.l1_ratio * shape.l1_weights / settings.units(design, self.norm)
        penalty = settings.penalty(design, self.norm, shape)
        return Objective(self.problem, penalty, settings.tol, settings.max_iter, shape.slope, knots)

    def sizes(self, point: Path) -> Floats:
        """Return, for every column, the size of its term in `point` as the penalty sees it."""
        coefs = point.on(np.arange(self.design.n_columns))
        return self.norm.sizes(coefs)[0] * self.settings.units(self.design, self.norm)

    def supports(self, path: Path) -> tuple[Ints, Bools]:
        """Return some columns, and which of them are in the model at each point of `path`.

        A model has the kept columns, and whole terms with their parents.
        """
        settings, allowed = self.settings, self.settings.allowed(self.design)
        kept = allowed & (settings.factor == 0)
        if settings.terms.labels is None:
            columns = np.union1d(path.columns, np.flatnonzero(kept))
            return columns, (path.on(columns) != 0) | kept[columns]
        masks = np.tile(kept, (len(path), 1))
        masks[:, path.columns] |= path.coefs != 0
        masks = np.array([settings.terms.close(mask) for mask in masks]) & allowed
        columns = np.flatnonzero(masks.any(axis=0))
        return columns, masks[:, columns]

    def folds(self, cv: Any, random_state: Any) -> list["Part"]:
        """Return folds that have weight on both sides."""
        sample = self.sample
        used = sample.weights.values > 0
        if not isinstance(cv, Integral):
            labels = sample.response if sample.balance is None else sample.balance
            folds = make_folds(cv, sample.X, labels, cluster=sample.cluster)
            folds = [(train, test) for train, test in folds if used[train].any() & used[test].any()]
            if not folds:
                raise ValueError("No split of cv has rows of positive weight on both sides.")
            return [Part(sample, self.feature_settings, *fold) for fold in folds]

        rows, cluster = np.flatnonzero(used), None
        if sample.cluster is not None:
            cluster = np.unique(sample.cluster[rows], return_inverse=True)[1]
        else:
            keys = self._tie_breaker(), sample.balance, sample.response
            rows = rows[np.lexsort([key[rows] for key in keys if key is not None])]
        balance = None if sample.balance is None else sample.balance[rows]
        folds = make_folds(cv, rows, cluster=cluster, balance=balance, random_state=random_state)
        return [
            Part(sample, self.feature_settings, rows[train], np.sort(rows[test]))
            for train, test in folds
        ]

    def _tie_breaker(self) -> Floats:
        """Return a number for each row that ignores the order of rows, and of columns, and units.

        It is the row's projection on the standardised columns' covariances with the response.
        """
        design, response = self.feature_design, self.sample.response
        centred = design.weights * (response - design.weights @ response)
        return design.predict(design.correlate(centred[None]))[0]
