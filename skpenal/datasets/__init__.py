"""Simulators for the design that each method was made for."""

from skpenal.datasets._endogenous import make_endogenous as make_endogenous
from skpenal.datasets._longitudinal import make_correlated_glm as make_correlated_glm
from skpenal.datasets._panel import make_review_panel as make_review_panel
from skpenal.datasets._survival import make_grouped_survival as make_grouped_survival
