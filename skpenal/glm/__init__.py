"""Penalised generalised linear models."""

from skpenal.glm.estimator import SPACLassoGLM
from skpenal.glm.path import glm_path

__all__ = ["SPACLassoGLM", "glm_path"]
