"""Penalised generalised linear models."""

from skpenal.glm.path import glm_path

__all__ = ["glm_path"]
