"""Weights for criteria and a ranking of objects, from the marks of a panel of raters."""

from skpenal.evaluation._evaluator import ConvexEMEvaluator
from skpenal.evaluation._ratings import stack_ratings

__all__ = ["ConvexEMEvaluator", "stack_ratings"]
