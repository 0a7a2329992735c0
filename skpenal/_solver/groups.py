"""The group norm, which measures a group by the size of its contribution to the predictor."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from skpenal._solver import costs
from skpenal._solver.arrays import Bools, Floats, Ints, Matrix
from skpenal._solver.block import Assessment, Block, History
from skpenal._solver.design import Design
from skpenal._solver.group_arithmetic import assess_groups, group_norms
from skpenal._solver.group_descent import minimize_groups, scratch
from skpenal._solver.hessian_forms import Hessian

#: The most columns in one group. Its matrices take memory in the square of that.
MAX_GROUP_COLUMNS = 5000
#: The share of a group's largest variance below which a direction is rounding error.
RANK_TOLERANCE = 1e-13


@dataclass(frozen=True, eq=False)
class GroupNorm:
    """The sum over groups of ``sqrt(b' M b)``, with bounds on the groups of one column.

    M is the correlation matrix of a group's columns, so that the norm is the standard deviation of
    ``X_g b`` in any coding. Group g has the columns ``places[edges[g]:edges[g + 1]]``. From
    ``offsets[g]`` the flat `roots` hold R with ``R' R = M``, `whitenings` its pseudo-inverse T and
    `duals` T'. Offset 0 stands for the identity, as in single columns.
    """

    edges: Ints
    places: Ints
    offsets: Ints
    group_ranks: Floats
    gains: Floats
    roots: Floats
    whitenings: Floats
    duals: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, design: Design, codes: Ints, bounds: Floats | None, *, standardize: bool) -> Self:
        """Group the columns by `codes`, within `bounds`: two rows, on the scale of X.

        A constant column stands alone. Without `standardize`, a group's norm is the Euclidean
        length of its coefficients on the scale of X.
        """
        codes = np.where(design.constant, codes.max() + 1 + np.arange(len(codes)), codes)
        places, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
        sizes = sizes[sizes > 0]
        edges = np.append(0, np.cumsum(sizes))
        offsets, ranks = np.zeros(len(sizes), np.intp), np.ones(len(sizes))
        gains, parts, used = np.ones((len(sizes), 2)), [np.ones((3, 1))], 1
        for size in np.unique(sizes[sizes > 1]):
            groups = np.flatnonzero(sizes == size)
            columns = places[edges[groups, None] + np.arange(size)]
            if standardize:
                correlations = design.group_correlations(columns)
                if np.all(correlations == np.eye(size)):
                    ranks[groups] = size
                    continue
                values, vectors = np.linalg.eigh(correlations)
                values[values < RANK_TOLERANCE * size * values[:, -1:]] = 0
            else:
                values, vectors = design.scale[columns] ** -2, np.eye(size)[None]
                gains[groups, 1] = np.mean(1 / values, axis=1)
            inverse = np.divide(1, values, out=np.zeros(values.shape), where=values > 0)
            part = np.empty((3, len(groups), size, size))
            np.multiply(vectors.mT, np.sqrt(values)[:, :, None], out=part[0])
            np.multiply(vectors, np.sqrt(inverse)[:, None, :], out=part[1])
            part[2] = part[1].mT
            parts.append(part.reshape(3, -1))
            offsets[groups] = used + size**2 * np.arange(len(groups))
            ranks[groups], gains[groups, 0] = np.count_nonzero(values, axis=1), inverse.max(axis=1)
            used += part[0].size
        limits = np.full((2, len(codes)), [[-np.inf], [np.inf]]) if bounds is None else bounds
        return cls(edges, places, offsets, ranks, gains, *np.hstack(parts), *limits * design.scale)

    @cached_property
    def _groups(self) -> Ints:
        """The group of each column."""
        groups = np.empty(len(self.places), np.intp)
        groups[self.places] = np.repeat(np.arange(len(self.offsets)), np.diff(self.edges))
        return groups

    @property
    def ranks(self) -> Floats:
        return self.group_ranks[self._groups]

    @property
    def degrees_of_freedom(self) -> Floats:
        return (self.group_ranks / np.diff(self.edges))[self._groups]

    @cached_property
    def amplification(self) -> float:
        return float(np.sqrt(self.gains[:, 0].max(initial=1)))

    @cached_property
    def n_entries(self) -> int:
        """The size of the groups' matrices, together."""
        return int(np.square(np.diff(self.edges)).sum())

    @property
    def single(self) -> Bools:
        return (np.diff(self.edges) == 1)[self._groups]

    def whitening(self) -> tuple[Matrix, Ints]:
        # Directions of no variance come first among a group's, and are left out.
        sizes, ranks = np.diff(self.edges), self.group_ranks.astype(np.intp)
        group = np.repeat(np.arange(len(sizes)), ranks)
        size, row = sizes[group], np.arange(len(group)) - (np.cumsum(ranks) - sizes)[group]
        pointers = np.append(0, np.cumsum(size))
        within = np.arange(pointers[-1]) - np.repeat(pointers[:-1], size)
        offsets, rows = np.repeat(self.offsets[group], size), np.repeat(row, size)
        stored = self.duals[(offsets > 0) * (offsets + rows * np.repeat(size, size) + within)]
        values = np.where(offsets > 0, stored, within == rows)
        columns = self.places[np.repeat(self.edges[group], size) + within]
        matrix = sparse.csc_array((values, columns, pointers), (len(self.places), len(group)))
        return matrix, self.places[self.edges[group]]

    def on(self, columns: Ints) -> Self:
        n_columns = len(self.places)
        where = np.full(n_columns + 1, -1)
        where[columns] = np.arange(len(columns))
        whole = self._with_intercept
        places = where[whole.places]
        present = np.flatnonzero(places[self.edges] >= 0)
        return replace(
            self,
            edges=np.append(0, np.cumsum(np.diff(whole.edges)[present])),
            places=places[places >= 0],
            offsets=whole.offsets[present],
            group_ranks=whole.group_ranks[present],
            gains=whole.gains.take(present, axis=0),
            lower=whole.lower[columns],
            upper=whole.upper[columns],
        )

    @cached_property
    def _with_intercept(self) -> Self:
        return replace(
            self,
            edges=np.append(self.edges, len(self.places) + 1),
            places=np.append(self.places, len(self.places)),
            offsets=np.append(self.offsets, 0),
            group_ranks=np.append(self.group_ranks, 1),
            gains=np.vstack([self.gains, [1, 1]]),
            lower=np.append(self.lower, -np.inf),
            upper=np.append(self.upper, np.inf),
        )

    def whole(self, mask: Bools) -> Bools:
        return np.bincount(self._groups[mask], minlength=len(self.offsets))[self._groups] > 0

    def _lengths(self, matrices: Floats, values: Floats) -> Floats:
        values = np.ascontiguousarray(values, dtype=np.float64)
        out, room = np.empty(values.shape), np.zeros((4, len(self.places)))
        group_norms(self.edges, self.places, self.offsets, matrices, values, room, out)
        return out

    def sizes(self, coefs: Floats) -> Floats:
        return self._lengths(self.roots, coefs)

    def entry_scores(self, gradients: Floats) -> Floats:
        if not (self.lower.all() and self.upper.all()):  # some may leave 0 in one direction only
            floor, ceiling = np.where(self.upper, -np.inf, 0), np.where(self.lower, np.inf, 0)
            gradients = np.clip(gradients, floor, ceiling)
        return self._lengths(self.duals, gradients)

    def assess(
        self,
        block: Block,
        history: History,
        members: Ints,
        coefs: Floats,
        gradients: Floats,
        out: Assessment,
    ) -> None:
        layout = self.edges, self.places, self.offsets, self.roots, self.duals
        steps = members, coefs, gradients, *out, np.zeros((6, len(self.places)))
        assess_groups(*layout, self.lower, self.upper, *block.weights, *history, *steps)

    def models(self, hessian: Hessian, block: Block, forcing: float) -> "GroupModels":
        size = len(hessian.diagonal)
        if hessian.row_weights is None and size <= costs.SMALL_HESSIAN:
            matrix = np.ascontiguousarray(hessian.matrix[:size, :size], np.float64)
            hessian = hessian._replace(matrix=matrix)
        return GroupModels(self, hessian, block, forcing)


@dataclass(frozen=True)
class GroupModels:
    """Minimises the models of a block, to `forcing` times their violations."""

    norm: GroupNorm
    hessian: Hessian
    block: Block
    forcing: float

    def minimize(self, members: Ints, momentum: Floats, coefs: Floats) -> None:
        norm, block = self.norm, self.block
        layout = norm.edges, norm.places, norm.offsets, norm.roots, norm.whitenings, norm.duals
        groups = *layout, norm.gains, norm.lower, norm.upper
        entries = self.hessian.matrix.size + 2 * norm.n_entries
        limits = self.forcing, *costs.pass_limits(entries, coefs.shape[1])
        models = block.centres, block.slopes, *block.weights, *limits, momentum, coefs
        fixed, room = (
            (*self.hessian, *groups),
            scratch(self.hessian, coefs.shape[1], len(norm.offsets)),
        )
        while len(members):
            members = members[minimize_groups(*fixed, members, *models, *room) :]
