"""The SPAC weights of one fit: which estimate of the precision to use, and for which columns."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from skpenal._data.inputs import check_option
from skpenal._selection.criteria import dropping_margin
from skpenal._selection.fit import fit_supports
from skpenal._selection.parts import Part
from skpenal._selection.settings import ColumnReader, Shape
from skpenal._selection.tuning import Candidate, Choice, Tuner
from skpenal._solver.arrays import Floats, Ints
from skpenal._solver.path import Path
from skpenal.glm.precision import MAX_INVERSE_COLUMNS, MAX_TERM_VALUES, term_precisions

#: The most columns that "auto" inverts, and the rows and clusters that it wants for each.
AUTO_INVERSE_COLUMNS, ROWS_PER_COLUMN, CLUSTERS_PER_COLUMN = 2000, 5, 2
#: With more terms than this the default tries SPAC on a shortlist, which grows in these steps:
#: first around the plain path, then around SPAC's own for as long as that changes the choice.
ALL_TERMS, SHORTLIST = 500, (128, 64, 64, 64)


def check_precision(precision: Any, reader: ColumnReader) -> str | Floats:
    """Return the name of a method, or the diagonal that the user gave."""
    n_columns = len(reader.terms.codes)
    if np.ndim(precision) == 0 and not isinstance(precision, dict):
        check_option("precision, unless an array,", precision, ("auto", "inverse", "nodewise"))
        return precision
    if np.shape(precision) not in ((), (n_columns,), (n_columns, n_columns)):
        raise ValueError(
            f"precision must be a matrix or a diagonal for {n_columns} columns; got shape "
            f"{np.shape(precision)}."
        )
    if np.ndim(precision) == 2:
        precision = pd.Series(np.diagonal(precision), getattr(precision, "columns", None))
    diagonal = reader.values("precision", precision, np.full(n_columns, np.nan))
    valid = np.isfinite(diagonal) & (diagonal > 0)
    if not valid.all():
        raise ValueError(
            f"The diagonal of precision must be positive and finite, but "
            f"{reader.label(valid.argmin())} has {diagonal[valid.argmin()]:g}."
        )
    codes = reader.terms.codes
    return (np.bincount(codes, diagonal) / np.bincount(codes))[codes]


def _extend_list(listed: Ints, size: int, part: Part, plain: Shape, path: Path, index: int) -> Ints:
    """Add the features of `path`, and the `size` terms that would add most to its point `index`.

    Shrinkage leaves what the columns have in common in the residuals, where it would drown what
    each adds, so the residuals of refits count too.
    """
    objective, design, codes = part.objective(plain), part.design, part.settings.terms.codes
    problem, penalty = objective.problem, objective.penalty
    columns, supports = part.supports(path)
    ranks = supports @ (np.ones(len(codes)) * part.norm.degrees_of_freedom)[columns]
    moderate = np.flatnonzero(4 * ranks <= np.count_nonzero(design.weights) + 1e-6)
    rows = sorted({moderate.max(initial=0), index})
    refits = [fit_supports(objective, path[[k]], columns, supports[[k]]) for k in rows]
    predictors = problem.predict(Path.join([path[[index]], *refits]))
    residuals = problem.loss.gradient(np.where(design.weights > 0, predictors, 0))
    residuals /= np.abs(residuals).max(axis=1, keepdims=True) + 1e-300
    pressure = part.norm.entry_scores(design.correlate(residuals))
    pressure /= np.where(penalty.l1 > 0, penalty.l1, np.inf)
    listed = np.union1d(listed, part.sample.layout.features(columns))
    firsts, codes = np.unique(codes, return_index=True)[1], part.feature_settings.terms.codes
    pressure = pressure[:, firsts]
    pressure[:, codes[listed]] = 0
    ranked = np.argsort(-pressure, axis=1, kind="stable")[:, :size]
    return np.union1d(listed, np.flatnonzero(np.isin(codes, pd.unique(ranked.T.ravel())[:size])))


def favour_plain(choice: Choice) -> Choice:
    """Return the plain penalty's choice if SPAC beat it only narrowly, with a smaller model."""
    plain, whole = choice.candidates[0], choice.best.whole
    other = Choice(choice.candidates, plain, plain.lowest)
    gain = plain.scores[other.index] - choice.best.scores[choice.index]
    count = whole.settings.terms.any
    margin = dropping_margin(whole.sample.n_units, count(~whole.design.constant).sum())
    sizes = [count(whole.sizes(each.point) > 0).sum() for each in (choice, other)]
    return other if sizes[0] < sizes[1] and gain < margin else choice


