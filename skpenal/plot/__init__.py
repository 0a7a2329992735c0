"""Displays of fitted models, on matplotlib."""

from skpenal.plot._coefficients import CoefficientDisplay
from skpenal.plot._evaluation import RankDisplay, WeightDisplay
from skpenal.plot._path import PathDisplay
from skpenal.plot._screening import ScreeningDisplay, SmoothDisplay
from skpenal.plot._stability import FrequencyDisplay
from skpenal.plot._survival import SurvivalDisplay
from skpenal.plot._tuning import TuningDisplay

__all__ = [
    "CoefficientDisplay",
    "FrequencyDisplay",
    "PathDisplay",
    "RankDisplay",
    "ScreeningDisplay",
    "SmoothDisplay",
    "SurvivalDisplay",
    "TuningDisplay",
    "WeightDisplay",
]
