"""The slopes of the non-convex penalties over the Lasso's, at ``|coefficient| / alpha``."""

from collections.abc import Callable

import numpy as np

from skpenal._solver.arrays import Floats

SCAD_CONCAVITY, MCP_CONCAVITY = 3.7, 3.0


def scad_slope(size: Floats) -> Floats:
    """The smoothly clipped absolute deviation of Fan and Li (2001)."""
    return np.clip((SCAD_CONCAVITY - size) / (SCAD_CONCAVITY - 1), 0, 1)


def mcp_slope(size: Floats) -> Floats:
    """The minimax concave penalty of Zhang (2010)."""
    return np.maximum(1 - size / MCP_CONCAVITY, 0)


SLOPES: dict[str, Callable[[Floats], Floats] | None] = {
    "lasso": None,
    "adaptive": None,
    "scad": scad_slope,
    "mcp": mcp_slope,
}
