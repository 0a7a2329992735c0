"""Penalised Cox models."""

from skpenal.survival.estimator import CoxAdaptiveElasticNet
from skpenal.survival.path import cox_path

__all__ = ["CoxAdaptiveElasticNet", "cox_path"]
