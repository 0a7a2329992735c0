"""What follows the screen: the coefficients of a model, and first stages for new rows."""

from dataclasses import dataclass

import numpy as np

from skpenal._solver.arrays import Floats, Ints
from skpenal.screening.profile import Profile, orthonormalize
from skpenal.screening.ranking import Screen
from skpenal.screening.roles import Roles
from skpenal.screening.smoother import Curve
from skpenal.screening.two_stage import NotIdentified, fit_two_stage


@dataclass(frozen=True)
class FirstStageMap:
    """Maps the `columns` of X, with any smooth variable last, to profiled first-stage fits."""

    columns: Ints
    origin: Floats
    slopes: Floats
    trend: Curve | None
    mean: Floats

    def __call__(self, values: Floats) -> Floats:
        fitted = (values[:, : len(self.origin)] - self.origin) @ self.slopes - self.mean
        return fitted if self.trend is None else fitted - self.trend(values[:, -1])


class Effects:
    """Fits a model among the screen's columns. Controls are ordinary exogenous columns here."""

    def __init__(self, screen: Screen, roles: Roles) -> None:
        self._screen, self._roles = screen, roles
        self._profile = Profile(len(screen.y), screen.table.profile.smoother, None)

    def _first_stage_inputs(self, model: Ints) -> tuple[Ints, Ints]:
        """Return the excluded instruments of `model`, and exogenous predictors to adjust for.

        Neither choice looks at y. An exogenous predictor outside the model may still have a small
        effect, so it serves as a control and never as an excluded instrument.
        """
        screen, instruments, roles = self._screen, self._screen.instruments, self._roles
        endogenous = model[~screen.exogenous[model]]
        if instruments is None or not len(endogenous):
            return model[:0], model[:0]
        excluded = instruments.usable[instruments.usable < roles.n_excluded]
        controls = np.setdiff1d(np.flatnonzero(screen.exogenous), model)
        if not instruments.are_few(len(excluded)) or not instruments.are_few(len(controls)):
            used = np.concatenate(screen.instruments_of(endogenous))
            if not instruments.are_few(len(excluded)):
                excluded = np.intersect1d(excluded, used)
            if not instruments.are_few(len(controls)):
                controls = np.intersect1d(controls, roles.as_predictors(used))
        return excluded, controls

    def fit(self, model: Ints, y: Floats) -> tuple[Floats, Ints, Floats]:
        """Return the rows of `fit_two_stage`, the excluded instruments, and y less X b."""
        screen, profile = self._screen, self._profile
        if len(model) >= len(y):
            raise NotIdentified(f"there are {len(model)} columns but only {len(y)} rows")
        excluded, controls = self._first_stage_inputs(model)
        columns = np.append(model, controls)
        X = screen.table.raw(columns)
        Z = X[:, :0] if screen.instruments is None else screen.instruments.table.raw(excluded)
        results = fit_two_stage(
            profile.apply(X),
            ~screen.exogenous[columns],
            profile.apply(Z),
            profile.apply(y),
            screen.clusters,
            profile.degrees_of_freedom - 1,
        )[:, : len(model)]
        return results, excluded, y - X[:, : len(model)] @ results[0]

    def first_stage_map(self, model: Ints, selected: Ints) -> tuple[FirstStageMap, int]:
        """Return the map to the fits of the `selected` columns, and the rank that they lack.

        Columns of `model` share its instruments, so least squares on their fits gives its
        coefficients. Any other column has its own, since all together could overfit.
        """
        screen, roles, profile = self._screen, self._roles, self._profile
        excluded, controls = self._first_stage_inputs(model)
        included = roles.predictors[np.append(model[screen.exogenous[model]], controls)]
        shared = np.append(included, roles.instrument_columns(excluded))
        inputs = {j: roles.predictors[[j]] if screen.exogenous[j] else shared for j in selected}
        others = np.setdiff1d(selected[~screen.exogenous[selected]], model)
        if len(others):
            for j, used in zip(others, screen.instruments_of(others), strict=True):
                inputs[j] = np.union1d(included, roles.instrument_columns(used))

        columns = np.unique(np.concatenate([shared, *inputs.values()]))
        raw = roles.X.take(columns)
        values, targets = profile.apply(raw), profile.apply(screen.table.raw(selected))
        scale = np.linalg.norm(values, axis=0)
        scale[scale == 0] = np.inf

        def regress(target: Floats, on: Ints) -> Floats:
            own, coef = np.searchsorted(columns, on), np.zeros(len(columns))
            coef[own] = np.linalg.lstsq(values[:, own] / scale[own], target, rcond=1e-6)[0]
            return coef / scale

        hidden = roles.predictors[np.setdiff1d(controls, selected)]
        slopes = np.zeros((len(columns), len(selected)))
        for k, j in enumerate(selected):
            slopes[:, k] = regress(targets[:, k], inputs[j])
            slopes[:, k] -= regress(values @ slopes[:, k], hidden)
        lacking = len(orthonormalize(targets)[1]) - len(orthonormalize(values @ slopes)[1])

        origin = raw.mean(axis=0)
        fitted, trend = (raw - origin) @ slopes, None
        if profile.smoother is not None:
            trend, columns = profile.smoother.curve(fitted), np.append(columns, roles.smooth)
            fitted -= profile.smoother.smooth(fitted)
        return FirstStageMap(columns, origin, slopes, trend, fitted.mean(axis=0)), lacking
