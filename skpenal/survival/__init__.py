"""Penalised Cox models."""

from skpenal.survival.path import cox_path

__all__ = ["cox_path"]
