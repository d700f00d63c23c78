"""Finds the sightings that the other markers contradict, among the equations of `kalman`.

With W the inverse covariance of the residuals r, the residual of any block of equations against all the others is
W_kk⁻¹ (W r)_k, and its covariance is W_kk⁻¹. Each marker's block is two neighbouring rows.
"""

import math

from kvtrack.jit import kernel
from kvtrack.motion.layout.state import Layout

DOUBTFUL_SIGMAS, WRONG_SIGMAS = 2.5, 4.0
WRONG_MM = 1.5
"""A wrong marker is this far off as well, beyond its own strain and that of the markers that judge it."""


@kernel
def weigh_residuals(state: Layout) -> None:
    """Fills in W r."""
    for row in range(state.rows):
        total = 0.0
        for other in range(state.rows):
            total += state.precision[row, other] * state.residual[other]
        state.weighted[row] = total


@kernel
def _doubt(state: Layout, row: int, variance_mm2: float) -> None:
    """Adds to one equation's noise, by the Sherman-Morrison formula."""
    state.doubt[row] = variance_mm2
    scale = 1 / (state.precision[row, row] + 1 / variance_mm2)
    for i in range(state.rows):
        state.weighted[i] = state.precision[row, i]
    for i in range(state.rows):
        for j in range(state.rows):
            state.precision[i, j] -= scale * state.weighted[i] * state.weighted[j]
    weigh_residuals(state)


@kernel
def leave_out_wrong(state: Layout, strain_mm: float) -> int:
    """Worst first. Returns how many markers are kept."""
    kept: int = state.rows // 2
    while kept > 1:
        worst, most, miss_mm = 0, 0.0, 0.0
        for u in range(0, state.rows, 2):
            v = u + 1
            determinant = state.precision[u, u] * state.precision[v, v] - state.precision[u, v] ** 2
            miss_u = (
                state.precision[v, v] * state.weighted[u] - state.precision[u, v] * state.weighted[v]
            ) / determinant
            miss_v = (
                state.precision[u, u] * state.weighted[v] - state.precision[u, v] * state.weighted[u]
            ) / determinant
            squared = miss_u * state.weighted[u] + miss_v * state.weighted[v]
            if state.doubt[u] == 0 and squared > most:
                worst, most, miss_mm = u, squared, math.hypot(miss_u, miss_v)
        if most < WRONG_SIGMAS**2 or miss_mm < WRONG_MM + 2 * strain_mm:
            break
        _doubt(state, worst, math.inf)
        _doubt(state, worst + 1, math.inf)
        kept -= 1
    return kept


@kernel
def weigh_down_doubtful(state: Layout) -> None:
    """Worst first, gives each equation just enough noise to bring it within DOUBTFUL_SIGMAS."""
    for _ in range(state.rows):
        worst, most = 0, 0.0
        for row in range(state.rows):
            if state.doubt[row] == 0 and state.weighted[row] ** 2 > most * state.precision[row, row]:
                worst, most = row, state.weighted[row] ** 2 / state.precision[row, row]
        if most <= DOUBTFUL_SIGMAS**2:
            break
        _doubt(state, worst, (most / DOUBTFUL_SIGMAS**2 - 1) / state.precision[worst, worst])
