"""Feature screening with instruments in a partially linear model."""

from skpenal.screening._screener import IVPartialLinearScreener

__all__ = ["IVPartialLinearScreener"]
