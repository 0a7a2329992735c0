"""Weights for criteria and a ranking of objects, from the marks of a panel of raters."""

from skpenal.evaluation.estimator import ConvexEMEvaluator
from skpenal.evaluation.ratings import stack_ratings

__all__ = ["ConvexEMEvaluator", "stack_ratings"]