class SPACWeights:
    """Estimates entries of the precision diagonal as they are needed, and proposes penalties.

    `diagonal` is on the scale that the penalty applies to, and NaN where it was not needed.
    """

    def __init__(self, precision: str | Floats, whole: Part, parallel: dict[str, Any]) -> None:
        design, sample, settings = whole.feature_design, whole.sample, whole.feature_settings
        self._whole, self._parallel = whole, parallel
        self._columns = np.flatnonzero(settings.allowed(design))
        self._size = sample.weights.sample_size
        self._unit = np.ones(design.n_columns)
        if not settings.standardize:
            self._unit = np.where(whole.feature_norm.single, design.scale**-2, 1)
        self._most_inverted, self._may_shorten, self._affordable = 0.0, False, True
        if not isinstance(precision, str):
            self.diagonal = precision
            return

        self.diagonal = self._unit.copy()
        self.diagonal[self._columns] = np.nan
        rank = round(np.sum(settings.allowed(design) * whole.feature_norm.degrees_of_freedom))
        if precision == "auto":
            clusters = np.inf if sample.cluster is None else sample.n_clusters
            most = min(self._size / ROWS_PER_COLUMN, clusters / CLUSTERS_PER_COLUMN)
            self._most_inverted = min(most, AUTO_INVERSE_COLUMNS)
            n_terms = settings.terms.any(settings.allowed(design)).sum()
            self._may_shorten = rank > self._most_inverted and n_terms > ALL_TERMS
            grouped = np.count_nonzero(~whole.feature_norm.single) * design.n_rows
            self._affordable = bool(rank <= self._most_inverted or grouped <= MAX_TERM_VALUES)
            return
        self._most_inverted = rank if precision == "inverse" else 0
        if self._most_inverted > min(self._size - 1, MAX_INVERSE_COLUMNS):
            raise ValueError(
                f"precision='inverse' needs more rows than columns, and at most "
                f"{MAX_INVERSE_COLUMNS} columns; got {self._size:.0f} rows and {rank} "
                "columns. Use precision='nodewise'."
            )
        self._estimate(self._columns)

    def _estimate(self, columns: Ints, *, listed: bool = False) -> None:
        """Fill in the entries of `columns`, which may be `listed` from among many."""
        missing = columns[np.isnan(self.diagonal[columns])]
        if not len(missing):
            return
        among, whole = self._columns, self._whole
        if listed:  # regressions on all columns would cost more than the rest of the fit
            among = np.union1d(among[~np.isnan(self.diagonal[among])], missing)
        entries = term_precisions(
            whole.feature_design.restrict(among),
            whole.feature_settings.terms.codes[among],
            np.searchsorted(among, missing),
            most_inverted=self._most_inverted,
            sample_size=self._size,
            correlation=partial(whole.correlation, among),
            **self._parallel,
        )
        self.diagonal[missing] = entries * self._unit[missing]

    def _shape(self, plain: Shape, power: float, columns: Ints) -> Shape:
        """Return the penalty that weighs `columns` by SPAC and excludes the others."""
        weights = np.full(len(self.diagonal), np.inf)
        weights[columns] = self.diagonal[columns] ** (power / 2)
        weights = self._whole.sample.layout.spread(weights)
        return replace(plain, l1_weights=weights, labels={"spac_power": power})

    def candidates(
        self, tuner: Tuner, plain: Shape, power: float | None, alpha: float | None, *, refit: bool
    ) -> list[Candidate]:
        """Trace and score one power, or for None the powers 0 and 1."""
        plain = replace(plain, labels={"spac_power": 0.0})
        if power == 0 or (power is None and not self._affordable):
            return tuner.evaluate([plain], alpha, refit=refit)
        if power is not None or not self._may_shorten:
            self._estimate(self._columns)
            spac = self._shape(plain, power or 1.0, self._columns)
            return tuner.evaluate([spac] if power else [plain, spac], alpha, refit=refit)

        convex = replace(plain, slope=None)
        lists = dict.fromkeys(tuner.parts, np.zeros(0, np.intp))  # every fold draws up its own
        (first,) = tuner.evaluate([convex], alpha)
        last = first
        for size in SHORTLIST:
            choice = tuner.choose([last])
            for part, listed in lists.items():
                listed = _extend_list(listed, size, part, convex, last.paths[part], choice.index)
                lists[part] = np.intersect1d(listed, self._columns)
            self._estimate(np.unique(np.concatenate([*lists.values()])), listed=True)
            shapes = {part: self._shape(convex, 1.0, listed) for part, listed in lists.items()}
            (last,) = tuner.evaluate([shapes], alpha)
            if np.array_equal(tuner.choose([last]).point.columns, choice.point.columns):
                break
        if plain.slope is None and not refit:
            return [first, last]
        shapes = {part: replace(shape, slope=plain.slope) for part, shape in shapes.items()}
        return tuner.evaluate([plain, shapes], alpha, refit=refit)

    def spac(self, coef: Floats) -> Floats:
        """Return ``b / sqrt(d)`` for coefficients on the scale of X; NaN if d was not needed."""
        whole = self._whole
        if not np.isnan(self.diagonal[self._columns]).all():
            selected = np.flatnonzero(
                whole.feature_settings.terms.close(np.abs(np.atleast_2d(coef)).sum(axis=0) > 0)
            )
            self._estimate(np.intersect1d(selected, self._columns), listed=True)
        penalized = coef * whole.feature_design.scale if whole.settings.standardize else coef
        return np.where(coef != 0, penalized / np.sqrt(self.diagonal), 0.0)
