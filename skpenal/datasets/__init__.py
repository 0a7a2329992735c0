"""Simulators for the design that each method was made for."""

from skpenal.datasets.endogenous import make_endogenous
from skpenal.datasets.longitudinal import make_correlated_glm
from skpenal.datasets.panel import make_review_panel
from skpenal.datasets.survival import make_grouped_survival

__all__ = ["make_correlated_glm", "make_endogenous", "make_grouped_survival", "make_review_panel"]
