"""Formulas: models written in terms of the columns of a DataFrame."""

from skpenal.formula.design import Design
from skpenal.formula.model import FormulaModel

__all__ = ["Design", "FormulaModel"]
