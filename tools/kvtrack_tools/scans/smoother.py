"""The target's depth in each frame, from what every frame of the scan saw across the beam.

LR and AP are each a sum of terms, a signal times a coefficient that wanders about zero:

    offset + drift + jitter + gain × SI + gains on SI's quick part, slow part, speed and square

Each frame measures their sum across the beam. A bank of Kalman smoothers, which differ in how much drift and jitter
they expect and along which direction, is averaged by likelihood.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from kvtrack.geometry import Floats, View, to_beam_axes, to_room_axes

NOISE_MM2 = 0.02
TEMPERING = 0.1
"""Successive residuals are far from independent, so each frame counts for this much."""
MEMBERS_KEPT = 12
DIRECTIONS, ROUNDNESS = 6, 0.03
DRIFTS_MM2 = 0.02, 0.17, 1.3
JITTERS_MM2 = 0.01, 0.1, 0.8
SLOW_S, QUICK_S = 1.0, 0.15
JUMP_MM, JUMP_SHARE = 7.0, 0.3
PAUSE_S, PAUSE_MM2 = 3.0, 1.0


class Term(NamedTuple):
    variance: float
    lifetime_s: float


OFFSET, DRIFT, JITTER = range(3)
TERMS = [
    Term(100.0, np.inf),
    Term(np.nan, 180.0),  # each member has its own variance for this and the next
    Term(np.nan, 0.25),
    Term(0.15, np.inf),  # SI
    Term(0.004, 15.0),  # SI's quick part, whose gain changes
    Term(0.05, np.inf),  # the slow part
    Term(0.01, np.inf),  # speed
    Term(0.003, np.inf),  # square
]


class _Rays(NamedTuple):
    """One row for each frame; the state holds every term's LR and AP coefficient."""

    across_mm: Floats
    to_across: Floats
    to_depth: Floats
    kept: Floats
    """How much of each coefficient lasts from the frame before."""
    shift_mm2: Floats
    """The variance of a sudden change of the offset since the frame before."""


def smooth_depths(time_s: Floats, angle_deg: Floats, positions_mm: Floats) -> Floats:
    """`positions_mm` (frames, 3), each moved along its beam to the most likely depth."""
    views = View(angle_deg, 0.0, 0.0)  # type: ignore[arg-type]
    rays, priors = _rays(time_s, views, positions_mm), _priors()
    evidence = TEMPERING * _filter(rays, priors, None)
    best = np.argsort(evidence)[-MEMBERS_KEPT:]
    depths = np.average(_smooth(rays, priors[best]), 1, np.exp(evidence[best] - evidence.max()))
    x, z = to_room_axes(rays.across_mm, depths, views)
    return np.column_stack([x, positions_mm[:, 1], z])


def _rays(time_s: Floats, views: View, positions_mm: Floats) -> _Rays:
    across_mm, si_mm = to_beam_axes(positions_mm[:, 0], positions_mm[:, 2], views)[0], positions_mm[:, 1]
    steps_s = np.diff(time_s, prepend=time_s[0])
    period_s = float(np.median(steps_s[1:]))
    leaps_mm = np.hypot(np.diff(across_mm, prepend=across_mm[0]), np.diff(si_mm, prepend=si_mm[0]))
    shift_mm2 = np.where(leaps_mm > JUMP_MM, (JUMP_SHARE * leaps_mm) ** 2, 0) + PAUSE_MM2 * (steps_s > PAUSE_S)
    swing = si_mm - si_mm.mean()
    speed = gaussian_filter1d(np.gradient(swing, time_s), QUICK_S / period_s)
    slow, ones = gaussian_filter1d(swing, SLOW_S / period_s), np.ones_like(swing)
    signals = np.column_stack([ones, ones, ones, swing, swing - slow, slow, speed, swing**2 / (swing.std() + 1)])
    axes = to_beam_axes(np.array([[1.0], [0.0]]), np.array([[0.0], [1.0]]), views)
    to_across, to_depth = ((signals[:, :, None] * axis.T[:, None]).reshape(len(time_s), -1) for axis in axes)
    kept = np.exp(-steps_s[:, None] / np.repeat([term.lifetime_s for term in TERMS], 2))
    return _Rays(across_mm, to_across, to_depth, kept, shift_mm2)


def _priors() -> Floats:
    """(members, state, state)"""
    priors = []
    for angle, drift, jitter in itertools.product(np.arange(DIRECTIONS) * np.pi / DIRECTIONS, DRIFTS_MM2, JITTERS_MM2):
        direction = np.array([np.cos(angle), np.sin(angle)])
        shape = (1 - ROUNDNESS) * np.outer(direction, direction) + ROUNDNESS * np.eye(2)
        variances = np.array([term.variance for term in TERMS])
        variances[[DRIFT, JITTER]] = drift, jitter
        priors.append(np.kron(np.diag(variances), shape))
        priors[-1][:2, :2] = variances[OFFSET] * np.eye(2)
    return np.array(priors)


class _Passage(NamedTuple):
    """What the backward pass needs of one frame, for each member."""

    depth_mm: Floats
    depth_covariance: Floats
    gain: Floats
    weighted_innovation: Floats


def _filter(rays: _Rays, priors: Floats, passages: list[_Passage] | None) -> Floats:
    """Each member's log-likelihood."""
    mean, covariance, evidence = np.zeros(priors.shape[:2]), priors.copy(), np.zeros(len(priors))
    for across_mm, to_across, to_depth, kept, shift_mm2 in zip(*rays, strict=True):
        mean *= kept
        covariance = priors + np.outer(kept, kept) * (covariance - priors)
        covariance[:, :2, :2] += shift_mm2 * np.eye(2)
        spread = covariance @ to_across
        variance, innovation = spread @ to_across + NOISE_MM2, across_mm - mean @ to_across
        gain = spread / variance[:, None]
        if passages is not None:
            passages.append(_Passage(mean @ to_depth, covariance @ to_depth, gain, innovation / variance))
        evidence -= 0.5 * (np.log(variance) + innovation**2 / variance)
        mean += gain * innovation[:, None]
        covariance -= gain[:, :, None] * spread[:, None]
    return evidence


def _smooth(rays: _Rays, priors: Floats) -> Floats:
    """(frames, members) depths, by the modified Bryson-Frazier recursion, which inverts no matrix."""
    passages: list[_Passage] = []
    _filter(rays, priors, passages)
    pull, depths = np.zeros(priors.shape[:2]), np.zeros((len(passages), len(priors)))
    for k, passage in reversed(list(enumerate(passages))):
        pull += (passage.weighted_innovation - (passage.gain * pull).sum(1))[:, None] * rays.to_across[k]
        depths[k] = passage.depth_mm + (passage.depth_covariance * pull).sum(1)
        pull *= rays.kept[k]
    return depths
