"""Feature screening with instruments in a partially linear model."""

from skpenal.screening.estimator import IVPartialLinearScreener

__all__ = ["IVPartialLinearScreener"]
