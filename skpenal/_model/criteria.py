"""Information criteria, scored on the refit of each support."""

import numpy as np
from scipy.special import gammaln

from skpenal._model.recipe import Recipe
from skpenal._model.sample import Sample
from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.path import Path
from skpenal._solver.problem import Problem


class InformationCriterion:
    """Scores points of paths on one problem by "aic", "bic" or "ebic". Lower is better."""

    def __init__(self, name: str, sample: Sample, problem: Problem) -> None:
        self.name, self.sample, self.problem = name, sample, problem
        self._known: dict[bytes, float] = {}

    def scores(self, recipe: Recipe, path: Path) -> Floats:
        """Return the criterion at each point, or inf where the support is too large to judge."""
        penalty = recipe.penalty(self.problem)
        l2 = path.alphas[:, None] * penalty.l2[path.columns] + penalty.ridge[path.columns]
        selected = (path.coefs != 0) & (penalty.l1[path.columns] > 0)
        # Without an L2 term a refit depends on its support alone, and paths share many.
        keys = [
            path.columns[used].tobytes() + ridge[used].tobytes()
            for used, ridge in zip(path.coefs != 0, l2, strict=True)
        ]
        affordable = selected.sum(axis=1) <= max(self.sample.weights.sample_size / 2, 1)
        new = {key: k for k, key in enumerate(keys) if key not in self._known and affordable[k]}
        if new:
            rows = sorted(new.values())
            predictors = self.problem.predict(recipe.refit(self.problem, path[rows]))
            predictors[:, self.problem.design.weights == 0] = 0
            misfits = self.sample.misfit(self.problem.loss.value(predictors))
            open_columns = (recipe.factor > 0) & np.isfinite(recipe.factor)
            n_candidates = int(np.sum(open_columns & ~self.problem.design.constant))
            for k, predictor, misfit in zip(rows, predictors, misfits, strict=True):
                used = (path.coefs[k] != 0) & (recipe.factor[path.columns] > 0)
                price = self._price(path.columns[used], l2[k, used], predictor)
                if self.name == "ebic":
                    price += self._search_price(path.columns[selected[k]], n_candidates, predictor)
                self._known[keys[k]] = misfit + price
        return np.array([self._known.get(key, np.inf) for key in keys])

    def _price(self, columns: Ints, l2: Floats, predictor: Floats) -> float:
        """Return the penalty for estimating the coefficients of `columns`."""
        each = 2 if self.name == "aic" else np.log(max(self.sample.information_size(), 2))
        freedom = float(len(columns))
        if l2.any():
            rows = self.problem.design.restrict(columns).to_dense()
            rows *= np.sqrt(self.problem.loss.curvature(predictor).diagonal)
            rows /= np.sqrt(np.maximum(l2, 1e-12))[:, None]
            gram = rows @ rows.T if len(rows) <= rows.shape[1] else rows.T @ rows
            freedom = float(np.sum(1 - 1 / (1 + np.linalg.eigvalsh(gram))))
        return each * freedom * self._design_effect(columns, predictor)

    def _search_price(self, columns: Ints, n_candidates: int, predictor: Floats) -> float:
        """Return twice the log of the number of supports of this size (Chen and Chen 2008)."""
        # Past half of the candidates the count falls again, which would reward adding noise.
        size = min(len(columns), n_candidates // 2)
        ways = gammaln(n_candidates + 1) - gammaln(size + 1) - gammaln(n_candidates - size + 1)
        return 2 * ways * self._design_effect(columns, predictor)

    def _design_effect(self, columns: Ints, predictor: Floats) -> float:
        """Return the columns' mean ratio of cluster-robust to independent score variance."""
        if self.sample.cluster is None or not len(columns):
            return 1.0
        rows = self.problem.design.restrict(columns).to_dense()
        scores = self.sample.row_scores(self.problem.loss, predictor, rows)
        robust = np.square(self.sample.cluster_sums(scores)).sum(axis=1)
        return float(np.maximum(robust / (np.square(scores).sum(axis=1) + 1e-300), 1).mean())
