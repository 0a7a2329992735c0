"""What follows the screen: the coefficients of a model, and first stages for new rows."""

from dataclasses import dataclass

import numpy as np

from skpenal._solver.arrays import Floats, Ints
from skpenal.screening._profile import Profile, orthonormalize
from skpenal.screening._ranking import Screen
from skpenal.screening._roles import Roles
from skpenal.screening._smoother import Curve
from skpenal.screening._two_stage import NotIdentified, TwoStageFit, fit_two_stage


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

    def excluded_instruments(self, model: Ints) -> Ints:
        """Return the instruments outside `model` for its first stages, which never look at y."""
        screen, instruments = self._screen, self._screen.instruments
        endogenous = model[~screen.exogenous[model]]
        if instruments is None or not len(endogenous):
            return model[:0]
        inside = self._roles.as_instruments(model)
        outside = np.setdiff1d(instruments.usable, inside)
        if instruments.are_few(len(outside)):
            return outside
        return np.setdiff1d(np.concatenate(screen.instruments_of(endogenous)), inside)

    def fit(self, model: Ints, y: Floats) -> tuple[TwoStageFit, Ints, Floats]:
        """Return the fit, its excluded instruments, and y less the linear part."""
        screen, profile = self._screen, self._profile
        if len(model) >= len(y):
            raise NotIdentified(f"there are {len(model)} columns but only {len(y)} rows")
        excluded = self.excluded_instruments(model)
        X = screen.table.raw(model)
        Z = X[:, :0] if screen.instruments is None else screen.instruments.table.raw(excluded)
        fit = fit_two_stage(
            profile.apply(X),
            ~screen.exogenous[model],
            profile.apply(Z),
            profile.apply(y),
            screen.clusters,
            profile.degrees_of_freedom - 1,
        )
        return fit, excluded, y - X @ fit.coef

    def first_stage_map(self, model: Ints, selected: Ints) -> tuple[FirstStageMap, int]:
        """Return the map to the fits of the `selected` columns, and the rank that they lack.

        Columns of `model` share its instruments, so least squares on their fits gives its
        coefficients. Any other column has its own, since all together could overfit.
        """
        screen, roles, profile = self._screen, self._roles, self._profile
        included = roles.predictors[model[screen.exogenous[model]]]
        shared = np.append(included, roles.instrument_columns(self.excluded_instruments(model)))
        inputs = {j: roles.predictors[[j]] if screen.exogenous[j] else shared for j in selected}
        others = np.setdiff1d(selected[~screen.exogenous[selected]], model)
        if len(others):
            for j, used in zip(others, screen.instruments_of(others), strict=True):
                inputs[j] = np.union1d(included, roles.instrument_columns(used))

        columns = np.unique(np.concatenate([selected[:0], *inputs.values()]))
        raw = roles.X.take(columns)
        values, targets = profile.apply(raw), profile.apply(screen.table.raw(selected))
        scale = np.linalg.norm(values, axis=0)
        scale[scale == 0] = np.inf
        slopes = np.zeros((len(columns), len(selected)))
        for k, j in enumerate(selected):
            own = np.searchsorted(columns, inputs[j])
            solution = np.linalg.lstsq(values[:, own] / scale[own], targets[:, k], rcond=1e-6)[0]
            slopes[own, k] = solution / scale[own]
        lacking = len(orthonormalize(targets)[1]) - len(orthonormalize(values @ slopes)[1])

        origin = raw.mean(axis=0)
        fitted, trend = (raw - origin) @ slopes, None
        if profile.smoother is not None:
            trend, columns = profile.smoother.curve(fitted), np.append(columns, roles.smooth)
            fitted -= profile.smoother.smooth(fitted)
        return FirstStageMap(columns, origin, slopes, trend, fitted.mean(axis=0)), lacking
