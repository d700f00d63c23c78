"""The best set of tracks over all frames' hypotheses (Marchant et al., Discussion).

A hypothesis is judged by its deviation d: from the scan's gantry model, less what the other markers do in that frame.
A marker's track costs

    Σ ρ(d_k / σ) + ρ((d_k − d_k−1) / τ)          ρ(x) = 2 ln(1 + |x|² / 2)

with σ and τ measured on the scan. The Viterbi algorithm gives one marker's cheapest track with the others held, and
the markers take turns.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kvtrack.geometry import Floats, Mm, View, magnification
from kvtrack_tools.scans.mean_positions import fit_mean_positions, project_all

ROUNDS = 2
LEAST_SIGMA_MM, LEAST_TAU_MM = 0.3, 0.15
MISSING_MM, MISSING_SIGMAS = 2.0, 3.0
"""Leaving a marker out of a frame costs as much as a sighting 2 mm + 3σ off, with a 2 mm step there and back."""
SECOND_CHOICE_COST = 0.2
FURTHEST_SECOND_CHOICE_MM = 3.0


def best_tracks(hypotheses: Floats, views: Sequence[View], planned_mm: Floats) -> NDArray[np.intp]:
    """Which of `hypotheses` (frames, markers, choices, 2; NaN where empty) to take, or −1. Choice 0 is preferred."""
    frames, markers = np.indices(hypotheses.shape[:2])
    chosen = np.where(np.isfinite(hypotheses[:, :, 0, 0]), 0, -1)
    scales = np.array([magnification(0.0, view) for view in views]).reshape(-1, 1, 1, 1)
    padded = np.concatenate([hypotheses, np.full_like(hypotheses[:, :, :1], np.nan)], 2)
    for _ in range(ROUNDS):
        model = project_all(fit_mean_positions(planned_mm, padded[frames, markers, chosen], views), views)
        residuals = (padded - model[:, :, None]) / scales
        for marker in range(len(planned_mm)):
            common = _common_motion(residuals[frames, markers, chosen], marker)
            chosen[:, marker] = _cheapest_track(residuals[:, marker] - common[:, None])
    return chosen


def _common_motion(residuals: Floats, marker: int) -> Floats:
    """(frames, 2): the other markers' mean residual; a lone marker's own, since nothing then speaks against it."""
    others = np.delete(residuals, marker, 1)
    counts = np.isfinite(others).sum(1)
    return np.where(counts > 0, np.nansum(others, 1) / np.maximum(counts, 1), residuals[:, marker])


def _cheapest_track(deviations: Floats) -> NDArray[np.intp]:
    """`deviations` is (frames, choices, 2), and its last choice stands for leaving the marker out."""
    first = deviations[:, 0]
    sigma, tau = _spread(first, LEAST_SIGMA_MM), _spread(np.diff(first, axis=0), LEAST_TAU_MM)
    sizes = np.linalg.norm(deviations, axis=2)
    own = _cost(sizes / sigma)
    own[:, 1:] += np.where(sizes[:, 1:] < FURTHEST_SECOND_CHOICE_MM, SECOND_CHOICE_COST, np.inf)
    own[np.isnan(own)] = np.inf
    leaving = _cost(MISSING_MM / tau)
    own[:, -1] = _cost(MISSING_MM / sigma + MISSING_SIGMAS) + leaving
    u, v = deviations.transpose(2, 0, 1)
    steps = _cost(np.hypot(u[1:, :, None] - u[:-1, None], v[1:, :, None] - v[:-1, None]) / tau)
    steps[np.isnan(steps)] = leaving / 2
    total, came_from = own[0], np.zeros(own.shape, np.intp)
    for k in range(1, len(own)):
        ways = total + steps[k - 1]
        came_from[k], total = ways.argmin(1), ways.min(1) + own[k]
    track = np.full(len(own), total.argmin())
    for k in range(len(own) - 1, 0, -1):
        track[k - 1] = came_from[k, track[k]]
    return np.where(track == own.shape[1] - 1, -1, track)


def _cost(sizes: Mm) -> Mm:
    cost: Mm = 2 * np.log1p(sizes**2 / 2)
    return cost


def _spread(deviations: Floats, least: float) -> float:
    sizes = np.linalg.norm(deviations, axis=1)
    return max(least, float(np.median(sizes[np.isfinite(sizes)]))) if np.isfinite(sizes).any() else least
