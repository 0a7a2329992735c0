"""Variable selection for correlated, clustered, endogenous and censored data."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that a GLM fit does not wait for formulaic or scikit-survival.
_HOMES = {
    "ConvexEMEvaluator": "evaluation",
    "CoxAdaptiveElasticNet": "survival",
    "FormulaModel": "formula",
    "IVPartialLinearScreener": "screening",
    "SPACLassoGLM": "glm",
    "StabilitySelection": "stability",
    "cox_path": "survival",
    "glm_path": "glm",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'skpenal' has no attribute {name!r}")
    return getattr(import_module(f"skpenal.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
